import json

import pyarrow
import pyarrow.parquet
import pytest

from cgttrl.data import Columns, Example, Question, read_answer_key, read_examples, read_questions, read_responses
from cgttrl.errors import InputError

CHOICE = "Pick.\nOptions:\n(A) 1\n(B) 2\n(C) 3"


@pytest.mark.parametrize(
    ("row", "example"),
    [
        ({"question": "Q", "answer": "2*3 = <<2*3=6>>6\n#### 6"}, Example("Q", "2*3 = 6", "6")),
        ({"Body": "Al has 2", "Question": "Q", "Equation": "2", "Answer": 2.0}, Example("Al has 2. Q", "2", "2")),
        (
            {"problem": "Q", "solution": r"So $\boxed{\frac{1}{2}}$"},
            Example("Q", r"So $\boxed{\frac{1}{2}}$", r"\frac{1}{2}"),
        ),
        ({"problem": "Q", "solution": r"\boxed{204}"}, Example("Q", "", "204")),
        ({"input": "Q", "target": False}, Example("Q", "", "False")),
        ({"prompt": "Q", "Final Answer": "007"}, Example("Q", "", "007")),
        ({"prompt": "Q", "answer": 0}, Example("Q", "", "0")),
        (
            {"question": "Q", "solution": "#### Step\nAdd.", "answer": 1e-7},
            Example("Q", "#### Step\nAdd.", "0.0000001"),
        ),
    ],
)
def test_conventions_of_well_known_sets(row, example):
    assert read_examples([row]) == [example]


@pytest.mark.parametrize(
    "cells",
    [
        {"options": ["A)1", "B)B)2", "C) 3"], "correct": "B"},
        {"choices": [1, 2, 3], "answer": "(B)"},
        {"choices": {"text": ["1", "2", "3"], "label": ["A", "B", "C"]}, "answerKey": "b"},
        {"options": {"A": "1", "B": "2", "C": "3"}, "answer": "2"},
        {"options": "['1', '2', '3']", "answer": "B"},
        {"options": "['1' '2'\n '3']", "answer": "B"},
        {"options": '{"A": "1", "B": "2", "C": "3"}', "answer": "B"},
        {"options": "1 | 2 | 3", "answer": "B"},
        {"options": "A) 1, B) 2, C) 3", "answer": "B) 2"},
        {"A": 1, "B": 2, "C": 3, "D": None, "answer": "B"},
    ],
)
def test_options_are_appended_and_the_answer_is_a_letter(cells):
    assert read_examples([{"question": "Pick.", **cells}]) == [Example(CHOICE, "", "B")]


def test_a_hub_class_label_is_decoded(tmp_path):
    features = {"answer": {"_type": "ClassLabel", "names": ["A", "B", "C"]}}
    table = pyarrow.Table.from_pylist(
        [{"question": "Pick.", "choices": ["1", "2", "3"], "answer": 1}],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read_examples(tmp_path / "a.parquet") == [Example(CHOICE, "", "B")]


def test_an_answer_outside_the_options_is_refused():
    with pytest.raises(InputError, match="Give its letter, A to B"):
        read_answer_key([{"question": "Pick.", "options": ["cat", "dog"], "answer": 1}])


def test_a_sequence_may_mix_its_kinds_of_row():
    rows = ["One?", {"ID": 9, "Question": "Two?", "answer": 2}, Question("x", "Three?")]
    assert read_questions(rows) == [Question("1", "One?"), Question("9", "Two?"), Question("x", "Three?")]
    assert read_answer_key(rows) == [None, "2", None]


@pytest.mark.parametrize("source", [[], ["One?", " "], {"question": "One?"}, None])
def test_what_is_not_a_list_of_questions_is_refused(source):
    with pytest.raises(InputError):
        read_questions(source)


def test_examples_and_responses_need_an_answer():
    with pytest.raises(InputError, match="--answer-column"):
        read_examples(["One?"])
    with pytest.raises(InputError, match=r"item 1: the answer .* is empty"):
        read_responses([{"response": "4", "answer": None}])


def test_a_column_given_one_role_loses_its_usual_one():
    (row,) = read_responses([{"answer": "It is 4.", "gold": 4}], Columns(response="answer"))
    assert (row.response, row.answer) == ("It is 4.", "4")


@pytest.mark.parametrize("name", ["demo", "starter", "logic"])
def test_built_in_sets_have_an_answer_for_each_question(name):
    answers = read_answer_key(name)
    assert all(answers)
    assert len(answers) == len(read_questions(name))


@pytest.mark.parametrize(
    ("pattern", "count"), [("gsm8k/*.jsonl", 8792), ("svamp/*.json", 1000), ("aqua/*.json", 508), ("bbh/bbh/*", 2000)]
)
def test_public_sets_are_read_whole(public_data, pattern, count):
    examples = [example for path in public_data.glob(pattern) for example in read_examples(path)]
    assert len(examples) == count
    for example in examples:
        assert "####" not in example.solution + example.answer
        assert not example.answer.endswith(".0")
        if pattern.startswith("aqua"):
            assert f"\n({example.answer}) " in example.question
