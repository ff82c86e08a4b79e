"""The keyword arguments of a model and of a request. None always stands for the default."""

import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

Path = str | os.PathLike[str]
Message = Mapping[str, Any]
Prompt = str | Sequence[Message] | Sequence[int]
Tool = Callable[..., Any] | Mapping[str, Any]
Progress = Callable[[str, int, int], object]


@dataclass(frozen=True, eq=False)
class Lora:
    """An adapter from `Model.load_lora`. It stays loaded until its model closes."""

    path: str
    _model: object = field(repr=False)
    _address: int = field(repr=False)


class ModelOptions(TypedDict, total=False):
    """Only `quant`, `kv_type`, `longrope`, `verify` and the chat's settings change an answer."""

    quant: str | None
    """Quantise float weights while loading: q4_0, q4_k_m, q5_k_m, q6_k or q8_0."""
    context: int | None
    """Tokens, shared by all requests. The default is the model's, or what fits."""
    sequences: int | None
    """Requests that run at once, while others wait; default 8."""
    threads: int | None
    kv_type: Literal["f16", "q8_0"] | None
    longrope: Literal["short", "long"] | None
    """A LongRoPE model's frequencies. The default, short, holds a text to the original context."""
    cpu_tier: Literal["portable", "avx2", "avx512", "neon"] | None
    chunk: int | None
    memory_budget: int | None
    """Bytes for weights, KV and drafters."""
    checkpoint_mib: int | None
    isolate: bool | None
    """No request reuses another's prompt, or drafts from its text."""
    owners: Sequence[int] | None
    """The values of `owner` for which drafters keep what they learn; default only 0."""
    offline: bool | None

    device: Literal["cpu", "cuda"] | None
    gpu_layers: int | None
    """How many of the last layers run on the GPU; default all."""

    spec: str | None
    """The drafters: auto, none, or a list with commas."""
    draft_model: Path | None
    """A smaller model with the same tokens, or an EAGLE head."""
    eagle_layers: str | None
    """Those that an EAGLE-3 head reads, such as "2,16,29", if its files do not say."""
    draft_min: int | None
    draft_max: int | None
    verify: Literal["exact", "residual"] | None
    ngram_static: Path | None
    ngram_warm: Path | None
    ngram_dynamic: Path | None
    """A cache that learns. It is written by `save` and when the model closes."""

    expert_cache_bytes: int | None
    expert_cache_policy: str | None
    expert_cpu_share: float | None
    look_ahead: bool | None
    no_look_ahead: bool | None
    map_experts: bool | None

    chat_template: str | None
    """Jinja source, in place of the model's."""
    chat_format: str | None
    """How the model writes tool calls, if not as its template suggests."""


class Options(TypedDict, total=False):
    """The samplers have llama.cpp's names, defaults and meanings."""

    system: str | None
    raw: bool | None
    """Continue the text as it is, without the chat template."""
    max_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    """The default is a random one, which the answer reports."""
    lora: Lora | Mapping[Lora, float] | None

    tools: Sequence[Tool] | None
    """Functions with annotations and a docstring, or OpenAI-style definitions."""
    tool_choice: str | None
    """auto, none, required, or the name of the one tool to call."""
    parallel_tool_calls: bool | None
    thinking: bool | None
    thinking_budget_tokens: int | None
    chat_template_kwargs: Mapping[str, Any] | None

    regex: str | None
    grammar: str | None
    """GBNF."""
    lark: str | None

    top_logprobs: int | None
    prompt_logprobs: bool | None
    sampled_logprobs: bool | None
    fresh: bool | None
    """Read the whole prompt, whatever is cached."""
    owner: int | None
    """Only requests with the same one reuse each other's prompts, or draft from their text."""
    group: int | None
    """Requests with the same one count as one when seats and pages are shared out."""

    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    ignore_eos: bool | None
    logit_bias: Mapping[int, float] | None
    samplers: str | None
    min_keep: int | None
    repeat_last_n: int | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_penalty_last_n: int | None
    dry_sequence_breakers: Sequence[str] | None
    top_n_sigma: float | None
    typical_p: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    dynatemp_range: float | None
    dynatemp_exponent: float | None
    adaptive_target: float | None
    adaptive_decay: float | None
    mirostat: Literal[0, 1, 2] | None
    mirostat_tau: float | None
    mirostat_eta: float | None


def chosen(given: Mapping[str, Any], known: type) -> dict[str, Any]:
    """The options that are set. A name that is not `known` is refused, as a function would."""
    for name in given:
        if name not in known.__annotations__:
            near = difflib.get_close_matches(name, known.__annotations__, 1)
            hint = f"; did you mean '{near[0]}'?" if near else ""
            raise TypeError(f"unknown option '{name}'{hint}")
    return {name: value for name, value in given.items() if value is not None}
