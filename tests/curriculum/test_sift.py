import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from cgttrl.curriculum import sift as module
from cgttrl.curriculum.sift import LEAST_REGULARISER, sift
from cgttrl.errors import InputError

ITEMS = np.array([[1, 0, 0], [0.96, 0.28, 0], [0, 1, 0], [0, 0, 1]])


def variance(chosen, targets, regulariser):
    """The definition, with nothing incremental."""
    links = chosen @ targets.T
    kernel = chosen @ chosen.T + regulariser * np.eye(len(chosen))
    return (targets**2).sum() - (links * np.linalg.solve(kernel, links)).sum()


def brute_force(items, targets, count, regulariser):
    picks = []
    for _ in range(count):
        picks.append(np.argmin([variance(items[[*picks, row]], targets, regulariser) for row in range(len(items))]))
    return picks


def by_covariance(items, targets, count, regulariser):
    """Every gain afresh for every pick, in float64: quick enough for long runs."""
    items, targets, picks = items.astype(float), targets.astype(float), []
    for _ in range(count):
        chosen = items[picks]
        shaped = np.linalg.solve(np.eye(items.shape[1]) + chosen.T @ chosen / regulariser, items.T)
        picks.append(np.argmax(((targets @ shaped) ** 2).sum(0) / ((items.T * shaped).sum(0) + regulariser)))
    return picks


def unit(count, width, seed, common=0.0):
    vectors = np.random.default_rng(seed).standard_normal((count, width))
    vectors = (vectors + common) * np.arange(1, width + 1) ** (-0.7 if common else 0.0)
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


@pytest.fixture(params=[8, 10_000], ids=["shortlist", "whole"])
def shortlist(request, monkeypatch):
    monkeypatch.setattr(module, "_SHORTLIST", request.param)


@pytest.mark.parametrize(
    ("targets", "regulariser", "picks", "variances"),
    [
        ([[0.8, 0.6, 0]], 0.1, [1, 2, 1, 1], [0.203549, 0.076344, 0.045876, 0.035017]),
        ([[0.8, 0.6, 0]], 10, [1, 1, 1, 1], [0.920355, 0.853984, 0.797824, 0.749687]),
        ([[0.8, 0.6, 0], [0, 0.6, 0.8]], 0.1, [1, 3, 2, 1], [1.177891, 0.596073, 0.167026, 0.136547]),
    ],
)
def test_worked_values(targets, regulariser, picks, variances):
    chosen = list(sift(ITEMS, np.array(targets), 4, regulariser))
    assert chosen == picks
    left = [variance(ITEMS[chosen[:count]], np.array(targets), regulariser) for count in range(1, 5)]
    assert left == pytest.approx(variances, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_it_equals_brute_force(shortlist, seed):
    width, targets, regulariser = (3, 8, 20)[seed % 3], (1, 4, 30, 100)[seed % 4], (0.01, 0.1, 3.0)[seed // 4]
    items, aims = unit(50, width, seed), unit(targets, width, seed + 100)
    expected = brute_force(items.astype(float), aims.astype(float), 15, regulariser)
    assert list(sift(items, aims, 15, regulariser)) == expected


@pytest.mark.parametrize("regulariser", [LEAST_REGULARISER, 0.1])
@pytest.mark.parametrize("common", [0, 3])
def test_float32_does_not_drift_over_a_long_run(shortlist, regulariser, common):
    items, targets = unit(500, 24, 1, common), unit(5, 24, 2, common)
    assert list(sift(items, targets, 300, regulariser)) == by_covariance(items, targets, 300, regulariser)


def test_sparse_vectors_and_a_mask_change_nothing(shortlist):
    items, targets = (unit(count, 40, count) * (unit(count, 40, count + 1) > 0.1) for count in (200, 6))
    among = np.arange(200) % 3 > 0
    expected = np.flatnonzero(among)[by_covariance(items[among], targets, 40, 0.1)].tolist()
    assert list(sift(items, targets, 40, among=among)) == expected
    assert list(sift(sparse.csr_array(items), sparse.csr_array(targets), 40, among=among)) == expected


def test_of_equal_items_the_first_is_picked(shortlist):
    items, targets = unit(5, 6, 0), unit(2, 6, 1)
    assert list(sift(np.tile(items, (20, 1)), targets, 20)) == list(sift(items, targets, 20))


def test_thousands_of_targets_need_no_matrix_of_items_by_targets():
    items, targets = unit(20_000, 32, 0), unit(5000, 32, 1)
    tracemalloc.start()
    picks = list(sift(items, targets, 5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(picks)) == 5
    assert peak < len(items) * len(targets) * 4 / 20


@pytest.mark.parametrize("regulariser", [0, -1, float("nan"), float("inf")])
def test_a_bad_regulariser_is_refused(regulariser):
    with pytest.raises(InputError, match="regulariser"):
        next(sift(ITEMS, ITEMS, 1, regulariser))
