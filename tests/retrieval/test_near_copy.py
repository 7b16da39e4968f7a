import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.retrieval.near_copy import Wording, is_near_copy

APPLES = "Tom has 1,000 apples. He sells 250 of them. How many apples does Tom have left?"
PRIME = "Which of these is prime?\nOptions:\n(A) 4\n(B) 7\n(C) 9"
LONG = " ".join(f"Box {number} holds some pens." for number in range(2000))

COPIES = [
    (APPLES, "TOM HAS 1000 APPLES  he sells 250.0 of them how many apples does tom have left"),
    (APPLES, APPLES.replace("250", "２５０")),
    (APPLES, APPLES.replace("250", "٢٥٠")),
    (APPLES, APPLES.replace("Tom", "Maria").replace("He", "She")),
    (APPLES, f"Question 12: Think in 3 steps, and take care. {APPLES} Round to 2 decimal places."),
    (APPLES, f"please solve {APPLES}"),
    (APPLES, f"1) {APPLES}"),
    (APPLES, f"{APPLES}\nOptions:\n(A) 750\n(B) 1250"),
    (APPLES, f"{APPLES} A) 750 B) 1250"),
    (APPLES, "He sells 250 of them. Tom has 1,000 apples. How many apples does Tom have left?"),
    (PRIME, "Which of these is prime? A. 9 B. 4 C. 7"),
    (PRIME, "Which of these is prime?"),
    ("What is 7 - 3?", "what is 7-3"),
    ("What is 7 - 3?", "Answer with a single number and nothing else.\nWhat is seven - 3?"),
    ("What is the capital of France?", "Answer briefly: what is the capital of France"),
    ("小明有5个苹果，吃了2个，还剩几个？", "请回答：小红有 ５ 个苹果,吃了 2 个,还剩几个"),
    ("สมชายมีส้ม 5 ผล กินไป 2 ผล เหลือส้มกี่ผล", "มานีมีส้ม ๕ ผลกินไป ๒ ผลเหลือส้มกี่ผล"),
    ("राम के पास 5 किताबें हैं। उसने 2 दीं। कितनी बचीं?", "मोहन के पास ५ किताबें हैं उसने २ दीं कितनी बचीं"),
    ("△ + □ = ?", "△+□=?"),
    pytest.param(LONG, f"Read this. {LONG}", id="long"),
]
OTHERS = [
    (APPLES, APPLES.replace("250", "25")),
    (APPLES, APPLES.replace("250", "2.50")),
    (APPLES, APPLES.replace("left", "left after buying 3")),
    (APPLES, "Tom has 250 apples. He sells 1,000 of them. How many apples does Tom have left?"),
    (APPLES, "A train covers 1,000 km at 250 km an hour. How long does it take?"),
    (APPLES, "How many apples does Tom have left?"),
    (PRIME, PRIME.replace("7", "11")),
    ("What is 2 + 3?", "What is 2 + 3 + 4?"),
    ("Solve x + 3 = 5.", "Solve x + 3 = -5."),
    ("Al has two cats and buys a dog. How many pets?", "Al has six cats and buys a dog. How many pets?"),
    ("What is the capital of France?", "What is the capital of Spain?"),
    ("two primes", "sum of two primes"),
    ("小明有5个苹果，吃了2个，还剩几个？", "小明有8个苹果，吃了2个，还剩几个？"),
    pytest.param(LONG, LONG.replace(" 77 ", " 7777 "), id="long"),
]


def verdicts(first, second):
    first, second = Wording.of(first), Wording.of(second)
    return {is_near_copy(first, second), is_near_copy(second, first)}


@pytest.mark.parametrize(("first", "second"), COPIES)
def test_the_same_question_in_other_dress_is_a_copy(first, second):
    assert verdicts(first, second) == {True}


@pytest.mark.parametrize(("first", "second"), OTHERS)
def test_other_numbers_or_another_story_are_not(first, second):
    assert verdicts(first, second) == {False}


@given(st.text(), st.text())
def test_any_text_is_a_copy_of_itself_and_order_does_not_matter(text, other):
    assert verdicts(text, f" {text}\n") == {True}
    assert len(verdicts(text, other)) == 1
