#include "base/json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/c_locale.h"
#include "base/utf8.h"

static void write_escape(fr_buffer *out, char c)
{
    static const char meanings[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    const char *meaning = memchr(meanings, c, sizeof meanings - 1);
    if (meaning) {
        fr_buffer_append(out, (char[]){'\\', letters[meaning - meanings]}, 2);
    } else {
        fr_buffer_printf(out, "\\u%04x", (unsigned)c);
    }
}

void fr_json_write_string(fr_buffer *out, const char *text, size_t size)
{
    fr_buffer_putc(out, '"');
    size_t written = 0;
    for (size_t i = 0; i < size;) {
        uint32_t c;
        const size_t length = fr_utf8_decode(text + i, size - i, &c);
        if (length && c >= 0x20 && c != '"' && c != '\\') {
            i += length;
            continue;
        }
        fr_buffer_append(out, text + written, i - written);
        if (length) {
            write_escape(out, text[i]);
        } else {
            fr_utf8_append(out, FR_REPLACEMENT_CHARACTER);
        }
        written = ++i;
    }
    if (written < size) fr_buffer_append(out, text + written, size - written);
    fr_buffer_putc(out, '"');
}

/* digits * 10^exponent */
typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

static decimal round_to_digits(double value, int count)
{
    char text[48];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    const char *mark = strrchr(text, 'e');
    decimal rounded = {.exponent = (int)strtol(mark + 1, NULL, 10) - (count - 1)};
    for (const char *c = text; c < mark; c++) { /* skips the point, however the locale spells it */
        if (*c >= '0' && *c <= '9') rounded.digits = rounded.digits * 10 + (uint64_t)(*c - '0');
    }
    return rounded;
}

static double read_back(decimal number)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", number.digits, number.exponent);
    return fr_c_strtod(text, NULL);
}

/* May end in zeros: any shorter spelling of a normal double shows in its first 15 digits. */
static decimal shortest_decimal(double value)
{
    for (int count = isnormal(value) ? 15 : 1; count < 17; count++) {
        decimal candidate = round_to_digits(value, count);
        const double nearest = read_back(candidate);
        if (nearest == value) return candidate;
        /* Doubles lie twice as far apart above a power of two, so rounding up may still fit. */
        candidate.digits++;
        if (nearest < value && read_back(candidate) == value) return candidate;
    }
    return round_to_digits(value, 17);
}

void fr_json_write_double(fr_buffer *out, double value)
{
    static const char zeros[] = "0000000000000000";
    if (!isfinite(value)) {
        fr_buffer_puts(out, "null");
        return;
    }
    if (signbit(value)) fr_buffer_putc(out, '-');
    const decimal number = shortest_decimal(fabs(value));
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number.digits);
    const int point = count + number.exponent; /* digits before the decimal point */
    while (count > 1 && digits[count - 1] == '0') digits[--count] = '\0';

    if (point < -3 || point > 16) {
        fr_buffer_printf(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1,
                         point - 1);
    } else if (point <= 0) {
        fr_buffer_printf(out, "0.%.*s%s", -point, zeros, digits);
    } else if (point >= count) {
        fr_buffer_printf(out, "%s%.*s.0", digits, point - count, zeros);
    } else {
        fr_buffer_printf(out, "%.*s.%s", point, digits, digits + point);
    }
}
