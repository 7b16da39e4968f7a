"""TTT-Discover's blanks in the loop.

A step chooses states from the archive, samples a group of candidates from each, and scores them. The best join the
archive, and one update moves the model toward the best of each group.

It departs from the paper's code in three ways: forced tokens are masked from the whole loss, the loss is a mean over
tokens and not a sum, and the gradient's norm is clipped.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from statistics import fmean
from typing import Any

import numpy as np

from cgttrl.discover.advantages import adaptive_beta, entropic_advantages, expected_advantages
from cgttrl.discover.archive import Archive, Node
from cgttrl.discover.environment import Environment, Evaluation, group_rewards
from cgttrl.discover.settings import SearchSettings
from cgttrl.discover.shelf import Entry, Shelf
from cgttrl.discover.writer import Response, Writer
from cgttrl.loop import Lesson, Method, Step
from cgttrl.objective import Batch, Objective, Rollout, Tokens
from cgttrl.runtime import Completion, OnTokens, Optimizer, Prompt, Runtime, Sampling, derive_seed
from cgttrl.storage import digest

_Place = tuple[int, int]  # a group, and a sample in it


class TttDiscover(Method):
    def __init__(
        self, environment: Environment, settings: SearchSettings, writer: Writer, scorers: Executor, shelf: Shelf
    ) -> None:
        self.environment, self.settings = environment, settings
        self.writer, self.scorers, self.shelf = writer, scorers, shelf
        self.sampling = Sampling(
            group_size=settings.group_size,
            max_tokens=settings.max_tokens,
            temperature=settings.temperature,
            end_ids=frozenset(),  # they are the writer's to know
        )
        self.objective = Objective(temperature=settings.temperature, clipped=False, kl_shaping=settings.kl_weight)
        self.optimizer = Optimizer(learning_rate=settings.learning_rate, betas=(0.9, 0.95), weight_decay=0.0)

    def restore(self, history: Sequence[Step]) -> None:
        """Rebuild the archive from the steps' records, and remove what an abandoned step left on the shelf."""
        count = self.settings.groups
        if not history:
            for id in range(count):
                self.shelf.put(Entry(id, None, self.environment.start(self._seed(0, id) % 2**32)))
        initial = [self.shelf.get(id) for id in range(count)]
        limits = {"most_states": 2 * count, "most_children": count} if self.settings.reuse == "greedy" else {}
        self.archive = Archive([_node(entry) for entry in initial], **limits)
        for step in history:
            self._replay(step)
        self.shelf.keep_only(self.archive.kept)
        self.shelf.offer(self.shelf.get(next(iter(self.archive.kept))))  # a starting state, or a best that was lost

    def absorb(self, step: Step) -> None:
        """Take a step into the archive, once it is committed."""
        self.shelf.remove(self._replay(step))

    def prompts(self, history: Sequence[Step]) -> list[Prompt]:
        step, settings = len(history) + 1, self.settings
        if settings.reuse == "puct":  # each initial state heads a line of its own, so there are always enough
            ids = self.archive.by_puct(settings.groups)
        elif settings.reuse == "greedy":
            ids = self.archive.greedily(settings.groups, settings.epsilon, np.random.default_rng([settings.seed, step]))
        else:
            ids = [node.id for node in self.archive.initial]
        self.step, self._parents = step, [self.shelf.get(id) for id in ids]
        texts = [self.environment.prompt(parent.state) for parent in self._parents]
        return [self.writer.prompt(text, self._seed(step, group)) for group, text in enumerate(texts)]

    def sample(self, runtime: Runtime, prompts: Sequence[Prompt], on_tokens: OnTokens) -> list[list[Completion]]:
        """Score each response as soon as it is written, and store a new best as soon as it is scored."""
        self._responses: dict[_Place, Response] = {}
        self._evaluations: dict[_Place, Evaluation] = {}
        places: dict[Future[Evaluation], _Place] = {}
        scored: SimpleQueue[Future[Evaluation]] = SimpleQueue()
        samples = len(prompts) * self.settings.group_size

        def submit(group: int, index: int, response: Response) -> None:
            self._responses[group, index] = response
            future = self.scorers.submit(self.environment.evaluate, response.answer, self._parents[group].state)
            places[future] = group, index
            future.add_done_callback(scored.put)

        def collect(newest: Tokens = (), ended: int = 0, wait: float = 0) -> None:
            with suppress(Empty):
                while True:
                    future, wait = scored.get(timeout=wait), 0
                    self._evaluations[places[future]] = future.result()
                    if entry := self._entry(*places[future]):
                        self.shelf.offer(entry)
            written = min(len(self._responses) + ended, samples)
            on_tokens(newest, (written + len(self._evaluations)) // 2)  # a sample is half done when it is written

        self.writer.write(runtime, prompts, collect, submit)
        while len(self._evaluations) < samples:
            collect(wait=0.1)
        return [[self._responses[place] for place in self._places(group)] for group in range(len(prompts))]

    def teach(
        self, history: Sequence[Step], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson:
        keys = {node.key for node in self.archive.kept.values()}
        record, batches, betas = [], [], []
        for group, prompt in enumerate(prompts):
            evaluations = [self._evaluations[place] for place in self._places(group)]
            rewards = group_rewards(evaluations)
            record.append(self._row(group, evaluations) | {"children": self._shelve_children(group, keys)})
            if self.settings.training == "none" or len(set(rewards)) == 1:
                continue
            if self.settings.training == "expected":
                advantages = expected_advantages(rewards)
            else:
                betas.append(self.settings.beta or adaptive_beta(rewards))
                advantages = entropic_advantages(rewards, betas[-1])
            pairs = zip(map(self._responses.__getitem__, self._places(group)), advantages, strict=True)
            batches.append(Batch(prompt.tokens, [Rollout(r.tokens, a, r.logprobs, mask=r.mask) for r, a in pairs]))
        return Lesson(len(prompts), batches, self._diagnostics(betas), record, one_update=True)

    def _row(self, group: int, evaluations: Sequence[Evaluation]) -> dict[str, Any]:
        """What a step's record says of one group."""
        values = [e.state.value for e in evaluations if e.state and e.state.value is not None]
        errors = Counter(evaluation.error[-200:] for evaluation in evaluations if evaluation.state is None)
        return {
            "parent": self._parents[group].id,
            "best_child": max(values, default=None),
            "figures": [evaluation.state and evaluation.state.figure for evaluation in evaluations],
            "rewards": [evaluation.reward for evaluation in evaluations],
            "errors": dict(errors.most_common(3)),
        }

    def _shelve_children(self, group: int, keys: set[str]) -> list[dict[str, Any]]:
        """Only a group's best can stay in the archive, so the rest are never hashed or written."""
        places = [place for place in self._places(group) if self._evaluations[place].archivable]
        entries = [entry for place in places if (entry := self._entry(*place))]
        children: list[dict[str, Any]] = []
        for entry in sorted(entries, key=lambda entry: entry.state.value or 0.0, reverse=True):
            if len(children) < self.archive.most_children and (node := _node(entry)).key not in keys:
                keys.add(node.key)
                self.shelf.put(entry)
                children.append(vars(node))
        return children

    def _diagnostics(self, betas: Sequence[float]) -> dict[str, float]:
        rewards = [e.reward for _, e in sorted(self._evaluations.items()) if e.reward is not None]
        diagnostics = {
            "valid": len(rewards) / len(self._evaluations),
            "mean_reward": fmean(rewards) if rewards else None,
            "best": self.shelf.best_figure,
            "archive": len(self.archive.kept),
            "beta": float(np.median(betas)) if betas else None,
        }
        return {name: value for name, value in diagnostics.items() if value is not None}

    def _replay(self, step: Step) -> set[int]:
        for row in step.record:
            self.archive.visit(row["parent"], len(row["rewards"]), row["best_child"])
        return self.archive.admit(Node(**child) for row in step.record for child in row["children"])

    def _places(self, group: int) -> list[_Place]:
        return [(group, index) for index in range(self.settings.group_size)]

    def _entry(self, group: int, index: int) -> Entry | None:
        groups, state = self.settings.groups, self._evaluations[group, index].state
        id = groups + ((self.step - 1) * groups + group) * self.settings.group_size + index
        return Entry(id, self._parents[group].id, state) if state else None

    def _seed(self, step: int, group: int) -> int:
        return derive_seed(self.settings.seed, step, group)


def step_of(id: int, settings: SearchSettings) -> int:
    """That sampled this state; 0 for an initial one."""
    return (id - settings.groups) // (settings.groups * settings.group_size) + 1


def _node(entry: Entry) -> Node:
    return Node(entry.id, entry.parent, entry.state.value, entry.state.figure, digest(entry.state.solution)[:24])
