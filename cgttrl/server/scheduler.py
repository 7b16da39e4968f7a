"""The one thread that uses the model. It alternates between sampling for all clients at once, and their other work.

Both kinds of spell end after a bounded amount of work if the other kind waits, so no client can starve another.
"""

import time
from collections import deque
from collections.abc import Sequence
from threading import Condition, Event
from typing import Any

from cgttrl.runtime import Host, Order
from cgttrl.server.jobs import Client, Job, as_refusal
from cgttrl.server.wire import BUSY, Refusal

_LINGER = 0.1  # seconds. An update is many calls, and each would otherwise wait out a whole spell of sampling.
_SHORTEST_SPELL = 1.0


class Scheduler:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._changed = Condition()
        self._to_sample: deque[Job] = deque()
        self._to_run: deque[Job] = deque()

    @property
    def waiting(self) -> int:
        return len(self._to_sample) + len(self._to_run)

    def submit(self, *jobs: Job) -> None:
        """All of one client's jobs, or none."""
        with self._changed:
            if (client := jobs[0].client).jobs + len(jobs) > client.most_jobs:
                raise Refusal(BUSY, f"{client.jobs} calls like this one are under way, of {client.most_jobs} at most.")
            client.jobs += len(jobs)
            for job in jobs:
                self._queue_of(job).append(job)
            self._changed.notify()

    def abandon(self, *jobs: Job) -> None:
        """A waiting job never starts, and a running one stops at its next heartbeat."""
        with self._changed:
            for job in jobs:
                job.abandoned = True
                if job in self._queue_of(job):
                    self._queue_of(job).remove(job)
                    self._finish(job, None)

    def run(self, stop: Event) -> None:
        sampling_seconds = 0.0
        while not stop.is_set():
            with self._changed:
                self._changed.wait_for(lambda: self.waiting, 1.0)
            self._run_jobs(until=time.monotonic() + max(sampling_seconds, _SHORTEST_SPELL))
            if self._to_sample:
                start = time.monotonic()
                self._sample()
                sampling_seconds = time.monotonic() - start

    def _run_jobs(self, until: float) -> None:
        served: Client | None = None
        while job := self._next_to_run(served):
            served = job.client
            self._finish(job, _attempt(job))
            if time.monotonic() > until:
                return

    def _next_to_run(self, served: Client | None) -> Job | None:
        with self._changed:
            if served and self._to_sample:
                self._changed.wait_for(lambda: self._to_run or served.jobs, _LINGER)
            return self._to_run.popleft() if self._to_run else None

    def _sample(self) -> None:
        running: dict[int, tuple[Order, Job]] = {}  # by the order's id
        elders: set[Job] | None = None  # those that were running when other work began to wait

        def take() -> Sequence[Order]:
            nonlocal elders
            if elders is not None and all(job.outcome.done() for job in elders):
                return []
            with self._changed:
                jobs = [self._to_sample.popleft() for _ in range(len(self._to_sample))]
            orders = []
            for job in jobs:
                if isinstance(order := _attempt(job), Order):
                    running[id(order)] = order, job
                    orders.append(order)
                else:
                    self._finish(job, order)
            if elders is None and self._to_run:
                elders = {job for _, job in running.values()}
            return orders

        def deliver(order: Order, outcome: Any) -> None:
            if isinstance(outcome, KeyboardInterrupt | SystemExit):
                raise outcome
            _, job = running.pop(id(order))
            self._finish(job, as_refusal(outcome) if isinstance(outcome, Exception) else outcome)

        try:
            self.host.sample_together(take, deliver)
        except Exception as error:
            refusal = as_refusal(error)
            for _, job in running.values():
                self._finish(job, refusal)

    def _finish(self, job: Job, outcome: Any) -> None:
        with self._changed:
            job.client.last_active = time.monotonic()
            job.client.jobs -= 1
        job.outcome.set_result(outcome)

    def _queue_of(self, job: Job) -> deque[Job]:
        return self._to_sample if job.samples else self._to_run


def _attempt(job: Job) -> Any:
    try:
        return job.work(job)
    except Exception as error:
        return as_refusal(error)
