"""The two-phase budget, on a runtime that writes what it is told to."""

import json
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from cgttrl.chat import Chat
from cgttrl.discover.settings import SearchSettings
from cgttrl.discover.writer import LocalWriter, token_limits
from cgttrl.errors import InputError
from cgttrl.runtime import Completion, ignore

HARMONY = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]


class Scripted:
    """A token is a character. It writes its opening and then dots; given more than a question, it writes `!`."""

    def __init__(self, folder, opening, markers=("<think>", "</think>"), template="{{ messages[0].content }}:"):
        alphabet = ["<eos>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        self.tokenizer = Tokenizer(models.BPE({token: id for id, token in enumerate(alphabet)}, []))
        self.tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.tokenizer.decoder = decoders.ByteLevel()
        self.tokenizer.add_special_tokens(["<eos>", *markers])
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "config.json").write_text(json.dumps({"eos_token_id": 0, "max_position_embeddings": 400}))
        (folder / "chat_template.jinja").write_text(template)
        self.folder, self.chat, self.opening, self.calls = folder, Chat(folder), opening, []

    def sample(self, prompts, sampling, on_tokens):
        self.calls.append(prompts)
        assert all(len(prompt.tokens) + sampling.max_tokens <= 400 for prompt in prompts)
        return [[self._complete(prompt, sampling.max_tokens)] * sampling.group_size for prompt in prompts]

    def _complete(self, prompt, most):
        text = "!" * most if "." in self.chat.decode(prompt.tokens) else self.opening + "." * most
        tokens = self.tokenizer.encode(text).ids[:most]
        tokens = tokens[: tokens.index(0) + 1] if 0 in tokens else tokens
        return Completion(tokens, [-1.0] * len(tokens), tokens[-1] == 0)

    def responses(self, *questions):
        settings = SearchSettings(max_tokens=400, window=400, thinking_tokens=200, group_size=4)
        writer, written = LocalWriter(SimpleNamespace(folder=self.folder), self.chat, settings), {}
        prompts = [writer.prompt(question, seed) for seed, question in enumerate(questions)]
        writer.write(self, prompts, ignore, lambda group, _, response: written.update({group: response}))
        return [written[group] for group in range(len(questions))]

    def forced(self, response):
        return self.chat.decode([token for token, own in zip(response.tokens, response.mask, strict=True) if not own])


def test_the_papers_budget():
    paper = SearchSettings.choose("erdos", {}, {"recipe": "paper"})
    thinking, whole = token_limits(paper, context=131_072, prompt=2000)
    assert (thinking, whole - thinking - 20) == (24_000, 6698)
    assert token_limits(paper, context=8192, prompt=500) == (6000, 7642)


@pytest.mark.parametrize(
    ("opening", "options", "ending"),
    [
        ("<think>", {}, "now.\n</think>\n\n"),
        ("", {"template": "{{ messages[0].content }}<think>"}, "now.\n</think>\n\n"),
        ("<|channel|>analysis<|message|>", {"markers": HARMONY}, "assistant<|channel|>final<|message|>"),
    ],
)
def test_thinking_is_ended_at_each_prompts_own_limit(tmp_path, opening, options, ending):
    model = Scripted(tmp_path, opening, **options)
    lengths = [9, 29, 149]
    for length, response in zip(lengths, model.responses(*("?" * length for length in lengths)), strict=True):
        assert model.forced(response).endswith(ending)
        assert (length + 1 + response.mask.index(False), length + 1 + len(response.tokens)) == (200, 350)
        assert set(response.answer.strip()) == {"!"} and len(response.logprobs) == len(response.tokens)
    assert len({prompt.seed for call in model.calls for prompt in call}) == 3 + 3 * 4


def test_an_answer_that_has_begun_goes_on_unforced(tmp_path):
    model = Scripted(tmp_path, "<think>hm</think>So")
    [response] = model.responses("?")
    assert model.forced(response) == "" and response.answer == "So" + "." * 192 + "!" * 150


def test_a_response_that_ends_is_complete(tmp_path):
    [response] = (model := Scripted(tmp_path, "<think>```a```</think>b<eos>")).responses("?")
    assert (response.answer, response.finished, len(model.calls)) == ("b", True, 1)
    assert Scripted(tmp_path, "<think>```a```<eos>").responses("?")[0].answer == ""


def test_a_model_that_does_not_think_has_one_phase(tmp_path):
    [response] = (model := Scripted(tmp_path, "", markers=[])).responses("?")
    assert (response.answer, len(model.calls)) == ("." * 348, 1)


def test_a_prompt_that_fills_the_budget_is_refused(tmp_path):
    with pytest.raises(InputError, match="has 200 tokens, which leaves no room"):
        Scripted(tmp_path, "").responses("?" * 199)
