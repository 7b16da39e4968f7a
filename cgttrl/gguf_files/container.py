"""The file format: typed metadata, and then tensors.

The gguf package supplies the quantisation. Its reader makes arrays for every token of a vocabulary, which takes
seconds, and its writer holds whole tensors, so the container is handled here.
"""

import math
import mmap
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, dequantize, quantize
from gguf import GGMLQuantizationType as Encoding

from cgttrl.errors import InputError

Metadata = dict[str, Any]  # strings, lists, and NumPy numbers and arrays; a plain int or float is written in 32 bits

_MAGIC, _VERSION, _ALIGNMENT = b"GGUF", 3, 32
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "u1", 1: "i1", 2: "u2", 3: "i2", 4: "u4", 5: "i4", 6: "f4", 7: "?", 10: "u8", 11: "i8", 12: "f8"}
_NUMBER_CODES = {np.dtype(kind): code for code, kind in _NUMBERS.items()}
_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Tensor:
    """Values that are read only when they are wanted, some rows at a time, so that no model is ever held whole."""

    shape: tuple[int, ...]
    blocks: Callable[[], Iterable[np.ndarray]]  # float32
    encoding: Encoding = Encoding.F32  # in the file that it is from, or for

    @classmethod
    def of(cls, values: np.ndarray) -> "Tensor":
        return cls(values.shape, partial(row_blocks, values))

    def read(self) -> np.ndarray:
        return np.concatenate(list(self.blocks()))

    def changed(self, change: Callable[[np.ndarray], np.ndarray]) -> "Tensor":
        return Tensor(self.shape, lambda: row_blocks(change(self.read())), self.encoding)

    @property
    def stored_bytes(self) -> int:
        values_in_block, block_bytes = GGML_QUANT_SIZES[self.encoding]
        return math.prod(self.shape) // values_in_block * block_bytes


@dataclass(frozen=True)
class Contents:
    metadata: Metadata
    tensors: Mapping[str, Tensor]


def row_blocks(values: np.ndarray) -> Iterator[np.ndarray]:
    for first in range(0, len(values), _BLOCK_ROWS):
        yield np.ascontiguousarray(values[first : first + _BLOCK_ROWS], np.float32)


def write_gguf(path: Path, contents: Contents) -> None:
    metadata = {key: value for key, value in contents.metadata.items() if key != "general.alignment"}
    with path.open("wb") as file:
        file.write(_MAGIC + struct.pack("<IQQ", _VERSION, len(contents.tensors), len(metadata)))
        for key, value in metadata.items():
            code, packed = _pack(value)
            file.write(_pack_string(key) + struct.pack("<I", code) + packed)
        offset = 0
        for name, tensor in contents.tensors.items():
            axes = len(tensor.shape)
            file.write(_pack_string(name) + struct.pack(f"<I{axes}Q", axes, *reversed(tensor.shape)))
            file.write(struct.pack("<IQ", tensor.encoding, offset))
            offset += tensor.stored_bytes + -tensor.stored_bytes % _ALIGNMENT
        file.write(bytes(-file.tell() % _ALIGNMENT))
        for tensor in contents.tensors.values():
            file.writelines(quantize(block, tensor.encoding).tobytes() for block in tensor.blocks())
            file.write(bytes(-file.tell() % _ALIGNMENT))


def _pack(value: Any) -> tuple[int, bytes]:
    """A value's type, and its bytes."""
    if isinstance(value, str):
        return _STRING, _pack_string(value)
    if isinstance(value, list):
        items = [_pack(item) for item in value]
        code = items[0][0] if items else _STRING
        return _ARRAY, struct.pack("<IQ", code, len(items)) + b"".join(packed for _, packed in items)
    numbers = np.asarray(value, {int: np.uint32, float: np.float32}.get(type(value)))
    if numbers.ndim:
        return _ARRAY, struct.pack("<IQ", _NUMBER_CODES[numbers.dtype], len(numbers)) + numbers.tobytes()
    return _NUMBER_CODES[numbers.dtype], numbers.tobytes()


def _pack_string(text: str) -> bytes:
    encoded = text.encode(errors="surrogateescape")
    return struct.pack("<Q", len(encoded)) + encoded


def read_gguf(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            if file.read(4) != _MAGIC:
                raise InputError(f"{path} is not a GGUF file. If it was downloaded, fetch it again.")
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Header(path, data).read()
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}). Check its name and permissions.") from error
    except (EOFError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Fetch it again.") from error


class _Header:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._at = path, data, len(_MAGIC)

    def read(self) -> Contents:
        if (version := self._whole(4)) not in (2, _VERSION):
            raise InputError(f"{self._path} is GGUF version {version}. Use a little-endian file of version 2 or 3.")
        tensor_count, key_count = self._whole(8), self._whole(8)
        metadata = {self._string(): self._value(self._whole(4)) for _ in range(key_count)}
        listed = [(self._string(), self._shape(), self._encoding(), self._whole(8)) for _ in range(tensor_count)]
        start = self._at + -self._at % (int(metadata.get("general.alignment", 0)) or _ALIGNMENT)
        tensors = {}
        for name, shape, encoding, offset in listed:
            tensors[name] = Tensor(
                shape, partial(_stored_blocks, self._path, start + offset, shape, encoding), encoding
            )
            if start + offset + tensors[name].stored_bytes > len(self._data):
                raise EOFError(f"it ends before {name} does")
        return Contents(metadata, tensors)

    def _take(self, count: int) -> bytes:
        self._at += count
        if self._at > len(self._data):
            raise EOFError("it ends inside its metadata")
        return self._data[self._at - count : self._at]

    def _whole(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little")

    def _string(self) -> str:
        return self._take(self._whole(8)).decode(errors="surrogateescape")

    def _numbers(self, code: int, count: int) -> np.ndarray:
        kind = np.dtype(_NUMBERS[code])
        return np.frombuffer(self._take(count * kind.itemsize), kind)

    def _value(self, code: int) -> Any:
        if code == _STRING:
            return self._string()
        if code != _ARRAY:
            return self._numbers(code, 1)[0]
        code, count = self._whole(4), self._whole(8)
        return self._numbers(code, count) if code in _NUMBERS else [self._value(code) for _ in range(count)]

    def _shape(self) -> tuple[int, ...]:
        return tuple(reversed([self._whole(8) for _ in range(self._whole(4))]))

    def _encoding(self) -> Encoding:
        if (code := self._whole(4)) not in GGML_QUANT_SIZES:
            raise InputError(f"{self._path} is quantised in an unknown way (type {code}). Use a Q8_0 or Q4_K_M file.")
        return Encoding(code)


def _stored_blocks(path: Path, start: int, shape: tuple[int, ...], encoding: Encoding) -> Iterator[np.ndarray]:
    values_in_block, block_bytes = GGML_QUANT_SIZES[encoding]
    rows, row_bytes = math.prod(shape[:-1]), shape[-1] // values_in_block * block_bytes
    with path.open("rb") as file:
        file.seek(start)
        for first in range(0, rows, _BLOCK_ROWS):
            stored = np.frombuffer(file.read(min(_BLOCK_ROWS, rows - first) * row_bytes), np.uint8)
            try:
                yield dequantize(stored.reshape(-1, row_bytes), encoding).reshape(-1, *shape[1:])
            except NotImplementedError as error:
                raise InputError(f"The {encoding.name} weights of {path} cannot be unpacked. Use Q8_0.") from error
