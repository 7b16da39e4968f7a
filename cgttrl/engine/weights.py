"""Reading a model's safetensors files."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from cgttrl.errors import InputError
from cgttrl.model_files import weight_files


class Weights:
    """A model's tensors on disk. Each is mapped for just as long as it is held."""

    def __init__(self, folder: Path, framework: str = "numpy") -> None:
        """`framework` is safetensors' name for the kind of array to read, such as "pt"."""
        self._folder, self._framework = folder, framework
        self._files: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in weight_files(folder):
            try:
                with safe_open(path, framework) as file:
                    for name in file.keys():  # noqa: SIM118
                        self._files[name], self.shapes[name] = path, tuple(file.get_slice(name).get_shape())
            except SafetensorError as error:
                raise InputError(f"{path} is damaged ({error}). Delete it, and fetch the model again.") from error

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def require(self, name: str, *shape: int) -> None:
        if self.shapes.get(name) != shape:
            raise InputError(f"The weights in {self._folder} lack {name} of shape {shape}. Fetch the model again.")

    def read(self, name: str) -> Any:
        if self._framework == "numpy":
            import ml_dtypes  # noqa: F401  # teaches NumPy bfloat16, and is slow to import

        with safe_open(self._files[name], self._framework) as file:
            return file.get_tensor(name)
