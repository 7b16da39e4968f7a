"""The OpenAI-compatible routes. Each choice is an order of its own, so that a stop string ends it alone."""

import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from cgttrl.runtime import Order, Prompt, Sampling
from cgttrl.server.chat_body import MOST_CHOICES, ChatBody
from cgttrl.server.chatting import Choice, chat_prompt
from cgttrl.server.jobs import Client, Job, ticks
from cgttrl.server.limits import LEAST_TEMPERATURE
from cgttrl.server.metrics import Metrics
from cgttrl.server.replies import JobStream, json_reply
from cgttrl.server.scheduler import Scheduler
from cgttrl.server.served import Served
from cgttrl.server.wire import Refusal, to_json


def chat_routes(served: Served, scheduler: Scheduler, metrics: Metrics) -> APIRouter:
    router, chats = APIRouter(prefix="/v1", tags=["OpenAI-compatible"]), Client(most_jobs=2 * MOST_CHOICES)
    card = {"id": served.name, "object": "model", "created": int(time.time()), "owned_by": "cgttrl"}
    tenant = scheduler.host.tenant()
    tenant.set_adapter(served.adapter)

    def order(choice: Choice, prompt: Prompt, sampling: Sampling, job: Job) -> Order:
        def on_tokens(tokens: Sequence[int], _: int) -> None:
            job.heartbeat()
            metrics.sampled_tokens.inc(len(tokens))
            for token in tokens:
                choice.add(token)

        return Order(tenant, [prompt], sampling, on_tokens)

    @router.get("/models")
    async def models() -> Response:
        """The one model."""
        return json_reply({"object": "list", "data": [card]})

    @router.get("/models/{name:path}")
    async def model(name: str) -> Response:
        """The same, by its name."""
        if name != served.name:
            raise Refusal(404, f"The server's one model is named {served.name}.")
        return json_reply(card)

    @router.post("/chat/completions")
    async def chat_completions(body: ChatBody, request: Request) -> Response:
        """The assistant's next turn, whole or as server-sent events."""
        count = body.n or 1
        usual = served.prompter.sampling(count).temperature if served.prompter else 1.0
        temperature = usual if body.temperature is None else body.temperature
        temperature = temperature if temperature >= LEAST_TEMPERATURE else 0.0
        body.check(temperature)
        messages, asked = [turn.to_message() for turn in body.messages], body.max_completion_tokens or body.max_tokens
        tokens, max_tokens = await run_in_threadpool(chat_prompt, served, messages, asked)
        served.shape.check_tokens("The prompt", [tokens])  # a tokenizer may know more tokens than its model
        sampling = Sampling(group_size=1, max_tokens=max_tokens, temperature=temperature, end_ids=served.chat.end_ids)
        seed = secrets.randbits(64) if body.seed is None else body.seed % 2**64
        choices = [Choice(served.chat, body.stops) for _ in range(count)]
        jobs = [
            Job(chats, partial(order, choice, Prompt(tokens, seed + (index << 64)), sampling), samples=True)
            for index, choice in enumerate(choices)
        ]
        scheduler.submit(*jobs)
        answer, abandon = _Answer(served.name, len(tokens), choices, jobs), partial(scheduler.abandon, *jobs)
        if body.stream:
            with_usage = bool(body.stream_options and body.stream_options.include_usage)
            return JobStream(answer.events(with_usage), "text/event-stream", abandon)
        return json_reply(await answer.whole(request, abandon))

    return router


@dataclass(frozen=True)
class _Answer:
    model: str
    prompt_tokens: int
    choices: Sequence[Choice]
    jobs: Sequence[Job]

    async def whole(self, request: Request, abandon: Callable[[], None]) -> dict[str, Any]:
        try:
            async for _ in ticks(self.jobs):
                if await request.is_disconnected():
                    raise ClientDisconnect
        finally:
            abandon()
        choices = [
            self._entry(i, self._finish_reason(i), message={"role": "assistant", "content": c.take_text(ended=True)})
            for i, c in enumerate(self.choices)
        ]
        return self._heading("chat.completion") | {"choices": choices, "usage": self._usage()}

    async def events(self, with_usage: bool) -> AsyncIterator[bytes]:
        heading, running = self._heading("chat.completion.chunk"), dict(enumerate(self.choices))

        def chunk(index: int, finish_reason: str | None = None, **delta: str) -> bytes:
            return _event(heading | {"choices": [self._entry(index, finish_reason, delta=delta)]})

        yield b"".join(chunk(index, role="assistant", content="") for index in running)
        try:
            async for _ in ticks(self.jobs):
                for index, choice in list(running.items()):
                    if text := choice.take_text(ended=(ended := self.jobs[index].outcome.done())):
                        yield chunk(index, content=text)
                    if ended:
                        yield chunk(index, self._finish_reason(index))
                        del running[index]
        except Refusal as refusal:
            yield _event(refusal.body())
            return
        if with_usage:
            yield _event(heading | {"choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _finish_reason(self, index: int) -> str:
        reason, outcome = self.choices[index].finish_reason, self.jobs[index].outcome.result()
        if isinstance(outcome, Refusal) and reason != "stop":  # a stop string abandons its order
            raise outcome
        return reason

    def _heading(self, kind: str) -> dict[str, Any]:
        name = f"chatcmpl-{secrets.token_hex(12)}"
        return {"id": name, "object": kind, "created": int(time.time()), "model": self.model}

    def _entry(self, index: int, finish_reason: str | None, **text: dict[str, str]) -> dict[str, Any]:
        return {"index": index, **text, "logprobs": None, "finish_reason": finish_reason}

    def _usage(self) -> dict[str, int]:
        read, written = self.prompt_tokens, sum(choice.tokens for choice in self.choices)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _event(value: dict[str, Any]) -> bytes:
    return b"data: " + to_json(value) + b"\n\n"
