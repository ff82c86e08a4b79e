"""From Python's types and functions to JSON Schema, and back. Pydantic does the work."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ._images import Part, is_pillows, read_images
from ._options import Tool

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def _adapter(shape: Any) -> "TypeAdapter[Any]":
    import pydantic  # slow, and most programs never get here

    return shape if isinstance(shape, pydantic.TypeAdapter) else pydantic.TypeAdapter(shape)


def describe_output(output: Any) -> tuple[Mapping[str, Any], Callable[[str], Any]]:
    """The schema of a type, and what reads its JSON. A mapping is a schema already."""
    if isinstance(output, Mapping):
        return output, json.loads
    if isinstance(output, str):
        raise TypeError("output takes a type or a schema as a dict, not a string")
    adapter = _adapter(output)
    return adapter.json_schema(), adapter.validate_json


def describe_tool(tool: Tool) -> Mapping[str, Any]:
    if isinstance(tool, Mapping):
        return tool if "type" in tool else {"type": "function", "function": tool}
    if not callable(tool) or not hasattr(tool, "__name__"):
        raise TypeError(f"a tool is a function with a name, or a dict, not {tool!r}")
    parameters = _adapter(tool).json_schema()
    for parameter in parameters.get("properties", {}).values():
        parameter.pop("title", None)  # it repeats the name, and costs tokens
    description = inspect.getdoc(tool) or ""
    function = {"name": tool.__name__, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def run_tool(tool: Callable[..., Any], arguments: Mapping[str, Any]) -> str | list[Part]:
    """Calls it with arguments of the types that it declares, and spells its result."""
    result = _adapter(tool).validate_json(json.dumps(arguments))
    if isinstance(result, str):
        return result
    if is_pillows(result):
        return read_images(result)
    return _adapter(Any).dump_json(result, fallback=str).decode()
