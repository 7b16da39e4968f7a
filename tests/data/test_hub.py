"""The hub is played by a snapshot in a temporary cache, and by a server on the loopback interface."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from cgttrl.data import pull_dataset, read_examples, read_questions
from cgttrl.errors import InputError

REVISION = "a" * 40
CARD = """---
configs:
- config_name: easy
  data_files:
  - split: test
    path: sets/one-*
- config_name: hard
  data_files: sets/two.jsonl
---
"""


def content_of(name):
    return (CARD if name == "README.md" else json.dumps({"question": name, "answer": 1})).encode()


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def lay_out(*names):
        repository = tmp_path / "datasets--acme--sums"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs" / "main").write_text(REVISION)
        for name in names:
            path = repository / "snapshots" / REVISION / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content_of(name))
        return repository / "snapshots" / REVISION

    return lay_out


def texts(source):
    return [question.text for question in read_questions(source)]


def test_pools_take_train_and_questions_take_test(snapshot):
    shards = ["main/test-00000-of-00002.jsonl", "main/test-00001-of-00002.jsonl"]
    folder = snapshot(*shards, "main/train.jsonl", "socratic/test.jsonl")
    assert texts("hf:acme/sums") == shards
    assert [example.question for example in read_examples("hf:acme/sums")] == ["main/train.jsonl"]
    assert texts("hf:acme/sums:train") == texts("hf:acme/sums:main:train") == ["main/train.jsonl"]
    assert texts("hf:acme/sums:socratic") == ["socratic/test.jsonl"]
    assert pull_dataset("hf:acme/sums") == folder


def test_the_card_names_the_configs_and_a_lone_split_is_taken(snapshot):
    snapshot("README.md", "sets/one-a.jsonl", "sets/two.jsonl")
    assert texts("hf:acme/sums:hard") == ["sets/two.jsonl"]
    with pytest.raises(InputError, match="hf:acme/sums:easy:test, hf:acme/sums:hard:train"):
        texts("hf:acme/sums")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf:acme/sums", "no test split. Choose one of"),
        ("hf:acme/sums:tset", "no config or split 'tset'"),
        ("hf:acme/sums:train", "missing"),
        ("hf:acme/other", "not on disk"),
        ("hf:sums", "hf:owner/name"),
    ],
)
def test_what_cannot_be_found_is_refused(snapshot, name, cause):
    snapshot("data/train-00000-of-00002.jsonl", "data/dev.jsonl")
    with pytest.raises(InputError, match=cause):
        texts(name)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path.startswith("/api/"):
            files = [{"rfilename": name} for name in ("main/train.jsonl", "main/test.jsonl", "other/test.jsonl")]
            body = json.dumps({"id": "acme/sums", "sha": REVISION, "siblings": files}).encode()
        else:
            body = content_of(self.path.partition(f"{REVISION}/")[2])
        self.send_response(200)
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_only_what_is_needed_is_fetched_silently_and_once(tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}

    def fetched_by(call):
        server.paths = []
        command = [sys.executable, "-c", f"import cgttrl.data; cgttrl.data.{call}('hf:acme/sums')"]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
        return {path.partition(f"{REVISION}/")[2] for path in server.paths} - {""}

    try:
        assert fetched_by("read_examples") == {"main/train.jsonl"}
        assert fetched_by("pull_dataset") == {"main/test.jsonl"}
        fetched_by("read_questions")
        assert server.paths == []
    finally:
        server.shutdown()
        server.server_close()
