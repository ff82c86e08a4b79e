"""The parts of include/forerun.h that this package uses, under the same names.

A struct here may stop short of the header's. tests/python/library/test_abi.py compares the two.
"""

import ctypes as c
from typing import Annotated, Any, TypeVar, get_type_hints

Bool = Annotated[bool, c.c_bool]
Int = Annotated[int, c.c_int32]
Size = Annotated[int, c.c_size_t]
Wide = Annotated[int, c.c_uint64]
Float = Annotated[float, c.c_float]
Double = Annotated[float, c.c_double]
String = Annotated[bytes, c.c_char_p]
Address = Annotated[int, c.c_void_p]
Ints = Annotated[Any, c.POINTER(c.c_int32)]
Floats = Annotated[Any, c.POINTER(c.c_float)]
Strings = Annotated[Any, c.POINTER(c.c_char_p)]

ProgressFunction = c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_char_p, c.c_uint64, c.c_uint64)
LogFunction = c.CFUNCTYPE(None, c.c_void_p, c.c_char_p)

FR_TOKENIZE_ADD_SPECIAL = 1
FR_TOKENIZE_PARSE_SPECIAL = 2
FR_DETOKENIZE_SPECIAL = 1
FR_SETTING_SWITCH, FR_SETTING_INTEGER, FR_SETTING_UNSIGNED = 0, 1, 2
FR_SETTING_NUMBER, FR_SETTING_TEXT, FR_SETTING_PATH = 3, 4, 5
FR_ABOUT_GRAMMAR = 1 << 6
FR_ABOUT_ANSWER = 1 << 7
FR_FINISH_LENGTH = 3
FR_FINISH_CONTEXT = 4
FR_FINISH_CANCELLED = 5
FR_FINISH_ERROR = 6

S = TypeVar("S", bound=c.Structure)


def struct(cls: type[S]) -> type[S]:
    """Lays a struct out from its annotations, which give both the Python and the C type."""
    hints = get_type_hints(cls, include_extras=True)
    cls._fields_ = [(name, hint.__metadata__[0]) for name, hint in hints.items()]
    return cls


@struct
class fr_error(c.Structure):
    status: Int
    message: Annotated[bytes, c.c_char * 1020]


@struct
class fr_tokens(c.Structure):
    ids: Ints
    count: Size


@struct
class fr_text(c.Structure):
    data: Address
    size: Size


@struct
class fr_setting(c.Structure):
    name: String
    group: Int
    type: Int
    is_list: Bool
    changes_output: Bool
    help: String
    default_number: Double
    default_text: String
    least: Double
    most: Double
    choices: String
    flags: String
    value_name: String
    fields: String
    gguf_key: String
    config_keys: String
    sampler: String


@struct
class fr_runtime_options(c.Structure):
    size: Size
    host: Address
    progress: Annotated[Any, ProgressFunction]
    log: Annotated[Any, LogFunction]


@struct
class fr_drafter_choice(c.Structure):
    source: String
    path: String
    reason: String
    passed_over: Strings
    passed_over_count: Size
    wants_general: Bool


@struct
class fr_embedder_info(c.Structure):
    pooling: String
    reranks: Bool
    normalizes: Bool
    dimensions: Int
    max_tokens: Int
    prompt_names: Strings
    prompts: Strings
    prompt_count: Size
    default_prompt_name: String


@struct
class fr_runtime_info(c.Structure):
    path: String
    model: Address
    engine: Address
    chat_template: String
    loras: Address
    lora_paths: Address
    lora_count: Size
    sequences: Int
    drafter: Annotated[Any, c.POINTER(fr_drafter_choice)]
    embedder: Annotated[Any, c.POINTER(fr_embedder_info)]


@struct
class fr_model_info(c.Structure):
    name: String
    architecture: String
    format: String
    weight_types: String
    kv_type: String
    cpu_tier: String
    parameters: Wide
    layers: Int
    width: Int
    heads: Int
    kv_heads: Int
    head_size: Int
    ffn_width: Int
    vocabulary: Int
    trained_context: Int
    default_context: Int
    threads: Int
    weight_bytes: Wide
    mapped_bytes: Wide
    kv_bytes_per_token: Wide
    memory_budget: Wide
    experts: Int
    experts_chosen: Int
    expert_bytes: Wide
    expert_cache_bytes: Wide
    state_bytes: Wide
    has_mtp: Bool
    gpu_layers: Int
    device: String
    device_bytes: Wide
    device_budget: Wide
    longrope_context: Int
    embedder: Address
    vision: Address
    no_vision: String


@struct
class fr_logprob(c.Structure):
    token: Int
    logprob: Float


@struct
class fr_drafter_count(c.Structure):
    name: String
    drafted: Size
    accepted: Size


@struct
class fr_result(c.Structure):
    finish: Int
    text: Address
    text_size: Size
    tokens: Ints
    logprobs: Floats
    token_count: Size
    prompt_count: Size
    prompt_cached: Size
    drafted: Size
    drafts_accepted: Size
    passes: Size
    prompt_ms: Double
    decode_ms: Double
    model_ms: Double
    draft_ms: Double
    grammar_ms: Double
    sample_ms: Double
    top_logprobs: Annotated[Any, c.POINTER(fr_logprob)]
    top_count: Size
    guessed_by: Strings
    drafters: Annotated[Any, c.POINTER(fr_drafter_count)]
    drafter_count: Size
    text_ends: Address
    stop: String
    error: String
    prompt_read: Size
    prompt_logprobs: Floats
    prompt_top_logprobs: Address
    prompt_logprob_count: Size
    pauses: Size
    running: Bool
    status: Int


@struct
class fr_chat_task_info(c.Structure):
    prompt: Address
    prompt_size: Size
    tokens: Ints
    token_count: Size
    format: String
    grammar: Address
    warnings: Strings
    warning_count: Size


@struct
class fr_tool_call(c.Structure):
    id: String
    name: String
    arguments: Address
    arguments_size: Size


@struct
class fr_message(c.Structure):
    content: Address
    content_size: Size
    reasoning: Address
    reasoning_size: Size
    calls: Annotated[Any, c.POINTER(c.POINTER(fr_tool_call))]
    call_count: Size


@struct
class fr_completion_info(c.Structure):
    request: Address
    result: Annotated[Any, c.POINTER(fr_result)]
    message: Annotated[Any, c.POINTER(fr_message)]
    task: Annotated[Any, c.POINTER(fr_chat_task_info)]
    seed: Wide


@struct
class fr_embedding_input(c.Structure):
    text: String
    size: Size
    tokens: Ints
    token_count: Size


@struct
class fr_embedding_options(c.Structure):
    size: Size
    query: String
    query_size: Size
    prompt_name: String
    prompt: String
    dimensions: Int
    normalize: Int
    truncate: Bool


@struct
class fr_embedding_info(c.Structure):
    finished: Bool
    status: Int
    error: String
    vectors: Floats
    vector_count: Size
    dimensions: Size
    input_count: Size
    token_counts: Annotated[Any, c.POINTER(c.c_size_t)]


_P, _SIZE, _STATUS = c.c_void_p, c.c_size_t, c.c_int32

# The result, then the parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "fr_tokens_free": (None, _P),
    "fr_text_free": (None, _P),
    "fr_tokenize": (_STATUS, _P, _P, _SIZE, c.c_uint32, _P, _P),
    "fr_detokenize": (_STATUS, _P, _P, _SIZE, c.c_uint32, _P, _P),
    "fr_image_url": (_STATUS, _P, _SIZE, _P, _P),
    "fr_catch_truncation": (None,),
    "fr_model_get_info": (c.POINTER(fr_model_info), _P),
    "fr_model_tokenizer": (_P, _P),
    "fr_lora_open": (_STATUS, _P, _P, _P, _P),
    "fr_lora_close": (None, _P),
    "fr_engine_save": (_STATUS, _P, _P),
    "fr_engine_context": (c.c_int32, _P),
    "fr_setting_at": (c.POINTER(fr_setting), _SIZE),
    "fr_settings_create": (_STATUS, _P, _P),
    "fr_settings_free": (None, _P),
    "fr_settings_set": (_STATUS, _P, _P, _P, _P),
    "fr_settings_use_lora": (_STATUS, _P, _P, c.c_float, _P),
    "fr_runtime_options_init": (None, _P, _SIZE),
    "fr_runtime_open": (_STATUS, _P, _P, _P, _P, _P),
    "fr_fetch_drafter": (_STATUS, _P, _P, _P, _P, _P),
    "fr_runtime_close": (_STATUS, _P, _P),
    "fr_runtime_get_info": (c.POINTER(fr_runtime_info), _P),
    "fr_runtime_chat": (_STATUS, _P, _P, _SIZE, _P, _P, _P),
    "fr_runtime_complete": (_STATUS, _P, _P, _SIZE, _P, _P, _P),
    "fr_runtime_step": (_STATUS, _P, _P),
    "fr_completion_get_info": (c.POINTER(fr_completion_info), _P),
    "fr_completion_cancel": (_STATUS, _P, _P),
    "fr_completion_free": (None, _P),
    "fr_embedding_options_init": (None, _P, _SIZE),
    "fr_embedding_create": (_STATUS, _P, _P, _SIZE, _P, _P, _P),
    "fr_embedding_submit": (None, _P, _P),
    "fr_embedding_get_info": (c.POINTER(fr_embedding_info), _P),
    "fr_embedding_free": (None, _P),
}
