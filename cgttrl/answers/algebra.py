"""The child process of `symbolic.py`: a script, which only a phone imports.

A request is one JSON line, `[seconds, formulas]`. The reply says whether one formula can be evaluated, or whether two
are equal. math-verify is built to give a model the benefit of the doubt, so it is asked only about single expressions
that have already agreed numerically.
"""

import contextlib
import faulthandler
import functools
import json
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, NormalizationConfig, latex2sympy
from math_verify import verify
from sympy.core.function import AppliedUndef

MEMORY_LIMIT = 2**30
LARGEST_EXPONENT = 100_000
_ADJACENT_FACTORS = r"(?:(?<![_^])\d|\))(?= ?(?:\(|\\(?:frac|binom|sqrt|lfloor|lceil|gcd|lcm|max|min)))|\)(?= ?\d)"


@functools.lru_cache(maxsize=4096)
def parse(formula: str) -> Any:
    # `math_verify.parse` hands plain expressions to eval. Its LaTeX grammar, used here, passes on digits alone.
    if not re.fullmatch(r"[\w\s\\{}()\[\]+\-*/^=<>!|,.;:&%]+", formula, re.ASCII) or "__" in formula:
        raise ValueError("not a formula")
    if re.search(r"\d_|(?<![_^])\d \d", formula):
        raise ValueError("the grammar would drop the base of 101_2, and add up 1 2")
    formula = re.sub(r",? ?(?<![a-z\\])(?:and|or)(?![a-z]) ?|;", ", ", formula)
    formula = re.sub(r"(?<=\d),(?=\d)", ", ", formula) if formula[0] in "([" else formula  # (1,200) is a pair
    formula = re.sub(r"(?<=.)\\approx[^=]*$", "", formula) if "=" in formula else formula
    formula = re.sub(r"(?<![\d.^_])(\d+) ?(\\frac\{\d+\}\{\d+\})", r"(\1+\2)", formula)  # mixed numbers
    # The grammar takes any two adjacent numbers for a mixed number, which would make 2(3) equal 5.
    formula = re.sub(_ADJACENT_FACTORS, r"\g<0>\\cdot ", formula)
    return latex2sympy(
        formula,
        normalization_config=NormalizationConfig(malformed_operators=True, boxed="none"),
        conversion_config=ConversionConfig(lowercase_symbols=False),
    )


def exact(expression: Any) -> Any:
    """Evaluate, with decimals as the fractions they stand for and `i` as the imaginary unit."""
    for node in sympy.postorder_traversal(expression):
        if isinstance(node, sympy.Pow) and node.exp.is_number and abs(node.exp.evalf()) > LARGEST_EXPONENT:
            raise OverflowError("too large to evaluate")
    values = {decimal: sympy.Rational(str(decimal)) for decimal in expression.atoms(sympy.Float)}
    return expression.xreplace(values | {sympy.Symbol("i"): sympy.I}).doit()


def samples(expression: Any) -> Iterator[Any]:
    """Values at a few arbitrary points, the same for every expression. Sums and unknown functions give none."""
    if expression.has(sympy.Sum, sympy.Product, sympy.Integral, AppliedUndef):
        return
    for seed in range(3):
        point = {
            symbol: sympy.Rational(zlib.crc32(f"{symbol}{seed}".encode()) % 997 + 1, 331)
            for symbol in expression.free_symbols
        }
        yield expression.evalf(60, subs=point)


def same_expression(a: Any, b: Any) -> bool:
    x, y = exact(a), exact(b)
    if x.has(sympy.nan, sympy.zoo):
        return False
    if x == y:
        return True
    if is_printout(a, y) or is_printout(b, x):
        return True
    if x.is_Rational and y.is_Rational:
        return False
    difference = x - y
    if any(not value.is_finite or (value.is_comparable and value != 0) for value in parts(difference)):
        return False
    return bool(verify(sympy.Integer(0), difference, timeout_seconds=None) or verify(x, y, timeout_seconds=None))


def parts(expression: Any) -> Iterator[Any]:
    for value in samples(expression):
        yield from value.as_real_imag()


def is_printout(decimal: Any, value: Any) -> bool:
    """Twelve decimals or more of a number that has no finite decimal form."""
    if not isinstance(decimal, sympy.Float) or not value.is_number or value.is_Rational:
        return False
    long_enough = (exact(decimal) * 10**11).q > 1
    return long_enough and bool(abs(exact(decimal) - value).evalf(30) < min(abs(value.evalf(30)), 1) / 10**11)


def same_relation(a: Any, b: Any) -> bool:
    """One is a constant multiple of the other, and a positive one for inequalities."""
    a, b = (r.reversed if r.rel_op in (">", ">=") else r for r in (a, b))
    if a.rel_op != b.rel_op:
        return False
    if not all(isinstance(side, sympy.Expr) and not side.is_Matrix for side in (*a.args, *b.args)):
        return same(a.lhs, b.lhs) and same(a.rhs, b.rhs)
    ratio = sympy.simplify(exact(a.lhs - a.rhs) / exact(b.lhs - b.rhs))
    is_constant = ratio.is_number and ratio.is_finite and ratio != 0 and a.free_symbols
    return bool(is_constant and (a.rel_op in ("==", "!=") or ratio.is_positive))


def assignment(value: Any) -> tuple[Any, Any] | None:
    """The name and the final value of `x = 1 + 1 = 2`, `f(x) = 2` or `(p, q) = (3, 2)`."""
    steps = in_order(value) if isinstance(value, sympy.And) else [value]
    if not all(isinstance(step, sympy.Eq) for step in steps):
        return None
    name, result = steps[0].lhs, steps[-1].rhs
    is_name = isinstance(name, AppliedUndef) or (not name.has(sympy.Add) and name.atoms(sympy.Number) <= {-1})
    is_product = isinstance(name, sympy.Mul) and not name.has(sympy.Pow) and str(name).islower()
    return (name, result) if is_name and name.free_symbols and not is_product else None


def in_order(collection: Any) -> Sequence[Any]:
    return getattr(collection, "_unsorted_args", collection.args)


def same_items(left: Sequence[Any], right: Sequence[Any]) -> bool:
    return len(left) == len(right) and all(map(same, left, right))


def same_members(left: Sequence[Any], right: Sequence[Any]) -> bool:
    unmatched = list(right)
    for item in left:
        match = next((i for i, other in enumerate(unmatched) if same(item, other)), None)
        if match is None:
            return False
        del unmatched[match]
    return not unmatched


def as_pair(value: Any) -> Any:
    """The grammar reads (1, 2) as an interval and (2, 1) as a point."""
    is_open = isinstance(value, sympy.Interval) and value.left_open and value.right_open
    return sympy.Tuple(value.start, value.end) if is_open else value


def solutions(inequality: Any) -> Any:
    is_inequality = not inequality.has(sympy.Eq, AppliedUndef) and len(inequality.free_symbols) == 1
    return sympy.And(*map(exact, inequality.atoms(sympy.Rel))).as_set() if is_inequality else None


def same(a: Any, b: Any) -> bool:
    def both(kind: Any) -> bool:
        return isinstance(a, kind) and isinstance(b, kind)

    named_a, named_b = assignment(a), assignment(b)
    if named_a and named_b and named_a[0] == named_b[0]:
        return same(named_a[1], named_b[1])
    for named, other, other_named in ((named_a, b, named_b), (named_b, a, named_a)):
        if named and not other_named and isinstance(named[1], sympy.Set) and other.free_symbols == {named[0]}:
            return same(named[1], other)  # x \in [1, 2] against 1 <= x <= 2
    if both(sympy.Rel):
        return same_relation(a, b)
    if both(sympy.And) or both(sympy.Union):
        return same_members(a.args, b.args)
    for one, named, other in ((a, named_a, b), (b, named_b, a)):
        if isinstance(one, sympy.Rel | sympy.And) and not isinstance(other, sympy.Rel | sympy.And):
            meaning = named[1] if named else solutions(one) if isinstance(other, sympy.Set) else None
            return meaning is not None and same(meaning, other)
    if both(sympy.FiniteSet):
        # `x = 1, y = 2` against `2, 1`: without names, only the order says which is which.
        names_a, names_b = ({named[0] for item in s.args if (named := assignment(item))} for s in (a, b))
        by_position = (len(names_a) > 1 and not names_b) or (len(names_b) > 1 and not names_a)
        return (same_items if by_position else same_members)(in_order(a), in_order(b))
    if both(sympy.Interval):
        return a.args[2:] == b.args[2:] and same_items(a.args[:2], b.args[:2])
    a, b = as_pair(a), as_pair(b)
    if both(sympy.Tuple):
        return same_items(a.args, b.args)
    if getattr(a, "is_Matrix", False) and getattr(b, "is_Matrix", False):
        a, b = sympy.Matrix(a.doit()), sympy.Matrix(b.doit())
        return a.shape == b.shape and same_items(a.flat(), b.flat())
    return same_expression(a, b) if both(sympy.Expr) else bool(a == b and not both(sympy.logic.boolalg.BooleanAtom))


def judge(formulas: Sequence[str]) -> bool:
    try:
        values = [parse(formula) for formula in formulas]
        if len(values) == 2:
            return same(*values)
        rehearse(values[0])
    except Exception:  # the parser and sympy raise every kind
        return False
    return True


def rehearse(value: Any) -> None:
    """Do the evaluating that any comparison with this value would do."""
    if isinstance(value, sympy.MatrixBase):
        value = sympy.Tuple(*value.flat())
    if isinstance(value, sympy.Expr) and not value.is_Matrix:
        list(samples(exact(value)))
    else:
        for item in value.args:
            rehearse(item)


def warm_up() -> None:
    judge([r"\frac{x^2}{2} + \sqrt{4}", "2 + 0.5x^2"])  # the grammar and sympy finish loading on first use


def serve() -> None:
    """Answer requests until the parent closes the pipe, or dies and so closes it."""
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):  # macOS refuses
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    replies, sys.stdout = sys.stdout, sys.stderr
    warm_up()
    for request in sys.stdin:
        seconds, formulas = json.loads(request)
        # This watchdog is a C thread: it needs no interpreter lock, no signal and no living parent.
        faulthandler.dump_traceback_later(seconds, exit=True)
        verdict = judge(formulas)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(verdict), file=replies, flush=True)


if __name__ == "__main__":
    serve()
