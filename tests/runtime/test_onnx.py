"""The ONNX Runtime runtime, its stored format and its export."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from importlib.util import find_spec

import numpy as np
import pytest

if not (find_spec("onnx") and find_spec("onnxruntime")):  # importing it here would come before its telemetry is off
    pytest.skip("needs the onnx extra", allow_module_level=True)

import cgttrl_onnx
from cgttrl.conformance import ExactSuite, Suite
from cgttrl.conformance.reference import Comparison, Engine, Stock, batch_of, relative_error
from cgttrl.conformance.tiny import active_adapter, random_tokens
from cgttrl.engine.architecture import read_architecture
from cgttrl.errors import InputError
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Hardware, Prompt
from cgttrl.runtimes import load_plugin
from cgttrl_onnx import nibbles
from cgttrl_onnx.layout import VOCABULARY_BLOCK as BLOCK

FLOAT32 = Engine.named("onnx", "float32")
INT8 = Engine.named("onnx", "auto", logprob_error=0.075, gradient_error=0.085)
INT4 = Engine.named("onnx", "int4", logprob_error=0.35, gradient_error=0.4)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """One for all these tests, so that each model is converted once."""
    monkeypatch.setenv("CGTTRL_HOME", str(tmp_path_factory.getbasetemp() / "onnx-home"))


@pytest.mark.parametrize("engine", [FLOAT32], ids=["float32"])
class TestFloat32(ExactSuite):
    pass


@pytest.mark.parametrize("engine", [INT8], ids=["int8"])
class TestInt8(Suite):
    pass


def test_int4_samples_and_learns(tiny_model):
    comparison = Comparison(INT4, tiny_model("qwen2"))
    assert comparison.runtime.description == "onnx, cpu, int4"
    comparison.check_learner(batch_of(30, [40, 25]))
    comparison.check_sampler([Prompt(random_tokens(20))], 3, 20, end_ids=[])


def test_nibbles_stay_near_their_codes_even_at_the_ends_of_a_byte():
    codes = np.random.default_rng(0).normal(128, 37, (64, 50)).clip(1, 255).astype(np.uint8)
    codes[:, 0], codes[:, 1], codes[:, 2] = 255, 1, [1, 255] * 32
    errors = nibbles.unpack(**nibbles.pack(codes)).astype(int) - codes
    assert errors.std() < 3.2 and abs(errors).max() <= 8


@pytest.mark.parametrize("engine", [FLOAT32, INT8, INT4], ids=["float32", "int8", "int4"])
def test_unusual_widths(engine, tiny_model):
    Comparison(engine, tiny_model(intermediate_size=100)).check_learner(batch_of(9, [30, 20]))


@pytest.mark.parametrize("tied", [True, False])
def test_a_vocabulary_of_several_blocks(tied, tiny_model):
    comparison = Comparison(FLOAT32, tiny_model(vocab_size=9000, tie_word_embeddings=tied))
    comparison.check_learner(Batch([8999, 5, BLOCK], [Rollout([BLOCK - 1, 2 * BLOCK, 7, 5000], 1.0)]))
    comparison.check_sampler([Prompt([8999, 5, BLOCK])], 2, 4, end_ids=[])


def test_yarn_positions(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model("qwen2"), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"] |= {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
    (folder / "config.json").write_text(json.dumps(config))
    Comparison(FLOAT32, folder).check_learner(batch_of(20, [9]))


@pytest.mark.parametrize("working_bytes", [1, 150_000, 1_000_000])
def test_little_memory_changes_no_result(working_bytes, tiny_model):
    """Groups are split and queued, and prompts and completions run in several chunks."""
    comparison = Comparison(FLOAT32, tiny_model("qwen2"))
    comparison.runtime.decoder.working_bytes = working_bytes
    comparison.check_learner(batch_of(50, [30, 5, 50, 20]))
    comparison.check_sampler([Prompt(random_tokens(n), seed=n) for n in (40, 7, 25)], 4, 20, end_ids=range(2, 10))


def test_several_threads(tiny_model, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    Comparison(INT8, tiny_model("qwen3")).check_learner(batch_of(30, [40, 9]))


def test_a_large_vocabulary_does_not_exhaust_memory(tiny_model):
    runtime = INT8.start(tiny_model(vocab_size=151_936, hidden_size=64, num_attention_heads=1))
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    tracemalloc.start()
    runtime.accumulate(batch_of(2, [256]), Objective())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 256 * 151_936 * 4 / 2


@pytest.mark.parametrize(
    ("hardware", "complaint"),
    [(Hardware(device="cuda"), "no device 'cuda'"), (Hardware(precision="bfloat16"), "no precision 'bfloat16'")],
)
def test_other_hardware_is_refused(hardware, complaint, tiny_model):
    with pytest.raises(InputError, match=complaint):
        cgttrl_onnx.check_fits(1, hardware)
    with pytest.raises(InputError, match=complaint):
        cgttrl_onnx.load(tiny_model(), hardware)


def test_other_models_are_refused(tiny_model):
    with pytest.raises(InputError, match="Use the torch runtime"):
        INT8.start(tiny_model(hidden_act="gelu"))
    with pytest.raises(InputError, match="--precision int4"):
        cgttrl_onnx.check_fits(10**13, Hardware())


def test_a_models_own_onnx_folder_is_not_taken_for_an_export(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(), tmp_path / "model")
    (folder / "onnx").mkdir()
    (folder / "onnx" / "model.onnx").touch()
    assert FLOAT32.start(folder).description == "onnx, cpu, float32"


@pytest.fixture
def exporter():
    return load_plugin("cgttrl.exports", "onnx", "The onnx export")()


@pytest.fixture
def adapter(tiny_model):
    return active_adapter(read_architecture(tiny_model()).layer_shapes)


@pytest.fixture
def export(exporter, adapter, tiny_model, tmp_path):
    exporter.write(tiny_model(), "tiny", adapter, tmp_path)
    return tmp_path


def test_an_export_keeps_the_adapters_effect(exporter, adapter, export, tiny_model):
    prompt, response = random_tokens(10), random_tokens(60)
    base, adapted = exporter.score(tiny_model(), export, [(prompt, response)])
    stock = Stock.with_adapter(tiny_model(), adapter)
    with stock.model.disable_adapter():
        stock_base = stock.logprobs(prompt, response, 1.0).detach().numpy()
    effect = stock.logprobs(prompt, response, 1.0).detach().numpy() - stock_base
    assert relative_error(adapted - base, effect) < 0.1


def test_an_export_can_be_exported_again(exporter, adapter, export):
    (again := export / "again").mkdir()
    exporter.write(export, "tiny", adapter, again)
    assert cgttrl_onnx.has_weights(again) and INT8.start(again).description == "onnx, cpu, int8"


def test_an_export_has_one_precision(export):
    with pytest.raises(InputError, match="exported in int8"):
        FLOAT32.start(export)


@pytest.mark.parametrize("name", ["cgttrl.json", "model.json", "weights.bin", "finish_backward.onnx"])
@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_a_damaged_export_is_refused(name, damage, export):
    path = export / "onnx" / name
    content = bytearray(path.read_bytes())
    path.unlink()
    if damage == "cut":
        path.write_bytes(content[:-9])
    if damage == "flipped":
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        INT8.start(export)


def test_a_newer_format_is_refused(export):
    (export / "onnx" / "cgttrl.json").write_text('{"version": 99}')
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        INT8.start(export)


SAMPLE_AND_TRAIN = """
import os, pathlib, sys

class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        if name in sys.argv[2:]:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Watch())
import cgttrl_onnx
from cgttrl.adapter import Adapter
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Hardware, Optimizer, Prompt, Sampling

runtime = cgttrl_onnx.load(pathlib.Path(sys.argv[1]), Hardware())
runtime.set_adapter(Adapter.fresh(runtime.layer_shapes, rank=2, seed=0))
sampling = Sampling(group_size=2, max_tokens=4, temperature=1.0, end_ids=frozenset())
[[completion, _]] = runtime.sample([Prompt([1, 20, 30])], sampling)
runtime.accumulate(Batch([1, 20, 30], [Rollout(completion.tokens, 1.0)]), Objective())
assert runtime.step(Optimizer(learning_rate=1e-3)) > 0
"""


def sample_and_train(folder, home, without):
    """In a process that cannot import these packages, and that checks telemetry is off when onnxruntime loads."""
    environment = os.environ | {"CGTTRL_HOME": str(home), "ORT_DISABLE_TELEMETRY": "0"}
    command = [sys.executable, "-c", SAMPLE_AND_TRAIN, folder, *without]
    return subprocess.run(command, env=environment, capture_output=True, text=True).stderr


def test_converting_needs_onnx_once_and_never_torch(tiny_model, tmp_path):
    assert "Converting a model needs onnx" in sample_and_train(tiny_model(), tmp_path, without=["onnx"])
    assert not sample_and_train(tiny_model(), tmp_path, without=["torch", "transformers"])
    assert not sample_and_train(tiny_model(), tmp_path, without=["torch", "onnx", "safetensors", "ml_dtypes"])


def test_an_export_runs_without_the_converters_packages(export, tmp_path):
    others = "torch transformers onnx safetensors ml_dtypes psutil filelock huggingface_hub tokenizers"
    assert not sample_and_train(export, tmp_path / "unused", without=others.split())
