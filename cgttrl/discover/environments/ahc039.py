"""A heuristic contest in C++, by the rules of AtCoder's AHC039, on cases that are generated here."""

from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import fmean

import numpy as np

from cgttrl import sandbox
from cgttrl.discover.environments._pictures import BLUE, ORANGE, framed
from cgttrl.discover.environments._polygon import LONGEST_OUTLINE, MOST_VERTICES, SIDE, holds, read_polygon
from cgttrl.discover.environments._running import succeeded
from cgttrl.errors import InputError

FISH = 5000  # of each kind
_COMPILING = sandbox.Limits(seconds=120, memory_bytes=2 << 30, output_bytes=16 << 20)


@dataclass(frozen=True)
class Contest:
    cases: int
    case_seconds: float = 2

    form = "source"
    parallel = 1  # programs search until their time is up, so a busy machine lowers their score

    @property
    def description(self) -> str:
        return f"""\
Write a C++20 program that draws a net around many mackerel and few sardines, in {self.case_seconds:g} seconds.
Standard input holds N = {FISH}, then N lines "x y" for the mackerel, then N for the sardines. The points are \
distinct, with whole coordinates from 0 to {SIDE}. Each kind comes in 10 to 25 normal clusters of random weights, with \
centres from 20000 to 80000 and deviations from 1000 to 5000.
Print a polygon: m, from 4 to {MOST_VERTICES}, then m lines "x y" of whole numbers from 0 to {SIDE}. Its edges must be \
parallel to the axes, and at most {LONGEST_OUTLINE} long in all. An edge may meet only its neighbours, at its ends.
A case scores max(0, mackerel - sardines + 1), counting the fish inside the polygon or on it. The score is the mean \
of {self.cases} cases. A program that breaks a rule or is late on any case has no score."""

    def check(self) -> None:
        if sandbox.run(["g++", "-std=gnu++20", "-fsyntax-only", "-xc++", "-"], limits=_COMPILING).status != "ok":
            raise InputError("ahc039 needs g++ 10 or later in /usr/bin. Install it: apt install g++")

    def score(self, code: str) -> float:
        program = _compile(code)
        caught = (holds(self._net(program, case), shoals(case)) for case in range(self.cases))
        return fmean(max(0, int(inside[:FISH].sum() - inside[FISH:].sum()) + 1) for inside in caught)

    def reward(self, mean: float) -> float:
        return mean / 1500

    def picture(self, code: str) -> str:
        return _first_case(self, code)

    def _net(self, program: bytes, case: int) -> np.ndarray:
        stdin = f"{FISH}\n" + "".join(f"{x} {y}\n" for x, y in shoals(case).tolist())
        limits = sandbox.Limits(seconds=self.case_seconds, output_bytes=16 << 20)
        outcome = sandbox.run(["./main"], files={"main": program}, stdin=stdin.encode(), limits=limits)
        try:
            return read_polygon(succeeded(outcome).stdout)
        except ValueError as error:
            raise ValueError(f"case {case}: {error}") from None


def build(cases: int = 10) -> Contest:
    if not isinstance(cases, int) or not 1 <= cases <= 1000:
        raise InputError(f"cases is {cases!r}; it must be a whole number from 1 to 1000.")
    return Contest(cases)


@cache
def shoals(case: int) -> np.ndarray:
    """(2 * FISH, 2): the mackerel, then the sardines."""
    random = np.random.default_rng(case)
    fish: dict[tuple[int, int], None] = {}
    for total in (FISH, 2 * FISH):
        count = random.integers(10, 26)
        weights, centres = random.random(count), random.integers(20_000, 80_001, (count, 2))
        deviations = random.integers(1000, 5001, (count, 1))
        while missing := total - len(fish):
            clusters = random.choice(count, missing, p=weights / weights.sum())
            points = random.normal(centres[clusters], deviations[clusters]).round().astype(int)
            fish |= {(x, y): None for x, y in points.tolist() if 0 <= x <= SIDE and 0 <= y <= SIDE}
    return np.array(list(fish))


def _compile(code: str) -> bytes:
    command = ["g++", "-std=gnu++20", "-O2", "-w", "-o", "main", "main.cpp"]
    outcome = sandbox.run(command, files={"main.cpp": code.encode()}, collect=["main"], limits=_COMPILING)
    return succeeded(outcome, "the compiler").files["main"]


@lru_cache(maxsize=1)  # it runs the program again, and a report asks for the best one at every step
def _first_case(contest: Contest, code: str) -> str:
    def placed(points: np.ndarray) -> list[str]:
        return [f"{400 * x / SIDE:.1f},{400 - 400 * y / SIDE:.1f}" for x, y in points.tolist()]

    dots = "".join(
        f'<path d="M{"h0M".join(placed(kind[::4]))}h0" stroke="{colour}" stroke-width="1.5" stroke-linecap="round"/>'
        for kind, colour in zip(np.split(shoals(0), 2), (BLUE, ORANGE), strict=True)
    )
    net = " ".join(placed(contest._net(_compile(code), 0)))
    return framed(f'<polygon points="{net}" fill="gray" fill-opacity=".2" stroke="gray"/>{dots}')
