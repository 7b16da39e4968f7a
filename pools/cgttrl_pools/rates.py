"""Speeds, and other amounts per unit of time or fuel."""

from cgttrl_pools.arithmetic import decimal
from cgttrl_pools.stories import story
from cgttrl_pools.words import FEW, SOME, table, words

SPEEDS = range(30, 95, 5)

TEMPLATES = [
    story(
        "distance",
        "A {vehicle} <travels|moves> at {a} {miles} per hour for {b} hours. How far does it go?",
        "Distance is speed times time: [a * b].",
        "The {vehicle} goes {result} {miles}.",
        a=SPEEDS,
        b=FEW,
        miles=words("miles, kilometers"),
    ),
    story(
        "speed",
        "{name} <cycles|rides> {total} km in {b} hours. What is {his} average speed in km per hour?",
        "Speed is distance divided by time: [total / b].",
        "{His} average speed is {result} km per hour.",
        a=range(11, 26),
        b=range(2, 7),
        total="a * b",
    ),
    story(
        "travel-time",
        "How many hours does a {vehicle} need to cover {total} miles at {a} miles per hour?",
        "Time is distance divided by speed: [total / a].",
        "The {vehicle} needs {result} hours.",
        a=range(30, 71, 10),
        halves=range(3, 15),
        total="a * halves / 2",
        notation=decimal,
    ),
    story(
        "machine-output",
        "A {machine} {makes} {total} {products} in {a} minutes. "
        "At that rate, how many {products} does it finish in {b} minutes?",
        "In one minute it {makes} [rate = total / a] {products}.",
        "Multiply by the new time: [rate * b].",
        "It finishes {result} {products}.",
        a=FEW,
        b=range(10, 31),
        c=range(6, 30),
        total="a * c",
        scene=table(
            "machine/makes/products",
            "printer/prints/pages, machine/fills/bottles, robot/packs/parcels, scanner/reads/labels",
        ),
    ),
    story(
        "approaching",
        "Two <trains|cars|buses> start {total} km apart and head toward each other at {a} and {b} km per hour. "
        "After how many hours do they meet?",
        "Each hour the gap shrinks by [closing = a + b] km.",
        "Divide the gap by that: [total / closing].",
        "They meet after {result} hours.",
        a=SPEEDS,
        b=SPEEDS,
        c=range(2, 6),
        total="(a + b) * c",
    ),
    story(
        "leaking-tank",
        "A hose adds {a} liters a minute to an empty <tank|pool|pond> while {b} liters a minute leak out. "
        "How many minutes until it holds {total} liters?",
        "Each minute it gains [gain = a - b] liters.",
        "Divide the amount by the gain: [total / gain].",
        "It takes {result} minutes.",
        a=range(10, 25),
        b=range(2, 7),
        c=range(10, 41, 5),
        total="(a - b) * c",
    ),
    story(
        "more-workers",
        "{a} workers can <pave a road|paint a school|build a wall|harvest a field> in {b} days. "
        "How many days would {c} workers take at the same pace?",
        "One worker alone would need [work = a * b] days.",
        "Share that among {c} workers: [work / c].",
        "They would take {result} days.",
        a=range(2, 6),
        b=(12, 18, 20, 24, 30),
        c=(6, 8, 10, 12),
    ),
    story(
        "fuel-cost",
        "{name} drives {total} miles in a car that goes {a} miles on a gallon. Fuel costs ${c} a gallon. "
        "What does the fuel for the trip cost?",
        "The trip uses [gallons = total / a] gallons.",
        "Multiply by the price: [gallons * c].",
        "The fuel costs ${result}.",
        a=range(20, 41, 5),
        b=SOME,
        c=range(3, 6),
        total="a * b",
    ),
]
