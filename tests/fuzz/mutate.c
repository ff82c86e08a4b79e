#include "mutate.h"

#include <ctype.h>
#include <string.h>

#include "support/random.h"

#define ANY(array, random) ((array)[random_below(random, FR_COUNT_OF(array))])

static const char *const NUMBERS[] = {
    "0", "1", "2", "-1", "255", "0.5", "2147483648", "9223372036854775807", "1e308", "null", "[]",
};
static const char *const VALUES[] = {
    "true",        "false",       "{}",    "[{}]", "[[]]",   "[null]", "\"\"",
    "\"\\u0000\"", "[0,1]",       "3",     "8",    "64",     "1024",   "65536",
    "2147483647",  "-2147483648", "1e-40", "3e38", "-1e999",
};
static const uint32_t WORDS[] = {0, 1, 2, 64, 300, INT32_MAX, 1U << 31, UINT32_MAX};

static void replace(fr_buffer *text, size_t at, size_t removed, const void *bytes, size_t size)
{
    const size_t end = FR_MIN(at + removed, text->size);
    fr_buffer result = {0};
    fr_buffer_append(&result, text->data, at);
    fr_buffer_append(&result, bytes, size);
    fr_buffer_append(&result, text->data + end, text->size - end);
    REQUIRE(!result.failed);
    fr_buffer_free(text);
    *text = result;
}

/* Replaces the next number, which mostly leaves the syntax whole. */
static void change_number(fr_buffer *text, size_t at, uint64_t *random)
{
    while (at < text->size && !isdigit((uint8_t)text->data[at])) at++;
    if (at == text->size) return;
    const char *number = ANY(NUMBERS, random);
    replace(text, at, strspn(text->data + at, "0123456789."), number, strlen(number));
}

/* Places in a text: a member's key, its value, and the end of that. */
typedef struct member {
    size_t key, value, end;
} member;

static size_t value_end(fuzz_input text, size_t at)
{
    bool quoted = false;
    for (size_t depth = 0; at < text.size; at++) {
        const char c = text.data[at];
        quoted ^= c == '"';
        at += quoted && c == '\\';
        if (quoted) continue;
        const bool closes = c == '}' || c == ']';
        if (depth == 0 && (closes || c == ',')) break;
        depth = depth + (c == '{' || c == '[') - closes;
    }
    return FR_MIN(at, text.size);
}

static bool any_member(fuzz_input text, uint64_t *random, member *found)
{
    size_t count = 0, opening = 0;
    for (size_t at = 0; at + 1 < text.size; at++) {
        if (text.data[at] != '"') continue;
        if (text.data[at + 1] == ':' && random_below(random, ++count) == 0)
            *found = (member){opening, at + 2, 0};
        opening = at;
    }
    if (count) found->end = value_end(text, found->value);
    return count > 0;
}

bool fuzz_mutate_member(fr_buffer *text, fuzz_input other, uint64_t *random)
{
    member own = {0}, lent = {0};
    if (!any_member((fuzz_input){text->data, text->size}, random, &own) ||
        !any_member(other, random, &lent))
        return false;
    const size_t way = random_below(random, 4);
    if (way == 0) {
        replace(text, own.key, 0, ",", 1);
        replace(text, own.key, 0, other.data + lent.key, lent.end - lent.key);
    } else if (way == 1) {
        replace(text, own.value, own.end - own.value, other.data + lent.value,
                lent.end - lent.value);
    } else {
        const char *odd = way == 2 ? ANY(NUMBERS, random) : ANY(VALUES, random);
        replace(text, own.value, own.end - own.value, odd, strlen(odd));
    }
    return true;
}

static void change(fr_buffer *text, const fuzz_corpus *corpus, uint64_t *random)
{
    const size_t at = random_below(random, text->size);
    const size_t size = 1 + random_below(random, 12);
    const fr_text *other = &corpus->inputs[random_below(random, corpus->count)];
    const size_t from = random_below(random, other->size + 1);
    const size_t lent = FR_MIN(size, other->size - from);
    if (random_below(random, 2) &&
        fuzz_mutate_member(text, (fuzz_input){other->data, other->size}, random))
        return;
    switch (random_below(random, 8)) {
    case 0: text->data[at] = (char)(text->data[at] ^ 1 << size % 8); break;
    case 1: replace(text, at & ~(size_t)3, 4, &ANY(WORDS, random), 4); break;
    case 2: replace(text, at, size, "", 0); break;
    case 3: replace(text, at, 0, other->data + from, lent); break;
    case 4: replace(text, at, lent, other->data + from, lent); break;
    case 5: replace(text, at, text->size, other->data + from, other->size - from); break;
    default: change_number(text, at, random);
    }
}

fr_buffer fuzz_mutate(const fuzz_corpus *corpus, uint64_t *random)
{
    const fr_text *original = &corpus->inputs[random_below(random, corpus->count)];
    fr_buffer text = {0};
    fr_buffer_append(&text, original->data, original->size);
    while (text.size) {
        change(&text, corpus, random);
        if (random_below(random, 3)) break;
    }
    return text;
}
