"""What the sandbox promises, as checks that need only the standard library, so that any user's Python can run them.

Each one stays harmless if its promise is broken: it reaches only for what it made, and every loop ends by itself.
"""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from cgttrl.sandbox import Limits, Session, call, run

MB = 2**20
ERRORS = """
import errno, os, socket, sys, time
def error(action, *args):
    try:
        action(*args)
    except OSError as failure:
        return errno.errorcode[failure.errno]
"""
SPAWN = """
import subprocess
def f(mark):
    subprocess.Popen([mark, "40"], executable="sleep", start_new_session=True)
"""


def attempt(body, *args, **limits):
    code = "def f(*args):\n" + "".join(f"    {line}\n" for line in body.strip().split("\n"))
    return call(code, "f", args, preamble=ERRORS, limits=Limits(**{"seconds": 60} | limits))


def alive(mark):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes().startswith(mark.encode()):
                return True
    return False


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def no_network(folder):
    path, abstract = str(folder / "socket"), f"\0{uuid.uuid4()}"
    for family, address in ((socket.AF_INET, ("127.0.0.1", 0)), (socket.AF_UNIX, path), (socket.AF_UNIX, abstract)):
        with socket.socket(family) as listener, socket.socket(family) as client:
            listener.bind(address)
            listener.listen()
            client.connect(listener.getsockname())
            outcome = attempt("return error(socket.socket(args[0]).connect, args[1])", family, listener.getsockname())
            assert outcome.value in ("ECONNREFUSED", "ENOENT"), outcome
    assert attempt("return error(socket.socket, socket.AF_NETLINK, socket.SOCK_RAW)").value == "EPERM"


def no_sight_of_files_or_environment(folder):
    secret = folder / "secret.txt"
    secret.write_text("mine")
    os.environ["A_SECRET"] = "mine"
    try:
        with secret.open() as held:
            os.set_inheritable(held.fileno(), True)
            assert attempt("return error(open, args[0])", str(secret)).value == "ENOENT"
            outcome = run(["sh", "-c", "env; cat /proc/*/environ /proc/*/cmdline; ls -l /proc/*/fd/; true"])
    finally:
        del os.environ["A_SECRET"]
    assert "PATH=" in outcome.stdout and "secret" not in outcome.stdout.lower(), outcome
    assert attempt("return sorted(name for name in os.listdir('/proc') if name.isdigit())").value == ["1", "2"]


def writes_only_to_its_own_scratch(folder):
    name = uuid.uuid4().hex
    body = "return [os.access(path, os.W_OK) for path in ('/', '/dev', '/usr/lib', os.__file__, *sys.path, '.')]"
    *elsewhere, scratch = attempt(body).value
    assert scratch and not any(elsewhere)
    assert attempt("open(args[0], 'w').close(); return os.listdir('/dev/shm')", name).value.count(name) == 1
    assert attempt("return os.path.exists(args[0])", name).value is False
    assert not Path("/tmp", name).exists()


def scratch_fills_up(folder):
    body = "return [error(os.posix_fallocate, os.open(name, os.O_CREAT | os.O_RDWR), 0, 3 << 19) for name in 'ab']"
    assert attempt(body, scratch_bytes=2 * MB).value == [None, "ENOSPC"]


def its_first_process_is_out_of_reach(folder):
    body = "return [error(open, path, 'r+b') for path in ('/proc/1/mem', '/proc/1/task/1/mem')]"
    for gpu in (False, True):
        assert all(attempt(body, gpu=gpu).value)
    assert attempt("return os.getpgid(0)").value == 1  # 0 would be a group with a member outside


def no_new_privileges(folder):
    status = attempt("return open('/proc/self/status').read()").value
    assert "CapPrm:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
    assert "not implemented" in run(["unshare", "--user", "true"]).stderr
    assert attempt("return error(os.memfd_create, 'x')").value == "ENOSYS"


def processes_are_counted_for_each_sandbox(folder):
    code = """
import os, time
def f():
    for started in range(12):
        try:
            if not os.fork():
                time.sleep(20)
                os._exit(0)
        except BlockingIOError:
            return started
"""
    limits = Limits(processes=5, seconds=60)
    with Session(code, limits=limits) as first, Session(code, limits=limits) as second:
        assert (first.call("f").value, second.call("f").value) == (5, 5)


def memory_is_limited_for_one_process(folder):
    assert attempt("return len(bytearray(30 << 20))", memory_bytes=64 * MB).value == 30 * MB
    outcome = attempt("return len(bytearray(100 << 20))", memory_bytes=64 * MB)
    assert outcome.status == "failed" and "MemoryError" in outcome.stderr


def memory_is_limited_for_all_together(folder):
    outcome = attempt("os.fork(); os.fork(); held = b'x' * (25 << 20); time.sleep(20)", memory_bytes=64 * MB)
    assert outcome.status == "failed" and "bytes of memory" in outcome.stderr, outcome
    shared = attempt("held = b'x' * (25 << 20); os.fork(); os.fork(); time.sleep(0.3)", memory_bytes=64 * MB)
    assert shared.status == "ok", shared


def cpu_time_is_limited_and_sleep_is_free(folder):
    assert attempt("time.sleep(0.5)", cpu_seconds=0.3).status == "ok"
    outcome = attempt("while time.process_time() < 5: pass", cpu_seconds=0.2)
    assert outcome.status == "timeout" and "CPU" in outcome.stderr


def no_child_outlives_a_return_or_a_timeout(folder):
    mark = uuid.uuid4().hex
    with Session(SPAWN + "def wait():\n import time; time.sleep(20)") as session:
        assert session.call("f", [mark]).status == "ok" and soon(lambda: alive(mark))
        assert session.call("wait", seconds=0.1).status == "timeout"
        assert not alive(mark)
    assert call(SPAWN, "f", [mark]).status == "ok"
    assert not alive(mark)


def no_child_outlives_a_killed_parent(folder):
    mark = uuid.uuid4().hex
    program = f"""
import sys
sys.path[:] = {sys.path!r}
from cgttrl.sandbox import Session
session = Session({SPAWN + "def wait(): subprocess.run(['sleep', '40'])"!r})
session.call("f", [{mark!r}])
print("started", flush=True)
session.call("wait", seconds=40)
"""
    with subprocess.Popen([sys.executable, "-S", "-c", program], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"started\n" and soon(lambda: alive(mark))
            time.sleep(0.1)  # a guest that is idle would also notice its channel closing
        finally:
            parent.send_signal(signal.SIGKILL)
    assert soon(lambda: not alive(mark))


def a_session_lives_as_long_as_its_object_not_its_thread(folder):
    mark, sessions = uuid.uuid4().hex, []
    thread = threading.Thread(target=lambda: sessions.append(Session(SPAWN)))
    thread.start()
    thread.join()
    assert sessions[0].call("f", [mark]).status == "ok" and soon(lambda: alive(mark))
    sessions.clear()
    assert not alive(mark)


PROMISES = [
    no_network,
    no_sight_of_files_or_environment,
    writes_only_to_its_own_scratch,
    scratch_fills_up,
    its_first_process_is_out_of_reach,
    no_new_privileges,
    processes_are_counted_for_each_sandbox,
    memory_is_limited_for_one_process,
    memory_is_limited_for_all_together,
    cpu_time_is_limited_and_sleep_is_free,
    no_child_outlives_a_return_or_a_timeout,
    no_child_outlives_a_killed_parent,
    a_session_lives_as_long_as_its_object_not_its_thread,
]

if __name__ == "__main__":
    for promise in PROMISES:
        with tempfile.TemporaryDirectory() as made:
            promise(Path(made))
        print(promise.__name__)
