"""`cgttrl ask`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.cli.output import note, show, show_json


def ask(
    question: Annotated[str, Argument(help="The question, in quotes.")],
    run: Annotated[Path | None, Option(help="Answer with this run's model, adapter and examples.")] = None,
    model: options.Model = None,
    pool: options.Pool = None,
    votes: Annotated[int, Option(help="Samples that vote; 1 is a single greedy response.")] = 1,
    examples: options.Examples = None,
    max_tokens: options.MaxTokens = None,
    seed: options.Seed = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
) -> None:
    """Answer one question, with an adapted model or a stock one."""
    from cgttrl.model import load

    name = options.run_or_model(run, model)
    loaded = load(name, pool=pool, runtime=runtime, device=device, precision=precision, download_bars=True)
    if runtime == "auto":
        note(f"Answering on {loaded.runtime_name}.")
    ask_it = partial(loaded.ask, question, votes=votes, examples=examples, max_tokens=max_tokens, seed=seed)
    if as_json:
        show_json(asdict(ask_it()))
        return
    answer = ask_it(on_text=partial(show, end=""))
    agreement = f" ({answer.agreement:.0%} of {votes} votes)" if votes > 1 else ""
    show(f"\n\nAnswer: {answer.answer}{agreement}" if answer.answer else "\n\nNo finished response held an answer.")
