import json
import re

import pytest

from cgttrl.answers import Grade, grade


@pytest.mark.parametrize(
    ("response", "gold", "extracted"),
    [
        ("51", "51.0", "51"),
        (r"\boxed{7}", "007", "7"),
        ("Final answer: B", "(B)", "B"),
        ("It costs $1200.", "1,200", "1200"),
        ("0.5", r"$\frac12$", "0.5"),
        (r"\pi/2", r"\frac{\pi}{2}", r"\pi/2"),
        ("72", "She sold 48 + 24 = <<48+24=72>>72.\n#### 72", "72"),
        ("72", r"Adding 48 gives $\boxed{72}$, in 2 months.", "72"),
        ("The answer is 25%.", "25", "25%"),
        ("It is what it is", "It is what it is", "It is what it is"),
    ],
)
def test_correct(response, gold, extracted):
    assert grade(response, gold) == Grade(extracted, True)


@pytest.mark.parametrize(
    ("response", "gold", "extracted"),
    [("", "", None), ("", "5", None), ("6", "5", "6"), ("0.5%", "0.5", "0.5%"), ("11", "Apollo 11", "11")],
)
def test_wrong(response, gold, extracted):
    assert grade(response, gold) == Grade(extracted, False)


def test_either_side_may_give_an_option_by_letter_or_by_value():
    question = "What is 2 + 2?\nOptions:\n(A) 3\n(B) 4"
    assert grade("It makes 4.", "B", question=question) == Grade("B", True)
    assert grade("(B)", "4", question=question) == Grade("B", True)


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_gsm8k_solutions_are_read_with_and_without_their_last_line(public_data):
    problems = rows(public_data / "gsm8k" / "test.jsonl")[:400]
    concluded = 0
    for problem in problems:
        working, _, gold = problem["answer"].rpartition("####")
        assert grade(problem["answer"], gold, question=problem["question"]).correct
        concluded += grade(working, gold, question=problem["question"]).correct
    assert concluded / len(problems) > 0.93


def test_most_aqua_rationales_give_their_option(public_data):
    problems = rows(public_data / "aqua" / "dev.json")
    grades = [grade(p["rationale"], p["correct"], question="\n".join([p["question"], *p["options"]])) for p in problems]
    assert sum(result.correct for result in grades) / len(grades) > 0.93


def test_bbh_worked_examples_are_read(public_data):
    prompts = [path.read_text(encoding="utf-8") for path in (public_data / "bbh" / "cot-prompts").iterdir()]
    examples = [example for prompt in prompts for example in prompt.split("\nQ: ")[1:]]
    assert len(examples) == 24
    for example in examples:
        question, _, response = example.partition("\nA: ")
        gold = re.findall(r"So the answer is (.*)\.", response)[-1]
        assert grade(response, gold, question=question).extracted.lower() == gold.strip("()").lower()


def test_the_score_on_math_verify_cases_holds(public_data):
    cases = rows(public_data / "math_answers" / "cases.jsonl")
    verdicts = [(grade(case["prediction"], case["gold"]).correct, case["equal"]) for case in cases]
    assert sum(ours == theirs for ours, theirs in verdicts) >= 186
    assert verdicts.count((True, False)) <= 3
