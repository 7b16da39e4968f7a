"""One problem to search: its prompt, its starting state, and the score of a model's response.

A user's file and a built-in have the same form, which `environments/_definition.py` lists.
"""

import json
import numbers
import reprlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from cgttrl import sandbox
from cgttrl.discover.environments._definition import Definition
from cgttrl.discover.environments._loading import Origin, fingerprint, load, source_of
from cgttrl.discover.environments._pictures import inert
from cgttrl.discover.environments._prompting import usual_prompt
from cgttrl.discover.environments._running import answer_in, run_program
from cgttrl.errors import InputError

_LARGEST_FILE = 64 << 20  # bytes of a claimed solution


@dataclass(frozen=True)
class State:
    code: str = ""  # the program; in the forms `text` and `json`, the answer as written
    artefact: Any = None  # the solution, as JSON data; None where the code is the solution
    value: float | None = None  # higher is better; None for an empty start
    figure: float | None = None  # the problem's own figure
    output: str = ""  # the end of what the program printed

    @property
    def solution(self) -> Any:
        return self.code if self.artefact is None else self.artefact


@dataclass(frozen=True)
class Evaluation:
    """A failure has no state and no reward. Train on `group_rewards`, which places it below every valid candidate."""

    state: State | None
    reward: float | None
    error: str = ""
    archivable: bool = True  # False: rewarded, and may be the best, but no start for later steps


class Verdict(NamedTuple):
    valid: bool
    figure: float | None
    reason: str


def group_rewards(evaluations: Sequence[Evaluation]) -> list[float]:
    """Failures get the paper's 0 if every valid reward is above that, and otherwise less than the lowest."""
    valid = [e.reward for e in evaluations if e.reward is not None]
    lowest = min(valid, default=1.0)
    failure = 0.0 if lowest > 0 else lowest - (max(max(valid) - lowest, -lowest) or 1.0)
    return [failure if e.reward is None else e.reward for e in evaluations]


@dataclass(frozen=True)
class Environment:
    origin: Origin
    fingerprint: str
    definition: Definition
    helpers: str = ""  # their source, read where the file is
    _starts: dict[int, State] = field(default_factory=dict, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.origin.name

    @property
    def maximize(self) -> bool:
        return self.definition.maximize

    @property
    def parallel(self) -> int:
        """How many candidates may be scored at once."""
        return self.definition.parallel

    def check(self) -> None:
        """Raise InputError now for what would fail every candidate: no sandbox, compiler or GPU, or a bad scorer."""
        self._check_machine()
        state = self.start(0)
        with self.origin.blamed("The starting state could not be shown"):
            if not isinstance(prompt := self.prompt(state), str):
                place = self.origin.line_of("prompt")
                raise InputError(f"{place}: `prompt` returned {reprlib.repr(prompt)}, not text.")
            self._draw(state)
        if state.figure is not None:
            with self.origin.blamed("The starting state could not be rewarded", "reward"):
                self._rewarded(state)

    def start(self, seed: int) -> State:
        start = self.definition.start
        seed = seed if callable(start) else 0  # scoring a start may take a compile or a benchmark
        if seed not in self._starts:
            with self.origin.blamed("The starting state could not be made", "start"):
                solution = _as_data(start(seed) if callable(start) else start)
            with self.origin.blamed("The starting state could not be scored", "score"):
                self._starts[seed] = State() if solution is None else self._given(solution)
        return self._starts[seed]

    def prompt(self, state: State) -> str:
        own = self.definition.prompt
        return own(state) if own else usual_prompt(self.definition, self.helpers, state)

    def evaluate(self, response: str, parent: State) -> Evaluation:
        """Thread-safe. Whatever is wrong with the response, the result is a failure and not an exception."""
        try:
            return self._rewarded(self._candidate(answer_in(response, self.definition.form), parent))
        except InputError:  # the machine is at fault
            raise
        except (Exception, SystemExit) as error:
            return Evaluation(None, None, self._reason(error), archivable=False)

    def score_file(self, path: str | Path) -> Verdict:
        """Check a claimed solution as it stands, with no repairs. A figure that the file claims is never read."""
        path, form = Path(path), self.definition.form
        text = _read(path)
        is_program = form == "program" and path.suffix == ".py"
        is_plain = is_program or (form in ("source", "text") and path.suffix.lower() != ".json")
        claim = text if is_plain else self._claim(path, text)
        if is_program or form == "source":
            self._check_machine()
        parent = self.start(0) if is_program else State()
        try:
            state = self._candidate(text, parent) if is_program else self._given(_as_data(claim))
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            return Verdict(False, None, self._reason(error))
        return Verdict(True, state.figure, "")

    def picture(self, state: State) -> str | None:
        """A self-contained SVG of shapes and text alone, if the environment can draw this state."""
        with suppress(Exception):  # no run is lost for want of a picture
            return self._draw(state)
        return None

    def _check_machine(self) -> None:
        if self.definition.form in ("program", "source"):
            sandbox.check_available()
        if self.definition.check:
            with self.origin.blamed("The environment's own check failed"):
                self.definition.check()

    def _candidate(self, code: str, parent: State) -> State:
        definition, output = self.definition, ""
        if definition.form == "program":
            returned, output = run_program(code, parent.artefact, self.helpers, definition.seconds)
            solution = _as_data(returned)
        elif definition.form == "json":
            solution = json.loads(code)
        else:
            solution = code.strip() if definition.form == "text" else code
        return self._scored(code, _as_data(definition.tidy(solution) if definition.tidy else solution), output)

    def _given(self, solution: Any) -> State:
        """A solution that no model wrote: a start, or a claim."""
        form = self.definition.form
        if form in ("text", "source") and isinstance(solution, str):
            return self._candidate(solution, State())
        if form == "source":
            raise ValueError(f"the solution is {reprlib.repr(solution)}, not source code")
        return self._scored(self.definition.starter if form == "program" else json.dumps(solution), solution)

    def _scored(self, code: str, solution: Any, output: str = "") -> State:
        definition = self.definition
        if solution is None:
            raise ValueError("the solution is empty")
        # A copy, in case the scorer sorts or pops what it is given.
        figure = _finite("score", definition.score(json.loads(json.dumps(solution))))
        value = _finite("value", (definition.archive_value or self._signed)(figure))
        return State(code, None if definition.form == "source" else solution, value, figure, output)

    def _rewarded(self, state: State) -> Evaluation:
        reward, archivable = self.definition.reward or self._signed, self.definition.archivable
        assert state.figure is not None
        is_kept = not archivable or bool(archivable(state.solution))
        return Evaluation(state, _finite("reward", reward(state.figure)), archivable=is_kept)

    def _signed(self, figure: float) -> float:
        return figure if self.maximize else -figure

    def _claim(self, path: Path, text: str) -> Any:
        try:
            claim = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not JSON: {error}.") from error
        keys = ["solution", "code" if self.definition.form == "source" else self.definition.file_key]
        return next((claim[key] for key in keys if claim.get(key) is not None), claim) if type(claim) is dict else claim

    def _draw(self, state: State) -> str | None:
        if not self.definition.picture or state.figure is None:
            return None
        return inert(self.definition.picture(state.solution))

    def _reason(self, error: BaseException) -> str:
        is_rejection = isinstance(error, ValueError | AssertionError) and str(error)
        reason = str(error) if is_rejection else self.origin.explain(error)
        return reason[:1000].encode(errors="replace").decode()


def open_environment(source: Any, **options: Any) -> Environment:
    """`source` is a built-in's name, the path of a Python file, a module or object of that form, or an Environment.

    Every environment takes `seconds`, the time limit of a Python candidate. An option that is None is left out.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, Environment):
        if options:
            raise InputError(
                f"{source.name} is already open, so {', '.join(options)} must be given where it is opened."
            )
        return source
    origin, definition = load(source, dict(options))
    with origin.blamed("The source of the helpers could not be read", "helpers"):
        helpers = source_of(*definition.helpers)
    return Environment(origin, fingerprint(origin, options), definition, helpers)


def _finite(what: str, number: Any) -> float:
    number = number.tolist() if hasattr(number, "tolist") else number
    is_number: bool = isinstance(number, numbers.Real) and not isinstance(number, bool)
    if not (is_number and abs(number) < 1e300):  # leaves room for a failure's reward below it
        raise ValueError(f"the {what} is {reprlib.repr(number)}, not a finite number")
    return float(number)


def _as_data(solution: Any) -> Any:
    """As it will be once stored and read back, so that `--score` and a resumed run see what the search saw."""
    return json.loads(json.dumps(solution, ensure_ascii=False, default=_unwrap).encode(), parse_constant=_refuse)


def _unwrap(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"a solution is made of lists, dicts, numbers and text, not of {type(value).__name__}")
    return value.tolist()


def _refuse(constant: str) -> None:
    raise ValueError(f"the solution holds {constant}")


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise InputError(f"{path} is larger than {_LARGEST_FILE >> 20} MiB, the most that a solution may be.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text.") from error
