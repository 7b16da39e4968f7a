"""The solutions in a run's folder: a file for each state of the archive, and the best one found."""

import json
from collections.abc import Container, Iterable
from dataclasses import dataclass
from pathlib import Path

from cgttrl.discover.environment import State
from cgttrl.errors import InputError
from cgttrl.storage import write_atomically

FORMAT_VERSION = 1  # of these files, and of the steps' records


@dataclass(frozen=True)
class Entry:
    id: int
    parent: int | None
    state: State

    def beats(self, other: "Entry | None") -> bool:
        """Among equals the earlier sample wins, so the order in which scores arrive plays no part."""
        if self.state.value is None or other is None or other.state.value is None:
            return self.state.value is not None
        return (self.state.value, -self.id) > (other.state.value, -other.id)


class Shelf:
    def __init__(self, folder: Path, suffix: str) -> None:
        self._archive = folder / "archive"
        self._best = folder / "best.json"
        self._code = folder / f"best{suffix}"
        self._archive.mkdir(exist_ok=True)
        self.best = _read(self._best) if self._best.exists() else None
        if self.best:  # the copy of its code may be damaged or missing
            write_atomically(self._code, self.best.state.code.encode(errors="replace"))

    @property
    def best_figure(self) -> float | None:
        return self.best.state.figure if self.best else None

    def offer(self, entry: Entry) -> None:
        """Store it at once if it is the best so far. It stays even if its step is abandoned."""
        if entry.beats(self.best):
            write_atomically(self._code, entry.state.code.encode(errors="replace"))
            _write(self._best, entry)
            self.best = entry

    def put(self, entry: Entry) -> None:
        _write(self._path(entry.id), entry)

    def get(self, id: int) -> Entry:
        return _read(self._path(id))

    def remove(self, ids: Iterable[int]) -> None:
        for id in ids:
            self._path(id).unlink(missing_ok=True)

    def keep_only(self, ids: Container[int]) -> None:
        stored = [int(path.stem) for path in self._archive.glob("*.json") if path.stem.isdecimal()]
        self.remove(id for id in stored if id not in ids)

    def _path(self, id: int) -> Path:
        return self._archive / f"{id}.json"


def _write(path: Path, entry: Entry) -> None:
    state = entry.state
    row = {
        "cgttrl_solution_format": FORMAT_VERSION,
        "id": entry.id,
        "parent": entry.parent,
        "figure": state.figure,
        "value": state.value,
        "code": state.code,
        "output": state.output,
        "is_code": state.artefact is None,
        "solution": state.solution,
    }
    write_atomically(path, json.dumps(row).encode())


def _read(path: Path) -> Entry:
    try:
        row = json.loads(path.read_bytes())
        if row["cgttrl_solution_format"] != FORMAT_VERSION:
            raise ValueError(f"it has format {row['cgttrl_solution_format']}, and this is format {FORMAT_VERSION}")
        artefact = None if row["is_code"] else row["solution"]
        return Entry(row["id"], row["parent"], State(row["code"], artefact, row["value"], row["figure"], row["output"]))
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} cannot be read ({error}), so the run cannot go on. Restore it from a copy, or use another --out."
        ) from error
