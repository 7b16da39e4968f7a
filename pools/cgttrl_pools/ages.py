"""Everyday problems about ages."""

from cgttrl_pools.stories import story
from cgttrl_pools.words import FEW, words

YOUNG = range(10, 19)

TEMPLATES = [
    story(
        "age-later",
        "{a} years ago, {name} was {b} years old. How old will {he} be in {c} years?",
        "Now {he} is [now = b + a] years old.",
        "Add the years to come: [now + c].",
        "{name} will be {result} years old.",
        a=FEW,
        b=range(6, 45),
        c=FEW,
    ),
    story(
        "age-sum",
        "{name} is {a} years old and {his} <brother|sister|cousin> is {b} years younger. "
        "What is the sum of their ages?",
        "The younger one is [younger = a - b] years old.",
        "Add the two ages: [a + younger].",
        "The sum of their ages is {result}.",
        a=YOUNG,
        b=range(2, 8),
    ),
    story(
        "age-gap",
        "{name} is {a} and {his} {relative} is {b}. How many years older than {name} is {his} {relative}?",
        "Subtract the younger age from the older one: [b - a].",
        "{His} {relative} is {result} years older.",
        relative=words("mother, father, aunt, uncle"),
        a=YOUNG,
        b=range(38, 56),
    ),
    story(
        "age-multiple",
        "{name} is {a} years old. {His} <neighbor|teacher|coach> {friend} is {b} times as old. "
        "How old was {friend} {c} years ago?",
        "Now {friend} is [now = a * b] years old.",
        "Go back {c} years: [now - c].",
        "{friend} was {result} years old.",
        a=range(8, 14),
        b=range(3, 6),
        c=FEW,
    ),
    story(
        "age-when",
        "{name} is {a} and {friend} is {b}. How old will {friend} be when {name} <is|turns> {c}?",
        "That happens in [years = c - a] years.",
        "{friend} ages by the same amount: [b + years].",
        "{friend} will be {result} years old.",
        a=YOUNG,
        b=range(3, 10),
        c=range(21, 41),
    ),
    story(
        "age-from-years",
        "{name} was born in {a}. How old did {he} turn on {his} birthday in {b}?",
        "Subtract the year of birth: [b - a].",
        "{name} turned {result}.",
        a=range(1950, 2005),
        b=range(2010, 2025),
    ),
]
