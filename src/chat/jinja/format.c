/* format.c - Python's two ways to format: "%5d" % n and "{:5d}".format(n). */
#include <math.h>

#include "chat/jinja/text.h"

typedef struct field_spec {
    jinja_value fill;
    char align; /* one of <>^=, or 0 for the type's own */
    char sign;
    char grouping;
    char type;
    bool alternate;
    int64_t width;
    int64_t precision; /* -1 if there is none */
} field_spec;

static jinja_value take_until(jinja_value *text, const char *stops)
{
    size_t end = 0;
    while (end < text->size && !fr_jinja_is_one_of((uint8_t)text->data[end], stops)) end++;
    const jinja_value taken = fr_jinja_substring(*text, 0, end);
    *text = fr_jinja_substring(*text, end, text->size);
    return taken;
}

static int64_t take_count(jinja_value *text)
{
    int64_t count = 0;
    for (char digit; (digit = fr_jinja_take(text, "0123456789"));)
        count = FR_MIN(count * 10 + digit - '0', INT32_MAX);
    return count;
}

static jinja_value align_field(jinja_vm *vm, jinja_value prefix, jinja_value body,
                               const field_spec *spec, char fallback)
{
    const int align = spec->align ? spec->align : fallback;
    const int64_t gap =
        spec->width ? spec->width - (int64_t)(prefix.size + fr_jinja_char_count(vm, body)) : 0;
    if (align == '=') fr_jinja_put_repeated(vm, &prefix, spec->fill, gap);
    fr_jinja_put(vm, &prefix, body);
    if (align == '=') return prefix;
    const int64_t before = align == '>' ? gap : align == '^' ? gap / 2 : 0;
    return fr_jinja_pad(vm, prefix, spec->fill, before, gap - before);
}

static jinja_value format_text(jinja_vm *vm, jinja_value text, const field_spec *spec)
{
    if (spec->precision >= 0)
        text = fr_jinja_substring(text, 0, fr_jinja_char_offset(vm, text, spec->precision));
    return align_field(vm, fr_jinja_string(""), text, spec, '<');
}

static jinja_value integer_digits(jinja_vm *vm, jinja_value number, char type)
{
    const int base = type == 'x' || type == 'X' ? 16 : type == 'o' ? 8 : type == 'b' ? 2 : 10;
    if (base == 10)
        return fr_jinja_strip(vm, fr_jinja_str(vm, fr_jinja_truncate(vm, number)),
                              fr_jinja_string("-"), SIDE_LEFT);
    const int64_t integer = fr_jinja_need_int(vm, number, 0);
    uint64_t rest = integer < 0 ? -(uint64_t)integer : (uint64_t)integer;
    char *end = (char *)fr_jinja_alloc(vm, 64, 1) + 64, *start = end;
    do *--start = "0123456789abcdef"[rest % base];
    while (rest /= base);
    return fr_jinja_bytes(start, (size_t)(end - start));
}

/* With a precision but no type, Python prints as %g does, except that a fraction always shows. */
static jinja_value general_digits(jinja_vm *vm, double magnitude, int64_t precision)
{
    jinja_value digits = fr_jinja_print_float(vm, magnitude, 'g', precision, false);
    if (memchr(digits.data, '.', digits.size) || memchr(digits.data, 'e', digits.size))
        return digits;
    if ((int64_t)digits.size < precision)
        return fr_jinja_operate(vm, OP_CONCAT, digits, fr_jinja_string(".0"));
    const size_t significant = fr_jinja_strip(vm, digits, fr_jinja_string("0"), SIDE_RIGHT).size;
    return fr_jinja_print_float(vm, magnitude, 'e', significant ? (int64_t)significant - 1 : 0,
                                false);
}

static jinja_value float_digits(jinja_vm *vm, double magnitude, const field_spec *spec)
{
    const bool percent = spec->type == '%';
    if (percent) magnitude *= 100;
    jinja_value digits;
    if (!isfinite(magnitude) || (!spec->type && spec->precision < 0))
        digits = fr_jinja_repr(vm, fr_jinja_float(magnitude));
    else if (!spec->type)
        digits = general_digits(vm, magnitude, spec->precision);
    else
        digits = fr_jinja_print_float(vm, magnitude, (char)(percent ? 'f' : spec->type | 0x20),
                                      spec->precision < 0 ? 6 : spec->precision, spec->alternate);
    if (percent) fr_jinja_puts(vm, &digits, "%");
    return digits;
}

static jinja_value group_digits(jinja_vm *vm, jinja_value digits, const field_spec *spec,
                                int64_t width)
{
    const bool decimal = !fr_jinja_is_one_of((uint8_t)spec->type, "xXob");
    const int64_t group = decimal ? 3 : 4;
    jinja_value whole = take_until(&digits, decimal ? ".e%" : "");
    if (spec->align == '=' && fr_jinja_is(spec->fill, "0")) {
        const int64_t room = width - (int64_t)digits.size;
        whole = fr_jinja_pad(vm, whole, spec->fill,
                             room - (room - 1) / (group + 1) - (int64_t)whole.size, 0);
    }
    jinja_value out = fr_jinja_string("");
    for (size_t i = 0; i < whole.size; i++) {
        if (i > 0 && (whole.size - i) % group == 0)
            fr_jinja_put_char(vm, &out, (uint8_t)spec->grouping, JINJA_OWN);
        fr_jinja_put(vm, &out, fr_jinja_substring(whole, i, i + 1));
    }
    fr_jinja_put(vm, &out, digits);
    return out;
}

static jinja_value format_number(jinja_vm *vm, jinja_value number, const field_spec *spec)
{
    const double real = fr_jinja_need_float(vm, number);
    const bool as_float = fr_jinja_is_one_of((uint8_t)spec->type, "eEfFgG%") ||
                          (!spec->type && number.kind == KIND_FLOAT);
    jinja_value prefix = fr_jinja_string(signbit(real)       ? "-"
                                         : spec->sign == '+' ? "+"
                                         : spec->sign == ' ' ? " "
                                                             : "");
    jinja_value digits;
    if (as_float) {
        digits = float_digits(vm, fabs(real), spec);
    } else {
        if (number.kind == KIND_FLOAT) fr_jinja_wrong_type(vm, number, "an integer");
        digits = integer_digits(vm, number, spec->type);
        digits = fr_jinja_pad(vm, digits, fr_jinja_string("0"),
                              spec->precision - (int64_t)digits.size, 0);
        if (spec->alternate && fr_jinja_is_one_of((uint8_t)spec->type, "xXob"))
            fr_jinja_printf(vm, &prefix, JINJA_OWN, "0%c", spec->type);
    }
    if (spec->grouping) digits = group_digits(vm, digits, spec, spec->width - (int64_t)prefix.size);
    if (fr_jinja_is_one_of((uint8_t)spec->type, "XEFG"))
        digits = fr_jinja_change_case(vm, digits, CASE_UPPER);
    return align_field(vm, prefix, digits, spec, '>');
}

/* The request could spell a token through character codes, so the result counts as its text. */
static jinja_value character(jinja_vm *vm, jinja_value code)
{
    if (code.kind == KIND_STRING && fr_jinja_char_count(vm, code) == 1) return code;
    const int64_t c = fr_jinja_need_int(vm, code, -1);
    if (c < 0 || c > 0x10FFFF) fr_jinja_fail(vm, "no character has the code %lld", (long long)c);
    jinja_value text = fr_jinja_string("");
    fr_jinja_put_char(vm, &text, (uint32_t)c, JINJA_REQUEST);
    return text;
}

static jinja_value next_value(jinja_vm *vm, jinja_value values, size_t *used)
{
    if (*used >= values.count) fr_jinja_fail(vm, "not enough arguments for the format");
    return values.items[(*used)++];
}

static int64_t take_percent_count(jinja_vm *vm, jinja_value *format, jinja_value values,
                                  size_t *used)
{
    if (!fr_jinja_take(format, "*")) return take_count(format);
    const int64_t count = fr_jinja_need_int(vm, next_value(vm, values, used), 0);
    return FR_MAX(FR_MIN(count, INT32_MAX), -INT32_MAX);
}

static field_spec take_percent_spec(jinja_vm *vm, jinja_value *format, jinja_value values,
                                    size_t *used)
{
    field_spec spec = {.fill = fr_jinja_string(" "), .align = '>', .precision = -1};
    bool zeros = false;
    for (char flag; (flag = fr_jinja_take(format, "-+ #0"));) {
        if (flag == '-') spec.align = '<';
        if (flag == '+' || (flag == ' ' && !spec.sign)) spec.sign = flag;
        spec.alternate |= flag == '#';
        zeros |= flag == '0';
    }
    spec.width = take_percent_count(vm, format, values, used);
    if (spec.width < 0) {
        spec.width = -spec.width;
        spec.align = '<';
    }
    if (fr_jinja_take(format, ".")) spec.precision = take_percent_count(vm, format, values, used);
    fr_jinja_take(format, "hlL");
    spec.type = fr_jinja_take(format, "srcdiuxXoeEfFgG");
    if (!spec.type)
        fr_jinja_fail(vm, "unknown conversion '%%%.*s' in the format", format->size > 0,
                      format->data);
    if (zeros && spec.align == '>' && !fr_jinja_is_one_of((uint8_t)spec.type, "src")) {
        spec.align = '=';
        spec.fill = fr_jinja_string("0");
    }
    return spec;
}

static jinja_value percent_field(jinja_vm *vm, jinja_value value, const field_spec *spec,
                                 bool escape)
{
    if (fr_jinja_is_one_of((uint8_t)spec->type, "diu")) value = fr_jinja_truncate(vm, value);
    if (!fr_jinja_is_one_of((uint8_t)spec->type, "src")) return format_number(vm, value, spec);
    const jinja_value text = spec->type == 's'   ? fr_jinja_str(vm, value)
                             : spec->type == 'r' ? fr_jinja_repr(vm, value)
                                                 : character(vm, value);
    return format_text(vm, escape ? fr_jinja_escape(vm, text) : text, spec);
}

jinja_value fr_jinja_percent_format(jinja_vm *vm, jinja_value format, jinja_value values)
{
    const jinja_value list = values.kind == KIND_TUPLE
                                 ? values
                                 : (jinja_value){.kind = KIND_TUPLE, .items = &values, .count = 1};
    jinja_value out = fr_jinja_substring(format, 0, 0);
    size_t used = 0;
    fr_jinja_spend(vm, format.size);
    for (;;) {
        fr_jinja_put(vm, &out, take_until(&format, "%"));
        if (!fr_jinja_take(&format, "%")) break;
        const jinja_value rest = format;
        if (fr_jinja_take(&format, "%")) {
            fr_jinja_put(vm, &out, fr_jinja_substring(rest, 0, 1));
            continue;
        }
        const jinja_value *named = NULL;
        if (fr_jinja_take(&format, "(")) {
            const jinja_value key = take_until(&format, ")");
            fr_jinja_take(&format, ")");
            if (values.kind != KIND_DICT) fr_jinja_wrong_type(vm, values, "a dict for the format");
            named = fr_jinja_dict_find(vm, values.dict, key);
            if (!named)
                fr_jinja_fail(vm, "the format's argument '%.*s' is missing", JINJA_SHOW(key));
        }
        const field_spec spec = take_percent_spec(vm, &format, list, &used);
        const jinja_value value = named ? *named : next_value(vm, list, &used);
        fr_jinja_put(vm, &out, percent_field(vm, value, &spec, out.flavor == FLAVOR_MARKUP));
    }
    const bool subscriptable =
        values.kind == KIND_DICT || values.kind == KIND_LIST || values.kind == KIND_UNDEFINED;
    if (used < list.count && !subscriptable) fr_jinja_fail(vm, "too many arguments for the format");
    return out;
}

static jinja_value brace_field(jinja_vm *vm, jinja_value value, jinja_value text)
{
    if (text.size == 0) return fr_jinja_str(vm, value);
    const jinja_value whole = text;
    field_spec spec = {.fill = fr_jinja_string(" "), .precision = -1};
    const size_t second = fr_jinja_char_offset(vm, text, 1);
    const bool filled =
        second < text.size && fr_jinja_is_one_of((uint8_t)text.data[second], "<>^=");
    if (filled) {
        spec.fill = fr_jinja_substring(text, 0, second);
        text = fr_jinja_substring(text, second, text.size);
    }
    spec.align = fr_jinja_take(&text, "<>^=");
    spec.sign = fr_jinja_take(&text, "+- ");
    spec.alternate = fr_jinja_take(&text, "#");
    if (fr_jinja_take(&text, "0") && !filled) {
        spec.fill = fr_jinja_string("0");
        if (!spec.align && value.kind != KIND_STRING) spec.align = '=';
    }
    spec.width = take_count(&text);
    spec.grouping = fr_jinja_take(&text, ",_");
    if (fr_jinja_take(&text, ".")) spec.precision = take_count(&text);
    spec.type = fr_jinja_take(&text, value.kind == KIND_STRING ? "s" : "cdxXobeEfFgG%");
    if (text.size > 0)
        fr_jinja_fail(vm, "cannot format %s with '%.*s'", fr_jinja_type_name(value),
                      JINJA_SHOW(whole));
    if (spec.type == 'c')
        return align_field(vm, fr_jinja_string(""), character(vm, value), &spec, '>');
    return value.kind == KIND_STRING ? format_text(vm, value, &spec)
                                     : format_number(vm, value, &spec);
}

typedef struct brace_arguments {
    jinja_value values;
    const jinja_dict *named;
    size_t used;
} brace_arguments;

static jinja_value index_or_name(jinja_vm *vm, jinja_value word)
{
    const jinja_value index = fr_jinja_parse_int(vm, word, 10);
    return index.kind == KIND_INT ? index : word;
}

/* Takes a field's name, such as "0.role" or "names[1]", and looks it up. */
static jinja_value take_argument(jinja_vm *vm, jinja_value *field, brace_arguments *arguments)
{
    const jinja_value name = take_until(field, ".[!:");
    const jinja_value key = index_or_name(vm, name);
    jinja_value value;
    if (name.size == 0 || key.kind == KIND_INT) {
        size_t index = (size_t)key.integer;
        value = next_value(vm, arguments->values, name.size ? &index : &arguments->used);
    } else {
        const jinja_value *found =
            arguments->named ? fr_jinja_dict_find(vm, arguments->named, name) : NULL;
        if (!found) fr_jinja_fail(vm, "the format's argument '%.*s' is missing", JINJA_SHOW(name));
        value = *found;
    }
    for (char step; (step = fr_jinja_take(field, ".["));) {
        value = step == '.' ? fr_jinja_attribute(vm, value, take_until(field, ".[!:"))
                            : fr_jinja_item(vm, value, index_or_name(vm, take_until(field, "]")));
        fr_jinja_take(field, "]");
    }
    return value;
}

/* Takes the text up to the brace that closes a field, and that brace. */
static jinja_value take_field(jinja_vm *vm, jinja_value *format)
{
    const jinja_value start = *format;
    for (int open = 1; open > 0;) {
        take_until(format, "{}");
        if (format->size == 0) fr_jinja_fail(vm, "a '{' in the format is never closed");
        open += fr_jinja_take(format, "{}") == '{' ? 1 : -1;
    }
    return fr_jinja_substring(start, 0, start.size - format->size - 1);
}

static jinja_value expand_braces(jinja_vm *vm, jinja_value format, brace_arguments *arguments)
{
    jinja_value out = fr_jinja_substring(format, 0, 0);
    fr_jinja_enter(vm);
    fr_jinja_spend(vm, format.size);
    for (;;) {
        fr_jinja_put(vm, &out, take_until(&format, "{}"));
        const jinja_value rest = format;
        const char brace = fr_jinja_take(&format, "{}");
        if (!brace) break;
        if (fr_jinja_take(&format, brace == '{' ? "{" : "}")) {
            fr_jinja_put(vm, &out, fr_jinja_substring(rest, 0, 1));
            continue;
        }
        if (brace == '}') fr_jinja_fail(vm, "a single '}' in the format");
        jinja_value field = fr_jinja_as(KIND_STRING, take_field(vm, &format));
        jinja_value value = take_argument(vm, &field, arguments);
        if (fr_jinja_take(&field, "!"))
            value = fr_jinja_take(&field, "rs") == 'r' ? fr_jinja_repr(vm, value)
                                                       : fr_jinja_str(vm, value);
        if (field.size > 0 && !fr_jinja_take(&field, ":"))
            fr_jinja_fail(vm, "unexpected '%.*s' in the format", JINJA_SHOW(field));
        const jinja_value text = brace_field(vm, value, expand_braces(vm, field, arguments));
        fr_jinja_put(vm, &out, out.flavor == FLAVOR_MARKUP ? fr_jinja_escape(vm, text) : text);
    }
    fr_jinja_leave(vm);
    return out;
}

jinja_value fr_jinja_brace_format(jinja_vm *vm, jinja_value format, jinja_value values,
                                  const jinja_dict *named)
{
    brace_arguments arguments = {.values = values, .named = named};
    return expand_braces(vm, format, &arguments);
}
