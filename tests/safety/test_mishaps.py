"""A full disk, a second process and damaged files: a clear message, the last good state, and a run that goes on."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

import cgttrl
from cgttrl import InputError, storage
from cgttrl.adapter import Adapter
from cgttrl.run_folder import RunFolder
from core.runs import POOL, QUESTIONS
from safety.methods import files_in, load, methods, stored

QUICK = ["--votes", 8, "--max-tokens", 8, "--step-size", 2, "--rank", 2, "--temperature", 1, "--epochs", 1]
DAMAGES = {
    "missing": None,
    "cut": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[: len(content) // 2] + bytes(16) + content[len(content) // 2 + 16 :],
    "other JSON": lambda content: b"[]\n",
}


@pytest.fixture
def adapt(command, tiny_model, tmp_path):
    (tmp_path / "questions.txt").write_text("\n".join(QUESTIONS[:4]))
    (tmp_path / "pool.json").write_text(json.dumps(POOL))
    inputs = ["questions.txt", "--model", tiny_model(), "--pool", "pool.json"]
    return lambda out: command("adapt", *inputs, *QUICK, "--out", out)


@pytest.fixture(scope="module")
def finished(tiny_model, tmp_path_factory):
    """A method's call, and the folder of its finished run."""
    folder = tmp_path_factory.mktemp("finished")

    @cache
    def made_by(method):
        run = methods(load(tiny_model()))[method]
        return run, run(out=folder / method).folder

    return made_by


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 1 MiB, which a child process holds mounted."""
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    (mount := tmp_path / "disk").mkdir()
    holder = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**20), "--tmpfs", mount, "sh", "-c", "echo $$; cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Path(f"/proc/{int(process.stdout.readline())}/root{mount}")


@contextmanager
def files_limited_to(size):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def contents(folder):
    return {name: path.read_bytes() for name, path in files_in(folder).items()}


def damaged_copies(folder, copy):
    """Yield each file's name and each kind of damage, with `copy` damaged so."""
    # Of the many solutions and graphs, one stands for all.
    files = {
        re.sub(r"archive/.*|onnx/.*onnx", "", name): (name, data) for name, data in contents(folder).items() if data
    }
    for name, content in files.values():
        for kind, damage in DAMAGES.items():
            shutil.rmtree(copy, ignore_errors=True)
            path = shutil.copytree(folder, copy) / name
            path.write_bytes(damage(content)) if damage else path.unlink()
            yield name, kind


def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(adapt, small_disk, tmp_path):
    assert adapt("unbroken")[0] == 0
    run, ballast, places = small_disk / "run", small_disk / "ballast", set()
    for room in range(0, 2**20, 2**15):  # a little more each time, so that one write after another fails
        ballast.write_bytes(b"")
        ballast.write_bytes(bytes(max(shutil.disk_usage(small_disk).free - room, 0)))
        status, output, errors = adapt(run)
        if status == 0:
            break
        assert (status, output) == (1, "") and f"Error: There is no room for {run}" in errors
        assert not list(run.rglob(storage.DRAFTS))
        places.add(errors.partition("no room for")[2].partition(" (")[0])
    assert len(places) >= 3 and stored(run) == stored(tmp_path / "unbroken")


@pytest.mark.parametrize(("format", "size"), [("peft", 2**15), ("merged", 2**18), ("mlx", 2**18)])
def test_an_export_without_room_leaves_nothing(format, size, command, finished, tmp_path):
    run = finished("cg-ttrl")[1]
    with files_limited_to(size):
        status, _, errors = command("export", run, "--format", format, "--out", "exports/app")
    assert status == 1 and "Make room, and repeat the command." in errors
    assert not any((tmp_path / "exports").iterdir())


def test_an_export_clears_away_a_killed_one_but_not_a_running_one(finished, tmp_path):
    run, exports = finished("cg-ttrl")[1], tmp_path / "exports"
    stalling = (
        "import sys, cgttrl, cgttrl.exporting\n"
        "cgttrl.exporting._reference = lambda *_: (print(flush=True), sys.stdin.read())\n"
        "cgttrl.export(sys.argv[1], 'peft', sys.argv[2])"
    )
    arguments = [sys.executable, "-c", stalling, run, exports / "killed"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        cgttrl.export(run, "peft", exports / "first")
        assert len(list(exports.iterdir())) == 2
        other.kill()
    cgttrl.export(run, "peft", exports / "second")
    assert {path.name for path in exports.iterdir()} == {"first", "second"}


def test_a_second_process_is_refused_until_the_first_is_gone(adapt, tmp_path):
    assert adapt("run")[0] == 0
    holding = (
        "import pathlib, sys; from cgttrl.run_folder import RunFolder\n"
        "with RunFolder(pathlib.Path('run')).claim({}): print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        before = contents(tmp_path / "run")
        status, _, errors = adapt("run")
        assert status == 2 and "Another process is working in run" in errors
        assert contents(tmp_path / "run") == before
        first.kill()
    assert adapt("run")[0] == 0


@pytest.mark.parametrize("method", ["default", "discover"])
def test_a_damaged_file_of_a_run_is_written_again_or_named(method, finished, tmp_path):
    (run, folder), copy, refused, wrong = finished(method), tmp_path / "run", set(), []
    whole = stored(folder)
    for name, kind in damaged_copies(folder, copy):
        before = contents(copy)
        try:
            run(out=copy)
        except InputError as error:
            assert str(copy) in str(error)
            results = [file for file in before if file.startswith(("adapter/", "answers", "best"))]
            if any(contents(copy)[file] != before[file] for file in results):
                wrong.append((name, kind, "refused"))
            refused.add(name.partition("/")[0])
        else:
            # A stored adapter or solution is read only when it is needed.
            if name.startswith(("archive/", "checkpoint/checked/")):
                shutil.copy(folder / name, copy / name)
            if stored(copy) != whole:
                wrong.append((name, kind))
    assert not wrong and {"run.json", "checkpoint"} <= refused <= {"run.json", "checkpoint", "archive", "best.json"}


def test_without_its_checkpoint_a_run_still_answers_and_is_not_trained_over(finished, tmp_path):
    run, folder = finished("cg-ttrl")
    copy = shutil.copytree(folder, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoint"))
    with pytest.raises(InputError, match=r"state\.npz is missing"):
        run(out=copy)
    assert cgttrl.load(copy).ask(QUESTIONS[0]) == cgttrl.load(folder).ask(QUESTIONS[0])


def test_a_damaged_run_is_read_rightly_or_not_at_all(finished, tmp_path):
    def read(folder):
        model = cgttrl.load(folder)
        adapter, questions = Adapter.load(folder / "adapter"), RunFolder(folder).questions()
        return adapter.fingerprint(), questions, model.prompter.settings, model.prompter.pool.fingerprint

    folder, copy, refused = finished("cg-ttrl")[1], tmp_path / "run", set()
    whole = read(folder)
    for name, kind in damaged_copies(folder, copy):
        try:
            assert read(copy) == whole, (name, kind)
        except InputError as error:
            assert str(copy) in str(error)
            refused.add(name.partition("/")[0])
    assert refused == {"run.json", "adapter", "pool.npz", "answers.jsonl"}


@pytest.mark.parametrize("format", ["merged", "onnx"])
def test_a_damaged_file_of_an_export_ends_in_a_message(format, finished, command, tmp_path):
    folder, unnoticed = cgttrl.export(finished("cg-ttrl")[1], format, tmp_path / "whole").folder, set()
    for name, kind in damaged_copies(folder, tmp_path / "app"):
        status, _, errors = command("ask", "ba", "--model", "app", "--max-tokens", 1, "--examples", 0)
        assert status == 0 or (status == 2 and "app" in errors.partition("Error: ")[2]), (name, kind, errors)
        unnoticed |= set() if status else {(name, kind)}
    # Only programs of other makers read pool.jsonl. A merged export is a model like any other: it needs no manifest or
    # generation settings, and its weights have no checksum.
    optional = {("cgttrl.json", "missing"), ("generation_config.json", "missing"), ("model.safetensors", "zeroed")}
    assert {name for name, _ in unnoticed - optional} <= {"pool.jsonl"}


def test_replacing_a_file_waits_for_a_reader_that_holds_it(tmp_path, monkeypatch):
    refusals, replace = [PermissionError("open elsewhere, on Windows")] * 2, os.replace

    def reluctantly(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", reluctantly)
    storage.write_atomically(tmp_path / "file", b"new")
    assert not refusals and contents(tmp_path) == {"file": b"new"}


def test_a_journal_keeps_a_path_that_is_not_text(tmp_path):
    journal, row = storage.Journal(tmp_path / "rows.jsonl"), {"path": "caf\udce9\\"}
    journal.append(row)
    assert journal.read() == [row]
