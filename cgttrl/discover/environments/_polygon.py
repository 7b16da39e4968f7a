"""The judge of the fishing contest: whether an axis-parallel polygon is legal, and which points it holds."""

import numpy as np

SIDE = 100_000
MOST_VERTICES = 1000
LONGEST_OUTLINE = 4 * SIDE


def read_polygon(printed: str) -> np.ndarray:
    """The (vertices, 2) corners of the last polygon that a program printed. Raises ValueError unless it is legal."""
    words = printed.split()
    if not words or not all(word.isascii() and word.isdigit() and len(word) < 10 for word in words):
        raise ValueError(f"the output must be whole numbers from 0 to {SIDE}")
    end = 0
    while end < len(words):
        count = int(words[end])
        if not 4 <= count <= MOST_VERTICES:
            raise ValueError(f"a polygon has 4 to {MOST_VERTICES} vertices, not {count}")
        end += 1 + 2 * count
    if end > len(words):
        raise ValueError(f"the output ends before its {count} vertices do")
    corners = np.array(words[-2 * count :], dtype=np.int64).reshape(count, 2)
    _check(corners)
    return corners


def holds(corners: np.ndarray, points: np.ndarray) -> np.ndarray:
    """For each point, whether it is inside or on an edge."""
    x, y = np.ascontiguousarray(points.T)
    inside, on_edge = np.zeros((2, len(points)), dtype=bool)
    for (left, bottom), (right, top) in zip(*_edge_boxes(corners), strict=True):
        on_edge |= (left <= x) & (x <= right) & (bottom <= y) & (y <= top)
        inside ^= (left <= x) & (x < right) & (y < bottom)  # a ray straight up crosses this edge
    return inside | on_edge


def _check(corners: np.ndarray) -> None:
    moves = np.roll(corners, -1, axis=0) - corners
    if corners.max() > SIDE:
        raise ValueError(f"a coordinate is {corners.max()}, above {SIDE}")
    if (bad := np.flatnonzero(np.count_nonzero(moves, axis=1) != 1)).size:
        raise ValueError(f"edge {bad[0]} has no length, or is not parallel to an axis")
    if abs(moves).sum() > LONGEST_OUTLINE:
        raise ValueError(f"the edges are {abs(moves).sum()} long in all, above {LONGEST_OUTLINE}")
    # An edge that doubles back needs no test of its own: it makes two edges meet that are not neighbours.
    low, high = _edge_boxes(corners)
    meet = np.triu(((low[:, None] <= high) & (low <= high[:, None])).all(axis=2), 2)  # (edges, edges)
    meet[0, -1] = False  # neighbours too
    if (pairs := np.argwhere(meet)).size:
        raise ValueError(f"edges {pairs[0, 0]} and {pairs[0, 1]} touch or cross")


def _edge_boxes(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    following = np.roll(corners, -1, axis=0)
    return np.minimum(corners, following), np.maximum(corners, following)
