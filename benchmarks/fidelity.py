"""How far each precision is from stock transformers with peft in float32, on a real model with a non-zero adapter."""

import argparse

import numpy as np
import torch

from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.conformance.reference import relative_error, take_gradient
from cgttrl.data import read_questions
from cgttrl.model_files import locate_model
from cgttrl.objective import Batch, Objective, Rollout, group_advantages
from cgttrl.prompts import Prompter
from cgttrl.retrieval import open_pool
from cgttrl.runtime import Hardware, Prompt
from cgttrl.runtimes import find_provider
from cgttrl.settings import DEFAULT_MODEL, Settings
from cgttrl_torch import load
from cgttrl_torch.plain import PlainRuntime
from workload import alternating_rewards

QUESTIONS = SAMPLES = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument(
        "--runtimes", default="torch:float32,torch:int16,torch:bfloat16,torch:int8", help="each with its precision"
    )
    options = parser.parse_args()
    files = locate_model(options.model)
    files.fetch_weights()
    prompter = Prompter(Chat(files.folder), open_pool("starter"), Settings(max_tokens=96, examples=1))
    prompts = [
        Prompt(prompter.prompt(question), seed) for seed, question in enumerate(read_questions("demo")[:QUESTIONS])
    ]

    sampler, random = load(files.folder, Hardware()), np.random.default_rng(0)
    adapter = Adapter.fresh(sampler.layer_shapes, rank=8, seed=0)
    for name, tensor in adapter.tensors.items():
        if "lora_B" in name:
            tensor[:] = random.normal(scale=0.003, size=tensor.shape)
    advantages = group_advantages(alternating_rewards(SAMPLES))
    batches = [
        Batch(prompt.tokens, [Rollout(c.tokens, advantage) for c, advantage in zip(group, advantages, strict=True)])
        for prompt, group in zip(prompts, sampler.sample(prompts, prompter.sampling(SAMPLES)), strict=True)
    ]

    def measure(runtime):
        runtime.set_adapter(adapter)
        objective = Objective(temperature=prompter.settings.temperature)
        logprobs = np.concatenate([row for batch in batches for row in runtime.accumulate(batch, objective)])
        return logprobs, take_gradient(runtime)

    def compare(runtime):
        logprobs, gradient = measure(runtime)
        error = relative_error(gradient, true_gradient)
        print(f"| {runtime.description} | {abs(logprobs - true_logprobs).mean():.2g} | {error:.2g} |", flush=True)

    true_logprobs, true_gradient = measure(PlainRuntime(files.folder, torch.device("cpu"), torch.float32))
    print("| Runtime | Mean error of a log-probability | Relative error of the gradient |\n|---|---|---|")
    compare(PlainRuntime(files.folder, torch.device("cpu"), torch.bfloat16))
    for name in options.runtimes.split(","):
        runtime, _, precision = name.partition(":")
        compare(find_provider(runtime).load(files.folder, Hardware(precision=precision or "auto")))


if __name__ == "__main__":
    main()
