"""cgttrl's GPU path beside TRL's GRPOTrainer, on random weights with responses of a fixed length.

Without a GPU it runs a tiny model on the processor, which shows only that the benchmark works.
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers

from cgttrl.conformance.tiny import SIZES, WORDS, random_tokens, tiny_model
from driver import run_arm
from workload import SAMPLES, Measurement, Work

QWEN = {"vocab_size": 151_936, "max_position_embeddings": 32_768}
QWEN25_1_5B = QWEN | {
    "model_type": "qwen2",
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
}
QWEN3_8B = QWEN | {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12_288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}


@dataclass(frozen=True)
class Case:
    config: dict[str, Any]
    trl_settings: tuple[tuple[int, bool], ...]  # micro-batch, and gradient checkpointing; the fastest is the peer
    questions: int = 8  # in a step
    prompt_tokens: int = 512
    new_tokens: int = 512
    timed_steps: int = 1
    untimed_steps: int = 1


CASES = {
    "1.5B": Case(QWEN25_1_5B, ((4, False), (8, False))),
    "8B": Case(QWEN3_8B, ((2, False), (8, True))),
    # TRL would hold the keys and values of all 128 rollouts at once, which is over 150 GB.
    "8B-long": Case(QWEN3_8B, (), prompt_tokens=1024, new_tokens=8192, untimed_steps=0),
    # With this width the processor's kernels do not apply, so it runs the code that a GPU runs.
    "tiny": Case(SIZES | {"model_type": "qwen3", "intermediate_size": 100}, ((4, False),), 2, 32, 16),
}


def write_model(config: dict[str, Any], device: str, folder: Path) -> None:
    shutil.copytree(tiny_model(), folder, ignore=shutil.ignore_patterns("*.safetensors"))  # for its tokenizer
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.bfloat16
        )
    model.save_pretrained(folder)


def work_of(case: Case, folder: Path) -> Work:
    def question(seed: int) -> str:  # of ordinary words, with room for the template's five tokens
        return " ".join(WORDS[-1 - token % 40] for token in random_tokens(case.prompt_tokens - 5, seed))

    count = case.questions * (case.untimed_steps + case.timed_steps)
    conversations = [[{"role": "user", "content": question(seed)}] for seed in range(count)]
    return Work(str(folder), conversations, {}, case.new_tokens, True, case.questions, case.untimed_steps)


def compare(name: str, case: Case, device: str, with_trl: bool) -> None:
    dtype = "bfloat16" if device == "cuda" else "float32"
    with tempfile.TemporaryDirectory() as scratch:
        write_model(case.config, device, folder := Path(scratch, "model"))
        torch.cuda.empty_cache()
        work, arms = work_of(case, folder), {}
        for micro_batch, repeats in case.trl_settings if with_trl else ():
            options = {"attention": "sdpa", "dtype": dtype, "bf16": device == "cuda"}
            options |= {"micro_batch": micro_batch, "gradient_checkpointing": repeats}
            note = f", {micro_batch} at a time" + ", checkpointed" * repeats
            arms[note] = run_arm("arm_trl.py", replace(work, options=options), {})
        peer = min((arm.seconds for arm in arms.values() if isinstance(arm, Measurement)), default=None)
        arms[""] = run_arm("arm_cgttrl.py", replace(work, options={"device": device, "precision": dtype}), {})
    for note, arm in arms.items():
        if isinstance(arm, str):
            print(f"| {name} | {'TRL' if note else 'cgttrl'}{note} failed: {arm} |", flush=True)
            continue
        if arm.tokens != (wanted := case.timed_steps * case.questions * SAMPLES * case.new_tokens):
            raise SystemExit(f"{arm.description} trained on {arm.tokens} tokens, not {wanted}.")
        cells = [
            name,
            arm.description + note,
            f"{arm.tokens:,}",
            f"{arm.seconds:.1f}",
            f"{arm.tokens / arm.seconds:,.0f}",
        ]
        cells += [f"{arm.peak_bytes / 1e9:.1f}", f"{peer / arm.seconds:.1f}" if peer else ""]
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["1.5B", "8B"] if device == "cuda" else ["tiny"])
    parser.add_argument("--without-trl", action="store_true")
    options = parser.parse_args()

    print(torch.cuda.get_device_name() if device == "cuda" else "There is no GPU, so these figures say nothing of one.")
    print("| Case | Trainer | Tokens | Seconds | Tokens a second | Peak GB | Times TRL's best |")
    print("|---" * 7 + "|")
    for name in options.cases:
        compare(name, CASES[name], device, not options.without_trl)


if __name__ == "__main__":
    main()
