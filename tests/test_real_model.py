"""SmolLM2-135M-Instruct, from the hub's cache. The first run downloads it: 270 MB."""

import json
import socket

import numpy as np
import pytest
import torch
import transformers

import cgttrl
from cgttrl.conformance.reference import Stock, relative_error, take_gradient
from cgttrl.model_files import locate_model
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.prompts import conversation

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["Mia has 14 stamps and gives away 6. How many are left?", "A box holds 6 eggs. How many are in 7 boxes?"]


@pytest.fixture(scope="module")
def folder():
    files = locate_model(MODEL)
    files.fetch_weights()
    return files.folder


@pytest.fixture(autouse=True)
def offline(folder, monkeypatch):
    for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("a cached model opened a connection"))


def test_a_greedy_response_is_that_of_transformers(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = tokenizer.apply_chat_template(
        conversation(QUESTIONS[0], []), add_generation_prompt=True, return_tensors="pt"
    )
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = stock.generate(**inputs, max_new_tokens=24, do_sample=False)[0, inputs.input_ids.shape[1] :]
    answer = cgttrl.load(MODEL, precision="float32").ask(QUESTIONS[0], examples=0, max_tokens=24)
    assert answer.response == tokenizer.decode(tokens, skip_special_tokens=True)


def test_adapting_gives_answers_and_an_adapter_on_which_stock_peft_agrees(folder, tmp_path):
    settings = {"examples": 1, "votes": 8, "max_tokens": 64, "temperature": 1.0, "learning_rate": 1e-3}
    run = cgttrl.load(MODEL).adapt(QUESTIONS, out=tmp_path / "run", recipe="cg-ttrl", **settings)
    assert run.outcome()["updates"] > 0 and run.outcome()["answered"] == 2
    assert json.loads((run.folder / "run.json").read_text())["model"] == {"name": MODEL, "revision": folder.name}

    runtime, stock = cgttrl.load(run.folder, precision="float32").runtime, Stock(folder, run.folder / "adapter")
    encode = transformers.AutoTokenizer.from_pretrained(folder).encode
    batch = Batch(encode(QUESTIONS[0]), [Rollout(encode(" 14 - 6 = 8"), 1.0), Rollout(encode(" She has 20."), -1.0)])
    logprobs = runtime.accumulate(batch, Objective())[0]
    with torch.no_grad():
        np.testing.assert_allclose(logprobs, stock.logprobs(batch.prompt, batch.rollouts[0].tokens, 1.0), atol=1e-3)
    assert (
        abs(logprobs - runtime.logprobs(batch.prompt, [batch.rollouts[0].tokens], 1.0, adapted=False)[0]).max() > 0.01
    )
    assert relative_error(take_gradient(runtime), stock.gradient(batch, 1.0)) < 1e-3


def test_the_guard_undoes_a_ruinous_learning_rate(tmp_path):
    questions = [f"Mia has {count} stamps and gets 2 more. How many has she now?" for count in (3, 5, 7)]
    model = cgttrl.load(MODEL, pool=[{"question": "What is 1 + 1?", "solution": "1 + 1 = 2", "answer": "2"}])
    before = model.ask(questions[0], examples=0, max_tokens=64)
    run = model.adapt(questions, out=tmp_path / "run", votes=4, max_tokens=64, step_size=1, learning_rate=0.3)
    assert (run.status, run.kept_step) == ("harmful", -1) and run.outcome()["answered"] == 3
    assert model.ask(questions[0]) == cgttrl.load(run.folder).ask(questions[0]) == before
