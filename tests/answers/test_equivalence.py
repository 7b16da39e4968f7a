import pytest
from hypothesis import given
from hypothesis import strategies as st

from cgttrl.answers import equivalent


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (r"\frac{3}{4}", "0.75"),
        ("1,200", "1200.0"),
        ("50%", "0.5"),
        ("1/12", "0.0833333333333333"),
        ("5 metres", "5 m"),
        ("5 apples", "5"),
        ("(b)", "B"),
        ("The Eiffel Tower", "eiffel tower"),
        ("cat, dog", "cat dog"),
        ("12/25/1937", "25th December 1937"),
        *(("February 29, 2024", day) for day in ("29/02/2024", "29.02.2024", "2024/02/29", "29-Feb-2024")),
        ("01/02/2024", "Jan 2, 2024"),
        ("3 pm", "3:00 PM"),
        (r"\frac{\pi}{2}", "π/2"),
        (r"\sqrt{8}", "2√2"),
        (r"\sqrt{17}", "4.123105625617661"),
        (r"\frac{1}{\sqrt{2}}", r"\frac{\sqrt2}{2}"),
        (r"\log_2 8", "3"),
        (r"(2\frac{1}{2}, 1)", "(2.5, 1)"),
        ("(2)(3)", "6"),
        (r"2\binom{4}{2}", r"6\sqrt{4}"),
        ("2^{10}", "1024"),
        ("(x+1)^2", "x^2 + 2x + 1"),
        ("0.1x", r"\frac{x}{10}"),
        (r"\sec^2(y)", r"\tan^2(y) + 1"),
        ("(1+i)^2", "2i"),
        ("1, 2", "2 and 1"),
        ("(1, 4.5)", r"(1, \frac{9}{2})"),
        ("x < 1", "-x > -1"),
        (r"-2 \le x \le 7", "[-2, 7]"),
        (r"-2 \le x \le 7", r"x \in [-2, 7]"),
        ("y = 2x + 1", "2x - y + 1 = 0"),
        (r"\begin{pmatrix}1 & 0.5\end{pmatrix}", r"\begin{bmatrix}1 & \frac12\end{bmatrix}"),
    ],
)
def test_equal(a, b):
    assert equivalent(a, b)
    assert equivalent(b, a)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("", ""),
        ("0.0000001", "0.0000002"),
        ("2^{-100}", "2^{-101}"),
        (r"10^{-30}\pi", "0"),
        (r"10^{-30}x", r"10^{-31}x"),
        ("0.333333", "1/3"),
        ("3.141593", r"\pi"),
        ("9007199254740993", "9007199254740992"),
        ("2^{64}", "18446744073709551617"),
        ("50%", "50"),
        ("50%", "49 + 1"),
        ("5 m", "5 km"),
        ("5", "5 million"),
        ("5", "5 or 6"),
        ("5", "5x"),
        ("5", "-5"),
        ("2", r"2\pi"),
        ("listen", "silent"),
        ("no", "on"),
        ("2 dogs and 1 cat", "2 gods and 1 act"),
        ("cat dog", "dog cat"),
        ("New York", "York"),
        ("C", "C++"),
        ("2:30", "1:15"),
        ("3:00 AM", "3:00 PM"),
        ("12/24/2000", "6/12/2000"),
        ("2020-01-02", "2020-02-01"),
        ("10-12", "-2"),
        ("101_2", "101_3"),
        ("1 2 3", "6"),
        ("2(3)", "5"),
        ("x^{2} h", "x^2"),
        ("1, 200", "1200"),
        ("1/0", "2/0"),
        ("(1, 2)", "(2, 1)"),
        ("(1, 2)", "[1, 2]"),
        ("(3, 1)", r"\{1, 3\}"),
        ("x = 1, y = 2", "x = 2, y = 1"),
        ("2x + z = 1", "1"),
        ("x < 1", r"x \le 1"),
        ("x < 1", "-x < -1"),
        ("R + r", "2r"),
        ("|x|", "x"),
        (r"\infty", r"-\infty"),
    ],
)
def test_different(a, b):
    assert not equivalent(a, b)
    assert not equivalent(b, a)


@given(st.fractions(), st.fractions(), st.integers(1, 1000))
def test_fractions_are_compared_exactly(x, y, factor):
    unreduced = f"{x.numerator * factor}/{x.denominator * factor}"
    assert equivalent(unreduced, str(x))
    assert equivalent(unreduced, str(y)) == (x == y)
