"""What the methods of `adapt` share: the order of the questions, and the samples that vote on each."""

import math
import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, islice
from statistics import fmean
from typing import Any

import numpy as np

from cgttrl.answers import Vote
from cgttrl.data import Example, Question
from cgttrl.loop import Lesson, Method, Step
from cgttrl.objective import Batch, Objective
from cgttrl.prompts import Prompter, Reply, count_votes
from cgttrl.runtime import Completion, Optimizer, Prompt, derive_seed
from cgttrl.settings import Settings

Record = list[dict[str, Any]]  # a row a question: its index, its replies, and whatever a method adds


@dataclass(frozen=True)
class Poll:
    """One question's samples in one step."""

    index: int
    prompts: Sequence[Prompt]  # of each completion
    completions: Sequence[Completion]
    replies: Sequence[Reply]

    @cached_property
    def vote(self) -> Vote:
        return count_votes(self.replies)

    def row(self) -> dict[str, Any]:
        """With the ballots, or ending a long run would wait for every response to be read again."""
        replies, ballots = [asdict(reply) for reply in self.replies], [reply.ballot for reply in self.replies]
        return {"question": self.index, "replies": replies, "ballots": ballots}


def replies_in(row: dict[str, Any]) -> list[Reply]:
    replies = [Reply(**reply) for reply in row["replies"]]
    for reply, ballot in zip(replies, row.get("ballots", ()), strict=False):  # older runs stored none
        vars(reply)["ballot"] = ballot  # where `cached_property` looks
    return replies


def replies_by_question(records: Iterable[Record]) -> dict[int, list[Reply]]:
    replies: dict[int, list[Reply]] = defaultdict(list)
    for record in records:
        for row in record:
            if "replies" in row:
                replies[row["question"]] += replies_in(row)
    return replies


def deal(count: int, done: int, settings: Settings) -> tuple[int, list[int]]:
    """The epoch of the step after `done`, and its share of `count` things. Each epoch is shuffled and split evenly."""
    steps = math.ceil(count / settings.step_size)
    epoch, part = divmod(done, steps)
    size, larger = divmod(count, steps)  # the first parts have one more
    start, end = (place * size + min(place, larger) for place in (part, part + 1))
    return epoch, _shuffled(count, settings.seed, epoch)[start:end]


@lru_cache(maxsize=1)
def _shuffled(count: int, seed: int, epoch: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(count).tolist()


class Voting(Method):
    def __init__(self, questions: Sequence[Question], prompter: Prompter, prompts_each: int = 1) -> None:
        self.questions = questions
        self.prompter = prompter
        self.settings = settings = prompter.settings
        self.prompts_each = prompts_each
        self.steps_per_epoch = math.ceil(len(questions) / settings.step_size)
        self.sampling = replace(prompter.sampling(settings.votes), group_size=settings.votes // prompts_each)
        self.objective = Objective(temperature=settings.temperature, kl_weight=settings.kl_weight)
        self.optimizer = Optimizer(learning_rate=settings.learning_rate)

    @abstractmethod
    def examples(self, question: Question, turns: range) -> list[list[Example]]:
        """What each of these prompts of a question shows. Its turns are counted across the epochs."""

    @abstractmethod
    def teach(
        self, history: Sequence[Step], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson: ...

    def steps_in(self, epochs: int) -> int:
        return epochs * self.steps_per_epoch

    def prompts(self, history: Sequence[Step]) -> list[Prompt]:
        epoch, indices = self.schedule(len(history))
        return [prompt for index in indices for prompt in self.prompts_for(index, epoch)]

    def prompts_for(self, index: int, epoch: int) -> list[Prompt]:
        """The `prompts_each` prompts that share a question's votes."""
        question, turns = self.questions[index], range(epoch * self.prompts_each, (epoch + 1) * self.prompts_each)
        return [
            Prompt(self.prompter.prompt(question, examples), self.seed(turn, index))
            for turn, examples in zip(turns, self.examples(question, turns), strict=True)
        ]

    def examples_shown(self, index: int) -> list[Example]:
        """In the first epoch."""
        return list(dict.fromkeys(chain(*self.examples(self.questions[index], range(self.prompts_each)))))

    def schedule(self, done: int) -> tuple[int, list[int]]:
        """The next step's epoch and questions."""
        return deal(len(self.questions), done, self.settings)

    def seed(self, *place: int) -> int:
        return derive_seed(self.settings.seed, *place)

    def polls(
        self, indices: Sequence[int], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> list[Poll]:
        samples = ((prompt, completion) for prompt, group in zip(prompts, groups, strict=True) for completion in group)
        polls = []
        for index in indices:
            own_prompts, completions = zip(*islice(samples, self.settings.votes), strict=True)
            replies = [self.prompter.read(self.questions[index], completion) for completion in completions]
            polls.append(Poll(index, own_prompts, completions, replies))
        return polls

    def rewarded(self, vote: Vote) -> Vote:
        """The vote itself; in the control, as many winners, but drawn by lot."""
        if self.settings.control != "random-reward":
            return vote
        lot = random.Random(f"{self.settings.seed} {vote}")
        return replace(vote, winners=tuple(lot.sample(vote.winners, len(vote.winners))))

    def lesson(self, polls: Sequence[Poll], batches: Sequence[Batch]) -> Lesson:
        diagnostics = {
            "agreement": fmean(poll.vote.agreement for poll in polls),
            "ties": sum(poll.vote.tied for poll in polls),
            "answered": fmean(reply.answer is not None for poll in polls for reply in poll.replies),
        }
        return Lesson(len(polls), batches, diagnostics, [poll.row() for poll in polls])
