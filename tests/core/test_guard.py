"""The guard's decisions, on scripted checks; then whole runs made to go wrong, on a tiny model."""

import json
import math
from threading import Event

import pytest

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.budget import Cost
from cgttrl.chat import Chat
from cgttrl.data import Question
from cgttrl.guard import BASE, Check, Probe, Verdict, is_check_due, is_futile
from cgttrl.keeper import Keeper
from cgttrl.loop import Step
from cgttrl.paired import Difference, is_clearly_behind
from cgttrl.prompts import Prompter, Reply
from cgttrl.retrieval import open_pool
from cgttrl.settings import Settings
from core.runs import POOL, QUESTIONS, SETTINGS, result


def check(step, right, answers=None):
    """Of 60 examples, `right` in every 20 are right."""
    answers = 3 * (answers or list(map(str, range(20))))
    return Check(step, [Reply("", answer) for answer in answers], [n % 20 < right for n in range(60)], Cost())


def scripted(*scores):
    return Verdict.reach(
        [check(step, round(20 * score)) for step, score in zip((BASE, 4, 12, 36), scores, strict=False)]
    )


def history(answered, updates=1):
    return [Step(n, 1.0, 1, 1, 1, updates, {"answered": share}, []) for n, share in enumerate(answered, 1)]


@pytest.mark.parametrize(
    ("scores", "kept", "harm"),
    [
        ((0.5, 0.6, 0.55, 0.3), 4, "worse"),
        ((0.5, 0.4, 0.3), BASE, "worse"),
        ((0.5, 0.5, 0.2), BASE, "worse"),  # an adapter that is only as good is no reason to change the model
        ((0.2, 0.9, 0.5), 4, "worse"),
        ((0.5, 0.65, 0.6), 12, None),  # three questions are noise, and the later adapter has learnt more
        ((0.5, 0.45), 4, None),
        ((0.5,), BASE, None),
    ],
)
def test_the_latest_adapter_is_kept_unless_it_is_clearly_behind(scores, kept, harm):
    verdict = scripted(*scores)
    assert (verdict.kept.step, verdict.harm) == (kept, harm)


@pytest.mark.parametrize(
    ("answers", "harm"), [([None] * 12 + list("12345678"), "unanswered"), (["7"] * 20, "repeating")]
)
def test_a_breakdown_shows_even_where_nothing_was_right(answers, harm):
    verdict = Verdict.reach([check(BASE, 0), check(4, 1, answers)])
    assert (verdict.kept.step, verdict.harm) == (BASE, harm)


@pytest.mark.parametrize("of_base", ["7", None])
def test_a_breakdown_shows_on_the_smallest_probe(of_base):
    base, broken = (Check(step, [Reply("", answer)], [], Cost()) for step, answer in ((BASE, of_base), (4, None)))
    assert Verdict.reach([base, broken]).kept is base


def test_one_answer_that_is_mostly_right_is_no_breakdown():
    assert Verdict.reach([check(BASE, 5), check(4, 16, ["Yes"] * 20)]).harm is None


@pytest.mark.parametrize(
    ("of_base", "harm"),
    [([None] * 16 + ["Yes", "No"] * 2, "repeating"), (["Yes", "No"] * 10, "repeating"), (["Yes"] * 20, None)],
)
def test_always_saying_no_is_a_breakdown_though_half_right_unless_the_base_is_as_bad(of_base, harm):
    assert Verdict.reach([check(BASE, 2, of_base), check(4, 10, ["No"] * 20)]).harm == harm


def test_checks_grow_rarer_and_follow_a_sudden_fall():
    assert [n for n in range(120) if is_check_due(history([0.9] * n))] == [4, 12, 36, 108]
    assert is_check_due(history([0.9, 0.4])) and not is_check_due(history([0.9, 0.4, 0.3]))


def test_an_epoch_without_updates_is_futile():
    assert [is_futile(history([1] * n, updates=0), steps_per_epoch=5) for n in (4, 5)] == [False, True]
    assert not is_futile(history([1]) + history([1] * 4, updates=0), steps_per_epoch=5)


def test_a_paired_interval():
    gain = Difference.between([True] * 30 + [False] * 70, [True] * 10 + [False] * 85 + [True] * 5)
    assert (gain.value, gain.low, gain.high) == pytest.approx((0.15, 0.05138, 0.24274), abs=1e-4)
    same = Difference.between([True] * 3, [True] * 3)
    assert same.low < -0.5 and same.high > 0.5  # three questions prove nothing


@pytest.mark.parametrize("differences", range(30))
def test_an_equal_adapter_is_called_worse_at_most_one_time_in_forty(differences):
    def is_behind(wins):
        right = [n < wins for n in range(differences)]
        return is_clearly_behind(right + [False] * 30, [not won for won in right] + [False] * 30)

    assert sum(math.comb(differences, w) for w in range(differences + 1) if is_behind(w)) <= 2**differences / 40
    assert is_behind(0) == (differences >= 6)


def test_the_probe_is_near_the_questions_and_spares_their_closest_examples(tiny_model):
    prompter = Prompter(Chat(tiny_model()), open_pool("starter"), Settings(max_tokens=16))
    questions = [Question("1", "What is the area of a rectangle that is 5 cm long and 3 cm wide?")]
    probe = Probe.choose(prompter, questions)
    assert len(probe.examples) == 8 and all("wide" in example.question for example in probe.examples)
    assert not set(probe.examples) & set(prompter.examples(questions[0], prompter.settings.examples))


def test_no_question_of_the_users_is_a_probe_even_if_the_pool_holds_it(tiny_model):
    prompter = Prompter(Chat(tiny_model()), open_pool("starter"), Settings(max_tokens=16))
    copied = [prompter.pool[n].question for n in range(20)]  # of one template, so each is near the others
    probe = Probe.choose(prompter, [Question("", f"{text.upper()} Show your work.") for text in copied])
    assert probe.examples and not {example.question for example in probe.examples} & set(copied)


@pytest.fixture
def adapt(tiny_model, tmp_path):
    """A tiny model seldom agrees with itself, and CG-TTRL learns from it all the same."""
    model = cgttrl.load(tiny_model(), pool=POOL)
    return lambda out="run", questions=QUESTIONS, **options: model.adapt(
        questions, out=tmp_path / out, **SETTINGS | {"recipe": "cg-ttrl"} | options
    )


@pytest.fixture
def script(monkeypatch):
    """Makes each step's check get this many of 20 right."""
    return lambda scores: monkeypatch.setattr(
        Keeper, "_complete", lambda _, started, *__: check(started.step, scores[started.step])
    )


def weights(run):
    return Adapter.load(run.folder / "adapter").fingerprint()


@pytest.mark.parametrize("recipe", ["default", "cg-ttrl"])
def test_no_prompt_shows_a_probe_example(adapt, monkeypatch, recipe):
    shown, encode = set(), Chat.encode
    monkeypatch.setattr(
        Chat,
        "encode",
        lambda chat, turns: shown.update(t["content"].split("\n")[-1] for t in turns[:-1]) or encode(chat, turns),
    )
    probes, choose = [], Probe.choose
    monkeypatch.setattr(Probe, "choose", lambda *args: probes.append(choose(*args)) or probes[0])
    adapt(recipe=recipe, epochs=2)
    held_out = {example.question for example in probes[0].examples}
    assert len(held_out) == 3 and shown & {row["question"] for row in POOL} and not shown & held_out


def test_a_run_goes_back_to_its_best_adapter_and_stops(adapt, script, tiny_model):
    script({BASE: 10, 4: 14, 12: 4, 36: 4})
    cancel = Event()
    at_four = adapt("short", epochs=13, cancel=cancel, on_step=lambda step: step.step == 5 and cancel.set())
    run = adapt(epochs=13)
    assert (run.status, len(run.steps), run.kept_step, at_four.kept_step) == ("harmful", 36, 4, 4)
    assert weights(run) == weights(at_four) and not Adapter.load(run.folder / "adapter").is_idle()
    outcome = json.loads((run.folder / "run.json").read_text())["outcome"]
    assert "Kept the adapter of step 4" in outcome["verdict"] and "got 12 right" in outcome["verdict"]
    assert result(adapt(epochs=15)) == result(run)


def test_after_harm_the_base_model_votes_on_what_is_left(adapt, script, tiny_model):
    script({BASE: 10, 4: 0, 12: 0})
    run = adapt(step_size=1, epochs=3)
    assert (run.status, len(run.steps), run.kept_step) == ("harmful", 12, BASE)
    assert Adapter.load(run.folder / "adapter").is_idle()
    untrained = adapt("untrained", step_size=1, epochs=1, learning_rate=0, guard=False)
    assert all(answer.agreement > 0 for answer in run.answers)
    assert [cgttrl.load(run.folder).ask(q) for q in QUESTIONS] == [
        cgttrl.load(untrained.folder).ask(q) for q in QUESTIONS
    ]
    assert (run.folder / "checkpoint" / "votes.jsonl").read_text().count('"question"') == 5  # step 1 was the base's


def test_training_goes_on_through_one_low_score(adapt, script):
    script({BASE: 10, 4: 2, 6: 11})
    assert adapt(epochs=2).kept_step == 6


def test_a_check_made_only_because_a_call_ended_does_not_count_later(adapt, script):
    script({BASE: 10, 3: 20, 4: 10, 6: 10})
    assert adapt(epochs=1).kept_step == 3
    assert adapt(epochs=2).kept_step == 6
    assert result(adapt(epochs=2)) == result(adapt("unbroken", epochs=2))


def test_the_probe_grows_with_the_run(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("cgttrl.guard._collapse", lambda *_: None)
    model, questions = cgttrl.load(tiny_model()), [f"{question} {n}" for question in QUESTIONS for n in range(3)]
    settings = SETTINGS | {"recipe": "cg-ttrl", "examples": 1, "step_size": 5}

    def checks(out, epochs):
        return [
            (c.step, c.replies)
            for c in model.adapt(questions, out=tmp_path / out, epochs=epochs, **settings).verdict.checks
        ]

    assert [(step, len(replies)) for step, replies in checks("run", 1)] == [(BASE, 9), (4, 9)]
    assert [(step, len(replies)) for step, replies in checks("run", 2)] == [(BASE, 18), (4, 18), (8, 18)]
    assert checks("run", 2) == checks("unbroken", 2)


def test_an_unchecked_adapter_is_not_handed_back(adapt):
    cancel = Event()
    run = adapt(cancel=cancel, on_step=lambda step: step.updates and cancel.set())
    assert run.kept_step == BASE and Adapter.load(run.folder / "adapter").is_idle()


def test_training_that_teaches_nothing_stops_early(adapt):
    run = adapt(max_tokens=1, epochs=9)
    assert (run.status, len(run.steps), run.verdict) == ("futile", 4, None)


def test_new_questions_build_on_an_earlier_run(adapt, script):
    script({BASE: 5, 0: 10, 3: 10})
    first = adapt("first", epochs=1)
    before, later = result(first), [f"{question} la" for question in QUESTIONS]
    frozen = adapt("frozen", later, epochs=1, start_from=first.folder, learning_rate=0)
    assert weights(frozen) == weights(first)
    assert [check.step for check in frozen.verdict.checks] == [BASE, 0, 3]
    assert weights(adapt("second", later, epochs=1, start_from=first.folder)) != weights(first)

    cancel = Event()
    cancel.set()
    assert weights(adapt("cancelled", later, start_from=first.folder, cancel=cancel)) == weights(first)

    script({BASE: 5, 0: 10, 3: 5})
    spoilt = adapt("spoilt", later, epochs=1, start_from=first.folder)
    assert spoilt.kept_step == 0 and weights(spoilt) == weights(first)
    assert result(first) == before


def test_continuing_needs_the_same_model_and_rank_and_another_folder(adapt, tiny_model):
    first = adapt("first", epochs=1)
    for options, message in (({"out": "first"}, "left alone"), ({"rank": 2}, "has rank 8")):
        with pytest.raises(cgttrl.InputError, match=message):
            adapt(start_from=first.folder, **options)
    with pytest.raises(cgttrl.InputError, match="not this model"):
        cgttrl.load(tiny_model("qwen2"), pool=POOL).adapt(QUESTIONS, start_from=first.folder)
    adapt("second", epochs=1, start_from=first.folder)
    with pytest.raises(cgttrl.InputError, match="the starting adapter changed"):
        adapt("second", epochs=1)
