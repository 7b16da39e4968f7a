"""Expressions of True, False, and, or, not and brackets, reduced one operation at a time."""

import re
from dataclasses import dataclass

from cgttrl_pools.templates import Draw, Example, Template, Unsuitable

_VALUE = "(?:True|False)"
# In order of precedence. The first removes brackets that hold nothing but a value.
_OPERATIONS = (rf"\({_VALUE}\)", f"not {_VALUE}", f"{_VALUE} and {_VALUE}", f"{_VALUE} or {_VALUE}")


def _expression(draw: Draw, operators: int) -> str:
    if not operators:
        return draw.one(("True", "False"))
    operator = draw.one(("not", "and", "or"))
    if operator == "not":
        return f"not {_operand(draw, operators - 1)}"
    left = draw.one(range(operators))
    return f"{_operand(draw, left)} {operator} {_operand(draw, operators - 1 - left)}"


def _operand(draw: Draw, operators: int) -> str:
    """Brackets are often left out, so that precedence has to be learned too."""
    text = _expression(draw, operators)
    return f"({text})" if draw.one(range(2 if operators else 16)) == 0 else text


def _reduce(text: str) -> tuple[str, bool, str]:
    """The next operation, its value, and the expression that is left."""
    innermost = re.search(r"\([^()]*\)", text)
    start, end = innermost.span() if innermost else (0, len(text))
    found = next(match for pattern in _OPERATIONS if (match := re.compile(pattern).search(text, start, end)))
    operation, before, after = found[0], text[: found.start()], text[found.end() :]
    if operation.startswith("not"):
        value = "False" in operation
    else:
        value = "False" not in operation if " and " in operation else "True" in operation
    if before.endswith("(") and after.startswith(")"):
        before, after = before[:-1], after[1:]
    return operation, value, f"{before}{value}{after}"


@dataclass(frozen=True)
class Evaluation:
    """One wording."""

    frame: str
    spaced: bool = False  # whether brackets stand apart, like words

    def __call__(self, draw: Draw) -> Example:
        expression = left = _expression(draw, draw.one((2, 3, 3, 4, 4, 4, 5)))
        lines = []
        while left not in ("True", "False"):
            operation, value, left = _reduce(left)
            lines.append(
                f"{operation} is {value}." if left == str(value) else f"{operation} is {value}, leaving {left}."
            )
        if left != draw.in_turn(("True", "False")) or len(lines) > 5:
            raise Unsuitable
        return Example(self.frame.format(self._written(expression)), list(map(self._written, lines)), left)

    def _written(self, text: str) -> str:
        return text.replace("(", "( ").replace(")", " )") if self.spaced else text


WORDINGS = [
    Evaluation("{}", spaced=True),
    Evaluation("{} = ?"),
    Evaluation("What is {}?", spaced=True),
    Evaluation("Evaluate: {}"),
    Evaluation("Find the truth value of the expression {}.", spaced=True),
    Evaluation("A program prints the result of {}. What does it print?"),
]
TEMPLATES = [Template(f"booleans-{number}", wording) for number, wording in enumerate(WORDINGS, start=1)]
