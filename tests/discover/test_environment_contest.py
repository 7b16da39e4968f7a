import shutil

import numpy as np
import pytest

from cgttrl.discover.environment import State, open_environment
from cgttrl.discover.environments._polygon import holds, read_polygon
from cgttrl.discover.environments.ahc039 import FISH, Contest, shoals

needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")

AROUND_THE_FIRST_MACKEREL = """#include <cstdio>
int main() {
    int n, x, y;
    scanf("%d %d %d", &n, &x, &y);
    printf("4 %d %d %d %d %d %d %d %d", x, y, x + 3000, y, x + 3000, y + 3000, x, y + 3000);
}"""


def test_a_concave_polygon_holds_its_inside_and_its_edges():
    letter_u = "9  0 0  3 0  6 0  6 6  4 6  4 2  2 2  2 6  0 6"  # one vertex is no corner
    points = np.array(list(np.ndindex(8, 8)))
    expected = [x <= 6 and y <= 6 and not (x == 3 and y > 2) for x, y in points]
    corners = read_polygon(f"4 0 0 1 0 1 1 0 1\n{letter_u}\n")  # the last one counts
    assert holds(corners, points).tolist() == holds(corners[::-1], points).tolist() == expected
    assert len(read_polygon("4 0 0 100000 0 100000 100000 0 100000")) == 4


@pytest.mark.parametrize(
    ("printed", "error"),
    [
        ("", "whole numbers"),
        ("4 0 0 1 0 1 -1 0 -1", "whole numbers"),
        ("4 0 0 1.0 0 1 1 0 1", "whole numbers"),
        ("3 0 0 1 0 1 1", "not 3"),
        ("1001" + " 0 0" * 1001, "not 1001"),
        ("4 0 0 1 0 1 1", "ends before"),
        ("4 0 0 100001 0 100001 1 0 1", "above 100000"),
        ("4 0 0 2 0 2 2 1 2", "edge 3"),
        ("5 0 0 1 0 1 0 1 1 0 1", "edge 1"),
        ("4 0 0 1 0 2 0 3 0", "touch or cross"),  # no area
        ("6 0 0 3 0 2 0 2 2 1 2 0 2", "touch or cross"),  # a spike
        ("6 0 1 3 1 3 2 1 2 1 0 0 0", "touch or cross"),  # a crossing
        ("8 0 0 1 0 1 1 2 1 2 2 1 2 1 1 0 1", "touch or cross"),  # two squares that share a corner
        ("8 0 0 100000 0 100000 100000 6 100000 6 99999 5 99999 5 100000 0 100000", "400002 long"),
    ],
    ids=lambda value: value[:30],
)
def test_an_illegal_polygon_is_refused(printed, error):
    with pytest.raises(ValueError, match=error):
        read_polygon(printed)


def test_a_case_has_distinct_fish_in_the_sea():
    assert len(np.unique(shoals(0), axis=0)) == 2 * FISH
    assert 0 <= shoals(0).min() < shoals(0).max() <= 100_000
    assert not np.array_equal(shoals(0), shoals(1))


@needs_compiler
def test_a_program_is_compiled_run_and_scored(tmp_path):
    contest = open_environment(Contest(cases=2, case_seconds=60))
    contest.check()
    scores = []
    for fish in map(shoals, range(2)):
        inside = ((fish >= fish[0]) & (fish <= fish[0] + 3000)).all(axis=1)
        scores.append(max(0, inside[:FISH].sum() - inside[FISH:].sum() + 1))
    found = contest.evaluate(f"```cpp\n{AROUND_THE_FIRST_MACKEREL}\n```", State())
    assert found.state.figure == np.mean(scores) > 1
    assert found.reward == found.state.figure / 1500
    assert "<polygon" in contest.picture(found.state)
    (tmp_path / "net.cpp").write_text(AROUND_THE_FIRST_MACKEREL)
    assert contest.score_file(tmp_path / "net.cpp") == (True, found.state.figure, "")


@needs_compiler
@pytest.mark.parametrize(
    ("code", "seconds", "error"),
    [
        ("int main() { return missing; }", 60, "the compiler failed: main.cpp:1"),
        ("int main() { return 1; }", 60, "case 0: the program failed"),
        ("int main() { for (volatile int i = 0; i == 0;); }", 0.2, "case 0: the program ran out of time"),
        (AROUND_THE_FIRST_MACKEREL.replace("x, y + 3000)", "x + 1, y + 3000)"), 60, "case 0: edge 3"),
    ],
)
def test_a_bad_program_fails(code, seconds, error):
    assert error in open_environment(Contest(2, seconds)).evaluate(f"```\n{code}\n```", State()).error
