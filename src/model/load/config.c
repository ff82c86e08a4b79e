#include "model/load/config.h"

#include <assert.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/c_locale.h"

void fr_config_find_rope(fr_config *config)
{
    const fr_json *scaling = fr_config_value(config, (fr_config_key){NULL, "rope_scaling"});
    const fr_json *rope = fr_config_value(config, (fr_config_key){NULL, "rope_parameters"});
    const fr_json *without_window = fr_json_get(rope, "full_attention");
    config->scopes[FR_SCOPE_ROPE_SCALING] = scaling;
    /* Stated scaling replaces the default group, and takes nothing from it. */
    if (scaling && rope == fr_json_get(config->scopes[FR_SCOPE_DEFAULTS], "rope_parameters"))
        return;
    config->scopes[FR_SCOPE_ROPE] = without_window ? without_window : rope;
}

fr_config fr_config_of(const fr_checkpoint *checkpoint, fr_error *error)
{
    static const char *const ROOTS[] = {"model.language_model.", "language_model.model.",
                                        "model.text_model.", "backbone.", "model."};
    fr_config s = {checkpoint, .scopes[FR_SCOPE_OUTER] = checkpoint->settings, .error = error};
    if (fr_is_gguf(&s)) return s;
    s.scopes[FR_SCOPE_TEXT] = fr_json_get(checkpoint->settings, "text_config");
    if (!s.scopes[FR_SCOPE_TEXT]) /* a head's, in the speculators layout */
        s.scopes[FR_SCOPE_TEXT] = fr_json_get(checkpoint->settings, "transformer_layer_config");
    fr_config_find_rope(&s);
    for (size_t i = 0; i < FR_COUNT_OF(ROOTS); i++) {
        s.root = ROOTS[i];
        if (fr_find_tensor(&s, fr_place_at(FR_ROLE_EMBEDDING, 0))) break;
    }
    return s;
}

const fr_json *fr_text_config(const fr_config *config)
{
    return config->scopes[config->scopes[FR_SCOPE_TEXT] ? FR_SCOPE_TEXT : FR_SCOPE_OUTER];
}

fr_config_name fr_config_name_of(const fr_config *config, fr_config_key key)
{
    fr_config_name name = {""};
    if (fr_is_gguf(config)) {
        if (key.gguf)
            snprintf(name.text, sizeof name.text, "%s.%s", config->architecture, key.gguf);
    } else if (key.config) {
        snprintf(name.text, sizeof name.text, "%s", key.config);
    }
    return name;
}

bool fr_config_was_read(const fr_config *config, const fr_json *value)
{
    for (size_t i = 0; i < config->log->count; i++) {
        if (config->log->values[i] == value) return true;
    }
    return false;
}

const fr_json *fr_config_value(const fr_config *config, fr_config_key key)
{
    const fr_config_name name = fr_config_name_of(config, key);
    fr_config_log *log = config->log;
    const fr_json *first = NULL;
    for (size_t i = 0; name.text[0] && i < FR_SCOPES; i++) {
        const fr_json *value = fr_json_get(config->scopes[i], name.text);
        if (!first) first = value;
        if (!value || !log || fr_config_was_read(config, value)) continue;
        assert(log->count < FR_COUNT_OF(log->values));
        log->values[log->count++] = value;
    }
    return first;
}

fr_tensor_name fr_spell_tensor(const fr_config *config, fr_place place, size_t index)
{
    const bool is_ffn = place.role >= FR_ROLE_FFN_NORM && place.role <= FR_ROLE_FROM_LATENT;
    place.block = is_ffn && config->ffn_block ? config->ffn_block : config->block;
    return fr_place_spelling(place, config->checkpoint->format, config->root, index);
}

const fr_tensor *fr_find_tensor(const fr_config *config, fr_place place)
{
    const fr_checkpoint *checkpoint = config->checkpoint;
    for (size_t i = 0;; i++) {
        const fr_tensor_name name = fr_spell_tensor(config, place, i);
        if (!name.text[0]) return NULL;
        const fr_tensor *tensor = fr_checkpoint_find(checkpoint, name.text);
        if (tensor) return tensor;
    }
}

void fr_config_fail(fr_config *config, fr_status status, const char *format, ...)
{
    if (config->status != FR_OK) return;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    fr_c_vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    config->status = fr_fail(config->error, status, "%s: %s", config->checkpoint->path, message);
}

void fr_config_fail_memory(fr_config *config)
{
    if (config->status == FR_OK) config->status = fr_fail_memory(config->error);
}

static void tell(const fr_config *config, fr_config_key key, fr_gguf_kind kind, double value)
{
    const fr_config_watcher *watcher = config->watcher;
    if (watcher && key.gguf && key.config) watcher->tell(watcher->context, key.gguf, kind, value);
}

static bool is_number(fr_config *config, fr_config_key key, const fr_json *value, bool required)
{
    if (fr_json_is(value, FR_JSON_NUMBER)) return true;
    if (value || required) {
        fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is %s",
                       fr_config_name_of(config, key).text, value ? "not a number" : "missing");
    }
    return false;
}

/* After a failure the result is still safe to compute with, until the caller checks. */
static size_t whole_number(fr_config *config, fr_config_key key, const fr_json *value, size_t least,
                           size_t most, size_t fallback)
{
    int64_t count = 0;
    if (!is_number(config, key, value, fallback < least)) return FR_MAX(fallback, least);
    if (fr_json_integer(value, &count) && count >= (int64_t)least && (uint64_t)count <= most)
        return (size_t)count;
    fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is %.15g, expected %zu to %zu",
                   fr_config_name_of(config, key).text, value->number, least, most);
    return FR_MAX(fallback, least);
}

size_t fr_config_count(fr_config *config, fr_config_key key, size_t fallback, size_t most)
{
    const size_t count = whole_number(config, key, fr_config_value(config, key), 1, most, fallback);
    tell(config, key, FR_GGUF_U32, (double)count);
    return count;
}

/* config.json lists a layer's exceptions under its number, which may have leading zeros. */
static const fr_json *exception_of(const fr_config *config, fr_config_key key, size_t layer)
{
    const fr_json *all = fr_config_value(config, (fr_config_key){NULL, "per_layer_config"});
    for (size_t i = 0; key.config && fr_json_is(all, FR_JSON_OBJECT) && i < all->count; i++) {
        if (strtoull(all->members[i].key, NULL, 10) == layer)
            return fr_json_get(&all->members[i].value, key.config);
    }
    return NULL;
}

size_t fr_config_of_layer(fr_config *config, fr_config_key key, size_t layer, size_t fallback,
                          size_t most)
{
    const fr_json *value = exception_of(config, key, layer);
    if (!value) value = fr_config_value(config, key);
    if (fr_json_is(value, FR_JSON_ARRAY) && layer < value->count) value = &value->items[layer];
    return whole_number(config, key, value, 1, most, fallback);
}

/* For what can be switched off: a null then does so, where an absent key takes the default. */
static const fr_json *unless_null(const fr_config *config, fr_config_key key)
{
    const fr_json *value = fr_config_value(config, key);
    if (value != fr_json_get(config->scopes[FR_SCOPE_DEFAULTS], key.config)) return value;
    const fr_json *own = fr_text_config(config);
    for (size_t i = 0; value && fr_json_is(own, FR_JSON_OBJECT) && i < own->count; i++) {
        if (strcmp(own->members[i].key, key.config) == 0) return NULL;
    }
    return value;
}

size_t fr_config_or_zero(fr_config *config, fr_config_key key, size_t most)
{
    const size_t count = whole_number(config, key, unless_null(config, key), 0, most, 0);
    if (count) tell(config, key, FR_GGUF_U32, (double)count);
    return count;
}

static double positive_number(fr_config *config, fr_config_key key, double fallback)
{
    const fr_json *value = fr_config_value(config, key);
    if (is_number(config, key, value, fallback == 0)) {
        if (value->number >= FLT_MIN && value->number <= FLT_MAX) return value->number;
        fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is %g, expected a positive number",
                       fr_config_name_of(config, key).text, value->number);
    }
    return fallback != 0 ? fallback : 1;
}

double fr_config_number(fr_config *config, fr_config_key key, double fallback)
{
    const double number = positive_number(config, key, fallback);
    tell(config, key, FR_GGUF_F32, number);
    return number;
}

double fr_config_amount(fr_config *config, fr_config_key key)
{
    const fr_json *value = unless_null(config, key);
    return !value || fr_json_number(value, 1) == 0 ? 0 : fr_config_number(config, key, 0);
}

bool fr_config_flag(fr_config *config, fr_config_key key, bool fallback)
{
    const fr_json *value = fr_config_value(config, key);
    if (value && value->kind != FR_JSON_BOOL) {
        fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is not true or false",
                       fr_config_name_of(config, key).text);
    }
    tell(config, key, FR_GGUF_BOOL, fr_json_bool(value, fallback));
    return fr_json_bool(value, fallback);
}
