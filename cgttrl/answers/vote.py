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


def camps(answers: Sequence[str | None]) -> list[int | None]:
    """For each answer, the position of the first that is equivalent to it; None for a missing one."""
    camp_of: dict[str | None, int] = {}
    spellings: dict[int, list[str]] = defaultdict(list)
    for position, answer in enumerate(answers):
        if answer and answer.strip() and answer not in camp_of:
            # Against every spelling in a camp: 5 m and 5 km both equal a bare 5, but not each other.
            fits = (camp for camp, seen in spellings.items() if all(equivalent(one, answer) for one in seen))
            camp_of[answer] = next(fits, position)
            spellings[camp_of[answer]].append(answer)
    return [camp_of.get(answer) for answer in answers]


def majority_vote(answers: Sequence[str | None]) -> Vote:
    """Count equivalent answers together. A tie goes to the answer seen first; a missing answer never wins."""
    joined = camps(answers)
    votes = Counter(camp for camp in joined if camp is not None)
    if not votes:
        return Vote(answer=None, agreement=0.0, tied=False, winners=(False,) * len(answers))
    (winner, count), *others = votes.most_common(2)
    return Vote(
        answer=answers[winner],
        agreement=count / len(answers),
        tied=any(other_count == count for _, other_count in others),
        winners=tuple(camp == winner for camp in joined),
    )
