"""Tests in one sandbox that use a candidate in another. Both halves run inside.

Data is copied across, so the tests compare built-in values with Python's own `==`. Any other object stays with the
candidate, and the tests get a `Remote` for it, which equals nothing but itself.
"""

from __future__ import annotations

import builtins

from cgttrl.sandbox.wire import decode, encode, refuse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, args, kwargs: function(*args, **kwargs),
    "getattr": getattr,
    "setattr": setattr,
    "getitem": lambda container, key: container[key],
    "bool": bool,
    "len": len,
    "str": str,
    "iter": iter,
    "next": lambda iterator: [item for _, item in zip("1", iterator, strict=False)],
}


def operate(request: bytes, objects: list[Any]) -> bytes:
    """The candidate's half: do one thing to one of its objects. Replies [error's name, result, changed arguments]."""

    def refer(value: Any) -> int:
        number = next((n for n, known in enumerate(objects) if known is value), len(objects))
        objects[number : number + 1] = [value]
        return number

    name, *operands = decode(request, objects.__getitem__)
    try:
        result = _OPERATIONS[name](*operands)
    except Exception as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        return encode([kind.__name__, str(error), []], refer)
    # By Python's custom, a function that returns nothing has worked in place.
    return encode([None, result, operands[1] if name == "call" and result is None else []], refer)


def check(programs: list[str], names: list[str], relay: Callable[[bytes], bytes]) -> None:
    """The tests' half: run each program, with `names` standing for the candidate's. Raises at the first failure."""
    remotes: dict[int, Remote] = {}
    numbers: dict[int, int] = {}  # by a remote's id

    def resolve(number: int) -> Remote:
        if number not in remotes:
            remotes[number] = Remote(ask)
            numbers[id(remotes[number])] = number
        return remotes[number]

    def ask(name: str, *operands: Any) -> Any:
        request = encode([name, *operands], lambda value: numbers[id(value)] if id(value) in numbers else refuse(value))
        error, result, changed = decode(relay(request), resolve)
        if error is not None:
            kind = vars(builtins).get(error)
            # StopIteration would end a loop of checks early, as if all had passed.
            known = isinstance(kind, type) and issubclass(kind, Exception) and kind is not StopIteration
            raise (kind if known else RuntimeError)(result)  # type: ignore[misc]
        if name == "call" and result is None:
            for ours, theirs in zip(operands[1], changed, strict=True):
                _overwrite(ours, theirs)
        return result

    scope: dict[str, Any] = {"__name__": "__main__"}
    theirs = {name: ask("getattr", resolve(0), name) for name in names}
    for program in programs:
        scope.update(theirs)  # each time, since the set-up may hold a stub of the function
        exec(program, scope)


def _overwrite(ours: Any, theirs: Any) -> None:
    if isinstance(ours, list):
        ours[:] = theirs
    elif isinstance(ours, dict | set):
        ours.clear()
        ours.update(theirs)


class Remote:
    """An object of the candidate's. It has no operators, which would hand it the expected value."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        vars(self)["_ask"] = ask

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._ask("call", self, list(args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # libraries probe for hooks such as __array_ufunc__, and pass them both operands
            raise AttributeError(name)
        return self._ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return self._ask("getitem", self, key)

    def __bool__(self) -> bool:
        return self._ask("bool", self)

    def __len__(self) -> int:
        return self._ask("len", self)

    def __str__(self) -> str:
        return self._ask("str", self)

    def __iter__(self) -> Iterator[Any]:
        iterator = self._ask("iter", self)
        while items := self._ask("next", iterator):
            yield items[0]

    def __next__(self) -> Any:
        return next(iter(self._ask("next", self)))
