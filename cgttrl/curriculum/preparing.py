"""From what a user names to a syllabus."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cgttrl.curriculum.corpus import Corpus, CorpusSource, OnProgress, open_corpus
from cgttrl.curriculum.embedding import OwnModel
from cgttrl.curriculum.selection import Selector
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.curriculum.syllabus import Syllabus
from cgttrl.curriculum.task import Task
from cgttrl.curriculum.ttc_rl import as_question, prompter_for
from cgttrl.data import Question
from cgttrl.prompts import Prompter
from cgttrl.results import Progress
from cgttrl.runtime import ignore

Corpora = Corpus | CorpusSource | Sequence[CorpusSource]  # one source, or a list of them to mix

_SURELY_SHORT = 256  # tokens beyond a text's bytes that a template may add


def mix(corpora: Corpora, on_progress: Callable[[Progress], None] = ignore) -> Corpus:
    if isinstance(corpora, Corpus):
        return corpora
    several = isinstance(corpora, list | tuple) and all(isinstance(one, str | os.PathLike | list) for one in corpora)
    sources: list = list(corpora) if several else [corpora]  # type: ignore[arg-type]
    return open_corpus(sources, on_progress=_as_choosing(on_progress))


def draw_up(
    targets: Sequence[Question],
    corpus: Corpus,
    settings: CurriculumSettings,
    prompter: Prompter,
    model: OwnModel,
    on_progress: Callable[[Progress], None],
) -> Syllabus:
    prompter = replace(prompter, settings=settings)
    for target in targets:
        prompter.check_fits(target)
    room = prompter.chat.context_length - settings.max_tokens - _SURELY_SHORT

    def fits(task: Task) -> bool:
        return len(task.problem.encode()) < room or prompter_for(task, prompter).fits(as_question(task))

    fitting = np.array([fits(task) for task in corpus.without_tests()])
    selector = Selector(
        corpus,
        targets,
        embedding=settings.embedding,
        embed_with_model=model,
        target_kind="code" if settings.code or corpus.kinds == {"code"} else "math",
        on_progress=_as_choosing(on_progress),
    )
    return Syllabus(corpus, selector, targets, settings, fitting & ~selector.contaminated).settled()


def _as_choosing(on_progress: Callable[[Progress], None]) -> OnProgress:
    return lambda _, share: on_progress(Progress("choosing", share, None, None))
