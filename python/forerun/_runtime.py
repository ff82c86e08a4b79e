"""A model's fr_runtime. Only its worker's thread calls these methods."""

import ctypes as c
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Any

from . import _abi
from ._drafter import read_drafter
from ._library import call, create, decode, library, read
from ._options import Spelled, make_settings


@dataclass(frozen=True)
class ModelInfo:
    name: str
    architecture: str
    weight_types: str
    parameters: int
    weight_bytes: int
    layers: int
    width: int
    vocabulary: int
    trained_context: int
    kv_bytes_per_token: int
    experts: int
    has_mtp: bool
    cpu_tier: str
    threads: int
    device: str
    """The GPU's name, or empty."""
    gpu_layers: int
    sees: bool
    """Whether it takes images."""


@dataclass(frozen=True)
class EmbedderInfo:
    pooling: str
    reranks: bool
    normalizes: bool
    dimensions: int
    max_tokens: int
    prompts: dict[str, str]
    default_prompt_name: str | None


def _read_embedder(found: _abi.fr_embedder_info) -> EmbedderInfo:
    names, prompts = found.prompt_names, found.prompts
    return EmbedderInfo(
        pooling=decode(found.pooling),
        reranks=found.reranks,
        normalizes=found.normalizes,
        dimensions=found.dimensions,
        max_tokens=found.max_tokens,
        prompts={decode(names[i]): decode(prompts[i]) for i in range(found.prompt_count)},
        default_prompt_name=decode(found.default_prompt_name) or None,
    )


class Runtime:
    def __init__(self) -> None:
        self.handle = self.sequences = 0
        self.warnings: deque[str] = deque()  # for a caller's thread to raise
        self.embeddings: set[ExitStack] = set()  # what frees each that is under way
        self._lib = library()
        self._owned = ExitStack()

    def open(self, name: bytes, given: Spelled, report: Callable[[str, int, int], bool]) -> None:
        """`report` returns False to give up."""
        lib, warnings = self._lib, self.warnings
        self._report = report
        self._callbacks = callbacks = _abi.fr_runtime_options()
        lib.fr_runtime_options_init(c.byref(callbacks), c.sizeof(callbacks))
        callbacks.progress = _abi.ProgressFunction(
            lambda _, what, *n: self._report(decode(what), *n)
        )
        callbacks.log = _abi.LogFunction(lambda _, warning: warnings.append(decode(warning)))
        with ExitStack() as scratch:
            arguments = name, make_settings(scratch, given), c.byref(callbacks)
            self.handle = create(self._owned, lib.fr_runtime_open, self._close, *arguments)
        self._report = lambda *_: True  # the caller's may refer to the model, and so keep it open
        self._parts = parts = lib.fr_runtime_get_info(self.handle).contents
        self._tokenizer = lib.fr_model_tokenizer(parts.model)
        self.path: bytes = parts.path
        self.sequences = max(parts.sequences, 1)  # an embedder must start a job to refuse it
        self.drafter = read_drafter(parts.drafter.contents)
        self.embedder = _read_embedder(parts.embedder.contents) if parts.embedder else None
        self.context: int = (
            self.embedder.max_tokens if self.embedder else lib.fr_engine_context(parts.engine)
        )
        found = lib.fr_model_get_info(parts.model).contents
        values: list[Any] = [getattr(found, field.name) for field in fields(ModelInfo)[:-1]]
        values = [value if isinstance(value, int) else decode(value) for value in values]
        values.append(bool(found.vision))
        self.info = ModelInfo(*values)
        self.no_vision = decode(found.no_vision)

    def _close(self, handle: object) -> None:
        call(self._lib.fr_runtime_close, handle)

    def close(self) -> None:
        while self.embeddings:
            self.embeddings.pop().close()
        self._owned.close()

    def step(self) -> None:
        call(self._lib.fr_runtime_step, self.handle)

    def save(self) -> None:
        if self._parts.engine:
            call(self._lib.fr_engine_save, self._parts.engine)

    def open_lora(self, path: bytes) -> int:
        lib = self._lib
        return create(self._owned, lib.fr_lora_open, lib.fr_lora_close, self._parts.model, path)

    def tokenize(self, text: str, flags: int) -> list[int]:
        data, tokens = str.encode(text), _abi.fr_tokens()
        call(self._lib.fr_tokenize, self._tokenizer, data, len(data), flags, c.byref(tokens))
        try:
            return list(tokens.ids[: tokens.count])
        finally:
            self._lib.fr_tokens_free(c.byref(tokens))

    def detokenize(self, ids: "c.Array[c.c_int32]", flags: int) -> str:
        text = _abi.fr_text()
        call(self._lib.fr_detokenize, self._tokenizer, ids, len(ids), flags, c.byref(text))
        try:
            return read(text.data, text.size)
        finally:
            self._lib.fr_text_free(c.byref(text))
