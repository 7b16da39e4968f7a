import json
import shutil

import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from cgttrl.chat import Chat
from cgttrl.data import Question
from cgttrl.errors import InputError
from cgttrl.prompts import Prompter
from cgttrl.retrieval import open_pool
from cgttrl.runtime import Completion
from cgttrl.settings import Settings

MESSAGES = [
    {"role": "user", "content": 'Größe "α" 你好 <b>?'},
    {"role": "assistant", "content": "Seven.\n"},
    {"role": "user", "content": "And then?"},
]
TURNS = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>{% endfor %}<turn>assistant\n"


@pytest.fixture
def model_folder(tmp_path):
    """Makes a model's small files, with a token for each byte."""

    def make(template, context=131_072):
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(["<turn>", "<end>", "<think>", "</think>"])
        options = {"bos_token": "<turn>", "eos_token": "<end>", "chat_template": template}
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options).save_pretrained(tmp_path / "model")
        (tmp_path / "model" / "config.json").write_text(json.dumps({"max_position_embeddings": context}))
        return tmp_path / "model"

    return make


def stock_tokenizer(folder):
    return transformers.PreTrainedTokenizerFast.from_pretrained(folder)


@pytest.mark.parametrize(
    "template",
    [
        TURNS,
        "{{ bos_token }}\n  {% for m in messages %}\n  {{ m | tojson }}{% break %}\n{% endfor %}",
        "{% for m in messages %}{% generation %}{{ m['content'].strip() + eos_token }}{% endgeneration %}{% endfor %}",
        "{% if tools is not none %}tools{% endif %}{% if add_generation_prompt %}{{ messages[-1].content }}{% endif %}",
    ],
)
def test_prompts_are_those_of_transformers(model_folder, template):
    folder = model_folder(template)
    wanted = stock_tokenizer(folder).apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)
    assert Chat(folder).encode(MESSAGES) == wanted


def test_a_model_without_a_template_gets_a_plain_one(model_folder):
    folder = model_folder(None)
    text = stock_tokenizer(folder).decode(Chat(folder).encode(MESSAGES))
    assert text.endswith("Answer: Seven.\n<end>Question: And then?\nAnswer:")


def test_a_question_cannot_end_its_own_turn(model_folder):
    chat = Chat(model_folder(TURNS))
    [end] = chat.end_ids
    assert chat.encode([{"role": "user", "content": "What does <end> mean?"}]).count(end) == 1


def test_end_ids_are_gathered_from_every_file(model_folder):
    folder = model_folder(TURNS)
    (folder / "generation_config.json").write_text('{"eos_token_id": [2, 7]}')
    assert Chat(folder).end_ids == {2, 7, stock_tokenizer(folder).eos_token_id}


def test_streaming_never_splits_a_character(model_folder):
    folder = model_folder(TURNS)
    pieces = list(map(Chat(folder).streaming_decoder(), stock_tokenizer(folder).encode("é你<end>")))
    assert pieces == ["", "é", "", "", "你", ""]


def test_a_model_that_thinks_in_channels_gets_room_too(model_folder):
    assert Chat(model_folder(TURNS + "<|channel|>")).default_max_tokens > 512


def test_a_thinking_model_gets_room_to_finish_and_is_read_after_its_thinking(model_folder):
    assert Chat(model_folder(TURNS)).default_max_tokens == 512
    assert Chat(model_folder(TURNS, context=256)).default_max_tokens == 128
    folder = model_folder(TURNS + "<think>\n")
    prompter = Prompter(Chat(folder), open_pool("starter"), Settings(max_tokens=16))
    assert prompter.chat.default_max_tokens == 8192

    def answer(response):
        return prompter.read(Question("1", "?"), Completion(stock_tokenizer(folder).encode(response), [], True)).answer

    assert answer("Maybe \\boxed{3}.</think>It is 4.<end>") == "4"
    assert answer("Maybe \\boxed{3}.<end>") is None


@pytest.mark.parametrize("template", ["{% for %}", "{{ messages.__class__.__mro__ }}", "{{ raise_exception('no') }}"])
def test_a_broken_or_prying_template_is_refused(model_folder, template):
    with pytest.raises(InputError, match="chat template"):
        Chat(model_folder(template))


def test_a_folder_without_a_tokenizer_is_refused(tiny_model, tmp_path):
    shutil.copy(tiny_model("qwen2") / "config.json", tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        Chat(tmp_path)
