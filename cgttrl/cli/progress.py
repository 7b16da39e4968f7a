"""A bar on a terminal; in a log, a line a step."""

from collections.abc import Callable
from datetime import timedelta

import rich.console
import rich.progress

from cgttrl.cli.output import note
from cgttrl.loop import Step
from cgttrl.results import Progress


class ProgressDisplay:
    def __init__(self, title: Callable[[], str]) -> None:
        self._title = title
        self._left = ""
        self._bar = rich.progress.Progress(
            "{task.description}",
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            "{task.fields[status]}",
            console=rich.console.Console(stderr=True),
            refresh_per_second=2,  # drawing takes time from the model
            transient=True,
        )

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_progress(self, progress: Progress) -> None:
        if not self._bar.tasks:  # not sooner, as a download has bars of its own
            note(self._title())
            self._task = self._bar.add_task("", total=1, status="")
            if self._bar.console.is_terminal:
                self._bar.start()
        left = "" if progress.seconds_left is None else f"{timedelta(seconds=round(progress.seconds_left))} left"
        agreement = "" if progress.agreement is None else f"vote agreement {progress.agreement:.0%}"
        self._left = left
        status = ", ".join(filter(None, [left, agreement]))
        self._bar.update(self._task, description=progress.stage.capitalize(), completed=progress.share, status=status)

    def on_step(self, step: Step) -> None:
        if not self._bar.console.is_terminal:
            facts = [
                f"{step.seconds:.0f} s",
                f"updates {step.updates}",
                f"vote agreement {step.diagnostics['agreement']:.0%}",
            ]
            note(f"Step {step.step}: {', '.join(filter(None, [*facts, self._left]))}")
