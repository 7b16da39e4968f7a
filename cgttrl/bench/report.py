"""A benchmark's results as one self-contained page."""

from statistics import fmean

from cgttrl.bench.arms import ARMS, RUN
from cgttrl.bench.scores import Results, Score, Table
from cgttrl.bench.wording import cells, finding, title
from cgttrl.report.charts import Axis
from cgttrl.report.page import render

_BANDS = ("Under 25%", "25 to 50%", "50 to 75%", "75% or more")  # of agreement, equally wide

_ARMS = {name: arm.description for name, arm in ARMS.items()} | {RUN: "your own run, with the adapter that it kept"}
_COLUMNS = {
    "Right %": "How often the arm's answer was right. A trained arm gives its run's answers on own questions, "
    "and one greedy response on unseen ones.",
    "Over base": "The gain over the base arm on the same questions, in points, with its paired 95% interval.",
    "Over vote": "The same, over the vote arm: what an arm adds to voting alone.",
    "Greedy %": "How often one greedy response was right, with no vote.",
    "Latent": "The least part of the greedy gain, in points, that is not owed to learning to finish with an answer.",
    "Formed %": "The share of responses that finished and held an answer.",
    "Seconds": "The time that the answers took. On own questions, that includes all of the adapting.",
    "Tokens": "The same work in tokens, weighted by what reading, sampling and training cost. "
    "It does not depend on the machine.",
    "GB": "The peak memory of the process.",
    "avg@k": "How often one sample is right.",
    "pass@k": "How often at least one of k samples is right.",
    "maj@k": "How often the vote of k samples is right.",
}


def render_results(results: Results) -> str:
    sections = [_section(table) for table in results.tables]
    headers = {name for table in results.tables for name in cells(table)[0]}
    shown = {f"{name.split('@')[0]}@k" if "@" in name else name for name in headers}
    ends = [100 * end for table in results.tables for arm in table.scores for end in _interval(table, arm)]
    return render(
        "bench.html",
        sections=sections,
        # One scale for every chart, so that they can be compared by eye.
        axis=Axis.covering("Gain over base, points", min([0, *ends]), max([0, *ends])),
        bands=_BANDS,
        arms={arm: _ARMS[arm] for table in results.tables for arm in table.scores},
        columns={name: meaning for name, meaning in _COLUMNS.items() if name in shown},
        conditions=results.conditions,
    )


def _section(table: Table) -> dict[str, object]:
    return {
        "title": title(table),
        "finding": finding(table),
        "cells": cells(table),
        "gains": {arm: gain for arm in table.scores if (gain := table.gain(arm))},
        "notes": {arm: score.note for arm, score in table.scores.items() if score.note},
        "bands": {arm: _by_agreement(score) for arm, score in table.scores.items() if score.agreements},
    }


def _interval(table: Table, arm: str) -> list[float]:
    """With its value, which on very few questions can lie outside it."""
    return [gain.low, gain.value, gain.high] if (gain := table.gain(arm)) else []


def _by_agreement(score: Score) -> list[tuple[float, int] | None]:
    """For each band, the share of its answers that are right, and their number. None for an empty band."""
    bands: list[list[bool]] = [[] for _ in _BANDS]
    for agreement, right in zip(score.agreements or (), score.right, strict=True):
        bands[min(int(agreement * len(bands)), len(bands) - 1)].append(right)
    return [(fmean(band), len(band)) if band else None for band in bands]
