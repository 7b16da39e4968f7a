"""The hub is played by a snapshot in a temporary cache, and by a server on the loopback interface."""

import json
import subprocess
import sys

import pytest
from huggingface_hub import constants

from cgttrl.data import pull_dataset, read_examples, read_questions
from cgttrl.errors import InputError
from hub import REVISION, cached_snapshot, serving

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
        folder = cached_snapshot(tmp_path, "datasets", "acme/sums")
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content_of(name))
        return folder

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


def test_only_what_is_needed_is_fetched_silently_and_once(tmp_path):
    def fetched_by(call):
        hub.requests.clear()
        command = [sys.executable, "-c", f"import cgttrl.data; cgttrl.data.{call}('hf:acme/sums')"]
        result = subprocess.run(command, env=hub.environment, capture_output=True, text=True)
        assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
        return {path.partition(f"{REVISION}/")[2] for _, path, _ in hub.requests} - {""}

    names = "main/train.jsonl", "main/test.jsonl", "other/test.jsonl"
    with serving({name: content_of(name) for name in names}, tmp_path) as hub:
        assert fetched_by("read_examples") == {"main/train.jsonl"}
        assert fetched_by("pull_dataset") == {"main/test.jsonl"}
        fetched_by("read_questions")
        assert hub.requests == []
