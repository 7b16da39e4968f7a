"""Whole searches with a tiny model."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

import cgttrl
from cgttrl.adapter import Adapter
from cgttrl.conformance.tiny import active_adapter
from cgttrl.discover.environment import open_environment
from cgttrl.discover.method import TttDiscover
from cgttrl.discover.report import Scale
from cgttrl.discover.settings import SearchSettings
from cgttrl.discover.shelf import Shelf
from cgttrl.discover.writer import Response
from cgttrl.errors import InputError
from cgttrl.runtime import Prompt, ignore
from core.runs import rows

SMALL = {"groups": 2, "group_size": 8, "groups_at_once": 1, "max_tokens": 8, "learning_rate": 3e-3, "steps": 4}


def digit_sum(line):
    if "ba" in line:
        raise ValueError("<b>ba</b> is not allowed")
    return sum(map(int, re.findall(r"\b\d\b", line)))


def problem(**changes):
    names = {"description": "ko", "form": "text", "score": digit_sum, "prompt": lambda state: f"ko {state.code}"}
    return SimpleNamespace(**names | changes)


@pytest.fixture(scope="module")
def model(tiny_model):
    return cgttrl.load(tiny_model(), runtime="torch")


@pytest.fixture(scope="module")
def unbroken(model, tmp_path_factory):
    return model.discover(problem(), out=tmp_path_factory.mktemp("unbroken"), **SMALL)


def stored(found):
    """All of a run that does not depend on the clock."""
    folder = found.folder
    metrics = [{k: v for k, v in row.items() if "seconds" not in k} for row in rows(folder / "metrics.jsonl")]
    files = [*folder.glob("best.*"), *folder.glob("archive/*"), *folder.glob("adapter/*")]
    return metrics, found.figures, {path.name: path.read_bytes() for path in files}


def test_the_folder_holds_the_best_solution(unbroken):
    best = json.loads((unbroken.folder / "best.json").read_text())
    assert unbroken.status == "finished" and len(unbroken.figures) == 64
    assert unbroken.figure == max(filter(None, unbroken.figures)) == digit_sum(best["solution"])
    assert unbroken.found_in == unbroken.figures.index(unbroken.figure) // 16 + 1
    assert (unbroken.folder / "best.txt").read_text() == unbroken.code
    assert open_environment(problem()).score_file(unbroken.folder / "best.json").figure == unbroken.figure
    assert [step.updates for step in unbroken.steps] == [1] * 4
    assert not Adapter.load(unbroken.folder / "adapter").is_idle()
    solutions = [json.loads(path.read_text())["solution"] for path in unbroken.folder.glob("archive/*")]
    assert len(set(filter(None, solutions))) == len(solutions) - 2 > 2


def test_the_report_shows_the_search_and_keeps_text_as_text(unbroken):
    page = (unbroken.folder / "report.html").read_text()
    for part in (unbroken.headline, "<polyline", "Step 4: ", "The starting state", "&lt;b&gt;ba&lt;/b&gt; is not"):
        assert part in page


@pytest.mark.parametrize("values", [[0], [3, 3], [0.380875, 0.380927], [-1e299, 1e299], [1.0, 1 + 2e-16], [1e-320, 0]])
def test_an_axis_covers_any_figures(values):
    scale = Scale.covering(values)
    assert all(0 <= scale.place(value) <= 100 for value in values)
    assert 2 <= len({f"{tick:.{scale.digits}g}" for tick in scale.ticks}) == len(scale.ticks) <= 7


def test_a_run_that_is_stopped_and_extended_equals_an_unbroken_one(model, unbroken, tmp_path):
    cancel = Event()

    def cancel_while_learning(progress):
        if any(int(path.stem) >= 2 + 2 * 16 for path in tmp_path.glob("archive/*.json")):  # a child of step 3
            cancel.set()

    def interrupt(step):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.discover(problem(), out=tmp_path, on_step=interrupt, **SMALL)
    assert model.discover(problem(), out=tmp_path, steps=2).status == "finished"
    stopped = model.discover(problem(), out=tmp_path, steps=4, on_progress=cancel_while_learning, cancel=cancel)
    assert (stopped.status, len(stopped.steps)) == ("cancelled", 2)
    assert model.discover(problem(), out=tmp_path, steps=4, budget="1 tokens").status == "budget"
    assert stored(model.discover(problem(), out=tmp_path, steps=4)) == stored(unbroken)


def test_the_best_is_stored_while_its_step_is_still_sampling_and_outlives_it(model, tmp_path):
    cancel, scored = Event(), []

    def cancel_once_stored(progress):
        if (tmp_path / "best.json").exists():
            cancel.set()

    options = SMALL | {"groups": 64, "on_progress": cancel_once_stored, "cancel": cancel}
    found = model.discover(problem(score=lambda line: scored.append(line) or 1), out=tmp_path, **options)
    assert (found.status, found.steps, found.figure, found.found_in) == ("cancelled", [], 1, 1)
    assert len(scored) < 63 * 8


@pytest.mark.parametrize("training", ["entropic", "expected"])
def test_training_raises_the_reward(model, training):
    found = model.discover(problem(), **SMALL | {"training": training, "reuse": "none", "steps": 10})
    means = [step.diagnostics["mean_reward"] for step in found.steps]
    assert fmean(means[-2:]) > 3 * fmean(means[:2])
    assert {group["parent"] for step in found.steps for group in step.record} == {0, 1}


def test_greedy_reuse_without_training(model):
    found = model.discover(problem(maximize=False), **SMALL, training="none", reuse="greedy", epsilon=0)
    for before, step in zip(found.steps, found.steps[1:], strict=False):
        parent = json.loads((found.folder / "archive" / f"{step.record[0]['parent']}.json").read_text())
        assert parent["figure"] == before.diagnostics["best"]
    assert found.figure == min(figure for figure in found.figures if figure is not None)
    assert not any(step.updates for step in found.steps) and Adapter.load(found.folder / "adapter").is_idle()
    assert len(list(found.folder.glob("archive/*"))) == 4


def test_a_search_that_finds_nothing_says_why(model):
    found = model.discover(problem(score=lambda line: float("nan")), **SMALL | {"steps": 1})
    assert (found.figure, found.solution, found.steps[0].updates) == (None, None, 0)
    assert "not a finite number" in " ".join(found.course) and not (found.folder / "best.json").exists()


def test_the_models_own_adapter_is_put_back_and_plays_no_part(model, unbroken):
    model.runtime.set_adapter(own := active_adapter(model.runtime.layer_shapes))
    assert model.discover(problem(), **SMALL | {"steps": 1}, training="none").figures == unbroken.figures[:16]
    assert model.runtime.get_adapter().fingerprint() == own.fingerprint()


def test_one_update_takes_the_groups_that_differ_and_skips_forced_tokens(tmp_path):
    def write(runtime, prompts, on_tokens, on_response):
        for group, answers in enumerate(["0123", "7777"]):
            for index, answer in enumerate(answers):
                on_response(group, index, Response([5, 6], [-1.0, 0.0], True, answer, [True, False]))

    writer = SimpleNamespace(prompt=lambda text, seed: Prompt([1], seed), write=write)
    settings = SearchSettings(max_tokens=2, groups=2, group_size=4, beta=2)
    with ThreadPoolExecutor() as scorers:
        method = TttDiscover(open_environment(problem()), settings, writer, scorers, Shelf(tmp_path, ".txt"))
        method.restore([])
        lesson = method.teach([], prompts := method.prompts([]), method.sample(None, prompts, ignore))
    [[batch]] = lesson.updates
    assert np.round([r.advantage for r in batch.rollouts], 3).tolist() == [-0.994, -0.952, -0.602, 18.215]
    assert batch.trained_tokens == 4 and not method.objective.clipped and method.objective.kl_shaping == 0.1
    assert [[child["figure"] for child in group["children"]] for group in lesson.record] == [[3, 2], [7]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_size": 2}, "group_size is 2; it must be a whole number from 4"),
        ({"reuse": "best"}, "Choose from: puct, greedy, none"),
        ({"training": "none", "beta": 2}, "beta is for entropic training"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"recipe": "mine"}, "no recipe named 'mine'"),
        ({"window": 4096}, "must be below window"),
        ({"grups": 2}, "no option 'grups'"),
        ({"steps": 0}, "steps is 0"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(model, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        model.discover(problem(), out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_different_run_is_refused(model, unbroken):
    for environment, options, message in [
        (problem(), {"seed": 1}, "seed was 0 and is now 1"),
        (problem(description="ku"), {}, "the environment changed"),
        (problem(), {"steps": 2}, "may only grow"),
    ]:
        with pytest.raises(InputError, match=message):
            model.discover(environment, out=unbroken.folder, **SMALL | options)


def test_a_damaged_state_is_named(model, tmp_path):
    model.discover(problem(), out=tmp_path, **SMALL | {"steps": 1})
    (tmp_path / "archive" / "1.json").write_text("{")
    with pytest.raises(InputError, match=r"1\.json cannot be read"):
        model.discover(problem(), out=tmp_path)


def test_hidden_words():
    words = open_environment("hidden_words")
    state = words.evaluate("There, in!", words.start(0)).state
    assert state.figure == len("the there therein he her here herein re i in".replace(" ", ""))
    assert words.prompt(state).endswith("\nthere in") and words.picture(state).count("<path") == 10
    assert words.evaluate("z" * 38 + " nowhere", state).state.figure == len("no")
    assert words.evaluate("1 + 1", state).state is None
