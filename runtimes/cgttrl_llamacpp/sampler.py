"""A GGUF file behind the sampler's half of the runtime seam."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.engine.architecture import kv_values_per_token
from cgttrl.engine.memory import total_memory
from cgttrl.engine.sampling import CacheSize, Capacity, sample
from cgttrl.engine.threads import thread_count
from cgttrl.gguf_files.container import read_gguf, write_gguf
from cgttrl.gguf_files.layout import Layout
from cgttrl.gguf_files.unpacking import main_encoding
from cgttrl.objective import Tokens
from cgttrl.runtime import Completion, OnTokens, Prompt, Sampling, ignore
from cgttrl_llamacpp.decoding import LlamaDecoding
from cgttrl_llamacpp.native import BATCH, Context, Input, Lora, Model

# All rows share one cache. Flash attention skips the cells of other rows, and the plain kind pays for every cell.
_ROWS, _ROWS_WITHOUT_FLASH = 32, 8
_CELL_STEP = 1024  # caches grow by this much, so that one serves many questions


class LlamaSampler:
    def __init__(self, path: Path, device: str, *, exact: bool = False) -> None:
        """`exact` keeps attention in float32, which rules out the flash kind."""
        contents = read_gguf(path)
        self.description = f"llamacpp, {device}, {main_encoding(contents).name}"
        self._layout = Layout.of(contents.metadata)
        self.layer_shapes = self._layout.layer_shapes(contents.tensors)
        self._model, self._exact = Model(path, on_gpu=device == "gpu"), exact
        self._lora: Lora | None = None
        self._context: Context | None = None

        values = kv_values_per_token(self.layer_shapes)
        cells = total_memory() // 8 // (values * (4 if exact else 2))  # the cache stays while the learner works
        self.capacity = Capacity(cached_tokens=cells, rows=_ROWS_WITHOUT_FLASH if exact else _ROWS, prompt_tokens=BATCH)

    def set_adapter(self, adapter: Adapter | None) -> None:
        if adapter:
            adapter.check_matches(self.layer_shapes)
        if not adapter or adapter.is_idle():
            self.load_adapter(None)
            return
        with TemporaryDirectory(prefix="cgttrl-") as private:  # llama.cpp takes adapters only as files
            write_gguf(path := Path(private) / "adapter.gguf", self._layout.adapter_contents(adapter))
            self.load_adapter(path)

    def load_adapter(self, path: Path | None) -> None:
        """The context goes with the old adapter, so nothing that was computed under that one can be reused."""
        self._lora, self._context = Lora(self._model, path) if path else None, None

    def sample(
        self, prompts: Sequence[Prompt], sampling: Sampling, on_tokens: OnTokens = ignore
    ) -> list[list[Completion]]:
        return sample(partial(self._start, sampling.temperature), self.capacity, prompts, sampling, on_tokens)

    def score(self, prompt: Tokens, response: Tokens) -> np.ndarray:
        """The log-probability of each token of the response."""
        inputs = [Input(0, position, token) for position, token in enumerate([*prompt, *response][:-1])]
        context, first = self._context_with(len(inputs), _ROWS), len(prompt) - 1
        context.clear()
        context.read(inputs[:first])
        logprobs = []
        for done in range(0, len(response), _ROWS):
            logits = context.logits(inputs[first + done : first + done + _ROWS])
            for row, token in zip(logits, response[done : done + _ROWS], strict=True):
                logprobs.append(row[token] - row.max() - np.log(np.exp(row - row.max()).sum()))
        return np.array(logprobs, np.float32)

    def _start(self, temperature: float, size: CacheSize) -> LlamaDecoding:
        rows = min(self.capacity.rows, size.places * size.samples)
        context = self._context_with(size.places * size.prompt_tokens + rows * size.new_tokens, size.places + rows)
        return LlamaDecoding(context, size.places, temperature)

    def _context_with(self, cells: int, sequences: int) -> Context:
        """The last one, if it is large enough. Attention stops at the last cell in use, so spare ones cost no time."""
        if not (self._context and self._context.cells >= cells and self._context.sequences >= sequences):
            self._context = None  # free it first
            cells += -cells % _CELL_STEP
            self._context = Context(self._model, self._lora, cells, sequences, thread_count(), exact=self._exact)
        return self._context
