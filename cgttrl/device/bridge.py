"""The Python end of the Kotlin API. Only strings and numbers cross, so Chaquopy and JPype can both carry it."""

import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from cgttrl.device.assistant import Assistant, Closed
from cgttrl.device.bundle import BundleError
from cgttrl.errors import Cancelled, InputError

# The first that fits names the Kotlin exception.
_FAILURES = {BundleError: "bundle", InputError: "input", UnicodeError: "input", Cancelled: "cancelled"}
_FAILURES |= {Closed: "closed", OSError: "storage"}


class Call(Protocol):
    """Kotlin's class of this name."""

    def getOperation(self) -> str: ...
    def getArguments(self) -> list[str]: ...
    def isCancelled(self) -> bool: ...
    def text(self, piece: str) -> None: ...
    def progress(self, stage: str, share: float) -> None: ...
    def put(self, name: str, value: str) -> None: ...
    def fail(self, kind: str, message: str) -> None: ...


class Bridge:
    """One for each Kotlin `Cgttrl`. Its first call is `open`."""

    _assistant: Assistant | None = None

    def handle(self, call: Call) -> None:
        try:
            result = self._perform(call, str(call.getOperation()), [str(value) for value in call.getArguments()])
        except Exception as error:
            kind = next((kind for cause, kind in _FAILURES.items() if isinstance(error, cause)), None)
            call.fail(kind or "python", str(error) if kind else traceback.format_exc())
        else:
            for name, value in (asdict(result) if result else {}).items():
                if value is not None:
                    call.put(name, str(value))

    def _perform(self, call: Call, operation: str, arguments: list[str]) -> Any:
        if operation == "open":
            self._assistant = Assistant(*map(Path, arguments))
            return None
        if operation == "close":
            if assistant := self._assistant:
                assistant.close()
            self._assistant = None  # which frees the model
            return None
        if (assistant := self._assistant) is None:
            raise Closed
        match operation, arguments:
            case "ask", [question, votes]:
                return assistant.ask(question, votes=int(votes), on_text=call.text, is_cancelled=call.isCancelled)
            case "adapt", [milliseconds]:
                return assistant.adapt(
                    int(milliseconds) / 1000,
                    on_progress=lambda progress: call.progress(progress.stage, float(progress.share)),
                    is_cancelled=call.isCancelled,
                )
            case "queue", questions:
                return assistant.queue(questions)
            case "status" | "reset" | "erase", []:
                return getattr(assistant, operation)()
        raise ValueError(f"Kotlin asked for {operation} with {len(arguments)} arguments; the versions must differ.")
