"""Where cgttrl keeps its files, and how it writes them without risking what is there."""

import hashlib
import json
import os
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

from cgttrl.errors import NO_ROOM, InputError

DRAFTS = ".*.partial"  # what a process leaves if it is killed while it replaces a file


def data_folder() -> Path:
    """What only the user can replace: runs and added pools."""
    return Path(os.environ.get("CGTTRL_HOME") or platformdirs.user_data_dir("cgttrl"))


def cache_folder() -> Path:
    """What can be rebuilt at any time."""
    home = os.environ.get("CGTTRL_HOME")
    return Path(home) / "cache" if home else Path(platformdirs.user_cache_dir("cgttrl"))


def claim_folder(path: Path) -> None:
    """Make the folder that `--out` names, or take the one that is there, for its owner alone."""
    try:
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.chmod(0o700)
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        raise InputError(f"{path} cannot be written ({error.strerror}). Use another --out.") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Leave the old file or the new one, whenever the process dies or the disk fills. Only its owner can read it."""
    with _named_if_full(path):
        descriptor, draft = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
                _flush(file)
            _rename(Path(draft), path)
        finally:
            Path(draft).unlink(missing_ok=True)


@contextmanager
def _named_if_full(path: Path) -> Iterator[None]:
    """A failed write does not say which file it was to."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_ROOM:
            error.filename = str(path)
        raise


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _rename(source: Path, target: Path) -> None:
    """Windows refuses for as long as another program, such as a virus scanner, has either file open."""
    for seconds in (0.01, 0.1, 1, 4):
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_atomically(path, content)


def json_lines(rows: Iterable[Any]) -> bytes:
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return text.encode(errors="backslashreplace")  # a path may hold surrogates, and this is JSON's escape for them


def digest(value: Any) -> str:
    return hashlib.sha256(json_lines([value])).hexdigest()


def checksum(path: Path) -> int:
    """CRC-32, which is quick enough for a model's weights."""
    crc = 0
    with path.open("rb") as file:
        while piece := file.read(2**20):
            crc = zlib.crc32(piece, crc)
    return crc


@dataclass(frozen=True)
class Journal:
    """A JSON-lines file that grows a row at a time, so that saving a step costs the same however many came before."""

    path: Path
    keys: tuple[str, ...] = ()  # that every row has

    def read(self, most: int | None = None) -> list[Any]:
        """The whole rows. A line that a crash cut short has no line end, and is left out."""
        rows = list(map(self._row, self._lines()[:most]))
        if None in rows:
            raise InputError(f"{self.path} is damaged at line {rows.index(None) + 1}.")
        return rows

    def count(self) -> int:
        return len(self._lines())

    def append(self, row: Any) -> None:
        with _named_if_full(self.path), open(self.path, "ab", opener=partial(os.open, mode=0o600)) as file:
            file.write(json_lines([row]))
            _flush(file)

    def reset(self, rows: Iterable[Any]) -> None:
        write_atomically(self.path, json_lines(rows))

    def keep_first(self, count: int) -> None:
        """This needs no room on the disk."""
        if self.path.exists():
            os.truncate(self.path, sum(len(line) + 1 for line in self._lines()[:count]))

    def mend(self) -> None:
        """Of rows that can be worked out again: drop the first that is cut short or damaged, and all after it."""
        self.keep_first(len(list(takewhile(self._row, self._lines()))))

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []

    def _row(self, line: bytes) -> dict[str, Any] | None:
        try:
            row = json.loads(line)
        except ValueError:
            return None
        return row if isinstance(row, dict) and all(key in row for key in self.keys) else None
