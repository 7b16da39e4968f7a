"""Rank 0: training all the weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.conformance.reference import batch_of, relative_error, take_gradient
from cgttrl.errors import InputError
from cgttrl.exporting import export
from cgttrl.objective import Objective
from cgttrl.runtime import Hardware, Optimizer, Prompt, Sampling
from cgttrl.runtimes import find_provider
from cgttrl_torch import learner
from cgttrl_torch.stock import load_model
from core.runs import POOL, QUESTIONS, SETTINGS
from runtime.test_torch import way
from runtime.test_torch_host import assert_as_alone, order_of, serve

BATCH = batch_of(9, [6, 3])
FRESH = Adapter.fresh({}, rank=0, seed=0)


def scores(runtime, adapted=True):
    return np.concatenate(runtime.logprobs(BATCH.prompt, [r.tokens for r in BATCH.rollouts], 1.0, adapted=adapted))


def stock_logprobs(model, prompt, tokens):
    logits = model(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(tokens)), tokens]


def with_a_copy_of_its_tied_head(folder, tmp_path):
    folder = shutil.copytree(folder, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    save_file({name: t.clone() for name, t in tensors.items()}, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("engine", "architecture"),
    [
        (way(kind).values[0], name)
        for kind, name in [("plain", "gpt2"), ("kernels", "llama"), ("kernels", "qwen2"), ("torch", "qwen3")]
    ],
)
def test_updates_are_those_of_the_stock_model_under_adam(engine, architecture, tiny_model, tmp_path):
    folder = tiny_model(architecture)
    folder = with_a_copy_of_its_tied_head(folder, tmp_path) if architecture == "llama" else folder
    runtime, stock = engine.start(folder), load_model(folder, torch.float32).requires_grad_(True)
    base = scores(runtime)
    runtime.set_adapter(Adapter.fresh(runtime.layer_shapes, rank=0, seed=0))
    assert runtime.get_adapter().is_idle()
    adam = torch.optim.Adam(stock.parameters(), lr=1e-4)
    for _ in range(2):
        adam.zero_grad()
        sum(-r.advantage * stock_logprobs(stock, BATCH.prompt, r.tokens).sum() / 9 for r in BATCH.rollouts).backward()
        runtime.accumulate(BATCH, Objective())
        wanted = torch.cat([parameter.grad.ravel() for _, parameter in sorted(stock.named_parameters())])
        assert relative_error(runtime.flat_gradient.numpy(), wanted.numpy()) < 1e-3
        adam.step()
        runtime.step(Optimizer(learning_rate=1e-4, weight_decay=0.0, max_gradient_norm=np.inf))

    sampling = Sampling(group_size=1, max_tokens=6, temperature=1.0, end_ids=frozenset())
    [[drawn]] = runtime.sample([Prompt(BATCH.prompt)], sampling)
    np.testing.assert_allclose(drawn.logprobs, stock_logprobs(stock, BATCH.prompt, drawn.tokens).detach(), atol=2e-3)
    trained, adapter = scores(runtime), runtime.get_adapter()
    assert abs(trained - base).mean() > 0.1 and not adapter.is_idle()
    assert dict(runtime.trainable_module().named_parameters()).keys() == adapter.tensors.keys()
    np.testing.assert_array_equal(scores(runtime, adapted=False), base)
    runtime.set_adapter(Adapter.fresh(runtime.layer_shapes, rank=2, seed=0))
    np.testing.assert_allclose(scores(runtime), base, atol=1e-5)
    runtime.set_adapter(adapter)
    np.testing.assert_array_equal(scores(runtime), trained)


def test_changes_finer_than_bfloat16_add_up(tiny_model):
    runtime = way("torch", dtype=torch.bfloat16).values[0].start(tiny_model())
    runtime.set_adapter(FRESH)
    for _ in range(3):
        runtime.accumulate(BATCH, Objective())
        runtime.step(Optimizer(learning_rate=1e-7))
    assert np.median(abs(runtime.get_adapter().tensors["model.norm.weight"])) == pytest.approx(3e-7, rel=0.05)


def test_a_tenant_with_weights_of_its_own_is_served_and_changes_no_other(tiny_model):
    host = way("kernels").values[0].start(tiny_model())
    base, tenant = scores(host), host.tenant()
    tenant.set_adapter(FRESH)
    tenant.accumulate(BATCH, Objective())
    tenant.step(Optimizer(learning_rate=1e-3))
    orders = [order_of(tenant, [5]), order_of(host.tenant(), [5])]
    outcomes, _ = serve(host, [orders])
    for order, groups in zip(orders, outcomes, strict=True):
        assert_as_alone(order, groups)
    assert outcomes[0] != outcomes[1] and not take_gradient(tenant).any()
    np.testing.assert_array_equal(scores(host), base)


def test_a_run_resumes_answers_and_exports_only_merged(tiny_model, tmp_path):
    def adapt(out, epochs):
        model = cgttrl.load(tiny_model(), pool=POOL, precision="float32")
        return model, model.adapt(QUESTIONS, out=tmp_path / out, epochs=epochs, guard=False, **SETTINGS | {"rank": 0})

    adapt("resumed", 1)
    (model, run), _ = adapt("resumed", 2), adapt("unbroken", 2)
    adapter = Adapter.load(run.folder / "adapter")
    assert not adapter.is_idle() and adapter.fingerprint() == Adapter.load(tmp_path / "unbroken/adapter").fingerprint()
    assert {path.stem for path in (run.folder / "adapter").iterdir()} == {"weight_changes"}
    reopened = cgttrl.load(run.folder, precision="float32")
    assert reopened.ask("1 2 3") == model.ask("1 2 3")
    np.testing.assert_array_equal(scores(reopened.runtime), scores(model.runtime))

    effect = export(run.folder, "merged", tmp_path / "merged").effect
    assert effect.size > 1e-3 and effect.kept == pytest.approx(1, abs=0.01)
    for format in ("peft", "onnx", "gguf", "ollama", "mlx"):
        with pytest.raises(InputError, match="--format merged"):
            export(run.folder, format, tmp_path / format)


@pytest.mark.parametrize("runtime", ["onnx", "mlx", "llamacpp"])
def test_other_runtimes_refuse_it(runtime, tiny_model):
    with pytest.raises(InputError, match="Use the torch runtime"):
        find_provider(runtime).load(tiny_model(), Hardware(precision="float32")).set_adapter(FRESH)


def test_what_does_not_fit_is_refused(tiny_model, tmp_path, monkeypatch):
    runtime = way("torch").values[0].start(tiny_model())
    with pytest.raises(InputError, match=r"lacks these tensors: model\.embed_tokens"):
        runtime.set_adapter(Adapter(0, 0, {"model.norm.weight": np.zeros(192, np.float32)}))
    runtime.set_adapter(FRESH)
    monkeypatch.setattr(learner, "total_memory", lambda _: 10**7)
    with pytest.raises(InputError, match="To train all the weights"):
        runtime.accumulate(BATCH, Objective())
    FRESH.save(tmp_path, "base")
    assert Adapter.load(tmp_path) == FRESH
    (tmp_path / "weight_changes.json").write_text(json.dumps({"cgttrl_weight_changes_format": 2}))
    with pytest.raises(InputError, match="Upgrade cgttrl"):
        Adapter.load(tmp_path)
