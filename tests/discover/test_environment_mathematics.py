import json
import math

import numpy as np
import pytest

from cgttrl.discover.environment import State, open_environment

PUBLISHED = {
    "erdos": ("ttt_erdos_sequence.json", "sequence", 0.3808753232177187),
    "ac1": ("ttt_ac1_sequence.json", "sequence", 1.5028628982558270),
    "ac2": ("ttt_ac2_sequence.json", "sequence", 0.9591797711481764),
    "circles26": ("our_best_circles.json", "circles", 2.6359773947542573),
}


@pytest.fixture
def score(tmp_path):
    def score(name, claim):
        (tmp_path / "claim.json").write_text(json.dumps(claim))
        return open_environment(name).score_file(tmp_path / "claim.json")

    return score


def evaluate(name, expression):
    environment = open_environment(name)
    return environment.evaluate(f"```python\ndef solve():\n    return {expression}\n```", environment.start(0))


def grid(count):
    return [[(i % 6 + 0.5) / 6, (i // 6 + 0.5) / 6, 1 / 12] for i in range(count)]


@pytest.mark.parametrize(
    ("name", "solution", "figure"),
    [
        ("erdos", [0.2, 0.8, 0.8, 0.2], 0.42),
        ("erdos", [0.5] * 9, 0.5),
        ("ac1", [2, 1, 1], 1.875),
        ("ac2", [2, 1, 1], 43 / 60),
        ("ac1", [3] * 64, 2),
        ("ac2", [3] * 64, 2 / 3),
        ("circles26", grid(26), 26 / 12),
        ("circles32", grid(32), 32 / 12),
    ],
)
def test_known_figures(score, name, solution, figure):
    key = open_environment(name).definition.file_key
    for claim in (solution, {"solution": solution, "figure": 0.1}, {key: solution, "sum_radii": 9}):
        assert score(name, claim) == (True, pytest.approx(figure, abs=1e-12), "")


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_constructions_score_as_published_and_break_easily(name, public_data, score):
    file, key, figure = PUBLISHED[name]
    path = public_data / "discover" / file
    assert open_environment(name).score_file(path) == (True, pytest.approx(figure, abs=1e-12), "")

    published = json.loads(path.read_text())
    first, *rest = solution = published[key]
    if name == "circles26":
        grown = [[*solution[:i], [x, y, r + 1e-9], *solution[i + 1 :]] for i, (x, y, r) in enumerate(solution)]
        changed = [[*first[:2], -0.001], [math.nan, *first[1:]], [first[0] - 1e-6, *first[1:]], first[:2]]
        broken = [*grown, rest, [*solution, [0, 0, 0]], *([circle, *rest] for circle in changed)]
    else:
        entries = [-0.001, -1e-12, math.nan, math.inf, 1001, None, *([1.01, first + 1e-6] if name == "erdos" else [])]
        broken = [[entry, *rest] for entry in entries]
    assert not any(score(name, published | {key: claim}).valid for claim in broken)


@pytest.mark.parametrize(
    ("name", "claim", "reason"),
    [
        ("erdos", [1.01, 0.49, 0], "entry 0 is 1.01"),
        ("erdos", [0.501, -0.001, 1], "entry 1 is -0.001"),
        ("erdos", [0.5, 0.500001], "sum to"),
        ("erdos", [True, False], "entry 0 is True"),
        ("erdos", ["0.5", "0.5"], "not a finite number"),
        ("erdos", [[0.5, 0.5]], "not a finite number"),
        ("erdos", [0.5] * 100_001, "the most allowed"),
        ("erdos", {"figure": 0.3}, "not a list"),
        ("erdos", None, "empty"),
        ("ac1", [], "not a list"),
        ("ac1", [1, -0.001], "outside"),
        ("ac1", [1, 10**400], "not a finite number"),
        ("ac2", [1, math.nan], "NaN"),
        ("ac2", [0.001, 0], "under 0.01"),
        ("circles26", grid(25), "25 circles"),
        ("circles26", [*grid(25), grid(1)[0]], "circles 0 and 25 overlap"),
        ("circles26", [*grid(25), [0.5, 0.95, 0.050001]], "leaves the square"),
        ("circles26", [*grid(25), [0.5, 0.95, -0.01]], "radius of -0.01"),
    ],
)
def test_a_claim_that_breaks_a_rule_is_rejected(score, name, claim, reason):
    verdict = score(name, claim)
    assert verdict[:2] == (False, None)
    assert reason in verdict.reason


def test_erdos_stores_the_rescaled_heights_and_recomputes_the_figure():
    found = evaluate("erdos", "print('C =', overlap(previous) / 9) or np.array([0.1, 0.4, 0.4, 0.1])")
    assert found.state.artefact == pytest.approx([0.2, 0.8, 0.8, 0.2])
    assert (found.state.figure, found.state.value, found.reward) == pytest.approx((0.42, -0.42, 1 / 0.42))
    assert found.archivable
    assert not evaluate("erdos", "[0.5] * 1001").archivable
    assert "outside [0, 1]" in evaluate("erdos", "[0.9, 0.1, 0, 0]").error  # only once it is rescaled
    assert "sum to 0" in evaluate("erdos", "[0, 0]").error


def test_erdos_starts_are_valid_and_follow_the_seed():
    starts = [open_environment("erdos").start(seed).artefact for seed in range(30)]
    assert all(40 <= len(h) <= 99 and np.abs(np.array(h) - 0.5).max() <= 0.4 + 1e-12 for h in starts)
    assert starts[0] == open_environment("erdos").start(0).artefact != starts[1]


@pytest.mark.parametrize("name", ["ac1", "ac2"])
def test_the_starter_improves_on_a_constant(name):
    environment = open_environment(name, seconds=300)
    start = environment.start(1)
    found = environment.evaluate(f"```\n{start.code}```", start)
    assert found.state.value > start.value + 1e-3
    assert found.reward == (1 / found.state.figure if name == "ac1" else found.state.figure)
    assert found.archivable
    assert "<path" in environment.picture(found.state)

    clamped = evaluate(name, "[-1, 2000, 1]")
    assert (clamped.state.artefact, clamped.archivable) == ([0, 1000, 1], False)
    assert "under 0.01" in evaluate(name, "[-1.0] * 1000").error


@pytest.mark.parametrize("count", [26, 32])
def test_circles_start_empty_and_score_a_program(count):
    environment = open_environment(f"circles{count}")
    assert environment.start(0) == State()
    found = evaluate(environment.name, grid(count))
    assert found.reward == found.state.value == pytest.approx(count / 12)
    assert environment.picture(found.state).count("<circle") == count
    assert "overlap" in evaluate(environment.name, f"[[0.5, 0.5, 0.1]] * {count}").error
