"""`cgttrl.load`, and the model that it returns."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from threading import Event, RLock
from typing import TYPE_CHECKING, Any, TypeVar

from cgttrl.adaptation import Adaptation, Controls
from cgttrl.adapter import Adapter
from cgttrl.budget import Cost, read_budget
from cgttrl.cg_ttrl import CgTtrl
from cgttrl.chat import Chat
from cgttrl.curriculum.embedding import OwnModel
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.data import Columns, Question, Source, read_questions
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.distil import Distil
from cgttrl.errors import Cancelled, InputError
from cgttrl.export_folder import Export
from cgttrl.guard import Probe
from cgttrl.keeper import Keeper
from cgttrl.loop import Step
from cgttrl.model_files import ModelFiles, locate_model
from cgttrl.prompts import Prompter
from cgttrl.results import Answer, Progress, Run
from cgttrl.retrieval import Pool, load_pool, open_pool
from cgttrl.run_folder import Identity, RunFolder, identify
from cgttrl.runtime import Hardware, Prompt, Runtime, ignore
from cgttrl.runtimes import choose_runtime, find_provider, have_weights
from cgttrl.settings import DEFAULT_MODEL, DEFAULT_POOL, Settings, check_whole_number

if TYPE_CHECKING:  # these bring libraries that a phone lacks
    from cgttrl.curriculum.preparing import Corpora
    from cgttrl.curriculum.syllabus import Pick
    from cgttrl.curriculum.verifiers import Verify
    from cgttrl.discover import Discovery

Kind = TypeVar("Kind", bound=Settings)


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    pool: Source | Pool | None = None,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    download_bars: bool = False,
) -> "Model":
    """Open a model by hub name, folder or GGUF file; or a run or export, with its adapter, examples and settings.

    The weights are fetched and loaded on first use, once the input has been checked; `warm_up` does it at once.
    """
    run, export = RunFolder(Path(model).expanduser()), Export(model)
    settings = adapter = None
    if run.exists():
        settings, adapter, trained = run.settings(), Adapter.load(run.adapter), run.manifest()["model"]
        files = locate_model(trained["name"], trained["revision"])
        if settings.distil and pool is None:  # it was trained to need no examples; a pool named now is meant for use
            settings = replace(settings, examples=0)
        pool = load_pool(run.pool) if pool is None else pool
    elif export.exists():
        adapter, settings, files = export.adapter(), export.settings, locate_model(model)
        pool = export.pool if pool is None else pool
    else:
        files = locate_model(model)
    if not isinstance(pool, Pool):
        pool = open_pool(DEFAULT_POOL if pool is None else pool)
    hardware = Hardware(device=device, precision=precision)
    name = choose_runtime(runtime, files)

    def start_runtime() -> Runtime:
        provider = find_provider(name)
        have_weights(provider, files, hardware, progress_bars=download_bars)
        started = provider.load(files.folder, hardware)
        started.set_adapter(adapter)
        return started

    return Model(files, pool, name, start_runtime, settings)


class Model:
    """A language model with a pool of worked examples. Any thread may call it; calls take turns."""

    def __init__(
        self,
        files: ModelFiles,
        pool: Pool,
        runtime_name: str,
        start_runtime: Callable[[], Runtime],
        settings: Settings | None,
    ) -> None:
        chat = Chat(files.folder)
        self.files, self.runtime_name = files, runtime_name
        stock = Settings.choose(chat.default_max_tokens, recipe="cg-ttrl")  # until it is adapted, examples guide it
        self.prompter = Prompter(chat, pool, settings or stock)
        self._start_runtime = start_runtime
        self._turn = RLock()

    @cached_property
    def runtime(self) -> Runtime:
        return self._start_runtime()

    def warm_up(self) -> None:
        """Pay for loading now, so that the first answer does not."""
        self.ask("1 + 1?", max_tokens=2)

    def adapt(
        self,
        questions: Source,
        *,
        out: str | os.PathLike[str] | None = None,
        epochs: int | None = None,
        budget: str | float | Cost | None = None,
        start_from: str | os.PathLike[str] | None = None,
        columns: Columns = USUAL_COLUMNS,
        on_step: Callable[[Step], None] = ignore,
        on_progress: Callable[[Progress], None] = ignore,
        cancel: Event | None = None,
        **settings: Any,
    ) -> Run:
        """Train an adapter on unlabelled questions and answer them. From then on, `ask` uses that adapter.

        `settings` are the fields of `Settings`. The same call with the same `out` resumes. `start_from` is an earlier
        run, whose adapter this one builds on.
        """
        controls = Controls(
            epochs=epochs,
            budget=read_budget(budget),
            on_step=on_step,
            on_progress=on_progress,
            cancel=cancel or Event(),
        )
        asked = read_questions(questions, columns)
        folder = None if out is None else RunFolder(Path(out).expanduser())
        start, earlier_questions = (None, []) if start_from is None else self._earlier_run(start_from, folder)
        chosen = self._choose_settings(Settings, settings, folder, start)
        prompter, probe = Prompter(self.prompter.chat, self.prompter.pool, chosen), None
        for question in asked:
            prompter.check_fits(question)
        identity = identify(self.files, prompter.pool, asked, chosen, start)
        folder = folder or RunFolder.default(identity)
        folder.check_usable(identity)
        if chosen.guard:  # near the earlier questions too, so that forgetting them shows
            probe = Probe.choose(prompter, [*asked, *earlier_questions])
            prompter = replace(prompter, held_out=frozenset(example.question for example in probe.examples))

        with self._turn:
            adaptation = Adaptation(
                runtime=self.runtime,
                method=(Distil if chosen.distil else CgTtrl)(asked, prompter),
                keeper=Keeper(self.runtime, prompter, folder, probe, start),
                folder=folder,
                identity=identity,
                controls=controls,
            )
            with folder.claim(identity, prompter.pool):
                self.prompter = replace(prompter, held_out=frozenset()).after_training()
                return adaptation.run()

    def curriculum(
        self,
        targets: Source,
        *,
        corpus: "Corpora",
        verifier: "Verify | str | os.PathLike[str] | None" = None,
        judge_runtime: str = "auto",
        out: str | os.PathLike[str] | None = None,
        epochs: int | None = None,
        steps: int | None = None,
        budget: str | float | Cost | None = None,
        start_from: str | os.PathLike[str] | None = None,
        columns: Columns = USUAL_COLUMNS,
        on_step: Callable[[Step], None] = ignore,
        on_progress: Callable[[Progress], None] = ignore,
        cancel: Event | None = None,
        **settings: Any,
    ) -> Run:
        """Train on the corpus's tasks that tell most about unlabelled targets, and answer those.

        `settings` are the fields of `CurriculumSettings`; the rest is as in `adapt`.
        """
        from cgttrl.curriculum.course import Course
        from cgttrl.curriculum.judge import Judge
        from cgttrl.curriculum.preparing import draw_up, mix
        from cgttrl.curriculum.verifiers import Verifier, open_verifier

        controls = Controls(
            epochs=epochs,
            steps=steps,
            budget=read_budget(budget),
            on_step=on_step,
            on_progress=on_progress,
            cancel=cancel or Event(),
        )
        folder = None if out is None else RunFolder(Path(out).expanduser())
        start, _ = (None, []) if start_from is None else self._earlier_run(start_from, folder)
        chosen = self._choose_settings(CurriculumSettings, settings, folder, start)
        verify, verifier_fingerprint = open_verifier(verifier)
        asked, tasks = read_questions(targets, columns), mix(corpus, controls.tell)

        def identify_run(targets: Sequence[Question], settings: Settings) -> Identity:
            identity = identify(self.files, self.prompter.pool, targets, settings, start)
            return identity | {
                "corpus": {"fingerprint": tasks.fingerprint},
                "verifier": {"fingerprint": verifier_fingerprint},
            }

        if folder:  # before a corpus is embedded, and so before it is known whether the targets ask for code
            identity = identify_run(asked, chosen)
            del identity["settings"]["code"]
            folder.check_usable(identity)
        with self._turn:
            syllabus = draw_up(asked, tasks, chosen, self.prompter, self._as_embedder, controls.tell)
            judge = None
            if chosen.judge and not verify and "verifier" in tasks.kinds:
                model = load(chosen.judge, pool=self.prompter.pool, runtime=judge_runtime)
                judge = Judge(model.prompter.chat, lambda: model.runtime)
            course = Course(
                runtime=self.runtime,
                prompter=self.prompter,
                verifier=Verifier(verify, judge),
                start=start,
                controls=controls,
                identify=identify_run,
            )
            folder = folder or RunFolder.default(identify_run(asked, syllabus.settings))
            self.prompter = replace(self.prompter, settings=syllabus.settings)
            return course.run_each(syllabus, folder) if chosen.each_target else course.run(syllabus, folder)

    def pick_tasks(
        self,
        targets: Source,
        *,
        corpus: "Corpora",
        columns: Columns = USUAL_COLUMNS,
        on_progress: Callable[[Progress], None] = ignore,
        **settings: Any,
    ) -> "list[Pick]":
        """The tasks that `curriculum` would train on, in the order of their choice."""
        from cgttrl.curriculum.preparing import draw_up, mix

        chosen = self._choose_settings(CurriculumSettings, settings, None, None)
        asked, tasks = read_questions(targets, columns), mix(corpus, on_progress)
        with self._turn:
            syllabus = draw_up(asked, tasks, chosen, self.prompter, self._as_embedder, on_progress)
            parts = map(syllabus.for_one, range(len(asked))) if chosen.each_target else [syllabus]
            return [pick for part in parts for pick in part.described(part.picks)]

    def discover(self, environment: Any, **options: Any) -> "Discovery":
        """Search for the best solution to one problem. `cgttrl.discover.discover` has the options."""
        from cgttrl.discover import discover

        with self._turn:
            return discover(environment, self, **options)

    @property
    def _as_embedder(self) -> OwnModel:
        return OwnModel(self.files, lambda: self.runtime)

    def _choose_settings(
        self, kind: type[Kind], given: dict[str, Any], folder: RunFolder | None, start: Adapter | None
    ) -> Kind:
        """A setting that is not given comes from the run that is being resumed, or else from the recipe."""
        given = {name: value for name, value in given.items() if value is not None}
        if start and given.setdefault("rank", start.rank) != start.rank:
            raise InputError(f"rank is {given['rank']}, but the adapter to start from has rank {start.rank}.")
        stored = folder.settings() if folder and folder.exists() else None
        if isinstance(stored, kind) and given.items() <= asdict(stored).items():
            return stored
        return kind.choose(self.prompter.chat.default_max_tokens, **given)

    def _earlier_run(self, path: str | os.PathLike[str], out: RunFolder | None) -> tuple[Adapter, list[Question]]:
        earlier = RunFolder(Path(path).expanduser())
        model = earlier.manifest()["model"]
        if model["revision"] != self.files.revision:
            raise InputError(f"{path} adapted {model['name']}, not this model. Name the same model, or start afresh.")
        if out and out.path.resolve() == earlier.path.resolve():
            raise InputError(f"{path} is the run to start from, so it is left alone. Choose another --out.")
        return Adapter.load(earlier.adapter), earlier.questions()

    def ask(
        self,
        question: str,
        *,
        votes: int = 1,
        examples: int | None = None,
        max_tokens: int | None = None,
        seed: int | None = None,
        on_text: Callable[[str], None] = ignore,
        cancel: Event | None = None,
    ) -> Answer:
        """Answer greedily, or by a vote of several samples.

        `on_text` gets the response piece by piece as it is written; after a vote, it gets the winner in one piece.
        """
        check_whole_number("votes", votes, 1, 1024)
        [asked] = read_questions([question])
        chosen: dict[str, Any] = {"examples": examples, "max_tokens": max_tokens, "seed": seed}
        settings = replace(self.prompter.settings, **{name: v for name, v in chosen.items() if v is not None})
        prompter = replace(self.prompter, settings=settings)
        prompter.check_fits(asked)
        decode_next, streamed = prompter.chat.streaming_decoder(), ""

        def on_tokens(newest: Sequence[int], _: int) -> None:
            nonlocal streamed
            if cancel and cancel.is_set():
                raise Cancelled
            if votes == 1 and (text := "".join(map(decode_next, newest))):
                streamed += text
                on_text(text)

        with self._turn:
            prompt = Prompt(prompter.prompt(asked), settings.seed)
            [group] = self.runtime.sample([prompt], prompter.sampling(votes), on_tokens)
        answer = Answer.elect(asked, [prompter.read(asked, completion) for completion in group], due=votes)
        if rest := answer.response[len(streamed) :]:
            on_text(rest)
        return answer
