"""Self-contained pages: a run's, and the frame and charts that a benchmark's shares with it."""

from cgttrl.report.run import render_run

__all__ = ["render_run"]
