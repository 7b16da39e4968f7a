"""One call of `adapt`: drive the loop from a run's checkpoint until it must stop, then write the results."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from threading import Event

from cgttrl.answering import Answering
from cgttrl.budget import Cost
from cgttrl.errors import Cancelled, InputError
from cgttrl.guard import is_check_due, is_futile
from cgttrl.keeper import Keeper
from cgttrl.loop import Step, warm_up
from cgttrl.pacing import steps_within, time_left
from cgttrl.report import render_run
from cgttrl.results import Answer, Progress, Run, Stage, Status
from cgttrl.run_folder import Identity, RunFolder
from cgttrl.runtime import Runtime
from cgttrl.storage import write_atomically
from cgttrl.voting import Voting
from cgttrl.wording import headline, reasons


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    runtime: Runtime
    method: Voting
    keeper: Keeper
    folder: RunFolder
    identity: Identity
    epochs: int | None  # None: the recipe's, or as far as the run has already gone
    budget: Cost  # for the whole run, with its work before a resume
    on_step: Callable[[Step], None]
    on_progress: Callable[[Progress], None]
    cancel: Event

    def run(self) -> Run:
        """Leave the folder at the last whole step, and the runtime with the kept adapter, however the work ends."""
        self.keeper.restore()
        if len(self.keeper.steps) > self._last_step:
            raise InputError(f"epochs is {self.epochs}, but this run has already gone further. It may only grow.")
        self.folder.write_manifest(self.identity, {"status": "running"})
        try:
            status = self._train()
            self._check()
            self._answer()
        except Cancelled:
            self.keeper.restore()
            status = "cancelled"
        except BaseException:  # Ctrl-C, a full disk, or an error in a listener
            self.keeper.restore()
            self._conclude("interrupted")
            raise
        return self._conclude(status)

    @property
    def _last_step(self) -> int:
        if self.epochs is None:
            usual = self.method.settings.usual_epochs(len(self.method.questions))
            return max(usual * self.method.steps_per_epoch, len(self.keeper.steps))
        return self.epochs * self.method.steps_per_epoch

    def _train(self) -> Status:
        keeper, last_step = self.keeper, self._last_step
        if len(keeper.steps) < last_step:
            keeper.use_latest()
            warm_up(self.runtime, self.method)
        loop = steps_within(
            self.runtime,
            self.method,
            keeper.steps,
            last_step=last_step,
            budget=self.budget,
            spent=lambda: keeper.spent,
            on_share=partial(self._tell, "adapting"),
        )
        while len(keeper.steps) < last_step:
            if stop := self._ask_the_guard():
                return stop
            if (step := next(loop, None)) is None:
                return "budget"
            keeper.save(step)
            self.on_step(step)
        return "finished"

    def _ask_the_guard(self) -> Status | None:
        keeper = self.keeper
        if keeper.probe is None:
            return None
        if is_check_due(keeper.steps):
            self._check()
            if (verdict := keeper.verdict) and verdict.calls_for_stopping:
                return "harmful"
            keeper.use_latest()
        return "futile" if is_futile(keeper.steps, self.method.steps_per_epoch) else None

    def _check(self) -> None:
        if probe := self.keeper.probe:
            self.keeper.check(self._teller("checking", len(probe.part_for(self.keeper.steps).questions)))

    def _answering(self) -> Answering:
        keeper, folder = self.keeper, self.folder
        keeper.use_kept()
        journals = folder.greedy_replies, folder.late_votes
        return Answering(self.runtime, self.method, *journals, keeper.kept_step, keeper.trusted_steps)

    def _answer(self) -> None:
        answering, count, spent = self._answering(), len(self.method.questions), self.keeper.spent
        answering.answer(self._teller("answering", count))
        if self.keeper.found_harm:
            answering.vote_on_the_rest(
                lambda cost: (spent + cost).share_of(self.budget) < 1, self._teller("voting", count)
            )

    def _teller(self, stage: Stage, count: int) -> Callable[[int], None]:
        start, first = time.monotonic(), None

        def tell(done: int) -> None:
            nonlocal first
            first = done if first is None else min(first, done)
            self._tell(stage, done / count, time_left(time.monotonic() - start, done - first, count - done))

        return tell

    def _tell(self, stage: Stage, share: float, seconds_left: float | None) -> None:
        if self.cancel.is_set():
            raise Cancelled
        agreement = self.keeper.steps[-1].diagnostics["agreement"] if self.keeper.steps else None
        self.on_progress(Progress(stage, share, seconds_left, agreement))

    def _conclude(self, status: Status) -> Run:
        keeper, answering = self.keeper, self._answering()
        replies, least = answering.replies(), self.method.settings.votes + 1
        answers = [
            Answer.elect(question, given, due=max(least, len(given)))
            for question, given in zip(self.method.questions, replies, strict=True)
        ]
        cost, continued = keeper.spent + answering.cost(), keeper.start is not None
        run = Run(self.folder.path, status, answers, keeper.steps, continued, keeper.kept_step, keeper.verdict, cost)
        run = replace(run, summary=" ".join([headline(run), *reasons(run)]))
        self.folder.answers.reset(map(asdict, answers))
        write_atomically(
            self.folder.report, render_run(run, self.identity, self.method, keeper.probe, replies).encode()
        )
        self.folder.write_manifest(self.identity, run.outcome() | {"runtime": self.runtime.description})
        return run
