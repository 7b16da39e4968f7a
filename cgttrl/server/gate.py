"""What every request passes before its body is read: the token, and the bounds on sizes and on open requests."""

import secrets
import time
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cgttrl.server import access
from cgttrl.server.jobs import as_refusal
from cgttrl.server.limits import MOST_CHAT_BYTES, MOST_JSON_BYTES, MOST_REQUESTS, Limits
from cgttrl.server.metrics import Metrics
from cgttrl.server.replies import refusal_reply
from cgttrl.server.wire import BUSY, Refusal

PUBLIC = ("/health", "/docs", "/openapi.json")


@dataclass(frozen=True)
class Key:
    token: str = field(repr=False)
    is_stored: bool  # and so too long to guess from a proof
    instance: str = field(default_factory=lambda: secrets.token_hex(16))

    def opens(self, authorization: str) -> bool:
        scheme, _, bearer = authorization.partition(" ")
        accepted = [self.token, access.pass_for(self.token, self.instance)]
        matches = [secrets.compare_digest(bearer.strip().encode(), secret.encode()) for secret in accepted]
        return scheme.lower() == "bearer" and any(matches)


@dataclass
class Gate:
    app: ASGIApp
    key: Key
    limits: Limits
    metrics: Metrics
    open_requests: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.monotonic(), None

        async def send_and_note(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._admit(scope, receive, send_and_note)
        except ClientDisconnect:
            return
        except Exception as error:  # or uvicorn would log its message
            refusal = as_refusal(error)
            if status is None:
                await refusal_reply(refusal)(scope, receive, send_and_note)
        route = scope["route"].name if "route" in scope else "none"
        self.metrics.requests.labels(route, status).observe(time.monotonic() - start)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        if path in PUBLIC:
            return await self.app(scope, receive, send)
        if not self.key.opens(headers.get("authorization", "")):
            raise Refusal(401, "The server's token is needed, as the header `Authorization: Bearer TOKEN`.")
        if self.open_requests >= MOST_REQUESTS:
            raise Refusal(BUSY, f"The server has {MOST_REQUESTS} open requests, which is its most. Try again soon.")
        most = {"/v1/state": self.limits.state_bytes, "/v1/chat/completions": MOST_CHAT_BYTES}.get(
            path, MOST_JSON_BYTES
        )
        promised, received = int(headers.get("content-length", 0)), 0

        async def receive_within_bound() -> Message:
            nonlocal received
            if promised <= most:
                message = await receive()
                received += len(message.get("body", b""))
                if received <= most:
                    return message
            raise HTTPException(413, f"A request to {path} may take at most {most:,} bytes.")

        self.open_requests += 1
        try:
            await self.app(scope, receive_within_bound, send)
        finally:
            self.open_requests -= 1
