"""One spelling for each short answer: no markup, currency or units."""

import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

from cgttrl.answers.numerals import NUMBER, format_number, parse_number

LONGEST_ANSWER = 600  # characters; bounds the work of every pattern that sees an answer

MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
TIME = r"(\d\d?)(?::(\d\d))? ?([ap])\.?m\b\.?"
CURRENCY = r"(?:[$€£¥₹₩₽]|\b(?:Rs|USD|EUR|GBP|INR)(?![a-z])\.?)"

_CHARACTERS = str.maketrans(
    dict.fromkeys("−–‐‑", "-")
    | {"⁄": "/", "’": "'", "“": '"', "”": '"', "。": ". ", "٫": ".", "٬": ",", "٪": "%"}
    | {vulgar: " " + unicodedata.normalize("NFKC", vulgar).replace("⁄", "/") for vulgar in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_NOT_ASCII = r"[\x00-\x7f]?[^\x00-\x7f]{1,200}"  # in pieces, as a run of accents takes quadratic time to normalise
_SYMBOLS = {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": "/", "±": r"\pm ", "∪": r"\cup "}
_SYMBOLS |= {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx "}
_MARKUP = [
    (r"\\\\(?=[a-z]{2})", r"\\"),  # escaped once too often
    (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-z])|\\! ?|\\?\$|`|(?<!\\)\\[][()]", ""),
    (r"\\(?:text(?:bf|it|rm|normal)?|mbox) ?\{([^{}]*)\}", r" \1 "),
    (r"\\math(?:rm|bf|it) ?\{([^{}]*)\}", r" \1"),
    (r"(?<=\{) +", ""),
    (r"(?<=[\w)])\*\*(?=[\d(])", "^"),
    (r"\*\*|^[*_]+|[*_]+$", ""),
    (r"(?<!\\)\\[,;: ]|\\q?quad|~", " "),
    (r"\{,\}", ","),
    (r"\\[dtc]frac", r"\\frac"),
    (r"\\frac ?(\d)", r"\\frac{\1}"),
    (r"(\\frac\{[^{}]*\}|\\sqrt) ?(\d)", r"\1{\2}"),
    (r"√ ?(?:\(([^()]*)\)|(\d+|[a-z]))|(?<![\\a-z])sqrt\(([^()]*)\)", r"\\sqrt{\1\2\3}"),
    (r"(?<![\\A-Za-z])(pi|sin|cos|tan|log|ln)(?=[ ]?[(/*^])|(?<=[\d*]) ?(pi)\b", r"\\\1\2"),
    (r"\^ ?\{? ?\\circ(?: ?\})?|°|\\degree", " degrees "),
    (r" ?\\%|(?<=[\d}]) *(?:%|(?:per ?cent(?:age)?|pct)\b)", "%"),
    (rf"{CURRENCY} ?", ""),
    (r"\s+", " "),
    (r"^(\d+ [a-z]+),? and (?=\d+ (?:minute|second|month|inch))", r"\1 "),
]
_HEDGE = r"(?i)^(?:about|approximately|around|roughly|exactly|equal to|\\approx|=) ?(?=[-\d.\\])"
_VARIABLE = r"^(?:[A-Za-z]|\\[a-z]+)(?:_\{?\w+\}?)? ?(?:=|\\approx) ?"
# Words after a number that change its value, and so are no unit.
_NOT_A_UNIT = rf"(?i)\b(?:or|and|not|plus|minus|squared|cubed|factorial|pi|root|sin|cos|tan|log|ln|BCE?|{MONTHS})\b"
_UNIT = r"(?:[^\W\d_]{2,}|(?<= )[mgshlL]\b|m(?=\^[{]?[23]|/)|[^\W\d_a-zA-Zα-ω])(?:[^\W\d_]|[ ./'-]|\^\{?[23]\}?)*"
_SHORT_UNITS = {"mm", "cm", "dm", "km", "in", "ft", "yd", "mi", "mg", "kg", "lb", "lbs", "oz", "ml", "cc", "gal", "sq"}
_SHORT_UNITS |= {"ms", "sec", "min", "hr", "hrs", "yr", "yrs", "mph", "kph", "st", "nd", "rd", "th"}


def plain_characters(text: str) -> str:
    """ASCII digits and signs in place of their typographic, full-width and non-Latin forms."""
    if text.isascii():
        return text
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^{\g<0>}", text)  # NFKC alone would turn 5² into 52
    text = re.sub(_NOT_ASCII, lambda piece: unicodedata.normalize("NFKC", piece[0]), text.translate(_CHARACTERS))
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text.translate(_CHARACTERS))


def normalise(answer: str) -> str:
    """The usual spelling of a bare answer; empty if there is nothing in it."""
    return split_unit(answer)[0]


@lru_cache(maxsize=4096)  # reading, voting and grading each meet an answer several times
def split_unit(answer: str) -> tuple[str, str]:
    """The usual spelling of a bare answer, and the unit that was taken off it."""
    if len(answer) > LONGEST_ANSWER:
        return answer.strip(), ""
    text = re.sub(_HEDGE, "", _without_punctuation(without_markup(answer)))
    if letter := re.fullmatch(r"\(([A-Za-z])\)|([A-Za-z])\)", text):
        return letter[letter.lastindex or 0].upper(), ""
    if text.lower() in ("yes", "no", "true", "false"):
        return text.lower(), ""
    if time := re.fullmatch(TIME, text, re.IGNORECASE):
        return f"{int(time[1])}:{time[2] or '00'} {time[3].upper()}M", ""
    if ratio := re.fullmatch(r"(?:[A-Za-z][\w{}: ]*= ?)?(\d+(?: ?: ?\d+)+)", text):
        return re.sub(r"^0(?=\d)| ", "", ratio[1]), ""
    if quantity := _quantity(re.sub(_VARIABLE, "", text)):
        return quantity
    measure = re.fullmatch(r"((?:[^A-Za-z]|\\frac|\\sqrt|\\pi)*(?:\}|\\pi))( .+)", text)
    if measure and _is_unit(measure[2]):
        return measure[1], measure[2].strip()
    return (text if re.search(r"[^\W_]", text) else ""), ""


def without_markup(text: str) -> str:
    text = plain_characters(text).strip()
    for symbol, command in _SYMBOLS.items():
        text = text.replace(symbol, command)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _without_punctuation(text: str) -> str:
    text = text.lstrip(" \"'").rstrip(' ".,;:')
    return text if re.search(r"[\d)]!$|\b[a-z]!$", text) else text.rstrip("!")  # 5! is a factorial


def _quantity(text: str) -> tuple[str, str] | None:
    text = re.sub(r"^\+ ?|(?<=^-) |^\((?=[^(),]*\)$)|(?<=\d) (?=/)|(?<=/) (?=\d)", "", text)
    text = text if "(" in text else text.removesuffix(")").strip()
    text = re.sub(r"^(-?\d+) ?\\frac\{(\d+)\}\{(\d+)\}", r"\1 \2/\3", text)
    text = re.sub(r"^(-?)\\frac\{(-?[\d.]+)\}\{([\d.]+)\}", r"\1\2/\3", text)
    text = re.sub(r"^(-?\d+(?:\.\d+)?) ?(?:\\times|\\cdot|[x*]) ?10\^\{?(-?\d\d?)\}?(?![\d}])", r"\1e\2", text)
    if repeating := re.fullmatch(r"(-?\d+\.\d*)\\overline\{(\d+)\}", text):
        start, period = repeating.groups()
        shift = 10 ** len(period)  # shifting by one period and subtracting cancels the endless tail
        return format_number((Fraction(start + period) * shift - Fraction(start)) / (shift - 1)), ""
    number = re.match(NUMBER, text, re.IGNORECASE)
    value = parse_number(number[0]) if number else None
    if number is None or value is None:
        return None
    rest = text[number.end() :]
    percent = "%" if rest.startswith("%") else ""
    unit = rest.removeprefix("%")
    if unit and not _is_unit(unit):
        return None
    if number[0].isalpha() and number[0].istitle() and unit.istitle():
        return None  # One Direction is a name
    return format_number(value) + percent, unit.strip()


def _is_unit(text: str) -> bool:
    """Whether the text after a number can be dropped. In 2xy and 2 ab it is a product."""
    if not re.fullmatch(rf"[ /]?{_UNIT}", text) or re.search(_NOT_A_UNIT, text):
        return False
    letters = re.match(r"(?: ?[a-z]{2}|[a-z]{3})(?![a-z ])", text)
    return not letters or letters[0].strip() in _SHORT_UNITS
