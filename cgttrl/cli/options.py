"""Options that several commands share."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON value.")]
Pool = Annotated[
    str | None, Option(help="Worked examples: a file, an added pool or hf:owner/name.  [default: starter]")
]
Runtime = Annotated[str, Option(help="What runs the model: auto or torch.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Precision = Annotated[str, Option(help="auto, bfloat16, float32, or int8 (faster on a processor, and less exact).")]
Examples = Annotated[int | None, Option(help="Worked examples in each prompt.  [default: 3]")]
MaxTokens = Annotated[int | None, Option(help="The longest response.  [default: 512; 8192 for thinking models]")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result.  [default: 0]")]

QuestionColumn = Annotated[str | None, Option(help="The column of questions, if it has an unusual name.")]
SolutionColumn = Annotated[str | None, Option(help="The column of worked solutions, if it has an unusual name.")]
AnswerColumn = Annotated[str | None, Option(help="The column of final answers, if it has an unusual name.")]
ResponseColumn = Annotated[str | None, Option(help="The column of responses, if it has an unusual name.")]
