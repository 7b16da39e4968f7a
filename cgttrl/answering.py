"""A run's answers: the greedy reply of the model that it kept, joined to every vote that it can trust."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter

from cgttrl.budget import Cost, total, weighted_tokens
from cgttrl.data import Question
from cgttrl.loop import Step
from cgttrl.prompts import Prompter, Reply
from cgttrl.runtime import OnTokens, Prompt, Runtime
from cgttrl.settings import Settings
from cgttrl.storage import Journal
from cgttrl.voting import Poll, Voting, replies_by_question, replies_in

OnAnswered = Callable[[int], None]  # told how many questions are done. Raising abandons the work.


def answered_together(settings: Settings) -> int:
    """Many keep the batch full while a few long responses end. But a prompt with examples takes a large cache."""
    return settings.step_size * (2 if settings.examples else 32)


def answer_greedily(
    runtime: Runtime, prompter: Prompter, questions: Sequence[Question], on_answered: OnAnswered, done: int = 0
) -> Iterator[tuple[list[Reply], Cost]]:
    """The replies to the questions after the first `done`, a few at a time."""
    while chunk := questions[done : done + answered_together(prompter.settings)]:
        start, prompts = perf_counter(), [Prompt(prompter.prompt(question)) for question in chunk]
        groups = runtime.sample(prompts, prompter.sampling(1), _counting_from(done, 1, on_answered))
        replies = [prompter.read(question, completion) for question, [completion] in zip(chunk, groups, strict=True)]
        yield replies, Cost(perf_counter() - start, weighted_tokens(prompts, groups))
        done += len(chunk)


def greedy_replies(journal: Journal, step: int) -> list[Reply]:
    """Of this step's adapter, to as many of the questions as it has answered, in their order."""
    return [replies_in(entry)[0] for row in journal.read() if row["step"] == step for entry in row["record"]]


def _counting_from(done: int, samples_each: int, on_answered: OnAnswered) -> OnTokens:
    return lambda _, ended: on_answered(done + ended // samples_each)


@dataclass(frozen=True)
class Answering:
    """Each row of the journals names the step whose adapter wrote it, so that work is neither lost nor repeated."""

    runtime: Runtime
    method: Voting
    greedy: Journal
    late_votes: Journal
    kept_step: int
    trusted: Sequence[Step]

    def answer(self, on_answered: OnAnswered) -> None:
        done = len(greedy_replies(self.greedy, self.kept_step))
        prompter = self.method.prompter.after_training()
        for replies, cost in answer_greedily(self.runtime, prompter, self.method.questions, on_answered, done):
            self._note(self.greedy, [Poll(index, [], [], [reply]) for index, reply in enumerate(replies, done)], cost)
            done += len(replies)

    def vote_on_the_rest(self, can_afford: Callable[[Cost], bool], on_answered: OnAnswered) -> None:
        """When training did harm, a vote of the kept model is still better than its one greedy reply."""
        method, settings, voted, spent = self.method, self.method.settings, self._votes(), self.cost()
        rest = [index for index in range(len(method.questions)) if index not in voted]
        for first in range(0, len(rest), settings.step_size):
            if not can_afford(spent):
                return
            start, chunk = perf_counter(), rest[first : first + settings.step_size]
            prompts = [prompt for index in chunk for prompt in method.prompts_for(index, epoch=0)]
            on_tokens = _counting_from(len(voted) + first, settings.votes, on_answered)
            groups = self.runtime.sample(prompts, method.sampling, on_tokens)
            cost = Cost(perf_counter() - start, weighted_tokens(prompts, groups))
            self._note(self.late_votes, method.polls(chunk, prompts, groups), cost)
            spent += cost

    def replies(self) -> list[list[Reply]]:
        """For each question. The greedy one comes first, and so settles a tie; an old one serves until replaced."""
        rows = self.greedy.read() + self._kept(self.greedy)
        greedy = {entry["question"]: replies_in(entry) for row in rows for entry in row["record"]}
        votes = self._votes()
        return [greedy.get(index, []) + votes[index] for index in range(len(self.method.questions))]

    def cost(self) -> Cost:
        return total(Cost(**row.get("cost", {})) for row in self._kept(self.greedy) + self._kept(self.late_votes))

    def _votes(self) -> dict[int, list[Reply]]:
        records = [step.record for step in self.trusted] + [row["record"] for row in self._kept(self.late_votes)]
        return replies_by_question(reversed(records))

    def _kept(self, journal: Journal) -> list[dict]:
        return [row for row in journal.read() if row["step"] == self.kept_step]

    def _note(self, journal: Journal, polls: Sequence[Poll], cost: Cost) -> None:
        journal.append({"step": self.kept_step, "record": [poll.row() for poll in polls], "cost": asdict(cost)})
