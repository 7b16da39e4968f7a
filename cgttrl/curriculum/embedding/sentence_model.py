"""A sentence-embedding model in the layout of sentence-transformers, run by transformers alone."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cgttrl.chat import load_tokenizer
from cgttrl.curriculum.embedding.own_model import MAX_TOKENS
from cgttrl.curriculum.task import Kind
from cgttrl.errors import InputError
from cgttrl.hub import hub_access
from cgttrl.model_files import ModelFiles, locate_model, read_json
from cgttrl.runtime import Heartbeat

_TEXTS_AT_ONCE = 8
_POOLINGS = {  # from one text's (tokens, width) states, by the names of older and newer configurations
    ("pooling_mode_cls_token", "cls"): lambda states: states[0],
    ("pooling_mode_max_tokens", "max"): lambda states: states.max(axis=0),
    ("pooling_mode_mean_tokens", "mean"): lambda states: states.mean(axis=0),
    ("pooling_mode_lasttoken", "lasttoken"): lambda states: states[-1],
}


class SentenceEncoder:
    def __init__(self, name: str) -> None:
        if "/" not in name and not Path(name).is_dir():
            raise InputError(
                f"There is no embedding named {name!r}. Use tfidf, model, or a sentence-embedding model's "
                "folder or hub name, such as sentence-transformers/all-MiniLM-L6-v2."
            )
        self._files = locate_model(name)
        try:
            self._pooling = _pooling(self._files)
            self._options = dict(_settings(self._files, "sentence_bert_config.json"))
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"The settings of {name} are damaged ({error!r}). Fetch the model again.") from error
        self.identity = ["sentence", self._files.revision, self._pooling, self._options]

    def encode(self, texts: Sequence[tuple[str, Kind]], heartbeat: Heartbeat) -> np.ndarray:
        import torch

        from cgttrl.pretrained import restrained

        lower = self._options.get("do_lower_case")
        tokens = [self._tokenizer.encode(text.lower() if lower else text).ids or [0] for text, _ in texts]
        by_length = sorted(range(len(tokens)), key=lambda row: len(tokens[row]))  # so that little is padding
        vectors = {}
        for start in range(0, len(tokens), _TEXTS_AT_ONCE):
            heartbeat()
            rows = by_length[start : start + _TEXTS_AT_ONCE]
            ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(tokens[row]) for row in rows], True, -1)
            with torch.inference_mode(), restrained():
                states = self._model(input_ids=ids.clamp(min=0), attention_mask=(ids >= 0).long()).last_hidden_state
            for row, padded in zip(rows, states.numpy(), strict=True):
                vectors[row] = _POOLINGS[self._pooling](padded[: len(tokens[row])])
        return np.stack([vectors[row] for row in range(len(tokens))])

    @cached_property
    def _tokenizer(self) -> Any:
        limits = [
            self._options.get("max_seq_length"),
            read_json(self._files.folder / "tokenizer_config.json").get("model_max_length"),
            read_json(self._files.folder / "config.json").get("max_position_embeddings"),
            MAX_TOKENS,
        ]
        tokenizer = load_tokenizer(self._files.folder)
        tokenizer.enable_truncation(int(min(filter(None, limits))))
        return tokenizer

    @cached_property
    def _model(self) -> Any:
        import torch
        from transformers import AutoModel

        from cgttrl.pretrained import load_pretrained

        self._files.fetch_weights()
        folder, device = self._files.folder, torch.device("cpu")
        return load_pretrained(AutoModel, "an embedding model", folder, torch.float32, device)[0]


def _pooling(files: ModelFiles) -> tuple[str, str]:
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in _settings(files, "modules.json")}
    if "Pooling" not in modules:
        raise InputError(f"{files.name} is not a sentence-embedding model: no modules.json names its pooling.")
    config = _settings(files, f"{modules['Pooling']}/config.json")
    modes = [name for name, value in config.items() if name.startswith("pooling_mode_") and value]
    modes = modes or [config.get("pooling_mode")]
    known = [names for names in _POOLINGS if modes[0] in names]
    if len(modes) > 1 or not known or set(modules) - {"Transformer", "Pooling", "Normalize"}:
        raise InputError(
            f"{files.name} needs {', '.join(map(str, [*modules, *modes]))}. "
            "Choose a model that only pools, by the mean, the maximum, or the first or last token."
        )
    return known[0]


def _settings(files: ModelFiles, name: str) -> Any:
    """One of the model's JSON files, fetched if need be; nothing if it has no such file."""
    path = files.folder / name
    if files.folder != Path(files.name) and not path.exists():
        from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

        if try_to_load_from_cache(files.name, name, revision=files.revision) is not _CACHED_NO_EXIST:
            with hub_access("model", files.name), suppress(errors.RemoteEntryNotFoundError):
                hf_hub_download(files.name, name, revision=files.revision)
    return json.loads(path.read_bytes()) if path.exists() else {}
