"""Guessing a text's next tokens from what followed its last few before.

Responses copy from their questions, and the longest ones go round in circles. A step with few rows waits for memory,
so it can check some guesses at no cost. A guess counts only if it is the token that would have been drawn anyway.
"""

from itertools import cycle, islice

from cgttrl.objective import Tokens

_TRUST = {4: 32, 2: 8, 1: 3}  # the tokens that match, and how many are then worth guessing


def guess(text: str, most: int) -> Tokens:
    """`text` has a character for each token, since strings are quick to search."""
    for matched, count in _TRUST.items():
        if (start := text.rfind(text[-matched:], 0, -1)) >= 0:
            return [*map(ord, islice(cycle(text[start + matched :]), min(count, most)))]
    return []


def as_text(tokens: Tokens) -> str:
    return "".join(map(chr, tokens))
