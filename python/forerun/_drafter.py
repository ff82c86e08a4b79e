"""The learned drafter that a model finds, and the general one that serves any."""

import ctypes as c
import os
from contextlib import ExitStack
from dataclasses import dataclass

from . import _abi
from ._library import call, decode, library
from ._options import Progress
from ._progress import Reporter, show_progress


@dataclass(frozen=True)
class Drafter:
    source: str
    """Where it was found, such as "beside" or "general"; or "none"."""
    path: str | None
    reason: str
    passed_over: tuple[str, ...]
    """Each better one, with why it is not used."""
    wants_general: bool
    """`pull_drafter` would make the model faster."""


def read_drafter(choice: _abi.fr_drafter_choice) -> Drafter:
    return Drafter(
        decode(choice.source),
        os.fsdecode(choice.path) if choice.path else None,
        decode(choice.reason),
        tuple(decode(choice.passed_over[i]) for i in range(choice.passed_over_count)),
        choice.wants_general,
    )


def pull_drafter(*, progress: Progress | None = show_progress) -> str:
    """Downloads the general drafter, which local files then use too, and returns its path."""
    lib, options, path = library(), _abi.fr_runtime_options(), _abi.fr_text()
    lib.fr_runtime_options_init(c.byref(options), c.sizeof(options))
    with Reporter(progress) as report, ExitStack() as scratch:
        options.progress = _abi.ProgressFunction(lambda _, what, *n: report(decode(what), *n))
        call(lib.fr_fetch_drafter, None, None, c.byref(options), c.byref(path))
        scratch.callback(lib.fr_text_free, c.byref(path))
        return os.fsdecode(c.string_at(path.data, path.size))
