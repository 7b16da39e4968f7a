"""The states that a search may start from, and the rules that choose among them.

Only their numbers are here. Their code and artefacts, which can be large, stay on disk.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Node:
    id: int  # the initial states come first; then every sample has the next number
    parent: int | None  # None for an initial state
    value: float | None  # higher is better; None for an empty start
    figure: float | None
    key: str  # the same for duplicates


class Archive:
    def __init__(self, initial: Sequence[Node], *, most_states: int = 1000, most_children: int = 2) -> None:
        self.initial = initial
        self.most_states, self.most_children = most_states, most_children
        self.kept = {node.id: node for node in sorted(initial, key=_rank)}  # the best first
        self._known = dict(self.kept)  # with those that were evicted, since ancestry runs through them
        self._visits = dict.fromkeys(self.kept, 0)
        self._best_child: dict[int, float] = {}
        self._rollouts = 0

    def lineage(self, id: int | None) -> Iterator[Node]:
        """A state and then its ancestors."""
        while id is not None:
            yield (node := self._known[id])
            id = node.parent

    def visit(self, id: int, rollouts: int, best_child: float | None) -> None:
        """Count a group that started from this state. `best_child` is the value of its best valid candidate."""
        self._rollouts += rollouts
        for node in self.lineage(id):
            self._visits[node.id] += rollouts
        if best_child is not None:
            self._best_child[id] = max(best_child, self._best_child.get(id, -math.inf))

    def admit(self, nodes: Iterable[Node]) -> set[int]:
        """Keep the initial states, and the best of each parent's best children. Returns the ids that are not kept."""
        for node in nodes:
            self.kept[node.id] = self._known[node.id] = node
            self._visits[node.id] = 0
        kept, room = {}, self.most_states - len(self.initial)
        children: dict[int, int] = {}
        for node in sorted(self.kept.values(), key=_rank):
            if node.parent is None:
                kept[node.id] = node
            elif room and (siblings := children.get(node.parent, 0)) < self.most_children:
                kept[node.id], children[node.parent], room = node, siblings + 1, room - 1
        evicted, self.kept = self.kept.keys() - kept.keys(), kept
        return evicted

    def puct_scores(self) -> dict[int, float]:
        """By id, the state of the best value first."""
        ranked = self.kept.values()
        values = [node.value for node in ranked if node.value is not None] or [0.0]
        found = [node.value for node in ranked if node.value is not None and node.parent is not None] or values
        count = len(ranked)
        bonus = max(found[0] - found[-1], 1e-6) * math.sqrt(1 + self._rollouts) / (count * (count + 1) / 2)
        return {
            node.id: self._best_child.get(node.id, values[-1] if node.value is None else node.value)
            + bonus * (count - rank) / (1 + self._visits[node.id])
            for rank, node in enumerate(ranked)
        }

    def by_puct(self, count: int) -> list[int]:
        """The highest scores, of which none is another's ancestor. Fewer than `count` may come back."""
        scores = self.puct_scores()
        chosen: list[int] = []
        ancestors: set[int] = set()
        descends: dict[int, bool] = {}  # from a chosen state; remembered, so that a long line is walked once
        for id in sorted(scores, key=scores.__getitem__, reverse=True):
            if len(chosen) == count:
                break
            if id not in ancestors and not self._descends(id, descends):
                chosen.append(id)
                ancestors.update(node.id for node in self.lineage(id))
                descends = dict.fromkeys(ancestors, False) | dict.fromkeys(chosen, True)
        return chosen

    def greedily(self, count: int, epsilon: float, random: np.random.Generator) -> list[int]:
        """The best `count` states, one to a group; but with probability `epsilon` a group takes any of them."""
        best = list(self.kept)[:count]
        return [best[random.integers(len(best))] if random.random() < epsilon else id for id in best]

    def _descends(self, id: int, known: dict[int, bool]) -> bool:
        line, answer = [], False
        for node in self.lineage(id):
            if node.id in known:
                answer = known[node.id]
                break
            line.append(node.id)
        known.update(dict.fromkeys(line, answer))
        return answer


def _rank(node: Node) -> tuple[float, int]:
    return math.inf if node.value is None else -node.value, node.id
