"""Telling a vote that is about its question from one that only repeats the model's favourite answer.

Among yes and no, or a few options, a model that knows nothing still has a majority. Trained toward it, the model soon
gives that answer to everything, and its votes then agree perfectly.
"""

from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from cgttrl.answers import Vote, same_plain_answer
from cgttrl.prompts import Reply

_COMPARED = range(7, 16)  # other questions: the latest, since habits change in training
_COMMON = 0.2  # of their votes, which no free answer reaches by chance


class Habits:
    def __init__(self) -> None:
        self._ballots: dict[int, list[str | None]] = {}  # by question, the latest last

    def note(self, question: int, replies: Sequence[Reply]) -> None:
        self._ballots.pop(question, None)
        self._ballots[question] = [reply.ballot for reply in replies]
        if len(self._ballots) > _COMPARED.stop:
            del self._ballots[next(iter(self._ballots))]

    def explain(self, question: int, vote: Vote) -> bool:
        """Whether other questions often get the winner too, and this one is not even halfway from there to certain."""
        others = [ballots for index, ballots in self._ballots.items() if index != question]
        if vote.answer is None or len(others) < _COMPARED.start:
            return False
        alike = {ballot for ballot in set(chain(*others)) if ballot and same_plain_answer(ballot, vote.answer)}
        usual = fmean(fmean(ballot in alike for ballot in ballots) for ballots in others)
        return usual >= _COMMON and vote.agreement <= (1 + usual) / 2
