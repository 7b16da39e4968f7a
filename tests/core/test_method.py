"""Prompts, votes and rewards, without a model's weights."""

import math
from dataclasses import replace

import pytest

from cgttrl.answers import majority_vote
from cgttrl.budget import Cost, read_budget
from cgttrl.cg_ttrl import CgTtrl, rollouts_toward
from cgttrl.chat import Chat
from cgttrl.conformance.tiny import WORDS
from cgttrl.data import Example, Question
from cgttrl.errors import InputError
from cgttrl.objective import group_advantages
from cgttrl.prompts import Prompter, conversation
from cgttrl.retrieval import open_pool
from cgttrl.runtime import Completion
from cgttrl.settings import Settings

POOL = [
    {"question": "ba be bi", "solution": "la " * 115, "answer": "1"},
    {"question": "ba be ko", "solution": "le " * 115, "answer": "2"},
    {"question": "ba ku ko", "solution": "li " * 115, "answer": "3"},
]
QUESTION = Question("q7", "ba be bi " + "da " * 17)


@pytest.fixture
def prompter(tiny_model):
    return Prompter(Chat(tiny_model()), open_pool(POOL), Settings.choose(16, recipe="cg-ttrl"))


def words(tokens):
    return [WORDS[token] for token in tokens]


def rollouts(answers, **settings):
    group = [Completion([index], [-1.0], finished=True) for index in range(len(answers))]
    return rollouts_toward(
        majority_vote(answers), group, Settings.choose(16, recipe="cg-ttrl", votes=len(answers), **settings)
    )


def test_the_first_samples_are_rewarded_for_agreeing_with_the_vote_of_all():
    chosen = rollouts(["7", "3", "7", None, "7", "3"], train=4)
    assert [rollout.tokens for rollout in chosen] == [[0], [1], [2], [3]]
    assert [rollout.advantage for rollout in chosen] == group_advantages([1, 0, 1, 0])


def test_an_empty_answer_is_never_rewarded():
    assert [rollout.advantage > 0 for rollout in rollouts([None, None, None, "5"])] == [False, False, False, True]


@pytest.mark.parametrize("answers", [["7"] * 4, [None] * 4, ["7", "3", "3", "7"]])
def test_a_group_that_teaches_nothing_is_skipped(answers):
    assert rollouts(answers, train_on_ties=False) == []


def test_the_papers_recipe_gives_a_tie_to_the_first_answer():
    chosen = rollouts(["7", "3", "3", "7"])
    assert [rollout.advantage > 0 for rollout in chosen] == [True, False, False, True]


def test_the_closest_example_comes_last_and_ends_in_a_box():
    messages = conversation("Q?", [Example("closest", "Work.", "1"), Example("further", "", "2")])
    assert messages[0]["content"].endswith("further")
    assert [message["content"] for message in messages[1:]] == [
        "The answer is \\boxed{2}.",
        "closest",
        "Work.\nThe answer is \\boxed{1}.",
        "Q?",
    ]


def test_a_long_prompt_loses_whole_examples_and_keeps_its_markers(prompter):
    assert [w for w in dict.fromkeys(words(prompter.prompt(QUESTION))) if w[0] == "l"] == ["li", "le", "la"]
    tight = prompter.changed(max_tokens=prompter.chat.context_length - 200)
    prompt = words(tight.prompt(QUESTION))
    assert len(prompt) <= 200
    assert (prompt.count("la"), prompt.count("le"), prompt.count("li")) == (115, 0, 0)
    assert prompt[:2] == ["<start>", "user"]
    assert prompt[-25:] == ["<start>", "user", *QUESTION.text.split(), "<end>", "<start>", "assistant"]


def test_a_question_that_cannot_fit_is_reported_by_id(prompter):
    with pytest.raises(InputError, match=r"Question q9 is too long.*context of 1,024.*--max-tokens"):
        prompter.check_fits(Question("q9", "ba " * 1010))


def test_no_examples_is_plain_ttrl(prompter):
    for settings in (Settings(max_tokens=16, examples=0), Settings.choose(16, recipe="ttrl")):
        assert words(replace(prompter, settings=settings).prompt(QUESTION)).count("assistant") == 1


def test_the_question_itself_is_never_its_own_example(prompter):
    assert "la" not in words(prompter.prompt(Question("1", "ba be bi")))


def test_a_cut_off_response_has_no_answer(prompter):
    seven = WORDS.index("7")
    assert prompter.read(QUESTION, Completion([seven, 3], [0, 0], finished=True)).answer == "7"
    assert prompter.read(QUESTION, Completion([seven], [0], finished=False)).answer is None


def test_each_epoch_has_every_question_once_with_new_seeds(prompter):
    method = CgTtrl([Question(str(n), "da " * n) for n in range(1, 20)], prompter)
    assert method.steps_per_epoch == 3
    first, second = (
        [prompt for step in steps for prompt in method.prompts([None] * step)] for steps in ((0, 1, 2), (3, 4, 5))
    )
    for epoch in (first, second):
        assert sorted(words(prompt.tokens).count("da") for prompt in epoch) == list(range(1, 20))
    assert len({prompt.seed for prompt in first + second}) == 38


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"votes": 1}, "votes is 1"),
        ({"votes": 4, "train": 5}, "only 4 votes"),
        ({"examples": -1}, "examples is -1"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"recipe": "grpo"}, "default, cg-ttrl, ttrl"),
        ({"vots": 4}, "no setting named 'vots'"),
    ],
)
def test_bad_settings_are_named(chosen, message):
    with pytest.raises(InputError, match=message):
        Settings.choose(16, **chosen)


@pytest.mark.parametrize(
    ("budget", "seconds"), [("90s", 90), ("10M", 600), ("1h 30m", 5400), ("1.5min", 90), (2.5, 2.5)]
)
def test_budgets(budget, seconds):
    assert read_budget(budget).seconds == seconds


def test_a_budget_in_tokens_has_no_time_limit():
    assert [read_budget(text) for text in ("1.5M tokens", "800 tokens")] == [Cost(math.inf, 1.5e6), Cost(math.inf, 800)]


@pytest.mark.parametrize("budget", ["", "soon", "0s", "-5m", "10ms", "0 tokens"])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(InputError, match="such as 90s"):
        read_budget(budget)
