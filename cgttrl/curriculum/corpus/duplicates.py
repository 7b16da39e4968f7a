"""The paper's duplicates: tasks of one kind and answer, where nearly all of one's tokens are among the other's.

If a set may lack only m of its tokens, then any m + 1 of them include a shared one. So only tasks that hold one of the
smaller set's m + 1 rarest tokens are compared, and a bit mask of each set rules out most of those at a glance.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count

import numba
import numpy as np

from cgttrl.curriculum.corpus.text import plain, plain_answer, tokens
from cgttrl.curriculum.task import Kind, Task

SHARED_PERCENT: dict[Kind, int] = {"math": 80, "code": 95, "verifier": 100, "gym": 100}
_MASK_WORDS = 4


def earlier_duplicates(tasks: Iterable[Task]) -> np.ndarray:
    """For each task, the position of an earlier one that it repeats and that is itself kept, or -1."""
    token_ids: dict[str, int] = defaultdict(count().__next__)
    group_ids: dict[tuple[Kind, str], int] = defaultdict(count().__next__)
    keys, sizes, may_lack = array("q"), array("q"), array("q")
    for task in tasks:
        group = group_ids[task.kind, plain_answer(task.answer)]
        distinct = _token_set(task)
        keys.extend([group << 32 | token_ids[token] for token in distinct])  # so groups have no token in common
        sizes.append(len(distinct))
        may_lack.append(len(distinct) * (100 - SHARED_PERCENT[task.kind]) // 100)
    members, frequencies = _rarest_first(np.asarray(keys), np.asarray(sizes))
    return _scan(members, _starts(np.asarray(sizes)), np.asarray(may_lack), _starts(frequencies))


def _token_set(task: Task) -> Collection[str]:
    text = plain(task.description)
    # Generated tasks differ in order, signs and repeats, which a set of tokens does not show.
    return [text] if task.kind == "gym" else dict.fromkeys(tokens(text) or [text])


def _rarest_first(keys: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the tokens from the rarest, and sort each task's. Also give how many tasks hold each."""
    _, members, frequencies = np.unique(keys, return_inverse=True, return_counts=True)
    order = np.argsort(frequencies, kind="stable")
    members = np.argsort(order)[members] | np.repeat(np.arange(len(sizes)) << 32, sizes)
    return np.sort(members) & 0xFFFFFFFF, frequencies[order]


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)])


def _scan(members: np.ndarray, starts: np.ndarray, may_lack: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Task t has the tokens `members[starts[t]:starts[t + 1]]`, and token k's holders are listed from `slots[k]`."""
    # Of the kept tasks, list 0 has all that hold a token, and list 1 those that have it among their rarest.
    holders, ends = np.empty((2, len(members)), np.int32), np.stack([slots, slots])
    masks, held_by = np.zeros((len(may_lack), _MASK_WORDS), np.int64), np.full(len(slots), -1)
    repeated = np.full(len(may_lack), -1)
    _compare(members, starts, may_lack, slots, holders, ends, masks, held_by, repeated)
    return repeated


@numba.njit(cache=True)
def _compare(*arrays: np.ndarray) -> None:
    members, starts, may_lack, slots, holders, ends, masks, held_by, repeated = arrays
    for task in range(len(repeated)):
        start, end = starts[task], starts[task + 1]
        rare_end = start + may_lack[task] + 1
        for token in members[start:end]:
            held_by[token] = task
            masks[task, token // 64 % _MASK_WORDS] |= 1 << token % 64
        for which in range(2):
            for token in members[start : end if which else rare_end]:
                for other in holders[which, slots[token] : ends[which, token]]:
                    if repeated[task] >= 0:
                        break
                    smaller, larger = (other, task) if which else (task, other)
                    lacking = 0
                    for word in range(_MASK_WORDS):
                        lacking += _bit_count(masks[smaller, word] & ~masks[larger, word])
                    if lacking <= may_lack[smaller]:
                        lacking = starts[smaller + 1] - starts[smaller]
                        for theirs in members[starts[other] : starts[other + 1]]:
                            lacking -= held_by[theirs] == task
                        repeated[task] = other if lacking <= may_lack[smaller] else -1
        if repeated[task] >= 0:
            continue
        for which in range(2):
            for token in members[start : rare_end if which else end]:
                holders[which, ends[which, token]] = task
                ends[which, token] += 1


@numba.njit(cache=True)
def _bit_count(bits: int) -> int:
    ones = 0
    while bits:  # the compiler makes this one instruction
        bits &= bits - 1
        ones += 1
    return ones
