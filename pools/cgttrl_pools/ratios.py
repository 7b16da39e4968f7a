"""Fractions and ratios."""

from cgttrl_pools.arithmetic import fraction
from cgttrl_pools.stories import story
from cgttrl_pools.words import FEW, SOME, table

FRACTIONS = table("top/bottom", "2/3, 3/4, 2/5, 3/5, 4/5, 5/6, 3/8, 5/8, 2/7, 3/10")
RATIOS = table("first/second", "2/3, 3/4, 2/5, 3/5, 4/5, 3/2, 5/3, 7/2, 4/3, 5/2")

TEMPLATES = [
    story(
        "fraction-of",
        "A shop has {total} {fruits}, and {top}/{bottom} of them are ripe. How many {fruits} are ripe?",
        "Split the {fruits} into {bottom} equal parts: [part = total / bottom].",
        "Take {top} of the parts: [part * top].",
        "So {result} {fruits} are ripe.",
        share=FRACTIONS,
        a=SOME,
        total="a * bottom",
    ),
    story(
        "fraction-left",
        "{name} had ${total} and spent {top}/{bottom} of it on <clothes|books|presents|a trip>. "
        "How much money does {he} have left?",
        "{He} spent [spent = total / bottom * top] dollars.",
        "Subtract that from what {he} had: [total - spent].",
        "{name} has ${result} left.",
        share=FRACTIONS,
        a=range(5, 30),
        total="a * bottom",
    ),
    story(
        "whole-from-fraction",
        "A <tank|barrel|trough> holds {part} liters when it is {top}/{bottom} full. "
        "How many liters does it hold when full?",
        "{top} of its {bottom} equal parts are full, so one part holds [one = part / top] liters.",
        "All the parts hold [one * bottom].",
        "It holds {result} liters when full.",
        share=FRACTIONS,
        a=range(5, 30),
        part="a * top",
    ),
    story(
        "add-fractions",
        "{name} <painted|cleaned|repaired> {a} of a fence on {day} and {b} of it on {weekend_day}. "
        "What fraction of the fence is done?",
        "A common denominator is [common = m * n].",
        "Over {common}, the parts are {n}/{common} and {scaled}/{common}.",
        "Add the two parts: [a + b].",
        "So {result} of the fence is done.",
        m=(2, 3, 4),
        n=(5, 7),
        k=(1, 2),
        a="1 / m",
        b="k / n",
        scaled="k * m",
        notation=fraction,
    ),
    story(
        "fraction-of-fraction",
        "There is {a} of a <pizza|pie|cake> left. {name} eats {b} of what is left. "
        "What fraction of the whole does {he} eat?",
        "Multiply the two fractions: [b * a].",
        "{name} eats {result} of the whole.",
        share=FRACTIONS,
        n=range(2, 5),
        a="top / bottom",
        b="1 / n",
        notation=fraction,
    ),
    story(
        "probability",
        "A {box} holds {a} red and {b} <blue|green|white> <marbles|beads|buttons>. One is picked at random. "
        "What is the probability that it is red?",
        "There are [total = a + b] in all.",
        "Divide the red ones by the total and simplify: [a / total].",
        "The probability is {result}.",
        a=range(2, 13, 2),
        b=range(2, 17, 2),
        notation=fraction,
    ),
    story(
        "share-in-ratio",
        "{name} and {friend} divide {total} {things} in the ratio {first}:{second}. How many does {name} get?",
        "The ratio has [parts = first + second] parts.",
        "One part is [one = total / parts].",
        "The first share is [one * first].",
        "{name} gets {result} {things}.",
        ratio=RATIOS,
        a=SOME,
        total="a * (first + second)",
    ),
    story(
        "other-side-of-ratio",
        "The ratio of {left} to {right} is {first}:{second}. If there are {known} {left}, how many {right} are there?",
        "One part of the ratio is [one = known / first].",
        "The {right} make up {second} parts: [one * second].",
        "There are {result} {right}.",
        ratio=RATIOS,
        a=SOME,
        known="a * first",
        scene=table("left/right", "cats/dogs, boys/girls, forks/spoons, cars/bicycles, wins/losses"),
    ),
    story(
        "map-scale",
        "On a map, 1 cm stands for {a} km. Two <towns|lakes|stations|peaks> are {b} cm apart on the map. "
        "How far apart are they really?",
        "Multiply the map distance by the scale: [b * a].",
        "They are {result} km apart.",
        a=(2, 5, 10, 20, 25, 50),
        b=FEW,
    ),
]
