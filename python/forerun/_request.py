"""Checks a caller's prompt and options, and copies them into the forms that the library takes."""

import ctypes as c
from collections.abc import Callable, Mapping
from typing import Any

from ._errors import ArgumentError, UnsupportedError
from ._images import has_images, read_images, read_message, with_images
from ._library import to_c, tokens_to_c
from ._options import ChatOptions, Images, Lora, Options, Prompt, request_options, spell, to_json
from ._runtime import Runtime
from ._shapes import describe_output, describe_tool

_CONSTRAINTS = ("regex", "grammar", "lark", "json_schema")


def _lora_uses(given: Lora | Mapping[Lora, float], model: object) -> list[tuple[int, float]]:
    uses = []
    for lora, scale in given.items() if isinstance(given, Mapping) else [(given, 1.0)]:
        if not isinstance(lora, Lora):
            raise TypeError("lora takes what Model.load_lora returns, or a dict of those to scales")
        if lora._model is not model:
            raise ArgumentError(f"{lora.path} was loaded for another model")
        uses.append((lora._address, to_c("a scale", scale, c.c_float)))
    return uses


def _chat_fields(options: Mapping[str, Any]) -> dict[str, Any]:
    """An OpenAI-style request, but for its messages."""
    fields = dict(options)
    fields.pop("system", None)
    if tools := fields.pop("tools", None):
        fields["tools"] = [describe_tool(tool) for tool in tools]
    if choice := fields.pop("tool_choice", None):
        named = isinstance(choice, str) and choice not in ("auto", "none", "required")
        fields["tool_choice"] = {"name": choice} if named else choice
    if "thinking" in fields:
        thinking = {"enable_thinking": bool(fields.pop("thinking"))}
        fields["chat_template_kwargs"] = {**fields.get("chat_template_kwargs", {}), **thinking}
    return fields


class Request:
    """A call's options, which all of its prompts share."""

    def __init__(self, options: Options, output: object, images: Images, model: Runtime) -> None:
        given = request_options(options)
        self._model = model
        self._images = read_images(images)
        constraints = [name for name in _CONSTRAINTS if name in given]
        self.parse: Callable[[str], Any] | None = None
        if output is not None:
            constraints.insert(0, "output")
            given["json_schema"], self.parse = describe_output(output)
        if len(constraints) > 1:
            raise ArgumentError(f"give either {constraints[0]} or {constraints[1]}, not both")

        self._raw = given.pop("raw", False)
        self._chat = {
            name: given.pop(name) for name in ChatOptions.__annotations__ if name in given
        }
        self._chat_fields = _chat_fields(self._chat)
        if "lora" in given:
            given["loras"] = []  # the model's own give way, even to none
        self.loras = _lora_uses(given.pop("lora", None) or {}, model)
        self.seed: int = given.get("seed", 0)  # for an answer that is cancelled before it begins
        self.settings = spell(given)

    def encode(self, prompt: Prompt) -> "bytes | str | c.Array[c.c_int32]":
        """A chat request as JSON, a raw text, or tokens."""
        if isinstance(prompt, bytes | Mapping) or not hasattr(prompt, "__iter__"):
            kind = type(prompt).__name__
            raise TypeError(f"a prompt is a str, a list of messages or of token ids, not {kind}")
        if isinstance(prompt, str):
            if self._raw:
                self._refuse_chat_options()
                return prompt
            prompt = [{"role": "user", "content": prompt}]
        items = list(prompt)
        if items and not isinstance(items[0], Mapping):
            self._refuse_chat_options()
            return tokens_to_c("a prompt's message or token", items)
        if self._raw:
            raise ArgumentError("a raw prompt is a text or token ids, not messages")
        items = with_images([read_message(item) for item in items], self._images)
        if not self._model.info.sees and any(map(has_images, items)):
            raise UnsupportedError(f"the model cannot see images, since {self._model.no_vision}")
        if "system" in self._chat:
            items.insert(0, {"role": "system", "content": self._chat["system"]})
        return to_json({"messages": items, **self._chat_fields})

    def _refuse_chat_options(self) -> None:
        for name in [*self._chat, *(["images"] if self._images else [])]:
            raise ArgumentError(f"{name} needs the chat template, which a raw prompt skips")
