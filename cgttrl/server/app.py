"""The web application: the two APIs behind the gate, with health, metrics and a page that describes them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from cgttrl.network import is_loopback
from cgttrl.server import access
from cgttrl.server.api_page import api_page
from cgttrl.server.chat_routes import chat_routes
from cgttrl.server.gate import Gate, Key
from cgttrl.server.limits import Limits
from cgttrl.server.metrics import Metrics
from cgttrl.server.replies import json_reply, refusal_reply
from cgttrl.server.runtime_routes import runtime_routes
from cgttrl.server.scheduler import Scheduler
from cgttrl.server.served import Served
from cgttrl.server.sessions import Sessions
from cgttrl.server.wire import PROTOCOL, Refusal

_REFUSALS: dict[int | str, Any] = {"4XX": {"description": "A refusal, with its reason in `error.message`."}}


def make_app(served: Served, scheduler: Scheduler, key: Key, limits: Limits) -> FastAPI:
    sessions = Sessions(scheduler, limits)
    metrics = Metrics(clients=lambda: len(sessions), waiting=lambda: scheduler.waiting)

    async def free_idle_sessions() -> None:
        while True:
            await asyncio.sleep(1)
            sessions.free_idle()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(free_idle_sessions())
        yield
        task.cancel()

    app = FastAPI(
        title="cgttrl",
        version=version("cgttrl"),
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load scripts from another host
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={HTTPException: _refuse_by_status, RequestValidationError: _refuse_by_field},
    )
    app.add_middleware(Gate, key=key, limits=limits, metrics=metrics)
    needs_token = [Depends(HTTPBearer())]  # for the description; it is the gate that checks
    for router in (chat_routes(served, scheduler, metrics), runtime_routes(served, sessions, metrics)):
        app.include_router(router, dependencies=needs_token, responses=_REFUSALS)

    @app.get("/health", tags=["Server"], responses=_REFUSALS)
    async def health(request: Request, challenge: Annotated[str, Query(pattern="^[0-9a-f]{0,64}$")] = "") -> Response:
        """Answers once the model is loaded. Given a challenge, a server with the stored token proves that it has it."""
        facts = {"status": "ok", "cgttrl_protocol": PROTOCOL}
        if challenge and key.is_stored and is_loopback(request.scope["server"][0]):
            proof = access.proof(key.token, challenge, key.instance, *request.scope["server"])
            facts |= {"instance": key.instance, "proof": proof}
        return json_reply(facts)

    @app.get("/metrics", tags=["Server"], dependencies=needs_token, response_class=PlainTextResponse)
    async def prometheus_metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(api_page(app.openapi()))

    return app


async def _refuse_by_status(_: Request, error: HTTPException) -> Response:
    reply = refusal_reply(Refusal(error.status_code, error.detail))
    reply.headers.update(error.headers or {})
    return reply


async def _refuse_by_field(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    place = ".".join(str(part)[:80] for part in first["loc"][1:]) or "The body"
    unknown = first["type"] in ("extra_forbidden", "unexpected_keyword_argument")
    return refusal_reply(Refusal(400, f"{place} is not supported." if unknown else f"{place}: {first['msg']}."))
