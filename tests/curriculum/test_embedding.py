import json
import shutil

import numpy as np
import pytest

from cgttrl.curriculum.corpus import Part, open_corpus
from cgttrl.curriculum.embedding import OwnModel
from cgttrl.curriculum.embedding.vectors import embed
from cgttrl.curriculum.task import Task
from cgttrl.errors import Cancelled, InputError
from cgttrl.model_files import locate_model
from cgttrl.runtime import Hardware, ignore

TEXTS = ["ba be bi", "1 2 3 4 5 6 7 8 9 da", "ko"]


def tasks(texts):
    return [Task(kind="math", dataset="", description=text, problem=text, answer="1") for text in texts]


def vectors(name, sources=(TEXTS,), model=None, on_progress=ignore):
    return embed(open_corpus([tasks(texts) for texts in sources]), Part.of(tasks(["ko"])), name, model, on_progress)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class CountingRuntime:
    embedded = 0

    def embed(self, texts, heartbeat):
        self.embedded += len(texts)
        return np.array([[len(text), *text[:3]] for text in texts], np.float32)


@pytest.fixture
def sentence_model(tiny_model, tmp_path):
    import torch
    import transformers

    folder = tmp_path / "sentence"
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=64, initializer_range=0.5, **sizes)).eval()
    model.save_pretrained(folder)
    shutil.copy(tiny_model() / "tokenizer.json", folder)
    (folder / "1_Pooling").mkdir()
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')

    def configured(pooling, more=()):
        modules = [{"type": f"models.{name}", "path": f"1_{name}"} for name in ("Transformer", "Pooling", *more)]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
        return str(folder), model

    return configured


def test_tfidf_sees_symbols_and_every_script_and_is_never_zero():
    texts = ["(2 + 3) * 4", "(71 + 8) * 900", "How many apples?", "小明有几个苹果", "小红有几个苹果", "a"]
    found = vectors("tfidf", [texts])[0].toarray()
    cosines = found @ found.T
    assert np.diag(cosines) == pytest.approx(1)
    assert cosines[0, 1] == pytest.approx(1)
    assert cosines[0, 2] < 0.1 < 0.5 < cosines[3, 4]
    assert np.array_equal(vectors("tfidf", [texts])[0].toarray(), found)  # now from the cache


def test_the_model_embeds_by_its_last_state(tiny_model):
    import torch
    import transformers

    import cgttrl_torch

    folder = tiny_model()
    runtime = cgttrl_torch.load(folder, Hardware(precision="float32"))
    found, _ = vectors("model", model=OwnModel(locate_model(folder), lambda: runtime))
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.AutoModel.from_pretrained(folder),
    )
    with torch.no_grad():
        prompts = [torch.tensor([tokenizer.encode(f"{text}\n\nThis is a mathematics problem.")]) for text in TEXTS]
        expected = np.array([model(prompt).last_hidden_state[0, -1].numpy() for prompt in prompts])
    assert found == pytest.approx(unit(expected), abs=1e-4)


def test_embedding_resumes_survives_damage_and_serves_other_mixtures(tiny_model, home):
    runtime = CountingRuntime()
    model = OwnModel(locate_model(tiny_model()), lambda: runtime)
    texts = [" ".join(str(number)) for number in range(111, 311)]

    def stop_halfway(_, share):
        if share > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled):
        vectors("model", [texts], model, stop_halfway)
    assert runtime.embedded == 128
    whole, _ = vectors("model", [texts], model)
    assert runtime.embedded == 201

    (damaged,) = home.glob("cache/embeddings/*/64.npz")
    damaged.write_bytes(damaged.read_bytes()[:200] + b"????" + damaged.read_bytes()[204:])
    mixed, _ = vectors("model", [TEXTS, texts], model)
    assert runtime.embedded == 201 + 64 + len(TEXTS)
    assert np.array_equal(mixed[len(TEXTS) :], whole)


def test_a_sentence_model_pools_and_truncates_as_its_files_say(sentence_model, tiny_model):
    import torch

    from cgttrl.chat import load_tokenizer

    tokenizer = load_tokenizer(tiny_model())
    for pooling, pool in [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.max(0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
    ]:
        name, model = sentence_model(pooling)
        with torch.no_grad():
            states = [model(torch.tensor([tokenizer.encode(text).ids[:8]]))[0][0].numpy() for text in TEXTS]
        assert vectors(name)[0] == pytest.approx(unit(np.array(list(map(pool, states)))), abs=1e-5)


def test_what_cannot_embed_is_refused(sentence_model, tiny_model, tmp_path):
    mean = {"pooling_mode_mean_tokens": True}
    with pytest.raises(InputError, match="Dense"):
        vectors(sentence_model(mean, ["Dense"])[0])
    name, _ = sentence_model(mean)
    (tmp_path / "sentence/model.safetensors").rename(tmp_path / "sentence/pytorch_model.bin")
    for embedding, cause in [
        (name, "safetensors"),
        (str(tiny_model()), "not a sentence-embedding model"),
        ("tf-idf", "Use tfidf, model"),
        ("model", "cannot embed"),
    ]:
        with pytest.raises(InputError, match=cause):
            vectors(embedding, model=OwnModel(locate_model(tiny_model()), object))
