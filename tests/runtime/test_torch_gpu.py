"""The GPU path, as far as a processor can check it. What needs CUDA runs where there is CUDA."""

import json
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cgttrl.adapter import Adapter, tensor_names
from cgttrl.conformance.reference import Comparison, batch_of
from cgttrl.conformance.tiny import END_IDS, random_tokens
from cgttrl.engine.architecture import read_architecture
from cgttrl.engine.sampling import Job, Row
from cgttrl.objective import Objective
from cgttrl.runtime import Optimizer, Order, Prompt, Sampling
from cgttrl_torch import hardware
from cgttrl_torch.fast import replay, static_cache
from cgttrl_torch.fast import runtime as fast
from cgttrl_torch.fast.backend import Backend, Thrift
from cgttrl_torch.fast.sampling import Client
from cgttrl_torch.fast.training import _thrift
from runtime.test_torch import way
from runtime.test_torch_host import assert_as_alone, order_of, serve, tenant_of

aten = torch.ops.aten
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no such hardware")


class Recording(TorchDispatchMode):
    """As a CUDA graph does, it repeats the operations that it saw on the very same memory, and none of the Python."""

    def __init__(self, step):
        super().__init__()
        self.calls, self.replays = [], 0
        with self:
            self.outputs = step()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        by_position = operation is aten.index.Tensor and all(i.dtype == torch.long for i in args[1] if i is not None)
        assert by_position or not waits, f"{operation} would wait for the device"
        assert operation is not aten.lift_fresh.default, "a tensor from the host would be baked in"
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, args, kwargs or {}, result))
        return result

    def __call__(self):
        self.replays += 1
        for operation, args, kwargs, result in self.calls:
            for room, value in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if room.data_ptr() != value.data_ptr():
                    room.copy_(value)
        return self.outputs


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_a_recorded_step_serves_rows_that_grow_end_and_arrive(device, tiny_model, monkeypatch):
    def record(step, on):
        recordings.append(Recording(step) if device == "cpu" else real_record(step, on))
        return recordings[-1]

    recordings, real_record = [], replay.record
    host = way("torch", device).values[0].start(tiny_model("qwen3"))
    orders = [
        order_of(tenant_of(host, 4), [30, 1, 9], max_tokens=40, end_ids=frozenset(END_IDS[:2])),
        order_of(tenant_of(host, 2), [20], max_tokens=36, temperature=0.0, group_size=1),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(static_cache, "PAGE", 16)
        patch.setattr(replay, "record", record)
        patch.setattr(replay, "steps_between_fits", lambda _: 32)
        outcomes, _ = serve(host, [orders[:1], *[[]] * 5, orders[1:]])
    assert 2 <= len(recordings) <= 8  # for 40 steps
    monkeypatch.setattr(replay, "record", lambda step, _: step)
    for order, groups in zip(orders, outcomes, strict=True):
        assert_as_alone(order, groups)


def test_pages_that_move_and_are_reused_keep_their_contents(tiny_model, monkeypatch):
    monkeypatch.setattr(static_cache, "PAGE", 4)
    comparison = Comparison(way("torch").values[0], tiny_model())
    comparison.runtime.decoder.backend.rows_at_once = 7
    comparison.check_sampler([Prompt(random_tokens(n), seed=n) for n in (5, 14, 1, 9, 4)], 3, 18, end_ids=END_IDS[:4])


def test_an_ended_group_gives_its_memory_to_the_next_prompts(tiny_model):
    cache = static_cache.StaticCache(read_architecture(tiny_model()), torch.device("cpu"), torch.float32)
    cache.prefill(0, 0)
    cache.advance([Row(0, sample, 1000) for sample in range(4)])
    assert cache._own.room == 1 + 4 * 8
    cache.keep_places([])
    assert cache._own.room == 1


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize(
    ("memory_bytes", "thrift"),
    [(1, (Thrift.LAYERS, Thrift.LAYERS)), (3_500_000, (Thrift.LAYERS, Thrift.WIDEST)), (10**9, (Thrift.NONE,) * 2)],
)
def test_computing_layers_again_changes_no_gradient(device, memory_bytes, thrift, tiny_model):
    comparison = Comparison(way("torch", device).values[0], tiny_model("qwen3"))
    backend = comparison.runtime.decoder.backend
    backend.memory_bytes, backend.tokens_at_once = memory_bytes, 40
    assert _thrift(backend, 30, 60) == thrift
    comparison.check_learner(batch_of(30, [60, 5, 20, 25]))


QWEN3_8B = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 151_936,
}


class ShapesOnly:
    """Weights that take no memory."""

    def __init__(self, folder, framework):
        model = read_architecture(folder)
        self._shapes = {f"{name}.weight": shape for name, shape in model.layer_shapes.items()}
        self._shapes["lm_head.weight"] = model.vocabulary, model.width

    def __contains__(self, name):
        return not name.endswith(".bias")

    def require(self, name, *shape):
        self._shapes[name] = shape

    def read(self, name):
        device = "cpu" if "embed_tokens" in name else "meta"
        return torch.zeros((), dtype=torch.bfloat16, device=device).expand(self._shapes.get(name, 128))


class Accounts(TorchDispatchMode):
    """The most bytes that were ever alive on the meta device. Whatever is read back from it is made up."""

    def __init__(self):
        super().__init__()
        self.alive, self.now, self.peak = set(), 0, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            return 1.0
        if operation is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            return torch.zeros(args[0].shape, dtype=args[0].dtype)
        result = operation(*args, **kwargs)
        for tensor in tree_leaves(result):
            if torch.is_tensor(tensor) and tensor.is_meta and id(storage := tensor.untyped_storage()) not in self.alive:
                self.alive.add(id(storage))
                self.now += storage.nbytes()
                weakref.finalize(storage, self._free, id(storage), storage.nbytes())
        self.peak = max(self.peak, self.now)
        return result

    def _free(self, key, size):
        self.alive.remove(key)
        self.now -= size

    def take_peak(self):
        peak, self.peak = self.peak, self.now
        return peak


def attention_as_on_cuda(queries, keys, values, mask, is_causal):
    """The meta device would take the reference kernel, which keeps every score."""
    bias = None if mask is None else mask.expand(*queries.shape[:2], -1, -1)
    return aten._scaled_dot_product_efficient_attention(queries, keys, values, bias, True, is_causal=is_causal)[0]


def test_the_papers_settings_fit_80_gb(tmp_path, monkeypatch):
    """Qwen3-8B with a LoRA of rank 32, and 8 x 16 rollouts that all run to 8,192 tokens after prompts of 1,024."""
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_8B))
    monkeypatch.setattr(fast, "Weights", ShapesOnly)
    monkeypatch.setattr(hardware, "total_memory", lambda _: 79 * 2**30)  # what such a card reports
    monkeypatch.setattr(F, "scaled_dot_product_attention", attention_as_on_cuda)
    model, prompts = read_architecture(tmp_path), [Prompt([0] * 1024)] * 8
    sampling = Sampling(group_size=16, max_tokens=8192, temperature=1.0, end_ids=frozenset())
    tensors = {
        name: np.broadcast_to(np.float32(0), shape)
        for layer, (outputs, inputs) in model.layer_shapes.items()
        for name, shape in zip(tensor_names(layer), [(32, inputs), (outputs, 32)], strict=True)
    }
    with Accounts() as accounts:
        runtime = fast.FastRuntime(tmp_path, Backend(model, torch.device("meta"), torch.bfloat16))
        runtime.set_adapter(Adapter(32, 64, tensors))
        runtime.step(Optimizer(learning_rate=1e-6))
        peaks = {"idle": accounts.take_peak()}

        # The last step of as many groups as the scheduler lets run together.
        size = Job(None, runtime.capacity, prompts, sampling).size
        client = Client(Order(runtime, prompts, sampling), runtime._loras)
        rows = [Row(place, sample, 8191) for place in range(size.places) for sample in range(size.samples)]
        with torch.no_grad():
            decoding = fast._start_decoding(runtime.decoder, size, dict.fromkeys(range(size.places), client))
            decoding.prefill(dict.fromkeys(range(size.places), [0] * 1023))
            decoding.decode(rows, [0] * len(rows), [9214] * len(rows), np.zeros(len(rows), np.float32))
        del decoding
        peaks["sampling"] = accounts.take_peak()

        runtime.accumulate(batch_of(1024, [8192]), Objective())  # further rollouts of this length follow one by one
        peaks["training"] = accounts.take_peak()
    print({name: f"{peak / 1e9:.1f} GB" for name, peak in peaks.items()})
    assert 15e9 < peaks["idle"] < 19e9 and len(rows) == 32
    assert peaks["sampling"] > peaks["idle"] + len(rows) * 8192 * model.kv_values_per_token * 2 * 0.95
    assert max(peaks.values()) < 70e9  # the rest is for CUDA itself, and for the allocator's gaps
