"""Which tasks a run trains on in each step, and which it holds out for the guard."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from cgttrl.curriculum import achievable
from cgttrl.curriculum.corpus import Corpus
from cgttrl.curriculum.selection import How, Selector
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.curriculum.task import Task
from cgttrl.data import Example, Question
from cgttrl.errors import InputError
from cgttrl.guard import Probe, probe_size, to_make_up
from cgttrl.loop import Step
from cgttrl.prompts import Reply
from cgttrl.voting import deal


@dataclass(frozen=True)
class Pick:
    task: Task
    target: Question  # the closest
    similarity: float


@dataclass(frozen=True)
class TaskProbe(Probe):
    """Tasks near the targets, graded as they would be in training."""

    tasks: Sequence[Task]
    verify: Callable[[Sequence[tuple[Task, Reply]]], list[bool]]

    def grade(self, replies: Sequence[Reply]) -> list[bool]:
        return self.verify(list(zip(self.tasks[: len(self.examples)], replies, strict=False)))


@dataclass(frozen=True)
class Syllabus:
    corpus: Corpus
    selector: Selector
    all_targets: Sequence[Question]  # that the selector knows
    settings: CurriculumSettings
    usable: np.ndarray  # of the corpus
    only: int | None = None  # the one target to serve
    held_out: Sequence[int] = ()
    _rounds: dict[int, list[int]] = field(default_factory=dict, init=False)

    @property
    def targets(self) -> Sequence[Question]:
        return self.all_targets if self.only is None else [self.all_targets[self.only]]

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.settings.picks / self.settings.step_size)

    def settled(self) -> "Syllabus":
        """Knowing whether the targets ask for code, and with the guard's tasks set aside."""
        if not self.usable.any():
            raise InputError(
                "No task of the corpus can be used: each is a copy of a target, or is too long for the model. "
                "Choose another corpus, or lower max_tokens (--max-tokens)."
            )
        size = probe_size(len(self.targets), int(self.usable.sum()))
        near = self._pick(max(2 * size, 1), "nearest", self.usable)
        is_code = [self.corpus[index].kind == "code" for index in near]
        code = fmean(is_code) > 0.5 if self.settings.code is None else self.settings.code
        # The closest half is left to the curriculum, which needs it more.
        alike = [index for index, kind in zip(near, is_code, strict=True) if kind == code]
        held_out = alike[(len(alike) + 1) // 2 :] if self.settings.guard else []
        usable = self.usable.copy()
        usable[held_out] = False
        return replace(self, settings=replace(self.settings, code=code), usable=usable, held_out=held_out)

    def for_one(self, target: int) -> "Syllabus":
        usable = self.usable.copy()
        usable[list(self.held_out)] = True
        return replace(self, settings=replace(self.settings, each_target=False), usable=usable, only=target).settled()

    def probe(self, verify: Callable[[Sequence[tuple[Task, Reply]]], list[bool]]) -> TaskProbe:
        tasks = [self.corpus[index] for index in self.held_out]
        examples = [Example(task.problem, "", task.answer) for task in tasks]
        return TaskProbe(examples, to_make_up(examples, self.targets), tasks, verify)

    @cached_property
    def picks(self) -> list[int]:
        """In the order of choice. A-TTC picks as it goes, so these are only those of its first round."""
        settings = self.settings
        if not settings.achievable:
            return self._pick(settings.picks, settings.selection, self.usable)
        among = achievable.candidates(self._estimates.first, self.usable)
        return self._pick(min(settings.picks, self._round_size), settings.selection, among)

    def next_tasks(self, history: Sequence[Step]) -> list[int]:
        if not self.settings.achievable:
            return [self.picks[place] for place in deal(len(self.picks), len(history), self.settings)[1]]
        number, done = divmod(len(history), achievable.ROUND)
        if number not in self._rounds:
            self._rounds[number] = self._round(number, history)
        picks = self._rounds[number]
        return [picks[place] for place in deal(len(picks), done, self.settings)[1]]

    def described(self, tasks: Sequence[int]) -> list[Pick]:
        closest = self.selector.closest_targets(tasks)
        return [
            Pick(self.corpus[index], self.all_targets[target], similarity)
            for index, (target, similarity) in zip(tasks, closest, strict=True)
        ]

    @property
    def _round_size(self) -> int:
        return achievable.ROUND * self.settings.step_size

    @cached_property
    def _estimates(self) -> achievable.Estimates:
        return achievable.Estimates(self.corpus.priors)

    def _round(self, number: int, history: Sequence[Step]) -> list[int]:
        if number == 0:
            return self.picks
        size = achievable.ROUND
        rates = self._estimates.after(number, lambda done: success_rates(history[done * size : (done + 1) * size]))
        return self._pick(self._round_size, self.settings.selection, achievable.candidates(rates, self.usable), number)

    def _pick(self, count: int, how: How, among: np.ndarray, turn: int = 0) -> list[int]:
        return self.selector.pick(
            count,
            how=how,
            regulariser=self.settings.regulariser,
            seed=self.settings.seed + turn,
            among=among,
            targets=None if self.only is None else [self.only],
        )


def success_rates(steps: Sequence[Step]) -> dict[int, float]:
    """Of each task that these steps tried."""
    rates = defaultdict(list)
    for row in (row for step in steps for row in step.record if "task" in row):
        rates[row["task"]].append(row["solved"])
    return {task: fmean(values) for task, values in rates.items()}
