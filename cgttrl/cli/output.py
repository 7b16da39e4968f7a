"""Results go to standard output, and all else to standard error. Text from users and models stays text."""

import json
import re
import sys
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # escape sequences would drive the terminal


def show(text: str, end: str = "\n") -> None:
    print(_printable(text), end=end, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr, flush=True)


def one_line(text: str, width: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))
