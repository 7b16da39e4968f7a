"""The errors that callers are meant to catch."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # of an OSError: the disk, a quota, or a limit on a file's size


class InputError(ValueError):
    """What the user gave is at fault. The message names the cause and the remedy."""


class Cancelled(Exception):
    """The caller's `cancel` event was set before the answer was complete."""


@contextmanager
def needing_extra(extra: str | None, called: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        wanted = f'".[{extra}]", in a clone of cgttrl' if extra else error.name
        raise InputError(f"{called} needs {error.name}. Install it: pip install {wanted}") from error
