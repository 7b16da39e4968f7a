"""Values as bytes, for crossing the sandbox's wall. Reading builds data and never runs code.

*Plain* data is what may come out: JSON's values, bytes and NumPy arrays. Given a `refer` or a `resolve`, the format
also keeps tuples, sets, complex numbers and keys of any type, and stands a number in for any other object.

This module runs inside too, where each module that is loaded, even `typing`, makes a fork and its exit slower.
"""

from __future__ import annotations

import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

DEEPEST = 100
MOST_ITEMS = 2_000_000  # bounds a reader's time and memory; an array is one item
SIZE = struct.Struct("<Q")  # comes before each message
OK, FAILED = b"+", b"-"  # a reply's last byte
_CONSTANTS = {b"N": None, b"T": True, b"F": False}
_COLLECTIONS: dict[bytes, type] = {b"l": list, b"t": tuple, b"e": set, b"z": frozenset}
_DTYPES = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"}


def encode(value: Any, refer: Callable[[Any], int] | None = None) -> bytes:
    """A subclass crosses as its built-in base, so none of its methods do. Raises TypeError for what cannot cross."""
    parts: list[bytes] = []
    numpy = sys.modules.get("numpy")

    def put(tag: bytes, size: int, data: bytes = b"") -> None:
        parts.extend((tag, SIZE.pack(size), data))

    def put_bytes(tag: bytes, data: bytes) -> None:
        put(tag, len(data), data)

    def write(value: Any, depth: int) -> None:
        if depth > DEEPEST:
            raise TypeError(f"a value that is nested over {DEEPEST} deep cannot cross the sandbox's wall")
        if numpy and isinstance(value, numpy.generic):
            value = float(value) if isinstance(value, numpy.floating) else value.item()
        if value is None or value is True or value is False:
            put(b"N" if value is None else b"T" if value else b"F", 0)
        elif isinstance(value, int):
            put_bytes(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        elif isinstance(value, float):
            put_bytes(b"f", struct.pack("<d", value))
        elif isinstance(value, str):
            put_bytes(b"s", value.encode("utf-8", "surrogatepass"))
        elif isinstance(value, bytes | bytearray):
            put_bytes(b"b", bytes(value))
        elif isinstance(value, dict):
            put(b"d", len(value))
            for key, item in value.items():
                write(key if refer or isinstance(key, str) else str(key), depth + 1)
                write(item, depth + 1)
        elif isinstance(value, list) and (packed := _pack(value)):
            put(packed[0], len(value), packed[1])
        elif isinstance(value, list | tuple) or (refer and isinstance(value, set | frozenset)):
            put(next(t for t, kind in _COLLECTIONS.items() if isinstance(value, kind)) if refer else b"l", len(value))
            for item in value:
                write(item, depth + 1)
        elif numpy and isinstance(value, numpy.ndarray):
            if (dtype := value.dtype.str[1:]) not in _DTYPES:
                return write(value.tolist(), depth + 1)
            put_bytes(b"a", value.astype("<" + dtype, copy=False).tobytes())
            write([dtype, *value.shape], depth)
        elif refer and isinstance(value, complex):
            put_bytes(b"c", struct.pack("<dd", value.real, value.imag))
        elif refer:
            put(b"r", refer(value))
        else:
            refuse(value)

    write(value, 0)
    return b"".join(parts)


def refuse(value: Any) -> Any:
    """A `refer` or `resolve` for where there are no objects to refer to."""
    raise TypeError(f"a {type(value).__name__} cannot cross the sandbox's wall: use numbers, text, lists or arrays")


def _pack(items: list[Any]) -> tuple[bytes, bytes] | None:
    """A list of floats, or of 64-bit integers, in one piece: long ones are common, and slow item by item."""
    kinds = set(map(type, items))
    if kinds == {float}:
        return b"D", struct.pack(f"<{len(items)}d", *items)
    if kinds == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return b"Q", struct.pack(f"<{len(items)}q", *items)
    return None


def decode(data: bytes | bytearray, resolve: Callable[[int], Any] | None = None) -> Any:
    """Raises ValueError for anything but one whole value. Plain data has only text for keys, whose hashes are secret,
    so that no choice of keys makes reading slow."""
    view, at, items = memoryview(data), 0, 0

    def take(size: int) -> memoryview:
        nonlocal at
        at += size
        if at > len(view):
            raise ValueError("it is cut short")
        return view[at - size : at]

    def count(more: int) -> range:
        nonlocal items
        items += more
        if items > MOST_ITEMS:
            raise ValueError(f"it has over {MOST_ITEMS:,} items; use a NumPy array")
        return range(more)

    def read(depth: int) -> Any:
        if depth > DEEPEST + 2:  # an array's header lies two levels below it
            raise ValueError(f"it is nested over {DEEPEST} deep")
        tag, size = struct.unpack("<cQ", take(9))
        if tag in _CONSTANTS:
            return _CONSTANTS[tag]
        if tag == b"i":
            return int.from_bytes(take(size), "little", signed=True)
        if tag == b"f":
            return struct.unpack("<d", take(size))[0]
        if tag == b"s":
            return str(take(size), "utf-8", "surrogatepass")
        if tag == b"b":
            return bytes(take(size))
        if tag == b"d":
            pairs = [(read(depth + 1), read(depth + 1)) for _ in count(size)]
            if not resolve and not all(isinstance(key, str) for key, _ in pairs):
                raise ValueError("a key is not text")
            return dict(pairs)
        if tag in (b"D", b"Q"):
            count(size)
            return list(struct.unpack(f"<{size}{tag.decode().lower()}", take(8 * size)))
        if tag == b"l" or (resolve and tag in _COLLECTIONS):
            return _COLLECTIONS[tag]([read(depth + 1) for _ in count(size)])
        if tag == b"a":
            return _array(take(size), read(depth + 1))
        if resolve and tag == b"c":
            return complex(*struct.unpack("<dd", take(size)))
        if resolve and tag == b"r":
            return resolve(size)
        raise ValueError(f"it holds the unknown type {tag!r}")

    try:
        value = read(0)
    except (struct.error, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None
    if at != len(view):
        raise ValueError("it goes on after its end")
    return value


def _array(data: memoryview, header: Any) -> Any:
    import numpy

    if not (isinstance(header, list) and header and header[0] in _DTYPES):
        raise ValueError("an array's type is not a number's")
    dtype, *shape = header
    array = numpy.frombuffer(data, "<" + dtype).reshape(shape)
    if not array.size and numpy.prod([max(n, 1.0) for n in shape]) > MOST_ITEMS:  # free to send, endless to loop over
        raise ValueError("an empty array is too long")
    return array.copy()
