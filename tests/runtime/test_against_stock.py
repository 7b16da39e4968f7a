"""Log-probabilities and gradients equal those of stock transformers with peft, under a non-zero adapter."""

from functools import partial

import numpy as np
import pytest
import torch

from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Hardware, Prompt, Sampling, find_provider
from runtime.engines import EXACT, ROUNDED, TOLERANCES, Stock, gradient_of, relative_error, start
from tiny import FAST, active_adapter, random_tokens

TEMPERATURE = 0.7


def batch_of(prompt_length, lengths):
    rollouts = [Rollout(random_tokens(n, seed=i), advantage=(-1) ** i * (i + 1)) for i, n in enumerate(lengths)]
    return Batch(random_tokens(prompt_length), rollouts)


def with_adapter(runtime, folder, tmp_path):
    adapter = active_adapter(runtime.layer_shapes)
    runtime.set_adapter(adapter)
    adapter.save(tmp_path / "adapter", base_model=str(folder))
    return Stock(folder, tmp_path / "adapter")


def check_learner(runtime, stock, batch, dtype):
    logprob_tolerance, gradient_tolerance = TOLERANCES[dtype]
    with torch.no_grad():
        wanted = np.concatenate([stock.logprobs(batch.prompt, r.tokens, TEMPERATURE) for r in batch.rollouts])
    scored = runtime.logprobs(batch.prompt, [rollout.tokens for rollout in batch.rollouts], TEMPERATURE)
    trained = runtime.accumulate(batch, Objective(temperature=TEMPERATURE))
    assert abs(np.concatenate(scored) - wanted).mean() < logprob_tolerance
    assert abs(np.concatenate(trained) - wanted).mean() < logprob_tolerance
    assert relative_error(gradient_of(runtime), stock.gradient(batch, TEMPERATURE)) < gradient_tolerance


def check_sampler(runtime, stock, prompts, sampling, dtype):
    groups = runtime.sample(prompts, sampling)
    with torch.no_grad():
        errors = [
            abs(stock.logprobs(prompt.tokens, completion.tokens, TEMPERATURE).numpy() - completion.logprobs)
            for prompt, group in zip(prompts, groups, strict=True)
            for completion in group
        ]
    assert len(errors) == len(prompts) * sampling.group_size
    assert np.concatenate(errors).mean() < TOLERANCES[dtype][0]


@pytest.mark.parametrize("architecture", FAST)
@pytest.mark.parametrize("engine", EXACT + ROUNDED)
def test_every_engine_and_shape(engine, architecture, tiny_model, tmp_path):
    runtime = start(engine, tiny_model(architecture))
    stock = with_adapter(runtime, tiny_model(architecture), tmp_path)
    check_learner(runtime, stock, batch_of(150, [70, 1, 33, 130]), engine[2])
    prompts = [Prompt(random_tokens(length), seed=length) for length in (1, 65, 131)]
    sampling = Sampling(group_size=3, max_tokens=70, temperature=TEMPERATURE, end_ids=frozenset([2]))
    check_sampler(runtime, stock, prompts, sampling, engine[2])


@pytest.mark.parametrize("prompt_length", [1, 2, 64, 65, 66])
@pytest.mark.parametrize("engine", EXACT[1:3])
def test_lengths_at_the_edges_of_pages(engine, prompt_length, tiny_model, tmp_path):
    runtime = start(engine, tiny_model())
    stock = with_adapter(runtime, tiny_model(), tmp_path)
    check_learner(runtime, stock, batch_of(prompt_length, [64, 63, 1, 65]), torch.float32)


@pytest.mark.parametrize("memory_bytes", [1, 500_000, 1_100_000])
@pytest.mark.parametrize("engine", EXACT[1:3])
def test_little_memory_changes_no_result(engine, memory_bytes, tiny_model, tmp_path):
    """Groups are split and queued, the cache is reused, packs are small, and the widest products are repeated."""
    runtime = start(engine, tiny_model("qwen2"))
    backend = runtime.decoder.backend
    backend.memory_bytes, backend.tokens_at_once, backend.rows_at_once = memory_bytes, 40, 3
    stock = with_adapter(runtime, tiny_model("qwen2"), tmp_path)
    check_learner(runtime, stock, batch_of(80, [30, 5, 50, 20]), torch.float32)
    prompts = [Prompt(random_tokens(length), seed=length) for length in (90, 7, 40, 70)]
    sampling = Sampling(group_size=5, max_tokens=20, temperature=TEMPERATURE, end_ids=frozenset(range(2, 10)))
    check_sampler(runtime, stock, prompts, sampling, torch.float32)


@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_threads(threads, tiny_model, tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    runtime = start(("kernels", "cpu", torch.float32), tiny_model("qwen3"))
    check_learner(runtime, with_adapter(runtime, tiny_model("qwen3"), tmp_path), batch_of(70, [40, 9]), torch.float32)
    assert torch.get_num_threads() == threads


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "mamba"])
def test_other_architectures_take_the_plain_path(architecture, tiny_model, tmp_path):
    runtime = find_provider("torch").load(tiny_model(architecture), Hardware(precision="float32"))
    assert "plain path" in runtime.description
    stock = with_adapter(runtime, tiny_model(architecture), tmp_path)
    check_learner(runtime, stock, batch_of(20, [7, 12]), torch.float32)
    sampling = Sampling(group_size=2, max_tokens=9, temperature=TEMPERATURE, end_ids=frozenset([2]))
    check_sampler(runtime, stock, [Prompt(random_tokens(20))], sampling, torch.float32)


@pytest.mark.parametrize("architecture", FAST)
@pytest.mark.parametrize("sizes", [{}, {"intermediate_size": 100}])
def test_the_three_shapes_take_the_fast_path(architecture, sizes, tiny_model):
    assert "fast path" in find_provider("auto").load(tiny_model(architecture, **sizes), Hardware()).description


@pytest.mark.parametrize("unusual", [{"hidden_act": "gelu"}, {"use_sliding_window": True}])
def test_what_the_fast_path_does_not_compute_takes_the_plain_one(unusual, tiny_model):
    assert "plain path" in find_provider("auto").load(tiny_model("qwen2", **unusual), Hardware()).description
