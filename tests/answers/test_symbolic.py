import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cgttrl.answers import equivalent, majority_vote, symbolic

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def run_python(code):
    return subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, timeout=120, start_new_session=True
    )


def test_threads_get_the_right_verdicts():
    pairs = [(r"\frac{3}{4}", "0.75"), ("9^{9^{9^9}}", "1"), *((rf"\sqrt{{{n * n}}}", "5") for n in range(3, 8))]
    with ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(lambda pair: equivalent(*pair), pairs))
    assert verdicts == [True, False, False, False, True, False, False]


def test_a_hopeless_answer_runs_into_the_time_limit_once_in_a_vote(monkeypatch):
    assert equivalent("3^2", "9")
    starts = []
    start = symbolic._start
    monkeypatch.setattr(symbolic, "_start", lambda: starts.append(1) or start())
    monkeypatch.setattr(symbolic, "TIME_LIMIT", 1.0)
    vote = majority_vote(["(10^{9})!", *map(str, range(62)), "61"])
    assert (vote.answer, vote.tied) == ("61", False)
    assert equivalent("4^2", "16")
    assert len(starts) == 1


def test_towers_and_deep_brackets_equal_nothing(monkeypatch):
    monkeypatch.setattr(symbolic, "TIME_LIMIT", 1.0)
    for formula in "9**9**9", "9^{9^9}", "(" * 290 + "x" + ")" * 290, "(" * 10**6:
        assert not equivalent(formula, "1+1")


def test_code_in_an_answer_is_not_run(tmp_path):
    path = tmp_path / "written"
    assert not equivalent(f"open({str(path)!r}, 'w')", "1+1")
    assert not symbolic.equal(rf"\text{{open({str(path)!r}, 'w')}}", "1+1")
    assert not path.exists()


def test_plain_answers_need_neither_sympy_nor_a_child_process():
    result = run_python(r"""
import subprocess, sys
from cgttrl.answers import majority_vote
subprocess.Popen = None
print(majority_vote(["Paris", "B", "3:45", "12/25/1937", "7", "50%", r"\frac12", "0.5"]).agreement)
print({"sympy", "math_verify"} & set(sys.modules))
""")
    assert (result.stdout, result.stderr) == ("0.375\nset()\n", "")


def test_without_math_verify_formulas_are_compared_as_text(monkeypatch):
    monkeypatch.setattr(symbolic, "_available", lambda: False)
    assert equivalent("x + 1", "x+1")
    assert not equivalent("x + 1", "1 + x")


@posix_only
def test_ctrl_c_at_the_terminal_does_not_reach_the_child():
    result = run_python("""
import os, signal
from cgttrl.answers import equivalent, symbolic
signal.signal(signal.SIGINT, lambda *_: None)
equivalent("2^2", "4")
child = symbolic._worker._process
os.killpg(0, signal.SIGINT)
print(equivalent("2^3", "8"), symbolic._worker._process is child)
""")
    assert (result.stdout, result.stderr) == ("True True\n", "")


@posix_only
def test_a_child_that_died_while_idle_is_replaced():
    assert equivalent("5^2", "25")
    child = symbolic._worker._process
    os.kill(child.pid, signal.SIGKILL)
    child.wait()
    assert equivalent("6^2", "36")


def test_the_child_ends_when_its_parent_is_gone():
    with symbolic._start() as child:
        child.stdin.close()  # all that a child sees of its parent's death
        assert child.wait(timeout=120) == 0
