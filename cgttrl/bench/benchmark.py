"""`bench`: check the input, give each model its trial, and write the results."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cgttrl.bench.arms import ARMS, RUN, choose_arms
from cgttrl.bench.folder import BenchFolder
from cgttrl.bench.report import render_results
from cgttrl.bench.scores import Results, Table
from cgttrl.bench.sets import QuestionSet
from cgttrl.bench.trial import OnProgress, Trial
from cgttrl.budget import read_budget
from cgttrl.curriculum.preparing import Corpora, mix
from cgttrl.data import Columns, Question, Source, read_questions
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.data.sources import describe
from cgttrl.errors import InputError
from cgttrl.model import load
from cgttrl.run_folder import RunFolder
from cgttrl.runtime import ignore
from cgttrl.settings import DEFAULT_MODEL, DEFAULT_POOL, MOST_EPOCHS, check_whole_number
from cgttrl.storage import write_atomically

FORMAT_VERSION = 1  # of results.json

Location = str | os.PathLike[str]


def bench(
    *sets: Source,
    models: Sequence[Location] = (),
    arms: str | Sequence[str] | None = None,
    run: Location | None = None,
    adapt_on: Source | None = None,
    own: int | None = None,
    limit: int | None = None,
    pool: Source | None = None,
    corpus: Corpora | None = None,
    budget: str | float | None = None,
    epochs: int | None = None,
    samples: int = 0,
    out: Location | None = None,
    columns: Columns = USUAL_COLUMNS,
    runtime: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    download_bars: bool = False,
    on_progress: OnProgress = ignore,
    **settings: Any,
) -> Results:
    """Score each arm with each model on each labelled set. `settings` are those of `adapt` or `curriculum`.

    A model adapts on the first `own` questions of each set in turn, or once on `adapt_on`. With `run`, that run is an
    arm, and its questions are the own ones.
    """
    _check_numbers(own=own, limit=limit, epochs=epochs, samples=samples)
    usual = "base" if run else "base,uniform-curriculum,curriculum" if corpus else "base,vote,default"
    names, models = choose_arms(arms or usual, has_corpus=bool(corpus)), _choose_models(models)
    settings = {name: value for name, value in settings.items() if value is not None}
    labelled = [QuestionSet.read(source, columns, limit) for source in sets]
    if not labelled:
        raise InputError("Name at least one set of questions with answers.")
    made = None if run is None else RunFolder(Path(run).expanduser())
    if made:
        if models or adapt_on or own:
            raise InputError("A run knows its model and its questions. Leave out --model, --adapt-on and --own.")
        settings.setdefault("max_tokens", made.settings().max_tokens)
        names, models, splits = [*names, RUN], [made.path], [(made.questions(), labelled)]
    elif adapt_on is not None:
        splits = [(read_questions(adapt_on, columns)[: own or limit], labelled)]
    elif not (own or budget or any(ARMS[name].training is not None for name in names)):
        splits = [([], labelled)]
    else:
        splits = [(list(questions.first(own)), [questions]) for questions in labelled]

    tasks = mix(corpus) if corpus else None
    folder = BenchFolder(None if out is None else Path(out).expanduser())
    trials = [
        Trial(
            model=load(
                model, pool=pool, runtime=runtime, device=device, precision=precision, download_bars=download_bars
            ),
            hardware=[device, precision],
            folder=folder,
            settings=settings,
            corpus=tasks,
            budget=read_budget(budget),
            epochs=epochs,
            samples=samples,
            run=made,
            on_progress=on_progress,
        )
        for model in models or [DEFAULT_MODEL]
    ]
    for trial in trials:  # before hours are spent on an earlier model
        _check_trial(trial, names, [question for asked in labelled for question in asked.questions])
    folder.create()

    conditions = {"Pool": "the run's" if made and pool is None else describe(pool or DEFAULT_POOL)}
    conditions |= {"Budget": str(budget or "none")} | ({"Adapted on": describe(adapt_on)} if adapt_on else {})
    conditions |= {name: str(value) for name, value in settings.items()}
    tables: list[Table] = []
    while trials:  # so that one model's weights are let go before the next one's are loaded
        trial = trials.pop(0)
        tables += [table for asked, scored in splits for table in trial.tables(names, asked, scored)]
        conditions[trial.model.files.name] = trial.model.runtime.description
    results = Results(folder.path, tables, conditions)
    write_atomically(folder.results, json.dumps({"cgttrl_bench_format": FORMAT_VERSION} | results.as_json()).encode())
    write_atomically(folder.report, render_results(results).encode())
    return results


def _check_numbers(*, own: int | None, limit: int | None, epochs: int | None, samples: int) -> None:
    for name, value, most in (("own", own, 10**9), ("limit", limit, 10**9), ("epochs", epochs, MOST_EPOCHS)):
        if value is not None:
            check_whole_number(name, value, 1, most)
    if samples:
        check_whole_number("samples", samples, 2, 1024)


def _choose_models(models: Location | Sequence[Location]) -> list[Location]:
    chosen = [models] if isinstance(models, str | os.PathLike) else list(models)
    for name in chosen:
        if RunFolder(Path(name).expanduser()).exists():
            raise InputError(f"{name} is a run. Give it as --run.")
    return chosen


def _check_trial(trial: Trial, arms: Sequence[str], questions: Sequence[Question]) -> None:
    settings = [trial.settings_of(arm) for arm in arms if arm != RUN]
    prompter = trial.model.prompter.changed(max_tokens=settings[0].max_tokens)
    for question in questions:
        prompter.check_fits(question)
