"""A pool of threads that nobody has to wait for."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

from cgttrl import sandbox


class DaemonThreads(Executor):
    """ThreadPoolExecutor joins its threads at exit, so Ctrl-C would wait for a candidate or request of many minutes."""

    def __init__(self, count: int) -> None:
        self.closed = Event()
        self._count, self._started = count, 0
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._calls.put((future, partial(function, *arguments, **named)))
        if self._started < self._count:
            self._started += 1
            Thread(target=self._work, daemon=True).start()
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Returns at once. No further call starts, and what the running ones have in a sandbox is killed."""
        self.closed.set()
        for _ in range(self._started):
            self._calls.put(None)

    def _work(self) -> None:
        sandbox.cancel_on(self.closed)
        for future, call in iter(self._calls.get, None):
            if self.closed.is_set():
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
