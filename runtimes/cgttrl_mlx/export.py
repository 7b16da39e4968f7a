"""Exporting for mlx-lm: the base model as it is stored, and the adapter beside it.

They are not fused, as rounding the sum to a quantised or 16-bit weight can erase a small update.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx
import mlx_lm
import numpy as np
from mlx_lm.utils import save_config, save_model

from cgttrl.adapter import Adapter
from cgttrl.exporter import Text
from cgttrl_mlx.loading import open_model
from cgttrl_mlx.network import Network, logprobs_of

_ADAPTERS = "adapters"


class Mlx:
    usage = "mlx_lm.chat --model {out} --adapter-path {out}/" + _ADAPTERS

    def write(self, model: Path, base_name: str, adapter: Adapter, out: Path) -> None:
        base, config = open_model(model)
        network = Network(base)
        adapter.check_matches(network.layer_shapes)
        (out / _ADAPTERS).mkdir()
        try:
            save_model(out, base, donate_model=True)
            mx.save_safetensors(str(out / _ADAPTERS / "adapters.safetensors"), network.tensors_of(adapter))
        except RuntimeError as error:  # as it reports a full disk
            raise OSError(f"The model cannot be written ({error}). Make room, and repeat the command.") from error
        (out / "config.json").unlink(missing_ok=True)  # it may be a link to the original
        save_config(config, out / "config.json")

        keys = sorted({layer.split(".", 3)[3] for layer in network.layer_shapes})  # as named within a block
        adapter_config = {
            "model": base_name,
            "fine_tune_type": "lora",
            "num_layers": len(base.layers),
            "lora_parameters": {"rank": adapter.rank, "scale": adapter.scale, "dropout": 0.0, "keys": keys},
        }
        (out / _ADAPTERS / "adapter_config.json").write_text(json.dumps(adapter_config, indent=2))

    def score(self, model: Path, out: Path, texts: Sequence[Text]) -> tuple[np.ndarray, np.ndarray]:
        return _score(out, None, texts), _score(out, str(out / _ADAPTERS), texts)


def _score(folder: Path, adapters: str | None, texts: Sequence[Text]) -> np.ndarray:
    model, *_ = mlx_lm.load(str(folder), {"trust_remote_code": False}, adapter_path=adapters, lazy=True)
    model.set_dtype(mx.float32)  # the noise of 16-bit arithmetic would hide a small adapter's shift
    scores = []
    for prompt, response in texts:
        logits = model(mx.array([[*prompt, *response]]))[0, len(prompt) - 1 : -1]
        scores.append(np.array(logprobs_of(mx.array(list(response)), logits)))
    return np.concatenate(scores)
