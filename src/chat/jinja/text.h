/* text.h - strings that remember which of their bytes came from the request.
 *
 * Offsets count bytes. A string is built by starting from any other and adding to it. */
#pragma once

#include "base/utf8.h"
#include "chat/jinja/value.h"

#define JINJA_NOT_FOUND SIZE_MAX

jinja_value fr_jinja_request_text(const char *data, size_t size);

/* The same bytes, all with one mark. */
jinja_value fr_jinja_marked(jinja_vm *vm, jinja_value text, jinja_mark mark);

static inline jinja_mark fr_jinja_mark_at(jinja_value text, size_t offset)
{
    const jinja_text_store *store = text.text_store;
    if (!store) return JINJA_OWN;
    return store->marks ? store->marks[text.data - store->bytes + offset] : store->mark;
}

void fr_jinja_put(jinja_vm *vm, jinja_value *out, jinja_value text);
void fr_jinja_puts(jinja_vm *vm, jinja_value *out, const char *text);
void fr_jinja_put_bytes(jinja_vm *vm, jinja_value *out, const char *data, size_t size,
                        jinja_mark mark);
void fr_jinja_put_char(jinja_vm *vm, jinja_value *out, uint32_t code_point, jinja_mark mark);
void fr_jinja_put_repeated(jinja_vm *vm, jinja_value *out, jinja_value text, int64_t times);

/* For short ASCII pieces, up to 63 bytes. */
void fr_jinja_printf(jinja_vm *vm, jinja_value *out, jinja_mark mark, const char *format, ...)
    FR_PRINTF(4, 5);

static inline jinja_value fr_jinja_substring(jinja_value text, size_t from, size_t to)
{
    text.data += from;
    text.size = to - from;
    return text;
}

/* Reads the character at `*offset` and steps over it. */
static inline uint32_t fr_jinja_next_char(jinja_value text, size_t *offset)
{
    uint32_t c = (uint8_t)text.data[*offset];
    const size_t length =
        c < 0x80 ? 1 : fr_utf8_decode(text.data + *offset, text.size - *offset, &c);
    *offset += length ? length : 1;
    return c;
}

/* Steps back over the character before `*offset` and reads it. */
static inline uint32_t fr_jinja_previous_char(jinja_value text, size_t *offset)
{
    do --*offset;
    while (*offset > 0 && (text.data[*offset] & 0xC0) == 0x80);
    size_t start = *offset;
    return fr_jinja_next_char(text, &start);
}

static inline bool fr_jinja_has_at(jinja_value text, size_t offset, jinja_value part)
{
    return offset <= text.size && part.size <= text.size - offset &&
           memcmp(text.data + offset, part.data, part.size) == 0;
}

static inline bool fr_jinja_is_one_of(uint32_t c, const char *ascii)
{
    return c && c < 0x80 && strchr(ascii, (int)c);
}
static inline bool fr_jinja_is_digit(uint32_t c)
{
    return c >= '0' && c <= '9';
}

/* Takes the first character of the text if it is one of `choices`; otherwise gives 0. */
static inline char fr_jinja_take(jinja_value *text, const char *choices)
{
    if (text->size == 0 || !fr_jinja_is_one_of((uint8_t)text->data[0], choices)) return 0;
    *text = fr_jinja_substring(*text, 1, text->size);
    return text->data[-1];
}

size_t fr_jinja_char_count(jinja_vm *vm, jinja_value text);

/* Where character `index` starts, counting from the end if negative, and clamped to the text. */
size_t fr_jinja_char_offset(jinja_vm *vm, jinja_value text, int64_t index);

size_t fr_jinja_find(jinja_vm *vm, jinja_value text, jinja_value part, size_t from);
size_t fr_jinja_find_last(jinja_vm *vm, jinja_value text, jinja_value part);

typedef enum jinja_side { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 } jinja_side;

/* Strips whitespace unless `chars` is given. */
jinja_value fr_jinja_strip(jinja_vm *vm, jinja_value text, jinja_value chars, jinja_side side);
jinja_value fr_jinja_pad(jinja_vm *vm, jinja_value text, jinja_value fill, int64_t before,
                         int64_t after);
jinja_value fr_jinja_split_words(jinja_vm *vm, jinja_value text, int64_t most, jinja_side from);
jinja_value fr_jinja_split_lines(jinja_vm *vm, jinja_value text, bool keep_ends);
jinja_value fr_jinja_join(jinja_vm *vm, jinja_value separator, jinja_value list);
jinja_value fr_jinja_replace(jinja_vm *vm, jinja_value text, jinja_value old,
                             jinja_value replacement, int64_t most);

/* Markup for the value, escaped for HTML unless it is Markup already. */
jinja_value fr_jinja_escape(jinja_vm *vm, jinja_value value);

/* ---- unicode.c: characters as Python classifies them ---- */

bool fr_jinja_is_space(uint32_t c);
bool fr_jinja_is_letter(uint32_t c);
bool fr_jinja_is_alphanumeric(uint32_t c);
bool fr_jinja_is_word(uint32_t c);
bool fr_jinja_is_decimal(uint32_t c);
bool fr_jinja_is_numeric(uint32_t c);
bool fr_jinja_is_printable(uint32_t c);

typedef enum jinja_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_TITLE,
    CASE_CAPITALIZE,
    CASE_SWAP,
    CASE_FOLD
} jinja_case;

jinja_value fr_jinja_change_case(jinja_vm *vm, jinja_value text, jinja_case wanted);

/* islower, isupper or istitle. */
bool fr_jinja_has_case(jinja_vm *vm, jinja_value text, jinja_case wanted);
