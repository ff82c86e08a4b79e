/* next_turn.c - how the next turn's prompt will begin, found by rendering two that differ only in
 * what is yet to be said. */
#include "base/json_write.h"
#include "chat/images.h"
#include "chat/prompt/rewrites.h"
#include "forerun_tools.h"

/* A token that would merge with the text after it is likely to do so with one of these. */
static const char *const SAYINGS[] = {"a", "\n0"};

/* Calls are followed by their results, and any other answer by the user. */
static fr_json with_saying(fr_json_builder *tree, const fr_json *request, const char *saying)
{
    const fr_json *past = fr_json_get(request, "messages");
    const fr_json *calls = fr_json_get(&past->items[past->count - 1], "tool_calls");
    fr_json messages = FR_EMPTY_ARRAY, next = FR_EMPTY_OBJECT;
    for (size_t i = 0; i < past->count; i++) fr_json_append(tree, &messages, past->items[i]);
    for (size_t i = 0; fr_json_is(calls, FR_JSON_ARRAY) && i < calls->count; i++)
        fr_json_append(tree, &messages,
                       FR_OBJECT(FR_FIELD("role", "tool"),
                                 FR_FIELD("tool_call_id", fr_json_get(&calls->items[i], "id")),
                                 FR_FIELD("content", saying)));
    if (messages.count == past->count)
        fr_json_append(tree, &messages,
                       FR_OBJECT(FR_FIELD("role", "user"), FR_FIELD("content", saying)));
    for (const fr_json_member *m = request->members; m < request->members + request->count; m++)
        FR_ADD(tree, &next, &m->value == past ? FR_FIELD("messages", messages) : *m);
    return next;
}

static fr_status tokenize(const fr_chat *chat, fr_arena *arena, const fr_json *request, size_t size,
                          const char *saying, fr_images *images, fr_tokens *tokens, fr_error *error)
{
    fr_json_builder tree = {.arena = arena};
    const fr_json next = with_saying(&tree, request, saying);
    if (tree.failed) return fr_fail_memory(error);
    fr_chat_plan plan = chat->defaults;
    FR_TRY(fr_chat_plan_read(arena, &next, &plan, error));
    fr_rendering job;
    jinja_value begun;
    fr_status status = fr_history_render(chat, &plan, &next, size, &job, &begun, error);
    if (status == FR_OK) status = fr_tokens_with_images(&job, images, tokens, error);
    fr_arena_free(&job.vm.arena);
    return status;
}

/* `*same` is the number of tokens with which the two begin alike. The images are the second's. */
static fr_status tokenize_both(const fr_chat *chat, fr_arena *arena, const char *text, size_t size,
                               fr_tokens *both, fr_images **images, size_t *same, fr_error *error)
{
    if (!chat->tokenizer)
        return fr_fail(error, FR_ERR_ARGUMENT, "this chat was made without a tokenizer");
    const fr_json *request;
    FR_TRY(fr_chat_parse_request(arena, text, size, &request, error));
    const fr_json *messages = fr_json_get(request, "messages");
    if (!fr_json_is(messages, FR_JSON_ARRAY) || messages->count == 0)
        return fr_fail(error, FR_ERR_MALFORMED, "request: messages must end with an answer");
    FR_TRY(fr_chat_read_images(chat, request, images, error));
    for (size_t i = 0; i < FR_COUNT_OF(SAYINGS); i++)
        FR_TRY(tokenize(chat, arena, request, size, SAYINGS[i], *images, &both[i], error));
    while (*same < FR_MIN(both[0].count, both[1].count) && both[0].ids[*same] == both[1].ids[*same])
        ++*same;
    return FR_OK;
}

fr_status fr_chat_foresee(const fr_chat *chat, const char *request, size_t size, fr_tokens *tokens,
                          fr_images **images, fr_error *error)
{
    fr_arena arena = {0};
    fr_tokens both[2] = {0};
    fr_images *found = NULL;
    size_t same = 0;
    const fr_status status = tokenize_both(chat, &arena, request, size, both, &found, &same, error);
    fr_arena_free(&arena);
    fr_tokens_free(&both[0]);
    if (!images) same = FR_MIN(same, fr_images_differ_at(found, NULL));
    *tokens = (fr_tokens){both[1].ids, same};
    if (status != FR_OK) fr_tokens_free(tokens);
    if (images) *images = status == FR_OK ? found : NULL;
    if (!images || status != FR_OK) fr_images_free(found);
    return status;
}
