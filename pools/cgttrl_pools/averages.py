"""Means, and what follows from a known mean."""

from cgttrl_pools.arithmetic import decimal
from cgttrl_pools.stories import story
from cgttrl_pools.words import DOZENS, SOME

SCORES = range(65, 96)

TEMPLATES = [
    story(
        "mean-of-three",
        "{name} scored {a}, {b} and {c} on three <tests|quizzes|exams>. What is {his} <average|mean> score?",
        "The scores add up to [total = a + b + c].",
        "Divide by the number of scores: [total / 3].",
        "{His} average score is {result}.",
        a=SCORES,
        b=SCORES,
        c=SCORES,
    ),
    story(
        "mean-of-four",
        "Four <parcels|crates|suitcases|dogs> weigh {a}, {b}, {c} and {d} kg. What is their average weight?",
        "Together they weigh [total = a + b + c + d] kg.",
        "Divide by 4: [total / 4].",
        "Their average weight is {result} kg.",
        a=SOME,
        b=SOME,
        c=SOME,
        d=SOME,
        notation=decimal,
    ),
    story(
        "missing-score",
        "{name} <bowled|scored> {a} and {b} in two games. What must {he} score in the third game to average {c}?",
        "The three games must add up to [needed = 3 * c].",
        "So far {he} has [done = a + b].",
        "The difference is [needed - done].",
        "{name} must score {result}.",
        a=SCORES,
        b=SCORES,
        c=range(78, 90),
    ),
    story(
        "total-from-mean",
        "A stall sold an average of {a} {treats} a day over {b} days. How many {treats} did it sell in that time?",
        "The total is the average times the number of days: [a * b].",
        "It sold {result} {treats}.",
        a=DOZENS,
        b=range(3, 15),
    ),
]
