"""Vectors are stored a batch at a time, so that work which is cut short goes on from where it stopped."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from scipy import sparse

from cgttrl.curriculum.sift import Vectors
from cgttrl.storage import cache_folder, digest, write_private

FORMAT_VERSION = 1  # raise it when the same text would get another vector


def cached_batches(key: Any, size: int, batch_size: int, compute: Callable[[range], Vectors]) -> Iterator[Vectors]:
    """Yield `compute(rows)` for each batch of `range(size)`, from the cache where it is there and whole."""
    folder = cache_folder() / "embeddings" / f"{digest([key, batch_size])}.v{FORMAT_VERSION}"
    for start in range(0, size, batch_size):
        path = folder / f"{start}.npz"
        if (vectors := _load(path)) is None:
            vectors = compute(range(start, min(start + batch_size, size)))
            with suppress(OSError):  # a cache that cannot be written costs time, and is no reason to fail
                _save(path, vectors)
        yield vectors


def _load(path: Path) -> Vectors | None:
    """The archive's checksums catch damage."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            return arrays["dense"] if "dense" in arrays else sparse.load_npz(path)
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, BadZipFile):
        return None


def _save(path: Path, vectors: Vectors) -> None:
    content = io.BytesIO()
    if isinstance(vectors, np.ndarray):
        np.savez(content, dense=vectors)
    else:
        sparse.save_npz(content, vectors, compressed=False)
    write_private(path, content.getvalue())
