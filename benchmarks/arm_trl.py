"""TRL's GRPOTrainer on the shared workload. `versus_trl.py` runs this in a process of its own."""

import tempfile
import time

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from workload import RANK, SAMPLES, TEMPERATURE, Measurement, Work, alternating_rewards, serve


class Stopwatch(TrainerCallback):
    """Times the steps alone, without loading or set-up."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *args: object, **kwargs: object) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.start)


def measure(work: Work) -> Measurement:
    tokens: list[int] = []  # of each step

    def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
        tokens.append(sum(map(len, completion_ids)))
        return alternating_rewards(len(completion_ids))

    options = dict(work.options)
    micro_batch = options.pop("micro_batch")
    model_options = {"dtype": getattr(torch, options.pop("dtype")), "attn_implementation": options.pop("attention")}
    if work.fixed_length:
        options["generation_kwargs"] = {"min_new_tokens": work.max_tokens}
    stopwatch, step_size = Stopwatch(), work.step_size or 1
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            model_init_kwargs=model_options,
            num_generations=SAMPLES,
            max_completion_length=work.max_tokens,
            temperature=TEMPERATURE,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=step_size * SAMPLES // micro_batch,
            max_steps=len(work.conversations) // step_size,
            shuffle_dataset=False,
            learning_rate=1e-5,
            use_cpu=not torch.cuda.is_available(),
            save_strategy="no",
            report_to="none",
            **options,
        )
        GRPOTrainer(
            model=work.model,
            reward_funcs=reward,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": work.conversations}),
            peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM"),
            callbacks=[stopwatch],
        ).train()
    description = f"TRL {trl.__version__}, {work.options['dtype']}"
    seconds, timed_tokens = stopwatch.seconds[work.untimed_steps :], tokens[work.untimed_steps :]
    return Measurement(sum(seconds), len(seconds) * step_size, sum(timed_tokens), description)


if __name__ == "__main__":
    serve(measure)
