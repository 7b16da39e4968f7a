"""Opening a pool, with its index built once for each content."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from cgttrl.data import Columns, Example, Source, read_examples
from cgttrl.data.readers import POOL_SPLIT
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.data.sources import source_files
from cgttrl.errors import InputError
from cgttrl.retrieval.pool import FORMAT_VERSION, Pool, build_pool, fingerprint, load_pool
from cgttrl.storage import cache_folder

_READER_VERSION = 2  # raise it when the same file would be read as other examples


def open_pool(source: Source = "starter", columns: Columns = USUAL_COLUMNS) -> Pool:
    """The pool of a built-in or added name, a file, a hub data set, or rows in memory."""
    files = source_files(source, POOL_SPLIT)
    if not files:
        examples = read_examples(source, columns)
        return _cached(fingerprint(examples), lambda: examples)

    key = files_key(files, columns)  # hashing a file is far quicker than parsing it

    def read_unchanged() -> list[Example]:
        examples = read_examples(source, columns)
        if files_key(files, columns) != key:
            raise InputError(f"{files[0]} changed while it was being read. Try again once it is written.")
        return examples

    return _cached(key, read_unchanged)


def files_key(files: Sequence[Path], columns: Columns) -> str:
    digest = hashlib.sha256(repr((_READER_VERSION, columns, [path.suffixes for path in files])).encode())
    for path in files:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"{path}: cannot read it ({error.strerror}). Check its permissions.") from None
    return digest.hexdigest()


def _cached(key: str, read: Callable[[], list[Example]]) -> Pool:
    path = cache_folder() / "pools" / f"{key}.v{FORMAT_VERSION}.npz"
    with suppress(InputError):
        return load_pool(path)

    from filelock import FileLock

    # A cache that cannot be written costs time, and is no reason to fail.
    with ExitStack() as stack:
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            stack.enter_context(FileLock(path.with_suffix(".lock"), mode=0o600))
        with suppress(InputError):  # another process may have built it while we waited
            return load_pool(path)
        pool = build_pool(read())
        with suppress(OSError):
            pool.save(path)
        return pool
