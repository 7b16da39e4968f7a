"""Preparing the work, and running each arm in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

from cgttrl.data import read_questions
from cgttrl.prompts import conversation
from cgttrl.retrieval import open_pool
from workload import EXAMPLES, Measurement, Work


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--questions", default="hf:openai/gsm8k", help="GSM8K's test set")
    parser.add_argument("--pool", default="hf:openai/gsm8k", help="GSM8K's training set")


def conversations_of(questions: str, pool: str, count: int) -> list[list[dict[str, str]]]:
    search = open_pool(pool).search
    return [
        conversation(question.text, [match.example for match in search(question.text, EXAMPLES)])
        for question in read_questions(questions)[:count]
    ]


def run_arm(script: str, work: Work, environment: dict[str, str]) -> Measurement | str:
    """Measure in a fresh process, or say why that failed."""
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "work.json"), Path(folder, "result.json")
        given.write_text(json.dumps(asdict(work)))
        command = [sys.executable, Path(__file__).with_name(script), given, result]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)
        if done.returncode:
            return "killed, probably for memory" if done.returncode < 0 else done.stderr.strip().splitlines()[-1]
        return Measurement(**json.loads(result.read_text()))


def run_cgttrl(work: Work, environment: dict[str, str]) -> Measurement | str:
    """A first process converts the model and compiles the kernels, so that the second is as users have it."""
    run_arm("arm_cgttrl.py", replace(work, conversations=[]), environment)
    return run_arm("arm_cgttrl.py", work, environment)
