"""Models and files can hold any text. None may crash the grader, or hold it up."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cgttrl.answers import equivalent, extract_answer, grade, majority_vote, symbolic

PIECES = [
    *(r"\boxed{", "}", "{", "$", "\\[", "(", ")", r"\frac{", r"\text{", r"\overline{", "√", "²", "½", "^", "=", "%"),
    *("answer is ", "answer to ", "#### ", "<<", "</think>", "(A)", "\nB) ", "because ", "yes", " pm", " km", "May "),
    *("1", "0", "9" * 70, ",", ",11", ",000", ".", "/", ":", "-", "e", "one ", " hundred", " third", "万", "٣"),
    *(" ", "\n", "a", "*", "_", "\N{COMBINING ACUTE ACCENT}\N{COMBINING GRAVE ACCENT BELOW}", "\u0f73"),
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=12).map("".join)
OPTIONS = "Pick.\nA) cat\nB) 2"


@settings(max_examples=200)
@given(TEXTS, TEXTS, TEXTS | st.just(OPTIONS) | st.just("What is 10 / 100?"))
def test_any_text_is_graded(response, gold, question):
    with symbolic.judged_by(lambda *_: False):
        answer = extract_answer(response, question=question)
        assert answer is None or answer.strip()
        graded = grade(response, gold, question=question)
        assert graded.extracted or not graded.correct
        assert equivalent(response, gold) == equivalent(gold, response)
        assert majority_vote([answer, gold, answer]).agreement >= (2 / 3 if answer else 0)


# At this length, work that grows with the square takes minutes.
@pytest.mark.parametrize("piece", [r"\boxed{", "$", "\\[", "(", "<<", "answer to ", ",11", "1", " ", "_", *PIECES[-2:]])
def test_an_endless_loop_is_read_in_one_pass(piece):
    loop = piece * (200_000 // len(piece))
    started = time.process_time()
    assert grade(f"The answer is {loop}x\n\\boxed{{7}}", f"x{loop}x", question=f"{loop}\n{OPTIONS}").extracted == "7"
    assert time.process_time() - started < 20
