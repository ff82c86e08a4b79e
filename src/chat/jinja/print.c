/* print.c - Python's str, repr and json.dumps. An escape keeps the mark of what it stands for. */
#include <math.h>
#include <stdio.h>

#include "chat/jinja/builtins.h"
#include "chat/jinja/syntax.h"
#include "chat/jinja/text.h"

static void put_float(jinja_vm *vm, jinja_value *out, double real, const char *nan,
                      const char *infinity)
{
    if (!isfinite(real)) {
        fr_jinja_printf(vm, out, JINJA_OWN, "%s%s", real < 0 ? "-" : "",
                        isnan(real) ? nan : infinity);
        return;
    }
    char digits[32];
    fr_buffer buffer = {0};
    fr_json_write_double(&buffer, real);
    snprintf(digits, sizeof digits, "%s", fr_buffer_text(&buffer));
    const bool failed = buffer.failed;
    fr_buffer_free(&buffer);
    if (failed) fr_jinja_stop(vm, FR_ERR_MEMORY, "out of memory");
    fr_jinja_spend(vm, JINJA_STEPS_PER_FLOAT);
    fr_jinja_puts(vm, out, digits);
}

typedef enum quoting { QUOTE_PYTHON, QUOTE_JSON, QUOTE_ASCII_JSON } quoting;

static void put_escape(jinja_vm *vm, jinja_value *out, uint32_t c, quoting style, jinja_mark mark)
{
    static const char controls[] = "\n\r\t\b\f";
    if (fr_jinja_is_one_of(c, "\\'\""))
        fr_jinja_printf(vm, out, mark, "\\%c", (char)c);
    else if (fr_jinja_is_one_of(c, style == QUOTE_PYTHON ? "\n\r\t" : controls))
        fr_jinja_printf(vm, out, mark, "\\%c", "nrtbf"[strchr(controls, (int)c) - controls]);
    else if (style == QUOTE_PYTHON && c <= 0xFF)
        fr_jinja_printf(vm, out, mark, "\\x%02x", c);
    else if (c <= 0xFFFF)
        fr_jinja_printf(vm, out, mark, "\\u%04x", c);
    else if (style == QUOTE_PYTHON)
        fr_jinja_printf(vm, out, mark, "\\U%08x", c);
    else
        fr_jinja_printf(vm, out, mark, "\\u%04x\\u%04x", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
}

static void put_quoted(jinja_vm *vm, jinja_value *out, jinja_value text, quoting style)
{
    const bool single = style == QUOTE_PYTHON &&
                        (!memchr(text.data, '\'', text.size) || memchr(text.data, '"', text.size));
    const uint32_t quote = single ? '\'' : '"';
    size_t copied = 0;
    fr_jinja_spend(vm, text.size / 4);
    fr_jinja_put_char(vm, out, quote, JINJA_OWN);
    for (size_t next = 0; next < text.size;) {
        const size_t at = next;
        const uint32_t c = fr_jinja_next_char(text, &next);
        const bool plain = style == QUOTE_PYTHON ? fr_jinja_is_printable(c)
                                                 : c >= ' ' && (style == QUOTE_JSON || c < 0x7F);
        if (plain && c != quote && c != '\\') continue;
        fr_jinja_put(vm, out, fr_jinja_substring(text, copied, at));
        put_escape(vm, out, c, style, fr_jinja_mark_at(text, at));
        copied = next;
    }
    fr_jinja_put(vm, out, fr_jinja_substring(text, copied, text.size));
    fr_jinja_put_char(vm, out, quote, JINJA_OWN);
}

static void put_repr(jinja_vm *vm, jinja_value *out, jinja_value value);

static void put_items(jinja_vm *vm, jinja_value *out, const char *open, jinja_value list,
                      const char *close)
{
    if (list.list_store) list.list_store->printed = true;
    fr_jinja_puts(vm, out, open);
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) fr_jinja_puts(vm, out, ", ");
        put_repr(vm, out, list.items[i]);
    }
    fr_jinja_puts(vm, out, close);
}

static void put_entries(jinja_vm *vm, jinja_value *out, const char *open, const jinja_dict *dict,
                        const char *close)
{
    fr_jinja_puts(vm, out, open);
    for (size_t i = 0; i < dict->count; i++) {
        if (i > 0) fr_jinja_puts(vm, out, ", ");
        put_repr(vm, out, dict->entries[i].key);
        fr_jinja_puts(vm, out, ": ");
        put_repr(vm, out, dict->entries[i].value);
    }
    fr_jinja_puts(vm, out, close);
}

static void put_repr(jinja_vm *vm, jinja_value *out, jinja_value value)
{
    fr_jinja_enter(vm);
    switch (value.kind) {
    case KIND_UNDEFINED: fr_jinja_puts(vm, out, "Undefined"); break;
    case KIND_NONE: fr_jinja_puts(vm, out, "None"); break;
    case KIND_BOOL: fr_jinja_puts(vm, out, value.integer ? "True" : "False"); break;
    case KIND_INT: fr_jinja_printf(vm, out, JINJA_OWN, "%lld", (long long)value.integer); break;
    case KIND_BIG_INT: fr_jinja_put(vm, out, fr_jinja_as(KIND_STRING, value)); break;
    case KIND_FLOAT: put_float(vm, out, value.real, "nan", "inf"); break;
    case KIND_STRING:
        if (value.flavor == FLAVOR_MARKUP) fr_jinja_puts(vm, out, "Markup(");
        put_quoted(vm, out, value, QUOTE_PYTHON);
        if (value.flavor == FLAVOR_MARKUP) fr_jinja_puts(vm, out, ")");
        break;
    case KIND_LIST: put_items(vm, out, "[", value, "]"); break;
    case KIND_TUPLE: put_items(vm, out, "(", value, value.count == 1 ? ",)" : ")"); break;
    case KIND_DICT_VIEW:
        fr_jinja_puts(vm, out, fr_jinja_type_name(value));
        put_items(vm, out, "([", value, "])");
        break;
    case KIND_RANGE:
        fr_jinja_printf(vm, out, JINJA_OWN, "range(%lld, %lld", (long long)value.range.start,
                        (long long)value.range.stop);
        if (value.range.step != 1)
            fr_jinja_printf(vm, out, JINJA_OWN, ", %lld", (long long)value.range.step);
        fr_jinja_puts(vm, out, ")");
        break;
    case KIND_DICT: put_entries(vm, out, "{", value.dict, "}"); break;
    case KIND_NAMESPACE: put_entries(vm, out, "<Namespace {", value.dict, "}>"); break;
    case KIND_MACRO:
        fr_jinja_puts(vm, out, "<Macro ");
        put_repr(vm, out, value.macro->value);
        fr_jinja_puts(vm, out, ">");
        break;
    default:
        fr_jinja_printf(vm, out, JINJA_OWN, "<%s object>",
                        fr_jinja_type_name(value)); /* Python adds an address */
    }
    fr_jinja_leave(vm);
}

jinja_value fr_jinja_repr(jinja_vm *vm, jinja_value value)
{
    jinja_value out = fr_jinja_string("");
    put_repr(vm, &out, value);
    return out;
}

jinja_value fr_jinja_str(jinja_vm *vm, jinja_value value)
{
    if (value.kind == KIND_STRING) return value;
    return value.kind == KIND_UNDEFINED ? fr_jinja_string("") : fr_jinja_repr(vm, value);
}

static void put_json(jinja_vm *vm, jinja_value *out, jinja_value value,
                     const jinja_json_style *style, int level);

static void put_line_break(jinja_vm *vm, jinja_value *out, const jinja_json_style *style, int level)
{
    if (style->indent.kind == KIND_ABSENT) return;
    fr_jinja_puts(vm, out, "\n");
    for (int i = 0; i < level; i++) fr_jinja_put(vm, out, style->indent);
}

static void put_json_container(jinja_vm *vm, jinja_value *out, jinja_value value,
                               const jinja_json_style *style, int level)
{
    const bool object = value.kind == KIND_DICT;
    jinja_value list = fr_jinja_iterate(vm, value);
    if (object && style->sort_keys) list = fr_jinja_sort(vm, list, list, false);
    fr_jinja_puts(vm, out, object ? "{" : "[");
    for (size_t i = 0; i < list.count; i++) {
        jinja_value item = list.items[i];
        if (i > 0) fr_jinja_put(vm, out, style->item_separator);
        put_line_break(vm, out, style, level + 1);
        if (object) {
            if (item.kind > KIND_STRING) fr_jinja_wrong_type(vm, item, "a JSON key");
            put_json(vm, out, item.kind == KIND_STRING ? item : fr_jinja_to_json(vm, item, style),
                     style, 0);
            fr_jinja_put(vm, out, style->key_separator);
            item = style->sort_keys ? fr_jinja_item(vm, value, item) : value.dict->entries[i].value;
        }
        put_json(vm, out, item, style, level + 1);
    }
    if (list.count > 0) put_line_break(vm, out, style, level);
    fr_jinja_puts(vm, out, object ? "}" : "]");
}

static void put_json(jinja_vm *vm, jinja_value *out, jinja_value value,
                     const jinja_json_style *style, int level)
{
    fr_jinja_enter(vm);
    switch (value.kind) {
    case KIND_NONE: fr_jinja_puts(vm, out, "null"); break;
    case KIND_BOOL: fr_jinja_puts(vm, out, value.integer ? "true" : "false"); break;
    case KIND_INT:
    case KIND_BIG_INT: put_repr(vm, out, value); break;
    case KIND_FLOAT: put_float(vm, out, value.real, "NaN", "Infinity"); break;
    case KIND_STRING:
        put_quoted(vm, out, value, style->ensure_ascii ? QUOTE_ASCII_JSON : QUOTE_JSON);
        break;
    case KIND_LIST:
    case KIND_TUPLE:
    case KIND_DICT: put_json_container(vm, out, value, style, level); break;
    default: fr_jinja_wrong_type(vm, value, "a value that JSON can hold");
    }
    fr_jinja_leave(vm);
}

jinja_value fr_jinja_to_json(jinja_vm *vm, jinja_value value, const jinja_json_style *style)
{
    jinja_value out = fr_jinja_string("");
    put_json(vm, &out, value, style, 0);
    return out;
}
