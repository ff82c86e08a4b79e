/* string_methods.c - the methods of Python's str. Those of Markup give Markup. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/text.h"

/* Added to a jinja_side: a search that fails when it finds nothing. */
enum { MUST_FIND = 4 };

static jinja_value string_argument(jinja_vm *vm, const jinja_call *call, size_t index)
{
    return fr_jinja_need_string(vm, call->arg[index], NULL);
}

/* A string about to be put into `host`, which escapes it if it is Markup. */
static jinja_value guest(jinja_vm *vm, jinja_value host, jinja_value text)
{
    return host.flavor == FLAVOR_MARKUP ? fr_jinja_escape(vm, text)
                                        : fr_jinja_need_string(vm, text, NULL);
}

static jinja_value separator_argument(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value separator = string_argument(vm, call, 0);
    if (separator.size == 0) fr_jinja_fail(vm, "the separator is empty");
    return separator;
}

/* The part of the string that a search's start and end select. Absent if they cross. */
static jinja_value searched_part(jinja_vm *vm, const jinja_call *call)
{
    const int64_t start = fr_jinja_need_int(vm, call->arg[1], 0);
    const size_t from = fr_jinja_char_offset(vm, call->self, start);
    const size_t to =
        fr_jinja_char_offset(vm, call->self, fr_jinja_need_int(vm, call->arg[2], INT64_MAX));
    if (from > to ||
        (from == call->self.size && start > (int64_t)fr_jinja_char_count(vm, call->self)))
        return (jinja_value){0};
    return fr_jinja_substring(call->self, from, to);
}

static size_t find_from(jinja_vm *vm, jinja_value text, jinja_value part, int side)
{
    return side & SIDE_LEFT ? fr_jinja_find(vm, text, part, 0) : fr_jinja_find_last(vm, text, part);
}

static bool has_affix(jinja_vm *vm, jinja_value text, jinja_value affix, int side)
{
    fr_jinja_spend_bytes(vm, fr_jinja_need_string(vm, affix, NULL).size);
    return text.kind == KIND_STRING && affix.size <= text.size &&
           fr_jinja_has_at(text, side == SIDE_LEFT ? 0 : text.size - affix.size, affix);
}

static jinja_value str_strip(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_strip(vm, call->self, call->arg[0], (jinja_side)call->variant);
}
static jinja_value str_change_case(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_change_case(vm, call->self, (jinja_case)call->variant);
}
static jinja_value str_has_case(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_bool(fr_jinja_has_case(vm, call->self, (jinja_case)call->variant));
}
static jinja_value str_splitlines(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_split_lines(vm, call->self, fr_jinja_truth(call->arg[0]));
}
static jinja_value str_format(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_brace_format(vm, call->self, call->rest.positional, call->rest.named);
}

static jinja_value str_format_map(jinja_vm *vm, const jinja_call *call)
{
    if (call->arg[0].kind != KIND_DICT) fr_jinja_wrong_type(vm, call->arg[0], "a dict");
    return fr_jinja_brace_format(vm, call->self, fr_jinja_list(), call->arg[0].dict);
}

static jinja_value str_has_affix(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = searched_part(vm, call), wanted = call->arg[0];
    if (wanted.kind != KIND_TUPLE) return fr_jinja_bool(has_affix(vm, text, wanted, call->variant));
    fr_jinja_spend(vm, wanted.count);
    for (size_t i = 0; i < wanted.count; i++)
        if (has_affix(vm, text, wanted.items[i], call->variant)) return fr_jinja_bool(true);
    return fr_jinja_bool(false);
}

static jinja_value str_remove_affix(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = call->self, affix = call->arg[0];
    if (!has_affix(vm, text, affix, call->variant)) return text;
    return call->variant == SIDE_LEFT ? fr_jinja_substring(text, affix.size, text.size)
                                      : fr_jinja_substring(text, 0, text.size - affix.size);
}

static jinja_value str_find(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = searched_part(vm, call), part = string_argument(vm, call, 0);
    const size_t at =
        text.kind == KIND_STRING ? find_from(vm, text, part, call->variant) : JINJA_NOT_FOUND;
    if (at == JINJA_NOT_FOUND && (call->variant & MUST_FIND))
        fr_jinja_fail(vm, "substring not found");
    if (at == JINJA_NOT_FOUND) return fr_jinja_int(-1);
    return fr_jinja_int((int64_t)fr_jinja_char_count(
        vm, fr_jinja_substring(call->self, 0, (size_t)(text.data - call->self.data) + at)));
}

static jinja_value str_count(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = searched_part(vm, call), part = string_argument(vm, call, 0);
    if (text.kind != KIND_STRING) return fr_jinja_int(0);
    if (part.size == 0) return fr_jinja_int((int64_t)fr_jinja_char_count(vm, text) + 1);
    int64_t count = 0;
    for (size_t at = 0; (at = fr_jinja_find(vm, text, part, at)) != JINJA_NOT_FOUND;
         at += part.size)
        count++;
    fr_jinja_spend(vm, (uint64_t)count);
    return fr_jinja_int(count);
}

/* The pieces in the order in which they are cut off. */
static jinja_value split_at(jinja_vm *vm, jinja_value text, jinja_value separator, int64_t most,
                            int side)
{
    jinja_value pieces = fr_jinja_list();
    while ((int64_t)pieces.count != most) {
        const size_t at = find_from(vm, text, separator, side);
        if (at == JINJA_NOT_FOUND) break;
        const jinja_value head = fr_jinja_substring(text, 0, at),
                          tail = fr_jinja_substring(text, at + separator.size, text.size);
        fr_jinja_push(vm, &pieces, side == SIDE_LEFT ? head : tail);
        text = side == SIDE_LEFT ? tail : head;
    }
    fr_jinja_push(vm, &pieces, text);
    return pieces;
}

static jinja_value str_split(jinja_vm *vm, const jinja_call *call)
{
    const int64_t most = fr_jinja_need_int(vm, call->arg[1], -1);
    const jinja_value pieces =
        fr_jinja_given(call->arg[0])
            ? split_at(vm, call->self, separator_argument(vm, call), most, call->variant)
            : fr_jinja_split_words(vm, call->self, most, (jinja_side)call->variant);
    return call->variant == SIDE_LEFT
               ? pieces
               : fr_jinja_slice(vm, pieces, fr_jinja_none(), fr_jinja_none(), fr_jinja_int(-1));
}

static jinja_value str_partition(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = call->self, separator = separator_argument(vm, call);
    size_t from = find_from(vm, text, separator, call->variant), to = from + separator.size;
    if (from == JINJA_NOT_FOUND) from = to = call->variant == SIDE_LEFT ? text.size : 0;
    jinja_value parts =
        fr_jinja_pair(vm, fr_jinja_substring(text, 0, from), fr_jinja_substring(text, from, to));
    fr_jinja_push(vm, &parts, fr_jinja_substring(text, to, text.size));
    return parts;
}

static jinja_value str_replace(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_replace(vm, call->self, string_argument(vm, call, 0),
                            guest(vm, call->self, call->arg[1]),
                            fr_jinja_need_int(vm, call->arg[2], -1));
}

static jinja_value str_join(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->arg[0]);
    jinja_value out = fr_jinja_substring(call->self, 0, 0);
    fr_jinja_spend(vm, list.count);
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) fr_jinja_put(vm, &out, call->self);
        fr_jinja_put(vm, &out, guest(vm, call->self, list.items[i]));
    }
    return out;
}

static int64_t missing_width(jinja_vm *vm, const jinja_call *call)
{
    const int64_t width = fr_jinja_need_int(vm, call->arg[0], 0),
                  count = (int64_t)fr_jinja_char_count(vm, call->self);
    return width > count ? width - count : 0;
}

/* The variant is the side that gets the padding. */
static jinja_value str_justify(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value fill = fr_jinja_need_string(vm, call->arg[1], " ");
    if (fr_jinja_char_count(vm, fill) != 1)
        fr_jinja_fail(vm, "the fill must be exactly one character");
    const int64_t gap = missing_width(vm, call);
    int64_t before = call->variant == SIDE_LEFT ? gap : 0;
    if (call->variant == SIDE_BOTH)
        before = gap / 2 + (gap & fr_jinja_need_int(vm, call->arg[0], 0) & 1);
    return fr_jinja_pad(vm, call->self, fill, before, gap - before);
}

static jinja_value str_zfill(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = call->self;
    const size_t sign = text.size > 0 && fr_jinja_is_one_of((uint8_t)text.data[0], "+-");
    jinja_value out = fr_jinja_pad(vm, fr_jinja_substring(text, 0, sign), fr_jinja_string("0"), 0,
                                   missing_width(vm, call));
    fr_jinja_put(vm, &out, fr_jinja_substring(text, sign, text.size));
    return out;
}

static jinja_value str_expandtabs(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = call->self;
    const int64_t tab = fr_jinja_need_int(vm, call->arg[0], 8);
    jinja_value out = fr_jinja_substring(text, 0, 0);
    int64_t column = 0;
    fr_jinja_spend(vm, text.size);
    for (size_t next = 0; next < text.size;) {
        const size_t at = next;
        const uint32_t c = fr_jinja_next_char(text, &next);
        if (c != '\t')
            fr_jinja_put(vm, &out, fr_jinja_substring(text, at, next));
        else if (tab > 0)
            fr_jinja_put_repeated(vm, &out, fr_jinja_string(" "), tab - column % tab);
        column = fr_jinja_is_one_of(c, "\t\n\r") ? 0 : column + 1;
    }
    return out;
}

static bool is_ascii(uint32_t c)
{
    return c < 0x80;
}

enum {
    ALL_ASCII,
    ALL_PRINTABLE,
    ALL_SPACE,
    ALL_LETTERS,
    ALL_ALPHANUMERIC,
    ALL_DECIMAL,
    ALL_NUMERIC,
    ALL_WORD
};

static jinja_value str_is_all(jinja_vm *vm, const jinja_call *call)
{
    static bool (*const classes[])(uint32_t) = {is_ascii,
                                                fr_jinja_is_printable,
                                                fr_jinja_is_space,
                                                fr_jinja_is_letter,
                                                fr_jinja_is_alphanumeric,
                                                fr_jinja_is_decimal,
                                                fr_jinja_is_numeric,
                                                fr_jinja_is_word};
    const jinja_value text = call->self;
    if (text.size == 0) return fr_jinja_bool(call->variant <= ALL_PRINTABLE);
    if (call->variant == ALL_WORD && fr_jinja_is_numeric(fr_jinja_next_char(text, &(size_t){0})))
        return fr_jinja_bool(false);
    fr_jinja_spend(vm, text.size / 4);
    for (size_t next = 0; next < text.size;)
        if (!classes[call->variant](fr_jinja_next_char(text, &next))) return fr_jinja_bool(false);
    return fr_jinja_bool(true);
}

static jinja_value str_unsupported(jinja_vm *vm, const jinja_call *call)
{
    static const char *const names[] = {"encode", "maketrans", "translate"};
    fr_jinja_no_builtin(vm, "method", fr_jinja_string(names[call->variant]));
}

const jinja_builtin fr_jinja_string_methods[] = {
    {"split", "sep? maxsplit?", str_split, SIDE_LEFT},
    {"rsplit", "sep? maxsplit?", str_split, SIDE_RIGHT},
    {"splitlines", "keepends?", str_splitlines, 0},
    {"partition", "sep", str_partition, SIDE_LEFT},
    {"rpartition", "sep", str_partition, SIDE_RIGHT},
    {"strip", "chars?", str_strip, SIDE_BOTH},
    {"lstrip", "chars?", str_strip, SIDE_LEFT},
    {"rstrip", "chars?", str_strip, SIDE_RIGHT},
    {"startswith", "prefix start? end?", str_has_affix, SIDE_LEFT},
    {"endswith", "suffix start? end?", str_has_affix, SIDE_RIGHT},
    {"removeprefix", "prefix", str_remove_affix, SIDE_LEFT},
    {"removesuffix", "suffix", str_remove_affix, SIDE_RIGHT},
    {"find", "sub start? end?", str_find, SIDE_LEFT},
    {"rfind", "sub start? end?", str_find, SIDE_RIGHT},
    {"index", "sub start? end?", str_find, SIDE_LEFT | MUST_FIND},
    {"rindex", "sub start? end?", str_find, SIDE_RIGHT | MUST_FIND},
    {"count", "sub start? end?", str_count, 0},
    {"replace", "old new count?", str_replace, 0},
    {"join", "iterable", str_join, 0},
    {"format", "*", str_format, 0},
    {"format_map", "mapping", str_format_map, 0},
    {"lower", "", str_change_case, CASE_LOWER},
    {"upper", "", str_change_case, CASE_UPPER},
    {"title", "", str_change_case, CASE_TITLE},
    {"capitalize", "", str_change_case, CASE_CAPITALIZE},
    {"swapcase", "", str_change_case, CASE_SWAP},
    {"casefold", "", str_change_case, CASE_FOLD},
    {"ljust", "width fillchar?", str_justify, SIDE_RIGHT},
    {"rjust", "width fillchar?", str_justify, SIDE_LEFT},
    {"center", "width fillchar?", str_justify, SIDE_BOTH},
    {"zfill", "width", str_zfill, 0},
    {"expandtabs", "tabsize?", str_expandtabs, 0},
    {"islower", "", str_has_case, CASE_LOWER},
    {"isupper", "", str_has_case, CASE_UPPER},
    {"istitle", "", str_has_case, CASE_TITLE},
    {"isascii", "", str_is_all, ALL_ASCII},
    {"isprintable", "", str_is_all, ALL_PRINTABLE},
    {"isspace", "", str_is_all, ALL_SPACE},
    {"isalpha", "", str_is_all, ALL_LETTERS},
    {"isalnum", "", str_is_all, ALL_ALPHANUMERIC},
    {"isdecimal", "", str_is_all, ALL_DECIMAL},
    {"isdigit", "", str_is_all, ALL_DECIMAL},
    {"isnumeric", "", str_is_all, ALL_NUMERIC},
    {"isidentifier", "", str_is_all, ALL_WORD},
    {"encode", "*", str_unsupported, 0},
    {"maketrans", "*", str_unsupported, 1},
    {"translate", "*", str_unsupported, 2},
    {0},
};
