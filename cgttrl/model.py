"""`cgttrl.load`, and the model that it returns."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event, RLock
from typing import TYPE_CHECKING, Any

from cgttrl.adaptation import Adaptation
from cgttrl.budget import Cost, read_budget
from cgttrl.cg_ttrl import CgTtrl
from cgttrl.continuing import choose_settings, earlier_run
from cgttrl.controls import Controls
from cgttrl.curriculum.embedding import OwnModel
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.data import Columns, Question, Source, read_questions
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.distil import Distil
from cgttrl.errors import Cancelled
from cgttrl.guard import Probe
from cgttrl.keeper import Keeper
from cgttrl.loop import Step
from cgttrl.origin import Origin, find_origin
from cgttrl.prompts import Prompter
from cgttrl.results import Answer, Progress, Run
from cgttrl.retrieval import Pool
from cgttrl.run_folder import Identity, RunFolder, identify
from cgttrl.runtime import Hardware, Prompt, Runtime, ignore
from cgttrl.runtimes import choose_runtime, start_runtime
from cgttrl.settings import DEFAULT_MODEL, Settings, check_whole_number

if TYPE_CHECKING:  # these bring libraries that a phone lacks
    from cgttrl.curriculum.preparing import Corpora
    from cgttrl.curriculum.syllabus import Pick
    from cgttrl.curriculum.verifiers import Verify
    from cgttrl.discover import Discovery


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
    return Model(find_origin(model), pool, runtime, Hardware(device=device, precision=precision), download_bars)


class Model:
    """A language model with a pool of worked examples. Any thread may call it; calls take turns."""

    def __init__(
        self, origin: Origin, pool: Source | Pool | None, runtime: str, hardware: Hardware, download_bars: bool = False
    ) -> None:
        self.files, self.prompter = origin.files, origin.prompter(pool)
        self.runtime_name = choose_runtime(runtime, origin.files)
        self._adapter, self._hardware, self._download_bars = origin.adapter, hardware, download_bars
        self._turn = RLock()

    @cached_property
    def runtime(self) -> Runtime:
        runtime = start_runtime(self.runtime_name, self.files, self._hardware, progress_bars=self._download_bars)
        runtime.set_adapter(self._adapter)
        return runtime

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
        start, earlier_questions = earlier_run(start_from, self.files, folder)
        chosen = choose_settings(Settings, settings, self.prompter.chat.default_max_tokens, folder, start)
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
        start, _ = earlier_run(start_from, self.files, folder)
        chosen = choose_settings(CurriculumSettings, settings, self.prompter.chat.default_max_tokens, folder, start)
        verify, verifier_fingerprint = open_verifier(verifier)
        asked, tasks = read_questions(targets, columns), mix(corpus, controls.tell)

        def identify_run(targets: Sequence[Question], settings: Settings) -> Identity:
            identity = identify(self.files, self.prompter.pool, targets, settings, start)
            return identity | {
                "corpus": {"fingerprint": tasks.fingerprint_for(settings)},
                "verifier": {"fingerprint": verifier_fingerprint},
            }

        if folder:  # before the corpus is embedded
            folder.check_usable(identify_run(asked, chosen))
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

        chosen = choose_settings(CurriculumSettings, settings, self.prompter.chat.default_max_tokens, None, None)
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
            for text in filter(None, map(decode_next, newest if votes == 1 else ())):
                streamed += text
                on_text(text)

        with self._turn:
            prompt = Prompt(prompter.prompt(asked), settings.seed)
            [group] = self.runtime.sample([prompt], prompter.sampling(votes), on_tokens)
        answer = Answer.elect(asked, [prompter.read(asked, completion) for completion in group], due=votes)
        if rest := answer.response[len(streamed) :]:
            on_text(rest)
        return answer
