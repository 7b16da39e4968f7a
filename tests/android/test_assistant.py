"""The phone's Python: bundles, rounds and slices."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict
from threading import Event

import pytest

import cgttrl
from android.bundles import exported, tiny_bundle
from cgttrl.adapter import Adapter
from cgttrl.device.assistant import Assistant, Closed
from cgttrl.device.bundle import Bundle, BundleError
from cgttrl.device.runtime import pieces
from cgttrl.errors import InputError
from cgttrl.run_folder import RunFolder
from cgttrl.storage import digest
from core.runs import POOL, QUESTIONS

HOUR = 3600


@pytest.fixture
def app(tmp_path):
    with closing(Assistant(tiny_bundle(), tmp_path / "app")) as assistant:
        yield assistant


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(tiny_bundle(), tmp_path / "bundle")


def responses(model):
    return [model.ask(question).response for question in QUESTIONS]


def learnt(home, number=1):
    return Adapter.load(home / "rounds" / str(number) / "adapter").fingerprint()


def reseal(bundle, **changes):
    manifest = json.loads((bundle / "cgttrl.json").read_text()) | changes
    del manifest["seal"]
    (bundle / "cgttrl.json").write_text(json.dumps(manifest | {"seal": digest(manifest)}))


def test_it_answers_as_the_exported_run_does(app):
    assert app.status().adapted
    assert responses(app) == responses(cgttrl.load(tiny_bundle().parent / "run", runtime="onnx"))
    assert responses(app) == responses(cgttrl.load(tiny_bundle(), runtime="onnx"))


def test_the_shortest_slices_in_new_instances_learn_just_what_a_laptop_does(tmp_path):
    def one_slice(questions=()):
        with closing(Assistant(tiny_bundle(), tmp_path / "app")) as app:
            if questions:
                app.queue(questions)
            return app.adapt(1e-9)

    statuses = [one_slice(QUESTIONS[:4])]
    while statuses[-1].learning:
        statuses.append(one_slice())
        assert len(statuses) < 100
    assert statuses[-1].summary.startswith("Kept the adapter")

    start = shutil.copytree(tiny_bundle().parent / "run", tmp_path / "start")
    (earlier := RunFolder(start)).answers.reset([])  # a bundle holds none of its run's questions
    earlier.write_manifest(earlier.manifest(), {"status": "finished"})
    laptop = cgttrl.load(tiny_bundle().parent / "model", pool=POOL, runtime="onnx")
    sample = laptop.runtime.sample  # batched as on the phone, since rounding depends on that
    laptop.runtime.sample = lambda some, how, *_: [group for piece in pieces(some, how) for group in sample(piece, how)]
    run = laptop.adapt(QUESTIONS[:4], start_from=start, **asdict(Bundle.open(tiny_bundle()).training))
    assert any(step.updates for step in run.steps) and len(statuses) > 2 * len(run.steps)
    assert learnt(tmp_path / "app") == Adapter.load(run.folder / "adapter").fingerprint()


def test_questions_queued_meanwhile_build_on_the_kept_adapter_under_the_guard(app, tmp_path):
    app.queue(QUESTIONS[:2])
    app.adapt(1e-9)
    status = app.queue(QUESTIONS[1:4])
    assert (status.learning, status.waiting) == (2, 2)
    while (status := app.adapt(1e-9)).waiting:
        first = learnt(tmp_path / "app")
    assert not app.adapt(HOUR).learning
    [second] = (tmp_path / "app" / "rounds").iterdir()
    manifest = json.loads((second / "run.json").read_text())
    assert manifest["starting adapter"]["fingerprint"] == first and manifest["outcome"]["guard"]
    assert not (second / "checkpoint").exists()


def test_training_that_does_harm_is_not_kept(bundle, tmp_path):
    reseal(bundle, settings=asdict(cgttrl.Export(bundle).settings) | {"learning_rate": 1.0, "guard": False})
    with closing(Assistant(bundle, tmp_path / "app")) as app:
        app.queue(QUESTIONS)
        status = app.adapt(HOUR)
    assert status.summary.startswith("Kept the base model. Training broke down") and not status.adapted


def test_reset_and_erase_last(app, tmp_path):
    shipped = responses(app)
    app.queue(QUESTIONS[:2])
    app.adapt(HOUR)
    app.queue(QUESTIONS[2:3])
    app.reset()
    app.close()
    with closing(Assistant(tiny_bundle(), tmp_path / "app")) as app:
        assert (app.status().adapted, app.status().waiting) == (False, 1)
        assert responses(app) == responses(cgttrl.load(tiny_bundle().parent / "model", pool=POOL, runtime="onnx"))
        app.adapt(1e-9)
        (tmp_path / "app" / ".state.json.1.partial").write_text(QUESTIONS[2])  # as a kill leaves it
        app.erase()
        assert responses(app) == shipped
    left = [path for path in (tmp_path / "app").rglob("*") if path.is_file() and path.stat().st_size]
    assert [path.name for path in left] == ["state.json"] and QUESTIONS[2] not in left[0].read_text()


def test_closing_ends_a_slice(app):
    working = Event()
    app.queue(QUESTIONS)
    with ThreadPoolExecutor(1) as threads:
        adapting = threads.submit(app.adapt, HOUR, on_progress=lambda _: working.set() or Event().wait(0.1))
        assert working.wait(120)
        app.close()
        assert isinstance(adapting.exception(), Closed)


@pytest.mark.parametrize(("revision", "adapter_stays"), [(None, True), ("another", False)])
def test_a_new_bundle_loses_no_question(revision, adapter_stays, app, bundle, tmp_path):
    app.queue(QUESTIONS[:2])
    app.adapt(HOUR)
    app.queue(QUESTIONS[2:5])
    app.adapt(1e-9)
    app.close()
    model, settings = (cgttrl.Export(bundle).manifest[key] for key in ("model", "settings"))
    reseal(bundle, model=model | {"revision": revision or model["revision"]}, settings=settings | {"seed": 5})
    with closing(Assistant(bundle, tmp_path / "app")) as app:
        assert app.status().waiting == 3
        assert (tmp_path / "app" / "rounds" / "1").exists() == adapter_stays
        assert app.adapt(1e-9).learning == 3


def test_a_bad_question_is_refused_with_its_whole_list(app):
    for question, complaint in [(" ", "item 2"), ("1 " * 600, "at most 512"), ("a" * 20_001, "20,001 characters")]:
        with pytest.raises(InputError, match=complaint):
            app.queue([QUESTIONS[0], question])
    assert app.status().waiting == 0


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("notes.txt", "mine", "left alone"),
        ("state.json", "[]", "is damaged"),
        ("state.json", '{"cgttrl_device_format": 2}', "Upgrade cgttrl"),
    ],
)
def test_a_strange_home_is_left_alone(name, content, complaint, tmp_path):
    (home := tmp_path / "app").mkdir()
    (home / name).write_text(content)
    with pytest.raises(InputError, match=complaint):
        Assistant(tiny_bundle(), home)
    assert (home / name).read_text() == content


def test_damage_to_any_file_of_a_bundle_is_refused_by_name(bundle):
    files = [path for path in bundle.rglob("*") if path.is_file()]
    assert len(files) > 15
    for path in files:
        content = path.read_bytes()
        middle = len(content) // 2
        for damaged in (None, content[:-9], content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            with pytest.raises(BundleError, match=path.relative_to(bundle).as_posix()):
                Bundle.open(bundle)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "complaint"), [({"format": "onnx"}, "--format android"), ({"cgttrl_export_format": 2}, "Upgrade")]
)
def test_other_exports_are_refused(change, complaint, bundle):
    reseal(bundle, **change)
    with pytest.raises(BundleError, match=complaint):
        Bundle.open(bundle)


def test_a_model_with_another_kind_of_tokenizer_is_not_exported(tiny_model, tmp_path):
    with pytest.raises(InputError, match="not byte-level BPE"):
        exported(tiny_model(), tmp_path)
    assert not (tmp_path / "bundle").exists()
