"""Steps and turns on a grid, which may or may not lead back to the start."""

from dataclasses import dataclass

from cgttrl_pools.templates import Draw, Example, Template, Unsuitable

# Each is indexed by quarter turns clockwise.
COMPASS = ("north", "east", "south", "west")
SIDES = ("forward", "right", "backward", "left")
TURNS = ("", "right", "around", "left")
COUNTS = range(1, 10)

Leg = tuple[int, int]  # a direction and a number of steps


def _ends(legs: list[Leg]) -> list[tuple[int, int]]:
    """The point reached by each leg."""
    points, x, y = [], 0, 0
    for direction, count in legs:
        x, y = x + count * (0, 1, 0, -1)[direction], y + count * (1, 0, -1, 0)[direction]
        points.append((x, y))
    return points


def _legs(draw: Draw, *, closed: bool) -> list[Leg]:
    """An open walk is a closed one with one leg changed, so that the two look alike."""
    legs = [(draw.one(range(4)), draw.one(COUNTS)) for _ in range(draw.one((1, 2, 2, 3, 3)))]
    x, y = _ends(legs)[-1]
    legs += [leg for leg in ((3 if x > 0 else 1, abs(x)), (2 if y > 0 else 0, abs(y))) if leg[1]]
    if any(count not in COUNTS for _, count in legs):
        raise Unsuitable
    legs = draw.some(legs, len(legs))
    if not closed:
        direction, count = legs[0]
        turned = ((direction + draw.one((1, 2, 3))) % 4, count)
        legs[0] = draw.one((turned, (direction, draw.one([other for other in COUNTS if other != count]))))
    return draw.some(legs, len(legs))


@dataclass(frozen=True)
class Walk:
    """One wording. Without a `turn`, the walker steps sideways and backward instead."""

    frame: str
    step: str
    turn: str = ""

    def __call__(self, draw: Draw) -> Example:
        closed = draw.in_turn((True, False))
        legs = _legs(draw, closed=closed)
        points = _ends(legs)
        orders, lines, facing = [], ["Start at (0, 0), facing north." if self.turn else "Start at (0, 0)."], 0
        for (direction, count), point in zip(legs, points, strict=True):
            if self.turn and direction != facing:
                way, facing = TURNS[(direction - facing) % 4], direction
                orders.append(self.turn.format(way))
                lines.append(f"Turn {way}: {COMPASS[facing]}.")
            steps = f"{count} step{'s' * (count > 1)}"
            orders.append(self.step.format(steps, SIDES[direction]))
            lines.append(f"{steps} {(COMPASS if self.turn else SIDES)[direction]}: {point}.")
        if len(orders) > 7:  # keeps the solution within a small token budget
            raise Unsuitable
        lines.append("That is the start." if closed else "That is not the start.")
        return Example(self.frame.format(" ".join(orders)), lines, "Yes" if closed else "No")


WORDINGS = [
    Walk("{} Do you end at the start?", "Take {}.", "Turn {}."),
    Walk("Follow these directions. {} Are you back where you began? Answer Yes or No.", "Walk {}.", "Turn {}."),
    Walk("Does a robot with these orders return to its starting point? {}", "Move {} ahead.", "Turn {}."),
    Walk("You stand by a flag. {} Do you finish at the flag?", "You go {}.", "You turn {}."),
    Walk("Keep facing the same way. {} Do you end at the start?", "Take {} {}."),
    Walk("You never turn. Will these moves bring you back to your starting point? {}", "Go {} {}."),
]
TEMPLATES = [Template(f"walks-{number}", wording) for number, wording in enumerate(WORDINGS, start=1)]
