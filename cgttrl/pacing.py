"""Taking the loop's steps for as long as a budget allows, and telling how far the work has come."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from cgttrl.budget import Cost
from cgttrl.loop import Method, Step, steps
from cgttrl.runtime import Runtime

OnShare = Callable[[float, float | None], None]  # the share that is finished, and the seconds left if they are known


class _OutOfTime(Exception):
    """The budget ran out partway through a step."""


def steps_within(
    runtime: Runtime,
    method: Method,
    history: Sequence[Step],
    *,
    last_step: int,
    budget: Cost,
    spent: Callable[[], Cost],
    on_share: OnShare,
) -> Iterator[Step]:
    """The steps after `history`, up to `last_step`. `spent` is the whole run's cost, as the caller counts it.

    If these end early, the last one may have been abandoned, and the learner must be restored from the checkpoint.
    """
    taken, start, before = list(history), time.monotonic(), spent()
    so_far, deadline = before, start + budget.seconds - before.seconds

    def on_progress(share: float) -> None:
        now, done = time.monotonic(), len(taken) + share
        if now > deadline:
            raise _OutOfTime
        of_budget = Cost(before.seconds + now - start, so_far.tokens).share_of(budget)
        left = time_left(now - start, done - len(history), last_step - done)
        on_share(max(done / last_step, of_budget), left and min(left, deadline - now))

    loop = steps(runtime, method, history, on_progress)
    with suppress(_OutOfTime):
        while len(taken) < last_step:
            so_far = spent()
            if taken and all((so_far + step.cost).share_of(budget) > 1 for step in taken):
                return  # the next step would only be abandoned
            taken.append(next(loop))
            yield taken[-1]


def time_left(seconds: float, done: float, remaining: float) -> float | None:
    return seconds / done * remaining if done >= 0.25 else None
