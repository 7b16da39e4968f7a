"""What keeps the cost of a step, and of a run's ending, from growing with the run."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cgttrl
from cgttrl.answering import Answering
from cgttrl.data import read_questions
from cgttrl.distil import Distil
from cgttrl.loop import Step
from cgttrl.prompts import Reply
from cgttrl.settings import Settings
from cgttrl.storage import Journal
from cgttrl.voting import Poll, deal, replies_in
from core.runs import POOL, QUESTIONS, SETTINGS


@pytest.fixture
def model(tiny_model):
    return cgttrl.load(tiny_model(), pool=POOL)


def distil(model):
    return Distil(read_questions(QUESTIONS), replace(model.prompter, settings=Settings(**SETTINGS)))


@given(st.integers(1, 60), st.integers(1, 12), st.integers(0, 200), st.integers(0, 3))
def test_questions_are_dealt_as_numpy_splits_a_shuffle(count, step_size, done, seed):
    epoch, part = divmod(done, steps := math.ceil(count / step_size))
    expected = np.array_split(np.random.default_rng([seed, epoch]).permutation(count), steps)[part].tolist()
    assert deal(count, done, Settings(max_tokens=1, step_size=step_size, seed=seed)) == (epoch, expected)


def test_a_stored_response_is_read_again_only_if_its_ballot_is_missing(monkeypatch):
    replies = [Reply("It is 5 km.", "5"), Reply("It is 5.", "5"), Reply("It is", None)]
    row = json.loads(json.dumps(Poll(0, [], [], replies).row()))
    assert [reply.ballot for reply in replies_in({"replies": row["replies"]})] == ["5 kilometer", "5", None]
    monkeypatch.delattr("cgttrl.prompts.with_unit")
    assert [reply.ballot for reply in replies_in(row)] == ["5 kilometer", "5", None]


def test_each_earlier_step_is_read_once_and_teaches_as_it_would_a_resumed_run(model):
    method, history, lessons = distil(model), [], 0
    for done in range(9):
        prompts = method.prompts(history)
        groups = model.runtime.sample(prompts, method.sampling)
        lesson = method.teach([None] * (done - 1) + history[-1:], prompts, groups)
        assert lesson == distil(model).teach(history, prompts, groups)
        history.append(Step(done + 1, 0.0, 2, 0, 0, 0, {}, lesson.record))
        lessons += len(lesson.batches)
    assert lessons > 4


def test_late_votes_stop_at_the_budget_and_go_on_from_there(model, tmp_path):
    answering = Answering(model.runtime, distil(model), Journal(tmp_path / "a"), Journal(tmp_path / "b"), 0, [])
    costs, counts = [], []

    def can_afford(cost):
        assert cost == answering.cost()
        costs.append(cost)
        return len(costs) != 3

    for voted in (4, 6):
        answering.vote_on_the_rest(can_afford, counts.append)
        assert sum(map(bool, answering.replies())) == counts[-1] == voted
