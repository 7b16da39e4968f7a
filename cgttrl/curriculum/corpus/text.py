"""The paper's normal form of a text, and its tokens, carried over to every script."""

import re
from functools import cache

from cgttrl.retrieval.terms import UNSPACED, combining_marks, normalize


def plain(text: str) -> str:
    return " ".join(normalize(text).split())


def plain_answer(answer: str) -> str:
    boxed = re.fullmatch(r"\$?\\boxed ?\{(.*)\}\$?", answer := plain(answer))
    return boxed[1].strip() if boxed else answer


def tokens(plain_text: str) -> list[str]:
    """Runs of letters and digits; single characters where words are not spaced."""
    return _token_pattern(plain_text.isascii()).findall(plain_text)


@cache
def _token_pattern(is_ascii: bool) -> re.Pattern[str]:
    return re.compile("[a-z0-9]+" if is_ascii else rf"[{UNSPACED}]|(?:[^\W_{UNSPACED}]|[{combining_marks()}])+")
