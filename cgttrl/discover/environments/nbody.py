"""A kernel for any CPU: the gravity that each of n bodies feels from all the others."""

import numpy as np

from cgttrl.discover.environments._kernels import Kernel, Shape
from cgttrl.discover.environments._loading import source_of


def reference(data: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    masses, positions = data  # float32, (n,) and (n, 3)
    offsets = positions[None, :, :] - positions[:, None, :]
    pulls = masses / ((offsets**2).sum(axis=2) + 0.01) ** 1.5
    return (pulls[:, :, None] * offsets).sum(axis=1)


class Bodies:
    imports = "import numpy as np"

    def bulk(self, shape: Shape, seed: int) -> tuple[np.ndarray]:
        return (np.random.default_rng(seed).random(shape["n"], dtype=np.float32) * (2 / shape["n"]),)

    def fresh(self, shape: Shape, secret: int, calls: int) -> list[tuple[np.ndarray]]:
        return list(zip(np.random.default_rng(secret).random((calls, shape["n"], 3), dtype=np.float32), strict=True))

    def output_shape(self, shape: Shape) -> tuple[int, ...]:
        return shape["n"], 3

    def wait(self, shape: Shape) -> None:
        """NumPy has finished when it returns."""

    def read(self, outputs: list[np.ndarray], positions: np.ndarray) -> np.ndarray:
        return np.stack([output.take(positions) for output in outputs])


def build(seconds: float = 60) -> Kernel:
    return Kernel(
        goal="Write the fastest Python that you can, for one CPU core, to compute the accelerations of n bodies. "
        "You may use NumPy and numba. It is tested on n from 1 to 1000, and timed on 384 and 768.",
        task=Bodies(),
        reference=reference,
        tolerance=1e-3,
        tests=[{"n": n} for n in (1, 2, 37, 256, 1000)],
        benchmarks=[{"n": 384, "calls": 4}, {"n": 768, "calls": 2}],  # small enough that every entry is checked
        start=f"import numpy as np\n\n{source_of(reference).replace('reference', 'custom_kernel')}",
        seconds=seconds,
    )
