"""What the phone has in place of a library or a child process gives the same results."""

import json
import os
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import example, given
from hypothesis import strategies as st

from android.bundles import tiny_bundle
from cgttrl.answers import equivalent, symbolic
from cgttrl.chat import StockVocabulary
from cgttrl.device import formulas
from cgttrl.device.tokenizer import BytePairs
from cgttrl.errors import Cancelled, InputError
from cgttrl.runtime import ignore
from cgttrl.tensor_files import pack_tensors, unpack_tensors
from cgttrl_onnx.android_export import _check_tokenizer
from runtime.gguf_models import TEXTS, readable_model

FRAGMENTS = st.sampled_from([*" ".join(TEXTS).split(" "), " ", "\n", "<think>", "'S", "e\u0301", "ssss"])


def description_of(folder):
    return json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("splitting", ["gpt-2", "smollm", "qwen2", "llama-bpe"])
def test_the_tokenizer_equals_the_librarys(splitting):
    folder = readable_model(splitting=splitting)
    own, stock = BytePairs(description_of(folder)), StockVocabulary(folder)
    assert sorted(own.markers) == sorted(stock.markers)

    @given(st.lists(FRAGMENTS | st.text()).map("".join), st.lists(st.integers(0, 383)))
    @example("".join(TEXTS), [])
    def agree(text, tokens):
        assert own.encode(text) == stock.encode(text)
        assert own.decode(tokens) == stock.decode(tokens)
        assert "".join(map(own.streaming_decoder(), own.encode(text))) == stock.decode(stock.encode(text))

    agree()


@pytest.mark.parametrize(
    ("part", "change", "complaint"),
    [
        ("normalizer", {"type": "NFKC"}, "normalises"),
        ("model", {"byte_fallback": True}, "byte_fallback"),
        ("pre_tokenizer", {"pretokenizers": [{"type": "Whitespace"}, {"type": "ByteLevel"}]}, "unusual Whitespace"),
        ("model", {"merges": []}, "would get .* wrong"),  # as any fault that only a comparison shows
    ],
)
def test_a_tokenizer_that_would_differ_is_refused(part, change, complaint):
    description = description_of(folder := readable_model())
    description[part] = (description[part] or {}) | change
    with pytest.raises(InputError, match=complaint):
        _check_tokenizer(folder, json.dumps(description), [])


TENSORS = {kind: np.arange(6).astype(kind).reshape(2, 3) for kind in ("f4", "f2", "i8", "u1", "?")}
TENSORS |= {"é": np.ones((), "f4"), "empty": np.ones((0, 2), "f4")}


def test_tensor_files_are_the_librarys_byte_for_byte():
    content = pack_tensors(TENSORS)
    assert content == safetensors.numpy.save(TENSORS, metadata={"format": "pt"})
    for name, tensor in (unpacked := unpack_tensors(content)).items():
        np.testing.assert_array_equal(tensor, TENSORS[name], strict=True)
    assert unpacked.keys() == TENSORS.keys()


def test_a_damaged_tensor_file_is_refused():
    content = pack_tensors(TENSORS)
    edits = [(b"[2,3]", b"[3,3]"), (b"[2,3]", b'"2,3"'), (b"[2,3]", b"[-1 ]"), (b"F32", b"X32"), (b"shape", b"shope")]
    for damaged in [content + b" ", *(content.replace(*e) for e in edits), *(content[:n] for n in range(len(content)))]:
        with pytest.raises(ValueError):
            unpack_tensors(damaged)


@pytest.fixture
def in_process(monkeypatch):
    monkeypatch.setattr(symbolic, "_start", None)
    with symbolic.judged_by(partial(formulas.judge, ignore)):
        yield


@pytest.mark.parametrize(
    ("a", "b", "equal"),
    [
        ("x + 1", "1 + x", True),
        (r"\sqrt{8}", r"2\sqrt{2}", True),
        ("1 < x < 2", "(1, 2)", True),
        ("2^{2023}", r"2 \cdot 2^{2022}", True),
        ("x^2", "x^3", False),
        ("(10^{9})!", "1", False),
        ("(10^{99999})^{99999}", "1", False),
        ("((2x)^{99999})^{99999}", "1", False),
        (r"\sqrt{10^{99999} + 1}", "1", False),
    ],
)
def test_formulas_are_compared_without_a_child_process(a, b, equal, in_process):
    assert equivalent(a, b) == equal


def test_endless_algebra_can_be_left_and_is_stopped_even_if_it_swallows_the_first_try(in_process, monkeypatch):
    def cancel():
        raise Cancelled

    def endless(_):
        for _ in range(2):
            try:
                while True:
                    ignore()
            except BaseException as error:
                stops.append(error)
        raise stops[-1]

    stops = []
    with monkeypatch.context() as patch:
        patch.setattr(symbolic, "TIME_LIMIT", 0.1)
        patch.setattr(formulas._algebra(), "judge", endless)
        with pytest.raises(Cancelled):
            formulas.judge(cancel, "slow", "pair")
        assert not formulas.judge(ignore, "slow", "pair") and len(stops) == 2
    assert equivalent("7^2", "49")


SAMPLE_AND_TRAIN = """
import pathlib, sys
from cgttrl.adapter import Adapter
from cgttrl.device.runtime import DeviceRuntime
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Optimizer, Prompt, Sampling
from cgttrl_onnx.session import Session

runtime = DeviceRuntime(bundle := pathlib.Path(sys.argv[1]))
runtime.set_adapter(Adapter.load(bundle / "adapter"))
[group] = runtime.sample([Prompt([20])], Sampling(group_size=2, max_tokens=9, temperature=1.0, end_ids=frozenset()))
runtime.accumulate(Batch([1, 20, 30], [Rollout(completion.tokens, 1.0) for completion in group]), Objective())
print(group, runtime.step(Optimizer(learning_rate=1e-3)), runtime.get_adapter().fingerprint())
try:
    Session(b"no graph")
except Exception as error:
    print("protobuf parsing failed" in str(error), "onnxruntime" in sys.modules)
"""


def test_the_c_api_computes_just_what_the_package_does():
    def through(library):
        command, environment = [sys.executable, "-c", SAMPLE_AND_TRAIN, tiny_bundle()], {"CGTTRL_ONNXRUNTIME": library}
        return subprocess.check_output(command, env=os.environ | environment, text=True).splitlines()

    library = min(Path(find_spec("onnxruntime").origin).parent.glob("capi/*onnxruntime.*"))
    by_package, by_library = through(""), through(str(library))
    assert by_library[0] == by_package[0]
    assert (by_library[1], by_package[1]) == ("True False", "True True")
