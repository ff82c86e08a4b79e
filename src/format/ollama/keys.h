/* keys.h - edits a GGUF checkpoint's metadata in memory.
 *
 * A key that starts with a dot follows the architecture's name. Running out of memory sets
 * `failed`, so a caller checks once. */
#pragma once

#include "base/json_write.h"
#include "format/checkpoint.h"

/* Start from {.checkpoint}. */
typedef struct fr_keys {
    fr_checkpoint *checkpoint;
    fr_json_member *members; /* NULL until the first change */
    fr_json *object;
    size_t capacity;
    bool failed;
} fr_keys;

const char *fr_keys_architecture(const fr_keys *keys);
const fr_json *fr_keys_get(const fr_keys *keys, const char *key);

/* The value is not copied. */
void fr_keys_set(fr_keys *keys, const char *key, fr_json value);
void fr_keys_default(fr_keys *keys, const char *key, fr_json value);
void fr_keys_drop(fr_keys *keys, const char *key);

/* What `to` holds already stays. */
void fr_keys_move(fr_keys *keys, const char *from, const char *to);

void fr_keys_set_architecture(fr_keys *keys, const char *architecture);

/* Joins three texts in the checkpoint's arena. It gives "" on failure. */
const char *fr_keys_join(fr_keys *keys, const char *start, size_t size, const char *middle,
                         const char *end);
