"""The errors that callers are meant to catch."""


class InputError(ValueError):
    """What the user gave is at fault. The message names the cause and the remedy."""


class Cancelled(Exception):
    """The caller's `cancel` event was set before the answer was complete."""
