"""Questions with four lettered options."""

from cgttrl_pools.stories import story
from cgttrl_pools.templates import Draw, Example, Template
from cgttrl_pools.words import DOZENS, FEW, HUNDREDS, SOME

LETTERS = "ABCD"


def with_options(template: Template) -> Template:
    """Offer a story's whole-number answer among its neighbors."""

    def write(draw: Draw) -> Example:
        example = template.write(draw)
        right = int(example.answer)
        gap = draw.one([gap for gap in (1, 2, 5, 10) if gap == 1 or 6 * gap <= right])
        # An evenly spaced run, placed at random, so that the size of an option does not give it away.
        lowest = right - gap * draw.one(range(min(len(LETTERS), right)))
        wrong = [value for value in range(lowest, lowest + gap * len(LETTERS), gap) if value != right]
        values, letter = draw.some(wrong, len(wrong)), draw.in_turn(LETTERS)
        values.insert(LETTERS.index(letter), right)
        options = "".join(f"\n({label}) {value}" for label, value in zip(LETTERS, values, strict=True))
        return Example(
            f"{example.question}\nOptions:{options}", [*example.lines, f"That matches option ({letter})."], letter
        )

    return Template(template.name, write)


STORIES = [
    story(
        "choose-expression",
        "<What is the value of|Which number equals> {a} + {b} * {c}?",
        "Multiply first: [product = b * c].",
        "Then add: [a + product].",
        a=DOZENS,
        b=FEW,
        c=FEW,
    ),
    story(
        "choose-next-term",
        "Which number comes next in the <sequence|pattern> {a}, {b}, {c}, {d}?",
        "Each term grows by [step = b - a].",
        "The next term is [d + step].",
        a=SOME,
        gap=SOME,
        b="a + gap",
        c="b + gap",
        d="c + gap",
    ),
    story(
        "choose-geometric-term",
        "Each term of a sequence is the one before it times a fixed number. It begins {a}, {b}, {c}. "
        "What is the fourth term?",
        "The fixed number is [factor = b / a].",
        "The fourth term is [c * factor].",
        a=FEW,
        ratio=range(2, 6),
        b="a * ratio",
        c="b * ratio",
    ),
    story(
        "choose-empty-seats",
        "A theater has {total} seats. For a {event}, {a} are taken by adults and {b} by children. "
        "How many seats are empty?",
        "The seats taken are [taken = a + b].",
        "The empty seats are [total - taken].",
        total=range(300, 601, 50),
        a=range(100, 200),
        b=DOZENS,
    ),
    story(
        "choose-outfits",
        "{name} owns {a} shirts, {b} pairs of pants and {c} hats. How many outfits with one of each can {he} make?",
        "Shirts and pants give [pairs = a * b] combinations.",
        "With the hats there are [pairs * c].",
        a=range(3, 9),
        b=range(2, 6),
        c=range(2, 5),
    ),
    story(
        "choose-handshakes",
        "Each of {a} {people} shakes hands once with each of the others. How many handshakes take place?",
        "Each person meets [others = a - 1] others.",
        "Every handshake involves two people, so halve the product: [a * others / 2].",
        a=range(4, 16),
    ),
    story(
        "choose-markup",
        "A trader buys a <bicycle|sofa|camera|guitar> for ${a} and sells it at a profit of {p}%. "
        "What is the selling price in dollars?",
        "The profit is [profit = a * p / 100] dollars.",
        "The selling price is [a + profit].",
        a=range(100, 801, 20),
        p=(10, 15, 20, 25, 30),
    ),
    story(
        "choose-bridge",
        "A train {a} meters long moves at {b} meters per second. "
        "How many seconds does it need to fully cross a bridge {c} meters long?",
        "It must cover its own length and the bridge: [length = a + c] meters.",
        "Divide by the speed: [length / b].",
        a=range(100, 251, 10),
        b=(10, 15, 20, 25),
        seconds=range(26, 50),
        c="b * seconds - a",
    ),
    story(
        "choose-neither",
        "In a group of {total} {people}, {a} like <tea|chess|tennis>, "
        "{b} like <coffee|painting|hiking> and {c} like both. How many like neither?",
        "The number who like at least one is [either = a + b - c].",
        "The rest like neither: [total - either].",
        a=range(12, 25),
        b=range(12, 25),
        c=FEW,
        total=range(48, 70),
    ),
    story(
        "choose-remainder",
        "What is the remainder when {a} is divided by {b}?",
        "Divide: [times = a // b].",
        "Check what is left: [a - times * b].",
        a=HUNDREDS,
        b=range(6, 14),
    ),
]
TEMPLATES = [with_options(template) for template in STORIES]
