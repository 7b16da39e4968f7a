"""What a user may name as a model: a model itself, a run or an export."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.data import Source
from cgttrl.export_folder import Export
from cgttrl.model_files import ModelFiles, locate_model
from cgttrl.prompts import Prompter
from cgttrl.retrieval import Pool, load_pool, open_pool
from cgttrl.run_folder import RunFolder
from cgttrl.settings import DEFAULT_POOL, Settings


@dataclass(frozen=True)
class Origin:
    files: ModelFiles  # of the base model
    adapter: Adapter | None = None
    settings: Settings | None = None  # None: it was never adapted
    own_pool: Callable[[], Pool] = field(default=partial(open_pool, DEFAULT_POOL))

    def prompter(self, pool: Source | Pool | None = None) -> Prompter:
        chat = Chat(self.files.folder)
        settings = self.settings or Settings.choose(chat.default_max_tokens, examples=3)
        if pool is None:
            return Prompter(chat, self.own_pool(), settings).after_training()
        # A pool that is named now is meant for use, even by a model that answers as well without examples.
        return Prompter(chat, pool if isinstance(pool, Pool) else open_pool(pool), settings)


def find_origin(name: str | os.PathLike[str]) -> Origin:
    run, export = RunFolder(Path(name).expanduser()), Export(name)
    if run.exists():
        settings, adapted = run.settings(), run.manifest()["model"]
        files = locate_model(adapted["name"], adapted["revision"])
        return Origin(files, Adapter.load(run.adapter), settings, lambda: load_pool(run.pool))
    if export.exists():
        adapter = export.adapter()  # first, as it refuses the formats that are for other programs
        return Origin(locate_model(name), adapter, export.settings, lambda: export.pool)
    return Origin(locate_model(name))
