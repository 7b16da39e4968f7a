"""The two pages, from made-up runs and results. No model is loaded."""

import html
import re
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from cgttrl.bench import wording as bench_wording
from cgttrl.bench.arms import ARMS, RUN
from cgttrl.bench.report import render_results
from cgttrl.bench.scores import AtK, Results, Score, Table
from cgttrl.budget import Cost
from cgttrl.data import Example, Question
from cgttrl.guard import BASE, Check, Probe, Verdict
from cgttrl.loop import Step
from cgttrl.prompts import Reply
from cgttrl.report import render_run
from cgttrl.report.charts import Axis
from cgttrl.results import Answer, Run
from cgttrl.settings import Settings
from cgttrl.wording import course, headline, reasons

MARKUP = '<script>alert("x")</script> {{ 7 * 7 }}'
EXAMPLE = Example("What is 10% of 50?", "A tenth of 50 is 5.", "5")
PROBE = Probe([Example(f"What is {n} doubled?", "", str(2 * n)) for n in range(20)], [])


def reply(answer):
    return Reply("I lost my way" if answer is None else f"The answer is {answer}.", answer)


def check(step, right):
    """Gets the probe's questions at the positions `right` right."""
    marks = [n in right for n in range(20)]
    return Check(step, [reply(str(2 * n + (not mark))) for n, mark in enumerate(marks)], marks, Cost(5, 900))


def make_steps(count):
    figures = {"agreement": 0.4, "answered": 0.9, "finished": 0.95, "weighted_tokens": 9000}
    return [Step(n + 1, 41.5, 8, 9000, 1200, 6, figures, []) for n in range(count)]


def make_run(replies, steps=12, checks=(), text="What is 15% of 80?", **changes):
    answers = [Answer.elect(Question(f"q{n}", text), given, max(17, len(given))) for n, given in enumerate(replies)]
    verdict = Verdict.reach(checks) if checks else None
    kept = verdict.kept.step if verdict else steps
    run = Run(Path("run"), "finished", answers, make_steps(steps), False, kept, verdict, Cost(500, 1e5))
    return replace(run, **changes)


def run_page(run, replies, probe=None, example=EXAMPLE, model="SmolLM2"):
    identity = {"model": {"name": model, "revision": None}, "settings": asdict(Settings(max_tokens=256))}
    return render_run(run, identity, SimpleNamespace(examples_shown=lambda index: [example]), probe, replies)


def score(right, **changes):
    marks = [n < right for n in range(40)]
    plain = Score(right=marks, greedy=marks, agreements=None, at_k=None, well_formed=1, cost=Cost(9), peak_bytes=0)
    return replace(plain, **changes)


def bench_page(scores, name="gsm8k", conditions=None):
    return render_results(Results(Path("bench"), [Table("SmolLM2", name, "own", scores)], conditions or {}))


def words(page):
    """What a reader sees, with everything unfolded."""
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page.partition("<body>")[2])).split())


def curves(page):
    found = re.findall(r'<polyline[^>]* points="([^"]*)"', page)
    return [[tuple(map(float, point.split(","))) for point in points.split()] for points in found]


REPLIES = [[reply(answer) for answer in ("13", "12", "12.0", None, "12")]]
GAIN = [check(BASE, range(5)), check(4, range(8)), check(12, range(1, 15))]


def test_the_verdict_comes_first():
    run = make_run(REPLIES, checks=GAIN)
    text = words(run_page(run, REPLIES, PROBE))
    parts = [headline(run), *reasons(run), *course(run), "not accuracy", "Before and after", "Answers", "Settings"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_the_probe_curve_runs_from_the_base_model_to_the_marked_check():
    page = run_page(make_run(REPLIES, checks=GAIN), REPLIES, PROBE)
    assert curves(page)[0] == [(0, 75), (26.67, 60), (80, 30)]  # on axes of 15 steps and 100%, from the top left
    assert 'class="level" x2="100%" y1="75.0%"' in page and 'cx="80.0%" cy="30.0%" r="7"' in page


def test_a_continued_runs_curve_starts_at_the_earlier_adapter():
    run = make_run(REPLIES, checks=[GAIN[0], check(0, range(10)), GAIN[2]], continued=True)
    assert curves(run_page(run, REPLIES, PROBE))[0] == [(0, 50), (80, 30)]


def test_every_change_on_the_probe_is_in_view():
    text = words(run_page(make_run(REPLIES, checks=GAIN), REPLIES, PROBE))
    assert "10 became right, 1 became wrong, 4 stayed right, 5 stayed wrong." in text
    in_view, folded = text.split("9 more trial questions")
    assert "What is 5 doubled? ✗ 11 ✓ 10" in in_view and "What is 0 doubled? ✓ 0 ✗ 1" in in_view
    assert "What is 1 doubled? ✓ 2 ✓ 2" in folded


def test_when_the_base_model_is_kept_it_is_compared_with_what_was_turned_down():
    run = make_run(REPLIES, steps=4, checks=[check(BASE, range(12)), check(4, range(2))], status="harmful")
    text = words(run_page(run, REPLIES, PROBE))
    assert "step 4's adapter, which was not kept, answered" in text and "10 became wrong" in text


def test_an_earlier_kept_adapter_is_the_one_compared():
    run = make_run(REPLIES, checks=[GAIN[0], check(4, range(15)), check(12, range(2))], status="harmful")
    text = words(run_page(run, REPLIES, PROBE))
    assert "and step 4's adapter answered" in text and "10 became right" in text


def test_a_probe_without_labels_is_not_marked_right_or_wrong():
    checks = [Check(step, [reply("7"), reply(None)], [], Cost()) for step in (BASE, 12)]
    probe = Probe([], [Question("a", "First?"), Question("b", "Second?")])
    text = words(run_page(make_run(REPLIES, checks=checks), REPLIES, probe))
    assert "Answered, %" in text and "First? 7 7" in text and not {"✓", "✗"} & set(text)


def test_an_answer_opens_to_its_response_its_tally_and_its_examples():
    text = words(run_page(make_run(REPLIES), REPLIES))
    assert "Response The answer is 12. Vote of 5 responses 12 3, chosen 13 1 no answer 1" in text
    assert "missing responses count against agreement" in text
    assert f"{EXAMPLE.question} {EXAMPLE.solution} Answer: 5" in text


def test_a_tally_accounts_for_every_vote():
    replies = [[reply(str(n)) for n in range(20)]]
    assert "7 1 the rest 12" in words(run_page(make_run(replies), replies))


def test_without_a_guard_only_the_votes_are_drawn():
    page = run_page(make_run(REPLIES, steps=1), REPLIES)
    assert curves(page) == [[(100, 60)], [(100, 10)]] and "Before and after" not in page


@pytest.mark.parametrize("checks", [[], GAIN[:1]], ids=["unchecked", "base checked"])
def test_a_run_cancelled_at_once_still_has_a_page(checks):
    page = run_page(make_run([[], []], steps=0, checks=checks, status="cancelled"), [[], []], PROBE)
    assert words(page).count("The run ended before it reached this question.") == 2
    assert "<svg" not in page and "Before and after" not in page


def test_a_large_run_makes_a_small_page_and_says_what_it_leaves_out():
    replies = [[Reply("Let me think. " * 1000 + "So it is 12.", "12")] * 60] * 10_000
    run = make_run(replies[:1], steps=1500, text="A long story. " * 500)
    page = run_page(replace(run, answers=run.answers * 10_000), replies)
    assert len(page.encode()) < 4e6 and page.count("Retrieved examples") == 200
    assert [len(points) for points in curves(page)] == [100, 100]
    text = words(page)
    for told in ("first 200 of 10,000", "The next 9,800 answers", "The last 1,000.", "mean of 15 steps", "latest 50"):
        assert told in text
    assert "So it is 12." in text  # a clipped response keeps its end


def test_pages_are_self_contained_and_users_text_stays_text():
    replies, example = [[Reply(MARKUP, MARKUP)]], Example(MARKUP, MARKUP, MARKUP)
    run = make_run(replies, checks=[Check(step, replies[0], [True], Cost()) for step in (BASE, 12)], text=MARKUP)
    pages = [
        run_page(run, replies, Probe([example], []), example, model=MARKUP),
        bench_page({"base": score(5), "default": score(9, note=MARKUP)}, MARKUP, {MARKUP: MARKUP}),
    ]
    for page in pages:
        assert MARKUP in words(page) and "default-src 'none'" in page
        assert not re.search(r'<script|<link|src=|url\(|@import|href="[^#]', page)


def test_the_bench_page_gives_findings_then_cells_then_meanings():
    scores = {"base": score(10), "vote": score(14, at_k=AtK(16, 0.2, 0.7, 0.35)), RUN: score(25, note="Kept it.")}
    table, text = Table("SmolLM2", "gsm8k", "own", scores), words(bench_page(scores, conditions={"Budget": "10m"}))
    rows = [" ".join(filter(None, row)) for row in bench_wording.cells(table)]
    parts = [bench_wording.finding(table), "Gain over base", *rows, "run Kept it.", "your own run", "maj@k", "10m"]
    places = [text.index(part) for part in parts]
    assert places == sorted(places)


def test_every_arm_and_column_is_explained():
    full = score(9, at_k=AtK(8, 0.2, 0.7, 0.35), cost=Cost(9, 900), peak_bytes=2 * 10**9)
    scores = dict.fromkeys([*ARMS, RUN], full)
    _, *columns = bench_wording.cells(Table("SmolLM2", "gsm8k", "own", scores))[0]
    explained = re.findall(r"<dt>(.*?)<dd>", bench_page(scores))
    assert set(explained) == {*scores, *(name.replace("@8", "@k") for name in columns)}


def test_only_clear_gains_and_losses_are_coloured():
    page = bench_page({"base": score(15), "vote": score(16), "ttrl": score(2), "default": score(30)})
    drawn = re.findall(r'<g class="(\w+)">\s*<title>(\w+)', page)
    assert drawn == [("unsure", "vote"), ("bad", "ttrl"), ("good", "default")]


def test_answers_are_banded_by_agreement():
    voted = score(15, agreements=[1.0] * 10 + [0.25] * 10 + [0.0] * 20)
    text = words(bench_page({"base": score(10), "vote": voted}))
    assert "vote 0% of 20 50% of 10 none 100% of 10" in text


def test_the_base_arm_alone_has_no_chart():
    page = bench_page({"base": score(10)})
    assert "The base model gets 25% right." in page and "<svg" not in page and "by agreement" not in page


@pytest.mark.parametrize(("low", "high"), [(0, 0), (0, 1), (0, 1000), (-0.4, 0.3), (-37.2, 8.1), (-100, 100)])
def test_an_axis_covers_its_values_with_a_few_ticks(low, high):
    axis = Axis.covering("x", low, high)
    assert 0 <= axis.place(low) <= axis.place(high) <= 100 and 2 <= len(axis.ticks) <= 6 and 0 in axis.ticks
