/* config.h - a checkpoint's hyperparameters and tensors, under their GGUF or their Hugging Face
 * names.
 *
 * The first failure sticks in `status` and later reads do nothing, so a caller checks once. */
#pragma once

#include "format/gguf.h"
#include "model/load/roles.h"

/* Rises only if an older release would misread a GGUF file that a newer one writes. */
#define FR_FORMAT_VERSION_KEY "forerun.format_version"
enum { FR_FORMAT_VERSION = 1 };

/* Where a key is sought, in this order. A GGUF file has only the outer scope. */
typedef enum fr_scope {
    FR_SCOPE_ROPE_SCALING,
    FR_SCOPE_ROPE,
    FR_SCOPE_BLOCK, /* a block drafter's dflash_config */
    FR_SCOPE_TEXT,  /* the language model's own, in a checkpoint that also sees or hears */
    FR_SCOPE_OUTER,
    FR_SCOPE_DEFAULTS, /* the family's */
    FR_SCOPES,
} fr_scope;

/* The values that were looked up. There is room for every key that we know, in every scope. */
typedef struct fr_config_log {
    const fr_json *values[1024];
    size_t count;
} fr_config_log;

/* Is told each count, number and flag that is read under a key with both names, as GGUF would hold
 * it. That is how a folder's settings get into a file. What is 0 when absent is not told as 0. */
typedef struct fr_config_watcher {
    void (*tell)(const void *context, const char *gguf_key, fr_gguf_kind kind, double value);
    const void *context;
} fr_config_watcher;

typedef struct fr_config {
    const fr_checkpoint *checkpoint;
    const char *architecture;
    const char *root;  /* of the language model's tensor names, in a folder */
    const char *block; /* or NULL; where a head's tensors are, which then stands for every layer */
    const char *ffn_block; /* or NULL; likewise, for a feed-forward block that lies apart */
    const fr_json *scopes[FR_SCOPES];
    fr_config_log *log;               /* or NULL */
    const fr_config_watcher *watcher; /* or NULL */
    bool may_look_ahead;              /* its reader can run attention that is not causal */
    bool embeds;                      /* or reranks, so it need not be able to generate */
    fr_status status;
    fr_error *error;
} fr_config;

typedef struct fr_config_key {
    const char *gguf;   /* after "<architecture>." */
    const char *config; /* in config.json. Either is NULL where that format has no such setting */
} fr_config_key;

/* The architecture and the defaults are left for the family to give. */
fr_config fr_config_of(const fr_checkpoint *checkpoint, fr_error *error);

static inline bool fr_is_gguf(const fr_config *config)
{
    return config->checkpoint->format == FR_FORMAT_GGUF;
}

typedef struct fr_config_name {
    char text[128];
} fr_config_name;

/* The language model's own, without those of the towers around it. */
const fr_json *fr_text_config(const fr_config *config);

/* Sets RoPE's scopes from the others. */
void fr_config_find_rope(fr_config *config);

fr_config_name fr_config_name_of(const fr_config *config, fr_config_key key);

/* NULL when absent. A setting that is looked up counts as obeyed: see fr_refuse_unread. */
const fr_json *fr_config_value(const fr_config *config, fr_config_key key);

bool fr_config_was_read(const fr_config *config, const fr_json *value);

/* A whole number from 1 to `most`. A fallback of 0 makes it required. */
size_t fr_config_count(fr_config *config, fr_config_key key, size_t fallback, size_t most);

/* The same for a setting that may differ by layer. */
size_t fr_config_of_layer(fr_config *config, fr_config_key key, size_t layer, size_t fallback,
                          size_t most);

/* A whole number from 0 to `most`, and 0 when absent. */
size_t fr_config_or_zero(fr_config *config, fr_config_key key, size_t most);

/* A positive, finite number. A fallback of 0 makes it required. */
double fr_config_number(fr_config *config, fr_config_key key, double fallback);

/* The same, or 0, which it also is when absent. */
double fr_config_amount(fr_config *config, fr_config_key key);

bool fr_config_flag(fr_config *config, fr_config_key key, bool fallback);

/* As fr_place_spelling, for this checkpoint. */
fr_tensor_name fr_spell_tensor(const fr_config *config, fr_place place, size_t index);

/* The tensor in a place, or NULL. */
const fr_tensor *fr_find_tensor(const fr_config *config, fr_place place);

/* Fails with a message that names the checkpoint, unless something failed before. */
void fr_config_fail(fr_config *config, fr_status status, const char *format, ...) FR_PRINTF(3, 4);
void fr_config_fail_memory(fr_config *config);

/* A key that nothing read may be arithmetic that we would silently leave out. This fails, naming
 * it, unless it is known to be harmless. It needs the log, once the family has read all it obeys.
 */
void fr_refuse_unread(fr_config *config);
