/* One answer of a runtime: from a request and its settings, to a message that grows. */
#include <string.h>

#include "base/alloc.h"
#include "base/json_write.h"
#include "chat/prompt/render.h"
#include "model/model.h"
#include "runtime/runtime.h"

struct fr_completion {
    fr_completion_info info;
    fr_completion *next;  /* of its runtime's */
    fr_completion **link; /* what points here */

    fr_arena arena;
    const fr_json *request; /* NULL without a chat, like the next two */
    fr_chat_task *task;
    fr_reply *reply;
    size_t pushed; /* bytes of the text that the reply has read */
    bool is_whole;
    fr_message plain;

    fr_settings *settings; /* the request's fields, and the caller's over them */
    fr_given_grammar given_grammar;
    fr_grammar *grammar; /* compiled from that, unless the task does so */
};

static fr_status update_message(fr_completion *c, fr_error *error)
{
    const fr_result *result = c->info.result;
    if (!c->reply) {
        c->plain = (fr_message){result->text, result->text_size, .reasoning = ""};
        return FR_OK;
    }
    const size_t from = c->pushed;
    if (c->is_whole || (from == result->text_size && !result->finish)) return FR_OK;
    c->pushed = result->text_size;
    c->is_whole = result->finish != FR_FINISH_NONE;
    const fr_status status =
        fr_reply_push(c->reply, result->text + from, c->pushed - from, c->is_whole, error);
    if (status != FR_OK) fr_request_cancel(c->info.request);
    c->is_whole |= status != FR_OK;
    return status;
}

fr_status fr_completions_update(fr_completion *first, fr_error *error)
{
    fr_status status = FR_OK;
    for (fr_completion *c = first; c; c = c->next) {
        if (update_message(c, error) != FR_OK) status = FR_ERR_MEMORY;
    }
    return status;
}

/* The chat reads a grammar from the request, so that it can join it with calls and reasoning. */
static fr_status add_grammar_field(fr_completion *c, fr_error *error)
{
    static const char *const FIELDS[] = {[FR_GRAMMAR_GBNF] = "grammar",
                                         [FR_GRAMMAR_JSON_SCHEMA] = "json_schema",
                                         [FR_GRAMMAR_REGEX] = "regex",
                                         [FR_GRAMMAR_LARK] = "lark"};
    const fr_given_grammar *given = &c->given_grammar;
    const char *field = FIELDS[given->kind];
    if (fr_json_get(c->request, field))
        return fr_fail(error, FR_ERR_ARGUMENT, "the request and its settings both have a %s",
                       field);
    const fr_json source = FR_JSON(given->text), *value = &source;
    if (given->kind == FR_GRAMMAR_JSON_SCHEMA)
        FR_TRY(fr_json_parse(&c->arena, given->text.data, given->text.size, &value, error));
    const fr_json_member *others = c->request->members, *end = others + c->request->count;
    fr_json *joined = fr_arena_alloc(&c->arena, 1, sizeof *joined);
    fr_json_member *members = fr_arena_alloc(&c->arena, c->request->count + 1, sizeof *members);
    if (!joined || !members) return fr_fail_memory(error);
    *joined = (fr_json){FR_JSON_OBJECT, .count = 1, .members = members};
    members[0] = FR_FIELD(field, value);
    for (const fr_json_member *m = others; m < end; m++) {
        if (strcmp(m->key, field) != 0) members[joined->count++] = *m; /* or it is a null */
    }
    c->request = joined;
    return FR_OK;
}

static fr_status prepare_chat(fr_runtime *runtime, fr_completion *c, fr_request_options *options,
                              fr_error *error)
{
    const fr_chat *chat;
    FR_TRY(fr_runtime_get_chat(runtime, &chat, error));
    if (c->given_grammar.text.data && !c->grammar) FR_TRY(add_grammar_field(c, error));
    FR_TRY(fr_chat_prepare_parsed(chat, options->owner, c->request, &c->task, error));
    fr_chat_task_apply(c->task, options);
    if (c->grammar && options->grammar != c->grammar)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "a grammar with a trigger cannot be joined with a required call, or with a "
                       "grammar of the request's or the runtime's");
    c->info.task = fr_chat_task_get_info(c->task);
    /* Each turn of a conversation gets other ids for its calls, even under one seed. */
    const uint64_t id_seed = options->seed ^ (uint64_t)c->info.task->token_count << 32;
    FR_TRY(fr_reply_create(c->task, id_seed, &c->reply, error));
    c->info.message = fr_reply_message(c->reply);
    return FR_OK;
}

static fr_status read_settings(fr_completion *c, const fr_tokenizer *tokenizer,
                               const fr_settings *settings, fr_error *error)
{
    const fr_setting *s;
    for (size_t i = 0; (s = fr_setting_at(i)); i++) {
        if (s->group < FR_ABOUT_GRAMMAR && fr_settings_get(settings, s->name))
            return fr_fail(error, FR_ERR_ARGUMENT, "`%s` can only be set when a model is opened",
                           s->name);
    }
    FR_TRY(fr_settings_create(&c->settings, error));
    FR_TRY(fr_settings_read_request(c->settings, c->request, tokenizer, error));
    FR_TRY(fr_settings_merge(c->settings, settings, error));
    FR_TRY(fr_given_grammar_read(c->settings, &c->given_grammar, error));
    if (c->request && !c->given_grammar.is_lazy) return FR_OK;
    return fr_given_grammar_compile(&c->given_grammar, tokenizer, &c->grammar, error);
}

static fr_status submit(fr_runtime *runtime, fr_completion *c, const fr_token *prompt, size_t count,
                        const fr_settings *settings, fr_error *error)
{
    const fr_runtime_info *parts = fr_runtime_get_info(runtime);
    FR_TRY(fr_require_generator(parts->model, error));
    FR_TRY(read_settings(c, fr_model_tokenizer(parts->model), settings, error));
    fr_request_options options;
    FR_TRY(fr_runtime_request_options(runtime, c->settings, &options, sizeof options, error));
    if (c->grammar) options.grammar = c->grammar;
    c->info.message = &c->plain;
    if (c->request) {
        FR_TRY(prepare_chat(runtime, c, &options, error));
        prompt = c->info.task->tokens;
        count = c->info.task->token_count;
    }
    FR_TRY(fr_engine_submit(parts->engine, prompt, count, &options, &c->info.request, error));
    c->info.result = fr_request_result(c->info.request);
    c->info.seed = options.seed;
    return update_message(c, error);
}

/* Hands the completion to its runtime and its caller, or else frees it. */
static fr_status publish(fr_runtime *runtime, fr_completion *c, fr_status status,
                         fr_completion **completion)
{
    *completion = status == FR_OK ? c : NULL;
    if (status != FR_OK) {
        fr_completion_free(c);
        return status;
    }
    c->link = fr_runtime_completions(runtime);
    c->next = *c->link;
    if (c->next) c->next->link = &c->next;
    *c->link = c;
    return FR_OK;
}

fr_status fr_runtime_chat(fr_runtime *runtime, const char *request, size_t size,
                          const fr_settings *settings, fr_completion **completion, fr_error *error)
{
    fr_completion *c = fr_alloc_zeroed(1, sizeof *c);
    fr_status status = c ? fr_chat_parse_request(&c->arena, request, size, &c->request, error)
                         : fr_fail_memory(error);
    if (status == FR_OK && c->request->kind != FR_JSON_OBJECT)
        status = fr_fail(error, FR_ERR_MALFORMED, "request: expected a JSON object");
    if (status == FR_OK) status = submit(runtime, c, NULL, 0, settings, error);
    return publish(runtime, c, status, completion);
}

fr_status fr_runtime_complete(fr_runtime *runtime, const fr_token *prompt, size_t count,
                              const fr_settings *settings, fr_completion **completion,
                              fr_error *error)
{
    fr_completion *c = fr_alloc_zeroed(1, sizeof *c);
    const fr_status status =
        c ? submit(runtime, c, prompt, count, settings, error) : fr_fail_memory(error);
    return publish(runtime, c, status, completion);
}

const fr_completion_info *fr_completion_get_info(const fr_completion *completion)
{
    return &completion->info;
}

fr_status fr_completion_cancel(fr_completion *completion, fr_error *error)
{
    fr_request_cancel(completion->info.request);
    return update_message(completion, error);
}

void fr_completion_free(fr_completion *completion)
{
    if (!completion) return;
    if (completion->link) *completion->link = completion->next;
    if (completion->next) completion->next->link = completion->link;
    fr_request_free(completion->info.request);
    fr_reply_free(completion->reply);
    fr_chat_task_free(completion->task);
    fr_grammar_free(completion->grammar);
    fr_text_free(&completion->given_grammar.text);
    fr_settings_free(completion->settings);
    fr_arena_free(&completion->arena);
    fr_free(completion);
}
