"""Percentages of amounts, changes by a percentage, and the way back."""

from cgttrl_pools.arithmetic import decimal, money
from cgttrl_pools.stories import story

PERCENTS = (5, 10, 15, 20, 25, 30, 40, 60, 75)
AMOUNTS = range(20, 301, 10)

TEMPLATES = [
    story(
        "percent-of",
        "<What is|How much is|What number is> {p}% of {a}?",
        "As a decimal, {p}% is [rate = p / 100].",
        "Multiply by the number: [rate * a].",
        "So {p}% of {a} is {result}.",
        p=PERCENTS,
        a=AMOUNTS,
        notation=decimal,
    ),
    story(
        "percent-rest",
        "Of {a} {people}, {p}% <walk|cycle|take the bus> to an event and the rest come by car. How many come by car?",
        "The share that comes by car is [rest = 100 - p] percent.",
        "Take that share of the {people}: [a * rest / 100].",
        "So {result} {people} come by car.",
        p=PERCENTS,
        a=AMOUNTS,
    ),
    story(
        "discount",
        "A {item} <costs|is priced at> ${a}. In a sale it is {p}% off. What is the sale price?",
        "The discount is [off = a * p / 100] dollars.",
        "Subtract it from the price: [a - off].",
        "The sale price is ${result}.",
        p=PERCENTS,
        a=range(20, 121, 5),
        notation=money,
    ),
    story(
        "sales-tax",
        "{name} buys a {item} for ${a} plus {p}% <sales tax|tax>. How much does {he} pay in all?",
        "The tax is [tax = a * p / 100] dollars.",
        "Add it to the price: [a + tax].",
        "{name} pays ${result}.",
        p=range(4, 11),
        a=range(20, 121, 5),
        notation=money,
    ),
    story(
        "score-as-percent",
        "{name} answered {a} of {b} questions correctly on a <history|science|spelling|math> test. "
        "What percent did {he} get right?",
        "Divide the right answers by all the questions: [share = a / b].",
        "Turn that into a percent: [share * 100].",
        "{name} got {result}% right.",
        b=(20, 25, 50),
        wrong=range(2, 12),
        a="b - wrong",
        notation=decimal,
    ),
    story(
        "percent-increase",
        "The number of <members of a gym|homes in a village|workers at a factory> rose from {a} to {b}. "
        "By what percent did it increase?",
        "The increase is [rise = b - a].",
        "Compare it with the starting number: [rise / a * 100].",
        "It increased by {result}%.",
        a=range(40, 401, 20),
        p=PERCENTS,
        b="a + a * p / 100",
    ),
    story(
        "whole-from-percent",
        "{name} has sold {part} <raffle tickets|calendars|magazines>, which is {p}% of {his} goal. What is {his} goal?",
        "Divide the part by its percent and scale up to 100%: [part / p * 100].",
        "{His} goal is {result}.",
        a=AMOUNTS,
        p=PERCENTS,
        part="a * p / 100",
    ),
    story(
        "simple-interest",
        "{name} <deposits|invests> ${a} at {p}% simple interest per year. "
        "How much interest does {he} earn in {b} years?",
        "The interest for one year is [yearly = a * p / 100] dollars.",
        "Multiply by the years: [yearly * b].",
        "{name} earns ${result} in interest.",
        a=range(200, 3001, 100),
        p=range(2, 9),
        b=range(2, 7),
    ),
    story(
        "percent-of-percent",
        "An orchard has {a} trees. {p}% of them are <apple|cherry|pear> trees, and {q}% of those are in bloom. "
        "How many of those trees are in bloom?",
        "The trees of that kind number [kind = a * p / 100].",
        "The ones in bloom number [kind * q / 100].",
        "So {result} of those trees are in bloom.",
        a=range(100, 801, 100),
        p=PERCENTS,
        q=(10, 20, 25, 50),
    ),
]
