"""Writing a cleaned corpus to one file, in the paper's schema."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from cgttrl.curriculum.corpus.cleaning import Benchmark, Dropped, Filters, find_dropped
from cgttrl.curriculum.corpus.opening import Corpus, CorpusSource, OnProgress, open_corpus
from cgttrl.curriculum.corpus.parts import SCHEMA, batches
from cgttrl.curriculum.task import Task
from cgttrl.data import Columns, Source
from cgttrl.data.records import USUAL_COLUMNS
from cgttrl.data.sources import added_pool_path
from cgttrl.errors import InputError
from cgttrl.runtime import ignore
from cgttrl.storage import json_lines, replacing


@dataclass(frozen=True)
class Build:
    corpus: Corpus  # as it was read
    dropped: list[Dropped]

    @property
    def kept(self) -> int:
        return len(self.corpus) - len(self.dropped)


def build_corpus(
    sources: Sequence[CorpusSource],
    out: str | os.PathLike[str],
    *,
    against: Sequence[Source] = (),
    columns: Columns = USUAL_COLUMNS,
    filters: Filters | None = None,
    replace: bool = False,
    on_progress: OnProgress = ignore,
) -> Build:
    """Nothing is written if no task is kept."""
    path = Path(out).expanduser()
    _check_out(path, [*sources, *against], replace)
    benchmarks = [Benchmark(source) for source in against]
    corpus = open_corpus(sources, columns, keep_flawed=True, on_progress=on_progress)
    build = Build(corpus, find_dropped(corpus, filters or Filters(), benchmarks, on_progress))
    if build.kept:
        gone = {task.position for task in build.dropped}
        on_progress("Writing the corpus", 0.0)
        _write((task for position, task in enumerate(corpus, 1) if position not in gone), path)
    return build


def _check_out(path: Path, inputs: Sequence[CorpusSource], replace: bool) -> None:
    if path.suffix.lower() not in (".jsonl", ".parquet") or path.is_dir():
        raise InputError(f"{path} cannot hold a corpus. Name a file that ends in .jsonl or .parquet.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent}. Make it, or choose another place.")
    if not path.exists():
        return
    for name in (os.fspath(source) for source in inputs if isinstance(source, str | os.PathLike)):
        if any(file.is_file() and file.samefile(path) for file in (Path(name).expanduser(), added_pool_path(name))):
            raise InputError(f"{path} is one of the inputs, and is never overwritten. Choose another name.")
    if not replace:
        raise InputError(f"{path} already exists. Choose another name, or pass --replace.")


def _write(tasks: Iterable[Task], path: Path) -> None:
    with replacing(path) as file:
        if path.suffix.lower() == ".jsonl":
            file.writelines(map(json_lines, batches(tasks)))
            return
        with pyarrow.parquet.ParquetWriter(file, SCHEMA, compression="zstd", write_statistics=False) as writer:
            for rows in batches(tasks):
                writer.write_batch(pa.RecordBatch.from_pylist(rows, SCHEMA))
