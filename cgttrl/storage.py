"""Where cgttrl keeps its files, and how it replaces one without risking the old."""

import os
from pathlib import Path

import platformdirs


def data_folder() -> Path:
    """What only the user can replace: runs and added pools."""
    return Path(os.environ.get("CGTTRL_HOME") or platformdirs.user_data_dir("cgttrl"))


def cache_folder() -> Path:
    """What can be rebuilt at any time."""
    home = os.environ.get("CGTTRL_HOME")
    return Path(home) / "cache" if home else Path(platformdirs.user_cache_dir("cgttrl"))


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the new one, whenever the process dies or the disk fills."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
