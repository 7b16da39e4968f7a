"""How much input is read. Each limit is checked before the work that it guards."""

from pathlib import Path

from cgttrl.errors import InputError

MAX_QUESTION_CHARACTERS = 100_000
MAX_ROWS = 2_000_000
MAX_FILE_BYTES = 2**30
MAX_WORKBOOK_BYTES = 2**27  # XML is slow to parse

# Past this size, no real table unpacks to so many times its file.
_ANY_UNPACKED_BYTES, _MAX_UNPACKED_RATIO = 2**27, 100


def byte_limit(path: Path) -> int:
    """The most that this file may hold once it is unpacked."""
    return min(MAX_FILE_BYTES, max(_ANY_UNPACKED_BYTES, _MAX_UNPACKED_RATIO * path.stat().st_size))


def check_bytes(size: int, limit: int, place: str | Path) -> None:
    if size > limit:
        raise InputError(f"{place} holds more than {limit / 2**20:,.0f} MiB unpacked, the limit. Use a part of it.")


def check_rows(count: int, place: str | Path) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{place} has more than {MAX_ROWS:,} rows, the limit. Use a part of it.")
