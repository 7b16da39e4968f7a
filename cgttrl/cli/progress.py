"""A bar on a terminal; in a log, a line a step or a task."""

from collections.abc import Callable
from datetime import timedelta
from typing import Self

import rich.console
import rich.progress

from cgttrl.cli.output import note, one_line
from cgttrl.loop import Step
from cgttrl.results import Progress

_SHARES = {"agreement": "vote agreement", "solved": "solved"}


class _Bar:
    def __init__(self) -> None:
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            "{task.fields[status]}",
            console=rich.console.Console(stderr=True),
            refresh_per_second=2,  # drawing takes time from the model
            transient=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def _draw(self, description: str, share: float, status: str = "") -> None:
        if not self._bar.tasks:  # not sooner, as a download has bars of its own
            self._task = self._bar.add_task("", total=1, status="")
            if self._bar.console.is_terminal:
                self._bar.start()
        self._bar.update(self._task, description=description, completed=share, status=status)


class TaskDisplay(_Bar):
    _last_task = ""

    def on_task(self, task: str, share: float) -> None:
        if task != self._last_task and not self._bar.console.is_terminal:
            note(task)
        self._last_task = task
        self._draw(one_line(task, 60), share)


class ProgressDisplay(_Bar):
    def __init__(self, title: Callable[[], str]) -> None:
        super().__init__()
        self._title = title
        self._left = ""

    def on_progress(self, progress: Progress) -> None:
        if not self._bar.tasks:
            note(self._title())
        left = "" if progress.seconds_left is None else f"{timedelta(seconds=round(progress.seconds_left))} left"
        agreement = "" if progress.agreement is None else f"vote agreement {progress.agreement:.0%}"
        self._left = left
        self._draw(progress.stage.capitalize(), progress.share, ", ".join(filter(None, [left, agreement])))

    def on_step(self, step: Step) -> None:
        if not self._bar.console.is_terminal:
            facts = [f"{step.seconds:.0f} s", f"updates {step.updates}"]
            facts += [f"{name} {step.diagnostics[key]:.0%}" for key, name in _SHARES.items() if key in step.diagnostics]
            note(f"Step {step.step}: {', '.join(filter(None, [*facts, self._left]))}")
