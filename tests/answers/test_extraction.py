import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.answers import extract_answer

CITIES = "Which city is the capital of France?\nOptions:\n(A) Rome\n(B) Paris\n(C) New York\n(D) York"
LENGTHS = "How long is the ship?\nA) 100 m\nB) 1,500 m\nC) 2.5 m\nD) 100 km\nE) None of these"


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("72", "72"),
        ("72.00", "72"),
        ("007", "7"),
        ("$1,200", "1200"),
        ("Rs. 12,00,000", "1200000"),
        ("1 200 000", "1200000"),
        (r"1{,}200", "1200"),
        ("1.200,50 €", "1200.5"),
        ("-$5", "-5"),
        ("−5", "-5"),
        ("5 apples", "5"),
        ("60 km/h", "60"),
        ("12 cm²", "12"),
        (r"12 \text{ cm}^2", "12"),
        (r"90^\circ", "90"),
        ("25%", "25%"),
        ("25 percent", "25%"),
        ("3/4", "0.75"),
        ("2/6", "1/3"),
        (r"\dfrac34", "0.75"),
        (r"-\frac{1}{3}", "-1/3"),
        ("2 1/2 hours", "2.5"),
        ("2½", "2.5"),
        (r"-2\frac{1}{2}", "-2.5"),
        ("1.5 million", "1500000"),
        (r"3 \times 10^{-4}", "0.0003"),
        ("twenty-one", "21"),
        ("one hundred and five", "105"),
        ("two thirds", "2/3"),
        ("about 12", "12"),
        ("x = 5", "5"),
        ("3 + 4 = 7", "7"),
        ("3 p.m.", "3:00 PM"),
        ("09:30", "9:30"),
        ("12/25/1937", "12/25/1937"),
        ("March 5, 2021", "March 5, 2021"),
        ("3 : 4", "3:4"),
        ("７２", "72"),
        ("٧٢", "72"),
        ("७२", "72"),
        (r"\frac{\pi}{2}", r"\frac{\pi}{2}"),
        ("2x + 1", "2x + 1"),
        ("2xy", "2xy"),
        ("$5!$", "5!"),
        (r"\frac{1}{2} bh", r"\frac{1}{2} bh"),
        (r"3\sqrt{2}\text{ cm}", r"3\sqrt{2}"),
        (r"0.1\overline{6}", "1/6"),
        ("2 hours and 30 minutes", "2 hours 30 minutes"),
        ("St. Louis", "St. Louis"),
        ("(1, 2)", "(1, 2)"),
        ("(B)", "B"),
        ("Yes", "yes"),
        ("Paris", "Paris"),
        ("Apollo 11", "Apollo 11"),
        ("One Direction", "One Direction"),
        ("Москва", "Москва"),
        ("costume counterpart oven", "costume counterpart oven"),
    ],
)
@pytest.mark.parametrize("frame", ["@", r"So \boxed{@}.", "The answer is @.", "Work.\n#### @", "**Answer:** @"])
def test_an_answer_reads_the_same_however_it_is_announced(frame, written, answer):
    assert extract_answer(frame.replace("@", written)) == answer


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (r"The example ended in \boxed{12}. Here 5 * 7 = 35, so \boxed{35}.", "35"),
        (r"The example ended in \boxed{12} and so we get \boxed{35}.", "35"),
        (r"The example ended in \boxed{12}. Here the answer is 35.", "35"),
        (r"The answer is 12. No, wait: \boxed{35}", "35"),
        ("The answer is 12.\nI slipped.\n#### 35", "35"),
        (r"\boxed{35}. I checked in 2 ways that the answer is correct.", "35"),
        (r"\boxed{35}. This answer is based on what we were told.", "35"),
        (r"\boxed{1} and \boxed{-2}", "1, -2"),
        (r"\boxed{4} or \boxed{4}", "4"),
        ("The answer is: $1,200.", "1200"),
        ("The answer is 12 because 3 times 4 is more than 11.", "12"),
        ("The answer is 12 apples for 3 days.", "12"),
        ("The answer is 3 apples + 4 apples = 7 apples.", "7"),
        ("Final answer:\n\\[\n\\frac{1}{3}\n\\]", "1/3"),
        ("Final answer: (B) Paris", "B"),
        ("The answer is 18! I checked it 2 times.", "18"),
        ("Answer: Dan has 5 apples.\nHe buys 3 more.\nSo he has 8 apples.", "8"),
        ("1. Add 3 and 4.\n2. The total is 7.\n3. Done.", "7"),
        ("She made $5 because 20 times .25 equals 5.", "5"),
        ("<answer>12</answer>", "12"),
        ("#### Step 1\nAdd 3 and 4.\n#### Step 2\nThat makes 7 apples.", "7"),
        ("所以答案是７２个。", "72"),
        ("小明还剩12个苹果。", "12"),
        ("So, Dan has 12 apples left after 3 days.", "12"),
        ("After 3 days, Dan has 12 apples.", "12"),
        ("He has 20 - 8 = 12 apples.", "12"),
        ("He has 20-8=12 apples.", "12"),
        ("He pays $12 (3 pens at $4).", "12"),
        ("He pays $5 + $7 = $12.", "12"),
        ("He has **12** apples and 3 pears.", "12"),
        ("Dan has twelve apples.", "12"),
        ("Dan has 12 apples. I hope this helps!", "12"),
        ("It costs 2,74 €.", "2.74"),
        (r"The area is $2\sqrt{3}$.", r"2\sqrt{3}"),
        ("They arrive at 3:45 pm.", "3:45 PM"),
        ("The capital of France is Paris.", "Paris"),
    ],
)
def test_the_last_stated_answer_or_else_the_conclusion_is_read(response, answer):
    assert extract_answer(response) == answer


@pytest.mark.parametrize(
    "response",
    ["", " \n", "...", r"\boxed{}", r"3 + 4 = \boxed{\text{ }}", "The answer is", "####", "I don't know.", "Is it 5?"],
)
def test_a_response_without_an_answer_gives_none(response):
    assert extract_answer(response) is None


def test_numbers_repeated_from_the_question_give_way_to_the_result():
    question = "Dan buys 4 bags of 3 apples. How many apples is that?"
    assert extract_answer("Dan has 12 apples in his 4 bags.", question=question) == "12"
    assert extract_answer("Dan has 4 apples.", question=question) == "4"


def test_the_percent_sign_is_a_unit_when_the_question_asks_for_a_percentage():
    assert extract_answer(r"\boxed{25\%}", question="What percentage of the class is absent?") == "25"
    assert extract_answer(r"\boxed{25\%}", question="What is the chance of two heads?") == "25%"


@pytest.mark.parametrize(
    ("question", "response", "answer"),
    [
        (CITIES, "B", "B"),
        (CITIES, "b)", "B"),
        (CITIES, "paris", "B"),
        (CITIES, r"\boxed{\text{(B) Paris}}", "B"),
        (CITIES, "B. Paris\n\nIt lies on the Seine.", "B"),
        (CITIES, "The correct option is B.", "B"),
        (CITIES, "Option B is correct.", "B"),
        (CITIES, "The answer is a city called Paris.", "B"),
        (CITIES, "Answer: A city called Paris", "B"),
        (CITIES, "The answer is A because it is old.", "A"),
        (CITIES, "It must be New York, I think.", "C"),
        (CITIES, "It is not Rome but Paris.", "B"),
        (CITIES, "It is a hard question.", None),
        (LENGTHS, "So the ship is 1500 metres long.", "B"),
        (LENGTHS, r"\boxed{\frac{5}{2}}", "C"),
        (LENGTHS, "The answer is 100 km.", "D"),
        (LENGTHS, "The answer is 7.", "7"),
        (LENGTHS, "The answer is none of these.", "E"),
        ("Pick one.\nA. red\nB. blue", "The answer is blue.", "B"),
        ("Pick one: (a) red (b) blue", "The answer is blue.", "B"),
        ("Is 7 a prime?", "Yes, 7 has only 2 divisors.", "yes"),
        ("Is 8 a prime?", "It has 4 divisors. So, no.", "no"),
        ("Is 7 a prime?", r"\boxed{True}", "yes"),
        ("True or false: 8 is a prime.", "As 8 = 2 * 4, the statement is not true.", "false"),
        ("How much, in dollars, does she pay?", "She pays 12 dollars.", "12"),
        ("Can you tell me how many legs 3 cats have?", "Yes! They have 12 legs.", "12"),
    ],
)
def test_the_question_decides_how_options_and_verdicts_are_spelt(question, response, answer):
    assert extract_answer(response, question=question) == answer


@pytest.mark.parametrize(
    ("response", "thinking", "answer"),
    [
        (r"Maybe \boxed{3}", True, None),
        (r"<think>Maybe \boxed{3}", False, None),
        (r"Maybe \boxed{3}</think>", True, None),
        (r"Maybe \boxed{3}</think>It makes 4.", True, "4"),
        (r"<think>\boxed{3}</think>\boxed{4}<think>or", False, None),
        (r"<think>1</think>\boxed{2}</think>\boxed{4}", False, "4"),
    ],
)
def test_only_what_follows_the_thinking_is_read(response, thinking, answer):
    assert extract_answer(response, thinking=thinking) == answer


@given(st.integers(-(10**30), 10**30))
def test_integers_survive_exactly(n):
    assert extract_answer(f"So the total comes to {n:,} apples.") == str(n)


@pytest.mark.parametrize(
    ("question", "response", "expected"),
    [
        ("Work it out: 346 - 754 + 435 =", "The answer to the problem is 346 - 754 + 435.", None),
        ("What is 85798 * 71411?", r"\boxed{71411 \times 85798}", None),
        ("What is (2 + -3) * 4?", r"\boxed{(2 + -3) * 4 + 0}", None),
        (r"Simplify $\dfrac{748}{1292}$.", r"Step 1. The answer is $\frac{748}{1292}$.", None),
        ("What is 156/12?", "The answer is 156/12.", None),
        ("What is 156/12?", "156/12 = 13", "13"),
        (r"Simplify $\dfrac{748}{1292}$.", r"748/1292 is \boxed{\frac{11}{19}}", "11/19"),
        ("Simplify 2/4.", "2/4 is halved, so the answer is 1/2.", "0.5"),
        ("Simplify 3/7.", "The answer is 3/7.", "3/7"),
        ("What is 7 * 1?", "The answer is 7.", "7"),
        ("Which is larger, 2^10 or 1000?", "The answer is 2^10.", "2^10"),
    ],
)
def test_handing_a_calculation_back_is_no_answer(question, response, expected):
    assert extract_answer(response, question=question) == expected
