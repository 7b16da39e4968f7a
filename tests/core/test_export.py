"""An export does what its run does, or is not made."""

import errno
import json
import os
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.conformance.tiny import active_adapter
from cgttrl.data import Question
from cgttrl.effect import Effect
from cgttrl_torch.export import Peft
from core.runs import POOL, QUESTIONS, SETTINGS
from runtime.gguf_models import readable_model


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    """By the recipe that needs its examples afterwards."""
    folder = tmp_path_factory.mktemp("export")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CGTTRL_HOME", str(folder / "home"))
        model = cgttrl.load(tiny_model(), pool=POOL, runtime="torch", precision="float32")
        model.adapt(QUESTIONS, out=folder / "run", recipe="cg-ttrl", guard=False, **SETTINGS)
    assert not Adapter.load(folder / "run" / "adapter").is_idle()
    return folder / "run"


@pytest.mark.parametrize("format", ["peft", "merged", "gguf", "ollama", "mlx", "onnx"])
def test_every_format_keeps_the_effect_and_the_context(format, tmp_path):
    model, run = cgttrl.load(readable_model(), pool=POOL), tmp_path / "run"  # GGUF needs a real kind of tokenizer
    model.adapt(QUESTIONS, out=run, recipe="cg-ttrl", budget=1e-3, **SETTINGS)
    active_adapter(model.runtime.layer_shapes).save(run / "adapter", model.files.name)
    exported = cgttrl.export(run, format.upper(), tmp_path / "out")
    assert exported.effect.size > 0.1 and exported.effect.kept == pytest.approx(1, abs=0.1)
    assert str(tmp_path / "out") in exported.usage
    assert sorted(path.name for path in tmp_path.iterdir() if path.name != "home") == ["out", "run"]
    messages = cgttrl.Export(tmp_path / "out").messages(QUESTIONS[0])
    assert len(messages) == 7
    assert Chat(tmp_path / "out").encode(messages) == cgttrl.load(run).prompter.prompt(Question("1", QUESTIONS[0]))
    assert len((tmp_path / "out" / "pool.jsonl").read_text().splitlines()) == len(POOL)
    assert not any(QUESTIONS[0].encode() in path.read_bytes() for path in exported.folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("format", "loader"), [("peft", peft.AutoPeftModelForCausalLM), ("merged", transformers.AutoModelForCausalLM)]
)
def test_stock_libraries_answer_as_the_run_does(format, loader, run, tmp_path):
    cgttrl.export(run, format, tmp_path / "out")
    model = cgttrl.load(run, runtime="torch", precision="float32")
    prompt = model.prompter.prompt(Question("1", QUESTIONS[0]))
    written = loader.from_pretrained(tmp_path / "out").generate(torch.tensor([prompt]), max_new_tokens=16)
    assert model.prompter.chat.decode(written[0, len(prompt) :].tolist()) == model.ask(QUESTIONS[0]).response


@pytest.mark.parametrize("runtime", ["llamacpp", "onnx", "mlx"])
def test_a_run_answers_on_any_runtime(runtime, run):
    def responses(name):
        model = cgttrl.load(run, runtime=name, precision="float32")
        return [model.ask(question).response for question in QUESTIONS]

    assert responses(runtime) == responses("torch")


@pytest.mark.parametrize(("format", "runtime"), [("merged", "torch"), ("onnx", "onnx")])
def test_cgttrl_loads_a_whole_export_and_adapts_it(format, runtime, run, tmp_path):
    cgttrl.export(run, format, tmp_path / "out")
    model = cgttrl.load(tmp_path / "out", runtime=runtime if format == "merged" else "auto")
    assert model.runtime_name == runtime
    answers = [model.ask(question).response for question in QUESTIONS]
    assert answers == [cgttrl.load(run, runtime=runtime).ask(question).response for question in QUESTIONS]
    assert model.adapt(QUESTIONS, out=tmp_path / "again", epochs=1, **SETTINGS).steps
    again = cgttrl.load(tmp_path / "again", runtime=runtime)
    answers = [again.ask(question, examples=3).response for question in QUESTIONS]  # without, this model may be silent
    assert any(answers) and answers == [model.ask(question, examples=3).response for question in QUESTIONS]


def test_a_run_of_an_onnx_export_exports_again_and_notices_another_model(run, tmp_path):
    cgttrl.export(run, "onnx", tmp_path / "app")
    cgttrl.load(tmp_path / "app").adapt(QUESTIONS, out=tmp_path / "again", epochs=1, guard=False, **SETTINGS)
    with pytest.raises(cgttrl.InputError, match="adapted an ONNX export"):
        cgttrl.export(tmp_path / "again", "peft", tmp_path / "peft")
    newer = cgttrl.export(tmp_path / "again", "onnx", tmp_path / "newer").folder
    (newer / "cgttrl.json").replace(tmp_path / "app" / "cgttrl.json")
    with pytest.raises(cgttrl.InputError, match="has changed"):
        cgttrl.load(tmp_path / "again")


def test_an_export_whose_adapter_cgttrl_would_miss_is_not_loaded(run, tmp_path):
    cgttrl.export(run, "mlx", tmp_path / "out")
    with pytest.raises(cgttrl.InputError, match="Name its run"):
        cgttrl.load(tmp_path / "out")


def test_the_printed_usage_keeps_an_odd_folder_whole(run, tmp_path):
    command = cgttrl.export(run, "mlx", out := tmp_path / "it's $(mine)").usage
    assert shlex.split(command)[2::2] == [out.as_posix(), f"{out.as_posix()}/adapters"]
    assert eval(cgttrl.export(run, "peft", tmp_path / 'say "so"').usage).peft_config


def test_a_run_that_kept_the_base_model_exports(tiny_model, tmp_path):
    cgttrl.load(tiny_model(), pool=POOL).adapt(QUESTIONS, out=tmp_path / "run", budget=1e-3, **SETTINGS)
    assert "kept the base model" in str(cgttrl.export(tmp_path / "run", "merged", tmp_path / "out").effect)
    assert not (tmp_path / "out" / "pool.jsonl").exists()


def test_an_export_that_loses_the_effect_leaves_nothing(run, tmp_path, monkeypatch):
    write = Peft.write
    monkeypatch.setattr(
        Peft, "write", lambda self, m, n, adapter, out: write(self, m, n, replace(adapter, alpha=8), out)
    )
    with pytest.raises(cgttrl.InputError, match=r"keeps [3-6]\d% of the adapter's effect"):
        cgttrl.export(run, "peft", tmp_path / "place" / "out")
    assert not any((tmp_path / "place").iterdir())


def test_bad_requests_are_refused_and_touch_nothing(run, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for arguments, message in [
        ((run, "peft", tmp_path), "is not empty"),
        ((run, "peft", tmp_path / "notes.txt" / "out"), "cannot be written"),
        ((run, "tflite", tmp_path / "out"), "Choose from: android, gguf, merged"),
        ((tmp_path, "peft", tmp_path / "out"), "is not a run"),
    ]:
        with pytest.raises(cgttrl.InputError, match=message):
            cgttrl.export(*arguments)
    assert (tmp_path / "notes.txt").read_text() == "mine" and not (tmp_path / "out").exists()


def test_an_empty_folder_on_another_disk_is_filled(run, tmp_path, monkeypatch):
    def across_disks(move):
        def refuse(source, target, **options):
            if Path(target).parent == out:
                raise OSError(errno.EXDEV, "Invalid cross-device link")
            return move(source, target, **options)

        return refuse

    (out := tmp_path / "volume").mkdir()
    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, across_disks(getattr(os, name)))
    cgttrl.export(run, "peft", out)
    assert Adapter.load(out).fingerprint() == Adapter.load(run / "adapter").fingerprint()


def test_a_later_export_format_is_refused(tmp_path):
    (tmp_path / "cgttrl.json").write_text(json.dumps({"cgttrl_export_format": 2}))
    with pytest.raises(cgttrl.InputError, match="Upgrade cgttrl"):
        cgttrl.Export(tmp_path).messages("?")


@pytest.mark.parametrize(
    ("share", "stray", "rounding", "fault"),
    [
        (1.0, 0.0, 0.0, None),
        (0.95, 0.1, 0.1, None),  # noisy, as 4 bits are, but whole
        (0.0, 0.01, 0.3, "keeps"),  # merged into 4 bits, and so rounded away
        (0.9, 0.4, 0.01, "is off by"),  # some layers laid out wrongly
        (1.0, 0.0, 3.0, "base model"),
        (np.nan, 0.0, 0.0, "keeps"),
    ],
)
def test_the_check_tells_rounding_from_loss(share, stray, rounding, fault):
    base, shift, first_noise, second_noise = np.random.default_rng(0).normal(size=(4, 144))
    shift, rounded = shift / 2, base + rounding * first_noise
    found = Effect.compare((base, base + shift), (rounded, rounded + share * shift + stray * second_noise)).fault
    assert fault in found if fault else found is None
