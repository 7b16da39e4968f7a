"""One call of `adapt`: drive the loop from a run's checkpoint until it must stop, then write the results."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from threading import Event

from cgttrl.adapter import Adapter
from cgttrl.answering import Answering, answer_greedily
from cgttrl.budget import Cost, total
from cgttrl.errors import Cancelled, InputError
from cgttrl.guard import BASE, Check, Probe, Verdict, is_check_due, is_futile
from cgttrl.loop import Step, steps, warm_up
from cgttrl.report import render_run
from cgttrl.results import Answer, Progress, Run, Stage, Status
from cgttrl.run_folder import Checkpoint, Identity, RunFolder
from cgttrl.runtime import Runtime
from cgttrl.storage import write_atomically
from cgttrl.voting import Voting
from cgttrl.wording import headline, reasons


class _OutOfTime(Exception):
    """The budget ran out partway through a step."""


@dataclass(kw_only=True)
class Adaptation:
    runtime: Runtime
    method: Voting
    probe: Probe | None  # None: no guard
    start: Adapter | None  # an earlier run's
    folder: RunFolder
    identity: Identity
    epochs: int | None  # None: the recipe's, or as far as the run has already gone
    budget: Cost  # for the whole run, with its work before a resume
    on_step: Callable[[Step], None]
    on_progress: Callable[[Progress], None]
    cancel: Event
    checkpoint: Checkpoint = field(init=False)
    checks: list[Check] = field(init=False)

    def run(self) -> Run:
        """Leave the folder at the last whole step, and the runtime with the kept adapter, however the work ends."""
        self._restore()
        if len(self._steps) > self._last_step:
            raise InputError(f"epochs is {self.epochs}, but this run has already gone further. It may only grow.")
        self.folder.write_manifest(self.identity, {"status": "running"})
        try:
            status = self._train()
            self._check()
            self._answer()
        except Cancelled:
            self._restore()
            status = "cancelled"
        except BaseException:  # Ctrl-C, a full disk, or an error in a listener
            self._restore()
            self._conclude("interrupted")
            raise
        return self._conclude(status)

    @property
    def _steps(self) -> Sequence[Step]:
        return self.checkpoint.steps

    @property
    def _last_step(self) -> int:
        if self.epochs is None:
            usual = self.method.settings.usual_epochs(len(self.method.questions))
            return max(usual * self.method.steps_per_epoch, len(self._steps))
        return self.epochs * self.method.steps_per_epoch

    @property
    def _spent(self) -> Cost:
        return total(step.cost for step in self._steps) + total(check.cost for check in self.checks)

    @property
    def _verdict(self) -> Verdict | None:
        return Verdict.reach(self.checks) if self.checks else None

    @property
    def _kept_step(self) -> int:
        """With a guard, an adapter that has not been checked is never handed back."""
        if self.probe is None:
            return len(self._steps)
        return verdict.kept.step if (verdict := self._verdict) else BASE

    def _adapter_of(self, step: int) -> Adapter:
        if step == BASE or (step == 0 and self.start is None):
            return Adapter.fresh(self.runtime.layer_shapes, self.method.settings.rank, self.method.settings.seed)
        if step == 0 and self.start:
            return self.start
        return self.checkpoint.adapter if step == len(self._steps) else self.folder.checked_adapter(step)

    def _restore(self) -> None:
        self.checkpoint, self.checks = self.folder.restore(self._adapter_of(0))
        self._resume_learner()
        self._publish()

    def _resume_learner(self) -> None:
        self.runtime.set_adapter(self.checkpoint.adapter)
        self.runtime.set_optimizer_state(self.checkpoint.optimizer)

    def _publish(self) -> None:
        self.folder.publish(self._adapter_of(self._kept_step))

    def _train(self) -> Status:
        if len(self._steps) < self._last_step:
            warm_up(self.runtime, self.method)
        first_step, start, before = len(self._steps), time.monotonic(), self._spent.seconds
        deadline = start + self.budget.seconds - before

        def on_progress(share: float) -> None:
            now, done = time.monotonic(), len(self._steps) + share
            if now > deadline:
                raise _OutOfTime
            spent = Cost(before + now - start, self._spent.tokens).share_of(self.budget)
            left = _time_left(now - start, done - first_step, self._last_step - done)
            self._tell("adapting", min(max(done / self._last_step, spent), 1), left and min(left, deadline - now))

        loop = steps(self.runtime, self.method, self._steps, on_progress)
        try:
            while len(self._steps) < self._last_step:
                if stop := self._ask_the_guard():
                    return stop
                cheapest = min(
                    (step.cost for step in self._steps), key=lambda c: c.share_of(self.budget), default=Cost()
                )
                if (self._spent + cheapest).share_of(self.budget) > 1:
                    return "budget"  # the next step would only be abandoned
                history = [*self._steps, next(loop)]
                self.checkpoint = Checkpoint(self.runtime.get_adapter(), self.runtime.get_optimizer_state(), history)
                self.folder.save(self.checkpoint)
                if self.probe is None:
                    self._publish()
                self.on_step(history[-1])
        except _OutOfTime:
            self._restore()
            return "budget"
        return "finished"

    def _ask_the_guard(self) -> Status | None:
        if self.probe and is_check_due(self._steps):
            self._check()
            if (verdict := self._verdict) and verdict.harm:
                return "harmful"
        return "futile" if self.probe and is_futile(self._steps, self.method.steps_per_epoch) else None

    def _check(self) -> None:
        """Probe the latest adapter and what it must be compared with, unless that is done or nothing has changed."""
        wanted = [0] if self.start else []
        if any(step.updates for step in self._steps):
            wanted.append(len(self._steps))
        if not (self.probe and wanted):
            return
        # A check made only because an earlier call ended there is dropped, so that going on equals never stopping.
        checks = [c for c in self.checks if c.step in (BASE, *wanted) or is_check_due(self._steps[: c.step])]
        for step in [BASE, *wanted]:
            if step not in [check.step for check in checks]:
                checks.append(self._probe(self.probe, step))
                self.folder.save_checks(checks, self._adapter_of(step))
                self.checks = list(checks)
        self._resume_learner()
        self._publish()

    def _probe(self, probe: Probe, step: int) -> Check:
        self.runtime.set_adapter(self._adapter_of(step))
        questions, prompter = probe.questions, self.method.prompter.after_training()
        parts = list(answer_greedily(self.runtime, prompter, questions, self._teller("checking", len(questions))))
        replies = [reply for chunk, _ in parts for reply in chunk]
        graded = zip(replies, questions, probe.examples, strict=False)
        right = [reply.is_right(question, example.answer) for reply, question, example in graded]
        return Check(step, replies, right, total(cost for _, cost in parts))

    def _answering(self) -> Answering:
        """Put the kept adapter in place. If later ones did harm, the votes that they cast are left out."""
        kept, verdict = self._kept_step, self._verdict
        self.runtime.set_adapter(self._adapter_of(kept))
        trusted = self._steps
        if verdict and verdict.harm:  # a step's samples come from the adapter before it
            trusted = [] if kept == BASE and self.start else trusted[: max(kept, 0) + 1]
        return Answering(self.runtime, self.method, self.folder.greedy_replies, self.folder.late_votes, kept, trusted)

    def _answer(self) -> None:
        answering, count = self._answering(), len(self.method.questions)
        answering.answer(self._teller("answering", count))
        if (verdict := self._verdict) and verdict.harm:
            answering.vote_on_the_rest(
                lambda cost: (self._spent + cost).share_of(self.budget) < 1, self._teller("voting", count)
            )

    def _teller(self, stage: Stage, count: int) -> Callable[[int], None]:
        start, first = time.monotonic(), None

        def tell(done: int) -> None:
            nonlocal first
            first = done if first is None else first
            self._tell(stage, done / count, _time_left(time.monotonic() - start, done - first, count - done))

        return tell

    def _tell(self, stage: Stage, share: float, seconds_left: float | None) -> None:
        if self.cancel.is_set():
            raise Cancelled
        agreement = self._steps[-1].diagnostics["agreement"] if self._steps else None
        self.on_progress(Progress(stage, share, seconds_left, agreement))

    def _conclude(self, status: Status) -> Run:
        answering = self._answering()
        replies, least = answering.replies(), self.method.settings.votes + 1
        answers = [
            Answer.elect(question, given, due=max(least, len(given)))
            for question, given in zip(self.method.questions, replies, strict=True)
        ]
        kept, cost = self._kept_step, self._spent + answering.cost()
        run = Run(self.folder.path, status, answers, self._steps, bool(self.start), kept, self._verdict, cost)
        self.folder.answers.reset(map(asdict, answers))
        page = render_run(run, self.identity, self.method, self.probe, replies)
        write_atomically(self.folder.report, page.encode())
        told = {"verdict": " ".join([headline(run), *reasons(run)]), "runtime": self.runtime.description}
        self.folder.write_manifest(self.identity, run.outcome() | told)
        return run


def _time_left(seconds: float, done: float, remaining: float) -> float | None:
    return seconds / done * remaining if done >= 0.25 else None
