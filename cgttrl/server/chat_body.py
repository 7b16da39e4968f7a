"""An OpenAI chat request. What would change the answer and is not supported is refused, never ignored."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from cgttrl.chat import Message
from cgttrl.errors import InputError

MOST_CHOICES = 128

# Clients send these unasked, at the values at which they do nothing.
_IDLE_VALUES: dict[str, list[Any]] = {
    "top_p": [1],
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "tools": [[]],
    "tool_calls": [[]],
    "tool_choice": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "store": [False],
    "annotations": [[]],
    "type": ["text"],
}
_NO_EFFECT = {"user", "metadata", "safety_identifier", "service_tier", "parallel_tool_calls", "name"}

Text = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse half a surrogate pair
Stop = Annotated[str, Field(min_length=1, max_length=256)]
Count = Annotated[int, Field(ge=1, le=2**24)]


class TextPart(BaseModel):
    type: Literal["text"]
    text: Text


class Turn(BaseModel, extra="allow"):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[list[TextPart], Field(fail_fast=True)] | Text

    def to_message(self) -> Message:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatBody(BaseModel, extra="allow"):
    messages: Annotated[list[Turn], Field(min_length=1, max_length=4096, fail_fast=True)]
    model: Annotated[str | None, Field(description="Any name will do, as the server has one model.")] = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=16)] | None = None
    seed: int | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None

    @property
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    def check(self, temperature: float) -> None:
        for part in (self, *self.messages):
            for name, value in (part.model_extra or {}).items():
                harmless = (
                    name in _NO_EFFECT or name.startswith("prompt_cache") or (name == "top_p" and not temperature)
                )
                if not (harmless or value is None or value in _IDLE_VALUES.get(name, [])):
                    raise InputError(f"{name[:80]} is not supported, and would change the answer. Leave it out.")
        if self.messages[-1].role == "assistant":
            raise InputError("The last message is the assistant's, and continuing one is not supported.")
