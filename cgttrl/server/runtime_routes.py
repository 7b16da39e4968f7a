"""The runtime seam as HTTP routes. A request is checked on arrival, and carried out by the scheduler."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Header, Request, Response

from cgttrl.errors import InputError
from cgttrl.runtime import Embedder, Order, Runtime
from cgttrl.server.bodies import AccumulateBody, EmbedBody, LogprobsBody, SampleBody, StepBody
from cgttrl.server.identity import model_facts, model_name
from cgttrl.server.jobs import Job, ticks
from cgttrl.server.metrics import Metrics
from cgttrl.server.replies import JobStream
from cgttrl.server.served import Served
from cgttrl.server.sessions import Session, Sessions
from cgttrl.server.wire import Refusal, Reply, pack_state, to_json, unpack_state
from cgttrl.tensor_files import pack_tensors

Name = Annotated[str, Header(alias="Cgttrl-Session", pattern="^[0-9a-f]{64}$", description="The client's secret.")]
Changes = Annotated[int, Header(alias="Cgttrl-Changes", ge=0, description="Grows by one with each accumulate or step.")]

_LINES = "application/x-ndjson"
_BINARY = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}


def runtime_routes(served: Served, sessions: Sessions, metrics: Metrics) -> APIRouter:
    replies: dict[int | str, Any] = {200: {"description": "Lines of progress, then a result.", "content": {_LINES: {}}}}
    router = APIRouter(prefix="/v1", tags=["Runtime"], default_response_class=Response, responses=replies)
    scheduler, shape, runtime = sessions.scheduler, served.shape, served.runtime
    model = {"model": model_name(served.folder), "facts": model_facts(served.folder), "layer_shapes": shape.layers}

    def carry_out(session: Session, work: Callable[[Job], Any], *, samples: bool = False) -> Response:
        scheduler.submit(job := Job(session, work, samples))
        return JobStream(_lines(job), _LINES, lambda: scheduler.abandon(job))

    @router.get("/runtime")
    async def describe() -> Response:
        """The model, its layers, and what the runtime can do."""
        offer = {
            "description": runtime.description,
            "samples_apart": runtime.samples_apart,
            "embeds": isinstance(runtime, Embedder),
            "most_adapter_bytes": sessions.limits.adapter_bytes,
        }
        return Response(_result_line(Reply(model | offer)), media_type=_LINES)

    @router.put("/state", openapi_extra=_BINARY)
    async def put_state(request: Request, name: Name, changes: Changes) -> Response:
        """Open a session, or start it afresh, from an adapter and its optimiser as safetensors. No body: no adapter."""
        state = unpack_state(await request.body())
        shape.check_state(state, sessions.limits.adapter_bytes)
        session = sessions.open(name)
        return carry_out(session, lambda _: session.restore(changes, scheduler.host, state))

    @router.get("/state")
    async def get_state(name: Name, changes: Changes) -> Response:
        """The session's adapter and optimiser."""
        session = sessions.find(name)
        return carry_out(session, lambda _: Reply(arrays=pack_state(session.state(changes))))

    @router.delete("/state")
    async def delete_state(name: Name) -> Response:
        """End the session."""
        sessions.close(name)
        return Response(_result_line(Reply()), media_type=_LINES)

    @router.post("/sample")
    async def sample(body: SampleBody, name: Name, changes: Changes) -> Response:
        """A group of completions for each prompt. Progress is a list of [newest tokens, samples ended, all tokens]."""
        body.check(shape)
        session = sessions.find(name)

        def order(job: Job) -> Order:
            written = 0

            def on_tokens(tokens: Sequence[int], ended: int) -> None:
                nonlocal written
                job.heartbeat()
                written += len(tokens)
                metrics.sampled_tokens.inc(len(tokens))
                job.progress.append((tokens, ended, written))

            return Order(session.tenant(changes), body.to_prompts(), body.sampling, on_tokens)

        return carry_out(session, order, samples=True)

    @router.post("/logprobs")
    async def logprobs(body: LogprobsBody, name: Name, changes: Changes) -> Response:
        """Each completion's log-probabilities, token by token."""
        body.check(shape)
        session = sessions.find(name)
        return carry_out(session, lambda _: session.tenant(changes).logprobs(**dict(body)))

    @router.post("/accumulate")
    async def accumulate(body: AccumulateBody, name: Name, changes: Changes) -> Response:
        """Add a batch's gradient, and return the log-probabilities that it used."""
        body.check(shape)
        session, batch = sessions.find(name), body.batch.to_batch()

        def add(tenant: Runtime, job: Job) -> Reply:
            with np.errstate(all="ignore"):  # `step` skips a gradient that has overflowed
                rows = tenant.accumulate(batch, body.objective, job.heartbeat)
            metrics.trained_tokens.inc(batch.trained_tokens)
            return Reply(rows)

        return carry_out(session, lambda job: session.change(changes, lambda tenant: add(tenant, job)))

    @router.post("/step")
    async def step(body: StepBody, name: Name, changes: Changes) -> Response:
        """Apply the accumulated gradient, and return its norm."""
        body.check()
        session = sessions.find(name)

        def update(tenant: Runtime) -> Reply:
            metrics.updates.inc()
            return Reply(tenant.step(body.optimizer))

        return carry_out(session, lambda _: session.change(changes, update))

    @router.post("/embed")
    async def embed(body: EmbedBody, name: Name) -> Response:
        """A vector for each text, from the model without any adapter, as safetensors."""
        if not isinstance(embedder := runtime, Embedder):
            raise InputError(f"This runtime ({runtime.description}) cannot embed texts. Serve with the torch runtime.")
        body.check(shape)

        def vectors(job: Job) -> Reply:
            return Reply(arrays=pack_tensors({"vectors": embedder.embed(body.texts, job.heartbeat)}))

        return carry_out(sessions.find(name), vectors)

    return router


async def _lines(job: Job) -> AsyncIterator[bytes]:
    async for _ in ticks([job]):
        yield to_json({"progress": job.take_progress()}) + b"\n"
    if isinstance(outcome := job.outcome.result(), Refusal):
        yield to_json(outcome.body()) + b"\n"
        return
    reply = outcome if isinstance(outcome, Reply) else Reply(outcome)
    yield _result_line(reply)
    for start in range(0, len(reply.arrays), 2**20):
        yield reply.arrays[start : start + 2**20]


def _result_line(reply: Reply) -> bytes:
    return to_json({"result": reply.result, "bytes": len(reply.arrays)}) + b"\n"
