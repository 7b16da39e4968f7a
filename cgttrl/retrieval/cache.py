"""Opening a pool, with its index built once for each content."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from cgttrl.data import Columns, Source, read_examples
from cgttrl.data.readers import POOL_SPLIT
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.data.sources import is_built_in, source_files
from cgttrl.errors import InputError
from cgttrl.retrieval.pool import FORMAT_VERSION, Pool, build_pool, fingerprint, load_pool, pack
from cgttrl.retrieval.texts import Texts
from cgttrl.storage import cache_folder

_READER_VERSION = 3  # raise it when the same file would be read as other examples


def open_pool(source: Source = "starter", columns: Columns = USUAL_COLUMNS) -> Pool:
    """The pool of a built-in or added name, a file, a hub data set, or rows in memory."""
    if is_built_in(source) and (generators := _generators()):  # hashing them is far quicker than running them
        return _cached(f"{source}-{files_key(generators, columns)}", lambda: pack(read_examples(source, columns)))
    files = source_files(source, POOL_SPLIT)
    if not files:
        texts = pack(read_examples(source, columns))
        return _cached(fingerprint(texts), lambda: texts)

    key = files_key(files, columns)  # hashing a file is far quicker than parsing it

    def read_unchanged() -> Texts:
        texts = pack(read_examples(source, columns))
        if files_key(files, columns) != key:
            raise InputError(f"{files[0]} changed while it was being read. Try again once it is written.")
        return texts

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


def _generators() -> list[Path]:
    """The code of the built-in pools; none where an app ships it compiled or zipped."""
    package = find_spec("cgttrl_pools")
    return sorted(Path(package.origin).parent.glob("*.py")) if package and package.origin else []


def _cached(key: str, read: Callable[[], Texts]) -> Pool:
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
