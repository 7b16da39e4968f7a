"""Word problems whose arithmetic is computed from the text that shows it.

In a story's text:

    {things}          a slot's value, or a word from the vocabulary; `{He}` is `{he}` with a capital
    <buys|gets>       one of several phrasings
    [left = a - b]    a step, written out as `9 - 4 = 5`; later text may use `left`
    [a - b]           the step that gives the answer, which the conclusion calls `{result}`

A slot is a range, a list of words, a `table`, or a formula over other slots.
"""

import re
from collections.abc import Callable, Mapping, Sequence

from cgttrl_pools.arithmetic import Number, evaluate, parse, whole
from cgttrl_pools.templates import Draw, Example, Template, Unsuitable
from cgttrl_pools.words import VOCABULARY, Row

Slot = str | Sequence[int | str | Row]
Notation = Callable[[Number], str]

PHRASING = re.compile(r"<([^>]*)>")
SLOT_OR_STEP = re.compile(r"\{(\w+)\}|\[(?:(\w+) = )?([^\]]+)\]")
NAME = re.compile(r"[a-z_]+")


def story(name: str, question: str, *lines: str, notation: Notation = whole, **slots: Slot) -> Template:
    columns = {column: slot for slot in slots.values() if isinstance(slot[0], dict) for column in slot[0]}
    sources = {**VOCABULARY, **slots, **columns}

    def write(draw: Draw) -> Example:
        telling = Telling(draw, sources, notation)
        return Example(telling.fill(question), [telling.fill(line) for line in lines], telling.show("result"))

    return Template(name, write)


class Telling:
    """One filling-in of a story. A slot is drawn when it is first used, and then stays."""

    def __init__(self, draw: Draw, sources: Mapping[str, Slot], notation: Notation) -> None:
        self.draw = draw
        self.sources = sources
        self.notation = notation
        self.values: dict[str, Number | str] = {}

    def fill(self, text: str) -> str:
        phrased = PHRASING.sub(lambda match: self.draw.one(match[1].split("|")), text)
        return SLOT_OR_STEP.sub(
            lambda match: self.show(match[1]) if match[1] else self.step(match[2] or "result", match[3]), phrased
        )

    def step(self, name: str, formula: str) -> str:
        self.values[name] = self.compute(formula)
        equation = f"{NAME.sub(lambda match: self.show(match[0]), formula)} = {self.show(name)}"
        if "//" in formula:
            return f"{equation.replace('//', '/')} remainder {self.compute(formula.replace('//', '%'))}"
        return equation

    def compute(self, formula: str) -> Number:
        value = evaluate(parse(formula), self.number)
        if value <= 0 or value == 1:  # with no amount of exactly one, every noun can be plural
            raise Unsuitable
        return value

    def show(self, name: str) -> str:
        value = self.value(name.lower())
        text = value if isinstance(value, str) else self.notation(value)
        return text.capitalize() if name[0].isupper() else text

    def number(self, name: str) -> Number:
        value = self.value(name)
        if isinstance(value, str):
            raise TypeError(f"{name} is the word {value!r}; a formula needs a number")
        return value

    def value(self, name: str) -> Number | str:
        if name not in self.values:
            source = self.sources[name]
            drawn = self.compute(source) if isinstance(source, str) else self.draw.one(source)
            self.values.update(drawn if isinstance(drawn, dict) else {name: drawn})
        return self.values[name]
