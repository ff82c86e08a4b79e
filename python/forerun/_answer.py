"""What a request gives back. These are plain data, and outlive their model."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple

from typing_extensions import TypeVar

from ._errors import OutputError

T = TypeVar("T", default=Any)
FinishReason = Literal["stop", "tool_calls", "length", "cancelled"]


class Delta(NamedTuple):
    """What one pass over the weights added. One of the two may be empty."""

    text: str
    reasoning: str


class Guesses(NamedTuple):
    drafted: int
    accepted: int


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any]

    def result(self, content: str | list[Any]) -> dict[str, Any]:
        """The message that answers this call."""
        return {"role": "tool", "tool_call_id": self.id, "name": self.name, "content": content}


@dataclass(frozen=True)
class Stats:
    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Those of the prompt that an earlier request had computed."""
    passes: int = 0
    """Over the weights, after the prompt's last, which gives the first token."""
    prompt_ms: float = 0
    decode_ms: float = 0
    drafters: dict[str, Guesses] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer(Generic[T]):
    """Printing one prints its text."""

    text: str
    finish_reason: FinishReason
    seed: int
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """Whole calls only: one that was cut off is left out."""
    tokens: list[int] = field(default_factory=list, repr=False)
    logprobs: list[float] = field(default_factory=list, repr=False)
    top_logprobs: list[dict[int, float]] = field(default_factory=list, repr=False)
    prompt_logprobs: list[float] = field(default_factory=list, repr=False)
    stats: Stats = field(default_factory=Stats, repr=False, compare=False)
    _parse: Callable[[str], T] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def value(self) -> T:
        """The text, read as the request's `output`."""
        if self._parse is None:
            raise OutputError("the answer has no value, since its request had no `output`")
        if self.finish_reason != "stop":
            raise OutputError(f"the answer has no value: it ended with '{self.finish_reason}'")
        try:
            return self._parse(self.text)
        except ValueError as cause:
            raise OutputError(f"the answer is not a valid output: {cause}") from cause

    @property
    def message(self) -> dict[str, Any]:
        """The answer as an OpenAI-style message, to append to a conversation."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for call in self.tool_calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            entry = {"id": call.id, "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(entry)
        return message
