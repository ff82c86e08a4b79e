#include "server/api/ollama/truncate.h"

#include <string.h>

#include "forerun_tools.h"
#include "server/api/request.h"

typedef struct search {
    job *job;
    const fr_chat *chat;
    fr_json all;       /* the messages as they came */
    fr_json *messages; /* in the job's chat, whose items are `kept` */
    fr_json *kept;
    fr_json whole_text; /* of the last message */
    fr_json *text;
    fr_status status;
    fr_error *error;
} search;

/* Only the template knows what a message costs, so each try is rendered. */
static bool fits(search *s, size_t most)
{
    if (s->status != FR_OK) return false;
    job *j = s->job;
    fr_chat_task *task;
    const fr_status status =
        fr_chat_prepare_parsed(s->chat, j->options.owner, &j->chat, &task, s->error);
    j->exchange->quota.tokens_reached = 0;
    if (status != FR_ERR_LIMIT) s->status = status;
    const bool is_short = task && fr_chat_task_get_info(task)->token_count <= most;
    fr_chat_task_free(task);
    return is_short;
}

/* A result goes with its call. */
static void drop_messages(search *s, size_t count)
{
    while (count > 0 && count + 1 < s->all.count && field_is(&s->all.items[count], "role", "tool"))
        count++;
    s->messages->count = 0;
    for (size_t i = 0; i < s->all.count; i++) {
        if (i >= count || field_is(&s->all.items[i], "role", "system"))
            s->kept[s->messages->count++] = s->all.items[i];
    }
}

static void drop_bytes(search *s, size_t count)
{
    const fr_json whole = s->whole_text;
    while ((whole.text[count] & 0xC0) == 0x80) count++; /* inside a character */
    *s->text = FR_STRING(whole.text + count, whole.count - count);
}

/* Drops as little as will do. If `most_dropped` will not, it drops that and returns false. */
static bool drop_to_fit(search *s, void (*drop)(search *, size_t), size_t most_dropped, size_t most)
{
    drop(s, most_dropped);
    if (!fits(s, most)) return false;
    size_t too_little = 0, enough = most_dropped;
    while (enough - too_little > 1) {
        const size_t middle = too_little + (enough - too_little) / 2;
        drop(s, middle);
        *(fits(s, most) ? &enough : &too_little) = middle;
    }
    drop(s, enough);
    return true;
}

fr_status truncate_chat(job *j, const truncation *cut, fr_error *error)
{
    search s = {j, .error = error};
    if (j->tree.failed) return fr_fail_memory(error);
    /* What has no template is refused by read_chat, which says what to do. */
    if (!cut->allowed || fr_runtime_get_chat(j->served->runtime, &s.chat, NULL) != FR_OK ||
        fits(&s, cut->most))
        return FR_OK;
    s.messages = (fr_json *)fr_json_get(&j->chat, "messages");
    s.all = *s.messages;
    s.messages->items = s.kept = fr_arena_alloc(&j->parsed, s.all.count, sizeof *s.kept);
    if (!s.kept) return fr_fail_memory(error);
    s.text = (fr_json *)fr_json_get(items_end(&s.all) - 1, "content");
    s.whole_text = *s.text;

    /* A question that has shrunk to nothing is not worth answering. */
    if (!drop_to_fit(&s, drop_messages, s.all.count - 1, cut->target) &&
        s.text->kind == FR_JSON_STRING && !fits(&s, cut->most)) {
        drop_to_fit(&s, drop_bytes, s.whole_text.count, cut->target);
        if (s.text->count == 0) drop_bytes(&s, 0);
    }
    if (s.messages->count < s.all.count)
        warn(j, "the oldest messages are left out, as truncate allows");
    if (s.text->count < s.whole_text.count)
        warn(j, "the start of the last message is left out, as truncate allows");
    return s.status;
}

fr_status truncate_tokens(job *j, const truncation *cut, prompt *p, fr_error *error)
{
    if (!cut->allowed || p->count <= cut->most) return FR_OK;
    fr_token *ids = fr_arena_alloc(&j->arena, cut->target, sizeof *ids);
    if (!ids) return fr_fail_memory(error);
    const size_t tail = cut->target - cut->kept;
    memcpy(ids, p->ids, cut->kept * sizeof *ids);
    memcpy(ids + cut->kept, p->ids + p->count - tail, tail * sizeof *ids);
    *p = (prompt){.ids = ids, .count = cut->target};
    warn(j, "the oldest part of the prompt is left out, as truncate allows");
    return FR_OK;
}
