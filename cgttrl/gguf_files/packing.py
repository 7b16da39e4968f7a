"""From a model's folder to the contents of a GGUF file."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGML_QUANT_VERSION, LlamaFileType

from cgttrl.adapter import Adapter
from cgttrl.chat import Chat, load_tokenizer, template_source
from cgttrl.engine.architecture import require_architecture
from cgttrl.engine.weights import Weights
from cgttrl.gguf_files.container import Contents, Encoding, Metadata, Tensor, read_gguf, row_blocks
from cgttrl.gguf_files.hyperparameters import describe_model
from cgttrl.gguf_files.layout import Layout
from cgttrl.gguf_files.vocabulary import describe_tokenizer
from cgttrl.model_files import gguf_source, read_json

_FILE_TYPES = {
    Encoding.F32: LlamaFileType.ALL_F32,
    Encoding.F16: LlamaFileType.MOSTLY_F16,
    Encoding.Q8_0: LlamaFileType.MOSTLY_Q8_0,
    Encoding.Q4_0: LlamaFileType.MOSTLY_Q4_0,
}


def model_contents(folder: Path, *, reads_text: bool = True) -> Contents:
    """A file that only ever gets token ids needs no tokenizer, so any will do. The weights are not read yet."""
    if source := gguf_source(folder):
        return read_gguf(source)
    shape = require_architecture(folder, "llama.cpp")
    described = describe_model(shape, read_json(folder / "config.json"))
    text = _describe_text(folder, shape.vocabulary) if reads_text else {"tokenizer.ggml.model": "none"}

    weights = Weights(folder)
    weights.require("model.embed_tokens.weight", shape.vocabulary, shape.width)
    for layer, layer_shape in shape.layer_shapes.items():
        weights.require(f"{layer}.weight", *layer_shape)
    tensors = {name: Tensor(size, partial(_blocks, weights, name)) for name, size in weights.shapes.items()}
    if shape.tied_head:
        tensors.pop("lm_head.weight", None)
    else:  # without it, llama.cpp would tie the head in silence
        weights.require("lm_head.weight", shape.vocabulary, shape.width)
    return Contents(described.metadata | text, {**described.tensors, **Layout.of(described.metadata).to_gguf(tensors)})


def encoded(model: Contents, encoding: Encoding) -> Contents:
    """Vectors stay exact, and at 4 bits the embeddings and the head keep 8, since every logit comes from them."""

    def choose(name: str, tensor: Tensor) -> Encoding:
        if len(tensor.shape) == 1:
            return Encoding.F32
        if tensor.shape[-1] % GGML_QUANT_SIZES[encoding][0]:
            return Encoding.F16
        return Encoding.Q8_0 if encoding == Encoding.Q4_0 and not name.startswith("blk.") else encoding

    labels = {"general.file_type": int(_FILE_TYPES[encoding]), "general.quantization_version": GGML_QUANT_VERSION}
    tensors = {name: replace(tensor, encoding=choose(name, tensor)) for name, tensor in model.tensors.items()}
    return Contents(model.metadata | labels, tensors)


def merged(model: Contents, adapter: Adapter) -> Contents:
    """For storing in float16. Rounding to the nearest would take small changes back, so each is rounded by lot."""
    random = np.random.default_rng(0)

    def add(a: np.ndarray, b: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return rounded_by_lot(weight + adapter.scale * b @ a, random)

    factors = Layout.of(model.metadata).factors(adapter)
    changed = {name: model.tensors[name].changed(partial(add, a, b)) for name, (a, b) in factors.items()}
    return Contents(model.metadata, {**model.tensors, **changed})


def rounded_by_lot(values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """To either neighbour in float16, so as to be right on average."""
    step = np.ldexp(np.float32(1), np.maximum(np.frexp(values)[1] - 11, -24))  # 11 bits, and no finer than 2^-24
    steps = values / step
    below = np.floor(steps)
    return (below + (random.random(values.shape, np.float32) < steps - below)) * step


def _blocks(weights: Weights, name: str) -> Iterator[np.ndarray]:
    return row_blocks(weights.read(name))


def _describe_text(folder: Path, size: int) -> Metadata:
    """The tokenizer, the template and the marker tokens, such that llama.cpp makes the prompts that `Chat` makes."""
    chat, tokenizer = Chat(folder), load_tokenizer(folder)
    options = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
    metadata = describe_tokenizer(tokenizer, size) | {"tokenizer.chat_template": template_source(folder, options)}

    ids = {}
    for theirs, ours in {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}.items():
        token = options.get(f"{ours}_token") or ""
        if (index := tokenizer.token_to_id(token["content"] if isinstance(token, dict) else token)) is not None:
            ids[theirs] = index
    # llama.cpp has room for three end tokens, and knows the usual others by sight. Ollama reads the whole list.
    ends = sorted(chat.end_ids, key=lambda end: (end != ids.get("eos"), end))
    ids |= dict(zip(("eos", "eot", "eom"), ends, strict=False))
    first_of_prompt = chat.encode([{"role": "user", "content": "?"}])[:1]
    values: Metadata = {f"{role}_token_id": index for role, index in ids.items()}
    values["eos_token_ids"] = np.array(ends, np.int32)
    values["add_bos_token"] = tokenizer.encode("").ids[:1] == first_of_prompt == [ids.get("bos")]
    return metadata | {f"tokenizer.ggml.{key}": value for key, value in values.items()}
