"""A run's folder: what identifies the run, its checkpoint, and its results."""

import io
import json
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.curriculum.settings import stored_settings
from cgttrl.data import Question
from cgttrl.errors import InputError
from cgttrl.guard import Check
from cgttrl.loop import Step
from cgttrl.migrations import upgrade_manifest, upgrade_step
from cgttrl.model_files import ModelFiles
from cgttrl.retrieval import Pool, load_pool
from cgttrl.settings import Settings
from cgttrl.storage import DRAFTS, Journal, claim_folder, data_folder, digest, write_atomically

FORMAT_VERSION = 2
_LOCK = ".lock"

Identity = dict[str, dict[str, Any]]


def command_of(identity: Identity) -> str:
    """That makes such a run. Each but `adapt` has a section of its own."""
    return "discover" if "discover" in identity else "curriculum" if "corpus" in identity else "adapt"


def identify(
    model: ModelFiles, pool: Pool, questions: Sequence[Question], settings: Settings, start: Adapter | None
) -> Identity:
    """All that must stay the same for a run to be resumed."""
    return {
        "model": {"name": model.name, "revision": model.revision},
        "pool": {"fingerprint": pool.fingerprint},
        "questions": {"fingerprint": digest([asdict(question) for question in questions])},
        "starting adapter": {"fingerprint": start and start.fingerprint()},
        "settings": asdict(settings),
    }


@dataclass(frozen=True)
class Checkpoint:
    adapter: Adapter
    optimizer: Mapping[str, np.ndarray] = field(default_factory=dict)
    steps: Sequence[Step] = ()


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.adapter = path / "adapter"
        self.pool = path / "pool.npz"
        self.answers = Journal(path / "answers.jsonl", ("id", "question", "answer", "agreement", "response"))
        self.metrics = Journal(path / "metrics.jsonl")
        self.report = path / "report.html"
        self.greedy_replies = Journal(path / "checkpoint" / "greedy.jsonl", ("step", "record"))
        self.late_votes = Journal(path / "checkpoint" / "votes.jsonl", ("step", "record"))
        self._checks = Journal(path / "checkpoint" / "checks.jsonl")
        self._checked = path / "checkpoint" / "checked"
        self._manifest = path / "run.json"
        self._state = path / "checkpoint" / "state.npz"
        self._steps = Journal(path / "checkpoint" / "steps.jsonl")

    @classmethod
    def default(cls, identity: Identity) -> "RunFolder":
        """The same command gets the same folder, and so resumes."""
        return cls(data_folder() / "runs" / digest(identity)[:12])

    def exists(self) -> bool:
        return self._manifest.is_file()

    def manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads(self._manifest.read_bytes())
            version = manifest["cgttrl_run_format"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            if self.exists() and self._state.parent.is_dir():
                raise self._damaged("run.json", error) from error
            raise InputError(f"{self.path} is not a run: it has no run.json that cgttrl wrote.") from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{self.path} has run format {version}; this is format {FORMAT_VERSION}. Upgrade cgttrl.")
        with self._reading("run.json"):
            if not ("outcome" in manifest and {"name", "revision"} <= set(manifest["model"])):
                raise ValueError("it lacks the model or the outcome")
            return upgrade_manifest(manifest)

    def settings(self) -> Settings:
        manifest = self.manifest()
        if command_of(manifest) == "discover":
            raise InputError(f"{self.path} was made by discover, whose result is a solution. Name another run.")
        with self._reading("run.json"):
            return stored_settings(manifest["settings"])

    def questions(self) -> list[Question]:
        if not self.answers.path.exists():
            raise InputError(f"{self.path} has no answers yet. Repeat its command to finish it.")
        due = self.manifest()["outcome"].get("questions", 0)
        with suppress(InputError):
            if len(rows := self.answers.read()) >= due:
                return [Question(row["id"], row["question"]) for row in rows]
        raise InputError(f"{self.answers.path} is damaged. Repeat the run's command to write it again.")

    def check_usable(self, identity: Identity) -> None:
        """Refuse, without writing, a folder that holds anything but this very run."""
        remedy = "Choose another folder with --out"
        # Listed before run.json is looked for, as another process may be making the run just now.
        is_free = not self.path.exists() or (self.path.is_dir() and all(map(_is_leftover, self.path.iterdir())))
        if is_free:
            return
        if not self.exists():
            raise InputError(f"{self.path} is not empty and is not a run, so it was left alone. {remedy}.")
        manifest = self.manifest()
        if command_of(manifest) != command_of(identity):
            raise InputError(f"{self.path} holds a run of {command_of(manifest)}. {remedy}.")
        changes = [
            _describe_change(section, key, was, now)
            for section, values in identity.items()
            for key, now in values.items()
            if (was := manifest.get(section, {}).get(key)) != now
        ]
        if changes:
            raise InputError(f"{self.path} holds a different run: {'; '.join(changes)}. {remedy}, or change it back.")

    @contextmanager
    def claim(self, identity: Identity, pool: Pool | None = None) -> Iterator[None]:
        """Create the run if need be, and keep other processes out of it."""
        self.check_usable(identity)
        claim_folder(self.path)
        lock = filelock.FileLock(self.path / _LOCK)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(f"Another process is working in {self.path}. Wait for it, or use another --out.") from None
        try:
            self.check_usable(identity)  # another process may have been here since
            for folder in (".", "adapter", "archive", "checkpoint/**"):
                for draft in list(self.path.glob(f"{folder}/{DRAFTS}")):
                    draft.unlink()
            if not self.exists():
                self.write_manifest(identity, {"status": "running"})
            self._state.parent.mkdir(exist_ok=True)
            if pool is not None:
                self._keep_pool(pool)
            yield
        finally:
            lock.release()

    def write_manifest(self, identity: Identity, outcome: Mapping[str, Any]) -> None:
        manifest = {"cgttrl_run_format": FORMAT_VERSION, **identity, "outcome": outcome}
        write_atomically(self._manifest, json.dumps(manifest, indent=2).encode())

    def save(self, checkpoint: Checkpoint) -> None:
        """Add a checkpoint's newest step. Replacing the state file is what commits it."""
        self._steps.append(asdict(checkpoint.steps[-1]))
        adapter, content = checkpoint.adapter, io.BytesIO()
        arrays: dict[str, Any] = {f"adapter/{name}": tensor for name, tensor in adapter.tensors.items()}
        arrays |= {f"optimizer/{name}": tensor for name, tensor in checkpoint.optimizer.items()}
        np.savez(content, step=len(checkpoint.steps), rank=adapter.rank, alpha=adapter.alpha, **arrays)
        write_atomically(self._state, content.getvalue())
        self.metrics.append(checkpoint.steps[-1].metrics())

    def save_checks(self, checks: Sequence[Check], newest: Adapter) -> None:
        """Keep each checked adapter that training made, as the guard may come back to it."""
        self._checked.mkdir(exist_ok=True)
        if checks[-1].step > 0:
            self._save(newest, self._checked / str(checks[-1].step))
        self._checks.reset(map(asdict, checks))
        for folder in set(self._checked.iterdir()) - {self._checked / str(check.step) for check in checks}:
            shutil.rmtree(folder, ignore_errors=True)

    def checked_adapter(self, step: int) -> Adapter:
        with self._reading("checkpoint"):
            return Adapter.load(self._checked / str(step))

    def publish(self, adapter: Adapter) -> None:
        """Make this the adapter that the run stands behind."""
        self._save(adapter, self.adapter)

    def restore(self, start: Adapter) -> tuple[Checkpoint, list[Check]]:
        """The last committed checkpoint, or the start. Whatever was written after it is undone."""
        outcome = self.manifest()["outcome"]
        with self._reading("checkpoint"):
            checkpoint = self._read_checkpoint() if self._state.exists() else Checkpoint(start)
            checks = list(map(Check.from_json, self._checks.read()))
            # Going on without either would put a lesser adapter in the place of the kept one.
            if not checkpoint.steps and (outcome.get("steps") or self.metrics.count() > 1):
                raise ValueError(f"{self._state.name} is missing")
            checked = outcome["guard"]["checks"] if outcome.get("guard") else []
            if len(checkpoint.steps) == outcome.get("steps") and len(checks) < len(checked):
                raise ValueError(f"{self._checks.path.name} lacks some of the guard's checks")
        self._steps.keep_first(len(checkpoint.steps))
        self.greedy_replies.mend()
        self.late_votes.mend()
        self.metrics.reset(step.metrics() for step in checkpoint.steps)
        return checkpoint, checks

    def _read_checkpoint(self) -> Checkpoint:
        with self._state.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if changed := arrays.zip and arrays.zip.testzip():
                raise ValueError(f"{changed} in {self._state.name} has changed")

            def section(prefix: str) -> dict[str, np.ndarray]:
                return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}

            steps = [Step(**upgrade_step(row)) for row in self._steps.read(int(arrays["step"]))]
            if len(steps) < arrays["step"]:
                raise ValueError(f"{self._steps.path.name} lacks some of the steps")
            adapter = Adapter(int(arrays["rank"]), int(arrays["alpha"]), section("adapter/"))
            return Checkpoint(adapter, section("optimizer/"), steps)

    def _keep_pool(self, pool: Pool) -> None:
        try:
            load_pool(self.pool)
        except InputError:  # missing, or damaged
            pool.save(self.pool)

    @contextmanager
    def _reading(self, part: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            raise self._damaged(part, error) from error

    def _damaged(self, part: str, error: Exception) -> InputError:
        cause = str(error).partition(". ")[0].rstrip(".")  # without a remedy of its own
        return InputError(
            f"The {part} in {self.path} is damaged ({cause}). The run's adapter and answers are untouched. "
            f"Restore the {part} from a copy, or start again with another --out."
        )

    def _save(self, adapter: Adapter, folder: Path) -> None:
        adapter.save(folder, base_model=self.manifest()["model"]["name"])


def _describe_change(section: str, key: str, was: Any, now: Any) -> str:
    if key == "fingerprint":
        return f"the {section} changed"
    name = key if section == "settings" else f"the {section}'s {key}"
    return f"{name} was {was!r} and is now {now!r}"


def _is_leftover(path: Path) -> bool:
    """What a run leaves if it is killed before its run.json is in place."""
    return path.name == _LOCK or path.match(".run.json.*.partial")
