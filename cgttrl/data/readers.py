"""The four views of a source's rows."""

from cgttrl.data.columns import Wanted
from cgttrl.data.fields import question_text, solution_and_answer
from cgttrl.data.records import USUAL_COLUMNS, Columns, Example, Question, Response, Source
from cgttrl.data.row import Row
from cgttrl.data.sources import read_rows

POOL_SPLIT = "train"
QUESTION_SPLIT = "test"


def read_questions(source: Source, columns: Columns = USUAL_COLUMNS) -> list[Question]:
    """The questions in input order. A row without an id takes its position, counted from 1."""
    questions: dict[str, Question] = {}
    for position, row in enumerate(read_rows(source, Wanted("question", columns, QUESTION_SPLIT)), 1):
        question = Question(row.text("id") or str(position), question_text(row))
        if questions.setdefault(question.id, question) is not question:
            raise row.error(f"an earlier row has the id {question.id!r} too. Make the ids unique, or remove them.")
    return list(questions.values())


def read_answer_key(source: Source, columns: Columns = USUAL_COLUMNS) -> list[str | None]:
    """The gold answers, aligned with `read_questions`. They are for scoring only."""
    answers = []
    for row in read_rows(source, Wanted("question", columns, QUESTION_SPLIT)):
        question_text(row)  # a row that is no question, such as one of totals, has no answer either
        answers.append(solution_and_answer(row)[1] or None)
    return answers


def read_examples(source: Source, columns: Columns = USUAL_COLUMNS) -> list[Example]:
    """Worked examples. Each needs a question and an answer."""
    rows = read_rows(source, Wanted("question", columns, POOL_SPLIT))
    return [Example(question_text(row), *_solution_and_required_answer(row)) for row in rows]


def read_responses(source: Source, columns: Columns = USUAL_COLUMNS) -> list[Response]:
    """Responses to grade. Each needs a gold answer; the response itself may be empty."""
    return [_response(row) for row in read_rows(source, Wanted("response", columns, QUESTION_SPLIT))]


def _response(row: Row) -> Response:
    response, question = row.text("response", required=True), question_text(row) if row.text("question") else ""
    if row.column("question") and not (question or response):  # such as a row of totals
        raise row.error("there is neither a question nor a response. Fill one in, or remove the row.")
    return Response(response, _solution_and_required_answer(row)[1], question)


def _solution_and_required_answer(row: Row) -> tuple[str, str]:
    solution, answer = solution_and_answer(row)
    if not answer:
        name = row.column("answer", required=True)
        raise row.error(f"the answer in {name!r} is empty or n/a. Fill it in, or remove the row.")
    return solution, answer
