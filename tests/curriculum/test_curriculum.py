"""Whole curricula, on a tiny model."""

import json
import shutil
from threading import Event

import pytest

import cgttrl
from cgttrl.bench import bench
from cgttrl.conformance.tiny import WORDS
from cgttrl.errors import InputError
from core.runs import POOL, QUESTIONS, result

CORPUS = [{"question": f"{a} {b} lo", "answer": "4"} for a in WORDS[21:29] for b in WORDS[40:45]]
SETTINGS = {"picks": 8, "max_tokens": 12, "step_size": 2, "temperature": 1.0, "learning_rate": 3e-3, "guard": False}
# Enough to learn from any seed, and so with any processor's rounding.
THOROUGH = {"picks": 60, "votes": 32, "train": 32, "learning_rate": 2e-3}


@pytest.fixture
def train(tiny_model, tmp_path):
    def run(out="run", targets=QUESTIONS, model=None, **options):
        loaded = cgttrl.load(model or tiny_model(), pool=POOL)
        return loaded.curriculum(targets, out=tmp_path / out, **{"corpus": CORPUS} | SETTINGS | options)

    return run


@pytest.fixture
def model_that_says(tiny_model, tmp_path):
    """A tiny model, some of whose words are replaced by whole passages."""

    def make(passages):
        folder = shutil.copytree(tiny_model(), tmp_path / "speaker")
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        renamed = dict(zip(reversed(WORDS), passages, strict=False))
        tokenizer["model"]["vocab"] = {renamed.get(word, word): index for index, word in enumerate(WORDS)}
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        return folder

    return make


def tried(run):
    return [row["task"] for step in run.steps for row in step.record if "task" in row]


def solved(steps):
    return sum(step.diagnostics["solved"] for step in steps) / len(steps)


def test_it_learns_what_the_verifier_rewards_and_the_run_is_like_any_other(train, tmp_path):
    run = train(**THOROUGH)
    assert solved(run.steps[:3]) < 0.3 and solved(run.steps[-3:]) > 0.7
    assert [answer.answer for answer in run.answers] == ["4"] * len(QUESTIONS)
    assert cgttrl.load(run.folder).ask("ka 7 ki").answer == "4"
    assert cgttrl.load(cgttrl.export(run.folder, "merged", tmp_path / "app").folder).ask("ka 7 ki").answer == "4"
    assert all(word in (run.folder / "report.html").read_text() for word in ("Closest target", "Entropy", "Reward"))


@pytest.mark.parametrize("variant", [{"guard": True}, {"achievable": True, "picks": 44}, {"ttrl_after": 1}], ids=str)
def test_a_resumed_run_equals_an_unbroken_one(train, variant):
    unbroken = train("unbroken", **variant)
    for steps in (1, len(unbroken.steps) - 1):
        train(steps=steps, **variant)
    assert result(train(**variant)) == result(unbroken)


def test_the_targets_own_votes_take_over(train):
    run = train(ttrl_after=1)
    assert ["agreement" in step.diagnostics for step in run.steps] == [False] * 4 + [True] * 3
    assert max(answer.agreement for answer in run.answers) > 1 / 9


def test_achievable_curricula_drop_what_is_never_solved(train):
    corpus = [{"question": f"{q} {n} lo", "answer": "777"} for q in QUESTIONS for n in range(1000, 1170)]
    tasks = tried(train(corpus=corpus, achievable=True, picks=20, step_size=1, votes=2, max_tokens=2))
    assert len(tasks) == 20 and not set(tasks[:10]) & set(tasks[10:])


def test_achievable_curricula_start_from_the_priors_of_the_corpus(train):
    priors = [0.0, 0.4, 0.9] * 1000
    corpus = [{"question": f"ka {n} lo", "answer": "777", "achievement_prior": p} for n, p in enumerate(priors, 1000)]
    options = {"corpus": corpus, "selection": "uniform", "picks": 20, "votes": 2, "max_tokens": 2}
    assert {priors[task] for task in tried(train(achievable=True, **options))} == {0.4}
    assert {priors[task] for task in tried(train("plain", **options))} == {0.0, 0.4, 0.9}


def test_other_priors_make_another_run_only_where_they_are_read(train):
    with_priors = [row | {"achievement_prior": 0.4} for row in CORPUS]
    train(steps=1)
    assert len(train(corpus=with_priors, steps=2).steps) == 2
    for out, (first, second) in enumerate([(CORPUS, with_priors), (with_priors, CORPUS)]):
        train(str(out), corpus=first, achievable=True, steps=1)
        with pytest.raises(InputError, match=r"different run.*corpus"):
            train(str(out), corpus=second, achievable=True)


def test_answers_of_the_targets_change_nothing(train):
    first, second = (train(gold, [{"question": q, "answer": gold} for q in QUESTIONS]) for gold in "47")
    assert result(first) == result(second)


@pytest.mark.parametrize("selection", ["sift", "nearest", "uniform"])
def test_no_copy_of_a_target_and_no_overlong_task_is_trained_on(train, selection):
    unfit = [*QUESTIONS, f"{QUESTIONS[0]} {'lo ' * 1100}"]
    corpus = [{"question": text, "answer": "4"} for text in unfit] + CORPUS[:6]
    assert min(tried(train(corpus=corpus, selection=selection, picks=12, votes=2))) >= len(unfit)


def test_the_guard_tries_tasks_that_are_never_trained_on_and_turns_down_a_breakdown(train):
    run = train(guard=True, picks=60, selection="uniform", step_size=30, votes=4)
    assert len(run.verdict.kept.right) == 8 and len(set(tried(run))) == len(CORPUS) - 8
    broken = train("broken", guard=True, picks=40, learning_rate=0.3)
    assert broken.status == "harmful" and broken.kept_step == -1


def test_each_target_gets_its_own_run(train):
    run = train(targets=QUESTIONS[:2], each_target=True, picks=2, selection="nearest")
    assert [answer.question for answer in run.answers] == QUESTIONS[:2] and run.status == "finished"
    assert [CORPUS[task]["question"][:2] for task in tried(run)] == [QUESTIONS[0][:2]] * 2 + [QUESTIONS[1][:2]] * 2
    assert cgttrl.load(run.folder / "targets" / "2").ask(QUESTIONS[1]).response == run.answers[1].response

    cancel = Event()
    options = {"targets": QUESTIONS[:2], "each_target": True, "picks": 2, "selection": "nearest"}
    assert train("again", cancel=cancel, on_step=lambda _: cancel.set(), **options).status == "cancelled"
    assert train("again", **options).answers == run.answers


def test_a_code_curriculum_learns_the_program_that_passes(train, model_that_says):
    right, wrong = ("\n```python\nprint(int(input()) " + change + ")\n```\n" for change in ("* 2", "+ 2"))
    model = model_that_says([text + " " * copy for copy in range(3) for text in (right, wrong)])
    tests = json.dumps({"testtype": "stdin", "inputs": ["2", "5"], "outputs": ["4", "10"]})
    corpus = [{"kind": "code", "problem": row["question"], "tests": tests} for row in CORPUS]
    run = train(model=model, corpus=corpus, **THOROUGH)
    assert solved(run.steps[-3:]) > solved(run.steps[:3]) + 0.3
    assert run.answers[0].answer.strip() == "print(int(input()) * 2)"
    assert "* 2" in cgttrl.load(run.folder).ask("ka ki").answer
    with pytest.raises(InputError, match="cannot be voted on"):
        train("voted", model=model, corpus=corpus, ttrl_after=1)


def test_a_judge_can_accept_what_differs_from_the_gold_answer(train, model_that_says):
    judge = model_that_says([f"Final Decision: Yes{' ' * copy}" for copy in range(61)])
    for name in ("config.json", "generation_config.json"):  # or it would end before it had ruled
        (judge / name).write_text(json.dumps(json.loads((judge / name).read_text()) | {"eos_token_id": 2}))
    corpus = [{"kind": "verifier", "problem": row["question"], "answer": "never said"} for row in CORPUS]
    assert solved(train("alone", corpus=corpus, picks=2).steps) == 0
    [step] = train(corpus=corpus, picks=2, judge=str(judge)).steps
    assert step.diagnostics["solved"] == step.diagnostics["answered"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"picks": 0}, "picks is 0"),
        ({"selection": "best"}, "no selection named"),
        ({"recipe": "ttrl"}, "Choose from: default, ttc-rl"),
        ({"epochs": 1, "steps": 1}, "Give one of them"),
        ({"corpus": [{"question": QUESTIONS[0], "answer": "1"}]}, "No task of the corpus can be used"),
        ({"verifier": "missing.py"}, "missing.py cannot be run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(train, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(**options)
    assert not (tmp_path / "run").exists()


def test_a_run_is_resumed_only_as_it_was(train, tiny_model, tmp_path):
    train(steps=1)
    for change, message in [
        ({"corpus": CORPUS[1:]}, "corpus changed"),
        ({"picks": 9}, r"run: picks was 8 and is now 9\."),
        ({"code": True}, "code was False"),
    ]:
        with pytest.raises(InputError, match=message):
            train(**change)
    with pytest.raises(InputError, match="holds a run of curriculum"):
        cgttrl.load(tiny_model(), pool=POOL).adapt(QUESTIONS, out=tmp_path / "run")
    with pytest.raises(InputError, match=r"returned 0\.5"):
        train("scored", verifier=lambda *_: 0.5)


def test_the_command(command, tiny_model, tmp_path):
    (tmp_path / "targets.txt").write_text("\n".join(QUESTIONS))
    hostile = [row | {"question": f"<script> {row['question']}"} for row in CORPUS]
    (tmp_path / "tasks.json").write_text(json.dumps(hostile))
    (tmp_path / "mine.py").write_text("def verify(task, response):\n    return 'ba' in response\n")
    arguments = ["curriculum", "targets.txt", "--corpus", "tasks.json", "--model", tiny_model(), "--picks", 4]
    status, output, _ = command(*arguments, "--dry-run", "--json", "--out", "run")
    assert status == 0 and not (tmp_path / "run").exists()
    listed = [pick["problem"] for pick in json.loads(output)]

    status, output, errors = command(*arguments, "--verifier", "mine.py", "--max-tokens", 12, "--out", "run")
    assert status == 0 and "Finished after 1 step" in output and "solved" in errors
    [step] = map(json.loads, (tmp_path / "run" / "checkpoint" / "steps.jsonl").read_text().splitlines())
    assert sorted(hostile[row["task"]]["question"] for row in step["record"]) == sorted(listed)
    assert "<script>" not in (tmp_path / "run" / "report.html").read_text()


def test_bench_has_the_curriculum_arms(tiny_model, tmp_path):
    labelled = [{"question": question, "answer": "4"} for question in QUESTIONS]
    options = {"models": [tiny_model()], "pool": POOL, "out": tmp_path / "bench", **SETTINGS | THOROUGH}
    own, unseen = bench(labelled, corpus=CORPUS, arms="curriculum,curriculum-ttrl,examples", **options).tables
    assert own.scores["curriculum"].accuracy == unseen.scores["curriculum"].accuracy == 1
    assert (
        unseen.latent_improvement("curriculum")
        == 1 - unseen.scores["base"].accuracy / unseen.scores["base"].well_formed
    )
    with pytest.raises(InputError, match="needs a corpus"):
        bench(labelled, arms="curriculum", **options)
