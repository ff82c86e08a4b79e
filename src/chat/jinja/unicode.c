#include "chat/jinja/text.h"

#include <utf8proc.h>

enum { DOTTED_CAPITAL_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3A3, FINAL_SIGMA = 0x3C2 };

static bool in_categories(uint32_t c, utf8proc_category_t first, utf8proc_category_t last)
{
    const utf8proc_category_t category = utf8proc_category((int32_t)c);
    return category >= first && category <= last;
}

bool fr_jinja_is_space(uint32_t c)
{
    if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
    return c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool fr_jinja_is_letter(uint32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}
bool fr_jinja_is_decimal(uint32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}
bool fr_jinja_is_numeric(uint32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}
bool fr_jinja_is_alphanumeric(uint32_t c)
{
    return fr_jinja_is_letter(c) || fr_jinja_is_numeric(c);
}
bool fr_jinja_is_word(uint32_t c)
{
    return c == '_' || fr_jinja_is_alphanumeric(c);
}

bool fr_jinja_is_printable(uint32_t c)
{
    if (c < 0x80) return c >= ' ' && c < 0x7F;
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

static bool is_lower(uint32_t c)
{
    return utf8proc_islower((int32_t)c);
}
static bool is_upper(uint32_t c)
{
    return utf8proc_isupper((int32_t)c);
}

static bool is_cased(uint32_t c)
{
    return is_lower(c) || is_upper(c) ||
           in_categories(c, UTF8PROC_CATEGORY_LT, UTF8PROC_CATEGORY_LT);
}

static bool is_case_ignorable(uint32_t c)
{
    return fr_jinja_is_one_of(c, "'.:^`") || c == 0x2019 ||
           in_categories(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN);
}

/* Whether the character from `start` to `end` has a cased one before it and none after. */
static bool ends_word(jinja_value text, size_t start, size_t end)
{
    uint32_t before = '.', after = '.';
    while (start > 0 && is_case_ignorable(before)) before = fr_jinja_previous_char(text, &start);
    while (end < text.size && is_case_ignorable(after)) after = fr_jinja_next_char(text, &end);
    return is_cased(before) && !is_cased(after);
}

/* Maps one character to as many as three, and returns how many. */
static size_t map_case(uint32_t c, jinja_case wanted, int32_t mapped[4])
{
    if (wanted == CASE_LOWER) {
        mapped[0] = utf8proc_tolower((int32_t)c);
        mapped[1] = DOT_ABOVE;
        return c == DOTTED_CAPITAL_I ? 2 : 1;
    }
    /* The letters whose capital is several letters, such as ß, are those that fold to several. */
    const utf8proc_ssize_t count =
        utf8proc_decompose_char((int32_t)c, mapped, 4, UTF8PROC_CASEFOLD, NULL);
    if (wanted == CASE_FOLD && count > 0) return (size_t)count;
    if (count > 1 && !is_upper(c)) {
        for (int i = 0; i < (wanted == CASE_UPPER ? count : 1); i++)
            mapped[i] = utf8proc_toupper(mapped[i]);
        return (size_t)count;
    }
    mapped[0] = wanted == CASE_UPPER ? utf8proc_toupper((int32_t)c) : utf8proc_totitle((int32_t)c);
    return 1;
}

/* Whether the text is ASCII that lowering leaves alone, as roles and types mostly are. */
static bool is_lower_ascii(jinja_value text)
{
    for (size_t i = 0; i < text.size; i++)
        if ((text.data[i] & 0x80) || (text.data[i] >= 'A' && text.data[i] <= 'Z')) return false;
    return true;
}

jinja_value fr_jinja_change_case(jinja_vm *vm, jinja_value text, jinja_case wanted)
{
    fr_jinja_spend_bytes(vm, text.size);
    if (wanted == CASE_LOWER && is_lower_ascii(text)) return text;
    jinja_value out = fr_jinja_substring(text, 0, 0);
    bool in_word = false;
    for (size_t next = 0; next < text.size;) {
        const size_t at = next;
        const uint32_t c = fr_jinja_next_char(text, &next);
        jinja_case here = wanted;
        if (wanted == CASE_TITLE) here = in_word ? CASE_LOWER : CASE_TITLE;
        if (wanted == CASE_CAPITALIZE) here = at > 0 ? CASE_LOWER : CASE_TITLE;
        if (wanted == CASE_SWAP) here = is_upper(c) ? CASE_LOWER : CASE_UPPER;
        in_word = is_cased(c);

        int32_t mapped[4];
        const size_t count = map_case(c, here, mapped);
        if (here == CASE_LOWER && c == CAPITAL_SIGMA && ends_word(text, at, next))
            mapped[0] = FINAL_SIGMA;
        for (size_t i = 0; i < count; i++)
            fr_jinja_put_char(vm, &out, (uint32_t)mapped[i], fr_jinja_mark_at(text, at));
    }
    return out;
}

bool fr_jinja_has_case(jinja_vm *vm, jinja_value text, jinja_case wanted)
{
    bool any = false, in_word = false;
    fr_jinja_spend(vm, text.size);
    for (size_t next = 0; next < text.size;) {
        const uint32_t c = fr_jinja_next_char(text, &next);
        const bool fits = wanted == CASE_LOWER   ? is_lower(c)
                          : wanted == CASE_UPPER ? is_upper(c)
                                                 : is_lower(c) == in_word;
        in_word = is_cased(c);
        if (in_word && !fits) return false;
        any |= in_word;
    }
    return any;
}
