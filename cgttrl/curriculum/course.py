"""One call of `curriculum`: from a syllabus to a run, or to a run for each target."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

from cgttrl import sandbox
from cgttrl.adaptation import Adaptation
from cgttrl.adapter import Adapter
from cgttrl.budget import total
from cgttrl.controls import Controls
from cgttrl.curriculum.report import render_curriculum
from cgttrl.curriculum.syllabus import Syllabus
from cgttrl.curriculum.ttc_rl import TtcRl
from cgttrl.curriculum.verifiers import Verifier
from cgttrl.data import Question
from cgttrl.guard import BASE
from cgttrl.keeper import Keeper
from cgttrl.prompts import Prompter
from cgttrl.report.page import render
from cgttrl.results import Answer, Progress, Run
from cgttrl.run_folder import Identity, RunFolder
from cgttrl.runtime import Runtime
from cgttrl.settings import Settings
from cgttrl.storage import write_atomically


@dataclass(frozen=True, kw_only=True)
class Course:
    runtime: Runtime
    prompter: Prompter
    verifier: Verifier
    start: Adapter | None
    controls: Controls[Progress]
    identify: Callable[[Sequence[Question], Settings], Identity]

    def run(self, syllabus: Syllabus, folder: RunFolder) -> Run:
        prompter = replace(self.prompter, settings=syllabus.settings)
        identity = self.identify(syllabus.targets, syllabus.settings)
        probe = syllabus.probe(self.verifier) if syllabus.settings.guard else None
        if not self.verifier.own and any(syllabus.corpus[index].kind == "code" for index in syllabus.picks):
            sandbox.check_available()
        adaptation = Adaptation(
            runtime=self.runtime,
            method=TtcRl(syllabus, prompter, self.verifier),
            keeper=Keeper(self.runtime, prompter, folder, probe, self.start),
            folder=folder,
            identity=identity,
            controls=self.controls,
            render=render_curriculum,
        )
        with folder.claim(identity, prompter.pool):
            return adaptation.run()

    def run_each(self, syllabus: Syllabus, folder: RunFolder) -> Run:
        """Each target has a whole run under `targets/`, and an equal share of the budget. This one gathers them."""
        targets, identity = syllabus.targets, self.identify(syllabus.targets, syllabus.settings)
        course = replace(self, controls=replace(self.controls, budget=self.controls.budget * (1 / len(targets))))
        parts: list[Run] = []
        with folder.claim(identity, self.prompter.pool):
            folder.publish(Adapter.fresh(self.runtime.layer_shapes, syllabus.settings.rank, syllabus.settings.seed))
            try:
                while len(parts) < len(targets) and not self.controls.cancel.is_set():
                    own = RunFolder(folder.path / "targets" / str(len(parts) + 1))
                    parts.append(course.run(syllabus.for_one(len(parts)), own))
            finally:
                self.runtime.set_adapter(None)
                run = self._gather(syllabus, parts, folder)
                folder.answers.reset(map(asdict, run.answers))
                write_atomically(folder.report, render("each_target.html", run=run, parts=parts).encode())
                folder.write_manifest(identity, run.outcome())
        return run

    def _gather(self, syllabus: Syllabus, parts: list[Run], folder: RunFolder) -> Run:
        waiting = [Answer.elect(target, [], due=1) for target in syllabus.targets[len(parts) :]]
        ended = {part.status for part in parts} | ({"interrupted"} if waiting else set())
        adapted = sum(part.kept_step > 0 for part in parts)
        return Run(
            folder=folder.path,
            status="cancelled"
            if self.controls.cancel.is_set()
            else next((status for status in ("interrupted", "budget") if status in ended), "finished"),
            answers=[part.answers[0] for part in parts] + waiting,
            steps=[step for part in parts for step in part.steps],
            continued=False,
            kept_step=BASE,
            verdict=None,
            cost=total(part.cost for part in parts),
            summary=f"{adapted} of {len(syllabus.targets)} targets kept an adapter, each in its run under targets/.",
        )
