"""Whether a reply solves its task, and the paper's reward for it."""

import inspect
import os
import runpy
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event

import numpy as np

from cgttrl import sandbox
from cgttrl.curriculum import code_tests
from cgttrl.curriculum.corpus import gym
from cgttrl.curriculum.judge import Judge
from cgttrl.curriculum.task import Task
from cgttrl.data import Question
from cgttrl.engine.threads import usable_cores
from cgttrl.errors import InputError
from cgttrl.prompts import Reply
from cgttrl.storage import digest

Verify = Callable[[Task, str], bool]  # a user's own check of a whole response

_TESTS_IN_TRAINING = 20
_NO_ANSWER = -0.5
_PER_STRAY_TOKEN, _MOST_STRAY_TOKENS = 0.05, 10


def reward(*, right: bool, answered: bool, finished: bool, stray_tokens: int = 0) -> float:
    """A response that was cut off had no chance to answer. `stray_tokens` keeps an answer from hedging to a judge."""
    if right:
        return 1 - _PER_STRAY_TOKEN * min(abs(stray_tokens), _MOST_STRAY_TOKENS)
    return _NO_ANSWER if finished and not answered else 0.0


@dataclass(frozen=True)
class Verifier:
    own: Verify | None = None  # takes the place of all the others
    judge: Judge | None = None

    def __call__(self, attempts: Sequence[tuple[Task, Reply]]) -> list[bool]:
        if self.own:
            return [_ask_user(self.own, task, reply) for task, reply in attempts]
        # Samples often agree, and a program or a judge is slow.
        distinct = {(task, reply.ballot): (task, reply) for task, reply in attempts if reply.answer is not None}
        right = dict(zip(distinct, _check_all(distinct.values()), strict=True))
        if self.judge:
            doubtful = [key for key, (task, _) in distinct.items() if task.kind == "verifier" and not right[key]]
            right |= zip(doubtful, self.judge.agrees([distinct[key] for key in doubtful]), strict=True)
        return [right.get((task, reply.ballot), False) for task, reply in attempts]


def _check_all(attempts: Collection[tuple[Task, Reply]]) -> list[bool]:
    leaving = Event()
    with ThreadPoolExecutor(usable_cores(), initializer=sandbox.cancel_on, initargs=(leaving,)) as threads:
        try:
            return list(threads.map(_check, *zip(*attempts, strict=True)))
        finally:
            leaving.set()  # so that Ctrl-C does not wait for the programs that are running


def _check(task: Task, reply: Reply) -> bool:
    if task.kind == "code":
        return code_tests.passes(reply.answer or "", task.tests, _TESTS_IN_TRAINING)
    # An answer is normalised when it is read, which reasoning-gym's literal comparisons would hold against it.
    is_same = reply.is_right(Question("", task.problem), task.answer)
    return is_same or (task.kind == "gym" and gym.is_right(task, reply.answer or ""))


def _ask_user(verify: Verify, task: Task, reply: Reply) -> bool:
    try:
        right = verify(task, reply.response)
    except Exception as error:
        raise InputError(f"The verifier raised {error!r} on a response to {task.problem[:80]!r}.") from error
    if not isinstance(right, bool | np.bool_):  # a score or a message would all count as right
        raise InputError(f"The verifier returned {right!r}. It must return True or False.")
    return bool(right)


def open_verifier(source: Verify | str | os.PathLike[str] | None) -> tuple[Verify | None, str | None]:
    """The function, or a file's `verify`; and what changes when its code does."""
    if source is None:
        return None, None
    if callable(source):
        try:
            return source, digest(inspect.getsource(source))
        except (OSError, TypeError):  # typed at a prompt, or an object
            return source, digest(getattr(source, "__qualname__", type(source).__qualname__))
    path = Path(source).expanduser()
    try:
        verify = runpy.run_path(str(path)).get("verify")
    except Exception as error:
        raise InputError(f"{path} cannot be run ({error!r}).") from error
    if not callable(verify):
        raise InputError(f"{path} has no function `verify(task, response)`.")
    return verify, digest(path.read_bytes().hex())
