"""Every call into llama.cpp. Its memory is freed with the objects here, and its failures are raised."""

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp as llama
import numpy as np

from cgttrl.errors import InputError

BATCH = 256  # tokens read at once; more are no faster, and take more memory
_LOG_ERROR = 4  # in ggml.h; llama-cpp-python's own table of the levels is out of date
_errors: deque[str] = deque(maxlen=8)


@llama.llama_log_callback
def _keep_errors(level: int, text: bytes, _: object) -> None:
    if level == _LOG_ERROR:
        _errors.append(text.decode(errors="replace").strip())


def _reason() -> str:
    """The first error since the last look is the cause, and the rest are its echoes."""
    reason = _errors[0] if _errors else "it gave no reason"
    _errors.clear()
    return reason


@cache
def _start() -> None:
    llama.llama_log_set(_keep_errors, None)
    llama.llama_backend_init()


def has_gpu() -> bool:
    _start()
    return llama.llama_supports_gpu_offload()


def _free_with(owner: object, free: Callable[[Any], None], pointer: Any, *parents: object) -> None:
    """The parents are held until then, since llama.cpp reads them as it frees."""
    weakref.finalize(owner, lambda *_: free(pointer), parents)


class Model:
    def __init__(self, path: Path, *, on_gpu: bool) -> None:
        _start()
        self.on_gpu, options = on_gpu, llama.llama_model_default_params()
        options.n_gpu_layers = -1 if on_gpu else 0
        self.pointer = llama.llama_model_load_from_file(os.fsencode(path), options)
        if not self.pointer:
            raise InputError(f"llama.cpp cannot load {path} ({_reason()}). Fetch it again, or choose another model.")
        _free_with(self, llama.llama_model_free, self.pointer)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.pointer))


class Lora:
    """It is read whole, so its file may go."""

    def __init__(self, model: Model, path: Path) -> None:
        self.pointer = llama.llama_adapter_lora_init(model.pointer, os.fsencode(path))
        if not self.pointer:
            raise InputError(f"llama.cpp cannot load the adapter {path} ({_reason()}). Use it with its own model.")
        _free_with(self, llama.llama_adapter_lora_free, self.pointer, model)


class Input(NamedTuple):
    sequence: int
    position: int
    token: int


class Context:
    """A model under one adapter, with a cache whose cells may each belong to several sequences."""

    def __init__(
        self, model: Model, lora: Lora | None, cells: int, sequences: int, threads: int, *, exact: bool
    ) -> None:
        """`cells` is the tokens of all sequences together. `sequences` is also the most rows of logits at once."""
        self.cells, self.sequences, self._vocabulary = cells, sequences, model.vocabulary
        options = llama.llama_context_default_params()
        options.n_ctx, options.kv_unified = cells, True
        options.n_seq_max = options.n_outputs_max = sequences
        options.n_batch = options.n_ubatch = BATCH
        options.n_threads = options.n_threads_batch = threads
        if exact:  # flash attention would round the cache to float16 again
            options.type_k = options.type_v = llama.GGML_TYPE_F32
            options.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        options.offload_kqv = options.op_offload = model.on_gpu
        self._pointer = llama.llama_init_from_model(model.pointer, options)
        if not self._pointer:
            raise InputError(
                f"llama.cpp cannot make a cache of {cells} tokens ({_reason()}). Lower --max-tokens, or "
                "choose a smaller model."
            )
        self._batch, self._memory = llama.llama_batch_ext_init(self._pointer), llama.llama_get_memory(self._pointer)
        _free_with(self, _free_context, (self._pointer, self._batch), model, lora)
        if lora:
            adapters, scales = (llama.llama_adapter_lora_p_ctypes * 1)(lora.pointer), (ctypes.c_float * 1)(1.0)
            if llama.llama_set_adapters_lora(self._pointer, adapters, 1, scales):
                raise RuntimeError(f"llama.cpp cannot apply the adapter ({_reason()})")

    def read(self, inputs: list[Input]) -> None:
        for first in range(0, len(inputs), BATCH):
            self._process(inputs[first : first + BATCH], logits=False)

    def logits(self, inputs: list[Input]) -> np.ndarray:
        """Read the inputs. The result, (inputs, vocabulary), is llama.cpp's own memory, good until the next call."""
        self._process(inputs, logits=True)
        return np.ctypeslib.as_array(llama.llama_get_logits(self._pointer), (len(inputs), self._vocabulary))

    def share(self, source: int, sequence: int) -> None:
        """Begin a sequence with another's cells. Nothing is copied."""
        llama.llama_memory_seq_cp(self._memory, source, sequence, -1, -1)

    def forget(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def clear(self) -> None:
        llama.llama_memory_clear(self._memory, False)

    def _process(self, inputs: Iterable[Input], *, logits: bool) -> None:
        llama.llama_batch_ext_clear(self._batch)
        for sequence, position, token in inputs:
            if (index := llama.llama_batch_ext_add_token(self._batch, sequence, token)) < 0:
                raise RuntimeError(f"llama.cpp refused token {token} of sequence {sequence} (status {index})")
            llama.llama_batch_ext_set_pos(self._batch, index, ctypes.byref(llama.llama_pos(position)))
            llama.llama_batch_ext_set_output_logits(self._batch, index, logits)
        if status := llama.llama_process(self._pointer, llama.LLAMA_PROCESS_TYPE_DECODE, self._batch):
            raise RuntimeError(f"llama.cpp failed to decode (status {status}: {_reason()})")


def _free_context(pointers: tuple[Any, Any]) -> None:
    context, batch = pointers
    llama.llama_batch_ext_free(batch)
    llama.llama_free(context)
