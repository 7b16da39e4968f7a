"""`cgttrl.load`, and the model that it returns."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Event, RLock
from typing import Any

from cgttrl.adaptation import Adaptation
from cgttrl.adapter import Adapter
from cgttrl.cg_ttrl import CgTtrl
from cgttrl.chat import Chat
from cgttrl.data import Columns, Source, read_questions
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.errors import Cancelled
from cgttrl.loop import Step
from cgttrl.model_files import ModelFiles, locate_model
from cgttrl.prompts import Prompter
from cgttrl.results import Answer, Progress, Run
from cgttrl.retrieval import Pool, load_pool, open_pool
from cgttrl.run_folder import RunFolder, identify
from cgttrl.runtime import Hardware, Prompt, Runtime, find_provider, ignore
from cgttrl.settings import DEFAULT_MODEL, DEFAULT_POOL, Settings, budget_seconds, check_whole_number


def load(
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    pool: Source | Pool | None = None,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    download_bars: bool = False,
) -> "Model":
    """Open a model by hub name or folder, or a run's folder with that run's adapter, examples and settings.

    The weights are fetched and loaded on first use, once the input has been checked; `warm_up` does it at once.
    """
    run = RunFolder(Path(model).expanduser())
    settings = adapter = None
    if run.exists():
        manifest = run.manifest()
        files = locate_model(manifest["model"]["name"], manifest["model"]["revision"])
        settings, adapter = Settings(**manifest["settings"]), Adapter.load(run.adapter)
        pool = load_pool(run.pool) if pool is None else pool
    else:
        files = locate_model(model)
    if not isinstance(pool, Pool):
        pool = open_pool(DEFAULT_POOL if pool is None else pool)

    def start_runtime() -> Runtime:
        provider, hardware = find_provider(runtime), Hardware(device=device, precision=precision)
        files.fetch_weights(lambda size: provider.check_fits(size, hardware), progress_bars=download_bars)
        started = provider.load(files.folder, hardware)
        started.set_adapter(adapter)
        return started

    return Model(files, pool, start_runtime, settings)


class Model:
    """A language model with a pool of worked examples. Any thread may call it; calls take turns."""

    def __init__(
        self, files: ModelFiles, pool: Pool, start_runtime: Callable[[], Runtime], settings: Settings | None = None
    ) -> None:
        chat = Chat(files.folder)
        self.files = files
        self._prompter = Prompter(chat, pool, settings or Settings.choose(chat.default_max_tokens))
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
        epochs: int = 1,
        budget: str | float | None = None,
        columns: Columns = USUAL_COLUMNS,
        on_step: Callable[[Step], None] = ignore,
        on_progress: Callable[[Progress], None] = ignore,
        cancel: Event | None = None,
        **settings: Any,
    ) -> Run:
        """Train an adapter on unlabelled questions and answer them. From then on, `ask` uses that adapter.

        `settings` are the fields of `Settings`. The same call with the same `out` resumes.
        """
        check_whole_number("epochs", epochs, 1, 10_000)
        seconds = budget_seconds(budget)
        chosen = Settings.choose(self._prompter.chat.default_max_tokens, **settings)
        prompter = replace(self._prompter, settings=chosen)
        method = CgTtrl(read_questions(questions, columns), prompter)
        for question in method.questions:
            prompter.check_fits(question)
        identity = identify(self.files, prompter.pool, method.questions, chosen)
        folder = RunFolder.default(identity) if out is None else RunFolder(Path(out).expanduser())
        folder.check_usable(identity)

        with self._turn:
            adaptation = Adaptation(
                runtime=self.runtime,
                method=method,
                folder=folder,
                identity=identity,
                epochs=epochs,
                budget=seconds,
                on_step=on_step,
                on_progress=on_progress,
                cancel=cancel or Event(),
            )
            with folder.claim(identity, prompter.pool):
                self._prompter = prompter
                return adaptation.run()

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
        settings = replace(self._prompter.settings, **{name: v for name, v in chosen.items() if v is not None})
        prompter = replace(self._prompter, settings=settings)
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
