#include "server/api/request.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "forerun_tools.h"

enum { MAX_WARNINGS = 256 };

/* ---- Warnings ---- */

void warn(job *j, const char *format, ...)
{
    if (j->warning_count > MAX_WARNINGS) return;
    char draft[sizeof(fr_error)];
    va_list values;
    va_start(values, format);
    vsnprintf(draft, sizeof draft, format, values);
    va_end(values);
    fr_error line; /* which escapes what a terminal would act on */
    fr_error_set(&line, FR_OK, "%s", draft);
    for (size_t i = 0; i < j->warning_count; i++) {
        if (strcmp(j->warnings[i], line.message) == 0) return;
    }
    const char *text = j->warning_count < MAX_WARNINGS
                           ? fr_arena_text(&j->arena, line.message, strlen(line.message))
                           : "there are more warnings than a reply lists";
    if (!j->warnings) j->warnings = fr_arena_alloc(&j->arena, MAX_WARNINGS + 1, sizeof text);
    if (!text || !j->warnings) {
        j->out.text.failed = true;
        return;
    }
    j->warnings[j->warning_count++] = text;
    log_warning(j->server, text);
}

void warn_of_field(job *j, const fr_json *object, const char *key)
{
    const fr_json *value = fr_json_get(object, key);
    if (!value || (value->kind == FR_JSON_BOOL && !value->boolean) ||
        (value->kind == FR_JSON_ARRAY && value->count == 0))
        return;
    warn(j, "%s is not supported, and has no effect", key);
}

void warn_of_format(job *j, const fr_json *format)
{
    if (*fr_json_string(fr_json_get(format, "description"), ""))
        warn(j, "the model does not see the description of the format; put it in a message");
}

/* ---- Settings ---- */

static fr_status read_switches(job *j, fr_error *error)
{
    const struct {
        const char *name;
        bool *value;
    } switches[] = {
        {"stream", &j->wants.stream},
        {"return_tokens", &j->wants.return_tokens},
        {"return_progress", &j->wants.return_progress},
        {"return_drafters", &j->wants.return_drafters},
        {"timings_per_token", &j->wants.timings_per_token},
    };
    for (size_t i = 0; i < FR_COUNT_OF(switches); i++)
        FR_TRY(get_bool(j->body, switches[i].name, switches[i].value, error));
    j->wants.logprobs = j->options.top_logprobs > 0;
    const fr_json *stream_options;
    FR_TRY(get_field(j->body, "stream_options", FR_JSON_OBJECT, &stream_options, error));
    return get_bool(stream_options, "include_usage", &j->wants.include_usage, error);
}

static void warn_of_skipped(job *j)
{
    const bool mirostat = j->options.mirostat != 0;
    if (mirostat && fr_json_get(j->body, "samplers"))
        warn(j, "samplers has no effect, since mirostat replaces them");
    const fr_setting *s;
    for (size_t i = 0; (s = fr_setting_at(i)); i++) {
        if (s->sampler && fr_json_get(j->body, s->name) &&
            fr_sampler_is_skipped(&j->options, s->sampler))
            warn(j, "%s has no effect, since %s %s", s->name,
                 mirostat ? "mirostat replaces" : "samplers does not list", s->sampler);
    }
}

fr_status read_settings(job *j, fr_error *error)
{
    const uint64_t owner = j->options.owner;
    FR_TRY(fr_settings_create(&j->settings, error));
    FR_TRY(fr_settings_read_request(j->settings, j->body, j->tokenizer, error));
    FR_TRY(fr_runtime_request_options(j->served->runtime, j->settings, &j->options,
                                      sizeof j->options, error));
    j->options.owner = owner;
    FR_TRY(read_loras(j, error));
    FR_TRY(read_slot(j, error));
    warn_of_skipped(j);
    return read_switches(j, error);
}

fr_status get_parameter(job *j, const char *name, const char **value, fr_error *error)
{
    fr_buffer text = {0};
    const bool found = exchange_parameter(j->exchange, name, &text);
    *value = found ? fr_json_keep_text(&j->tree, &text).text : NULL;
    return j->tree.failed ? fr_fail_memory(error) : FR_OK;
}

fr_status read_copies(job *j, fr_error *error)
{
    FR_TRY(get_integer(j->body, "n", 1, MAX_CHOICES, &j->copies, error));
    return get_integer(j->body, "n_cmpl", 1, MAX_CHOICES, &j->copies, error);
}

/* ---- Prompts ---- */

fr_status read_chat(job *j, fr_error *error)
{
    if (j->tree.failed) return fr_fail_memory(error);
    const fr_chat *chat = NULL;
    fr_error why;
    if (fr_runtime_get_chat(j->served->runtime, &chat, &why) != FR_OK)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "%s; start the server with --chat-template-file",
                       why.message);
    FR_TRY(fr_chat_prepare_parsed(chat, j->options.owner, &j->chat, &j->task, error));
    fr_chat_task_apply(j->task, &j->options);
    const fr_chat_task_info *info = fr_chat_task_get_info(j->task);
    for (size_t i = 0; i < info->warning_count; i++) warn(j, "%s", info->warnings[i]);
    j->prompts = fr_arena_alloc(&j->arena, 1, sizeof *j->prompts);
    if (!j->prompts) return fr_fail_memory(error);
    j->prompts[j->prompt_count++] = (prompt){.ids = info->tokens, .count = info->token_count};
    return check_length(j, info->token_count, error);
}

static fr_status add_ids(const job *j, const fr_json *item, unsigned flags, fr_buffer *ids,
                         fr_error *error)
{
    if (item->kind == FR_JSON_STRING) {
        fr_tokens tokens;
        FR_TRY(fr_tokenize(j->tokenizer, item->text, item->count, flags, &tokens, error));
        fr_buffer_append(ids, tokens.ids, tokens.count * sizeof *tokens.ids);
        fr_tokens_free(&tokens);
        return FR_OK;
    }
    const int32_t vocabulary = fr_model_get_info(j->served->info->model)->vocabulary;
    int64_t id = 0;
    if (!fr_json_integer(item, &id) || id < 0 || id >= vocabulary)
        return fr_fail(error, FR_ERR_MALFORMED, "expected text, or token ids from 0 to %d",
                       vocabulary - 1);
    fr_buffer_append(ids, &(fr_token){(fr_token)id}, sizeof(fr_token));
    return FR_OK;
}

fr_status tokenize_value(job *j, const fr_json *value, unsigned flags, prompt *p, fr_error *error)
{
    fr_buffer ids = {0};
    const size_t most = j->exchange->quota.most_tokens;
    fr_status status = value->kind == FR_JSON_ARRAY ? FR_OK : add_ids(j, value, flags, &ids, error);
    EACH_ITEM (item, value) {
        if (status != FR_OK) break;
        if (item->kind == FR_JSON_STRING && ids.size / sizeof(fr_token) > 2 * most) {
            j->exchange->quota.tokens_reached = ids.size / sizeof(fr_token);
            break;
        }
        status = add_ids(j, item, flags, &ids, error);
        flags &= ~(unsigned)FR_TOKENIZE_ADD_SPECIAL; /* only a text that comes first gets BOS */
    }
    void *kept = fr_arena_alloc(&j->arena, ids.size, 1);
    if (kept) memcpy(kept, fr_buffer_text(&ids), ids.size);
    if (status == FR_OK && (!kept || ids.failed)) status = fr_fail_memory(error);
    *p = (prompt){.ids = kept, .count = ids.size / sizeof(fr_token)};
    fr_buffer_free(&ids);
    return status == FR_OK ? check_length(j, p->count, error) : status;
}

static bool is_list_of_prompts(const fr_json *value)
{
    EACH_ITEM (item, value) {
        if (item->kind == FR_JSON_NUMBER) return false;
    }
    return items_begin(value) != NULL;
}

fr_status read_prompts(job *j, unsigned flags, fr_error *error)
{
    const fr_json *field = fr_json_get(j->body, "prompt");
    if (fr_json_get(field, "multimodal_data") || items_begin(fr_json_get(j->body, "image_data")))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "images need the chat template; send them to /v1/chat/completions");
    if (!fr_json_is(field, FR_JSON_STRING) && !fr_json_is(field, FR_JSON_ARRAY))
        return fr_fail(error, FR_ERR_MALFORMED, "prompt must be a string or an array");
    const bool several = is_list_of_prompts(field);
    const size_t count = several ? field->count : 1;
    if (count > MAX_CHOICES)
        return fr_fail(error, FR_ERR_LIMIT, "%zu prompts, more than the limit of %d", count,
                       MAX_CHOICES);
    j->prompts = fr_arena_alloc(&j->arena, count, sizeof *j->prompts);
    if (!j->prompts) return fr_fail_memory(error);
    for (; j->prompt_count < count; j->prompt_count++) {
        const fr_json *value = several ? &field->items[j->prompt_count] : field;
        prompt *p = &j->prompts[j->prompt_count];
        const fr_status status = tokenize_value(j, value, flags, p, error);
        if (status != FR_OK && !j->failure.prompt_count) fr_error_prefix(error, "prompt");
        FR_TRY(status);
        if (value->kind != FR_JSON_STRING) continue;
        p->text = (fr_text){fr_arena_text(&j->arena, value->text, value->count), value->count};
        if (!p->text.data) return fr_fail_memory(error);
        j->repeated_bytes = FR_MAX(j->repeated_bytes, value->count);
    }
    return FR_OK;
}

fr_status read_constraint(job *j, fr_error *error)
{
    FR_TRY(fr_grammar_of_request(j->tokenizer, j->body, &j->grammar, error));
    if (j->grammar) j->options.grammar = j->grammar;
    return FR_OK;
}
