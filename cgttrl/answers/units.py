"""Units of measure. An answer is shown without its unit, but 5 m and 5 km are still different answers."""

import re

from cgttrl.answers.numerals import NUMBER, parse_number
from cgttrl.answers.spelling import LONGEST_ANSWER, without_markup

_ABBREVIATIONS = {
    "m": "meter",
    "cm": "centimeter",
    "mm": "millimeter",
    "km": "kilometer",
    "g": "gram",
    "kg": "kilogram",
    "l": "liter",
    "ml": "milliliter",
    "h": "hour",
    "hr": "hour",
    "min": "minute",
    "sec": "second",
    "ft": "feet",
    "foot": "feet",
    "inche": "inch",
    "lb": "pound",
    "oz": "ounce",
}
_MEASURES = {*_ABBREVIATIONS.values(), "yard", "mile", "gallon", "day", "week", "month", "year", "cent", "dollar"}


def unit_key(unit: str) -> str:
    """The same for every spelling of a unit."""
    unit = re.sub("[{}.]", "", unit.casefold()).replace("tre", "ter").removesuffix("s")
    return _ABBREVIATIONS.get(unit, unit)


def with_unit(answer: str, text: str) -> str:
    """A number, followed by the unit of measure that it has where `text` last mentions it. Apples are no measure."""
    value = parse_number(answer)
    if value is None:
        return answer
    mentions = re.findall(rf"({NUMBER})[ }}]*(?=([a-z]*))", without_markup(text[-LONGEST_ANSWER:]), re.IGNORECASE)
    unit = next((unit_key(word) for number, word in reversed(mentions) if parse_number(number) == value), "")
    return f"{answer} {unit}" if unit in _MEASURES else answer
