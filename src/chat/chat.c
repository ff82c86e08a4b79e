/* chat.c - making a chat, and the prompt for a request as it was sent. */
#include "chat/chat.h"

#include "base/utf8.h"
#include "chat/images.h"
#include "chat/prompt/rewrites.h"
#include "format/ollama/open.h"
#include "settings/settings.h"
#include "tokenizer/detokenizer.h"
#include "tokenizer/tokenizer.h"

const char *const FR_CHAT_TOKEN_NAMES[FR_CHAT_TOKEN_COUNT] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

static fr_status copy_tokens(fr_chat *chat, const fr_chat_options *options, fr_error *error)
{
    const char *const given[FR_CHAT_TOKEN_COUNT] = {options->bos_token, options->eos_token};
    for (size_t i = 0; i < FR_CHAT_TOKEN_COUNT; i++) {
        const char *token = given[i];
        if (!token && chat->tokenizer)
            token = fr_tokenizer_named_token(chat->tokenizer, FR_CHAT_TOKEN_NAMES[i]);
        if (!token) continue;
        if (fr_utf8_valid_prefix(token, strlen(token)) < strlen(token))
            return fr_fail(error, FR_ERR_ARGUMENT, "%s is not UTF-8", FR_CHAT_TOKEN_NAMES[i]);
        chat->tokens[i] = fr_strdup(token);
        if (!chat->tokens[i]) return fr_fail_memory(error);
    }
    return FR_OK;
}

/* `source` receives the template that would be given tools. */
static fr_status compile_templates(fr_chat *chat, const fr_chat_options *options,
                                   const char **source, fr_error *error)
{
    const char *name = options->source_name ? options->source_name : "chat template";
    *source = options->source;
    if (options->source) return fr_jinja_compile(options->source, name, &chat->standard, error);
    if (!chat->tokenizer)
        return fr_fail(error, FR_ERR_ARGUMENT, "a chat needs a tokenizer or a template");

    const char *standard = fr_tokenizer_chat_template(chat->tokenizer, "default");
    const char *tool_use = fr_tokenizer_chat_template(chat->tokenizer, "tool_use");
    if (!standard && !tool_use)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "the model has no chat template");
    *source = tool_use ? tool_use : standard;
    if (standard && tool_use)
        FR_TRY(fr_jinja_compile(tool_use, "tool_use chat template", &chat->tool_use, error));
    return fr_jinja_compile(standard ? standard : tool_use, name, &chat->standard, error);
}

/* Sets `found` if one of the markers, which may be NULL, holds a special token. */
static fr_status find_special(const fr_tokenizer *tokenizer, const char *const *markers,
                              size_t count, bool *found, fr_error *error)
{
    for (size_t i = 0; tokenizer && i < count; i++) {
        if (!markers[i]) continue;
        fr_tokens tokens;
        FR_TRY(fr_tokenize(tokenizer, markers[i], strlen(markers[i]), FR_TOKENIZE_PARSE_SPECIAL,
                           &tokens, error));
        fr_buffer bytes = {0};
        for (size_t k = 0; k < tokens.count; k++) {
            fr_buffer_truncate(&bytes, 0);
            const bool special = fr_token_bytes(tokenizer, tokens.ids[k], &bytes);
            *found |= special && strstr(markers[i], fr_buffer_text(&bytes)); /* so not <unk> */
        }
        fr_buffer_free(&bytes);
        fr_tokens_free(&tokens);
    }
    return FR_OK;
}

static fr_status choose_format(fr_chat *chat, const fr_chat_options *options, const char *source,
                               fr_error *error)
{
    const fr_call_format *f = fr_call_format_detect(source);
    if (options->format) FR_TRY(fr_call_format_find(options->format, &f, error));
    chat->defaults = (fr_chat_plan){
        .format = f,
        .reasoning_budget = options->reasoning_budget,
        .reasons = strstr(source, f->reasoning->open) || strstr(source, f->reasoning->close),
        .reasoning_in_content = options->reasoning_in_content,
    };
    const char *const of_text[] = {f->reasoning->open, f->reasoning->close, f->text_open};
    const char *const of_calls[] = {f->trigger, f->open, f->head,      f->tail,
                                    f->close,   f->key,  f->value_end, f->quote};
    FR_TRY(find_special(chat->tokenizer, of_text, FR_COUNT_OF(of_text),
                        &chat->defaults.special_text, error));
    return find_special(chat->tokenizer, of_calls, FR_COUNT_OF(of_calls), &chat->special_calls,
                        error);
}

static fr_status read_settings(fr_chat *chat, const fr_chat_options *options, fr_error *error)
{
    if (options->thinking < -1 || options->thinking > 1)
        return fr_fail(error, FR_ERR_ARGUMENT, "thinking must be -1, 0 or 1");
    chat->now = options->now;
    chat->thinking = options->thinking;
    const char *kwargs = options->template_kwargs;
    if (!kwargs) return FR_OK;
    fr_status status = fr_json_parse(&chat->arena, kwargs, strlen(kwargs), &chat->kwargs, error);
    if (status == FR_OK && chat->kwargs->kind != FR_JSON_OBJECT)
        status = fr_fail(error, FR_ERR_MALFORMED, "expected a JSON object");
    if (status != FR_OK) fr_error_prefix(error, "the template's kwargs");
    return status;
}

static fr_status read_default_grammar(fr_chat *chat, const fr_chat_options *options,
                                      fr_error *error)
{
    if (!options->grammar) return FR_OK;
    if ((unsigned)options->grammar_kind > FR_GRAMMAR_LARK)
        return fr_fail(error, FR_ERR_ARGUMENT, "there is no grammar_kind %d",
                       options->grammar_kind);
    fr_constraint *constraint = &chat->defaults.constraint;
    const size_t size = strlen(options->grammar);
    if (options->grammar_kind == FR_GRAMMAR_JSON_SCHEMA) {
        constraint->field = "the default schema";
        const fr_status status =
            fr_json_parse(&chat->arena, options->grammar, size, &constraint->schema, error);
        if (status != FR_OK) fr_error_prefix(error, "%s", constraint->field);
        return status;
    }
    fr_json *source = fr_arena_alloc(&chat->arena, 1, sizeof *source);
    const char *text = fr_arena_text(&chat->arena, options->grammar, size);
    if (!source || !text) return fr_fail_memory(error);
    *source = (fr_json){FR_JSON_STRING, .count = size, .text = text};
    *constraint =
        (fr_constraint){"the default grammar", .source = source, .kind = options->grammar_kind};
    return FR_OK;
}

static fr_status read_opening(fr_chat *chat, fr_error *error)
{
    const char *text =
        chat->tokenizer ? fr_tokenizer_chat_template(chat->tokenizer, FR_OPENING_TURNS) : NULL;
    return text ? fr_json_parse(&chat->arena, text, strlen(text), &chat->opening, error) : FR_OK;
}

static fr_status take_model(fr_chat *chat, const fr_chat_options *options, fr_error *error)
{
    const fr_model *model = chat->model = options->model;
    if (!model) return FR_OK;
    if (!chat->tokenizer || chat->tokenizer != model->tokenizer)
        return fr_fail(error, FR_ERR_ARGUMENT, "the chat's tokenizer is not its model's");
    chat->context = (size_t)(options->context > 0 ? options->context : model->info.trained_context);
    if (!model->sight) return FR_OK;
    chat->sound_files = fr_sound_files_create();
    return chat->sound_files ? FR_OK : fr_fail_memory(error);
}

static fr_status fill(fr_chat *chat, const fr_chat_options *options, fr_error *error)
{
    const char *source = NULL;
    FR_TRY(read_settings(chat, options, error));
    FR_TRY(take_model(chat, options, error));
    FR_TRY(copy_tokens(chat, options, error));
    FR_TRY(read_opening(chat, error));
    FR_TRY(compile_templates(chat, options, &source, error));
    FR_TRY(choose_format(chat, options, source, error));
    FR_TRY(read_default_grammar(chat, options, error));
    chat->grammars = fr_grammar_cache_create(chat->tokenizer);
    return chat->grammars ? FR_OK : fr_fail_memory(error);
}

fr_status fr_chat_create(const fr_tokenizer *tokenizer, const fr_chat_options *options,
                         fr_chat **chat, fr_error *error)
{
    *chat = NULL;
    fr_chat_options own;
    fr_chat_options_init(&own, sizeof own);
    FR_TRY(fr_options_take(FR_OPTIONS_OF(chat), &own, options, error));
    fr_chat *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->tokenizer = tokenizer;

    const fr_status status = fill(made, &own, error);
    if (status == FR_OK)
        *chat = made;
    else
        fr_chat_free(made);
    return status;
}

void fr_chat_free(fr_chat *chat)
{
    if (!chat) return;
    for (size_t i = 0; i < FR_CHAT_TOKEN_COUNT; i++) fr_free(chat->tokens[i]);
    fr_jinja_template_free(chat->standard);
    fr_jinja_template_free(chat->tool_use);
    fr_grammar_cache_free(chat->grammars);
    fr_sound_files_free(chat->sound_files);
    fr_arena_free(&chat->arena);
    fr_free(chat);
}

/* A template cannot read an image as it was sent, so a request with any is rendered as a task's. */
static fr_status render(fr_rendering *job, fr_arena *arena, const char *text, size_t size,
                        fr_images **images, fr_error *error)
{
    const fr_chat *chat = job->chat;
    const fr_json *request;
    FR_TRY(fr_chat_parse_request(arena, text, size, &request, error));
    if (chat->sound_files) FR_TRY(fr_chat_read_images(chat, request, images, error));
    if (!*images) return fr_render_json(job, request, size, error);
    fr_chat_plan plan = chat->defaults;
    FR_TRY(fr_chat_plan_read(arena, request, &plan, error));
    return fr_history_render(chat, &plan, request, size, job, NULL, error);
}

/* Gives the text, or else the tokens. */
static fr_status build_prompt(const fr_chat *chat, const char *request, size_t size, fr_text *text,
                              fr_tokens *tokens, fr_error *error)
{
    fr_rendering job = {.chat = chat};
    fr_arena arena = {0};
    fr_images *images = NULL;
    fr_status status = render(&job, &arena, request, size, &images, error);
    if (status == FR_OK)
        status = text ? fr_rendered_text(&job, text, error)
                      : fr_tokens_with_images(&job, images, tokens, error);
    fr_images_free(images);
    fr_arena_free(&job.vm.arena);
    fr_arena_free(&arena);
    return status;
}

fr_status fr_chat_render(const fr_chat *chat, const char *request, size_t size, fr_text *prompt,
                         fr_error *error)
{
    *prompt = (fr_text){0};
    return build_prompt(chat, request, size, prompt, NULL, error);
}

fr_status fr_chat_tokenize(const fr_chat *chat, const char *request, size_t size, fr_tokens *prompt,
                           fr_error *error)
{
    *prompt = (fr_tokens){0};
    if (!chat->tokenizer)
        return fr_fail(error, FR_ERR_ARGUMENT, "this chat was made without a tokenizer");
    return build_prompt(chat, request, size, NULL, prompt, error);
}
