"""One model's part in a benchmark: adapt it for each arm that trains, and score each arm on each set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from cgttrl.adapter import Adapter
from cgttrl.answering import greedy_replies
from cgttrl.bench.arms import ARMS, RUN
from cgttrl.bench.folder import BenchFolder
from cgttrl.bench.sampler import MemoryGauge, Sampler
from cgttrl.bench.scores import Score, Table
from cgttrl.bench.scoring import Delivery, score_delivery, score_greedy, score_vote
from cgttrl.bench.sets import QuestionSet, Split
from cgttrl.budget import UNLIMITED, Cost
from cgttrl.curriculum.corpus import Corpus
from cgttrl.curriculum.settings import CurriculumSettings
from cgttrl.data import Question
from cgttrl.model import Model
from cgttrl.prompts import Prompter
from cgttrl.results import Answer, Progress
from cgttrl.retrieval import load_pool
from cgttrl.run_folder import RunFolder
from cgttrl.settings import MOST_EPOCHS, Settings

OnProgress = Callable[[str, float], None]  # what is being done, and the share of it that is finished
Part = tuple[Split, QuestionSet]

_TRAINING_SHARE = 0.92  # of the budget; the last check and the answers come on top, and an arm must pay for them


@dataclass(frozen=True, kw_only=True)
class Trial:
    model: Model
    hardware: Sequence[str]  # as it was asked for
    folder: BenchFolder
    settings: Mapping[str, Any]  # that the user chose for every arm
    corpus: Corpus | None = None
    budget: Cost
    epochs: int | None
    samples: int
    run: RunFolder | None
    on_progress: OnProgress

    def settings_of(self, arm: str) -> Settings:
        """The arms that do not train take CG-TTRL's settings, since they are parts of it."""
        own = ARMS[arm].training
        if own is None:
            own = {"recipe": "cg-ttrl", "train": None} | ({} if ARMS[arm].examples else {"examples": 0})
        kind = CurriculumSettings if ARMS[arm].curriculum else Settings
        others = CurriculumSettings.__dataclass_fields__.keys() - kind.__dataclass_fields__.keys()
        shared = {name: value for name, value in self.settings.items() if name not in others}
        return kind.choose(self.model.prompter.chat.default_max_tokens, **{**shared, **own})

    def tables(self, arms: Sequence[str], own: Sequence[Question], sets: Sequence[QuestionSet]) -> list[Table]:
        texts = {question.text for question in own}
        parts = [part for questions in sets for part in questions.split(texts).items()]
        scores = {arm: self._scores(arm, own, parts) for arm in arms}
        return [
            Table(self.model.files.name, questions.name, split, {arm: scores[arm][index] for arm in arms})
            for index, (split, questions) in enumerate(parts)
        ]

    def _scores(self, arm: str, own: Sequence[Question], parts: Sequence[Part]) -> list[Score]:
        if arm == RUN and self.run:
            return self._score_run(arm, self.run, parts)
        if ARMS[arm].training is not None:
            return self._score_run(arm, self._adapt(arm, own), parts)
        prompter, scores = replace(self.model.prompter, settings=self.settings_of(arm)), []
        for split, questions in parts:
            sampler = self._sampler(arm, (split, questions), prompter, None)
            if ARMS[arm].votes:  # as long on each question as the trained arms had
                budget = self.budget * (len(questions.questions) / len(own)) if split == "own" else UNLIMITED
                scores.append(score_vote(sampler, questions, budget))
            else:
                scores.append(score_greedy(sampler, questions, self.samples))
        return scores

    def _adapt(self, arm: str, own: Sequence[Question]) -> RunFolder:
        settings, epochs, gauge = self.settings_of(arm), self.epochs, MemoryGauge()
        if epochs is None and not settings.distil and self.budget != UNLIMITED:
            epochs = MOST_EPOCHS  # the papers train for many
        pool, limits = self.model.prompter.pool.fingerprint, [str(self.budget), epochs]
        train: Callable[..., object] = self.model.adapt
        if self.corpus and ARMS[arm].curriculum:
            train = partial(self.model.curriculum, corpus=self.corpus)
            pool += self.corpus.fingerprint_for(settings)
        path = self.folder.run(arm, [self._conditions, pool, list(map(asdict, own)), asdict(settings), limits])

        def on_progress(progress: Progress) -> None:
            gauge.read()
            self.on_progress(f"{arm}: {progress.stage}", progress.share)

        budget = self.budget * _TRAINING_SHARE
        train(own, out=path, epochs=epochs, budget=budget, on_progress=on_progress, **asdict(settings))
        self.folder.put({path.name: max(gauge.peak_bytes, self.folder.get(path.name) or 0)})
        return RunFolder(path)

    def _score_run(self, arm: str, run: RunFolder, parts: Sequence[Part]) -> list[Score]:
        outcome, adapter = run.manifest()["outcome"], Adapter.load(run.adapter)
        answers = {row["question"]: Answer(**row) for row in run.answers.read()}
        cost = Cost(**outcome.get("cost", {"seconds": outcome.get("seconds", 0)}))
        replies = [] if arm == RUN else greedy_replies(run.greedy_replies, outcome["kept_step"])
        greedy = {question.text: reply for question, reply in zip(run.questions(), replies, strict=False)}
        delivery = Delivery(answers, greedy, cost, self.folder.get(run.path.name) or 0)
        settings = replace(run.settings(), max_tokens=self.settings_of("base").max_tokens)
        prompter = Prompter(self.model.prompter.chat, load_pool(run.pool), settings).after_training()
        scores = []
        for split, questions in parts:
            sampler = self._sampler(arm, (split, questions), prompter, None if adapter.is_idle() else adapter)
            score = partial(score_delivery, delivery=delivery) if split == "own" else score_greedy
            scores.append(replace(score(sampler, questions, self.samples), note=outcome.get("verdict", "")))
        return scores

    def _sampler(self, arm: str, part: Part, prompter: Prompter, adapter: Adapter | None) -> Sampler:
        on_share = partial(self.on_progress, f"{arm}: answering {part[1].name}, {part[0]}")
        return Sampler(self.model, self._conditions, self.folder, prompter, adapter, on_share)

    @property
    def _conditions(self) -> list[Any]:
        return [self.model.files.name, self.model.files.revision, self.model.runtime_name, self.hardware]
