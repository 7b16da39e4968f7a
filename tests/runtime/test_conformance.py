"""What any runtime must do, whatever it computes with."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from cgttrl.adapter import Adapter
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Rollout, group_advantages
from cgttrl.runtime import Optimizer, Prompt, Sampling
from runtime.engines import EXACT, ROUNDED, gradient_of, start
from tiny import active_adapter, random_tokens

PROMPT = random_tokens(12)
EIGHT = Sampling(group_size=8, max_tokens=8, temperature=1.0, end_ids=frozenset())
GREEDY = replace(EIGHT, group_size=1, temperature=0.0)
BATCH = Batch(PROMPT, [Rollout(random_tokens(6, seed), a) for seed, a in enumerate(group_advantages([1, 1, 0, 0]))])


@pytest.fixture(params=EXACT + ROUNDED)
def runtime(request, tiny_model):
    return start(request.param, tiny_model())


@pytest.fixture(params=EXACT)
def exact(request):
    return request.param


def tokens_of(group):
    return [tuple(completion.tokens) for completion in group]


def scores(runtime, **options):
    return np.array(runtime.logprobs(PROMPT, [rollout.tokens for rollout in BATCH.rollouts], 1.0, **options))


def test_the_models_own_generation_config_is_ignored(exact, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("qwen2"), tmp_path / "model")
    greedy = {"do_sample": True, "top_k": 1, "repetition_penalty": 5.0, "suppress_tokens": list(range(30))}
    (folder / "generation_config.json").write_text(json.dumps(greedy))
    sampling = replace(EIGHT, group_size=16)
    [group] = start(exact, folder).sample([Prompt(PROMPT)], sampling)
    assert len(set(tokens_of(group))) >= 15
    assert tokens_of(group) == tokens_of(start(exact, tiny_model("qwen2")).sample([Prompt(PROMPT)], sampling)[0])


def test_samples_differ_within_a_group_and_follow_the_seed(runtime):
    first, again, other = (tokens_of(runtime.sample([Prompt(PROMPT, seed)], EIGHT)[0]) for seed in (1, 1, 2))
    assert len(set(first)) > 1
    assert first == again != other


def test_tokens_are_drawn_with_the_odds_that_are_reported(runtime):
    [group] = runtime.sample([Prompt(PROMPT)], replace(EIGHT, group_size=1024, max_tokens=1, temperature=1.5))
    odds = np.exp(np.concatenate(runtime.logprobs(PROMPT, [[token] for token in range(64)], 1.5)))
    counts = np.bincount([completion.tokens[0] for completion in group], minlength=64)
    assert np.all(abs(counts - 1024 * odds) < 4 * np.sqrt(1024 * odds) + 2)


def test_greedy_takes_the_likeliest_token(exact, tiny_model):
    runtime = start(exact, tiny_model())
    [[completion]] = runtime.sample([Prompt(PROMPT)], GREEDY)
    logprobs = np.concatenate(runtime.logprobs(PROMPT, [[token] for token in range(64)], 1.0))
    assert completion.tokens[0] == logprobs.argmax()
    assert completion.logprobs[0] == pytest.approx(logprobs.max(), abs=1e-5)


def test_any_of_several_end_ids_finishes_a_completion(runtime):
    one = replace(EIGHT, group_size=1)
    [[free]] = runtime.sample([Prompt(PROMPT, seed=3)], one)
    assert not free.finished and len(free.tokens) == 8 and free.tokens[2] not in [2, *free.tokens[:2]]
    [[ended]] = runtime.sample([Prompt(PROMPT, seed=3)], replace(one, end_ids=frozenset([2, free.tokens[2]])))
    assert ended.finished and ended.tokens == free.tokens[:3] and len(ended.logprobs) == 3


def test_prompts_sampled_together_match_each_alone_even_with_end_tokens_inside(exact, tiny_model):
    runtime, prompts = start(exact, tiny_model()), [Prompt([5, 2, 7, 2, 9]), Prompt([5, 9])]
    sampling = replace(EIGHT, end_ids=frozenset([2]))
    for prompt, group in zip(prompts, runtime.sample(prompts, sampling), strict=True):
        for together, alone in zip(group, runtime.sample([prompt], sampling)[0], strict=True):
            assert together.tokens == alone.tokens
            np.testing.assert_allclose(together.logprobs, alone.logprobs, atol=1e-4)
            [scored] = runtime.logprobs(prompt.tokens, [together.tokens], 1.0)
            np.testing.assert_allclose(together.logprobs, scored, atol=1e-4)


def test_nothing_outlives_a_change_of_adapter(exact, tiny_model):
    def greedy_logprobs(runtime):
        return runtime.sample([Prompt(PROMPT)], GREEDY)[0][0].logprobs

    def in_a_fresh_runtime(adapter):
        fresh = start(exact, tiny_model())
        fresh.set_adapter(adapter)
        return greedy_logprobs(fresh)

    runtime = start(exact, tiny_model())
    first, second = (active_adapter(runtime.layer_shapes, seed) for seed in (1, 2))
    runtime.set_adapter(first)
    under_first = greedy_logprobs(runtime)
    runtime.set_adapter(second)
    under_second = greedy_logprobs(runtime)
    runtime.accumulate(BATCH, Objective())
    runtime.step(Optimizer(learning_rate=1e-2))
    assert under_first != under_second != greedy_logprobs(runtime)
    np.testing.assert_allclose(under_second, in_a_fresh_runtime(second), atol=1e-4)
    np.testing.assert_allclose(greedy_logprobs(runtime), in_a_fresh_runtime(runtime.get_adapter()), atol=1e-4)


def test_a_step_moves_a_fresh_adapter_toward_the_rewarded_pair(runtime):
    runtime.set_adapter(Adapter.fresh(runtime.layer_shapes, rank=8, seed=0))
    before = scores(runtime)
    runtime.accumulate(BATCH, Objective())
    assert runtime.step(Optimizer(learning_rate=1e-4)) > 0
    gains = (scores(runtime) - before).sum(axis=1)
    assert all(tensor.any() for tensor in runtime.get_adapter().tensors.values())
    assert gains[:2].min() > gains[2:].max()


def test_the_adapter_can_be_switched_off_and_training_goes_on(runtime):
    base = scores(runtime)
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    assert abs(scores(runtime) - base).mean() > 0.1
    np.testing.assert_array_equal(scores(runtime, adapted=False), base)
    runtime.accumulate(BATCH, Objective())
    assert gradient_of(runtime).any()


def test_an_adapter_whose_names_match_no_layer_is_refused(runtime):
    adapter = active_adapter(runtime.layer_shapes)
    renamed = {name.replace("q_proj", "x_proj"): tensor for name, tensor in adapter.tensors.items()}
    with pytest.raises(InputError, match=r"layers\.0\.self_attn\.x_proj\.lora_A"):
        runtime.set_adapter(replace(adapter, tensors=renamed))


def test_gradients_add_up_until_a_step(exact, tiny_model):
    runtime = start(exact, tiny_model())
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    runtime.accumulate(BATCH, Objective())
    once = gradient_of(runtime).copy()
    runtime.accumulate(BATCH, Objective())
    np.testing.assert_allclose(gradient_of(runtime), 2 * once, atol=1e-5)
    assert runtime.step(Optimizer(learning_rate=0.0)) == pytest.approx(2 * np.linalg.norm(once), rel=1e-4)
    assert not gradient_of(runtime).any()


def test_updates_are_those_of_torchs_adamw_with_clipping(tiny_model):
    runtime = start(("torch", "cpu", torch.float32), tiny_model())
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    flat = runtime._flat.clone().requires_grad_()
    stock = torch.optim.AdamW([flat], lr=1e-2, weight_decay=0.01)
    for _ in range(3):
        runtime.accumulate(BATCH, Objective())
        flat.grad = torch.tensor(gradient_of(runtime))
        assert torch.nn.utils.clip_grad_norm_(flat, 0.01) > 0.01
        stock.step()
        runtime.step(Optimizer(learning_rate=1e-2, max_gradient_norm=0.01))
    torch.testing.assert_close(runtime._flat, flat.detach())


PEAK_OF_AN_UPDATE = """
import sys, pathlib, psutil, torch
from cgttrl.objective import *
from runtime.engines import start
from tiny import active_adapter, random_tokens
runtime = start((sys.argv[1], "cpu", torch.float32), pathlib.Path(sys.argv[2]))
runtime.set_adapter(active_adapter(runtime.layer_shapes))
runtime.accumulate(Batch([1, 2], [Rollout([3], 1.0)]), Objective())
before = psutil.Process().memory_info().rss
pathlib.Path("/proc/self/clear_refs").write_text("5")
runtime.accumulate(Batch([1, 2], [Rollout(random_tokens(512, seed), 1.0) for seed in range(8)]), Objective())
print(1024 * int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("kind", ["plain", "torch", "kernels"])
def test_a_large_vocabulary_does_not_exhaust_memory(kind, tiny_model, request):
    folder = tiny_model(vocab_size=151_936, hidden_size=64, num_attention_heads=1)
    command = [sys.executable, "-c", PEAK_OF_AN_UPDATE, kind, folder]
    added = subprocess.run(command, cwd=request.path.parents[1], capture_output=True, text=True, check=True).stdout
    assert int(added) < 1e9
