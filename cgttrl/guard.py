"""The guard: which adapter a run stands behind, and when to stop, judged without the user's labels.

Pool examples near the questions are held out of every prompt, and serve as a probe. It is small, so its scores are
noisy: the best of several is mostly the luckiest. The latest adapter is therefore kept unless the probe shows harm.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from typing import Any, Literal

from cgttrl.budget import Cost
from cgttrl.data import Example, Question
from cgttrl.loop import Step
from cgttrl.paired import Difference, is_clearly_behind
from cgttrl.prompts import Prompter, Reply
from cgttrl.retrieval import Match
from cgttrl.retrieval.near_copy import near_copy_finder

BASE = -1  # the step of the base model; step 0 is the adapter that a run started from
_PROBE_SIZES = (8, 64)  # within these, as many as there are questions
_NEAR = 24
_FIRST_CHECK = 4  # then at three times the last one's step

Harm = Literal["worse", "unanswered", "repeating"]


@dataclass(frozen=True)
class Probe:
    examples: Sequence[Example]
    unlabelled: Sequence[Question]  # where the pool is too small; these still show a collapse

    @classmethod
    def choose(cls, prompter: Prompter, questions: Sequence[Question]) -> "Probe":
        """Each question in turn gives one of its near examples, past the closest few, which its prompts need more."""
        pool, spared = prompter.pool, prompter.settings.examples
        size = probe_size(len(questions), len(pool))
        spread = questions[:: math.ceil(len(questions) / _PROBE_SIZES[1])]
        ranked = [
            _alike(question, pool.search(question.text, spared + max(size, _NEAR))[spared:]) for question in spread
        ]
        in_turn = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*ranked))))
        is_copy = near_copy_finder(question.text for question in questions)  # its label would be the user's own
        usable = (
            e for e in islice(in_turn, 8 * size) if prompter.fits(Question("", e.question)) and not is_copy(e.question)
        )
        examples = list(islice(usable, size))
        return cls(examples, to_make_up(examples, questions))

    def part_for(self, steps: Sequence[Step]) -> "Probe":
        """An example for every two votes that were held, so that checking a short run costs little."""
        return replace(self, examples=self.examples[: max(_PROBE_SIZES[0], sum(s.questions for s in steps) // 2)])

    def grade(self, replies: Sequence[Reply]) -> list[bool]:
        graded = zip(replies, self.questions, self.examples, strict=False)
        return [reply.is_right(question, example.answer) for reply, question, example in graded]

    @property
    def questions(self) -> list[Question]:
        return [*(Question("probe", example.question) for example in self.examples), *self.unlabelled]


def probe_size(questions: int, available: int) -> int:
    return min(max(_PROBE_SIZES[0], questions), _PROBE_SIZES[1], available // 3)


def to_make_up(examples: Sequence[Example], questions: Sequence[Question]) -> Sequence[Question]:
    """The questions that bring a probe up to its least size."""
    return questions[: max(_PROBE_SIZES[0] - len(examples), 0)]


def _alike(question: Question, matches: Sequence[Match]) -> list[Example]:
    """The nearest come first, by how alike they are in length, which is all that tells how hard a question is."""
    examples = [match.example for match in matches]
    by_length = sorted(examples[:_NEAR], key=lambda example: abs(math.log(len(example.question) / len(question.text))))
    return by_length + examples[_NEAR:]


@dataclass(frozen=True)
class Check:
    """The greedy replies of one version of the model to the probe."""

    step: int
    replies: Sequence[Reply]
    right: Sequence[bool]  # for the probe's examples, which come first
    cost: Cost

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> "Check":
        return cls(row["step"], [Reply(**reply) for reply in row["replies"]], row["right"], Cost(**row["cost"]))

    @property
    def answered(self) -> list[bool]:
        return [reply.answer is not None for reply in self.replies]

    @property
    def repeated(self) -> float:
        """The share of replies that give the commonest answer, and are not known to be right."""
        wrong = Counter(reply.answer for reply, right in zip_longest(self.replies, self.right) if not right)
        del wrong[None]
        return max(wrong.values(), default=0) / len(self.replies)

    @property
    def is_constant(self) -> bool:
        """Whether examples with unlike answers nearly all get the same. Among yes and no, that is still half right."""
        given = Counter(reply.answer for reply in self.replies[: len(self.right)] if reply.answer)
        is_same = max(given.values(), default=0) >= max(0.9 * len(self.right), _PROBE_SIZES[0])
        return is_same and sum(self.right) <= 0.75 * len(self.right)


@dataclass(frozen=True)
class Verdict:
    checks: Sequence[Check]  # in order, from the base model's
    kept: Check
    harm: Harm | None  # why the latest was not kept

    @classmethod
    def reach(cls, checks: Sequence[Check]) -> "Verdict":
        base, latest = checks[0], checks[-1]
        sound = [check for check in checks if not _collapse(check, base)]
        best = max(sound, key=lambda check: sum(check.right))  # the earliest of equals
        behind = is_clearly_behind(latest.right, best.right) or is_clearly_behind(latest.right, base.right)
        harm = _collapse(latest, base) or ("worse" if behind else None)
        return cls(checks, best if harm else latest, harm)

    @property
    def calls_for_stopping(self) -> bool:
        """A breakdown does at once. A low score may be a dip, or bad luck, until the next check repeats it."""
        return bool(self.harm and (self.harm != "worse" or Verdict.reach(self.checks[:-1]).harm))

    @property
    def gain(self) -> Difference | None:
        """Of what was kept over the base model, on the probe. None if the probe has no labels."""
        return Difference.between(self.kept.right, self.checks[0].right) if self.kept.right else None

    def outcome(self) -> dict[str, Any]:
        return {
            "harm": self.harm,
            "probe": len(self.kept.right),
            "checks": [{"step": c.step, "right": sum(c.right), "answered": sum(c.answered)} for c in self.checks],
        }


def _collapse(check: Check, base: Check) -> Harm | None:
    """What shows even where the base model gets too little right for accuracy to fall."""
    if check is base:
        return None
    # Losing half of the answers, or giving none, needs no test, which the smallest probes could never pass.
    tolerated = 0.75 if is_clearly_behind(check.answered, base.answered) else 0.5
    if sum(check.answered) < max(tolerated * sum(base.answered), 1):
        return "unanswered"
    repeats = len(check.replies) >= 4 and check.repeated > max(0.6, 2 * base.repeated)
    return "repeating" if repeats or (check.is_constant and not base.is_constant) else None


def is_check_due(steps: Sequence[Step]) -> bool:
    """After steps 4, 12, 36 and so on, and whenever the samples suddenly stop holding answers."""
    if len(steps) < 2:
        return False
    latest, earlier = steps[-1].diagnostics["answered"], islice(steps, len(steps) - 1)
    is_sudden = all(latest < step.diagnostics["answered"] / 2 for step in earlier)
    return is_sudden or any(len(steps) == _FIRST_CHECK * 3**power for power in range(20))


def is_futile(steps: Sequence[Step], steps_per_epoch: int) -> bool:
    """Whether a whole epoch's votes have taught nothing."""
    span = max(steps_per_epoch, _FIRST_CHECK)
    return len(steps) >= span and not any(step.updates for step in steps[-span:])
