"""The decoder's operations, on the kernels of this package."""

from collections.abc import Callable, Sequence

import numba
import torch
from torch import Tensor

from cgttrl.engine.architecture import Architecture
from cgttrl.engine.sampling import CacheSize
from cgttrl_torch.fast.backend import Backend, Cache, Matrix, Tape, Thrift
from cgttrl_torch.fast.cpu import logits, low_rank, rowwise
from cgttrl_torch.fast.cpu.attention import Attention
from cgttrl_torch.fast.cpu.cache import PagedCache
from cgttrl_torch.fast.cpu.emit import FEATURES
from cgttrl_torch.fast.cpu.int8_matrix import Int8Matrix
from cgttrl_torch.fast.cpu.int16_matrix import Int16Matrix
from cgttrl_torch.fast.cpu.pages import block_tokens, pages_for, plan_sequences
from cgttrl_torch.fast.cpu.products import PANEL, TILE_ROWS
from cgttrl_torch.fast.cpu.tape import StackTape
from cgttrl_torch.fast.cpu.woven_matrix import WovenMatrix
from cgttrl_torch.hardware import dtype_name, has_bfloat16

_CPU = torch.device("cpu")


def _multiplies_bfloat16() -> bool:
    return has_bfloat16(_CPU) and "+avx512bf16" in FEATURES


class CpuBackend(Backend):
    choose_tokens = staticmethod(logits.choose_tokens)
    score_tokens = staticmethod(logits.score_tokens)
    project = staticmethod(low_rank.project)
    correlate = staticmethod(low_rank.correlate)

    def __init__(self, architecture: Architecture, dtype: torch.dtype) -> None:
        self.quantised, self._precision = dtype == torch.int8, dtype
        self._tape = StackTape()
        between_matrices = torch.bfloat16 if self.quantised and _multiplies_bfloat16() else torch.float32
        super().__init__(architecture, _CPU, dtype if dtype.is_floating_point else between_matrices)
        self.cheap_rows = TILE_ROWS * (3 if dtype in (torch.bfloat16, torch.int8) else 1)
        self.begin_work()
        self.description = f"cpu kernels, {dtype_name(dtype)}"

    @staticmethod
    def supports(model: Architecture, dtype: torch.dtype) -> bool:
        whole_panels = all(size % PANEL == 0 for size in (model.width, model.mlp_width, model.vocabulary))
        multiplies = {torch.bfloat16: _multiplies_bfloat16(), torch.int16: "+avx2" in FEATURES}.get(dtype, True)
        return whole_panels and model.head_width in (64, 128, 256) and multiplies

    def in_floating_point(self) -> Backend:
        return self if self._precision.is_floating_point else CpuBackend(self.architecture, self.dtype)

    def begin_work(self) -> None:
        """Give numba torch's number of threads, which starting numba resets where the two share an OpenMP pool."""
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        torch.set_num_threads(threads)

    def matrix(self, read: Callable[[], list[Tensor]]) -> Matrix:
        def parts() -> list[Tensor]:
            # bfloat16 weights stay so under float32 activations: the kernels widen them, exactly, as they read them.
            return [part if part.dtype == torch.bfloat16 else part.to(self.dtype) for part in read()]

        if self.quantised:
            return Int8Matrix(lambda: torch.cat(parts()))
        return Int16Matrix.of(parts()) if self._precision == torch.int16 else WovenMatrix.of(parts())

    def normalize(self, hidden: Tensor) -> Tensor:
        return rowwise.Normalize.apply(hidden, self.architecture.norm_eps, self.dtype)

    def rotate(self, qkv: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
        return rowwise.Rotate.apply(qkv, cos, sin, self.architecture.heads * self.architecture.head_width)

    def gate(self, gate_and_up: Tensor) -> Tensor:
        return rowwise.Gate.apply(gate_and_up)

    def packed_attention(self, prefix: int, lengths: Sequence[int]) -> Callable[[Tensor, Tensor], Tensor]:
        pages = range(pages_for(prefix + sum(lengths)))
        plan = plan_sequences(pages, prefix, lengths, block_tokens(self.architecture))
        return Attention(self.architecture, self.dtype, plan)

    def repeats_layers(self, tokens: int, thrift: Thrift) -> bool:
        return False  # the kernels keep little, and a processor is shorter of time than of memory

    def tape(self) -> Tape:
        return self._tape

    def cache(self, size: CacheSize) -> Cache:
        self._tape = StackTape()  # the old one's memory served a whole run of updates, and now makes room
        return PagedCache(self.architecture, self.dtype, size)
