"""Checks that work from an example's text alone, and share no code with the generators."""

import re
from collections import Counter
from datetime import datetime, timedelta
from fractions import Fraction

import pytest

import cgttrl_pools

POOL = cgttrl_pools.starter()
NUMBER = r"\d+(?:\.\d+)?"
TERM = rf"(?:\d*\()?(?:\d*x\b|{NUMBER}(?:/\d+)?)\)?"
SIDE = rf"{TERM}(?: [-+*/] {TERM})*"
EQUATION = re.compile(rf"({SIDE}(?: = {SIDE})+)(?: remainder (\d+))?")
OPTION = re.compile(r"^\(([A-Z])\) (.+)$", re.MULTILINE)
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
# Facts that a solution may use without being told: small counts, unit sizes, coins, degrees.
COMMON_KNOWLEDGE = {1, 2, 3, 4, 5, 7, 9, 10, 12, 16, 24, 25, 32, 60, 100, 180, 1000}


def rows_of(*prefixes):
    rows = [row for row in POOL if row["id"].startswith(prefixes)]
    assert rows
    return rows


def numbers(text):
    return [Fraction(number) for number in re.findall(NUMBER, text)]


def value(expression, x=None):
    explicit = re.sub(r"(\d)([x(])", r"\1*\2", expression)
    return eval(re.sub(NUMBER, r"Fraction('\g<0>')", explicit), {"Fraction": Fraction, "x": x})


def equations_hold(row):
    """Every equation in the question and solution is true, with the answer in place of x."""
    text = f"{row['question']}\n{row['solution']}"
    x = Fraction(row["answer"]) if row["topic"] == "algebra" else None
    equations = EQUATION.findall(text)
    for chain, remainder in equations:
        if remainder:
            dividend, divisor, quotient = numbers(chain)
            if divmod(dividend, divisor) != (quotient, int(remainder)):
                return False
        elif len({value(side, x) for side in chain.split(" = ")}) > 1:
            return False
    return sum(chain.count("=") for chain, _ in equations) == text.count("=")  # none went unread


def answer_is_the_result(row):
    answer, solution = row["answer"], row["solution"]
    if not re.search(rf"(?<![\w.]){re.escape(answer)}(?!\w|\.\d)", solution.splitlines()[-1]):
        return False
    options = OPTION.findall(row["question"])
    if not options and not re.fullmatch(rf"{NUMBER}(/\d+)?", answer):
        return True  # dates, times and words have their own tests
    result = EQUATION.findall(solution)[-1][0].split(" = ")[-1]
    if options:
        return [letter for letter, option in options if value(option) == value(result)] == [answer]
    return result == answer


def operands_are_known(row):
    """No number enters a calculation from nowhere."""
    if row["topic"] in ("dates", "reasoning"):  # these count from month lengths and from number words
        return True
    known = {*numbers(row["question"]), *COMMON_KNOWLEDGE}
    for chain, _ in EQUATION.findall(row["solution"]):
        *working, result = chain.split(" = ")
        if not known.issuperset(numbers(" ".join(working))):
            return False
        known.update(numbers(result))
    return True


@pytest.mark.parametrize("check", [equations_hold, answer_is_the_result, operands_are_known])
def test_every_example_passes(check):
    assert [row for row in POOL if not check(row)] == []


@pytest.mark.parametrize(
    ("check", "topic", "question", "solution", "answer"),
    [
        (equations_hold, "grouping", "", "So 12 * 4 = 46.", "46"),
        (equations_hold, "grouping", "", "So 17 / 5 = 2 remainder 7.", "2"),
        (equations_hold, "grouping", "", "So twelve * 4 = many.", "48"),
        (equations_hold, "ratios", "", "So 1/2 + 1/3 = 2/5.", "2/5"),
        (equations_hold, "algebra", "Solve 3(x + 4) = 21.", "So x = 21 / 3 = 7.", "7"),
        (answer_is_the_result, "adding", "", "First 2 + 3 = 5.\nThen 5 + 1 = 6.\nIt is 5.", "5"),
        (answer_is_the_result, "adding", "", "So 2 + 3 = 5.\nIt is 15.", "5"),
        (answer_is_the_result, "multiple choice", "(A) 5\n(B) 6", "So 2 + 3 = 5.\nIt is (B).", "B"),
        (answer_is_the_result, "multiple choice", "(A) 5\n(B) 5", "So 2 + 3 = 5.\nIt is (A).", "A"),
        (operands_are_known, "adding", "Add 41 and 17.", "So 41 + 71 = 112.", "112"),
    ],
)
def test_a_faulty_example_is_caught(check, topic, question, solution, answer):
    assert not check({"topic": topic, "question": question, "solution": solution, "answer": answer})


def test_options_are_distinct_and_every_letter_is_right_equally_often():
    rows = [row for row in POOL if row["topic"] == "multiple choice"]
    for row in rows:
        assert re.search(r"\?\nOptions:\n\(A\) \d+\n\(B\) \d+\n\(C\) \d+\n\(D\) \d+\Z", row["question"])
        assert len({option for _, option in OPTION.findall(row["question"])}) == 4
    assert Counter(row["answer"] for row in rows) == dict.fromkeys("ABCD", len(rows) // 4)


def test_dates_agree_with_datetime():
    for row in rows_of("days-later", "days-earlier", "weeks-later"):
        start = datetime.strptime(re.search(r"\w+ \d+, \d{4}", row["question"])[0], "%B %d, %Y")
        count, unit, direction = re.search(r"(\d+) (days|weeks) (later|earlier)", row["question"]).groups()
        end = start + timedelta(**{unit: int(count) if direction == "later" else -int(count)})
        assert row["answer"] == end.strftime("%m/%d/%Y")
        assert numbers(EQUATION.findall(row["solution"])[-1][0])[-1] == end.day


def test_weekdays_agree_with_datetime():
    monday = datetime(2024, 1, 1)
    for row in rows_of("weekday-later"):
        today, days = re.search(r"Today is (\w+)\..* (\d+) days", row["question"]).groups()
        assert row["answer"] == WEEKDAYS[(monday + timedelta(WEEKDAYS.index(today) + int(days))).weekday()]


def test_clock_times_agree_with_datetime():
    for row in rows_of("end-time", "minutes-between"):
        text = f"{row['question']} {row['answer']}"
        start, end = (datetime.strptime(time, "%H:%M") for time in re.findall(r"\d+:\d\d", text))
        assert end - start == timedelta(minutes=int(re.search(r" (\d+)( minutes|$)", text)[1]))


def test_sorted_words_are_the_question_s_words_in_order():
    for row in rows_of("sort-words"):
        assert row["answer"].split() == sorted(row["question"].split(": ")[1].split())


def test_only_the_answer_is_at_the_asked_end_of_an_ordering():
    for row in rows_of("order-people"):
        above, below = map(set, zip(*re.findall(r"(\w+) is \w+ than (\w+)", row["question"]), strict=True))
        asks_for_top = row["question"].endswith(("tallest?", "oldest?", "fastest?"))
        assert {row["answer"]} == (above - below if asks_for_top else below - above)


def test_syllogisms_follow_from_their_rules():
    for row in rows_of("syllogism"):
        rules = {kind: (word, to) for word, kind, to in re.findall(r"(Every|No) (\w+) is a (\w+)", row["question"])}
        kind, asked = re.search(r"is a (\w+)\. Is \w+ a (\w+)\?", row["question"]).groups()
        word, middle = rules[kind]
        assert word == "Every"
        assert rules[middle] == ({"yes": "Every", "no": "No"}[row["answer"]], asked)


def test_the_lamp_ends_as_flipping_leaves_it():
    for row in rows_of("light-switch"):
        on = row["question"].startswith("A lamp is on")
        for _ in range(int(sum(numbers(row["question"])))):
            on = not on
        assert row["answer"] == ("yes" if on else "no")


def test_money_is_enough_when_it_covers_the_cost():
    for row in rows_of("enough-money"):
        budget, count, price = numbers(row["question"])
        assert row["answer"] == ("yes" if budget >= count * price else "no")
