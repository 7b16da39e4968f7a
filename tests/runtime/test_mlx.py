"""The MLX runtime and its exporter."""

import json
import operator
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

pytest.importorskip("mlx_lm")

import mlx.core as mx
from mlx_lm.utils import dequantize_model, quantize_model, save_config, save_model

import cgttrl
import cgttrl_mlx
from cgttrl.conformance import ExactSuite
from cgttrl.conformance.reference import Comparison, Engine, Stock, batch_of, take_gradient
from cgttrl.conformance.tiny import active_adapter, random_tokens
from cgttrl.engine.sampling import choose_tokens
from cgttrl.objective import Objective
from cgttrl.runtime import Hardware, Optimizer, Prompt, Sampling
from cgttrl_mlx.choosing import draw_tokens
from cgttrl_mlx.export import Mlx
from cgttrl_mlx.loading import open_model
from core.runs import POOL, QUESTIONS, SETTINGS

FLOAT32 = Engine.named("mlx", "float32")
NARROW = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
FOUR = Sampling(group_size=4, max_tokens=6, temperature=1.0, end_ids=frozenset())


def check(comparison):
    comparison.check_learner(batch_of(20, [14, 1, 9]))
    comparison.check_sampler([Prompt(random_tokens(n), seed=n) for n in (1, 15)], 2, 10, end_ids=[2])


def edited(folder, copy, **config):
    shutil.copytree(folder, copy)
    (copy / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return copy


@pytest.fixture(scope="module")
def small(tiny_model):
    return tiny_model("llama", **NARROW)


@pytest.fixture(scope="module")
def quantised(tiny_model, tmp_path_factory):
    """A folder as mlx-lm's converter writes it, and one with the same weights in float32."""

    @cache
    def convert(architecture, bits, dtype="float32"):
        source, packed, unpacked = tiny_model(architecture, **NARROW), *map(tmp_path_factory.mktemp, ("q", "f"))
        for folder in (packed, unpacked):
            shutil.copytree(source, folder, dirs_exist_ok=True)
        with mx.stream(mx.cpu):  # a GPU may round a tie the other way
            model, config = open_model(source)
            model.set_dtype(getattr(mx, dtype))
            model, config = quantize_model(model, config, 64, bits)
            save_model(packed, model)
        save_config(config, packed / "config.json")
        model.set_dtype(mx.float32)
        save_model(unpacked, dequantize_model(model))
        return packed, unpacked

    return convert


@pytest.mark.parametrize("engine", [pytest.param(FLOAT32, id="float32")])
class TestFloat32(ExactSuite):
    pass


def test_bfloat16_stays_near_float32(small):
    check(Comparison(Engine.named("mlx", "bfloat16", logprob_error=0.02, gradient_error=0.04), small))


@pytest.mark.parametrize(("architecture", "bits"), [("llama", 4), ("qwen2", 4), ("qwen3", 4), ("llama", 8)])
@pytest.mark.parametrize("on_load", [False, True])
def test_a_quantised_model_computes_with_its_dequantised_weights(architecture, bits, on_load, quantised, tiny_model):
    packed, unpacked = quantised(architecture, bits)
    folder, precision = (tiny_model(architecture, **NARROW), f"int{bits}") if on_load else (packed, "auto")
    runtime = cgttrl_mlx.load(folder, Hardware(device="cpu", precision=precision))
    assert runtime.description == f"mlx, cpu, int{bits}"
    check(Comparison(Engine(lambda _: runtime), unpacked))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_gpu_computes_a_quantised_folder_in_its_own_16_bits(dtype, quantised, monkeypatch):
    monkeypatch.setattr("cgttrl_mlx.loading.choose_device", lambda _: "mps")
    packed, unpacked = quantised("llama", 4, dtype)
    comparison = Comparison(Engine(lambda _: cgttrl_mlx.load(packed, Hardware()), 0.02, 0.04), unpacked)
    assert comparison.runtime.network.model.model.norm.weight.dtype == getattr(mx, dtype)
    check(comparison)


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 50.0, "factor": 4.0}},
        {
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 500.0,
                "factor": 4.0,
                "original_max_position_embeddings": 256,
            }
        },
        {"rope_parameters": {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0}},
        {
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 500.0,
                "factor": 4.0,
                "mscale": 0.5,
                "beta_fast": None,
            }
        },
        {"rope_parameters": None, "rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 4.0}},
    ],
)
def test_positions_are_those_of_transformers_however_the_config_spells_them(rope, small, tmp_path):
    check(Comparison(FLOAT32, edited(small, tmp_path / "model", **rope)))


@pytest.mark.parametrize("cached_tokens", [1, 1000, 3800])
def test_little_memory_changes_no_result(cached_tokens, small, monkeypatch):
    """Groups are split, or join a running batch; prompts, packs and logits go in pieces."""
    comparison = Comparison(FLOAT32, small)
    runtime, prompts = comparison.runtime, [Prompt(random_tokens(n), seed=n) for n in (30, 1, 7, 40, 1, 20)]
    sampling = Sampling(group_size=4, max_tokens=12, temperature=1.0, end_ids=frozenset(range(2, 10)))
    roomy = runtime.sample(prompts, sampling)
    runtime.cached_tokens, runtime.tokens_at_once = cached_tokens, 70
    monkeypatch.setattr("cgttrl_mlx.sampling.PREFILL_TOKENS", 16)
    monkeypatch.setattr("cgttrl_mlx.training._LOGITS_AT_ONCE", 7 * 64)
    for group, wanted in zip(runtime.sample(prompts, sampling), roomy, strict=True):
        assert [completion.tokens for completion in group] == [completion.tokens for completion in wanted]
        np.testing.assert_allclose(*(np.concatenate([c.logprobs for c in g]) for g in (group, wanted)), atol=1e-4)
    comparison.check_learner(batch_of(20, [10, 5, 30, 12]))


def test_draws_choose_the_tokens_that_other_runtimes_choose():
    random = np.random.default_rng(0)
    logits, draws = 4 * random.standard_normal((64, 5000), np.float32), random.random(64, np.float32)
    logits[:2, :300] = logits[:2, -300:] = -np.inf
    logits[:2, [300, -301]] = 15
    draws[:2] = 0, np.nextafter(np.float32(1), np.float32(0))
    tokens = draw_tokens(mx.array(logits), mx.array(draws)).tolist()
    assert tokens == choose_tokens(logits, 1.0, draws)[0]
    assert tokens[:2] == [300, 4699]


def test_each_call_may_come_from_another_thread(tiny_model):
    def adapt_and_sample(call):
        runtime, batch = (
            call(FLOAT32.start, tiny_model("llama3", **NARROW | {"num_key_value_heads": 2})),
            batch_of(5, [3, 4]),
        )
        call(runtime.set_adapter, active_adapter(runtime.layer_shapes))
        call(runtime.accumulate, batch, Objective())
        call(runtime.step, Optimizer(learning_rate=1e-2))
        groups = call(runtime.sample, [Prompt(batch.prompt)], FOUR)
        call(runtime.accumulate, batch, Objective())
        return groups, take_gradient(runtime).tolist()

    def in_a_new_thread(function, *arguments):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments).result()

    assert adapt_and_sample(in_a_new_thread) == adapt_and_sample(operator.call)


def test_a_large_vocabulary_does_not_exhaust_memory(tiny_model):
    sizes = {"vocab_size": 151_936, "hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1}
    runtime = FLOAT32.start(tiny_model(**sizes))
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    runtime.accumulate(batch_of(2, [400, 400]), Objective())
    assert mx.get_peak_memory() - before < 800 * 151_936 * 4  # one copy of all the logits


@pytest.mark.parametrize(
    ("hardware", "message"),
    [(Hardware(device="cuda"), "no device 'cuda'"), (Hardware(precision="int3"), "no precision 'int3'")],
)
def test_unknown_hardware_is_refused(hardware, message, small):
    with pytest.raises(cgttrl.InputError, match=message):
        cgttrl_mlx.check_fits(1, hardware)
    with pytest.raises(cgttrl.InputError, match=message):
        cgttrl_mlx.load(small, hardware)


def test_a_model_that_fits_only_in_four_bits_says_so(monkeypatch):
    monkeypatch.setattr("cgttrl_mlx.hardware.total_memory", lambda _: 8 * 10**9)
    with pytest.raises(cgttrl.InputError, match="--precision int4"):
        cgttrl_mlx.check_fits(7 * 10**9, Hardware())
    cgttrl_mlx.check_fits(7 * 10**9, Hardware(precision="int4"))
    assert "10.4 in int4" in cgttrl_mlx.describe()["largest model"]


def test_a_precision_that_the_model_cannot_take_is_refused(quantised, tiny_model):
    with pytest.raises(cgttrl.InputError, match="already quantised, to int4"):
        cgttrl_mlx.load(quantised("llama", 4)[0], Hardware(precision="int8"))
    with pytest.raises(cgttrl.InputError, match="multiple of 64"):
        cgttrl_mlx.load(tiny_model(hidden_size=48), Hardware(precision="int4"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_file": "custom.py"}, "its own code"),
        ({"model_type": "gpt2"}, "only plain Llama"),
        ({"hidden_act": "gelu"}, "only plain Llama"),
        ({"use_sliding_window": True}, "only plain Llama"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, "only plain Llama"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "truncate": False}}, "only plain Llama"),
        ({"num_hidden_layers": 3}, "cannot load .* parameters"),
    ],
)
def test_a_model_that_would_compute_something_else_is_refused(config, message, small, tmp_path):
    folder = edited(small, tmp_path / "model", **config)
    (folder / "custom.py").write_text("raise SystemExit")
    with pytest.raises(cgttrl.InputError, match=message):
        cgttrl_mlx.load(folder, Hardware())


def test_a_path_that_mlx_lm_takes_for_a_pattern_is_named(small, tmp_path):
    with pytest.raises(cgttrl.InputError, match="square brackets"):
        cgttrl_mlx.load(edited(small, tmp_path / "model [v2]"), Hardware())


@pytest.mark.parametrize("size", [20, 100_000])
def test_weights_that_were_cut_short_are_refused(size, small, tmp_path):
    weights = edited(small, tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:size])
    with pytest.raises(cgttrl.InputError, match="Fetch the model again"):
        cgttrl_mlx.load(weights.parent, Hardware())


ADAPT_WITHOUT_TORCH = f"""
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find(name, *rest)
import cgttrl
model = cgttrl.load(sys.argv[1], pool={POOL}, runtime="mlx")
run = model.adapt({QUESTIONS}, epochs=1, guard=False, **{SETTINGS | {"votes": 32}})
print(run.status, sum(step.updates for step in run.steps) > 0, model.runtime.get_adapter().is_idle())
"""


def test_a_four_bit_folder_adapts_without_torch(quantised):
    command = [sys.executable, "-c", ADAPT_WITHOUT_TORCH, quantised("llama", 4)[0]]
    assert subprocess.check_output(command, text=True).split() == ["finished", "True", "False"]


@pytest.mark.parametrize("architecture", ["llama3", "four-bit qwen2"])
def test_stock_mlx_lm_runs_the_export_as_peft_runs_the_adapter(architecture, quantised, tiny_model, tmp_path):
    model, reference = [tiny_model("llama3")] * 2 if architecture == "llama3" else quantised("qwen2", 4)
    out = shutil.copytree(model, tmp_path / "out", ignore=shutil.ignore_patterns("model*"))
    adapter = active_adapter(FLOAT32.start(model).layer_shapes)
    texts = [(random_tokens(20), random_tokens(9)), ([5], random_tokens(4))]
    Mlx().write(model, "owner/model", adapter, out)
    base, adapted = Mlx().score(model, out, texts)

    stock = Stock.with_adapter(reference, adapter)

    def wanted():
        return np.concatenate([stock.logprobs(*text, 1.0).detach() for text in texts])

    np.testing.assert_allclose(adapted, wanted(), atol=1e-4)
    with stock.model.disable_adapter():
        np.testing.assert_allclose(base, wanted(), atol=1e-4)
    assert abs(adapted - base).mean() > 0.02
