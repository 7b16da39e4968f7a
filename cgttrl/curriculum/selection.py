"""Choosing a curriculum: tasks of a corpus that bear on the targets, and never one that gives a target away."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import cycle, islice
from typing import get_args

import numpy as np

from cgttrl.curriculum.corpus import Corpus, OnProgress, Part
from cgttrl.curriculum.corpus.contamination import contaminated
from cgttrl.curriculum.embedding import DEFAULT_EMBEDDING, OwnModel
from cgttrl.curriculum.settings import How
from cgttrl.curriculum.sift import Vectors, dense, sift
from cgttrl.curriculum.task import Kind, Task
from cgttrl.data import Question
from cgttrl.errors import InputError
from cgttrl.retrieval.index import best_first
from cgttrl.runtime import ignore


class Selector:
    """Embeds the corpus when a pick first needs it. `on_progress` may raise to stop; what was embedded is kept."""

    def __init__(
        self,
        corpus: Corpus,
        targets: Sequence[Question],
        *,
        embedding: str = DEFAULT_EMBEDDING,
        embed_with_model: OwnModel | None = None,
        target_kind: Kind = "math",
        on_progress: OnProgress = ignore,
    ) -> None:
        self._corpus, self._texts = corpus, [target.text for target in targets]
        self._embedding, self._own_model, self._target_kind = embedding, embed_with_model, target_kind
        self._on_progress = on_progress

    @cached_property
    def contaminated(self) -> np.ndarray:
        """A mask of the tasks that are too like a target to be trained on."""
        return contaminated(self._corpus, self._texts, self._on_progress)

    def pick(
        self,
        count: int,
        *,
        how: How = "sift",
        regulariser: float = 0.1,
        seed: int = 0,
        among: np.ndarray | None = None,
        targets: Sequence[int] | None = None,
    ) -> list[int]:
        """Positions in the corpus. SIFT may repeat a task; the others do once they have used every one."""
        if how not in get_args(How):
            raise InputError(f"There is no selection named {how!r}. Choose one of: {', '.join(get_args(How))}.")
        if count < 1:
            raise InputError(f"The number of tasks to pick is {count}; it must be 1 or more.")
        allowed = ~self.contaminated if among is None else ~self.contaminated & among
        if not allowed.any():
            raise InputError("No task is left once those that overlap a target are removed. Use another corpus.")
        rows = np.flatnonzero(allowed)
        if how == "uniform":
            return np.resize(np.random.default_rng(seed).permutation(rows), count).tolist()

        vectors, aims = self._vectors
        aims = aims if targets is None else aims[list(targets)]
        if how == "sift":
            chosen = sift(vectors, aims, count, regulariser, allowed)
        else:
            chosen = cycle(_nearest(vectors, aims, count, rows))
        picks = []
        for pick in islice(chosen, count):
            picks.append(pick)
            self._on_progress("Choosing tasks", len(picks) / count)
        return picks

    def closest_targets(self, indices: Sequence[int]) -> list[tuple[int, float]]:
        """For each of these tasks, the position of the target that is most like it, and their cosine."""
        vectors, aims = self._vectors
        cosines = dense(vectors[list(indices)] @ aims.T)
        return [(int(row.argmax()), min(float(row.max()), 1.0)) for row in cosines]

    @cached_property
    def _vectors(self) -> tuple[Vectors, Vectors]:
        from cgttrl.curriculum.embedding.vectors import embed

        targets = Part.of([Task(kind=self._target_kind, dataset="", description=t, problem=t) for t in self._texts])
        return embed(self._corpus, targets, self._embedding, self._own_model, self._on_progress)


def _nearest(vectors: Vectors, targets: Vectors, count: int, rows: np.ndarray) -> Iterator[int]:
    """The targets take turns, each at its closest task that is not yet taken."""
    count = min(count, len(rows))
    rankings = []
    for start in range(0, min(targets.shape[0], count), 64):
        cosines = dense(targets[start : start + 64]) @ vectors.T
        rankings += [iter(rows[list(islice(best_first(row[rows]), count))]) for row in cosines]
    taken: set[int] = set()
    for ranking in islice(cycle(rankings), count):
        taken.add(pick := next(int(row) for row in ranking if row not in taken))
        yield pick
