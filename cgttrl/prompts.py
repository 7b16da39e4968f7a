"""From a question to the prompt that training and answering share, and from a completion to its answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from cgttrl.answers import Vote, extract_answer, grade, majority_vote, with_unit
from cgttrl.chat import Chat, Message
from cgttrl.data import Example, Question
from cgttrl.errors import InputError
from cgttrl.retrieval import Pool
from cgttrl.runtime import Completion, Sampling
from cgttrl.settings import Settings

INSTRUCTION = "Solve the problem. End with: The answer is \\boxed{...}."
CODE_INSTRUCTION = "Solve the problem in Python. Give the whole program in one ```python block."


@dataclass(frozen=True)
class Reply:
    """One response, and the answer that it holds."""

    response: str
    answer: str | None

    @cached_property
    def ballot(self) -> str | None:
        """The answer as it is counted: 5 m is not 5 km."""
        return self.answer and with_unit(self.answer, self.response)

    def is_right(self, question: Question, gold: str) -> bool:
        return self.answer is not None and grade(self.response, gold, question=question.text).correct


def count_votes(replies: Sequence[Reply]) -> Vote:
    return majority_vote([reply.ballot for reply in replies])


def instruction(settings: Settings) -> str:
    return CODE_INSTRUCTION if settings.wants_code else INSTRUCTION


def worked_response(example: Example) -> str:
    return f"{example.solution}\nThe answer is \\boxed{{{example.answer}}}.".lstrip()


def conversation(question: str, examples: Sequence[Example], opening: str = INSTRUCTION) -> list[Message]:
    """The examples, given closest first, as earlier turns that end with the closest; then the question."""
    messages = []
    for example in reversed(examples):
        worked = worked_response(example)
        messages += [{"role": "user", "content": example.question}, {"role": "assistant", "content": worked}]
    messages.append({"role": "user", "content": question})
    messages[0]["content"] = f"{opening}\n\n{messages[0]['content']}"
    return messages


@dataclass(frozen=True)
class Prompter:
    chat: Chat
    pool: Pool
    settings: Settings
    held_out: frozenset[str] = frozenset()  # questions of the pool that no prompt may show

    def examples(self, question: Question, count: int) -> list[Example]:
        """Closest first."""
        if self.settings.control == "random-examples":
            return self.pool.draw(question.text, count, self.settings.seed, self.held_out)
        return [match.example for match in self.pool.search(question.text, count, self.held_out)]

    def prompt(self, question: Question, examples: Sequence[Example] | None = None) -> list[int]:
        """The question with as many of its examples as fit. The least similar go first, and they go whole."""
        examples = self.examples(question, self.settings.examples) if examples is None else list(examples)
        opening = instruction(self.settings)
        while len(tokens := self.chat.encode(conversation(question.text, examples, opening))) > self._room and examples:
            examples.pop()
        return tokens

    def changed(self, **settings: Any) -> "Prompter":
        return replace(self, settings=replace(self.settings, **settings))

    def after_training(self) -> "Prompter":
        """A model is asked as it was trained."""
        return self.changed(examples=0) if self.settings.distil else self

    def fits(self, question: Question) -> bool:
        return len(self.prompt(question, [])) <= self._room

    def check_fits(self, question: Question) -> None:
        if not self.fits(question):
            length = len(self.prompt(question, []))
            raise InputError(
                f"Question {question.id} is too long: its {length:,} tokens and a response of up to "
                f"{self.settings.max_tokens:,} exceed the model's context of {self.chat.context_length:,}. "
                "Shorten it, or lower max_tokens (--max-tokens)."
            )

    def sampling(self, votes: int) -> Sampling:
        """A lone response is greedy."""
        temperature = self.settings.temperature if votes > 1 else 0.0
        return Sampling(
            group_size=votes, max_tokens=self.settings.max_tokens, temperature=temperature, end_ids=self.chat.end_ids
        )

    def read(self, question: Question, completion: Completion) -> Reply:
        response = self.chat.decode(completion.tokens)
        if not completion.finished:  # its last number is a stray one
            return Reply(response, None)
        if self.settings.wants_code:
            from cgttrl.curriculum.code_tests import extract_code

            return Reply(response, extract_code(response.rpartition("</think>")[2]))
        return Reply(response, extract_answer(response, question=question.text, thinking=self.chat.opens_thinking))

    @property
    def _room(self) -> int:
        return self.chat.context_length - self.settings.max_tokens
