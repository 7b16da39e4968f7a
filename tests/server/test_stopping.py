"""SIGTERM ends the server, wherever it lands."""

import subprocess
import sys

IN_A_FINALISER = """
import signal
from cgttrl import cli
from cgttrl.server.scheduler import Scheduler

class Unlucky:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def run(*arguments, run=Scheduler.run):
    Unlucky()
    run(*arguments)

Scheduler.run = run
cli.main()
"""


def test_a_finaliser_cannot_swallow_the_signal(tiny_model):
    command = [sys.executable, "-c", IN_A_FINALISER, "serve", "--model", tiny_model(), "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    assert result.returncode == 0 and "Exception ignored" in result.stderr
