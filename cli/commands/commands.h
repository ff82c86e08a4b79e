/* commands.h - the commands, each in the file of its first word, and what several of them need. */
#pragma once

#include "cli/args/arguments.h"
#include "cli/terminal/report.h"
#include "forerun_tools.h"

extern const command RUN_COMMAND;
extern const command SERVE_COMMAND;
extern const command PULL_COMMAND;
extern const command EMBED_COMMAND;
extern const command LIST_COMMAND;
extern const command PS_COMMAND;
extern const command STOP_COMMAND;
extern const command RM_COMMAND;
extern const command INFO_COMMAND;
extern const command QUANTIZE_COMMAND;
extern const command PERPLEXITY_COMMAND;
extern const command TOKENIZE_COMMAND;
extern const command TEMPLATE_COMMAND;
extern const command BENCH_COMMAND;
extern const command RECORD_COMMAND;
extern const command GRAMMAR_CHECK_COMMAND;
extern const command GRAMMAR_BENCH_COMMAND;
extern const command EXPERTS_REPLAY_COMMAND;
extern const command NGRAM_BUILD_COMMAND;
extern const command NGRAM_WARM_COMMAND;
extern const command NGRAM_MERGE_COMMAND;
extern const command NGRAM_CONVERT_COMMAND;
extern const command NGRAM_INFO_COMMAND;

/* Rows for a command's flags. */
#define PROMPT_FLAG(where) "-p --prompt", "TEXT", "the prompt", .input = (where)
#define FILE_FLAG(where) "-f --file", "FILE", "read the input from this file", .input = (where)
#define JSON_FLAG(where) "--json", NULL, "print one JSON object", .on = (where)

/* For a command with one request at a time to leave out. */
#define SERVING_SETTINGS "sequences isolate"

enum { MAX_INPUT_BYTES = 256 << 20 };

/* Shows progress and warnings on standard error. */
extern const fr_runtime_options REPORTING;

/* For a model that the general drafter's copy would make faster. */
extern const char DRAFTER_ADVICE[];

/* Each of these fails without -m, and downloads a repository that is not in the cache. */
fr_status need_model(const arguments *a, fr_error *error);
fr_status open_tokenizer(const arguments *a, fr_tokenizer **tokenizer, fr_error *error);
fr_status open_model(const arguments *a, bool describe_only, fr_model **model, fr_error *error);
fr_status open_runtime(const arguments *a, uint64_t wanted_bytes, fr_runtime **runtime,
                       fr_error *error);

/* If something cannot be saved, says so and sets the exit status. */
void close_runtime(arguments *a, fr_runtime *runtime);

/* Says so if LongRoPE's short frequencies keep texts below the trained context. */
void note_longrope(const fr_model *model);

/* The table of `list`, for names that start with `prefix`. `models_dir` may be NULL. */
fr_status print_models(FILE *out, const char *models_dir, const char *prefix, fr_error *error);

/* Prints a member of fr_store_show's object, such as "system", or notes that there is none. */
fr_status print_model_text(FILE *out, const char *path, const char *part, fr_error *error);

bool is_set(const arguments *a, const char *setting);
bool has_schema(const arguments *a);
bool has_grammar(const arguments *a); /* of any kind */
fr_engine_options engine_options(const arguments *a);

/* NULL, which is standard input, for "-" and for no name. */
const char *input_path(const char *name);

/* The text of -p, or of -f, or of standard input. */
fr_status read_input(const char *prompt, const char *file, fr_text *text, fr_error *error);
