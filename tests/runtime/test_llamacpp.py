"""The llama.cpp runtime and its exporters."""

import gc
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

pytest.importorskip("llama_cpp")

import llama_cpp

import cgttrl
import cgttrl_llamacpp
from cgttrl.adapter import Adapter
from cgttrl.chat import Chat
from cgttrl.conformance import ExactSuite, Suite
from cgttrl.conformance.reference import Comparison, Engine, Stock, relative_error
from cgttrl.conformance.tiny import active_adapter, random_tokens
from cgttrl.engine.architecture import read_architecture
from cgttrl.engine.threads import thread_count
from cgttrl.errors import InputError
from cgttrl.gguf_files.container import Contents, Encoding, read_gguf, write_gguf
from cgttrl.model_files import locate_model
from cgttrl.objective import Batch, Objective, Rollout
from cgttrl.runtime import Hardware, Optimizer, Prompt, Sampling
from cgttrl_llamacpp.export import Gguf, Ollama
from runtime.gguf_models import SCALED_ROPES, SPLITTINGS, TEXTS, packed, readable_model

FLOAT32 = Engine.named("llamacpp", "float32")
INT8 = Engine.named("llamacpp", "int8", logprob_error=0.055, gradient_error=0.04)  # its learner may be in bfloat16
PROMPTS = [Prompt(random_tokens(length), seed=length) for length in (1, 9, 300, 40, 2)]
SOME = Sampling(group_size=5, max_tokens=20, temperature=1.0, end_ids=frozenset(range(2, 8)))


@pytest.mark.parametrize("engine", [FLOAT32], ids=["float32"])
class TestFloat32(ExactSuite):
    pass


@pytest.mark.parametrize("engine", [INT8], ids=["int8"])
class TestInt8(Suite):
    pass


def test_int4_strays_only_by_its_rounding(tiny_model):
    comparison = Comparison(Engine.named("llamacpp", "int4", logprob_error=0.45), tiny_model())
    comparison.check_sampler(PROMPTS[:2], 4, 30, end_ids=[])
    assert comparison.runtime.description == "llamacpp, cpu, Q4_0"


@pytest.mark.parametrize("rope", SCALED_ROPES)
def test_scaled_positions_are_those_of_transformers(rope):
    Comparison(FLOAT32, readable_model("qwen2", rope=rope)).check_sampler(PROMPTS[2:3], 2, 20, end_ids=[])


@pytest.mark.parametrize(("rows", "cached_tokens"), [(1, 10_000), (3, 10_000), (32, 1), (32, 800), (128, 10_000)])
def test_the_room_that_there_is_changes_no_result(rows, cached_tokens, tiny_model):
    runtime = FLOAT32.start(tiny_model())
    wanted = [completion for prompt in PROMPTS for completion in runtime.sample([prompt], SOME)[0]]
    runtime.sampler.capacity = replace(runtime.sampler.capacity, rows=rows, cached_tokens=cached_tokens)
    got = [completion for group in runtime.sample(PROMPTS, SOME) for completion in group]
    assert [completion.tokens for completion in got] == [completion.tokens for completion in wanted]


def test_cells_are_reused_when_the_work_is_larger_than_the_cache(tiny_model):
    runtime = INT8.start(tiny_model())
    runtime.sampler.capacity = replace(runtime.sampler.capacity, cached_tokens=1024)
    groups = runtime.sample(
        [Prompt(random_tokens(256, seed), seed) for seed in range(12)], replace(SOME, max_tokens=51)
    )
    assert [len(group) for group in groups] == [5] * 12


def test_what_was_sampled_before_changes_no_bit(tiny_model):
    """A resumed run starts with a new context, where an unbroken one has an old and larger one."""
    runtime = INT8.start(tiny_model())
    first = runtime.sample(PROMPTS[1:3], SOME)
    runtime.sample(PROMPTS, replace(SOME, group_size=16, max_tokens=200))
    assert runtime.sample(PROMPTS[1:3], SOME) == first


def test_native_memory_is_freed_users_first(tiny_model, monkeypatch):
    gc.collect()
    freed = []
    for name in ("llama_free", "llama_adapter_lora_free", "llama_model_free"):
        free = getattr(llama_cpp, name)
        monkeypatch.setattr(llama_cpp, name, lambda pointer, name=name, free=free: (freed.append(name), free(pointer)))
    runtime = INT8.start(tiny_model())
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    for prompt in PROMPTS:  # one context serves them all
        runtime.sample([prompt], SOME)
    del runtime
    assert freed == ["llama_free", "llama_adapter_lora_free", "llama_model_free"]


@pytest.mark.parametrize(
    ("architecture", "hardware", "message"),
    [
        ("llama", Hardware(device="cuda"), "no device 'cuda'"),
        ("llama", Hardware(precision="bfloat16"), "auto, int8, int4, float32"),
        ("gpt2", Hardware(), "Use the torch runtime"),
    ],
)
def test_what_it_cannot_do_is_refused(architecture, hardware, message, tiny_model):
    with pytest.raises(InputError, match=message):
        cgttrl_llamacpp.load(tiny_model(architecture), hardware)


def test_a_model_too_large_is_refused_with_a_cheaper_precision():
    with pytest.raises(InputError, match="--precision int4"):
        cgttrl_llamacpp.check_fits(10**13, Hardware())


def test_threads_follow_the_environment(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = thread_count()
    for value, wanted in {"37": 37, "5,2": 5, "0": cores, "many": cores}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert thread_count() == wanted


def test_llama_cpps_own_complaint_is_passed_on(tmp_path, capfd):
    whole = read_gguf(packed(readable_model(), tmp_path))
    tensors = {name: tensor for name, tensor in whole.tensors.items() if name != "blk.1.ffn_norm.weight"}
    write_gguf(path := tmp_path / "broken.gguf", Contents(whole.metadata, tensors))
    capfd.readouterr()
    with pytest.raises(InputError, match=r"cannot load .*broken\.gguf.*blk\.1\.ffn_norm\.weight"):
        cgttrl_llamacpp.load(locate_model(path).folder, Hardware())
    assert capfd.readouterr() == ("", "")


def test_answering_is_silent_and_needs_neither_torch_nor_unpacked_weights(tmp_path, home):
    code = (
        "import sys, cgttrl\n"
        "for name in sys.argv[1:]:\n"
        "    cgttrl.load(name, runtime='llamacpp').ask('1 + 1?', examples=0, max_tokens=4)\n"
        "print('torch' in sys.modules)"
    )
    models = [packed(readable_model("llama3"), tmp_path, Encoding.Q8_0), readable_model()]
    done = subprocess.run([sys.executable, "-c", code, *models], capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("False\n", "")
    assert not list(home.rglob("*.safetensors"))
    assert len(list(home.rglob("*.gguf"))) == 1  # the folder's; the file is used where it is


@pytest.mark.parametrize(("precision", "encoding", "error"), [("auto", "Q4_0", 0.06), ("float32", "F32", 0.02)])
def test_the_learner_of_a_gguf_file_has_the_samplers_weights(precision, encoding, error, tmp_path):
    files = locate_model(packed(readable_model("llama3"), tmp_path, Encoding.Q4_0))
    runtime = cgttrl_llamacpp.load(files.folder, Hardware(precision=precision))
    assert runtime.description == f"llamacpp, cpu, {encoding}"
    runtime.set_adapter(active_adapter(runtime.layer_shapes))
    [[sampled]] = runtime.sample(PROMPTS[3:4], replace(SOME, group_size=1, max_tokens=60, end_ids=frozenset()))
    assert abs(runtime.logprobs(PROMPTS[3].tokens, [sampled.tokens], 1.0)[0] - sampled.logprobs).mean() < error


@pytest.mark.parametrize("splitting", SPLITTINGS)
def test_llama_cpp_reads_text_as_the_models_own_tokenizer_does(splitting, tmp_path):
    folder = readable_model(splitting=splitting)
    ours = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs = llama_cpp.Llama(str(packed(folder, tmp_path)), vocab_only=True, verbose=False)
    assert [theirs.tokenize(text.encode(), special=True) for text in TEXTS] == [ours.encode(t).ids for t in TEXTS]
    vocabulary = llama_cpp.llama_model_get_vocab(theirs.model)
    assert {token for token in range(384) if llama_cpp.llama_vocab_is_eog(vocabulary, token)} == {0, 2}


@pytest.mark.parametrize("source", ["folder", "file"])
@pytest.mark.parametrize("architecture", ["llama3", "qwen3"])
@pytest.mark.parametrize(("exporter", "error"), [(Gguf(), 0.1), (Ollama(), 0.01)], ids=["gguf", "ollama"])
def test_an_export_has_the_adapters_effect(exporter, error, architecture, source, tmp_path):
    model = folder = readable_model(architecture)
    if source == "file":
        model = locate_model(file := packed(folder, tmp_path)).folder
    adapter = active_adapter(read_architecture(folder).layer_shapes)
    texts = [(random_tokens(270), random_tokens(70)), (random_tokens(1), random_tokens(3))]
    (out := tmp_path / "out").mkdir()
    exporter.write(model, "/home/someone/tiny", adapter, out)
    base, adapted = exporter.score(model, out, texts)

    stock = Stock.with_adapter(folder, adapter)
    with torch.no_grad():
        wanted = np.concatenate([stock.logprobs(*text, 1.0) for text in texts])
        with stock.model.disable_adapter():
            wanted -= np.concatenate([stock.logprobs(*text, 1.0) for text in texts])
    assert relative_error(adapted - base, wanted) < error
    assert b"someone" not in (out / "model.gguf").read_bytes()
    if isinstance(exporter, Ollama):
        assert sorted(path.name for path in out.iterdir()) == ["Modelfile", "model.gguf"]
        assert (out / "Modelfile").read_text() == "FROM ./model.gguf\n"
    elif source == "file":
        assert (out / "model.gguf").read_bytes() == file.read_bytes()


@pytest.mark.parametrize("exporter", [Gguf(), Ollama()], ids=["gguf", "ollama"])
def test_a_tokenizer_that_llama_cpp_would_misread_is_not_exported(exporter, tiny_model, tmp_path):
    adapter = active_adapter(read_architecture(tiny_model()).layer_shapes)
    with pytest.raises(InputError, match="would misread text"):
        exporter.write(tiny_model(), "tiny", adapter, tmp_path)


def test_a_gguf_file_is_adapted_reopened_and_exported(tmp_path):
    model = cgttrl.load(packed(readable_model(), tmp_path, Encoding.Q8_0))
    settings = {"recipe": "cg-ttrl", "examples": 0, "max_tokens": 8, "guard": False}
    run = model.adapt(["What is 1 + 1?", "What is 2 + 3?"], out=tmp_path / "run", epochs=1, **settings)
    assert model.runtime.description.startswith("llamacpp, cpu, Q8_0")
    assert cgttrl.load(run.folder).ask("What is 1 + 2?").response == model.ask("What is 1 + 2?").response
    assert (cgttrl.export(run.folder, "gguf", tmp_path / "out").folder / "adapter.gguf").exists()


@pytest.mark.skipif(not shutil.which("llama-completion"), reason="llama.cpp's programs are not on PATH")
def test_llama_cpps_own_program_gives_a_real_models_trained_reply(tmp_path):
    files, question, reply = locate_model("HuggingFaceTB/SmolLM2-135M-Instruct"), "Say hello.", "Purple walrus."
    files.fetch_weights()
    chat, learner = Chat(files.folder), cgttrl.load(files.name, runtime="torch").runtime
    tokens = Tokenizer.from_file(str(files.folder / "tokenizer.json")).encode(f"{reply}<|im_end|>").ids
    batch = Batch(chat.encode([{"role": "user", "content": question}]), [Rollout(tokens, advantage=1.0)])
    learner.set_adapter(Adapter.fresh(learner.layer_shapes, rank=4, seed=0))
    for _ in range(8):
        learner.accumulate(batch, Objective())
        learner.step(Optimizer(learning_rate=1e-3))
    Gguf().write(files.folder, files.name, learner.get_adapter(), tmp_path)

    def answer(*options):
        command = ["llama-completion", "-m", tmp_path / "model.gguf", "-p", question, "--jinja", "--single-turn"]
        command += ["--temp", "0", "-n", "12", "-c", "256", "-t", "1", "--no-display-prompt", *options]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stdout

    assert answer("--lora", tmp_path / "adapter.gguf").split() == f"{reply} [end of text]".split()
    assert "Hello" in answer()
