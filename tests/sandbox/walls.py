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
    assert attempt("return sorted(name for name in os.listdir('/proc') if name.isdigit())").value == ["1"]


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


def next_jail():
    """The one that the next sandbox will be forked in."""
    with Session("") as session:
        return session._box._cell._jail


def in_one_jail(*bodies, **limits):
    """Run each as the next candidate of the same warden."""
    first = next_jail()
    outcomes = [attempt(body, **limits) for body in bodies]
    assert next_jail() is first
    return outcomes


def the_warden_is_out_of_reach(folder):
    body = "return os.getpid(), os.getppid(), os.getsid(0), os.getpgid(0), sorted(os.listdir('/proc/self/fd'))"
    for gpu in (False, True):  # 0 stands for a process outside; the last descriptor is that of the listing
        assert attempt(body, gpu=gpu).value == [1, 0, 1, 1, ["0", "1", "2", "3", "4"]]
    assert attempt("return os.readlink('/proc/self/fd/0'), error(os.kill, -1, 0)").value == ["/dev/null", "ESRCH"]
    signalled, after = in_one_jail("os.kill(0, 19); os.kill(0, 9)", "return 1")
    assert (signalled.status, after.value) == ("ok", 1)


def no_new_privileges(folder):
    for status in (attempt("return open('/proc/self/status').read()").value, run(["cat", "/proc/self/status"]).stdout):
        assert all(f"Cap{kind}:\t{0:016}" in status for kind in ("Inh", "Prm", "Eff", "Amb")), status
        assert "NoNewPrivs:\t1" in status and "Seccomp:\t2" in status
    for kind in ("user", "mount", "pid", "net"):
        assert "not permitted" in run(["unshare", f"--{kind}", "true"]).stderr
    assert attempt("import ctypes; return ctypes.CDLL(None).umount2(b'/proc', 2)").value == -1
    memory_file = "ctypes.CDLL(None, use_errno=True).memfd_create(b'x', 0)"  # which some builds of Python lack
    assert attempt(f"import ctypes; {memory_file}; return errno.errorcode[ctypes.get_errno()]").value == "ENOSYS"


def a_candidate_leaves_nothing_for_the_next(folder):
    look = """
import builtins, resource, signal
read = lambda name: open(f"/proc/self/{name}").read()
return {
    "files": sorted(os.listdir()), "room": os.statvfs(".")[2:8], "mode": os.stat(".").st_mode,
    "processes": [name for name in os.listdir("/proc") if name.isdigit()],
    "port": read("net/tcp"), "sockets": read("net/unix"), "traffic": read("net/dev"),
    "limits": read("limits"), "priority": os.nice(0), "cores": sorted(os.sched_getaffinity(0)), "umask": os.umask(0),
    "alarm": str(signal.getsignal(signal.SIGALRM)), "environment": dict(os.environ), "python": dir(builtins),
}
"""
    litter = """
import builtins, resource, signal
os.mkdir("locked"); open("locked/note", "w").write("x"); os.chmod("locked", 0); error(os.chmod, ".", 0o700)
server, named = socket.create_server(("127.0.0.1", 4000)), socket.socket(socket.AF_UNIX)
client = socket.create_connection(("127.0.0.1", 4000)); server.accept()[0].close(); named.bind("\\0note")
resource.setrlimit(resource.RLIMIT_STACK, (2**22, 2**22)); os.nice(1); os.umask(0o777)
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); signal.signal(signal.SIGALRM, signal.SIG_IGN)
os.environ["NOTE"] = builtins.note = "x"
if not os.fork():
    os.setsid(); time.sleep(20); os._exit(0)
"""
    before, littered, after = in_one_jail(look, litter + look, look)
    assert after.value == before.value, (before, after)
    unchanged = {name for name in before.value if littered.value[name] == before.value[name]}
    assert unchanged <= {"mode", "cores"}, littered  # root's scratch is not its stand-in's; there may be one core


def a_candidate_inherits_no_memory_or_output_of_the_last(folder):
    search = """
import ctypes, re
spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in open("/proc/self/maps") if " rw" in line]
return any(re.search(rb"needle-[0-9]{6}", (ctypes.c_char * (end - start)).from_address(start)) for start, end in spans)
"""
    holder = f"print('needle-123456'); os.write(2, b'needle-123456')\n{search}"
    held, after = in_one_jail(holder, search)
    assert (held.value, after.value, after.stdout, after.stderr) == (True, False, "", "")


def a_jail_is_sound_after_any_ending(folder):
    endings = ["os._exit(0)", "os.abort()", "print('x' * 9999)", "while time.process_time() < 5: pass", "return 1"]
    outcomes = in_one_jail(*endings, output_bytes=999, cpu_seconds=0.3)
    assert [outcome.status for outcome in outcomes] == ["failed", "failed", "overflow", "timeout", "ok"]


def a_jail_that_was_killed_is_replaced(folder):
    os.kill((killed := next_jail()).warden, signal.SIGKILL)
    killed._process.wait(20)
    assert attempt("return 1").value == 1


def candidates_at_the_same_time_are_apart(folder):
    code = f"{ERRORS}server = socket.create_server(('127.0.0.1', 4000))\nos.mkdir('mine')\n"
    code += "def f(): return error(os.kill, -1, 0)"
    with Session(code) as first, Session(code) as second:
        assert (first.call("f").value, second.call("f").value) == ("ESRCH", "ESRCH")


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


def the_limits_hold_after_the_first_thread_has_ended(folder):
    body = """
import ctypes, threading
def spin():
    while time.process_time() < 5: pass
    os._exit(0)
threading.Thread(target=spin).start()
ctypes.CDLL(None).pthread_exit(None)
"""
    assert "CPU" in attempt(body, cpu_seconds=0.3).stderr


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
    the_warden_is_out_of_reach,
    no_new_privileges,
    a_candidate_leaves_nothing_for_the_next,
    a_candidate_inherits_no_memory_or_output_of_the_last,
    a_jail_is_sound_after_any_ending,
    a_jail_that_was_killed_is_replaced,
    candidates_at_the_same_time_are_apart,
    processes_are_counted_for_each_sandbox,
    memory_is_limited_for_one_process,
    memory_is_limited_for_all_together,
    cpu_time_is_limited_and_sleep_is_free,
    the_limits_hold_after_the_first_thread_has_ended,
    no_child_outlives_a_return_or_a_timeout,
    no_child_outlives_a_killed_parent,
    a_session_lives_as_long_as_its_object_not_its_thread,
]

if __name__ == "__main__":
    for promise in PROMISES:
        with tempfile.TemporaryDirectory() as made:
            promise(Path(made))
        print(promise.__name__)
