/* `grammar check` and `grammar bench`. */
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/commands/commands.h"

static struct {
    const char *prompt;
    const char *file;
    bool json;
} given;

static const char JSON_SPACE[] = " \t\r\n";

typedef struct verdict {
    fr_match match;
    size_t offset;
    size_t line;
    size_t column; /* in characters */
    bool is_json;
    bool only_line_end; /* all would match but for the line ends that close the text */
} verdict;

static size_t size_without(const fr_text *text, size_t start, const char *trailing)
{
    size_t end = text->size;
    while (end > start && text->data[end - 1] && strchr(trailing, text->data[end - 1])) end--;
    return end;
}

/* A schema's grammar spells a JSON value, and a JSON file may have space around that. */
static fr_status judge(const fr_grammar *grammar, bool is_json, const fr_text *text, verdict *v,
                       fr_error *error)
{
    const size_t start = is_json ? strspn(text->data, JSON_SPACE) : 0;
    const size_t end = is_json ? size_without(text, start, JSON_SPACE) : text->size;
    *v = (verdict){.line = 1, .column = 1, .is_json = is_json};
    FR_TRY(
        fr_grammar_check(grammar, text->data + start, end - start, &v->match, &v->offset, error));
    const size_t bare = size_without(text, 0, "\r\n");
    if (!is_json && v->match != FR_MATCH_COMPLETE && bare < end && v->offset >= bare) {
        fr_match match;
        FR_TRY(fr_grammar_check(grammar, text->data, bare, &match, NULL, error));
        v->only_line_end = match == FR_MATCH_COMPLETE;
    }
    v->offset += start;
    while (v->offset > 0 && (text->data[v->offset] & 0xC0) == 0x80) v->offset--;
    for (const char *c = text->data; c < text->data + v->offset; c++) {
        v->line += *c == '\n';
        v->column = *c == '\n' ? 1 : v->column + ((*c & 0xC0) != 0x80);
    }
    return FR_OK;
}

static fr_status print_verdict(const fr_text *text, const verdict *v, fr_error *error)
{
    if (given.json) {
        static const char *const MATCHES[] = {[FR_MATCH_COMPLETE] = "complete",
                                              [FR_MATCH_UNFINISHED] = "unfinished",
                                              [FR_MATCH_FAILED] = "failed"};
        return print_json(FR_OBJECT(FR_FIELD("match", MATCHES[v->match]),
                                    FR_FIELD("offset", v->offset), FR_FIELD("line", v->line),
                                    FR_FIELD("column", v->column)),
                          error);
    }
    fr_buffer line = {0};
    const char *rest = text->data + v->offset;
    if (v->match == FR_MATCH_COMPLETE) {
        fr_buffer_puts(&line, "the text matches");
    } else {
        fr_buffer_printf(&line, "no match at line %zu, column %zu (byte %zu): ", v->line, v->column,
                         v->offset);
        if (v->only_line_end) {
            fr_buffer_puts(&line, "the text would match without its final newline; remove that, "
                                  "or allow it in the grammar");
        } else if (v->match == FR_MATCH_UNFINISHED) {
            fr_buffer_puts(&line, "the text ends too early");
        } else if (rest[0] == '\r' && rest[1] == '\n') {
            fr_buffer_puts(&line, "the grammar does not allow a Windows line end (\\r\\n)");
        } else {
            size_t size = 1;
            while ((rest[size] & 0xC0) == 0x80) size++;
            fr_buffer_puts(&line, "the grammar does not allow ");
            fr_json_write_string(&line, rest, size);
            if (v->is_json)
                fr_buffer_puts(&line, " (a schema's grammar also limits key order and whitespace)");
        }
    }
    return print_line(&line, error);
}

static fr_status check(arguments *a, fr_error *error)
{
    fr_tokenizer *tokenizer = NULL;
    fr_grammar *grammar = NULL;
    fr_text text = {0};
    verdict v;
    fr_status status = a->model ? open_tokenizer(a, &tokenizer, error) : FR_OK;
    if (status == FR_OK) status = fr_open_grammar(tokenizer, a->settings, &grammar, error);
    if (status == FR_OK && !grammar)
        status = fr_fail(error, FR_ERR_ARGUMENT,
                         "which grammar? Give --grammar-file, --json-schema-file or --regex");
    if (status == FR_OK) status = read_input(given.prompt, given.file, &text, error);
    if (status == FR_OK) status = judge(grammar, has_schema(a), &text, &v, error);
    if (status == FR_OK) status = print_verdict(&text, &v, error);
    if (status == FR_OK && v.match != FR_MATCH_COMPLETE) a->exit_status = EXIT_FAILED;
    fr_text_free(&text);
    fr_grammar_free(grammar);
    fr_tokenizer_close(tokenizer);
    return status;
}

static const flag CHECK_FLAGS[] = {
    {PROMPT_FLAG(&given.prompt)},    {FILE_FLAG(&given.file)},    {JSON_FLAG(&given.json)},
    {.setting = "grammar"},          {.setting = "grammar_file"}, {.setting = "json_schema"},
    {.setting = "json_schema_file"}, {.setting = "regex"},        {0},
};

const command GRAMMAR_CHECK_COMMAND = {
    .name = "grammar check",
    .usage = "(--grammar-file G | --json-schema-file S | --regex R) [-f FILE | -p TEXT] [-m MODEL]",
    .summary = "Say whether a text matches a grammar, and if not, where it fails",
    .flags = CHECK_FLAGS,
    .groups = FR_ABOUT_HUB,
    .model_needs_flag = true,
    .run = check,
};

/* zlib passes a file that is not compressed through as it is. A NULL path is standard input. */
static fr_status read_unzipped(const char *path, const char *name, fr_text *text, fr_error *error)
{
    gzFile file = path ? gzopen(path, "rb") : gzdopen(dup(STDIN_FILENO), "rb");
    if (!file) return fr_fail_errno(error, name);
    fr_buffer all = {0};
    char chunk[1 << 16];
    for (int size; all.size <= MAX_INPUT_BYTES && (size = gzread(file, chunk, sizeof chunk)) > 0;)
        fr_buffer_append(&all, chunk, (size_t)size);
    int fault = Z_OK;
    gzerror(file, &fault);
    fr_status status = FR_OK;
    if (fault == Z_ERRNO) {
        status = fr_fail_errno(error, name);
    } else if (fault != Z_OK) {
        status =
            fr_fail(error, FR_ERR_MALFORMED, "%s: the gzip data is damaged or cut short", name);
    } else if (all.size > MAX_INPUT_BYTES) {
        status = fr_fail(error, FR_ERR_LIMIT, "%s: more than the limit of %s", name,
                         format_bytes(MAX_INPUT_BYTES).text);
    } else {
        status = fr_buffer_finish(&all, text, error);
    }
    fr_buffer_free(&all);
    gzclose(file);
    return status;
}

#define TIMES(t) \
    FR_OBJECT(FR_FIELD("mean", (t).mean), FR_FIELD("p50", (t).p50), FR_FIELD("p99", (t).p99), \
              FR_FIELD("max", (t).max))

static void print_times(const char *name, fr_time_summary t)
{
    printf("%s: mean %.1f us, p50 %.1f, p99 %.1f, max %.1f\n", name, t.mean, t.p50, t.p99, t.max);
}

static fr_status print_report(const fr_grammar_report *r, fr_error *error)
{
    if (given.json) {
        return print_json(FR_OBJECT(FR_FIELD("cases", r->cases), FR_FIELD("passed", r->passed),
                                    FR_FIELD("refused", r->refused),
                                    FR_FIELD("false_accepts", r->false_accepts),
                                    FR_FIELD("false_rejects", r->false_rejects),
                                    FR_FIELD("mask_us", TIMES(r->mask_us)),
                                    FR_FIELD("compile_us", TIMES(r->compile_us))),
                          error);
    }
    printf("%zu cases: %zu passed, %zu refused, %zu false accepts, %zu false rejects\n", r->cases,
           r->passed, r->refused, r->false_accepts, r->false_rejects);
    print_times("mask", r->mask_us);
    print_times("compile", r->compile_us);
    return FR_OK;
}

static fr_status run_cases(const fr_tokenizer *tokenizer, fr_text *cases, fr_grammar_report *report,
                           fr_error *error)
{
    FR_TRY(fr_text_decode(cases, error));
    fr_text_unify_line_ends(cases);
    FR_TRY(fr_grammar_bench(tokenizer, cases->data, cases->size, report, error));
    return report->cases ? FR_OK : fr_fail(error, FR_ERR_MALFORMED, "there is no case in it");
}

static fr_status bench(arguments *a, fr_error *error)
{
    const char *path = input_path(given.file);
    const char *name = path ? path : FR_STANDARD_INPUT;
    fr_tokenizer *tokenizer = NULL;
    fr_text cases = {0};
    fr_grammar_report report;
    fr_status status = open_tokenizer(a, &tokenizer, error);
    if (status == FR_OK) status = read_unzipped(path, name, &cases, error);
    if (status == FR_OK) {
        status = run_cases(tokenizer, &cases, &report, error);
        if (status != FR_OK) fr_error_prefix(error, "%s", name);
    }
    if (status == FR_OK) status = print_report(&report, error);
    fr_text_free(&cases);
    fr_tokenizer_close(tokenizer);
    return status;
}

static const flag BENCH_FLAGS[] = {{FILE_FLAG(&given.file)}, {JSON_FLAG(&given.json)}, {0}};

const command GRAMMAR_BENCH_COMMAND = {
    .name = "grammar bench",
    .usage = "-m MODEL -f CASES.jsonl[.gz] [--json]",
    .summary = "Walk MaskBench cases token by token, and time the masks",
    .flags = BENCH_FLAGS,
    .groups = FR_ABOUT_HUB,
    .model_needs_flag = true,
    .run = bench,
};
