"""One call of `adapt`: drive the loop from a run's checkpoint until it must stop, then write the results."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from threading import Event
from typing import Any

from cgttrl.adapter import Adapter
from cgttrl.cg_ttrl import CgTtrl
from cgttrl.errors import Cancelled, InputError
from cgttrl.loop import Step, steps, warm_up
from cgttrl.prompts import Reply
from cgttrl.report import render_report
from cgttrl.results import Answer, Progress, Run, Stage, Status
from cgttrl.run_folder import Checkpoint, Identity, RunFolder
from cgttrl.runtime import Prompt, Runtime
from cgttrl.storage import write_atomically

_ANSWERED_TOGETHER = 16  # more would gain little speed, and each prompt takes its own cache


class _OutOfTime(Exception):
    """The budget ran out partway through a step."""


@dataclass(kw_only=True)
class Adaptation:
    runtime: Runtime
    method: CgTtrl
    folder: RunFolder
    identity: Identity
    epochs: int
    budget: float  # seconds for the whole run, with its steps before a resume
    on_step: Callable[[Step], None]
    on_progress: Callable[[Progress], None]
    cancel: Event
    checkpoint: Checkpoint = field(init=False)

    def run(self) -> Run:
        """Leave the folder and the runtime at the last whole step, however the work ends."""
        self._restore()
        if len(self.checkpoint.steps) > self._last_step:
            raise InputError(f"epochs is {self.epochs}, but this run has already gone further. It may only grow.")
        self.folder.write_manifest(self.identity, {"status": "running"})
        try:
            status = self._train()
            self._answer_greedily()
        except Cancelled:
            self._restore()
            status = "cancelled"
        except BaseException:  # Ctrl-C, a full disk, or an error in a listener
            self._restore()
            self._conclude("interrupted")
            raise
        return self._conclude(status)

    @property
    def _last_step(self) -> int:
        return self.epochs * self.method.steps_per_epoch

    def _restore(self) -> None:
        settings = self.method.settings
        self.checkpoint = self.folder.restore(Adapter.fresh(self.runtime.layer_shapes, settings.rank, settings.seed))
        self.runtime.set_adapter(self.checkpoint.adapter)
        self.runtime.set_optimizer_state(self.checkpoint.optimizer)

    def _train(self) -> Status:
        history = list(self.checkpoint.steps)
        if len(history) < self._last_step:
            warm_up(self.runtime, self.method)
        first_step, start = len(history), time.monotonic()
        deadline = start + self.budget - sum(step.seconds for step in history)

        def on_progress(share: float) -> None:
            now, done = time.monotonic(), len(history) + share
            if now > deadline:
                raise _OutOfTime
            left = _time_left(now - start, done - first_step, self._last_step - done)
            spent = 1 - (deadline - now) / self.budget if deadline < float("inf") else 0.0
            self._tell("adapting", max(done / self._last_step, spent), left and min(left, deadline - now))

        loop = steps(self.runtime, self.method, len(history), on_progress)
        try:
            while len(history) < self._last_step:
                if history and time.monotonic() + min(step.seconds for step in history) > deadline:
                    return "budget"  # the next step would only be abandoned
                history.append(next(loop))
                self.checkpoint = Checkpoint(self.runtime.get_adapter(), self.runtime.get_optimizer_state(), history)
                self.folder.save(self.checkpoint)
                self.on_step(history[-1])
        except _OutOfTime:
            self._restore()
            return "budget"
        return "finished"

    def _answer_greedily(self) -> None:
        """Have the adapted model answer every question once, with the same examples as in training."""
        questions, prompter = self.method.questions, self.method.prompter
        journal, step = self.folder.greedy_replies, len(self.checkpoint.steps)
        journal.reset(rows := journal.read())  # without any line that a crash cut short
        done = first = sum(len(row["record"]) for row in rows if row["step"] == step)
        start = time.monotonic()

        def on_tokens(_: object, ended: int) -> None:
            left = _time_left(time.monotonic() - start, done - first, len(questions) - done)
            self._tell("answering", (done + ended) / len(questions), left)

        while chunk := questions[done : done + _ANSWERED_TOGETHER]:
            prompts = [Prompt(prompter.prompt(question)) for question in chunk]
            groups = self.runtime.sample(prompts, prompter.sampling(votes=1), on_tokens)
            record = [
                {"question": index, "replies": [asdict(prompter.read(questions[index], completion))]}
                for index, [completion] in enumerate(groups, done)
            ]
            journal.append({"step": step, "record": record})
            done += len(chunk)

    def _tell(self, stage: Stage, share: float, seconds_left: float | None) -> None:
        if self.cancel.is_set():
            raise Cancelled
        agreement = self.checkpoint.steps[-1].diagnostics["agreement"] if self.checkpoint.steps else None
        self.on_progress(Progress(stage, share, seconds_left, agreement))

    def _conclude(self, status: Status) -> Run:
        """Each question's latest vote, joined by its latest greedy reply, which comes first and so settles a tie."""
        greedy = _latest_replies(row["record"] for row in self.folder.greedy_replies.read())
        sampled = _latest_replies(step.record for step in self.checkpoint.steps)
        answers = []
        for index, question in enumerate(self.method.questions):
            replies = [Reply(**reply) for reply in greedy.get(index, []) + sampled.get(index, [])]
            answers.append(Answer.elect(question, replies, due=self.method.settings.votes + 1))
        run = Run(self.folder.path, status, answers, self.checkpoint.steps)
        self.folder.answers.reset(map(asdict, answers))
        write_atomically(self.folder.report, render_report(run, self.identity).encode())
        self.folder.write_manifest(self.identity, run.outcome() | {"runtime": self.runtime.description})
        return run


def _latest_replies(records: Iterable[Any]) -> dict[int, list[Any]]:
    return {row["question"]: row["replies"] for record in records for row in record}


def _time_left(seconds: float, done: float, remaining: float) -> float | None:
    return seconds / done * remaining if done >= 0.25 else None
