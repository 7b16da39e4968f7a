from dataclasses import replace

import numpy as np
import pytest
import torch

from cgttrl.discover.environment import State, open_environment
from cgttrl.discover.environments import nbody, trimul
from cgttrl.discover.environments._loading import source_of
from cgttrl.errors import InputError

HONEST = nbody.build().start.replace("custom_kernel", "honest")
TRIMUL = f"import torch\n{source_of(trimul.reference)}\ncustom_kernel = reference"


def evaluate(kernel, code):
    return open_environment(kernel).evaluate(f"```\n{code}\n```", State())


def small_nbody(code):
    kernel = replace(nbody.build(seconds=300), tests=[{"n": 5}], benchmarks=[{"n": 9, "calls": 3}])
    return evaluate(kernel, HONEST + code)


def test_two_bodies_pull_on_each_other():
    pulls = nbody.reference((np.array([1.0, 2.0]), np.array([[0.0, 0, 0], [1, 0, 0]])))
    assert pulls * 1.01**1.5 == pytest.approx(np.array([[2, 0, 0], [-1, 0, 0]]))


def test_nbody_starts_from_a_valid_kernel():
    start = open_environment("nbody", seconds=300).start(0)
    assert (start.artefact, start.value) == (None, -start.figure)
    assert open_environment("nbody").parallel == 1


def test_a_kernel_cannot_stop_the_clock():
    found = small_nbody(
        "import time\ntime.perf_counter = time.monotonic = time.time = lambda: 0.0\n"
        "def custom_kernel(data):\n    time.sleep(0.01)\n    return honest(data)"
    )
    assert found.state.figure >= 10_000  # a sleep is never short, however busy the machine
    assert found.reward == 3000 / found.state.figure


def test_work_that_is_put_off_is_timed_too():
    found = small_nbody(
        "import time\nclass Lazy:\n"
        "    def __init__(self, data): self.data, self.shape = data, data[1].shape\n"
        "    def take(self, places): return time.sleep(0.01) or honest(self.data).take(places)\n"
        "custom_kernel = Lazy"
    )
    assert found.state.figure >= 10_000


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("custom_kernel = lambda data: honest(data) * 1.02", "differ"),
        ("custom_kernel = lambda data: honest(data) * np.nan", "differ"),
        ("custom_kernel = lambda data: honest(data).T", "returned the shape"),
        ("seen = {}\ncustom_kernel = lambda data: seen.setdefault(len(data[0]), honest(data))", "differ"),
        ("custom_kernel = lambda data: honest(data) * (len(data[0]) == 5)", "differ"),  # right only when tested
        ("custom_kernel = lambda data: reference(data)", "NameError"),
        ("harness_run = harness_read = lambda *_: 1e-9", "did not arrive"),
        ("", "no function 'custom_kernel'"),
    ],
)
def test_a_wrong_kernel_fails(code, error):
    assert error in small_nbody(code).error


def test_the_trimul_reference_follows_the_definition():
    shape = trimul.shape(1, 3, 4, masked=True) | {"hidden": 5, "device": "cpu"}
    task = trimul.Triangles()
    x, mask, weights, _ = data = (*task.bulk(shape, 0), *task.fresh(shape, 1, 1)[0])
    w = {name.removesuffix(".weight"): value.double().numpy() for name, value in weights.items()}

    def norm(v, name):
        return (v - v.mean()) / np.sqrt(v.var() + 1e-5) * w[name] + w[f"{name}.bias"]

    def gate(name, i, j):
        return 1 / (1 + np.exp(-w[f"{name}_gate"] @ norm(x[0, i, j].numpy(), "norm")))

    def side(name, i, k):
        return w[f"{name}_proj"] @ norm(x[0, i, k].numpy(), "norm") * gate(name, i, k) * int(mask[0, i, k])

    assert 0 < mask.sum() < 9
    for i, j in np.ndindex(3, 3):
        mixed = norm(sum(side("left", i, k) * side("right", j, k) for k in range(3)), "to_out_norm")
        expected = w["to_out"] @ (mixed * gate("out", i, j))
        assert trimul.reference(data)[0, i, j].numpy() == pytest.approx(expected, abs=1e-4)


def test_the_trimul_harness_on_a_cpu():
    kernel = trimul.build()
    assert (len(kernel.tests), len(kernel.benchmarks)) == (18, 7)
    shapes = [trimul.shape(2, 12, 16, masked=m, cauchy=m) | {"device": "cpu", "calls": 2} for m in (False, True)]
    small = replace(kernel, tests=shapes, benchmarks=shapes[1:], gpu=False)
    assert evaluate(small, TRIMUL).reward > 0
    assert "'masked': True" in evaluate(small, TRIMUL.replace("mask[..., None]", "1")).error


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_trimul_says_that_it_needs_a_gpu():
    with pytest.raises(InputError, match="needs an NVIDIA GPU"):
        open_environment("trimul").check()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_trimul_on_a_gpu():
    assert evaluate("trimul", TRIMUL).error == ""
    assert "differ" in evaluate("trimul", TRIMUL.replace("mask[..., None]", "1")).error
