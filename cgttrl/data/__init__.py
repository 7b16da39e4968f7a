"""Questions, worked examples and responses, from files, built-in sets, the hub or memory."""

from cgttrl.data.hub import pull_dataset
from cgttrl.data.readers import read_answer_key, read_examples, read_questions, read_responses
from cgttrl.data.records import Columns, Example, Question, Response, Source

__all__ = [
    "Columns",
    "Example",
    "Question",
    "Response",
    "Source",
    "pull_dataset",
    "read_answer_key",
    "read_examples",
    "read_questions",
    "read_responses",
]
