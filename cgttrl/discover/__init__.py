"""TTT-Discover (arXiv 2601.16175): search for the best solution to one problem, training the model on it meanwhile."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cgttrl.discover.endpoint import Endpoint
    from cgttrl.discover.results import Discovery
    from cgttrl.discover.search import discover

__all__ = ["Discovery", "Endpoint", "discover"]

_MODULES = {"Discovery": "results", "Endpoint": "endpoint", "discover": "search"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that scoring a solution loads nothing of the search."""
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
