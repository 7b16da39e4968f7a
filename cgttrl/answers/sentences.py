"""Find the answer inside one sentence."""

import re

from cgttrl.answers.numerals import NUMBER, parse_number
from cgttrl.answers.questions import Question
from cgttrl.answers.spelling import CURRENCY, MONTHS, TIME, normalise, without_markup

# A closing $ is never followed by a digit, and prices have words between them: "$5 and $6" is not maths.
_MATHS = r"\$\$.+?\$\$|\\\[.+?\\\]|\\\(.+?\\\)|(?<![\\\d])\$(?![\d,.]+ [a-z]{2})(?:\\\$|[^$])+?\$(?!\d)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = rf"\d+/\d+/\d+|\d{{4}}-\d\d-\d\d|(?:(?:{MONTHS}) {_DAY}\b|{_DAY} (?:of )?(?:{MONTHS})\b)(?:,? \d{{4}})?"
_COMPOUND = r"\d+ (?:hours?|minutes?|years?|feet|foot),? (?:and )?\d+ (?:minutes?|seconds?|months?|inch(?:es)?)"
_FRACTION = r"-?\d*\\[dt]?frac\{[^{}]*\}\{[^{}]*\}"
_ROOT = r"-?\d*(?:\\sqrt\{\d+\}|√\d+|π|\\pi)(?:/\d+)?"
_POWER = r"(?: ?(?:[x×*]|\\times) ?10)?\^\{?-?\d+\}?"
_VALUE = re.compile(
    rf"(?P<maths>{_MATHS})|(?<![A-Za-z\d^_{{])(?:{_DATE}|{TIME}|{_COMPOUND}|\d+(?::\d+)+|{_FRACTION}|{_ROOT}"
    rf"|(?:-?{CURRENCY} ?)?{NUMBER}(?:{_POWER})?(?: ?(?:\\?%|per ?cent\b|pct\b))?)",
    re.IGNORECASE,
)
_OPERATOR = r"(?:[+*/×÷]| [-x] |\\times|\\cdot|\\div|\b(?:plus|minus|divided by)\b)"
_CIRCUMSTANCE = r"(?i)\b(?:after|in|for|over|during|within|on|at|from|with|among|each|per|than|all|the|not|step) $"
_DECIMAL_COMMA = r"(?<![\d,(\[{])(\d{1,3}),(\d\d)(?![\d,)\]}])"  # in prose, a list would have a space
_REASON = r"(?i),? \(?(?:because|since|as|which|but|not|given)\b|; "
_VERB = r"(?i)\b(?:is|are|was|were|be|am|has|have|had|will|can|cannot|do|does|need|sorry|let|i|we|you|it)\b|n't\b"
_LETTER = (
    r"(?<!\w)\((?P<a>[A-Za-z])\)|(?i:\b(?:option|choice|letter))[ :*-]+(?!a [a-z])(?P<b>[A-Za-z])\b"
    r"|(?<![\w(])(?P<c>[A-Z])(?:\)|(?= is (?:the )?(?:correct|right|answer|best)))"
    r"|(?:^|\b(?i:is|so|thus|hence))\W*\b(?P<d>[A-Z])\W*$"
)


def is_bare(text: str) -> bool:
    """Whether text is a number, a formula or a name, with no sentence around it."""
    if parse_number(normalise(text).removesuffix("%")) is not None or re.fullmatch(r"[A-Z][a-z]+ \d+\.?", text):
        return True
    if "=" in text and not re.search("[A-Za-z]", re.sub(r"\\[a-z]+|\bx(?= \$?\d)", "", text)):
        return False  # arithmetic, whose result is the answer
    if re.fullmatch(r"-?\\[a-z]+\S* [a-z]{2,3}\.?", text):  # a formula that ends in a product
        return True
    without_commands = re.sub(r"\\(?:begin|end|text[a-z]*) ?\{[^{}]*\}|\\[A-Za-z]+|\b(?:and|or|sqrt|pi)\b", "", text)
    has_words = re.search(r"[A-Za-z]{4}|(?:^| )[A-Za-z]{2,3}(?:[ .:]|$)|[^\W\d_A-Za-zα-ω]", without_commands)
    return not has_words and bool(normalise(text))


def is_phrase(text: str) -> bool:
    """Whether text could be an answer in words, as opposed to a remark."""
    return is_word_list(text) or (len(text.split()) <= 5 and not re.search(rf"{_VERB}|[?:]$", text))


def is_narration(text: str) -> bool:
    """Whether text is a whole sentence, as opposed to an answer with a few words around it."""
    return len(text.split()) > 3 and bool(re.match(r"\W*[A-Za-z]+,? [A-Za-z]", text)) and not is_word_list(text)


def is_word_list(text: str) -> bool:
    has_grammar = re.search(r"\b(?:the|to|of|is|are|was|were|i|we|in|on|for|and)\b|\d", text)
    return len(text.split()) > 5 and text.islower() and not has_grammar


def read_statement(text: str, question: Question) -> str | None:
    """Read what follows "the answer is"."""
    text = text.rstrip("!")  # outside maths, excitement is likelier than a factorial
    if (whole := question.spell(text)) in question.options:
        return whole
    text = re.split(_REASON, text)[0] if not is_bare(text) else text
    leading = re.match(r"[\s*$\"']*(?:\(([A-Za-z])\)(?!\S*[\w(])|([A-Z])(?:\) |[.:] | - ))", text)
    if leading and not question.options:
        return (leading[1] or leading[2]).upper()
    if (leading := re.match(r"[\s*]*([B-HJ-Z]\b|A(?! (?!is\b)[a-z])\b)", text)) and leading[1] in question.options:
        return leading[1]
    if verdict := re.match(r"(?i)\W*(yes|no|true|false)\W*(?:$|[,.!:(-])", text):
        return question.spell(verdict[1])
    if is_bare(text) or is_word_list(text):
        return question.spell(text)
    if found := read_sentence(text, question):
        return found
    return question.spell(text) if len(text.split()) <= 40 else None


def read_sentence(sentence: str, question: Question) -> str | None:
    """Read a sentence that comes to a conclusion without calling it the answer."""
    letters = [match[match.lastindex or 0].upper() for match in re.finditer(_LETTER, sentence)]
    if len(chosen := set(letters) & set(question.options)) == 1:
        return chosen.pop()
    if question.verdicts and (verdict := _verdict(sentence)):
        return question.spell(verdict)
    if letter := question.option_named_in(sentence):
        return letter
    if not question.verdicts and (result := _result(sentence, question)):
        return question.spell(result)
    name = re.search(r"\*\*([^*:]+)\*\*\W*$|\b(?:is|was|are|be) (?:the )?((?:[A-Z][\w'-]* ?){1,4})\W*$", sentence)
    return question.spell(name[1] or name[2]) if name else None


def _verdict(sentence: str) -> str | None:
    if word := re.search(r"(?i)(?:^\W*|, |\bis )(yes|no)\b(?! [a-z])", sentence):
        return word[1]
    words = re.findall(r"(?i)\b(not )?(true|false)\b", sentence)
    if not words:
        return None
    negated, last = words[-1]
    return "true" if (last.lower() == "true") != bool(negated) else "false"


def _result(sentence: str, question: Question) -> str | None:
    """The value that a sentence arrives at, as opposed to those that it works from."""

    def rank(value: re.Match[str]) -> tuple[bool, ...]:
        before, after = sentence[: value.start()].removesuffix("\\"), sentence[value.end() :]
        bold = before.count("**") % 2 == 1
        before, after = before.replace("**", ""), after.replace("**", "")
        computed = before.rstrip().endswith(("=", "≈", "equals")) or "=" in value[0]
        operand = re.search(rf"\S ?{_OPERATOR} ?$", before) or re.match(rf" ?(?:{_OPERATOR}(?! ?[a-z])|=)", after)
        return (
            not operand,
            bold,
            before.count("(") <= before.count(")"),
            not re.search(r"(?i)\b(?:because|since)\b(?:(?!, |\bthen\b|\bso\b).)*$", before),
            computed or parse_number(normalise(value[0]).removesuffix("%")) not in question.numbers - {None},
            computed or not (re.search(_CIRCUMSTANCE, before) or re.match(r"(?:st|nd|rd|th)\b|-[a-z]", after)),
            bool(re.search(r"[\d\\]", value[0])),
        )

    sentence = re.sub(_DECIMAL_COMMA, r"\1.\2", sentence)
    values = [value for value in _VALUE.finditer(sentence) if _is_value(value)]
    if not values:
        return None
    best = max(reversed(values), key=rank)
    if best["maths"] and not is_bare(best[0]):
        return _result(without_markup(best[0]), question)
    return best[0]


def _is_value(value: re.Match[str]) -> bool:
    before, after = value.string[: value.start()], value.string[value.end() :]
    if value["maths"]:
        return bool(re.search(r"\d|\\[a-z]|=", value[0]))
    if value[0].lower() == "one":  # as often a pronoun
        return bool(re.search(r"\b(?:is|are|has|have|only|needs?) $", before)) and not after.startswith(" of")
    return True
