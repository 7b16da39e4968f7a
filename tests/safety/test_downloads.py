"""`cgttrl pull`, from a hub on this machine that breaks off."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

REVISION = "a" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["User-Agent"]))
        files, name = self.server.files, self.path.partition(f"/resolve/{REVISION}/")[2]
        if name:
            body = files[name]
        elif "/tree/" in self.path:
            listing = [{"type": "file", "path": n, "size": len(files[n]), "oid": sha1(files[n])} for n in files]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": "acme/tiny", "sha": REVISION}).encode()
        fault = self.server.faults.get(name) if self.command == "GET" else None
        sent = body[: len(body) // 2] if fault else body
        self.send_response(200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", sha1(body))
        self.send_header("Content-Length", str(len(sent if fault == "short" else body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(sent)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def sha1(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(tiny_model):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requests = {path.name: path.read_bytes() for path in tiny_model().iterdir()}, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def pull(hub, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}

    def pull(faults):
        hub.faults = faults
        command = [sys.executable, "-m", "cgttrl", "pull", "acme/tiny"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)

    return pull


@pytest.fixture
def snapshot(tmp_path):
    return tmp_path / "hub" / "models--acme--tiny" / "snapshots" / REVISION


def test_a_model_of_which_another_program_cached_one_file_is_completed(hub, pull, snapshot):
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_bytes(hub.files["config.json"])
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(REVISION)
    assert pull({}).returncode == 0
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == hub.files


def test_a_download_that_is_cut_off_is_named_and_goes_on_later(hub, pull, snapshot):
    for name, fault in (("tokenizer.json", "short"), ("model.safetensors", "dropped")):
        cut = pull({name: fault})
        assert cut.returncode == 1 and "Error: The download of acme/tiny was cut off" in cut.stderr, cut.stderr
        assert "Traceback" not in cut.stderr and not (snapshot / name).exists()
    earlier = len(hub.requests)
    assert pull({}).returncode == 0
    assert {path.name: path.read_bytes() for path in snapshot.iterdir()} == hub.files
    fetched = {path.rpartition("/")[2] for method, path, _ in hub.requests[earlier:] if method == "GET"}
    assert fetched == {"model.safetensors"}
    assert all("acme/tiny" in path and "torch" not in agent for _, path, agent in hub.requests)  # no telemetry
