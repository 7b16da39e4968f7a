"""`cgttrl export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.cli.output import note, show, show_json


def export(
    run: Annotated[Path, Argument(help="The run's folder.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    format: Annotated[str, Option(help="peft, merged, gguf, ollama, mlx, onnx or android.")] = "peft",
    as_json: options.Json = False,
) -> None:
    """Write a run's model for another program, and check that the adapter's effect survives."""
    from cgttrl.exporting import export as write

    note(f"Exporting {run} as {format}, then loading it again to check it.")
    exported = write(run, format, out, download_bars=True)
    if as_json:
        show_json({"out": str(exported.folder), "usage": exported.usage, "check": asdict(exported.effect)})
    else:
        show(f"{exported.effect}\nIt is in {exported.folder}. To run it:\n\n  {exported.usage}")
