"""An answer that only hands a calculation back.

It equals the result, so votes and verifiers would reward it, and a model trained on them soon does nothing else.
"""

import math
import re
from collections import Counter
from fractions import Fraction

from cgttrl.answers.numerals import parse_number

_NUMERAL = r"\d+(?:,\d{3})*(?:\.\d+)?"
_OPERATOR = r"[-+*/×÷^]|\\times|\\cdot|\\div|\}\{"
_JOINT = rf"(?=[\s(){{}}]{{0,8}}(?:{_OPERATOR}))(?:[\s(){{}}]|{_OPERATOR}){{1,16}}"
_LONGEST_QUESTION = 2000  # characters; a bare calculation is short


def is_echo(answer: str, response: str, question: str) -> bool:
    """Whether all of the question's numbers form one calculation, and the answer leaves it undone."""
    if len(question) > _LONGEST_QUESTION or not (given := _calculation(question)):
        return False
    if (value := parse_number(answer)) is None:
        is_arithmetic = not re.search(r"[A-Za-z]", re.sub(_OPERATOR, "", answer))
        return is_arithmetic and Counter(given) <= Counter(_numerals(answer))
    if len(given) != 2 or not all(map(str.isdecimal, given)) or math.gcd(*map(int, given)) < 2:
        return False
    # Reading an answer reduces a fraction, which the response itself may never have done.
    written, reduced = set(_numerals(response)), set(_numerals(str(value)))
    is_same = int(given[1]) != 0 and abs(value) == Fraction(*map(int, given))
    return is_same and set(given) <= written and not (reduced <= written or set(_numerals(answer)) <= written)


def _calculation(question: str) -> list[str]:
    numerals, gaps = _numerals(question), re.split(_NUMERAL, question)[1:-1]
    return numerals if gaps and all(re.fullmatch(_JOINT, gap) for gap in gaps) else []


def _numerals(text: str) -> list[str]:
    return [numeral.replace(",", "") for numeral in re.findall(_NUMERAL, text)]
