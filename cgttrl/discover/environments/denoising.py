"""Single-cell denoising, scored as OpenProblems does: against a tenth of the molecules, which stay outside."""

from pathlib import Path
from typing import Any

import numpy as np

from cgttrl import sandbox
from cgttrl.discover.environments._counts import read_counts, simulated_counts
from cgttrl.discover.environments._loading import source_of
from cgttrl.discover.environments._running import succeeded
from cgttrl.errors import InputError


def denoise(counts: np.ndarray) -> np.ndarray:
    """In the manner of MAGIC: let expression diffuse over a graph of similar cells."""
    roots = np.sqrt(counts)
    sizes = roots.sum(axis=1, keepdims=True)
    profiles = roots / sizes
    centred = profiles - profiles.mean(axis=0)
    variances, directions = np.linalg.eigh(centred @ centred.T)
    points = directions[:, -100:] * np.sqrt(variances[-100:].clip(0))
    squares = (points**2).sum(axis=1)
    distances = np.sqrt((squares[:, None] + squares - 2 * points @ points.T).clip(0))
    nearest = np.sort(distances, axis=1)
    affinity = np.exp(-distances / (nearest[:, [5]] + 1e-12)) * (distances <= nearest[:, [15]])
    affinity += affinity.T
    for _ in range(3):
        profiles = affinity @ profiles / affinity.sum(axis=1, keepdims=True)
    return profiles**2 * sizes


def mean_squared_error(held_out: np.ndarray, denoised: np.ndarray) -> float:
    def logs(counts: np.ndarray) -> np.ndarray:
        totals = counts.sum(axis=1, keepdims=True)
        return np.log1p(1e4 * (counts / np.where(totals > 0, totals, 1)))

    return float(np.mean((logs(held_out) - logs(denoised)) ** 2))


def poisson_loss(counts: np.ndarray, held_out: np.ndarray, denoised: np.ndarray) -> float:
    # The benchmark puts the held-out counts where a likelihood has its rates, and the published figures rest on that.
    return float(np.mean(held_out - denoised * (held_out.sum() / counts.sum()) * np.log(held_out + 1e-6)))


class Denoising:
    form = "source"
    maximize = False

    def __init__(self, molecules: np.ndarray, seconds: float) -> None:
        counts = np.random.default_rng(1).binomial(molecules, 0.9)
        kept = np.ix_(counts.any(axis=1), counts.any(axis=0))
        self.counts, self.held_out = counts[kept].astype(float), (molecules - counts)[kept].astype(float)
        if len(self.counts) < 20 or self.counts.shape[1] < 2 or not self.held_out.any():
            raise InputError(f"The counts of shape {molecules.shape} are too few. Give at least 20 cells and 2 genes.")
        self.seconds = seconds
        self.start = f"import numpy as np\n\n{source_of(denoise)}"
        self.raw_error = mean_squared_error(self.held_out, self.counts)
        self.allowed_loss = self._allowed_loss()

    @property
    def description(self) -> str:
        (cells, genes), (low, high) = self.counts.shape, self.allowed_loss
        return f"""\
Write a Python function denoise(counts) for single-cell RNA sequencing. `counts` is a NumPy array of {cells} cells by \
{genes} genes, with nine tenths of the molecules; the others are held out. Return an array of the same shape that is \
finite, not negative, and nowhere above counts.sum(). You may use NumPy, SciPy and scikit-learn, for {self.seconds:g} \
seconds.
The score is mean_squared_error, and poisson_loss must be from {low:.6f} to {high:.6f}. Both are computed elsewhere:
```
{source_of(mean_squared_error, poisson_loss)}```"""

    def score(self, code: str) -> float:
        size = self.counts.nbytes
        memory = (2 << 30) + 12 * size + 64 * len(self.counts) ** 2
        limits = sandbox.Limits(seconds=self.seconds, memory_bytes=memory, value_bytes=size + (1 << 20))
        return self.judge(succeeded(sandbox.call(code, "denoise", [self.counts], limits=limits)).value)

    def judge(self, denoised: Any) -> float:
        if not isinstance(denoised, np.ndarray) or denoised.shape != self.counts.shape or denoised.dtype.kind == "c":
            raise ValueError(f"denoise must return a real NumPy array of shape {self.counts.shape}")
        denoised = denoised.astype(float)
        if not ((denoised >= 0) & (denoised <= self.counts.sum())).all():
            raise ValueError("an entry is negative, not finite, or above the total of the counts")
        loss, (low, high) = poisson_loss(self.counts, self.held_out, denoised), self.allowed_loss
        if not low <= loss <= high:
            raise ValueError(f"the Poisson loss is {loss:.6f}, outside [{low:.6f}, {high:.6f}]")
        return mean_squared_error(self.held_out, denoised)

    def reward(self, error: float) -> float:
        return 1 / error

    def archive_value(self, error: float) -> float:
        return max(0.0, 1 - error / self.raw_error)

    def _allowed_loss(self) -> tuple[float, float]:
        """The paper's rule: 97% of the way from the raw counts' loss to a perfect one, and no further than that.

        It was made for one data set. On others it is widened, where it must be, to let the starter in.
        """
        perfect, raw, starter = (
            poisson_loss(self.counts, self.held_out, guess)
            for guess in (self.held_out, self.counts, denoise(self.counts))
        )
        low, high = sorted([perfect, perfect + 0.03 * (raw - perfect)])
        margin = (high - low) / 3
        return (low if low < starter else starter - margin), (high if starter < high else starter + margin)


def build(data: str | Path | None = None, seconds: float = 120) -> Denoising:
    return Denoising(simulated_counts() if data is None else read_counts(Path(data).expanduser()), seconds)
