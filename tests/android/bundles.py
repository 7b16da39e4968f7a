"""A tiny bundle whose model learns: its few tokens make short responses that often agree."""

import json
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import cgttrl
from cgttrl.conformance.tiny import WORDS, active_adapter, tiny_model
from core.runs import POOL, QUESTIONS, SETTINGS

# Any one answer of five is then enough to learn from, and a step's 20 samples are drawn in two pieces.
EAGER = SETTINGS | {"votes": 5, "train_on_ties": True, "step_size": 4, "rank": 4}


def exported(model, folder):
    """From a run that is given an adapter, in place of training for one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CGTTRL_HOME", str(folder / "home"))
        patch.setattr("cgttrl.exporting.reference_runtime", lambda _: ("onnx", "auto"))  # quicker to start than torch
        loaded = cgttrl.load(model, pool=POOL, runtime="onnx")
        loaded.adapt(QUESTIONS, out=folder / "run", budget=1e-3, **EAGER)
        active_adapter(loaded.runtime.layer_shapes).save(folder / "run" / "adapter", loaded.files.name)
        return cgttrl.export(folder / "run", "android", folder / "bundle").folder


@cache
def tiny_bundle():
    source = tiny_model("qwen2")  # its greedy responses end, as the guard requires
    folder = Path(mkdtemp(dir=source))  # which is removed with it
    model = folder / "model"
    model.mkdir()
    for name in ("config.json", "model.safetensors", "chat_template.jinja"):
        shutil.copy(source / name, model)
    markers = WORDS[:10]
    tokens = [*markers, *(f"Ġ{word}" for word in WORDS[10:])]  # whole words, each after its space
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(markers)
    tokenizer.save(str(model / "tokenizer.json"))
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))
    return exported(model, folder)
