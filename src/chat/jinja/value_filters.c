/* value_filters.c - filters that convert a value, and those for numbers. */
#include <math.h>

#include "chat/jinja/builtins.h"
#include "chat/jinja/text.h"

static jinja_value argument_or(const jinja_call *call, size_t index, jinja_value fallback)
{
    return call->arg[index].kind == KIND_ABSENT ? fallback : call->arg[index];
}

static jinja_value filter_default(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    const bool missing = call->self.kind == KIND_UNDEFINED ||
                         (fr_jinja_truth(call->arg[1]) && !fr_jinja_truth(call->self));
    return missing ? argument_or(call, 0, fr_jinja_string("")) : call->self;
}

static jinja_value filter_string(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_str(vm, call->self);
}
static jinja_value filter_attr(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_own_attribute(vm, call->self, fr_jinja_need_string(vm, call->arg[0], NULL));
}

static jinja_value filter_tojson(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value indent = call->arg[1];
    jinja_json_style style = {
        .ensure_ascii = fr_jinja_truth(call->arg[0]),
        .sort_keys = fr_jinja_truth(call->arg[3]),
        .item_separator = fr_jinja_string(fr_jinja_given(indent) ? "," : ", "),
        .key_separator = fr_jinja_string(": "),
    };
    if (fr_jinja_given(indent))
        style.indent = indent.kind == KIND_STRING
                           ? indent
                           : fr_jinja_operate(vm, OP_MULTIPLY, fr_jinja_string(" "), indent);
    if (fr_jinja_given(call->arg[2])) {
        const jinja_value separators = fr_jinja_iterate(vm, call->arg[2]);
        if (separators.count != 2)
            fr_jinja_fail(vm, "tojson needs two separators, found %zu", separators.count);
        style.item_separator = fr_jinja_need_string(vm, separators.items[0], NULL);
        style.key_separator = fr_jinja_need_string(vm, separators.items[1], NULL);
    }
    return fr_jinja_to_json(vm, call->self, &style);
}

/* Python's float(), or an absent value. */
static jinja_value to_float(jinja_vm *vm, jinja_value value)
{
    fr_jinja_require_defined(vm, value);
    if (value.kind == KIND_STRING) return fr_jinja_parse_float(vm, value);
    return fr_jinja_is_number(value) ? fr_jinja_float(fr_jinja_need_float(vm, value))
                                     : (jinja_value){0};
}

static jinja_value filter_float(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value real = to_float(vm, call->self);
    return real.kind == KIND_FLOAT ? real : argument_or(call, 0, fr_jinja_float(0));
}

static jinja_value filter_int(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value value = call->self;
    const int64_t base = fr_jinja_need_int(vm, call->arg[1], 10);
    if (value.kind == KIND_STRING && (base == 0 || (base >= 2 && base <= 36))) {
        const jinja_value integer = fr_jinja_parse_int(vm, value, (int)base);
        if (integer.kind != KIND_ABSENT) return integer;
    }
    if (fr_jinja_is_integer(value) || value.kind == KIND_BIG_INT)
        return fr_jinja_truncate(vm, value);
    const jinja_value real = to_float(vm, value);
    return real.kind == KIND_FLOAT && isfinite(real.real) ? fr_jinja_truncate(vm, real)
                                                          : argument_or(call, 0, fr_jinja_int(0));
}

static jinja_value filter_abs(jinja_vm *vm, const jinja_call *call)
{
    if (signbit(fr_jinja_need_float(vm, call->self))) return fr_jinja_negate(vm, call->self);
    return call->self.kind == KIND_BOOL ? fr_jinja_int(call->self.integer) : call->self;
}

static jinja_value filter_round(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value value = call->self, method = fr_jinja_need_string(vm, call->arg[1], "common");
    const int64_t places = fr_jinja_need_int(vm, call->arg[0], 0);
    const double real = fr_jinja_need_float(vm, value), scale = pow(10, (double)places);
    if (fr_jinja_is(method, "ceil")) return fr_jinja_float(ceil(real * scale) / scale + 0.0);
    if (fr_jinja_is(method, "floor")) return fr_jinja_float(floor(real * scale) / scale + 0.0);
    if (!fr_jinja_is(method, "common"))
        fr_jinja_fail(vm, "round's method must be common, ceil or floor");
    if (!isfinite(real) || (value.kind != KIND_FLOAT && places >= 0)) return value;

    /* Printing rounds the exact decimal value, as Python does, where scaling would round twice. */
    if (places >= 0)
        return fr_jinja_parse_float(vm, fr_jinja_print_float(vm, real, 'f', places, false));
    const jinja_value rounded = fr_jinja_float(real - remainder(real, pow(10, -(double)places)));
    return value.kind == KIND_FLOAT ? rounded : fr_jinja_truncate(vm, rounded);
}

static jinja_value filter_filesizeformat(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value number = to_float(vm, call->self);
    if (number.kind != KIND_FLOAT) fr_jinja_wrong_type(vm, call->self, "a number");
    const bool binary = fr_jinja_truth(call->arg[0]);
    const double base = binary ? 1024 : 1000, bytes = number.real;
    if (bytes == 1) return fr_jinja_string("1 Byte");
    if (bytes < base) return fr_jinja_percent_format(vm, fr_jinja_string("%d Bytes"), number);
    int prefix = 0;
    double unit = base * base;
    for (; prefix < 7 && bytes >= unit; prefix++) unit *= base;
    jinja_value out =
        fr_jinja_percent_format(vm, fr_jinja_string("%.1f "), fr_jinja_float(base * bytes / unit));
    fr_jinja_printf(vm, &out, JINJA_OWN, binary ? "%ciB" : "%cB",
                    (binary ? "KMGTPEZY" : "kMGTPEZY")[prefix]);
    return out;
}

static jinja_value with_sorted_keys(jinja_vm *vm, jinja_value value)
{
    if (value.kind != KIND_DICT && !fr_jinja_is_array(value)) return value;
    fr_jinja_enter(vm);
    const jinja_value list = fr_jinja_iterate(vm, value);
    jinja_value copy =
        value.kind == KIND_DICT ? fr_jinja_dict(vm) : fr_jinja_as(value.kind, fr_jinja_list());
    if (value.kind == KIND_DICT) {
        const jinja_value keys = fr_jinja_sort(vm, list, list, false);
        for (size_t i = 0; i < keys.count; i++)
            fr_jinja_dict_set(vm, copy.dict, keys.items[i],
                              with_sorted_keys(vm, fr_jinja_item(vm, value, keys.items[i])));
    } else {
        for (size_t i = 0; i < list.count; i++)
            fr_jinja_push(vm, &copy, with_sorted_keys(vm, list.items[i]));
    }
    fr_jinja_leave(vm);
    return copy;
}

static jinja_value filter_pprint(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value text = fr_jinja_repr(vm, with_sorted_keys(vm, call->self));
    if (fr_jinja_char_count(vm, text) > 80)
        fr_jinja_unsupported(vm, "the filter 'pprint' is not supported past one line");
    return text;
}

const jinja_builtin fr_jinja_value_filters[] = {
    {"default", "default_value? boolean?", filter_default, 0},
    {"d", "default_value? boolean?", filter_default, 0},
    {"string", "", filter_string, 0},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", filter_tojson, 0},
    {"pprint", "", filter_pprint, 0},
    {"attr", "name", filter_attr, 0},
    {"int", "default? base?", filter_int, 0},
    {"float", "default?", filter_float, 0},
    {"abs", "", filter_abs, 0},
    {"round", "precision? method?", filter_round, 0},
    {"filesizeformat", "binary?", filter_filesizeformat, 0},
    {0},
};
