import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.objective import Batch, Objective, Rollout, group_advantages, token_weights

CLIP_HIGHER = Objective(clip_low=0.2, clip_high=0.28)


def grpo_loss(objective, logprob, old, base, advantage):
    """One token's loss as the papers write it, for autograd to differentiate."""
    ratio = (logprob - old).exp()
    loss = -torch.minimum(ratio * advantage, ratio.clamp(1 - objective.clip_low, 1 + objective.clip_high) * advantage)
    if advantage < 0:
        loss = loss.clamp_max(-objective.dual_clip * advantage)
    return loss + objective.kl_weight * ((base - logprob).exp() - (base - logprob) - 1)


def weights(objective, rollout, logprobs):
    return token_weights(objective, Batch([0], [rollout]), 0, np.array(logprobs))


@pytest.mark.parametrize(
    ("rewards", "advantages"),
    [
        ([1, 0, 0, 1], [0.866024, -0.866024, -0.866024, 0.866024]),
        ([0, 1, 0, 0], [-0.499999, 1.499997, -0.499999, -0.499999]),
        ([0.1, 0.1, 0.1], [0, 0, 0]),
    ],
)
def test_advantages(rewards, advantages):
    assert group_advantages(rewards) == pytest.approx(advantages, abs=1e-6)


@pytest.mark.parametrize(
    ("ratio", "advantage", "dual_clip", "loss"),
    [(1.5, 1, 3, -1.28), (0.5, -1, 3, 0.8), (5, -1, 3, 3), (5, -1, np.inf, 5)],
)
def test_the_weights_integrate_to_the_clipped_loss(ratio, advantage, dual_clip, loss):
    objective = Objective(clip_low=0.2, clip_high=0.28, dual_clip=dual_clip)
    edges = np.linspace(0, np.log(ratio), 2_000_001)
    middles = (edges[1:] + edges[:-1]) / 2
    mean_slope = weights(objective, Rollout(middles, advantage, np.zeros_like(middles)), middles).sum(dtype=np.float64)
    assert -advantage + mean_slope * np.log(ratio) == pytest.approx(loss, abs=3e-6)


logprobs = st.floats(-4, 0)


@given(now=logprobs, old=logprobs, base=logprobs, advantage=st.floats(-3, 3), kl_weight=st.sampled_from([0, 0.1]))
def test_a_weight_is_the_derivative_of_the_loss(now, old, base, advantage, kl_weight):
    objective = Objective(clip_high=0.28, kl_weight=kl_weight)
    logprob = torch.tensor(now, dtype=torch.float64, requires_grad=True)
    grpo_loss(objective, logprob, old, base, advantage).backward()
    rollout = Rollout([0], advantage, [old], np.array([base]))
    assert weights(objective, rollout, [now])[0] == pytest.approx(float(logprob.grad), rel=1e-6, abs=1e-6)


def test_the_loss_is_a_mean_over_the_groups_unmasked_tokens():
    batch = Batch([0], [Rollout([5, 6, 7, 9, 9], 2.0, mask=[True, True, True, False, False]), Rollout([5], -1.0)])
    assert token_weights(CLIP_HIGHER, batch, 0, np.zeros(5)).tolist() == [-0.5, -0.5, -0.5, 0, 0]
    assert token_weights(CLIP_HIGHER, batch, 1, np.zeros(1)).tolist() == [0.25]
