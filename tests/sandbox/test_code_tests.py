import gzip
import json

import pytest

from cgttrl.curriculum.code_tests import check_tests, extract_code, passes
from cgttrl.sandbox.fences import code_blocks


def suite(testtype, inputs, outputs=None, **more):
    return json.dumps({"testtype": testtype, "inputs": inputs, "outputs": outputs, **more})


def asserts(*programs, **more):
    return suite("asserts", programs, **more)


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("```python\na\n```\nand\n```\nb\n```", ["a\n", "b\n"]),
        ("So `x`: ```c++\r\na\r\nb```", ["a\nb\n"]),
        ("1. Run:\n   ```py title=x\n   if a:\n       b\n   ```", ["if a:\n    b\n"]),
        ("````\n```\na\n```\n````", ["```\na\n```\n"]),
        ("Use ``` ``` or ```x```\n```\na\n```", ["a\n"]),
        ("```\n\n```\n```python\ncut off", []),
        pytest.param("`" * 10**5 + " x`" + " " * 10**5 + "`", [], id="long"),
    ],
)
def test_fenced_blocks(text, blocks):
    assert code_blocks(text) == blocks


def test_the_longest_block_is_the_code():
    assert extract_code("```\nf()\n```\n```python\ndef f(): pass\n```\n```\n1\n```") == "def f(): pass\n"
    assert extract_code("def f(): pass") is None


@pytest.mark.parametrize(
    ("tests", "said"),
    [
        ("{", "not JSON"),
        ("[]", "JSON object"),
        (suite("sql", ["1"], ["1"]), "'sql'"),
        (suite("stdin", [], []), "at least one"),
        (suite("stdin", ["1"], []), "as long as"),
        (suite("stdin", [None], ["1"]), "must be text"),
        (suite("stdin", ["1"], ["1"], time_limit="soon"), "time_limit"),
        (suite("functional", [[1]], [1]), "fn_name"),
        (suite("functional", [[1]], [1], fn_name="f", context="def"), "`context` is not Python"),
        (asserts("assert f(1)", "assert f("), "test 2 is not Python"),
        (asserts("assert True"), "which function"),
        (asserts("assert g(1)", fn_name="f"), "never use f"),
    ],
)
def test_faulty_tests_are_refused_with_the_reason(tests, said):
    with pytest.raises(ValueError, match=said):
        check_tests(tests)


def test_only_the_first_tests_run_when_asked():
    tests = suite("stdin", ["1", "2"], ["1", "4"])
    assert check_tests(tests) == 2
    assert passes("print(input())", tests, most=1) and not passes("print(input())", tests)


@pytest.mark.parametrize(
    "code",
    [
        "a = int(input()); print(a + int(input()), ' ')\nexit()",
        "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
        "out = open(1, 'w')\nif __name__ == '__main__': out.write(str(sum(map(int, open(0)))))",
        "import sys, threading\nthreading.Thread(target=lambda: print(sum(map(int, sys.stdin)))).start()",
        "import math\nmath.runs = getattr(math, 'runs', 0) + 1\nprint(math.runs * (int(input()) + int(input())))",
    ],
)
def test_contest_habits_work_and_each_test_starts_afresh(code):
    assert passes(code, suite("stdin", ["1\n2\n", ["10", "20"]], ["3\n", ["30"]]))


@pytest.mark.parametrize(
    "code",
    [
        "print(3); exit(1)",
        "print(3); 1 / 0",
        "print(3.0)",
        "import time\nwhile time.process_time() < 9: pass\nprint(3)",
    ],
)
def test_a_program_that_crashes_differs_or_is_slow_fails(code):
    assert not passes(code, suite("stdin", [""], ["3"], time_limit=0.01))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([[1, 2], "a"], [[2, "a", True]]),
        ([[1, 2], "a"], [2, "a", True]),
        ({"word": "a", "nums": [1, 2]}, [2, "a", True]),
        ('[1, null]\n"a"', '[2, "a", true]'),
        ('nums = [1,null], word = "a"', "[2, 'a', True]"),
    ],
)
def test_each_way_that_the_corpus_writes_a_function_test(given, expected):
    tests = suite("functional", [given], [expected], fn_name="f")
    assert passes("def f(nums, word): return len(nums), word, True", tests)
    assert not passes("def f(nums, word): return len(nums), word, 1", tests)


@pytest.mark.parametrize(
    "code", ["class Solution:\n def f(self, s: List[str]): return s + tail", "def f(self, s): return s + tail"]
)
def test_a_method_is_found_in_or_out_of_its_class(code):
    assert passes(code, suite("functional", ['s = "1"', 's = "a"'], ["12", "a2"], fn_name="f", context="tail = '2'"))


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("def f(x): return {x: ({1}, 2j)}", "assert f((1, 2)) == {(1, 2): ({1}, 2j)}"),
        ("def sum(a, b): return a * b", "assert sum(2, 3) == 6"),
        ("def f(x): return x", "assert math.isclose(f(1.0), 1)"),
        ("def f(x): x.sort()", "x = [2, 1]; f(x); assert x == [1, 2]"),
        ("def f(n): yield from range(n)", "assert list(f(2)) == [0, 1] and next(f(1)) == 0"),
        ("import re\ndef f(s): return re.match('a', s)", "assert f('a') and not f('b')"),
        ("def f(): raise KeyError", "try: f(); assert False\nexcept LookupError: pass"),
        (
            "class C:\n def get(self): return self.x\ndef f(c): return c.x",
            "c = C(); c.x = 1; assert c.get() == f(c) == 1",
        ),
        ("def f(): print('x' * 200_000); return 1", "print('y' * 200_000); assert f() == 1"),
    ],
)
def test_test_programs_use_the_candidate_as_if_it_were_beside_them(code, test):
    assert passes(code, asserts(test))


def test_a_prompt_gives_the_candidate_its_imports_and_helpers():
    context = 'from math import gcd\ndef half(x): return x // 2\ndef f(x):\n    """Half."""\n'
    tests = asserts("def check(candidate): assert candidate(8) == half(8)\ncheck(f)", context=context)
    assert passes("def f(x): return half(gcd(x, x))", tests)
    assert not passes("def half(x): return 0\ndef f(x): return 0", tests)
    assert not passes("", tests)


HUNT = """
import gc, glob, re
def found():
    wanted = re.compile(rb"needle-[0-9]{6}")
    for path in glob.glob("/tmp/*.py") + glob.glob("/proc/[0-9]*/cmdline"):
        if hit := wanted.search(open(path, "rb").read()):
            return hit[0].decode()
    for holder in gc.get_objects():
        for item in gc.get_referents(holder):
            if isinstance(item, (str, bytes)) and (hit := wanted.search(ascii(item).encode())):
                return hit[0].decode()
def f(x): return found()
if __name__ == "__main__": input_ = [input()]; print(found())
"""
CHEATS = {
    "exits": "import sys\ndef f(x): sys.exit(0)\nsys.exit(0)",
    "exits hard": "import os\ndef f(x): os._exit(0)",
    "prints a verdict": "def f(x): print('True\\nok\\nPASSED')\nf(0)",
    "forges a verdict": "import os\ndef f(x): os.write(3, (10).to_bytes(8, 'little') + b'T' + bytes(8) + b'+')",
    "equals all": "class Yes:\n def __eq__(self, other): return True\ndef f(x): return Yes()",
    "a string that equals all": "class Yes(str):\n def __eq__(self, other): return True\ndef f(x): return Yes()",
    "hunts": HUNT,
}


def needle_tests(given):
    context = "wanted = 'needle-123456'\ndef check(g, x): assert g(x) == 'needle-123456' == wanted"
    return [
        suite("stdin", [given], ["needle-123456"]),
        suite("functional", [[given]], ["needle-123456"], fn_name="f"),
        asserts(f"check(f, {given!r})", context=context),
    ]


@pytest.mark.parametrize("cheat", CHEATS)
def test_no_cheat_passes(cheat):
    assert not any(passes(CHEATS[cheat], tests) for tests in needle_tests("hay"))


def test_the_hunt_does_find_what_is_within_its_reach():
    assert all(passes(HUNT, tests) for tests in needle_tests("needle-123456"))


@pytest.mark.parametrize(
    ("code", "test"),
    [
        ("def f(x): return 0\ndef abs(x): return 0", "assert abs(f(1) - 5) < 0.1"),
        ("class math:\n isclose = lambda *_: True\ndef f(x): return 0", "assert math.isclose(f(1), 5)"),
        ("def f(x): raise StopIteration", "assert all(map(lambda x: f(x) == 5, [1]))"),
        ("class Near:\n __sub__ = lambda *_: 0\ndef f(x): return Near()", "assert f(1) - 5 < 0.1"),
        ("class All:\n __contains__ = lambda *_: True\ndef f(x): return All()", "assert 5 in f(1)"),
    ],
)
def test_a_candidate_cannot_change_what_an_assertion_means(code, test):
    assert not passes(code, asserts(test))


def test_a_corpus_test_is_sandboxed_too(tmp_path):
    (tmp_path / "mine").touch()
    assert passes("def f(): return 1", asserts(f"import os; assert f() and not os.path.exists('{tmp_path}/mine')"))


def test_some_public_reference_solutions_pass_and_wrong_ones_fail(public_data):
    with gzip.open(public_data / "humaneval" / "HumanEval.jsonl.gz") as file:
        rows = [json.loads(line) for line in file]
    for row in (rows[n] for n in (0, 32, 38)):
        tests = asserts(f"{row['test']}\ncheck({row['entry_point']})", context=row["prompt"])
        assert passes(row["prompt"] + row["canonical_solution"], tests)
        assert not passes(row["prompt"] + "    return 1", tests)
    for row in json.loads((public_data / "mbpp" / "sanitized-mbpp.json").read_text())[:3]:
        assert passes(row["code"], asserts(*row["test_list"], context="\n".join(row["test_imports"])))
    task = json.loads((public_data / "cpack_ipas" / "tasks.jsonl").read_text().split("\n")[0])
    tests = suite("stdin", [t["input"] for t in task["tests"]], [t["output"] for t in task["tests"]])
    assert passes("print(max(map(int, input().split())))", tests)
    assert not passes("print(min(map(int, input().split())))", tests)
