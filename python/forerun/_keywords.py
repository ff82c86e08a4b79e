"""The library's settings as keywords. `make reference` writes this file: do not edit it."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class ModelOptions(TypedDict, total=False):
    offline: bool | None
    """never use the network."""
    quant: str | None
    """quantise float weights: q4_0, q4_k_m, q5_k_m, q6_k or q8_0."""
    pooling: Literal["mean", "cls", "last", "none", "rank", "off"] | None
    """embed with mean, cls, last or none, rerank with rank, or generate with off (default: the
    model's own)."""
    mmproj: str | PathLike[str] | None
    """the GGUF file of the tower through which the model sees images (default: the model's own, or
    the one beside it)."""
    no_mmproj: bool | None
    """use no vision tower, so that the model reads only text."""
    image_min_tokens: int | None
    """fewest tokens for an image, if the model's images vary in size (default: the model's own)."""
    image_max_tokens: int | None
    """most tokens for an image, if the model's images vary in size (default: the model's own)."""
    threads: int | None
    """threads that compute (default: the usable physical cores)."""
    cpu_tier: str | None
    """the kernels: portable, avx2, avxvnni, avx512, neon or i8mm (default: the fastest)."""
    device: str | None
    """the back end: cpu or cuda (default: cpu)."""
    gpu_layers: int | None
    """on a GPU, run only this many of the last layers there (default: those that fit)."""
    memory_budget: int | None
    """the memory for weights, KV and drafters, in bytes (default: 90% of what is free)."""
    device_budget: int | None
    """a GPU's memory for weights, KV and drafters, in bytes (default: 15/16 of what is free
    there)."""
    expert_cache_bytes: int | None
    """stream a mixture's experts through a cache this large, in bytes (default: only if they do not
    fit)."""
    expert_cache_policy: str | None
    """what the expert cache keeps: auto, lru or classlru (default: auto)."""
    expert_cpu_share: float | None
    """with a GPU, compute this share of the expert cache's misses on the CPU."""
    look_ahead: bool | None
    """always read experts on a guess, not only while that measures faster."""
    no_look_ahead: bool | None
    """read no expert on a guess."""
    map_experts: bool | None
    """use no expert cache, and leave experts to the system's paging."""
    context: int | None
    """the context in tokens, which all requests share (default: the model's, or what fits)."""
    sequences: int | None
    """requests that run at once, while others wait (default: 8)."""
    kv_type: Literal["f16", "q8_0"] | None
    """the KV cache's keys and values: f16 for 16 bits each, or q8_0 for 8 (default: f16)."""
    longrope: Literal["short", "long"] | None
    """a LongRoPE model's frequencies: short or long (default: short)."""
    chunk: int | None
    """most prompt tokens in a pass (default: 128, or 48 beside answers)."""
    checkpoint_mib: int | None
    """MiB for resuming recurrent and windowed layers (default: up to 2048)."""
    isolate: bool | None
    """share no prompts or learned drafts between requests."""
    owners: int | Sequence[int] | None
    """the values of `owner` for which drafters keep what they learn (default: only 0)."""
    prefix_cache: str | PathLike[str] | None
    """keep what prompts computed in this folder, which then holds your texts."""
    prefix_cache_mib: int | None
    """the most MiB that this folder holds; 0 only reads it (default: 16384)."""
    owner_mask: int | None
    """on disk, a request's owner is its `owner` XOR this."""
    route_trace: str | PathLike[str] | None
    """record each token's experts, for 'forerun experts replay'."""
    spec: str | None
    """the drafters: auto, none, or their names with commas (default: auto)."""
    draft_model: str | PathLike[str] | None
    """any smaller model, or a draft head, to guess with."""
    no_auto_draft: bool | None
    """neither look for a drafter nor download one."""
    eagle_layers: str | None
    """the layers whose input an EAGLE-3 head reads, such as 2,16,29 (default: as its files say)."""
    draft_min: int | None
    """fewest guesses in a pass, as far as there are any."""
    draft_max: int | None
    """most guesses in a pass (default: 63, which is the limit)."""
    verify: Literal["exact", "residual"] | None
    """the verifier: exact, or residual, which changes a seed's text (default: exact)."""
    ngram_static: str | PathLike[str] | None
    """an n-gram cache to guess from."""
    ngram_dynamic: str | PathLike[str] | None
    """an n-gram cache that also learns; it holds fragments of your texts."""
    ngram_warm: str | PathLike[str] | None
    """an n-gram cache made from the model (default: the one that 'forerun ngram warm' saved)."""
    no_warm_cache: bool | None
    """do not look for the cache that 'forerun ngram warm' saved."""
    chat_template: str | None
    """a Jinja template, or chatml, to use instead of the model's."""
    chat_template_file: str | PathLike[str] | None
    """a file with such a template."""
    chat_template_kwargs: Mapping[str, Any] | str | None
    """an object of further variables for the template."""
    chat_format: str | None
    """how the model writes tool calls (default: as its template suggests)."""
    reasoning: Literal["on", "off", "auto"] | None
    """whether the model is asked to think (default: auto, as the template has it)."""
    reasoning_effort: str | None
    """the template's reasoning_effort, such as low or high (default: its own)."""
    reasoning_format: Literal["auto", "deepseek", "none"] | None
    """none leaves reasoning in the answer (default: auto, which keeps it apart)."""
    reasoning_budget: int | None
    """most tokens of reasoning; -1 is no limit (default: -1)."""
    bos_token: str | None
    """the template's bos_token (default: the tokenizer's)."""
    eos_token: str | None
    """the template's eos_token (default: the tokenizer's)."""
    loras: str | PathLike[str] | Sequence[str | PathLike[str]] | None
    """apply a LoRA adapter: a PEFT folder or a GGUF file."""
    scaled_loras: str | Sequence[str] | None
    """apply an adapter with a scale."""
    loras_unapplied: bool | None
    """load the adapters with a scale of 0."""


class RequestSettings(TypedDict, total=False):
    grammar: str | None
    """a grammar in GBNF, or in Lark after %llguidance."""
    grammar_file: str | PathLike[str] | None
    """a file with such a grammar; a .lark file is Lark."""
    lark: str | None
    """a grammar in Lark."""
    json_schema: Mapping[str, Any] | str | None
    """a JSON Schema; {} is any JSON."""
    json_schema_file: str | PathLike[str] | None
    """a file with a JSON Schema."""
    regex: str | None
    """a regular expression for the whole text."""
    grammar_triggers: str | Sequence[str] | None
    """start the grammar only where this text appears."""
    grammar_trigger_tokens: str | Sequence[str] | None
    """start the grammar only at this token, by id or spelling."""
    grammar_trigger_patterns: str | Sequence[str] | None
    """start the grammar only at this regex's first capture, or else its match."""
    max_tokens: int | None
    """most tokens in an answer; -1 is no limit (default: -1)."""
    stop: str | Sequence[str] | None
    """end the answer before this text."""
    ignore_eos: bool | None
    """never choose an end token, unless a grammar leaves no other."""
    seed: int | None
    """the same seed gives the same answer (default: -1, a random one)."""
    samplers: str | None
    """the samplers in order, such as 'penalties;top_k;temperature', or their letters (default:
    edskypmxt)."""
    temperature: float | None
    """the temperature; 0 is greedy (default: 0.8)."""
    top_k: int | None
    """keep this many of the likeliest tokens; 0 is off (default: 40)."""
    top_p: float | None
    """keep the likeliest tokens that add up to this; 1 is off (default: 0.95)."""
    min_p: float | None
    """drop tokens under this share of the likeliest; 0 is off (default: 0.05)."""
    typical_p: float | None
    """keep the most typical tokens that add up to this; 1 is off (default: 1)."""
    top_n_sigma: float | None
    """keep logits within this many deviations of the best; -1 is off (default: -1)."""
    xtc_probability: float | None
    """how often XTC excludes the top choices."""
    xtc_threshold: float | None
    """the probability that makes a top choice for XTC (default: 0.1)."""
    min_keep: int | None
    """fewest tokens that typical, top-p, min-p and XTC leave."""
    logit_bias: Mapping[int, float] | None
    """add to a token's logit, as in 15043+1 or 15043-inf."""
    repeat_last_n: int | None
    """recent tokens that the penalties look at; -1 is all (default: 64)."""
    repeat_penalty: float | None
    """divide the logits of recent tokens by this (default: 1)."""
    presence_penalty: float | None
    """subtract this from the logits of recent tokens."""
    frequency_penalty: float | None
    """subtract this for each time that a recent token appears."""
    dry_multiplier: float | None
    """DRY's penalty for tokens that lengthen a repeat; 0 is off."""
    dry_base: float | None
    """how fast DRY's penalty grows (default: 1.75)."""
    dry_allowed_length: int | None
    """the length of repeat where DRY starts (default: 2)."""
    dry_penalty_last_n: int | None
    """recent tokens that DRY looks at; -1 is all (default: 64)."""
    dry_sequence_breakers: str | Sequence[str] | None
    """a text that ends a repeat for DRY (default: newline, colon, quote and asterisk)."""
    dynatemp_range: float | None
    """let the temperature follow the entropy by this much."""
    dynatemp_exponent: float | None
    """the exponent of a dynamic temperature (default: 1)."""
    adaptive_target: float | None
    """the probability that adaptive_p aims for, if `samplers` lists it; -1 is off (default: -1)."""
    adaptive_decay: float | None
    """how long adaptive_p remembers, from 0 to 0.99 (default: 0.9)."""
    mirostat: int | None
    """use Mirostat 1 or 2 instead of the filters; 0 is off."""
    mirostat_tau: float | None
    """Mirostat's target surprise in bits (default: 5)."""
    mirostat_eta: float | None
    """Mirostat's learning rate (default: 0.1)."""
    top_logprobs: int | None
    """report this many of the likeliest tokens at each position."""
    sampled_logprobs: bool | None
    """report probabilities as they are after the grammar and the samplers."""
    prompt_logprobs: bool | None
    """score the prompt too, which reads all of it afresh."""
    special_text: bool | None
    """spell out special tokens in the answer."""
    fresh: bool | None
    """read the whole prompt, whatever is cached."""
    owner: int | None
    """only requests with the same owner reuse each other's prompts or drafts."""
    group: int | None
    """requests in one group count as one when slots are shared out; 0 is none."""
