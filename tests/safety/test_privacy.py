"""Nothing leaves the machine, nothing of a model's is run, text stays text, and files are their owner's."""

import io
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers.integrations import hub_kernels

from cgttrl import pretrained
from cgttrl.cli.output import show
from cgttrl.errors import InputError
from cgttrl.model_files import read_json
from cgttrl.runtime import Prompt, Sampling
from cgttrl_torch.plain import PlainRuntime
from cgttrl_torch.stock import load_model
from core.runs import POOL, QUESTIONS
from hub import cached_snapshot
from safety.methods import CORPUS, files_in

QUICK = ["--max-tokens", "8", "--votes", "4", "--pool", "pool.json"]
DRIVING = "\x1b[2J\x1b]0;title\x07\x9b31m\u202e\u2066\x08"
GREEDY = Sampling(group_size=1, max_tokens=2, temperature=0.0, end_ids=frozenset())


@pytest.fixture
def commands(tmp_path):
    """Those that handle a user's questions, for a model's name."""
    rows = [{"question": question, "answer": "4"} for question in QUESTIONS[:2]]
    for name, content in {"questions": rows, "pool": POOL, "corpus": CORPUS}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    return lambda model: [
        ["adapt", "questions.json", "--model", model, *QUICK, "--epochs", "1", "--out", "out/run"],
        ["ask", "ba", "--run", "out/run"],
        ["ask", "ba", "--model", model, *QUICK],
        ["curriculum", "questions.json", "--model", model, *QUICK, "--corpus", "corpus.json", "--picks", "2"],
        ["bench", "questions.json", "--model", model, *QUICK, "--arms", "base", "--out", "out/bench"],
        ["export", "out/run", "--out", "out/app"],
    ]


def test_with_a_cached_model_no_command_connects_or_looks_up_a_name(commands, tiny_model, tmp_path):
    shutil.copytree(tiny_model(), cached_snapshot(tmp_path / "hf" / "hub", "models", "acme/tiny"))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "TRANSFORMERS_"))}
    environment |= {"HF_HOME": str(tmp_path / "hf"), "HF_ENDPOINT": "http://127.0.0.1:0", "no_proxy": "*"}
    asked = json.dumps([*commands("acme/tiny"), ["pull", "acme/absent"]])
    program = [sys.executable, Path(__file__).with_name("offline.py"), asked]
    done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stderr
    *local, (_, needed) = json.loads(done.stdout)
    assert local == [[0, []]] * 6, done.stderr
    assert needed  # so an attempt would have been seen


@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX permissions")
def test_what_holds_a_users_text_is_private_from_the_start(commands, command, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "chmod", lambda *_, **__: None)  # so that each keeps the mode it was made with
    asked, usual = [*commands(tiny_model()), ["pool", "add", "mine", "pool.json"]], os.umask(0)
    try:
        assert [command(*arguments)[0] for arguments in asked] == [0] * 7
    finally:
        os.umask(usual)
    for root in (tmp_path / "out", tmp_path / "home"):
        for name, path in files_in(root).items():
            folders = [folder for folder in path.parents if folder.is_relative_to(root)]
            assert any(stat.S_IMODE(folder.stat().st_mode) == 0o700 for folder in folders), name


@pytest.fixture
def foreign(tiny_model, tmp_path, monkeypatch):
    """A model that transformers runs, beside pickles of its weights, and code that leaves a mark."""
    folder = shutil.copytree(tiny_model("gemma2"), tmp_path / "model")
    for name in ("pytorch_model.bin", "adapter_model.bin"):
        torch.save(load_file(folder / "model.safetensors"), folder / name)
    (folder / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (folder / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("unpickled a file"))
    yield folder
    assert not (tmp_path / "ran").exists()


OWN_CODE = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
OWN_TOKENIZER = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
PICKLED_SHARD = {"metadata": {}, "weight_map": {"lm_head.weight": "pytorch_model.bin"}}


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ({"config.json": OWN_CODE}, None),
        ({"config.json": OWN_CODE | {"model_type": "own"}}, "custom code"),
        ({"tokenizer.json": None, "tokenizer_config.json": OWN_TOKENIZER}, "tokenizer"),
        ({"config.json": {"attn_implementation": "acme/attention"}}, "never runs"),
        ({"model.safetensors": None}, "as safetensors"),
        ({"model.safetensors": None, "model.safetensors.index.json": PICKLED_SHARD}, "loads no pickle"),
        ({"config.json": {"transformers_weights": "adapter_model.bin"}}, "loads no pickle"),
        ({"adapter_config.json": {"peft_type": "LORA", "target_modules": ["q_proj"]}}, "loads no pickle"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_nothing_of_a_models_is_unpickled_or_run(changes, refusal, foreign, commands, command):
    for name, values in changes.items():
        if values is None:
            (foreign / name).unlink()
        else:
            (foreign / name).write_text(json.dumps(read_json(foreign / name) | values))
    status, _, errors = command("ask", "ba", "--model", "model", *QUICK)
    assert (status == 2 and refusal in errors) if refusal else status == 0, errors


def test_a_model_gets_no_kernel_from_the_hub_though_the_apps_own_may(foreign, monkeypatch):
    asked = []

    def hub(name, **_):
        asked.append(name)
        raise FileNotFoundError(name)

    monkeypatch.setattr(pretrained, "_fetch_kernel", hub)
    assert not load_model(foreign, torch.float32).use_kernels
    config = read_json(foreign / "config.json") | {"attn_implementation": "flash_attention_2"}
    (foreign / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="FlashAttention2"):
        load_model(foreign, torch.float32)
    assert not asked
    with pytest.raises(ImportError):
        transformers.AutoModelForCausalLM.from_pretrained(foreign)
    assert asked


@pytest.mark.parametrize(
    "use",
    [
        lambda runtime: runtime.sample([Prompt([3, 4], 0)], GREEDY),
        lambda runtime: runtime.logprobs([3, 4], [[5]], 1.0),
        lambda runtime: runtime.embed([[3, 4]]),
    ],
    ids=["sample", "logprobs", "embed"],
)
def test_nor_does_a_layer_that_asks_for_one_only_when_it_runs(foreign, monkeypatch, use):
    runtime = PlainRuntime(foreign, torch.device("cpu"), torch.float32)
    monkeypatch.setattr(pretrained, "_fetch_kernel", pytest.fail)
    monkeypatch.setattr(torch.nn.Embedding, "forward", lambda *_: hub_kernels.get_kernel("acme/kernel"))
    with pytest.raises(InputError, match="acme/kernel, which cgttrl never fetches"):
        use(runtime)


def test_text_cannot_drive_the_terminal_or_reorder_a_report(commands, command, tiny_model, tmp_path):
    speaker = shutil.copytree(tiny_model(), tmp_path / "speaker")
    tokenizer = json.loads((speaker / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {(f"{w}{DRIVING}said" if len(w) == 2 else w): index for w, index in words.items()}
    (speaker / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "questions.json").write_text(json.dumps([{"question": f"[red]<b>{DRIVING}asked", "answer": "4"}] * 2))
    adapt, _, ask, _, bench, _ = commands("speaker")
    shown = "".join("".join(command(*arguments)[1:]) for arguments in (adapt, ask, bench))
    pages = "".join(path.read_text("utf-8") for path in tmp_path.glob("out/*/report.html"))
    for text, markup in ((shown, "[red]<b>"), (pages, "[red]&lt;b&gt;")):
        assert markup in text and "said" in text and "asked" in text
        assert not set(text) & set("\x1b\x07\x9b\u202e\u2066\x08")


def test_a_terminal_that_lacks_a_character_gets_its_code(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="cp1252"))
    show("é π", end="")
    assert written.getvalue() == b"\xe9 \\u03c0"
