#include "grammar/json_spellings.h"

#include <string.h>

#include "base/json.h"
#include "base/utf8.h"

static fr_expr either_byte(fr_exprs *exprs, uint8_t one, uint8_t other)
{
    fr_byte_set set = {0};
    fr_bytes_add(&set, one, one);
    fr_bytes_add(&set, other, other);
    return fr_make_byte(exprs, &set);
}

static fr_expr text_then(fr_exprs *exprs, const char *text, size_t size, fr_expr tail)
{
    while (size-- > 0)
        tail = fr_make_concat(exprs, either_byte(exprs, text[size], text[size]), tail);
    return tail;
}

static fr_expr literal(fr_exprs *exprs, const char *text)
{
    return text_then(exprs, text, strlen(text), FR_EXPR_EMPTY);
}

static fr_expr either(fr_exprs *exprs, fr_expr one, fr_expr other)
{
    const size_t base = exprs->stack.count;
    fr_push_member(exprs, one);
    fr_push_member(exprs, other);
    return fr_make_or(exprs, base);
}

fr_expr fr_make_difference(fr_exprs *exprs, fr_expr expr, fr_expr unwanted)
{
    const fr_expr wanted = fr_make_not(exprs, unwanted);
    const size_t base = exprs->stack.count;
    fr_push_member(exprs, expr);
    fr_push_member(exprs, wanted);
    return fr_make_and(exprs, base);
}

/* ---- Spellings ---- */

size_t fr_python_piece_as_json(const char *text, size_t size, char quote, fr_buffer *json)
{
    if (*text != '\\') {
        if (*text == '"') fr_buffer_putc(json, '\\');
        if ((uint8_t)*text >= ' ')
            fr_buffer_putc(json, *text);
        else if (*text == '\n')
            fr_buffer_puts(json, "\\n");
        else
            fr_buffer_printf(json, "\\u%04x", (unsigned)*text);
        return 1;
    }
    if (size < 2) return 0;
    if (text[1] == 'x' || text[1] == '\'') {
        fr_buffer_puts(json, text[1] == 'x' ? "\\u00" : "'");
        return 2;
    }
    /* Python keeps the backslash of an escape that it does not know. */
    const bool known =
        text[1] && (strchr("\"\\bfnrtu", text[1]) || (text[1] == '/' && quote == '"'));
    fr_buffer_append(json, known ? text : "\\\\", 2);
    return known ? 2 : 1;
}

static fr_expr digits_then(fr_exprs *exprs, uint32_t number, int digits, fr_expr tail)
{
    for (int i = 0; i < digits; i++, number /= 16) {
        const fr_expr digit =
            either_byte(exprs, "0123456789abcdef"[number % 16], "0123456789ABCDEF"[number % 16]);
        tail = fr_make_concat(exprs, digit, tail);
    }
    return tail;
}

static fr_expr code_unit_then(fr_exprs *exprs, uint32_t unit, fr_expr tail)
{
    return text_then(exprs, "\\u", 2, digits_then(exprs, unit, 4, tail));
}

static fr_expr character_spellings(fr_exprs *exprs, uint32_t c, const char *utf8, size_t size,
                                   char quote)
{
    const bool python = quote == '\'';
    const char *const meanings = python ? "\"\\'\b\f\n\r\t" : "\"\\/\b\f\n\r\t";
    const char *const letters = python ? "\"\\'bfnrt" : "\"\\/bfnrt";
    fr_expr ways = code_unit_then(exprs, c < 0x10000 ? c : 0xDC00 + c % 1024, FR_EXPR_EMPTY);
    if (c >= 0x10000) ways = code_unit_then(exprs, 0xD800 + (c - 0x10000) / 1024, ways);
    if (python && c <= 0xFF)
        ways = either(exprs, ways,
                      text_then(exprs, "\\x", 2, digits_then(exprs, c, 2, FR_EXPR_EMPTY)));
    if (c != (uint32_t)quote && c != '\\')
        ways = either(exprs, ways, text_then(exprs, utf8, size, FR_EXPR_EMPTY));
    const char *meaning = c && c < 0x80 ? strchr(meanings, (int)c) : NULL;
    if (!meaning) return ways;
    return either(exprs, ways, literal(exprs, (char[]){'\\', letters[meaning - meanings], 0}));
}

static fr_expr string_spellings(fr_exprs *exprs, fr_hash_table *known, const fr_json *string,
                                char quote)
{
    const char *const text = string->text;
    fr_expr tail = text_then(exprs, &quote, 1, FR_EXPR_EMPTY);
    for (size_t end = string->count, at = end; at-- > 0;) {
        uint32_t c = 0;
        if (!fr_utf8_decode(text + at, end - at, &c)) continue;
        const uint32_t key = 2 * c + (quote == '\'');
        fr_expr ways = fr_memo_get(known, key);
        if (ways == FR_NONE) {
            ways = character_spellings(exprs, c, text + at, end - at, quote);
            fr_memo_put(&exprs->meter, known, key, ways);
        }
        tail = fr_make_concat(exprs, ways, tail);
        end = at;
    }
    return text_then(exprs, &quote, 1, tail);
}

static fr_status parse_scalar(fr_arena *arena, const char *text, size_t size, const fr_json **value)
{
    if (size < 2 || text[0] != '\'' || text[size - 1] != '\'')
        return fr_json_parse(arena, text, size, value, NULL);
    fr_buffer json = {0};
    fr_buffer_putc(&json, '"');
    for (size_t at = 1, taken = 1; taken && at < size - 1; at += taken)
        taken = fr_python_piece_as_json(text + at, size - 1 - at, '\'', &json);
    fr_buffer_putc(&json, '"');
    const char *kept = json.failed ? NULL : fr_arena_text(arena, json.data, json.size);
    const size_t kept_size = json.size;
    fr_buffer_free(&json);
    return kept ? fr_json_parse(arena, kept, kept_size, value, NULL) : FR_ERR_MEMORY;
}

static fr_expr number_spellings(fr_exprs *exprs, const char *text, size_t size)
{
    const size_t whole = strcspn(text, ".");
    while (size > whole && (text[size - 1] == '0' || text[size - 1] == '.')) size--;
    fr_expr tail = fr_make_repeat(exprs, literal(exprs, "0"), 0, FR_UNBOUNDED);
    if (size == whole) tail = either(exprs, FR_EXPR_EMPTY, text_then(exprs, ".", 1, tail));
    if (strspn(text, "-0") < size) return text_then(exprs, text, size, tail);
    return either(exprs, text_then(exprs, "0", 1, tail), text_then(exprs, "-0", 2, tail));
}

bool fr_may_be_single_quoted(const fr_exprs *exprs, fr_expr expr)
{
    return fr_bytes_have(&fr_first_bytes_of(exprs, expr)->first, '\'');
}

fr_expr fr_json_spellings(fr_exprs *exprs, fr_hash_table *known, const char *text, size_t size,
                          bool single_quotes)
{
    static const char *const words[][2] = {{"null", "None"}, {"true", "True"}, {"false", "False"}};
    for (size_t i = 0; i < 2 * FR_COUNT_OF(words); i++) {
        const char *const *pair = words[i / 2];
        if (strlen(pair[i % 2]) == size && memcmp(pair[i % 2], text, size) == 0)
            return either(exprs, literal(exprs, pair[0]), literal(exprs, pair[1]));
    }
    fr_arena arena = {0};
    const fr_json *value = NULL;
    const fr_status status = parse_scalar(&arena, text, size, &value);
    if (status == FR_ERR_MEMORY) fr_meter_no_memory(&exprs->meter);
    fr_expr alike;
    if (status == FR_OK && value->kind == FR_JSON_STRING) {
        alike = string_spellings(exprs, known, value, '"');
        if (single_quotes)
            alike = either(exprs, alike, string_spellings(exprs, known, value, '\''));
    } else if (status == FR_OK && value->kind == FR_JSON_NUMBER) {
        alike = number_spellings(exprs, value->text, value->count);
    } else {
        alike = text_then(exprs, text, size, FR_EXPR_EMPTY);
    }
    fr_arena_free(&arena);
    return alike;
}

/* ---- Counting ---- */

/* Some text that `expr` matches, if there is one. Each step goes to the derivative that seems
 * nearest to a match, and none is seen twice. */
static bool find_text(fr_exprs *exprs, fr_expr expr, fr_buffer *text)
{
    fr_meter *meter = &exprs->meter;
    fr_interner seen = {0};
    fr_ids steps = {0}; /* by number in `seen`: the one before it, and the byte between them */
    fr_id_heap frontier = {0};
    uint32_t at = fr_intern(meter, &seen, &expr, 1);
    fr_ids_append(meter, &steps, (const uint32_t[]){FR_NONE, 0}, 2);
    while (meter->status == FR_OK && !exprs->info[expr].nullable) {
        const fr_byte_set edges = fr_first_bytes_of(exprs, expr)->edges;
        for (unsigned byte = 0; byte < 256; byte = fr_bytes_after(&edges, byte)) {
            const fr_expr next = fr_derive(exprs, expr, (uint8_t)byte);
            if (next == FR_EXPR_NOTHING || !fr_expr_is_live(exprs, next)) continue;
            const uint32_t number = fr_intern(meter, &seen, &next, 1);
            if (number != steps.count / 2) continue;
            fr_ids_append(meter, &steps, (const uint32_t[]){at, byte}, 2);
            fr_id_heap_push(meter, &frontier, exprs->info[next].shortest, number);
        }
        if (frontier.count == 0) break;
        at = fr_id_heap_pop(&frontier);
        expr = *fr_interned(&seen, at);
    }
    const bool found = meter->status == FR_OK && exprs->info[expr].nullable;
    size_t size = 0;
    for (uint32_t i = at; found && i > 0; i = steps.at[2 * (size_t)i], size++)
        fr_buffer_putc(text, 0);
    for (uint32_t i = at; found && i > 0 && !text->failed; i = steps.at[2 * (size_t)i])
        text->data[--size] = (char)steps.at[2 * (size_t)i + 1];
    fr_interner_free(&seen);
    fr_ids_free(&steps);
    fr_free(frontier.keys);
    return text->failed ? fr_meter_no_memory(meter) : found;
}

uint32_t fr_count_json_values(fr_exprs *exprs, fr_expr expr, uint32_t most)
{
    fr_hash_table known = {0};
    fr_buffer text = {0};
    fr_expr used = FR_EXPR_NOTHING;
    const bool single_quotes = fr_may_be_single_quoted(exprs, expr);
    uint32_t count = 0;
    for (; count < most && find_text(exprs, fr_make_difference(exprs, expr, used), &text);
         count++) {
        used = either(
            exprs, used,
            fr_json_spellings(exprs, &known, fr_buffer_text(&text), text.size, single_quotes));
        fr_buffer_truncate(&text, 0);
    }
    fr_hash_free(&known);
    fr_buffer_free(&text);
    return count;
}
