"""Vectors of float32 for numba kernels, which LLVM maps onto whatever registers the processor has.

Kernels address memory by pointer and element offset. A uint16 element is a bfloat16, which numba has no type for.
The functions here exist only inside compiled code.
"""

import operator
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from cgttrl_torch.fast.cpu.emit import (
    FLOATS,
    I32,
    INTS,
    LANES,
    Pointer,
    broadcast,
    emit_fma,
    instruction,
    lanes_of,
    shuffle,
    to_bfloat,
    vector,
)

inline = numba.njit(forceinline=True, error_model="numpy")
routine = numba.njit(error_model="numpy")
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., None]) -> Any:
    """Compile on first use, to run on all threads, and keep the result on disk.

    A kernel's own body must not assign through a pointer: the parallel pass takes that for dead code, and drops it.
    """
    # numba notices edits to a kernel's own file only, not to the files that it calls into.
    function.__qualname__ += f"_{_SOURCES:x}"
    return numba.njit(parallel=True, nogil=True, cache=True, error_model="numpy")(function)


def _max(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(combine: Callable[..., ir.Value], builder: Any, value: ir.Value) -> ir.Value:
    while (half := value.type.count // 2) > 0:
        value = combine(builder, *(shuffle(builder, value, value, range(s, s + half)) for s in (0, half)))
    return builder.extract_element(value, I32(0))


_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in a float's low bits

splat = instruction(vector, types.float32)(broadcast)
fma = instruction(vector, vector, vector, vector)(emit_fma)
maximum = instruction(vector, vector, vector)(_max)
total = instruction(types.float32, vector)(partial(_fold, ir.IRBuilder.fadd))
highest = instruction(types.float32, vector)(partial(_fold, _max))


def _overload_operator(operation: Any, emit: Callable[..., Any]) -> None:
    apply = instruction(vector, vector, vector)(emit)
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None)


_overload_operator(operator.add, ir.IRBuilder.fadd)
_overload_operator(operator.sub, ir.IRBuilder.fsub)
_overload_operator(operator.mul, ir.IRBuilder.fmul)
_overload_operator(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic
def at(_: Any, source: Any, offset: Any) -> Any:
    """A pointer `offset` elements into a contiguous array, or beyond another pointer. It keeps nothing alive."""

    def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
        is_array = isinstance(source, types.Array)
        start = context.make_array(source)(context, builder, values[0]).data if is_array else values[0]
        return builder.gep(start, [values[1]])

    return types.CPointer(source.dtype)(source, types.intp), generate


@instruction(vector, None, types.intp)
def load(builder: Any, pointer: Pointer, offset: ir.Value) -> ir.Value:
    if pointer.element == types.float32:
        return builder.load(pointer.to(builder, offset, FLOATS), align=4)
    halves = builder.load(pointer.to(builder, offset, lanes_of(ir.IntType(16))), align=2)
    return builder.bitcast(builder.shl(builder.zext(halves, INTS), INTS(16)), FLOATS)


@instruction(vector, vector)
def swap_halves(builder: Any, x: ir.Value) -> ir.Value:
    return shuffle(builder, x, x, (lane ^ LANES // 2 for lane in range(LANES)))


@instruction(types.void, None, types.intp, vector)
def store(builder: Any, pointer: Pointer, offset: ir.Value, value: ir.Value) -> None:
    """Rounds to the nearest bfloat16, or to the nearest whole number, which must be in range."""
    if pointer.element == types.uint16:
        value = to_bfloat(builder, value)
    elif pointer.element != types.float32:
        bits = builder.bitcast(builder.fadd(value, FLOATS(_ROUNDER)), INTS)
        value = builder.trunc(bits, lanes_of(ir.IntType(pointer.element.bitwidth)))
    builder.store(value, pointer.to(builder, offset, value.type), align=1)


@instruction(vector, vector)
def exp(builder: Any, x: ir.Value) -> ir.Value:
    """As 2^n times a series, to a few parts in ten million. It is exactly 0 from -88 down."""
    power = _max(builder, FLOATS(-127.0), builder.fmul(x, FLOATS(1.4426950408889634)))
    power = builder.select(builder.fcmp_ordered("<", FLOATS(127.0), power), FLOATS(127.0), power)
    shifted = builder.fadd(power, FLOATS(_ROUNDER + 127))  # 127 is the exponent's bias
    fraction = builder.fsub(power, builder.fsub(shifted, FLOATS(_ROUNDER + 127)))
    series = FLOATS(_EXP2_SERIES[-1])
    for coefficient in reversed(_EXP2_SERIES[:-1]):
        series = emit_fma(builder, series, fraction, FLOATS(coefficient))
    return builder.fmul(series, builder.bitcast(builder.shl(builder.bitcast(shifted, INTS), INTS(23)), FLOATS))


_EXP2_SERIES = np.polynomial.Chebyshev.interpolate(np.exp2, 5, (-0.5, 0.5)).convert(kind=np.polynomial.Polynomial).coef


@instruction(vector, vector)
def hadamard(builder: Any, x: ir.Value) -> ir.Value:
    """The Walsh-Hadamard transform across the lanes, which lengthens a vector by sqrt(LANES)."""
    for bit in range(LANES.bit_length() - 1):
        signs = FLOATS([-1.0 if lane >> bit & 1 else 1.0 for lane in range(LANES)])
        x = emit_fma(builder, x, signs, shuffle(builder, x, x, (lane ^ 1 << bit for lane in range(LANES))))
    return x
