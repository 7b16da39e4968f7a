"""Every way that the torch runtime can compute."""

import subprocess
import sys
from functools import partial
from itertools import chain

import pytest
import torch

from cgttrl.conformance import ExactSuite, Suite
from cgttrl.conformance.reference import Comparison, Engine, batch_of
from cgttrl.conformance.tiny import FAST, random_tokens
from cgttrl.engine.architecture import read_architecture
from cgttrl.runtime import Hardware, Prompt, Sampling
from cgttrl.runtimes import find_provider
from cgttrl_torch.fast.backend import Backend
from cgttrl_torch.fast.cpu.backend import CpuBackend
from cgttrl_torch.fast.cpu.int16_matrix import Int16Matrix
from cgttrl_torch.fast.runtime import FastRuntime
from cgttrl_torch.hardware import has_bfloat16, has_int8, has_int16
from cgttrl_torch.plain import PlainRuntime

ERRORS = {
    torch.float32: (1e-5, 1e-4),
    torch.int16: (0.003, 0.004),
    torch.bfloat16: (0.03, 0.04),
    torch.int8: (0.08, 0.1),
}


def start(kind, device, dtype, folder):
    if kind == "plain":
        return PlainRuntime(folder, torch.device(device), dtype)
    shape = read_architecture(folder)
    if kind == "triton":
        from cgttrl_torch.fast.cuda.backend import CudaBackend

        return FastRuntime(folder, CudaBackend(shape, torch.device(device), dtype))
    backend = CpuBackend(shape, dtype) if kind == "kernels" else Backend(shape, torch.device(device), dtype)
    return FastRuntime(folder, backend)


def way(kind, device="cpu", dtype=torch.float32, present=True):
    return pytest.param(
        Engine(partial(start, kind, device, dtype), *ERRORS[dtype]),
        id=f"{kind}-{device}-{str(dtype).removeprefix('torch.')}",
        marks=pytest.mark.skipif(not present, reason="no such hardware"),
    )


GPUS = [name for name, backend in (("cuda", torch.cuda), ("mps", torch.backends.mps)) if backend.is_available()]
FAST_PATHS = [way("torch"), way("kernels")]


@pytest.mark.parametrize("engine", [way("plain"), *FAST_PATHS, *(way(k, g) for g in GPUS for k in ("plain", "torch"))])
class TestFloat32(ExactSuite):
    pass


@pytest.mark.parametrize(
    "engine",
    [
        *(way("torch", device, torch.bfloat16) for device in ("cpu", *GPUS)),
        way("kernels", dtype=torch.bfloat16, present=has_bfloat16(torch.device("cpu"))),
        way("kernels", dtype=torch.int16, present=has_int16()),
        way("triton", "cuda", torch.bfloat16, present="cuda" in GPUS),
        way("kernels", dtype=torch.int8, present=has_int8()),
    ],
)
class TestRounded(Suite):
    pass


def int16_error(weight, x, transposed):
    """Of each row of the product, beside the most that it could be."""
    matrix, exact = Int16Matrix.of(weight.split(weight.shape[0] // 3)), x.double() @ weight.double().T
    if transposed:
        matrix = Int16Matrix.of(weight.T.contiguous().split(weight.shape[1] // 3)).transposed
    error = matrix.apply(x, None, None, torch.float32) - exact
    return error.abs().amax(dim=1) / (x.double().norm(dim=1) * weight.double().norm(dim=1).max())


@pytest.mark.skipif(not has_int16(), reason="no such hardware")
@pytest.mark.parametrize("transposed", [False, True])
class TestInt16:
    @pytest.mark.parametrize("size", [1e-8, 1.0, 1e8])
    def test_the_largest_sums_do_not_overflow(self, transposed, size):
        """Each input lies along a row of the weight, or has all its length in one value or one stretch."""
        weight = torch.randn(192, 2304, generator=torch.manual_seed(0)).sign()
        x = torch.cat([weight[:3], -weight[:3], torch.eye(2304)[[0, -1]], weight[:1] * (torch.arange(2304) < 1024)])
        assert int16_error(weight, x * size, transposed).max() < 1e-3

    def test_zeros_stay_zeros_and_what_is_no_number_spoils_its_own_row(self, transposed):
        x = torch.zeros(4, 192)
        x[1, 5], x[2, 5], x[3] = torch.nan, torch.inf, 1
        matrix = Int16Matrix.of([torch.ones(192, 192)])
        y = (matrix.transposed if transposed else matrix).apply(x, None, None, torch.float32)
        assert not y[0].any()
        assert not y[1:3].isfinite().any()
        assert y[3] == pytest.approx(192, rel=1e-3)


@pytest.mark.parametrize(("capability", "precision"), [("AVX512", "int16"), ("AVX2", "int16"), ("DEFAULT", "float32")])
@pytest.mark.skipif(not has_int16(), reason="no such hardware")
def test_without_bfloat16_auto_is_int16_where_a_model_has_kernels(capability, precision, tiny_model, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    load = partial(find_provider("torch").load, hardware=Hardware(device="cpu"))
    assert load(tiny_model()).description.endswith(precision)
    assert load(tiny_model(intermediate_size=100)).description.endswith("float32")


@pytest.mark.parametrize("prompt_length", [2, 64, 65, 66, 300])
@pytest.mark.parametrize("engine", FAST_PATHS)
def test_lengths_at_the_edges_of_pages(engine, prompt_length, tiny_model):
    Comparison(engine, tiny_model()).check_learner(batch_of(prompt_length, [64, 63, 1, 65]))


@pytest.mark.parametrize("memory_bytes", [1, 500_000, 1_100_000])
@pytest.mark.parametrize("engine", FAST_PATHS)
def test_little_memory_changes_no_result(engine, memory_bytes, tiny_model):
    """Groups are split and queued, the cache is reused, packs are small, and the widest products are repeated."""
    comparison = Comparison(engine, tiny_model("qwen2"))
    backend = comparison.runtime.decoder.backend
    backend.memory_bytes, backend.tokens_at_once, backend.rows_at_once = memory_bytes, 40, 3
    comparison.check_learner(batch_of(80, [30, 5, 50, 20]))
    comparison.check_sampler([Prompt(random_tokens(n), seed=n) for n in (90, 7, 40, 70)], 5, 20, end_ids=range(2, 10))


@pytest.mark.parametrize(("group_size", "temperature", "end_ids"), [(1, 0.0, ()), (2, 0.2, (2,)), (3, 0.5, (2, 3))])
def test_guessing_saves_steps_and_changes_no_sample(group_size, temperature, end_ids, tiny_model):
    def sample(cheap_rows):
        runtime.decoder.backend.cheap_rows, told = cheap_rows, []
        groups = runtime.sample(prompts, sampling, lambda tokens, _: told.append(tokens))
        assert sorted(chain(*told)) == sorted(token for group in groups for one in group for token in one.tokens)
        return groups, len(told)

    runtime = start("kernels", "cpu", torch.float32, tiny_model(initializer_range=0.04))  # which goes round in circles
    prompts = [Prompt(random_tokens(length), seed=length) for length in (1, 60)]
    sampling = Sampling(group_size=group_size, max_tokens=140, temperature=temperature, end_ids=frozenset(end_ids))
    (plain, plain_steps), (guessed, steps) = sample(0), sample(15)
    assert guessed == plain and steps < plain_steps


@pytest.mark.parametrize("tokens_at_once", [1, 1000], ids=["in separate passes", "in one pass"])
@pytest.mark.parametrize("engine", FAST_PATHS)
def test_what_prompts_start_with_is_read_once(engine, tokens_at_once, tiny_model, monkeypatch):
    comparison, opening, read = Comparison(engine, tiny_model()), random_tokens(70), []
    decoder = comparison.runtime.decoder
    decoder.backend.tokens_at_once, look_up = tokens_at_once, decoder.look_up
    monkeypatch.setattr(decoder, "look_up", lambda *given: read.extend(given[1]) or look_up(*given))
    prompts = [[*opening, 11, 12, 13], [*opening[:30], 1, 14, 15], [*opening, 11, 12, 13], opening[:2]]
    comparison.runtime.sample(
        list(map(Prompt, prompts)), Sampling(group_size=1, max_tokens=1, temperature=0, end_ids=())
    )
    assert (read.count(20), read.count(50)) == (1, 1)
    comparison.check_sampler([Prompt(tokens, seed) for seed, tokens in enumerate(prompts)], 2, 4, end_ids=[2])


@pytest.mark.parametrize("threads", [1, 3])
def test_any_number_of_threads(threads, tiny_model, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    Comparison(way("kernels").values[0], tiny_model("qwen3")).check_learner(batch_of(70, [40, 9]))
    assert torch.get_num_threads() == threads


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "mamba"])
def test_other_architectures_take_the_plain_path(architecture, tiny_model):
    comparison = Comparison(Engine.named("torch", "float32"), tiny_model(architecture))
    assert "plain path" in comparison.runtime.description
    comparison.check_embedder([20, 3, 9])
    comparison.check_learner(batch_of(20, [7, 12]))
    comparison.check_sampler([Prompt(random_tokens(20))], 2, 9, end_ids=[2])


@pytest.mark.parametrize("architecture", FAST)
@pytest.mark.parametrize("sizes", [{}, {"intermediate_size": 100}])
def test_the_three_shapes_take_the_fast_path(architecture, sizes, tiny_model):
    assert "fast path" in find_provider("torch").load(tiny_model(architecture, **sizes), Hardware()).description


@pytest.mark.parametrize("unusual", [{"hidden_act": "gelu"}, {"use_sliding_window": True}])
def test_what_the_fast_path_does_not_compute_takes_the_plain_one(unusual, tiny_model):
    assert "plain path" in find_provider("torch").load(tiny_model("qwen2", **unusual), Hardware()).description


PEAK_OF_AN_UPDATE = """
import sys, pathlib, psutil, torch
from cgttrl.objective import *
from runtime.test_torch import start
from cgttrl.conformance.tiny import active_adapter, random_tokens
runtime = start(sys.argv[1], "cpu", torch.float32, pathlib.Path(sys.argv[2]))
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
