import json
import subprocess
import sys
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from cgttrl.curriculum.corpus import open_corpus
from cgttrl.data import Question, read_answer_key, read_questions
from cgttrl.errors import InputError
from cgttrl.retrieval.cache import open_pool

TABLE = [["Question", "Answer"], ["What is 6 times 7?", 42.0], ["What is 5 minus 5?", 0]]
QUESTIONS = [Question("1", TABLE[1][0]), Question("2", TABLE[2][0])]
SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def save(tmp_path):
    def save(rows=TABLE, edit=lambda sheet: None, **more_sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, table in ({"Week 1": rows} | more_sheets).items():
            sheet = book.create_sheet(name)
            for row in table:
                sheet.append(row)
        edit(book.worksheets[0])
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return save


def rewrite(path, part, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert old in parts[part]
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml.replace(old, new) if name == part else xml)
    return path


def answer_cell(save, value, layout="General"):
    return save([TABLE[0], ["Q?", value]], lambda sheet: setattr(sheet["B2"], "number_format", layout))


@pytest.mark.parametrize(
    "rows",
    [
        TABLE,
        [["Homework, week 3"], [], ["Questions"], *TABLE],
        [[], *([None, question, None, answer] for question, answer in TABLE)],
        [TABLE[0], [], [*TABLE[1], "check this"], [" ", None, "a note"], TABLE[0], TABLE[2]],
        [[*row, cell] for row, cell in zip(TABLE, ["Marks", "#REF!", "=1+1"], strict=True)],
    ],
)
def test_the_table_is_found_among_titles_gaps_and_notes(save, rows):
    assert read_questions(save(rows)) == QUESTIONS
    assert read_answer_key(save(rows)) == ["42", "0"]


def test_a_title_is_not_taken_for_the_header_of_other_columns(save):
    assert read_questions(save([[None, "Questions"], [1, TABLE[1][0]], [2, TABLE[2][0]]])) == QUESTIONS
    with pytest.raises(InputError, match=r"sheet 'Week 1', row 2: .*'No', 'Task'.*--question-column"):
        read_questions(save([["Questions"], ["No", "Task"], [1, "Why?"]]))


def test_notes_and_hidden_sheets_are_passed_over(save):
    assert read_questions(save([["Read me"]], Empty=[], Template=TABLE[:1], Data=TABLE)) == QUESTIONS
    path = save([["Question"], ["Old?"]], lambda sheet: setattr(sheet, "sheet_state", "hidden"), Data=TABLE)
    assert read_questions(path) == QUESTIONS
    assert read_questions(f"{path}:week 1") == [Question("1", "Old?")]


def test_one_of_several_sheets_must_be_named(save):
    path = save(Other=[TABLE[0], ["Why?", "So."]])
    with pytest.raises(InputError, match=r"'Week 1', 'Other' all hold questions.*a\.xlsx:Week 1"):
        read_questions(path)
    with pytest.raises(InputError, match=r"no sheet named 'Third'.*'Week 1', 'Other'"):
        read_questions(f"{path}:Third")
    for sheet, size in ("Week 1", 2), ("Other", 1):  # nor does one come out of the other's cache
        assert len(open_pool(f"{path}:{sheet}")) == len(open_corpus([f"{path}:{sheet}"])) == size


def test_a_workbook_is_graded(save, command):
    path = save([["Response", "Answer"], ["It is 25 percent.", "25%"], [7, 7.0], [None, 3]])
    assert json.loads(command("grade", path, "--json")[1])["correct"] == 2


def raised(text, height):
    return TextBlock(InlineFont(vertAlign=height), text)


@pytest.mark.parametrize(
    ("value", "layout", "answer"),
    [
        (0.1 + 0.7, "General", "0.8"),
        (3.14159, "0.00", "3.14159"),
        (1200, '"$"#,##0.00', "1200"),
        (0.07, "0%", "7%"),
        (7, '0"%"', "7"),
        (4 / 3, "# ?/?", "4/3"),
        (6.02e23, "0.00E+00", "602" + "0" * 21),
        (False, "General", "False"),
        ("007", "@", "007"),
        ("one_x000D_\ntwo", "General", "one\ntwo"),
        (date(2024, 2, 29), "mm-dd-yy", "2024-02-29"),
        (datetime(2024, 2, 29, 9, 30), "m/d/yy h:mm", "2024-02-29 09:30:00"),
        (time(15, 5), "h:mm", "15:05"),
        (time(15, 5), "h:mm AM/PM", "3:05 PM"),
        (time(0, 2, 30), "mm:ss", "2:30"),
        (timedelta(hours=25, minutes=30), "[h]:mm:ss", "25:30"),
        (CellRichText("5", raised("2", "superscript"), " + log", raised("2", "subscript")), "General", "5^{2} + log₂"),
        (CellRichText("1", raised("st", "superscript")), "General", "1st"),
    ],
)
def test_a_cell_is_read_as_it_was_meant(save, value, layout, answer):
    assert read_answer_key(answer_cell(save, value, layout)) == [answer]


@pytest.mark.parametrize(
    ("value", "layout", "cause"),
    [
        (date(2024, 3, 4), "d-mmm", "2024-03-04, which may have been typed as a fraction"),
        (date(2024, 3, 4), "m/d", "fraction"),
        (date(1950, 1, 1), "mmm-yy", "fraction"),
        (2.0**64, "General", "15 digits"),
        ("#DIV/0!", "General", "spreadsheet error '#DIV/0!'"),
        ("=6*7", "General", "no stored result"),
    ],
)
def test_a_cell_that_lost_its_value_is_refused_by_sheet_and_row(save, value, layout, cause):
    with pytest.raises(InputError, match=rf"a\.xlsx, sheet 'Week 1', row 2: 'Answer' holds .*{cause}"):
        read_answer_key(answer_cell(save, value, layout))


def test_an_east_asian_date_is_not_read_as_its_serial_number(save):
    path = rewrite(answer_cell(save, 45355, "d-mmm"), "xl/styles.xml", 'numFmtId="16"', 'numFmtId="56"')
    with pytest.raises(InputError, match="a date"):
        read_answer_key(path)


def test_a_formula_gives_its_stored_result_unless_that_is_a_placeholder(save):
    def storing(result):
        return rewrite(answer_cell(save, 99), SHEET, "<v>99</v>", f"<f>A1</f><v>{result}</v>")

    assert read_answer_key(storing(42)) == ["42"]
    assert read_answer_key(rewrite(storing(0), "xl/workbook.xml", 'fullCalcOnLoad="1"', "")) == ["0"]
    with pytest.raises(InputError, match="no stored result"):
        read_answer_key(storing(0))


def test_a_cell_that_is_merged_downwards_belongs_to_each_row(save):
    def merge(sheet):
        for cells in "A1:C1", "A3:A4", "A5:A6", "B5:B6":
            sheet.merge_cells(cells)

    rows = [["Quiz"], ["Passage", "Question"], ["Al is 3.", "Who?"], [None, "How old?"], ["Bo ran.", "Why?"]]
    texts = [question.text for question in read_questions(save(rows, merge))]
    assert texts == ["Al is 3. Who?", "Al is 3. How old?", "Bo ran. Why?"]


def test_a_far_cell_or_merge_does_not_fill_the_sheet(save):
    far = '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    merged = '<mergeCells><mergeCell ref="C1:XFC1048576"/></mergeCells>'
    assert read_questions(rewrite(save(), SHEET, "</sheetData>", far + merged)) == QUESTIONS


def test_what_is_not_a_workbook_is_refused(save):
    with pytest.raises(InputError, match="XML entities"):
        read_questions(rewrite(save(), SHEET, "<worksheet", '<!DOCTYPE a [<!ENTITY b "c">]><worksheet'))
    whole = (path := save()).read_bytes()
    for content, cause in (whole[:-40], "not a whole"), (b"", "not a whole"), (b"\xd0\xcf\x11\xe0", "password"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_questions(path)


def test_text_files_need_no_library(tmp_path):
    (tmp_path / "a.csv").write_text("question\nWhy?\n")
    code = "import sys, cgttrl.data as d; d.read_questions('a.csv'); print({'openpyxl', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"
