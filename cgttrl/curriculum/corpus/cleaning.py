"""The paper's filters, decontamination and deduplication, with a reason for every task that goes."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from cgttrl.answers import equivalent
from cgttrl.curriculum.code_tests import check_tests
from cgttrl.curriculum.corpus.contamination import Overlap, Targets
from cgttrl.curriculum.corpus.duplicates import earlier_duplicates
from cgttrl.curriculum.corpus.opening import Corpus, OnProgress
from cgttrl.curriculum.corpus.rows import flaw
from cgttrl.curriculum.corpus.text import plain, plain_answer
from cgttrl.curriculum.task import Task
from cgttrl.data import Source, read_answer_key, read_questions
from cgttrl.data.sources import describe

MAX_PROMPT_TOKENS, LEAST_TESTS, LEAST_DESCRIPTION = 2048, 5, 100


def estimate_tokens(text: str) -> int:
    """Without a tokenizer, each run of Latin letters counts as one, and so does any other character but a space."""
    return len(re.findall(r"[A-Za-z]+|\S", text))


@dataclass(frozen=True)
class Dropped:
    position: int  # in the sources, end to end, counted from 1
    dataset: str
    reason: str
    detail: str


@dataclass(frozen=True)
class Filters:
    count_tokens: Callable[[str], int] = estimate_tokens
    keep_small_code: bool = False

    def objection(self, task: Task) -> tuple[str, str] | None:
        if found := flaw(task):
            reason, _, detail = found.partition(" (")
            return reason, detail.removesuffix(")")
        if (tokens := self.count_tokens(task.problem)) > MAX_PROMPT_TOKENS:
            return f"a prompt over {MAX_PROMPT_TOKENS} tokens", f"it has {tokens}"
        if task.kind != "code" or self.keep_small_code:
            return None
        if (tests := check_tests(task.tests)) < LEAST_TESTS:
            return f"under {LEAST_TESTS} tests", f"it has {tests}"
        if len(task.description) < LEAST_DESCRIPTION:
            return f"a description under {LEAST_DESCRIPTION} characters", f"it has {len(task.description)}"
        if plain(task.description) == plain(task.problem):
            return "a description that is the whole problem", ""
        return None


class Benchmark:
    """A set that the corpus must not give away."""

    def __init__(self, source: Source) -> None:
        self._name, self._questions = describe(source), read_questions(source)
        self._answers = read_answer_key(source)
        self._targets = Targets([question.text for question in self._questions])

    def objections(self, task: Task) -> Iterator[tuple[str, str]]:
        for overlap in self._targets.overlaps(task):
            if overlap.is_copy or self._gives_away(task, overlap):
                yield f"overlaps {self._name}", f"{overlap.how} as question {self._questions[overlap.target].id}"

    def _gives_away(self, task: Task, overlap: Overlap) -> bool:
        if task.kind in ("code", "verifier"):
            return task.kind == "code"
        answer = self._answers[overlap.target]
        return answer is None or equivalent(plain_answer(task.answer), plain_answer(answer))


def find_dropped(
    corpus: Corpus, filters: Filters, benchmarks: Sequence[Benchmark], on_progress: OnProgress
) -> list[Dropped]:
    """Duplicates come last, so that a task is never dropped for repeating one that goes too."""
    dropped, passed = [], []

    def passing() -> Iterator[Task]:
        for position, task in enumerate(corpus, 1):
            overlaps = chain.from_iterable(benchmark.objections(task) for benchmark in benchmarks)
            if objection := filters.objection(task) or next(overlaps, None):
                dropped.append(Dropped(position, task.dataset, *objection))
            else:
                passed.append((position, task.dataset))
                yield task
            on_progress("Checking tasks", position / len(corpus))

    for earlier, task in zip(earlier_duplicates(passing()), passed, strict=True):
        if earlier >= 0:
            dropped.append(Dropped(*task, "a duplicate", f"of task {passed[earlier][0]}"))
    return sorted(dropped, key=lambda task: task.position)
