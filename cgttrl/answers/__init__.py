"""Read final answers out of responses, compare them, and vote. Needs only the standard library to import."""

from cgttrl.answers.equivalence import equivalent, same_plain_answer
from cgttrl.answers.extraction import extract_answer
from cgttrl.answers.grading import Grade, grade
from cgttrl.answers.units import with_unit
from cgttrl.answers.vote import Vote, camps, majority_vote

__all__ = [
    "Grade",
    "Vote",
    "camps",
    "equivalent",
    "extract_answer",
    "grade",
    "majority_vote",
    "same_plain_answer",
    "with_unit",
]
