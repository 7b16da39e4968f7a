import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cgttrl.data import Columns, Example, read_examples
from cgttrl.errors import InputError
from cgttrl.retrieval import PoolInfo, add_pool, cache, list_pools, load_pool, open_pool

ROWS = [
    {"question": "Area of a circle of radius 2?", "solution": "πr²\nSo 4π.", "answer": "4π", "note": "x"},
    {"question": "Sum of 3 and 4?", "solution": "Add.", "answer": "7", "note": "y"},
]


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "examples.json"
    path.write_text(json.dumps(ROWS))
    return path


@pytest.fixture
def builds(monkeypatch):
    built, build_pool = [], cache.build_pool
    monkeypatch.setattr(cache, "build_pool", lambda texts: built.append(texts) or build_pool(texts))
    return built


def test_an_index_is_built_once_even_by_rivals(source, builds):
    with ThreadPoolExecutor(4) as threads:
        fingerprints = {pool.fingerprint for pool in threads.map(open_pool, [source] * 4)}
    assert len(builds) == 1
    assert fingerprints == {open_pool(ROWS).fingerprint}


def test_a_built_in_pool_is_generated_again_only_when_its_code_changes(tmp_path, monkeypatch):
    assert len(cache._generators()) > 1
    code, generated = tmp_path / "templates.py", []
    monkeypatch.setattr(cache, "_generators", lambda: [code])
    monkeypatch.setattr("cgttrl_pools.starter", lambda: generated.append(code.read_text()) or ROWS)
    for text in ("first", "first", "second"):
        code.write_text(text)
        assert len(open_pool("starter")) == 2
    assert generated == ["first", "second"]
    assert len(open_pool("demo")) == 16


def test_other_content_or_columns_are_indexed_anew(source):
    before = open_pool(source)
    assert open_pool(source, Columns(answer="note"))[0].answer == "x"
    source.write_text(source.read_text().replace('"7"', '"8"'))
    assert open_pool(source)[1].answer == "8"
    assert open_pool(source).fingerprint != before.fingerprint


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-40], lambda data: data.replace(b"Add", b"Odd")])
def test_a_damaged_cache_is_rebuilt(source, home, builds, damage):
    open_pool(source)
    (cached,) = home.rglob("*.npz")
    cached.write_bytes(damage(cached.read_bytes()))
    assert list(open_pool(source)) == list(open_pool(source)) == read_examples(ROWS)
    assert len(builds) == 2


def test_a_cache_that_cannot_be_written_is_done_without(source, home):
    home.mkdir()
    (home / "cache").touch()
    assert len(open_pool(source)) == 2


def test_a_saved_pool_stands_alone(source, tmp_path):
    pool = open_pool(source)
    pool.save(tmp_path / "pool")
    source.unlink()
    loaded = load_pool(tmp_path / "pool")
    assert (loaded.fingerprint, loaded.search("circle", 2)) == (pool.fingerprint, pool.search("circle", 2))


def test_other_files_and_versions_are_refused(source, tmp_path):
    np.savez(tmp_path / "later.npz", version=99)
    for path, cause in [(source, "not a saved pool"), (tmp_path / "later.npz", "format 99")]:
        with pytest.raises(InputError, match=cause):
            load_pool(path)


def test_searching_a_cached_pool_needs_only_numpy(source):
    open_pool(source)
    script = f"""
import sys
from cgttrl.retrieval import open_pool
assert open_pool({str(source)!r}).search("circle 圆", 1)
print(*{{"sklearn", "scipy", "pyarrow", "huggingface_hub", "filelock", "torch"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""


def test_an_added_pool_outlives_its_source(source):
    added = add_pool("maths", source)
    source.unlink()
    assert added.fingerprint == open_pool("maths").fingerprint == open_pool(ROWS).fingerprint
    assert read_examples("maths") == read_examples(ROWS)
    built_in = [PoolInfo(name, len(open_pool(name)), "built-in") for name in ("starter", "logic")]
    assert list_pools() == [*built_in, PoolInfo("maths", 2, str(source))]


def test_an_added_pool_keeps_a_name_that_has_since_become_built_in(home):
    add_pool("maths", ROWS)
    (home / "pools" / "maths.jsonl").rename(home / "pools" / "logic.jsonl")
    assert read_examples("logic") == read_examples(ROWS)
    assert [(pool.name, pool.examples) for pool in list_pools()[1:]] == [("logic", 2)]


def test_a_pool_is_replaced_only_on_request_and_by_a_good_one():
    add_pool("maths", ROWS)
    with pytest.raises(InputError, match="--replace"):
        add_pool("maths", ROWS[:1])
    with pytest.raises(InputError, match="answer"):
        add_pool("maths", ["No answer?"], replace=True)
    assert len(open_pool("maths")) == 2
    add_pool("maths", [Example("Why?", "", "So.")], replace=True)
    assert len(open_pool("maths")) == 1


@pytest.mark.parametrize("name", ["", "starter", "Demo", "../up", "a.csv", "hf:a/b", "-x", "x" * 61])
def test_bad_names_are_refused(name):
    with pytest.raises(InputError, match="name"):
        add_pool(name, ROWS)


@pytest.mark.skipif(os.name != "posix", reason="permission bits are POSIX's")
def test_only_the_owner_can_read_pools(home):
    add_pool("maths", ROWS)
    folders = [home / "pools", home / "cache" / "pools"]
    assert {path.stat().st_mode & 0o077 for folder in folders for path in (folder, *folder.iterdir())} == {0}
