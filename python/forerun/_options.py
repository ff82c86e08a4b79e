"""The keyword arguments of a model and of a request. None always stands for the default.

Most are rows of the library's table of settings, which is read at run time. `_keywords.py` lists
those for type checkers and editors.
"""

import ctypes as c
import difflib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, Any, Protocol, TypedDict

from . import _abi
from ._keywords import RequestSettings
from ._library import call, create, library, path_to_c, settings_table, to_c


class PillowImage(Protocol):
    """`PIL.Image.Image`, which need not be installed."""

    def getexif(self) -> object: ...


Path = str | os.PathLike[str]
Image = Path | bytes | bytearray | memoryview | IO[bytes] | PillowImage
Images = Image | Iterable[Image] | None
Message = Mapping[str, Any]
Prompt = str | Sequence[Message] | Sequence[int]
Tool = Callable[..., Any] | Mapping[str, Any]
Progress = Callable[[str, int, int], object]

# Names and values for fr_settings_set, in order.
Spelled = list[tuple[bytes, bytes | None]]

PER_REQUEST = _abi.FR_ABOUT_GRAMMAR | _abi.FR_ABOUT_ANSWER
TAKE_JSON = ("chat_template_kwargs", "json_schema")  # as a dict, besides its text


@dataclass(frozen=True, eq=False)
class Lora:
    """An adapter from `Model.load_lora`. It stays loaded until its model closes."""

    path: str
    _model: object = field(repr=False)
    _address: int = field(repr=False)


class ChatOptions(TypedDict, total=False):
    """What goes into a chat request beside its messages."""

    system: str | None
    tools: Sequence[Tool] | None
    """Functions with annotations and a docstring, or OpenAI-style definitions."""
    tool_choice: str | None
    """auto, none, required, or the name of the one tool to call."""
    parallel_tool_calls: bool | None
    thinking: bool | None
    thinking_budget_tokens: int | None
    chat_template_kwargs: Mapping[str, Any] | None


class Options(ChatOptions, RequestSettings, total=False):
    """The samplers have llama.cpp's names, defaults and meanings."""

    raw: bool | None
    """Continue the text as it is, without the chat template."""
    lora: Lora | Mapping[Lora, float] | None
    """In place of the model's `loras`, so that {} uses none."""


def setting_names(per_request: bool) -> list[str]:
    rows = settings_table().items()
    return [name for name, row in rows if bool(row.group & PER_REQUEST) == per_request]


def chosen(given: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The options that are set. A name that is not `known` is refused, as a function would."""
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"; did you mean '{near[0]}'?" if near else ""
            raise TypeError(f"unknown option '{name}'{hint}")
    return {name: value for name, value in given.items() if value is not None}


def request_options(given: Options) -> dict[str, Any]:
    return chosen(given, {*Options.__annotations__, *setting_names(per_request=True)})


def to_json(value: object) -> bytes:
    def plain(value: object) -> object:
        if isinstance(value, Mapping):
            return dict(value)
        raise TypeError(f"a request cannot hold a value of type {type(value).__name__}")

    return json.dumps(value, ensure_ascii=False, default=plain).encode()


def _spell_biases(biases: Mapping[int, float]) -> Iterable[str]:
    if not isinstance(biases, Mapping):
        raise TypeError(f"logit_bias cannot be of type {type(biases).__name__}")
    for key, bias in biases.items():
        # A negative id is skipped, like any other that the model lacks.
        if (token := to_c("a token of logit_bias", key, c.c_int32)) >= 0:
            yield f"{token}{to_c('a bias', bias, c.c_float):+}"


def _spell_value(name: str, row: _abi.fr_setting, value: Any) -> bytes:
    if row.type == _abi.FR_SETTING_SWITCH:
        return b"true" if value else b"false"
    if row.type == _abi.FR_SETTING_PATH:
        return path_to_c(name, value)
    if row.type == _abi.FR_SETTING_NUMBER:
        return repr(to_c(name, value, c.c_float)).encode()
    if row.type != _abi.FR_SETTING_TEXT:
        return str(to_c(name, value, int)).encode()
    if name in TAKE_JSON and isinstance(value, Mapping):
        return to_json(value)
    if name in ("grammar", "lark", "regex") and isinstance(value, str):
        # A C string cannot hold a zero byte, but each of these syntaxes has an escape for it.
        value = re.sub(r"(?s)(\\.)|\0", lambda found: found[1] or r"\u0000", value)
    return bytes(to_c(name, value, c.c_char_p))


def spell(given: Mapping[str, Any]) -> Spelled:
    """Checks the types of settings, and copies them as text. The library judges the values."""
    rows = {name: settings_table()[name] for name in given}
    # An empty list replaces the default too. All are emptied first, since two names may fill one.
    spelled: Spelled = [(row.name, None) for row in rows.values() if row.is_list]
    for name, value in given.items():
        row, values = rows[name], [value]
        is_many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        if name == "logit_bias":
            values = list(_spell_biases(value))
        elif row.is_list and is_many:
            values = list(value)
        spelled += [(row.name, _spell_value(name, row, item)) for item in values]
    return spelled


def make_settings(owner: ExitStack, spelled: Spelled) -> int:
    """An fr_settings, which lives until `owner` closes."""
    lib = library()
    settings = create(owner, lib.fr_settings_create, lib.fr_settings_free)
    for name, value in spelled:
        call(lib.fr_settings_set, settings, name, value)
    return settings
