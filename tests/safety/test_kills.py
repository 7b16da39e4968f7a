"""SIGKILL at random moments. `CGTTRL_KILLS=50` gives each method 50."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cgttrl.adapter import Adapter
from safety.killing import REFUSED
from safety.methods import stored

KILLS = int(os.environ.get("CGTTRL_KILLS", "3"))
METHODS = ["default", "cg-ttrl", "curriculum", "discover"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch")


@pytest.fixture(scope="module")
def trial(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kills")
    # No thread pool but numba's own survives a fork.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    threads |= {"NUMBA_THREADING_LAYER": "workqueue", "TOKENIZERS_PARALLELISM": "false"}
    done = subprocess.run(
        [sys.executable, "-m", "safety.killing", tiny_model(), folder, str(KILLS)],
        cwd=Path(__file__).parents[1],
        env=os.environ | threads | {"CGTTRL_HOME": str(folder / "home")},
        capture_output=True,
        text=True,
        timeout=1800,
    )
    assert done.returncode == 0, done.stderr
    return folder, json.loads(done.stdout)


@pytest.mark.parametrize("method", METHODS)
def test_the_runs_train(trial, method):
    run = trial[0] / method / "unbroken"
    outcome = json.loads((run / "run.json").read_text())["outcome"]
    assert outcome["steps"] >= 4 and outcome["updates"] >= 2
    with np.load(run / "checkpoint" / "state.npz") as state:
        assert all(state[name].any() for name in state if "lora_B" in name)
    if method in ("default", "curriculum"):  # whether the guard keeps what a random model learns is luck
        assert len(outcome["guard"]["checks"]) >= 2
    else:
        assert not Adapter.load(run / "adapter").is_idle()


@pytest.mark.parametrize("method", METHODS)
def test_every_resume_ends_as_the_unbroken_run(trial, method):
    folder, kills = trial[0] / method, trial[1]["kills"][method]
    print(method, kills)
    unbroken, broken = stored(folder / "unbroken"), list(folder.glob("broken*"))
    assert sum(kills.values()) == KILLS and broken
    for run in broken:
        found = stored(run)
        assert [name for name in found | unbroken if found.get(name) != unbroken.get(name)] == [], run


def test_of_processes_that_start_together_each_finishes_the_run_or_is_refused(trial):
    folder, statuses = trial[0], trial[1]["rivals"]
    assert statuses[0] == 0 and set(statuses) <= {0, REFUSED}
    assert stored(folder / "raced") == stored(folder / "cg-ttrl" / "unbroken")
