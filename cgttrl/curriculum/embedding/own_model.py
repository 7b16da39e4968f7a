"""The paper's embedding: the model's last state, after the text and a sentence that names its kind."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer

from cgttrl.chat import Chat, load_tokenizer
from cgttrl.curriculum.embedding import OwnModel
from cgttrl.curriculum.task import Kind
from cgttrl.errors import InputError
from cgttrl.runtime import Embedder, Heartbeat

MAX_TOKENS = 2048
_ENDINGS: dict[Kind, str] = {
    "math": "This is a mathematics problem.",
    "gym": "This is a mathematics problem.",  # a sentence of its own would set these apart from every target
    "code": "This is a programming problem.",
    "verifier": "This is a general reasoning problem.",
}


class OwnEncoder:
    def __init__(self, model: OwnModel) -> None:
        self.identity = ["model", model.files.revision]
        self._model = model

    def encode(self, texts: Sequence[tuple[str, Kind]], heartbeat: Heartbeat) -> np.ndarray:
        runtime = self._model.runtime()
        if not isinstance(runtime, Embedder):
            raise InputError("This runtime cannot embed. Use the torch runtime, or another embedding, such as tfidf.")
        return runtime.embed([self._tokens(text, kind) for text, kind in texts], heartbeat)

    def _tokens(self, text: str, kind: Kind) -> list[int]:
        ending = self._tokenizer.encode(f"\n\n{_ENDINGS[kind]}", add_special_tokens=False).ids
        return self._tokenizer.encode(text).ids[: self._limit - len(ending)] + ending

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(self._model.files.folder)

    @cached_property
    def _limit(self) -> int:
        return min(MAX_TOKENS, Chat(self._model.files.folder).context_length)
