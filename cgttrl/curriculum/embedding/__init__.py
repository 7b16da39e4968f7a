"""Tasks and targets as unit vectors. This module stays light, as the command line's help reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cgttrl.model_files import ModelFiles

DEFAULT_EMBEDDING = "tfidf"


@dataclass(frozen=True)
class OwnModel:
    """The model that will be trained, for the embedding named "model"."""

    files: "ModelFiles"
    runtime: Callable[[], object]  # called only for what the cache lacks
