"""Arrays in the safetensors format."""

from collections.abc import Mapping

import numpy as np


def pack_tensors(tensors: Mapping[str, np.ndarray]) -> bytes:
    from safetensors.numpy import save

    return save(dict(tensors), metadata={"format": "pt"})


def unpack_tensors(content: bytes) -> dict[str, np.ndarray]:
    """Raises ValueError if the content is damaged."""
    from safetensors import SafetensorError
    from safetensors.numpy import load

    try:
        return load(content)
    except SafetensorError as error:
        raise ValueError(str(error)) from error
