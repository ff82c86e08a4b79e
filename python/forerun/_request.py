"""Checks a caller's prompt and options, and copies them into the forms that the library takes."""

import ctypes as c
import json
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from . import _abi
from ._errors import ArgumentError
from ._library import array, fields_of, to_c
from ._options import Lora, Options, Prompt, chosen
from ._shapes import describe_output, describe_tool

_GRAMMAR_KINDS = {
    "output": _abi.FR_GRAMMAR_JSON_SCHEMA,
    "regex": _abi.FR_GRAMMAR_REGEX,
    "grammar": _abi.FR_GRAMMAR_GBNF,
    "lark": _abi.FR_GRAMMAR_LARK,
}
_CHAT_FIELDS = ("parallel_tool_calls", "thinking_budget_tokens", "chat_template_kwargs")
_CHAT_ONLY = ("system", "tools", "tool_choice", "thinking", *_CHAT_FIELDS)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a request cannot hold a value of type {type(value).__name__}")


def _to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, default=_plain).encode()


def _lora_uses(given: Lora | Mapping[Lora, float], model: object) -> Any:
    uses = []
    for lora, scale in given.items() if isinstance(given, Mapping) else [(given, 1.0)]:
        if not isinstance(lora, Lora):
            raise TypeError("lora takes what Model.load_lora returns, or a dict of those to scales")
        if lora._model is not model:
            raise ArgumentError(f"{lora.path} was loaded for another model")
        uses.append(_abi.fr_lora_use(lora._address, to_c("a scale", scale, c.c_float)))
    return (_abi.fr_lora_use * len(uses))(*uses)


def _take_lists(given: dict[str, Any], model: object) -> dict[str, Any]:
    """Moves the options that become arrays into fields of fr_request_options."""
    fields: dict[str, Any] = {}
    for name in ("stop", "dry_sequence_breakers"):
        if (texts := given.pop(name, None)) is not None:
            fields[name] = array(name, [texts] if isinstance(texts, str) else texts, c.c_char_p)
            fields[f"{name.removesuffix('s')}_count"] = len(fields[name])
    if biases := given.pop("logit_bias", None):
        ids = array("a token of logit_bias", biases, c.c_int32)
        pairs = zip(ids, array("a bias", biases.values(), c.c_float), strict=True)
        entries = [_abi.fr_logit_bias(*pair) for pair in pairs]
        fields["logit_bias"] = (_abi.fr_logit_bias * len(ids))(*entries)
        fields["logit_bias_count"] = len(ids)
    if loras := given.pop("lora", None):
        fields["loras"] = _lora_uses(loras, model)
        fields["lora_count"] = len(fields["loras"])
    return fields


def _chat_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: given[name] for name in _CHAT_FIELDS if name in given}
    if given.get("tools"):
        fields["tools"] = [describe_tool(tool) for tool in given["tools"]]
    if choice := given.get("tool_choice"):
        named = isinstance(choice, str) and choice not in ("auto", "none", "required")
        fields["tool_choice"] = {"name": choice} if named else choice
    if "thinking" in given:
        variables = fields.get("chat_template_kwargs", {})
        fields["chat_template_kwargs"] = {**variables, "enable_thinking": bool(given["thinking"])}
    return fields


class Settings:
    """A call's options, which all of its prompts share."""

    def __init__(self, options: Options, output: object, model: object) -> None:
        self._given = given = chosen(options, Options)
        self.parse: Callable[[str], Any] | None = None
        if output is not None:
            given["output"], self.parse = describe_output(output)
        constraints = [name for name in _GRAMMAR_KINDS if name in given]
        if len(constraints) > 1:
            raise ArgumentError(f"give either {constraints[0]} or {constraints[1]}, not both")

        self._chat_fields = _chat_fields(given)
        self.grammar: tuple[int, bytes] | None = None  # for prompts that skip the template
        for name in constraints:
            source = given.pop(name)
            if name != "output" and not isinstance(source, str):
                raise TypeError(f"{name} cannot be of type {type(source).__name__}")
            self._chat_fields["json_schema" if name == "output" else name] = source
            data = _to_json(source) if name == "output" else source.encode()
            self.grammar = _GRAMMAR_KINDS[name], data
        self.fields = _take_lists(given, model) | fields_of(_abi.fr_request_options, given)

    def seed(self) -> int:
        return int(self.fields.get("seed", secrets.randbits(32)))

    def encode(self, prompt: Prompt) -> "bytes | str | c.Array[c.c_int32]":
        """A chat request as JSON, a raw text, or tokens."""
        if isinstance(prompt, bytes | Mapping) or not hasattr(prompt, "__iter__"):
            kind = type(prompt).__name__
            raise TypeError(f"a prompt is a str, a list of messages or of token ids, not {kind}")
        if isinstance(prompt, str):
            if self._given.get("raw"):
                self._refuse_chat_options()
                return prompt
            prompt = [{"role": "user", "content": prompt}]
        items = list(prompt)
        if items and not isinstance(items[0], Mapping):
            self._refuse_chat_options()
            tokens: c.Array[c.c_int32] = array("a prompt's message or token", items, c.c_int32)
            return tokens
        if self._given.get("raw"):
            raise ArgumentError("a raw prompt is a text or token ids, not messages")
        if "system" in self._given:
            items.insert(0, {"role": "system", "content": self._given["system"]})
        return _to_json({"messages": items, **self._chat_fields})

    def _refuse_chat_options(self) -> None:
        for name in _CHAT_ONLY:
            if name in self._given:
                raise ArgumentError(f"{name} needs the chat template, which a raw prompt skips")
