"""The papers' metrics. Those at k are what k of a question's n samples achieve, on average over their choices."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

from cgttrl.answers import camps

_MOST_SUBSETS = 200  # past this, a seeded sample of them


def latent_improvement(after: float, before: float, well_formed_before: float) -> float | None:
    """The least gain in accuracy that is not owed to learning the form of an answer."""
    return after - before / well_formed_before if well_formed_before else None


def pass_at(k: int, right: Sequence[bool]) -> float:
    return 1 - math.comb(len(right) - sum(right), k) / math.comb(len(right), k)


def majority_at(k: int, answers: Sequence[str | None], right: Sequence[bool]) -> float:
    """A tie goes to the answer sampled first, as in any vote."""
    joined, samples, lot = camps(answers), range(len(answers)), random.Random(0)
    if math.comb(len(answers), k) <= _MOST_SUBSETS:
        subsets: list[Sequence[int]] = list(combinations(samples, k))
    else:
        subsets = [sorted(lot.sample(samples, k)) for _ in range(_MOST_SUBSETS)]
    counts = (Counter(camp for sample in subset if (camp := joined[sample]) is not None) for subset in subsets)
    return fmean(bool(count) and right[count.most_common(1)[0][0]] for count in counts)
