/* chat.c - the public chat functions: from a request to a prompt. */
#include <time.h>

#include "base/options.h"
#include "chat/jinja/template.h"
#include "chat/jinja/text.h"
#include "chat/request.h"
#include "tokenizer/tokenizer.h"

enum { MAX_REQUEST = 64 << 20 };

static const char *const token_names[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                          "pad_token", "cls_token", "mask_token"};

struct fr_chat {
    const fr_tokenizer *tokenizer;
    jinja_template *standard;
    jinja_template *tool_use; /* may be NULL */
    char *tokens[FR_COUNT_OF(token_names)];
    int64_t now;
};

static const fr_chat_options default_options = {.size = sizeof(fr_chat_options), .now = -1};

void fr_chat_options_init(fr_chat_options *options, size_t size)
{
    fr_options_init(options, size, &default_options, sizeof default_options);
}

static fr_status copy_tokens(fr_chat *chat, const fr_chat_options *options, fr_error *error)
{
    const char *const given[FR_COUNT_OF(token_names)] = {options->bos_token, options->eos_token};
    for (size_t i = 0; i < FR_COUNT_OF(token_names); i++) {
        const char *token = given[i];
        if (!token && chat->tokenizer)
            token = fr_tokenizer_named_token(chat->tokenizer, token_names[i]);
        if (!token) continue;
        if (fr_utf8_valid_prefix(token, strlen(token)) < strlen(token))
            return fr_fail(error, FR_ERR_ARGUMENT, "%s is not UTF-8", token_names[i]);
        chat->tokens[i] = fr_strdup(token);
        if (!chat->tokens[i]) return fr_fail_memory(error);
    }
    return FR_OK;
}

static fr_status compile_templates(fr_chat *chat, const fr_chat_options *options, fr_error *error)
{
    const char *name = options->source_name ? options->source_name : "chat template";
    if (options->source) return fr_jinja_compile(options->source, name, &chat->standard, error);
    if (!chat->tokenizer)
        return fr_fail(error, FR_ERR_ARGUMENT, "a chat needs a tokenizer or a template");

    const char *standard = fr_tokenizer_chat_template(chat->tokenizer, "default");
    const char *tool_use = fr_tokenizer_chat_template(chat->tokenizer, "tool_use");
    if (!standard && !tool_use)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "the model has no chat template");
    if (standard && tool_use)
        FR_TRY(fr_jinja_compile(tool_use, "tool_use chat template", &chat->tool_use, error));
    return fr_jinja_compile(standard ? standard : tool_use, name, &chat->standard, error);
}

fr_status fr_chat_create(const fr_tokenizer *tokenizer, const fr_chat_options *options,
                         fr_chat **chat, fr_error *error)
{
    *chat = NULL;
    fr_chat_options own = default_options;
    FR_TRY(fr_options_read(&own, sizeof own, options, error));
    fr_chat *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->tokenizer = tokenizer;
    made->now = own.now;

    fr_status status = copy_tokens(made, &own, error);
    if (status == FR_OK) status = compile_templates(made, &own, error);
    if (status == FR_OK)
        *chat = made;
    else
        fr_chat_free(made);
    return status;
}

void fr_chat_free(fr_chat *chat)
{
    if (!chat) return;
    for (size_t i = 0; i < FR_COUNT_OF(token_names); i++) fr_free(chat->tokens[i]);
    fr_jinja_template_free(chat->standard);
    fr_jinja_template_free(chat->tool_use);
    fr_free(chat);
}

typedef struct rendering {
    jinja_vm vm;
    const fr_chat *chat;
    const fr_json *json;
    const jinja_template *chosen;
    jinja_dict variables;
    jinja_value messages;
    jinja_value prompt;
    bool adapted;
    fr_error failure;
} rendering;

static void prepare(jinja_vm *vm, void *user)
{
    rendering *job = user;
    const fr_chat *chat = job->chat;
    for (size_t i = 0; i < FR_COUNT_OF(token_names); i++)
        if (chat->tokens[i])
            fr_jinja_dict_set(vm, &job->variables, fr_jinja_string(token_names[i]),
                              fr_jinja_string(chat->tokens[i]));
    const fr_chat_request request = fr_chat_read_request(vm, job->json, &job->variables);
    job->messages = request.messages;
    job->chosen = request.has_tools && chat->tool_use ? chat->tool_use : chat->standard;
    if (!fr_jinja_has_literal(job->chosen, "developer"))
        fr_chat_adapt_developer_role(vm, job->messages);
}

static void attempt(jinja_vm *vm, void *user)
{
    rendering *job = user;
    do job->prompt = fr_jinja_render(vm, job->chosen, &job->variables);
    while (fr_chat_adapt_text_parts(vm, job->messages, true));
}

/* Makes the first change that is still possible, so that a request is altered no more than needed.
 */
static void adapt(jinja_vm *vm, void *user)
{
    rendering *job = user;
    job->adapted = fr_chat_adapt_text_parts(vm, job->messages, false) ||
                   fr_chat_adapt_nulls(vm, job->messages) ||
                   fr_chat_adapt_broken_arguments(vm, job->messages) ||
                   fr_chat_adapt_developer_role(vm, job->messages);
}

/* The caller frees the job's arena, whatever the result. */
static fr_status render(rendering *job, const fr_chat *chat, const char *request, size_t size,
                        fr_error *error)
{
    jinja_vm *vm = &job->vm;
    *job = (rendering){.chat = chat};
    if (size > MAX_REQUEST)
        return fr_fail(error, FR_ERR_LIMIT, "the request is longer than %d MiB", MAX_REQUEST >> 20);
    fr_jinja_vm_init(vm, NULL, size, error);
    vm->now = chat->now == -1 ? (int64_t)time(NULL) : chat->now;
    fr_status status = fr_json_parse(&vm->arena, request, size, &job->json, error);
    if (status != FR_OK) {
        fr_error_prefix(error, "request");
        return status;
    }
    FR_TRY(fr_jinja_protect(vm, prepare, job));

    /* The caller hears only of the last attempt's failure. */
    vm->error = &job->failure;
    do status = fr_jinja_protect(vm, attempt, job);
    while ((status == FR_ERR_MALFORMED || status == FR_ERR_UNSUPPORTED) &&
           fr_jinja_protect(vm, adapt, job) == FR_OK && job->adapted);
    if (status == FR_OK) return FR_OK;
    if (error) *error = job->failure;
    return job->failure.status;
}

fr_status fr_chat_render(const fr_chat *chat, const char *request, size_t size, fr_text *prompt,
                         fr_error *error)
{
    *prompt = (fr_text){0};
    rendering job;
    fr_status status = render(&job, chat, request, size, error);
    if (status == FR_OK) {
        fr_buffer buffer = {0};
        fr_buffer_append(&buffer, job.prompt.data, job.prompt.size);
        status = fr_buffer_finish(&buffer, prompt, error);
    }
    fr_arena_free(&job.vm.arena);
    return status;
}

static fr_status tokenize_marked(const fr_tokenizer *tokenizer, jinja_value text, fr_tokens *tokens,
                                 fr_error *error)
{
    fr_span *spans = NULL;
    size_t count = 0, capacity = 0;
    for (size_t at = 0; at < text.size; at++) {
        if (!fr_jinja_is_marked(text, at)) continue;
        const size_t start = at;
        while (at < text.size && fr_jinja_is_marked(text, at)) at++;
        if (!FR_RESERVE(spans, capacity, count + 1)) {
            fr_free(spans);
            return fr_fail_memory(error);
        }
        spans[count++] = (fr_span){start, at};
    }
    const fr_status status = fr_tokenize_spans(tokenizer, text.data, text.size, spans, count,
                                               FR_TOKENIZE_PARSE_SPECIAL, tokens, error);
    fr_free(spans);
    return status;
}

fr_status fr_chat_tokenize(const fr_chat *chat, const char *request, size_t size, fr_tokens *prompt,
                           fr_error *error)
{
    *prompt = (fr_tokens){0};
    if (!chat->tokenizer)
        return fr_fail(error, FR_ERR_ARGUMENT, "this chat was made without a tokenizer");
    rendering job;
    fr_status status = render(&job, chat, request, size, error);
    if (status == FR_OK) status = tokenize_marked(chat->tokenizer, job.prompt, prompt, error);
    fr_arena_free(&job.vm.arena);
    return status;
}
