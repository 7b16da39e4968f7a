"""Made-up rows in the layouts of the sets that test-time training papers report on."""

import csv
import json
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from huggingface_hub import constants

from cgttrl.answers import grade
from cgttrl.data import read_answer_key, read_questions
from hub import cached_snapshot

TTRL_CHOICE = "Which is a metal?\n\nA. neon\nB. argon\nC. iron\nD. xenon"
PARQUET = "test-00000-of-00001.parquet"
GPQA_CARD = """---
configs:
- config_name: gpqa_main
  data_files: gpqa_main.csv
- config_name: gpqa_diamond
  data_files: gpqa_diamond.csv
---
"""


@pytest.fixture
def hub_file(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def place(source, name):
        path = cached_snapshot(tmp_path, "datasets", source.split(":")[1]) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    return place


def accepted(source, *answers):
    (question,), (key,) = read_questions(source), read_answer_key(source)
    return [grade(rf"The answer is \boxed{{{each}}}.", key, question=question.text).correct for each in answers]


def gpqa_row(question, right, *wrong):
    return {"Question": question, "Correct Answer": right} | {
        f"Incorrect Answer {number}": text for number, text in enumerate(wrong, 1)
    }


@pytest.mark.parametrize(
    ("source", "row_id", "prompt", "answer", "right", "wrong"),
    [
        ("aime", "0", "Q", "007", "7", "70"),
        ("aime", "0", "Q", "070", "070", "7"),
        ("amc", "0", "Q", "12.0", "12", "120"),
        ("amc", "0", "Q", "-4.0", "-4.0", "4"),
        ("gpqa_diamond", "0", TTRL_CHOICE, "C", "C", "A"),
        ("gpqa_diamond", "0", TTRL_CHOICE, "C", "C. iron", "A. neon"),
        ("math", "test/algebra/1.json", "Q", r"\frac{3}{4}", r"\dfrac34", r"\frac{4}{3}"),
    ],
)
def test_ttrl_files(tmp_path, source, row_id, prompt, answer, right, wrong):
    path = tmp_path / "test.json"
    path.write_text(json.dumps([{"prompt": prompt, "answer": answer, "source": source, "id": row_id}], indent=4))
    assert [(question.id, question.text) for question in read_questions(path)] == [(row_id, prompt)]
    assert accepted(path, right, wrong) == [True, False]


@pytest.mark.parametrize(
    ("source", "name", "row", "right"),
    [
        (
            "hf:HuggingFaceH4/MATH-500:test",
            "test.jsonl",
            {"problem": "Q", "solution": r"So $\boxed{2\pi}$.", "answer": r"2\pi", "level": 2, "unique_id": "t/1.json"},
            r"2 \pi",
        ),
        ("hf:math-ai/math500:test", "test.jsonl", {"problem": "Q", "answer": r"\frac{1}{2}"}, "1/2"),
        ("hf:openai/gsm8k:main:test", f"main/{PARQUET}", {"question": "Q", "answer": "Add.\n#### 1,200"}, "1200"),
        ("hf:openai/gsm8k:main:test", f"main/{PARQUET}", {"question": "Q", "answer": "<<2-5=-3>>-3\n#### -3"}, "-3"),
        ("hf:math-ai/aime24:test", PARQUET, {"id": 60, "problem": "Q", "solution": r"\boxed{025}"}, "25"),
        ("hf:math-ai/aime25:test", "test.jsonl", {"problem": "Q", "answer": 70}, "070"),
        ("hf:math-ai/amc23:test", PARQUET, {"question": "Q", "answer": 12.0}, "12"),
        (
            "hf:lasgroup/verifiable-corpus:train",
            "data/train-00000-of-00001.parquet",
            {"kind": "math", "dataset": "made up", "description": "D", "problem": "Q", "answer": "5", "tests": None},
            "5",
        ),
    ],
)
def test_hub_sets(hub_file, source, name, row, right):
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), hub_file(source, name))
    else:
        hub_file(source, name).write_text(json.dumps(row))
    assert [question.text for question in read_questions(source)] == ["Q"]
    assert accepted(source, right, "999") == [True, False]


def test_gpqa_on_the_hub(hub_file):
    source = "hf:Idavidrein/gpqa:gpqa_diamond:train"
    row = {"Pre-Revision Question": "Old?", "Pre-Revision Incorrect Answer 1": "helium"}
    row |= gpqa_row("Think.\nWhich is a metal?", "iron\n", "neon", " argon", "xenon")
    row |= {"Explanation": "It conducts.", "High-level domain": "Chemistry"}
    hub_file(source, "README.md").write_text(GPQA_CARD)
    with hub_file(source, "gpqa_diamond.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row.keys(), row.values()])
    stem, _, options = read_questions(source)[0].text.partition("\nOptions:\n")
    letters = {line[4:]: line[1] for line in options.splitlines()}
    assert stem == row["Question"]
    assert sorted(letters) == ["argon", "iron", "neon", "xenon"]
    assert accepted(source, *letters.values()) == [text == "iron" for text in letters]


@pytest.mark.parametrize(
    "options",
    [("iron", "neon", "argon", "xenon"), ("A", "B", "C", "D"), ("1.0", "1", r"\boxed{1}", "2"), ("x", "y", "y", "z")],
)
def test_the_question_is_the_same_whichever_option_is_right(options):
    rows = [gpqa_row("Pick.", *options[turn:], *options[:turn]) for turn in range(4)]
    (text,) = {question.text for question in read_questions(rows)}
    for right, key in zip(options, read_answer_key(rows), strict=True):
        assert f"({key}) {right}" in text.splitlines()


def test_recurring_options_get_every_letter_about_equally():
    keys = Counter(read_answer_key([gpqa_row(f"Question {number}?", "1", "2", "3", "4") for number in range(400)]))
    assert sorted(keys) == list("ABCD")
    assert min(keys.values()) > 70


def test_a_row_with_empty_incorrect_answers_stays_an_open_question():
    rows = [gpqa_row("Which metal?", "iron", "", None)]
    assert (read_questions(rows)[0].text, read_answer_key(rows)) == ("Which metal?", ["iron"])
