"""TRL's GRPOTrainer on the shared workload. `versus_trl.py` runs this in a process of its own."""

import tempfile
import time

import torch
import trl
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from workload import MAX_TOKENS, RANK, SAMPLES, TEMPERATURE, Measurement, Work, alternating_rewards, serve


class Stopwatch(TrainerCallback):
    """Times the steps alone, without loading or set-up."""

    seconds = 0.0

    def on_step_begin(self, *args: object, **kwargs: object) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        self.seconds += time.perf_counter() - self.start


def measure(work: Work) -> Measurement:
    lengths: list[int] = []

    def reward(completion_ids: list[list[int]], **_: object) -> list[float]:
        lengths.extend(map(len, completion_ids))
        return alternating_rewards(len(completion_ids))

    options = dict(work.options)
    micro_batch = options.pop("micro_batch")
    model_options = {"dtype": getattr(torch, options.pop("dtype")), "attn_implementation": options.pop("attention")}
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            model_init_kwargs=model_options,
            num_generations=SAMPLES,
            max_completion_length=MAX_TOKENS,
            temperature=TEMPERATURE,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=SAMPLES // micro_batch,
            max_steps=len(work.conversations),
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
    return Measurement(stopwatch.seconds, len(work.conversations), sum(lengths), description)


if __name__ == "__main__":
    serve(measure)
