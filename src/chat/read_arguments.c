#include "chat/read_arguments.h"

#include "base/utf8.h"

enum { MAX_WORD = 1024 };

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

static jinja_value trimmed(const char *text, size_t size)
{
    for (; size && fr_is_blank(*text); size--) text++;
    while (size && fr_is_blank(text[size - 1])) size--;
    return fr_jinja_bytes(text, size);
}

/* Appends the text as JSON if it is that and of one of the types, or else as a string. */
static void put_value(fr_buffer *json, const char *text, size_t size, unsigned types)
{
    jinja_value word = trimmed(text, size);
    if (!(types & FR_TYPE_STRING) || types != FR_TYPE_ANY) { /* templates print Python's words */
        if (fr_jinja_is(word, "True")) word = fr_jinja_string("true");
        if (fr_jinja_is(word, "False")) word = fr_jinja_string("false");
        if (fr_jinja_is(word, "None")) word = fr_jinja_string("null");
    }
    fr_arena arena = {0};
    const fr_json *value = NULL;
    const bool has_mark = word.size && word.data[0] == '\xEF'; /* which the parser would skip */
    const fr_status status =
        has_mark ? FR_ERR_MALFORMED : fr_json_parse(&arena, word.data, word.size, &value, NULL);
    const unsigned taken = types & FR_TYPE_STRING ? types & ~(unsigned)FR_TYPE_STRING : FR_TYPE_ANY;
    if (status == FR_ERR_MEMORY) json->failed = true;
    if (status == FR_OK && taken & 1U << value->kind)
        fr_buffer_append(json, word.data, word.size);
    else
        fr_json_write_string(json, text, size);
    fr_arena_free(&arena);
}

/* Follows the strings of JSON text. Returns whether the byte lies outside them. */
static bool outside_strings(fr_argument_reader *reader, char c)
{
    const bool was_inside = reader->in_string;
    if (c == '"' && !reader->escaped) reader->in_string = !was_inside;
    reader->escaped = was_inside && c == '\\' && !reader->escaped;
    return !was_inside && c != '"';
}

static void count_bracket(fr_argument_reader *reader, char c)
{
    reader->depth += c == '{' || c == '[';
    reader->depth -= c == '}' || c == ']';
}

/* ---- JSON ---- */

static bool read_json(fr_argument_reader *reader, fr_cursor *cursor)
{
    const char *const start = cursor->at;
    while (cursor->at < cursor->end && reader->depth) {
        const char c = *cursor->at++;
        if (outside_strings(reader, c)) count_bracket(reader, c);
    }
    fr_buffer_append(&reader->json, start, (size_t)(cursor->at - start));
    return reader->depth == 0;
}

/* ---- Bare keys and raw strings ---- */

/* Moves to the next `marker` and past it, or as far as is sure to come before one. */
static fr_outcome read_raw(fr_cursor *cursor, const char *marker, fr_buffer *json)
{
    const char *const start = cursor->at, *end = start;
    fr_outcome outcome;
    while ((outcome = fr_pattern_take(cursor, marker, NULL)) == FR_MISS && end < cursor->end)
        end = ++cursor->at;
    put_escaped(json, start, (size_t)(end - start));
    return outcome;
}

/* A key, a number or a constant. Returns false if its end has yet to come. */
static bool read_word(fr_argument_reader *reader, fr_cursor *cursor)
{
    const char *end = cursor->at + 1;
    while (end < cursor->end && !strchr("{}[],:", *end) &&
           (end - cursor->at < MAX_WORD || (*end & 0xC0) == 0x80))
        end++;
    if (end == cursor->end && !cursor->last) return false;
    const jinja_value word = trimmed(cursor->at, (size_t)(end - cursor->at));
    if (end < cursor->end && *end == ':')
        fr_json_write_string(&reader->json, word.data, word.size);
    else
        put_value(&reader->json, word.data, word.size, FR_TYPE_ANY & ~FR_TYPE_STRING);
    cursor->at = end;
    return true;
}

static bool read_bare(fr_argument_reader *reader, fr_cursor *cursor)
{
    const char *const quote = reader->format->quote;
    while (cursor->at < cursor->end && reader->depth) {
        const char c = *cursor->at;
        const fr_outcome quoted = reader->in_string ? read_raw(cursor, quote, &reader->json)
                                                    : fr_pattern_take(cursor, quote, NULL);
        if (quoted == FR_WAIT || (quoted == FR_MISS && reader->in_string)) return false;
        if (quoted == FR_HIT) {
            fr_buffer_putc(&reader->json, '"');
            reader->in_string = !reader->in_string;
        } else if (c && strchr("{}[],: \n\t\r", c)) {
            count_bracket(reader, c);
            fr_buffer_putc(&reader->json, *cursor->at++);
        } else if (!read_word(reader, cursor)) {
            return false;
        }
    }
    return reader->depth == 0;
}

/* ---- Tags ---- */

static void open_value(fr_argument_reader *reader, const fr_blanks *found)
{
    const fr_tool *tool = reader->tool;
    if (strstr(reader->format->key, IS_STRING))
        reader->types = found->is_string ? FR_TYPE_STRING : FR_TYPE_ANY & ~FR_TYPE_STRING;
    else
        reader->types =
            fr_schema_types(tool->parameters, fr_tool_parameter(tool, found->key, found->key_size));
    if (reader->json.size > 1) fr_buffer_puts(&reader->json, ", ");
    fr_json_write_string(&reader->json, found->key, found->key_size);
    fr_buffer_puts(&reader->json, reader->types == FR_TYPE_STRING ? ": \"" : ": ");
    fr_buffer_truncate(&reader->value, 0);
    reader->at_value_start = true;
    reader->in_string = reader->escaped = false;
}

/* The closing tag, with the one newline before it that belongs to the format. */
static fr_outcome take_value_end(const fr_call_format *format, fr_cursor *cursor)
{
    const char *const start = cursor->at;
    cursor->at += format->padded && start < cursor->end && *start == '\n';
    const fr_outcome outcome = fr_pattern_take(cursor, format->value_end, NULL);
    if (outcome != FR_HIT) cursor->at = start;
    return outcome;
}

/* A string is passed on as it comes. Anything else is kept until it ends. */
static bool read_value(fr_argument_reader *reader, fr_cursor *cursor)
{
    if (reader->at_value_start && cursor->at < cursor->end) {
        cursor->at += reader->format->padded && *cursor->at == '\n';
        reader->at_value_start = false;
    }
    const char *const start = cursor->at, *end = start;
    fr_outcome outcome = FR_MISS;
    while (end < cursor->end) {
        if (!reader->in_string) outcome = take_value_end(reader->format, cursor);
        if (outcome != FR_MISS) break;
        if (!(reader->types & FR_TYPE_STRING)) outside_strings(reader, *end);
        if (*end == '\n') reader->in_string = false; /* no JSON string holds one */
        end = ++cursor->at;
    }

    fr_buffer *json = &reader->json, *value = &reader->value;
    if (reader->types == FR_TYPE_STRING) {
        put_escaped(json, start, (size_t)(end - start));
        if (outcome == FR_HIT) fr_buffer_putc(json, '"');
    } else {
        fr_buffer_append(value, start, (size_t)(end - start));
        json->failed |= value->failed;
        if (outcome == FR_HIT || cursor->last)
            put_value(json, fr_buffer_text(value), value->size, reader->types);
    }
    if (outcome == FR_HIT) reader->types = 0;
    return outcome == FR_HIT;
}

static bool read_tagged(fr_argument_reader *reader, fr_cursor *cursor)
{
    if (reader->json.size == 0) fr_buffer_putc(&reader->json, '{');
    while (!reader->types || read_value(reader, cursor)) {
        const fr_outcome outcome = fr_pattern_take(cursor, reader->format->key, NULL);
        if (outcome == FR_HIT) {
            open_value(reader, &cursor->found);
            continue;
        }
        if (cursor->ran_out) return false; /* a call that is cut off stays open */
        fr_buffer_putc(&reader->json, '}');
        return true;
    }
    return false;
}

bool fr_read_arguments(fr_argument_reader *reader, fr_cursor *cursor)
{
    if (reader->format->syntax == FR_ARGUMENTS_TAGGED) return read_tagged(reader, cursor);
    if (reader->depth == 0) {
        const fr_outcome opened = fr_pattern_take(cursor, GAP "{", NULL);
        if (opened != FR_HIT && cursor->ran_out) return false;
        fr_buffer_puts(&reader->json, opened == FR_HIT ? "{" : "{}");
        reader->depth = opened == FR_HIT;
    }
    return reader->format->syntax == FR_ARGUMENTS_JSON ? read_json(reader, cursor)
                                                       : read_bare(reader, cursor);
}

void fr_argument_reader_free(fr_argument_reader *reader)
{
    fr_buffer_free(&reader->json);
    fr_buffer_free(&reader->value);
}
