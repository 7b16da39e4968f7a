from cgttrl.answers import Vote, majority_vote


def test_the_most_frequent_answer_wins_and_missing_ones_count_in_the_total():
    vote = majority_vote(["7", "3", "7", None, "7", "3"])
    assert vote == Vote(answer="7", agreement=0.5, tied=False, winners=(True, False, True, False, True, False))


def test_a_missing_answer_never_wins():
    assert majority_vote([None, None, None, "5"]) == Vote("5", 0.25, False, (False, False, False, True))
    assert majority_vote(["", "", "5"]).answer == "5"


def test_no_answers_give_no_winner():
    assert majority_vote([None, None]) == Vote(None, 0.0, False, (False, False))
    assert majority_vote([]) == Vote(None, 0.0, False, ())


def test_a_tie_goes_to_the_answer_seen_first():
    assert majority_vote(["1", "3", "7", "7", "3"]) == Vote("3", 0.4, True, (False, True, False, False, True))


def test_equivalent_answers_share_one_vote():
    vote = majority_vote(["2", "2", r"\sqrt{8}", r"2\sqrt{2}", "2^{3/2}"])
    assert vote == Vote(r"\sqrt{8}", 0.6, False, (False, False, True, True, True))
