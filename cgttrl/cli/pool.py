"""`cgttrl pool add`, `list` and `search`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option, Typer

from cgttrl.cli import options
from cgttrl.cli.output import show, show_json
from cgttrl.settings import Settings

app = Typer(help="Add, list and search pools of worked examples.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def add(
    name: Annotated[str, Argument(help="What --pool will call it.")],
    source: Annotated[str, Argument(help="A file, or hf:owner/name.")],
    replace: Annotated[bool, Option("--replace", help="Overwrite a pool of that name.")] = False,
    question_column: options.QuestionColumn = None,
    solution_column: options.SolutionColumn = None,
    answer_column: options.AnswerColumn = None,
    as_json: options.Json = False,
) -> None:
    """Import worked examples, and index them once."""
    from cgttrl.data import Columns
    from cgttrl.retrieval import add_pool

    columns = Columns(question=question_column, solution=solution_column, answer=answer_column)
    pool = add_pool(name, source, columns, replace=replace)
    if as_json:
        show_json({"name": name, "examples": len(pool), "fingerprint": pool.fingerprint})
    else:
        show(f"Added {len(pool):,} examples. Use them with --pool {name}")


@app.command("list")
def list_(as_json: options.Json = False) -> None:
    """Show the built-in and added pools."""
    from cgttrl.retrieval import list_pools

    pools = list_pools()
    if as_json:
        show_json([asdict(pool) for pool in pools])
        return
    for pool in pools:
        show(f"{pool.name:<20} {pool.examples:>9,}  {pool.source}")


@app.command()
def search(
    pool: Annotated[str, Argument(help="A pool's name, a file, or hf:owner/name.")],
    question: Annotated[str, Argument(help="The question, in quotes.")],
    examples: Annotated[int, Option(help="How many to show.")] = Settings.examples,
    as_json: options.Json = False,
) -> None:
    """Show the examples that a question would get, closest first."""
    from cgttrl.retrieval import open_pool

    matches = open_pool(pool).search(question, examples)
    if as_json:
        show_json([asdict(match.example) | {"score": match.score} for match in matches])
        return
    for match in matches:
        show(
            f"[{match.score:.3f}] {match.example.question}\n{match.example.solution}\nAnswer: {match.example.answer}\n"
        )
