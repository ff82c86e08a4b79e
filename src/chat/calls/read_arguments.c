#include "chat/calls/read_arguments.h"

#include <string.h>

#include "base/json.h"
#include "chat/calls/pattern.h"
#include "chat/jinja/text.h"
#include "grammar/compose.h"
#include "grammar/json_spellings.h"
#include "grammar/match/automaton.h"

/* ---- What the values between tags are ----
 *
 * The text 7 may be a number or a string, and only the schema can tell, at times only by a later
 * argument.
 *
 * So each way to read the arguments so far is run through the tool's grammar for JSON, which comes
 * from the same compilation as the one that the model obeyed. Text is passed on once one is left.
 */

/* What the format itself says about a value. */
typedef enum value_kind { VALUE_EITHER, VALUE_STRING, VALUE_JSON } value_kind;

enum { MAX_READINGS = 32, STRETCH = 256 };

/* The readings that are left, the preferred one first. */
typedef struct generation {
    fr_dfa_state states[MAX_READINGS]; /* before the next key */
    bool may_close[MAX_READINGS];
    fr_buffer held[MAX_READINGS]; /* not yet written */
    size_t count;
} generation;

struct fr_argument_readings {
    fr_automaton automaton;
    generation now, next;
    fr_buffer *json;
    size_t arguments;

    /* Of the open argument. */
    fr_buffer key; /* as JSON, with its colon */
    fr_buffer text;
    value_kind kind;
    bool open;
    bool streams; /* it is a string, and is written as it comes */
};

/* Appends text as the inside of a JSON string. */
static void put_escaped(fr_buffer *json, const char *text, size_t size)
{
    fr_buffer quoted = {0};
    fr_json_write_string(&quoted, text, size);
    if (quoted.failed)
        json->failed = true;
    else
        fr_buffer_append(json, quoted.data + 1, quoted.size - 2);
    fr_buffer_free(&quoted);
}

/* Appends the text, less blanks around it, if it is JSON or one of Python's words for a constant.
 * Returns whether it did. */
static bool put_json(fr_buffer *json, const char *text, size_t size)
{
    for (; size && fr_is_blank(*text); size--) text++;
    while (size && fr_is_blank(text[size - 1])) size--;
    jinja_value word = fr_jinja_bytes(text, size);
    if (fr_jinja_is(word, "True")) word = fr_jinja_string("true");
    if (fr_jinja_is(word, "False")) word = fr_jinja_string("false");
    if (fr_jinja_is(word, "None")) word = fr_jinja_string("null");
    if (size == 0 || *text == '\xEF') return false; /* the parser would skip a byte-order mark */
    fr_arena arena = {0};
    const fr_json *value = NULL;
    const fr_status status = fr_json_parse(&arena, word.data, word.size, &value, NULL);
    fr_arena_free(&arena);
    json->failed |= status == FR_ERR_MEMORY;
    if (status == FR_OK) fr_buffer_append(json, word.data, word.size);
    return status == FR_OK;
}

/* ---- The grammar ---- */

static void prune(fr_argument_readings *r, fr_dfa_state *state)
{
    fr_dfa_state states[1 + 2 * MAX_READINGS] = {*state};
    memcpy(states + 1, r->now.states, r->now.count * sizeof *states);
    memcpy(states + 1 + MAX_READINGS, r->next.states, r->next.count * sizeof *states);
    fr_automaton_prune(&r->automaton, states, FR_COUNT_OF(states));
    *state = states[0];
    memcpy(r->now.states, states + 1, sizeof r->now.states);
    memcpy(r->next.states, states + 1 + MAX_READINGS, sizeof r->next.states);
}

/* May renumber all states but those of the readings. Past a limit, every reading dies. */
static fr_dfa_state feed(fr_argument_readings *r, fr_dfa_state state, const char *text, size_t size)
{
    fr_meter *meter = &r->automaton.exprs.meter;
    for (size_t at = 0; at < size && state != FR_DFA_DEAD && meter->status == FR_OK;
         at += STRETCH) {
        if (fr_automaton_is_overgrown(&r->automaton)) prune(r, &state);
        state = fr_dfa_step_text(&r->automaton, state, text + at, FR_MIN(size - at, STRETCH));
    }
    r->json->failed |= meter->status == FR_ERR_MEMORY;
    return meter->status == FR_OK ? state : FR_DFA_DEAD;
}

static bool may_follow(fr_argument_readings *r, fr_dfa_state state, const char *bytes)
{
    for (; state != FR_DFA_DEAD && *bytes; bytes++)
        if (fr_dfa_step(&r->automaton, state, (uint8_t)*bytes) != FR_DFA_DEAD) return true;
    return false;
}

static fr_dfa_state after_key(fr_argument_readings *r, size_t reading)
{
    return feed(r, r->now.states[reading], r->key.data, r->key.size);
}

/* ---- Readings ---- */

static void append(fr_buffer *to, const fr_buffer *from)
{
    if (from->size) fr_buffer_append(to, from->data, from->size);
    to->failed |= from->failed;
}

static void forget(generation *g)
{
    for (size_t i = 0; i < g->count; i++) fr_buffer_free(&g->held[i]);
    g->count = 0;
}

static void write_reading(fr_argument_readings *r, size_t reading)
{
    append(r->json, &r->now.held[reading]);
    fr_buffer_truncate(&r->now.held[reading], 0);
}

static void keep(fr_argument_readings *r, size_t parent, const fr_buffer *value, fr_dfa_state state,
                 bool may_close)
{
    generation *next = &r->next;
    for (size_t i = 0; i < next->count; i++)
        if (next->states[i] == state && next->may_close[i] == may_close) return; /* same future */
    if (next->count == MAX_READINGS) return;
    next->states[next->count] = state;
    next->may_close[next->count] = may_close;
    fr_buffer *held = &next->held[next->count++];
    append(held, &r->now.held[parent]);
    if (!r->streams) append(held, value);
}

static void try_value(fr_argument_readings *r, size_t parent, const fr_buffer *value)
{
    fr_dfa_state state = feed(r, after_key(r, parent), value->data, value->size);
    if (value->size == 0 || state == FR_DFA_DEAD) return;
    const bool may_close = may_follow(r, state, "}");
    state = feed(r, state, ",", 1);
    if (may_close || state != FR_DFA_DEAD) keep(r, parent, value, state, may_close);
}

/* The grammar's second root is a tool's name and then its arguments. They are written to `json`,
 * whose `failed` tells of any lack of memory. That also gives NULL. Without a grammar, whatever is
 * JSON is read as that. */
static fr_argument_readings *readings_create(const fr_grammar *grammar, const char *tool,
                                             fr_buffer *json)
{
    fr_argument_readings *r = fr_alloc_zeroed(1, sizeof *r);
    json->failed |= !r;
    if (!r) return NULL;
    r->json = json;
    r->now.count = 1;
    fr_buffer_putc(json, '{');
    if (!grammar) return r;
    fr_automaton_init(&r->automaton, fr_grammar_rules(grammar));
    const fr_dfa_state named = feed(r, fr_automaton_start_aside(&r->automaton), tool, strlen(tool));
    r->now.states[0] = feed(r, named, "{", 1);
    return r;
}

static void readings_free(fr_argument_readings *r)
{
    if (!r) return;
    fr_automaton_free(&r->automaton);
    forget(&r->now);
    fr_buffer_free(&r->key);
    fr_buffer_free(&r->text);
    fr_free(r);
}

/* One argument: its key, its text in any number of pieces, and its end. */
static void readings_begin(fr_argument_readings *r, const char *key, size_t size, value_kind kind)
{
    fr_buffer_truncate(&r->key, 0);
    fr_buffer_truncate(&r->text, 0);
    fr_json_write_string(&r->key, key, size);
    fr_buffer_puts(&r->key, ": ");
    bool only_string = kind == VALUE_STRING;
    if (kind == VALUE_EITHER && r->now.count == 1) {
        const fr_dfa_state state = after_key(r, 0);
        only_string = may_follow(r, state, "\"") && !may_follow(r, state, "{[tfn-0123456789");
    }
    r->kind = kind;
    r->open = true;
    r->streams = only_string && r->now.count == 1;
    for (size_t i = 0; i < r->now.count; i++) {
        fr_buffer *out = r->now.count == 1 ? r->json : &r->now.held[i];
        if (r->arguments) fr_buffer_puts(out, ", ");
        append(out, &r->key);
    }
    if (r->streams) fr_buffer_putc(r->json, '"');
    r->arguments++;
}

static void readings_put(fr_argument_readings *r, const char *text, size_t size)
{
    fr_buffer_append(&r->text, text, size);
    r->json->failed |= r->text.failed;
    if (r->streams) put_escaped(r->json, text, size);
}

/* Where the schema takes both, JSON is preferred, unless there are blanks that it would lose. */
static void readings_end(fr_argument_readings *r)
{
    const char *text = fr_buffer_text(&r->text);
    const size_t size = r->text.size;
    fr_buffer string = {0}, json = {0};
    fr_json_write_string(&string, text, size);
    if (!r->streams && put_json(&json, text, size) && r->kind != VALUE_JSON &&
        *fr_buffer_text(&json) == '"')
        fr_buffer_truncate(&json, 0); /* its quotes are part of it */
    const bool prefers_json = json.size && (json.size == size || r->kind == VALUE_JSON);
    for (size_t i = 0; i < r->now.count; i++) {
        try_value(r, i, prefers_json ? &json : &string);
        if (r->kind == VALUE_EITHER) try_value(r, i, prefers_json ? &string : &json);
    }
    /* Only a model that is not held to its tools gets here. The argument is kept, but tells nothing
     * about the others. */
    if (r->next.count == 0) keep(r, 0, prefers_json ? &json : &string, r->now.states[0], true);
    forget(&r->now);
    r->now = r->next;
    r->next = (generation){0};

    if (r->streams) fr_buffer_putc(r->json, '"');
    if (r->now.count == 1) write_reading(r, 0);
    r->json->failed |= string.failed || json.failed;
    r->open = false;
    fr_buffer_free(&string);
    fr_buffer_free(&json);
}

/* Ends the arguments, or writes what is known of those that are cut off. */
static void readings_close(fr_argument_readings *r, bool whole)
{
    if (r->open && !r->streams) readings_end(r);
    size_t chosen = 0;
    for (size_t i = r->now.count; whole && i-- > 0;)
        if (r->now.may_close[i]) chosen = i;
    write_reading(r, chosen);
    if (whole) fr_buffer_putc(r->json, '}');
}

/* ---- Arguments ---- */

enum { MAX_WORD = 1024 };

static bool is_one_of(char c, const char *set)
{
    return fr_jinja_is_one_of((uint8_t)c, set);
}

static void count_bracket(fr_argument_reader *reader, char c)
{
    fr_buffer *open = &reader->brackets;
    if (c == '{' || c == '[') fr_buffer_putc(open, c);
    if (c == '}' || c == ']') fr_buffer_truncate(open, open->size - 1);
    reader->json.failed |= open->failed;
}

/* ---- JSON ---- */

/* Follows the strings of JSON text. Returns whether the byte lies outside them. */
static bool outside_strings(fr_argument_reader *reader, char c)
{
    const bool was_inside = reader->in_string;
    if (c == '"' && !reader->escaped) reader->in_string = !was_inside;
    reader->escaped = was_inside && c == '\\' && !reader->escaped;
    return !was_inside && c != '"';
}

static bool read_json(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    const char *const start = cursor->at;
    while (cursor->at < cursor->end && reader->brackets.size) {
        const char c = *cursor->at++;
        if (outside_strings(reader, c)) count_bracket(reader, c);
    }
    fr_buffer_append(&reader->json, start, (size_t)(cursor->at - start));
    return reader->brackets.size == 0;
}

/* ---- Bare keys and raw strings ---- */

/* Takes a quote if it ends the string. */
static fr_pattern_outcome take_closing_quote(const fr_argument_reader *reader,
                                             fr_pattern_cursor *cursor)
{
    fr_pattern_cursor ahead = *cursor;
    const fr_pattern_outcome outcome = fr_pattern_take(&ahead, reader->format->quote, GAP);
    if (outcome != FR_HIT) return outcome;
    if (ahead.at == ahead.end && !ahead.last) return FR_WAIT;
    if (ahead.at < ahead.end && !is_one_of(*ahead.at, reader->at_key ? ":" : FR_AFTER_BARE_VALUE))
        return FR_MISS;
    cursor->at += strlen(reader->format->quote);
    return FR_HIT;
}

/* Passes on as much as is sure to be part of the string, and returns whether it has ended. */
static bool read_string(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    const char *const start = cursor->at, *end = start;
    fr_pattern_outcome outcome;
    while ((outcome = take_closing_quote(reader, cursor)) == FR_MISS && end < cursor->end)
        end = ++cursor->at;
    put_escaped(&reader->json, start, (size_t)(end - start));
    if (outcome != FR_HIT) return false;
    fr_buffer_putc(&reader->json, '"');
    reader->in_string = reader->at_key = false;
    return true;
}

/* Returns false if its end has yet to come. What has no colon in reach is taken as it is. */
static bool read_key(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    const char *colon = NULL, *at = cursor->at;
    for (; at < cursor->end && at - cursor->at <= FR_MAX_KEY; at++) {
        if (colon && is_one_of(*at, FR_PAST_BARE_KEY)) break;
        if (*at == ':') colon = at;
    }
    if (at == cursor->end && !cursor->last) return false;
    reader->at_key = false;
    if (!colon) return true;
    fr_json_write_string(&reader->json, cursor->at, (size_t)(colon - cursor->at));
    cursor->at = colon;
    return true;
}

/* A number or a constant, or else a string that lacks its quotes. */
static bool read_word(fr_argument_reader *reader, fr_pattern_cursor *cursor, const char *ends)
{
    const char *end = cursor->at + 1;
    const bool number = is_one_of(*cursor->at, "-0123456789"); /* which may be of any length */
    while (end < cursor->end && !is_one_of(*end, ends) &&
           (end - cursor->at < MAX_WORD || (*end & 0xC0) == 0x80 ||
            (number && is_one_of(*end, "0123456789.eE+-"))))
        end++;
    if (end == cursor->end && !cursor->last) return false;
    const size_t size = (size_t)(end - cursor->at);
    if (!put_json(&reader->json, cursor->at, size))
        fr_json_write_string(&reader->json, cursor->at, size);
    cursor->at = end;
    return true;
}

/* Returns false if it needs more text. */
static bool read_bare_piece(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    if (reader->in_string) return read_string(reader, cursor);
    const char c = *cursor->at;
    const fr_pattern_outcome quoted = fr_pattern_take(cursor, reader->format->quote, NULL);
    if (quoted == FR_HIT) fr_buffer_putc(&reader->json, '"');
    reader->in_string = quoted == FR_HIT;
    if (quoted != FR_MISS) return quoted == FR_HIT;
    if (reader->at_key && c != '}' && !fr_is_blank(c)) return read_key(reader, cursor);
    if (!is_one_of(c, "{}[],:") && !fr_is_blank(c)) return read_word(reader, cursor, "{}[],");

    count_bracket(reader, c);
    fr_buffer_putc(&reader->json, *cursor->at++);
    const fr_buffer *open = &reader->brackets;
    if (!fr_is_blank(c))
        reader->at_key = (c == '{' || c == ',') && open->size && open->data[open->size - 1] == '{';
    return true;
}

static bool read_bare(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    while (cursor->at < cursor->end && reader->brackets.size)
        if (!read_bare_piece(reader, cursor)) return false;
    return reader->brackets.size == 0;
}

/* ---- Python ---- */

static const char *past_blanks(const fr_pattern_cursor *cursor, const char *at)
{
    while (at < cursor->end && fr_is_blank(*at)) at++;
    return at;
}

/* Whether the quote at the cursor ends its string. In the single quotes straight after a keyword,
 * it does only if another keyword or the call's end can follow. */
static fr_pattern_outcome ends_string(const fr_argument_reader *reader,
                                      const fr_pattern_cursor *cursor)
{
    if (reader->quote == '"' || reader->brackets.size > 1) return FR_HIT;
    const char *first = past_blanks(cursor, cursor->at + 1);
    if (first < cursor->end && !is_one_of(*first, ",)")) return FR_MISS;
    const char *second = first < cursor->end ? past_blanks(cursor, first + 1) : first;
    if (second == cursor->end) return cursor->last ? FR_HIT : FR_WAIT;
    const bool goes_on = *first == ',' ? *second != '\'' : is_one_of(*second, FR_AFTER_PYTHON_CALL);
    return goes_on ? FR_HIT : FR_MISS;
}

static bool read_python_string(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    const fr_pattern_outcome ended =
        *cursor->at == reader->quote ? ends_string(reader, cursor) : FR_MISS;
    if (ended == FR_WAIT) return false;
    if (ended == FR_HIT) {
        fr_buffer_putc(&reader->json, '"');
        reader->in_string = false;
        cursor->at++;
        return true;
    }
    const size_t taken = fr_python_piece_as_json(cursor->at, (size_t)(cursor->end - cursor->at),
                                                 reader->quote, &reader->json);
    cursor->at += taken;
    return taken > 0;
}

/* An argument without a keyword in reach gets an empty one. */
static bool read_keyword(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    const size_t left = (size_t)(cursor->end - cursor->at);
    const char *equals = memchr(cursor->at, '=', FR_MIN(left, FR_MAX_KEY + 1));
    if (!equals && left <= FR_MAX_KEY && !cursor->last) return false;
    if (!equals && left <= FR_MAX_KEY && !memchr(cursor->at, ')', left)) return false; /* cut off */
    if (reader->json.size > 1) fr_buffer_puts(&reader->json, ", ");
    fr_json_write_string(&reader->json, cursor->at, equals ? (size_t)(equals - cursor->at) : 0);
    fr_buffer_puts(&reader->json, ": ");
    if (equals) cursor->at = equals + 1;
    reader->at_key = false;
    return true;
}

/* Returns false if it needs more text. */
static bool read_python_piece(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    if (reader->in_string) return read_python_string(reader, cursor);
    const char c = *cursor->at;
    const bool outermost = reader->brackets.size == 1;
    if (outermost && (c == ',' || fr_is_blank(c))) {
        reader->at_key |= c == ',';
        cursor->at++;
        return true;
    }
    if (reader->at_key && c != ')') return read_keyword(reader, cursor);
    if (!is_one_of(c, "{}[](),:'\"") && !fr_is_blank(c))
        return read_word(reader, cursor, "{}[](),:");

    char written = c;
    if (c == '(') written = '['; /* a tuple */
    if (c == ')') written = outermost ? '}' : ']';
    if (c == '\'' || c == '"') {
        reader->in_string = true;
        reader->quote = c;
        written = '"';
    }
    count_bracket(reader, written);
    fr_buffer_putc(&reader->json, written);
    cursor->at++;
    return true;
}

static bool read_python(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    if (reader->json.size == 0) { /* the head ended with the parenthesis */
        fr_buffer_putc(&reader->json, '{');
        count_bracket(reader, '{');
        reader->at_key = true;
    }
    while (cursor->at < cursor->end && reader->brackets.size)
        if (!read_python_piece(reader, cursor)) return false;
    return reader->brackets.size == 0;
}

/* ---- Tags ---- */

/* Takes all up to a value. After a miss, `ran_out` tells whether the answer was cut off. */
static fr_pattern_outcome open_value(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    const fr_argument_tags *tags = &reader->tags;
    fr_pattern_cursor ahead = *cursor;
    fr_pattern_outcome outcome = fr_pattern_take(&ahead, tags->before_key, NULL);
    const char *const key = ahead.at, *end = NULL;
    if (outcome == FR_HIT) {
        const size_t size = strlen(tags->key_end), left = (size_t)(ahead.end - key);
        end = memmem(key, FR_MIN(left, FR_MAX_KEY + size), tags->key_end, size);
        ahead.ran_out = !end && left < FR_MAX_KEY + size;
        if (end) ahead.at = end + size;
        outcome = end                            ? fr_pattern_take(&ahead, tags->after_key, NULL)
                  : ahead.ran_out && !ahead.last ? FR_WAIT
                                                 : FR_MISS;
    }
    cursor->ran_out = ahead.ran_out;
    if (outcome != FR_HIT) return outcome;
    cursor->at = ahead.at;
    const value_kind kind = !strstr(tags->after_key, IS_STRING) ? VALUE_EITHER
                            : ahead.found.is_string             ? VALUE_STRING
                                                                : VALUE_JSON;
    readings_begin(reader->readings, key, (size_t)(end - key), kind);
    reader->in_value = reader->at_value_start = true;
    return FR_HIT;
}

/* Takes the closing tag, with the one newline before it that belongs to the format, if the next key
 * or the end of the call follows. So it does if the answer is cut off there. */
static fr_pattern_outcome take_value_end(const fr_argument_reader *reader,
                                         fr_pattern_cursor *cursor)
{
    const fr_call_format *format = reader->format;
    fr_pattern_cursor ahead = *cursor;
    ahead.at += format->padded && *ahead.at == '\n';
    const fr_pattern_outcome tagged = fr_pattern_take(&ahead, format->value_end, NULL);
    if (tagged != FR_HIT) return tagged;
    const char *const end = ahead.at;
    const char *const followers[] = {reader->tags.before_key, format->tail};
    for (size_t i = 0; i < FR_COUNT_OF(followers); i++) {
        const fr_pattern_outcome outcome = fr_pattern_take(&ahead, followers[i], NULL);
        if (outcome == FR_WAIT) return FR_WAIT;
        if (outcome == FR_MISS && !ahead.ran_out) continue;
        cursor->at = end;
        return FR_HIT;
    }
    return FR_MISS;
}

static bool read_value(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    if (reader->at_value_start && cursor->at < cursor->end) {
        cursor->at += reader->tags.first_pad && *cursor->at == '\n';
        reader->at_value_start = false;
    }
    const char *const start = cursor->at, *end = start;
    fr_pattern_outcome outcome = FR_MISS;
    while (end < cursor->end && (outcome = take_value_end(reader, cursor)) == FR_MISS)
        end = ++cursor->at;
    readings_put(reader->readings, start, (size_t)(end - start));
    if (outcome == FR_HIT) readings_end(reader->readings);
    reader->in_value = outcome != FR_HIT;
    return outcome == FR_HIT;
}

static bool read_tagged(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    if (!reader->readings) {
        reader->tags = fr_argument_tags_of(reader->format, reader->tool);
        reader->readings = readings_create(reader->grammar, reader->tool->name, &reader->json);
        if (!reader->readings) return false;
    }
    bool whole = false; /* a call that is cut off stays open */
    while (!reader->in_value || read_value(reader, cursor)) {
        if (open_value(reader, cursor) == FR_HIT) continue;
        whole = !cursor->ran_out;
        break;
    }
    if (whole || cursor->last) {
        readings_close(reader->readings, whole);
        readings_free(reader->readings);
        reader->readings = NULL;
    }
    return whole;
}

bool fr_read_arguments(fr_argument_reader *reader, fr_pattern_cursor *cursor)
{
    if (reader->format->syntax == FR_ARGUMENTS_TAGGED) return read_tagged(reader, cursor);
    if (reader->format->syntax == FR_ARGUMENTS_PYTHON) return read_python(reader, cursor);
    if (reader->brackets.size == 0) {
        const fr_pattern_outcome opened = fr_pattern_take(cursor, GAP "{", NULL);
        if (opened != FR_HIT && cursor->ran_out) return false;
        fr_buffer_puts(&reader->json, opened == FR_HIT ? "{" : "{}");
        if (opened == FR_HIT) count_bracket(reader, '{');
        reader->at_key = true;
    }
    return reader->format->syntax == FR_ARGUMENTS_JSON ? read_json(reader, cursor)
                                                       : read_bare(reader, cursor);
}

void fr_argument_reader_free(fr_argument_reader *reader)
{
    fr_buffer_free(&reader->json);
    fr_buffer_free(&reader->brackets);
    readings_free(reader->readings);
}
