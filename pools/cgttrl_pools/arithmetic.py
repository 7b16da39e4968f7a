"""Exact formulas, and the ways to write their values."""

import ast
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache

from cgttrl_pools.templates import Unsuitable

Number = int | Fraction
OPERATORS: dict[type[ast.operator], Callable[[Number, Number], Number]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


@cache
def parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def evaluate(node: ast.expr, value_of: Callable[[str], Number]) -> Number:
    if isinstance(node, ast.Name):
        return value_of(node.id)
    if isinstance(node, ast.BinOp):
        return OPERATORS[type(node.op)](evaluate(node.left, value_of), evaluate(node.right, value_of))
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    raise ValueError(f"{ast.unparse(node)} is not allowed in a formula; use names, integers and + - * / // %")


def whole(value: Number) -> str:
    if value.denominator != 1:
        raise Unsuitable
    return str(value)


def decimal(value: Number) -> str:
    if 100 % value.denominator:
        raise Unsuitable
    units, hundredths = divmod(int(value * 100), 100)
    return f"{units}.{hundredths:02}".rstrip("0").rstrip(".")


def money(value: Number) -> str:
    dollars, point, cents = decimal(value).partition(".")
    return f"{dollars}.{cents:0<2}" if point else dollars


def fraction(value: Number) -> str:
    return str(value)
