"""`cgttrl corpus build`."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer
from typer.core import TyperCommand

from cgttrl.cli import options
from cgttrl.cli.output import one_line, show, show_json
from cgttrl.errors import InputError

if TYPE_CHECKING:
    from cgttrl.curriculum.corpus.building import Build

app = Typer(help="Build corpora of verifiable tasks.", no_args_is_help=True, rich_markup_mode=None)


class _ManyAgainst(TyperCommand):
    """`--against A B` names two sets. The usual parsing would take B for a source, and put it into the corpus."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        for word in args:
            follows_set = spelled_out[-2:-1] == ["--against"] or "".join(spelled_out[-1:]).startswith("--against=")
            spelled_out += ["--against", word] if follows_set and not word.startswith("-") else [word]
        return super().parse_args(ctx, spelled_out)


@app.command(cls=_ManyAgainst)
def build(
    sources: Annotated[list[str], Argument(help="Files, pools, hf:owner/name, or reasoning-gym[:generators][:size].")],
    out: Annotated[Path, Option(help="The .jsonl or .parquet file to write.")],
    against: Annotated[
        list[str] | None, Option(metavar="SET...", help="Question sets that the corpus must not give away.")
    ] = None,
    model: Annotated[str | None, Option(help="Whose tokenizer measures prompts.  [default: an estimate]")] = None,
    keep_small_code: Annotated[
        bool, Option("--keep-small-code", help="Keep code tasks with few tests or a bare description, as MBPP's.")
    ] = False,
    replace: Annotated[bool, Option("--replace", help="Overwrite --out, unless it is an input.")] = False,
    question_column: options.QuestionColumn = None,
    answer_column: options.AnswerColumn = None,
    as_json: options.Json = False,
) -> None:
    """Filter, decontaminate and deduplicate tasks into one file, and say what was dropped and why."""
    from cgttrl.cli.progress import TaskDisplay
    from cgttrl.curriculum.corpus.building import build_corpus
    from cgttrl.curriculum.corpus.cleaning import Filters, estimate_tokens
    from cgttrl.data import Columns

    with TaskDisplay() as display:
        built = build_corpus(
            sources,
            out,
            against=against or [],
            columns=Columns(question=question_column, answer=answer_column),
            filters=Filters(_token_counter(model) if model else estimate_tokens, keep_small_code),
            replace=replace,
            on_progress=display.on_task,
        )
    if as_json:
        counts = {"read": len(built.corpus), "kept": built.kept, "reasons": Counter(t.reason for t in built.dropped)}
        show_json({"out": str(out) if built.kept else None, **counts, "dropped": list(map(vars, built.dropped))})
    else:
        _show_report(built)
    if not built.kept:
        raise InputError(f"Every task was dropped, so {out} was not written. For small code, see --keep-small-code.")
    if not as_json:
        show(f"Use it with --corpus {out}")


def _token_counter(model: str) -> Callable[[str], int]:
    from cgttrl.chat import load_tokenizer
    from cgttrl.model_files import locate_model

    tokenizer = load_tokenizer(locate_model(model).folder)
    return lambda text: len(tokenizer.encode(text))


def _show_report(built: "Build") -> None:
    show(f"Kept {built.kept:,} of {len(built.corpus):,} tasks.")
    by_reason = defaultdict(list)
    for task in built.dropped:
        by_reason[task.reason].append(task)
    for reason, tasks in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
        sets = ", ".join(f"{count:,} of {name}" for name, count in Counter(t.dataset for t in tasks).most_common())
        first = tasks[0]
        detail = f" ({one_line(first.detail, 80)})" if first.detail else ""
        show(f"{len(tasks):>9,}  {reason}: {one_line(sets, 100)}")
        show(
            f"{'':>9}  such as task {first.position}{detail}: {one_line(built.corpus[first.position - 1].problem, 60)}"
        )
