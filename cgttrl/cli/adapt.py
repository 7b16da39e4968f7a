"""`cgttrl adapt`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.cli.output import note, one_line, show, show_json
from cgttrl.settings import DEFAULT_MODEL, RECIPES, Settings

if TYPE_CHECKING:
    from cgttrl.results import Run


def adapt(
    questions: Annotated[str, Argument(help="A file of questions, hf:owner/name, or demo.")],
    model: Annotated[str | None, Option(help=f"A hub name, folder or GGUF file.  [default: {DEFAULT_MODEL}]")] = None,
    pool: options.Pool = None,
    out: Annotated[Path | None, Option(help="The run's folder. The same command resumes it.")] = None,
    start_from: Annotated[Path | None, Option("--from", help="Build on this run's model, adapter and pool.")] = None,
    budget: Annotated[str | None, Option(help="The most to train for in all: 90s, 10m, '500k tokens'.")] = None,
    epochs: options.Epochs = None,
    recipe: Annotated[str | None, Option(help=f"One of: {', '.join(RECIPES)}.  [default: default]")] = None,
    guard: Annotated[
        bool | None, Option(help="Keep an adapter only if a check finds no harm.  [default: guard]")
    ] = None,
    examples: options.Examples = None,
    votes: options.Votes = None,
    train: options.Train = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    learning_rate: options.LearningRate = None,
    rank: Annotated[int | None, Option(help=f"Of the LoRA adapter.  [default: {Settings.rank}]")] = None,
    step_size: options.StepSize = None,
    seed: options.Seed = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    question_column: options.QuestionColumn = None,
    as_json: options.Json = False,
) -> None:
    """Train an adapter on your questions, without labels, and answer them."""
    from cgttrl.cli.progress import ProgressDisplay
    from cgttrl.data import Columns, read_questions
    from cgttrl.model import load
    from cgttrl.run_folder import RunFolder

    asked = read_questions(questions, Columns(question=question_column))
    if start_from:
        RunFolder(start_from.expanduser()).manifest()  # or a mistyped run would be looked for on the hub
    name = model or start_from or DEFAULT_MODEL
    loaded = load(name, pool=pool, runtime=runtime, device=device, precision=precision, download_bars=True)
    note("Starting. The first run on a machine downloads the model and prepares it for the runtime.")
    try:
        with ProgressDisplay(lambda: f"Adapting {loaded.files.name} ({loaded.runtime.description})") as display:
            run = loaded.adapt(
                asked,
                out=out,
                epochs=epochs,
                budget=budget,
                on_step=display.on_step,
                on_progress=display.on_progress,
                start_from=start_from,
                recipe=recipe,
                guard=guard,
                examples=examples,
                votes=votes,
                train=train,
                max_tokens=max_tokens,
                temperature=temperature,
                learning_rate=learning_rate,
                rank=rank,
                step_size=step_size,
                seed=seed,
            )
    except KeyboardInterrupt:
        note("Interrupted. Every finished step is saved, and the same command resumes.")
        raise
    if as_json:
        show_json({"run": str(run.folder), **run.outcome(), "answers": [asdict(answer) for answer in run.answers]})
    else:
        _show_run(run)


def _show_run(run: "Run", most: int = 20) -> None:
    from cgttrl.wording import course

    show(f"{'Answer':<16} {'Agree':>5}  Question")
    for row in run.answers[:most]:
        show(f"{one_line(row.answer or '-', 16):<16} {row.agreement:>5.0%}  {one_line(row.question, 56)}")
    if len(run.answers) > most:
        show(f"... and {len(run.answers) - most:,} more")
    show(f"\n{run.summary}\n{' '.join(course(run))}")
    show(f"The answers, adapter and report are in {run.folder}")
