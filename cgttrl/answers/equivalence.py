"""Whether two answers are the same answer."""

import re
from fractions import Fraction
from functools import lru_cache

from cgttrl.answers import symbolic
from cgttrl.answers.numerals import parse_number
from cgttrl.answers.spelling import LONGEST_ANSWER, MONTHS, split_unit
from cgttrl.answers.units import unit_key

_remember = lru_cache(maxsize=4096)  # a vote compares each answer with every other

_MONTH_NUMBERS = {name[:length]: n for n, name in enumerate(MONTHS.split("|"), 1) for length in (3, None)}
_MONTH = "|".join(_MONTH_NUMBERS)


def equivalent(a: str, b: str) -> bool:
    """Whether two bare answers mean the same. Symmetric; False whenever equality cannot be shown."""
    if max(len(a), len(b)) > LONGEST_ANSWER:
        return a.strip() == b.strip() != ""
    (a, unit_a), (b, unit_b) = split_unit(a), split_unit(b)
    if not a or not b or (unit_a and unit_b and unit_key(unit_a) != unit_key(unit_b)):
        return False
    if same_plain_answer(a, b):
        return True
    both_numbers = _value(a) is not None and _value(b) is not None
    return not both_numbers and _is_formula(a) and _is_formula(b) and symbolic.equal(a, b)


def same_plain_answer(a: str, b: str) -> bool:
    """Compare normalised answers as numbers or as text, with no algebra."""
    x, y = _value(a), _value(b)
    if x is None or y is None:
        return _text_key(a) == _text_key(b)
    return x == y or ("/" in b and _is_printout(a, y)) or ("/" in a and _is_printout(b, x))


@_remember
def _value(answer: str) -> Fraction | None:
    value = parse_number(answer.removesuffix("%"))
    return value / 100 if value is not None and answer.endswith("%") else value


def _is_printout(decimal: str, exact: Fraction) -> bool:
    """0.3333333333333333 is how a calculator shows 1/3, whereas 0.33 is another number."""
    if not re.fullmatch(r"-?\d+\.\d{12,}", decimal):
        return False
    return abs(Fraction(decimal) - exact) < min(abs(exact), Fraction(1)) / 10**11


@_remember
def _text_key(answer: str) -> object:
    if date := _date(answer):
        return date
    if _is_formula(answer):  # case matters in algebra
        return answer.replace(", ", ";").replace(" ", "") if not re.search(r"\d \d", answer) else answer
    words = re.split(r"[ ,]+|(?<=[^\W\d]{2})-(?=[^\W\d]{2})", answer.casefold())
    return words[1:] if len(words) > 1 and words[0] == "the" else words


def _date(answer: str) -> tuple[int, int, int] | None:
    """Year, month and day. Slashes are read month first wherever they can be, and dots day first."""
    text = re.sub(r"(?<=\d)(?:st|nd|rd|th)|,| of", "", answer.lower())
    for layout in (
        r"(?P<day>1[3-9]|[23]\d)/(?P<month>0?\d|1[0-2])/(?P<year>\d{4})",
        r"(?P<month>\d\d?)/(?P<day>\d\d?)/(?P<year>\d{4})",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<year>\d{4})([-/])(?P<month>\d\d)\2(?P<day>\d\d)",
        rf"(?P<month>{_MONTH}) (?P<day>\d\d?)(?: (?P<year>\d{{4}}))?",
        rf"(?P<day>\d\d?)[ -](?P<month>{_MONTH})(?:[ -](?P<year>\d{{4}}))?",
    ):
        if date := re.fullmatch(layout, text):
            return int(date["year"] or 0), _MONTH_NUMBERS.get(date["month"]) or int(date["month"]), int(date["day"])
    return None


@_remember
def _is_formula(answer: str) -> bool:
    """Words, dates and times must stay away from algebra, where `dog` is `god` and 2:30 is 1:15."""
    if not answer.isascii() or not re.search(r"[\d\\+*/^=<>(]|\b\w ?- ?\w\b", answer):
        return False
    if re.fullmatch(r"\d+(?::\d+)+(?: [AP]M)?|\d+([-/.])\d+(?:\1\d+)+|\d+-\d+", answer):
        return False
    letters = re.sub(r"\\(?:begin|end|mathbb)\{\w+\}(?:\{[lcr]+\})?|\\[A-Za-z]+|\b(?:and|or)\b", "#", answer)
    if re.search(r"[A-Za-z]{2} [A-Za-z]|\b[A-Z][a-z]*\d[A-Z]|^[A-Z]+\d+$", letters):  # phrases, H2O, B12
        return False
    # Products are written in alphabetical order, and words hardly ever are.
    return all(list(run) == sorted(run) for run in re.findall("[A-Za-z]{3,}", letters))
