"""From an arm's replies to its score. Gold answers are used here, and nowhere else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import fmean

from cgttrl.bench.metrics import majority_at, pass_at
from cgttrl.bench.sampler import Drawn, Sampler
from cgttrl.bench.scores import AtK, Score
from cgttrl.bench.sets import QuestionSet
from cgttrl.budget import UNLIMITED, Cost, total
from cgttrl.prompts import Reply
from cgttrl.results import Answer
from cgttrl.runtime import ignore


@dataclass(frozen=True)
class Delivery:
    """What a run gave for its own questions."""

    answers: Mapping[str, Answer]  # by the question's text
    greedy: Mapping[str, Reply]  # likewise; none where the benchmark might get other ones
    cost: Cost
    peak_bytes: int


def score_greedy(sampler: Sampler, part: QuestionSet, samples: int, drawn: Sequence[Drawn] = ()) -> Score:
    drawn = drawn or sampler.draw(part.questions, 1)
    right = _grade(part, [one.replies[0] for one in drawn])
    at_k = _at_k(part, sampler.draw(part.questions, samples), samples) if samples else None
    return _score(drawn, right, greedy=right, agreements=None, at_k=at_k)


def score_vote(sampler: Sampler, part: QuestionSet, budget: Cost) -> Score:
    """One vote on each question; given a budget, more and more samples until it is spent."""
    votes = sampler.prompter.settings.votes
    drawn = sampler.draw(part.questions, votes)
    if budget != UNLIMITED:
        _vote_on(sampler, part, drawn, budget)
    pairs = zip(part.questions, drawn, strict=True)
    answers = [Answer.elect(question, one.replies, due=len(one.replies)) for question, one in pairs]
    agreements = [answer.agreement for answer in answers]
    return _score(drawn, _grade(part, answers), greedy=None, agreements=agreements, at_k=_at_k(part, drawn, votes))


def score_delivery(sampler: Sampler, part: QuestionSet, samples: int, delivery: Delivery) -> Score:
    drawn = [Drawn([delivery.greedy[question.text]], Cost(), 0) for question in part.questions if delivery.greedy]
    answers = [delivery.answers[question.text] for question in part.questions]
    return replace(
        score_greedy(sampler, part, samples, drawn),
        right=_grade(part, answers),
        agreements=[answer.agreement for answer in answers],
        cost=delivery.cost,
        peak_bytes=delivery.peak_bytes,
    )


def _vote_on(sampler: Sampler, part: QuestionSet, drawn: list[Drawn], budget: Cost) -> None:
    settings, on_share, sampler = sampler.prompter.settings, sampler.on_share, replace(sampler, on_share=ignore)
    spent = total(one.cost for one in drawn)
    for turn in count(1):
        for first in range(0, len(drawn), settings.step_size):
            if spent.share_of(budget) >= 1:
                return
            on_share(spent.share_of(budget))
            more = sampler.draw(part.questions[first : first + settings.step_size], settings.votes, turn)
            for index, one in enumerate(more, first):
                drawn[index] += one
                spent += one.cost


def _grade(part: QuestionSet, replies: Sequence[Reply | Answer]) -> list[bool]:
    graded = zip(replies, part.questions, part.gold, strict=True)
    return [Reply(reply.response, reply.answer).is_right(question, gold) for reply, question, gold in graded]


def _at_k(part: QuestionSet, drawn: Sequence[Drawn], k: int) -> AtK:
    rows = []
    for question, gold, one in zip(part.questions, part.gold, drawn, strict=True):
        right = [reply.is_right(question, gold) for reply in one.replies]
        rows.append((fmean(right), pass_at(k, right), majority_at(k, [reply.ballot for reply in one.replies], right)))
    return AtK(k, *map(fmean, zip(*rows, strict=True)))


def _score(
    drawn: Sequence[Drawn],
    right: list[bool],
    *,
    greedy: list[bool] | None,
    agreements: list[float] | None,
    at_k: AtK | None,
) -> Score:
    return Score(
        right=right,
        greedy=greedy,
        agreements=agreements,
        at_k=at_k,
        well_formed=fmean(reply.answer is not None for one in drawn for reply in one.replies),
        cost=total(one.cost for one in drawn),
        peak_bytes=max(one.peak_bytes for one in drawn),
    )
