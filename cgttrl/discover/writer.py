"""What writes candidates, and how a model on a runtime does so within a budget for thinking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from cgttrl.chat import THINKERS, Chat, load_tokenizer
from cgttrl.discover.settings import SearchSettings
from cgttrl.errors import InputError
from cgttrl.model_files import ModelFiles
from cgttrl.runtime import Completion, OnTokens, Prompt, Runtime, Sampling, derive_seed

_SPARE_TOKENS = 50  # of the window
_TIME_IS_UP = "\n\nI have no more room to think, so I will give my final answer now.\n"


@dataclass(frozen=True)
class Response(Completion):
    answer: str  # its text, without the thinking
    mask: Sequence[bool] | None = None  # False for the tokens that were forced; None if none were


OnResponse = Callable[[int, int, Response], None]  # told its group and its place in that


class Writer(Protocol):
    def prompt(self, text: str, seed: int) -> Prompt: ...

    def write(self, runtime: Runtime, prompts: Sequence[Prompt], on_tokens: OnTokens, on_response: OnResponse) -> None:
        """Hand over a group of responses for each prompt, as early as can be, and from the calling thread."""


def token_limits(settings: SearchSettings, context: int, prompt: int) -> tuple[int, int]:
    """How many tokens may follow a prompt of this length: of thinking, and in all."""
    window, share = min(settings.window, context), settings.thinking_tokens / settings.window
    whole = min(settings.max_tokens, window - _SPARE_TOKENS - prompt)
    return min(round(window * share) - prompt, max(round(settings.max_tokens * share), 1), whole), whole


class LocalWriter:
    def __init__(self, files: ModelFiles, chat: Chat, settings: SearchSettings) -> None:
        self.chat, self.settings = chat, settings
        tokenizer = load_tokenizer(files.folder)
        known = [marks for token, marks in THINKERS.items() if tokenizer.token_to_id(token) is not None]
        self._closing, opening = known[0] if known else THINKERS["</think>"]
        self._thinks = bool(known) or chat.opens_thinking
        self._forced = tokenizer.encode(_TIME_IS_UP + opening, add_special_tokens=False).ids

    def prompt(self, text: str, seed: int) -> Prompt:
        prompt = Prompt(self.chat.encode([{"role": "user", "content": text}]), seed)
        if self._limits(prompt)[0] < 1:
            raise InputError(
                f"A prompt has {len(prompt.tokens):,} tokens, which leaves no room for a response. Shorten the "
                "description or the starting state, raise thinking_tokens and window, or choose a model that reads "
                f"more than {self.chat.context_length:,} tokens."
            )
        return prompt

    def write(self, runtime: Runtime, prompts: Sequence[Prompt], on_tokens: OnTokens, on_response: OnResponse) -> None:
        for first in range(0, len(prompts), self.settings.groups_at_once):
            wave = dict(list(enumerate(prompts))[first : first + self.settings.groups_at_once])
            self._write_wave(runtime, wave, on_tokens, on_response)

    def _write_wave(
        self, runtime: Runtime, prompts: dict[int, Prompt], on_tokens: OnTokens, on_response: OnResponse
    ) -> None:
        asked = [(prompt, self._limits(prompt)[0]) for prompt in prompts.values()]
        groups = self._sample(runtime, asked, self.settings.group_size, on_tokens)
        unfinished, going_on = [], []
        for (index, prompt), group in zip(prompts.items(), groups, strict=True):
            for place, start in enumerate(group):
                forced = self._forced if self._is_thinking(self.chat.decode(start.tokens)) else []
                room = self._limits(prompt)[1] - len(start.tokens) - len(forced)
                if start.finished or room < 1:
                    on_response(index, place, self._response(start))
                else:
                    seed = derive_seed(prompt.seed, place)
                    unfinished.append((index, place, start, forced))
                    going_on.append((Prompt([*prompt.tokens, *start.tokens, *forced], seed), room))
        endings = self._sample(runtime, going_on, 1, on_tokens)
        for (index, place, start, forced), [ending] in zip(unfinished, endings, strict=True):
            logprobs = [*start.logprobs, *[0.0] * len(forced), *ending.logprobs]
            whole = Completion([*start.tokens, *forced, *ending.tokens], logprobs, ending.finished)
            mask = [True] * len(start.tokens) + [False] * len(forced) + [True] * len(ending.tokens)
            on_response(index, place, replace(self._response(whole), mask=mask))

    def _limits(self, prompt: Prompt) -> tuple[int, int]:
        thinking, whole = token_limits(self.settings, self.chat.context_length, len(prompt.tokens))
        return (thinking if self._thinks else whole), whole

    def _sample(
        self, runtime: Runtime, asked: Sequence[tuple[Prompt, int]], group_size: int, on_tokens: OnTokens
    ) -> list[list[Completion]]:
        """Each prompt has its own limit, and a runtime takes one. Those that fit beside the highest share it."""
        waiting, groups = dict(enumerate(asked)), {}
        while waiting:
            most = max(limit for _, limit in waiting.values())
            fitting = [i for i, (p, _) in waiting.items() if len(p.tokens) + most <= self.chat.context_length]
            sampling = Sampling(
                group_size=group_size, max_tokens=most, temperature=self.settings.temperature, end_ids=self.chat.end_ids
            )
            sampled = runtime.sample([waiting[index][0] for index in fitting], sampling, on_tokens)
            for index, group in zip(fitting, sampled, strict=True):
                _, limit = waiting.pop(index)
                groups[index] = [_cut(completion, limit) for completion in group]
        return [groups[index] for index in range(len(asked))]

    def _is_thinking(self, text: str) -> bool:
        return self._closing not in text and (self.chat.opens_thinking or "<think>" in text or "<|channel|>" in text)

    def _response(self, completion: Completion) -> Response:
        text = self.chat.decode(completion.tokens)
        answer = "" if self._is_thinking(text) else text.rpartition(self._closing)[2]
        return Response(completion.tokens, completion.logprobs, completion.finished, answer)


def _cut(completion: Completion, limit: int) -> Completion:
    if len(completion.tokens) <= limit:
        return completion
    return Completion(completion.tokens[:limit], completion.logprobs[:limit], finished=False)
