"""Converting a model to a runtime's own format once."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from cgttrl.model_files import fingerprint, read_json
from cgttrl.storage import cache_folder, digest


def converted(model: Path, form: str, write: Callable[[Path], None]) -> Path:
    """The cached folder that `write` fills. `form` names all else that it depends on, such as "gguf-q8_0-v1"."""
    key = digest([fingerprint(model), read_json(model / "config.json")])[:16]
    return filled_once(cache_folder() / "models" / f"{key}-{form}", write)


def filled_once(folder: Path, write: Callable[[Path], None]) -> Path:
    """The folder is whole or absent, however a process ends, and one process waits for another's work."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                partial = Path(f"{folder}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    write(partial)
                    partial.rename(folder)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
    return folder
