import json
import math
import random
from dataclasses import replace
from fractions import Fraction

import pytest
from typer.testing import CliRunner

from cgttrl.cli import app
from cgttrl.curriculum.corpus import open_corpus
from cgttrl.curriculum.corpus.building import build_corpus
from cgttrl.curriculum.corpus.cleaning import Filters
from cgttrl.curriculum.corpus.duplicates import earlier_duplicates
from cgttrl.curriculum.task import Task
from cgttrl.errors import InputError
from cgttrl.storage import json_lines

STORY = " ".join(first + second + "o" for first in "bcdfghjklm" for second in "aeiu")  # 40 words
SHARES = {"math": Fraction("0.8"), "code": Fraction("0.95"), "verifier": 1}


def task(text, answer="1", kind="math"):
    return Task(kind=kind, dataset="mine", description=text, problem=text, answer=answer)


def code(description=STORY, tests=5):
    cases = json.dumps({"testtype": "stdin", "inputs": ["1"] * tests, "outputs": ["1"] * tests})
    return Task(kind="code", dataset="mine", description=description, problem=f"{description} Example", tests=cases)


def reasons(tmp_path, tasks, **options):
    built = build_corpus([tasks], tmp_path / "out.jsonl", replace=True, **options)
    return {dropped.position: dropped.reason for dropped in built.dropped}


def repeats(first, second):
    ours, theirs = set(first.description.split()), set(second.description.split())
    needed = math.ceil(SHARES[first.kind] * min(len(ours), len(theirs)))
    return (first.kind, first.answer) == (second.kind, second.answer) and len(ours & theirs) >= needed


@pytest.mark.parametrize(("vocabulary", "longest"), [(12, 10), (60, 50), (600, 400)])
def test_duplicates_equal_the_pairwise_rule(vocabulary, longest):
    draw, tasks = random.Random(vocabulary), []
    for _ in range(150):
        words = [f"w{word}" for word in draw.sample(range(vocabulary), draw.randint(longest // 3, longest))]
        if tasks and draw.random() < 0.5:  # an earlier task, changed by about as much as is allowed
            earlier = draw.choice(tasks).description.split()
            words = earlier[draw.randint(0, len(earlier) // 3) :] + words[: draw.randint(0, len(earlier) // 3)]
        tasks.append(task(" ".join(words), draw.choice("112"), draw.choice(list(SHARES))))
    kept = []
    for position, earlier in enumerate(earlier_duplicates(tasks)):
        matches = [other for other in kept if repeats(tasks[position], tasks[other])]
        assert earlier in (matches or [-1])
        kept += [] if matches else [position]
    assert 10 < len(kept) < 145


def test_duplicates_are_found_in_the_normal_form_and_in_any_script():
    tasks = [task("What is HALF of 2?", r"\boxed{1}"), task("what  is half of 2"), task("what is half of 2", "2")]
    tasks += [task("小明有几个苹果"), task("小明有几个苹果呢"), task("火车的速度是多少"), task("?!"), task("+-")]
    tasks += [task(text, kind="gym") for text in ("1 - 2 + 2", "2 - 2 + 1", "2 - 2 + 1")]
    assert earlier_duplicates(tasks).tolist() == [-1, 0, -1, -1, 3, -1, -1, -1, -1, -1, 9]
    assert earlier_duplicates([]).tolist() == []


def test_the_filters(tmp_path):
    tasks = [task("word " * 2048), task("more " * 2049), task("Why?", ""), code(), code(tests=4), code("x" * 99)]
    tasks += [replace(code("y" * 100), problem="y" * 100), replace(code(), tests="[]"), code("z" * 100)]
    always = {2: "a prompt over 2048 tokens", 3: "no answer", 8: "unusable tests"}
    small = {5: "under 5 tests", 6: "a description under 100 characters", 7: "a description that is the whole problem"}
    assert reasons(tmp_path, tasks) == always | small
    assert reasons(tmp_path, tasks, filters=Filters(keep_small_code=True)) == always | {5: "a duplicate"}


@pytest.mark.parametrize(
    ("candidate", "answer", "goes"),
    [
        (task(f"{STORY} 6?", "1000"), "1,000", True),
        (task(f"{STORY} 6?", "7"), "1,000", False),
        (task(f"{STORY} 6?", "7"), None, True),
        (task(f"{STORY} 5?", "7"), "1,000", True),
        (task(f"{STORY} 6?", "7", "verifier"), "7", False),
        (task(f"{STORY} 5?", "7", "verifier"), "8", True),
        (code(f"{STORY} 6?"), "8", True),
    ],
)
def test_a_copy_always_goes_and_a_shared_passage_goes_by_kind(tmp_path, candidate, answer, goes):
    assert bool(reasons(tmp_path, [candidate], against=[[{"question": f"{STORY} 5?", "answer": answer}]])) == goes


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet"])
def test_what_is_built_reads_back_unchanged(tmp_path, name):
    tasks = [task("Où?", r"x = \boxed{2} #### 3"), code(), task("Why?", "So", "verifier")]
    tasks[0] = replace(tasks[0], achievement_prior=0.125)
    assert build_corpus([tasks, tasks], tmp_path / name).kept == 3
    assert list(open_corpus([tmp_path / name])) == tasks


def test_no_input_is_overwritten(tmp_path):
    (source := tmp_path / "a.jsonl").write_bytes(content := json_lines([vars(task("Why?"))] * 2))
    (link := tmp_path / "b.jsonl").symlink_to(source)
    for sources, out, options, cause in [
        ([link], source, {"replace": True}, "one of the inputs"),
        (["demo"], source, {"replace": True, "against": [source]}, "one of the inputs"),
        (["demo"], source, {}, "--replace"),
        ([source], tmp_path / "a.csv", {}, "ends in .jsonl"),
        ([source], tmp_path / "no/a.jsonl", {}, "no folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            build_corpus(sources, out, **options)
    assert source.read_bytes() == content


def test_the_command_reports_and_takes_several_sets(tmp_path, monkeypatch, tiny_model):
    monkeypatch.chdir(tmp_path)
    texts = ["Name a prime.", "What is 2 + 2?", "How far is 3 km?", "name a prime", "x+" * 1500]
    (tmp_path / "a.jsonl").write_bytes(json_lines(vars(task(text)) for text in texts))
    (tmp_path / "x.txt").write_text(texts[1])
    (tmp_path / "y.txt").write_text(texts[2])
    command = ["corpus", "build", "a.jsonl", "--against", "x.txt", "y.txt", "--out", "b.jsonl", "--replace"]
    report = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (report["read"], report["kept"]) == (5, 1)
    assert list(report["reasons"]) == ["overlaps x.txt", "overlaps y.txt", "a duplicate", "a prompt over 2048 tokens"]
    assert report["dropped"][2] == {"position": 4, "dataset": "mine", "reason": "a duplicate", "detail": "of task 1"}

    text = CliRunner().invoke(app, [*command, "--model", str(tiny_model())]).stdout  # one token, to this model
    assert "Kept 2 of 5 tasks." in text
    assert "such as task 4 (of task 1): name a prime" in text

    result = CliRunner().invoke(app, ["corpus", "build", "x.txt", "--out", "c.jsonl"])
    assert isinstance(result.exception, InputError)
    assert "no answer: 1 of x" in result.stdout
    assert not (tmp_path / "c.jsonl").exists()
