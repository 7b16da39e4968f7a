"""From sources to one corpus."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from cgttrl.curriculum.corpus import gym
from cgttrl.curriculum.corpus.parts import Part, cached_part
from cgttrl.curriculum.corpus.rows import flaw, row_task
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.curriculum.task import Kind, Task
from cgttrl.data import Columns, Source, hub
from cgttrl.data.columns import Wanted
from cgttrl.data.readers import POOL_SPLIT
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.data.sources import read_rows, source_files
from cgttrl.errors import InputError
from cgttrl.retrieval.cache import files_key
from cgttrl.runtime import ignore
from cgttrl.settings import Settings
from cgttrl.storage import digest

CorpusSource = Source | Sequence[Task]
OnProgress = Callable[[str, float], None]  # what is being done, and the share that is done. Raising stops the work.

_SAYS_NOTHING = ("train", "test", "dev", "validation", "tasks", "data")


@dataclass(frozen=True, eq=False)
class Corpus:
    parts: tuple[Part, ...]

    @property
    def fingerprint(self) -> str:
        return digest([part.fingerprint for part in self.parts])

    def fingerprint_for(self, settings: Settings) -> str:
        """Of all that a run with these settings depends on. Only A-TTC reads the priors."""
        reads_priors = isinstance(settings, CurriculumSettings) and settings.achievable
        if reads_priors and any(prior is not None for prior in self.priors):
            return digest([self.fingerprint, self.priors])
        return self.fingerprint

    @cached_property
    def priors(self) -> list[float | None]:
        return [prior for part in self.parts for prior in part.priors]

    @property
    def kinds(self) -> frozenset[Kind]:
        return frozenset().union(*(part.kinds for part in self.parts))

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __getitem__(self, position: int) -> Task:
        position = range(len(self))[position]
        for part in self.parts:
            if position < len(part):
                break
            position -= len(part)
        return part[position]

    def __iter__(self) -> Iterator[Task]:
        return chain.from_iterable(self.parts)

    def without_tests(self) -> Iterator[Task]:
        return chain.from_iterable(part.without("tests") for part in self.parts)


def open_corpus(
    sources: Sequence[CorpusSource],
    columns: Columns = USUAL_COLUMNS,
    *,
    keep_flawed: bool = False,
    on_progress: OnProgress = ignore,
) -> Corpus:
    """The sources' tasks, end to end. One that cannot be verified is refused, unless `keep_flawed`."""
    if isinstance(sources, str | os.PathLike) or not sources:
        raise InputError('A corpus needs a list of one or more sources, such as ["reasoning-gym"].')
    return Corpus(tuple(_open(source, columns, keep_flawed, on_progress) for source in sources))


def _open(source: CorpusSource, columns: Columns, keep_flawed: bool, on_progress: OnProgress) -> Part:
    if isinstance(source, str) and source.partition(":")[0] == gym.NAME:
        request = gym.parse(source)
        return cached_part(digest(gym.identity(request)), lambda: gym.generate(request, on_progress))

    if isinstance(source, Sequence) and not isinstance(source, str):
        source = [vars(item) if isinstance(item, Task) else item for item in source]
    name = _name(source)

    def read() -> Iterator[Task]:
        for row in read_rows(source, Wanted("question", columns, POOL_SPLIT, streamed=True)):
            task = row_task(row)
            if not keep_flawed and (reason := flaw(task)):
                raise row.error(f"the task has {reason}. Mend the row, or let `cgttrl corpus build` drop such rows.")
            on_progress(f"Reading {name}", 0.0)
            yield task if task.dataset else replace(task, dataset=name)

    files = source_files(source, POOL_SPLIT, streamed=True)
    if not files:
        return Part.of(read())
    key = files_key(files, columns)

    def read_unchanged() -> Iterator[Task]:
        yield from read()
        if files_key(files, columns) != key:
            raise InputError(f"{files[0]} changed while it was being read. Try again once it is written.")

    return cached_part(digest([key, name, keep_flawed]), read_unchanged)


def _name(source: Source) -> str:
    """The data set of rows that name none."""
    if not isinstance(source, str | os.PathLike):
        return "given"
    if str(source).startswith(hub.PREFIX):
        return str(source).removeprefix(hub.PREFIX)
    path = Path(os.fsencode(source).decode(errors="replace")).absolute()
    stem = path.name.partition(".")[0]
    return path.parent.name if stem in _SAYS_NOTHING and stem != source else stem
