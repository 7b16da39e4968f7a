"""One model, many threads. Calls take turns, and background work gives way to any call that waits."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, get_ident

from cgttrl.errors import InputError
from cgttrl.runtime import Heartbeat


class Turns:
    def __init__(self) -> None:
        self._changed = Condition()
        self._holder: int | None = None
        self.urgent = 0  # calls that wait, and that background work should make way for

    @contextmanager
    def take(self, heartbeat: Heartbeat, *, urgent: bool) -> Iterator[None]:
        """`heartbeat` may raise, to give up waiting."""
        with self._changed:
            if self._holder == get_ident():
                raise InputError("A listener cannot call the model that is calling it. Do that on another thread.")
            self.urgent += urgent
            try:
                while self._holder is not None or (self.urgent and not urgent):
                    heartbeat()
                    self._changed.wait(0.05)
            finally:
                self.urgent -= urgent
            self._holder = get_ident()
        try:
            yield
        finally:
            with self._changed:
                self._holder = None
                self._changed.notify_all()
