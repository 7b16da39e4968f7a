"""Converting between units."""

from cgttrl_pools.arithmetic import decimal
from cgttrl_pools.stories import story
from cgttrl_pools.words import FEW, SOME, table

METRIC = table(
    "large/larges/smalls/factor",
    "meter/meters/centimeters/100, kilometer/kilometers/meters/1000, kilogram/kilograms/grams/1000, "
    "liter/liters/milliliters/1000, centimeter/centimeters/millimeters/10",
)
CUSTOMARY = table(
    "large/larges/smalls/factor",
    "foot/feet/inches/12, yard/yards/feet/3, pound/pounds/ounces/16, gallon/gallons/quarts/4, hour/hours/minutes/60, "
    "day/days/hours/24, week/weeks/days/7, minute/minutes/seconds/60",
)
CONVERSION = "One {large} is {factor} {smalls}."

TEMPLATES = [
    story(
        "to-smaller-unit",
        "How many {smalls} are <there in|in> {a} {larges}?",
        CONVERSION,
        "Multiply: [a * factor].",
        "There are {result} {smalls} in {a} {larges}.",
        unit=METRIC + CUSTOMARY,
        a=SOME,
    ),
    story(
        "to-larger-unit",
        "<Convert|Change> {amount} {smalls} to {larges}.",
        CONVERSION,
        "Divide: [amount / factor].",
        "That is {result} {larges}.",
        unit=METRIC,
        tenths=range(11, 96),
        amount="tenths * factor / 10",
        notation=decimal,
    ),
    story(
        "mixed-units",
        "<Write|Express> {a} {larges} and {b} {smalls} in {smalls}.",
        CONVERSION,
        "The {larges} make [converted = a * factor] {smalls}.",
        "Add the rest: [converted + b].",
        "That is {result} {smalls}.",
        unit=CUSTOMARY,
        a=FEW,
        short=FEW,
        b="factor - short",
    ),
    story(
        "cut-ribbon",
        "A <ribbon|rope|wire|string> is {a} meters long. {name} cuts it into pieces of {b} centimeters. "
        "How many pieces does {he} get?",
        "Its length is [length = a * 100] centimeters.",
        "Divide by the length of a piece: [length / b].",
        "{name} gets {result} pieces.",
        a=FEW,
        b=(10, 20, 25, 50),
    ),
    story(
        "pour-out",
        "A jug holds {a} liters of <juice|milk|lemonade|water>. {name} pours {b} glasses of {c} milliliters each. "
        "How many milliliters remain?",
        "The jug holds [start = a * 1000] milliliters.",
        "{He} pours [poured = b * c] milliliters.",
        "Subtract: [start - poured].",
        "So {result} milliliters remain.",
        a=(2, 3),
        b=range(2, 8),
        c=(150, 200, 250),
    ),
    story(
        "weight-in-kilograms",
        "One bag of <rice|flour|sugar|coffee|lentils> weighs {a} grams. How many kilograms do {b} bags weigh?",
        "The bags weigh [grams = a * b] grams.",
        "A kilogram is 1000 grams, so divide: [grams / 1000].",
        "The bags weigh {result} kilograms.",
        a=(200, 250, 400, 500, 750),
        b=range(6, 20),
        notation=decimal,
    ),
    story(
        "temperature",
        "The temperature <outside|in a greenhouse|of some water> is {a} degrees Celsius. "
        "What is it in degrees Fahrenheit?",
        "Multiply by 9 and divide by 5: [scaled = a * 9 / 5].",
        "Then add 32: [scaled + 32].",
        "It is {result} degrees Fahrenheit.",
        a=range(5, 41),
        notation=decimal,
    ),
]
