import numpy as np
import pytest

from cgttrl.curriculum.corpus import open_corpus
from cgttrl.curriculum.selection import Selector
from cgttrl.data import Question, read_examples, read_questions
from cgttrl.errors import InputError
from cgttrl.retrieval.near_copy import NearCopies, Wording, is_near_copy

TASKS = [
    "Tom has 3 apples and buys 4 more. How many apples has he?",
    "Ann has 9 apples and eats 2. How many apples has she?",
    "A train travels 100 km in 2 hours. What is its speed?",
    "A train travels 90 km at a speed of 30 km an hour. How many hours does it take?",
    "(2 + 3) * (4 - 1) =",
    "Spell the word banana backwards.",
    "Kim has 5 apples and buys 6 more. How many apples has she?",
]
TARGETS = [TASKS[6], "A train travels 300 km in 5 hours. What is its speed?", "(7 + 8) * (9 - 6) ="]
STORY = " ".join(first + second + "o" for first in "bcdfghjklm" for second in "aeiu")  # 40 words
OTHER = " ".join(first + second + "x" for first in "npqrstvwxz" for second in "aeiuoy")


def selector(tasks=TASKS, targets=TARGETS, **options):
    corpus = open_corpus([[{"question": text, "answer": "1"} for text in tasks]])
    return Selector(corpus, [Question(str(n), text) for n, text in enumerate(targets)], **options)


def words(text, count):
    return " ".join(text.split()[:count])


def test_sift_serves_every_target_and_can_serve_one():
    assert set(selector().pick(3)) == {0, 2, 4}
    assert [selector().pick(1, targets=[target]) for target in range(3)] == [[0], [2], [4]]


def test_nearest_takes_the_targets_in_turn_and_repeats_only_when_all_are_used():
    picks = selector().pick(8, how="nearest")
    assert picks[:5] == [0, 2, 4, 1, 3]
    assert picks[5:] == [5, 0, 2]


def test_uniform_is_seeded_and_embeds_nothing():
    chooser = selector(embedding="no such embedding")
    draws = [chooser.pick(6, how="uniform", seed=seed) for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2]
    assert sorted(draws[2]) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("how", ["sift", "nearest", "uniform"])
def test_a_mask_is_kept_to_and_cannot_bring_a_target_back(how):
    among = np.isin(range(7), [1, 3, 6])
    assert set(selector().pick(10, how=how, among=among)) == {1, 3}
    with pytest.raises(InputError, match="No task is left"):
        selector().pick(1, how=how, among=np.arange(7) == 6)


def test_closest_targets():
    assert selector().closest_targets([6, 2, 4]) == [(target, pytest.approx(1, abs=1e-5)) for target in range(3)]
    target, cosine = selector().closest_targets([3])[0]
    assert target == 1
    assert 0.3 < cosine < 0.9


@pytest.mark.parametrize(
    ("target", "task", "expected"),
    [
        ("2+2?", " 2+2? ", True),
        ("???", "???", True),
        (TASKS[0], "Solve this. Bob has 3 apples and buys four more. How many apples has he?", True),
        (TASKS[0], TASKS[6], False),
        ("小明有3个苹果，又买了4个。他现在有几个苹果？", "小红有３个苹果，又买了４个。她现在有几个苹果？", True),
        ("小明有3个苹果，又买了4个。他现在有几个苹果？", "小明有5个苹果，又买了6个。他现在有几个苹果？", False),
        (f"{STORY} 1?", f"{OTHER} {words(STORY, 32)} 2?", True),
        (f"{STORY} 1?", f"{OTHER} {words(STORY, 31)} 2?", False),
        (f"{words(STORY, 12)} 1?", f"{words(STORY, 12)} 2?", True),
        (f"{words(STORY, 11)} 1?", f"{words(STORY, 11)} 2?", False),
        (f"{'слово другое третье четвёртое ' * 3}1?", f"{'слово другое третье четвёртое ' * 3}2?", True),
    ],
)
def test_what_overlaps_a_target(target, task, expected):
    assert selector([task], [target]).contaminated.tolist() == [expected]


def test_an_instruction_that_several_targets_share_gives_none_away():
    targets = [f"{STORY}. What is {number} + 1?" for number in (10, 20, 30)]
    tasks = [f"{STORY}. What is 77 + 1?", targets[1], targets[2].upper().replace("?", "")]
    assert selector(tasks, targets).contaminated.tolist() == [False, True, True]


def test_near_copies_finds_all_that_the_pairwise_test_does():
    texts = [example.question for example in read_examples("starter")[::40] + read_examples("logic")[::90]]
    texts += [question.text for question in read_questions("demo")]
    queries = [*(f"Think first. {text}" for text in texts[::4]), *(text.partition(" ")[2] for text in texts[1::4])]
    copies, wordings, found = NearCopies(texts), [Wording.of(text) for text in texts], 0
    for query in queries:
        wording = Wording.of(query)
        expected = [position for position, other in enumerate(wordings) if is_near_copy(wording, other)]
        assert list(copies.of(query)) == expected
        found += bool(expected)
    assert found > len(queries) / 2


def test_bad_choices_are_refused():
    with pytest.raises(InputError, match="sift, nearest, uniform"):
        selector().pick(1, how="best")
    with pytest.raises(InputError, match="1 or more"):
        selector().pick(0)
