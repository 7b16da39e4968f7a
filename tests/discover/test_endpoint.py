"""Searching with an OpenAI-compatible server: llama.cpp's, and one of our own that misbehaves on request."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from threading import Event, Thread
from types import SimpleNamespace

import httpx2
import psutil
import pytest

from cgttrl.discover import Endpoint, discover, endpoint
from cgttrl.errors import InputError
from sandbox import walls

LONGEST = SimpleNamespace(description="Write a lot.", form="text", score=len)
ONE_GROUP = {"groups": 1, "group_size": 4, "steps": 1}
PROGRAMS = 'description = "Return a number."\n\n\ndef score(number):\n    return number\n'
COMMAND = [sys.executable, "-m", "cgttrl", "discover"]


def completion(text):
    return 200, {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}


def program(body):
    return completion(f"```python\ndef solve():\n    {body}\n```")


@pytest.fixture
def server(monkeypatch):
    """It sends `replies` in turn, and then the last of them for ever. None drops the connection."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            mock.requests.append(body | {"path": self.path, "key": self.headers["authorization"]})
            if reply := mock.replies[min(next(turns), len(mock.replies) - 1)]:
                self.send_response(reply[0])
                self.end_headers()
                with suppress(ConnectionError):
                    self.wfile.write(json.dumps(reply[1]).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setattr(endpoint, "_PAUSES", (0.0,) * 5)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        turns, url = count(), f"http://127.0.0.1:{http.server_port}/v1"
        mock = SimpleNamespace(replies=[], requests=[], url=url, endpoint=Endpoint(url, "mock", requests=1))
        Thread(target=http.serve_forever, args=[0.01]).start()
        yield mock
        http.shutdown()


@pytest.fixture
def programs(tmp_path):
    if not shutil.which("bwrap"):
        pytest.skip("the sandbox needs bubblewrap")
    (tmp_path / "number.py").write_text(PROGRAMS)
    return tmp_path / "number.py"


def test_passing_faults_are_retried(server):
    server.replies += [(429, {}), (503, {}), None, completion("<think>long thoughts</think>abc"), completion(None)]
    found = discover(LONGEST, server.endpoint, **ONE_GROUP)
    assert found.figures == [3, None, None, None] and "entropy" not in found.steps[0].diagnostics
    assert len(server.requests) == 7 and len({request["seed"] for request in server.requests}) == 4
    assert {request["path"] for request in server.requests} == {"/v1/chat/completions"}


def test_retries_end_and_the_run_resumes(server, tmp_path):
    server.replies += [*map(completion, ["a", "best", "c", "d", "e"]), (500, {"error": "down"})]
    with pytest.raises(ConnectionError, match=r"failed 6 times in a row \(status 500.*down"):
        discover(LONGEST, server.endpoint, out=tmp_path, **ONE_GROUP | {"steps": 2})
    assert [request["seed"] for request in server.requests].count(server.requests[5]["seed"]) == 6
    server.replies[-1] = completion("e")
    found = discover(LONGEST, server.endpoint, out=tmp_path, steps=2)
    assert (found.status, len(found.figures), found.solution) == ("finished", 8, "best")


@pytest.mark.parametrize("reply", [(401, {"error": "sk-secret is wrong"}), (200, "<html>"), (200, {"choices": []})])
def test_a_refusal_is_not_retried_and_the_key_is_kept_nowhere(server, reply, tmp_path, monkeypatch):
    monkeypatch.setenv("CGTTRL_ENDPOINT_KEY", "sk-secret")
    server.replies.append(reply)
    with pytest.raises(InputError, match="Check the URL") as error:
        discover(LONGEST, server.endpoint, out=tmp_path, **ONE_GROUP)
    first, *others = server.requests
    assert first["key"] == "Bearer sk-secret" and first not in others and "sk-secret" not in str(error.value)
    assert not any(b"sk-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("url", ["localhost:8080", "http://", "http://localhost:port", "http://me:secret@localhost/v1"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(InputError, match="URL") as error:
        Endpoint(url, "mock")
    assert "secret" not in str(error.value)


def test_an_endpoint_on_this_machine_is_never_reached_through_a_proxy(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))  # as a proxy, it would be given the whole URL
    monkeypatch.setenv("no_proxy", "")
    server.replies.append(completion("a"))
    discover(LONGEST, server.endpoint, **ONE_GROUP)
    assert {request["path"] for request in server.requests} == {"/v1/chat/completions"}


def test_a_key_never_crosses_a_network_unencrypted(monkeypatch):
    monkeypatch.setenv("CGTTRL_ENDPOINT_KEY", "sk-secret")
    monkeypatch.setattr(httpx2, "Client", None)  # so that no socket can be opened
    with pytest.raises(InputError, match=r"unencrypted.*ssh -N -L 8080:127\.0\.0\.1:8080 server\.invalid"):
        discover(LONGEST, Endpoint("http://server.invalid:8080/v1", "mock"), **ONE_GROUP)


def test_an_endpoint_cannot_train(server):
    with pytest.raises(InputError, match="cannot learn"):
        discover(LONGEST, server.endpoint, training="entropic")


def test_the_stored_size_stays_flat_when_the_archive_is_full(server, tmp_path):
    server.replies += [completion(json.dumps([number] * 20_000)) for number in range(10, 42)]
    sizes = []

    def measure(step):
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()))

    problem = SimpleNamespace(description="Count.", form="json", score=max, prompt=lambda state: "Count.")
    discover(problem, server.endpoint, out=tmp_path, reuse="greedy", on_step=measure, **ONE_GROUP | {"steps": 8})
    assert sizes[0] > 300_000 and sizes[-1] - sizes[0] < 10_000


def test_cancelling_does_not_wait_for_a_slow_score(server):
    server.replies.append(completion("a"))
    cancel, release, ended = Event(), Event(), Event()

    def score(line):
        cancel.set()
        release.wait(60)
        ended.set()

    found = discover(SimpleNamespace(**vars(LONGEST) | {"score": score}), server.endpoint, cancel=cancel, **ONE_GROUP)
    assert found.status == "cancelled" and not ended.is_set()
    release.set()


def test_a_timeout_a_crash_and_nan_rank_below_a_negative_score(server, programs, tmp_path):
    server.replies += map(program, ["while True: pass", "return -3", "return float('nan')", "raise SystemExit(1)"])
    options = ["--endpoint", server.url, "--model", "mock", "--requests", "1", "--seconds", "2", "--json"]
    options += ["--groups", "1", "--group-size", "4", "--steps", "2", "--out", tmp_path / "run"]
    result = json.loads(subprocess.run([*COMMAND, programs, *options], capture_output=True, check=True).stdout)
    assert (result["status"], result["value"], result["valid"], result["candidates"]) == ("finished", -3, 1, 8)
    assert "return -3" in server.requests[-1]["messages"][0]["content"]
    assert (tmp_path / "run" / "best.py").read_text() == result["code"]

    command = [sys.executable, "-X", "importtime", *COMMAND[1:], programs, "--score", tmp_path / "run" / "best.json"]
    scored = subprocess.run([*command, "--json"], capture_output=True, check=True, text=True)
    assert json.loads(scored.stdout) == {"valid": True, "value": -3, "reason": None}
    assert not {"torch", "tokenizers", "httpx2"} & set(scored.stderr.split())


@pytest.mark.parametrize("ending", ["cancelled", "interrupted"])
def test_a_search_that_stops_kills_its_candidates_though_its_process_lives_on(server, programs, ending):
    mark, cancel = uuid.uuid4().hex, Event()
    server.replies.append(program(f"__import__('subprocess').run([{mark!r}, '600'], executable='sleep')"))

    def stop_once_running(progress):
        if walls.alive(mark):
            cancel.set() if ending == "cancelled" else signal.raise_signal(signal.SIGINT)

    options = {"out": programs.parent / "run", "seconds": 600, "on_progress": stop_once_running, "cancel": cancel}
    with suppress(KeyboardInterrupt):
        discover(programs, server.endpoint, **ONE_GROUP, **options)
    assert json.loads((options["out"] / "run.json").read_text())["outcome"]["status"] == ending
    assert walls.soon(lambda: not walls.alive(mark))


def test_ctrl_c_keeps_the_best_and_ends_the_running_candidates(server, programs, tmp_path):
    server.replies += map(program, ["return 5", "__import__('time').sleep(600)"])
    options = ["--endpoint", server.url, "--model", "mock", "--requests", "1", "--seconds", "600"]
    with subprocess.Popen([*COMMAND, programs, *options, "--out", tmp_path / "run"], stderr=subprocess.PIPE) as process:
        assert any(b"best 5" in line for line in process.stderr)
        while not (children := psutil.Process(process.pid).children(recursive=True)):
            time.sleep(0.05)
        os.kill(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    while any(map(is_alive, children)) and time.time() < children[0].create_time() + 60:
        time.sleep(0.05)
    assert not any(map(is_alive, children))
    assert json.loads((tmp_path / "run" / "run.json").read_text())["outcome"]["value"] == 5


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp's programs are not on PATH")
def test_llama_cpps_server(tmp_path, monkeypatch):
    pytest.importorskip("gguf")
    from runtime.gguf_models import packed, readable_model

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", packed(readable_model(), tmp_path), "--host", "127.0.0.1", "--port", str(port)]
    command += ["-t", "1", "-c", "1024", "-np", "1", "--api-key", "open", "--offline"]
    command += ["--grammar", "root ::= [a-z ]{1,12}"]  # random weights write broken UTF-8, which the server refuses
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx2.ConnectError):
                    if httpx2.get(f"http://127.0.0.1:{port}/health", timeout=60).is_success:
                        break
                time.sleep(0.1)
            served, options = Endpoint(f"http://127.0.0.1:{port}/v1", "tiny"), ONE_GROUP | {"max_tokens": 6, "steps": 2}
            with pytest.raises(InputError, match="status 401"):
                discover(LONGEST, served, **options)
            monkeypatch.setenv("CGTTRL_ENDPOINT_KEY", "open")
            found = discover(LONGEST, served, **options)
        finally:
            process.kill()
    assert found.figure == len(found.solution) == max(filter(None, found.figures))
    assert found.steps[1].diagnostics["archive"] > 1 and all(4 < step.sampled_tokens <= 24 for step in found.steps)
