"""cgttrl beside TRL's GRPOTrainer, on the same prompts with equal work: seconds a question, and peak memory."""

import argparse
from dataclasses import dataclass, field
from typing import Any

import torch

from cgttrl.runtime import Hardware
from cgttrl_torch.hardware import choose_dtype, dtype_name, has_int8
from driver import add_sources, conversations_of, run_arm, run_cgttrl
from workload import Measurement, Work

AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
}
TRL_BEST = {"attention": "sdpa", "micro_batch": 1, "bf16": False, "gradient_checkpointing": False}
TRL_ALTERNATIVES: list[dict[str, Any]] = [
    {"micro_batch": 2},
    {"micro_batch": 2, "bf16": True},
    {"micro_batch": 4, "gradient_checkpointing": True},
    {"attention": "eager"},
    {
        "use_transformers_continuous_batching": True,
        "transformers_continuous_batching_config": {"max_memory_percent": 0.1},
    },
]


@dataclass(frozen=True)
class Case:
    size: str
    questions: int  # few, since TRL takes minutes over each
    precisions: tuple[str, ...] = ("auto", "int8") if has_int8() else ("auto",)
    trl_dtype: str = dtype_name(choose_dtype(Hardware(), torch.device("cpu")))  # emulated bfloat16 would be unfair
    environment: dict[str, str] = field(default_factory=dict)


CASES = {
    "360M": Case("360M", 4),
    "135M": Case("135M", 2),
    "1.7B": Case("1.7B", 1),
    "360M-avx2": Case("360M", 1, ("auto",), "float32", AVX2_ONLY),
}


def show(case: str, arm: Measurement | str, peer: Measurement | str, note: str = "") -> None:
    if isinstance(arm, str):
        print(f"| {case} | failed: {arm} {note} |", flush=True)
        return
    cells = [case, arm.description + note, arm.questions, round(arm.tokens / arm.questions)]
    cells += [f"{arm.seconds / arm.questions:.1f}", f"{arm.peak_bytes / 1e9:.2f}"]
    if isinstance(peer, Measurement):
        cells += [f"{peer.seconds / arm.seconds:.1f}", f"{peer.peak_bytes / arm.peak_bytes:.1f}"]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sources(parser)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--count", type=int, help="questions in each case, in place of its own number")
    parser.add_argument("--tune-trl", action="store_true", help="also try TRL's other settings")
    parser.add_argument("--without-trl", action="store_true")
    options = parser.parse_args()

    print("| Case | Trainer | Questions | Tokens each | Seconds each | Peak GB | Times faster | Times smaller |")
    print("|---" * 8 + "|")
    for name in options.cases:
        case = CASES[name]
        model = f"HuggingFaceTB/SmolLM2-{case.size}-Instruct"
        conversations = conversations_of(options.questions, options.pool, options.count or case.questions)
        peer: Measurement | str = ""
        if not options.without_trl:
            settings = TRL_BEST | {"dtype": case.trl_dtype}
            peer = run_arm("arm_trl.py", Work(model, conversations, settings), case.environment)
            show(name, peer, peer)
            for change in TRL_ALTERNATIVES if options.tune_trl else []:
                other = run_arm("arm_trl.py", Work(model, conversations, settings | change), case.environment)
                show(name, other, peer, f", {change}")
        for precision in case.precisions:
            ours = run_cgttrl(Work(model, conversations, {"precision": precision}), case.environment)
            show(name, ours, peer)


if __name__ == "__main__":
    main()
