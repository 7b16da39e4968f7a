"""The default recipe: distil a vote of unlike samples into one short response that needs no examples.

Samples from one prompt share their mistakes, so a question's votes come from several prompts: half without examples,
and half with examples that change each time. Its votes add up over the epochs. The adapter is trained on the bare
question, toward the shortest winners and away from its own losers, as strongly as the vote agrees.
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cgttrl.data import Example, Question
from cgttrl.loop import Lesson, Step
from cgttrl.objective import Batch, Rollout
from cgttrl.prompts import Prompter, Reply, count_votes
from cgttrl.runtime import Completion, Prompt
from cgttrl.voting import Poll, Record, Voting, replies_by_question

_PROMPTS = 4  # that share a question's votes, if they divide evenly
_CANDIDATES = 24  # closest examples, which are shown in turn from the shortest
_LEAST_AGREEMENT = 0.18  # 3 of 16; a thinner plurality is hardly ever right
_LEAST_TOKENS = 24  # a shorter response has no room for its working
_LOSER_WEIGHT = 0.5


@dataclass
class _Past:
    """What the earlier steps hold. A run's history only grows, so each step is read once."""

    steps: int = 0
    replies: dict[int, list[Reply]] = field(default_factory=lambda: defaultdict(list))  # by question
    taught: Record = field(default_factory=list)

    def catch_up(self, history: Sequence[Step]) -> None:
        records = [step.record for step in history[self.steps :]]
        for index, replies in replies_by_question(records).items():
            self.replies[index] += replies
        self.taught += [row for record in records for row in record if "winners" in row]
        self.steps = len(history)


class Distil(Voting):
    def __init__(self, questions: Sequence[Question], prompter: Prompter) -> None:
        super().__init__(questions, prompter, math.gcd(prompter.settings.votes, _PROMPTS))
        self.objective = replace(self.objective, temperature=1.0)  # it imitates, and needs no sampler's odds
        self._past = _Past()

    def examples(self, question: Question, turns: range) -> list[list[Example]]:
        count = self.settings.examples
        near = self.prompter.examples(question, count and max(count, _CANDIDATES))
        near.sort(key=lambda example: len(example.solution))
        starts = (turn // 2 * count % max(len(near), 1) for turn in turns)
        return [[] if turn % 2 else (near[s:] + near[:s])[:count] for turn, s in zip(turns, starts, strict=True)]

    def teach(
        self, history: Sequence[Step], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson:
        polls = self.polls(self.schedule(len(history))[1], prompts, groups)
        self._past.catch_up(history)
        rows, batches = [], []
        for poll in polls:
            label, losers = self._label(poll, self._past.replies[poll.index])
            rows.append(poll.row() | label)
            if label:
                batches.append(self._batch(rows[-1], losers))
        # Sampling costs more than training, so each new lesson is joined by an old one.
        taught = self._past.taught + [row for row in rows if "winners" in row]
        batches += map(self._batch, random.Random(self.seed(len(history))).choices(taught, k=len(batches)))
        return replace(self.lesson(polls, batches), record=rows)

    def _label(self, poll: Poll, earlier: Sequence[Reply]) -> tuple[dict[str, Any], list[Completion]]:
        """What to move toward, if the vote is fit to learn from, and what to move away from."""
        vote = self.rewarded(count_votes([*poll.replies, *earlier]))
        samples = list(zip(poll.completions, poll.prompts, vote.winners, strict=False))
        winners = sorted({tuple(completion.tokens) for completion, _, won in samples if won}, key=lambda t: (len(t), t))
        if not winners or vote.agreement < _LEAST_AGREEMENT or (vote.tied and not self.settings.train_on_ties):
            return {}, []
        winners = [tokens for tokens in winners if len(tokens) >= _LEAST_TOKENS][: self.settings.train] or winners[-1:]
        bare = self._bare_prompt(poll.index)
        losers = [completion for completion, prompt, won in samples if not won and prompt.tokens == bare]
        return {"winners": winners, "weight": vote.agreement}, losers[: len(winners)]

    def _batch(self, row: dict[str, Any], losers: Sequence[Completion] = ()) -> Batch:
        rollouts = [Rollout(tokens, row["weight"]) for tokens in row["winners"]]
        rollouts += [Rollout(loser.tokens, -_LOSER_WEIGHT * row["weight"]) for loser in losers]
        return Batch(self._bare_prompt(row["question"]), rollouts)

    def _bare_prompt(self, index: int) -> list[int]:
        return self.prompter.prompt(self.questions[index], [])
