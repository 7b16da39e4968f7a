"""What a server serves: a base model for its clients to adapt, and the way that it answers chats."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.engine.weights import Weights
from cgttrl.export_folder import Export
from cgttrl.model import load
from cgttrl.model_files import ModelFiles, locate_model, read_json, weight_files
from cgttrl.prompts import Prompter
from cgttrl.run_folder import RunFolder
from cgttrl.runtime import Runtime
from cgttrl.server.identity import model_name
from cgttrl.server.limits import ModelShape


@dataclass(frozen=True)
class Served:
    name: str
    folder: Path  # of the base model
    runtime: Runtime
    chat: Chat
    adapter: Adapter | None = None  # for chats; the runtime's clients bring their own
    prompter: Prompter | None = None  # None: a chat's messages go to the model as they are

    @cached_property
    def shape(self) -> ModelShape:
        config = read_json(self.folder / "config.json")
        has_weights = all(file.exists() for file in weight_files(self.folder))
        return ModelShape(
            vocabulary=(config.get("text_config") or config)["vocab_size"],
            context=self.chat.context_length,
            layers=self.runtime.layer_shapes,
            parameters=sum(map(math.prod, Weights(self.folder).shapes.values())) if has_weights else 0,
        )


def open_served(source: str | Path, pool: str | None, start: Callable[[ModelFiles], Runtime]) -> Served:
    """`source` is what `cgttrl.load` takes: a model, a run or an export."""
    path = Path(source).expanduser()
    run, export = RunFolder(path), Export(path)
    if not (run.exists() or export.exists() or pool):
        files = locate_model(source)
        return Served(model_name(files.folder), files.folder, chat=Chat(files.folder), runtime=start(files))
    model = load(source, pool=pool)
    adapter = Adapter.load(run.adapter) if run.exists() else export.adapter() if export.exists() else None
    name = path.resolve().name if run.exists() else model_name(model.files.folder)
    return Served(name, model.files.folder, start(model.files), model.prompter.chat, adapter, model.prompter)
