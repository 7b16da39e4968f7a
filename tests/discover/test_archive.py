import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.discover.archive import Archive, Node

R, A, B, C = range(4)


def node(id, parent, value):
    return Node(id, parent, value, value, str(id))


@pytest.fixture
def published():
    archive = Archive([node(R, None, 0.0)])
    archive.visit(R, 4, best_child=1.0)
    archive.admit([node(A, R, 1.0), node(B, R, 0.8)])
    archive.visit(A, 4, best_child=0.5)
    archive.admit([node(C, A, 0.5)])
    return archive


def test_puct_scores_and_choices(published):
    assert published.puct_scores() == pytest.approx({R: 1.016667, A: 0.62, B: 1.25, C: 0.8}, abs=1e-6)
    assert published.by_puct(2) == published.by_puct(3) == [B, C]


def test_a_group_of_failures_counts_as_visits_to_the_whole_line(published):
    published.visit(C, 7, best_child=None)
    assert published.puct_scores() == pytest.approx({R: 1 + 0.2 / 16, A: 0.5 + 0.8 / 12, B: 1.4, C: 0.5 + 0.4 / 8})


def test_each_parent_keeps_its_best_two_children_and_the_archive_its_best_states():
    archive = Archive([node(0, None, -9.0), node(1, None, None)], most_states=5)
    assert archive.admit([node(2, 0, 1.0), node(3, 0, 2.0), node(4, 1, -1.0)]) == set()
    assert archive.admit([node(5, 0, 3.0), node(6, 2, 0.0)]) == {2, 4}
    assert list(archive.kept) == [5, 3, 6, 0, 1]
    assert [n.id for n in archive.lineage(6)] == [6, 2, 0]


def test_greedy_reuse_gives_each_group_one_of_the_best(published):
    random = np.random.default_rng(0)
    assert published.greedily(2, 0.0, random) == [A, B]
    firsts = [published.greedily(2, 0.5, random)[0] for _ in range(400)]
    assert set(firsts) == {A, B} and firsts.count(B) / 400 == pytest.approx(0.25, abs=0.06)


@given(st.lists(st.lists(st.integers(-5, 5), max_size=3), min_size=3, max_size=45))
def test_puct_takes_the_best_states_that_are_not_kin(groups):
    archive, ids = Archive([node(id, None, None) for id in range(3)], most_states=12), iter(range(3, 999))

    def are_kin(one, other):
        return any(n.id == a for a, b in [(one, other), (other, one)] for n in archive.lineage(b))

    for step in zip(*[iter(groups)] * 3, strict=False):
        scores, wanted = archive.puct_scores(), []
        for id in sorted(scores, key=lambda id: -scores[id]):
            if not any(are_kin(id, other) for other in wanted):
                wanted.append(id)
        assert archive.by_puct(3) == wanted[:3]
        families = list(zip(wanted[:3], step, strict=True))
        for parent, values in families:
            archive.visit(parent, 4, max(values, default=None))
        archive.admit([node(next(ids), parent, value) for parent, values in families for value in values])
