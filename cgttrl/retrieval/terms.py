"""Text into index terms, in any script."""

import re
import unicodedata
from functools import cache

# In these scripts spaces do not mark off words (in Korean, not from their endings).
SYLLABIC = "\u3005-\u3007\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U0003ffff"
ALPHABETIC = "\u0e01-\u0e4e\u0e81-\u0ece\u0f40-\u0fbc\u1000-\u103f\u1780-\u17d3"  # Thai, Lao, Tibetan, Burmese, Khmer
UNSPACED = SYLLABIC + ALPHABETIC

_ASCII_WORD = re.compile(r"\w\w+")


def normalize(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


@cache
def combining_marks() -> str:
    r"""`\w` leaves these out, which would cut a Hindi word at every vowel sign."""
    return "".join(mark for mark in map(chr, range(0x300, 0x10000)) if unicodedata.category(mark)[0] == "M")


@cache
def _runs() -> re.Pattern[str]:
    letter = rf"[^\W{UNSPACED}]"
    return re.compile(rf"([{SYLLABIC}]+)|([{ALPHABETIC}]+)|({letter}(?:{letter}|[{combining_marks()}])+)")


def terms(text: str) -> list[str]:
    """Lower-cased words of two or more characters; character n-grams where words are not spaced."""
    text = normalize(text)
    if text.isascii():
        return _ASCII_WORD.findall(text)
    found = []
    for syllables, letters, word in _runs().findall(text):
        if word:
            found.append(word)
        else:
            run, sizes = (syllables, (1, 2)) if syllables else (letters, (2, 3))
            found += [run[start : start + size] for size in sizes for start in range(len(run) - size + 1)]
    return found
