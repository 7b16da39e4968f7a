"""What crosses between a client and the server: JSON, in which floats survive exactly, and safetensors.

The reply to a call of the runtime is a stream of JSON lines. Each holds `progress`, but the last, which holds `result`
or `error`. Any arrays follow that line.
"""

import json
from dataclasses import dataclass, is_dataclass
from typing import Any

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.engine.replay import State
from cgttrl.errors import InputError
from cgttrl.tensor_files import pack_tensors, unpack_tensors

PROTOCOL = 1
OUT_OF_STEP = 409  # the server does not hold the state that the client expects, and wants it sent again
BUSY = 429


class Refusal(Exception):
    """A request that was not carried out, with its HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    def body(self) -> dict[str, Any]:
        """In the shape of OpenAI's errors."""
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": None, "status": self.status}}


@dataclass(frozen=True)
class Reply:
    result: Any = None
    arrays: bytes = b""


def to_json(value: Any) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return vars(value) if is_dataclass(value) else list(value)


def pack_state(state: State) -> bytes:
    if state.adapter is None:
        return b""
    arrays: dict[str, Any] = {"rank": state.adapter.rank, "alpha": state.adapter.alpha}
    arrays |= {f"adapter/{name}": tensor for name, tensor in state.adapter.tensors.items()}
    arrays |= {f"optimizer/{name}": tensor for name, tensor in state.optimizer.items()}
    return pack_tensors({name: np.asarray(array, order="C") for name, array in arrays.items()})


def unpack_state(content: bytes) -> State:
    def under(prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): arrays[name] for name in sorted(arrays) if name.startswith(prefix)}

    if not content:
        return State()
    try:
        arrays = unpack_tensors(content)
        return State(Adapter(arrays["rank"].item(), arrays["alpha"].item(), under("adapter/")), under("optimizer/"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError("The state is not a safetensors file with a rank and an alpha.") from error


def check_adapter_size(values: int, most_bytes: int) -> None:
    if (size := 4 * values) > most_bytes:
        raise InputError(
            f"The adapter takes {size / 1e6:,.1f} MB, and the server allows {most_bytes / 1e6:,.1f}. Use a LoRA "
            "adapter of a small rank, such as 8, or start the server with a larger --max-adapter-mb."
        )
