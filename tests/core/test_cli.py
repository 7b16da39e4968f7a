"""The command line's contract: its output, its exit status and its messages."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
from safetensors.numpy import load_file, save_file

from cgttrl_torch import hardware

QUESTIONS = "question\n" + "\n".join(f"ba {number} ku" for number in range(1, 7))
QUICK = ["--votes", "8", "--max-tokens", "12", "--step-size", "2", "--examples", "1", "--epochs", "1"]


@pytest.fixture
def cgttrl(command, tmp_path):
    (tmp_path / "questions.csv").write_text(QUESTIONS)
    return command


def as_json(result):
    status, output, errors = result
    assert status == 0, errors
    return json.loads(output)


def test_adapt_then_ask(cgttrl, tiny_model):
    status, output, errors = cgttrl("adapt", "questions.csv", "--model", tiny_model(), "--out", "run", *QUICK)
    assert status == 0 and "Finished after 3 steps" in output and "ba 6 ku" in output
    assert "Step 3:" in errors and "vote agreement" in errors and "Step 3:" not in output
    again = as_json(cgttrl("adapt", "questions.csv", "--model", tiny_model(), "--out", "run", *QUICK, "--json"))
    assert (again["status"], again["steps"], len(again["answers"])) == ("finished", 3, 6)
    answer = as_json(cgttrl("ask", "ba 1 ku", "--run", "run", "--votes", 8, "--json"))
    assert answer["answer"] in answer["response"] and 0 < answer["agreement"] <= 1
    assert cgttrl("ask", "ba 1 ku", "--run", "run", "--votes", 8)[1].startswith(answer["response"])


def test_export(cgttrl, tiny_model):
    cgttrl("adapt", "questions.csv", "--model", tiny_model(), "--out", "run", *QUICK, "--no-guard")
    exported = as_json(cgttrl("export", "run", "--format", "onnx", "--out", "app", "--json"))
    assert exported["out"] == "app" and exported["check"]["size"] > 0
    assert "Answering on onnx" in cgttrl("ask", "ba 1 ku", "--model", "app")[2]
    assert "keeps 100% of the adapter's effect" in cgttrl("export", "run", "--out", "adapter")[1]
    status, output, errors = cgttrl("export", "run", "--out", "adapter")
    assert (status, output) == (2, "") and "adapter is not empty" in errors


def test_bench_scores_a_run_and_adapt_builds_on_it(cgttrl, tiny_model, tmp_path):
    first = as_json(
        cgttrl("adapt", "questions.csv", "--model", tiny_model(), "--out", "run", *QUICK, "--no-guard", "--json")
    )
    assert (first["guard"], first["kept_step"]) == (None, 3)
    rows = [f"{row['question']},{row['answer'] or 0}" for row in first["answers"]]
    (tmp_path / "gold.csv").write_text("\n".join(["question,answer", *rows, "ko ko,1"]))
    own, unseen = as_json(cgttrl("bench", "gold.csv", "--run", "run", "--json"))["tables"]
    assert (own["arms"]["run"]["accuracy"], own["questions"], unseen["questions"]) == (first["answered"] / 6, 6, 1)
    assert "6 own questions" in cgttrl("bench", "gold.csv", "--run", "run")[1]
    assert "has no answer to score" in cgttrl("bench", "questions.csv", "--run", "run")[2]
    later = as_json(cgttrl("adapt", "gold.csv", "--from", "run", *QUICK, "--json"))
    assert [check["step"] for check in later["guard"]["checks"]][:2] == [-1, 0]


def test_a_terminal_gets_a_bar(cgttrl, tiny_model, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    errors = cgttrl("adapt", "questions.csv", "--model", tiny_model(), *QUICK)[2]
    assert "━" in errors and "vote agreement" in errors


def test_grade(cgttrl, tmp_path):
    (tmp_path / "rows.csv").write_text(
        'Response;Answer\nSo it is \\boxed{0.75}.;3/4\n"";5\nThe answer is 6\x1b[2J.;7\n'
    )
    graded = as_json(cgttrl("grade", "rows.csv", "--json"))
    assert (graded["correct"], graded["total"]) == (1, 3)
    assert graded["rows"][:2] == [{"extracted": "0.75", "correct": True}, {"extracted": None, "correct": False}]
    assert cgttrl("grade", "rows.csv")[1].endswith("1 of 3 correct (33.3%)\n")


def test_pools(cgttrl, tmp_path):
    (tmp_path / "pool.csv").write_text(
        "task,solution,answer\narea of a circle,\x1b[2Jpi r r,1\nsum of two primes,add,2\n"
    )
    assert as_json(cgttrl("pool", "add", "mine", "pool.csv", "--question-column", "task", "--json"))["examples"] == 2
    assert [pool["name"] for pool in as_json(cgttrl("pool", "list", "--json"))] == ["starter", "logic", "mine"]
    [match] = as_json(cgttrl("pool", "search", "mine", "circle size", "--examples", 1, "--json"))
    assert list(match) == ["question", "solution", "answer", "score"] and match["answer"] == "1"
    output = cgttrl("pool", "search", "mine", "circle size")[1]
    assert "pi r r" in output and "\x1b" not in output


def test_doctor(cgttrl):
    assert as_json(cgttrl("doctor", "--json"))["runtimes"]["torch"]["status"] == "ready"
    assert "largest model" in cgttrl("doctor")[1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("name,size\nx,1\n", [], "--question-column"),
        ("question\n", [], "no question"),
        ('question,id\n"ba,1\n', [], "line 2"),
        ("question\n" + "ba " * 2000, [], "Question 1 is too long"),
        (QUESTIONS, ["--model", "./nowhere"], "not a folder"),
        (QUESTIONS, ["--model", "not a name"], "Check the name"),
        (QUESTIONS, ["--model", "."], "no config.json"),
        (QUESTIONS, ["--pool", "nothing"], "nothing"),
        (QUESTIONS, ["--runtime", "magic"], "Choose from: auto, llamacpp, mlx, onnx, torch"),
        (QUESTIONS, ["--device", "tpu"], "no device 'tpu'"),
        (QUESTIONS, ["--precision", "int3"], "no precision 'int3'"),
        (QUESTIONS, ["--budget", "soon"], "such as 90s"),
        (QUESTIONS, ["--epochs", "0"], "epochs is 0"),
        (QUESTIONS, ["--votes", "many"], "--votes"),
        (QUESTIONS, ["--out", "questions.csv"], "not a run"),
        (QUESTIONS, ["--out", "questions.csv/run"], "cannot be written"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_named_with_status_2(cgttrl, tiny_model, tmp_path, content, options, message):
    (tmp_path / "questions.csv").write_text(content)
    status, output, errors = cgttrl("adapt", "questions.csv", "--model", tiny_model(), *options)
    assert (status, output) == (2, "") and message in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--run", "nowhere"], "not a run"), (["--run", "a", "--model", "b"], "not both")],
)
def test_ask_needs_a_real_run(cgttrl, arguments, message):
    status, _, errors = cgttrl("ask", "ba", *arguments)
    assert status == 2 and message in errors


def test_a_model_too_large_for_memory_is_refused(cgttrl, tiny_model, monkeypatch):
    monkeypatch.setattr(hardware, "total_memory", lambda _: 10**9)
    status, _, errors = cgttrl("adapt", "questions.csv", "--model", tiny_model())
    assert status == 2 and "has 1.0 GB. Choose a smaller model" in errors


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
@pytest.mark.parametrize("fault", ["cut off", "absent", "incomplete"])
def test_bad_weights_are_named(cgttrl, tiny_model, tmp_path, architecture, fault):
    weights = shutil.copytree(tiny_model(architecture), tmp_path / "model") / "model.safetensors"
    if fault == "cut off":
        weights.write_bytes(weights.read_bytes()[:-100])
    elif fault == "absent":
        weights.rename(weights.with_name("pytorch_model.bin"))
    else:
        save_file({name: tensor for name, tensor in load_file(weights).items() if "1.mlp" not in name}, weights)
    status, _, errors = cgttrl("ask", "ba", "--model", "model")
    assert status == 2 and str(weights.parent) in errors


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_ctrl_c_saves_and_a_kill_loses_only_the_step(cgttrl, tiny_model, tmp_path):
    arguments = [
        "adapt",
        "questions.csv",
        "--model",
        str(tiny_model()),
        *QUICK,
        "--epochs",
        "25",
        "--no-guard",
        "--out",
    ]
    assert cgttrl(*arguments, "unbroken")[0] == 0
    metrics = tmp_path / "broken" / "metrics.jsonl"
    for stop, steps, status in ((signal.SIGINT, 2, 130), (signal.SIGKILL, 15, -signal.SIGKILL)):
        with subprocess.Popen(
            [sys.executable, "-m", "cgttrl", *arguments, "broken"],
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            while process.poll() is None and not (metrics.exists() and metrics.read_text().count("\n") >= steps):
                time.sleep(0.01)
            process.send_signal(stop)
            errors = process.communicate()[1]
        assert process.returncode == status and "Traceback" not in errors
        assert len((tmp_path / "broken" / "answers.jsonl").read_text().splitlines()) == 6
    assert cgttrl(*arguments, "broken")[0] == 0
    for name in ("answers.jsonl", "adapter/adapter_model.safetensors"):
        assert (tmp_path / "broken" / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_importing_loads_no_framework():
    code = "import sys, cgttrl, cgttrl.cli; early = set(sys.modules); cgttrl.load; print(*early, '|', *sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    at_start, with_api = (set(part.split()) for part in output.stdout.split("|"))
    assert "cgttrl.model" in with_api and "numpy" not in at_start
    assert not with_api & {"torch", "transformers", "sklearn", "sympy", "pyarrow", "numba"}
