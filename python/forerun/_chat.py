"""A conversation, and the loop that runs its tools."""

import inspect
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from typing_extensions import Unpack

from ._answer import Answer, T
from ._errors import OutputError
from ._images import read_images, with_images
from ._options import Images, Message, Options
from ._shapes import run_tool

if TYPE_CHECKING:
    from ._model import Model


def _functions(options: Options) -> dict[str, Callable[..., Any]]:
    functions = {}
    for tool in options.get("tools") or ():
        if not callable(tool) or inspect.iscoroutinefunction(tool):
            raise TypeError(
                "a chat runs its tools, so they are plain functions; to run others yourself, "
                "give them to Model.generate"
            )
        functions[getattr(tool, "__name__", "")] = tool
    return functions


class Chat:
    """From `Model.chat`, for one thread at a time.

    A turn joins `messages` only once it is over, so one that fails or is interrupted can be sent
    again. The options of a turn override the chat's.
    """

    def __init__(
        self, model: "Model", messages: Iterable[Message], max_rounds: int, options: Options
    ) -> None:
        self.messages = list(messages)
        """OpenAI-style, and yours to change between turns."""
        self._model = model
        self._max_rounds = max_rounds
        self._options = options

    def send(
        self,
        text: str,
        *,
        images: Images = None,
        output: type[T] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Answer[T]:
        """Says something, runs the tools that the model calls, and returns its last answer."""
        turn = self.stream(text, images=images, output=output, **options)
        while True:
            try:
                next(turn)
            except StopIteration as end:
                answer: Answer[T] = end.value
                return answer

    def stream(
        self,
        text: str,
        *,
        images: Images = None,
        output: type[T] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Generator[str, None, Answer[T]]:
        """The same, giving the model's text as it is written."""
        options = {**self._options, **options}
        functions = _functions(options)
        turn: list[Message] = with_images([{"role": "user", "content": text}], read_images(images))
        rounds = 0
        while True:
            if rounds >= self._max_rounds:
                options["tool_choice"] = "none"
            with self._model.stream(self.messages + turn, output=output, **options) as stream:
                yield from stream
                answer = stream.answer()
            if answer.finish_reason != "tool_calls" or options.get("tool_choice") == "none":
                self.messages += [*turn, replace(answer, tool_calls=[]).message]
                return answer
            turn.append(answer.message)
            for call in answer.tool_calls:
                if call.name not in functions:  # a caller's own grammar may allow it
                    raise OutputError(f"the model called '{call.name}', which is not a tool")
                turn.append(call.result(run_tool(functions[call.name], call.arguments)))
            options["tool_choice"] = None  # or a call that is required would never end
            rounds += 1
