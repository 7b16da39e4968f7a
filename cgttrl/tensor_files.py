"""Arrays in the safetensors format, whose own library a phone lacks: a header's length, the header, and the data."""

import json
import math
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

# In the order that the library stores them: the widest first, which keeps each aligned
_TYPES = {"U64": "<u8", "I64": "<i8", "F64": "<f8", "F32": "<f4", "U32": "<u4", "I32": "<i4", "F16": "<f2"}
_TYPES |= {"U16": "<u2", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"}
_TYPE_NAMES = {np.dtype(code): name for name, code in _TYPES.items()}
_METADATA = "__metadata__"
_CHECKSUM = "cgttrl_crc32"


def pack_tensors(tensors: Mapping[str, np.ndarray], *, with_checksum: bool = False) -> bytes:
    """The format has no checksum of its own. Ours goes in the metadata, which other readers pass over."""
    order = sorted(tensors, key=lambda name: (list(_TYPE_NAMES).index(tensors[name].dtype), name))
    data = b"".join(tensors[name].tobytes() for name in order)
    checksum = {_CHECKSUM: str(zlib.crc32(data))} if with_checksum else {}
    header: dict[str, Any] = {_METADATA: {"format": "pt"} | checksum}
    end = 0
    for name in order:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": _TYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, data])


def unpack_tensors(content: bytes) -> dict[str, np.ndarray]:
    """Raises ValueError if the content is damaged."""
    end = data_start = 8 + int.from_bytes(content[:8], "little")
    tensors = {}
    try:
        header = json.loads(content[8:end])
        checksum = (header.pop(_METADATA, None) or {}).get(_CHECKSUM)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            kind, shape = np.dtype(_TYPES[entry["dtype"]]), entry["shape"]
            if not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError(f"{name} has the shape {shape}")
            start, end = end, end + math.prod(shape) * kind.itemsize
            if entry["data_offsets"] != [start - data_start, end - data_start] or end > len(content):
                raise ValueError(f"{name} is not where the header says")
            tensors[name] = np.frombuffer(content, kind, math.prod(shape), start).reshape(shape).copy()
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"the header is not that of a safetensors file: {error!r}") from error
    if end != len(content):
        raise ValueError("the file is not as long as its header says")
    if checksum and checksum != str(zlib.crc32(memoryview(content)[data_start:])):
        raise ValueError("its data has changed since it was written")
    return tensors
