"""Scoring candidates on the Ray cluster that a user names."""

from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from cgttrl.cluster.connection import connected


@contextmanager
def executor(address: str) -> Iterator[Executor]:
    """Leaving it cancels the calls that have not finished."""
    with connected(address):
        pool = _RayExecutor()
        try:
            yield pool
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


class _RayExecutor(Executor):
    """Each call is a Ray task that takes one CPU. Ray repeats it if its process or machine dies."""

    def __init__(self) -> None:
        import ray

        self._task, self._cancel = ray.remote(num_cpus=1)(_call), partial(ray.cancel, force=True)
        self._unfinished: dict[Future[Any], Any] = {}

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        task = self._task.remote(partial(function, *arguments, **named))
        future = task.future()
        self._unfinished[future] = task
        future.add_done_callback(self._finished)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        unfinished = list(self._unfinished)
        if cancel_futures:
            for future in unfinished:
                future.cancel()
        if wait:
            futures.wait(unfinished)

    def _finished(self, future: Future[Any]) -> None:
        task = self._unfinished.pop(future)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # wakes those who wait for it
            self._cancel(task)


def _call(function: Callable[[], Any]) -> Any:
    return function()
