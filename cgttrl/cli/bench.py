"""`cgttrl bench`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.cli.output import note, show, show_json
from cgttrl.settings import DEFAULT_MODEL

_ARMS = (
    "all, or some of base, examples, vote, bare-vote, ttrl, cg-ttrl, default, random-examples, random-reward; with a "
    "corpus, also curriculum, uniform-curriculum, nearest-curriculum, achievable-curriculum, curriculum-ttrl."
)


def bench(
    sets: Annotated[list[str], Argument(help="Questions with answers: files, hf:owner/name, or demo.")],
    model: Annotated[list[str] | None, Option(help=f"Repeat it for several.  [default: {DEFAULT_MODEL}]")] = None,
    arms: Annotated[str | None, Option(help=f"{_ARMS}  [default: base,vote,default]")] = None,
    run: Annotated[Path | None, Option(help="Score this run beside its base model.")] = None,
    adapt_on: Annotated[str | None, Option(help="Adapt on this set alone, and score on all.")] = None,
    own: Annotated[int | None, Option(help="Adapt on the first N questions.  [default: half, up to 100]")] = None,
    limit: Annotated[int | None, Option(help="Use the first N questions of each set.")] = None,
    pool: options.Pool = None,
    corpus: Annotated[list[str] | None, Option(help="Tasks for the curriculum arms. Repeat it to mix.")] = None,
    picks: Annotated[int | None, Option(help="Tasks in a curriculum.")] = None,
    budget: Annotated[
        str | None, Option(help="What each arm may spend on the own questions: 20m, '1m tokens'.")
    ] = None,
    epochs: options.Epochs = None,
    samples: Annotated[int, Option(help="Also sample K responses in each greedy arm, for avg@K, pass@K, maj@K.")] = 0,
    out: Annotated[
        Path | None, Option(help="The folder for samples, runs and the report. Work there is reused.")
    ] = None,
    examples: options.Examples = None,
    votes: options.Votes = None,
    train: options.Train = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    learning_rate: options.LearningRate = None,
    step_size: options.StepSize = None,
    seed: options.Seed = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    question_column: options.QuestionColumn = None,
    answer_column: options.AnswerColumn = None,
    as_json: options.Json = False,
) -> None:
    """Measure what adapting gains on questions with known answers, beside voting and the controls."""
    from cgttrl.bench import bench as measure
    from cgttrl.bench.wording import as_text
    from cgttrl.cli.progress import TaskDisplay
    from cgttrl.data import Columns

    try:
        with TaskDisplay() as display:
            results = measure(
                *sets,
                models=model or (),
                arms=arms,
                run=run,
                adapt_on=adapt_on,
                own=own,
                limit=limit,
                pool=pool,
                corpus=corpus,
                picks=picks,
                budget=budget,
                epochs=epochs,
                samples=samples,
                out=out,
                columns=Columns(question=question_column, answer=answer_column),
                runtime=runtime,
                device=device,
                precision=precision,
                download_bars=True,
                on_progress=display.on_task,
                examples=examples,
                votes=votes,
                train=train,
                max_tokens=max_tokens,
                temperature=temperature,
                learning_rate=learning_rate,
                step_size=step_size,
                seed=seed,
            )
    except KeyboardInterrupt:
        note("Interrupted. The samples and steps so far are saved, and the same command resumes.")
        raise
    if as_json:
        show_json(results.as_json())
    else:
        show(f"{as_text(results)}\n\nThe results and report are in {results.folder}")
