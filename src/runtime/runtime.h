/* runtime.h - what this folder's files share, beyond the calls of the public headers. */
#pragma once

#include "forerun_tools.h"
#include "settings/settings.h"

/* ---- parts.c: what settings make of each part ---- */

fr_status fr_copy_text(const char *source, fr_text *text, fr_error *error);

fr_resolve_options fr_finding_options(const fr_settings *settings,
                                      const fr_runtime_options *options);

/* The results point into the settings. Without a device or a host, `target` may be NULL. */
fr_model_options fr_loading_options(const fr_settings *settings, const fr_runtime_options *options);
fr_model_options fr_draft_loading_options(const fr_model *target, const fr_settings *settings,
                                          const fr_runtime_options *options);

/* Adds the adapters and the seed of a model from Ollama. */
fr_status fr_obey_manifest(const fr_model *model, fr_settings *settings, fr_error *error);

/* The grammar that settings name, read once, since its file may be a pipe. Free its `text`. */
typedef struct fr_given_grammar {
    fr_text text; /* no data if there is none */
    fr_grammar_kind kind;
    const char *name; /* for messages */
    bool is_lazy;
    const fr_setting_values *values; /* for its triggers */
} fr_given_grammar;

fr_status fr_given_grammar_read(const fr_settings *settings, fr_given_grammar *given,
                                fr_error *error);

/* `*grammar` is NULL if there is none. Without a tokenizer, token triggers are left out. */
fr_status fr_given_grammar_compile(const fr_given_grammar *given, const fr_tokenizer *tokenizer,
                                   fr_grammar **grammar, fr_error *error);

/* The template that settings name, or no data. */
fr_status fr_given_template_read(const fr_settings *settings, const fr_runtime_options *options,
                                 fr_text *source, fr_error *error);

/* A NULL `source` takes the tokenizer's template. `grammar`, which may be NULL, is the default. So
 * may `model` be. */
fr_status fr_given_chat_create(const fr_settings *settings, const fr_model *model,
                               const fr_tokenizer *tokenizer, const char *source,
                               const fr_given_grammar *grammar, fr_chat **chat, fr_error *error);

extern const char FR_CHATML[];

/* NULL for a model that generates. */
struct fr_embedder *fr_runtime_embedder(fr_runtime *runtime);

/* ---- placement.c ---- */

/* For a model that was only described, with these options. It is planned again if it has a GPU. */
fr_status fr_place_layers(fr_model *model, const fr_settings *settings,
                          const fr_model_options *loading, fr_error *error);

/* ---- A runtime keeps a list of its completions, whose messages follow each step ---- */

fr_completion **fr_runtime_completions(fr_runtime *runtime);
fr_status fr_completions_update(fr_completion *first, fr_error *error);
