"""Make a small language model better at your own questions, on your own device, without labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cgttrl.errors import Cancelled, InputError

if TYPE_CHECKING:
    from cgttrl.data import Columns
    from cgttrl.loop import Step
    from cgttrl.model import Model, load
    from cgttrl.results import Answer, Progress, Run

__all__ = ["Answer", "Cancelled", "Columns", "InputError", "Model", "Progress", "Run", "Step", "load"]


def __getattr__(name: str) -> Any:
    """Import on first use, which keeps `import cgttrl` and `cgttrl --help` instant."""
    if name in __all__:
        return getattr(import_module("cgttrl.model"), name)  # it imports every one of them
    raise AttributeError(f"module 'cgttrl' has no attribute {name!r}")
