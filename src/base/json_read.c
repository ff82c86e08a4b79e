/* json_read.c - the parser. The children of every open array and object wait on one stack, and move
 * to the arena when their container closes and their number is known. */
#include "base/json.h"

#include <string.h>

#include "base/alloc.h"
#include "base/c_locale.h"
#include "base/file.h"
#include "base/hash_table.h"
#include "base/utf8.h"

enum {
    MAX_FILE_SIZE = 512 << 20,
    FEW_MEMBERS = 8,   /* up to here, an object's index of keys is on the stack */
    EXACT_DIGITS = 15, /* an integer this short is exact as a double */
};

typedef struct json_reader {
    const char *start;
    const char *at;
    const char *end;
    bool allow_non_finite;
    fr_arena *arena;
    fr_error *error;
    fr_json_member *stack;
    size_t stack_size;
    size_t stack_capacity;
    fr_buffer unescaped;
} json_reader;

static fr_status read_value(json_reader *reader, int depth, fr_json *value);

static void describe_place(const json_reader *reader)
{
    size_t line = 1;
    size_t column = 1;
    for (const char *c = reader->start; c < reader->at; c++) {
        line += *c == '\n';
        column = *c == '\n' ? 1 : column + ((*c & 0xC0) != 0x80);
    }
    fr_error_prefix(reader->error, "invalid JSON at line %zu, column %zu", line, column);
}

/* What editors, word processors and chats put into JSON that was meant to be plain. */
static const char *likely_slip(const json_reader *reader, uint32_t found)
{
    const char *before = reader->at;
    while (before > reader->start && strchr(" \t\r\n", before[-1])) before--;
    const bool after_comma = before > reader->start && before[-1] == ',';
    switch (found) {
    case '}':
    case ']': return after_comma ? " (JSON allows no comma after the last item)" : "";
    case '/':
    case '#': return " (JSON has no comments)";
    case '`': return " (remove the Markdown fence)";
    case '\'':
    case 0x201C:
    case 0x201D: return " (JSON takes straight double quotes)";
    case 0xA0: return " (a no-break space)";
    case 0xFEFF: return " (a byte-order mark)";
    default: return "";
    }
}

static fr_status fail_expected(const json_reader *reader, const char *expected)
{
    fr_error *error = reader->error;
    if (reader->at == reader->end) {
        return fr_fail(error, FR_ERR_MALFORMED, "expected %s, but the text ends", expected);
    }
    uint32_t c;
    const size_t length = fr_utf8_decode(reader->at, (size_t)(reader->end - reader->at), &c);
    if (!length || !c) {
        return fr_fail(error, FR_ERR_MALFORMED, "expected %s, found byte 0x%02x", expected,
                       (uint8_t)*reader->at);
    }
    return fr_fail(error, FR_ERR_MALFORMED, "expected %s, found '%.*s'%s", expected, (int)length,
                   reader->at, likely_slip(reader, c));
}

/* The next byte, or 0 at the end. */
static uint8_t peek(const json_reader *reader)
{
    return reader->at < reader->end ? (uint8_t)*reader->at : 0;
}

static bool accept_char(json_reader *reader, char c)
{
    const bool found = peek(reader) == c;
    reader->at += found;
    return found;
}

static bool accept_word(json_reader *reader, const char *word)
{
    const size_t size = strlen(word);
    if ((size_t)(reader->end - reader->at) < size || memcmp(reader->at, word, size) != 0) {
        return false;
    }
    reader->at += size;
    return true;
}

static bool accept_digits(json_reader *reader)
{
    const char *first = reader->at;
    while (peek(reader) >= '0' && peek(reader) <= '9') reader->at++;
    return reader->at > first;
}

static void skip_space(json_reader *reader)
{
    for (uint8_t c; (c = peek(reader)) == ' ' || c == '\n' || c == '\r' || c == '\t';) reader->at++;
}

/* ---- Numbers ---- */

static fr_status scan_number(json_reader *reader, bool *is_integer)
{
    const bool negative = accept_char(reader, '-');
    if (!accept_char(reader, '0') && !accept_digits(reader)) {
        const bool non_finite =
            reader->allow_non_finite &&
            (accept_word(reader, "Infinity") || (!negative && accept_word(reader, "NaN")));
        return non_finite ? FR_OK : fail_expected(reader, negative ? "a digit" : "a value");
    }
    const char *integer_end = reader->at;
    if (accept_char(reader, '.') && !accept_digits(reader)) return fail_expected(reader, "a digit");
    if (accept_char(reader, 'e') || accept_char(reader, 'E')) {
        if (!accept_char(reader, '+')) accept_char(reader, '-');
        if (!accept_digits(reader)) return fail_expected(reader, "a digit");
    }
    *is_integer = reader->at == integer_end;
    return FR_OK;
}

static fr_status read_number(json_reader *reader, fr_json *value)
{
    const char *first = reader->at;
    FR_TRY(scan_number(reader, &value->is_integer));
    value->kind = FR_JSON_NUMBER;
    value->count = (size_t)(reader->at - first);
    value->text = fr_arena_text(reader->arena, first, value->count);
    if (!value->text) return fr_fail_memory(reader->error);

    if (value->is_integer && *first != '-' && value->count <= EXACT_DIGITS) {
        for (const char *c = first; c < reader->at; c++) {
            value->number = value->number * 10 + (*c - '0');
        }
    } else {
        value->number = fr_c_strtod(value->text, NULL);
    }
    return FR_OK;
}

/* ---- Strings ---- */

static bool accept_code_unit(json_reader *reader, uint32_t *unit)
{
    *unit = 0;
    for (int i = 0; i < 4; i++, reader->at++) {
        const uint32_t digit = peek(reader) - (uint32_t)'0';
        const uint32_t letter = (peek(reader) | 0x20U) - 'a';
        if (digit >= 10 && letter >= 6) return false;
        *unit = *unit << 4 | (digit < 10 ? digit : letter + 10);
    }
    return true;
}

/* Half a surrogate pair, which JavaScript writes when it cuts a string, becomes U+FFFD. */
static fr_status read_unicode_escape(json_reader *reader)
{
    uint32_t c;
    if (!accept_code_unit(reader, &c)) return fail_expected(reader, "a hexadecimal digit");
    if (c >> 10 == 0xD800 >> 10) {
        const char *next = reader->at;
        uint32_t low;
        if (accept_word(reader, "\\u") && accept_code_unit(reader, &low) &&
            low >> 10 == 0xDC00 >> 10) {
            c = 0x10000 + ((c & 0x3FF) << 10 | (low & 0x3FF));
        } else {
            reader->at = next;
        }
    }
    fr_utf8_append(&reader->unescaped, c);
    return FR_OK;
}

static fr_status read_escape(json_reader *reader)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    if (accept_char(reader, 'u')) return read_unicode_escape(reader);
    const char *letter = memchr(letters, peek(reader), sizeof letters - 1);
    if (!letter) return fail_expected(reader, "an escape after the backslash");
    fr_buffer_putc(&reader->unescaped, meanings[letter - letters]);
    reader->at++;
    return FR_OK;
}

/* Stops at the next quote or backslash. */
static fr_status skip_plain_text(json_reader *reader)
{
    for (uint8_t c; (c = peek(reader)) != '"' && c != '\\';) {
        if (c < 0x20) return fail_expected(reader, "text or a closing quote");
        uint32_t code_point;
        const size_t left = (size_t)(reader->end - reader->at);
        const size_t length = c < 0x80 ? 1 : fr_utf8_decode(reader->at, left, &code_point);
        if (!length) return fail_expected(reader, "UTF-8");
        reader->at += length;
    }
    return FR_OK;
}

/* Starts after the opening quote. */
static fr_status read_string(json_reader *reader, const char **text, size_t *size)
{
    fr_buffer *unescaped = &reader->unescaped;
    fr_buffer_truncate(unescaped, 0);
    for (const char *start = reader->at;;) {
        const char *run = reader->at;
        FR_TRY(skip_plain_text(reader));
        if (run == start && *reader->at == '"') { /* no escapes: an image is copied only once */
            *size = (size_t)(reader->at++ - start);
            *text = fr_arena_text(reader->arena, start, *size);
            return *text ? FR_OK : fr_fail_memory(reader->error);
        }
        fr_buffer_append(unescaped, run, (size_t)(reader->at - run));
        if (*reader->at++ == '"') break;
        FR_TRY(read_escape(reader));
    }
    *size = unescaped->size;
    *text = unescaped->failed ? NULL : fr_arena_text(reader->arena, unescaped->data, *size);
    return *text ? FR_OK : fr_fail_memory(reader->error);
}

/* ---- Arrays and objects ---- */

static bool same_key(const fr_json_member *a, const fr_json_member *b)
{
    return a->key_size == b->key_size && memcmp(a->key, b->key, a->key_size) == 0;
}

/* Fills `members` from `found`, merging repeated keys. Returns their number; 0 is out of memory. */
static size_t merge_members(fr_json_member *members, const fr_json_member *found, size_t count)
{
    fr_hash_slot few_slots[FR_HASH_SLOTS(FEW_MEMBERS)] = {0};
    const bool few = count <= FEW_MEMBERS;
    fr_hash_table index =
        few ? (fr_hash_table){few_slots, FR_COUNT_OF(few_slots), 0} : (fr_hash_table){0};
    if (!few && !fr_hash_reserve(&index, count)) return 0;

    uint32_t kept = 0;
    for (const fr_json_member *member = found; member < found + count; member++) {
        const uint32_t hash = fr_hash_bytes(member->key, member->key_size);
        fr_hash_slot *slot = fr_hash_next(&index, hash, NULL);
        while (slot && !same_key(&members[slot->value], member))
            slot = fr_hash_next(&index, hash, slot);
        if (!slot) fr_hash_add(&index, hash, kept);
        members[slot ? slot->value : kept++] = *member;
    }
    if (!few) fr_hash_free(&index);
    return kept;
}

/* Moves the top `count` children of the stack into the container. */
static fr_status close_container(json_reader *reader, size_t count, fr_json *container)
{
    reader->stack_size -= count;
    if (container->kind == FR_JSON_ARRAY) {
        fr_json *items = fr_arena_alloc(reader->arena, count, sizeof *items);
        if (!items) return fr_fail_memory(reader->error);
        for (size_t i = 0; i < count; i++) items[i] = reader->stack[reader->stack_size + i].value;
        container->items = items;
        container->count = count;
        return FR_OK;
    }
    fr_json_member *members = fr_arena_alloc(reader->arena, count, sizeof *members);
    if (!members) return fr_fail_memory(reader->error);
    container->members = members;
    if (!count) return FR_OK;
    container->count = merge_members(members, reader->stack + reader->stack_size, count);
    return container->count ? FR_OK : fr_fail_memory(reader->error);
}

static fr_status push_child(json_reader *reader, int depth, bool has_key)
{
    fr_json_member child = {0};
    if (has_key) {
        skip_space(reader);
        if (!accept_char(reader, '"')) return fail_expected(reader, "a key in double quotes");
        FR_TRY(read_string(reader, &child.key, &child.key_size));
        skip_space(reader);
        if (!accept_char(reader, ':')) return fail_expected(reader, "':'");
    }
    FR_TRY(read_value(reader, depth, &child.value));
    if (!FR_RESERVE(reader->stack, reader->stack_capacity, reader->stack_size + 1)) {
        return fr_fail_memory(reader->error);
    }
    reader->stack[reader->stack_size++] = child;
    return FR_OK;
}

static fr_status read_container(json_reader *reader, int depth, fr_json *container)
{
    if (depth > FR_JSON_MAX_DEPTH) {
        return fr_fail(reader->error, FR_ERR_LIMIT, "nested more than %d levels deep",
                       FR_JSON_MAX_DEPTH);
    }
    const bool is_object = *reader->at++ == '{';
    const char closer = is_object ? '}' : ']';
    container->kind = is_object ? FR_JSON_OBJECT : FR_JSON_ARRAY;

    size_t count = 0;
    for (skip_space(reader); !accept_char(reader, closer); count++) {
        if (count && !accept_char(reader, ',')) {
            return fail_expected(reader, is_object ? "',' or '}'" : "',' or ']'");
        }
        FR_TRY(push_child(reader, depth, is_object));
        skip_space(reader);
    }
    return close_container(reader, count, container);
}

/* `value` starts zeroed, which is a null. `depth` counts the containers around it. */
static fr_status read_value(json_reader *reader, int depth, fr_json *value)
{
    skip_space(reader);
    switch (peek(reader)) {
    case '{':
    case '[': return read_container(reader, depth + 1, value);
    case '"':
        reader->at++;
        value->kind = FR_JSON_STRING;
        return read_string(reader, &value->text, &value->count);
    case 't':
    case 'f':
        value->kind = FR_JSON_BOOL;
        value->boolean = accept_word(reader, "true");
        return value->boolean || accept_word(reader, "false") ? FR_OK
                                                              : fail_expected(reader, "a value");
    case 'n': return accept_word(reader, "null") ? FR_OK : fail_expected(reader, "a value");
    default: return read_number(reader, value);
    }
}

static fr_status read_document(json_reader *reader, const char *text, size_t size,
                               const fr_json **root)
{
    reader->at = size ? text : "";
    reader->end = reader->at + size;
    accept_word(reader, "\xEF\xBB\xBF");
    reader->start = reader->at;

    fr_json *value = fr_arena_alloc(reader->arena, 1, sizeof *value);
    fr_status status = value ? read_value(reader, 0, value) : fr_fail_memory(reader->error);
    if (status == FR_OK) {
        skip_space(reader);
        if (reader->at < reader->end) status = fail_expected(reader, "nothing after the value");
    }
    if (status != FR_OK && status != FR_ERR_MEMORY) describe_place(reader);
    fr_free(reader->stack);
    fr_buffer_free(&reader->unescaped);
    *root = status == FR_OK ? value : NULL;
    return status;
}

fr_status fr_json_parse(fr_arena *arena, const char *text, size_t size, const fr_json **root,
                        fr_error *error)
{
    json_reader reader = {.arena = arena, .error = error};
    return read_document(&reader, text, size, root);
}

fr_status fr_json_parse_file(fr_arena *arena, const char *path, const fr_json **root,
                             fr_error *error)
{
    *root = NULL;
    fr_text text;
    FR_TRY(fr_read_text(path, MAX_FILE_SIZE, &text, error));
    json_reader reader = {.arena = arena, .error = error, .allow_non_finite = true};
    const fr_status status = read_document(&reader, text.data, text.size, root);
    if (status != FR_OK) fr_error_prefix(error, "%s", path ? path : FR_STANDARD_INPUT);
    fr_text_free(&text);
    return status;
}
