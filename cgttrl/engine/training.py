"""What learners share in running a group's completions."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cgttrl.objective import Tokens

Weigh = Callable[[int, np.ndarray], np.ndarray]  # a completion's index and log-probabilities -> its token weights


def packs_of(completions: Sequence[Tokens], limit: int) -> Iterator[Sequence[Tokens]]:
    """In order, as many at a time as fit in `limit` tokens; a longer one goes alone."""
    start = total = 0
    for index, tokens in enumerate(completions):
        if total and total + len(tokens) > limit:
            yield completions[start:index]
            start, total = index, 0
        total += len(tokens)
    yield completions[start:]
