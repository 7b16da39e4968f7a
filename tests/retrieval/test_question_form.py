from cgttrl.retrieval import open_pool

CHOICE = {"question": "How many pairs of socks can Ivan make?", "options": ["2", "3"], "solution": "s", "answer": "B"}
OPEN = [{"question": f"How many {things} has Ana?", "solution": "s", "answer": "4"} for things in ("hats", "cats")]
QUESTION = "Ben has 16 socks. How many pairs can he make?"


def answers(question, count):
    return [match.example.answer for match in open_pool([*OPEN, CHOICE]).search(question, count)]


def test_an_open_question_gets_multiple_choice_only_as_a_last_resort():
    assert answers(QUESTION, 2) == ["4", "4"]
    assert answers(QUESTION, 3) == ["B", "4", "4"]


def test_a_question_with_options_gets_the_closest_of_any_form():
    assert answers(f"{QUESTION}\nOptions:\n(A) 8\n(B) 9", 1) == ["B"]
