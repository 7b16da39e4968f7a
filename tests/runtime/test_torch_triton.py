"""The Triton kernels: on a GPU where there is one, and otherwise in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from cgttrl.conformance.reference import Comparison, batch_of
from cgttrl.conformance.tiny import END_IDS, random_tokens
from cgttrl.engine.architecture import read_architecture
from cgttrl.engine.sampling import Row
from cgttrl.runtime import Hardware, Prompt
from cgttrl.runtimes import find_provider
from cgttrl_torch.fast import static_cache
from cgttrl_torch.fast.static_cache import StaticCache, Tables
from runtime.test_torch import way

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(DEVICE == "cpu" and "TRITON_INTERPRET" not in os.environ, reason="torch lacks CUDA")


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_the_kernels_sample_and_learn_as_stock_transformers_does(architecture, tiny_model, monkeypatch):
    monkeypatch.setattr(static_cache, "PAGE", 16)
    comparison = Comparison(way("triton", DEVICE).values[0], tiny_model(architecture))
    comparison.check_sampler([Prompt(random_tokens(n), seed=n) for n in (1, 19)], 2, 5, end_ids=END_IDS[:4])
    comparison.check_learner(batch_of(5, [4, 2]))


def test_attention_over_many_pages_with_an_empty_seat_and_a_row_that_overflowed(tiny_model, monkeypatch):
    from cgttrl_torch.fast.cuda.attention import KernelCache

    monkeypatch.setattr(static_cache, "PAGE", 16)
    model, results = read_architecture(tiny_model()), []
    rows = {0: Row(0, 0, 20), 1: Row(0, 1, 20), 3: Row(1, 0, 16)}
    for kind in (StaticCache, KernelCache):
        torch.manual_seed(0)
        cache = kind(model, torch.device(DEVICE), torch.float32)
        cache.prefill(0, 270)
        cache.prefill(1, 3)
        extent = cache.advance(list(rows.values()))
        for shelf in (cache._prompts, cache._own):
            shelf.layers[0].normal_()
        queries, kv = (torch.randn(4, n * model.head_width, device=DEVICE) for n in (model.heads, 2 * model.kv_heads))
        kv[1] = torch.nan
        tables = Tables(*(table.to(DEVICE) for table in cache.tables(rows, 4, extent)))
        with np.errstate(invalid="ignore"):
            results.append((cache.attention(tables)(0, queries, kv)[list(rows)], cache._own.layers[0][:, 1:]))
    torch.testing.assert_close(*results, equal_nan=True)
    assert results[1][0].isnan().any(dim=1).tolist() == [False, True, False]


def test_the_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("compile_triton.py")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 99 * 1024  # what a consumer card has


def test_a_command_that_loaded_triton_ends_silently():
    command = [sys.executable, "-c", "import triton, cgttrl.cli; cgttrl.cli.main()", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(DEVICE == "cpu", reason="no such hardware")
def test_a_gpu_takes_the_kernels_unless_nothing_can_compile_them(tiny_model, monkeypatch):
    assert "kernels" in find_provider("torch").load(tiny_model(), Hardware()).description
    monkeypatch.setenv("PATH", "")
    assert "kernels" not in find_provider("torch").load(tiny_model(), Hardware()).description
