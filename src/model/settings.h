/* settings.h - a checkpoint's hyperparameters, under their GGUF or their Hugging Face names.
 *
 * The first failure sticks in `status` and later reads do nothing, so a caller checks once. */
#pragma once

#include "format/checkpoint.h"

typedef struct fr_settings {
    const fr_checkpoint *checkpoint;
    const char *architecture;
    fr_status status;
    fr_error *error;
} fr_settings;

typedef struct fr_key {
    const char *gguf;   /* after "<architecture>." */
    const char *config; /* in config.json. Either is NULL where that format has no such setting */
} fr_key;

/* NULL when absent. Keys of config.json are also sought among its RoPE parameters. */
const fr_json *fr_setting(const fr_settings *settings, fr_key key);

/* A whole number from 1 to `most`. A fallback of 0 makes it required. */
size_t fr_setting_count(fr_settings *settings, fr_key key, size_t fallback, size_t most);

/* A positive, finite number. A fallback of 0 makes it required. */
double fr_setting_number(fr_settings *settings, fr_key key, double fallback);

/* Fails with a message that names the checkpoint, unless something failed before. */
void fr_settings_fail(fr_settings *settings, fr_status status, const char *format, ...)
    FR_PRINTF(3, 4);
