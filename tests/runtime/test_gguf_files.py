"""GGUF files: writing them, and using one as a model. None of this needs llama.cpp."""

import json
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

pytest.importorskip("gguf")

import gguf

from cgttrl.chat import Chat
from cgttrl.conformance.tiny import FAST, random_tokens
from cgttrl.engine.weights import Weights
from cgttrl.errors import InputError
from cgttrl.gguf_files.container import Contents, Encoding, Tensor, read_gguf, write_gguf
from cgttrl.gguf_files.packing import encoded, model_contents, rounded_by_lot
from cgttrl.model_files import locate_model
from runtime.gguf_models import SCALED_ROPES, SPLITTINGS, TEXTS, packed, readable_model

QUESTION = [{"role": "user", "content": "What's 12 + 345?"}]


def logits(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([random_tokens(150)])).logits[0].numpy()


def unpacked(path):
    files = locate_model(path)
    files.fetch_weights()
    return files.folder


def edited(path, metadata=(), tensors=()):
    """A value of None removes its key."""
    old = read_gguf(path)
    metadata = {key: value for key, value in (old.metadata | dict(metadata)).items() if value is not None}
    write_gguf(result := path.with_name("edited.gguf"), Contents(metadata, old.tensors | dict(tensors)))
    return result


@pytest.fixture
def file(tmp_path):
    return packed(readable_model(), tmp_path)


@pytest.mark.parametrize(
    ("architecture", "rope"), [*((name, None) for name in FAST), *(("qwen2", rope) for rope in SCALED_ROPES)]
)
def test_a_float32_round_trip_gives_the_same_model(architecture, rope, tmp_path):
    folder = readable_model(architecture, rope=rope)
    np.testing.assert_allclose(logits(unpacked(packed(folder, tmp_path))), logits(folder), atol=1e-4)


@pytest.mark.parametrize(("encoding", "error"), [(Encoding.F16, 3e-4), (Encoding.Q8_0, 0.007), (Encoding.Q4_0, 0.1)])
def test_quantised_weights_come_back_in_their_own_order(encoding, error, tmp_path):
    folder = readable_model("llama3")
    before, after = Weights(folder), Weights(unpacked(packed(folder, tmp_path, encoding)))
    assert after.shapes == before.shapes
    for name in before.shapes:
        wanted = before.read(name)
        assert np.linalg.norm(after.read(name).astype(np.float32) - wanted) < error * np.linalg.norm(wanted), name


@pytest.mark.parametrize("splitting", SPLITTINGS)
def test_a_round_trip_keeps_the_tokenizer_the_template_and_the_end_tokens(splitting, tmp_path):
    folders = [readable_model(splitting=splitting)]
    folders.append(locate_model(packed(folders[0], tmp_path)).folder)
    before, after = (Tokenizer.from_file(str(folder / "tokenizer.json")) for folder in folders)
    for text in TEXTS:
        ids = before.encode(text).ids
        assert after.encode(text).ids == ids
        assert after.decode(ids, skip_special_tokens=False) == before.decode(ids, skip_special_tokens=False)
    before, after = map(Chat, folders)
    assert after.encode(QUESTION) == before.encode(QUESTION)
    assert after.end_ids == before.end_ids and len(after.end_ids) == 2


def test_the_container_agrees_with_the_gguf_package(tmp_path):
    values = np.random.default_rng(0).normal(size=(2500, 64)).astype(np.float32)  # several blocks of rows
    writer = gguf.GGUFWriter(theirs := tmp_path / "theirs.gguf", "llama")
    writer.add_custom_alignment(256)
    writer.add_int32("signed", -3)
    writer.add_array("words", ["é", ""])
    writer.add_tensor("vector", values[0, :5])
    writer.add_tensor("matrix", gguf.quantize(values, Encoding.Q5_1), raw_dtype=Encoding.Q5_1)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()

    write_gguf(ours := tmp_path / "ours.gguf", encoded(read_gguf(theirs), Encoding.F32))
    reader = gguf.GGUFReader(ours)
    assert (reader.fields["signed"].types, reader.fields["signed"].contents()) == ([gguf.GGUFValueType.INT32], -3)
    assert reader.fields["words"].contents() == ["é", ""]
    np.testing.assert_array_equal(reader.tensors[0].data, values[0, :5])
    np.testing.assert_array_equal(
        reader.tensors[1].data, gguf.dequantize(gguf.quantize(values, Encoding.Q5_1), Encoding.Q5_1)
    )


def test_a_file_is_named_by_its_path_and_unpacked_only_on_demand(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    (file.parent / "Link.GGUF").symlink_to(file.rename(file.with_name("blob")))
    files, sizes = locate_model("Link.GGUF"), []
    assert files.name == str(file.with_name("Link.GGUF"))
    assert not (files.folder / "model.safetensors").exists()
    files.fetch_weights(sizes.append)
    assert sizes == [sum(map(np.prod, Weights(readable_model()).shapes.values()))]
    assert locate_model(files.name, files.revision) == files


def test_a_file_that_has_changed_is_another_model(file):
    before = locate_model(file)
    edited(file, {"tokenizer.ggml.bos_token_id": 2}).replace(file)
    assert locate_model(file).folder != before.folder
    with pytest.raises(InputError, match="has changed"):
        locate_model(file, before.revision)


def test_what_llama_cpp_would_assume_is_assumed(file):
    changes = {"eos_token_ids": None, "eot_token_id": None, "add_bos_token": True, "bos_token_id": 0}
    chat = Chat(locate_model(edited(file, {f"tokenizer.ggml.{key}": v for key, v in changes.items()})).folder)
    assert chat.end_ids == {0, 2}  # <|endoftext|> is known by sight
    assert chat.encode(QUESTION) == [0, *Chat(readable_model()).encode(QUESTION)]


@pytest.mark.parametrize(
    ("metadata", "tensors", "message"),
    [
        ({"split.count": np.uint16(3)}, {}, "llama-gguf-split --merge"),
        ({"general.type": "adapter"}, {}, "its type is adapter"),
        ({"general.architecture": "gemma3"}, {}, "is a gemma3 model"),
        ({}, {"blk.0.ffn_gate_inp.weight": Tensor.of(np.ones(4))}, r"such as blk\.0\.ffn_gate_inp"),
        ({"tokenizer.ggml.pre": "tekken"}, {}, r"tokenizer \(gpt2, tekken\)"),
        ({"llama.rope.scaling.type": "longrope"}, {}, "scales its positions"),
        ({}, {"rope_freqs.weight": Tensor.of(np.linspace(8, 1, 32))}, "scales its positions"),
        ({"llama.rope.dimension_count": 32}, {}, "part of each head"),
        ({"llama.block_count": None}, {}, "incomplete or damaged.*block_count"),
        ({"tokenizer.ggml.eos_token_id": 9999}, {}, "incomplete or damaged"),
    ],
)
def test_an_unsupported_file_is_refused(metadata, tensors, message, file):
    with pytest.raises(InputError, match=message):
        locate_model(edited(file, metadata, tensors))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a GGUF file"),
        (lambda data: b"<!doctype html>", "not a GGUF file"),
        (lambda data: data[:500], "cut short.*inside its metadata"),
        (lambda data: data[:-100], "cut short.*ends before blk"),
        (lambda data: data[:4] + struct.pack("<I", 1) + data[8:], "version 1"),
        (lambda data: data[:16] + b"\xff" * 16 + data[32:], "damaged"),
    ],
)
def test_a_damaged_file_is_refused(damage, message, file):
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=message):
        locate_model(file)


def test_a_missing_file_is_not_looked_for_on_the_hub():
    with pytest.raises(InputError, match=r"model\.gguf cannot be read"):
        locate_model("owner/model.gguf")


def test_without_the_gguf_package_the_extra_is_named(file):
    code = f"import sys; sys.modules['gguf'] = None; import cgttrl.model_files as m; m.locate_model({str(file)!r})"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False).stderr
    assert 'InputError: A GGUF file needs gguf. Install it: pip install ".[llamacpp]"' in errors


def test_an_untied_model_without_its_head_is_refused(tmp_path):
    folder = shutil.copytree(readable_model(), tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"lack lm_head\.weight"):
        model_contents(folder)


@pytest.mark.parametrize("weight", [0.0, 0.25, -0.375, 3.0])
def test_a_change_finer_than_float16_survives_merging_on_average(weight):
    change = float(np.spacing(np.float16(abs(weight)))) / 8
    weights, random = np.full(100_000, weight, np.float32), np.random.default_rng(0)
    stored = rounded_by_lot(weights + np.float32(change), random).astype(np.float16)
    assert stored.mean(dtype=np.float64) - weight == pytest.approx(change, rel=0.05)
    assert (rounded_by_lot(weights, random) == weights).all()
