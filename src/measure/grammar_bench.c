#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/sort.h"
#include "base/system.h"
#include "forerun_tools.h"
#include "grammar/grammar.h"
#include "tokenizer/tokenizer.h"

typedef struct times {
    double *us;
    size_t count;
    size_t capacity;
} times;

typedef struct bench {
    const fr_tokenizer *tokenizer;
    fr_grammar_report *report;
    times masks;
    times compiles;
    fr_buffer text;
    fr_error *error;
} bench;

static fr_status record(bench *b, times *list, double start_ms)
{
    const double us = (fr_now_ms() - start_ms) * 1000;
    if (!FR_RESERVE(list->us, list->capacity, list->count + 1)) return fr_fail_memory(b->error);
    list->us[list->count++] = us;
    return FR_OK;
}

static fr_time_summary summarise(times *list)
{
    const size_t count = list->count;
    if (count == 0) return (fr_time_summary){0};
    fr_sort_doubles(list->us, count);
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += list->us[i];
    return (fr_time_summary){sum / (double)count, list->us[count / 2], list->us[count * 99 / 100],
                             list->us[count - 1]};
}

static void dump_number(fr_buffer *out, const fr_json *value)
{
    if (value->is_integer && value->text) {
        fr_buffer_puts(out, value->number == 0 ? "0" : value->text);
    } else if (isfinite(value->number)) {
        fr_json_write_double(out, value->number);
    } else {
        fr_buffer_puts(out, value->number < 0 ? "-Infinity" : "Infinity");
    }
}

/* As Python's json.dumps, with ensure_ascii off. */
static void dump(fr_buffer *out, const fr_json *value)
{
    const bool is_object = value->kind == FR_JSON_OBJECT;
    switch (value->kind) {
    case FR_JSON_NULL: fr_buffer_puts(out, "null"); return;
    case FR_JSON_BOOL: fr_buffer_puts(out, value->boolean ? "true" : "false"); return;
    case FR_JSON_NUMBER: dump_number(out, value); return;
    case FR_JSON_STRING: fr_json_write_string(out, value->text, value->count); return;
    default: break;
    }
    fr_buffer_putc(out, is_object ? '{' : '[');
    for (size_t i = 0; i < value->count; i++) {
        if (i > 0) fr_buffer_puts(out, ", ");
        if (is_object) {
            fr_json_write_string(out, value->members[i].key, value->members[i].key_size);
            fr_buffer_puts(out, ": ");
        }
        dump(out, is_object ? &value->members[i].value : &value->items[i]);
    }
    fr_buffer_putc(out, is_object ? '}' : ']');
}

/* NULL stands for a JSON null, as it does in look-ups. */
static fr_status spell(bench *b, const fr_json *value)
{
    fr_buffer_truncate(&b->text, 0);
    dump(&b->text, value ? value : &(fr_json){.kind = FR_JSON_NULL});
    return b->text.failed ? fr_fail_memory(b->error) : FR_OK;
}

static fr_status walk(bench *b, fr_matcher *matcher, const fr_tokens *tokens, bool *accepted)
{
    *accepted = true;
    for (size_t i = 0; i < tokens->count && *accepted; i++) {
        const double start = fr_now_ms();
        const uint64_t *mask;
        FR_TRY(fr_matcher_mask(matcher, &mask, b->error));
        *accepted = fr_mask_has(mask, tokens->ids[i]);
        if (*accepted) FR_TRY(fr_matcher_consume(matcher, tokens->ids[i], accepted, b->error));
        FR_TRY(record(b, &b->masks, start));
    }
    *accepted = *accepted && fr_matcher_is_accepting(matcher);
    return FR_OK;
}

static fr_status run_tests(bench *b, const fr_grammar *grammar, const fr_json *tests)
{
    bool false_accept = false;
    bool false_reject = false;
    for (size_t i = 0; i < tests->count; i++) {
        const bool valid = fr_json_bool(fr_json_get(&tests->items[i], "valid"), false);
        FR_TRY(spell(b, fr_json_get(&tests->items[i], "data")));
        fr_tokens tokens;
        FR_TRY(fr_tokenize_continuation(b->tokenizer, b->text.data, b->text.size,
                                        FR_TOKENIZE_PARSE_SPECIAL, &tokens, b->error));
        bool accepted = false;
        fr_matcher *matcher;
        fr_status status = fr_matcher_create(grammar, &matcher, b->error);
        if (status == FR_OK) status = walk(b, matcher, &tokens, &accepted);
        fr_matcher_destroy(matcher); /* so that no instance gains from the one before */
        fr_tokens_free(&tokens);
        FR_TRY(status);
        false_accept |= accepted && !valid;
        false_reject |= !accepted && valid;
    }
    b->report->passed += !false_accept && !false_reject;
    b->report->false_accepts += false_accept;
    b->report->false_rejects += false_reject;
    return FR_OK;
}

static bool is_case(const fr_json *line)
{
    const fr_json *tests = fr_json_get(line, "tests");
    if (!fr_json_get(line, "schema") || !fr_json_is(tests, FR_JSON_ARRAY)) return false;
    for (size_t i = 0; i < tests->count; i++) {
        if (!fr_json_is(fr_json_get(&tests->items[i], "valid"), FR_JSON_BOOL)) return false;
    }
    return true;
}

static fr_status run_case(bench *b, const fr_json *line)
{
    if (!is_case(line)) {
        return fr_fail(
            b->error, FR_ERR_MALFORMED,
            "a case needs a \"schema\", and \"tests\" that say whether they are \"valid\"");
    }
    b->report->cases++;
    FR_TRY(spell(b, fr_json_get(line, "schema")));
    const double start = fr_now_ms();
    fr_grammar *grammar;
    fr_matcher *matcher = NULL;
    fr_status status = fr_grammar_compile(b->tokenizer, FR_GRAMMAR_JSON_SCHEMA, b->text.data,
                                          b->text.size, NULL, &grammar, b->error);
    if (status == FR_OK) status = fr_matcher_create(grammar, &matcher, b->error);
    if (status == FR_OK) status = record(b, &b->compiles, start);
    fr_matcher_destroy(matcher);
    if (status == FR_OK) status = run_tests(b, grammar, fr_json_get(line, "tests"));
    fr_grammar_free(grammar);
    b->report->refused += status != FR_OK;
    return status == FR_ERR_MEMORY ? status : FR_OK;
}

static fr_status run_line(bench *b, const char *text, size_t size)
{
    while (size > 0 && strchr(" \t\r", text[size - 1])) size--;
    if (size == 0) return FR_OK;
    fr_arena arena = {0};
    const fr_json *line;
    fr_status status = fr_json_parse(&arena, text, size, &line, b->error);
    if (status == FR_OK) status = run_case(b, line);
    fr_arena_free(&arena);
    return status;
}

fr_status fr_grammar_bench(const fr_tokenizer *tokenizer, const char *cases, size_t size,
                           fr_grammar_report *report, fr_error *error)
{
    *report = (fr_grammar_report){0};
    const fr_token_index *index; /* part of loading a tokenizer, not of the first compilation */
    fr_status status = fr_token_index_of(tokenizer, &index, error);
    bench b = {.tokenizer = tokenizer, .report = report, .error = error};
    for (size_t at = 0, line = 1; at < size && status == FR_OK; line++) {
        const char *end = memchr(cases + at, '\n', size - at);
        const size_t length = end ? (size_t)(end - cases) - at : size - at;
        status = run_line(&b, cases + at, length);
        if (status != FR_OK) fr_error_prefix(error, "line %zu", line);
        at += length + 1;
    }
    report->masks = b.masks.count;
    report->mask_us = summarise(&b.masks);
    report->compile_us = summarise(&b.compiles);
    if (status != FR_OK) *report = (fr_grammar_report){0};
    fr_free(b.masks.us);
    fr_free(b.compiles.us);
    fr_buffer_free(&b.text);
    return status;
}
