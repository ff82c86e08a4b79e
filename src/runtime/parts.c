/* From settings to each part of a runtime: its model, its grammar and its chat. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json_write.h"
#include "draft/ngram/cache.h"
#include "format/ollama/manifest.h"
#include "hub/environment.h"
#include "hub/resolve.h"
#include "model/model.h"
#include "runtime/runtime.h"

enum { MAX_TEMPLATE_BYTES = 16 << 20, MAX_GRAMMAR_BYTES = 64 << 20 };

fr_status fr_copy_text(const char *source, fr_text *text, fr_error *error)
{
    *text = (fr_text){fr_strdup(source), strlen(source)};
    return text->data ? FR_OK : fr_fail_memory(error);
}

/* ---- Models ---- */

fr_resolve_options fr_finding_options(const fr_settings *settings,
                                      const fr_runtime_options *options)
{
    fr_resolve_options finding;
    fr_resolve_options_init(&finding, sizeof finding);
    finding.offline = fr_settings_values(settings)->offline;
    finding.progress = options->progress;
    finding.progress_user = options->user;
    return finding;
}

fr_status fr_open_path(const char *name, const fr_settings *settings,
                       const fr_runtime_options *options, bool tokenizer_only, fr_text *path,
                       fr_error *error)
{
    fr_resolve_options finding = fr_finding_options(settings, options);
    finding.tokenizer_only = tokenizer_only;
    const fr_model_options *model = &fr_settings_values(settings)->model;
    if (model->no_mmproj || model->mmproj)
        return fr_hub_resolve_without_tower(name, &finding, &fr_model_loader, path, error);
    return fr_resolve(name, &finding, path, error);
}

fr_model_options fr_loading_options(const fr_settings *settings, const fr_runtime_options *options)
{
    const fr_setting_values *values = fr_settings_values(settings);
    fr_model_options loading = values->model;
    loading.context = values->engine.context;
    loading.kept_bytes = options->wanted_bytes / 8;
    loading.progress = options->progress;
    loading.progress_user = options->user;
    return loading;
}

fr_model_options fr_draft_loading_options(const fr_model *target, const fr_settings *settings,
                                          const fr_runtime_options *options)
{
    fr_model_options loading = fr_loading_options(settings, options);
    loading.quant = NULL;
    loading.context = 0; /* it reads only a window */
    loading.kept_bytes = 0;
    loading.no_mmproj = true;
    loading.expert_cache_bytes = 0;
    if (!target) return loading;
    loading.gpu_layers = target->info.device ? FR_MAX_LAYERS : 0;
    loading.threads = target->info.threads;
    /* The engine checks the sum, but by then the weights would have taken other models' memory. */
    if (options->host) loading.memory_budget = target->info.memory_budget - target->plan.resident;
    return loading;
}

fr_status fr_open_tokenizer(const char *name, const fr_settings *settings,
                            const fr_runtime_options *options, fr_tokenizer **tokenizer,
                            fr_error *error)
{
    *tokenizer = NULL;
    fr_text path;
    FR_TRY(fr_open_path(name, settings, options, true, &path, error));
    const fr_status status = fr_tokenizer_open(path.data, tokenizer, error);
    fr_text_free(&path);
    return status;
}

fr_status fr_open_model(const char *name, const fr_settings *settings,
                        const fr_runtime_options *options, bool describe_only, fr_model **model,
                        fr_error *error)
{
    *model = NULL;
    fr_model_options loading = fr_loading_options(settings, options);
    loading.describe_only = describe_only;
    fr_text path;
    FR_TRY(fr_open_path(name, settings, options, false, &path, error));
    fr_status status = fr_model_open(path.data, &loading, model, error);
    fr_text_free(&path);
    if (status == FR_OK && describe_only)
        status = fr_place_layers(*model, settings, &loading, error);
    if (status == FR_OK) return FR_OK;
    fr_model_close(*model);
    *model = NULL;
    return status;
}

fr_status fr_obey_manifest(const fr_model *model, fr_settings *settings, fr_error *error)
{
    const fr_manifest *manifest = model->checkpoint->manifest;
    if (!manifest) return FR_OK;
    for (size_t i = 0; i < manifest->count; i++) {
        if (manifest->blobs[i].kind == FR_BLOB_ADAPTER)
            FR_TRY(fr_settings_set(settings, "loras", manifest->blobs[i].path, error));
    }
    const double seed = fr_json_number(fr_json_get(manifest->params, "seed"), -1);
    if (seed < 0 || fr_settings_get(settings, "seed")) return FR_OK;
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, (uint64_t)seed);
    return fr_settings_set(settings, "seed", digits, error);
}

fr_status fr_settings_copy(const fr_settings *settings, fr_settings **copy, fr_error *error)
{
    FR_TRY(fr_settings_create(copy, error));
    return fr_settings_merge(*copy, settings, error);
}

void fr_settings_engine_options(const fr_settings *settings, fr_engine_options *options)
{
    *options = fr_settings_values(settings)->engine;
}

/* Every quantisation and format of a model gets the same name. */
fr_status fr_warm_cache_path(const fr_model *model, fr_text *path, fr_error *error)
{
    *path = (fr_text){0};
    FR_TRY(fr_require_generator(model, error));
    const fr_model_info *info = fr_model_get_info(model);
    char folder[PATH_MAX];
    FR_TRY(fr_hub_env_user_cache(folder, "/forerun/ngram", error));
    fr_buffer name = {0};
    fr_buffer_printf(&name, "%s/%s-%dx%d-%016" PRIx64 ".ngram", folder, info->architecture,
                     info->layers, info->width,
                     fr_vocabulary_id_of(fr_model_tokenizer(model)).hash);
    return fr_buffer_finish(&name, path, error);
}

/* ---- Grammars ---- */

static size_t count_triggers(const fr_setting_values *values)
{
    return values->grammar_trigger_tokens.count + values->grammar_triggers.count +
           values->grammar_trigger_patterns.count;
}

fr_status fr_given_grammar_read(const fr_settings *settings, fr_given_grammar *given,
                                fr_error *error)
{
    const fr_setting_values *v = fr_settings_values(settings);
    const struct way {
        const char *name;
        const char *value;
        fr_grammar_kind kind;
        bool is_path;
    } ways[] = {
        {"`grammar`", v->grammar, FR_GRAMMAR_GBNF, false},
        {"`grammar_file`", v->grammar_file, FR_GRAMMAR_GBNF, true},
        {"`json_schema`", v->json_schema, FR_GRAMMAR_JSON_SCHEMA, false},
        {"`json_schema_file`", v->json_schema_file, FR_GRAMMAR_JSON_SCHEMA, true},
        {"`regex`", v->regex, FR_GRAMMAR_REGEX, false},
        {"`lark`", v->lark, FR_GRAMMAR_LARK, false},
    };
    *given = (fr_given_grammar){.is_lazy = count_triggers(v) > 0, .values = v};
    const struct way *way = NULL;
    for (const struct way *w = ways; w < ways + FR_COUNT_OF(ways); w++) {
        if (w->value && way)
            return fr_fail(error, FR_ERR_ARGUMENT, "give either %s or %s, not both", way->name,
                           w->name);
        if (w->value) way = w;
    }
    if (!way && given->is_lazy)
        return fr_fail(error, FR_ERR_ARGUMENT, "a trigger needs a grammar, a schema or a regex");
    if (!way) return FR_OK;
    given->kind = way->kind;
    given->name = way->is_path ? way->value : way->name;
    if (!way->is_path) return fr_copy_text(way->value, &given->text, error);
    const char *suffix = strrchr(way->value, '.');
    if (way->kind == FR_GRAMMAR_GBNF && suffix && strcasecmp(suffix, ".lark") == 0)
        given->kind = FR_GRAMMAR_LARK;
    return fr_read_text(way->value, MAX_GRAMMAR_BYTES, &given->text, error);
}

static fr_status find_token(const fr_tokenizer *tokenizer, const char *text, fr_token *token,
                            fr_error *error)
{
    const size_t size = strlen(text);
    if (size > 0 && size < 10 && strspn(text, "0123456789") == size) {
        *token = (fr_token)strtol(text, NULL, 10);
        return FR_OK;
    }
    fr_tokens tokens;
    FR_TRY(fr_tokenize(tokenizer, text, size, FR_TOKENIZE_PARSE_SPECIAL, &tokens, error));
    const size_t count = tokens.count;
    if (count == 1) *token = tokens.ids[0];
    fr_tokens_free(&tokens);
    if (count == 1) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "'%s' is %zu tokens, not one; use `grammar_triggers`",
                   text, count);
}

fr_status fr_given_grammar_compile(const fr_given_grammar *given, const fr_tokenizer *tokenizer,
                                   fr_grammar **grammar, fr_error *error)
{
    *grammar = NULL;
    if (!given->text.data) return FR_OK;
    const fr_setting_values *v = given->values;
    fr_trigger *triggers = fr_alloc_zeroed(count_triggers(v), sizeof *triggers);
    if (!triggers) return fr_fail_memory(error);
    fr_trigger *next = triggers;
    fr_status status = FR_OK;
    for (size_t i = 0; tokenizer && status == FR_OK && i < v->grammar_trigger_tokens.count; i++) {
        next->kind = FR_TRIGGER_TOKEN;
        status = find_token(tokenizer, v->grammar_trigger_tokens.items[i], &next++->token, error);
    }
    for (size_t i = 0; i < v->grammar_triggers.count; i++)
        *next++ = (fr_trigger){FR_TRIGGER_WORD, .text = v->grammar_triggers.items[i]};
    for (size_t i = 0; i < v->grammar_trigger_patterns.count; i++)
        *next++ = (fr_trigger){FR_TRIGGER_PATTERN, .text = v->grammar_trigger_patterns.items[i]};

    const fr_grammar_options options = {sizeof options, given->name, triggers,
                                        (size_t)(next - triggers)};
    if (status == FR_OK)
        status = fr_grammar_compile(tokenizer, given->kind, given->text.data, given->text.size,
                                    &options, grammar, error);
    fr_free(triggers);
    return status;
}

fr_status fr_open_grammar(const fr_tokenizer *tokenizer, const fr_settings *settings,
                          fr_grammar **grammar, fr_error *error)
{
    *grammar = NULL;
    fr_given_grammar given;
    FR_TRY(fr_given_grammar_read(settings, &given, error));
    const fr_status status = fr_given_grammar_compile(&given, tokenizer, grammar, error);
    fr_text_free(&given.text);
    return status;
}

/* ---- Chats ---- */

const char FR_CHATML[] =
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

fr_status fr_given_template_read(const fr_settings *settings, const fr_runtime_options *options,
                                 fr_text *source, fr_error *error)
{
    *source = (fr_text){0};
    const char *text = fr_settings_values(settings)->chat.source;
    const char *path = fr_settings_values(settings)->chat_template_file;
    if (text && path)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "give either `chat_template` or `chat_template_file`, not both");
    if (text && strcmp(text, "chatml") == 0) text = FR_CHATML;
    if (text && !strchr(text, '{')) /* such as the name of one of llama.cpp's */
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "`chat_template` takes Jinja or chatml, not '%.100s'; leave it out to use "
                       "the model's own",
                       text);
    if (text) return fr_copy_text(text, source, error);
    if (!path) return FR_OK;
    FR_TRY(fr_read_lines(path, MAX_TEMPLATE_BYTES, source, error));
    if (source->size == 0) fr_warn(options->log, options->user, "%s: the template is empty", path);
    return FR_OK;
}

static fr_status put_kwargs(const char *object, fr_json_writer *all, fr_error *error)
{
    fr_arena arena = {0};
    const fr_json *parsed = NULL;
    fr_status status = fr_json_parse(&arena, object, strlen(object), &parsed, error);
    if (status == FR_OK && parsed->kind != FR_JSON_OBJECT)
        status = fr_fail(error, FR_ERR_MALFORMED, "expected a JSON object");
    if (status == FR_OK) fr_json_put_members(all, *parsed);
    if (status != FR_OK) fr_error_prefix(error, "the template's kwargs");
    fr_arena_free(&arena);
    return status;
}

/* One object of all the template's variables. Of a repeated key, the last value counts. */
static fr_status gather_kwargs(const fr_setting_values *v, fr_json_writer *all, fr_error *error)
{
    const bool has_effort = v->reasoning_effort && strcmp(v->reasoning_effort, "default") != 0;
    FR_IN_OBJECT (all, NULL) {
        for (size_t i = 0; i < v->chat_template_kwargs.count; i++)
            FR_TRY(put_kwargs(v->chat_template_kwargs.items[i], all, error));
        FR_PUT(all, FR_FIELD_IF(has_effort, "reasoning_effort", v->reasoning_effort));
    }
    return all->text.failed ? fr_fail_memory(error) : FR_OK;
}

fr_status fr_given_chat_create(const fr_settings *settings, const fr_model *model,
                               const fr_tokenizer *tokenizer, const char *source,
                               const fr_given_grammar *grammar, fr_chat **chat, fr_error *error)
{
    *chat = NULL;
    const fr_setting_values *v = fr_settings_values(settings);
    fr_chat_options options = v->chat;
    options.model = model;
    options.source = source;
    options.source_name = v->chat_template_file;
    if (v->reasoning && strcmp(v->reasoning, "auto") != 0)
        options.thinking = strcmp(v->reasoning, "on") == 0;
    options.reasoning_in_content = v->reasoning_format && strcmp(v->reasoning_format, "none") == 0;
    /* A chat holds its grammar back until reasoning ends. A lazy one has its own moment. */
    if (grammar && !grammar->is_lazy) {
        options.grammar = grammar->text.data;
        options.grammar_kind = grammar->kind;
    }
    fr_json_writer kwargs = {0};
    fr_status status = gather_kwargs(v, &kwargs, error);
    options.template_kwargs = kwargs.text.data;
    if (status == FR_OK) status = fr_chat_create(tokenizer, &options, chat, error);
    fr_buffer_free(&kwargs.text);
    return status;
}

fr_status fr_open_chat(const fr_tokenizer *tokenizer, const fr_settings *settings,
                       const fr_runtime_options *options, fr_chat **chat, fr_error *error)
{
    *chat = NULL;
    fr_text source;
    FR_TRY(fr_given_template_read(settings, options, &source, error));
    const fr_status status =
        fr_given_chat_create(settings, NULL, tokenizer, source.data, NULL, chat, error);
    fr_text_free(&source);
    return status;
}
