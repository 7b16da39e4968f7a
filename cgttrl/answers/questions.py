"""What a question says about the form of its answer."""

import functools
import re
from dataclasses import dataclass
from fractions import Fraction
from string import ascii_uppercase

from cgttrl.answers.equivalence import same_plain_answer
from cgttrl.answers.numerals import NUMBER, parse_number
from cgttrl.answers.spelling import LONGEST_ANSWER, normalise, plain_characters, split_unit, without_markup

_LONGEST_QUESTION = 20_000  # characters read, from the end
_OPTION_LABEL = r"(?m)(?:^[ \t*-]{0,4}|(?<=\s)(?=\(?[A-Za-z]\)))\(?([A-Za-z])(?:\)|[.:](?= ))"
_YES_OR_NO = (
    r"(?im)\byes(?: or |/)no\b|^- yes$|(?:^|[.?!:,] )"
    r"(?:is|are|was|were|do|does|did|can|could|will|would|should|has|have)\b(?! you (?:tell|find|help|solve|calc))"
    r"(?:(?!\bor\b)[^.?\n]|\.\d){1,200}\?"
)
_TRUE_OR_FALSE = r"(?i:\btrue(?: or |/)false\b)|\b(?:True|False)\b[ )]{1,40}(?:and|or|is)\b"
_OPEN_QUESTION = r"(?i)\b(?:how|what|which)\b[^.?\n]{0,300}\?"
_PERCENTAGE = r"(?i)\b(?:what|which|find|calculate|as an?|in)\b[^.?,\d]{0,30}\bpercent"


@dataclass(frozen=True)
class Question:
    options: dict[str, str]  # text by letter
    verdicts: tuple[str, ...]  # ("yes", "no"), ("true", "false") or none
    numbers: frozenset[Fraction | None]
    wants_percentage: bool

    def spell(self, answer: str) -> str:
        """Normalise an answer, so that all ways to give one option or verdict become the same string."""
        if letter := self._option_equal_to(answer):
            return letter
        answer = normalise(answer)
        if self.verdicts and answer in ("yes", "no", "true", "false"):
            return self.verdicts[answer in ("no", "false")]
        return answer.removesuffix("%") if self.wants_percentage else answer

    def option_named_in(self, sentence: str) -> str | None:
        """The one option whose words appear in a sentence."""
        named = {
            letter: text
            for letter, option in self.options.items()
            if re.search(r"[^\W\d]{2}", text := normalise(option).casefold())
            and re.search(rf"(?<!not )(?<!\w){re.escape(text)}(?!\w)", sentence.casefold())
        }
        longest = max(named, key=lambda letter: len(named[letter]), default=None)
        return longest if longest and all(text in named[longest] for text in named.values()) else None

    def _option_equal_to(self, answer: str) -> str | None:
        if not self.options:
            return None
        value, unit = split_unit(answer)
        if value.upper() in self.options:
            return value.upper()
        labelled = re.match(r"\(?([A-Z])[).:]|\(([a-z])\)", without_markup(answer[:LONGEST_ANSWER]))
        if labelled and (letter := (labelled[1] or labelled[2]).upper()) in self.options:
            return letter
        options = {letter: split_unit(option) for letter, option in self.options.items()}
        matches = [letter for letter, (text, _) in options.items() if same_plain_answer(value, text)]
        matches = matches or [letter for letter, (text, _) in options.items() if text == value + "%"]
        if len({options[letter] for letter in matches}) > 1:  # 5 m or 5 km
            matches = [letter for letter in matches if options[letter] == (value, unit)]
        return matches[0] if value and matches else None


@functools.lru_cache(maxsize=64)  # a whole group is read against one question
def read_question(question: str) -> Question:
    text = plain_characters(question[-_LONGEST_QUESTION:])
    options, stem = _split_options(text)
    return Question(
        options=options,
        verdicts=_verdicts(stem),
        numbers=frozenset(map(parse_number, re.findall(NUMBER, stem, re.IGNORECASE))),
        wants_percentage=bool(re.search(_PERCENTAGE, stem)),
    )


def _verdicts(stem: str) -> tuple[str, ...]:
    if re.search(_OPEN_QUESTION, stem):
        return ()
    if re.search(_TRUE_OR_FALSE, stem):
        return ("true", "false")
    return ("yes", "no") if re.search(_YES_OR_NO, stem) else ()


def _split_options(text: str) -> tuple[dict[str, str], str]:
    """The last run of labels A, B, ... and the text before it."""
    labels: list[re.Match[str]] = []
    for label in re.finditer(_OPTION_LABEL, text):
        if label[1].upper() == "A":
            labels = [label]
        elif labels and label[1].upper() == ascii_uppercase[len(labels) : len(labels) + 1]:
            labels.append(label)
    if len(labels) < 2:
        return {}, text
    ends = [label.start() for label in labels[1:]] + [len(text)]
    options = {
        label[1].upper(): text[label.end() : end].strip().partition("\n")[0][:LONGEST_ANSWER]
        for label, end in zip(labels, ends, strict=True)
    }
    if any(option.endswith("?") for option in options.values()):  # the parts of one question
        return {}, text
    return options, text[: labels[0].start()]
