"""What `adapt` and `curriculum` do alike: open the model, show the progress, and show the run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cgttrl.cli.output import note, one_line, show, show_json
from cgttrl.cli.progress import ProgressDisplay
from cgttrl.model import Model, load
from cgttrl.results import Run
from cgttrl.run_folder import RunFolder
from cgttrl.settings import DEFAULT_MODEL
from cgttrl.wording import course


def open_model(model: str | None, start_from: Path | None, **options: Any) -> Model:
    if start_from:
        RunFolder(start_from.expanduser()).manifest()  # or a mistyped run would be looked for on the hub
    return load(model or start_from or DEFAULT_MODEL, download_bars=True, **options)


@contextmanager
def displayed(model: Model) -> Iterator[ProgressDisplay]:
    note("Starting. The first run on a machine downloads the model and prepares it for the runtime.")
    try:
        with ProgressDisplay(lambda: f"Adapting {model.files.name} ({model.runtime.description})") as display:
            yield display
    except KeyboardInterrupt:
        note("Interrupted. Every finished step is saved, and the same command resumes.")
        raise


def show_run(run: Run, as_json: bool, most: int = 20) -> None:
    if as_json:
        show_json({"run": str(run.folder), **run.outcome(), "answers": [asdict(answer) for answer in run.answers]})
        return
    show(f"{'Answer':<16} {'Agree':>5}  Question")
    for row in run.answers[:most]:
        show(f"{one_line(row.answer or '-', 16):<16} {row.agreement:>5.0%}  {one_line(row.question, 56)}")
    if len(run.answers) > most:
        show(f"... and {len(run.answers) - most:,} more")
    show(f"\n{run.summary}\n{' '.join(course(run))}")
    show(f"The answers, adapter and report are in {run.folder}")
