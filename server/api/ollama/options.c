#include "server/api/ollama/options.h"

#include <string.h>

#include "base/alloc.h"
#include "server/api/request.h"

enum { USUAL_NUM_KEEP = 4 };

static bool is_among(const char *name, const char *names)
{
    for (size_t size; (size = strcspn(names, " ")) > 0; names += size + (names[size] == ' ')) {
        if (size == strlen(name) && memcmp(name, names, size) == 0) return true;
    }
    return false;
}

static bool is_setting(const char *name)
{
    const fr_setting *s;
    for (size_t i = 0; (s = fr_setting_at(i)); i++) {
        if (s->fields && is_among(name, s->fields)) return true;
    }
    return false;
}

/* For an option that is none of our settings. Ollama itself skips names that it does not know. */
static fr_status check_option(job *j, const fr_json_member *option, fr_error *error)
{
    static const char READ_APART[] = "num_predict num_ctx num_keep";
    static const char ONLY_SPEED[] = "num_batch num_gpu main_gpu num_thread use_mmap use_mlock "
                                     "low_vram numa f16_kv logits_all draft_num_predict";
    if (is_among(option->key, READ_APART) || is_among(option->key, ONLY_SPEED)) return FR_OK;
    if (has_key(option, "penalize_newline") && fr_json_bool(&option->value, false)) return FR_OK;
    if (!has_key(option, "tfs_z")) {
        warn(j, "the option '%.100s' is not supported, and has no effect", option->key);
        return FR_OK;
    }
    if (fr_json_number(&option->value, 0) >= 1) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "tfs_z must be 1, since tail-free sampling is not supported; use min_p");
}

static fr_status lift_options(job *j, const fr_json *options, fr_json *body, fr_error *error)
{
    int32_t length = -1;
    FR_TRY(get_integer(options, "num_predict", -2, INT32_MAX, &length, error));
    if (length >= 0)
        FR_ADD(&j->tree, body, FR_FIELD("n_predict", fr_json_get(options, "num_predict")));
    for (size_t i = 0; options && i < options->count; i++) {
        const fr_json_member *option = &options->members[i];
        if (option->value.kind == FR_JSON_NULL) continue;
        if (!is_setting(option->key)) {
            FR_TRY(check_option(j, option, error));
        } else if (!fr_json_get(body, option->key)) {
            FR_ADD(&j->tree, body, *option);
        }
    }
    return FR_OK;
}

static fr_status lift_format(job *j, fr_json *body, fr_error *error)
{
    const fr_json *format = fr_json_get(j->body, "format");
    if (fr_json_is(format, FR_JSON_OBJECT)) {
        FR_ADD(&j->tree, body, FR_FIELD("json_schema", format));
    } else if (field_is(j->body, "format", "json")) {
        FR_ADD(&j->tree, body, FR_FIELD("json_schema", FR_OBJECT(FR_FIELD("type", "object"))));
    } else if (format && (format->kind != FR_JSON_STRING || format->count > 0)) {
        return fr_fail(error, FR_ERR_MALFORMED, "format must be \"json\" or a JSON Schema object");
    }
    return FR_OK;
}

static fr_status flatten_body(job *j, const fr_json *options, fr_error *error)
{
    fr_json lifted = FR_EMPTY_OBJECT;
    FR_TRY(lift_options(j, options, &lifted, error));
    FR_TRY(lift_format(j, &lifted, error));
    fr_json *body = fr_arena_alloc(&j->parsed, 1, sizeof *body);
    if (!body || j->tree.failed) return fr_fail_memory(error);
    *body = FR_EMPTY_OBJECT;
    fr_json_add_members(&j->tree, body, lifted);
    for (const fr_json_member *m = j->body->members; m < j->body->members + j->body->count; m++) {
        if (!fr_json_get(&lifted, m->key)) FR_ADD(&j->tree, body, *m);
    }
    if (j->tree.failed) return fr_fail_memory(error);
    j->body = body;
    return FR_OK;
}

/* Apps send num_ctx because Ollama's default is small, so by itself it limits nothing. */
static fr_status read_truncation(job *j, const fr_json *options, truncation *cut, fr_error *error)
{
    int32_t window = 0, kept = USUAL_NUM_KEEP;
    *cut = (truncation){0};
    FR_TRY(get_bool(j->body, "truncate", &cut->allowed, error));
    FR_TRY(get_integer(options, "num_ctx", -1, INT32_MAX, &window, error));
    FR_TRY(get_integer(options, "num_keep", -1, INT32_MAX, &kept, error));
    const int32_t context = j->served->context, length = j->options.max_tokens;
    if (window > context)
        warn(j, "num_ctx is %d, and this model's context is %d tokens", window, context);
    if (window <= 0) window = context;
    const int32_t room = length > 0 ? FR_MIN(length, context / 2) : context / 4;
    cut->most = (size_t)FR_MIN(window, context - 1);
    cut->target = FR_MIN(cut->most, (size_t)(context - room));
    cut->kept = FR_MIN(kept < 0 ? SIZE_MAX : (size_t)kept, cut->target / 2);
    return FR_OK;
}

/* A negative num_predict lifts the model's own limit. As on every route, the server's -n stays. */
static void unlimit_length(job *j, const fr_json *options)
{
    if (fr_json_number(fr_json_get(options, "num_predict"), 0) < 0 &&
        !fr_settings_get(j->settings, "max_tokens") &&
        !fr_settings_get(j->server->options.settings, "max_tokens"))
        j->options.max_tokens = -1;
}

fr_status read_ollama_settings(job *j, truncation *cut, fr_error *error)
{
    const fr_json *options;
    FR_TRY(get_field(j->body, "options", FR_JSON_OBJECT, &options, error));
    FR_TRY(flatten_body(j, options, error));
    j->wants.stream = true;
    FR_TRY(read_settings(j, error));
    unlimit_length(j, options);
    FR_TRY(get_bool(j->body, "logprobs", &j->wants.logprobs, error));
    j->wants.logprobs |= j->options.top_logprobs > 0;
    warn_of_field(j, j->body, "shift");
    return read_truncation(j, options, cut, error);
}
