"""A SIFT curriculum beside a uniform one, and beside one that ends in TTRL, at equal samples.

    python benchmarks/curriculum.py DATA_FOLDER OUT_FOLDER [uniform] [SVAMP] [reasoning-gym]

Each set of targets has its own SIFT curriculum, and one uniform curriculum serves both. The three parts may run in
separate processes, and each resumes. The targets' answers only score.
"""

import argparse
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import cgttrl
from cgttrl.answering import greedy_replies
from cgttrl.bench.metrics import latent_improvement
from cgttrl.curriculum.preparing import mix
from cgttrl.data import Question, read_answer_key, read_questions
from cgttrl.paired import Difference
from cgttrl.run_folder import RunFolder

SETTINGS = {"votes": 8, "train": 4, "max_tokens": 160, "learning_rate": 3e-4, "guard": False}
CHECKPOINTS = (6, 12, 18, 25)  # steps of 8 tasks
HANDOVER = 12  # to TTRL, whose one epoch over 100 targets takes the other 13 steps
# The generators on which SmolLM2-135M scored at all in a small trial.
WITHIN_REACH = "calendar_arithmetic,chain_sum,fraction_simplification,letter_counting,number_format,products"


def target_sets(data):
    """Questions with their answers. Those of reasoning-gym come after all that the corpus holds."""
    svamp = data / "svamp" / "SVAMP.json"
    generated = enumerate(mix(f"reasoning-gym:{WITHIN_REACH}:3100"))
    return {
        "SVAMP": list(zip(read_questions(svamp), read_answer_key(svamp), strict=True))[:100],
        "reasoning-gym": [(Question(str(index), task.problem), task.answer) for index, task in generated][3000:],
    }


def gsm8k(data, two_step):
    """A solution has a line for each step, and one for its answer."""
    path = data / "gsm8k" / "train.jsonl"
    if not two_step:
        return path
    rows = map(json.loads, path.read_bytes().splitlines())
    return [row for row in rows if len(row["answer"].splitlines()) <= 3]


@dataclass(frozen=True)
class Experiment:
    model: cgttrl.Model
    corpus: list
    out: Path

    def train(self, name, targets, **options):
        asked = [question for question, _ in targets]
        return self.model.curriculum(asked, corpus=self.corpus, out=self.out / name, **SETTINGS, **options)

    def vote(self, name, targets, start):
        asked = [question for question, _ in targets]
        return self.model.adapt(asked, start_from=start, out=self.out / name, recipe="ttrl", epochs=1, **SETTINGS)

    def marks(self, name, targets, make_run):
        """By id: whether a target's greedy reply is right, and whether it holds an answer."""
        path = self.out / f"{name}.json"
        if not path.exists():
            run = make_run()
            graded = zip(greedy_replies(RunFolder(run.folder).greedy_replies, run.kept_step), targets, strict=True)
            path.write_text(json.dumps({q.id: (r.is_right(q, gold), bool(r.answer)) for r, (q, gold) in graded}))
        return json.loads(path.read_text())

    def arms(self, part, targets):
        """The name, step and marks of each checkpoint."""
        arm, halfway = "uniform" if part == "uniform" else "sift", self.out / f"{part}-halfway"
        for step in CHECKPOINTS:
            run = lambda: self.train(part, targets, selection=arm, steps=step)  # noqa: B023, E731
            yield arm, step, self.marks(f"{part}-{step}", targets, run)
            if arm == "sift" and step == HANDOVER and not halfway.exists():
                shutil.copytree(self.out / part, halfway)
        if arm == "sift":
            name = f"{part}-ttrl"
            yield "sift, ttrl", CHECKPOINTS[-1], self.marks(name, targets, lambda: self.vote(name, targets, halfway))

    def base(self, name, targets):
        return self.marks(f"{name}-base", targets, lambda: self.train(f"{name}-base", targets, budget=0.001))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", default=["uniform", "SVAMP", "reasoning-gym"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--two-step", action="store_true", help="of GSM8K, keep only the tasks that take two steps")
    args = parser.parse_args()

    sets = target_sets(args.data)
    experiment = Experiment(cgttrl.load(args.model), [gsm8k(args.data, args.two_step), "reasoning-gym"], args.out)
    for part in args.parts:
        served = sets if part == "uniform" else {part: sets[part]}
        for arm, step, marks in experiment.arms(part, [row for targets in served.values() for row in targets]):
            for name, targets in served.items():
                base = experiment.base(name, targets)
                before, formed = zip(*base.values(), strict=True)
                after = [marks[question][0] for question in base]
                latent = latent_improvement(fmean(after), fmean(before), fmean(formed))
                print(
                    f"{name:<14} {arm:<10} step {step:>2}  {100 * fmean(before):3.0f} -> {100 * fmean(after):3.0f}  "
                    f"{Difference.between(after, before)}  latent {100 * latent:+.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
