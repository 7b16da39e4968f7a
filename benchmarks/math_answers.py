"""Score `grade` on Math-Verify's test cases, and list the disagreements.

python benchmarks/math_answers.py cases.jsonl    # rows of `gold`, `prediction` and `equal`
"""

import argparse
import json
from pathlib import Path

from cgttrl.answers import grade


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    cases = [json.loads(line) for line in parser.parse_args().path.read_text(encoding="utf-8").splitlines()]
    false_equal = false_different = 0
    for line, case in enumerate(cases, start=1):
        result = grade(case["prediction"], case["gold"])
        if result.correct != case["equal"]:
            false_equal += result.correct
            false_different += not result.correct
            verdict = "equal" if result.correct else "different"
            print(f"line {line}: we say {verdict}: gold {case['gold']!r}, read {result.extracted!r}")
    agreed = len(cases) - false_equal - false_different
    print(f"{agreed} of {len(cases)} agree; we alone say equal on {false_equal}, different on {false_different}")


if __name__ == "__main__":
    main()
