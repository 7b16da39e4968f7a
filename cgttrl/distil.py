"""The default recipe: distil a vote of unlike samples into one short response that needs no examples.

Samples from one prompt share their mistakes, so a question's votes come from several prompts: half without examples,
and half with examples that change each time. Its votes add up over the epochs. The adapter is trained on the bare
question, toward the shortest winners and away from its own losers, as strongly as the vote agrees. Where a vote only
shows a habit, the pool's worked examples teach in its place.
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

from cgttrl.answers import Vote, equivalent
from cgttrl.chat import THINKERS
from cgttrl.data import Example, Question
from cgttrl.habits import Habits
from cgttrl.loop import Lesson, Step
from cgttrl.objective import Batch, Rollout
from cgttrl.prompts import Prompter, Reply, count_votes, worked_response
from cgttrl.runtime import Completion, Prompt
from cgttrl.voting import Poll, Record, Voting, replies_by_question

_PROMPTS = 4  # that share a question's votes, if they divide evenly
_CANDIDATES = 24  # closest examples, which are shown in turn from the shortest
_LEAST_AGREEMENT = 0.18  # 3 of 16; a thinner plurality is hardly ever right
_LEAST_TOKENS = 24  # a shorter response has no room for its working
_LOSER_WEIGHT = 0.5
_REHEARSED = 8  # examples in place of one vote, which cost about as much as it did


@dataclass
class _Past:
    """What the earlier steps hold. A run's history only grows, so each step is read once."""

    steps: int = 0
    replies: dict[int, list[Reply]] = field(default_factory=lambda: defaultdict(list))  # by question
    taught: Record = field(default_factory=list)
    habits: Habits = field(default_factory=Habits)

    def catch_up(self, history: Sequence[Step]) -> None:
        for step in history[self.steps :]:
            for index, replies in replies_by_question([step.record]).items():
                self.replies[index] += replies
                self.habits.note(index, replies)
            self.taught += [row for row in step.record if "winners" in row]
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
        habits = deepcopy(self._past.habits)  # this step may yet be abandoned
        for poll in polls:
            habits.note(poll.index, poll.replies)
        rows, batches, rehearsals = [], [], []
        for poll in polls:
            vote = count_votes([*poll.replies, *self._past.replies[poll.index]])
            if habits.explain(poll.index, vote):
                rows.append(poll.row())
                rehearsals += self._rehearsals(poll, self.seed(len(history), poll.index, 1))
                continue
            label, losers = self._label(poll, self.rewarded(vote))
            rows.append(poll.row() | label)
            if label:
                batches.append(self._batch(rows[-1], losers))
        # Sampling costs more than training, so each new lesson is joined by an old one.
        taught = self._past.taught + [row for row in rows if "winners" in row]
        batches += map(self._batch, random.Random(self.seed(len(history))).choices(taught, k=len(batches)))
        return replace(self.lesson(polls, batches + rehearsals), record=rows)

    def _label(self, poll: Poll, vote: Vote) -> tuple[dict[str, Any], list[Completion]]:
        """What to move toward, if the vote is fit to learn from, and what to move away from."""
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

    def _rehearsals(self, poll: Poll, seed: int) -> list[Batch]:
        """Close examples, but only with answers that this question was given, since a pool may be off its topic."""
        if any(mark in reply.response for reply in poll.replies for mark in THINKERS):  # it would unlearn its thinking
            return []
        prompter, given = self.prompter, {reply.answer for reply in poll.replies if reply.answer}
        end = next((completion.tokens[-1:] for completion in poll.completions if completion.finished), [])
        usable = []
        for example in prompter.examples(self.questions[poll.index], self.settings.examples and _CANDIDATES):
            if example.solution and any(equivalent(example.answer, answer) for answer in given):
                question, tokens = Question("", example.question), prompter.chat.encode_text(worked_response(example))
                if len(tokens) < self.settings.max_tokens and prompter.fits(question):
                    usable.append((question, Rollout([*tokens, *end], 1.0)))
        chosen = random.Random(seed).sample(usable, min(len(usable), _REHEARSED))
        return [Batch(prompter.prompt(question, []), [rollout]) for question, rollout in chosen]

    def _bare_prompt(self, index: int) -> list[int]:
        return self.prompter.prompt(self.questions[index], [])
