"""The front door."""

import logging
import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from typing_extensions import Self, Unpack

from . import _abi
from ._answer import Answer, T
from ._chat import Chat
from ._embedding import Asked, Text, run_embedding
from ._images import read_message
from ._job import Job
from ._keywords import ModelOptions
from ._library import path_to_c, tokens_to_c
from ._options import (
    Images,
    Lora,
    Message,
    Options,
    Path,
    Progress,
    Prompt,
    chosen,
    request_options,
    setting_names,
    spell,
)
from ._progress import Reporter, show_progress
from ._request import Request
from ._stream import Stream, raise_warnings
from ._worker import Worker


class Model:
    """A loaded model. Threads and tasks may share it, and their requests then run together.

    `name` is a GGUF file, a Hugging Face folder, or "owner/repo[:quant]", which is downloaded
    unless it is in the cache. `progress(what, done, total)` follows downloading and loading; by
    default a terminal shows them. The model closes when its `with` block ends, or once nothing
    refers to it.
    """

    def __init__(
        self,
        name: Path,
        *,
        progress: Progress | None = show_progress,
        **options: Unpack[ModelOptions],
    ) -> None:
        path = path_to_c("a model's name", name)
        given = spell(chosen(options, setting_names(per_request=False)))
        self._worker = worker = Worker()
        self._runtime = runtime = worker.runtime
        weakref.finalize(self, worker.close)
        reporter = Reporter(progress)

        def report(what: str, done: int, total: int) -> bool:
            return reporter(what, done, total) and not worker.closing

        with reporter:
            try:
                worker.call(lambda: runtime.open(path, given, report))
                raise_warnings(runtime.warnings)
            except BaseException:
                worker.close()
                raise
        self.drafter = runtime.drafter
        """The learned drafter that was found or given, and why it was chosen."""
        if self.drafter.wants_general:  # advice, which no filter of warnings should make an error
            logging.getLogger("forerun").warning(
                "`forerun pull --drafter` or forerun.pull_drafter() would make this model faster"
            )
        self.path = os.fsdecode(runtime.path)
        self.info = runtime.info
        self.context = runtime.context
        """In tokens. A prompt and its answer together never exceed it."""
        self.embedder = runtime.embedder
        """What a model that embeds or reranks gives; None for one that generates."""

    def generate(
        self,
        prompt: Prompt,
        *,
        images: Images = None,
        output: type[T] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Answer[T]:
        """Answers a user's text or a list of OpenAI-style messages, or continues token ids.

        `images` are paths, files' bytes or Pillow images, and go with the user's last message.
        `output` is a Pydantic model, another type that Pydantic knows, or a JSON Schema. The text
        is then JSON of that shape, and the answer's `value` is the object.
        """
        return self.batch([prompt], images=images, output=output, **options)[0]

    def stream(
        self,
        prompt: Prompt,
        *,
        images: Images = None,
        output: type[T] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> Stream[T]:
        """Starts what `generate` does, and returns at once."""
        return self._start([prompt], images, output, options, streamed=True)[0]

    def batch(
        self,
        prompts: Iterable[Prompt],
        *,
        images: Images = None,
        output: type[T] | Mapping[str, Any] | None = None,
        **options: Unpack[Options],
    ) -> list[Answer[T]]:
        """Answers several prompts in shared passes. Each gets the bits that it would get alone."""
        if isinstance(prompts, str):
            raise TypeError("batch takes a list of prompts; generate takes one")
        with ExitStack() as running:
            streams = self._start(prompts, images, output, options, streamed=False)
            for stream in streams:
                running.enter_context(stream)
            return [stream.answer() for stream in streams]

    def chat(
        self, messages: Iterable[Message] = (), *, max_rounds: int = 8, **options: Unpack[Options]
    ) -> Chat:
        """Starts a conversation that keeps its history, and runs the tools that the model calls.

        After `max_rounds` of calls in a row, the model has to answer without tools.
        """
        request_options(options)
        return Chat(self, map(read_message, messages), max_rounds, options)

    def embed(
        self,
        texts: str | Iterable[Text],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
    ) -> list[Any]:
        """Gives a text's vector as a list of floats, or for several texts a list of those.

        A text may be token ids. `prompt`, or the model's own of `prompt_name`, goes before each.
        One that is too long raises LimitError, unless you ask to `truncate` it.
        """
        asked = Asked(None, prompt_name, prompt, dimensions, normalize, truncate)
        if isinstance(texts, str):
            return list(run_embedding(self._worker, [texts], asked)[0])
        return run_embedding(self._worker, texts, asked)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        normalize: bool | None = None,
        truncate: bool = False,
    ) -> list[float]:
        """Gives each document's score, in their order. A higher one answers the query better."""
        if not isinstance(query, str) or isinstance(documents, str):
            raise TypeError("rerank takes one query and a list of documents")
        asked = Asked(query, prompt_name, prompt, None, normalize, truncate)
        return [score for (score,) in run_embedding(self._worker, documents, asked)]

    def load_lora(self, path: Path) -> Lora:
        """Reads a PEFT folder or a GGUF adapter, for the `lora` option of any request."""
        name = path_to_c("an adapter's path", path)
        address = self._worker.call(lambda: self._runtime.open_lora(name))
        return Lora(os.fsdecode(name), self._runtime, address)

    def tokenize(
        self, text: str, *, add_special: bool = False, parse_special: bool = True
    ) -> list[int]:
        """`add_special` adds what the model expects around a text, such as BOS."""
        flags = _abi.FR_TOKENIZE_ADD_SPECIAL if add_special else 0
        flags |= _abi.FR_TOKENIZE_PARSE_SPECIAL if parse_special else 0
        return self._worker.call(lambda: self._runtime.tokenize(text, flags))

    def detokenize(self, tokens: Iterable[int], *, special: bool = True) -> str:
        ids = tokens_to_c("a token", tokens)
        flags = _abi.FR_DETOKENIZE_SPECIAL if special else 0
        return self._worker.call(lambda: self._runtime.detokenize(ids, flags))

    def save(self) -> None:
        """Writes the `ngram_dynamic` cache now, and not only every three minutes and on closing."""
        self._worker.call(self._runtime.save)

    def close(self) -> None:
        """Cancels what is running, and frees the weights."""
        self._worker.close()
        raise_warnings(self._runtime.warnings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<forerun.Model {self.path!r}, {self.info.weight_types}, context {self.context}>"

    def _start(
        self,
        prompts: Iterable[Prompt],
        images: Images,
        output: object,
        options: Options,
        streamed: bool,
    ) -> list[Stream[Any]]:
        request = Request(options, output, images, self._runtime)
        jobs = [Job(prompt, request, streamed) for prompt in prompts]
        streams: list[Stream[Any]] = [Stream(job, self._worker, self) for job in jobs]
        self._worker.submit(jobs)
        return streams
