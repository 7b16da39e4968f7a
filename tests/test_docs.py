"""The manual's snippets and commands run as they are written, on a tiny model under each model's name."""

import json
import re
import shlex
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from huggingface_hub import constants
from typer.main import get_command

from cgttrl import cli
from cgttrl.settings import DEFAULT_MODEL
from hub import cached_snapshot
from runtime.gguf_models import readable_model
from server.serving import TOKEN, ServerProcess

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
SHORT = "--max-tokens 4 --votes 2 --train 2"
SMALLER = {  # the last of two values for an option wins
    "adapt": f"{SHORT} --epochs 1",
    "ask": "--max-tokens 4",
    "bench": f"{SHORT} --epochs 1 --samples 2 --budget '2k tokens'",
    "curriculum": f"{SHORT} --picks 2",
    "discover": "--max-tokens 4 --steps 1 --groups 1 --group-size 4",
}
HOMEWORK = "cgttrl adapt questions.csv --out runs/homework"
TAKEN_AS_DONE = {
    "adapt.md": ["cgttrl pool add gsm8k gsm8k.jsonl"],
    "bench.md": ["cgttrl adapt labelled.csv --out runs/homework"],
    "export.md": [HOMEWORK],
}
STAND_INS = {"model.gguf": "exported/model.gguf", "reasoning-gym": "reasoning-gym:chain_sum:20"}
SAME_SERVER = re.compile(r"http://(127\.0\.0\.1:8000|localhost:8080)")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


def commands(page):
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [found[1] for line in lines if (found := re.fullmatch(r"(?:\w+=\S+ )?(cgttrl .*)", line))]


def sums(name, count):
    return [{"question": f"{name} {n} and {7 * n}?", "answer": str(8 * n)} for n in range(1, count + 1)]


@pytest.fixture
def model():
    return readable_model(max_position_embeddings=8192)


@pytest.fixture
def reader(model, tmp_path, monkeypatch):
    """The folder and the hub cache of someone who has what the manual names."""

    snapshot = partial(cached_snapshot, tmp_path / "hub")

    def write(name, rows):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        lines = {
            ".csv": ["question,answer", *(",".join(row.values()) for row in rows)],
            ".json": [json.dumps(rows)],
            ".jsonl": map(json.dumps, rows),
            ".txt": (row["question"] for row in rows),
        }
        path.write_text("\n".join(lines[path.suffix]))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in ("CGTTRL_TOKEN", "CGTTRL_ENDPOINT_KEY"):
        monkeypatch.setenv(name, TOKEN)
    written = "\n".join(line for page in PAGES for line in commands(page))
    for name in {DEFAULT_MODEL, *re.findall(r"--model (\S+/\S+)", written)}:
        shutil.copytree(model, snapshot("models", name))
    for name, parts in re.findall(r"hf:([\w/-]+)(\S*)", written):
        subset = (parts.split(":")[1:-1] or ["main"])[0]
        write(snapshot("datasets", name) / subset / "train.jsonl", sums("Add up", 12))
        write(snapshot("datasets", name) / subset / "test.jsonl", sums("What are", 2))
    for name in set(re.findall(r"[\w/]+\.(?:csv|jsonl|json|txt)\b", written)):
        if not name.startswith("runs/"):
            write(name, sums("Add up", 12) if re.search("gsm8k|solved", name) else sums("What are", 2))
    for name in ("spread.py", "my_problem.py"):
        (tmp_path / name).write_text(blocks("environments.md", "python")[0])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_snippets_run(page, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    exec(code.replace(DEFAULT_MODEL, tiny_model().as_posix()), {})
    assert all((tmp_path / out / "answers.jsonl").exists() for out in re.findall(r'out="(.+?)"', code))


@pytest.mark.usefixtures("reader")
@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands_run(page, command, model):
    """One server stands for all that a page starts. A command that needs a cluster is only parsed."""
    lines = [*TAKEN_AS_DONE.get(page, []), *commands(page)]
    if any("model.gguf" in line for line in lines):
        lines[:0] = [HOMEWORK, "cgttrl export runs/homework --format gguf --out exported"]
    with ExitStack() as stack:
        if any(map(SAME_SERVER.search, lines)):
            url = stack.enter_context(ServerProcess("--model", model)).url
            lines = [SAME_SERVER.sub(url, line).replace("gpt-oss-120b", model.name) for line in lines]
        for line in lines:
            _, name, *arguments = (STAND_INS.get(word, word) for word in shlex.split(line, comments=True))
            if name == "serve" or "--ray" in arguments:
                get_command(cli.app).commands[name].make_context(name, arguments)
                continue
            smaller = "" if "--score" in arguments else SMALLER.get(name, "")
            status, _, errors = command(name, *arguments, *shlex.split(smaller))
            assert status == 0, f"{line}\n{errors}"
