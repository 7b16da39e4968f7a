"""Imports point one way, as docs/architecture.md draws them."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RUNTIMES = [path.name for path in ROOT.glob("runtimes/cgttrl_*")]
FILES = {
    ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for package in [ROOT / "cgttrl", *(ROOT / "runtimes" / name for name in RUNTIMES)]
    for path in package.rglob("*.py")
}
ABOVE_THE_SEAM = [
    ["cgttrl.cli"],
    ["cgttrl.bench"],
    ["cgttrl.model"],
    ["cgttrl.adaptation", "cgttrl.curriculum", "cgttrl.discover"],
    ["cgttrl.loop"],
]
BELOW_THE_SEAM = [RUNTIMES, ["cgttrl.engine"]]


def imported(node, *, in_functions):
    """What is imported only for type checking does not count."""
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names):
            yield from (name if (name := f"{module}.{alias.name}") in FILES else module for alias in names)
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            pass
        case _ if in_functions or not isinstance(node, ast.FunctionDef):
            for child in ast.iter_child_nodes(node):
                yield from imported(child, in_functions=in_functions)


def within(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@pytest.fixture(scope="module")
def trees():
    return {module: ast.parse(path.read_bytes()) for module, path in FILES.items()}


def test_no_layer_imports_one_that_rests_on_it(trees):
    above, below = ([name for layer in side for name in layer] for side in (ABOVE_THE_SEAM, BELOW_THE_SEAM))
    rules = [(below, above), (["cgttrl.runtime"], above + below), (above[1:], RUNTIMES)]
    for side in (ABOVE_THE_SEAM, BELOW_THE_SEAM):
        rules += [(layer, higher) for index, layer in enumerate(side) for higher in side[:index]]
    wrong = {
        f"{module} imports {other}"
        for module, tree in trees.items()
        for other in imported(tree, in_functions=True)
        for layer, forbidden in rules
        if within(module, layer) and within(other, forbidden)
    }
    assert not wrong


def test_no_modules_import_each_other_in_a_circle(trees):
    graph = {module: set(imported(tree, in_functions=False)) for module, tree in trees.items()}
    assert set(TopologicalSorter(graph).static_order()) > FILES.keys()  # a circle raises CycleError, which names it
