"""Chains of people, each of whom says that the one before tells the truth or lies."""

from dataclasses import dataclass
from itertools import pairwise

from cgttrl_pools.templates import Draw, Example, Template
from cgttrl_pools.words import FRIENDS, MEN, OTHERS, WOMEN

NAMES = [name for name in WOMEN + MEN + FRIENDS + OTHERS if len(name) <= 4]  # long names cost tokens on every line
PLAIN = ("lies", "tells the truth")


@dataclass(frozen=True)
class Chain:
    """One wording. Solutions use the plain one whatever the question's, so there is a single form to learn."""

    kinds: tuple[str, str]  # of a liar, then of a truthful person
    claim: str
    ask: str
    opening: str = ""

    def __call__(self, draw: Draw) -> Example:
        names = draw.some(NAMES, draw.one(range(3, 7)))
        # Drawing who is truthful, and deriving the claims, leaves no single claim that hints at the answer.
        truthful = {name: draw.one((False, True)) for name in names[:-1]} | {names[-1]: draw.in_turn((True, False))}
        sentences = [f"{self.opening}{names[0]} {self.kinds[truthful[names[0]]]}."]
        lines = [f"{names[0]} {PLAIN[truthful[names[0]]]}."]
        for previous, name in pairwise(names):
            claimed = truthful[name] == truthful[previous]
            sentences.append(self.claim.format(name, f"{previous} {self.kinds[claimed]}"))
            verdict = "true" if truthful[name] else "false"
            lines.append(f"{name} says {previous} {PLAIN[claimed]}: {verdict}, so {name} {PLAIN[truthful[name]]}.")
        return Example(
            " ".join([*sentences, self.ask.format(names[-1])]), lines, "Yes" if truthful[names[-1]] else "No"
        )


WORDINGS = [
    Chain(PLAIN, "{} says {}.", "Does {} tell the truth?"),
    Chain(PLAIN, "{} says that {}.", "Does {} tell the truth? Answer Yes or No.", "We know that "),
    Chain(("is lying", "is telling the truth"), "{} says {}.", "Is {} telling the truth?"),
    Chain(("is a liar", "is honest"), "{} claims that {}.", "Is {} honest?"),
    Chain(("always lies", "always tells the truth"), "According to {}, {}.", "Does {} tell the truth?"),
    Chain(("is lying", "is truthful"), '{} says, "{}."', "Is {} truthful?", "Each person here is truthful or lying. "),
]
TEMPLATES = [Template(f"liars-{number}", wording) for number, wording in enumerate(WORDINGS, start=1)]
