"""`bench`, on tiny models."""

import json

import pytest

import cgttrl
from cgttrl import InputError
from cgttrl.bench import ARMS, bench
from cgttrl.bench.metrics import majority_at, pass_at
from cgttrl.bench.wording import as_text
from cgttrl.conformance.tiny import WORDS
from cgttrl_torch.fast.runtime import FastRuntime
from core.runs import POOL, QUESTIONS, SETTINGS

SET = [{"question": question, "answer": "7"} for question in QUESTIONS]


@pytest.fixture
def measure(tiny_model, tmp_path):
    usual = {"models": [tiny_model()], "pool": POOL, "out": tmp_path / "bench", **SETTINGS}
    return lambda *sets, **options: bench(*(sets or [SET]), **usual | options)


@pytest.fixture
def sampled(monkeypatch):
    """Every prompt that the runtime is given, but for those that only warm it up."""
    prompts, sample = [], FastRuntime.sample
    monkeypatch.setattr(
        FastRuntime,
        "sample",
        lambda self, given, *rest: prompts.extend(p for p in given if len(p.tokens) > 2) or sample(self, given, *rest),
    )
    return prompts


def marks(results):
    return [
        {arm: (score.right, score.at_k, score.cost.tokens) for arm, score in t.scores.items()} for t in results.tables
    ]


def test_the_published_values_of_the_metrics():
    assert pass_at(4, [True] * 2 + [False] * 6) == pytest.approx(0.785714, abs=1e-6)
    assert majority_at(3, ["7", "7", "3", "7", "3"], [True, True, False, True, False]) == pytest.approx(0.7)
    assert majority_at(3, [None, "3", "7", "7.0"], [False, False, True, True]) == 0.5
    assert majority_at(2, [None, None], [False, False]) == 0


def test_every_arm_is_scored_on_own_and_unseen_questions(measure):
    results = measure(arms="all", own=4, samples=4, budget="6k tokens")
    own, unseen = results.tables
    without_corpus = [name for name, arm in ARMS.items() if not arm.curriculum]
    assert [(table.split, table.questions, list(table.scores)) for table in results.tables] == [
        ("own", 4, without_corpus),
        ("unseen", 2, without_corpus),
    ]
    for arm in ("vote", "bare-vote", "ttrl", "cg-ttrl"):
        assert 4000 < own.scores[arm].cost.tokens < 7500  # each spends about the budget
        assert unseen.scores[arm].cost.tokens < 1000
    assert (own.scores["base"].at_k.k, own.scores["vote"].at_k.k) == (4, 8)
    assert all(score.cost.seconds > 0 and score.peak_bytes > 1e8 for score in own.scores.values())
    adapters = [path.read_bytes() for path in results.folder.glob("runs/*/checkpoint/state.npz")]
    assert len(set(adapters)) == 5
    assert json.loads((results.folder / "results.json").read_text())["tables"][0]["arms"]["vote"]["gain_over_base"]
    assert "random-reward" in as_text(results) and "random-reward" in (results.folder / "report.html").read_text()


def test_scores_are_those_of_the_answers_that_a_user_would_get(tiny_model, tmp_path):
    model, others = cgttrl.load(tiny_model(), pool=POOL), [f"{word} ki" for word in WORDS[21:45]]
    run = model.adapt(QUESTIONS[:3], out=tmp_path / "run", recipe="cg-ttrl", guard=False, **SETTINGS)
    own_gold = ["0", *(answer.answer for answer in run.answers[1:])]
    asked = [model.ask(question).answer for question in others]
    pairs = zip(QUESTIONS[:3] + others, own_gold + asked, strict=True)
    own, unseen = bench([{"question": text, "answer": gold or "0"} for text, gold in pairs], run=run.folder).tables
    assert own.scores["run"].right == [False, True, True]
    assert unseen.scores["run"].right == [answer is not None for answer in asked] != unseen.scores["base"].right


def test_gold_answers_change_no_training(measure, tmp_path):
    for name, answer in (("a", "7"), ("b", "3")):
        measure([row | {"answer": answer} for row in SET], arms="default", out=tmp_path / name)
    first, second = (next(tmp_path.glob(f"{name}/runs/*/answers.jsonl")).read_bytes() for name in "ab")
    assert first == second


def test_nothing_is_sampled_twice(measure, sampled):
    first = measure(arms="vote,default", own=2, limit=5)
    sampled.clear()
    assert marks(measure(arms="vote,default", own=2, limit=5)) == marks(first) and sampled == []
    measure(arms="vote", own=2)
    assert len(sampled) == 2  # the new question, in two arms


def test_a_runs_greedy_replies_are_scored_without_drawing_them_again(measure, sampled, tiny_model):
    options = {"models": [tiny_model("qwen2")], "arms": "cg-ttrl", "own": len(QUESTIONS), "epochs": 1}
    [path] = measure(**options).folder.glob("runs/*")
    adapted = cgttrl.load(path)
    last = [tuple(prompt.tokens) for prompt in sampled[-2 * len(QUESTIONS) :] if prompt.seed == 0]
    assert len(last) == len(set(last)) == len(QUESTIONS)
    answers = [adapted.ask(question).answer for question in QUESTIONS]
    keyed = [{"question": text, "answer": answer or "0"} for text, answer in zip(QUESTIONS, answers, strict=True)]
    assert measure(keyed, **options).tables[0].scores["cg-ttrl"].greedy == list(map(bool, answers))
    assert any(answers)


def test_samples_are_not_reused_under_other_conditions(measure, sampled):
    for change in ({}, {"precision": "float32"}, {"max_tokens": 9}, {"seed": 1}, {"temperature": 0.5}, {"votes": 9}):
        sampled.clear()
        measure(arms="vote", **change)
        assert sampled


def test_an_interrupted_benchmark_resumes(measure, tmp_path):
    events = []
    unbroken = marks(measure(out=tmp_path / "unbroken", on_progress=lambda *event: events.append(event)))
    for moment in (3, len(events) // 2):
        left = iter(range(moment, -1, -1))

        def interrupt(*_, left=left):
            if not next(left):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            measure(out=tmp_path / str(moment), on_progress=interrupt)
        assert marks(measure(out=tmp_path / str(moment))) == unbroken


def test_several_models_adapt_on_one_set_and_are_scored_on_others(measure, tiny_model):
    other = [{"question": f"{question} la", "answer": "1"} for question in QUESTIONS[:3]]
    results = measure(SET, other, adapt_on=QUESTIONS[:2], models=[tiny_model(), tiny_model("qwen2")], arms="ttrl")
    assert [(t.split, t.questions) for t in results.tables] == [("own", 2), ("unseen", 4), ("unseen", 3)] * 2
    assert len({table.model for table in results.tables}) == len(list(results.folder.glob("runs/*"))) == 2


def test_without_training_no_question_is_set_apart(measure):
    assert [(table.split, table.questions) for table in measure(arms="examples,vote").tables] == [("unseen", 6)]


def test_a_repeated_question_is_never_unseen(measure):
    assert [table.questions for table in measure(SET + SET[:1], own=2, arms="base").tables] == [3, 4]


@pytest.mark.parametrize(
    ("questions", "options", "message"),
    [
        ([*SET, {"question": "ba", "answer": ""}], {}, "Question 7 .* has no answer"),
        (SET, {"arms": "base,best"}, "no arm named 'best'"),
        (SET, {"limit": 0}, "limit is 0"),
        (SET, {"samples": 1}, "samples is 1"),
        (SET, {"budget": "soon"}, "such as 90s"),
        (SET, {"votes": 4, "train": 5}, "only 4 votes"),
        (SET, {"run": "."}, "A run knows its model"),
        ([*SET, {"question": "ba " * 2000, "answer": "1"}], {}, "Question 7 is too long"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(measure, tmp_path, questions, options, message):
    with pytest.raises(InputError, match=message):
        measure(questions, **options)
    assert not (tmp_path / "bench").exists()


def test_a_folder_that_is_not_a_benchmark_is_left_alone(measure, tmp_path):
    (tmp_path / "bench").mkdir()
    (tmp_path / "bench" / "report.html").write_text("mine")
    with pytest.raises(InputError, match="left alone"):
        measure()
    assert [path.read_text() for path in (tmp_path / "bench").iterdir()] == ["mine"]
