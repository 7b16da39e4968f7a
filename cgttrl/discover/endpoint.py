"""Any OpenAI-compatible server as a frozen sampler. It gives text alone, so it can search but not learn."""

import os
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass
from threading import Event
from typing import Any

import httpx2

from cgttrl.discover.settings import SearchSettings
from cgttrl.discover.threads import DaemonThreads
from cgttrl.discover.writer import OnResponse, Response
from cgttrl.errors import InputError
from cgttrl.network import open_client
from cgttrl.runtime import OnTokens, Prompt, Runtime
from cgttrl.settings import check_whole_number

KEY_VARIABLE = "CGTTRL_ENDPOINT_KEY"  # not OPENAI_API_KEY, which would go to whatever server is named

_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)  # seconds before each retry
_LONGEST_PAUSE = 60.0  # that a server may ask for
_TIMEOUT = httpx2.Timeout(1800.0, connect=10.0)


@dataclass(frozen=True)
class Endpoint:
    url: str  # such as http://localhost:8080/v1
    model: str
    requests: int = 8  # at once

    description = "an OpenAI-compatible endpoint"
    samples_apart = False  # all that the loop asks of a runtime that never learns

    def __post_init__(self) -> None:
        check_whole_number("requests", self.requests, 1, 1024)
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.userinfo or url.query:
            raise InputError(f"The endpoint's URL may hold no password or query. Put a key in {KEY_VARIABLE}.")
        if url.scheme not in ("http", "https") or not url.host:
            raise InputError(f"The endpoint is {self.url!r}; it must be a URL such as http://localhost:8080/v1.")


@dataclass(frozen=True)
class _Question(Prompt):
    text: str = ""


class EndpointWriter:
    def __init__(self, endpoint: Endpoint, settings: SearchSettings) -> None:
        if settings.training != "none":
            raise InputError(f"training is {settings.training!r}, but an endpoint cannot learn. Leave it out.")
        self.endpoint, self.settings = endpoint, settings
        self._url = f"{endpoint.url.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        self.client = open_client(
            httpx2.URL(self._url),
            KEY_VARIABLE if self._key else None,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=_TIMEOUT,
            limits=httpx2.Limits(max_connections=endpoint.requests),
        )

    def prompt(self, text: str, seed: int) -> Prompt:
        return _Question([], seed, text)

    def write(self, runtime: Runtime, prompts: Sequence[Prompt], on_tokens: OnTokens, on_response: OnResponse) -> None:
        """One request a sample, since many servers ignore `n`."""
        with DaemonThreads(self.endpoint.requests) as threads:
            pending = {
                threads.submit(self._ask, self._body(prompt, index), threads.closed): (group, index)
                for group, prompt in enumerate(prompts)
                for index in range(self.settings.group_size)
            }
            while pending:
                for future in wait(pending, timeout=0.1, return_when=FIRST_COMPLETED).done:
                    on_response(*pending.pop(future), future.result())
                on_tokens([], 0)

    def _body(self, prompt: Prompt, index: int) -> dict[str, Any]:
        assert isinstance(prompt, _Question)
        return {
            "model": self.endpoint.model,
            "messages": [{"role": "user", "content": prompt.text.encode(errors="replace").decode()}],
            "max_tokens": self.settings.max_tokens,
            "temperature": self.settings.temperature,
            "seed": (prompt.seed + index) % 2**31,
        }

    def _ask(self, body: dict[str, Any], abandoned: Event) -> Response:
        for pause in (*_PAUSES, None):
            asked_pause = 0.0
            try:
                reply = self.client.post(self._url, json=body)
            except httpx2.RequestError as error:
                problem = str(error) or type(error).__name__
            else:
                if reply.is_success:
                    return self._read(reply)
                problem = f"status {reply.status_code}, {self._quote(reply)}"
                if reply.status_code < 500 and reply.status_code not in (408, 429):
                    raise InputError(
                        f"{self._url} refused a request ({problem}). Check the URL, the model's name, max_tokens, "
                        f"and the key in {KEY_VARIABLE}."
                    )
                after = reply.headers.get("retry-after", "")
                asked_pause = min(float(after), _LONGEST_PAUSE) if after.isdecimal() else 0.0
            if pause is None or abandoned.wait(max(pause, asked_pause)):
                break
        raise ConnectionError(
            f"{self._url} failed {len(_PAUSES) + 1} times in a row ({problem}). The same command resumes the run."
        )

    def _read(self, reply: httpx2.Response) -> Response:
        try:
            body = reply.json()
            choice = body["choices"][0]
            _, _, text = (choice["message"].get("content") or "").rpartition("</think>")
            count = int((body.get("usage") or {}).get("completion_tokens") or len(text) // 4)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{self._url} sent no chat completion ({self._quote(reply)}). Check the URL.") from None
        # The loop wants token ids to count and their odds to average. A server gives only the count.
        tokens = range(min(max(count, 1), self.settings.max_tokens))
        return Response(tokens, [0.0], choice.get("finish_reason") != "length", "" if "<think>" in text else text)

    def _quote(self, reply: httpx2.Response) -> str:
        return repr((reply.text.replace(self._key, "...") if self._key else reply.text)[:300])
