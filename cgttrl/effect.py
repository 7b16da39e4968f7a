"""Whether an adapter's effect survives an export. The effect is the shift that it gives to each log-probability."""

from dataclasses import dataclass

import numpy as np

Scores = tuple[np.ndarray, np.ndarray]  # of the same tokens: under the base model, and with the adapter

_TOLERANCE = 0.1
_MOST_ROUNDING = 1.0  # far past what 4 bits cost; a model this far off was converted wrongly


@dataclass(frozen=True)
class Effect:
    """Sizes are the root mean square over the tokens."""

    size: float  # of the shift, in the run
    error: float  # of the shift, in the export
    rounding: float  # what the export's precision alone does to the base model
    kept: float  # the share of the total shift that the export has, in the same directions
    margin: float  # three standard errors of that

    @classmethod
    def compare(cls, reference: Scores, exported: Scores) -> "Effect":
        wanted, got = (adapted.astype(np.float64) - base for base, adapted in (reference, exported))
        kept, margin = 1.0, 0.0  # an idle adapter has nothing to lose
        if whole := float(abs(wanted).sum()):  # not least squares: a few tokens are far more sensitive than the rest
            kept = float(got @ np.sign(wanted)) / whole
            margin = 3 * float(np.linalg.norm(got - kept * wanted)) / whole
        return cls(_size(wanted), _size(got - wanted), _size(exported[0] - reference[0]), kept, margin)

    @property
    def fault(self) -> str | None:
        if not self.rounding < _MOST_ROUNDING:
            return f"its base model's log-probabilities are off by {self.rounding:.2g}"
        if not abs(self.kept - 1) <= _TOLERANCE + self.margin:
            return f"it keeps {self.kept:.0%} of the adapter's effect"
        if not self.error <= _TOLERANCE * self.size + 3 * self.rounding + 1e-3:
            return f"the adapter's effect, of size {self.size:.2g}, is off by {self.error:.2g}"
        return None

    def __str__(self) -> str:
        if not self.size:
            return "The run kept the base model, and the export matches it."
        if self.margin > 5 * _TOLERANCE:
            return "The adapter's effect is smaller than this format's rounding, so the check could not find it."
        return f"The export keeps {self.kept:.0%} of the adapter's effect, give or take {self.margin:.0%}."


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
