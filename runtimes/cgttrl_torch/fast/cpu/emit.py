"""Defining numba functions by the LLVM instructions that they emit."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

FEATURES = (numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()).split(",")
# Four registers with AVX-512, and two with AVX2: five such vectors of sums then leave room for their operands.
LANES = 64 if "+avx512f" in FEATURES else 16


class _Vector(types.Type):
    pass


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


def lanes_of(element: ir.Type, count: int = LANES) -> ir.VectorType:
    return ir.VectorType(element, count)


vector = _Vector("vector")
I32, BF16 = ir.IntType(32), _BFloat()
FLOATS, INTS = lanes_of(ir.FloatType()), lanes_of(I32)
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def instruction(returns: Any, *takes: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba function of `emit(builder, *values)`. A None in `takes` is a pointer to any element."""

    def define(emit: Callable[..., Any]) -> Any:
        @intrinsic
        def call(_: Any, given: Any) -> Any:
            def generate(context: Any, builder: Any, __: Any, values: Any) -> Any:
                triples = zip(cgutils.unpack_tuple(builder, values[0]), given, takes, strict=True)
                cast = [context.cast(builder, v, has, want) if want else Pointer(v, has) for v, has, want in triples]
                return emit(builder, *cast) or context.get_dummy_value()

            return returns(given), generate

        return numba.njit(forceinline=True)(lambda *arguments: call(arguments))

    return define


class Pointer:
    def __init__(self, value: ir.Value, kind: Any) -> None:
        self.value, self.element = value, kind.dtype

    def to(self, builder: Any, offset: ir.Value, kind: ir.Type) -> ir.Value:
        return builder.bitcast(builder.gep(self.value, [offset]), kind.as_pointer())


def call_llvm(builder: Any, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
    signature = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def shuffle(builder: Any, first: ir.Value, second: ir.Value, order: Any) -> ir.Value:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(lanes_of(I32, len(order)), order))


def broadcast(builder: Any, value: ir.Value, count: int = LANES) -> ir.Value:
    single = builder.insert_element(ir.Constant(lanes_of(value.type, 1), None), value, I32(0))
    return shuffle(builder, single, single, [0] * count)


def emit_fma(builder: Any, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return call_llvm(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, a, b, c)


def to_bfloat(builder: Any, value: ir.Value) -> ir.Value:
    return builder.fptrunc(value, lanes_of(BF16))
