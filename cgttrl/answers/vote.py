"""The majority vote that stands in for a label."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cgttrl.answers.equivalence import equivalent


@dataclass(frozen=True)
class Vote:
    answer: str | None
    agreement: float  # missing answers count in the total: one vote among failures is weak evidence
    tied: bool
    winners: tuple[bool, ...]  # for each answer, whether it is equivalent to the winner


def majority_vote(answers: Sequence[str | None]) -> Vote:
    """Count equivalent answers together. A tie goes to the answer seen first; a missing answer never wins."""
    votes: Counter[str] = Counter()
    first_spelling: dict[str | None, str] = {}
    spellings: dict[str, list[str]] = defaultdict(list)
    for answer in answers:
        if answer is None or not answer.strip():
            continue
        if answer not in first_spelling:
            # Against every spelling in a class: 5 m and 5 km both equal a bare 5, but not each other.
            fits = (first for first in votes if all(equivalent(seen, answer) for seen in spellings[first]))
            first_spelling[answer] = next(fits, answer)
            spellings[first_spelling[answer]].append(answer)
        votes[first_spelling[answer]] += 1
    if not votes:
        return Vote(answer=None, agreement=0.0, tied=False, winners=(False,) * len(answers))
    (winner, count), *others = votes.most_common(2)
    return Vote(
        answer=winner,
        agreement=count / len(answers),
        tied=any(other_count == count for _, other_count in others),
        winners=tuple(first_spelling.get(answer) == winner for answer in answers),
    )
