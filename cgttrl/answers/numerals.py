"""Numbers as people write them, read exactly."""

import re
from fractions import Fraction
from functools import lru_cache

_SMALL = (
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|"
    "eleven|twelve|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_PARTS = "third|fourth|fifth|sixth|seventh|eighth|ninth|tenth"
_WORD_VALUES = {word: n for n, word in enumerate(_SMALL.split("|"))} | {
    word: 10 * n for n, word in enumerate(_TENS.split("|"), start=2)
}
_DENOMINATORS = {"half": 2, "halve": 2} | {word: n for n, word in enumerate(_PARTS.split("|"), start=3)}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"lakh": 10**5, "crore": 10**7, "万": 10**4, "亿": 10**8, "億": 10**8}
_SCALE = rf"(?:{'|'.join(_SCALES)})(?![a-z])"

_GROUPED = r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d){1,9},\d{3}|(?: \d{3})+)(?!\d)"  # 1,200,000  12,00,000  1 200 000
_DECIMAL = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|\.\d+)"
_EUROPEAN = r"(?:[1-9]\d{0,2}(?:\.\d{3})+,\d+|0,\d+|\d{4,},\d\d?)(?![\d,])"  # commas that cannot group thousands
_IN_DIGITS = rf"(?:\d+ (?:and )?\d+/\d+|{_EUROPEAN}|{_DECIMAL}(?:e[-+]?\d\d?(?!\d)|/{_DECIMAL})?)"
_BELOW_100 = rf"(?:(?:{_TENS})(?:[- ](?:{_SMALL})\b)?|{_SMALL})\b"
_IN_WORDS = rf"\b(?:{_BELOW_100}|a(?= {_SCALE}))(?: {_SCALE}(?: (?:and )?{_BELOW_100})?)*"
_PART = rf"[- ](?:{'|'.join(_DENOMINATORS)})s?\b"

# For use inside other patterns, which must ignore case.
NUMBER = rf"(?:-|minus |negative )?(?:{_IN_DIGITS}(?: ?{_SCALE})?|{_IN_WORDS}(?:{_PART})?)(?: and a half)?"


@lru_cache(maxsize=4096)  # the same few numbers fill questions and responses
def parse_number(text: str) -> Fraction | None:
    """The value of `text` if it is one number and nothing else."""
    text = text.lower()
    if not re.fullmatch(NUMBER, text):
        return None
    unsigned = re.sub(r"^(?:-|minus |negative )", "", text)
    whole = unsigned.removesuffix(" and a half")
    try:
        value = _from_words(whole) if whole[0].isalpha() else _from_digits(whole)
    except (ZeroDivisionError, ValueError):  # ValueError: more digits than Python converts
        return None
    if whole != unsigned:
        value += Fraction(1, 2)
    return value if unsigned == text else -value


def format_number(value: Fraction) -> str:
    """A decimal where a short exact one exists, else a fraction in lowest terms."""
    places = next((n for n in range(25) if 10**n % value.denominator == 0), 0)
    if places == 0:
        return str(value)
    whole, decimals = divmod(int(abs(value) * 10**places), 10**places)
    return f"{'-' if value < 0 else ''}{whole}.{decimals:0{places}}"


def _from_digits(text: str) -> Fraction:
    if scale := re.search(rf" ?({_SCALE})", text):
        return _from_digits(text[: scale.start()]) * _SCALES[scale[1]]
    if mixed := re.fullmatch(r"(\d+) (?:and )?(\d+/\d+)", text):
        return int(mixed[1]) + Fraction(mixed[2])
    if re.fullmatch(_EUROPEAN, text):
        return Fraction(text.replace(".", "").replace(",", "."))
    numerator, _, denominator = re.sub("[, ]", "", text).partition("/")
    return Fraction(numerator) / Fraction(denominator or 1)


def _from_words(text: str) -> Fraction:
    total = group = 0
    for word in re.split("[- ]", text):
        if word in _WORD_VALUES:
            group += _WORD_VALUES[word]
        elif word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * _SCALES[word], 0
        elif denominator := _DENOMINATORS.get(word.removesuffix("s")):
            return Fraction(total + group, denominator)
    return Fraction(total + group)
