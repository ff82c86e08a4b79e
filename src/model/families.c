/* The registry: one row for each family. */
#include <string.h>

#include "base/alloc.h"
#include "model/model.h"

extern const fr_family fr_family_llama;

static const fr_family *const FAMILIES[] = {
    &fr_family_llama,
};

/* The names that a family goes by in one format; NULL past the last. */
static const char *name_of(const fr_family *family, bool gguf, size_t index)
{
    if (gguf) return index == 0 ? family->architecture : NULL;
    return index < FR_COUNT_OF(family->model_types) ? family->model_types[index] : NULL;
}

const fr_family *fr_family_find(fr_settings *settings)
{
    const bool gguf = settings->checkpoint->format == FR_FORMAT_GGUF;
    const char *key = gguf ? "general.architecture" : "model_type";
    const char *wanted = fr_json_string(fr_json_get(settings->checkpoint->settings, key), NULL);
    if (!wanted) {
        fr_settings_fail(settings, FR_ERR_MALFORMED, "the setting %s is missing", key);
        return NULL;
    }
    fr_buffer known = {0};
    const fr_family *found = NULL;
    for (size_t f = 0; f < FR_COUNT_OF(FAMILIES); f++) {
        const char *name = NULL;
        for (size_t i = 0; (name = name_of(FAMILIES[f], gguf, i)) != NULL; i++) {
            if (strcmp(name, wanted) == 0) found = FAMILIES[f];
            fr_buffer_printf(&known, "%s%s", known.size ? ", " : "", name);
        }
    }
    if (found) {
        settings->architecture = found->architecture;
    } else {
        fr_settings_fail(settings, FR_ERR_UNSUPPORTED,
                         "unsupported architecture '%s'; this release runs %s", wanted,
                         fr_buffer_text(&known));
    }
    fr_buffer_free(&known);
    return found;
}
