"""A run's state between steps: its checkpoint, the guard's checks, and which adapter it therefore stands behind."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cgttrl.adapter import Adapter
from cgttrl.answering import OnAnswered, answer_greedily
from cgttrl.budget import Cost, total
from cgttrl.guard import BASE, Check, Probe, Verdict, is_check_due
from cgttrl.loop import Step
from cgttrl.prompts import Prompter
from cgttrl.run_folder import Checkpoint, RunFolder
from cgttrl.runtime import Runtime


@dataclass
class Keeper:
    """The folder's `adapter/` is the kept one at every moment, so a kill cannot leave an unchecked one there."""

    runtime: Runtime
    prompter: Prompter
    folder: RunFolder
    probe: Probe | None  # None: no guard
    start: Adapter | None  # an earlier run's
    _checkpoint: Checkpoint = field(init=False)
    _checks: list[Check] = field(init=False)

    @property
    def steps(self) -> Sequence[Step]:
        return self._checkpoint.steps

    @property
    def spent(self) -> Cost:
        return total(step.cost for step in self.steps) + total(check.cost for check in self._checks)

    @property
    def verdict(self) -> Verdict | None:
        return Verdict.reach(self._checks) if len(self._checks) > 1 else None

    @property
    def found_harm(self) -> bool:
        return bool((verdict := self.verdict) and verdict.harm)

    @property
    def kept_step(self) -> int:
        if self.probe is None:
            return len(self.steps)
        if verdict := self.verdict:
            return verdict.kept.step
        return 0 if self.start else BASE

    @property
    def trusted_steps(self) -> Sequence[Step]:
        """Those whose votes were not cast by an adapter that did harm. A step samples from the one before it."""
        if not self.found_harm:
            return self.steps
        return [] if self.kept_step == BASE and self.start else self.steps[: max(self.kept_step, 0) + 1]

    def restore(self) -> None:
        self._checkpoint, self._checks = self.folder.restore(self._adapter_of(0))
        self._publish()

    def save(self, step: Step) -> None:
        self._checkpoint = Checkpoint(
            self.runtime.get_adapter(), self.runtime.get_optimizer_state(), [*self.steps, step]
        )
        self.folder.save(self._checkpoint)
        if self.probe is None:
            self._publish()

    def use_latest(self) -> None:
        """Ready the runtime to go on training."""
        self.runtime.set_adapter(self._checkpoint.adapter)
        self.runtime.set_optimizer_state(self._checkpoint.optimizer)

    def use_kept(self) -> None:
        self.runtime.set_adapter(self._adapter_of(self.kept_step))

    def check(self, on_answered: OnAnswered) -> None:
        """Probe the latest adapter and what it must be compared with, unless that is done or nothing has changed."""
        wanted = [0] if self.start else []
        if any(step.updates for step in self.steps):
            wanted.append(len(self.steps))
        if not (self.probe and wanted):
            return
        # A check made only because an earlier call ended there is dropped, so that going on equals never stopping.
        checks = [c for c in self._checks if c.step in (BASE, *wanted) or is_check_due(self.steps[: c.step])]
        for step in [BASE, *wanted]:
            if step not in [check.step for check in checks]:
                checks.append(self._probe(self.probe, step, on_answered))
                self.folder.save_checks(checks, self._adapter_of(step))
                self._checks = list(checks)
                self._publish()

    def _probe(self, probe: Probe, step: int, on_answered: OnAnswered) -> Check:
        self.runtime.set_adapter(self._adapter_of(step))
        parts = list(answer_greedily(self.runtime, self.prompter.after_training(), probe.questions, on_answered))
        replies = [reply for chunk, _ in parts for reply in chunk]
        graded = zip(replies, probe.questions, probe.examples, strict=False)
        right = [reply.is_right(question, example.answer) for reply, question, example in graded]
        return Check(step, replies, right, total(cost for _, cost in parts))

    def _adapter_of(self, step: int) -> Adapter:
        if step == 0 and self.start:
            return self.start
        if step <= 0:
            return Adapter.fresh(self.runtime.layer_shapes, self.prompter.settings.rank, self.prompter.settings.seed)
        return self._checkpoint.adapter if step == len(self.steps) else self.folder.checked_adapter(step)

    def _publish(self) -> None:
        self.folder.publish(self._adapter_of(self.kept_step))
