"""`cgttrl discover`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from cgttrl.cli import options
from cgttrl.cli.output import note, one_line, show, show_json
from cgttrl.discover.environments import built_in_names
from cgttrl.discover.settings import RECIPES, REUSE, STEPS, TRAINING
from cgttrl.discover.settings import SearchSettings as Usual
from cgttrl.errors import InputError
from cgttrl.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from cgttrl.discover import Discovery, Endpoint
    from cgttrl.model import Model


def _option(help: str, default: object) -> Any:
    """One that is left out comes from the run that is resumed, or else from the recipe."""
    return Option(help=f"{help}  [default: {default}]")


def discover(
    environment: Annotated[str, Argument(help=f"A Python file, or one of: {', '.join(built_in_names())}.")],
    score: Annotated[Path | None, Option(help="Only check this solution, without a model.")] = None,
    model: Annotated[str | None, _option("A hub name, folder or GGUF file, or an endpoint's.", DEFAULT_MODEL)] = None,
    endpoint: Annotated[str | None, Option(help="An OpenAI-compatible URL to sample from, without training.")] = None,
    requests: Annotated[int, Option(help="Sent to the endpoint at once.")] = 8,
    out: options.Out = None,
    budget: Annotated[str | None, Option(help="The most to search for in all: 90s, 10m, '500k tokens'.")] = None,
    steps: Annotated[int | None, _option("In all.", STEPS)] = None,
    recipe: Annotated[str | None, _option(f"One of: {', '.join(RECIPES)}.", Usual.recipe)] = None,
    training: Annotated[str | None, _option(f"One of: {', '.join(TRAINING)}.", Usual.training)] = None,
    beta: Annotated[float | None, _option("Of entropic training.", "adaptive")] = None,
    reuse: Annotated[str | None, _option(f"One of: {', '.join(REUSE)}.", Usual.reuse)] = None,
    epsilon: Annotated[float | None, _option("How often greedy reuse takes any kept state.", Usual.epsilon)] = None,
    groups: Annotated[int | None, _option("States that a step starts from.", Usual.groups)] = None,
    group_size: Annotated[int | None, _option("Candidates from each state.", Usual.group_size)] = None,
    groups_at_once: Annotated[int | None, _option("Sampled together, then scored.", Usual.groups_at_once)] = None,
    max_tokens: options.MaxTokens = None,
    window: Annotated[int | None, _option("Tokens of prompt and response.", Usual.window)] = None,
    thinking_tokens: Annotated[int | None, _option("Of prompt and thinking.", Usual.thinking_tokens)] = None,
    temperature: Annotated[float | None, _option("Of the samples.", Usual.temperature)] = None,
    learning_rate: Annotated[float | None, _option("Adam's.", Usual.learning_rate)] = None,
    kl_weight: Annotated[float | None, _option("The pull toward the base model.", Usual.kl_weight)] = None,
    rank: Annotated[int | None, _option("Of the LoRA adapter.", Usual.rank)] = None,
    seed: options.Seed = None,
    seconds: Annotated[float | None, _option("A candidate's time limit.", "the environment's")] = None,
    data: Annotated[Path | None, Option(help="For an environment that takes a file, such as denoising.")] = None,
    cases: Annotated[int | None, Option(help="For a contest, such as ahc039: how many to score on.")] = None,
    ray: Annotated[str | None, Option(help="The address of a Ray cluster to score candidates on.")] = None,
    runtime: options.Runtime = "auto",
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    as_json: options.Json = False,
) -> None:
    """Search for the best solution to one problem, training the model on it meanwhile."""
    from cgttrl.discover.environment import open_environment

    problem = open_environment(environment, seconds=seconds, data=data, cases=cases)
    if score:
        valid, figure, reason = problem.score_file(score.expanduser())
        if as_json:
            show_json({"valid": valid, "value": figure, "reason": reason or None})
        else:
            show(f"Valid. It scores {figure!r}." if valid else f"Not valid: {reason}")
        return

    found = _search(
        problem,
        _open_endpoint(endpoint, model, requests) if endpoint else _load(model, runtime, device, precision),
        out=out,
        budget=budget,
        steps=steps,
        ray=ray,
        recipe=recipe,
        training=training,
        beta=beta,
        reuse=reuse,
        epsilon=epsilon,
        groups=groups,
        group_size=group_size,
        groups_at_once=groups_at_once,
        max_tokens=max_tokens,
        window=window,
        thinking_tokens=thinking_tokens,
        temperature=temperature,
        learning_rate=learning_rate,
        kl_weight=kl_weight,
        rank=rank,
        seed=seed,
    )
    if as_json:
        show_json({"run": str(found.folder), **found.outcome(), "solution": found.solution, "code": found.code})
    else:
        _show(found)


def _open_endpoint(url: str, model: str | None, requests: int) -> "Endpoint":
    from cgttrl.discover import Endpoint

    if not model:
        raise InputError("--endpoint needs --model, the name that the server knows its model by.")
    return Endpoint(url, model, requests)


def _load(model: str | None, runtime: str, device: str, precision: str) -> "Model":
    from cgttrl.model import load

    loaded = load(model or DEFAULT_MODEL, runtime=runtime, device=device, precision=precision, download_bars=True)
    note("Starting. The first run on a machine downloads the model and prepares it for the runtime.")
    return loaded


def _search(problem: Any, model: "Model | Endpoint", **chosen: Any) -> "Discovery":
    from cgttrl.cli.progress import TaskDisplay
    from cgttrl.discover import discover
    from cgttrl.discover.results import Progress

    def on_progress(progress: Progress) -> None:
        best = "nothing valid yet" if progress.figure is None else f"best {progress.figure:.10g}"
        display.on_task(f"Step {progress.step}: {best}", progress.share)

    try:
        with TaskDisplay() as display:
            return discover(problem, model, on_progress=on_progress, **chosen)
    except KeyboardInterrupt:
        note("Interrupted. The best solution and every finished step are saved, and the same command resumes.")
        raise


def _show(found: "Discovery") -> None:
    if found.figure is not None:
        show(f"{one_line(str(found.solution), 200)}\n")
    show(f"{found.headline}\n{' '.join(found.course)}")
    show(f"The results and the report are in {found.folder}")
