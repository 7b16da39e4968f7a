"""A SIFT curriculum beside a uniform one and one that ends in TTRL, at equal samples, scored greedily as they train.

    python benchmarks/curriculum.py DATA_FOLDER OUT_FOLDER [--arms sift,uniform,sift-ttrl] [--tuning]

It resumes. One run of each arm serves both sets of targets, whose answers only score.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

import cgttrl
from cgttrl.bench.metrics import latent_improvement
from cgttrl.curriculum.preparing import mix
from cgttrl.data import Question, read_answer_key, read_questions
from cgttrl.paired import Difference
from cgttrl.prompts import Reply
from cgttrl.run_folder import RunFolder

SETTINGS = {"max_tokens": 160, "guard": False}
CHECKPOINTS = (6, 12, 18, 25)  # steps of 8 tasks, with 8 samples each
# The generators that SmolLM2-135M solves now and then. On the others, every arm would score nothing.
WITHIN_REACH = "calendar_arithmetic,chain_sum,fraction_simplification,letter_counting,number_format,products"
ARMS = {
    "uniform": {"selection": "uniform", "picks": 200},
    "sift": {"picks": 200},
    "sift-ttrl": {"picks": 96, "ttrl_after": 1},
}


def targets(data, tuning):
    """By set: questions with their answers. Those of reasoning-gym come after all that the corpus holds."""
    svamp = data / "svamp" / "SVAMP.json"
    stories = list(zip(read_questions(svamp), read_answer_key(svamp), strict=True))
    generated = mix(f"reasoning-gym:{WITHIN_REACH}:2600")
    fresh = [(Question(str(index), task.problem), task.answer) for index, task in enumerate(generated)]
    if tuning:
        return {"SVAMP": stories[400:440], "reasoning-gym": fresh[2400:2440]}
    return {"SVAMP": stories[:100], "reasoning-gym": fresh[2500:]}


def greedy_replies(run):
    rows = [row for row in RunFolder(run.folder).greedy_replies.read() if row["step"] == run.kept_step]
    return [Reply(**entry["replies"][0]) for row in rows for entry in row["record"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--arms", default=",".join(ARMS))
    parser.add_argument("--tuning", action="store_true", help="use other targets than those of the table")
    parser.add_argument("--settings", type=json.loads, default={}, help="JSON, for every arm")
    args = parser.parse_args()

    sets, model = targets(args.data, args.tuning), cgttrl.load(args.model)
    labelled = [(name, question, gold) for name, rows in sets.items() for question, gold in rows]
    asked = [Question(f"{name} {question.id}", question.text) for name, question, _ in labelled]
    corpus = [args.data / "gsm8k" / "train.jsonl", "reasoning-gym"]

    def marks(arm, step, **limits):
        """Whether each target's greedy reply is right, and whether it holds an answer."""
        path = args.out / f"{arm}-{step}.json"
        if not path.exists():
            settings = SETTINGS | ARMS.get(arm, {}) | args.settings
            replies = greedy_replies(model.curriculum(asked, corpus=corpus, out=args.out / arm, **limits, **settings))
            graded = zip(replies, labelled, strict=True)
            path.write_text(json.dumps([(r.is_right(q, gold), r.answer is not None) for r, (_, q, gold) in graded]))
        return json.loads(path.read_text())

    base = marks("base", 0, budget=0.001)  # no time for a step
    for arm in args.arms.split(","):
        for step in CHECKPOINTS[1:2] if args.tuning else CHECKPOINTS:
            now = marks(arm, step, steps=step)
            for name in [*sets, "all"]:
                rows = [index for index, row in enumerate(labelled) if name in (row[0], "all")]
                (before, formed), (after, _) = (zip(*(m[row] for row in rows), strict=True) for m in (base, now))
                latent = latent_improvement(fmean(after), fmean(before), fmean(formed))
                print(
                    f"{arm:<10} step {step:>2}  {name:<26} {100 * fmean(before):5.1f} -> {100 * fmean(after):5.1f}  "
                    f"{Difference.between(after, before)}  latent {100 * (latent or 0):+.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
