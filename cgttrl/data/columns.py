"""Which column plays which role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from cgttrl.data.records import Columns

# Where a file has several names of one role, the earliest here wins.
USUAL_NAMES = {
    "id": ("id", "question_id", "unique_id", "task_id"),
    "context": ("body", "passage", "context", "instruction"),
    "question": ("question", "problem", "prompt", "input", "questions", "question_text", "query", "text"),
    "options": ("options", "choices"),
    "solution": ("solution", "rationale", "explanation", "reasoning", "equation"),
    "answer": ("answer", "target", "final_answer", "correct_answer", "answer_key", "gold", "correct", "answers"),
    "response": ("response", "completion", "prediction", "output"),
}


def plain_name(name: str) -> str:
    """Make `Final Answer`, `final_answer` and `finalAnswer` one name."""
    return re.sub(r"[\s_\-:\ufeff]", "", name).casefold()


@lru_cache(maxsize=256)
def matching_columns(names: tuple[str, ...], role: str, columns: Columns) -> tuple[str, ...]:
    """The names with the best claim to a role. More than one means that the file is ambiguous."""
    chosen = getattr(columns, role, None)
    if chosen is not None and names.count(chosen) == 1:
        return (chosen,)
    taken = {plain_name(name) for name in vars(columns).values() if name} if chosen is None else set()
    for wanted in USUAL_NAMES[role] if chosen is None else (chosen,):
        if found := tuple(name for name in names if plain_name(name) == plain_name(wanted) not in taken):
            return found
    return ()


@lru_cache(maxsize=256)
def option_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """Columns `A`, `B`, ... or `Option A`, `Option B`, ..., as spreadsheets hold choices."""
    by_letter = {re.sub("^(option|choice)", "", plain_name(name)): name for name in names}
    letters = [letter for letter in "abcdefghij" if letter in by_letter]
    # Two bare letters are more often a problem's variables than its choices.
    is_run = letters == list("abcdefghij"[: len(letters)]) and len(letters) > 2
    return tuple(by_letter[letter] for letter in letters) if is_run else ()


@lru_cache(maxsize=256)
def incorrect_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    """Columns `Incorrect Answer 1`, `Incorrect Answer 2`, ..., as GPQA holds its wrong choices."""
    return tuple(name for name in names if re.fullmatch(r"incorrectanswer\d+", plain_name(name)))


def has_options(names: tuple[str, ...], columns: Columns) -> bool:
    return bool(matching_columns(names, "options", columns) or option_columns(names) or incorrect_columns(names))


def missing_column(role: str, names: Sequence[str], columns: Columns) -> str:
    chosen = getattr(columns, role)
    wanted = f"no column named {chosen!r}" if chosen else f"no {role} column ({', '.join(USUAL_NAMES[role][:4])})"
    found = ", ".join(repr(name[:40]) for name in names[:20]) or "none"
    return f"there is {wanted}. The columns are: {found}. Name the right one with --{role}-column."


@dataclass(frozen=True)
class Wanted:
    """What a reader is after. It tells a header from a title, and picks a hub set's split."""

    role: str
    columns: Columns
    split: str
    streamed: bool = False  # the reader keeps no rows, so Parquet and JSON lines may be of any size

    def header_score(self, names: Sequence[str]) -> float:
        """How many roles these names fill; 0 without the main one."""
        filled = [role for role in USUAL_NAMES if matching_columns(tuple(names), role, self.columns)]
        may_be_title = any(plain_name(name) == "questions" for name in names)
        return len(filled) - 0.5 * may_be_title if self.role in filled else 0
