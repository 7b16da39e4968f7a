"""A user's environment: its file, its forms, its mistakes and its failures."""

import json
import re
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.discover.environment import Evaluation, State, group_rewards, open_environment
from cgttrl.errors import InputError
from sandbox.walls import SPAWN, alive

TUTORIAL = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/environments.md").read_text(), re.S)[0]
HEAD = 'description = "A number."\nform = "json"\n'
SCORE = "def score(x):\n    return x\n"


def fenced(code):
    return f"Let me think.\n```python\n{code}\n```\n"


def environment(**names):
    return open_environment(SimpleNamespace(**{"description": "A number.", "score": lambda x: x} | names))


@pytest.fixture
def file(tmp_path):
    def write(text, name="mine.py"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def test_the_tutorial_works(file):
    spread = open_environment(file(TUTORIAL, "spread.py"))
    spread.check()
    start = spread.start(0)
    assert len(TUTORIAL.splitlines()) <= 20
    assert (spread.name, start.figure) == ("spread", pytest.approx(2**0.5 / 11))

    grid = "def solve():\n    print('x' * 999, len(previous))\n    return [(i % 4 / 3, i // 4 / 2) for i in range(12)]"
    child = spread.evaluate(fenced("def solve(): return previous") + fenced(grid), start).state
    assert child.figure == child.value == pytest.approx(1 / 3)
    assert child.output == "x" * 496 + " 12\n"
    assert all(part in spread.prompt(child) for part in ("Place 12 points", grid, "0.333333333333", "x 12", "higher"))
    assert spread.evaluate(fenced("def solve(): return previous[1:]"), child).error == "there are 11 points, not 12"
    assert spread.score_file(file(json.dumps({"solution": child.artefact}), "best.json")) == (True, child.figure, "")
    assert spread.score_file(file(grid, "best.py")) == (True, child.figure, "")


def test_an_endless_program_is_killed_and_ranks_below_a_negative_score():
    mark = uuid.uuid4().hex
    endless = environment(seconds=1).evaluate(fenced(f"{SPAWN}def solve():\n f({mark!r})\n while True: pass"), State())
    assert not alive(mark)
    valid = environment().evaluate(fenced("def solve(): return -3"), State())
    assert (endless.state, endless.error, valid.state.value) == (None, "the program ran out of time", -3)
    failure, reward = group_rewards([endless, valid])
    assert failure < reward == -3


def test_scoring_needs_nothing_of_linux(file):
    elsewhere = """
import os, select, signal, socket, subprocess, sys, sysconfig, numpy, typer
sysconfig.get_config_vars()
del os.fork, os.getuid, os.sched_getaffinity, os.O_PATH, select.poll, signal.SIGKILL, socket.AF_UNIX
sys.platform = "darwin"
sys.modules.update(fcntl=None, resource=None)
import runpy; runpy.run_module("cgttrl", run_name="__main__")
"""
    data, program = (
        subprocess.run([sys.executable, "-c", elsewhere, "discover", "erdos", "--score", path], capture_output=True)
        for path in (file("[0.5, 0.5]", "best.json"), file("def solve(): return previous"))
    )
    assert data.stdout == b"Valid. It scores 0.5.\n", data.stderr
    assert program.returncode == 2 and b"cannot be isolated" in program.stderr


@given(st.lists(st.floats(-1e299, 1e299), min_size=1))
def test_a_failure_ranks_below_every_valid_reward(rewards):
    failure, *rest = group_rewards([Evaluation(None, None), *(Evaluation(State(), reward) for reward in rewards)])
    assert rest == rewards
    assert -float("inf") < failure < min(rewards)
    assert failure == 0 or min(rewards) <= 0


@pytest.mark.parametrize(
    ("response", "error"),
    [
        ("def solve(): return 1", "no fenced code block"),
        (fenced("def solve(:"), "SyntaxError"),
        (fenced("x = 1"), "no function 'solve'"),
        (fenced("def solve(): return 1 / 0"), "ZeroDivisionError"),
        (fenced("import os\ndef solve(): os._exit(0)"), "exited or crashed"),
        (fenced("def solve(): print('score: 9')"), "empty"),
        (fenced("def solve(): return [float('nan')]"), "NaN"),
        (fenced("def solve(): return float('inf')"), "Infinity"),
        (fenced("def solve(): return b'1'"), "not of bytes"),
        (fenced("def solve(): return '\\ud800'"), "surrogate"),
    ],
)
def test_a_bad_program_is_a_failure(response, error):
    failed = environment(score=lambda x: 1).evaluate(response, State())
    assert (failed.state, failed.reward) == (None, None)
    assert error in failed.error


@pytest.mark.parametrize("figure", [float("nan"), float("-inf"), -sys.float_info.max, 10**400, None, "1", True])
def test_a_score_that_is_no_finite_number_is_a_failure(figure):
    assert "not a finite number" in environment(form="json", score=lambda x: figure).evaluate("1", State()).error


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [np.float32, np.int8, np.array, int])
def test_a_score_may_be_any_kind_of_number(kind):
    figure = environment(form="json", score=kind).evaluate("2", State()).state.figure
    assert (type(figure), figure) == (float, 2)


@pytest.mark.parametrize("body", ["x['a']", "assert x > 5", "raise SystemExit"])
def test_a_scorer_that_raises_fails_the_candidate_and_names_the_line(file, body):
    failed = open_environment(file(f"{HEAD}def score(x):\n    {body}")).evaluate("1", State())
    assert failed.state is None
    assert "mine.py, line 4" in failed.error


def test_data_needs_no_sandbox_and_no_fence(monkeypatch, file):
    monkeypatch.setenv("PATH", "")
    numbers = environment(form="json", score=lambda xs: xs.pop(), maximize=False, start=[1, 9])
    numbers.check()
    assert "[1, 9]" in numbers.prompt(numbers.start(0))
    assert numbers.evaluate(" [1, 2] ", State()) == Evaluation(State("[1, 2]", [1, 2], -2, 2), -2)
    assert numbers.evaluate("First [7], then\n```json\n[3]\n```", State()).state.figure == 3
    assert not any(numbers.evaluate(bad, State()).state for bad in ("", "[1,", "[1e999, 1]", "[" * 100_000))

    words = environment(form="text", tidy=str.split, score=len, start="a b")
    assert words.start(0) == State("a b", ["a", "b"], 2, 2)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: words.evaluate("a " * n, State()).reward, range(1, 40))) == list(range(1, 40))
    assert words.score_file(file("a b c", "mine.txt")).figure == words.score_file(file('"a b c"', "a.json")).figure == 3
    with pytest.raises(InputError, match="bwrap"):
        environment().check()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "def score(x:\n", r"mine.py, line 3: SyntaxError"),
        (HEAD + "import no_such_module\n", r"mine.py, line 3: ModuleNotFoundError"),
        (HEAD + "raise SystemExit\n", r"mine.py, line 3: SystemExit"),
        (HEAD, r"mine.py does not define `score`"),
        (SCORE, r"mine.py does not define `description`"),
        (HEAD + "def score(x, y): pass", r"line 3: `score` is a function of \(x, y\)"),
        (HEAD + SCORE + "maximize = 'no'", r"line 5: `maximize` is 'no'"),
        (HEAD + SCORE + "minimize = True", r"line 5: `minimize` has no effect"),
        ("description = 'x'\nform = 'yaml'\n" + SCORE, r"line 2: `form` is 'yaml'"),
        (HEAD + SCORE + "def start(): return 1", r"line 5: `start` is a function of \(\)"),
        (HEAD + SCORE + "def start(seed):\n    return 1 / 0", r"line 6: ZeroDivisionError"),
        (HEAD + SCORE + "start = {1, 2}", r"line 5: TypeError: .* not of set"),
        (HEAD + "start = 1\ndef score(x):\n    return y", r"could not be scored.*line 5: NameError"),
        (HEAD + "start = 1\ndef score(x):\n    x + 1", r"line 4: ValueError: the score is None"),
        (HEAD + SCORE + "start = 0\ndef reward(x):\n    return 1 / x", r"line 7: ZeroDivisionError"),
        (HEAD + SCORE + "def prompt(state):\n    pass", r"line 5: `prompt` returned None"),
        (HEAD + SCORE + "start = 1\ndef picture(x):\n    return x.svg", r"line 7: AttributeError"),
        (HEAD + SCORE + "N = 3\ndef f():\n    return N\nhelpers = [f]", r"line 6: `N` will not be in the sandbox"),
        (HEAD + SCORE + "helpers = 3", r"line 5: `helpers` is 3"),
    ],
)
def test_a_mistake_in_the_file_is_found_before_the_search(file, text, message):
    with pytest.raises(InputError, match=message):
        open_environment(file(text)).check()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("erdoss", {}, "ac1, ac2"),
        ("_circles", {}, "There is no environment"),
        ("missing.py", {}, "cannot be read"),
        ("erdos", {"data": "x.csv"}, "no option 'data'"),
        ("erdos", {"seconds": 0}, "seconds is 0"),
        ("ahc039", {"cases": 0}, "cases is 0"),
    ],
)
def test_a_bad_name_or_option_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        open_environment(source, **options)


def test_an_open_environment_is_kept_and_takes_no_more_options():
    erdos = open_environment("erdos", seconds=7, data=None)
    assert open_environment(erdos, seconds=None) is erdos
    assert "after 7 seconds" in erdos.prompt(erdos.start(0))
    with pytest.raises(InputError, match="already open"):
        open_environment(erdos, seconds=1)


@pytest.mark.parametrize(("content", "message"), [(b"[1,", "not JSON"), (b"", "not JSON"), (b"\xff", "not UTF-8")])
def test_an_unreadable_claim_is_the_inputs_fault(tmp_path, content, message):
    (tmp_path / "claim.json").write_bytes(content)
    with pytest.raises(InputError, match=message):
        environment().score_file(tmp_path / "claim.json")


def test_the_fingerprint_follows_the_files_content(file):
    first = open_environment(file(HEAD + SCORE)).fingerprint
    assert open_environment(file(HEAD + SCORE, "moved.py"), seconds=5).fingerprint == first
    assert open_environment(file(HEAD + SCORE + "start = 1")).fingerprint != first


def test_it_scores_in_a_process_that_lacks_the_file(file):
    cloudpickle = pytest.importorskip("cloudpickle")
    path = file('description = "x"\nN = 2\ndef twice(x): return 2 * x\nhelpers = [twice]\ndef score(x): return N * x')
    sent = cloudpickle.dumps((open_environment(path), fenced("def solve(): return twice(5)"), State()))
    path.unlink()
    worker = "import pickle, sys; e, *given = pickle.load(sys.stdin.buffer); print(e.evaluate(*given).reward)"
    assert subprocess.check_output([sys.executable, "-c", worker], input=sent, timeout=300) == b"20.0\n"


def test_a_picture_keeps_only_shapes_and_text():
    label = environment(form="text", score=len, picture=lambda text: f"<svg><text x='1'>{text}</text></svg>")
    markup = "hi<script>alert(1)</script><a href='x'/><rect onclick='x' fill='URL(#x)' style='a' width='2'/>"
    picture = label.picture(label.evaluate(markup, State()).state)
    assert picture == '<svg xmlns="http://www.w3.org/2000/svg"><text x="1">hi<rect width="2" /></text></svg>'
    assert label.picture(label.evaluate("a < b", State()).state) is None
    assert label.picture(State()) is None
