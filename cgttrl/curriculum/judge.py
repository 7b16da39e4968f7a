"""A model that says whether an answer means the same as the gold one."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cgttrl.chat import Chat
from cgttrl.curriculum.task import Task
from cgttrl.prompts import Reply
from cgttrl.runtime import Prompt, Runtime, Sampling

# The headings and the last line are those that the paper's judge, TIGER-Lab/general-verifier, was trained on.
_CASE = """### Question: {question}

### Ground Truth Answer: {gold}

### Student Answer: {answer}

Do not solve the question. Say only whether the student's answer is equivalent to the ground truth answer.
End with "Final Decision: Yes" if it is, and with "Final Decision: No" if it is not."""
_DECISION = re.compile(r"final decision\W*(yes|no)\b", re.IGNORECASE)
_MOST_TOKENS = 2048


@dataclass(frozen=True)
class Judge:
    chat: Chat
    runtime: Callable[[], Runtime]  # it loads only if a case comes up

    def agrees(self, cases: Sequence[tuple[Task, Reply]]) -> list[bool]:
        """A case that is too long, or that the judge leaves undecided, counts as wrong."""
        most_tokens = min(_MOST_TOKENS, self.chat.context_length // 4)
        prompts = {
            index: Prompt(tokens)
            for index, case in enumerate(cases)
            if len(tokens := self._prompt(*case)) + most_tokens <= self.chat.context_length
        }
        greedy = Sampling(group_size=1, max_tokens=most_tokens, temperature=0.0, end_ids=self.chat.end_ids)
        groups = self.runtime().sample(list(prompts.values()), greedy) if prompts else []
        rulings = {index: self.chat.decode(one.tokens) for index, [one] in zip(prompts, groups, strict=True)}
        return [_says_yes(rulings.get(index, "")) for index in range(len(cases))]

    def _prompt(self, task: Task, reply: Reply) -> list[int]:
        answer = _DECISION.sub("", reply.ballot or "")  # or a policy could learn to dictate the ruling
        case = _CASE.format(question=task.problem, gold=task.answer, answer=answer)
        return self.chat.encode([{"role": "user", "content": case}])


def _says_yes(ruling: str) -> bool:
    """A judge that repeats its instruction ends on No."""
    return [decision.lower() for decision in _DECISION.findall(ruling)[-1:]] == ["yes"]
