"""From a chat's messages to its prompt, and from sampled tokens to the text of one choice."""

from collections import deque
from collections.abc import Sequence

from jinja2 import TemplateError

from cgttrl.chat import Chat, Message
from cgttrl.data import Example, Question
from cgttrl.errors import Cancelled, InputError
from cgttrl.prompts import Prompter, conversation, instruction
from cgttrl.server.served import Served


def chat_prompt(served: Served, messages: Sequence[Message], max_tokens: int | None) -> tuple[list[int], int]:
    """The prompt, and the most tokens that may follow it."""
    chat, prompter = served.chat, served.prompter if messages[-1]["role"] == "user" else None
    tokens = _encode(chat, _as_trained(prompter, messages, []) if prompter else messages)
    if len(tokens) + (max_tokens or 1) > chat.context_length:
        raise InputError(
            f"The messages take {len(tokens):,} tokens, and with {max_tokens or 1:,} for the reply they exceed the "
            f"model's context of {chat.context_length:,}. Shorten them, or lower max_tokens."
        )
    usual = prompter.settings.max_tokens if prompter else chat.default_max_tokens
    max_tokens = max_tokens or min(usual, chat.context_length - len(tokens))
    if prompter:
        examples = prompter.examples(Question("chat", messages[-1]["content"]), prompter.settings.examples)
        for count in range(len(examples), 0, -1):  # the least similar go first
            guided = _encode(chat, _as_trained(prompter, messages, examples[:count]))
            if len(guided) + max_tokens <= chat.context_length:
                return guided, max_tokens
    return tokens, max_tokens


def _as_trained(prompter: Prompter, messages: Sequence[Message], examples: Sequence[Example]) -> list[Message]:
    """The last message as the run asks a question. The examples come after the system's messages, before the rest."""
    *worked, question = conversation(messages[-1]["content"], examples, instruction(prompter.settings))
    first = next(index for index, message in enumerate(messages) if message["role"] != "system")
    return [*messages[:first], *worked, *messages[first:-1], question]


def _encode(chat: Chat, messages: Sequence[Message]) -> list[int]:
    try:
        tokens = chat.encode(messages)
    except TemplateError as error:
        raise InputError(f"The model's chat template refuses these messages: {error}") from error
    if not tokens:
        raise InputError("The model's chat template makes nothing of these messages.")
    return tokens


class Choice:
    """One reply in the making. Text that may be the start of a stop string is held back until that is known."""

    def __init__(self, chat: Chat, stops: Sequence[str]) -> None:
        self._decode_next, self._end_ids, self._stops = chat.streaming_decoder(), chat.end_ids, stops
        self._held, self._ready = "", deque[str]()
        self.tokens, self.finish_reason = 0, "length"

    def add(self, token: int) -> None:
        """Raises Cancelled at a stop string."""
        self.tokens += 1
        text = self._held + self._decode_next(token)
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self._held, self.finish_reason = text[: min(found)], "stop"
            raise Cancelled
        if token in self._end_ids:
            self.finish_reason = "stop"
        sure = next((i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in self._stops)), len(text))
        self._ready.append(text[:sure])
        self._held = text[sure:]

    def take_text(self, *, ended: bool) -> str:
        """What is new. Until the sampling has `ended`, another thread may be adding to it."""
        pieces = [self._ready.popleft() for _ in range(len(self._ready))]
        return "".join(pieces) + (self._held if ended else "")
