"""A benchmark's results in words and cells, for the terminal and the page alike."""

from statistics import fmean

from cgttrl.bench.arms import RUN
from cgttrl.bench.scores import Results, Score, Table
from cgttrl.paired import Difference


def title(table: Table) -> str:
    return f"{table.model} on {table.set}, {table.questions:,} {table.split} question{'s' * (table.questions != 1)}"


def finding(table: Table) -> str:
    """The plainest reading of a table: what the user's run, the default or else the last arm did for the base model."""
    arm = next(name for name in (RUN, "default", "curriculum", [*table.scores][-1]) if name in table.scores)
    base, gain = table.scores["base"].accuracy, table.gain(arm)
    if gain is None:
        return f"The base model gets {base:.0%} right."
    name = {RUN: "The run", "default": "Adapting"}.get(arm, f"The {arm} arm")
    return f"{name} gets {table.scores[arm].accuracy:.0%} right, and the base model {base:.0%}: {_reading(gain)}."


def _reading(gain: Difference) -> str:
    if gain.low > 0:
        return "a clear gain"
    return "a clear loss" if gain.high < 0 else "too close to call on this many questions"


def cells(table: Table) -> list[list[str]]:
    """The header, then a row an arm, without the columns that no arm fills."""
    rows = [_row(table, arm, score) for arm, score in table.scores.items()]
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if any(row.get(name) for row in rows)]
    if table.split == "unseen":  # there, an arm's answer is its greedy one
        names = [name for name in names if name != "Greedy %"]
    return [names, *([row.get(name, "") for name in names] for row in rows)]


def _row(table: Table, arm: str, score: Score) -> dict[str, str]:
    latent = table.latent_improvement(arm) if "curriculum" in arm else None
    row = {
        "Arm": arm,
        "Right %": _percent(score.accuracy),
        "Over base": str(table.gain(arm) or ""),
        "Over vote": str(table.gain(arm, "vote") or "") if arm != "base" else "",
        "Greedy %": _percent(fmean(score.greedy)) if score.greedy else "",
        "Latent": "" if latent is None else f"{100 * latent:+.1f}",
        "Formed %": _percent(score.well_formed),
        "Seconds": f"{score.cost.seconds:,.0f}",
        "Tokens": f"{score.cost.tokens:,.0f}" if score.cost.tokens else "",
        "GB": f"{score.peak_bytes / 1e9:.1f}" if score.peak_bytes else "",
    }
    if at := score.at_k:
        row |= {
            f"avg@{at.k}": _percent(at.average),
            f"pass@{at.k}": _percent(at.any_right),
            f"maj@{at.k}": _percent(at.majority),
        }
    return row


def _percent(share: float) -> str:
    return f"{100 * share:.1f}"


def as_text(results: Results) -> str:
    blocks = []
    for table in results.tables:
        rows = cells(table)
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([arm.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for arm, *rest in rows]
        blocks.append("\n".join([title(table), finding(table), "", *lines]))
    return "\n\n".join([*blocks, "Differences are in points, with paired 95% intervals."])
