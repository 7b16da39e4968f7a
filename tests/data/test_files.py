import csv
import gzip
import io
import json
import unicodedata
from datetime import datetime

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.data import Columns, Question, read_answer_key, read_questions, read_responses
from cgttrl.errors import InputError

TEXTS = ["Zoë has 3, Ann 4. Sum?", "Half of 5?"]
ROWS = [{"question": TEXTS[0], "answer": 7.0}, {"question": TEXTS[1], "answer": 2.5}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
TABLE = 'question,answer\n"Zoë has 3, Ann 4. Sum?",7\nHalf of 5?,2.5\n'


def write(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def parquet(rows):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), content)
    return content.getvalue()


SAME_ROWS = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "windows.JSONL": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"tags": ["a"], "examples": ROWS}),
    "columns.json": json.dumps({"question": TEXTS, "answer": [7, 2.5]}),
    "rows.parquet": parquet(ROWS),
    "clean.csv": TABLE,
    "windows.csv": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "title.csv": "Homework, week 3\n,\n" + TABLE,
    "short-title.csv": "Questions\n" + TABLE,
    "empty-rows.csv": TABLE.replace("7\n", "7\n\n,\n"),
    "joined.csv": TABLE.replace("7\n", "7\nquestion,answer\n"),
    "semicolons.csv": " Problem ; TARGET \nZoë has 3, Ann 4. Sum?;7\nHalf of 5?;2.5",
    "index.csv": ',question,answer\n0, "Zoë has 3, Ann 4. Sum?", 7\n1,Half\xa0of\xa05?,2.5\n',
    "wrapped.csv": TABLE.replace("answer", '"Correct\nanswer"'),
    "decimal-comma.csv": "question;answer\nZoë has 3, Ann 4. Sum?;7\nHalf of 5?;2,5",
    "macos.csv": unicodedata.normalize("NFD", TABLE),
    "colours.jsonl": LINES.replace("Half", r"\u001b[32mHalf\u001b[0m"),
    "excel.txt": "Question\tAnswer\nZoë has 3, Ann 4. Sum?\t7\nHalf of 5?\t2.5\n",
    "renamed.txt": TABLE,
    "tabs.tsv": "question\tanswer\t\nZoë has 3, Ann 4. Sum?\t7\t\nHalf of 5?\t2.5\n",
}


@pytest.mark.parametrize("name", SAME_ROWS)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, name):
    path = write(tmp_path, name, SAME_ROWS[name])
    assert read_questions(path) == [Question("1", TEXTS[0]), Question("2", TEXTS[1])]
    assert read_answer_key(str(path)) == ["7", "2.5"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", f"{TEXTS[0]}\r\n\r\n  {TEXTS[1]}"),
        ("bare.csv", f"Questions\nquestion\n{TEXTS[0]}\n{TEXTS[1]}\n"),
        ("quoted.csv", f'Questions\n"{TEXTS[0]}"\n{TEXTS[1]}\n'),
        ("header.txt", f"Questions:\n{TEXTS[0]}\n{TEXTS[1]}\n"),
        ("strings.json", json.dumps(TEXTS)),
    ],
)
def test_a_single_column_keeps_its_commas(tmp_path, name, content):
    path = write(tmp_path, name, content)
    assert [question.text for question in read_questions(path)] == TEXTS
    assert read_answer_key(path) == [None, None]


BAD_FILES = {
    "empty.csv": ("", "no questions"),
    "header.csv": ("question,answer\n", "no questions"),
    "column.csv": ("task,answer\nWhy?,1\n", "line 1: .*'task', 'answer'.*--question-column"),
    "twice.csv": ("question,question\na,b\n", "line 1: two columns"),
    "case.csv": ("question,Question\na,b\n", "could both be"),
    "cell.csv": ('question,answer\n"a\nb",1\n,2\n', "line 4: the question is empty"),
    "long.csv": ("question,answer\nOne, two?,\n", "line 2: the row has 3 cells"),
    "short.csv": ("question,answer\nWhy?\n", "line 2: the row has 1 cell"),
    "quote.csv": ('question,answer\nOk?,1\n"Why?,1\nHow?,2\n', "line 3: a quote is not closed"),
    "ids.csv": ("id,question\n7,a\n7,b\n", "line 3: .*id '7'"),
    "latin.csv": ("question\nZoë?".encode("latin-1"), "line 2: .*UTF-8"),
    "wide.txt": ("Why?".encode("utf-16-le"), "line 1: .*UTF-8"),
    "cut.jsonl": ('{"question": "a"}\n{"question": "b"\n{"question": "c"}\n', "line 2: broken JSON"),
    "comma.json": ('[\n"a",\n"b"\n"c"]', "line 4: broken JSON"),
    "key.jsonl": ('{"question": "a"}\n\n{"answer": 1}\n', "line 3: there is no question column"),
    "repeat.jsonl": ('{"question": "a", "question": "b"}', "line 1: .*twice"),
    "nested.json": ("[" * 200_000, "line 1: .*nested"),
    "list.json": ('[{"question": ["a"]}]', "item 1: 'question' holds a list"),
    "number.json": ("[1]", "item 1: .*A row is a string"),
    "half.jsonl": ('{"question": "\\ud83d"}', "line 1: .*half of a Unicode character"),
    "huge.txt": ("a" * 100_001, "line 1: .*limit is 100,000"),
    "cut.jsonl.gz": (gzip.compress(LINES.encode())[:-9], "gzip"),
    "cut.parquet": (parquet(ROWS)[:-9], "Parquet"),
    "page.html": ("<p>", "unknown file type"),
    "fence.json": ('```json\n["a"]\n```', "line 1: broken JSON near '```json"),
    "error.csv": ("question\n#NAME?\n", "line 2: .*spreadsheet error '#NAME"),
    "options.txt": ("Pick.\nA) cat\nB) dog\n", "line 2: this looks like an option"),
    "quote.tsv": ('question\tanswer\n"Why?\t1\nHow?\t2\n', "line 2: a quote is not closed"),
    **{f"sheet.{ending}": ("", "export it as .xlsx") for ending in ("xls", "ods", "numbers")},
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_input_is_refused_with_its_file_and_cause(tmp_path, name):
    content, cause = BAD_FILES[name]
    with pytest.raises(InputError, match=cause) as refusal:
        read_questions(write(tmp_path, name, content))
    assert name in str(refusal.value)


def test_missing_sources_are_refused(tmp_path):
    for source, cause in [(tmp_path / "a.csv", "no such file"), (tmp_path, "folder"), ("dmeo", "starter, demo")]:
        with pytest.raises(InputError, match=cause):
            read_questions(source)


def test_a_named_column_finds_the_header_and_must_exist(tmp_path):
    path = write(tmp_path, "a.csv", "Blatt 1\nAufgabe;Wert\nWarum?;3\n")
    assert read_answer_key(path, Columns(question="aufgabe", answer="Wert")) == ["3"]
    with pytest.raises(InputError, match="no column named 'Lösung'"):
        read_answer_key(path, Columns(question="Aufgabe", answer="Lösung"))


def test_empty_and_very_long_responses_are_rows(tmp_path):
    path = write(tmp_path, "a.csv", f"response,answer\n,3\n{'x' * 200_000},4\n")
    assert [(len(row.response), row.answer) for row in read_responses(path)] == [(0, "3"), (200_000, "4")]


def answers_file(folder, separator, answers):
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("question", "answer"), *(("Q?", each) for each in answers)])
    return write(folder, "a.csv", content.getvalue())


@pytest.mark.parametrize(
    ("separator", "written", "read"),
    [
        (";", ["2,5", "12.000", "1,250", "12,5 %", "3, 4"], ["2.5", "12000", "1.250", "12.5 %", "3, 4"]),
        (",", ["1.234,5", "12.000", "1\xa0234,5"], ["1234.5", "12000", "1234.5"]),
        (";", ["2.5", "3.142", "1,200"], ["2.5", "3.142", "1,200"]),
        (",", ["1,200", "3.142"], ["1,200", "3.142"]),
        (",", [r"\frac{1}{2}", "2,5"], [r"\frac{1}{2}", "2,5"]),
        (",", ["n/a", "NaN", "None", "Na", r"\boxed{NaN}"], [None, None, "None", "Na", "NaN"]),
    ],
)
def test_a_column_of_answers_settles_how_each_is_read(tmp_path, separator, written, read):
    assert read_answer_key(answers_file(tmp_path, separator, written)) == read


@pytest.mark.parametrize(
    ("separator", "answer", "cause"),
    [
        (",", "2,5", "two ways"),
        (";", "1.200", "two ways"),
        (",", "3-Apr", "a fraction"),
        (",", "Jan-50", "a fraction"),
        (",", "1.23457E+11", "rounds"),
        (",", "(12)", "negative"),
        (",", "#DIV/0!", "spreadsheet error"),
    ],
)
def test_a_doubtful_answer_is_refused_only_when_answers_are_read(tmp_path, separator, answer, cause):
    path = answers_file(tmp_path, separator, ["7", answer])
    assert len(read_questions(path)) == 2
    with pytest.raises(InputError, match=f"line 3: 'answer' holds .*{cause}"):
        read_answer_key(path)


def test_an_answer_stays_as_its_option_is_written(tmp_path):
    assert read_answer_key(write(tmp_path, "a.csv", "question;A;B;C;answer\nHalf of 5?;2;2,5;3;2,5\n")) == ["B"]


def test_a_cell_between_tabs_may_begin_with_a_quotation(tmp_path):
    path = write(tmp_path, "a.tsv", 'question\tanswer\n"Emma" is by whom?\tAusten\n')
    assert read_questions(path) == [Question("1", '"Emma" is by whom?')]


def test_a_row_of_totals_is_neither_graded_nor_an_answer(tmp_path):
    path = write(tmp_path, "a.csv", "id,question,response,answer\n1,Sum?,7,7\nTotal,,,7\n")
    for read in read_responses, read_answer_key:
        with pytest.raises(InputError, match=r"line 3: .*question"):
            read(path)


@pytest.mark.parametrize(
    ("column", "answer"), [(pyarrow.array([0.1], "float32"), "0.1"), ([datetime(2024, 2, 29)], "2024-02-29")]
)
def test_parquet_types_are_read_as_they_were_written(tmp_path, column, answer):
    pyarrow.parquet.write_table(pyarrow.table({"question": ["Q?"], "answer": column}), tmp_path / "a.parquet")
    assert read_answer_key(tmp_path / "a.parquet") == [answer]


@given(texts=st.lists(st.text('ab,;|\t"\n 字').map("Q{}?".format), min_size=1), separator=st.sampled_from(",;\t|"))
def test_what_a_csv_writer_writes_is_read_back(tmp_path_factory, texts, separator):
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("question", "answer"), *((text, 1) for text in texts)])
    path = write(tmp_path_factory.getbasetemp(), "written.csv", content.getvalue())
    assert [question.text for question in read_questions(path)] == texts
