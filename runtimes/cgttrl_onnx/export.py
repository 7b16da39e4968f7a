"""Exporting for ONNX Runtime: the base model in 8 bits, beside an adapter that stays apart, and so is never rounded."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cgttrl.adapter import Adapter
from cgttrl.exporter import Text
from cgttrl.runtime import Hardware
from cgttrl_onnx import EXPORT_FOLDER, converted_model, has_weights, load

_ADAPTER_FOLDER = "adapter"


class Onnx:
    usage = 'cgttrl.load("{out}").ask("...")'

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        # A run may have adapted an earlier export.
        source = model / EXPORT_FOLDER if has_weights(model) else converted_model(model, "int8")
        shutil.copytree(source, out / EXPORT_FOLDER)
        adapter.save(out / _ADAPTER_FOLDER, base_name)

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        runtime = load(out, Hardware())

        def under(adapter: Adapter | None) -> np.ndarray:
            runtime.set_adapter(adapter)
            return np.concatenate([runtime.logprobs(prompt, [response], 1.0)[0] for prompt, response in texts])

        return under(None), under(Adapter.load(out / _ADAPTER_FOLDER))
