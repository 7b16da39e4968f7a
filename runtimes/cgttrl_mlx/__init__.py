"""cgttrl's MLX runtime, for Apple GPUs. It samples and learns on mlx-lm's models, quantised ones included."""

from pathlib import Path

from cgttrl.runtime import Hardware, Runtime
from cgttrl_mlx.hardware import check_fits, describe
from cgttrl_mlx.runtime import MlxRuntime

__all__ = ["check_fits", "describe", "load"]


def load(folder: Path, hardware: Hardware) -> Runtime:
    return MlxRuntime(folder, hardware)
