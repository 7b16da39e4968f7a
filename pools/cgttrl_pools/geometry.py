"""Areas, perimeters, volumes and angles."""

from cgttrl_pools.arithmetic import decimal
from cgttrl_pools.stories import story
from cgttrl_pools.words import DOZENS, FEW, SOME, words

LENGTHS = words("meters, feet, yards")

TEMPLATES = [
    story(
        "rectangle-area",
        "A rectangular <garden|room|patio|stage> is {a} {units} long and {b} {units} wide. What is its area?",
        "Area is length times width: [a * b].",
        "The area is {result} square {units}.",
        a=range(10, 25),
        b=range(3, 10),
        units=LENGTHS,
    ),
    story(
        "rectangle-perimeter",
        "{name} puts a fence around a rectangular <field|yard|playground> that measures {a} by {b} {units}. "
        "How long is the fence?",
        "One length and one width make [half = a + b] {units}.",
        "The perimeter is twice that: [2 * half].",
        "The fence is {result} {units} long.",
        a=DOZENS,
        b=range(8, 20),
        units=LENGTHS,
    ),
    story(
        "square-from-perimeter",
        "A square <tile|photo|mirror|napkin> has a perimeter of {total} cm. What is its area?",
        "One side is [side = total / 4] cm.",
        "The area is [side * side].",
        "Its area is {result} square cm.",
        a=range(6, 26),
        total="4 * a",
    ),
    story(
        "triangle-area",
        "A triangular <flag|sign|piece of paper> has a base of {a} inches and a height of {b} inches. "
        "<Find its area.|What is its area?>",
        "The area is half of base times height: [a * b / 2].",
        "The area is {result} square inches.",
        a=SOME,
        b=SOME,
        notation=decimal,
    ),
    story(
        "third-angle",
        "Two angles of a triangle <measure|are> {a} and {b} degrees. How large is the third angle?",
        "The two known angles add up to [known = a + b] degrees.",
        "All three make 180 degrees, so subtract: [180 - known].",
        "The third angle is {result} degrees.",
        a=DOZENS,
        b=range(20, 80),
    ),
    story(
        "box-volume",
        "A <crate|fish tank|drawer|chest> is {a} cm long, {b} cm wide and {c} cm high. What is its volume?",
        "The base has an area of [base = a * b] square cm.",
        "Multiply by the height: [base * c].",
        "The volume is {result} cubic cm.",
        a=range(40, 81, 10),
        b=range(20, 36, 5),
        c=range(10, 31, 5),
    ),
    story(
        "circumference",
        "A circular <pond|flower bed|platform> has a radius of {a} {units}. "
        "Using {pi} for pi, what is its circumference?",
        "The diameter is [diameter = 2 * a] {units}.",
        "Multiply by pi: [diameter * pi].",
        "The circumference is {result} {units}.",
        a=range(2, 13),
        pi="314 / 100",
        units=LENGTHS,
        notation=decimal,
    ),
    story(
        "width-from-area",
        "A rectangle has an area of {total} square {units} and a length of {a} {units}. How wide is it?",
        "Width is area divided by length: [total / a].",
        "The rectangle is {result} {units} wide.",
        a=range(10, 21),
        b=FEW,
        total="a * b",
        units=LENGTHS,
    ),
]
