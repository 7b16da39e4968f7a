"""The formulas of TTC-RL, against values worked out apart from the code."""

import numpy as np
import pytest

from cgttrl.answers import extract_answer
from cgttrl.bench.metrics import latent_improvement
from cgttrl.curriculum import achievable
from cgttrl.curriculum.corpus import open_corpus
from cgttrl.curriculum.judge import _says_yes
from cgttrl.curriculum.task import Task
from cgttrl.curriculum.ttc_rl import widest_apart
from cgttrl.curriculum.verifiers import Verifier, reward
from cgttrl.prompts import Reply
from cgttrl.runtime import Completion


def test_the_reward():
    assert reward(right=True, answered=True, finished=True, stray_tokens=7 - 3) == pytest.approx(0.8)
    assert reward(right=True, answered=True, finished=True, stray_tokens=7 - 30) == pytest.approx(0.5)
    assert reward(right=False, answered=False, finished=True) == -0.5
    assert reward(right=False, answered=False, finished=False) == 0
    assert reward(right=False, answered=True, finished=True) == 0


@pytest.mark.parametrize(
    ("observed", "expected"),
    [([0.75, 0.25], [0.75, 0.25, 0.344215, 0.740781]), ([1, 0.75], [1, 0.75, 0.414038, 0.793688])],
)
def test_untried_tasks_move_as_the_tried_ones_did(observed, expected):
    rates = achievable.updated(np.array([0.5, 0.4, 0.3, 0.7]), dict(enumerate(observed)))
    assert rates == pytest.approx(expected, abs=1e-6)


def test_the_band_of_achievable_tasks_widens_only_when_it_must():
    rates, usable = np.repeat([0.0, 0.2, 0.6, 0.7, 1.0], 600), np.ones(3000, bool)
    assert set(rates[achievable.candidates(rates, usable)]) == {0.2, 0.6}
    among = achievable.candidates(rates, rates != 0.2)
    assert set(rates[among]) == {0.6, 0.7} and among.sum() == 1200


def test_latent_improvement():
    assert latent_improvement(0.5, 0.2, 0.8) == pytest.approx(0.25)
    assert latent_improvement(0.5, 0.0, 0.0) is None


def test_a_rare_success_is_always_among_the_trained_samples():
    group = [Completion([sample], [0.0], True) for sample in range(6)]
    rollouts = widest_apart(group, [0, 0, 0, -0.5, 0, 1], 3)
    assert {rollout.tokens[0]: np.sign(rollout.advantage) for rollout in rollouts} == {3: -1, 4: -1, 5: 1}
    assert len(widest_apart(group, [0, 0, 0, 0, 0, 1], 6)) == 6
    assert widest_apart(group, [1] * 6, 4) == []


def said(response, task):
    return task, Reply(response, extract_answer(response, question=task.problem))


def test_maths_is_checked_by_value_and_unit():
    task = Task(kind="math", dataset="", description="", problem="How far?", answer="0.5 km")
    responses = [r"\boxed{\frac{1}{2}}", r"\boxed{0.5 m}", r"\boxed{0.5 km}", r"\boxed{2}", "I cannot say, sorry."]
    assert Verifier()([said(response, task) for response in responses]) == [True, False, True, False, False]
    assert Verifier()([]) == []


def test_every_generator_accepts_its_own_answer_as_a_model_would_write_it():
    pytest.importorskip("reasoning_gym")
    tasks = list(open_corpus(["reasoning-gym:100"]))
    right = Verifier()([said(f"The answer is \\boxed{{{task.answer}}}.", task) for task in tasks])
    assert [(task.dataset, task.answer) for task, ok in zip(tasks, right, strict=True) if not ok] == []
    assert not any(Verifier()([said(r"The answer is \boxed{987654.5}.", task) for task in tasks]))


def test_a_judge_must_end_on_yes():
    assert _says_yes("They match.\n**Final Decision:** yes")
    assert not any(map(_says_yes, ["", "Yes", "Final Decision: Yes. No, Final Decision: No"]))
