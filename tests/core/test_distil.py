"""The default recipe's prompts and lessons, on scripted samples."""

import pytest

from cgttrl.chat import Chat
from cgttrl.conformance.tiny import WORDS
from cgttrl.data import Question
from cgttrl.distil import Distil
from cgttrl.loop import Step
from cgttrl.prompts import Prompter
from cgttrl.retrieval import open_pool
from cgttrl.runtime import Completion
from cgttrl.settings import Settings

POOL = [{"question": f"ba {word}", "solution": "la " * (9 - n), "answer": "1"} for n, word in enumerate(WORDS[30:38])]
QUESTION = Question("1", "ba ba ku")


@pytest.fixture
def distil(tiny_model):
    return lambda **settings: Distil(
        [QUESTION], Prompter(Chat(tiny_model()), open_pool(POOL), Settings.choose(64, **{"votes": 8} | settings))
    )


def sample(answer, length=30):
    return Completion([WORDS.index("da")] * (length - 2) + [WORDS.index(str(answer)), 2], [], finished=True)


def teach(method, samples, earlier=()):
    """Of each four samples, the first two were shown examples."""
    history = [Step(1, 0.0, 1, 0, 0, 0, {}, lesson.record) for lesson in earlier]
    return method.teach(history, method.prompts(history), [samples[n : n + 2] for n in range(0, 8, 2)])


def trained(batch):
    return [(WORDS[rollout.tokens[-2]], len(rollout.tokens), rollout.advantage) for rollout in batch.rollouts]


def test_half_the_prompts_are_bare_and_the_rest_show_new_examples_from_the_shortest(distil):
    shown = distil().examples(QUESTION, range(8))
    assert shown[1::2] == [[]] * 4
    assert [example.solution.count("la") for examples in shown[::2] for example in examples] == list(range(2, 10))


@pytest.mark.parametrize("votes", [2, 5, 6, 16])
def test_any_number_of_votes_is_cast(distil, votes):
    method = distil(votes=votes)
    prompts = method.prompts([])
    assert len({prompt.seed for prompt in prompts}) * method.sampling.group_size == votes


def test_the_bare_question_is_trained_toward_short_winners_and_away_from_its_own_losers(distil):
    method = distil()
    samples = [
        sample(7, 40),
        sample(1),
        sample(7, 5),
        sample(2, 31),
        sample(7, 26),
        sample(3),
        sample(7, 50),
        sample(4),
    ]
    new, again = teach(method, samples).batches
    assert new.prompt == again.prompt == method.prompter.prompt(QUESTION, [])
    assert trained(new) == [("7", 26, 0.5), ("7", 40, 0.5), ("2", 31, -0.25), ("4", 30, -0.25)]
    assert trained(again) == trained(new)[:2]


def test_where_all_winners_are_terse_the_longest_is_learnt(distil):
    assert trained(teach(distil(), [sample(7, n) for n in range(3, 11)]).batches[0]) == [("7", 10, 1.0)]


@pytest.mark.parametrize("answers", ["12345678", "11223456"])
def test_a_thin_or_tied_vote_teaches_nothing(distil, answers):
    assert teach(distil(), list(map(sample, answers))).batches == []


def test_votes_add_up_over_the_epochs(distil):
    first = teach(distil(), list(map(sample, "77777123")))
    assert trained(teach(distil(), list(map(sample, "33374568")), [first]).batches[0])[0] == ("7", 30, 6 / 16)


def test_random_reward_picks_winners_by_lot(distil):
    samples = [sample(answer, 30 + n) for n, answer in enumerate("77712345")]
    lessons = [teach(distil(control="random-reward", seed=seed), samples) for seed in range(12)]
    assert len({answer for lesson in lessons for answer, _, weight in trained(lesson.batches[0]) if weight > 0}) > 1


def test_random_examples_ignore_the_question(tiny_model):
    prompter = Prompter(Chat(tiny_model()), open_pool("starter"), Settings(max_tokens=16))
    question = Question("1", "What is the area of a square?")
    drawn = prompter.changed(control="random-examples").examples(question, 8)
    assert len(drawn) == 8 and not set(drawn) & set(prompter.examples(question, 8))
