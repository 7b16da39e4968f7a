"""How a caller watches and stops a run of any method, and how the run then ends."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Event
from typing import Literal

from cgttrl.budget import Cost
from cgttrl.errors import Cancelled, InputError
from cgttrl.loop import Step
from cgttrl.settings import MOST_EPOCHS, check_whole_number

CutShort = Literal["cancelled", "interrupted"]


@dataclass(frozen=True, kw_only=True)
class Controls[Told]:
    """Where a caller wants the work to stop, and what it wants to be told. None of it shapes a step."""

    epochs: int | None = None  # None: the recipe's, or as far as the run has already gone
    steps: int | None = None  # in place of epochs
    budget: Cost  # for the whole run, with its work before a resume
    on_step: Callable[[Step], None]
    on_progress: Callable[[Told], None]
    cancel: Event

    def __post_init__(self) -> None:
        for name, value, most in (("epochs", self.epochs, MOST_EPOCHS), ("steps", self.steps, 10**9)):
            if value is not None:
                check_whole_number(name, value, 1, most)
        if self.epochs and self.steps:
            raise InputError("epochs and steps both say where to stop. Give one of them.")

    def tell(self, progress: Told) -> None:
        if self.cancel.is_set():
            raise Cancelled
        self.on_progress(progress)


def always_concluding[Status, Result](
    work: Callable[[], Status], conclude: Callable[[Status | CutShort], Result]
) -> Result:
    """However the work ends, its results are written. An error is then raised again."""
    status: Status | CutShort
    try:
        status = work()
    except Cancelled:
        status = "cancelled"
    except BaseException:  # Ctrl-C, a full disk, a server that is gone, or an error in a listener
        conclude("interrupted")
        raise
    return conclude(status)
