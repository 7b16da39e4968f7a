"""`cgttrl pull`."""

from typing import Annotated

from typer import Argument

from cgttrl.cli import options
from cgttrl.cli.output import show, show_json


def pull(
    names: Annotated[list[str], Argument(help="Models as owner/name, and data sets as hf:owner/name.")],
    as_json: options.Json = False,
) -> None:
    """Fetch models and data sets now, to work offline later."""
    from cgttrl.data import pull_dataset
    from cgttrl.model_files import locate_model

    pulled = []
    for name in names:
        if name.startswith("hf:"):
            folder = pull_dataset(name)
        else:
            model = locate_model(name)
            model.fetch_weights(progress_bars=True)
            folder = model.folder
        pulled.append({"name": name, "path": str(folder)})
        if not as_json:
            show(f"{name} is in {folder}")
    if as_json:
        show_json(pulled)
