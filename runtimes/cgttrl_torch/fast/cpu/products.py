"""The matrix product that the weights and attention share, and the order in which its right operand is kept.

That operand is *woven*: in 16 bits, each two rows are interleaved, because the processor multiplies pairs. In
float32 it is in plain row order. `depth` is the number of rows that are woven together.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from cgttrl_torch.fast.cpu.emit import (
    BF16,
    FEATURES,
    FLOATS,
    I32,
    INTS,
    LANES,
    Pointer,
    broadcast,
    call_llvm,
    emit_fma,
    instruction,
    lanes_of,
    shuffle,
    to_bfloat,
    vector,
)
from cgttrl_torch.fast.cpu.simd import at, inline, load, routine, store

PANEL = 64  # columns of a right operand that are kept together
TILE_ROWS = 5  # whose sums stay in registers
SQUARE = 16  # the side of what `transpose_square` moves
_INDEX = ir.IntType(64)


@routine
def multiply(c: Any, a: Any, b: Any, shape: tuple[int, int, int], add: bool, coming: Any = None) -> None:
    """`c = a @ b`, or `c += a @ b`, for a shape of (rows, inner, columns).

    `c` is a float32 pointer with its row stride, `a` is a pointer with its row and column strides, and `b` is woven.
    Meanwhile as much as `b` holds is fetched from `coming`, so that the next product does not wait for memory.
    """
    (sums, c_row), (factors, a_row, a_step), (rows, inner, columns) = c, a, shape
    for row in range(0, rows, TILE_ROWS):
        for column in range(0, columns, LANES):
            ahead = at(b if coming is None else coming, row // TILE_ROWS % 4 * inner * columns // 4)
            tile = at(sums, row * c_row + column), c_row, at(factors, row * a_row), a_row, a_step
            _multiply_tile(*tile, at(b, column * depth(b)), columns, min(rows - row, TILE_ROWS), inner, add, ahead)


@inline
def weave(matrix: Any, stride: int, rows: int, width: int, woven: Any) -> None:
    """Copy an even number of rows into woven order."""
    for row in range(0, rows, 2):
        for i in range(0, width, LANES):
            upper, lower = load(matrix, row * stride + i), load(matrix, (row + 1) * stride + i)
            store_rows(at(woven, row * width), i, width, upper, lower)


@routine
def weave_transposed(matrix: Any, stride: int, rows: int, count: int, panel: Any) -> None:
    """Make up to PANEL rows, `count` elements of each, the columns of a woven panel. Any other column is arbitrary."""
    for row in range(0, rows, SQUARE):
        for start in range(0, count, SQUARE * depth(panel)):
            target = at(panel, start * PANEL + row * depth(panel))
            _transpose_words(target, at(matrix, row * stride + start), stride, rows - row)


@inline
def widen_panel(matrix: Any, stride: int, rows: int, panel: Any) -> None:
    """Copy PANEL columns into float32, which needs no weaving."""
    for row in range(rows):
        for i in range(0, PANEL, LANES):
            store(panel, row * PANEL + i, load(matrix, row * stride + i))


@instruction(types.intp, None)
def depth(_: Any, pointer: Pointer) -> ir.Value:
    return _INDEX(_depth(pointer))


def _depth(pointer: Pointer) -> int:
    return 32 // pointer.element.bitwidth


@instruction(types.void, None, types.intp, types.intp, vector, vector)
def store_rows(builder: Any, woven: Pointer, column: ir.Value, width: ir.Value, *rows: ir.Value) -> None:
    """Store a vector of each of two rows, which are `width` long."""
    if woven.element == types.float32:
        for row, offset in zip(rows, (column, builder.add(column, width)), strict=True):
            builder.store(row, woven.to(builder, offset, FLOATS), align=4)
    else:
        order = (lane + row * LANES for lane in range(LANES) for row in (0, 1))
        pairs = shuffle(builder, to_bfloat(builder, rows[0]), to_bfloat(builder, rows[1]), order)
        builder.store(pairs, woven.to(builder, builder.add(column, column), pairs.type), align=2)


@instruction(types.void, None, None)
def transpose_square(builder: Any, target: Pointer, source: Pointer) -> None:
    """SQUARE rows and columns, between two woven panels."""
    pair = _depth(source)
    line = lanes_of(ir.IntType(32 // pair), SQUARE * pair)
    offsets = [_INDEX(row * PANEL) for row in range(0, SQUARE, pair)]
    # A piece of pair x pair elements moves whole, and is then transposed within itself.
    piece = pair * pair
    lines = _transposed(builder, [builder.load(source.to(builder, offset, line), align=2) for offset in offsets])
    within = [i - i % piece + i % pair * pair + i % piece // pair for i in range(line.count)]
    for offset, moved in zip(offsets, lines, strict=True):
        builder.store(shuffle(builder, moved, moved, within), target.to(builder, offset, line), align=2)


@instruction(types.void, None, None, types.intp, types.intp)
def _transpose_words(builder: Any, target: Pointer, source: Pointer, stride: ir.Value, rows: ir.Value) -> None:
    """SQUARE plain rows by SQUARE 32-bit words, into a woven panel. Past `rows`, the first row is read again."""
    line, lines = lanes_of(I32, SQUARE), []
    for row in map(_INDEX, range(SQUARE)):
        offset = builder.select(builder.icmp_signed("<", row, rows), builder.mul(row, stride), _INDEX(0))
        lines.append(builder.load(source.to(builder, offset, line), align=2))
    for row, moved in enumerate(_transposed(builder, lines)):
        builder.store(moved, target.to(builder, _INDEX(row * PANEL * _depth(target)), line), align=2)


def _transposed(builder: Any, lines: list[ir.Value]) -> list[ir.Value]:
    """Interleaving the first half of the lines with the second, again and again, transposes them."""
    length, half = lines[0].type.count, len(lines) // 2
    piece = length // len(lines)
    orders = [
        [side * length + (start + n) * piece + i for n in range(half) for side in (0, 1) for i in range(piece)]
        for start in (0, half)
    ]
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [shuffle(builder, first, second, order) for first, second in pairs for order in orders]
    return lines


@instruction(types.void, None, types.intp, None, types.intp, types.intp, None, *[types.intp] * 3, types.boolean, None)
def _multiply_tile(builder: Any, *operands: Any) -> None:
    """Up to TILE_ROWS rows by LANES columns, with a loop of its own for each number of rows."""
    c, c_row, a, a_row, a_step, b, b_row, rows, inner, add, coming = operands
    is_whole = a.element == types.int16
    multiply_add = {types.float32: emit_fma, types.uint16: _add_bfloat_pairs, types.int16: _add_whole_pairs}[a.element]
    for count in range(1, TILE_ROWS + 1):
        with builder.if_then(builder.icmp_signed("==", rows, _INDEX(count))):
            targets = [c.to(builder, builder.mul(c_row, _INDEX(row)), FLOATS) for row in range(count)]
            so_far = [builder.select(add, builder.load(target, align=4), FLOATS(0.0)) for target in targets]
            sums = [cgutils.alloca_once_value(builder, INTS(0) if is_whole else start) for start in so_far]
            with cgutils.for_range_slice(builder, _INDEX(0), inner, _INDEX(_depth(b))) as (k, _):
                _prefetch(builder, coming.to(builder, builder.mul(k, builder.lshr(b_row, _INDEX(2))), ir.IntType(8)))
                if LANES == PANEL:  # narrower tiles read the same rows several times running
                    next_rows = builder.add(builder.and_(builder.lshr(k, _INDEX(1)), _INDEX(7)), _INDEX(TILE_ROWS))
                    _prefetch(builder, a.to(builder, builder.add(builder.mul(next_rows, a_row), k), ir.IntType(8)))
                words = builder.load(b.to(builder, builder.mul(k, b_row), FLOATS), align=2)
                for index, line in enumerate(_widened(builder, words) if a.element != b.element else [words]):
                    start = builder.add(builder.mul(k, a_step), _INDEX(index))
                    for row, row_sums in enumerate(sums):
                        factor = a.to(builder, builder.add(start, builder.mul(a_row, _INDEX(row))), ir.FloatType())
                        word = broadcast(builder, builder.load(factor, align=2))
                        builder.store(multiply_add(builder, word, line, builder.load(row_sums)), row_sums)
            for target, before, result in zip(targets, so_far, map(builder.load, sums), strict=True):
                result = builder.fadd(before, builder.sitofp(result, FLOATS)) if is_whole else result
                builder.store(result, target, align=4)


def _widened(builder: Any, words: ir.Value) -> Iterator[ir.Value]:
    """The two woven rows of bfloat16, each of which is the high half of a float32."""
    bits = builder.bitcast(words, INTS)
    yield builder.bitcast(builder.shl(bits, INTS(16)), FLOATS)
    yield builder.bitcast(builder.and_(bits, INTS(-1 << 16)), FLOATS)


def _add_bfloat_pairs(builder: Any, *operands: ir.Value) -> ir.Value:
    """Each lane of a word and of some words holds two bfloat16, whose dot product is added to that lane of the sums."""

    def add(word: ir.Value, words: ir.Value, sums: ir.Value) -> ir.Value:
        pairs = (builder.bitcast(pair, lanes_of(BF16, 32)) for pair in (word, words))
        return call_llvm(builder, "llvm.x86.avx512bf16.dpbf16ps.512", sums.type, sums, *pairs)

    return _by_register(builder, 16, add, operands)


def _add_whole_pairs(builder: Any, *operands: ir.Value) -> ir.Value:
    """The same for int16, with sums in int32. These wrap around, so only the last of them has to fit."""
    lanes, name = (16, "avx512.pmaddw.d.512") if "+avx512bw" in FEATURES else (8, "avx2.pmadd.wd")

    def add(word: ir.Value, words: ir.Value, sums: ir.Value) -> ir.Value:
        pairs = (builder.bitcast(pair, lanes_of(ir.IntType(16), 2 * lanes)) for pair in (word, words))
        return builder.add(sums, call_llvm(builder, f"llvm.x86.{name}", sums.type, *pairs))

    return _by_register(builder, lanes, add, operands)


def _by_register(builder: Any, lanes: int, emit: Callable[..., ir.Value], vectors: Sequence[ir.Value]) -> ir.Value:
    registers = [
        emit(*(shuffle(builder, whole, whole, range(start, start + lanes)) for whole in vectors))
        for start in range(0, LANES, lanes)
    ]
    while len(registers) > 1:
        first, second, *rest = registers
        registers = [*rest, shuffle(builder, first, second, range(2 * first.type.count))]
    return registers[0]


def _prefetch(builder: Any, address: ir.Value) -> None:
    """For reading data, into the second-level cache."""
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))
