"""TTC-RL: GRPO on the syllabus's tasks, rewarded by their verifiers. The targets are only answered.

It has no KL term, and a higher upper clip, which keeps the samples varied. After `ttrl_after` epochs it hands over to
the majority vote on the targets themselves.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from cgttrl.cg_ttrl import CgTtrl
from cgttrl.curriculum.syllabus import Syllabus
from cgttrl.curriculum.task import Task
from cgttrl.curriculum.verifiers import Verifier, reward
from cgttrl.data import Question
from cgttrl.loop import Lesson, Step
from cgttrl.objective import Batch, Rollout, group_advantages
from cgttrl.prompts import Prompter, Reply
from cgttrl.runtime import Completion, Prompt


class TtcRl(CgTtrl):
    def __init__(self, syllabus: Syllabus, prompter: Prompter, verifier: Verifier) -> None:
        super().__init__(syllabus.targets, prompter)
        self.syllabus, self._verifier = syllabus, verifier
        self.objective = replace(self.objective, clip_high=syllabus.settings.clip_high)

    def steps_in(self, epochs: int) -> int:
        on_tasks = min(epochs, self.syllabus.settings.ttrl_after or epochs)
        return on_tasks * self.syllabus.steps_per_epoch + super().steps_in(epochs - on_tasks)

    def prompts(self, history: Sequence[Step]) -> list[Prompt]:
        if (voting := self._since_handover(history)) is not None:
            return super().prompts(voting)
        return [
            Prompt(prompter_for(task, self.prompter).prompt(as_question(task)), self.seed(len(history), place, 1))
            for place, task in enumerate(self.syllabus.corpus[index] for index in self.syllabus.next_tasks(history))
        ]

    def teach(
        self, history: Sequence[Step], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson:
        if (voting := self._since_handover(history)) is not None:
            return super().teach(voting, prompts, groups)
        indices = self.syllabus.next_tasks(history)
        tasks = [self.syllabus.corpus[index] for index in indices]
        attempts = [
            (task, prompter_for(task, self.prompter).read(as_question(task), completion))
            for task, group in zip(tasks, groups, strict=True)
            for completion in group
        ]
        marked = zip(attempts, self._verifier(attempts), strict=True)
        rows, batches = [], []
        for index, prompt, group in zip(indices, prompts, groups, strict=True):
            marks = list(islice(marked, len(group)))
            rewards = [self._reward(*attempt, right, one) for (attempt, right), one in zip(marks, group, strict=True)]
            rows.append({"task": index, "solved": fmean(right for _, right in marks), "reward": fmean(rewards)})
            if rollouts := widest_apart(group, rewards, self.settings.train):
                batches.append(Batch(prompt.tokens, rollouts))
        diagnostics = {name: fmean(row[name] for row in rows) for name in ("reward", "solved")}
        diagnostics["answered"] = fmean(reply.answer is not None for _, reply in attempts)
        return Lesson(len(tasks), batches, diagnostics, rows)

    def _since_handover(self, history: Sequence[Step]) -> Sequence[Step] | None:
        epochs = self.syllabus.settings.ttrl_after
        return history[self.steps_in(epochs) :] if epochs and len(history) >= self.steps_in(epochs) else None

    def _reward(self, task: Task, reply: Reply, right: bool, completion: Completion) -> float:
        stray = 0
        if right and task.kind == "verifier" and reply.ballot:
            given, gold = (self.prompter.prompt(Question("", text), []) for text in (reply.ballot, task.answer))
            stray = len(given) - len(gold)
        return reward(right=right, answered=reply.answer is not None, finished=completion.finished, stray_tokens=stray)


def widest_apart(group: Sequence[Completion], rewards: Sequence[float], count: int) -> list[Rollout]:
    """The best and the worst of a group, `count` in all; nothing if their rewards are all the same."""
    ranked = sorted(range(len(group)), key=lambda sample: -rewards[sample])
    kept = sorted(ranked[: count // 2] + ranked[count // 2 - count :])
    advantages = group_advantages([rewards[sample] for sample in kept])
    rollouts = [Rollout(group[i].tokens, a, group[i].logprobs) for i, a in zip(kept, advantages, strict=True)]
    return rollouts if any(advantages) else []


def as_question(task: Task) -> Question:
    return Question("task", task.problem)


def prompter_for(task: Task, prompter: Prompter) -> Prompter:
    return prompter.changed(code=task.kind == "code", ttrl_after=None)
