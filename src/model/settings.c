#include "model/settings.h"

#include <float.h>
#include <stdio.h>

#include "base/c_locale.h"

typedef struct key_name {
    char text[128];
} key_name;

static key_name name_of(const fr_settings *settings, fr_key key)
{
    key_name name = {""};
    if (settings->checkpoint->format == FR_FORMAT_GGUF) {
        if (key.gguf)
            snprintf(name.text, sizeof name.text, "%s.%s", settings->architecture, key.gguf);
    } else if (key.config) {
        snprintf(name.text, sizeof name.text, "%s", key.config);
    }
    return name;
}

const fr_json *fr_setting(const fr_settings *settings, fr_key key)
{
    const key_name name = name_of(settings, key);
    const fr_json *all = settings->checkpoint->settings;
    if (!name.text[0]) return NULL;
    const fr_json *value = fr_json_get(fr_json_get(all, "rope_scaling"), name.text);
    if (!value) value = fr_json_get(fr_json_get(all, "rope_parameters"), name.text);
    return value ? value : fr_json_get(all, name.text);
}

void fr_settings_fail(fr_settings *settings, fr_status status, const char *format, ...)
{
    if (settings->status != FR_OK) return;
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    fr_c_vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    settings->status =
        fr_fail(settings->error, status, "%s: %s", settings->checkpoint->path, message);
}

static const fr_json *find_number(fr_settings *settings, fr_key key, bool required)
{
    const fr_json *value = fr_setting(settings, key);
    if (fr_json_is(value, FR_JSON_NUMBER)) return value;
    if (value || required) {
        fr_settings_fail(settings, FR_ERR_MALFORMED, "the setting %s is %s",
                         name_of(settings, key).text, value ? "not a number" : "missing");
    }
    return NULL;
}

size_t fr_setting_count(fr_settings *settings, fr_key key, size_t fallback, size_t most)
{
    const fr_json *value = find_number(settings, key, fallback == 0);
    int64_t count = 0;
    if (fr_json_integer(value, &count) && count >= 1 && (uint64_t)count <= most)
        return (size_t)count;
    if (value) {
        fr_settings_fail(settings, FR_ERR_MALFORMED, "the setting %s is %.15g, expected 1 to %zu",
                         name_of(settings, key).text, value->number, most);
    }
    return fallback ? fallback : 1; /* harmless to divide by until the caller checks */
}

double fr_setting_number(fr_settings *settings, fr_key key, double fallback)
{
    const fr_json *value = find_number(settings, key, fallback == 0);
    if (value && value->number >= FLT_MIN && value->number <= FLT_MAX) return value->number;
    if (value) {
        fr_settings_fail(settings, FR_ERR_MALFORMED,
                         "the setting %s is %g, expected a positive number",
                         name_of(settings, key).text, value->number);
    }
    return fallback != 0 ? fallback : 1;
}
