"""Hide as many common words as possible in 40 letters: a problem small enough for a small model on a processor.

It is the budgeted form of the shortest common superstring, and its optimum is not known to us. The words are
scikit-learn's 318 English stop words, and no prompt shows them.
"""

import re
from typing import Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from cgttrl.discover.environments._pictures import BLUE, framed

LETTERS = 40

description = "Write a short sentence made only of pronouns, prepositions and other common little words."
form = "text"


def prompt(state: Any) -> str:
    if state.artefact is None:
        return description
    return f"Rewrite this line so that it is packed with common little words:\n{state.artefact}"


def tidy(line: str) -> str:
    """The part that counts, in lower case and without punctuation."""
    words = " ".join(re.findall("[a-z]+", line.lower()))
    return "".join(re.findall(" ?[a-z]", words)[:LETTERS])


def score(line: str) -> float:
    if not (isinstance(line, str) and re.fullmatch(f"(?: ?[a-z]){{1,{LETTERS}}}", line)):
        raise ValueError(f"a line has 1 to {LETTERS} letters from a to z, and single spaces")
    return sum(map(len, _hidden_in(line)))


def picture(line: str) -> str:
    """The letters, and a bar under each word that they hide."""
    letters = line.replace(" ", "")
    shapes = [f'<text x="{8 + 16 * x}" y="16" text-anchor="middle">{letter}</text>' for x, letter in enumerate(letters)]
    ends = [0] * LETTERS  # how far each row of bars is filled
    for place, length in sorted((letters.index(word), len(word)) for word in _hidden_in(line)):
        row = next(row for row, end in enumerate(ends) if end <= place)
        ends[row] = place + length
        shapes.append(
            f'<path d="M{16 * place + 2} {28 + 10 * row}h{16 * length - 4}" stroke="{BLUE}" stroke-width="6"/>'
        )
    return framed("".join(shapes), 16 * LETTERS, 30 + 10 * ends.index(0))


def _hidden_in(line: str) -> list[str]:
    """A word may lie inside another, or across a space."""
    letters = line.replace(" ", "")
    return [word for word in ENGLISH_STOP_WORDS if word in letters]
