"""Whatever a file holds, it is read or refused with an InputError, and past the limits without filling memory."""

import gzip
import io
import json
import subprocess
import sys
import zipfile
from contextlib import suppress

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.curriculum.corpus.rows import flaw, row_task
from cgttrl.data import Columns, limits, read_answer_key, read_examples, read_questions, read_responses
from cgttrl.data.columns import Wanted
from cgttrl.data.sources import read_rows
from cgttrl.errors import InputError

ROW = {"id": 1, "question": "Pick, then.", "options": "1 | 2,5", "response": "B", "answer": "B"}
PIECES = [*",;\t|\n\r\"'[]{}:\\ 1.\0é", "question", "answer", "####", r"\boxed{", "#N/A", "A) ", "1e999", "null"]
NAMES = [*ROW, "text", "A", "B", "C", "Incorrect Answer 1", "kind", "description", "tests", "test_list", "entry_point"]
NAMES += ["test", "input", "output", "generator", "metadata"]
TEXTS = st.lists(st.sampled_from([*PIECES, "code", "gym", "\ud800"]), max_size=6).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(NAMES), values, max_size=3),
    max_leaves=4,
)
EDITS = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 3), st.sampled_from(["", *PIECES])), max_size=3)


def parquet(table):
    pyarrow.parquet.write_table(table, content := io.BytesIO(), compression="zstd")
    return content.getvalue()


def zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def workbook_parts():
    book = openpyxl.Workbook()
    book.active.append(list(ROW))
    book.active.append(list(ROW.values()))
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


PARTS, SHEET = workbook_parts(), "xl/worksheets/sheet1.xml"
SOUND = {
    "a.csv": b'id,question,options,response,answer\n1,"Pick, then.",1 | 2,B,B\n',
    "a.tsv": b"question\tresponse\tanswer\nHalf of 5?\t2.5\t1.234,5\n",
    "a.txt": b"question\nWhy?\n",
    "a.json": json.dumps({"rows": [ROW]}).encode(),
    "a.jsonl.gz": gzip.compress(json.dumps(ROW).encode(), mtime=0),
    "a.parquet": parquet(pyarrow.Table.from_pylist([ROW])),
    "a.xlsx": PARTS[SHEET],
}


def read_tasks(path):
    return [flaw(row_task(row)) for row in read_rows(path, Wanted("question", Columns(), "train"))]


def check_every_reader(path):
    for read in read_answer_key, read_examples, read_responses, read_tasks:
        with suppress(InputError):
            assert read(path)
    with suppress(InputError):
        assert all(question.text.encode() for question in read_questions(path))


@pytest.mark.parametrize("name", SOUND)
@given(edits=EDITS)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, edits):
    content = bytearray(SOUND[name])
    for position, length, piece in edits:
        start = position % len(content)
        content[start : start + length] = piece.encode()
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(zipped(PARTS | {SHEET: bytes(content)}) if name == "a.xlsx" else content)
    if not edits:
        assert len(read_questions(path)) == 1
    check_every_reader(path)


@given(cells=st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=5))
def test_any_row_is_read_or_refused(tmp_path_factory, cells):
    (path := tmp_path_factory.getbasetemp() / "row.jsonl").write_text(json.dumps({"question": "Q?"} | cells))
    check_every_reader(path)


def test_the_size_limit_counts_unpacked_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    content = b"Why?\n" * 1000
    repeated = parquet(pyarrow.table({"question": ["Why?"] * 1000}))
    for name, packed in ("a.txt", content), ("a.txt.gz", gzip.compress(content)), ("a.parquet", repeated):
        (tmp_path / name).write_bytes(packed)
        with pytest.raises(InputError, match="MiB unpacked, the limit"):
            read_questions(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", b"question\na\nb\nc\n"),
        ("a.txt", b"a\nb\nc\n"),
        ("a.jsonl", b'"a"\n"b"\n"c"\n'),
        ("a.json", b'["a", "b", "c"]'),
        ("run.json", b'"a" "b" "c"'),
        ("a.parquet", parquet(pyarrow.table({"question": list("abc")}))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_row_limit_is_exact(tmp_path, monkeypatch, name, content):
    (path := tmp_path / name).write_bytes(content)
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    assert len(read_questions(path)) == 3
    monkeypatch.setattr(limits, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read_questions(path)


CAPPED = """
import resource, sys, psutil, cgttrl.data.workbook
cap = psutil.Process().memory_info().vms + 100 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in sys.argv[1:]:
    try:
        print(cgttrl.data.read_questions(name))
    except cgttrl.errors.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_files_past_the_limits_are_refused_under_a_memory_cap(tmp_path):
    files = {
        "bomb.txt.gz": (gzip.compress(b"a" * 2**20) * 1024, "MiB unpacked"),
        "bomb.xlsx": (zipped(PARTS | {SHEET: b" " * 2**27}), "128 MiB unpacked"),
        "rows.jsonl": (b'"a"\n' * (limits.MAX_ROWS + 1), "2,000,000 rows"),
        "question.csv": (b"question\n" + b"a" * 2**22, "the limit is 100,000"),
        "options.json": (json.dumps({"question": "Q", "options": "[" + "1," * 2**21}).encode(), "the limit is 100,000"),
        "deep.json": (b"[" * 2**22, "nested too deeply"),
        "wide.json": (b"[" + b"[]," * 2**22, "does not fit in memory"),
        "large.csv": (b"", "1,024 MiB"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "large.csv").open("wb") as sparse:
        sparse.truncate(limits.MAX_FILE_BYTES + 1)
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, *files], cwd=tmp_path, text=True, timeout=300)
    for line, (name, (_, cause)) in zip(printed.splitlines(), files.items(), strict=True):
        assert name in line and cause in line
