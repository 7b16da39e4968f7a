"""A server is a runtime like the others."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.conformance import Engine, ExactSuite
from cgttrl.conformance.tiny import active_adapter, random_tokens
from cgttrl.errors import Cancelled
from cgttrl.runtime import Hardware, Prompt, Sampling
from cgttrl.runtimes import find_provider
from cgttrl.server.identity import differences, model_facts, model_name
from core.runs import POOL, QUESTIONS, SETTINGS, result
from server.serving import ServerProcess, wait_until
from server.work import SAMPLING, sample, training

ENDLESS = Sampling(group_size=64, max_tokens=1000, temperature=1.0, end_ids=frozenset())


class TestConformance(ExactSuite):
    @pytest.fixture
    def engine(self, server, tiny_model):
        with ExitStack() as others:

            def start(folder):
                if folder == tiny_model():
                    return server.runtime(folder)
                if not os.environ.get("SERVE_EVERY_MODEL"):
                    pytest.skip("this model needs a server of its own; set SERVE_EVERY_MODEL=1")
                return others.enter_context(ServerProcess("--model", folder, "--precision", "float32")).runtime(folder)

            yield Engine(start)


def test_every_field_crosses_exactly(remote, local):
    adapter = active_adapter(local.layer_shapes)
    assert list(training(remote, adapter)) == list(training(local, adapter))
    told_here, told_there = [], []
    there = sample(remote, lambda tokens, ended: tokens and told_there.append((tokens, ended)))
    assert there == sample(local, lambda tokens, ended: tokens and told_here.append((list(tokens), ended)))
    assert told_there == told_here


def test_all_the_weights_train_as_they_do_here(remote, local):
    adapter = Adapter.fresh(local.layer_shapes, rank=0, seed=0)
    for runtime in (remote, local):
        runtime.set_adapter(adapter)
    assert remote.get_adapter().fingerprint() == local.get_adapter().fingerprint()
    assert [*training(remote, adapter), sample(remote)] == [*training(local, adapter), sample(local)]


@pytest.mark.parametrize("recipe", ["default", "cg-ttrl"])
def test_a_remote_run_equals_a_local_one(recipe, server, tiny_model, tmp_path):
    def adapt(runtime, out):
        model = cgttrl.load(tiny_model(), pool=POOL, runtime=runtime, precision="float32")
        return model.adapt(QUESTIONS, out=tmp_path / out, epochs=1, guard=False, recipe=recipe, **SETTINGS)

    there = adapt(server.url, "there")
    assert any(step.updates for step in there.steps)
    assert result(there) == result(adapt("torch", "here"))


def test_a_client_needs_no_weights_framework_or_proxy(server, tiny_model, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_model(), tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, server.url)  # which is no proxy, and would refuse the request
    monkeypatch.setenv("NO_PROXY", "")
    monkeypatch.setenv("no_proxy", "")
    script = f"""if True:
        import sys, cgttrl
        sys.modules.update(dict.fromkeys(["torch", "fastapi", "pydantic", "starlette", "uvicorn"]))
        from cgttrl.runtime import Hardware, Prompt, Sampling
        from cgttrl.runtimes import find_provider, have_weights
        from cgttrl.model_files import locate_model
        provider, model = find_provider({server.url + "/v1/"!r}), locate_model({str(folder)!r})
        have_weights(provider, model, Hardware(), progress_bars=False)
        [group] = provider.load(model.folder, Hardware()).sample([Prompt([1])], {SAMPLING!r})
        print(len(group))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("2\n", "")


def test_another_model_or_precision_is_refused_by_name(server, tiny_model, tmp_path):
    retrained = shutil.copytree(tiny_model(), tmp_path / "retrained")
    shutil.copy(tiny_model("qwen2") / "model.safetensors", retrained)
    with pytest.raises(cgttrl.InputError, match=rf"runs {tiny_model().name}, .* is retrained: they differ in weights"):
        server.runtime(retrained)
    with pytest.raises(cgttrl.InputError, match="precision is int8, but the server"):
        find_provider(server.url).load(tiny_model(), Hardware(precision="int8"))


def test_hub_models_without_weights_are_told_apart_by_name(tiny_model, tmp_path):
    base, tuned = (
        shutil.copytree(tiny_model(), tmp_path / name / "snapshots" / "1", ignore=shutil.ignore_patterns("model.*"))
        for name in ("models--ann--base", "models--ann--tuned")
    )
    assert model_name(base) == "ann/base"
    assert differences(model_facts(base), model_facts(tuned)) == ["name"]
    assert not differences(model_facts(base), model_facts(tiny_model()))


def test_abandoning_stops_the_servers_work(server, remote):
    def cancel(tokens, _):
        if tokens:
            raise Cancelled

    before = server.metric("cgttrl_sampled_tokens_total")
    with pytest.raises(Cancelled):
        remote.sample([Prompt([1])] * 100, ENDLESS, cancel)
    remote.logprobs([1], [[2]], 1.0)  # which waits for all sampling to end
    assert server.metric("cgttrl_sampled_tokens_total") - before < 64 * 1000


def test_sixteen_clients_keep_their_own_adapters_and_their_memory_comes_back(server, local, tiny_model):
    def adapter_of(seed):
        fresh = Adapter.fresh(local.layer_shapes, rank=128, seed=seed)
        return replace(fresh, tensors={name: t + 0.001 * (seed - 8) for name, t in fresh.tensors.items()})

    def client(seed):
        runtime, results = server.runtime(tiny_model()), []
        for outcome in training(runtime, adapter_of(seed), seed):
            results.append(outcome)
            if isinstance(outcome, float):  # after each update
                [group] = sample(runtime)
        all_done.wait(300)
        memory = server.metric("process_resident_memory_bytes")
        all_done.wait(300)
        runtime.close()
        return results, group, memory

    all_done = Barrier(1)
    *_, level = client(0)
    all_done = Barrier(16)
    with ThreadPoolExecutor(16) as pool:
        outcomes = list(pool.map(client, range(16)))
    for seed, (results, group, _) in enumerate(outcomes):
        assert results == list(training(local, adapter_of(seed), seed))
        scored = local.logprobs(random_tokens(9), [completion.tokens for completion in group], SAMPLING.temperature)
        np.testing.assert_allclose(np.concatenate([c.logprobs for c in group]), np.concatenate(scored), atol=1e-3)
    if sys.platform == "linux":
        held = 16 * 4 * sum(tensor.nbytes for tensor in adapter_of(0).tensors.values())
        wait_until(lambda: server.metric("process_resident_memory_bytes") < level + held / 8)
