"""CG-TTRL (arXiv 2511.06430): test-time reinforcement learning on prompts that hold retrieved worked examples.

For each question, `votes` samples elect an answer. The first `train` of them are rewarded for agreeing with it, and
GRPO moves the adapter toward those that did. With no examples this is plain TTRL (arXiv 2504.16084).
"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

import numpy as np

from cgttrl.answers import Vote
from cgttrl.data import Question
from cgttrl.loop import Lesson
from cgttrl.objective import Batch, Objective, Rollout, group_advantages
from cgttrl.prompts import Prompter, count_votes
from cgttrl.runtime import Completion, Optimizer, Prompt
from cgttrl.settings import Settings


class CgTtrl:
    def __init__(self, questions: Sequence[Question], prompter: Prompter) -> None:
        self.questions = questions
        self.prompter = prompter
        self.settings = settings = prompter.settings
        self.steps_per_epoch = math.ceil(len(questions) / settings.step_size)
        self.sampling = prompter.sampling(settings.votes)
        self.objective = Objective(temperature=settings.temperature, kl_weight=settings.kl_weight)
        self.optimizer = Optimizer(learning_rate=settings.learning_rate)

    def prompts(self, step: int) -> list[Prompt]:
        epoch, indices = self._schedule(step)
        seeds = (np.random.SeedSequence([self.settings.seed, epoch, index]) for index in indices)
        return [
            Prompt(self.prompter.prompt(self.questions[index]), seed=int(seed.generate_state(1, np.uint64)[0]))
            for index, seed in zip(indices, seeds, strict=True)
        ]

    def teach(self, step: int, prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]) -> Lesson:
        batches, votes, record = [], [], []
        for index, prompt, group in zip(self._schedule(step)[1], prompts, groups, strict=True):
            replies = [self.prompter.read(self.questions[index], completion) for completion in group]
            vote = count_votes(replies)
            if rollouts := rollouts_toward(vote, group, self.settings):
                batches.append(Batch(prompt.tokens, rollouts))
            votes.append(vote)
            record.append({"question": index, "replies": [asdict(reply) for reply in replies]})
        diagnostics = {"agreement": fmean(vote.agreement for vote in votes), "ties": sum(vote.tied for vote in votes)}
        return Lesson(batches, diagnostics, record)

    def _schedule(self, step: int) -> tuple[int, list[int]]:
        """A step's epoch and questions. Each epoch is shuffled afresh, and split into steps of even size."""
        epoch, part = divmod(step - 1, self.steps_per_epoch)
        order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self.questions))
        return epoch, np.array_split(order, self.steps_per_epoch)[part].tolist()


def rollouts_toward(vote: Vote, group: Sequence[Completion], settings: Settings) -> list[Rollout]:
    """What to train on; nothing if the vote gave no label, or if the rewards are all the same."""
    advantages = group_advantages([float(won) for won in vote.winners[: settings.train]])
    if not any(advantages) or (vote.tied and not settings.train_on_ties):
        return []
    return [
        Rollout(completion.tokens, advantage, completion.logprobs)
        for completion, advantage in zip(group[: settings.train], advantages, strict=True)
    ]
