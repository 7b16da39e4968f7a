"""One call of `adapt` or `curriculum`: drive the loop from a checkpoint until it must stop, then write results."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial

from cgttrl.answering import Answering
from cgttrl.controls import Controls, always_concluding
from cgttrl.errors import InputError
from cgttrl.guard import is_check_due, is_futile
from cgttrl.keeper import Keeper
from cgttrl.loop import warm_up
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
    controls: Controls[Progress]
    render: Callable[..., str] = render_run

    def run(self) -> Run:
        """Leave the folder at the last whole step, and the runtime with the kept adapter, however the work ends."""
        self.keeper.restore()
        if len(self.keeper.steps) > self._last_step:
            limit = f"steps is {self.controls.steps}" if self.controls.steps else f"epochs is {self.controls.epochs}"
            raise InputError(f"{limit}, but this run has already gone further. It may only grow.")
        self.folder.write_manifest(self.identity, {"status": "running"})
        return always_concluding(self._work, self._conclude)

    def _work(self) -> Status:
        status = self._train()
        self._check()
        self._answer()
        return status

    @property
    def _last_step(self) -> int:
        if self.controls.steps:
            return self.controls.steps
        if self.controls.epochs:
            return self.method.steps_in(self.controls.epochs)
        usual = self.method.settings.usual_epochs(len(self.method.questions))
        return max(self.method.steps_in(usual), len(self.keeper.steps))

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
            budget=self.controls.budget,
            spent=lambda: keeper.spent,
            on_share=partial(self._tell, "adapting"),
        )
        while len(keeper.steps) < last_step:
            if stop := self._ask_the_guard():
                return stop
            if (step := next(loop, None)) is None:
                return "budget"
            keeper.save(step)
            self.controls.on_step(step)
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
        return "futile" if is_futile(keeper.steps, self.method.steps_in(1)) else None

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
        if self.keeper.found_harm and not self.method.settings.wants_code:
            answering.vote_on_the_rest(
                lambda cost: (spent + cost).share_of(self.controls.budget) < 1, self._teller("voting", count)
            )

    def _teller(self, stage: Stage, count: int) -> Callable[[int], None]:
        start, first = time.monotonic(), None

        def tell(done: int) -> None:
            nonlocal first
            first = done if first is None else min(first, done)
            self._tell(stage, done / count, time_left(time.monotonic() - start, done - first, count - done))

        return tell

    def _tell(self, stage: Stage, share: float, seconds_left: float | None) -> None:
        agreement = self.keeper.steps[-1].diagnostics.get("agreement") if self.keeper.steps else None
        self.controls.tell(Progress(stage, share, seconds_left, agreement))

    def _conclude(self, status: Status) -> Run:
        if status in ("cancelled", "interrupted"):
            self.keeper.restore()  # it may be ahead of what was saved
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
            self.folder.report, self.render(run, self.identity, self.method, keeper.probe, replies).encode()
        )
        self.folder.write_manifest(self.identity, run.outcome() | {"runtime": self.runtime.description})
        return run
