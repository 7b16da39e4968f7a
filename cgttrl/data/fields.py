"""A row's question, solution and answer, by the conventions of the well-known data sets."""

import re
from string import ascii_uppercase as LETTERS

from cgttrl.data.limits import MAX_QUESTION_CHARACTERS
from cgttrl.data.options import mixed_options, option_letter, read_options, with_options
from cgttrl.data.row import Row

_FINAL_LINE = re.compile(r"####([^#\n]+)\Z")
_CALCULATOR_NOTE = re.compile(r"<<[^<>\n]*>>")
_WHOLE_FLOAT = re.compile(r"\A(-?\d+)\.0\Z")


def question_text(row: Row) -> str:
    question = row.text("question", required=True)
    if not question:
        raise row.error("the question is empty. Fill it in, or remove the row.")
    # Naming the question's column says that the whole question is there.
    if not row.columns.question and (context := row.text("context")) and context not in question:
        question = f"{context}{'.' if context[-1].isalnum() else ''} {question}"
    question = with_options(question, read_options(row))
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise row.error(
            f"the question has {len(question):,} characters; the limit is {MAX_QUESTION_CHARACTERS:,}. Shorten it."
        )
    return question


def solution_and_answer(row: Row) -> tuple[str, str]:
    """Either is empty where the row has none."""
    answer_cell = row.text("answer")
    working, marked_answer = _split_working(answer_cell)
    solution, solution_answer = _split_working(row.text("solution"))
    if answer_cell and mixed_options(row):  # the cell is an option's text, even where it reads "B"
        return solution, LETTERS[read_options(row).index(answer_cell)]
    if marked_answer:
        solution = solution or working
    answer = _WHOLE_FLOAT.sub(r"\1", marked_answer or answer_cell or solution_answer)
    if answer and (options := read_options(row)):
        answer = option_letter(answer, options, row)
    return solution, answer


def _split_working(text: str) -> tuple[str, str]:
    r"""Split at GSM8K's `####`, or take MATH's last `\boxed{}`. The answer is empty without either."""
    if final := _FINAL_LINE.search(text):
        return _CALCULATOR_NOTE.sub("", text[: final.start()]).strip(), final[1].strip()
    boxed = _last_boxed(text)
    return ("" if text.strip("$") == rf"\boxed{{{boxed}}}" else text), boxed.strip()


def _last_boxed(text: str) -> str:
    _, found, rest = text.replace(r"\fbox", r"\boxed").rpartition(r"\boxed")
    if not found:
        return ""
    rest = rest.lstrip()
    if not rest.startswith("{"):  # MATH has a few like `$\boxed 2$`
        return rest.partition("$")[0]
    depth = 0
    for brace in re.finditer(r"\\.|[{}]", rest):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return rest[1 : brace.start()]
    return ""
