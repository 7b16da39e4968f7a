"""Check a response against a gold answer."""

from dataclasses import dataclass

from cgttrl.answers.equivalence import equivalent
from cgttrl.answers.extraction import extract_answer, read_gold
from cgttrl.answers.numerals import parse_number
from cgttrl.answers.units import with_unit


@dataclass(frozen=True)
class Grade:
    extracted: str | None
    correct: bool


def grade(response: str, gold: str, *, question: str = "") -> Grade:
    """Grade a finished response. `gold` is a bare answer or a worked solution that states one."""
    expected = read_gold(gold, question=question)
    if expected is not None and response.strip() == gold.strip():  # bare, however much it looks like prose
        return Grade(extracted=expected, correct=True)
    extracted = extract_answer(response, question=question)
    if extracted is None or expected is None:
        return Grade(extracted=extracted, correct=False)
    same = equivalent(with_unit(extracted, response), with_unit(expected, gold))
    return Grade(extracted, same or _differ_by_percent_sign(extracted, expected))


def _differ_by_percent_sign(a: str, b: str) -> bool:
    """Data sets write the gold of "what percentage?" as 25. Below 1, a bare number is more likely a share."""
    digits = a.removesuffix("%")
    value = parse_number(digits)
    return a != b and digits == b.removesuffix("%") and value is not None and abs(value) >= 1
