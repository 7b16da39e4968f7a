"""CG-TTRL (arXiv 2511.06430): test-time reinforcement learning on prompts that hold retrieved worked examples.

For each question, `votes` samples elect an answer. The first `train` of them are rewarded for agreeing with it, and
GRPO moves the adapter toward those that did. With no examples this is plain TTRL (arXiv 2504.16084).
"""

from collections.abc import Sequence

from cgttrl.answers import Vote
from cgttrl.data import Example, Question
from cgttrl.loop import Lesson, Step
from cgttrl.objective import Batch, Rollout, group_advantages
from cgttrl.runtime import Completion, Prompt
from cgttrl.settings import Settings
from cgttrl.voting import Voting


class CgTtrl(Voting):
    def examples(self, question: Question, turns: range) -> list[list[Example]]:
        return [self.prompter.examples(question, self.settings.examples)]

    def teach(
        self, history: Sequence[Step], prompts: Sequence[Prompt], groups: Sequence[Sequence[Completion]]
    ) -> Lesson:
        polls = self.polls(self.schedule(len(history))[1], prompts, groups)
        batches = [
            Batch(poll.prompts[0].tokens, rollouts)
            for poll in polls
            if (rollouts := rollouts_toward(self.rewarded(poll.vote), poll.completions, self.settings))
        ]
        return self.lesson(polls, batches)


def rollouts_toward(vote: Vote, group: Sequence[Completion], settings: Settings) -> list[Rollout]:
    """What to train on; nothing if the vote gave no label, or if the rewards are all the same."""
    advantages = group_advantages([float(won) for won in vote.winners[: settings.train]])
    if not any(advantages) or (vote.tied and not settings.train_on_ties):
        return []
    return [
        Rollout(completion.tokens, advantage, completion.logprobs)
        for completion, advantage in zip(group[: settings.train], advantages, strict=True)
    ]
