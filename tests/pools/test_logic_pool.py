"""The solvers here read only a question's text, and share no code with the templates."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections import Counter

import pytest

import cgttrl_pools
from cgttrl.retrieval import open_pool
from cgttrl_pools.templates import Template

POOL = cgttrl_pools.logic()
EXPRESSION = re.compile(r"(?:\b(?:True|False|not)\b|\()(?:\b(?:True|False|not|and|or)\b|[() ])*")


def liars_states(question):
    statements = re.findall(r"([A-Z]\w+) (?:always |is a |is )?(lies|lying|liar|tell|honest|truthful)", question)
    (first, kind), *claims = [each for each in statements if each[0] != "Is"]
    speakers = ["".join(names) for names in re.findall(r"(\w+) (?:says|claims)|According to (\w+)", question)]
    truthful = {first: not kind.startswith("l")}
    for speaker, (subject, kind) in zip(speakers, claims, strict=False):
        truthful[speaker] = truthful[subject] != kind.startswith("l")
    assert 3 <= len(truthful) <= 6
    assert re.search(r"(?:Does|Is) (\w+)", question)[1] == speakers[-1]
    return list(truthful.values())


def walk_points(question):
    rotation = {"": 1, "ahead": 1, "forward": 1, "left": 1j, "right": -1j, "around": -1, "backward": -1}
    points, facing = [0j], 1j
    for turn, count, side in re.findall(r"[Tt]urn (left|right|around)|(\d+) steps? ?(\w*)", question):
        if turn:
            facing *= rotation[turn]
        else:
            points.append(points[-1] + int(count) * facing * rotation[side])
    return points


def value_of(text):
    return eval(EXPRESSION.search(text)[0])


def rows_of(topic):
    rows = [row for row in POOL if row["topic"] == topic]
    assert len(rows) == 600
    return rows


def test_every_chain_and_each_of_its_steps_is_right():
    for row in rows_of("liars"):
        states = liars_states(row["question"])
        assert row["answer"] == ("Yes" if states[-1] else "No"), row
        assert [line.endswith("truth.") for line in row["solution"].splitlines()] == states, row


def test_every_walk_and_each_of_its_points_is_right():
    for row in rows_of("walks"):
        points = walk_points(row["question"])
        assert row["answer"] == ("No" if points[-1] else "Yes"), row
        assert [complex(int(x), int(y)) for x, y in re.findall(r"\((-?\d+), (-?\d+)\)", row["solution"])] == points, row


def test_every_expression_and_each_of_its_reductions_is_right():
    for row in rows_of("booleans"):
        assert row["answer"] == str(value_of(row["question"])), row
        for line in row["solution"].splitlines():
            operation, value, left = re.fullmatch(r"(.+) is (True|False)(?:, leaving (.+))?\.", line).groups()
            assert str(value_of(operation)) == value, row
            assert str(value_of(left or value)) == row["answer"], row


def test_both_answers_are_equally_common_in_each_wording():
    counts = Counter((row["id"].rpartition("-")[0], row["answer"]) for row in POOL)
    assert list(counts.values()) == [50] * 36


def test_rows_are_distinct_and_solutions_short():
    assert len({row["id"] for row in POOL}) == len({row["question"] for row in POOL}) == len(POOL)
    assert max(len(re.findall(r"\w+|\S|\n", row["solution"])) for row in POOL) <= 100


def test_every_call_and_process_gets_the_same_rows():
    script = "import cgttrl_pools, json; print(json.dumps(cgttrl_pools.logic()))"
    output = subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": "12345"})
    assert json.loads(output) == cgttrl_pools.logic() == POOL


@pytest.mark.parametrize(("name", "digest"), [("starter", "b787e9f413d604b4"), ("demo", "ba3ca496068c6b5f")])
def test_the_sets_whose_fingerprints_stored_runs_hold_do_not_change(name, digest):
    assert hashlib.sha256(json.dumps(getattr(cgttrl_pools, name)()).encode()).hexdigest()[:16] == digest


def test_a_new_puzzle_retrieves_its_own_kind():
    pool = open_pool("logic")
    topics = {row["question"]: row["topic"] for row in POOL}
    for topic, templates in cgttrl_pools.PUZZLES.items():
        for template in templates:
            drawn = Template(f"new-{template.name}", template.write).examples(5)
            question = next(example.question for example in drawn if example.question not in topics)
            assert [topics[match.example.question] for match in pool.search(question, 3)] == [topic] * 3, question
