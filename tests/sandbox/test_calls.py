import math
import shutil
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from cgttrl.errors import Cancelled, InputError
from cgttrl.sandbox import Limits, Session, call, cancel_on, jail, run
from sandbox.walls import SPAWN, alive, soon

PATIENT = Limits(seconds=120)


def test_a_command_gets_files_and_stdin_and_gives_files_back():
    files = {"bin/go": b"#!/bin/sh\ncat data /dev/stdin > out; echo said > /dev/stdout; echo oh >&2", "data": b"\xff"}
    outcome = run(["bin/go"], files=files, stdin=b"x" * 500_000, collect=["out", "absent", "bin"], limits=PATIENT)
    assert (outcome.status, outcome.stdout, outcome.stderr) == ("ok", "said\n", "oh\n")
    assert outcome.files == {"out": b"\xff" + b"x" * 500_000}


def test_a_collected_link_is_followed_inside_the_sandbox(tmp_path):
    (tmp_path / "secret").write_text("mine")
    outcome = run(["ln", "-s", str(tmp_path / "secret"), "out"], collect=["out"])
    assert (outcome.status, outcome.files) == ("ok", {})


@pytest.mark.parametrize(
    ("command", "said"),
    [(["sh", "-c", "exit 3"], "status 3"), (["sh", "-c", "kill -9 $$"], "signal 9"), (["absent"], "absent")],
)
def test_a_failed_command_says_why(command, said):
    outcome = run(command)
    assert outcome.status == "failed" and said in outcome.stderr


@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_a_program_compiled_in_one_sandbox_runs_in_another():
    source = b'#include <cstdio>\nint main() { int n; scanf("%d", &n); printf("%d", 2 * n); }'
    built = run(["g++", "main.cpp", "-o", "main"], files={"main.cpp": source}, collect=["main"], limits=PATIENT)
    assert run(["./main"], files=built.files, stdin=b"21").stdout == "42", built.stderr


def test_this_python_and_its_packages_work_inside():
    code = "import multiprocessing, scipy.special, torch\ndef g(x): return x + 1\n"
    code += "def f():\n with multiprocessing.get_context('fork').Pool(2) as pool: n = pool.map(g, [1, 2])\n"
    code += " return scipy.special.gamma(4), torch.tensor(n).numpy()"
    outcome = call(code, "f", limits=PATIENT)
    assert outcome.value and (outcome.value[0], outcome.value[1].tolist()) == (6, [2, 3]), outcome
    assert run([sys.executable, "-c", "import psutil; print(psutil.__file__)"]).stdout.strip() == psutil.__file__


def test_values_cross_both_ways_apart_from_what_is_printed():
    array = np.array([[1.5, np.nan]], dtype=np.float32)
    code = "from __future__ import annotations\ndef f(a, b):\n print('[1]')\n return {'a': a * k, 'b': (b, nan, 2**80)}"
    outcome = call(code, "f", [array, "é"], variables={"k": 2}, preamble="from math import nan", limits=PATIENT)
    np.testing.assert_array_equal(outcome.value["a"], array * 2, strict=True)
    text, nan, large = outcome.value["b"]
    assert (outcome.stdout, text, large) == ("[1]\n", "é", 2**80) and math.isnan(nan)


@pytest.mark.parametrize(
    ("code", "status", "said"),
    [
        ("def f():\n    return 1 / 0", "failed", "line 2, in f\n    return 1 / 0"),
        ("def f(:", "failed", "SyntaxError"),
        ("def g(): pass", "failed", "no function 'f'"),
        ("def f(): return object()", "failed", "cannot cross"),
        ("def f(): x = []; x.append(x); return x", "failed", "nested"),
        ("exit(0)", "failed", "SystemExit"),
        ("import os\ndef f(): os._exit(0)", "failed", "before it had finished"),
        ("def f(): print('x' * 5000)", "overflow", "printed over 1,000"),
        ("import sys\nfor _ in range(10**5): print('x' * 99, file=sys.stderr)", "overflow", "printed over"),
        ("def f(): return 'x' * 5000", "overflow", "value is over 2,000"),
        ("import os\ndef f(): os.write(3, b'\\xff' * 8)", "overflow", "value is over"),
        ("import os\ndef f(): os.write(3, (2).to_bytes(8, 'little') + b'?+')", "failed", "cannot be read"),
    ],
)
def test_a_call_that_goes_wrong_has_no_value_and_says_why(code, status, said):
    outcome = call(code, "f", limits=Limits(seconds=60, output_bytes=1000, value_bytes=2000))
    assert (outcome.status, outcome.value) == (status, None)
    assert said in outcome.stderr and len(outcome.stdout) <= 1000


def test_a_loop_times_out_while_a_poor_score_stands():
    spin = "import time\ndef f():\n print('going')\n while time.process_time() < 20: pass\n return 0"
    looped = call(spin, "f", limits=Limits(seconds=1))
    assert (looped.status, looped.value, looped.stdout) == ("timeout", None, "going\n")
    assert call("def f(): return -3", "f").value == -3


def test_a_session_keeps_state_survives_an_exception_and_ends_at_a_crash():
    code = "import os\nprint('hi')\nseen = []\ndef add(x): seen.append(1 / x); return seen\ndef die(): os._exit(0)"
    with Session(code) as session:
        assert session.loaded.stdout == "hi\n"
        assert session.call("add", [1]).value == [1]
        assert session.call("add", [0]).status == "failed"
        assert session.call("add", kwargs={"x": 2}).value == [1, 0.5]
        assert [session.call("die").status, session.call("add", [1]).status] == ["failed", "failed"]
    with Session("1 / 0") as broken:
        assert "ZeroDivisionError" in broken.call("f").stderr


def test_threads_get_their_own_answers_and_nothing_is_left_behind(monkeypatch):
    me, code = psutil.Process(), "def f(x): return x"
    before = me.num_fds(), set(me.children())
    with Session(code, limits=PATIENT) as session, ThreadPoolExecutor(4) as pool:
        both = pool.map(lambda x: (session.call("f", [x]).value, call(code, "f", [x], limits=PATIENT).value), range(8))
        assert list(both) == [(x, x) for x in range(8)]
    monkeypatch.setattr(jail, "IDLE_SECONDS", 0)
    assert soon(lambda: me.num_fds() <= before[0] and set(me.children()) <= before[1])


def test_cancelling_kills_the_calls_of_its_own_threads_alone():
    cancel, mark = threading.Event(), uuid.uuid4().hex
    with ThreadPoolExecutor(1, initializer=cancel_on, initargs=[cancel]) as pool:
        code = f"{SPAWN}    subprocess.run(['sleep', '60'])"
        running, waiting = (pool.submit(call, code, "f", [mark], limits=PATIENT) for _ in range(2))
        assert soon(lambda: alive(mark))
        cancel.set()
        assert isinstance(running.exception(), Cancelled) and isinstance(waiting.exception(), Cancelled)
    assert not alive(mark) and call("def f(): return 1", "f").value == 1


def test_bad_input_is_refused():
    for bad in (0, -1, math.nan, math.inf):
        with pytest.raises(InputError, match="seconds"):
            Limits(seconds=bad)
    with pytest.raises(InputError, match="scratch folder"):
        run(["true"], files={"../x": b""})
    with pytest.raises(InputError, match="list"):
        run("true")
