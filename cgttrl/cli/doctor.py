"""`cgttrl doctor`."""

import platform
from importlib.metadata import version
from typing import Any

from cgttrl.cli import options
from cgttrl.cli.output import show, show_json


def doctor(as_json: options.Json = False) -> None:
    """Say what this machine can run, and what to install for the rest."""
    from cgttrl.runtimes import registered_runtimes
    from cgttrl.storage import cache_folder, data_folder

    facts = {
        "cgttrl": version("cgttrl"),
        "python": platform.python_version(),
        "system": platform.platform(),
        "runs and pools": str(data_folder()),
        "cache": str(cache_folder()),
        "sandbox": _examine_sandbox(),
    }
    runtimes = {name: _examine(name) for name in registered_runtimes()}
    if as_json:
        show_json(facts | {"runtimes": runtimes})
        return
    _show_facts(facts)
    for name, runtime_facts in runtimes.items():
        show(f"\nRuntime {name}")
        _show_facts(runtime_facts)


def _examine(runtime: str) -> dict[str, Any]:
    from cgttrl.errors import InputError
    from cgttrl.runtimes import find_provider

    try:
        return {"status": "ready"} | find_provider(runtime).describe()
    except InputError as error:
        return {"status": str(error)}


def _examine_sandbox() -> str:
    from cgttrl import sandbox
    from cgttrl.errors import InputError

    try:
        sandbox.check_available()
    except InputError as error:
        return str(error)
    return "ready"


def _show_facts(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        show(f"  {name:<16} {value}")
