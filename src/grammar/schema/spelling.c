#include "grammar/schema/spelling.h"

#include <string.h>

#include "base/utf8.h"
#include "grammar/syntax/lexer.h"

enum { HIGH_SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, FIRST_ASTRAL = 0x10000, BATCH = 64 };

static fr_expr hex_digit(fr_grammar_builder *b, uint32_t first, uint32_t last)
{
    char digits[23];
    size_t size = 0;
    for (uint32_t value = first; value <= last; value++) {
        digits[size++] = "0123456789abcdef"[value];
        if (value >= 10) digits[size++] = "0123456789ABCDEF"[value];
    }
    digits[size] = '\0';
    return fr_expr_byte_of(b, digits);
}

/* The numbers from `first` to `last`, in exactly `digits` hexadecimal digits. */
static fr_expr hex_range(fr_grammar_builder *b, uint32_t first, uint32_t last, unsigned digits)
{
    if (digits == 1) return hex_digit(b, first, last);
    const uint32_t unit = 1U << 4 * (digits - 1);
    fr_expr range = FR_EXPR_NOTHING;
    while (first <= last) {
        const bool whole = first % unit == 0 && last - first >= unit - 1;
        const uint32_t end =
            whole ? (last + 1) / unit * unit - 1 : FR_MIN(last, first | (unit - 1));
        const fr_expr rest = hex_range(b, first % unit, end % unit, digits - 1);
        range = fr_expr_or(b, range, FR_CONCAT(b, hex_digit(b, first / unit, end / unit), rest));
        first = end + 1;
    }
    return range;
}

/* What follows the first "\u", for a range that holds no surrogates. */
static fr_expr code_units(fr_grammar_builder *b, fr_range range)
{
    fr_expr units = FR_EXPR_NOTHING;
    if (range.first < FIRST_ASTRAL)
        units = hex_range(b, range.first, FR_MIN(range.last, FIRST_ASTRAL - 1), 4);
    if (range.last < FIRST_ASTRAL) return units;

    const uint32_t last = range.last - FIRST_ASTRAL;
    for (uint32_t first = FR_MAX(range.first, FIRST_ASTRAL) - FIRST_ASTRAL; first <= last;) {
        const bool whole = first % 1024 == 0 && last - first >= 1023;
        const uint32_t end = whole ? (last + 1) / 1024 * 1024 - 1 : FR_MIN(last, first | 1023);
        const fr_expr high =
            hex_range(b, HIGH_SURROGATES + first / 1024, HIGH_SURROGATES + end / 1024, 4);
        const fr_expr low =
            hex_range(b, LOW_SURROGATES + first % 1024, LOW_SURROGATES + end % 1024, 4);
        units = fr_expr_or(b, units, FR_CONCAT(b, high, fr_expr_text(b, "\\u"), low));
        first = end + 1;
    }
    return units;
}

static fr_expr unescaped(fr_grammar_builder *b, const fr_range *ranges, size_t count, bool python)
{
    const uint32_t quote = python ? '\'' : '"';
    const fr_range allowed[] = {
        {'\t', python ? '\n' : 0}, {' ', quote - 1}, {quote + 1, '['}, {']', FR_MAX_CODE_POINT}};
    fr_range kept[BATCH + FR_COUNT_OF(allowed)];
    size_t kept_count = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < FR_COUNT_OF(allowed); k++) {
            const fr_range both = {FR_MAX(ranges[i].first, allowed[k].first),
                                   FR_MIN(ranges[i].last, allowed[k].last)};
            if (both.first <= both.last) kept[kept_count++] = both;
        }
    }
    return kept_count ? fr_expr_characters(b, kept, kept_count) : FR_EXPR_NOTHING;
}

static fr_expr short_escapes(fr_grammar_builder *b, const fr_range *ranges, size_t count,
                             bool python)
{
    const char *const all = python ? "\"\\'bfnrt" : "\"\\/bfnrt";
    const uint8_t meanings[] = {'"', '\\', (uint8_t)all[2], '\b', '\f', '\n', '\r', '\t'};
    char letters[sizeof meanings + 1] = {0};
    size_t size = 0;
    for (size_t k = 0; k < sizeof meanings; k++)
        for (size_t i = 0; i < count; i++)
            if (ranges[i].first <= meanings[k] && meanings[k] <= ranges[i].last)
                letters[size++] = all[k];
    return size ? fr_expr_byte_of(b, letters) : FR_EXPR_NOTHING;
}

/* What follows Python's "\x". */
static fr_expr byte_escapes(fr_grammar_builder *b, const fr_range *ranges, size_t count)
{
    fr_expr digits = FR_EXPR_NOTHING;
    for (size_t i = 0; i < count && ranges[i].first <= 0xFF; i++)
        digits =
            fr_expr_or(b, digits, hex_range(b, ranges[i].first, FR_MIN(ranges[i].last, 0xFF), 2));
    return digits;
}

static fr_expr spell_set(const fr_speller *speller, const fr_range *ranges, size_t count,
                         fr_escapes spelling)
{
    fr_grammar_builder *b = speller->builder;
    const bool python = speller->quoting == FR_AS_PYTHON;
    const bool printable = ranges[0].first >= ' ' && ranges[count - 1].last <= '~';
    fr_expr plain = FR_EXPR_NOTHING;
    fr_expr units = FR_EXPR_NOTHING;
    for (size_t at = 0; at < count; at += BATCH) {
        const size_t size = FR_MIN(BATCH, count - at);
        plain = fr_expr_or(b, plain, unescaped(b, ranges + at, size, python));
        if (printable && spelling == FR_USUAL_ESCAPES) continue;
        fr_expr batch[BATCH];
        for (size_t i = 0; i < size; i++) batch[i] = code_units(b, ranges[at + i]);
        units = fr_expr_or(b, units, fr_expr_or_all(b, batch, size));
    }
    fr_expr escape = fr_expr_or(b, short_escapes(b, ranges, count, python),
                                FR_CONCAT(b, fr_expr_text(b, "u"), units));
    if (python && units != FR_EXPR_NOTHING)
        escape =
            FR_OR(b, escape, FR_CONCAT(b, fr_expr_text(b, "x"), byte_escapes(b, ranges, count)));
    return fr_expr_or(b, plain, FR_CONCAT(b, fr_expr_text(b, "\\"), escape));
}

static fr_expr spell(fr_speller *speller, const fr_range *ranges, size_t count, fr_escapes spelling)
{
    if (speller->quoting == FR_AS_RAW) return fr_expr_characters(speller->builder, ranges, count);
    if (count > 1 || ranges->first != ranges->last || ranges->first >= 128)
        return spell_set(speller, ranges, count, spelling);
    fr_expr *known = &speller->ascii[spelling][ranges->first];
    if (*known == FR_EXPR_NOTHING) *known = spell_set(speller, ranges, 1, spelling);
    return *known;
}

static fr_expr spell_usual(void *speller, fr_grammar_builder *b, const fr_range *ranges,
                           size_t count)
{
    (void)b;
    return spell(speller, ranges, count, FR_USUAL_ESCAPES);
}

static fr_expr spell_every(void *speller, fr_grammar_builder *b, const fr_range *ranges,
                           size_t count)
{
    (void)b;
    return spell(speller, ranges, count, FR_ALL_ESCAPES);
}

void fr_speller_init(fr_speller *speller, fr_grammar_builder *builder, fr_quoting quoting)
{
    static const fr_range all[] = {{0, HIGH_SURROGATES - 1}, {0xE000, FR_MAX_CODE_POINT}};
    *speller = (fr_speller){.builder = builder, .quoting = quoting};
    speller->character = spell(speller, all, FR_COUNT_OF(all), FR_ALL_ESCAPES);
    speller->any_text = fr_expr_repeat(builder, speller->character, 0, FR_UNBOUNDED);
}

fr_expr fr_spell_text(fr_speller *speller, const char *text, size_t size, fr_escapes spelling,
                      fr_expr *scratch)
{
    if (speller->quoting == FR_AS_RAW) return fr_expr_literal(speller->builder, text, size);
    size_t count = 0;
    for (size_t at = 0; at < size;) {
        uint32_t character = 0;
        const size_t length = fr_utf8_decode(text + at, size - at, &character);
        if (length == 0) return FR_EXPR_NOTHING;
        scratch[count++] = spell(speller, &(fr_range){character, character}, 1, spelling);
        at += length;
    }
    return fr_expr_concat_all(speller->builder, scratch, count);
}

static fr_regex_syntax syntax_of(fr_speller *speller, fr_escapes spelling)
{
    return (fr_regex_syntax){.spell = spelling == FR_USUAL_ESCAPES ? spell_usual : spell_every,
                             .spell_excluded = spell_every,
                             .spell_user = speller};
}

fr_status fr_spell_pattern(fr_speller *speller, const char *pattern, size_t size,
                           fr_escapes spelling, fr_expr *expr, fr_error *error)
{
    fr_regex_syntax syntax = syntax_of(speller, spelling);
    syntax.dialect = FR_DIALECT_ECMA;
    syntax.search = true;
    return fr_regex_parse(speller->builder, pattern, size, &syntax, expr, NULL, error);
}

fr_status fr_spell_grammar(fr_speller *speller, fr_grammar_kind kind, const char *text, size_t size,
                           fr_escapes spelling, fr_expr lexemes, fr_symbol *symbol, fr_error *error)
{
    /* With these words, Lark may take the complement of any of its terminals. */
    const bool excludes = memchr(text, '~', size) || strstr(text, "lazy") || strstr(text, "suffix");
    const fr_regex_syntax syntax = syntax_of(speller, excludes ? FR_ALL_ESCAPES : spelling);
    fr_lexer source = {.builder = speller->builder,
                       .text = text,
                       .size = size,
                       .error = error,
                       .spelling = &syntax,
                       .lexemes = lexemes};
    return fr_parse_embedded(&source, kind, symbol);
}
