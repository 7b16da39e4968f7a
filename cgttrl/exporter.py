"""What a `cgttrl.exports` entry point names: a way to write an adapted model for another program, and to check it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.objective import Tokens

Text = tuple[Tokens, Tokens]  # a prompt and a response


class Exporter(Protocol):
    """It is made with no arguments. `model` is the folder of the base model, with its weights."""

    usage: str  # what runs the export: a command with {out} for its folder, or Python with "{out}"

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        """Fill `out`, which already holds the tokenizer, its template and `config.json`. It will be renamed."""

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        """Load what was written as its users would, and give the log-probability of every response token.

        The first array is for the base model, stored as precisely as the export, and the second is for the export.
        """
