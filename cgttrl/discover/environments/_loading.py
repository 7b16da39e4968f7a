"""From a name, a file or an object to a checked Definition, with errors that point at the line at fault."""

import hashlib
import importlib
import inspect
import linecache
import re
import runpy
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cgttrl.discover.environments import built_in_names
from cgttrl.discover.environments._definition import Definition
from cgttrl.errors import InputError
from cgttrl.storage import digest

_NOT_MAXIMIZE = ("maximise", "minimize", "minimise", "MAXIMIZE", "MINIMIZE")  # ignoring one would search the wrong way


@dataclass(frozen=True)
class Origin:
    name: str
    file: str  # for an object that has none, its name
    identity: str  # a user's source; a built-in's name, so that its runs outlive an upgrade

    def line_of(self, name: str) -> str:
        lines = enumerate(linecache.getlines(self.file), 1)
        return self._at(next((n for n, line in lines if re.match(rf"def {name}\(|{name}\s*[:=]", line)), None))

    def explain(self, error: BaseException, name: str = "") -> str:
        """The error, and the deepest line of this file on the way to it, or else the line that defines `name`."""
        if isinstance(error, SyntaxError) and error.filename == self.file:
            return f"{self._at(error.lineno)}: SyntaxError: {error.msg}"
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == self.file]
        place = self._at(lines[-1]) if lines else self.line_of(name) if name else self.file
        return f"{place}: {type(error).__name__}: {error}".removesuffix(": ")

    @contextmanager
    def blamed(self, what: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            raise InputError(f"{what}. {self.explain(error, name)}") from error

    def _at(self, line: int | None) -> str:
        return f"{self.file}, line {line}" if line else self.file


def load(source: Any, options: dict[str, Any]) -> tuple[Origin, Definition]:
    origin, names = _find(source)
    seconds = options.pop("seconds", None)
    if seconds is not None and not (isinstance(seconds, int | float) and 0 < seconds < 1e6):
        raise InputError(f"seconds is {seconds!r}; it must be a number above 0 and under a million.")
    time_limit: dict[str, Any] = {} if seconds is None else {"seconds": seconds}

    build = getattr(names, "build", None) if not hasattr(names, "score") else None
    accepted = inspect.signature(build).parameters if callable(build) else {}
    if unknown := [option for option in options if option not in accepted]:
        allowed = ", ".join(sorted({*accepted, "seconds"}))
        raise InputError(f"The environment {origin.name} has no option {unknown[0]!r}. It takes: {allowed}.")
    if callable(build):
        with origin.blamed("The environment could not be built", "build"):
            names = build(**options, **(time_limit if "seconds" in accepted else {}))

    given = {field.name: getattr(names, field.name) for field in fields(Definition) if hasattr(names, field.name)}
    for required, example in [("description", 'description = "..."'), ("score", "def score(solution): ...")]:
        if required not in given:
            raise InputError(f"{origin.file} does not define `{required}`. Add: {example}")
    for misspelt in _NOT_MAXIMIZE:
        if isinstance(getattr(names, misspelt, None), bool) and "maximize" not in given:
            raise InputError(
                f"{origin.line_of(misspelt)}: `{misspelt}` has no effect. Set `maximize` to True or False."
            )
    definition = Definition(**given | time_limit)
    for name, mistake in definition.mistakes():
        raise InputError(f"{origin.line_of(name)}: {mistake}.")
    return origin, definition


def fingerprint(origin: Origin, options: dict[str, Any]) -> str:
    """Of what decides a solution's score. An option that names a file counts by the file's content."""
    return digest([origin.identity, {name: _content(options[name]) for name in sorted(options) if name != "seconds"}])


def source_of(*definitions: Any) -> str:
    return "\n".join(textwrap.dedent(inspect.getsource(definition)) for definition in definitions)


def _content(option: Any) -> str:
    if isinstance(option, str | Path) and Path(option).is_file():
        with Path(option).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return repr(option)


def _find(source: Any) -> tuple[Origin, Any]:
    if not isinstance(source, str | Path):
        return _origin_of_object(source), source
    if source in built_in_names():
        module = importlib.import_module(f"{__package__}.{source}")
        return Origin(str(source), inspect.getfile(module), str(source)), module
    path = Path(source).expanduser()
    if path.suffix != ".py":
        raise InputError(
            f"There is no environment {str(source)!r}. Give a .py file, or: {', '.join(built_in_names())}."
        )
    try:
        origin = Origin(path.stem, str(path), hashlib.sha256(path.read_bytes()).hexdigest())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    linecache.checkcache(origin.file)
    # Not imported, so cloudpickle sends its functions by value to a machine that lacks the file.
    with origin.blamed("The environment could not be loaded"):
        return origin, SimpleNamespace(**runpy.run_path(origin.file))


def _origin_of_object(source: Any) -> Origin:
    name = getattr(source, "__name__", type(source).__name__).rpartition(".")[2]
    score = getattr(source, "score", None)
    try:
        written = source if inspect.ismodule(source) else score
        file, text = inspect.getfile(written), inspect.getsource(written)  # type: ignore[arg-type]
    except (OSError, TypeError):  # typed at a prompt, or not Python
        file, text = name, ""
    return Origin(name, file, f"{getattr(source, 'description', '')}\n{text}")
