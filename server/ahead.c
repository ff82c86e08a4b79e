#include "server/ahead.h"

#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "forerun_tools.h"
#include "server/api/report.h"

enum {
    QUIET_MS = 50, /* a client that sends its next request at once should find no pass under way */
    MOST_TURNS = 4,
    LARGEST_REQUEST = 4 << 20, /* the engine thread copies it while other streams wait */
};

typedef struct turn {
    struct turn *later;
    size_t key;
    size_t slot;
    fr_buffer request; /* a chat request that ends with the answer */
    size_t opening;    /* where the user's first message is in it */
    size_t opening_size;
    bool has_tools;
    fr_tokens tokens; /* once it has been rendered */
    fr_images *images;
    fr_next_turn next;
    fr_token *prompt; /* that was answered */
    size_t prompt_count;
    fr_lora_use loras[];
} turn;

/* ---- The conversation, as the client will send it back ---- */

static bool has_reasoning(const fr_json *message)
{
    static const char *const NAMES[] = {"reasoning_content", "reasoning", "thinking"};
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        if (*fr_json_string(fr_json_get(message, NAMES[i]), "")) return true;
    }
    EACH_ITEM (item, fr_json_get(message, "content")) {
        if (is_type(item, "thinking")) return true;
    }
    return false;
}

/* With no earlier answer to judge by, keeping it is the guess that costs less if it is wrong. */
static bool returns_reasoning(const fr_json *messages)
{
    bool answered = false;
    EACH_ITEM (message, messages) {
        if (!field_is(message, "role", "assistant")) continue;
        if (has_reasoning(message)) return true;
        answered = true;
    }
    return !answered;
}

static void put_answer(fr_json_writer *out, const fr_message *answer, bool with_reasoning)
{
    FR_IN_OBJECT (out, NULL) {
        FR_PUT(out, FR_FIELD("role", "assistant"),
               FR_FIELD("content", FR_STRING(answer->content, answer->content_size)),
               FR_FIELD_IF(with_reasoning && answer->reasoning_size, "reasoning_content",
                           FR_STRING(answer->reasoning, answer->reasoning_size)));
        FR_IN_ARRAY (out, "tool_calls") {
            for (size_t i = 0; i < answer->call_count; i++) {
                const fr_tool_call *call = answer->calls[i];
                const fr_json function =
                    FR_OBJECT(FR_FIELD("name", call->name), FR_FIELD("arguments", call->arguments));
                FR_PUT_ITEM(out, FR_OBJECT(FR_FIELD("id", call->id), FR_FIELD("type", "function"),
                                           FR_FIELD("function", function)));
            }
        }
    }
}

static void write_request(turn *t, const fr_json *chat, const fr_message *answer)
{
    const fr_json *messages = fr_json_get(chat, "messages");
    fr_json_writer out = {0};
    FR_IN_OBJECT (&out, NULL) {
        FR_IN_ARRAY (&out, "messages") {
            EACH_ITEM (message, messages) {
                const size_t start = out.text.size;
                FR_PUT_ITEM(&out, message);
                if (t->opening_size || !field_is(message, "role", "user")) continue;
                t->opening = start;
                t->opening_size = out.text.size - start;
            }
            put_answer(&out, answer, returns_reasoning(messages));
        }
        for (const fr_json_member *m = chat->members; m < chat->members + chat->count; m++) {
            if (&m->value != messages) FR_PUT(&out, *m);
        }
    }
    t->request = out.text;
}

static void free_turn(turn *t)
{
    fr_buffer_free(&t->request);
    fr_tokens_free(&t->tokens);
    fr_images_free(t->images);
    fr_free(t->prompt);
    fr_free(t);
}

/* NULL when out of memory. */
static turn *make_turn(const job *j)
{
    const fr_request_options *o = &j->options;
    const fr_message *answer = fr_reply_message(j->choices->reply);
    turn *t = fr_alloc_zeroed(1, sizeof *t + o->lora_count * sizeof *t->loras);
    if (!t) return NULL;
    t->key = j->exchange->key;
    t->slot = j->slot.id;
    t->next = (fr_next_turn){.is_due = answer->call_count > 0, o->owner, t->loras, o->lora_count};
    for (size_t i = 0; i < o->lora_count; i++) t->loras[i] = o->loras[i];
    t->has_tools = items_begin(fr_json_get(&j->chat, "tools")) != NULL;
    write_request(t, &j->chat, answer);
    t->prompt_count = j->prompts->count;
    t->prompt = fr_alloc(t->prompt_count, sizeof *t->prompt);
    if (!t->prompt || t->request.failed) {
        free_turn(t);
        return NULL;
    }
    memcpy(t->prompt, j->prompts->ids, t->prompt_count * sizeof *t->prompt);
    return t;
}

/* ---- The turns that are expected ---- */

static void drop_turn(served_model *m, turn **link)
{
    turn *t = *link;
    *link = t->later;
    pthread_mutex_lock(&m->snapshot.lock);
    tenant_of(m, t->key)->turns_ahead--;
    pthread_mutex_unlock(&m->snapshot.lock);
    free_turn(t);
}

/* The system prompt does not tell, since Claude Code changes its first line in every request. A
 * side request may repeat the user's message, but has no tools. */
static bool is_same_conversation(const turn *a, const turn *b)
{
    return a->next.owner == b->next.owner && a->has_tools == b->has_tools &&
           a->opening_size == b->opening_size &&
           memcmp(a->request.data + a->opening, b->request.data + b->opening, a->opening_size) == 0;
}

/* Nobody can tell how a client goes on from one of several choices, from an answer that was cut
 * off, or from one that it began itself. */
static bool is_predictable(const job *j)
{
    if (!j->task || !j->run.written || j->choice_count != 1 || was_cut(j->choices)) return false;
    if (j->prompts->ids != fr_chat_task_get_info(j->task)->tokens)
        return false; /* not the chat's */
    return !field_is(items_end(fr_json_get(&j->chat, "messages")) - 1, "role", "assistant");
}

void expect_next_turn(served_model *m, const job *j)
{
    m->ahead.idle_since_ms = fr_now_ms();
    if (m->server->options.no_read_ahead || j->options.fresh || !is_predictable(j) ||
        j->exchange->body_size + j->recalled_bytes > LARGEST_REQUEST)
        return;
    turn *made = make_turn(j), **link = &m->ahead.turns;
    if (!made) return;
    size_t count = 0;
    while (*link) {
        if (is_same_conversation(*link, made)) {
            drop_turn(m, link);
        } else {
            link = &(*link)->later;
            count++;
        }
    }
    *link = made;
    pthread_mutex_lock(&m->snapshot.lock);
    tenant_of(m, made->key)->turns_ahead++;
    pthread_mutex_unlock(&m->snapshot.lock);
    if (count == MOST_TURNS) drop_turn(m, &m->ahead.turns);
}

/* ---- Reading ---- */

static bool is_wanted_elsewhere(const served_model *m)
{
    const server *s = m->server;
    return s->unprepared > 0 || s->model_users > 0 || s->http->stopping;
}

/* FR_ERR_CANCELLED if a request came meanwhile. */
static fr_status render(served_model *m, turn *t)
{
    const fr_chat *chat;
    FR_TRY(fr_runtime_get_chat(m->runtime, &chat, NULL));
    fr_quota *quota = &m->ahead.quota;
    quota->pool = &m->server->memory;
    quota->cancelled = false;
    if (is_wanted_elsewhere(m)) return FR_ERR_CANCELLED;
    fr_quota_enter(quota);
    const fr_status status =
        fr_chat_foresee(chat, t->request.data, t->request.size, &t->tokens, &t->images, NULL);
    fr_quota_enter(NULL);
    fr_quota_close(quota);
    if (status != FR_OK) return quota->cancelled ? FR_ERR_CANCELLED : status;

    fr_next_turn *next = &t->next;
    next->tokens = t->tokens.ids;
    next->count = t->tokens.count;
    next->images = t->images;
    while (next->shared < FR_MIN(next->count, t->prompt_count) &&
           next->tokens[next->shared] == t->prompt[next->shared])
        next->shared++;
    return FR_OK;
}

/* A turn that cannot be read is no error, since its request will be told why when it comes. */
static void start(served_model *m)
{
    turn *t = m->ahead.turns;
    const fr_status status = t->next.tokens ? FR_OK : render(m, t);
    if (status == FR_ERR_CANCELLED) return;
    if (status == FR_OK) fr_engine_submit_ahead(m->info->engine, &t->next, &m->ahead.request, NULL);
    if (m->ahead.request) {
        t->next.count = fr_request_result(m->ahead.request)->prompt_count;
        note_read_ahead(m, t->key, t->slot, &t->next);
    } else {
        drop_turn(m, &m->ahead.turns);
    }
}

static void end_request(served_model *m)
{
    reading_ahead *a = &m->ahead;
    if (!a->request) return;
    const fr_result *r = fr_request_result(a->request);
    pthread_mutex_lock(&m->snapshot.lock);
    tenant_of(m, a->turns->key)->tokens_ahead += r->prompt_read - r->prompt_cached;
    pthread_mutex_unlock(&m->snapshot.lock);
    const bool finished = r->finish != FR_FINISH_NONE;
    fr_request_free(a->request);
    a->request = NULL;
    if (finished) drop_turn(m, &a->turns);
}

void pause_reading_ahead(served_model *m)
{
    end_request(m);
    m->ahead.idle_since_ms = fr_now_ms();
}

int32_t time_to_read_ahead(const served_model *m)
{
    if (!m->ahead.turns) return -1;
    const double left_ms = m->ahead.idle_since_ms + QUIET_MS - fr_now_ms();
    return left_ms > 0 ? (int32_t)left_ms + 1 : 0;
}

bool read_ahead(served_model *m)
{
    reading_ahead *a = &m->ahead;
    if (is_wanted_elsewhere(m)) pause_reading_ahead(m);
    if (time_to_read_ahead(m) != 0) return false;
    if (a->request) {
        fr_engine_step_ahead(m->info->engine, NULL); /* a failure finishes it */
        if (fr_request_result(a->request)->finish) end_request(m);
    } else {
        start(m);
    }
    return a->request != NULL;
}

void stop_reading_ahead(served_model *m)
{
    end_request(m);
    while (m->ahead.turns) drop_turn(m, &m->ahead.turns);
}
