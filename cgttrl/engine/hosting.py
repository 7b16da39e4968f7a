"""Sampling for orders that come and go. What goes wrong with one order is delivered to it alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from cgttrl.engine.sampling import CacheSize, Capacity, Decoding, Job, Scheduler
from cgttrl.errors import InputError
from cgttrl.runtime import Completion, Order

Deliver = Callable[[Order, list[list[Completion]] | BaseException], None]


class _Ordering(Protocol):
    @property
    def order(self) -> Order: ...


def sample_together[Client: _Ordering](
    start: Callable[[CacheSize, Mapping[int, Client]], Decoding],
    capacity: Capacity,
    take: Callable[[], Sequence[Client]],
    deliver: Deliver,
) -> None:
    scheduler = Scheduler(start, capacity)
    while (arrived := take()) or scheduler.jobs:
        jobs = [Job(client, capacity, client.order.prompts, client.order.sampling) for client in arrived]
        scheduler.jobs += jobs
        try:
            faults = {} if any(job.is_done for job in jobs) else _step(scheduler)
        except Exception as error:  # such as a lack of memory: the cache that they all share is now in doubt
            faults, scheduler = dict.fromkeys(scheduler.jobs, error), Scheduler(start, capacity)
        finished = faults | {job: job.completions() for job in scheduler.jobs if job.is_done and job not in faults}
        scheduler.jobs = [job for job in scheduler.jobs if job not in finished]
        for job, outcome in finished.items():
            deliver(job.client.order, outcome)


def _step[Client: _Ordering](scheduler: Scheduler[Client]) -> dict[Job[Client], BaseException]:
    """Returns what any listeners raised."""
    faults = {}
    for job, tokens in scheduler.step():
        try:
            job.client.order.on_tokens(tokens, job.ended)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            faults[job] = error
    return faults


def check_order(order: Order, vocabulary: int) -> None:
    """Refuse what would fail in the middle of a step, and so take other orders with it."""
    if min(order.sampling.group_size, order.sampling.max_tokens) < 1:
        raise InputError("group_size and max_tokens must each be at least 1.")
    if not all(len(p.tokens) and 0 <= min(p.tokens) <= max(p.tokens) < vocabulary for p in order.prompts):
        raise InputError(f"A prompt must hold at least one token, and only ids from 0 to {vocabulary - 1}.")
    if any(prompt.seed < 0 for prompt in order.prompts):
        raise InputError("A prompt's seed must not be negative.")
