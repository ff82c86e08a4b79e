"""Run open language models on this machine.

    model = forerun.Model("HuggingFaceTB/SmolLM2-135M-Instruct")
    print(model.generate("Why is the sky blue?"))

The compiled library is loaded with the first model.
"""

from ._answer import Answer, Delta, Guesses, Stats, ToolCall
from ._chat import Chat
from ._drafter import Drafter, pull_drafter
from ._errors import (
    ArgumentError,
    Error,
    FileError,
    LimitError,
    MalformedError,
    NetworkError,
    NotFoundError,
    OutOfMemoryError,
    OutputError,
    UnsupportedError,
)
from ._keywords import ModelOptions
from ._library import catch_truncation
from ._locate import find_executable
from ._model import Model
from ._options import Image, Lora, Options
from ._runtime import EmbedderInfo, ModelInfo
from ._stream import Stream

__version__ = "0.1.0"

__all__ = [
    "Answer",
    "ArgumentError",
    "Chat",
    "Delta",
    "Drafter",
    "EmbedderInfo",
    "Error",
    "FileError",
    "Guesses",
    "Image",
    "LimitError",
    "Lora",
    "MalformedError",
    "Model",
    "ModelInfo",
    "ModelOptions",
    "NetworkError",
    "NotFoundError",
    "Options",
    "OutOfMemoryError",
    "OutputError",
    "Stats",
    "Stream",
    "ToolCall",
    "UnsupportedError",
    "catch_truncation",
    "find_executable",
    "pull_drafter",
]
