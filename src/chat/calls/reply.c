/* reply.c - an answer's text, sorted into reasoning, content and calls as it arrives.
 *
 * Every decision waits until the text settles it, so where the text is cut changes nothing. */
#include <assert.h>
#include <stdio.h>

#include "chat/calls/mentions.h"
#include "chat/calls/read_arguments.h"
#include "chat/calls/unclosed.h"
#include "chat/task.h"

enum { ID_LETTERS = 24, MOST_HELD = 256 };

typedef enum phase {
    AT_START,
    IN_REASONING,
    AFTER_REASONING,
    IN_TEXT,
    IN_ARGUMENTS,
    IN_UNNAMED_ARGUMENTS,
    AT_LATE_NAME,
    AT_TAIL,
    AFTER_CALL,
} phase;

/* Text whose whitespace is shown only once something else follows it. */
typedef struct sink {
    fr_buffer shown;
    fr_buffer held;
    bool skips_blanks; /* until something else comes */
    bool skips_space;  /* if that is the first byte */
    bool owes_break;   /* what comes next is another block or message */
    bool ends_in_word;
} sink;

typedef struct call {
    fr_tool_call view; /* first, so that the view leads back here */
    fr_argument_reader reader;
    char id[sizeof "call_" + ID_LETTERS];
} call;

struct fr_reply {
    const fr_chat_plan *plan;
    const fr_grammar *grammar;
    fr_message message;
    phase phase;
    fr_buffer pending; /* text that is not yet sorted */
    size_t sorted;     /* how much came before that */
    sink content;
    sink reasoning;
    fr_mentions mentions;
    bool spoke;    /* there has been content, other than reasoning that stays in it */
    bool reasoned; /* a marker of reasoning has been read */

    fr_tool_call **calls;
    size_t call_capacity;
    fr_argument_reader unnamed;
    uint64_t random;
    bool may_call;
    size_t judged;       /* the size of a call in reasoning, when it was last found to fit so far */
    size_t quoted_until; /* the calls in reasoning before this offset are quotations */

    bool keeps_flags;
    bool flags_reasoning; /* or else it counts as markers do */
    fr_buffer flags;      /* for each sorted byte, its fr_byte_kind */
    size_t held_from;     /* the offset of the content's held whitespace */
    size_t first_stray;   /* that of a closing marker that came before any other, or 0 */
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

/* Returns whether the byte was kept. */
static bool put(sink *out, char c)
{
    const bool is_skipped = out->skips_blanks || (out->skips_space && c == ' ');
    out->skips_space = false;
    if (fr_is_blank(c)) {
        if (is_skipped) return false;
        fr_buffer_putc(&out->held, c);
        out->ends_in_word = false;
        return true;
    }
    show_held(out);
    if (out->owes_break && out->ends_in_word) fr_buffer_puts(&out->shown, "\n\n");
    fr_buffer_putc(&out->shown, c);
    out->skips_blanks = out->owes_break = false;
    out->ends_in_word = true;
    return true;
}

static size_t offset_of(const fr_reply *reply, const char *at)
{
    return reply->sorted + (size_t)(at - fr_buffer_text(&reply->pending));
}

static void pad_flags(fr_reply *reply, size_t size)
{
    fr_buffer *flags = &reply->flags;
    while (reply->keeps_flags && flags->size < size && !flags->failed)
        fr_buffer_putc(flags, FR_BYTE_MARKER);
}

/* `at` points into the pending text. */
static void put_content(fr_reply *reply, const char *at)
{
    sink *out = &reply->content;
    if (out->held.size == MOST_HELD)
        show_held(out); /* or a stop string of blanks would never end it */
    if (out->held.size == 0) reply->held_from = offset_of(reply, at);
    if (!put(out, *at) || !reply->keeps_flags) return;
    pad_flags(reply, offset_of(reply, at));
    fr_buffer_putc(&reply->flags, FR_BYTE_CONTENT);
}

static void put_reasoning(fr_reply *reply, const char *at)
{
    if (!put(&reply->reasoning, *at) || !reply->flags_reasoning) return;
    pad_flags(reply, offset_of(reply, at));
    fr_buffer_putc(&reply->flags, FR_BYTE_REASONING);
}

static void drop_held_content(fr_reply *reply)
{
    if (reply->content.held.size && reply->flags.size > reply->held_from)
        memset(reply->flags.data + reply->held_from, 0, reply->flags.size - reply->held_from);
    fr_buffer_truncate(&reply->content.held, 0);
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

/* `tool` is NULL if the call's name follows its arguments. */
static bool open_call(fr_reply *reply, const fr_tool *tool)
{
    drop_held_content(reply);
    if (!tool) {
        reply->unnamed.format = reply->plan->format;
        reply->phase = IN_UNNAMED_ARGUMENTS;
        return true;
    }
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
    /* A stop scope runs on the engine's thread, and needs only the place where arguments end. */
    made->reader = (fr_argument_reader){.format = reply->plan->format,
                                        .tool = tool,
                                        .grammar = reply->keeps_flags ? NULL : reply->grammar};
    reply->calls[reply->message.call_count++] = &made->view;
    reply->phase = IN_ARGUMENTS;
    return true;
}

/* ---- Phases. Each returns whether there may be more to do with the text at hand. ---- */

/* Takes a marker of reasoning, which stays in the content if the reasoning does. */
static fr_pattern_outcome take_marker(fr_reply *reply, fr_pattern_cursor *cursor, const char *first,
                                      const char *second)
{
    const char *start = cursor->at;
    const fr_pattern_outcome outcome = fr_pattern_take(cursor, first, second);
    while (reply->plan->reasoning_in_content && start < cursor->at) put_content(reply, start++);
    return outcome;
}

static const char *any_open(const fr_reply *reply)
{
    const fr_reasoning_markers *markers = reply->plan->format->reasoning;
    return markers->any_open ? markers->any_open : markers->open;
}

static void enter_reasoning(fr_reply *reply)
{
    sink *out = &reply->reasoning;
    fr_buffer_truncate(&out->held, 0);
    out->skips_blanks = out->owes_break = true;
    out->ends_in_word = out->shown.size > 0;
    fr_mentions_follow(&reply->mentions, '\n');
    reply->reasoned = true;
    reply->phase = IN_REASONING;
}

static bool read_start(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_pattern_outcome opened =
        take_marker(reply, cursor, GAP, reply->plan->format->reasoning->open);
    if (opened == FR_HIT) enter_reasoning(reply);
    if (opened == FR_MISS) reply->phase = IN_TEXT;
    return opened != FR_WAIT;
}

/* Whether the calls that end the answer begin here, though the reasoning is still open. */
static fr_pattern_outcome find_unclosed_calls(fr_reply *reply, const fr_pattern_cursor *cursor)
{
    const fr_chat_plan *plan = reply->plan;
    if (!reply->may_call || !fr_chat_plan_checks_calls(plan)) return FR_MISS;
    fr_pattern_cursor ahead = *cursor;
    const fr_pattern_outcome begun = fr_take_call_head(&ahead, plan->format, plan->format->open);
    if (begun != FR_HIT) return begun;
    if (offset_of(reply, ahead.at) <= reply->quoted_until) return FR_MISS;

    /* Each look starts afresh, so they are spaced out to keep the work linear. */
    const size_t size = (size_t)(cursor->end - cursor->at);
    if (!cursor->last && size <= reply->judged + reply->judged / 2) return FR_WAIT;
    size_t quoted;
    const fr_pattern_outcome outcome =
        fr_judge_unclosed_calls(plan, reply->grammar, *cursor, &quoted, &reply->failed);
    reply->judged = outcome == FR_WAIT ? size : 0;
    if (outcome == FR_MISS) reply->quoted_until = offset_of(reply, cursor->at) + quoted;
    return outcome;
}

static bool read_reasoning(fr_reply *reply, fr_pattern_cursor *cursor)
{
    while (cursor->at < cursor->end) {
        const fr_pattern_outcome closed =
            take_marker(reply, cursor, reply->plan->format->reasoning->close, NULL);
        if (closed == FR_HIT) reply->phase = AFTER_REASONING;
        if (closed != FR_MISS) return closed == FR_HIT;

        const fr_pattern_outcome called = find_unclosed_calls(reply, cursor);
        if (called == FR_HIT) reply->phase = IN_TEXT;
        if (called != FR_MISS) return called == FR_HIT;

        if (reply->plan->reasoning_in_content) {
            put_content(reply, cursor->at++);
            continue;
        }
        /* A model may open the block that its prompt has already opened. */
        const fr_pattern_outcome again = reply->reasoning.skips_blanks
                                             ? fr_pattern_take(cursor, any_open(reply), NULL)
                                             : FR_MISS;
        if (again == FR_WAIT) return false;
        if (again == FR_MISS) put_reasoning(reply, cursor->at++);
    }
    return false;
}

/* Between two parts of the content, one run of whitespace is kept. */
static bool leave_reasoning(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_chat_plan *plan = reply->plan;
    const bool between_words = reply->spoke && reply->content.ends_in_word;
    if ((plan->reasoning_in_content || !between_words) &&
        take_marker(reply, cursor, plan->format->reasoning->after, NULL) == FR_WAIT)
        return false;
    reply->content.skips_blanks =
        !plan->reasoning_in_content && !plan->constraint.source && !between_words;
    reply->phase = IN_TEXT;
    return true;
}

/* A marker that opens more reasoning, or that closes some which never began. */
static fr_pattern_outcome take_late_marker(fr_reply *reply, fr_pattern_cursor *cursor, bool opens)
{
    const fr_chat_plan *plan = reply->plan;
    const fr_reasoning_markers *markers = plan->format->reasoning;
    const bool may_mention = reply->spoke && markers->quotable;
    if (plan->constraint.source || (reply->spoke && plan->constraint.schema) ||
        (may_mention && !plan->reasons && !reply->reasoned))
        return FR_MISS;

    const char *marker = opens ? any_open(reply) : markers->close;
    fr_pattern_cursor ahead = *cursor;
    const fr_pattern_outcome outcome = fr_pattern_take(&ahead, marker, NULL);
    if (outcome != FR_HIT) return outcome;
    if (may_mention) {
        if (ahead.at == ahead.end && !ahead.last) return FR_WAIT;
        const char next = (char)(ahead.at < ahead.end ? *ahead.at : 0);
        if ((opens ? fr_mentions_opening : fr_mentions_closing)(&reply->mentions, next))
            return FR_MISS;
    }
    if (!opens && !reply->reasoned) reply->first_stray = offset_of(reply, cursor->at);
    take_marker(reply, cursor, marker, NULL);
    enter_reasoning(reply);
    if (!opens) reply->phase = AFTER_REASONING;
    return FR_HIT;
}

static fr_pattern_outcome take_wrapper(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_call_format *format = reply->plan->format;
    const char *const wrappers[] = {format->text_open, format->text_close,
                                    fr_chat_plan_constrains_text(reply->plan) ? NULL
                                                                              : format->strays};
    for (size_t i = 0; i < FR_COUNT_OF(wrappers); i++) {
        if (!wrappers[i]) continue;
        const fr_pattern_outcome outcome = fr_pattern_take(cursor, wrappers[i], NULL);
        /* One that is cut off after a whole marker is dropped too. */
        if (cursor->ran_out &&
            (outcome == FR_HIT || memchr(cursor->at, '>', (size_t)(cursor->end - cursor->at))))
            return FR_WAIT;
        if (outcome == FR_HIT && reply->spoke && fr_chat_plan_is_free(reply->plan))
            reply->content.owes_break = true;
        if (outcome != FR_MISS) return outcome;
    }
    return FR_MISS;
}

static bool is_at_marker(const fr_reply *reply, fr_pattern_cursor cursor)
{
    const fr_call_format *format = reply->plan->format;
    const char *const markers[] = {any_open(reply), format->reasoning->close, format->text_open,
                                   format->text_close, format->strays};
    for (size_t i = 0; i < FR_COUNT_OF(markers); i++)
        if (markers[i] && fr_pattern_take(&cursor, markers[i], NULL) != FR_MISS) return true;
    return false;
}

/* Takes any marker but a call's. */
static fr_pattern_outcome take_text_marker(fr_reply *reply, fr_pattern_cursor *cursor)
{
    if (!reply->plan->format->reasoning->quotable && is_at_marker(reply, *cursor)) {
        const fr_pattern_outcome quoted = fr_mentions_in_code(&reply->mentions, cursor);
        if (quoted != FR_MISS) return quoted == FR_HIT ? FR_MISS : FR_WAIT;
    }
    fr_pattern_outcome marker = take_late_marker(reply, cursor, true);
    if (marker == FR_MISS) marker = take_wrapper(reply, cursor);
    return marker == FR_MISS ? take_late_marker(reply, cursor, false) : marker;
}

static bool holds_trigger(const fr_call_format *format, fr_pattern_cursor cursor)
{
    for (; cursor.at < cursor.end; cursor.at++)
        if (fr_pattern_take(&cursor, format->trigger, NULL) == FR_HIT) return true;
    return false;
}

/* A call that is cut off before its arguments is no content, and waits for ever. */
static fr_pattern_outcome take_first_call(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_call_format *format = reply->plan->format;
    if (!reply->may_call) return FR_MISS;
    const fr_pattern_outcome outcome = fr_take_call_head(cursor, format, format->open);
    if (outcome != FR_MISS || !cursor->ran_out) return outcome;
    const bool only_calls = reply->plan->must_call && fr_chat_plan_checks_calls(reply->plan);
    if (!only_calls && !holds_trigger(format, *cursor)) return FR_MISS;
    drop_held_content(reply);
    return FR_WAIT;
}

static bool read_text(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_chat_plan *plan = reply->plan;
    while (cursor->at < cursor->end && reply->phase == IN_TEXT) {
        const fr_pattern_outcome called = take_first_call(reply, cursor);
        if (called != FR_MISS) return called == FR_HIT && open_call(reply, cursor->found.tool);
        const fr_pattern_outcome marker = take_text_marker(reply, cursor);
        if (marker == FR_WAIT) return false;
        if (marker == FR_HIT) continue;

        reply->spoke |= !fr_is_blank(*cursor->at);
        /* Constrained text may quote a call. */
        if (reply->spoke && fr_chat_plan_constrains_text(plan) && !plan->grammar_has_calls)
            reply->may_call = false;
        fr_mentions_follow(&reply->mentions, *cursor->at);
        put_content(reply, cursor->at++);
    }
    return reply->phase != IN_TEXT;
}

static void show_arguments(fr_reply *reply, call *open)
{
    open->view.arguments = fr_buffer_text(&open->reader.json);
    open->view.arguments_size = open->reader.json.size;
    reply->failed |= open->reader.json.failed;
}

static bool read_arguments(fr_reply *reply, fr_pattern_cursor *cursor)
{
    call *open = call_at(reply, reply->message.call_count - 1);
    const bool ended = fr_read_arguments(&open->reader, cursor);
    show_arguments(reply, open);
    if (ended) reply->phase = AT_TAIL;
    return ended;
}

static bool read_unnamed_arguments(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const bool ended = fr_read_arguments(&reply->unnamed, cursor);
    reply->failed |= reply->unnamed.json.failed;
    if (ended) reply->phase = AT_LATE_NAME;
    return ended;
}

/* Arguments that get no name are text. */
static bool read_late_name(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_pattern_outcome named = fr_pattern_take(cursor, reply->plan->format->late_name, NULL);
    if (named != FR_HIT && cursor->ran_out) return false;
    if (named == FR_HIT) {
        if (!open_call(reply, cursor->found.tool)) return false;
        call *open = call_at(reply, reply->message.call_count - 1);
        open->reader = reply->unnamed;
        show_arguments(reply, open);
    } else {
        const fr_buffer *json = &reply->unnamed.json;
        for (size_t i = 0; i < json->size; i++) put(&reply->content, json->data[i]);
        fr_argument_reader_free(&reply->unnamed);
    }
    reply->unnamed = (fr_argument_reader){0};
    reply->phase = named == FR_HIT ? AT_TAIL : IN_TEXT;
    return true;
}

/* If the closing markers are missing, what stands in their place is text. */
static bool read_closing(fr_reply *reply, fr_pattern_cursor *cursor, const char *pattern,
                         phase next)
{
    const fr_pattern_outcome outcome = fr_pattern_take(cursor, pattern, NULL);
    if (cursor->ran_out) return false;
    reply->content.skips_blanks = reply->content.shown.size == 0;
    reply->phase = outcome == FR_HIT ? next : IN_TEXT;
    return true;
}

static bool read_next_call(fr_reply *reply, fr_pattern_cursor *cursor)
{
    const fr_call_format *format = reply->plan->format;
    const fr_pattern_outcome called = fr_take_call_head(cursor, format, format->separator);
    if (called != FR_HIT && cursor->ran_out) return false;
    if (called == FR_HIT) return open_call(reply, cursor->found.tool);
    return read_closing(reply, cursor, format->close, IN_TEXT);
}

static bool advance(fr_reply *reply, fr_pattern_cursor *cursor)
{
    switch (reply->phase) {
    case AT_START: return read_start(reply, cursor);
    case IN_REASONING: return read_reasoning(reply, cursor);
    case AFTER_REASONING: return leave_reasoning(reply, cursor);
    case IN_TEXT: return read_text(reply, cursor);
    case IN_ARGUMENTS: return read_arguments(reply, cursor);
    case IN_UNNAMED_ARGUMENTS: return read_unnamed_arguments(reply, cursor);
    case AT_LATE_NAME: return read_late_name(reply, cursor);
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
    const fr_chat_plan *plan = &task->plan;
    fr_reply *made = *reply = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->plan = plan;
    made->grammar = task->info.grammar;
    made->spoke = plan->start == FR_START_TEXT;
    made->content.ends_in_word = made->spoke;
    made->reasoned = plan->start == FR_START_REASONING;
    made->random = next_random(&id_seed);
    made->may_call = plan->tools.count > 0;
    made->phase = plan->start == FR_START_FRESH       ? AT_START
                  : plan->start == FR_START_REASONING ? IN_REASONING
                                                      : IN_TEXT;
    made->reasoning.skips_blanks = !task->continues;
    made->content.skips_blanks = plan->start == FR_START_ANSWER && !plan->constraint.source;
    made->content.skips_space = task->after_label && !plan->constraint.source;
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
    fr_buffer *const buffers[] = {&reply->pending,        &reply->content.shown,
                                  &reply->content.held,   &reply->reasoning.shown,
                                  &reply->reasoning.held, &reply->flags};
    for (size_t i = 0; i < FR_COUNT_OF(buffers); i++) fr_buffer_free(buffers[i]);
    fr_argument_reader_free(&reply->unnamed);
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
    fr_pattern_cursor cursor = {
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
    assert(start <= cursor.at && cursor.at <= cursor.end);
    const size_t used = last ? pending->size : (size_t)(cursor.at - start);
    reply->sorted += used;
    pad_flags(reply, reply->sorted);
    if (used) memmove(pending->data, pending->data + used, pending->size - used);
    fr_buffer_truncate(pending, pending->size - used);
    publish(reply);
    reply->failed |= pending->failed || reply->flags.failed || reply->content.shown.failed ||
                     reply->reasoning.shown.failed;
    return reply->failed ? fr_fail_memory(error) : FR_OK;
}

const fr_message *fr_reply_message(const fr_reply *reply)
{
    return &reply->message;
}

/* ---- Where the content lies ---- */

static fr_status open_scope(const fr_task_hooks *scope, void **reader, fr_error *error)
{
    fr_reply *reply;
    FR_TRY(fr_reply_create((const fr_chat_task *)scope, 0, &reply, error));
    reply->keeps_flags = true;
    *reader = reply;
    return FR_OK;
}

static const char *read_scope(void *reader, const char *text, size_t size, bool last,
                              size_t *settled)
{
    fr_reply *reply = reader;
    if (fr_reply_push(reply, text, size, last, NULL) != FR_OK) return NULL;
    if (last) drop_held_content(reply);
    *settled = reply->content.held.size ? reply->held_from : reply->sorted;
    return fr_buffer_text(&reply->flags);
}

static void close_scope(void *reader)
{
    fr_reply_free(reader);
}

const fr_task_hooks FR_CONTENT_HOOKS = {.open = open_scope, read_scope, close_scope};

bool fr_reply_sort(const fr_call_format *format, const char *text, size_t size, char *kinds)
{
    const fr_chat_task task = {.plan = {.format = format, .reasons = true}};
    void *reader;
    if (open_scope(&task.hooks, &reader, NULL) != FR_OK) return false;
    fr_reply *reply = reader;
    reply->flags_reasoning = true;
    const bool sorted = fr_reply_push(reply, text, size, true, NULL) == FR_OK;
    if (sorted && size) {
        memcpy(kinds, reply->flags.data, size);
        memset(kinds, FR_BYTE_REASONING, reply->first_stray); /* its prompt had opened the block */
    }
    fr_reply_free(reply);
    return sorted;
}
