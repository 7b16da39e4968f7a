"""Where cgttrl keeps its files, and how it writes them without risking what is there."""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs


def data_folder() -> Path:
    """What only the user can replace: runs and added pools."""
    return Path(os.environ.get("CGTTRL_HOME") or platformdirs.user_data_dir("cgttrl"))


def cache_folder() -> Path:
    """What can be rebuilt at any time."""
    home = os.environ.get("CGTTRL_HOME")
    return Path(home) / "cache" if home else Path(platformdirs.user_cache_dir("cgttrl"))


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Leave either the old file or the new one, whenever the process dies or the disk fills."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_private(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    write_atomically(path, content)
    path.chmod(0o600)


def json_lines(rows: Iterable[Any]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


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

    def read(self) -> list[Any]:
        """The whole rows. A line that a crash cut short has no line end, and is left out."""
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        return [json.loads(line) for line in lines]

    def reset(self, rows: Iterable[Any]) -> None:
        write_atomically(self.path, json_lines(rows))

    def mend(self) -> None:
        """Drop a line that a crash cut short, which the next row would run into."""
        self.reset(self.read())

    def append(self, row: Any) -> None:
        with self.path.open("ab") as file:
            file.write(json_lines([row]))
            file.flush()
            os.fsync(file.fileno())
