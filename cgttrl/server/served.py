"""What a server serves: a base model for its clients to adapt, and the way that it answers chats."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.engine.weights import Weights
from cgttrl.model_files import ModelFiles, read_json, weight_files
from cgttrl.origin import find_origin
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
    origin, path = find_origin(source), Path(source).expanduser()
    folder, prompter = origin.files.folder, origin.prompter(pool) if origin.settings or pool else None
    name = path.resolve().name if RunFolder(path).exists() else model_name(folder)
    chat = prompter.chat if prompter else Chat(folder)
    return Served(name, folder, start(origin.files), chat, origin.adapter, prompter)
