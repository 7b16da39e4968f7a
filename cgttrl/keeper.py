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
    _cost_of_steps: Cost = field(init=False)

    @property
    def steps(self) -> Sequence[Step]:
        return self._checkpoint.steps

    @property
    def spent(self) -> Cost:
        return self._cost_of_steps + total(check.cost for check in self._checks)

    @property
    def verdict(self) -> Verdict | None:
        return Verdict.reach(self._checks) if self._checks else None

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
        self._cost_of_steps = total(step.cost for step in self.steps)
        self._publish()

    def save(self, step: Step) -> None:
        self._checkpoint = Checkpoint(
            self.runtime.get_adapter(), self.runtime.get_optimizer_state(), [*self.steps, step]
        )
        self._cost_of_steps += step.cost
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
        known = {c.step: c for c in self._checks if c.step in (BASE, *wanted) or is_check_due(self.steps[: c.step])}
        probe = self.probe.part_for(self.steps)
        checks = [
            self._complete(known.get(step, Check(step, [], [], Cost())), probe, on_answered)
            for step in sorted({BASE, *known, *wanted})
        ]
        if checks != self._checks:
            self.folder.save_checks(checks, self._checkpoint.adapter)
            self._checks = checks
            self._publish()

    def _complete(self, check: Check, probe: Probe, on_answered: OnAnswered) -> Check:
        """Answer what the check lacks of the probe, so that all checks can be compared pair by pair."""
        replies, cost, questions = list(check.replies), check.cost, probe.questions
        if len(replies) >= len(questions):
            return check
        self.runtime.set_adapter(self._adapter_of(check.step))
        prompter = self.prompter.after_training()
        for more, more_cost in answer_greedily(self.runtime, prompter, questions, on_answered, len(replies)):
            replies, cost = replies + more, cost + more_cost
        return Check(check.step, replies, probe.grade(replies), cost)

    def _adapter_of(self, step: int) -> Adapter:
        if step == 0 and self.start:
            return self.start
        if step <= 0:
            return Adapter.fresh(self.runtime.layer_shapes, self.prompter.settings.rank, self.prompter.settings.seed)
        return self._checkpoint.adapter if step == len(self.steps) else self.folder.checked_adapter(step)

    def _publish(self) -> None:
        self.folder.publish(self._adapter_of(self.kept_step))
