"""Results go to standard output, and all else to standard error. Text from users and models stays text."""

import json
import sys
from typing import Any

from cgttrl.printable import printable


def show(text: str, end: str = "\n") -> None:
    encoding = sys.stdout.encoding or "utf-8"  # a pipe on Windows has one that lacks most characters
    print(printable(text).encode(encoding, "backslashreplace").decode(encoding), end=end, flush=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= width else f"{line[: width - 3]}..."
