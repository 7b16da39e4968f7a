"""The laptop's algebra without its child process, which an app cannot start.

A thread can be stopped only between Python calls. So the time limit is checked at each of them, and numbers so large
that C would spend long on one operation are not evaluated at all.
"""

import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, lru_cache
from types import ModuleType

from cgttrl.answers import symbolic
from cgttrl.runtime import Heartbeat

_LARGEST = 10**1000

_thread = ThreadPoolExecutor(1, "cgttrl-algebra")


class _OutOfTime(BaseException):
    """sympy catches any mere Exception."""


def judge(heartbeat: Heartbeat, *formulas: str) -> bool:
    """Whether one formula can be evaluated, or two are equal. `heartbeat` may raise, to leave without the verdict."""
    verdict = _verdict(formulas)
    while not verdict.done():
        heartbeat()
        wait([verdict], timeout=0.05)
    return verdict.result()


@lru_cache(maxsize=16384)
def _verdict(formulas: tuple[str, ...]) -> Future[bool]:
    return _thread.submit(_judge_in_time, formulas)


def _judge_in_time(formulas: tuple[str, ...]) -> bool:
    algebra = _algebra()
    soonest, deadline = time.monotonic() + symbolic.TIME_LIMIT, time.thread_time() + symbolic.TIME_LIMIT

    def on_call(*_: object) -> None:
        nonlocal deadline
        if time.monotonic() > soonest and time.thread_time() > deadline:  # the first clock is far cheaper to read
            # Raising ends the tracing, and a finaliser would swallow it. So trace again, after time to unwind.
            deadline = time.thread_time() + 0.1
            sys.setprofile(lambda *_: sys.settrace(on_call))
            raise _OutOfTime

    sys.settrace(on_call)
    try:
        return (len(formulas) == 2 or _is_modest(*formulas)) and algebra.judge(formulas)  # each comes alone first
    except _OutOfTime:
        return False
    finally:
        sys.setprofile(None)
        sys.settrace(None)


@cache
def _algebra() -> ModuleType:
    """It takes seconds to load, and most answers are plain numbers."""
    from cgttrl.answers import algebra

    algebra.warm_up()
    return algebra


def _is_modest(formula: str) -> bool:
    """Whether every part of it stays within a thousand digits. The inner parts are estimated first."""
    import sympy

    algebra = _algebra()
    try:
        for part in sympy.postorder_traversal(algebra.parse(formula)):
            if isinstance(part, sympy.Expr) and part.args and not part.is_Matrix:
                size = abs(next(algebra.samples(part), sympy.S.One))
                if size.is_Float and size and not 1 / sympy.Integer(_LARGEST) < size < _LARGEST:
                    return False
    except Exception:  # the parser and sympy raise every kind
        return False
    return True
