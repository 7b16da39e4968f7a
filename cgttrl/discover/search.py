"""One call of `discover`: drive the loop from a run's checkpoint until it must stop, then write the results."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, cast

from cgttrl.adapter import Adapter
from cgttrl.budget import Cost, read_budget, total
from cgttrl.controls import Controls, always_concluding
from cgttrl.discover.endpoint import Endpoint, EndpointWriter
from cgttrl.discover.environment import Environment, open_environment
from cgttrl.discover.method import TttDiscover, step_of
from cgttrl.discover.report import render_discovery
from cgttrl.discover.results import Discovery, Progress, Status
from cgttrl.discover.settings import STEPS, SearchSettings
from cgttrl.discover.shelf import FORMAT_VERSION, Shelf
from cgttrl.discover.threads import DaemonThreads
from cgttrl.discover.writer import LocalWriter, Writer
from cgttrl.errors import InputError
from cgttrl.loop import Step, warm_up
from cgttrl.pacing import steps_within
from cgttrl.run_folder import Checkpoint, Identity, RunFolder, command_of
from cgttrl.runtime import Runtime, ignore
from cgttrl.storage import write_atomically

if TYPE_CHECKING:
    from cgttrl.model import Model

_NO_ADAPTER = Adapter(0, 0, {})


def discover(
    environment: Any,
    model: "Model | Endpoint",
    *,
    out: str | os.PathLike[str] | None = None,
    steps: int | None = None,
    budget: str | float | Cost | None = None,
    ray: str | None = None,
    on_step: Callable[[Step], None] = ignore,
    on_progress: Callable[[Progress], None] = ignore,
    cancel: Event | None = None,
    **options: Any,
) -> Discovery:
    """Search for the best solution. The same call with the same `out` resumes, and `steps` and `budget` may grow.

    `options` are the fields of `SearchSettings`, and the environment's own. `ray` is a cluster to score on.
    """
    controls = Controls(
        steps=steps, budget=read_budget(budget), on_step=on_step, on_progress=on_progress, cancel=cancel or Event()
    )
    names = {field.name for field in fields(SearchSettings)}
    problem = open_environment(environment, **{name: value for name, value in options.items() if name not in names})
    given = {name: value for name, value in options.items() if name in names and value is not None}
    folder = None if out is None else RunFolder(Path(out).expanduser())
    settings = _choose_settings(problem, model, given, folder)
    identity = _identify(problem, model, settings)
    folder = folder or RunFolder.default(identity)
    folder.check_usable(identity)
    problem.check()

    with ExitStack() as stack:
        writer = stack.enter_context(_writer(model, settings))
        writer.prompt(problem.prompt(problem.start(0)), 0)  # one that is too long is refused before the model loads
        scorers = stack.enter_context(_scorers(problem, ray))
        runtime = cast(Runtime, model) if isinstance(model, Endpoint) else stack.enter_context(_borrowed(model.runtime))
        stack.enter_context(folder.claim(identity))
        shelf = Shelf(folder.path, ".py" if problem.definition.form == "program" else ".txt")
        method = TttDiscover(problem, settings, writer, scorers, shelf)
        return Search(runtime, method, folder, identity, controls).run()


@dataclass
class Search:
    runtime: Runtime
    method: TttDiscover
    folder: RunFolder
    identity: Identity
    controls: Controls[Progress]
    _checkpoint: Checkpoint = field(init=False)

    def run(self) -> Discovery:
        """Leave the folder at the last whole step, with the best solution seen, however the work ends."""
        self._restore()
        steps, taken = self.controls.steps, len(self._checkpoint.steps)
        if steps and taken > steps:
            raise InputError(f"steps is {steps}, but this run has already taken {taken}. It may only grow.")
        self.folder.write_manifest(self.identity, {"status": "running"})
        return always_concluding(lambda: self._search(steps or max(STEPS, taken)), self._conclude)

    @property
    def _learns(self) -> bool:
        return self.method.settings.training != "none"

    def _restore(self) -> None:
        settings, start = self.method.settings, _NO_ADAPTER
        if not isinstance(self.runtime, Endpoint):
            start = Adapter.fresh(self.runtime.layer_shapes, settings.rank, settings.seed)
        self._checkpoint, _ = self.folder.restore(start)
        self.method.restore(self._checkpoint.steps)
        if start.tensors:
            self.folder.publish(self._checkpoint.adapter if self._learns else start)

    def _search(self, last_step: int) -> Status:
        runtime, taken = self.runtime, list(self._checkpoint.steps)
        if self._learns and len(taken) < last_step:
            runtime.set_adapter(self._checkpoint.adapter)
            runtime.set_optimizer_state(self._checkpoint.optimizer)
            warm_up(runtime, self.method)
        spent = total(step.cost for step in taken)
        loop = steps_within(
            runtime,
            self.method,
            self._checkpoint.steps,
            last_step=last_step,
            budget=self.controls.budget,
            spent=lambda: spent,
            on_share=self._tell,
        )
        for step in loop:
            taken.append(self._without_unknowns(step))
            spent += step.cost
            learnt = (runtime.get_adapter(), runtime.get_optimizer_state()) if self._learns else (_NO_ADAPTER, {})
            self.folder.save(Checkpoint(*learnt, taken))
            self.method.absorb(step)
            self.controls.on_step(taken[-1])
        return "finished" if len(taken) == last_step else "budget"

    def _without_unknowns(self, step: Step) -> Step:
        if not isinstance(self.runtime, Endpoint):
            return step
        return replace(step, diagnostics={name: value for name, value in step.diagnostics.items() if name != "entropy"})

    def _tell(self, share: float, seconds_left: float | None) -> None:
        self.controls.tell(Progress(self.method.step, share, seconds_left, self.method.shelf.best_figure))

    def _conclude(self, status: Status) -> Discovery:
        self.method.scorers.shutdown(wait=False, cancel_futures=True)  # an abandoned step's candidates
        self._restore()
        found = Discovery(self.folder.path, status, None, None, None, None, list(self._checkpoint.steps))
        if best := self.method.shelf.best:
            state, step = best.state, step_of(best.id, self.method.settings)
            found = replace(found, figure=state.figure, solution=state.solution, code=state.code, found_in=step)
        self.folder.write_manifest(self.identity, found.outcome() | {"runtime": self.runtime.description})
        page = render_discovery(found, self.identity, self.method)
        write_atomically(self.folder.report, page.encode(errors="replace"))
        return found


def _choose_settings(
    environment: Environment, model: "Model | Endpoint", given: dict[str, Any], folder: RunFolder | None
) -> SearchSettings:
    """A setting that is not given comes from the run that is being resumed, or else from the recipe."""
    if folder and folder.exists() and command_of(manifest := folder.manifest()) == "discover":
        stored = manifest["settings"]
        if given.items() <= stored.items():
            return SearchSettings(**stored)
    if isinstance(model, Endpoint):
        return SearchSettings.choose(environment.name, {"max_tokens": 8192, "training": "none"}, given)
    return SearchSettings.choose(environment.name, {"max_tokens": model.prompter.chat.default_max_tokens}, given)


def _identify(environment: Environment, model: "Model | Endpoint", settings: SearchSettings) -> Identity:
    """An endpoint's address is no part of it, so that a run can go on when its server moves."""
    name, revision = (model.model, None) if isinstance(model, Endpoint) else (model.files.name, model.files.revision)
    return {
        "model": {"name": name, "revision": revision},
        "discover": {"format": FORMAT_VERSION},
        "environment": {"name": environment.name, "fingerprint": environment.fingerprint},
        "settings": asdict(settings),
    }


@contextmanager
def _writer(model: "Model | Endpoint", settings: SearchSettings) -> Iterator[Writer]:
    if isinstance(model, Endpoint):
        with (writer := EndpointWriter(model, settings)).client:
            yield writer
    else:
        yield LocalWriter(model.files, model.prompter.chat, settings)


def _scorers(environment: Environment, ray: str | None) -> AbstractContextManager[Executor]:
    if ray is None:
        return DaemonThreads(environment.parallel)
    from cgttrl.cluster.scoring import executor

    return executor(ray)


@contextmanager
def _borrowed(runtime: Runtime) -> Iterator[Runtime]:
    """A search starts from the base model. Its adapter suits one problem, so the model's own is put back after."""
    own = None
    with suppress(RuntimeError):  # it has none
        own = runtime.get_adapter()
    runtime.set_adapter(None)
    try:
        yield runtime
    finally:
        runtime.set_adapter(own)
