"""A bundle's model with one user's questions. The work is `Model.ask` and `Model.adapt`, as on a laptop."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from cgttrl.answers.symbolic import judged_by
from cgttrl.data import Question, read_questions
from cgttrl.device import formulas
from cgttrl.device.bundle import Bundle
from cgttrl.device.home import Home
from cgttrl.device.runtime import DeviceRuntime, SampleLog
from cgttrl.device.turns import Turns
from cgttrl.errors import Cancelled, InputError
from cgttrl.model import Model
from cgttrl.origin import Origin
from cgttrl.results import Answer, Progress
from cgttrl.runtime import Hardware, Heartbeat, ignore

_MOST_CHARACTERS = 20_000  # of a question
_MOST_QUEUED_TOKENS = 512  # of its prompt, since training takes memory for each


class Closed(Exception):
    """The assistant has been closed."""


@dataclass(frozen=True)
class Status:
    waiting: int  # questions for later rounds
    learning: int  # questions in the round under way
    steps: int  # that this round has finished
    adapted: bool  # whether answers come from an adapter
    summary: str  # what the last round kept, and why


def _never() -> bool:
    return False


class Assistant:
    """Any thread may call it. `is_cancelled` is asked many times a second."""

    def __init__(self, bundle: Path, home: Path) -> None:
        self._bundle = opened = Bundle.open(bundle)
        self._model = Model(Origin(opened.files), opened.pool, "onnx", Hardware())
        self._model.runtime = self._runtime = DeviceRuntime(bundle)
        self._unadapted = self._model.prompter
        self._trained = replace(self._unadapted, settings=opened.training).after_training()
        self._turns, self._closed = Turns(), False
        self._home = Home(home, opened)
        try:
            self._use_kept_adapter()
        except BaseException:
            self._home.close()
            raise

    def status(self) -> Status:
        self._check_is_open()
        state = self._home.state
        return Status(len(state.waiting), len(state.learning), self._home.steps(), self._adapted, state.summary)

    def ask(
        self,
        question: str,
        *,
        votes: int = 1,
        on_text: Callable[[str], None] = ignore,
        is_cancelled: Callable[[], bool] = _never,
    ) -> Answer:
        """The question is not stored."""
        _read([question])
        heartbeat = self._heartbeat(is_cancelled)
        with self._turn(heartbeat), self._watched(heartbeat):
            return self._model.ask(question, votes=votes, on_text=on_text)

    def queue(self, texts: Sequence[str]) -> Status:
        """All of them, or none. One that is already queued counts once."""
        self._check_is_open()
        questions = _read(texts)
        for question in questions:
            self._trained.check_fits(question)
            if (length := len(self._trained.prompt(question, []))) > _MOST_QUEUED_TOKENS:
                raise InputError(
                    f"Question {question.id} makes a prompt of {length:,} tokens, and a phone learns from at most "
                    f"{_MOST_QUEUED_TOKENS}. Shorten it."
                )
        self._home.queue([question.text for question in questions])
        return self.status()

    def adapt(
        self,
        seconds: float,
        *,
        on_progress: Callable[[Progress], None] = ignore,
        is_cancelled: Callable[[], bool] = _never,
    ) -> Status:
        """Work for a slice of time, or until something has been saved if that takes longer.

        It ends early when it is cancelled, when another call needs the model, or when no question is left.
        """
        if not seconds > 0:
            raise InputError(f"The slice is {seconds} s; it must be above zero.")
        deadline = time.monotonic() + seconds
        with suppress(Cancelled), self._turn(self._heartbeat(is_cancelled), urgent=False):
            try:
                while self._home.state.learning or self._home.state.waiting:
                    self._work_on_round(deadline, on_progress, lambda: self._turns.urgent > 0 or is_cancelled())
                    if time.monotonic() > deadline:
                        break
            finally:
                self._use_kept_adapter()
        return self.status()

    def reset(self) -> Status:
        """Go back to the base model, and drop the round under way. The questions that wait stay."""
        return self._forget(self._home.reset)

    def erase(self) -> Status:
        """Delete every question and all that was learnt from them, which leaves the bundle's own adapter."""
        return self._forget(self._home.erase)

    def close(self) -> None:
        """Calls that are under way are cancelled."""
        self._closed = True
        with self._turns.take(ignore, urgent=True):
            self._home.close()

    def _work_on_round(
        self, deadline: float, on_progress: Callable[[Progress], None], must_stop: Callable[[], bool]
    ) -> None:
        """Finish the round, or raise Cancelled."""
        home = self._home
        start, log = home.begin_round(), SampleLog(home.samples)
        heartbeat = self._heartbeat(lambda: must_stop() or (log.has_advanced and time.monotonic() > deadline))
        with self._watched(heartbeat, log):
            run = self._model.adapt(
                home.state.learning,
                out=home.folder(home.state.round).path,
                start_from=start,
                on_step=lambda _: log.end_step(),
                on_progress=on_progress,
                **asdict(self._bundle.training),
            )
        if run.status == "cancelled":
            raise Cancelled
        home.end_round(run.summary)

    def _forget(self, change: Callable[[], None]) -> Status:
        with self._turn(ignore):
            change()
            self._use_kept_adapter()
        return self.status()

    def _use_kept_adapter(self) -> None:
        self._runtime.set_adapter(adapter := self._home.adapter())
        self._adapted = adapter is not None
        self._model.prompter = self._trained if self._adapted else self._unadapted

    @contextmanager
    def _turn(self, heartbeat: Heartbeat, *, urgent: bool = True) -> Iterator[None]:
        with self._turns.take(heartbeat, urgent=urgent):
            self._check_is_open()
            yield

    @contextmanager
    def _watched(self, heartbeat: Heartbeat, log: SampleLog | None = None) -> Iterator[None]:
        heartbeat()
        with self._runtime.watched(heartbeat, log), judged_by(partial(formulas.judge, heartbeat)):
            yield

    def _heartbeat(self, is_cancelled: Callable[[], bool]) -> Heartbeat:
        def heartbeat() -> None:
            if self._closed or is_cancelled():
                raise Cancelled

        return heartbeat

    def _check_is_open(self) -> None:
        if self._closed:
            raise Closed


def _read(texts: Sequence[str]) -> list[Question]:
    for number, text in enumerate(texts, 1):
        if len(text) > _MOST_CHARACTERS:
            raise InputError(f"Question {number} has {len(text):,} characters; the most is {_MOST_CHARACTERS:,}.")
    return read_questions(texts)
