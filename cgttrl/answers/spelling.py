"""One spelling for each short answer: no markup, currency or units."""

import re
import unicodedata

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
_SYMBOLS = {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": "/", "±": r"\pm ", "∪": r"\cup "}
_SYMBOLS |= {"≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "≈": r"\approx "}
_MARKUP = [
    (r"\\\\(?=[a-z]{2})", r"\\"),  # escaped once too often
    (r"\\(?:left|right|displaystyle|[bB]igg?[lr]?)(?![a-z])|\\! ?|\\?\$|`|(?<!\\)\\[][()]", ""),
    (r"\\(?:text(?:bf|it|rm|normal)?|mbox) ?\{([^{}]*)\}", r" \1 "),
    (r"\\math(?:rm|bf|it) ?\{([^{}]*)\}", r" \1"),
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
]
_HEDGE = r"(?i)^(?:about|approximately|around|roughly|exactly|equal to|\\approx|=) ?(?=[-\d.\\])"
_VARIABLE = r"^(?:[A-Za-z]|\\[a-z]+)(?:_\{?\w+\}?)? ?(?:=|\\approx) ?"
# Words after a number that change its value, and so are no unit.
_NOT_A_UNIT = rf"(?i)\b(?:or|and|not|plus|minus|squared|cubed|factorial|pi|root|th|st|nd|rd|BCE?|{MONTHS})\b"
_UNIT = r"(?:[^\W\d_]{2,}|(?<= )[mgshlL]\b|m(?=\^[{]?[23]|/)|[^\W\d_a-zA-Zα-ω])(?:[^\W\d_]|[ ./'-]|\^\{?[23]\}?)*"


def plain_characters(text: str) -> str:
    """ASCII digits and signs in place of their typographic, full-width and non-Latin forms."""
    if text.isascii():
        return text
    text = re.sub("[⁻⁰¹²³⁴-⁹]+", r"^{\g<0>}", text)  # NFKC alone would turn 5² into 52
    text = unicodedata.normalize("NFKC", text.translate(_CHARACTERS)).translate(_CHARACTERS)
    return re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)


def normalise(answer: str) -> str:
    """The usual spelling of a bare answer; empty if there is nothing in it."""
    return split_unit(answer)[0]


def split_unit(answer: str) -> tuple[str, str]:
    """The usual spelling of a bare answer, and the unit that was taken off it."""
    if len(answer) > LONGEST_ANSWER:
        return answer.strip(), ""
    text = re.sub(_HEDGE, "", strip_markup(answer))
    if letter := re.fullmatch(r"\(([A-Za-z])\)|([A-Z])\)", text):
        return letter[letter.lastindex or 0].upper(), ""
    if text.lower() in ("yes", "no", "true", "false"):
        return text.lower(), ""
    if time := re.fullmatch(TIME, text, re.IGNORECASE):
        return f"{int(time[1])}:{time[2] or '00'} {time[3].upper()}M", ""
    if re.fullmatch(r"\d+(?: ?: ?\d+)+", text):
        return re.sub(r"^0(?=\d)| ", "", text), ""
    if quantity := _quantity(re.sub(_VARIABLE, "", text)):
        return quantity
    if measure := re.fullmatch(rf"(.*(?:\}}|\\pi)) ({_UNIT})", text):
        return (text, "") if re.search(_NOT_A_UNIT, measure[2]) else (measure[1], measure[2])
    return (text if re.search(r"[^\W_]", text) else ""), ""


def strip_markup(text: str) -> str:
    text = plain_characters(text).strip()
    for symbol, command in _SYMBOLS.items():
        text = text.replace(symbol, command)
    for pattern, replacement in _MARKUP:
        text = re.sub(pattern, replacement, text)
    text = text.lstrip(" \"'").rstrip(' ".,;:')
    return text if re.search(r"[\d)]!$|\b[a-z]!$", text) else text.rstrip("!")  # 5! is a factorial


def _quantity(text: str) -> tuple[str, str] | None:
    text = re.sub(r"^\+ ?|(?<=^-) |^\((?=[^(),]*\)$)|(?<=\d) (?=/)|(?<=/) (?=\d)", "", text)
    text = text if "(" in text else text.removesuffix(")").strip()
    text = re.sub(r"^(-?\d+) ?\\frac\{(\d+)\}\{(\d+)\}", r"\1 \2/\3", text)
    text = re.sub(r"^(-?)\\frac\{(-?[\d.]+)\}\{([\d.]+)\}", r"\1\2/\3", text)
    text = re.sub(r"^(-?\d+(?:\.\d+)?) ?(?:\\times|\\cdot|[x*]) ?10\^\{?(-?\d{1,3})\}?(?![\d}])", r"\1e\2", text)
    number = re.match(NUMBER, text, re.IGNORECASE)
    value = parse_number(number[0]) if number else None
    if number is None or value is None:
        return None
    rest = text[number.end() :]
    percent = "%" if rest.startswith("%") else ""
    unit = rest.removeprefix("%")
    if unit and (not re.fullmatch(rf"[ /]?{_UNIT}", unit) or re.search(_NOT_A_UNIT, unit)):
        return None
    if re.match(r"(?:[a-z]{2,3})$", unit) and not re.match("[kcm][mgl]|[fh][tr]|lb|oz|mph|min|sec|in", unit):
        return None  # 2xy is a product
    if number[0].isalpha() and number[0].istitle() and unit.istitle():
        return None  # One Direction is a name
    return format_number(value) + percent, unit.strip()
