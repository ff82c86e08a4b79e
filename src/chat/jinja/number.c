/* number.c - numbers to and from text, as Python spells them. */
#include <math.h>

#include "base/c_locale.h"
#include "chat/jinja/text.h"

enum { MAX_PRECISION = 1100, MAX_WHOLE_DIGITS = 320 };

static int digit_value(char c)
{
    if (fr_jinja_is_digit((uint8_t)c)) return c - '0';
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z' ? (c | 0x20) - 'a' + 10 : 99;
}

/* Returns whether the sign was a minus. */
static bool take_sign(jinja_value *text)
{
    return !fr_jinja_take(text, "+") && fr_jinja_take(text, "-");
}

/* Takes digits with single underscores between them, and returns the digits alone. */
static jinja_value take_digits(jinja_vm *vm, jinja_value *text, int base)
{
    jinja_value digits = fr_jinja_string("");
    for (;;) {
        const size_t start = digits.size > 0 && text->size > 0 && text->data[0] == '_';
        size_t end = start;
        while (end < text->size && digit_value(text->data[end]) < base) end++;
        if (end == start) return digits;
        fr_jinja_spend(vm, end);
        fr_jinja_put(vm, &digits, fr_jinja_substring(*text, start, end));
        *text = fr_jinja_substring(*text, end, text->size);
    }
}

static int take_base(jinja_value *text, int base)
{
    if (text->size > 2 && text->data[0] == '0') {
        const int letter = text->data[1] | 0x20;
        const int named = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : -1;
        if (named > 0 && (base == 0 || base == named)) {
            *text = fr_jinja_substring(*text, 2, text->size);
            fr_jinja_take(text, "_");
            return named;
        }
    }
    return base ? base : 10;
}

jinja_value fr_jinja_parse_int(jinja_vm *vm, jinja_value text, int base)
{
    text = fr_jinja_strip(vm, text, fr_jinja_none(), SIDE_BOTH);
    const bool negative = take_sign(&text);
    base = take_base(&text, base);
    const jinja_value digits = take_digits(vm, &text, base);
    if (digits.size == 0 || text.size > 0) return (jinja_value){0};

    int64_t number = 0;
    for (size_t i = 0; i < digits.size; i++) {
        const int digit = digit_value(digits.data[i]);
        if (!__builtin_mul_overflow(number, base, &number) &&
            !__builtin_add_overflow(number, negative ? -digit : digit, &number))
            continue;
        if (base != 10)
            fr_jinja_unsupported(vm, "integers past 64 bits are supported only in decimal");
        jinja_value big = fr_jinja_string(negative ? "-" : "");
        fr_jinja_put(vm, &big, fr_jinja_strip(vm, digits, fr_jinja_string("0"), SIDE_LEFT));
        big.text_store = NULL; /* a literal is shared between threads, so nothing may extend it */
        return fr_jinja_as(KIND_BIG_INT, big);
    }
    return fr_jinja_int(number);
}

jinja_value fr_jinja_parse_float(jinja_vm *vm, jinja_value text)
{
    text =
        fr_jinja_change_case(vm, fr_jinja_strip(vm, text, fr_jinja_none(), SIDE_BOTH), CASE_LOWER);
    const double sign = take_sign(&text) ? -1 : 1;
    if (fr_jinja_is(text, "inf") || fr_jinja_is(text, "infinity"))
        return fr_jinja_float(sign * INFINITY);
    if (fr_jinja_is(text, "nan")) return fr_jinja_float(NAN);

    /* strtod takes forms that Python does not, and no underscores, so it gets a checked copy. */
    jinja_value plain = take_digits(vm, &text, 10);
    fr_jinja_puts(vm, &plain, ".");
    if (fr_jinja_take(&text, ".")) fr_jinja_put(vm, &plain, take_digits(vm, &text, 10));
    if (plain.size == 1) return (jinja_value){0};
    if (fr_jinja_take(&text, "e")) {
        fr_jinja_puts(vm, &plain, take_sign(&text) ? "e-" : "e");
        const jinja_value power = take_digits(vm, &text, 10);
        if (power.size == 0) return (jinja_value){0};
        fr_jinja_put(vm, &plain, power);
    }
    if (text.size > 0) return (jinja_value){0};
    fr_jinja_put_char(vm, &plain, 0, JINJA_OWN);
    return fr_jinja_float(sign * fr_c_strtod(plain.data, NULL));
}

jinja_value fr_jinja_truncate(jinja_vm *vm, jinja_value number)
{
    if (number.kind == KIND_BIG_INT) return number;
    if (fr_jinja_is_integer(number)) return fr_jinja_int(number.integer);
    const double whole = trunc(fr_jinja_need_float(vm, number));
    if (!isfinite(whole)) fr_jinja_fail(vm, "infinity and NaN have no integer value");
    if (fabs(whole) < 0x1p63) return fr_jinja_int((int64_t)whole);
    return fr_jinja_parse_int(vm, fr_jinja_print_float(vm, whole, 'f', 0, false), 10);
}

static FR_PRINTF(2, 3) jinja_value print(jinja_vm *vm, const char *format, ...)
{
    char printed[MAX_PRECISION + MAX_WHOLE_DIGITS];
    va_list arguments;
    va_start(arguments, format);
    fr_c_vsnprintf(printed, sizeof printed, format, arguments);
    va_end(arguments);
    jinja_value text = fr_jinja_string("");
    fr_jinja_spend(vm, JINJA_STEPS_PER_FLOAT);
    fr_jinja_puts(vm, &text, printed);
    return text;
}

jinja_value fr_jinja_print_float(jinja_vm *vm, double real, char type, int64_t precision,
                                 bool alternate)
{
    if (precision > MAX_PRECISION)
        fr_jinja_stop(vm, FR_ERR_LIMIT, "a precision is above %d", MAX_PRECISION);
    const int digits = (int)precision;
    if (type == 'e') return print(vm, alternate ? "%#.*e" : "%.*e", digits, real);
    if (type == 'f') return print(vm, alternate ? "%#.*f" : "%.*f", digits, real);
    return print(vm, alternate ? "%#.*g" : "%.*g", digits, real);
}
