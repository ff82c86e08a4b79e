/* reply.c - an answer's text, sorted into reasoning, content and calls as it arrives.
 *
 * Every decision waits until the text settles it, so where the text is cut changes nothing. */
#include <stdio.h>

#include "chat/read_arguments.h"
#include "chat/task.h"

enum { ID_LETTERS = 24 };

typedef enum phase {
    AT_START,
    IN_REASONING,
    AFTER_REASONING,
    IN_TEXT,
    IN_ARGUMENTS,
    AT_TAIL,
    AFTER_CALL,
} phase;

/* Text whose whitespace is shown only once something else follows it. */
typedef struct sink {
    fr_buffer shown;
    fr_buffer held;
    bool skips_blanks; /* until something else comes */
} sink;

typedef struct call {
    fr_tool_call view; /* first, so that the view leads back here */
    fr_argument_reader reader;
    char id[sizeof "call_" + ID_LETTERS];
} call;

struct fr_reply {
    const fr_plan *plan;
    fr_message message;
    phase phase;
    fr_buffer pending; /* text that is not yet sorted */
    sink content;
    sink reasoning;
    fr_tool_call **calls;
    size_t call_capacity;
    uint64_t random;
    bool may_call;
    bool ended;
    bool failed;
};

/* ---- Outputs ---- */

static void show_held(sink *out)
{
    if (out->held.size) fr_buffer_append(&out->shown, out->held.data, out->held.size);
    out->shown.failed |= out->held.failed;
    fr_buffer_truncate(&out->held, 0);
}

static void put(sink *out, char c)
{
    if (fr_is_blank(c)) {
        if (!out->skips_blanks) fr_buffer_putc(&out->held, c);
        return;
    }
    show_held(out);
    fr_buffer_putc(&out->shown, c);
    out->skips_blanks = false;
}

static call *call_at(const fr_reply *reply, size_t index)
{
    return (call *)reply->calls[index];
}

/* SplitMix64. */
static uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9E3779B97F4A7C15U;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBU;
    return bits ^ bits >> 31;
}

static bool open_call(fr_reply *reply, const fr_tool *tool)
{
    const size_t count = reply->message.call_count;
    call *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made || !FR_RESERVE(reply->calls, reply->call_capacity, count + 1)) {
        fr_free(made);
        reply->failed = true;
        return false;
    }
    const unsigned long long high = next_random(&reply->random), low = next_random(&reply->random);
    snprintf(made->id, sizeof made->id, "call_%016llx%08llx", high, low >> 32);
    made->view = (fr_tool_call){.id = made->id, .name = tool->name, .arguments = ""};
    made->reader = (fr_argument_reader){.format = reply->plan->format, .tool = tool};
    reply->calls[reply->message.call_count++] = &made->view;
    fr_buffer_truncate(&reply->content.held, 0);
    reply->phase = IN_ARGUMENTS;
    return true;
}

/* ---- Phases. Each returns whether there may be more to do with the text at hand. ---- */

/* Takes a marker of reasoning, which stays in the content if the reasoning does. */
static fr_outcome take_marker(fr_reply *reply, fr_cursor *cursor, const char *first,
                              const char *second)
{
    const char *start = cursor->at;
    const fr_outcome outcome = fr_pattern_take(cursor, first, second);
    while (reply->plan->reasoning_in_content && start < cursor->at) put(&reply->content, *start++);
    return outcome;
}

static bool read_start(fr_reply *reply, fr_cursor *cursor)
{
    const fr_outcome opened = take_marker(reply, cursor, GAP, reply->plan->format->reasoning->open);
    if (opened != FR_WAIT) reply->phase = opened == FR_HIT ? IN_REASONING : IN_TEXT;
    return opened != FR_WAIT;
}

static bool read_reasoning(fr_reply *reply, fr_cursor *cursor)
{
    sink *out = reply->plan->reasoning_in_content ? &reply->content : &reply->reasoning;
    while (cursor->at < cursor->end) {
        const fr_outcome closed =
            take_marker(reply, cursor, reply->plan->format->reasoning->close, NULL);
        if (closed == FR_HIT) reply->phase = AFTER_REASONING;
        if (closed != FR_MISS) return closed == FR_HIT;
        put(out, *cursor->at++);
    }
    return false;
}

static bool leave_reasoning(fr_reply *reply, fr_cursor *cursor)
{
    if (take_marker(reply, cursor, reply->plan->format->reasoning->after, NULL) == FR_WAIT)
        return false;
    reply->content.skips_blanks =
        !reply->plan->reasoning_in_content && !reply->plan->constraint.source;
    reply->phase = IN_TEXT;
    return true;
}

static fr_outcome take_wrapper(const fr_call_format *format, fr_cursor *cursor)
{
    if (!format->text_open) return FR_MISS;
    const fr_outcome opened = fr_pattern_take(cursor, format->text_open, NULL);
    return opened == FR_MISS ? fr_pattern_take(cursor, format->text_close, NULL) : opened;
}

static bool read_text(fr_reply *reply, fr_cursor *cursor)
{
    const fr_call_format *format = reply->plan->format;
    while (cursor->at < cursor->end) {
        const fr_outcome called =
            reply->may_call ? fr_pattern_take(cursor, format->open, format->head) : FR_MISS;
        if (called != FR_MISS) return called == FR_HIT && open_call(reply, cursor->found.tool);
        const fr_outcome wrapper = take_wrapper(format, cursor);
        if (wrapper == FR_WAIT) return false;
        if (wrapper == FR_HIT) continue;
        /* An answer in JSON may quote a call. */
        if (reply->plan->constraint.schema && !fr_is_blank(*cursor->at)) reply->may_call = false;
        put(&reply->content, *cursor->at++);
    }
    return false;
}

static bool read_arguments(fr_reply *reply, fr_cursor *cursor)
{
    call *open = call_at(reply, reply->message.call_count - 1);
    const bool ended = fr_read_arguments(&open->reader, cursor);
    open->view.arguments = fr_buffer_text(&open->reader.json);
    open->view.arguments_size = open->reader.json.size;
    reply->failed |= open->reader.json.failed;
    if (ended) reply->phase = AT_TAIL;
    return ended;
}

/* If the closing markers are missing, what stands in their place is text. */
static bool read_closing(fr_reply *reply, fr_cursor *cursor, const char *pattern, phase next)
{
    const fr_outcome outcome = fr_pattern_take(cursor, pattern, NULL);
    if (outcome != FR_HIT && cursor->ran_out) return false;
    reply->content.skips_blanks = reply->content.shown.size == 0;
    reply->phase = outcome == FR_HIT ? next : IN_TEXT;
    return true;
}

static bool read_next_call(fr_reply *reply, fr_cursor *cursor)
{
    const fr_call_format *format = reply->plan->format;
    const fr_outcome called = fr_pattern_take(cursor, format->separator, format->head);
    if (called != FR_MISS) return called == FR_HIT && open_call(reply, cursor->found.tool);
    return read_closing(reply, cursor, format->close, IN_TEXT);
}

static bool advance(fr_reply *reply, fr_cursor *cursor)
{
    switch (reply->phase) {
    case AT_START: return read_start(reply, cursor);
    case IN_REASONING: return read_reasoning(reply, cursor);
    case AFTER_REASONING: return leave_reasoning(reply, cursor);
    case IN_TEXT: return read_text(reply, cursor);
    case IN_ARGUMENTS: return read_arguments(reply, cursor);
    case AT_TAIL: return read_closing(reply, cursor, reply->plan->format->tail, AFTER_CALL);
    case AFTER_CALL: return read_next_call(reply, cursor);
    }
    return false;
}

/* ---- The public functions ---- */

static void publish(fr_reply *reply)
{
    fr_message *message = &reply->message;
    message->content = fr_buffer_text(&reply->content.shown);
    message->content_size = reply->content.shown.size;
    message->reasoning = fr_buffer_text(&reply->reasoning.shown);
    message->reasoning_size = reply->reasoning.shown.size;
    message->calls = (const fr_tool_call *const *)reply->calls;
}

fr_status fr_reply_create(const fr_chat_task *task, uint64_t id_seed, fr_reply **reply,
                          fr_error *error)
{
    const fr_plan *plan = &task->plan;
    fr_reply *made = *reply = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->plan = plan;
    made->random = next_random(&id_seed);
    made->may_call = plan->tools.count > 0;
    made->phase = plan->start == FR_START_FRESH       ? AT_START
                  : plan->start == FR_START_REASONING ? IN_REASONING
                                                      : IN_TEXT;
    made->reasoning.skips_blanks = !task->continues;
    made->content.skips_blanks = plan->start == FR_START_ANSWER && !plan->constraint.source;
    publish(made);
    return FR_OK;
}

void fr_reply_free(fr_reply *reply)
{
    if (!reply) return;
    for (size_t i = 0; i < reply->message.call_count; i++) {
        fr_argument_reader_free(&call_at(reply, i)->reader);
        fr_free(reply->calls[i]);
    }
    fr_buffer *const buffers[] = {&reply->pending, &reply->content.shown, &reply->content.held,
                                  &reply->reasoning.shown, &reply->reasoning.held};
    for (size_t i = 0; i < FR_COUNT_OF(buffers); i++) fr_buffer_free(buffers[i]);
    fr_free((void *)reply->calls);
    fr_free(reply);
}

/* The size without a last character that is still missing bytes. */
static size_t whole_characters(const char *text, size_t size)
{
    for (size_t back = 1; back <= FR_MIN(size, 3); back++) {
        const uint8_t c = (uint8_t)text[size - back];
        if ((c & 0xC0) == 0x80) continue;
        const size_t length = c >= 0xF0 ? 4 : c >= 0xE0 ? 3 : c >= 0xC0 ? 2 : 1;
        return length > back ? size - back : size;
    }
    return size;
}

fr_status fr_reply_push(fr_reply *reply, const char *text, size_t size, bool last, fr_error *error)
{
    fr_buffer *pending = &reply->pending;
    if (size) fr_buffer_append(pending, text, size);
    const char *const start = fr_buffer_text(pending);
    fr_cursor cursor = {
        .at = start,
        .end = start + (last ? pending->size : whole_characters(start, pending->size)),
        .last = last,
        .tools = &reply->plan->tools,
    };
    while (!reply->ended && !reply->failed && advance(reply, &cursor)) continue;
    reply->ended |= last;

    /* Whitespace is held only because a call may follow it. */
    if (reply->plan->tools.count == 0 || (last && reply->message.call_count == 0))
        show_held(&reply->content);
    const size_t used = (size_t)(cursor.at - start);
    if (used) memmove(pending->data, pending->data + used, pending->size - used);
    fr_buffer_truncate(pending, pending->size - used);
    publish(reply);
    reply->failed |=
        pending->failed || reply->content.shown.failed || reply->reasoning.shown.failed;
    return reply->failed ? fr_fail_memory(error) : FR_OK;
}

const fr_message *fr_reply_message(const fr_reply *reply)
{
    return &reply->message;
}
