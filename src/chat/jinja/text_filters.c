/* text_filters.c - filters that make text. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/text.h"

static jinja_value plain_text(jinja_vm *vm, jinja_value value)
{
    return fr_jinja_as(KIND_STRING, fr_jinja_str(vm, value));
}

static jinja_value filter_trim(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_strip(vm, fr_jinja_str(vm, call->self), call->arg[0], SIDE_BOTH);
}
static jinja_value filter_change_case(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_change_case(vm, fr_jinja_str(vm, call->self), (jinja_case)call->variant);
}
static jinja_value filter_escape(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_escape(vm, call->self);
}
static jinja_value filter_forceescape(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_escape(vm, plain_text(vm, call->self));
}

static jinja_value filter_safe(jinja_vm *vm, const jinja_call *call)
{
    jinja_value text = fr_jinja_str(vm, call->self);
    text.flavor = FLAVOR_MARKUP;
    return text;
}

static jinja_value filter_replace(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_replace(vm, plain_text(vm, call->self), fr_jinja_str(vm, call->arg[0]),
                            fr_jinja_str(vm, call->arg[1]),
                            fr_jinja_need_int(vm, call->arg[2], -1));
}

static jinja_value filter_format(jinja_vm *vm, const jinja_call *call)
{
    const jinja_arguments *given = &call->rest;
    if (given->named && given->positional.count > 0)
        fr_jinja_fail(vm, "format takes positional or named arguments, but not both");
    return fr_jinja_percent_format(
        vm, fr_jinja_str(vm, call->self),
        given->named ? (jinja_value){.kind = KIND_DICT, .dict = given->named} : given->positional);
}

static jinja_value filter_center(jinja_vm *vm, const jinja_call *call)
{
    jinja_value width = fr_jinja_int(fr_jinja_need_int(vm, call->arg[0], 80));
    const jinja_value text = fr_jinja_str(vm, call->self);
    const jinja_arguments arguments = {
        .positional = {.kind = KIND_TUPLE, .items = &width, .count = 1}};
    return fr_jinja_call_builtin(vm, fr_jinja_find_method(text, fr_jinja_string("center")), text,
                                 &arguments);
}

/* Where the run of characters that `accepts` judges as it does the one at `start` ends. */
static size_t run_end(jinja_value text, size_t start, bool (*accepts)(uint32_t), bool *accepted)
{
    size_t end = start;
    *accepted = accepts(fr_jinja_next_char(text, &end));
    for (size_t next = end;
         end < text.size && accepts(fr_jinja_next_char(text, &next)) == *accepted;)
        end = next;
    return end;
}

static bool starts_new_word(uint32_t c)
{
    return fr_jinja_is_space(c) || fr_jinja_is_one_of(c, "-({[<");
}

static jinja_value filter_title(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = fr_jinja_str(vm, call->self);
    jinja_value out = fr_jinja_string("");
    bool gap;
    for (size_t at = 0, end; at < text.size; at = end) {
        size_t second = at;
        fr_jinja_next_char(text, &second);
        end = run_end(text, at, starts_new_word, &gap);
        fr_jinja_put(vm, &out,
                     fr_jinja_change_case(vm, fr_jinja_substring(text, at, second), CASE_UPPER));
        fr_jinja_put(vm, &out,
                     fr_jinja_change_case(vm, fr_jinja_substring(text, second, end), CASE_LOWER));
    }
    return out;
}

static jinja_value filter_wordcount(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = fr_jinja_str(vm, call->self);
    int64_t count = 0;
    bool word;
    fr_jinja_spend(vm, text.size / 4);
    for (size_t at = 0; at < text.size; count += word)
        at = run_end(text, at, fr_jinja_is_word, &word);
    return fr_jinja_int(count);
}

static jinja_value filter_indent(jinja_vm *vm, const jinja_call *call)
{
    jinja_value text = fr_jinja_need_string(vm, call->self, NULL), indent = call->arg[0];
    if (indent.kind != KIND_STRING)
        indent = fr_jinja_pad(vm, fr_jinja_string(""), fr_jinja_string(" "),
                              fr_jinja_need_int(vm, indent, 4), 0);
    jinja_value out = fr_jinja_substring(text, 0, 0);
    fr_jinja_puts(vm, &text, "\n");
    const jinja_value lines = fr_jinja_split_lines(vm, text, false);
    for (size_t i = 0; i < lines.count; i++) {
        if (i > 0) fr_jinja_puts(vm, &out, "\n");
        if (i == 0 ? fr_jinja_truth(call->arg[1])
                   : lines.items[i].size > 0 || fr_jinja_truth(call->arg[2]))
            fr_jinja_put(vm, &out, indent);
        fr_jinja_put(vm, &out, lines.items[i]);
    }
    return out;
}

static jinja_value filter_truncate(jinja_vm *vm, const jinja_call *call)
{
    const int64_t length = fr_jinja_need_int(vm, call->arg[0], 255),
                  leeway = fr_jinja_need_int(vm, call->arg[3], 5);
    const jinja_value end = fr_jinja_need_string(vm, call->arg[2], "...");
    const int64_t end_length = (int64_t)fr_jinja_char_count(vm, end);
    if (length < end_length || leeway < 0)
        fr_jinja_fail(vm,
                      "truncate's length must hold its ending, and its leeway cannot be negative");
    if ((int64_t)fr_jinja_length(vm, call->self) - length <= leeway) return call->self;
    jinja_value text = fr_jinja_need_string(vm, call->self, NULL);
    text.size = fr_jinja_char_offset(vm, text, length - end_length);
    const size_t space = fr_jinja_find_last(vm, text, fr_jinja_string(" "));
    if (!fr_jinja_truth(call->arg[1]) && space != JINJA_NOT_FOUND) text.size = space;
    return fr_jinja_operate(vm, OP_ADD, text, end);
}

static bool is_ascii_space(uint32_t c)
{
    return fr_jinja_is_one_of(c, " \t\n\r\f\v");
}

/* Whether text at `at` matches `shape`, where a is a letter and anything else is itself. */
static bool has_shape(jinja_value chars, int64_t at, const char *shape)
{
    for (; *shape; shape++, at++) {
        size_t start = 0;
        if (at < 0 || at >= (int64_t)chars.count) return false;
        const uint32_t c = fr_jinja_next_char(chars.items[at], &start);
        if (*shape == 'a' ? !fr_jinja_is_word(c) || fr_jinja_is_decimal(c) : c != (uint8_t)*shape)
            return false;
    }
    return true;
}

/* Cuts a line where Python's textwrap may break it: around spaces, and after hyphens in words. */
static jinja_value wrap_chunks(jinja_vm *vm, jinja_value line, bool at_hyphens)
{
    jinja_value chunks = fr_jinja_list();
    bool space;
    for (size_t at = 0, end; at < line.size; at = end) {
        end = run_end(line, at, is_ascii_space, &space);
        const jinja_value chars = at_hyphens && memchr(line.data + at, '-', end - at)
                                      ? fr_jinja_iterate(vm, fr_jinja_substring(line, at, end))
                                      : fr_jinja_list();
        for (int64_t i = 0; i < (int64_t)chars.count; i++) {
            const bool hyphen =
                (has_shape(chars, i - 3, "aa-") || has_shape(chars, i - 4, "a-a-")) &&
                (has_shape(chars, i, "aa") || has_shape(chars, i, "a-a"));
            if (!hyphen && !has_shape(chars, i - 1, "a--a") && !has_shape(chars, i - 3, "a--a"))
                continue;
            const size_t cut = (size_t)(chars.items[i].data - line.data);
            fr_jinja_push(vm, &chunks, fr_jinja_substring(line, at, cut));
            at = cut;
        }
        fr_jinja_push(vm, &chunks, fr_jinja_substring(line, at, end));
    }
    return chunks;
}

typedef struct wrapping {
    int64_t width;
    bool break_words;
    bool at_hyphens;
} wrapping;

static bool is_blank(jinja_vm *vm, jinja_value text)
{
    return fr_jinja_strip(vm, text, fr_jinja_none(), SIDE_LEFT).size == 0;
}

/* Takes as much of an overlong word as fits in `room`. */
static jinja_value break_word(jinja_vm *vm, jinja_value *word, int64_t room, const wrapping *rules)
{
    jinja_value head = fr_jinja_substring(*word, 0, fr_jinja_char_offset(vm, *word, room));
    const size_t hyphen =
        rules->at_hyphens ? fr_jinja_find_last(vm, head, fr_jinja_string("-")) : JINJA_NOT_FOUND;
    if (hyphen != JINJA_NOT_FOUND &&
        fr_jinja_strip(vm, fr_jinja_substring(head, 0, hyphen), fr_jinja_string("-"), SIDE_LEFT)
                .size > 0)
        head.size = hyphen + 1;
    *word = fr_jinja_substring(*word, head.size, word->size);
    return head;
}

static jinja_value wrap_line(jinja_vm *vm, jinja_value line, const wrapping *rules)
{
    const jinja_value chunks = wrap_chunks(vm, line, rules->at_hyphens);
    jinja_value rows = fr_jinja_list();
    for (size_t next = 0; next < chunks.count;) {
        if (rows.count > 0 && is_blank(vm, chunks.items[next])) next++;
        jinja_value row = fr_jinja_list();
        int64_t room = rules->width;
        for (; next < chunks.count &&
               fr_jinja_char_offset(vm, chunks.items[next], room) == chunks.items[next].size;
             next++) {
            room -= (int64_t)fr_jinja_char_count(vm, chunks.items[next]);
            fr_jinja_push(vm, &row, chunks.items[next]);
        }
        if (next < chunks.count &&
            fr_jinja_char_offset(vm, chunks.items[next], rules->width) < chunks.items[next].size) {
            if (rules->break_words)
                fr_jinja_push(vm, &row, break_word(vm, &chunks.items[next], room, rules));
            else if (row.count == 0)
                fr_jinja_push(vm, &row, chunks.items[next++]);
        }
        if (row.count > 0 && is_blank(vm, row.items[row.count - 1])) row.count--;
        if (row.count > 0) fr_jinja_push(vm, &rows, fr_jinja_join(vm, fr_jinja_string(""), row));
    }
    return rows;
}

static jinja_value filter_wordwrap(jinja_vm *vm, const jinja_call *call)
{
    const wrapping rules = {
        .width = fr_jinja_need_int(vm, call->arg[0], 79),
        .break_words = call->arg[1].kind == KIND_ABSENT || fr_jinja_truth(call->arg[1]),
        .at_hyphens = call->arg[3].kind == KIND_ABSENT || fr_jinja_truth(call->arg[3]),
    };
    if (rules.width < 1) fr_jinja_fail(vm, "wordwrap's width must be positive");
    const jinja_value separator = fr_jinja_need_string(vm, call->arg[2], "\n");
    const jinja_value lines =
        fr_jinja_split_lines(vm, fr_jinja_need_string(vm, call->self, NULL), false);
    for (size_t i = 0; i < lines.count; i++)
        lines.items[i] = fr_jinja_join(vm, separator, wrap_line(vm, lines.items[i], &rules));
    return fr_jinja_join(vm, separator, lines);
}

static jinja_value remove_between(jinja_vm *vm, jinja_value text, const char *open,
                                  const char *close)
{
    jinja_value out = fr_jinja_string("");
    for (;;) {
        const size_t start = fr_jinja_find(vm, text, fr_jinja_string(open), 0);
        const size_t end = start == JINJA_NOT_FOUND
                               ? start
                               : fr_jinja_find(vm, text, fr_jinja_string(close), start);
        if (end == JINJA_NOT_FOUND) break;
        fr_jinja_put(vm, &out, fr_jinja_substring(text, 0, start));
        text = fr_jinja_substring(text, end + strlen(close), text.size);
    }
    fr_jinja_put(vm, &out, text);
    return out;
}

/* The character that an entity such as "lt" or "#x3c" stands for, or 0. */
static uint32_t entity_value(jinja_vm *vm, jinja_value name)
{
    static const char *const names[] = {"amp", "lt", "gt", "quot", "apos", "nbsp"};
    for (size_t i = 0; i < FR_COUNT_OF(names); i++)
        if (fr_jinja_is(name, names[i])) return (uint8_t) "&<>\"'\xA0"[i];
    if (name.size < 2 || name.data[0] != '#') return 0;
    const bool hex = (name.data[1] | 0x20) == 'x';
    const jinja_value code =
        fr_jinja_parse_int(vm, fr_jinja_substring(name, 1 + hex, name.size), hex ? 16 : 10);
    return code.kind == KIND_INT ? (uint32_t)code.integer : 0;
}

static jinja_value filter_striptags(jinja_vm *vm, const jinja_call *call)
{
    enum { LONGEST_ENTITY = 10 };
    jinja_value text = remove_between(
        vm, remove_between(vm, fr_jinja_str(vm, call->self), "<!--", "-->"), "<", ">");
    text = fr_jinja_join(vm, fr_jinja_string(" "), fr_jinja_split_words(vm, text, -1, SIDE_LEFT));
    jinja_value out = fr_jinja_string("");
    for (size_t at = 0; at < text.size; at++) {
        const char *end = text.data[at] == '&'
                              ? memchr(text.data + at, ';', FR_MIN(text.size - at, LONGEST_ENTITY))
                              : NULL;
        const uint32_t c =
            end ? entity_value(vm, fr_jinja_substring(text, at + 1, (size_t)(end - text.data))) : 0;
        if (c) {
            fr_jinja_put_char(vm, &out, c, fr_jinja_mark_at(text, at + 1));
            at = (size_t)(end - text.data);
        } else {
            fr_jinja_put(vm, &out, fr_jinja_substring(text, at, at + 1));
        }
    }
    return out;
}

static void put_url_quoted(jinja_vm *vm, jinja_value *out, jinja_value value, bool query)
{
    const jinja_value text = fr_jinja_str(vm, value);
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t c = (uint8_t)text.data[i];
        if ((c < 0x80 && fr_jinja_is_word(c)) || fr_jinja_is_one_of(c, query ? ".-~" : ".-~/"))
            fr_jinja_put_char(vm, out, c, fr_jinja_mark_at(text, i));
        else if (query && c == ' ')
            fr_jinja_put_char(vm, out, '+', fr_jinja_mark_at(text, i));
        else
            fr_jinja_printf(vm, out, fr_jinja_mark_at(text, i), "%%%02X", c);
    }
}

static jinja_value filter_urlencode(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value value = call->self;
    jinja_value out = fr_jinja_string("");
    if (value.kind <= KIND_STRING) {
        put_url_quoted(vm, &out, value, false);
        return out;
    }
    const jinja_value pairs = value.kind == KIND_DICT
                                  ? fr_jinja_dict_view(vm, value.dict, FLAVOR_ITEMS)
                                  : fr_jinja_iterate(vm, value);
    for (size_t i = 0; i < pairs.count; i++) {
        const jinja_value pair = fr_jinja_iterate(vm, pairs.items[i]);
        if (pair.count != 2)
            fr_jinja_fail(vm, "urlencode needs pairs, found %zu items", pair.count);
        if (i > 0) fr_jinja_puts(vm, &out, "&");
        put_url_quoted(vm, &out, pair.items[0], true);
        fr_jinja_puts(vm, &out, "=");
        put_url_quoted(vm, &out, pair.items[1], true);
    }
    return out;
}

static jinja_value filter_xmlattr(jinja_vm *vm, const jinja_call *call)
{
    if (call->self.kind != KIND_DICT) fr_jinja_wrong_type(vm, call->self, "a dict");
    const bool leading_space = call->arg[0].kind == KIND_ABSENT || fr_jinja_truth(call->arg[0]);
    jinja_value out = fr_jinja_string("");
    for (size_t i = 0; i < call->self.dict->count; i++) {
        const jinja_entry *entry = &call->self.dict->entries[i];
        if (entry->value.kind <= KIND_NONE) continue;
        const jinja_value key = fr_jinja_need_string(vm, entry->key, NULL);
        for (size_t at = 0; at < key.size; at++)
            if (fr_jinja_is_one_of((uint8_t)key.data[at], " \t\n\r\f\v/>="))
                fr_jinja_fail(vm, "'%.*s' cannot name an attribute", JINJA_SHOW(key));
        if (leading_space || out.size > 0) fr_jinja_puts(vm, &out, " ");
        fr_jinja_put(vm, &out,
                     fr_jinja_percent_format(vm, fr_jinja_string("%s=\"%s\""),
                                             fr_jinja_pair(vm, fr_jinja_escape(vm, key),
                                                           fr_jinja_escape(vm, entry->value))));
    }
    return out;
}

const jinja_builtin fr_jinja_text_filters[] = {
    {"trim", "chars?", filter_trim, 0},
    {"lower", "", filter_change_case, CASE_LOWER},
    {"upper", "", filter_change_case, CASE_UPPER},
    {"capitalize", "", filter_change_case, CASE_CAPITALIZE},
    {"title", "", filter_title, 0},
    {"replace", "old new count?", filter_replace, 0},
    {"format", "*", filter_format, 0},
    {"center", "width?", filter_center, 0},
    {"indent", "width? first? blank?", filter_indent, 0},
    {"truncate", "length? killwords? end? leeway?", filter_truncate, 0},
    {"wordcount", "", filter_wordcount, 0},
    {"wordwrap", "width? break_long_words? wrapstring? break_on_hyphens?", filter_wordwrap, 0},
    {"safe", "", filter_safe, 0},
    {"escape", "", filter_escape, 0},
    {"e", "", filter_escape, 0},
    {"forceescape", "", filter_forceescape, 0},
    {"striptags", "", filter_striptags, 0},
    {"urlencode", "", filter_urlencode, 0},
    {"xmlattr", "autospace?", filter_xmlattr, 0},
    {0},
};
