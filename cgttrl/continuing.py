"""What a call takes over from earlier runs: the one that it resumes, and the one that it starts from."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cgttrl.adapter import Adapter
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.data import Question
from cgttrl.errors import InputError
from cgttrl.model_files import ModelFiles
from cgttrl.run_folder import RunFolder
from cgttrl.settings import Settings


def choose_settings[Kind: Settings](
    kind: type[Kind], given: dict[str, Any], default_max_tokens: int, folder: RunFolder | None, start: Adapter | None
) -> Kind:
    """A setting that is not given comes from the run that is being resumed, or else from the recipe."""
    given = {name: value for name, value in given.items() if value is not None}
    if start and given.setdefault("rank", start.rank) != start.rank:
        raise InputError(f"rank is {given['rank']}, but the adapter to start from has rank {start.rank}.")
    stored = folder.settings() if folder and folder.exists() else None
    if isinstance(stored, kind) and given.items() <= asdict(stored).items():
        return stored
    if isinstance(stored, CurriculumSettings) and kind is CurriculumSettings:
        given.setdefault("code", stored.code)  # no recipe has it: the run found it out from its corpus
    return kind.choose(default_max_tokens, **given)


def earlier_run(
    path: str | os.PathLike[str] | None, model: ModelFiles, out: RunFolder | None
) -> tuple[Adapter | None, list[Question]]:
    """The adapter and the questions of the run to start from, if there is one."""
    if path is None:
        return None, []
    earlier = RunFolder(Path(path).expanduser())
    adapted = earlier.manifest()["model"]
    if adapted["revision"] != model.revision:
        raise InputError(f"{path} adapted {adapted['name']}, not this model. Name the same model, or start afresh.")
    if out and out.path.resolve() == earlier.path.resolve():
        raise InputError(f"{path} is the run to start from, so it is left alone. Choose another --out.")
    return Adapter.load(earlier.adapter), earlier.questions()
