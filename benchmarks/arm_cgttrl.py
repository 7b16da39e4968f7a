"""cgttrl's loop on the shared workload. A benchmark runs this in a process of its own."""

import time
from collections.abc import Sequence
from itertools import islice

from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.loop import Lesson, Method, Step, steps, warm_up
from cgttrl.model import load
from cgttrl.objective import Batch, Objective, Rollout, group_advantages
from cgttrl.runtime import Completion, Optimizer, Prompt, Sampling
from cgttrl.settings import Settings
from workload import RANK, SAMPLES, TEMPERATURE, Measurement, Work, alternating_rewards, serve


class TrainOnEverything(Method):
    """A method that skips no group and no sample, with one update for each question."""

    objective = Objective(temperature=TEMPERATURE)
    optimizer = Optimizer(learning_rate=1e-5)

    def __init__(self, chat: Chat, work: Work) -> None:
        ends = frozenset() if work.fixed_length else chat.end_ids
        self.sampling = Sampling(group_size=SAMPLES, max_tokens=work.max_tokens, temperature=TEMPERATURE, end_ids=ends)
        prompts = [Prompt(chat.encode(messages), seed) for seed, messages in enumerate(work.conversations)]
        size = work.step_size or Settings.step_size
        self.schedule = [prompts[i : i + size] for i in range(0, len(prompts), size)]

    def prompts(self, history: Sequence[Step]) -> list[Prompt]:
        return self.schedule[len(history)]

    def teach(
        self, history: Sequence[Step], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson:
        advantages = group_advantages(alternating_rewards(SAMPLES))
        batches = [
            Batch(prompt.tokens, [Rollout(c.tokens, a, c.logprobs) for c, a in zip(group, advantages, strict=True)])
            for prompt, group in zip(prompts, groups, strict=True)
        ]
        return Lesson(len(prompts), batches, {}, None)


def measure(work: Work) -> Measurement:
    model = load(work.model, **{"runtime": "torch"} | work.options)
    runtime = model.runtime
    runtime.set_adapter(Adapter.fresh(runtime.layer_shapes, RANK, seed=0))
    method = TrainOnEverything(model.prompter.chat, work)
    warm_up(runtime, method)  # part of loading, which no arm counts
    coming = islice(steps(runtime, method), len(method.schedule))
    list(islice(coming, work.untimed_steps))
    start = time.perf_counter()
    taken = list(coming)
    seconds, tokens = time.perf_counter() - start, sum(step.trained_tokens for step in taken)
    sampling_seconds = sum(step.diagnostics["sampling_seconds"] for step in taken)
    return Measurement(seconds, sum(step.questions for step in taken), tokens, runtime.description, sampling_seconds)


if __name__ == "__main__":
    serve(measure)
