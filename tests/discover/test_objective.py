"""The entropic advantage, KL shaping and the unclipped ratio, against the published method's values."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.discover.advantages import adaptive_beta, entropic_advantages, expected_advantages
from cgttrl.objective import Batch, Objective, Rollout, token_weights, with_kl_shaping

RISING = [-0.969633, -0.866698, -0.338701, 8.865418]
UNCLIPPED = Objective(clipped=False)


@pytest.mark.parametrize(
    ("rewards", "beta", "advantages"),
    [
        ([0, 1, 2, 3], 1.445859, RISING),
        ([5, 7, 9, 11], 0.722930, RISING),
        ([0, 0, 0, 1], 2.553245, [-0.797963] * 3 + [11.848729]),
        ([1, 1, 1, 0], 2**20, [0.5, 0.5, 0.5, -1]),
    ],
)
def test_adaptive_beta(rewards, beta, advantages):
    assert adaptive_beta(rewards) == pytest.approx(beta, abs=1e-6)
    assert entropic_advantages(rewards, adaptive_beta(rewards)) == pytest.approx(advantages, abs=1e-6)


def test_fixed_beta_and_expected_reward():
    assert entropic_advantages([0, 1, 2, 3], 2) == pytest.approx([-0.993554, -0.951708, -0.602265, 18.214797], abs=1e-6)
    assert expected_advantages([0, 1, 2, 3]) == [-1.5, -0.5, 0.5, 1.5]


def test_rewards_that_differ_in_their_seventh_digit_are_told_apart():
    rewards = [2.625 + 2e-6 * n for n in range(4)]
    assert entropic_advantages(rewards, adaptive_beta(rewards)) == pytest.approx(RISING, abs=1e-5)


@given(st.lists(st.floats(-1e9, 1e9) | st.sampled_from([0.0, 1.0]), min_size=4, max_size=16))
def test_adaptive_advantages_are_bounded_and_follow_the_rewards(rewards):
    advantages = np.array(entropic_advantages(rewards, adaptive_beta(rewards)))
    assert (np.diff(advantages[np.argsort(rewards)]) >= -1e-9).all()
    assert advantages.min() >= -1 and advantages.max() < 20


def shaped(*batches):
    return [(r.advantage + r.shaping).tolist() for batch in with_kl_shaping(batches, 0.1) for r in batch.rollouts]


def drifting(drift, mask=None):
    return Batch([0], [Rollout([1] * len(drift), 1.0, np.array(drift) - 2, np.full(len(drift), -2.0), mask=mask)])


def test_kl_shaping():
    assert shaped(drifting([0.2, -0.1, 0.5])) == [pytest.approx([1.0, 1.03, 0.97])]


def test_the_mean_drift_is_of_the_whole_updates_sampled_tokens():
    first, second = shaped(drifting([0.2, 9.0], mask=[True, False]), drifting([-0.1, 0.5]))
    assert [first[0], *second] == pytest.approx([1.0, 1.03, 0.97])


def test_the_shaped_advantage_reaches_the_loss():
    [batch] = with_kl_shaping([drifting([0.2, -0.1, 0.5])], 0.1)
    weights = token_weights(UNCLIPPED, batch, 0, batch.rollouts[0].sampled_logprobs)
    assert -3 * weights == pytest.approx([1.0, 1.03, 0.97])


@pytest.mark.parametrize(("ratio", "advantage"), [(5.0, 1.0), (0.1, -1.0), (5.0, -1.0)])
def test_the_ratio_is_not_clipped(ratio, advantage):
    batch, now = Batch([0], [Rollout([1], advantage, [-3.0])]), np.array([math.log(ratio) - 3])
    assert token_weights(UNCLIPPED, batch, 0, now) == pytest.approx([-ratio * advantage])
    assert token_weights(Objective(), batch, 0, now) == [0]
