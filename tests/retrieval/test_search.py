import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from cgttrl.data import Example
from cgttrl.errors import InputError
from cgttrl.retrieval import open_pool
from cgttrl.retrieval.index import best_first, fit_index
from cgttrl.retrieval.terms import terms


def pool_of(*questions):
    return open_pool([Example(question, "", str(position)) for position, question in enumerate(questions)])


def positions(matches):
    return [int(match.example.answer) for match in matches]


def test_the_reference_cosines():
    matches = pool_of("area of a circle", "area of a square", "sum of two primes").search("circle area", 3)
    assert [match.score for match in matches] == pytest.approx([0.904986, 0.331629, 0], abs=1e-6)


sentences = st.lists(st.sampled_from(["Café", "sum", "SUM", "of", "a", "12", "x_1", "area,", "ёж"])).map(" ".join)


@given(st.lists(sentences, max_size=8), sentences)
def test_cosines_equal_those_of_stock_scikit_learn(questions, query):
    questions = [*questions, "the sum"]
    stock = TfidfVectorizer()
    expected = (stock.fit_transform(questions) @ stock.transform([query]).T).toarray()[:, 0]
    assert fit_index(questions).cosines(query) == pytest.approx(expected, abs=1e-6)


@given(st.lists(st.integers(0, 5), min_size=20, max_size=200))
def test_ranking_is_a_stable_sort(scores):
    assert list(best_first(np.array(scores))) == sorted(range(len(scores)), key=lambda position: -scores[position])


@pytest.mark.parametrize(
    ("other", "closest", "query"),
    [
        ("火车每小时行驶多少千米？", "一个圆的半径是3，求它的面积。", "半径为5的圆面积是多少"),
        ("電車の速さを求めなさい。", "りんごが3個あります。", "りんごを5個買いました"),
        ("รถไฟวิ่งด้วยความเร็วเท่าไร", "จงหาพื้นที่ของวงกลมรัศมี 3", "วงกลมนี้มีพื้นที่กี่ตารางเมตร"),
        ("रेलगाड़ी की गति बताइए", "राम के पास 3 किताबें हैं", "सीता ने किताबें खरीदीं"),
    ],
)
def test_other_scripts_find_their_topic(other, closest, query):
    first, second = pool_of(other, closest).search(query, 2)
    assert first.example.question == closest
    assert first.score > second.score


def test_words_keep_their_combining_marks():
    assert terms("किताबें हैं। Cafe\u0301") == ["किताबें", "हैं", "café"]


def test_a_pool_without_terms_still_gives_examples():
    matches = pool_of("1+2", "3*4", "?").search("5-6", 5)
    assert [(match.example.question, match.score) for match in matches] == [("1+2", 0), ("3*4", 0), ("?", 0)]


def test_copies_and_repeats_make_way_for_other_examples():
    question = "Tom has {} apples and eats 2. How many are left?".format
    pool = pool_of(*[f"Task {number}: {question(5)}" for number in range(40)], question(6), question(6), "Why?")
    assert positions(pool.search(question(5), 2)) == [40, 42]


def test_the_count_may_be_zero_but_not_negative():
    assert pool_of("Why?").search("How?", 0) == []
    with pytest.raises(InputError, match="0 or more"):
        pool_of("Why?").search("How?", -1)
