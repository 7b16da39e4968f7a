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
    model: Annotated[str, Option(help="A hub name or a folder.")] = DEFAULT_MODEL,
    pool: options.Pool = None,
    out: Annotated[Path | None, Option(help="The run's folder. The same command resumes it.")] = None,
    budget: Annotated[str | None, Option(help="The most time to train for in all, such as 90s or 10m.")] = None,
    epochs: Annotated[int, Option(help="Passes over the questions.")] = 1,
    recipe: Annotated[str, Option(help=f"One of: {', '.join(RECIPES)}.")] = Settings.recipe,
    examples: options.Examples = None,
    votes: Annotated[int, Option(help="Samples that vote on each question.")] = Settings.votes,
    train: Annotated[int | None, Option(help=f"How many of them train.  [default: {Settings.train}]")] = None,
    max_tokens: options.MaxTokens = None,
    temperature: Annotated[float, Option(help="Of the samples.")] = Settings.temperature,
    learning_rate: Annotated[float, Option(help="AdamW's.")] = Settings.learning_rate,
    rank: Annotated[int, Option(help="Of the LoRA adapter.")] = Settings.rank,
    step_size: Annotated[int, Option(help="Questions sampled together, between checkpoints.")] = Settings.step_size,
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

    asked = read_questions(questions, Columns(question=question_column))
    loaded = load(model, pool=pool, runtime=runtime, device=device, precision=precision, download_bars=True)
    note("Starting. The first run on a machine downloads the model and compiles kernels for it.")
    try:
        with ProgressDisplay(lambda: f"Adapting {loaded.files.name} ({loaded.runtime.description})") as display:
            run = loaded.adapt(
                asked,
                out=out,
                epochs=epochs,
                budget=budget,
                on_step=display.on_step,
                on_progress=display.on_progress,
                recipe=recipe,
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
    from cgttrl.report import summarise

    show(f"{'Answer':<16} {'Agree':>5}  Question")
    for row in run.answers[:most]:
        show(f"{one_line(row.answer or '-', 16):<16} {row.agreement:>5.0%}  {one_line(row.question, 56)}")
    if len(run.answers) > most:
        show(f"... and {len(run.answers) - most:,} more")
    show(f"\n{' '.join(summarise(run))}\nThe answers, adapter and report are in {run.folder}")
