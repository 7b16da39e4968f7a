import pytest

from cgttrl.answers import extract_answer, grade, with_unit
from cgttrl.prompts import Reply, count_votes


@pytest.mark.parametrize(
    ("response", "wanted"),
    [
        ("It is 5 metres.", "5 meter"),
        ("The answer is \\boxed{5 \\text{ km}}.", "5 kilometer"),
        ("The answer is \\boxed{1,200} lbs.", "1200 pound"),
        ("The answer is 5 inches.", "5 inch"),
        ("She has 5 apples.", "5"),
        ("It took 5 hours to pick them. The answer is 5.", "5"),
        ("The answer is Paris.", "Paris"),
    ],
)
def test_a_number_keeps_its_unit_of_measure(response, wanted):
    assert with_unit(extract_answer(response), response) == wanted


def test_different_units_never_share_a_vote_even_through_a_bare_number():
    responses = ["5", "It is 5 m.", "It is 5 km.", "It is 5 meters.", "It is 5 kilometres."]
    vote = count_votes([Reply(response, extract_answer(response)) for response in responses])
    assert vote.winners == (True, True, False, True, False)


@pytest.mark.parametrize(("gold", "correct"), [("5", True), ("5 kilometers", True), ("5 m", False)])
def test_grading_minds_units(gold, correct):
    assert grade("The answer is 5 km.", gold).correct is correct


def test_a_box_around_the_whole_working_is_read_as_a_response():
    assert extract_answer("\\boxed{Ana grew 9 trees and lost 4. So she has 9 - 4 = 5 trees left.}") == "5"
