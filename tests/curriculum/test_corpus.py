import builtins
import gzip
import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version

import pyarrow as pa
import pyarrow.parquet
import pytest

from cgttrl.curriculum.corpus import gym, open_corpus, opening
from cgttrl.curriculum.task import Task
from cgttrl.data import Columns, files, limits, read_questions
from cgttrl.errors import Cancelled, InputError
from cgttrl.storage import json_lines

STDIN = {"testtype": "stdin", "inputs": [" 1 2"], "outputs": ["3\n"]}
TASKS = [
    Task(kind="math", dataset="a", description="2 + 2?", problem="2 + 2?", answer="4"),
    Task(kind="code", dataset="b", description="Add.", problem="Add. Example: 1 1", tests=json.dumps(STDIN)),
    Task(kind="verifier", dataset="c", description="Où?", problem="Où?", answer="Paris", achievement_prior=0.25),
]


def write(path, rows):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path)
    else:
        path.write_bytes(gzip.compress(json_lines(rows)) if path.suffix == ".gz" else json_lines(rows))
    return path


def only(row):
    (task,) = open_corpus([[row]])
    return task


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet"])
def test_a_file_past_the_usual_limit_is_streamed(tmp_path, monkeypatch, name):
    path = write(tmp_path / name, [vars(task) for task in TASKS * 500])
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 20_000)
    monkeypatch.setattr(files, "_LARGE_FILE_BYTES", 100)
    corpus = open_corpus([path])
    assert list(corpus) == TASKS * 500
    assert corpus.fingerprint == open_corpus([TASKS * 500]).fingerprint
    with pytest.raises(InputError, match="the limit"):
        read_questions(path)


@pytest.mark.parametrize(("line", "cause"), [(b'{"problem": ', "broken JSON"), (b'"\xff"', "not UTF-8")])
def test_a_streamed_file_is_refused_by_line(tmp_path, monkeypatch, home, line, cause):
    monkeypatch.setattr(files, "_LARGE_FILE_BYTES", 0)
    (path := tmp_path / "a.jsonl").write_bytes(json_lines(map(vars, TASKS)) + line)
    with pytest.raises(InputError, match=f"line 4: .*{cause}"):
        open_corpus([path])
    assert not list(home.rglob("*.arrow*"))


def test_sources_mix_end_to_end(tmp_path):
    (tmp_path / "sums").mkdir()
    (path := tmp_path / "sums/train.csv").write_text('Aufgabe,answer\nWhat is 600 * 2?,"Twice. #### 1,200"\n')
    corpus = open_corpus([path, [{"Aufgabe": "Why?", "answer": n} for n in range(70)]], Columns(question="Aufgabe"))
    assert (len(corpus), corpus.kinds) == (71, {"math"})
    assert (corpus[0].dataset, corpus[0].answer, corpus[-1].answer) == ("sums", "1,200", "69")
    assert [corpus[position] for position in range(71)] == list(corpus)
    with pytest.raises(IndexError):
        corpus[71]


def test_a_pool_is_a_corpus():
    corpus = open_corpus(["demo"])
    assert [task.problem for task in corpus] == [question.text for question in read_questions("demo")]


def test_a_file_is_read_once_and_again_if_it_or_its_copy_changes(tmp_path, home, monkeypatch):
    path = write(tmp_path / "a.jsonl", [vars(task) for task in TASKS])
    first = open_corpus([path]).fingerprint
    with monkeypatch.context() as patch:
        patch.delattr(opening, "read_rows")
        assert open_corpus([path]).fingerprint == first
    (copy,) = home.rglob("*.arrow")
    copy.write_bytes(copy.read_bytes()[:-20])
    assert list(open_corpus([path])) == TASKS
    write(path, [vars(replace(TASKS[0], answer="5")), *map(vars, TASKS[1:])])
    assert open_corpus([path]).fingerprint != first


def test_mbpp_names_the_function_and_shows_one_test_of_several():
    asserts = ["assert set(double([1])) == {2}", "assert math.isclose(double([2])[0], 4)"]
    row = {"prompt": "Double each.", "test_list": asserts, "test_imports": ["import math"]}
    task = only(row)
    assert (task.kind, task.description) == ("code", "Double each.")
    assert [text in task.problem for text in ("`double`", *asserts)] == [True, True, False]
    tests = {"testtype": "asserts", "context": "import math", "inputs": asserts, "fn_name": "double"}
    assert json.loads(task.tests) == tests
    assert only(row | {"test_list": asserts[:1]}).problem == "Double each.\nName the function `double`."


def test_humaneval_is_described_by_its_docstring():
    code = 'def half(x):\n    """Halve x.\n    >>> half(2)\n    1\n    """'
    task = only({"prompt": code, "entry_point": "half", "test": "def check(f):\n    assert f(8) == 4"})
    assert (task.description, code in task.problem, "f(8)" in task.problem) == ("Halve x.", True, False)
    assert json.loads(task.tests)["inputs"] == ["def check(f):\n    assert f(8) == 4\ncheck(half)"]


def test_pairs_of_input_and_output_keep_their_spaces():
    task = only({"statement": "Add.", "tests": [{"input": " 1 2", "output": "3\n"}]})
    assert (task.kind, task.problem, json.loads(task.tests)) == ("code", "Add.", STDIN)


def test_tests_are_kept_to_the_character():
    tests = json.dumps(STDIN | {"outputs": ["1\N{NO-BREAK SPACE}000"]}, ensure_ascii=False)
    assert only(replace(TASKS[1], tests=tests)).tests == tests


def test_the_public_code_sets_open(public_data):
    names = ["mbpp/mbpp.jsonl", "mbpp/sanitized-mbpp.json", "humaneval/HumanEval.jsonl.gz", "cpack_ipas/tasks.jsonl"]
    corpus = open_corpus([public_data / name for name in names])
    assert (len(corpus), corpus.kinds) == (974 + 427 + 164 + 25, {"code"})
    for task in list(corpus)[:-25]:
        tests = json.loads(task.tests)
        assert f"`{tests['fn_name']}`" in task.problem
        assert not all(test in task.problem for test in tests["inputs"])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Why?"}, "no answer"),
        (vars(TASKS[0]) | {"problem": " "}, "no problem"),
        (vars(TASKS[0]) | {"kind": "maths"}, "math, code, verifier, gym"),
        (vars(TASKS[1]) | {"tests": None}, "no tests"),
        (vars(TASKS[1]) | {"tests": "{"}, "not JSON"),
        (vars(TASKS[0]) | {"kind": "gym", "tests": {"generator": "countdown", "answer": "", "metadata": {}}}, "runs"),
        ({"text": "Add.", "test_list": "assert f()"}, "must be a list"),
    ],
)
def test_a_task_that_cannot_be_verified_is_refused_by_place(row, cause):
    with pytest.raises(InputError, match=f"item 2: .*{cause}"):
        open_corpus([[TASKS[0], row]])


def test_priors_are_read_as_people_save_them(tmp_path):
    cells = ["0.4", "0,4", "40%", "40 %", "", "0", "1"]
    (path := tmp_path / "a.csv").write_text(
        "Question;Answer;Achievement Prior\n" + "".join(f"Why?;4;{c}\n" for c in cells)
    )
    assert open_corpus([path]).priors == [0.4, 0.4, 0.4, 0.4, None, 0, 1]


@pytest.mark.parametrize("prior", [40, -0.1, "easy", "nan", "101%", True])
def test_a_prior_that_is_no_share_is_refused_by_place(prior):
    with pytest.raises(InputError, match=r"item 2: 'achievement_prior' .* from 0 to 1"):
        open_corpus([[TASKS[0], vars(TASKS[0]) | {"achievement_prior": prior}]])


def test_stored_runs_know_their_corpus_by_this_fingerprint():
    assert open_corpus([TASKS]).fingerprint[:16] == "c16e4c3edde92e71"


@pytest.mark.parametrize("name", ["countdown", "0", "9" * 5000, "gcd:lcm", "gcd,:5"], ids=lambda name: name[:9])
def test_bad_gym_names_are_refused(name):
    with pytest.raises(InputError, match="reasoning-gym"):
        open_corpus([f"reasoning-gym:{name}"])


def test_gym_names_its_extra_where_it_is_missing(monkeypatch):
    monkeypatch.setattr(gym, "version", lambda _: version("not-installed-anywhere"))
    with pytest.raises(InputError, match=r"pip install .*\[gym\]"):
        open_corpus(["reasoning-gym:3"])


class TestGym:
    @pytest.fixture(autouse=True)
    def installed(self):
        pytest.importorskip("reasoning_gym")

    def test_generators_take_turns_and_can_be_stopped(self):
        def stop(*_):
            raise Cancelled

        with pytest.raises(Cancelled):
            open_corpus(["reasoning-gym:gcd,lcm:3"], on_progress=stop)
        assert [task.dataset for task in open_corpus(["reasoning-gym:gcd,lcm:3"])] == ["gcd", "lcm", "gcd"]

    def test_another_process_generates_the_same(self, tmp_path):
        code = "from cgttrl.curriculum.corpus import *; print(open_corpus(['reasoning-gym:500']).fingerprint)"
        environment = {"CGTTRL_HOME": str(tmp_path / "other"), "HOME": str(tmp_path), "PYTHONHASHSEED": "7"}
        printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        assert printed.strip() == open_corpus(["reasoning-gym:500"]).fingerprint

    def test_only_the_right_answer_passes_and_none_is_run(self, monkeypatch):
        tasks = list(open_corpus(["reasoning-gym:500"]))
        assert all(gym.is_right(task, task.answer) for task in tasks)
        ran = []
        with monkeypatch.context() as patch:
            for name in "eval", "exec", "compile":
                patch.setattr(builtins, name, lambda *arguments, **_: ran.append(arguments))
            wrong = ["", "[1+1]", "nan", "1e999", "9" * 5000, "987654"]
            passed = [(t, a) for t in tasks for a in [*wrong, f"Not {t.answer}"] if gym.is_right(t, a)]
        assert (ran, passed) == ([], [])
