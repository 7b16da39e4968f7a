"""The runtimes side by side, on the work of `versus_trl.py`: seconds a question, tokens a second, and peak memory."""

import argparse

from cgttrl.settings import DEFAULT_MODEL
from driver import add_sources, conversations_of, run_cgttrl
from workload import Work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    parser.add_argument("--runtimes", default="torch,llamacpp,onnx", help="each may have a precision, as in onnx:int4")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--count", type=int, default=2, help="of questions")
    options = parser.parse_args()
    conversations = conversations_of(options.questions, options.pool, options.count)

    print("| Runtime | Tokens a question | Seconds a question | Sampled a second | Trained a second | Peak GB |")
    print("|---" * 6 + "|")
    for name in options.runtimes.split(","):
        runtime, _, precision = name.partition(":")
        arm = run_cgttrl(Work(options.model, conversations, {"runtime": runtime, "precision": precision or "auto"}), {})
        if isinstance(arm, str):
            print(f"| {name} | failed: {arm} |", flush=True)
            continue
        cells = [arm.description, f"{arm.tokens / arm.questions:,.0f}", f"{arm.seconds / arm.questions:.1f}"]
        cells += [f"{arm.tokens / part:.0f}" for part in (arm.sampling_seconds, arm.seconds - arm.sampling_seconds)]
        print("| " + " | ".join([*cells, f"{arm.peak_bytes / 1e9:.2f}"]) + " |", flush=True)


if __name__ == "__main__":
    main()
