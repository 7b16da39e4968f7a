"""A piece of work for the model, as it passes between the thread that serves HTTP and the one that computes."""

import asyncio
import logging
import time
import traceback
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from cgttrl.errors import Cancelled, InputError
from cgttrl.server.wire import Refusal

_TICK = 0.1  # seconds. Progress leaves in bundles, as waking for every token would slow the decoding.


@dataclass(eq=False, kw_only=True)
class Client:
    most_jobs: int
    jobs: int = 0  # waiting or running
    last_active: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Job:
    client: Client
    work: Callable[["Job"], Any]  # returns the result; or, if it `samples`, the Order whose groups are the result
    samples: bool = False
    abandoned: bool = False
    progress: deque[Any] = field(default_factory=deque)
    outcome: Future[Any] = field(default_factory=Future)  # a result, or a Refusal

    def heartbeat(self) -> None:
        if self.abandoned:
            raise Cancelled

    def take_progress(self) -> list[Any]:
        return [self.progress.popleft() for _ in range(len(self.progress))]


async def ticks(jobs: Sequence[Job]) -> AsyncIterator[None]:
    """Now and then while the jobs last, and once more after all have ended."""
    pending = {asyncio.wrap_future(job.outcome) for job in jobs}
    while pending:
        _, pending = await asyncio.wait(pending, timeout=_TICK)
        yield


def as_refusal(error: Exception) -> Refusal:
    """A fault of the server's own is logged, but without its message, which might quote a prompt."""
    if isinstance(error, Refusal):
        return Refusal(error.status, str(error))  # without the traceback, which holds the work's memory
    if isinstance(error, InputError | Cancelled):
        return Refusal(400, str(error) or "The request was abandoned.")
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger("cgttrl.server").error("A request failed with %s:\n%s", type(error).__name__, frames)
    return Refusal(500, f"{type(error).__name__}: {error}")
