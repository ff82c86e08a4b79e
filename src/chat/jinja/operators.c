#include "chat/jinja/value.h"

#include <math.h>

#include "chat/jinja/text.h"

const char *fr_jinja_operator_name(jinja_operator op)
{
    static const char *const names[OP_COUNT] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                                "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};
    return names[op];
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

static int64_t integer_arithmetic(jinja_vm *vm, jinja_operator op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow = false;
    switch (op) {
    case OP_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
    case OP_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
    case OP_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
    case OP_POWER: overflow = power_overflows(a, b, &result); break;
    default:
        if (b == 0) fr_jinja_fail(vm, "division by zero");
        if (b == -1) return op == OP_MODULO ? 0 : integer_arithmetic(vm, OP_SUBTRACT, 0, a);
        const bool round_down = a % b != 0 && (a < 0) != (b < 0);
        return op == OP_MODULO ? a % b + (round_down ? b : 0) : a / b - round_down;
    }
    if (overflow) fr_jinja_unsupported(vm, "arithmetic past 64 bits is not supported");
    return result;
}

static double float_arithmetic(jinja_vm *vm, jinja_operator op, double a, double b)
{
    if (op == OP_ADD) return a + b;
    if (op == OP_SUBTRACT) return a - b;
    if (op == OP_MULTIPLY) return a * b;
    if (op == OP_POWER) {
        const double power = pow(a, b);
        if (!isfinite(power) && isfinite(a) && isfinite(b))
            fr_jinja_fail(vm, "the power has no finite real value");
        return power;
    }
    if (b == 0) fr_jinja_fail(vm, "division by zero");
    if (op == OP_DIVIDE) return a / b;
    const double rest = fmod(a, b);
    const bool round_down = rest != 0 && (rest < 0) != (b < 0);
    if (op == OP_MODULO) return copysign(round_down ? rest + b : rest, b);
    return copysign(round((a - rest) / b) - round_down, a / b);
}

static jinja_value repeat(jinja_vm *vm, jinja_value sequence, int64_t times)
{
    if (sequence.kind == KIND_STRING) {
        jinja_value text = fr_jinja_substring(sequence, 0, 0);
        fr_jinja_put_repeated(vm, &text, sequence, times);
        return text;
    }
    jinja_value list = fr_jinja_as(sequence.kind, fr_jinja_list());
    for (int64_t i = 0; sequence.count > 0 && i < times; i++)
        fr_jinja_extend(vm, &list, sequence.items, sequence.count);
    return list;
}

static jinja_value arithmetic(jinja_vm *vm, jinja_operator op, jinja_value a, jinja_value b)
{
    if (fr_jinja_is_number(a) && fr_jinja_is_number(b)) {
        const bool real = a.kind == KIND_FLOAT || b.kind == KIND_FLOAT || op == OP_DIVIDE ||
                          (op == OP_POWER && fr_jinja_need_float(vm, b) < 0);
        if (real)
            return fr_jinja_float(
                float_arithmetic(vm, op, fr_jinja_need_float(vm, a), fr_jinja_need_float(vm, b)));
        return fr_jinja_int(
            integer_arithmetic(vm, op, fr_jinja_need_int(vm, a, 0), fr_jinja_need_int(vm, b, 0)));
    }
    if (op == OP_ADD && a.kind == KIND_STRING && b.kind == KIND_STRING) {
        if (a.flavor != b.flavor) {
            a = fr_jinja_escape(vm, a);
            b = fr_jinja_escape(vm, b);
        }
        fr_jinja_put(vm, &a, b);
        return a;
    }
    if (op == OP_ADD && a.kind == b.kind && fr_jinja_is_array(a)) {
        jinja_value sum = fr_jinja_iterate(vm, a);
        fr_jinja_extend(vm, &sum, fr_jinja_iterate(vm, b).items, b.count);
        return fr_jinja_as(a.kind, sum);
    }
    if (op == OP_MULTIPLY && fr_jinja_is_integer(b) &&
        (a.kind == KIND_STRING || fr_jinja_is_array(a)))
        return repeat(vm, a, b.integer);
    if (op == OP_MULTIPLY && fr_jinja_is_integer(a) &&
        (b.kind == KIND_STRING || fr_jinja_is_array(b)))
        return repeat(vm, b, a.integer);
    if (op == OP_MODULO && a.kind == KIND_STRING) return fr_jinja_percent_format(vm, a, b);
    fr_jinja_require_defined(vm, a);
    fr_jinja_require_defined(vm, b);
    fr_jinja_fail(vm, "cannot apply '%s' to %s and %s", fr_jinja_operator_name(op),
                  fr_jinja_type_name(a), fr_jinja_type_name(b));
}

static bool contains(jinja_vm *vm, jinja_value container, jinja_value item)
{
    if (container.kind == KIND_STRING)
        return fr_jinja_find(vm, container, fr_jinja_need_string(vm, item, NULL), 0) !=
               JINJA_NOT_FOUND;
    if (container.kind == KIND_DICT) return fr_jinja_dict_find(vm, container.dict, item) != NULL;
    /* Searching a list does not count as opening it: templates do so to what they take for text. */
    const jinja_value list =
        fr_jinja_is_array(container) ? container : fr_jinja_iterate(vm, container);
    for (size_t i = 0; i < list.count; i++)
        if (fr_jinja_equal(vm, list.items[i], item)) return true;
    return false;
}

jinja_value fr_jinja_operate(jinja_vm *vm, jinja_operator op, jinja_value a, jinja_value b)
{
    switch (op) {
    case OP_CONCAT:
        a = fr_jinja_as(KIND_STRING, fr_jinja_str(vm, a));
        fr_jinja_put(vm, &a, fr_jinja_str(vm, b));
        return a;
    case OP_EQUAL: return fr_jinja_bool(fr_jinja_equal(vm, a, b));
    case OP_NOT_EQUAL: return fr_jinja_bool(!fr_jinja_equal(vm, a, b));
    case OP_LESS: return fr_jinja_bool(fr_jinja_compare(vm, a, b) < 0);
    case OP_LESS_EQUAL: return fr_jinja_bool(fr_jinja_compare(vm, a, b) <= 0);
    case OP_GREATER: return fr_jinja_operate(vm, OP_LESS, b, a);
    case OP_GREATER_EQUAL: return fr_jinja_operate(vm, OP_LESS_EQUAL, b, a);
    case OP_IN: return fr_jinja_bool(contains(vm, b, a));
    case OP_NOT_IN: return fr_jinja_bool(!contains(vm, b, a));
    default: return arithmetic(vm, op, a, b);
    }
}

jinja_value fr_jinja_negate(jinja_vm *vm, jinja_value value)
{
    if (fr_jinja_is_integer(value) && value.integer != INT64_MIN)
        return fr_jinja_int(-value.integer);
    if (value.kind != KIND_INT && value.kind != KIND_BIG_INT)
        return fr_jinja_float(-fr_jinja_need_float(vm, value));
    const jinja_value digits = fr_jinja_str(vm, value);
    const bool negative = digits.data[0] == '-';
    jinja_value opposite = fr_jinja_string(negative ? "" : "-");
    fr_jinja_put(vm, &opposite, fr_jinja_substring(digits, negative, digits.size));
    return fr_jinja_parse_int(vm, opposite, 10);
}
