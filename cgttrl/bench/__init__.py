"""Measuring what adapting is worth: several ways to answer the same labelled questions, compared pair by pair."""

from cgttrl.bench.arms import ARMS
from cgttrl.bench.benchmark import bench
from cgttrl.bench.scores import Results, Score, Table

__all__ = ["ARMS", "Results", "Score", "Table", "bench"]
