"""What runtimes share, and how one is found."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import LlamaConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

import cgttrl
from cgttrl import runtimes
from cgttrl.bench import bench
from cgttrl.conformance.tiny import LLAMA3_ROPE
from cgttrl.engine.conversions import filled_once
from cgttrl.engine.pairing import Paired
from cgttrl.engine.rope import frequencies_and_gain
from cgttrl.engine.sampling import choose_tokens
from cgttrl.objective import Batch, Objective, Rollout, corrected_for_sampler, token_weights
from cgttrl.runtime import Hardware
from core.runs import POOL, QUESTIONS, SETTINGS


@given(size=st.integers(1, 1000), draw=st.floats(0, 1, exclude_max=True, width=32), seed=st.integers(0, 99))
def test_a_draw_picks_from_the_cumulative_odds(size, draw, seed):
    logits = np.random.default_rng(seed).normal(scale=3, size=(1, size)).astype(np.float32)
    odds = np.exp(logits[0].astype(np.float64) / 0.7)
    odds /= odds.sum()
    [token], [logprob] = choose_tokens(logits, 0.7, np.array([draw]))
    assert odds[:token].sum() - 1e-5 <= draw <= odds[: token + 1].sum() + 1e-5
    assert logprob == pytest.approx(np.log(odds[token]), abs=1e-4)


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_type": "linear", "factor": 4.0},
        LLAMA3_ROPE,
        {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
        {
            "rope_type": "yarn",
            "factor": 8.0,
            "beta_fast": 8,
            "beta_slow": 2,
            "truncate": False,
            "attention_factor": 1.5,
        },
        {"rope_type": "yarn", "factor": 2.0, "mscale": 0.7, "mscale_all_dim": 1.0},
    ],
)
def test_scaled_positions_are_those_of_transformers(rope):
    config = {"max_position_embeddings": 1024, "head_dim": 64, "rope_parameters": {"rope_theta": 1e5} | rope}
    frequencies, gain = frequencies_and_gain(config, 64)
    wanted, wanted_gain = ROPE_INIT_FUNCTIONS[rope["rope_type"]](LlamaConfig(**config))
    np.testing.assert_allclose(frequencies, wanted, rtol=1e-5)
    assert gain == pytest.approx(wanted_gain)


def test_importance_is_truncated_at_two_and_the_gap_is_not_clipped():
    learner = np.log([0.1, 0.3, 0.9])
    rollout = corrected_for_sampler(Rollout([1, 2, 3], 1.0, np.log([0.2, 0.2, 0.2])), learner)
    weights = token_weights(Objective(), Batch([0], [rollout]), 0, learner)
    assert -3 * weights == pytest.approx([0.5, 1.5, 2.0])


@pytest.mark.parametrize("recipe", ["default", "cg-ttrl"])
def test_the_gap_to_a_sampler_is_logged_and_corrected(recipe, tiny_model, tmp_path):
    def start():
        return runtimes.find_provider("torch").load(tiny_model(), Hardware(precision="float32"))

    sampler, model, importances = start(), cgttrl.load(tiny_model(), pool=POOL), []
    sample, model.runtime = sampler.sample, Paired(sampler, start)
    sampler.sample = lambda *given: [
        [replace(c, logprobs=[logprob + 0.25 for logprob in c.logprobs]) for c in group] for group in sample(*given)
    ]
    accumulate = model.runtime.accumulate

    def note_importance(batch, *rest):
        importances.extend(rollout.importance for rollout in batch.rollouts if rollout.importance is not None)
        return accumulate(batch, *rest)

    model.runtime.accumulate = note_importance
    run = model.adapt(QUESTIONS, out=tmp_path / "run", recipe=recipe, guard=False, epochs=2, **SETTINGS)
    gaps = [step.metrics()["sampler_gap"] for step in run.steps if step.updates]
    assert len(gaps) > 1  # so the later ones show that the sampler has the new adapter
    assert gaps == pytest.approx([0.25] * len(gaps), abs=1e-3)
    assert bool(importances) == (recipe == "cg-ttrl")
    assert all(np.allclose(importance, np.exp(-0.25), atol=1e-3) for importance in importances)


def test_a_failed_conversion_leaves_nothing_and_a_finished_one_is_reused(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        filled_once(tmp_path / "model", fail)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]
    filled_once(tmp_path / "model", lambda folder: (folder / "whole").touch())
    assert [path.name for path in filled_once(tmp_path / "model", fail).iterdir()] == ["whole"]


@pytest.mark.parametrize(("runtime", "library"), [("llamacpp", "llama_cpp"), ("onnx", "onnxruntime"), ("mlx", "mlx")])
def test_a_missing_runtime_names_its_install_command(runtime, library, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] in (f"cgttrl_{runtime}", library)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(cgttrl.InputError, match=rf'pip install "\.\[{runtime}\]"'):
        runtimes.find_provider(runtime)


def test_a_runtime_whose_library_will_not_load_is_named(tmp_path, monkeypatch):
    (tmp_path / "llama_cpp.py").write_text("raise RuntimeError('Failed to load shared library')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.partition(".")[0] in ("cgttrl_llamacpp", "llama_cpp")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(cgttrl.InputError, match=r"llamacpp runtime is installed, but .*shared library"):
        runtimes.find_provider("llamacpp")


@pytest.mark.parametrize(
    ("missing", "chosen"),
    [
        ((), "torch"),
        (("torch",), "onnx"),
        (("torch", "onnxruntime"), "mlx"),
        (("torch", "onnxruntime", "mlx_lm"), "llamacpp"),
    ],
)
def test_auto_takes_the_first_that_is_installed(missing, chosen, tiny_model, monkeypatch):
    folder = tiny_model()
    monkeypatch.setattr(runtimes, "find_spec", lambda library: library not in missing)
    assert cgttrl.load(folder).runtime_name == chosen


def test_a_strangers_runtime_plugs_in_and_runs_the_manuals_suite(tmp_path, request):
    manual = (request.config.rootpath / "docs" / "runtimes.md").read_text()
    (metadata := tmp_path / "my_runtime-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: my_runtime\nVersion: 1.0")
    (metadata / "entry_points.txt").write_text("[cgttrl.runtimes]\nmine = my_runtime")
    (tmp_path / "my_runtime.py").write_text("from cgttrl_onnx import check_fits, describe, load")
    (tmp_path / "test_mine.py").write_text(manual.partition("```py\n")[2].partition("```")[0])
    command = [sys.executable, "-m", "pytest", "-k", "greedy or end_ids"]
    assert "2 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout


@pytest.mark.parametrize("runtime", ["llamacpp", "onnx", "mlx"])
def test_a_run_resumes_on_another_runtime_and_bench_runs_there(runtime, tiny_model, tmp_path):
    def adapt(name, out, epochs):
        model = cgttrl.load(tiny_model(), pool=POOL, runtime=name, precision="float32")
        return model.adapt(QUESTIONS, out=tmp_path / out, epochs=epochs, guard=False, **SETTINGS)

    adapt(runtime, "moved", 1)
    moved, unbroken = adapt("torch", "moved", 2), adapt("torch", "unbroken", 2)
    assert any(step.updates for step in moved.steps[:3]) and moved.answers == unbroken.answers
    labelled = [{"question": answer.question, "answer": answer.answer or "0"} for answer in moved.answers]
    [table] = bench(labelled, run=moved.folder, runtime=runtime).tables
    assert table.scores["run"].accuracy > 0.5
