"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from cgttrl.cli import adapt, ask, bench, corpus, curriculum, discover, doctor, export, grade, pool, pull, serve
from cgttrl.cli.output import note
from cgttrl.errors import NO_ROOM, InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    adapt.adapt,
    ask.ask,
    curriculum.curriculum,
    discover.discover,
    bench.bench,
    export.export,
    serve.serve,
    grade.grade,
    pull.pull,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(corpus.app, name="corpus")
app.add_typer(pool.app, name="pool")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("cgttrl"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Make a small language model better at your own questions, on your own device, without labels."""


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # which would print a page about its objects having leaked
        gc.freeze()


def main() -> None:
    """Exit with 0 when done, 2 when the input is at fault, 130 when interrupted, and 1 otherwise."""
    # Importing a runtime makes so many lasting objects that searching them for garbage would take a second.
    gc.set_threshold(20_000)
    atexit.register(_skip_last_collection)
    try:
        app(prog_name="cgttrl")
    except (InputError, OSError, MemoryError) as error:
        note(f"Error: {_in_words(error)}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def _in_words(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return (
            f"There is no room for {error.filename2 or error.filename or 'a file'} ({error.strerror}). "
            "What was saved before is whole. Make room, and repeat the command."
        )
    return str(error) or "out of memory. Close other programs, or choose a smaller model."
