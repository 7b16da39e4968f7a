"""The errors that callers are meant to catch."""

import errno

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # of an OSError: the disk, a quota, or a limit on a file's size


class InputError(ValueError):
    """What the user gave is at fault. The message names the cause and the remedy."""


class Cancelled(Exception):
    """The caller's `cancel` event was set before the answer was complete."""
