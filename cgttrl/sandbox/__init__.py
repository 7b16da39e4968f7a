"""The one sandbox for code that a model or a corpus wrote. Everything here may be called from any thread."""

from cgttrl.sandbox.box import cancel_on
from cgttrl.sandbox.calls import Session, call, check_available, run
from cgttrl.sandbox.limits import Limits, Outcome

__all__ = ["Limits", "Outcome", "Session", "call", "cancel_on", "check_available", "run"]
