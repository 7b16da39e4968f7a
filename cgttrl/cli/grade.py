"""`cgttrl grade`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from cgttrl.cli import options
from cgttrl.cli.output import one_line, show, show_json


def grade(
    file: Annotated[str, Argument(help="Rows with a response and its gold answer, and perhaps the question.")],
    response_column: options.ResponseColumn = None,
    answer_column: options.AnswerColumn = None,
    question_column: options.QuestionColumn = None,
    as_json: options.Json = False,
) -> None:
    """Score responses against gold answers. Needs no model."""
    from cgttrl import answers
    from cgttrl.data import Columns, read_responses

    rows = read_responses(file, Columns(question=question_column, answer=answer_column, response=response_column))
    grades = [answers.grade(row.response, row.answer, question=row.question) for row in rows]
    correct = sum(grade.correct for grade in grades)
    if as_json:
        show_json({"correct": correct, "total": len(grades), "rows": [asdict(grade) for grade in grades]})
        return
    for number, (row, graded) in enumerate(zip(rows, grades, strict=True), 1):
        if not graded.correct:
            show(
                f"Row {number}: read {one_line(graded.extracted or 'no answer', 30)}, wanted {one_line(row.answer, 30)}"
            )
    show(f"{correct} of {len(grades)} correct ({correct / len(grades):.1%})")
