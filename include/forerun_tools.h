/* forerun_tools.h - what the command and the server need beyond forerun.h: benchmarks, replays,
 * recording, and the parts of a runtime one by one.
 *
 * Nothing here is stable. Any release may change or remove it. forerun.h's rules hold. */
#ifndef FORERUN_TOOLS_H
#define FORERUN_TOOLS_H

#include "forerun.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The parts of a runtime, opened as fr_runtime_open would ---- */

/* Finds the model, and downloads it if need be. */
FR_API fr_status fr_open_path(const char *name, const fr_settings *settings,
                              const fr_runtime_options *options, bool tokenizer_only, fr_text *path,
                              fr_error *error);
FR_API fr_status fr_open_tokenizer(const char *name, const fr_settings *settings,
                                   const fr_runtime_options *options, fr_tokenizer **tokenizer,
                                   fr_error *error);
FR_API fr_status fr_open_model(const char *name, const fr_settings *settings,
                               const fr_runtime_options *options, bool describe_only,
                               fr_model **model, fr_error *error);

/* `tokenizer` may be NULL if the settings have a template. There is no fallback to ChatML. */
FR_API fr_status fr_open_chat(const fr_tokenizer *tokenizer, const fr_settings *settings,
                              const fr_runtime_options *options, fr_chat **chat, fr_error *error);

/* `*grammar` is NULL if the settings have none. Without a tokenizer, token triggers are left out.
 */
FR_API fr_status fr_open_grammar(const fr_tokenizer *tokenizer, const fr_settings *settings,
                                 fr_grammar **grammar, fr_error *error);

/* Any thread may ask for a copy of a runtime's own grammar, which shares no masks with it. */
FR_API fr_status fr_runtime_copy_grammar(const fr_runtime *runtime, fr_grammar **grammar,
                                         fr_error *error);

/* The options point into the settings. No draft model and no warm cache is looked for. */
FR_API void fr_settings_engine_options(const fr_settings *settings, fr_engine_options *options);

/* What a runtime would choose. It reads no weights, writes nothing, and uses no network. The result
 * may point into the model and the settings. */
FR_API fr_status fr_describe_drafter(const fr_model *model, const fr_settings *settings,
                                     fr_drafter_choice **choice, fr_error *error);
FR_API void fr_drafter_choice_free(fr_drafter_choice *choice);

/* For tools that add a drafter of their own: see src/draft/drafter.h. */
FR_API struct fr_speculator *fr_engine_speculator(fr_engine *engine);

/* If not, the options' draft model may be closed. */
FR_API bool fr_engine_uses_draft_model(const fr_engine *engine);

/* Where a runtime looks for the model's warm n-gram cache. */
FR_API fr_status fr_warm_cache_path(const fr_model *model, fr_text *path, fr_error *error);

/* ---- Several runtimes in one budget ---- */

typedef struct fr_runtime_share {
    uint64_t least_bytes;        /* the whole budget, for a model that cannot share it */
    uint64_t wanted_bytes;       /* with room for what only makes it faster */
    uint64_t mapped_bytes;       /* part of both, but not of the `memory_budget` to open it with */
    int32_t context;             /* to open it with; 0 leaves the settings' */
    int32_t gpu_layers;          /* likewise, but for a negative number */
    uint64_t least_device_bytes; /* these two are of the settings' `device_budget` */
    uint64_t wanted_device_bytes;
} fr_runtime_share;

/* What a model gets of `budget`, whichever others are open. Its context is the settings', or else
 * takes one of so many `parts` of what its weights leave. It reads no weights. */
FR_API fr_status fr_plan_share(const char *path, const fr_settings *settings, uint64_t budget,
                               size_t parts, fr_runtime_share *share, fr_error *error);

/* The most memory that it may come to use, its mapped weights included. */
FR_API uint64_t fr_runtime_bytes(const fr_runtime *runtime);

/* The same of a GPU's memory. */
FR_API uint64_t fr_runtime_device_bytes(const fr_runtime *runtime);

/* The budget that a model with these settings would now have on its GPU, or 0 without one. */
FR_API fr_status fr_device_budget(const fr_settings *settings, uint64_t *budget, fr_error *error);

/* `*copy` must be freed even if this fails. */
FR_API fr_status fr_settings_copy(const fr_settings *settings, fr_settings **copy, fr_error *error);

/* ---- A text's images ----
 *
 * Images of one size have the same placeholders, so tokens alone do not name a text that has any.
 * These go with them, in the `images` of a request's options. NULL stands for none throughout. */

typedef struct fr_images fr_images;

/* They live as long as the task. */
FR_API const fr_images *fr_chat_task_images(const fr_chat_task *task);

/* A small copy that tells which images are where, but lacks their files. It names a text for the
 * calls on slots, and a request cannot be submitted with it. */
FR_API fr_status fr_images_outline(const fr_images *images, fr_images **outline, fr_error *error);
FR_API void fr_images_free(fr_images *images);

/* The first position at which two texts differ in their images, or SIZE_MAX. */
FR_API size_t fr_images_differ_at(const fr_images *a, const fr_images *b);

/* ---- Slot files: all that an engine has cached of one text, in one file ----
 *
 * Of the options, which may be NULL, only `owner`, `loras` and `images` count. No prefix cache is
 * needed, and an engine that isolates refuses. A file is saved or restored in short steps, between
 * which the engine can go on. Run one such transfer at a time, and free it before the engine. */

typedef struct fr_slot_transfer fr_slot_transfer;

/* What the next step does. */
typedef enum fr_slot_turn {
    FR_SLOT_WAITS,  /* for the disk; any thread may take it, even while the engine steps */
    FR_SLOT_COPIES, /* a few pages, on the engine's thread */
    FR_SLOT_OVER,
} fr_slot_turn;

/* All but the turn are for when it is over, and has not failed. */
typedef struct fr_slot_progress {
    fr_slot_turn turn;
    const fr_token *tokens;
    size_t count;
    size_t cached;  /* of those; a request for the text computes the rest */
    uint64_t bytes; /* of the file */
    const fr_images
        *images; /* the outline of a restored text's; it lives as long as the transfer */
} fr_slot_progress;

/* The text may be empty, and what is no longer cached is left out. The file is private to its
 * owner, and may replace only another slot file. A step fails with FR_ERR_LIMIT if the slot files
 * of its folder would take more than `most_bytes`, or if the disk is nearly full. */
FR_API fr_status fr_engine_save_slot(fr_engine *engine, const fr_token *tokens, size_t count,
                                     const fr_request_options *options, const char *path,
                                     uint64_t most_bytes, fr_slot_transfer **transfer,
                                     fr_error *error);

/* Gives a file's text, and caches what this engine can use of the rest. A step fails with
 * FR_ERR_MALFORMED for a damaged or foreign file, FR_ERR_ARGUMENT for one of another tokenizer or
 * owner, and FR_ERR_LIMIT for lack of room. */
FR_API fr_status fr_engine_restore_slot(fr_engine *engine, const fr_request_options *options,
                                        const char *path, fr_slot_transfer **transfer,
                                        fr_error *error);

FR_API fr_status fr_slot_transfer_step(fr_slot_transfer *transfer, fr_error *error);
FR_API const fr_slot_progress *fr_slot_transfer_progress(const fr_slot_transfer *transfer);

/* A save that is not over leaves the folder as it was. */
FR_API void fr_slot_transfer_free(fr_slot_transfer *transfer);

/* Drops a text from memory, as far as no running request and no other cached text shares it. */
FR_API fr_status fr_engine_erase_slot(fr_engine *engine, const fr_token *tokens, size_t count,
                                      const fr_request_options *options, fr_error *error);

/* ---- Requests that are parsed already ---- */

struct fr_json;

/* fr_chat_prepare_for. The request must outlive the task. */
FR_API fr_status fr_chat_prepare_parsed(const fr_chat *chat, uint64_t owner,
                                        const struct fr_json *request, fr_chat_task **task,
                                        fr_error *error);

/* For a request without messages: the grammar that its fields ask for, or NULL if none does. */
FR_API fr_status fr_grammar_of_request(const fr_tokenizer *tokenizer, const struct fr_json *request,
                                       fr_grammar **grammar, fr_error *error);

/* For a request of Ollama's /api/generate with a Go `template`: what that makes of its `prompt`,
 * `suffix` and `system`, or the model's system text. It refuses to leave out a request's text. */
FR_API fr_status fr_render_go_template(const fr_model *model, const struct fr_json *request,
                                       fr_text *prompt, fr_error *error);

/* Sets each setting for which the request has one of its `fields`. The tokenizer reads the texts
 * of a logit_bias. */
FR_API fr_status fr_settings_read_request(fr_settings *settings, const struct fr_json *request,
                                          const fr_tokenizer *tokenizer, fr_error *error);

/* Whether the options turn on the built-in sampler of this name, and yet it does not run, because
 * `samplers` lacks it or Mirostat replaces it. */
FR_API bool fr_sampler_is_skipped(const fr_request_options *options, const char *name);

/* ---- Filling in the middle ---- */

typedef struct fr_infill_tokens {
    fr_token opening; /* BOS, or -1 if the model wants none */
    fr_token prefix;
    fr_token suffix;
    fr_token middle;
    fr_token repository; /* these two head other files, and may be -1 */
    fr_token file;
} fr_infill_tokens;

/* NULL unless the vocabulary has tokens for the prefix, the suffix and the middle. */
FR_API const fr_infill_tokens *fr_tokenizer_infill_tokens(const fr_tokenizer *tokenizer);

/* ---- Reading ahead: see docs/reference/next-turn.md ---- */

/* `request` is fr_chat_prepare's, and ends with the assistant's answer. Gives the tokens with which
 * the next turn's prompt will begin, whatever the user or the tools say in it, and their images. If
 * `images` is NULL, the tokens stop before the first. */
FR_API fr_status fr_chat_foresee(const fr_chat *chat, const char *request, size_t size,
                                 fr_tokens *tokens, fr_images **images, fr_error *error);

typedef struct fr_next_turn {
    const fr_token *tokens;
    size_t count;
    size_t shared;  /* with the last turn's prompt; if those are no longer cached, none is read */
    bool is_due;    /* it is all but sure to come, so it may take all the pages that it will need */
    uint64_t owner; /* these three as in the turn's own options */
    const fr_lora_use *loras;
    size_t lora_count;
    const fr_images *images; /* must outlive the request */
} fr_next_turn;

/* For an engine with no other request. `*request` reads as many of the tokens as there is room for,
 * a few in each pass, and is NULL if that is none. Free it before you submit another. */
FR_API fr_status fr_engine_submit_ahead(fr_engine *engine, const fr_next_turn *turn,
                                        fr_request **request, fr_error *error);

/* fr_engine_step for that request, which then counts in none of the engine's figures. */
FR_API fr_status fr_engine_step_ahead(fr_engine *engine, fr_error *error);

/* ---- Probes: forward passes without an engine ---- */

/* One sequence over one model. */
typedef struct fr_probe fr_probe;

/* `rows` is the most that one pass may hold, each with logits. */
FR_API fr_status fr_probe_create(const fr_model *model, size_t context, size_t rows,
                                 fr_probe **probe, fr_error *error);
FR_API void fr_probe_free(fr_probe *probe);

/* Gives later passes these adapters. */
FR_API fr_status fr_probe_use(fr_probe *probe, const fr_lora_use *loras, size_t count,
                              fr_error *error);

/* Runs tokens at the positions from `start` on, which must not pass the end of what was run
 * before; with recurrent layers it is that end, or 0. Returns logits for each, [count][vocabulary],
 * that last until the next call, or NULL if the pass failed. */
FR_API const float *fr_probe_logits(fr_probe *probe, const fr_token *tokens, size_t count,
                                    size_t start);

/* These two run `text[start]` and the tokens after it at their positions, and return milliseconds.
 * The first reads them as a prompt, in chunks as an engine would. The second runs a tree, with
 * logits for every row, whose branches are other guesses from the text. */
FR_API double fr_probe_time_prompt(fr_probe *probe, const fr_token *text, size_t start,
                                   size_t count, size_t chunk);
FR_API double fr_probe_time_tree(fr_probe *probe, const fr_token *text, size_t start, size_t rows);

/* Whether every pass so far has succeeded. */
FR_API fr_status fr_probe_status(const fr_probe *probe, fr_error *error);

/* The machine's limits with the model's threads and tier, measured now: bytes read per second, and
 * 8-bit multiply-adds per second (0 for the portable tier). */
FR_API fr_status fr_probe_limits(fr_probe *probe, double *read_rate, double *integer_rate,
                                 fr_error *error);

/* ---- A report on this machine, from random weights ----
 *
 * None of these opens a model, writes a file or uses the network, and no text that they give holds
 * a path or a name of the user's. */

typedef enum fr_test_outcome { FR_TEST_PASSED, FR_TEST_FAILED, FR_TEST_NOT_RUN } fr_test_outcome;

typedef struct fr_test_result {
    char name[64];
    fr_test_outcome outcome;
    char detail[512]; /* what was compared, what differed, or why it was not run */
} fr_test_result;

typedef struct fr_self_tests {
    fr_test_result results[16]; /* the GPU's is the last */
    size_t count;
    char gpu[128]; /* its name, or "" if none opened */
    uint64_t gpu_free_bytes;
} fr_self_tests;

/* A test that fails is a result, and no failure of the call. */
FR_API fr_status fr_run_self_tests(fr_self_tests *tests, fr_error *error);

/* A figure is 0 if taking it would have lasted too long. */
typedef struct fr_timing {
    const char *tier; /* or "cuda" */
    size_t threads;
    double read_rate;    /* bytes per second, which the fastest tier measures for all tiers */
    double pass_ms[3];   /* for each of `pass_rows` */
    double prefill_rate; /* tokens per second */
} fr_timing;

typedef struct fr_timings {
    const char *shape;     /* in words */
    size_t layers;         /* that the figures are for */
    uint64_t weight_bytes; /* of those layers */
    uint64_t cycled_bytes; /* of the layers that took turns: fewer where memory is short */
    size_t pass_rows[3];
    size_t prefill_rows;
    fr_timing lines[32];
    size_t count;
} fr_timings;

/* Progress counts lines, and cannot cancel. */
FR_API fr_status fr_time_machine(fr_timings *timings, fr_progress_fn progress, void *user,
                                 fr_error *error);

/* Adds a line to those, for a GPU that has passed its test. A failure leaves them as they were. */
FR_API fr_status fr_time_gpu(fr_timings *timings, fr_error *error);

/* ---- Perplexity ----
 *
 * The method is llama-perplexity's. The text is cut into chunks, of which each runs alone, starts
 * with BOS if the model uses one, and is scored on its second half. */

typedef struct fr_perplexity {
    size_t chunk_size;
    size_t chunks;
    size_t scored; /* tokens */
    double perplexity;
    /* The rest need a base. Divergence is from the base's probabilities, in nats. */
    double base_perplexity;
    double kl_mean;
    double kl_p99;
    double top1_agreement; /* from 0 to 1 */
} fr_perplexity;

typedef struct fr_perplexity_options {
    const fr_model *base; /* or NULL */
    size_t chunk_size;    /* a text with fewer tokens is one chunk */
    size_t most_chunks;
    fr_progress_fn progress; /* counts chunks */
    void *progress_user;
} fr_perplexity_options;

FR_API fr_status fr_perplexity_measure(const fr_model *model, fr_text text,
                                       const fr_perplexity_options *options, fr_perplexity *result,
                                       fr_error *error);

/* ---- Timing token masks on MaskBench's cases ---- */

typedef struct fr_time_summary {
    double mean;
    double p50;
    double p99;
    double max;
} fr_time_summary;

/* The counts are of cases. One passes when its schema compiles and every verdict is right. */
typedef struct fr_grammar_report {
    size_t cases;
    size_t passed;
    size_t refused; /* when compiling, or at a limit while matching */
    size_t false_accepts;
    size_t false_rejects;
    size_t masks;
    fr_time_summary mask_us;    /* a full mask, and consuming the token */
    fr_time_summary compile_us; /* from the schema's text to a matcher */
} fr_grammar_report;

/* `cases` has a line for each: {"schema": ..., "tests": [{"valid": true, "data": ...}, ...]}.
 * Each schema is compiled once. Each instance is spelled as Python's json.dumps would, with Unicode
 * unescaped, and walked token by token by a fresh matcher, with one full mask for each. */
FR_API fr_status fr_grammar_bench(const fr_tokenizer *tokenizer, const char *cases, size_t size,
                                  fr_grammar_report *report, fr_error *error);

/* ---- Replaying a routing trace through an expert cache's policy, with no prefetching ---- */

typedef struct fr_replay_options {
    const char *source_name; /* what error messages call the trace; or NULL */
    const char *policy;      /* as `expert_cache_policy`, or "belady" for the optimum */
    double capacity;         /* the share of all experts that the cache holds */
    int32_t batch;           /* consecutive tokens of one kind that make a pass */
} fr_replay_options;

/* Prefill tokens warm the cache, and are not counted. */
typedef struct fr_replay_report {
    int32_t slots;
    uint64_t uses; /* of an expert by a step */
    uint64_t hits;
    double step_us; /* the mean time that the policy took */
} fr_replay_report;

/* `text` is what fr_engine_record_routes wrote. */
FR_API fr_status fr_replay(fr_text text, const fr_replay_options *options, fr_replay_report *report,
                           fr_error *error);

/* ---- Recording hidden states, to train a draft head on: see docs/reference/formats.md ---- */

enum { FR_MAX_RECORDED_LAYERS = 8 };

typedef struct fr_record_options {
    fr_engine_options engine;               /* its sequences write at once */
    int64_t layers[FR_MAX_RECORDED_LAYERS]; /* the states that enter these are recorded */
    size_t layer_count;
    /* Takes the next piece of the stream. */
    fr_status (*write)(const void *bytes, size_t size, fr_error *error);
} fr_record_options;

/* `scripts` is a JSON array. Each is written out when it is done, so not in their order. */
FR_API fr_status fr_record_scripts(const fr_model *model, const fr_record_options *options,
                                   fr_text scripts, fr_error *error);

/* Writes the embedding and the output matrix, which a draft head shares with its model. */
FR_API fr_status fr_record_tables(const fr_model *model, const fr_record_options *options,
                                  fr_error *error);

/* ---- N-gram caches in files ---- */

typedef enum fr_ngram_format {
    FR_NGRAM_FORERUN,
    FR_NGRAM_LLAMA_CPP,
    FR_NGRAM_OTHER, /* whichever of those the last input is not */
} fr_ngram_format;

typedef struct fr_ngram_job {
    const fr_tokenizer *tokenizer; /* with NULL, the first cache of ours that is read decides */
    const char *const *inputs;     /* paths; a text's may be NULL, for standard input */
    size_t input_count;
    const char *output; /* may replace only a cache that this one could have read */
    fr_ngram_format format;
    fr_progress_fn progress; /* counts the bytes of each text */
    void *progress_user;
} fr_ngram_job;

typedef struct fr_ngram_summary {
    fr_ngram_format format; /* of the output, or without one of the last input */
    int32_t version;        /* of our format */
    uint32_t vocabulary;    /* the size of its tokenizer, or 0 if that is not known */
    uint64_t tokenizer_hash;
    size_t counts;      /* n-grams from texts */
    size_t predictions; /* n-grams from the model */
} fr_ngram_summary;

/* Counts the n-grams of texts. It needs a tokenizer. */
FR_API fr_status fr_ngram_build(const fr_ngram_job *job, fr_ngram_summary *summary,
                                fr_error *error);

/* Adds caches together. Without an output, it only checks and describes them. */
FR_API fr_status fr_ngram_merge(const fr_ngram_job *job, fr_ngram_summary *summary,
                                fr_error *error);

typedef struct fr_warm_options {
    const fr_chat *chat;     /* with NULL, the model only continues text */
    size_t rows;             /* how many to score */
    fr_progress_fn progress; /* cancelling keeps what has been counted, and is no failure */
    void *progress_user;
} fr_warm_options;

/* Has the model ask questions and answer them, and adds its predictions to the cache at `path`, on
 * other texts than those that it was made from. `count` receives the n-grams that it then holds. */
FR_API fr_status fr_warm_cache(const fr_model *model, const char *path,
                               const fr_warm_options *options, size_t *count, fr_error *error);

/* ---- The models on this machine: see docs/guide/models.md ----
 *
 * Any thread may make these calls. Only fr_store_pull uses the network. */

/* In the order in which a name is looked for. */
typedef enum fr_store_source {
    FR_STORE_FOLDER, /* the options' `models_dir` */
    FR_STORE_HUB,    /* the Hugging Face cache */
    FR_STORE_PULLED, /* our cache of what came from Ollama's registry */
    FR_STORE_OLLAMA, /* Ollama's own store, which is never written */
} fr_store_source;

enum {
    FR_CAN_GENERATE = 1 << 0,
    FR_CAN_EMBED = 1 << 1,
    FR_CAN_RERANK = 1 << 2,
    FR_CAN_CALL_TOOLS = 1 << 3,
    FR_CAN_THINK = 1 << 4,
    FR_CAN_INFILL = 1 << 5,
    FR_CAN_SEE = 1 << 6,
};

/* Only `problem` can be NULL. What is unknown is "" or 0. The texts come from users' files. */
typedef struct fr_stored_model {
    const char *name;    /* as in "llama3.2:latest", "owner/repo:Q4_K_M" or a file's stem */
    const char *path;    /* for fr_runtime_open: a GGUF file, a folder or a manifest */
    const char *problem; /* why it cannot run */
    fr_store_source source;
    uint64_t bytes;
    int64_t modified;   /* in seconds since 1970 */
    const char *digest; /* 64 hexadecimal digits, which change when the model does */
    const char *format; /* "gguf" or "safetensors" */
    const char *architecture;
    const char *quantization; /* as in "Q4_K_M" or "BF16" */
    uint64_t parameters;
    uint64_t context; /* that it was trained for */
    uint64_t width;
    unsigned abilities; /* FR_CAN_ bits */
} fr_stored_model;

typedef struct fr_store_options {
    const char *models_dir; /* or NULL */
    bool with_problems;     /* also list what cannot run */
} fr_store_options;

typedef struct fr_store_listing {
    const fr_stored_model *models; /* newest first, and no name twice */
    size_t count;
} fr_store_listing;

/* `options` may be NULL, here and below. It fails only if `models_dir` cannot be read. Headers are
 * remembered, so a second call costs little more than a look at each file's date. */
FR_API fr_status fr_store_list(const fr_store_options *options, fr_store_listing **listing,
                               fr_error *error);

/* Gives a listing of one. A name is never taken for a path, its case does not matter, and its tag
 * may be left out. FR_ERR_NOT_FOUND lists the near names. Any other failure is the model's problem,
 * unless the options ask for those. */
FR_API fr_status fr_store_find(const char *name, const fr_store_options *options,
                               fr_store_listing **listing, fr_error *error);
FR_API void fr_store_listing_free(fr_store_listing *listing);

/* The same within a listing, which reads no file. The model may have a problem. */
FR_API fr_status fr_store_match(const fr_store_listing *listing, const char *name,
                                const fr_stored_model **model, fr_error *error);

/* A JSON object with these members of Ollama's /api/show: "model_info", "tensors", "template",
 * "system", "license", "parameters" and "messages". Unless `verbose`, long arrays are null. */
FR_API fr_status fr_store_show(const char *path, bool verbose, fr_text *json, fr_error *error);

typedef struct fr_store_removal {
    const char *name; /* in full */
    fr_store_source source;
    const char *const *paths; /* of all the files and links that go */
    size_t count;
    uint64_t bytes;      /* that become free */
    uint64_t kept_bytes; /* that stay, since other models use them */
} fr_store_removal;

/* Finds a model as fr_store_find does, even a broken one, and deletes nothing. A model in Ollama's
 * store or in `models_dir` is refused with FR_ERR_UNSUPPORTED, and a name that could mean several
 * with FR_ERR_ARGUMENT. */
FR_API fr_status fr_store_plan_removal(const char *name, const fr_store_options *options,
                                       fr_store_removal **removal, fr_error *error);
FR_API fr_status fr_store_remove(const fr_store_removal *removal, fr_error *error);
FR_API void fr_store_removal_free(fr_store_removal *removal);

/* Downloads the newest version of a model, and gives its path. "owner/repo[:quant]", "hf.co/..."
 * and the hub's addresses come from the hub, and "llama3.2[:tag]" and "ollama.com/..." from
 * Ollama's registry. A name is never taken for a path, and one with any other host is
 * FR_ERR_ARGUMENT. Progress names a file, or a layer as "sha256:HEX". It fetches no drafter. */
FR_API fr_status fr_store_pull(const char *name, const fr_resolve_options *options, fr_text *path,
                               fr_error *error);

/* ---- Downloads ---- */

/* Whether a download's report of progress is a line for the user: of a wait, of work on a drafter,
 * or of a vision tower that is left out. Such a report has no total. */
FR_API bool fr_progress_is_notice(const char *what);

#ifdef __cplusplus
}
#endif

#endif
