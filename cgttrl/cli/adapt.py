"""`cgttrl adapt`."""

from typing import Annotated

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.settings import RECIPES


def adapt(
    questions: Annotated[str, Argument(help="A file of questions, hf:owner/name, or demo.")],
    model: options.Model = None,
    pool: options.Pool = None,
    out: options.Out = None,
    start_from: options.StartFrom = None,
    budget: options.Budget = None,
    epochs: options.Epochs = None,
    recipe: Annotated[str | None, Option(help=f"One of: {', '.join(RECIPES)}.  [default: default]")] = None,
    guard: options.Guard = None,
    examples: options.Examples = None,
    votes: options.Votes = None,
    train: options.Train = None,
    max_tokens: options.MaxTokens = None,
    temperature: options.Temperature = None,
    learning_rate: options.LearningRate = None,
    rank: options.Rank = None,
    step_size: options.StepSize = None,
    seed: options.Seed = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    question_column: options.QuestionColumn = None,
    as_json: options.Json = False,
) -> None:
    """Train an adapter on your questions, without labels, and answer them."""
    from cgttrl.cli.running import displayed, open_model, show_run
    from cgttrl.data import Columns, read_questions

    asked = read_questions(questions, Columns(question=question_column))
    loaded = open_model(model, start_from, pool=pool, runtime=runtime, device=device, precision=precision)
    with displayed(loaded) as display:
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
    show_run(run, as_json)
