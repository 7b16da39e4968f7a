"""The errors that callers are meant to catch."""


class InputError(ValueError):
    """What the user gave is at fault. The message names the cause and the remedy."""
