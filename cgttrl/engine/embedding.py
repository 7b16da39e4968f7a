"""Embedding many texts, a batch at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from cgttrl.errors import InputError
from cgttrl.objective import Tokens
from cgttrl.runtime import Heartbeat


def embed_in_batches(
    last_states: Callable[[Sequence[Tokens]], np.ndarray], texts: Sequence[Tokens], limit: int, heartbeat: Heartbeat
) -> np.ndarray:
    """Texts of like length go together, longest first, in at most `limit` tokens even if they are padded."""
    if not all(map(len, texts)):
        raise InputError("An empty text cannot be embedded. Give each text at least one token.")
    if not texts:
        return last_states([[0]])[:0]  # only the model knows its width
    order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
    states, done = [], 0
    while done < len(order):
        heartbeat()
        batch = order[done : done + max(1, limit // len(texts[order[done]]))]
        states.append(last_states([texts[index] for index in batch]))
        done += len(batch)
    return np.concatenate(states)[np.argsort(order)]


def padded(texts: Sequence[Tokens]) -> np.ndarray:
    """On the right, where no real token of a causal model can see it."""
    longest = max(map(len, texts))
    return np.array([[*text, *[0] * (longest - len(text))] for text in texts])
