#include "chat/prompt/render.h"

#include <time.h>

#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "tokenizer/tokenizer.h"

enum { MAX_REQUEST = 64 << 20 };

const jinja_template *fr_chosen_template(const fr_rendering *job)
{
    const fr_chat *chat = job->chat;
    return fr_jinja_truth(job->tools) && chat->tool_use ? chat->tool_use : chat->standard;
}

static jinja_value make_message(jinja_vm *vm, const fr_json *role, const fr_json *content)
{
    const jinja_value message = fr_jinja_dict(vm);
    fr_chat_define(vm, message.dict, "role", fr_jinja_string(fr_json_string(role, "system")));
    fr_chat_define(vm, message.dict, "content", fr_jinja_string(fr_json_string(content, "")));
    return message;
}

/* A request's own system message replaces the model's, and stays before the model's turns. */
static jinja_value with_opening(jinja_vm *vm, const fr_json *opening, jinja_value messages)
{
    const fr_json *system = fr_json_get(opening, "system");
    const fr_json *turns = fr_json_get(opening, "messages");
    const size_t own = fr_chat_is_system(vm, messages.items[0]);
    jinja_value all = fr_jinja_list();
    fr_jinja_extend(vm, &all, messages.items, own);
    if (system && !own) fr_jinja_push(vm, &all, make_message(vm, NULL, system));
    for (size_t i = 0; fr_json_is(turns, FR_JSON_ARRAY) && i < turns->count; i++) {
        const fr_json *turn = &turns->items[i];
        fr_jinja_push(vm, &all,
                      make_message(vm, fr_json_get(turn, "role"), fr_json_get(turn, "content")));
    }
    fr_jinja_extend(vm, &all, messages.items + own, messages.count - own);
    return all;
}

static void prepare(jinja_vm *vm, void *user)
{
    fr_rendering *job = user;
    const fr_chat *chat = job->chat;
    for (size_t i = 0; i < FR_CHAT_TOKEN_COUNT; i++)
        if (chat->tokens[i])
            fr_chat_define(vm, &job->variables, FR_CHAT_TOKEN_NAMES[i],
                           fr_jinja_string(chat->tokens[i]));
    if (chat->thinking >= 0)
        fr_chat_define(vm, &job->variables, "enable_thinking", fr_jinja_bool(chat->thinking));
    const fr_chat_request request =
        fr_chat_read_request(vm, job->json, chat->kwargs, &job->variables);
    job->messages =
        chat->opening ? with_opening(vm, chat->opening, request.messages) : request.messages;
    job->tools = request.tools;
    if (job->rewrite) job->rewrite(vm, job);
    if (!fr_jinja_has_literal(fr_chosen_template(job), "developer"))
        fr_chat_adapt_developer_role(vm, job->messages);
}

static void attempt(jinja_vm *vm, void *user)
{
    fr_rendering *job = user;
    fr_chat_define(vm, &job->variables, "messages", job->messages);
    do job->prompt = fr_jinja_render(vm, fr_chosen_template(job), &job->variables);
    while (fr_chat_adapt_text_parts(vm, job->messages, true));
}

/* Makes the first change that is still possible, so that a request is altered no more than needed.
 */
static void adapt(jinja_vm *vm, void *user)
{
    fr_rendering *job = user;
    job->adapted = fr_chat_adapt_text_parts(vm, job->messages, false) ||
                   fr_chat_adapt_nulls(vm, job->messages) ||
                   fr_chat_adapt_broken_arguments(vm, job->messages) ||
                   fr_chat_adapt_developer_role(vm, job->messages);
}

fr_status fr_chat_check_size(size_t size, fr_error *error)
{
    if (size <= MAX_REQUEST) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "the request is longer than %d MiB", MAX_REQUEST >> 20);
}

fr_status fr_chat_parse_request(fr_arena *arena, const char *request, size_t size,
                                const fr_json **json, fr_error *error)
{
    FR_TRY(fr_chat_check_size(size, error));
    const fr_status status = fr_json_parse(arena, request, size, json, error);
    if (status != FR_OK) fr_error_prefix(error, "request");
    return status;
}

static fr_status render(fr_rendering *job, fr_error *error)
{
    jinja_vm *vm = &job->vm;
    vm->now = job->chat->now == -1 ? (int64_t)time(NULL) : job->chat->now;
    FR_TRY(fr_jinja_protect(vm, prepare, job));
    job->prepared = true;

    /* The caller hears only of the last attempt's failure. */
    vm->error = &job->failure;
    fr_status status;
    do status = fr_jinja_protect(vm, attempt, job);
    while (!job->rewrite && (status == FR_ERR_MALFORMED || status == FR_ERR_UNSUPPORTED) &&
           fr_jinja_protect(vm, adapt, job) == FR_OK && job->adapted);
    vm->error = error;
    if (status == FR_OK) return FR_OK;
    if (error) *error = job->failure;
    return job->failure.status;
}

fr_status fr_render_json(fr_rendering *job, const fr_json *json, size_t size, fr_error *error)
{
    fr_jinja_vm_init(&job->vm, NULL, size, error);
    job->json = json;
    return render(job, error);
}

fr_status fr_render_text(fr_rendering *job, const char *request, size_t size, fr_error *error)
{
    fr_jinja_vm_init(&job->vm, NULL, size, error);
    FR_TRY(fr_chat_parse_request(&job->vm.arena, request, size, &job->json, error));
    return render(job, error);
}

fr_status fr_rendered_text(const fr_rendering *job, fr_text *text, fr_error *error)
{
    fr_buffer buffer = {0};
    fr_buffer_append(&buffer, job->prompt.data, job->prompt.size);
    return fr_buffer_finish(&buffer, text, error);
}

fr_status fr_marked_tokens(const fr_tokenizer *tokenizer, jinja_value text, fr_tokens *tokens,
                           fr_error *error)
{
    fr_byte_range *spans = NULL;
    size_t count = 0, capacity = 0;
    for (size_t at = 0; at < text.size; at++) {
        if (!fr_jinja_mark_at(text, at)) continue;
        const size_t start = at;
        while (at < text.size && fr_jinja_mark_at(text, at)) at++;
        if (!FR_RESERVE(spans, capacity, count + 1)) {
            fr_free(spans);
            return fr_fail_memory(error);
        }
        spans[count++] = (fr_byte_range){start, at};
    }
    const fr_status status = fr_tokenize_spans(tokenizer, text.data, text.size, spans, count,
                                               FR_TOKENIZE_PARSE_SPECIAL, tokens, error);
    fr_free(spans);
    return status;
}
