"""The vectors of a corpus and its targets, by the embedding's name."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from cgttrl.curriculum.corpus import Corpus, OnProgress, Part
from cgttrl.curriculum.embedding import OwnModel, tfidf
from cgttrl.curriculum.embedding.cache import cached_batches
from cgttrl.curriculum.embedding.own_model import OwnEncoder
from cgttrl.curriculum.embedding.sentence_model import SentenceEncoder
from cgttrl.curriculum.sift import Vectors
from cgttrl.curriculum.task import Kind
from cgttrl.errors import InputError
from cgttrl.runtime import Heartbeat


class Encoder(Protocol):
    identity: Any  # tells the cache one model from another

    def encode(self, texts: Sequence[tuple[str, Kind]], heartbeat: Heartbeat) -> np.ndarray: ...


def embed(
    corpus: Corpus, targets: Part, name: str, own_model: OwnModel | None, on_progress: OnProgress
) -> tuple[Vectors, Vectors]:
    """Unit vectors of the tasks and of the targets. Each source is cached apart, to serve in any mixture."""
    encoder = None if name == "tfidf" else _encoder(name, own_model)
    size, done = len(corpus) + len(targets), 0

    def heartbeat() -> None:
        on_progress("Embedding", done / size)

    def batches(part: Part) -> Iterator[Vectors]:
        def compute(rows: range) -> Vectors:
            tasks = [part[row] for row in rows]
            if encoder is None:
                return tfidf.count_terms([task.description for task in tasks])
            return _unit(encoder.encode([(task.description, task.kind) for task in tasks], heartbeat), name)

        identity, batch_size = (encoder.identity, 64) if encoder else (name, 2048)
        return cached_batches([identity, part.fingerprint], len(part), batch_size, compute)

    counts, vectors = [], np.empty((0, 0), np.float32)
    for part in (*corpus.parts, targets):
        for batch in batches(part):
            if encoder is None:
                counts.append(batch)
            else:  # joining the batches at the end would take twice the memory
                vectors = vectors if done else np.empty((size, batch.shape[1]), np.float32)
                vectors[done : done + len(batch)] = batch
            done += batch.shape[0]
            heartbeat()
    if encoder is None:
        joined = sparse.vstack(counts, format="csr")
        return tfidf.weigh(joined[: len(corpus)], joined[len(corpus) :])
    return vectors[: len(corpus)], vectors[len(corpus) :]


def _encoder(name: str, own_model: OwnModel | None) -> Encoder:
    if name != "model":
        return SentenceEncoder(name)
    if own_model is None:
        raise InputError("The embedding 'model' needs a model. Give one, or choose another embedding, such as tfidf.")
    return OwnEncoder(own_model)


def _unit(vectors: np.ndarray, name: str) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        raise InputError(f"The embedding {name!r} gave a vector that is zero or not finite. Choose another.")
    return (vectors / lengths).astype(np.float32)
