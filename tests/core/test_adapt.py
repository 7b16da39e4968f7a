"""`cgttrl.load(...)`, `.adapt()` and `.ask()`, on a tiny model."""

import json
import shutil
import socket
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from threading import Event
from unittest import mock

import numpy as np
import pytest
import torch

import cgttrl
from cgttrl import Cancelled, InputError, run_folder
from cgttrl.adapter import Adapter
from cgttrl.conformance.reference import Stock
from cgttrl.conformance.tiny import random_tokens
from cgttrl.data import Question
from cgttrl.prompts import conversation
from core.runs import POOL, QUESTIONS, result, rows
from core.runs import SETTINGS as QUICK

SETTINGS = QUICK | {"epochs": 1, "guard": False}  # the guard seldom keeps what a random model learns


@pytest.fixture
def model(tiny_model):
    return cgttrl.load(tiny_model(), pool=POOL)


@pytest.fixture
def adapt(model, tmp_path):
    return lambda questions=QUESTIONS, out="run", **options: model.adapt(
        questions, out=tmp_path / out, **SETTINGS | options
    )


def at_call(number, action):
    calls = count(1)
    return lambda *_: action() if next(calls) == number else None


def interrupt():
    raise KeyboardInterrupt


def test_a_run_folder_holds_what_the_docs_say(adapt):
    steps, progress = [], []
    run = adapt(on_step=steps.append, on_progress=progress.append)
    answers, metrics = rows(run.folder / "answers.jsonl"), rows(run.folder / "metrics.jsonl")
    assert [(row["id"], row["question"]) for row in answers] == [(str(n), q) for n, q in enumerate(QUESTIONS, 1)]
    assert all(row["answer"] in row["response"] and 0 < row["agreement"] <= 1 for row in answers if row["answer"])
    assert [row["answer"] for row in answers] == [answer.answer for answer in run.answers] != [None] * 6
    assert [(row["step"], row["questions"]) for row in metrics] == [(1, 2), (2, 2), (3, 2)]
    assert all(row["sampled_tokens"] > row["trained_tokens"] and row["seconds"] > 0 for row in metrics)
    manifest = json.loads((run.folder / "run.json").read_text())
    assert manifest["outcome"]["status"] == run.status == "finished"
    assert manifest["outcome"]["updates"] == sum(row["updates"] for row in metrics) > 0
    assert steps == list(run.steps)
    shares = [event.share for event in progress if event.stage == "adapting"]
    assert shares == sorted(shares) and shares[-1] > 0.8
    assert any(event.seconds_left and event.agreement for event in progress)
    assert sys.platform == "win32" or stat.S_IMODE(run.folder.stat().st_mode) == 0o700


def test_stock_peft_loads_the_trained_adapter_and_agrees(tiny_model, tmp_path):
    model = cgttrl.load(tiny_model("qwen2"), pool=POOL, precision="float32")
    run = model.adapt(QUESTIONS, out=tmp_path / "run", **SETTINGS)
    prompt, tokens = random_tokens(20), random_tokens(30)
    with torch.no_grad():
        wanted = Stock(tiny_model("qwen2"), run.folder / "adapter").logprobs(prompt, tokens, 1.0).numpy()
    np.testing.assert_allclose(model.runtime.logprobs(prompt, [tokens], 1.0)[0], wanted, atol=1e-4)
    assert abs(model.runtime.logprobs(prompt, [tokens], 1.0, adapted=False)[0] - wanted).mean() > 0.01


def test_cg_ttrl_raises_agreement(adapt):
    steps = adapt(epochs=12, recipe="cg-ttrl", train_on_ties=True, learning_rate=3e-3).steps
    first, last = (np.mean([step.diagnostics["agreement"] for step in epoch]) for epoch in (steps[:3], steps[-3:]))
    assert last > first + 0.4


@pytest.mark.parametrize("seed", range(3))
def test_the_default_recipe_makes_its_winners_likelier_on_the_bare_question(adapt, model, seed):
    run = adapt(epochs=2, votes=4, train_on_ties=True, guard=False, seed=seed)
    gains = []
    for row in (row for step in run.steps for row in step.record if "winners" in row):
        bare = model.prompter.prompt(Question("", QUESTIONS[row["question"]]), [])
        after, before = (model.runtime.logprobs(bare, row["winners"], 1.0, adapted=on) for on in (True, False))
        gains.append(np.concatenate(after).mean() - np.concatenate(before).mean())
    assert np.mean(gains) > 0.2


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("recipe", ["default", "cg-ttrl"])
def test_an_interrupted_run_ends_as_an_unbroken_one(adapt, recipe, guard):
    events, adapt = [], partial(adapt, guard=guard, epochs=2)
    unbroken = result(adapt(out="unbroken", recipe=recipe, on_progress=events.append))
    for moment in [*range(1, len(events), len(events) // 7), len(events)]:
        with pytest.raises(KeyboardInterrupt):
            adapt(out=f"broken{moment}", recipe=recipe, on_progress=at_call(moment, interrupt))
        assert result(adapt(out=f"broken{moment}", recipe=recipe)) == unbroken


@pytest.mark.parametrize("guard", [False, True])
def test_a_failed_write_at_any_point_loses_nothing(adapt, monkeypatch, guard):
    adapt = partial(adapt, guard=guard)
    unbroken, write = result(adapt(out="unbroken")), run_folder.write_atomically

    def disk_full():
        raise OSError("No space left on device")

    for moment in range(1, 6):
        fail = at_call(moment, disk_full)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(run_folder, "write_atomically", lambda *args, fail=fail: fail() or write(*args))
            adapt(out=f"full{moment}")
        assert result(adapt(out=f"full{moment}")) == unbroken


def test_cancelling_keeps_whole_steps_and_resumes(adapt):
    cancel = Event()
    run = adapt(cancel=cancel, on_step=lambda _: cancel.set())
    assert (run.status, len(run.steps), len(run.answers)) == ("cancelled", 1, 6)
    assert result(adapt()) == result(adapt(out="unbroken"))


def test_epochs_may_grow_but_not_shrink(adapt):
    first = adapt()
    assert result(adapt(epochs=2)) == result(adapt(out="unbroken", epochs=2))
    with pytest.raises(InputError, match="epochs is 1"):
        adapt(epochs=1)
    assert json.loads((first.folder / "run.json").read_text())["outcome"]["status"] == "finished"


def test_a_spent_budget_still_answers_and_may_grow(adapt, model):
    run = adapt(budget=0.0001)
    assert (run.status, run.steps) == ("budget", ())
    assert [answer.response for answer in run.answers] == [model.ask(question).response for question in QUESTIONS]
    assert result(adapt(budget="1h")) == result(adapt(out="unbroken"))


def test_going_on_with_a_run_never_takes_an_answer_away(adapt):
    before = adapt(budget=0.0001).answers
    cancel = Event()
    run = adapt(cancel=cancel, on_step=lambda _: cancel.set())
    assert len(run.steps) == 1 and any(answer.answer for answer in before)
    assert all(now.answer for was, now in zip(before, run.answers, strict=True) if was.answer)


def test_the_budget_counts_the_steps_before_a_resume(adapt):
    spent = sum(step.seconds for step in adapt().steps)
    run = adapt(epochs=2, budget=spent)
    assert (run.status, len(run.steps)) == ("budget", 3)


def test_a_budget_in_tokens_stops_at_the_same_step_every_time(adapt):
    steps = adapt(out="whole").steps
    run = adapt(budget=f"{steps[0].cost.tokens + steps[1].cost.tokens + 1} tokens")
    assert (run.status, len(run.steps)) == ("budget", 2)


def test_settings_that_are_left_out_come_from_the_run(adapt, model):
    run = adapt(seed=5)
    assert result(model.adapt(QUESTIONS, out=run.folder, epochs=2)) == result(adapt(out="unbroken", seed=5, epochs=2))


def test_groups_that_teach_nothing_make_no_update(adapt):
    run = adapt(temperature=0.01, votes=2, max_tokens=1)
    assert run.outcome()["updates"] == 0
    assert "the model is unchanged" in (run.folder / "report.html").read_text()
    assert not any(t.any() for name, t in Adapter.load(run.folder / "adapter").tensors.items() if "lora_B" in name)


def test_gold_answers_change_nothing(adapt):
    labelled = [{"question": question, "answer": "7"} for question in QUESTIONS]
    assert result(adapt(labelled, out="labelled")) == result(adapt())


def test_the_seed_matters(adapt):
    assert result(adapt(out="other", seed=1)) != result(adapt())


def test_changed_settings_are_refused_by_name(adapt, tiny_model):
    run = adapt()
    before = result(run)
    with pytest.raises(InputError, match="votes was 8 and is now 9"):
        adapt(votes=9)
    with pytest.raises(InputError, match="the questions changed"):
        adapt(QUESTIONS[1:])
    with pytest.raises(InputError, match="the pool changed"):
        cgttrl.load(tiny_model(), pool=POOL[1:]).adapt(QUESTIONS, out=run.folder, **SETTINGS)
    with pytest.raises(InputError, match="the model's name was"):
        cgttrl.load(tiny_model("qwen2"), pool=POOL).adapt(QUESTIONS, out=run.folder, **SETTINGS)
    assert result(run) == before


@pytest.mark.parametrize("name", ["thesis.txt", "run.json"])
def test_a_folder_that_is_not_a_run_is_left_alone(adapt, tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text("{}")
    with pytest.raises(InputError, match="not a run"):
        adapt(out="mine")
    assert [(path.name, path.read_text()) for path in (tmp_path / "mine").iterdir()] == [(name, "{}")]


def test_a_run_in_use_is_refused(adapt, tiny_model, tmp_path):
    def intrude(_):
        with pytest.raises(InputError, match="Another process"):
            cgttrl.load(tiny_model(), pool=POOL).adapt(QUESTIONS, out=tmp_path / "run", **SETTINGS)

    assert adapt(on_step=intrude).status == "finished"


def test_a_damaged_checkpoint_is_named_and_the_results_stay(adapt):
    run = adapt()
    before, state = result(run), run.folder / "checkpoint" / "state.npz"
    state.write_bytes(state.read_bytes()[:5000] + b"damage" + state.read_bytes()[5006:])
    with pytest.raises(InputError, match=r"checkpoint .* is damaged"):
        adapt(epochs=2)
    assert result(run) == before


def test_without_out_the_same_call_finds_its_run(model, home):
    steps = []
    first, again = (model.adapt(QUESTIONS, on_step=steps.append, **SETTINGS) for _ in range(2))
    assert first.folder == again.folder and first.folder.is_relative_to(home)
    assert len(steps) == 3 and first.answers == again.answers


def test_a_moved_run_answers_as_the_adapted_model_did(model, adapt, tmp_path):
    before = [model.ask(question, max_tokens=16) for question in QUESTIONS]
    moved = shutil.move(adapt(epochs=2).folder, tmp_path / "moved")
    after = [model.ask(question) for question in QUESTIONS]
    assert after != before
    assert list(map(cgttrl.load(moved).ask, QUESTIONS)) == after


def test_a_run_refuses_a_model_that_has_changed(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    run = cgttrl.load(folder, pool=POOL).adapt(QUESTIONS[:1], out=tmp_path / "run", **SETTINGS)
    shutil.copy(tiny_model("qwen2") / "model.safetensors", folder)
    with pytest.raises(InputError, match="has changed"):
        cgttrl.load(run.folder)


@pytest.mark.parametrize("votes", [1, 5])
def test_streamed_text_adds_up_to_the_response(model, votes):
    pieces = []
    answer = model.ask(QUESTIONS[0], votes=votes, max_tokens=12, on_text=pieces.append)
    assert "".join(pieces) == answer.response != ""
    assert len(pieces) == (len(answer.response.split()) if votes == 1 else 1)


@pytest.mark.parametrize(
    ("pool", "examples", "shown"), [(None, None, 0), (None, 2, 2), ("starter", None, 3), ("starter", 0, 0)]
)
def test_a_stock_model_sees_examples_only_when_they_are_asked_for(tiny_model, pool, examples, shown):
    model, question = cgttrl.load(tiny_model(max_position_embeddings=2048), pool=pool), "What is 15% of 80?"
    with mock.patch.object(model.runtime, "sample", wraps=model.runtime.sample) as sample:
        model.ask(question, examples=examples, max_tokens=1)
    closest = [match.example for match in model.prompter.pool.search(question, 3)]
    [prompt] = sample.call_args.args[0]
    assert prompt.tokens == model.prompter.chat.encode(conversation(question, closest[:shown]))


def test_asking_can_be_cancelled(model):
    cancel = Event()
    with pytest.raises(Cancelled):
        model.ask(QUESTIONS[0], on_text=lambda _: cancel.set(), cancel=cancel)


def test_any_thread_gets_the_same_results(model, adapt):
    with ThreadPoolExecutor(3) as threads:
        run = threads.submit(adapt, out="threaded").result()
        answers = list(threads.map(model.ask, QUESTIONS))
    assert result(run) == result(adapt())
    assert answers == list(map(model.ask, QUESTIONS))


@pytest.mark.parametrize("architecture", ["llama", "gpt2"])
def test_the_library_prints_nothing_and_opens_no_connection(architecture, tiny_model, capfd, recwarn, monkeypatch):
    folder = tiny_model(architecture)
    capfd.readouterr(), recwarn.clear()
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    model = cgttrl.load(folder)
    assert model.adapt(QUESTIONS[:2], **SETTINGS).steps
    model.ask(QUESTIONS[0])
    assert capfd.readouterr() == ("", "") and not recwarn.list


def test_users_text_stays_text_in_the_report(adapt):
    page = (adapt(["<script>alert(1)</script> {{ 7 * 7 }}"]).folder / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}" in page


def test_bad_input_is_refused_before_the_weights_are_loaded(model, adapt, tmp_path):
    with pytest.raises(InputError, match="Question 2 is too long"):
        adapt(["ba", "ba " * 2000])
    assert "runtime" not in vars(model) and not (tmp_path / "run").exists()
