"""Some training that uses every field that crosses the seam, and whose result can be compared exactly."""

import numpy as np

from cgttrl.conformance.tiny import random_tokens
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Optimizer, Prompt, Sampling

OBJECTIVE = Objective(temperature=0.9, clip_low=0.5, clip_high=0.7, dual_clip=2.5, kl_weight=0.3)
OPTIMIZER = Optimizer(learning_rate=3e-3, betas=(0.8, 0.95), weight_decay=0.2, max_gradient_norm=0.05)
SAMPLING = Sampling(group_size=2, max_tokens=6, temperature=0.9, end_ids=frozenset([2]))


def batch(seed):
    random = np.random.default_rng(seed)
    rollouts = [
        Rollout(
            random_tokens(5, seed + index),
            advantage=random.normal(),
            sampled_logprobs=random.uniform(-6, -3, 5).tolist(),
            base_logprobs=random.uniform(-6, -3, 5).astype(np.float32),
            importance=random.uniform(0.5, 2, 5),
            mask=[True, False, True, True, True],
            shaping=random.normal(size=5),
        )
        for index in range(2)
    ]
    return Batch(random_tokens(7, seed), rollouts, update_tokens=19)


def training(runtime, adapter, seed=0):
    """Two updates of two batches each. It yields after each call, so that a test can come between them."""
    runtime.set_adapter(adapter)
    for update in range(2):
        for part in range(2):
            yield np.concatenate(runtime.accumulate(batch(seed + 2 * update + part), OBJECTIVE)).tobytes()
        yield runtime.step(OPTIMIZER)
    yield runtime.get_adapter().fingerprint()
    yield {name: array.tobytes() for name, array in runtime.get_optimizer_state().items()}


def sample(runtime, on_tokens=lambda *_: None):
    return runtime.sample([Prompt(random_tokens(9), seed=2**63)], SAMPLING, on_tokens)
