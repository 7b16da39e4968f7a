"""What a phone keeps of its user: the questions that wait, and a run folder for each round of them.

Replacing `state.json` commits every change. Whatever it does not name is then swept away.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from threading import RLock
from typing import Any

import filelock

from cgttrl.adapter import Adapter
from cgttrl.device.bundle import Bundle
from cgttrl.errors import InputError
from cgttrl.run_folder import RunFolder
from cgttrl.storage import write_private

FORMAT_VERSION = 1
SHIPPED, BASE = 0, -1  # in place of a round's number: the bundle's own adapter, and none

_ROUND_SIZE = 100  # questions
_MOST_WAITING = 10_000


@dataclass(frozen=True, kw_only=True)
class State:
    seal: str  # of the bundle
    shape: list[Any]  # the model's revision and the rank, which an adapter must fit
    waiting: list[str] = field(default_factory=list)
    learning: list[str] = field(default_factory=list)  # the questions of the round after `kept`, if it has begun
    kept: int = SHIPPED
    summary: str = ""  # of that round

    @property
    def round(self) -> int:
        return max(self.kept, SHIPPED) + 1


class Home:
    """Any thread may call it. One process at a time may hold it."""

    def __init__(self, path: Path, bundle: Bundle) -> None:
        self._file, self._rounds, self._bundle = path / "state.json", path / "rounds", bundle
        self._fresh = State(seal=bundle.seal, shape=[bundle.files.revision, bundle.training.rank])
        self._changing = RLock()
        if path.exists() and not self._file.exists() and any(not p.name.startswith(".") for p in path.iterdir()):
            raise InputError(f"{path} holds files that cgttrl did not write, so it was left alone. Name a new folder.")
        path.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._claim = filelock.FileLock(path / ".lock", thread_local=False)
        try:
            self._claim.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"{path} is already open. Share one instance, or close the other.") from None
        try:
            self._commit_and_sweep(self._read() if self._file.exists() else self._fresh)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._claim.release()

    def folder(self, number: int) -> RunFolder:
        return RunFolder(self._rounds / str(number))

    @property
    def samples(self) -> Path:
        return self._rounds / f"{self.state.round}.samples"

    def adapter(self) -> Adapter | None:
        """The one to answer with: what the guard stands behind in this round, or else what the last one kept."""
        latest = self.folder(self.state.round).adapter
        adapter = Adapter.load(latest) if (latest / "adapter_config.json").exists() else self._kept_adapter()
        return None if adapter is None or adapter.is_idle() else adapter

    def steps(self) -> int:
        with self._changing:
            return len(self.folder(self.state.round).metrics.read())

    def queue(self, questions: Sequence[str]) -> None:
        with self._changing:
            learning = set(self.state.learning)
            waiting = [text for text in dict.fromkeys([*self.state.waiting, *questions]) if text not in learning]
            if len(waiting) > _MOST_WAITING:
                raise InputError(f"At most {_MOST_WAITING:,} questions may wait. Adapt to some before queueing more.")
            self._commit(replace(self.state, waiting=waiting))

    def begin_round(self) -> Path | None:
        """Unless one is under way. Return the run that it builds on."""
        with self._changing:
            if not (state := self.state).learning:
                self._commit(replace(state, learning=state.waiting[:_ROUND_SIZE], waiting=state.waiting[_ROUND_SIZE:]))
        if (adapter := self._kept_adapter()) is None or adapter.is_idle():
            return None
        start, files = self.folder(state.kept), self._bundle.files
        if not start.answers.path.exists():  # the bundle's adapter, as a run of no questions
            start.path.mkdir(exist_ok=True)
            start.write_manifest({"model": {"name": files.name, "revision": files.revision}}, {"status": "finished"})
            start.publish(adapter)
            start.answers.reset([])
        return start.path

    def end_round(self, summary: str) -> None:
        with self._changing:
            self._commit_and_sweep(replace(self.state, learning=[], kept=self.state.round, summary=summary))

    def reset(self) -> None:
        with self._changing:
            self._commit_and_sweep(replace(self._fresh, waiting=self.state.waiting, kept=BASE))

    def erase(self) -> None:
        self._commit_and_sweep(self._fresh)

    def _kept_adapter(self) -> Adapter | None:
        if (kept := self.state.kept) == BASE:
            return None
        return self._bundle.adapter() if kept == SHIPPED else Adapter.load(self.folder(kept).adapter)

    def _read(self) -> State:
        try:
            stored = json.loads(self._file.read_bytes())
            version = stored.pop("cgttrl_device_format")
            state = State(**stored) if version == FORMAT_VERSION else None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{self._file} is damaged ({error!r}). Delete its folder to start afresh.") from error
        if state is None:
            raise InputError(f"{self._file} has format {version}, not {FORMAT_VERSION}. Upgrade cgttrl.")
        if state.seal == self._fresh.seal:
            return state
        # A new bundle: a round that was under way starts again, and what was learnt stays if it still fits.
        carried = replace(state, seal=self._fresh.seal) if state.shape == self._fresh.shape else self._fresh
        return replace(carried, learning=[], waiting=state.learning + state.waiting)

    def _commit(self, state: State) -> None:
        write_private(self._file, json.dumps({"cgttrl_device_format": FORMAT_VERSION, **asdict(state)}).encode())
        self.state = state

    def _commit_and_sweep(self, state: State) -> None:
        """Only while no round is being worked on."""
        with self._changing:
            self._commit(state)
            wanted = {self.folder(state.kept).path} if state.kept > SHIPPED else set()
            if state.learning:
                wanted |= {self.folder(state.round).path, self.samples}
            self._rounds.mkdir(exist_ok=True)
            finished = self.folder(state.kept).path.glob("checkpoint")
            for path in [*self._file.parent.rglob(".*.partial"), *finished, *set(self._rounds.iterdir()) - wanted]:
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
