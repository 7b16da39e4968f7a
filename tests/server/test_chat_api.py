"""The official OpenAI client against a real server."""

import httpx2
import openai
import pytest

from cgttrl.chat import Chat
from cgttrl.errors import Cancelled
from cgttrl.runtime import Prompt, Sampling
from cgttrl.server.chatting import Choice
from server.serving import TOKEN

MESSAGES = [{"role": "system", "content": "ba do"}, {"role": "user", "content": "5 gu 7"}]
VARIED = {"n": 8, "seed": 5, "temperature": 1.0, "max_completion_tokens": 12}


@pytest.fixture
def client(server):
    with openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=TOKEN, http_client=httpx2.Client(trust_env=False)
    ) as client:
        yield client


@pytest.fixture
def chat(client):
    return lambda **options: client.chat.completions.create(**{"model": "any", "messages": MESSAGES} | options)


def texts(completion):
    return [choice.message.content for choice in completion.choices]


def test_a_greedy_reply_is_the_models_own(client, chat, local, tiny_model):
    own = Chat(tiny_model())
    greedy = Sampling(group_size=1, max_tokens=9, temperature=0.0, end_ids=own.end_ids)
    [[wanted]] = local.sample([Prompt(prompt := own.encode(MESSAGES))], greedy)
    parts = [
        {"role": "developer", "content": "ba do"},
        {"role": "user", "content": [{"type": "text", "text": "5 gu 7"}]},
    ]
    reply = chat(messages=parts, temperature=0, max_tokens=9, top_p=0.9, frequency_penalty=0, user="ann", tools=None)
    assert texts(reply) == [own.decode(wanted.tokens)] != [""]
    assert reply.choices[0].finish_reason == ("stop" if wanted.finished else "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), len(wanted.tokens))
    assert [model.id for model in client.models.list()] == [client.models.retrieve(reply.model).id]


def test_choices_differ_follow_the_seed_and_stream_to_the_same_text(chat):
    whole = chat(**VARIED)
    assert len(set(texts(whole))) > 4 and {choice.finish_reason for choice in whole.choices} == {"stop", "length"}
    assert texts(chat(**VARIED | {"seed": -5})) != texts(whole)
    *chunks, last = chat(**VARIED, stream=True, stream_options={"include_usage": True})
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert (own[0].delta.role, own[-1].finish_reason) == ("assistant", choice.finish_reason)
    assert last.usage == whole.usage and not last.choices


def test_a_stop_string_ends_its_own_choice_and_is_left_out(chat):
    free = chat(**VARIED)
    longest = max(texts(free), key=len)
    stop = longest[4:9]  # from inside one token to inside another
    stopped = chat(**VARIED, stop=["never", stop])
    assert texts(stopped) == [text.partition(stop)[0] for text in texts(free)]
    assert stopped.choices[texts(free).index(longest)].finish_reason == "stop"
    assert stopped.usage.completion_tokens < free.usage.completion_tokens


def test_what_may_begin_a_stop_string_is_held_back(tiny_model):
    one, two, three = 12, 13, 14
    choice = Choice(Chat(tiny_model()), ["2 3"])
    for token, shown in [(one, "1"), (two, " "), (two, "2 ")]:
        choice.add(token)
        assert choice.take_text(ended=False) == shown
    assert choice.take_text(ended=True) == "2"
    with pytest.raises(Cancelled):
        choice.add(three)
    assert choice.take_text(ended=True) == ""


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"top_p": 0.5}, "top_p"),
        ({"logprobs": True}, "logprobs"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"extra_body": {"top_k": 3}}, "top_k"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}, "should be 'text'"),
        ({"messages": [{"role": "assistant", "content": "1"}]}, "continuing"),
        ({"max_tokens": 1024}, "context of 1,024"),
        ({"n": 129}, "n: "),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(options, named, chat):
    with pytest.raises(openai.BadRequestError, match=named):
        chat(**options)
