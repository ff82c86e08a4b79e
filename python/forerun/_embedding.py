"""Texts on their way to vectors or scores."""

import ctypes as c
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from . import _abi
from ._errors import ArgumentError
from ._library import create, exception, library, to_c, tokens_to_c
from ._runtime import Runtime
from ._worker import Worker

Text = str | Iterable[int]


@dataclass
class Asked:
    """The members of fr_embedding_options."""

    query: str | None = None
    prompt_name: str | None = None
    prompt: str | None = None
    dimensions: int | None = None
    normalize: bool | None = None
    truncate: bool = False

    def to_c(self) -> _abi.fr_embedding_options:
        options = _abi.fr_embedding_options()
        library().fr_embedding_options_init(c.byref(options), c.sizeof(options))
        if self.query is not None:
            options.query = query = str.encode(self.query)
            options.query_size = len(query)
        for name in ("prompt_name", "prompt"):
            if (value := getattr(self, name)) is not None:
                setattr(options, name, to_c(name, value, c.c_char_p))
        if self.dimensions is not None:
            options.dimensions = to_c("dimensions", self.dimensions, c.c_int32)
            if options.dimensions == 0:
                raise ArgumentError("dimensions is 0; leave it out to keep all")
        if self.normalize is not None:
            options.normalize = bool(self.normalize)
        options.truncate = bool(self.truncate)
        return options


def _input(text: Text) -> _abi.fr_embedding_input:
    if isinstance(text, str):
        data = text.encode()
        return _abi.fr_embedding_input(text=data, size=len(data))
    if isinstance(text, bytes) or not isinstance(text, Iterable):
        raise TypeError(f"a text cannot be of type {type(text).__name__}")
    ids = tokens_to_c("a token", text)
    return _abi.fr_embedding_input(tokens=ids, token_count=len(ids))


class _Embedding:
    """Only the worker's thread calls these methods."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._owned = ExitStack()

    def start(self, inputs: "c.Array[Any]", options: _abi.fr_embedding_options) -> None:
        lib, runtime = library(), self._runtime
        arguments = runtime.handle, inputs, len(inputs), c.byref(options)
        handle = create(self._owned, lib.fr_embedding_create, lib.fr_embedding_free, *arguments)
        self._info: _abi.fr_embedding_info = lib.fr_embedding_get_info(handle).contents
        runtime.embeddings.add(self._owned)
        lib.fr_embedding_submit(runtime.handle, handle)

    def advance(self) -> list[Any] | None:
        """Runs a pass, which may serve other threads too. Gives the results once they are whole."""
        info = self._info
        library().fr_runtime_step(self._runtime.handle, None)  # a failure reaches those it touches
        if not info.finished:
            return None
        if info.status:
            raise exception(info.status, info.error)
        size = info.dimensions
        vectors = (info.vectors[i * size : (i + 1) * size] for i in range(info.vector_count))
        embedder = self._runtime.embedder
        if embedder and embedder.pooling == "none":
            counts = info.token_counts[: info.input_count]
            return [[next(vectors) for _ in range(count)] for count in counts]
        return list(vectors)

    def end(self) -> None:
        self._runtime.embeddings.discard(self._owned)
        self._owned.close()


def run_embedding(worker: Worker, texts: Iterable[Text], asked: Asked) -> list[Any]:
    listed = [_input(text) for text in texts]  # which keeps what they point to
    inputs, options = (_abi.fr_embedding_input * len(listed))(*listed), asked.to_c()
    embedding = _Embedding(worker.runtime)
    try:
        worker.call(lambda: embedding.start(inputs, options))
        while (results := worker.call(embedding.advance)) is None:
            pass
        return results
    finally:
        with suppress(ArgumentError):  # closing the model has ended it
            worker.call(embedding.end)
