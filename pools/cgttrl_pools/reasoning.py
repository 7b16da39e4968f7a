"""Counting by category, yes-or-no logic, ordering and sorting."""

from itertools import pairwise

from cgttrl_pools.templates import Draw, Example, templates
from cgttrl_pools.words import FRIENDS, OTHERS, listed, with_article, words

CATEGORIES = {
    "fruits": words("apple, banana, pear, orange, plum, lemon, apricot"),
    "vegetables": words("carrot, onion, turnip, leek, cabbage, parsnip"),
    "tools": words("hammer, saw, drill, screwdriver, chisel, shovel"),
    "musical instruments": words("flute, drum, violin, trumpet, guitar, oboe, harp"),
    "pieces of furniture": words("chair, table, bed, sofa, desk, armchair"),
}
NOUNS = [noun for nouns in CATEGORIES.values() for noun in nouns]
NUMBER_WORDS = {2: "two", 3: "three", 4: "four", 5: "five"}
COMPARISONS = [("taller", "tallest", "shortest"), ("older", "oldest", "youngest"), ("faster", "fastest", "slowest")]
MADE_UP_KINDS = words("blick, dorp, fep, glim, norb, plon, tav, wug, zib")


def count_category(draw: Draw) -> Example:
    wanted, unwanted = draw.some(list(CATEGORIES), 2)
    members = draw.some(CATEGORIES[wanted], draw.one((3, 4)))
    counts = {noun: draw.one(range(1, 6)) for noun in members + draw.some(CATEGORIES[unwanted], 2)}
    phrases = {
        noun: with_article(noun) if count == 1 else f"{NUMBER_WORDS[count]} {noun}s" for noun, count in counts.items()
    }
    name, total = draw.one(FRIENDS), sum(counts[noun] for noun in members)
    mixed = draw.some(list(counts), len(counts))
    members.sort(key=mixed.index)
    return Example(
        f"{name} has {listed(phrases[noun] for noun in mixed)}. How many {wanted} does {name} have?",
        [
            f"The {wanted} are {listed(phrases[noun] for noun in members)}.",
            f"Add them up: {' + '.join(str(counts[noun]) for noun in members)} = {total}.",
            f"{name} has {total} {wanted}.",
        ],
        str(total),
    )


def sort_words(draw: Draw) -> Example:
    nouns = draw.some(NOUNS, draw.one((3, 4, 5)))
    ordered = sorted(nouns)
    return Example(
        f"{draw.one(('Put these words in alphabetical order', 'Arrange these words from A to Z'))}: {' '.join(nouns)}",
        [
            f"The first letters, in alphabetical order, are {listed(noun[0] for noun in ordered)}.",
            "Words with the same first letter are ordered by their next letters.",
            f"The sorted list is {' '.join(ordered)}.",
        ],
        " ".join(ordered),
    )


def order_people(draw: Draw) -> Example:
    more, most, least = draw.one(COMPARISONS)
    ranked = draw.some(FRIENDS + OTHERS, draw.one((3, 4)))
    clues = [f"{high} is {more} than {low}." for high, low in pairwise(ranked)]
    asked, answer = draw.in_turn([(most, ranked[0]), (least, ranked[-1])])
    return Example(
        f"{' '.join(draw.some(clues, len(clues)))} Who is the {asked}?",
        [f"From {most} to {least}, the order is {', '.join(ranked)}.", f"The {asked} is {answer}."],
        answer,
    )


def syllogism(draw: Draw) -> Example:
    small, middle, large = draw.some(MADE_UP_KINDS, 3)
    name = draw.one(OTHERS)
    quantifier, verb, answer = draw.in_turn([("Every", "is", "yes"), ("No", "is not", "no")])
    rule = f"{quantifier} {middle} is a {large}"
    return Example(
        f"Every {small} is a {middle}. {rule}. {name} is a {small}. Is {name} a {large}?",
        [f"{name} is a {small}, so {name} is a {middle}.", f"{rule}.", f"So {answer}, {name} {verb} a {large}."],
        answer,
    )


def light_switch(draw: Draw) -> Example:
    states = draw.some(("on", "off"), 2)
    first, second = draw.one(range(2, 10)), draw.one(range(2, 10))
    odd = (first + second) % 2
    answer = "yes" if states[odd] == "on" else "no"
    return Example(
        f"A lamp is {states[0]}. {draw.one(FRIENDS)} flips its switch {first} times, "
        f"and then {draw.one(OTHERS)} flips it {second} times. Is the lamp on now?",
        [
            f"The switch is flipped {first} + {second} = {first + second} times.",
            "An odd number of flips changes the lamp." if odd else "An even number of flips leaves the lamp as it was.",
            f"So {answer}, the lamp is {states[odd]}.",
        ],
        answer,
    )


def enough_money(draw: Draw) -> Example:
    name, count, price = draw.one(FRIENDS), draw.one(range(3, 9)), draw.one(range(4, 13))
    sign, comparison, answer = draw.in_turn([(1, "less", "yes"), (-1, "more", "no")])
    cost = count * price
    budget = cost + sign * draw.one(range(1, 8))
    return Example(
        f"{name} has ${budget}. Is that enough for {count} {draw.one(('tickets', 'books', 'plants'))} at ${price} "
        "each?",
        [
            f"They cost {count} * {price} = {cost} dollars.",
            f"That is {comparison} than the ${budget} that {name} has.",
            f"So {answer}, it is {'enough' if sign > 0 else 'not enough'}.",
        ],
        answer,
    )


TEMPLATES = templates(count_category, sort_words, order_people, syllogism, light_switch, enough_money)
