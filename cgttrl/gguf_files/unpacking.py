"""From a GGUF file to a model's folder, which every runtime and learner can read."""

import json
import math
import os
import struct
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tokenizers import Tokenizer, processors

from cgttrl.engine.conversions import filled_once
from cgttrl.errors import InputError
from cgttrl.gguf_files.container import Contents, Encoding, Metadata, read_gguf
from cgttrl.gguf_files.hyperparameters import FAMILIES, ROPE_DIVISORS, rebuild_config
from cgttrl.gguf_files.layout import Layout
from cgttrl.gguf_files.vocabulary import rebuild_tokenizer
from cgttrl.model_files import GGUF_SOURCE
from cgttrl.storage import cache_folder, digest

# Many files name one end token and leave llama.cpp to know the rest by sight.
_USUAL_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>")
_EXACT_TYPES = {Encoding.F32: np.float32, Encoding.F16: np.float16}
_SAFETENSORS_NAMES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"}


def unpack_small_files(path: Path, revision: str) -> Path:
    """The cached folder with the file's configuration, tokenizer and template."""
    key = digest([revision, os.fsencode(path).hex()])[:16]
    return filled_once(cache_folder() / "models" / f"{key}-unpacked-v1", partial(_write_small_files, path))


def unpack_weights(model: Contents, file: Path) -> None:
    """Write `file` as safetensors, one block of rows at a time. It is whole or absent, however the process ends."""
    kind, tensors = _weight_type(model), Layout.of(model.metadata).from_gguf(model.tensors)
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + math.prod(tensor.shape) * kind.itemsize
        header[name] = {"dtype": _SAFETENSORS_NAMES[kind.name], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    unfinished = Path(f"{file}.partial")
    with FileLock(f"{file.parent}.lock"):
        if file.exists():
            return
        try:
            with unfinished.open("wb") as out:
                out.write(struct.pack("<Q", len(text)) + text)
                out.writelines(block.astype(kind).tobytes() for tensor in tensors.values() for block in tensor.blocks())
            unfinished.replace(file)
        finally:
            unfinished.unlink(missing_ok=True)


def parameter_count(model: Contents) -> int:
    return sum(math.prod(tensor.shape) for tensor in model.tensors.values())


def main_encoding(model: Contents) -> Encoding:
    """That of most of the layers' weights."""
    matrices = (t for name, t in model.tensors.items() if name.startswith("blk.") and len(t.shape) == 2)
    return Counter(tensor.encoding for tensor in matrices).most_common(1)[0][0]


def _weight_type(model: Contents) -> np.dtype:
    """bfloat16 rounds by less than any quantisation has, and is what the learners hold most cheaply."""
    from ml_dtypes import bfloat16  # slow to import, and sampling does without

    return np.dtype(_EXACT_TYPES.get(main_encoding(model), bfloat16))


def _write_small_files(path: Path, folder: Path) -> None:
    model = read_gguf(path)
    try:
        _check_supported(path, model)
        config = rebuild_config(model) | {"dtype": _weight_type(model).name}
        tokenizer = rebuild_tokenizer(model.metadata)
        ids, options = _markers(model.metadata, tokenizer)
        template = model.metadata.get("tokenizer.chat_template")
        if options["add_bos_token"]:  # prompts are encoded as they are rendered, so the template must add it
            bos = options["bos_token"]
            tokenizer.post_processor = processors.TemplateProcessing(
                single=["bos", "$A"], special_tokens=[{"id": "bos", "ids": [ids["bos_token_id"]], "tokens": [bos]}]
            )
            if template and "bos_token" not in template and bos not in template:
                template = "{{ bos_token }}" + template
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The metadata of {path} is incomplete or damaged ({error!r}). Fetch it again.") from error

    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    for name, values in {"config": config | ids, "generation_config": ids, "tokenizer_config": options}.items():
        (folder / f"{name}.json").write_text(json.dumps(values, indent=2))
    if template:
        (folder / "chat_template.jinja").write_bytes(template.encode(errors="replace"))
    (folder / GGUF_SOURCE).write_bytes(os.fsencode(path))


def _check_supported(path: Path, model: Contents) -> None:
    metadata = model.metadata
    if metadata.get("split.count", 1) > 1:
        raise InputError(f"{path} is one part of a split model. Join the parts with llama-gguf-split --merge.")
    if (kind := metadata.get("general.type", "model")) != "model":
        raise InputError(f"{path} holds no model; its type is {kind}. Name the model's own GGUF file.")
    remedy = "Name the model's hub name or folder instead."
    if (family := metadata["general.architecture"]) not in FAMILIES:
        raise InputError(f"{path} is a {family} model, and only {', '.join(FAMILIES)} files can be read. {remedy}")
    if unknown := model.tensors.keys() - Layout.of(metadata).names.values() - {ROPE_DIVISORS}:
        raise InputError(f"{path} has tensors that a plain {family} model lacks, such as {min(unknown)}. {remedy}")


def _markers(metadata: Metadata, tokenizer: Tokenizer) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ids of the start and end tokens, as `config.json` has them, and the tokenizer's options."""
    sentencepiece = metadata["tokenizer.ggml.model"] == "llama"
    ids = {"bos": 1, "eos": 2} if sentencepiece else {}
    for role in ("bos", "eos", "eot", "eom"):
        if (index := metadata.get(f"tokenizer.ggml.{role}_token_id")) is not None:
            ids[role] = int(index)
    ends = {index for role, index in ids.items() if role != "bos"}
    if (listed := metadata.get("tokenizer.ggml.eos_token_ids")) is not None:
        ends |= set(map(int, listed))
    else:
        ends |= {index for index, t in tokenizer.get_added_tokens_decoder().items() if t.content in _USUAL_ENDS}

    adds_bos_unasked = sentencepiece or tokenizer.model.ignore_merges
    options: dict[str, Any] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "add_bos_token": "bos" in ids and bool(metadata.get("tokenizer.ggml.add_bos_token", adds_bos_unasked)),
    }
    options |= {f"{role}_token": metadata["tokenizer.ggml.tokens"][ids[role]] for role in ("bos", "eos") if role in ids}
    return {"bos_token_id": ids.get("bos"), "eos_token_id": sorted(ends)}, options
