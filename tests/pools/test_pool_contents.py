import json
import os
import re
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest

import cgttrl_pools
from cgttrl_pools import demo_questions
from cgttrl_pools.stories import story

POOL = cgttrl_pools.starter()
DEMO = cgttrl_pools.demo()


def wording(question):
    """The pairs of adjacent words that remain once numbers and capitalised words, such as names, are masked."""
    masked = re.sub(r"\d+|[A-Z]\w*", "_", question).split()
    return set(pairwise(masked))


def overlap(first, second):
    return len(first & second) / len(first | second)


@pytest.mark.parametrize(
    ("rows", "keys"), [(POOL, {"id", "question", "solution", "answer", "topic"}), (DEMO, {"id", "question", "answer"})]
)
def test_rows_are_distinct_and_complete(rows, keys):
    assert all(row.keys() == keys and all(isinstance(cell, str) and cell for cell in row.values()) for row in rows)
    assert len({row["id"] for row in rows}) == len({row["question"] for row in rows}) == len(rows)


def test_the_pool_is_large_varied_and_about_half_everyday_problems():
    topics = Counter(row["topic"] for row in POOL)
    assert len(POOL) >= 2000
    assert len({row["id"].rpartition("-")[0] for row in POOL}) >= 120
    assert 0.4 < sum(topics[topic] for topic in ("adding", "grouping", "money", "ages")) / len(POOL) < 0.6


def test_solutions_are_short_sentences_that_leave_the_answer_line_to_the_prompt():
    for row in POOL:
        lines = row["solution"].splitlines()
        assert 1 <= len(lines) <= 5
        assert all(line.endswith(".") and len(line) <= 110 for line in lines), row
        assert "answer is" not in row["solution"].lower()


@pytest.mark.parametrize(
    "slip",
    [
        r"[{}<>\[\]|\\]",
        r"  | [.,?]",
        r"\b[Aa] (?:[aeiou]|8|1[18]\b)",
        r"\b[Aa]n [^aeiouh]",
        r"(?<![\d./])1 (?!stands)[a-z]+s\b",
        r"\d\.\d{3}",
        r"\$\d+\.\d\b",
        r"(?:^|[.?] )[a-z]",
    ],
    ids=["markup", "spacing", "a", "an", "one with a plural", "long decimal", "cents", "lower-case start"],
)
def test_the_text_has_no_slips(slip):
    lines = (line for row in POOL + DEMO for line in f"{row['question']}\n{row.get('solution', '')}".splitlines())
    assert list(filter(re.compile(slip).search, lines)) == []


def test_the_demo_is_sixteen_questions_with_small_whole_answers():
    assert len(DEMO) == 16
    assert all(2 <= int(row["answer"]) <= 50 for row in DEMO)


def test_the_demo_shares_no_template_with_the_pool():
    pool = [wording(row["question"]) for row in POOL]
    for template, row in zip(demo_questions.TEMPLATES, DEMO, strict=True):
        asked = wording(row["question"])
        sibling = wording(template.examples(2)[1].question)
        assert max(overlap(asked, other) for other in pool) < 0.35 < overlap(asked, sibling)


def test_another_process_gets_the_same_rows_without_loading_the_core():
    script = "import cgttrl_pools as p, json, sys; print(json.dumps([p.starter(), p.demo(), 'cgttrl' in sys.modules]))"
    environment = {**os.environ, "PYTHONHASHSEED": "12345", "LC_ALL": "C"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert json.loads(output) == [POOL, DEMO, False]


def test_values_that_do_not_divide_are_drawn_again():
    halves = story("halves", "Halve {a}.", "[a / 2]", a=range(1, 9))
    assert {example.lines[0] for example in halves.examples(3)} == {"4 / 2 = 2", "6 / 2 = 3", "8 / 2 = 4"}


def test_a_template_with_too_few_questions_says_so():
    with pytest.raises(ValueError, match="narrow gave 2 of 3 questions"):
        story("narrow", "Double {a}.", "[a * 2]", a=(2, 3)).examples(3)
