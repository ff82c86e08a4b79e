/* settings.h - the table of settings, and where their values are kept.
 *
 * A setting is a row of table.c and the member that holds it. Its default, its range, its flags,
 * its request fields, Python's keyword and the reference page all follow from the row. */
#pragma once

#include "base/json.h"

enum {
    FR_MAX_CONTEXT = 1 << 24, /* positions must be exact as floats */
    FR_MAX_TOP_LOGPROBS = 1000,
};

/* A list is a pointer and then a count, as in the public options. */
typedef struct fr_text_list {
    const char *const *items;
    size_t count;
} fr_text_list;

typedef struct fr_lora_path {
    const char *path;
    float scale;
} fr_lora_path;

/* The options of a runtime's parts, and then what only a runtime reads. */
typedef struct fr_setting_values {
    fr_model_options model;
    fr_engine_options engine;
    fr_chat_options chat;
    fr_request_options request;

    bool offline;
    const char *draft_model;
    bool no_auto_draft;
    bool no_warm_cache;
    const char *route_trace;

    const char *chat_template_file;
    fr_text_list chat_template_kwargs;
    const char *reasoning;
    const char *reasoning_effort;
    const char *reasoning_format;

    const fr_lora_path *loras;
    size_t lora_count;
    bool loras_unapplied;

    const char *grammar;
    const char *grammar_file;
    const char *json_schema;
    const char *json_schema_file;
    const char *regex;
    const char *lark;
    fr_text_list grammar_triggers;
    fr_text_list grammar_trigger_tokens;
    fr_text_list grammar_trigger_patterns;
} fr_setting_values;

/* How a value is spelled, where its type does not say. */
typedef enum fr_setting_syntax {
    FR_SYNTAX_PLAIN,
    FR_SYNTAX_SEED,        /* or -1 */
    FR_SYNTAX_BIAS,        /* TOKEN+BIAS, as an fr_logit_bias */
    FR_SYNTAX_LORA,        /* PATH, as an fr_lora_path */
    FR_SYNTAX_SCALED_LORA, /* PATH:SCALE, the same */
} fr_setting_syntax;

typedef struct fr_setting_row {
    fr_setting setting; /* first, so that the public pointer leads back here */
    size_t offset;      /* in fr_setting_values */
    fr_setting_syntax syntax;
} fr_setting_row;

extern const fr_setting_row FR_SETTING_ROWS[];
extern const size_t FR_SETTING_COUNT;

/* One of the public structs of options, as a stretch of fr_setting_values. */
typedef struct fr_options_kind {
    size_t offset;
    size_t size;
} fr_options_kind;

#define FR_OPTIONS_OF(part) \
    ((fr_options_kind){offsetof(fr_setting_values, part), sizeof((fr_setting_values *)0)->part})

/* Fills a whole struct with the defaults. */
void fr_options_default(fr_options_kind kind, void *options);

/* Lays the caller's struct, which may be NULL or shorter, over `own`, which holds the defaults, and
 * checks each value. */
fr_status fr_options_take(fr_options_kind kind, void *own, const void *given, fr_error *error);

/* `value` points to one of the setting's type. */
fr_status fr_setting_check(const fr_setting *setting, const void *value, fr_error *error);

/* Lays the numbers that a model recommends, under GGUF's keys, over the options. Those that make no
 * sense are skipped. */
void fr_options_recommend(fr_request_options *options, const fr_json *metadata);

/* ---- Values that were given ---- */

/* With defaults for all the rest. */
const fr_setting_values *fr_settings_values(const fr_settings *settings);

/* Copies all that `from`, which may be NULL, was given. Its lists replace those of `settings`. */
fr_status fr_settings_merge(fr_settings *settings, const fr_settings *from, fr_error *error);

/* Lays what was given over options that then point into the settings, which may be NULL. */
void fr_settings_apply(const fr_settings *settings, fr_request_options *options);

/* Appends to logit_bias, without the way through text. */
fr_status fr_settings_add_bias(fr_settings *settings, fr_logit_bias bias, fr_error *error);
