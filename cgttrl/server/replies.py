"""The two kinds of response: JSON, and a stream whose jobs end when it does."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from cgttrl.server.wire import BUSY, Refusal, to_json

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, BUSY: {"Retry-After": "1"}}


def json_reply(value: Any, status: int = 200) -> Response:
    return Response(to_json(value), status, _HEADERS.get(status), "application/json")


def refusal_reply(refusal: Refusal) -> Response:
    return json_reply(refusal.body(), refusal.status)


class JobStream(StreamingResponse):
    def __init__(self, content: AsyncIterator[bytes], media_type: str, abandon: Callable[[], None]) -> None:
        super().__init__(content, 200, {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}, media_type)
        self._abandon = abandon

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._abandon()
