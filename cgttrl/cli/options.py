"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cgttrl.errors import InputError
from cgttrl.settings import DEFAULT_MODEL, Settings

Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Model = Annotated[str | None, Option(help=f"A hub name, folder or GGUF file.  [default: {DEFAULT_MODEL}]")]
Out = Annotated[Path | None, Option(help="The run's folder. The same command resumes it.")]
StartFrom = Annotated[Path | None, Option("--from", help="Build on this run's model, adapter and pool.")]
Budget = Annotated[str | None, Option(help="The most to train for in all: 90s, 10m, '500k tokens'.")]
Guard = Annotated[bool | None, Option(help="Keep an adapter only if a check finds no harm.  [default: guard]")]
Rank = Annotated[
    int | None, Option(help=f"Of the LoRA adapter. On torch, 0 trains all the weights.  [default: {Settings.rank}]")
]
Pool = Annotated[
    str | None,
    Option(help="Worked examples: a file, starter, logic, an added pool or hf:owner/name.  [default: starter]"),
]
Runtime = Annotated[str, Option(help="What runs the model: auto, torch, llamacpp, onnx, mlx or a server's URL.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help="auto, or float32, bfloat16, int16, int8 or int4 where the runtime has it.")]
Examples = Annotated[
    int | None,
    Option(help="Worked examples in a prompt.  [default: by the recipe; in ask, none without a pool]"),
]
MaxTokens = Annotated[int | None, Option(help="The longest response.  [default: 512; 8192 for thinking models]")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result.  [default: 0]")]
Epochs = Annotated[int | None, Option(help="Passes over the questions.  [default: up to 5; 1 for the papers' recipes]")]
Votes = Annotated[
    int | None, Option(help=f"Samples that vote on a question in each epoch.  [default: {Settings.votes}]")
]
Train = Annotated[
    int | None, Option(help=f"How many of them train.  [default: {Settings.train}; 8 for the papers' recipes]")
]
Temperature = Annotated[float | None, Option(help=f"Of the samples.  [default: {Settings.temperature}]")]
LearningRate = Annotated[
    float | None, Option(help=f"AdamW's.  [default: {Settings.learning_rate}; 0.0001 for the papers' recipes]")
]
StepSize = Annotated[
    int | None, Option(help=f"Questions sampled together, between checkpoints.  [default: {Settings.step_size}]")
]

QuestionColumn = Annotated[str | None, Option(help="The column of questions, if it has an unusual name.")]
SolutionColumn = Annotated[str | None, Option(help="The column of worked solutions, if it has an unusual name.")]
AnswerColumn = Annotated[str | None, Option(help="The column of final answers, if it has an unusual name.")]
ResponseColumn = Annotated[str | None, Option(help="The column of responses, if it has an unusual name.")]


def run_or_model(run: Path | None, model: str | None) -> Path | str:
    """What to load, for a command that takes --run or --model."""
    from cgttrl.run_folder import RunFolder

    if run and model:
        raise InputError("Give --run or --model, not both: a run knows its model.")
    if run:
        RunFolder(run.expanduser()).manifest()  # or a mistyped run would be looked for on the hub
    return run or model or DEFAULT_MODEL
