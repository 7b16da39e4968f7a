"""`cgttrl curriculum`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.cli.output import one_line, show, show_json
from cgttrl.curriculum.settings import CurriculumSettings as Usual

if TYPE_CHECKING:
    from cgttrl.curriculum.syllabus import Pick


def curriculum(
    targets: Annotated[str, Argument(help="The questions to get better at: a file, hf:owner/name, or demo.")],
    corpus: Annotated[
        list[str], Option(help="Verifiable tasks: a file, a pool, reasoning-gym or hf:owner/name. Repeat it to mix.")
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="List the tasks that would be picked, and stop.")] = False,
    picks: Annotated[int | None, Option(help=f"Tasks in the curriculum.  [default: {Usual.picks}]")] = None,
    selection: Annotated[str | None, Option(help="sift, nearest or uniform.  [default: sift]")] = None,
    embedding: Annotated[
        str | None, Option(help=f"tfidf, model, or a sentence-embedding model.  [default: {Usual.embedding}]")
    ] = None,
    regulariser: Annotated[
        float | None, Option(help=f"SIFT's: larger for relevance, smaller for variety.  [default: {Usual.regulariser}]")
    ] = None,
    achievable: Annotated[bool | None, Option(help="Pick again as the model learns, among tasks in its reach.")] = None,
    each_target: Annotated[bool | None, Option(help="A curriculum and an adapter for each target.")] = None,
    ttrl_after: Annotated[int | None, Option(help="After this many epochs, train on the targets' own votes.")] = None,
    code: Annotated[bool | None, Option(help="The targets ask for programs.  [default: as the nearest tasks]")] = None,
    verifier: Annotated[Path | None, Option(help="A Python file with your own verify(task, response).")] = None,
    judge: Annotated[str | None, Option(help="A model that judges free-form answers.")] = None,
    judge_runtime: Annotated[str, Option(help="What runs the judge.")] = "auto",
    model: options.Model = None,
    pool: options.Pool = None,
    out: options.Out = None,
    start_from: options.StartFrom = None,
    budget: options.Budget = None,
    epochs: Annotated[int | None, Option(help="Passes over the curriculum.  [default: 1]")] = None,
    steps: Annotated[int | None, Option(help="Stop after this step, in place of --epochs.")] = None,
    recipe: Annotated[str | None, Option(help="default, or ttc-rl for the paper's settings.")] = None,
    guard: options.Guard = None,
    examples: Annotated[int | None, Option(help="Worked examples from the pool in a prompt.  [default: 0]")] = None,
    votes: Annotated[int | None, Option(help=f"Samples of each task.  [default: {Usual.votes}]")] = None,
    train: Annotated[int | None, Option(help=f"How many of them train.  [default: {Usual.train}]")] = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    learning_rate: Annotated[float | None, Option(help=f"AdamW's.  [default: {Usual.learning_rate}]")] = None,
    clip_high: Annotated[float | None, Option(help=f"GRPO's upper clip.  [default: {Usual.clip_high}]")] = None,
    rank: options.Rank = None,
    step_size: options.StepSize = None,
    seed: options.Seed = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    question_column: options.QuestionColumn = None,
    as_json: options.Json = False,
) -> None:
    """Train on the verifiable tasks that tell most about your questions, and answer them."""
    from cgttrl.cli.progress import TaskDisplay
    from cgttrl.cli.running import displayed, open_model, show_run
    from cgttrl.data import Columns, read_questions

    given = locals()
    settings = {name: given[name] for name in Usual.__dataclass_fields__ if name in given}
    asked = read_questions(targets, Columns(question=question_column))
    loaded = open_model(model, start_from, pool=pool, runtime=runtime, device=device, precision=precision)
    if dry_run:
        with TaskDisplay() as bar:
            chosen = loaded.pick_tasks(
                asked, corpus=corpus, on_progress=lambda progress: bar.on_task("Choosing", progress.share), **settings
            )
        _show_picks(chosen, as_json)
        return
    with displayed(loaded) as display:
        run = loaded.curriculum(
            asked,
            corpus=corpus,
            verifier=verifier,
            judge_runtime=judge_runtime,
            out=out,
            epochs=epochs,
            steps=steps,
            budget=budget,
            start_from=start_from,
            on_step=display.on_step,
            on_progress=display.on_progress,
            **settings,
        )
    show_run(run, as_json)


def _show_picks(picks: "list[Pick]", as_json: bool) -> None:
    if as_json:
        show_json([asdict(pick.task) | {"target": pick.target.id, "similarity": pick.similarity} for pick in picks])
        return
    show(f"{'Target':<10} {'Alike':>5}  {'From':<20}  Task")
    for pick in picks:
        source, text = one_line(pick.task.dataset, 20), one_line(pick.task.description, 76)
        show(f"{one_line(pick.target.id, 10):<10} {pick.similarity:>5.2f}  {source:<20}  {text}")
