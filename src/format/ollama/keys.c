#include "format/ollama/keys.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

#define ARCHITECTURE "general.architecture"

enum { SPARE_KEYS = 32, LONGEST_KEY = 256 };

const char *fr_keys_architecture(const fr_keys *keys)
{
    return fr_json_string(fr_json_get(keys->checkpoint->settings, ARCHITECTURE), "");
}

static const char *spell(const fr_keys *keys, const char *key, char whole[LONGEST_KEY])
{
    if (*key != '.') return key;
    snprintf(whole, LONGEST_KEY, "%.100s%s", fr_keys_architecture(keys), key);
    return whole;
}

const fr_json *fr_keys_get(const fr_keys *keys, const char *key)
{
    char whole[LONGEST_KEY];
    return fr_json_get(keys->checkpoint->settings, spell(keys, key, whole));
}

const char *fr_keys_join(fr_keys *keys, const char *start, size_t size, const char *middle,
                         const char *end)
{
    const size_t room = size + strlen(middle) + strlen(end) + 1;
    char *text = fr_arena_alloc(&keys->checkpoint->arena, room, 1);
    keys->failed |= !text;
    if (!text) return "";
    snprintf(text, room, "%.*s%s%s", (int)size, start, middle, end);
    return text;
}

/* Gives the checkpoint a copy of its settings that has room for one more. */
static bool make_editable(fr_keys *keys)
{
    fr_checkpoint *checkpoint = keys->checkpoint;
    const fr_json *old = checkpoint->settings;
    if (keys->failed || old->count < keys->capacity) return !keys->failed;
    keys->capacity = old->count + SPARE_KEYS;
    keys->members = fr_arena_alloc(&checkpoint->arena, keys->capacity, sizeof *keys->members);
    keys->object = fr_arena_alloc(&checkpoint->arena, 1, sizeof *keys->object);
    keys->failed = !keys->members || !keys->object;
    if (keys->failed) return false;
    if (old->count) memcpy(keys->members, old->members, old->count * sizeof *keys->members);
    *keys->object = (fr_json){FR_JSON_OBJECT, .count = old->count, .members = keys->members};
    checkpoint->settings = keys->object;
    checkpoint->setting_offsets = NULL;
    return true;
}

static size_t index_of(const fr_keys *keys, const char *key)
{
    size_t i = 0;
    while (i < keys->object->count && strcmp(keys->members[i].key, key) != 0) i++;
    return i;
}

void fr_keys_set(fr_keys *keys, const char *key, fr_json value)
{
    char whole[LONGEST_KEY];
    key = fr_keys_join(keys, "", 0, spell(keys, key, whole), "");
    if (!make_editable(keys)) return;
    const size_t at = index_of(keys, key);
    keys->members[at] = (fr_json_member){key, strlen(key), value};
    keys->object->count += at == keys->object->count;
}

void fr_keys_default(fr_keys *keys, const char *key, fr_json value)
{
    if (!fr_keys_get(keys, key)) fr_keys_set(keys, key, value);
}

void fr_keys_drop(fr_keys *keys, const char *key)
{
    char whole[LONGEST_KEY];
    if (!fr_keys_get(keys, key) || !make_editable(keys)) return;
    const size_t at = index_of(keys, spell(keys, key, whole));
    memmove(keys->members + at, keys->members + at + 1,
            (--keys->object->count - at) * sizeof *keys->members);
}

void fr_keys_move(fr_keys *keys, const char *from, const char *to)
{
    const fr_json *value = fr_keys_get(keys, from);
    if (value) fr_keys_default(keys, to, *value);
    fr_keys_drop(keys, from);
}

void fr_keys_set_architecture(fr_keys *keys, const char *architecture)
{
    const char *old = fr_keys_architecture(keys);
    const size_t size = strlen(old);
    if (!make_editable(keys)) return;
    for (fr_json_member *m = keys->members; m < keys->members + keys->object->count; m++) {
        if (strncmp(m->key, old, size) != 0 || m->key[size] != '.') continue;
        m->key = fr_keys_join(keys, "", 0, architecture, m->key + size);
        m->key_size = strlen(m->key);
    }
    fr_keys_set(keys, ARCHITECTURE, FR_JSON(architecture));
}
