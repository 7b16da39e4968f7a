"""Make a small language model better at your own questions, on your own device, without labels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cgttrl.errors import Cancelled, InputError

if TYPE_CHECKING:
    from cgttrl.data import Columns
    from cgttrl.export_folder import Export
    from cgttrl.exporting import export
    from cgttrl.loop import Step
    from cgttrl.model import Model, load
    from cgttrl.results import Answer, Progress, Run

_HOMES = {
    "data": ["Columns"],
    "export_folder": ["Export"],
    "exporting": ["export"],
    "loop": ["Step"],
    "model": ["Model", "load"],
    "results": ["Answer", "Progress", "Run"],
}
__all__ = [
    "Answer",
    "Cancelled",
    "Columns",
    "Export",
    "InputError",
    "Model",
    "Progress",
    "Run",
    "Step",
    "export",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import on first use, which keeps `import cgttrl` and `cgttrl --help` instant."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"cgttrl.{module}"), name)
    raise AttributeError(f"module 'cgttrl' has no attribute {name!r}")
