"""Whether two questions are the same one: nearly the same text, with the same numbers.

Where it is in doubt the test says yes. Losing an example costs little; showing a question its own answer spoils it.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache, cached_property
from itertools import chain

import numpy as np

from cgttrl.retrieval.terms import UNSPACED, combining_marks, normalize

_SHARE_WITH_NUMBERS = 0.7  # room for a changed name and its pronouns
_SHARE_WITHOUT_NUMBERS = 0.85  # here one word may be all that tells two questions apart
_SHORTEST_QUOTATION = 5  # fewer units than this turn up inside other questions by chance
_LONGEST_ALIGNMENT = 600  # aligning takes quadratic time

_SIGN = r"(?:(?<![a-z\d)])(?<![\d)] )(?<!\b[a-z] )-)?"  # not a hyphen or a subtraction, however it is spaced
_NUMBER = rf"{_SIGN}(?:(?:\d{{1,3}}(?:,\d{{2,3}}){{0,9}},\d{{3}}(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_NUMBER_WORDS = {
    word: str(value)
    for value, word in enumerate(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
    )
}
_SENTENCE_END = re.compile(r"[?!\n。।؟]|[.:](?!\d)|(?<!\d):|(?:(?<=\d)[)\]]|=) (?=[^\W\d]{3})")
_OPTION_LABEL = re.compile(r"(?<![\w(])(?:\(([a-z])\)|([a-z])(?:\)|[.:] ))")
_OPTIONS_HEADING = re.compile(r"(?:^|(?<=[.?!] ))(?:answer )?(?:options|choices) ?:", re.MULTILINE)

Units = tuple[str, ...]  # words and numbers; single characters where words are not spaced


@dataclass(frozen=True)
class Wording:
    """A question without its case, spacing, punctuation, or the order of its options."""

    sentences: tuple[Units, ...]
    options: Units

    @classmethod
    def of(cls, question: str) -> "Wording":
        text = re.sub(r"[^\S\n]+", " ", normalize(question).casefold().replace("\u2212", "-"))
        stem, options = _split_options(text)
        sentences = tuple(filter(None, map(_units, _SENTENCE_END.split(stem))))
        symbols = "".join(stem.split())  # all that a question without words or numbers has
        return cls(sentences or ((symbols,),), tuple(sorted(_units(options))))

    @cached_property
    def units(self) -> Units:
        return tuple(chain.from_iterable(self.sentences))

    @cached_property
    def numbers(self) -> list[str]:
        return _numbers(self.units)

    @property
    def least_share(self) -> float:
        """Of its units, that a near copy has."""
        return _SHARE_WITH_NUMBERS if self.numbers else _SHARE_WITHOUT_NUMBERS


def is_near_copy(first: Wording, second: Wording) -> bool:
    if first.options and second.options and not first.numbers and not _same_options(first, second):
        return False  # "Which of these is prime?" has its substance in the options
    if sorted(first.sentences) == sorted(second.sentences):
        return True
    return _holds(first, second) or _holds(second, first)


class NearCopies:
    """Finds a text's near copies among many questions. Counting shared units and numbers rules out nearly all."""

    def __init__(self, questions: Iterable[str]) -> None:
        self._wordings = [Wording.of(question) for question in questions]
        holders = defaultdict(list)
        for position, wording in enumerate(self._wordings):
            for occurrence in _occurrences(wording.units):
                holders[occurrence].append(position)
        self._holders = {occurrence: np.array(positions) for occurrence, positions in holders.items()}
        self._numbers = np.array([len(wording.numbers) for wording in self._wordings])
        self._least_shared = np.array([wording.least_share * len(wording.units) for wording in self._wordings])

    def of(self, text: str) -> Iterator[int]:
        """The positions of the questions that the text is a near copy of."""
        wording = Wording.of(text)
        shared = self._shared(wording.numbers)
        may_hold, may_be_held = shared == self._numbers, shared == len(wording.numbers)
        if (may_hold | may_be_held).any():
            shared = self._shared(wording.units)
            may_hold &= shared >= self._least_shared
            may_be_held &= shared >= wording.least_share * len(wording.units)
        suspects = np.flatnonzero(may_hold | may_be_held).tolist()
        return (position for position in suspects if is_near_copy(wording, self._wordings[position]))

    def _shared(self, units: Iterable[str]) -> np.ndarray:
        holders = [self._holders[occurrence] for occurrence in _occurrences(units) if occurrence in self._holders]
        return np.bincount(np.concatenate([np.zeros(0, int), *holders]), minlength=len(self._wordings))


def near_copy_finder(questions: Iterable[str]) -> Callable[[str], bool]:
    """Tells whether a text is a near copy of any of the questions."""
    copies = NearCopies(questions)
    return lambda text: next(copies.of(text), None) is not None


def _occurrences(units: Iterable[str]) -> list[tuple[str, int]]:
    return [(unit, nth) for unit, count in Counter(units).items() for nth in range(count)]


def _holds(whole: Wording, quoted: Wording) -> bool:
    """Whether `whole` is nearly `quoted`, give or take sentences of instruction before and after it."""
    units, part, numbers, share = whole.units, quoted.units, quoted.numbers, quoted.least_share
    if Counter(numbers) - Counter(whole.numbers) or _shared(part, units) < share * len(part):
        return False
    if not numbers and whole.numbers and len(part) <= len(units) / 2:
        return False  # "How many are left?" ends many problems, and is a copy of none
    if len(part) * len(units) > _LONGEST_ALIGNMENT**2:
        phrases = _phrases(part)
        return len(phrases & _phrases(units)) >= share * len(phrases)

    blocks = SequenceMatcher(None, part, units, autojunk=False).get_matching_blocks()[:-1]
    matched = sum(block.size for block in blocks)
    passage = _sentences_between(whole, blocks[0].b, blocks[-1].b + blocks[-1].size)
    passage_share = 0.5 if matched >= _SHORTEST_QUOTATION else share
    return _numbers(passage) == numbers and matched >= max(share * len(part), passage_share * len(passage))


def _sentences_between(wording: Wording, start: int, end: int) -> Units:
    """The units from `start` to `end`, widened to whole sentences."""
    passage: list[str] = []
    position = 0
    for sentence in wording.sentences:
        if start < position + len(sentence) and position < end:
            passage += sentence
        position += len(sentence)
    return tuple(passage)


def _same_options(first: Wording, second: Wording) -> bool:
    fewer, more = sorted((first.options, second.options), key=len)  # an instruction may follow the last option
    return _shared(fewer, more) >= _SHARE_WITHOUT_NUMBERS * len(fewer)


def _shared(first: Units, second: Units) -> int:
    return (Counter(first) & Counter(second)).total()


def _phrases(units: Units) -> set[Units]:
    return {units[start : start + 3] for start in range(max(len(units) - 2, 1))}


def _numbers(units: Units) -> list[str]:
    return [unit for unit in units if unit[-1:].isdecimal()]


def _split_options(text: str) -> tuple[str, str]:
    """Split at a heading, or else where the last run of labels begins: it holds A and B, and no letter twice."""
    *before, after = _OPTIONS_HEADING.split(text)
    if any(before):
        return " ".join(before), _OPTION_LABEL.sub(" ", after)
    labels: dict[str, int] = {}
    for label in reversed(list(_OPTION_LABEL.finditer(text))):
        letter = label[1] or label[2]
        if letter in labels:
            break
        if letter <= "j":
            labels[letter] = label.start()
    start = min(labels.values()) if {"a", "b"} <= labels.keys() else 0
    if not start:
        return text, ""
    return text[:start], _OPTION_LABEL.sub(" ", text[start:])


@cache
def _unit_pattern(is_ascii: bool) -> re.Pattern[str]:
    word = "[a-z]+" if is_ascii else rf"[{UNSPACED}]|(?:[^\W\d_{UNSPACED}]|[{combining_marks()}])+"
    return re.compile(rf"({_NUMBER})|({word})")


def _units(text: str) -> Units:
    found = _unit_pattern(text.isascii()).findall(re.sub("['\u2019]", "", text))
    return tuple(_plain_number(number) if number else _NUMBER_WORDS.get(word, word) for number, word in found)


def _plain_number(number: str) -> str:
    """One spelling for `1,000`, `1000.0` and the same digits in another script."""
    digits = "".join(str(unicodedata.decimal(character, character)) for character in number if character != ",")
    whole, _, fraction = digits.partition(".")
    sign, whole = ("-", whole[1:]) if whole.startswith("-") else ("", whole)
    return f"{sign}{whole.lstrip('0') or '0'}.{fraction.rstrip('0')}".removesuffix(".")
