/* forerun.h - run open language models, verifying a tree of guessed tokens in every pass.
 *
 * Start with fr_runtime, at the end of this file: a model that is ready to answer. The objects
 * before it are its parts, for programs that need more control.
 *
 * Errors     A function that can fail returns a status and, when `error` is not NULL, a one-line
 *            message, which names any setting in `backticks`. Its outputs are then empty. The
 *            library never prints and never exits.
 * Options    Fill a struct with its _init function, then change what you need. NULL means the
 *            defaults. Each struct carries its size, so that later releases can add fields.
 * Ownership  Arguments are copied unless a comment says otherwise. Destructors accept NULL.
 *            Structs handed out by const pointer belong to the library and may grow at the end.
 * Threads    Models, tokenizers and chats never change once made, so threads may share them.
 *            An engine and its requests are used by one thread at a time. */
#ifndef FORERUN_H
#define FORERUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define FR_API __attribute__((visibility("default")))
#else
#define FR_API
#endif

#define FR_VERSION "0.1.0"

/* The version of the library that is running, which may be newer than this header. */
FR_API const char *fr_version(void);

/* ---- Errors and buffers ---- */

typedef enum fr_status {
    FR_OK = 0,
    FR_ERR_ARGUMENT = 1,    /* the caller passed a value that makes no sense */
    FR_ERR_MALFORMED = 2,   /* a file, template or request is damaged or inconsistent */
    FR_ERR_UNSUPPORTED = 3, /* valid, but this release cannot run it */
    FR_ERR_NOT_FOUND = 4,   /* no such file or repository, or no right to read it */
    FR_ERR_LIMIT = 5,       /* past a documented limit, such as the context */
    FR_ERR_MEMORY = 6,
    FR_ERR_IO = 7,
    FR_ERR_NETWORK = 8,
    FR_ERR_CANCELLED = 9,
} fr_status;

typedef struct fr_error {
    fr_status status;
    char message[1020];
} fr_error;

typedef int32_t fr_token;

typedef struct fr_tokens {
    fr_token *ids;
    size_t count;
} fr_tokens;

typedef struct fr_text {
    char *data; /* followed by a NUL that `size` does not count */
    size_t size;
} fr_text;

/* Free what a function stored in the struct, and leave it empty. */
FR_API void fr_tokens_free(fr_tokens *tokens);
FR_API void fr_text_free(fr_text *text);

/* Reports work on the calling thread; `total` is 0 when unknown. Return false to cancel. */
typedef bool (*fr_progress_fn)(void *user, const char *what, uint64_t done, uint64_t total);

/* Takes a warning: one line about something that was left out or changed, but did not fail. */
typedef void (*fr_log_fn)(void *user, const char *warning);

/* ---- Finding and downloading models ---- */

typedef struct fr_resolve_options {
    size_t size;
    bool offline;        /* never use the network; HF_HUB_OFFLINE sets this too */
    bool refresh;        /* ask the hub for its newest revision even if a whole one is cached */
    bool tokenizer_only; /* skip safetensors weights */
    fr_progress_fn progress;
    void *progress_user;
} fr_resolve_options;

FR_API void fr_resolve_options_init(fr_resolve_options *options, size_t size);

/* Turns a GGUF file, a Hugging Face folder or "owner/repo[:quant]" into a local path. A repository
 * is downloaded into the standard Hugging Face cache unless it is there already. */
FR_API fr_status fr_resolve(const char *name, const fr_resolve_options *options, fr_text *path,
                            fr_error *error);

/* ---- Tokenizers ---- */

typedef struct fr_tokenizer fr_tokenizer;

enum {
    FR_TOKENIZE_ADD_SPECIAL = 1,   /* add what the model expects around a text, such as BOS */
    FR_TOKENIZE_PARSE_SPECIAL = 2, /* a special token's spelling becomes that token */
};

enum {
    FR_DETOKENIZE_SPECIAL = 1, /* spell out special tokens instead of dropping them */
};

/* Opens the tokenizer of a GGUF file or a Hugging Face folder, without reading any weights. */
FR_API fr_status fr_tokenizer_open(const char *path, fr_tokenizer **tokenizer, fr_error *error);
FR_API void fr_tokenizer_close(fr_tokenizer *tokenizer);

typedef struct fr_tokenizer_info {
    const char *bos_token; /* a spelling, or NULL if the files name no such token */
    const char *eos_token;
    const char *chat_template;          /* Jinja source, or NULL */
    const char *tool_use_chat_template; /* NULL unless there is a separate one for tools */
    const fr_token *end_tokens;         /* all that end an answer */
    size_t end_token_count;
    fr_token bos_id; /* or -1 */
    fr_token eos_id;
    size_t vocabulary; /* one more than the highest id; a model's may be padded past it */
} fr_tokenizer_info;

/* The result lives as long as the tokenizer. */
FR_API const fr_tokenizer_info *fr_tokenizer_get_info(const fr_tokenizer *tokenizer);

FR_API fr_status fr_tokenize(const fr_tokenizer *tokenizer, const char *text, size_t size,
                             unsigned flags, fr_tokens *tokens, fr_error *error);

/* The result is valid UTF-8: bytes that form no character become U+FFFD. */
FR_API fr_status fr_detokenize(const fr_tokenizer *tokenizer, const fr_token *ids, size_t count,
                               unsigned flags, fr_text *text, fr_error *error);

/* One token's own bytes, which may be part of a character and keep any leading space. `flags` are
 * fr_detokenize's. An id outside the vocabulary has none. */
FR_API fr_status fr_token_piece(const fr_tokenizer *tokenizer, fr_token token, unsigned flags,
                                fr_text *bytes, fr_error *error);

/* ---- Grammars ---- */

/* A grammar never changes once compiled, so threads and requests may share it. */
typedef struct fr_grammar fr_grammar;

typedef enum fr_grammar_kind {
    FR_GRAMMAR_GBNF = 0, /* or Lark, if the source starts with %llguidance */
    FR_GRAMMAR_JSON_SCHEMA = 1,
    FR_GRAMMAR_REGEX = 2, /* must match the whole text */
    FR_GRAMMAR_LARK = 3,
} fr_grammar_kind;

/* A pattern is an ECMAScript regex. The grammar takes over from its first capture that is not
 * empty, or else from the start of the match, so a grammar spells its own trigger. */
typedef enum fr_trigger_kind {
    FR_TRIGGER_TOKEN = 0,
    FR_TRIGGER_WORD = 1,
    FR_TRIGGER_PATTERN = 2,      /* matches anywhere in the output */
    FR_TRIGGER_FULL_PATTERN = 3, /* matches all of the output so far */
} fr_trigger_kind;

typedef struct fr_trigger {
    fr_trigger_kind kind;
    fr_token token;   /* for FR_TRIGGER_TOKEN */
    const char *text; /* for the others */
} fr_trigger;

typedef struct fr_grammar_options {
    size_t size;
    const char *source_name;    /* what error messages call it */
    const fr_trigger *triggers; /* with any, the grammar is lazy: text is free until one fires */
    size_t trigger_count;
} fr_grammar_options;

typedef enum fr_match {
    FR_MATCH_COMPLETE = 0,
    FR_MATCH_UNFINISHED = 1, /* the text is the start of a match, but ends early */
    FR_MATCH_FAILED = 2,
} fr_match;

FR_API void fr_grammar_options_init(fr_grammar_options *options, size_t size);

/* `tokenizer` must outlive the grammar. It may be NULL if you only check text and the grammar names
 * no tokens. Syntax errors give the line and column. A grammar that no text matches is refused. */
FR_API fr_status fr_grammar_compile(const fr_tokenizer *tokenizer, fr_grammar_kind kind,
                                    const char *source, size_t size,
                                    const fr_grammar_options *options, fr_grammar **grammar,
                                    fr_error *error);
FR_API void fr_grammar_free(fr_grammar *grammar);

/* Checks a whole text, ignoring triggers. `offset`, which may be NULL, receives the position of
 * the first byte that cannot be matched, or `size` if there is none. */
FR_API fr_status fr_grammar_check(const fr_grammar *grammar, const char *text, size_t size,
                                  fr_match *match, size_t *offset, fr_error *error);

/* ---- Chat templates ---- */

typedef struct fr_chat fr_chat;
typedef struct fr_model fr_model;

typedef struct fr_chat_options {
    size_t size;
    const char *source;      /* a Jinja template; NULL takes the tokenizer's own */
    const char *source_name; /* what error messages call it */
    const char *bos_token;   /* NULL takes the tokenizer's */
    const char *eos_token;
    int64_t now; /* the Unix time that templates see; -1, the default, reads the clock */

    const char *format;          /* of calls and reasoning, such as "hermes"; NULL detects it */
    const char *template_kwargs; /* a JSON object, which a request's chat_template_kwargs amends */
    int32_t thinking; /* enable_thinking, unless kwargs say: 0, 1, or -1, the default, for unset */
    int32_t reasoning_budget;  /* most tokens of reasoning; -1, the default, is no limit */
    bool reasoning_in_content; /* leave reasoning in a reply's content, markers and all */

    /* What the content must match unless a request has its own schema or grammar; or NULL. */
    const char *grammar;
    fr_grammar_kind grammar_kind;

    /* To take images: the tokenizer's model, which must outlive the chat; or NULL. */
    const fr_model *model;
    int32_t context; /* the images of a longer prompt are not decoded; 0 takes the model's */
} fr_chat_options;

FR_API void fr_chat_options_init(fr_chat_options *options, size_t size);

/* `tokenizer` must outlive the chat. It may be NULL if `source` is given and you only render. */
FR_API fr_status fr_chat_create(const fr_tokenizer *tokenizer, const fr_chat_options *options,
                                fr_chat **chat, fr_error *error);
FR_API void fr_chat_free(fr_chat *chat);

/* Builds the prompt for an OpenAI-style request: {"messages": [...], "tools": [...], ...}. Each
 * image appears as the model's one marker. */
FR_API fr_status fr_chat_render(const fr_chat *chat, const char *request, size_t size,
                                fr_text *prompt, fr_error *error);

/* The same prompt as tokens. A special token's spelling inside the request stays text, which
 * tokenizing the rendered string cannot guarantee. Each image appears as all of its placeholders,
 * so these tokens count it, but only a task from fr_chat_prepare shows it to the model. */
FR_API fr_status fr_chat_tokenize(const fr_chat *chat, const char *request, size_t size,
                                  fr_tokens *prompt, fr_error *error);

/* ---- Images: see docs/guide/images.md ----
 *
 * The content of any message may have parts {"type": "image_url", "image_url": {"url": URL}}. The
 * URL is a data: URL, since the library fetches nothing and opens no path that a request names. */

enum { FR_MAX_IMAGES = 256 }; /* in one request */

/* That URL, for the bytes of a PNG, JPEG, WebP or GIF file. It needs no escaping in JSON. Only the
 * file's header is checked here. */
FR_API fr_status fr_image_url(const void *bytes, size_t size, fr_text *url, fr_error *error);

/* ---- Models ---- */

typedef struct fr_model_options {
    size_t size;
    const char *quant;      /* quantise float weights while loading, such as "q4_0"; or NULL */
    const char *kv_type;    /* "f16" (also NULL) or "q8_0"; this and `quant` change the output */
    const char *cpu_tier;   /* portable, avx2, avxvnni, avx512, neon or i8mm; NULL: the fastest */
    int32_t threads;        /* for loading, and its engines' default; 0 counts the usable cores */
    int32_t context;        /* if engines will ask for one: repacking then leaves room for it */
    bool describe_only;     /* check and describe the model, but read no weights */
    uint64_t memory_budget; /* bytes for weights, KV and drafters; 0 follows the free memory */
    fr_progress_fn progress;
    void *progress_user;

    /* For mixtures of experts: see docs/reference/expert-cache.md. None changes the output. */
    uint64_t expert_cache_bytes;     /* 0 streams experts only if they do not fit the budget */
    const char *expert_cache_policy; /* "auto" (also NULL), "lru" or "classlru" */
    bool no_look_ahead;              /* read no expert on a guess */
    bool map_experts;                /* use no cache, and leave them to the system's paging */
    bool look_ahead;                 /* always guess; by default, only while it measures faster */

    const char *eagle_layers; /* that an EAGLE-3 head reads, such as "2,16,29"; NULL for its own */

    /* For a GPU: see docs/guide/gpu.md. None of these changes the output. */
    const char *device;     /* "cpu" (also NULL) or "cuda" */
    int32_t gpu_layers;     /* the last layers, which run there; negative, the default: what fits */
    float expert_cpu_share; /* of the experts that its cache misses, which the CPU then computes */

    /* Which of a LongRoPE model's frequencies: "short" (also NULL), which hold a text to the
     * original context, or "long". It changes the output. */
    const char *longrope;

    uint64_t kept_bytes; /* of the budget, that weights leave free if they can: see wanted_bytes */

    /* How a text's states become its vector: "mean", "cls", "last", "none" or "rank". NULL follows
     * the model's files. With it, a model that would generate text embeds or reranks instead, and
     * "off" does the reverse. */
    const char *pooling;

    /* For images. All of these change the output. */
    const char *mmproj;       /* the GGUF file of the vision tower; NULL finds the model's own */
    bool no_mmproj;           /* use no tower, so that the model reads only text */
    int32_t image_min_tokens; /* bounds for one image, in families whose images vary in size; */
    int32_t image_max_tokens; /* 0 follows the model's files */

    uint64_t device_budget; /* as memory_budget, of a GPU's memory */
} fr_model_options;

/* The tower through which a model sees. Each engine loads it when its first image arrives. */
typedef struct fr_vision_info {
    const char *family;
    const char *path; /* the file or folder that holds it */
    uint64_t bytes;   /* of the memory budget, for its weights and its work */
} fr_vision_info;

/* What a model that embeds or reranks texts gives: see docs/guide/embeddings.md. */
typedef struct fr_embedder_info {
    const char *pooling;
    bool reranks;                    /* it scores a text against a query, and gives no vectors */
    bool normalizes;                 /* by default: see fr_embedding_options */
    int32_t dimensions;              /* of a vector; 1 if it reranks */
    int32_t max_tokens;              /* of a text, with its prompt, query and special tokens */
    const char *const *prompt_names; /* such as "query" and "document" */
    const char *const *prompts;      /* one for each name */
    size_t prompt_count;
    const char *default_prompt_name; /* or NULL */
} fr_embedder_info;

typedef struct fr_model_info {
    const char *name;
    const char *architecture;
    const char *format;       /* "gguf" or "safetensors" */
    const char *weight_types; /* most bytes first, such as "q4_0, q6_k" */
    const char *kv_type;
    const char *cpu_tier;
    uint64_t parameters;
    int32_t layers;
    int32_t width;
    int32_t heads;
    int32_t kv_heads;
    int32_t head_size;
    int32_t ffn_width;
    int32_t vocabulary;
    int32_t trained_context;
    int32_t default_context; /* the longest that fits the budget, up to the trained one */
    int32_t threads;
    uint64_t weight_bytes;
    uint64_t mapped_bytes; /* the part of weight_bytes that is read in place from the file */
    uint64_t kv_bytes_per_token;
    uint64_t memory_budget;
    int32_t experts;             /* in each layer that is a mixture; 0 for a dense model */
    int32_t experts_chosen;      /* by each token */
    uint64_t expert_bytes;       /* their part of weight_bytes */
    uint64_t expert_cache_bytes; /* what each engine keeps of them if they stream; otherwise 0 */
    uint64_t state_bytes;        /* for each running request: windowed and recurrent layers, which
                                    kv_bytes_per_token leaves out */
    bool has_mtp;                /* its files have a layer for multi-token prediction */
    int32_t gpu_layers;
    const char *device;       /* the GPU's name, or NULL */
    uint64_t device_bytes;    /* what the weights take there, a cache of experts included */
    uint64_t device_budget;   /* for those, KV and drafters */
    int32_t longrope_context; /* the longest text, under LongRoPE's short frequencies; or 0 */
    const fr_embedder_info *embedder; /* NULL for a model that generates; no model does both */
    const fr_vision_info *vision;     /* NULL if it cannot see images, */
    const char *no_vision;            /* and then a phrase that says why */
} fr_model_info;

FR_API void fr_model_options_init(fr_model_options *options, size_t size);

/* Opens a GGUF file (of a split one, any part) or a Hugging Face folder. */
FR_API fr_status fr_model_open(const char *path, const fr_model_options *options, fr_model **model,
                               fr_error *error);
FR_API void fr_model_close(fr_model *model);

/* Opens something to guess for `target`, as an engine's draft_model. The files tell whether it is a
 * smaller model or a head (docs/reference/drafters.md). Unless `quant` is given, a folder's weights
 * and a head's floats become q8_0. A head needs its target until it is closed, and has no
 * tokenizer. */
FR_API fr_status fr_model_open_draft(const fr_model *target, const char *path,
                                     const fr_model_options *options, fr_model **draft,
                                     fr_error *error);

/* Weights that are mapped or streamed come from the model's files while it is open. This fails, for
 * good, once one has been overwritten or truncated. So does every step, but a drafter only stops
 * guessing. Removing a file, or renaming another over it, does no harm. */
FR_API fr_status fr_model_check_files(const fr_model *model, fr_error *error);

/* A mapped file that is truncated in the middle of a step raises SIGBUS. This installs a handler
 * for the process, with which that step fails like any other. Other causes of the signal go to
 * the earlier handler. The library installs none unless you call this. */
FR_API void fr_catch_truncation(void);

/* Both results live as long as the model. */
FR_API const fr_model_info *fr_model_get_info(const fr_model *model);
FR_API const fr_tokenizer *fr_model_tokenizer(const fr_model *model);

/* ---- LoRA adapters: see docs/guide/adapters.md ---- */

/* An adapter never changes once opened, so threads, engines and requests may share it. */
typedef struct fr_lora fr_lora;

typedef struct fr_lora_use {
    const fr_lora *lora;
    float scale; /* 1 is as trained, and 0 leaves it out */
} fr_lora_use;

/* Reads a PEFT folder or a GGUF adapter. `model` must outlive it. */
FR_API fr_status fr_lora_open(const fr_model *model, const char *path, fr_lora **lora,
                              fr_error *error);
FR_API void fr_lora_close(fr_lora *lora);

/* ---- Quantising ---- */

typedef struct fr_quantize_options {
    size_t size;
    int32_t threads;         /* 0 counts the usable cores; the file is the same for any number */
    fr_progress_fn progress; /* counts the bytes of weights written */
    void *progress_user;
} fr_quantize_options;

FR_API void fr_quantize_options_init(fr_quantize_options *options, size_t size);

/* Writes a float GGUF file or a Hugging Face folder as a GGUF file of the type `quant`: "q4_0",
 * "q4_0_gptq" (which runs the model, to calibrate it), "q4_k_m", "q5_k_m", "q6_k", "q8_0", "f16",
 * "bf16" or "f32". `output` changes only on success, and may not be part of the input. */
FR_API fr_status fr_quantize(const char *input, const char *quant, const char *output,
                             const fr_quantize_options *options, fr_error *error);

/* ---- Generation ---- */

/* A thread pool and a memory budget for several models. Their steps take turns, in order, so a
 * custom sampler cannot step another of them, and no callback can open one. */
typedef struct fr_host fr_host;

/* 0 counts the usable cores, or follows the free memory. A host must outlive its users. */
FR_API fr_status fr_host_create(int32_t threads, uint64_t memory_budget, fr_host **host,
                                fr_error *error);
FR_API void fr_host_free(fr_host *host);

/* The part of the budget that no open runtime holds. A runtime holds its draft model and `loras`,
 * but neither mapped weights nor the adapters that you open afterwards. */
FR_API uint64_t fr_host_spare_bytes(const fr_host *host);

typedef struct fr_engine fr_engine;
typedef struct fr_request fr_request;

enum { FR_MAX_OWNERS = 256 };

/* None of these but `verify` changes a token or a log-probability, though the context limits their
 * number. */
typedef struct fr_engine_options {
    size_t size;
    int32_t context;   /* tokens of KV, shared by all requests; 0 takes the model's default */
    int32_t sequences; /* requests that run at once, while others wait; default 1 */
    int32_t threads;   /* 0 takes the model's */
    int32_t chunk;     /* most prompt tokens in a pass; 0 picks a good size */
    int32_t draft_min; /* bounds on a request's drafted nodes in a pass; default 0 */
    int32_t draft_max; /* -1, the default, leaves it to the planner */
    const char *spec;  /* "auto" (also NULL), "none", or a list, such as "grammar,ngram" */

    const fr_model *draft_model; /* see fr_model_open_draft; must outlive the engine */
    const char *ngram_static;    /* paths of n-gram caches, or NULL: one made from a corpus, */
    const char *ngram_warm;      /* one made from the model, */
    const char *ngram_dynamic;   /* and one that learns, which need not exist yet */
    const char *verify; /* "exact" (also NULL), or "residual", which changes a seed's text */

    int32_t checkpoint_mib; /* for resuming recurrent and windowed layers; -1, the default, picks */
    bool isolate;           /* no request reuses another's prompt, or drafts from its text */

    /* If not NULL, a failure to read ngram_static or ngram_warm stores that pointer here. */
    const char **unreadable_cache;

    /* What you would like to have of the memory budget, as a server does for waiting requests. A
     * default context leaves it up to a quarter of the room. Any context must leave an eighth of
     * it, or half of the room if that is less. See the engine's spare_bytes. */
    uint64_t wanted_bytes;

    /* The owners of requests for whom drafters keep what they learn; with none, just owner 0.
     * Each has an equal share of the room, and unless it is 0 the file `ngram_dynamic`.OWNER, in 16
     * hex digits. Any other owner's requests learn only from their own text. */
    const uint64_t *owners;
    size_t owner_count; /* at most FR_MAX_OWNERS */

    fr_host *host; /* whose threads to use, in place of `threads`; or NULL */
    fr_log_fn log; /* hears of a drafter that is left out, or that shortens the context */
    void *log_user;

    /* A folder in which prompts' KV outlasts the engine, or NULL: see docs/guide/prefix-cache.md.
     * With one, steps tell `log` of a failure to write, so `log_user` must outlive the engine. */
    const char *prefix_cache;
    int32_t prefix_cache_mib; /* the most that the folder holds; default 16384, and 0 only reads */
    /* On disk a request's owner is `owner` XOR this, so give each user the same in every run. */
    uint64_t owner_mask;
} fr_engine_options;

/* The options that only some drafters use. */
enum {
    FR_USES_DRAFT_MODEL = 1,
    FR_USES_NGRAM_STATIC = 2, /* and ngram_warm */
    FR_USES_NGRAM_DYNAMIC = 4,
};

/* Checks a value of `spec`, and tells which of those it would use, so that no other is loaded. */
FR_API fr_status fr_spec_uses(const char *spec, unsigned *uses, fr_error *error);

/* The drafters that `spec` can name, in the order of a result's; NULL past the last. */
FR_API const char *fr_drafter_name(size_t index);

typedef struct fr_logit_bias {
    fr_token token;
    float bias; /* -INFINITY bans the token */
} fr_logit_bias;

/* What a caller's own sampler sees: the tokens that are still in the running, in no set order. */
typedef struct fr_sampler_view {
    const fr_token *ids;
    float *logits; /* one for each id, to change in place; -INFINITY drops the token */
    size_t count;
    const fr_token *history; /* the prompt, then the answer so far */
    size_t history_count;
    size_t position; /* how many of those are the answer's */
    uint64_t random; /* bits that depend only on the seed, the position and the sampler */
} fr_sampler_view;

/* Both functions run inside fr_engine_step, once for each real token and never for a guess. */
typedef struct fr_custom_sampler {
    size_t size;      /* sizeof(fr_custom_sampler) */
    const char *name; /* its place in `samplers`; if NULL or not listed, it runs before the list */
    void (*apply)(void *user, const fr_sampler_view *view);
    void (*accept)(void *user, fr_token token); /* may be NULL */
    void *user;                                 /* must outlive the request */
} fr_custom_sampler;

/* The samplers have llama.cpp's names, defaults and meanings: see docs/reference/samplers.md. */
typedef struct fr_request_options {
    size_t size;
    int32_t max_tokens; /* -1, the default, runs until an end token or the end of the context */
    float temperature;  /* default 0.8; 0 is greedy */
    int32_t top_k;      /* default 40; 0 is off */
    float top_p;        /* default 0.95; 1 is off */
    float min_p;        /* default 0.05; 0 is off */
    bool ignore_eos;    /* never choose an end token, unless a grammar leaves no other */
    uint64_t seed;      /* default 0 */
    const char *const *stop; /* the text ends just before the first of these to appear */
    size_t stop_count;

    const fr_grammar *grammar; /* compiled for the model's tokenizer; must outlive the request */
    const char *samplers; /* their order, as "top_k;temperature" or "kt"; NULL is "edskypmxt" */
    const fr_custom_sampler *const *custom_samplers;
    size_t custom_sampler_count;
    const fr_logit_bias *logit_bias; /* repeats add up, and unknown tokens are skipped */
    size_t logit_bias_count;
    int32_t top_logprobs; /* report this many of the likeliest tokens at each position */
    int32_t min_keep;     /* the fewest tokens that typical_p, top_p, min_p and XTC leave */

    int32_t repeat_last_n; /* default 64; -1 is all of the text */
    float repeat_penalty;  /* default 1, which is off */
    float presence_penalty;
    float frequency_penalty;
    float dry_multiplier;                     /* default 0, which is off */
    float dry_base;                           /* default 1.75 */
    int32_t dry_allowed_length;               /* default 2 */
    int32_t dry_penalty_last_n;               /* default 64; -1 is all of the text */
    const char *const *dry_sequence_breakers; /* default newline, colon, quote and asterisk */
    size_t dry_sequence_breaker_count;

    float top_n_sigma;       /* default -1, which is off */
    float typical_p;         /* default 1, which is off */
    float xtc_probability;   /* default 0, which is off */
    float xtc_threshold;     /* default 0.1 */
    float dynatemp_range;    /* default 0, which is off */
    float dynatemp_exponent; /* default 1 */
    float adaptive_target;   /* default -1, which is off; `samplers` must list adaptive_p too */
    float adaptive_decay;    /* default 0.9 */
    float mirostat_tau;      /* default 5 */
    float mirostat_eta;      /* default 0.1 */
    int32_t mirostat;        /* 1 or 2 takes the place of `samplers`; default 0 */

    bool special_text;     /* spell out special tokens in the text, except the end token */
    bool prompt_logprobs;  /* score the prompt too, which reads all of it afresh */
    bool fresh;            /* read the whole prompt, whatever is cached */
    bool sampled_logprobs; /* report the answer's chances after the grammar and samplers */

    const fr_lora_use *loras; /* added in this order; the adapters must outlive the request */
    size_t lora_count;

    /* Whose request it is; default 0. Only requests with the same owner reuse each other's prompts
     * or draft from each other's text: see the engine's `owners`. */
    uint64_t owner;

    /* Requests with the same group, such as the choices for one prompt, count as one when seats are
     * shared out. With 0, the default, a request stands alone. */
    uint64_t group;

    /* fr_chat_task_apply's own. Neither read it nor set it. */
    struct {
        const struct fr_task_hooks *hooks;
        const void *grammar;
    } task;

    const struct fr_images *images; /* for forerun_tools.h; a task brings its own */
} fr_request_options;

typedef struct fr_logprob {
    fr_token token;
    float logprob;
} fr_logprob;

typedef enum fr_finish {
    FR_FINISH_NONE = 0, /* still waiting or running */
    FR_FINISH_END_TOKEN = 1,
    FR_FINISH_STOP_STRING = 2,
    FR_FINISH_LENGTH = 3, /* max_tokens was reached */
    FR_FINISH_CONTEXT = 4,
    FR_FINISH_CANCELLED = 5,
    FR_FINISH_ERROR = 6, /* the step that ended it returned the cause */
} fr_finish;

typedef struct fr_drafter_count {
    const char *name; /* as in `spec`; lives as long as the program */
    size_t drafted;
    size_t accepted;
} fr_drafter_count;

/* What a request has produced so far. The text only ever grows, in whole UTF-8 characters, and
 * holds back what may turn out to be a stop string, so it can be streamed as it is. */
typedef struct fr_result {
    fr_finish finish;
    const char *text; /* NUL-terminated */
    size_t text_size;
    const fr_token *tokens; /* the end token included */
    const float *logprobs;  /* natural logs of the model's own probabilities, before sampling */
    size_t token_count;
    size_t prompt_count;
    size_t prompt_cached; /* prompt tokens whose KV came from another request */
    size_t drafted;
    size_t drafts_accepted;
    size_t passes; /* decode passes; the first token comes from the prompt's last pass */
    double prompt_ms;
    double decode_ms;
    /* Where those two went. A pass that serves several requests counts in full for each. */
    double model_ms;
    double draft_ms; /* checking guesses against the grammar included */
    double grammar_ms;
    double sample_ms;
    const fr_logprob *top_logprobs; /* top_count for each token, likeliest first, like `logprobs` */
    size_t top_count;
    const char *const *guessed_by;    /* for each token, a drafter's name or NULL */
    const fr_drafter_count *drafters; /* the same names, in the same order, in every result */
    size_t drafter_count;

    /* For each token, the size of the text once it was added. The last few may be past
     * `text_size`, while text is held back or after a stop string. */
    const size_t *text_ends;
    const char *stop;   /* the stop string that ended it, or NULL */
    const char *error;  /* the message that goes with FR_FINISH_ERROR, or NULL */
    size_t prompt_read; /* prompt tokens done so far, the cached ones included */
    /* If asked for: entry i is about prompt token i + 1, since nothing predicts the first. */
    const float *prompt_logprobs;
    const fr_logprob *prompt_top_logprobs; /* top_count for each entry */
    size_t prompt_logprob_count;
    size_t pauses;          /* how often it gave up its seat and pages to others */
    bool running;           /* false while it waits, and once it has finished */
    fr_status status;       /* the cause that goes with FR_FINISH_ERROR */
    bool incomplete;        /* max_tokens or the context ended it where its grammar allows no end */
    size_t prompt_restored; /* the part of prompt_cached that came from the prefix cache's folder */
    size_t images_encoded;  /* that the tower read for it, since no cache had them */
    double image_ms;        /* the part of prompt_ms that the tower took */
} fr_result;

typedef struct fr_engine_stats {
    size_t running;
    size_t waiting;
    size_t page_tokens;
    size_t pages;
    size_t pages_in_use; /* by running requests */
    size_t pages_cached; /* kept for later prompts, until they are needed */
    size_t checkpoints;  /* saved recurrent states */
    /* The rest count from the engine's creation. */
    uint64_t passes;
    uint64_t rows;
    uint64_t turns; /* the requests that each pass served, added up */
    uint64_t pauses;
    uint64_t prompt_tokens; /* those that were computed */
    uint64_t cached_tokens; /* and those that were not */
    uint64_t generated_tokens;
    uint64_t drafts; /* trees with at least one guess */
    uint64_t drafted_tokens;
    uint64_t accepted_tokens;
    uint64_t longest_sequence;
    double prompt_ms; /* a step's time is split between these two by its rows */
    double decode_ms;
    uint64_t spare_bytes; /* of the memory budget, which the engine will never use */

    /* With a prefix cache: */
    uint64_t restored_tokens;
    uint64_t restored_bytes;
    uint64_t saved_bytes;
    uint64_t unsaved_bytes; /* that wait to be written now */

    uint64_t images_encoded;
    double image_ms; /* the part of prompt_ms that the tower took */
} fr_engine_stats;

/* An expert cache's figures, since its engine's creation. */
typedef struct fr_expert_stats {
    uint64_t slots;
    uint64_t uses;    /* of an expert by a layer in a pass; passes that read prompts do not count */
    uint64_t hits;    /* the uses that found it in the cache, or on its way there */
    uint64_t guesses; /* experts read on a guess */
    uint64_t guesses_used; /* and the hits that they made */
    uint64_t bytes_read;
    uint64_t prompt_bytes_read; /* the part of that which passes with prompts read */
    double stalled_ms;          /* waiting for reads, in all passes */
    bool direct_reads;          /* false if the file system refused them */
} fr_expert_stats;

FR_API void fr_engine_options_init(fr_engine_options *options, size_t size);
FR_API void fr_request_options_init(fr_request_options *options, size_t size);

/* The same, with the settings that the model's files recommend (docs/reference/samplers.md) laid
 * over the defaults. `samplers` may then point into the model. */
FR_API void fr_request_options_init_for(const fr_model *model, fr_request_options *options,
                                        size_t size);

/* `model` must outlive the engine, and the engine its requests. */
FR_API fr_status fr_engine_create(const fr_model *model, const fr_engine_options *options,
                                  fr_engine **engine, fr_error *error);
FR_API void fr_engine_free(fr_engine *engine);

/* Writes what the engine has learned to its `ngram_dynamic` file, if it has one and there is
 * anything new. Call it now and then, and before freeing the engine, which does not save that.
 * Both wait until the prefix cache has been written. */
FR_API fr_status fr_engine_save(fr_engine *engine, fr_error *error);

/* The same on a thread of its own, so that no step waits for a lock or a disk. It starts nothing
 * while a save is under way, and returns the failure of the one before, if there was one. */
FR_API fr_status fr_engine_start_save(fr_engine *engine, fr_error *error);

/* The context in tokens: a request's prompt and answer together never exceed it. */
FR_API int32_t fr_engine_context(const fr_engine *engine);

/* The drafters that it has started, such as "grammar,ngram,recycle", or "". */
FR_API const char *fr_engine_drafters(const fr_engine *engine);

/* Queues a request. Pass the whole prompt each time: the engine reuses what it can. */
FR_API fr_status fr_engine_submit(fr_engine *engine, const fr_token *prompt, size_t count,
                                  const fr_request_options *options, fr_request **request,
                                  fr_error *error);

/* Runs one pass over the weights for all running requests. After a failure, the requests that it
 * touched have finished with FR_FINISH_ERROR and the engine can go on. A request whose grammar is
 * still at work on another thread gains nothing from the step. */
FR_API fr_status fr_engine_step(fr_engine *engine, fr_error *error);

/* Whether any request is unfinished. */
FR_API bool fr_engine_busy(const fr_engine *engine);

/* Brings the figures up to date. The struct lives as long as the engine. */
FR_API const fr_engine_stats *fr_engine_get_stats(fr_engine *engine);

/* NULL unless the model's experts stream. The struct lives as long as the engine, and changes at
 * each step. */
FR_API const fr_expert_stats *fr_engine_get_expert_stats(const fr_engine *engine);

/* Starts to record which experts each token takes, for `forerun experts replay`. The file appears
 * when a call with NULL ends the recording, and that call reports any failure to write. */
FR_API fr_status fr_engine_record_routes(fr_engine *engine, const char *path, fr_error *error);

/* The struct lives as long as the request; the arrays in it may move at each step. */
FR_API const fr_result *fr_request_result(const fr_request *request);

/* A request that is held sits out the steps, so the arrays of its result stay as they are, and any
 * thread may read them. After a second, it gives up its seat and pages to any that needs them. */
FR_API void fr_request_hold(fr_request *request, bool held);

/* Finishes the request now. What it has produced stays readable. */
FR_API void fr_request_cancel(fr_request *request);
FR_API void fr_request_free(fr_request *request);

/* A request's samplers and grammar on their own, for logits that come from elsewhere. */
typedef struct fr_sampler fr_sampler;

/* `vocabulary` is the length of a row of logits. `tokenizer` must outlive the sampler; it may be
 * NULL without a grammar, ignore_eos and DRY's breakers. The prompt may be empty. */
FR_API fr_status fr_sampler_create(const fr_tokenizer *tokenizer, size_t vocabulary,
                                   const fr_token *prompt, size_t count,
                                   const fr_request_options *options, fr_sampler **sampler,
                                   fr_error *error);
FR_API void fr_sampler_free(fr_sampler *sampler);

/* Draws the token that a request would. Until one is accepted, the same logits give the same. */
FR_API fr_status fr_sampler_choose(fr_sampler *sampler, const float *logits, fr_logprob *choice,
                                   fr_error *error);

/* Moves past `token`, which need not be the chosen one but must fit the grammar. */
FR_API fr_status fr_sampler_accept(fr_sampler *sampler, fr_token token, fr_error *error);

/* ---- Tool calls and reasoning: see docs/reference/tool-calls.md ---- */

/* A chat request made ready to run. It never changes, so threads and choices may share it. */
typedef struct fr_chat_task fr_chat_task;

typedef struct fr_chat_task_info {
    const char *prompt; /* NUL-terminated */
    size_t prompt_size;
    const fr_token *tokens; /* none if the chat has no tokenizer */
    size_t token_count;
    const char *format;        /* such as "hermes" or "generic" */
    const fr_grammar *grammar; /* NULL if the answer is free */
    /* Sentences that name what was left out: what the tools' schemas ask for and the grammar does
     * not enforce, and images if the model cannot see. */
    const char *const *warnings;
    size_t warning_count;
    size_t image_count;  /* that the model will see */
    size_t image_tokens; /* their part of token_count */
} fr_chat_task_info;

typedef struct fr_tool_call {
    const char *id;
    const char *name;      /* whole from the moment that the call appears */
    const char *arguments; /* the text of a JSON object, unless the answer was cut off */
    size_t arguments_size;
} fr_tool_call;

/* Texts are NUL-terminated, never NULL, and only ever grow, in whole UTF-8 characters. Of the
 * calls, only the last one grows. So a caller streams by remembering sizes. */
typedef struct fr_message {
    const char *content;
    size_t content_size;
    const char *reasoning;
    size_t reasoning_size;
    const fr_tool_call *const *calls;
    size_t call_count;
} fr_message;

/* Reads one answer to a task, as it is written. */
typedef struct fr_reply fr_reply;

/* Takes fr_chat_render's request, and also reads tool_choice, parallel_tool_calls, response_format,
 * json_schema, grammar, reasoning_format and thinking_budget_tokens. A last message from the
 * assistant is continued. `chat` must outlive the task, and the task its requests and replies. */
FR_API fr_status fr_chat_prepare(const fr_chat *chat, const char *request, size_t size,
                                 fr_chat_task **task, fr_error *error);

/* The same for a request's `owner`, who then shares no compiled grammar with another. */
FR_API fr_status fr_chat_prepare_for(const fr_chat *chat, uint64_t owner, const char *request,
                                     size_t size, fr_chat_task **task, fr_error *error);
FR_API void fr_chat_task_free(fr_chat_task *task);
FR_API const fr_chat_task_info *fr_chat_task_get_info(const fr_chat_task *task);

/* Sets what the task needs: `special_text`, `grammar` if it has one, its images, and stop strings
 * that end only the content. The options then point into the task. A grammar that they already hold
 * cannot be joined with calls or reasoning, and submitting them then fails: give it to the chat. */
FR_API void fr_chat_task_apply(const fr_chat_task *task, fr_request_options *options);

/* The ids of calls follow from `id_seed`, so give each reply its own. */
FR_API fr_status fr_reply_create(const fr_chat_task *task, uint64_t id_seed, fr_reply **reply,
                                 fr_error *error);
FR_API void fr_reply_free(fr_reply *reply);

/* Takes the next bytes of the answer's text, cut anywhere. What may be the start of a marker is
 * held back until more comes, or until `last`. Fails only when memory runs out. */
FR_API fr_status fr_reply_push(fr_reply *reply, const char *text, size_t size, bool last,
                               fr_error *error);

/* The struct lives as long as the reply; what it points to may move at each push. */
FR_API const fr_message *fr_reply_message(const fr_reply *reply);

/* ---- Settings ---- */

typedef enum fr_setting_type {
    FR_SETTING_SWITCH,   /* "true" or "false" */
    FR_SETTING_INTEGER,  /* of 32 bits */
    FR_SETTING_UNSIGNED, /* of 64 bits */
    FR_SETTING_NUMBER,
    FR_SETTING_TEXT,
    FR_SETTING_PATH, /* or the name of a repository, where a model is meant */
} fr_setting_type;

/* What a setting is about. A request may have its own of the last two. */
typedef enum fr_setting_group {
    FR_ABOUT_HUB = 1 << 0,
    FR_ABOUT_LOADING = 1 << 1,
    FR_ABOUT_ENGINE = 1 << 2,
    FR_ABOUT_DRAFTING = 1 << 3,
    FR_ABOUT_CHAT = 1 << 4,
    FR_ABOUT_ADAPTERS = 1 << 5,
    FR_ABOUT_GRAMMAR = 1 << 6,
    FR_ABOUT_ANSWER = 1 << 7,
} fr_setting_group;

/* A row of the table from which flags, request fields, Python's keywords and the reference come. */
typedef struct fr_setting {
    const char *name;
    fr_setting_group group;
    fr_setting_type type;
    bool is_list;             /* each value adds an item */
    bool changes_output;      /* of a setting that is not about the request itself */
    const char *help;         /* a phrase, without the default */
    double default_number;    /* of a switch or a number */
    const char *default_text; /* the default in words, where a number does not say it; or NULL */
    double least;             /* the range of a number; both are 0 if it has none */
    double most;
    /* The rest are NULL, or hold names that are separated by spaces. */
    const char *choices;     /* the only texts that it takes */
    const char *flags;       /* on the command line; one that ends in -mib counts MiB, not bytes */
    const char *value_name;  /* that the help shows after them */
    const char *fields;      /* in a request's JSON; of several, the later wins */
    const char *gguf_key;    /* where a GGUF file recommends a value */
    const char *config_keys; /* and a folder's generation_config.json; the first counts */
    const char *sampler;     /* that it turns on */
} fr_setting;

/* NULL past the last row, or for an unknown name. Rows live as long as the program. */
FR_API const fr_setting *fr_setting_at(size_t index);
FR_API const fr_setting *fr_setting_find(const char *name);

/* The value that a switch or a number of FR_ABOUT_ANSWER has in these options. */
FR_API double fr_setting_value(const fr_setting *setting, const fr_request_options *options);

/* Values that were given, by name. Those that were not follow the model's files, and then the
 * defaults. Threads may share settings that no longer change. */
typedef struct fr_settings fr_settings;

FR_API fr_status fr_settings_create(fr_settings **settings, fr_error *error);
FR_API void fr_settings_free(fr_settings *settings);

/* `value` is spelled as on a command line, as in "0.7". NULL empties a list, and takes any other
 * value back. An unknown name, or a value of the wrong type or range, changes nothing. */
FR_API fr_status fr_settings_set(fr_settings *settings, const char *name, const char *value,
                                 fr_error *error);

/* The last value that was given, or NULL. It lives as long as the settings. */
FR_API const char *fr_settings_get(const fr_settings *settings, const char *name);

/* Has a request use an adapter from fr_lora_open, in place of its runtime's. May be repeated. To
 * use none at all, empty `loras`. */
FR_API fr_status fr_settings_use_lora(fr_settings *settings, const fr_lora *lora, float scale,
                                      fr_error *error);

/* ---- Runtimes ---- */

/* A model that is ready to answer, with its drafters, chat template, adapters and caches. It and
 * its completions are used by one thread at a time, except where a comment says otherwise. */
typedef struct fr_runtime fr_runtime;

typedef struct fr_runtime_options {
    size_t size;
    fr_host *host;           /* to share with other runtimes; or NULL */
    fr_progress_fn progress; /* of downloads and loading */
    fr_log_fn log;           /* called on the thread of the call that has the warning */
    void *user;              /* for both; must outlive the runtime */
    uint64_t wanted_bytes;   /* as in fr_engine_options */
} fr_runtime_options;

/* The learned drafter that a runtime uses: see docs/reference/drafters.md. */
typedef struct fr_drafter_choice {
    /* "given", "own", "beside", "repository", "manifest", "published", "sibling", "general" or
     * "none" */
    const char *source;
    const char *path; /* NULL for none */
    const char *reason;
    const char *const *passed_over; /* a line for each better one, with why it is not used */
    size_t passed_over_count;
    bool wants_general; /* it would be faster if the general drafter were fetched */
} fr_drafter_choice;

typedef struct fr_runtime_info {
    const char *path; /* the local file or folder */
    const fr_model *model;
    fr_engine *engine;             /* NULL, like the template, if the model embeds or reranks */
    const char *chat_template;     /* the source that its chat uses */
    const fr_lora_use *loras;      /* that the settings named, with their scales */
    const char *const *lora_paths; /* one for each */
    size_t lora_count;
    int32_t sequences;
    const fr_drafter_choice *drafter;
    const fr_embedder_info *embedder; /* the model's, within `context`; NULL if it generates */
} fr_runtime_info;

FR_API void fr_runtime_options_init(fr_runtime_options *options, size_t size);

/* `name` is as for fr_resolve. `settings` may be NULL; those about requests become their defaults.
 * In a host, a runtime may take all of the budget that is left, so set `memory_budget` or `context`
 * to leave room for the next. It uses the best drafter on this machine, and downloads one only if
 * it has to download the model. */
FR_API fr_status fr_runtime_open(const char *name, const fr_settings *settings,
                                 const fr_runtime_options *options, fr_runtime **runtime,
                                 fr_error *error);

/* Downloads the best drafter for the file or folder `model`, unless it is here, and gives its path.
 * If none can be had, that is no failure, and the path has no data. A NULL `model` asks for the
 * general drafter, which serves any model, and does fail. */
FR_API fr_status fr_fetch_drafter(const char *model, const fr_settings *settings,
                                  const fr_runtime_options *options, fr_text *path,
                                  fr_error *error);

/* Saves what the drafters learned, ends a routing trace, and frees the runtime even if those fail.
 * While it has completions or unfinished embeddings, it is refused with FR_ERR_ARGUMENT and stays
 * open. */
FR_API fr_status fr_runtime_close(fr_runtime *runtime, fr_error *error);

/* The result lives as long as the runtime. Any thread may call this and the next two. */
FR_API const fr_runtime_info *fr_runtime_get_info(const fr_runtime *runtime);

/* A model without a template gets ChatML, and the first call warns of it. One whose own template is
 * broken can still complete texts, and only this fails. */
FR_API fr_status fr_runtime_get_chat(fr_runtime *runtime, const fr_chat **chat, fr_error *error);

/* For requests that you submit to its engine yourself: the defaults, then the model's own, then the
 * runtime's settings, then FR_ABOUT_ANSWER of `settings`, which may be NULL. Unless one of them has
 * a seed, it is random. The options point into the runtime and the settings. */
FR_API fr_status fr_runtime_request_options(const fr_runtime *runtime, const fr_settings *settings,
                                            fr_request_options *options, size_t size,
                                            fr_error *error);

/* One answer, as it is written. */
typedef struct fr_completion fr_completion;

typedef struct fr_completion_info {
    fr_request *request;
    const fr_result *result;
    const fr_message *message;     /* without a chat, all of the text is its content */
    const fr_chat_task_info *task; /* NULL without a chat; see its warnings */
    uint64_t seed;
} fr_completion_info;

/* Queues the answer to fr_chat_prepare's request. Fields of the request that are settings, such as
 * "temperature", count too, and `settings`, which may be NULL, lie over them. */
FR_API fr_status fr_runtime_chat(fr_runtime *runtime, const char *request, size_t size,
                                 const fr_settings *settings, fr_completion **completion,
                                 fr_error *error);

/* Queues the continuation of a prompt, with no chat template. */
FR_API fr_status fr_runtime_complete(fr_runtime *runtime, const fr_token *prompt, size_t count,
                                     const fr_settings *settings, fr_completion **completion,
                                     fr_error *error);

/* fr_engine_step, after which each completion's message is up to date. Every three minutes it
 * starts to save what the drafters learned, so call it now and then while idle too. For a model
 * that embeds or reranks, it runs one pass over a few hundred tokens of the texts that wait. */
FR_API fr_status fr_runtime_step(fr_runtime *runtime, fr_error *error);

/* Whether any request or embedding is unfinished. */
FR_API bool fr_runtime_busy(const fr_runtime *runtime);

/* The struct lives as long as the completion; what it points to may move at each step. */
FR_API const fr_completion_info *fr_completion_get_info(const fr_completion *completion);

/* Finishes it now, and releases any text that its message held back. */
FR_API fr_status fr_completion_cancel(fr_completion *completion, fr_error *error);
FR_API void fr_completion_free(fr_completion *completion);

/* ---- Embeddings and reranking: see docs/guide/embeddings.md ---- */

/* The vectors, or the scores, of some texts. A text's bits do not depend on the others. */
typedef struct fr_embedding fr_embedding;

typedef struct fr_embedding_input {
    const char *text; /* UTF-8, or NULL for tokens */
    size_t size;
    const fr_token *tokens; /* taken as they are, with no prompt, query or special tokens added */
    size_t token_count;
} fr_embedding_input;

typedef struct fr_embedding_options {
    size_t size;
    const char *query; /* asks for the score of each text against this, in place of its vector */
    size_t query_size;
    const char *prompt_name; /* one of the model's; NULL takes its default, if it has one */
    const char *prompt;      /* or this text; it goes before each text, or instructs a reranker */
    int32_t dimensions;      /* the first to keep, before normalising; 0 keeps all */
    /* Whether a vector gets length 1, and a score goes through a sigmoid: 0, 1, or -1, the default,
     * to follow the model. */
    int32_t normalize;
    bool truncate; /* cut a text that is too long, which is otherwise refused with FR_ERR_LIMIT */
} fr_embedding_options;

typedef struct fr_embedding_info {
    bool finished;
    fr_status status;  /* once it has: FR_OK, FR_ERR_CANCELLED, or the failure of a step */
    const char *error; /* the message that goes with a failure, or NULL */
    /* [vector_count][dimensions], in the order of the inputs, once it has finished well. There is a
     * vector for each input, or for each token if the pooling is "none". */
    const float *vectors;
    size_t vector_count;
    size_t dimensions; /* 1 for scores */
    size_t input_count;
    const size_t *token_counts; /* for each input, as the model reads it */
    size_t token_count;         /* their sum */
    size_t tokens_done;
    size_t truncated_count; /* of inputs that were cut */
    double model_ms;        /* a pass that serves several counts in full for each */
} fr_embedding_info;

FR_API void fr_embedding_options_init(fr_embedding_options *options, size_t size);

/* Tokenizes and checks the inputs, and sets aside room for the results. Any thread may call it. A
 * model that generates, or that reranks where it should embed or the reverse, is
 * FR_ERR_UNSUPPORTED. */
FR_API fr_status fr_embedding_create(const fr_runtime *runtime, const fr_embedding_input *inputs,
                                     size_t count, const fr_embedding_options *options,
                                     fr_embedding **embedding, fr_error *error);

/* Queues it, once, for fr_runtime_step, on the runtime that it was created for. Those that wait
 * share the passes, so a small one is not held up by a large one. */
FR_API void fr_embedding_submit(fr_runtime *runtime, fr_embedding *embedding);

/* Both of those, and then steps until it has finished. */
FR_API fr_status fr_runtime_embed(fr_runtime *runtime, const fr_embedding_input *inputs,
                                  size_t count, const fr_embedding_options *options,
                                  fr_embedding **embedding, fr_error *error);

/* The struct and its arrays live as long as the embedding, and never move. */
FR_API const fr_embedding_info *fr_embedding_get_info(const fr_embedding *embedding);

/* Finishes it now. Freeing does so too. Before it is submitted and after it has finished, it does
 * not need its runtime, and any thread may read or free it. */
FR_API void fr_embedding_cancel(fr_embedding *embedding);
FR_API void fr_embedding_free(fr_embedding *embedding);

#ifdef __cplusplus
}
#endif

#endif
