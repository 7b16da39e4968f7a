"""cgttrl beside TRL's GRPOTrainer, on the same prompts with equal work: seconds a question, and peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cgttrl.data import read_questions
from cgttrl.prompts import conversation
from cgttrl.retrieval import open_pool
from workload import EXAMPLES, Measurement, Work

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
    precisions: tuple[str, ...] = ("auto", "int8")
    trl_dtype: str = "bfloat16"
    environment: dict[str, str] = field(default_factory=dict)


CASES = {
    "360M": Case("360M", 4),
    "135M": Case("135M", 2),
    "1.7B": Case("1.7B", 1),
    "360M-avx2": Case("360M", 1, ("auto",), "float32", AVX2_ONLY),
}


def run_arm(script: str, work: Work, environment: dict[str, str]) -> Measurement | str:
    """Measure in a fresh process, or say why that failed."""
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "work.json"), Path(folder, "result.json")
        given.write_text(json.dumps(asdict(work)))
        command = [sys.executable, Path(__file__).with_name(script), given, result]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
        if done.returncode:
            return "killed, probably for memory" if done.returncode < 0 else done.stderr.strip().splitlines()[-1]
        return Measurement(**json.loads(result.read_text()))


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
    parser.add_argument("--questions", default="hf:openai/gsm8k", help="GSM8K's test set")
    parser.add_argument("--pool", default="hf:openai/gsm8k", help="GSM8K's training set")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--count", type=int, help="questions in each case, in place of its own number")
    parser.add_argument("--tune-trl", action="store_true", help="also try TRL's other settings")
    parser.add_argument("--without-trl", action="store_true")
    options = parser.parse_args()
    questions, pool = read_questions(options.questions), open_pool(options.pool)

    print("| Case | Trainer | Questions | Tokens each | Seconds each | Peak GB | Times faster | Times smaller |")
    print("|---" * 8 + "|")
    for name in options.cases:
        case = CASES[name]
        model = f"HuggingFaceTB/SmolLM2-{case.size}-Instruct"
        conversations = [
            conversation(question.text, [match.example for match in pool.search(question.text, EXAMPLES)])
            for question in questions[: options.count or case.questions]
        ]
        peer: Measurement | str = ""
        if not options.without_trl:
            settings = TRL_BEST | {"dtype": case.trl_dtype}
            peer = run_arm("arm_trl.py", Work(model, conversations, settings), case.environment)
            show(name, peer, peer)
            for change in TRL_ALTERNATIVES if options.tune_trl else []:
                other = run_arm("arm_trl.py", Work(model, conversations, settings | change), case.environment)
                show(name, other, peer, f", {change}")
        for precision in case.precisions:
            # Kernels are compiled once for a machine. A first process does that, so the second is as users have it.
            for prompts in ([[{"role": "user", "content": "1 + 1?"}]], conversations):
                ours = run_arm("arm_cgttrl.py", Work(model, prompts, {"precision": precision}), case.environment)
            show(name, ours, peer)


if __name__ == "__main__":
    main()
