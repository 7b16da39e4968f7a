"""Run folders that earlier releases wrote, from tests/stored, open and go on."""

import json
import shutil
from pathlib import Path

import pytest

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.bench import bench
from cgttrl.model_files import locate_model
from core.runs import POOL, QUESTIONS, rows

SETTINGS = {"votes": 12, "max_tokens": 16, "step_size": 2, "temperature": 1.0, "learning_rate": 1e-3}


@pytest.fixture
def format_1(tiny_model, tmp_path):
    """A finished run of the default recipe, pointed at this machine's copy of its model."""
    folder, model = tmp_path / "old", locate_model(tiny_model())
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "run-format-1.zip", folder)
    manifest = json.loads((folder / "run.json").read_text()) | {
        "model": {"name": model.name, "revision": model.revision}
    }
    (folder / "run.json").write_text(json.dumps(manifest))
    return folder


def test_format_1_answers_with_its_adapter_and_examples(format_1):
    model = cgttrl.load(format_1, precision="float32")
    assert [model.ask(question).response for question in QUESTIONS[3::2]] == ["dh", "dh lu"]  # as that release did
    assert model.prompter.settings.examples == 3


def test_format_1_resumes_with_its_own_call_and_keeps_its_method(format_1, tiny_model):
    answers, adapter = rows(format_1 / "answers.jsonl"), Adapter.load(format_1 / "adapter").fingerprint()
    model = cgttrl.load(tiny_model(), pool=POOL)
    run = model.adapt(QUESTIONS, out=format_1, rank=1, **SETTINGS)
    assert (run.status, len(run.steps), rows(format_1 / "answers.jsonl")) == ("finished", 3, answers)
    assert Adapter.load(format_1 / "adapter").fingerprint() == adapter
    assert len(model.adapt(QUESTIONS, out=format_1, rank=1, epochs=2, **SETTINGS).steps) == 6
    manifest = json.loads((format_1 / "run.json").read_text())
    assert (manifest["cgttrl_run_format"], manifest["settings"]["distil"]) == (2, False)


def test_format_1_can_be_scored_and_built_on(format_1, tmp_path):
    gold = [{"question": row["question"], "answer": row["answer"]} for row in rows(format_1 / "answers.jsonl")]
    assert bench(gold, run=format_1).tables[0].scores["run"].accuracy == 1
    run = cgttrl.load(format_1).adapt(QUESTIONS[:2], start_from=format_1, out=tmp_path / "new", **SETTINGS)
    assert run.continued and Adapter.load(run.folder / "adapter").rank == 1


def test_a_later_format_is_refused(format_1):
    (format_1 / "run.json").write_text('{"cgttrl_run_format": 3}')
    with pytest.raises(cgttrl.InputError, match="Upgrade cgttrl"):
        cgttrl.load(format_1)
