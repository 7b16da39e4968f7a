"""Compare embeddings by the share of SIFT's picks that come from the targets' own family of tasks, and by cost.

python benchmarks/embeddings.py DATA    # a folder with gsm8k/, svamp/, mbpp/, humaneval/ and bbh/, as upstream has them
"""

import argparse
import os
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import cgttrl
from cgttrl.curriculum.corpus import Corpus, CorpusSource, gym, open_corpus
from cgttrl.curriculum.embedding import OwnModel
from cgttrl.curriculum.selection import Selector
from cgttrl.curriculum.task import Task
from cgttrl.data import Question, read_questions

FAMILY_SIZE, OTHER_SIZE, TARGETS, PICKS = 30, 15, 10, 20
EMBEDDINGS = ["tfidf", "sentence-transformers/all-MiniLM-L6-v2", "model"]
GYM_FAMILIES = {"counting": "leg_counting", "sorting": "word_sorting", "dates": "calendar_arithmetic"}


def some(source: CorpusSource, family: str, count: int = FAMILY_SIZE) -> list[Task]:
    return [replace(task, dataset=family) for task in islice(open_corpus([source]), count)]


def mixed_corpus(data: Path) -> Corpus:
    booleans = [task for task in open_corpus(["logic"]) if task.answer in ("True", "False")]
    others = [name for name in gym.GENERATORS if name not in GYM_FAMILIES.values()]
    return open_corpus(
        [
            some(data / "gsm8k/train.jsonl", "word problems"),
            some(data / "mbpp/sanitized-mbpp.json", "code"),
            some(booleans, "booleans"),
            *(some(f"reasoning-gym:{name}:{FAMILY_SIZE}", family) for family, name in GYM_FAMILIES.items()),
            f"reasoning-gym:{','.join(others)}:{OTHER_SIZE * len(others)}",
        ]
    )


def target_sets(data: Path) -> dict[str, list[Question]]:
    """None is from a source of the corpus."""
    bbh = {"booleans": "boolean_expressions", "counting": "object_counting", "sorting": "word_sorting"}
    return {
        "word problems": read_questions(data / "svamp/SVAMP.json")[400:],
        "code": read_questions(data / "humaneval/HumanEval.jsonl.gz"),
        **{family: read_questions(data / f"bbh/bbh/{name}.json") for family, name in bbh.items()},
        "dates": read_questions(data / "bbh/bbh/date_understanding.json"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embeddings", nargs="+", default=EMBEDDINGS)
    options = parser.parse_args()
    model = cgttrl.load(options.model)
    own = OwnModel(model.files, lambda: model.runtime)
    with TemporaryDirectory() as home:
        os.environ["CGTTRL_HOME"] = home
        corpus, sets = mixed_corpus(options.data), target_sets(options.data)
        print(f"{len(corpus)} tasks; a uniform pick is of the family {FAMILY_SIZE / len(corpus):.0%} of the time")
        for embedding in options.embeddings:
            for tasks in open_corpus([[corpus[0]]]), corpus:  # the first pays for imports and loading
                started = time.process_time()
                Selector(tasks, [Question("", "?")], embedding=embedding, embed_with_model=own).closest_targets([0])
            print(f"{embedding}: {(time.process_time() - started) / len(corpus) * 1000:.2f} CPU ms a task")
            shares = {}
            for family, questions in sets.items():
                kind = "code" if family == "code" else "math"
                selector = Selector(
                    corpus, questions[:TARGETS], embedding=embedding, embed_with_model=own, target_kind=kind
                )
                picked = [corpus[index].dataset for index in selector.pick(PICKS)]
                shares[family] = picked.count(family) / PICKS
            shares["mean"] = fmean(shares.values())
            print("   " + ", ".join(f"{family} {share:.0%}" for family, share in shares.items()), flush=True)


if __name__ == "__main__":
    main()
