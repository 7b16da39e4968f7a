"""The default recipe's prompts and lessons, on scripted samples."""

import pytest

from cgttrl.chat import Chat
from cgttrl.conformance.tiny import WORDS
from cgttrl.data import Question
from cgttrl.distil import Distil
from cgttrl.habits import Habits
from cgttrl.loop import Step
from cgttrl.prompts import Prompter, Reply, count_votes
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


def lesson_on_many(tiny_model, answers_to, pool_answer="1", **settings):
    """One step on 8 questions. `answers_to` gives the 8 answers to each, by its place in the step."""
    pool = open_pool([example | {"answer": pool_answer} for example in POOL])
    questions = [Question(str(n), f"ba {WORDS[40 + n]}") for n in range(8)]
    method = Distil(questions, Prompter(Chat(tiny_model()), pool, Settings.choose(64, votes=8, **settings)))
    samples = [sample(answer) for place in range(8) for answer in answers_to(place)]
    return method, method.teach([], method.prompts([]), [samples[n : n + 2] for n in range(0, 64, 2)])


def test_a_favourite_answer_teaches_nothing_and_the_pool_teaches_instead(tiny_model):
    method, lesson = lesson_on_many(tiny_model, lambda _: "11111222")
    assert not any("winners" in row for row in lesson.record)
    solutions = {tuple(method.prompter.prompt(Question("", row["question"]), [])): row["solution"] for row in POOL}
    assert len(lesson.batches) == 8 * 8
    for batch in lesson.batches:
        [rollout] = batch.rollouts
        assert method.prompter.chat.decode(rollout.tokens).count("la") == solutions[tuple(batch.prompt)].count("la")
        assert rollout.advantage > 0 and rollout.tokens[-1] == 2


@pytest.mark.parametrize("unfit", [{"pool_answer": "9"}, {"examples": 0}])
def test_a_pool_that_is_off_the_topic_or_turned_off_does_not(tiny_model, unfit):
    assert not lesson_on_many(tiny_model, lambda _: "11111222", **unfit)[1].batches


def test_a_vote_that_stands_out_from_the_habit_still_teaches(tiny_model):
    _, lesson = lesson_on_many(tiny_model, lambda place: {0: "11111111", 1: "22222221"}.get(place, "11111222"))
    assert ["winners" in row for row in lesson.record] == [True, True] + [False] * 6


def test_a_habit_is_one_however_it_is_spelt():
    habits, spellings = Habits(), ["valid", "Valid", "VALID", "VaLid"]
    for question in range(8):
        replies = [Reply("", answer) for answer in [spellings[question % 4]] * 5 + ["invalid"] * 3]
        habits.note(question, replies)
    assert habits.explain(7, count_votes(replies))


def test_free_answers_are_no_habit(tiny_model):
    _, lesson = lesson_on_many(tiny_model, lambda place: [(place + n) % 9 + 1 for n in (0, 0, 0, 1, 2, 3, 4, 5)])
    assert all("winners" in row for row in lesson.record)
