#include "server/api/infill.h"

#include <string.h>

#include "base/alloc.h"
#include "forerun_tools.h"
#include "server/api/request.h"

enum { USUAL_ANSWER = 128 }; /* tokens that are left free for one of no stated length */

/* What lies around the cursor. */
typedef struct gap {
    prompt prefix;
    prompt line; /* the last of the prefix, which is never cut */
    prompt suffix;
} gap;

bool infill_supported(const fr_tokenizer *tokenizer)
{
    return fr_tokenizer_infill_tokens(tokenizer) != NULL;
}

static fr_status check_supported(const fr_tokenizer *tokenizer, fr_error *error)
{
    if (infill_supported(tokenizer)) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "this model cannot fill in before a suffix, since it lacks the tokens for that, "
                   "such as <|fim_prefix|>; use a model for code, such as Qwen2.5-Coder");
}

/* ---- A prompt grows as ids in a buffer ---- */

static size_t count_of(const fr_buffer *ids)
{
    return ids->size / sizeof(fr_token);
}

static void add_marker(fr_buffer *ids, fr_token marker)
{
    if (marker >= 0) fr_buffer_append(ids, &marker, sizeof marker);
}

static void add_tokens(fr_buffer *ids, prompt p)
{
    if (p.count) fr_buffer_append(ids, p.ids, p.count * sizeof *p.ids);
}

/* A file's text never becomes a special token. */
static fr_status add_text(fr_buffer *ids, const fr_tokenizer *tokenizer, fr_json text,
                          fr_error *error)
{
    fr_tokens tokens;
    FR_TRY(fr_tokenize(tokenizer, text.text, text.count, 0, &tokens, error));
    add_tokens(ids, (prompt){.ids = tokens.ids, .count = tokens.count});
    fr_tokens_free(&tokens);
    return FR_OK;
}

static void add_gap(fr_buffer *ids, const fr_infill_tokens *markers, const gap *g)
{
    add_marker(ids, markers->opening);
    add_marker(ids, markers->prefix);
    add_tokens(ids, g->prefix);
    add_tokens(ids, g->line);
    add_marker(ids, markers->suffix);
    add_tokens(ids, g->suffix);
    add_marker(ids, markers->middle);
}

/* Moves the ids to the job's arena. */
static fr_status keep_ids(job *j, fr_buffer *ids, prompt *p, fr_error *error)
{
    fr_token *kept = ids->failed ? NULL : fr_arena_alloc(&j->arena, ids->size, 1);
    if (kept) memcpy(kept, fr_buffer_text(ids), ids->size);
    *p = (prompt){.ids = kept, .count = count_of(ids)};
    fr_buffer_free(ids);
    return kept ? FR_OK : fr_fail_memory(error);
}

/* ---- A prefix and a suffix ---- */

fr_status infill_prompt(const fr_tokenizer *tokenizer, const char *prefix, size_t prefix_size,
                        const char *suffix, size_t suffix_size, fr_tokens *tokens, fr_error *error)
{
    *tokens = (fr_tokens){0};
    FR_TRY(check_supported(tokenizer, error));
    fr_tokens before = {0}, after = {0};
    fr_status status = fr_tokenize(tokenizer, prefix, prefix_size, 0, &before, error);
    if (status == FR_OK) status = fr_tokenize(tokenizer, suffix, suffix_size, 0, &after, error);
    fr_buffer ids = {0};
    const gap g = {.prefix = {.ids = before.ids, .count = before.count},
                   .suffix = {.ids = after.ids, .count = after.count}};
    add_gap(&ids, fr_tokenizer_infill_tokens(tokenizer), &g);
    fr_tokens_free(&before);
    fr_tokens_free(&after);
    if (status == FR_OK && ids.failed) status = fr_fail_memory(error);
    *tokens = (fr_tokens){(fr_token *)(void *)ids.data, count_of(&ids)};
    if (status != FR_OK) fr_tokens_free(tokens);
    return status;
}

fr_status read_prompts_and_suffix(job *j, fr_error *error)
{
    const fr_json *suffix;
    FR_TRY(get_field(j->body, "suffix", FR_JSON_STRING, &suffix, error));
    if (!suffix || suffix->count == 0)
        return read_prompts(j, FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL, error);
    FR_TRY(check_supported(j->tokenizer, error));
    if (j->wants.echo) return fr_fail(error, FR_ERR_UNSUPPORTED, "echo does not work with suffix");
    gap g = {0};
    FR_TRY(tokenize_value(j, suffix, 0, &g.suffix, error));
    FR_TRY(read_prompts(j, 0, error));
    for (prompt *p = j->prompts; p < j->prompts + j->prompt_count; p++) {
        fr_buffer ids = {0};
        g.prefix = *p;
        add_gap(&ids, fr_tokenizer_infill_tokens(j->tokenizer), &g);
        FR_TRY(keep_ids(j, &ids, p, error));
        FR_TRY(check_length(j, p->count, error));
    }
    return FR_OK;
}

/* ---- /infill: other files come first, in the pattern of Hui et al., arXiv 2409.12186 ---- */

static fr_status read_side(job *j, const char *key, prompt *p, fr_error *error)
{
    const fr_json *value = fr_json_get(j->body, key);
    if (!fr_json_is(value, FR_JSON_ARRAY))
        FR_TRY(require_field(j->body, key, FR_JSON_STRING, &value, error));
    const fr_status status = tokenize_value(j, value, 0, p, error);
    if (status == FR_ERR_MALFORMED) fr_error_prefix(error, "%s", key);
    return status;
}

static fr_status read_gap(job *j, gap *g, fr_error *error)
{
    const fr_json *line;
    FR_TRY(read_side(j, "input_prefix", &g->prefix, error));
    FR_TRY(read_side(j, "input_suffix", &g->suffix, error));
    FR_TRY(get_field(j->body, "prompt", FR_JSON_STRING, &line, error));
    return line ? tokenize_value(j, line, FR_TOKENIZE_PARSE_SPECIAL, &g->line, error) : FR_OK;
}

/* Keeps what is nearest the cursor, with three parts of prefix to one of suffix. Returns the room
 * that is left. */
static size_t fit_gap(job *j, gap *g, size_t room)
{
    const size_t needed = g->prefix.count + g->suffix.count;
    if (needed <= room) return room - needed;
    const size_t before = FR_MIN(g->prefix.count, room - FR_MIN(g->suffix.count, room / 4));
    warn(j,
         "the first %zu tokens of input_prefix and the last %zu of input_suffix are left out, "
         "since they do not fit the context",
         g->prefix.count - before, g->suffix.count - (room - before));
    g->prefix.ids += g->prefix.count - before;
    g->prefix.count = before;
    g->suffix.count = room - before;
    j->llama.prompt_was_cut = true;
    return 0;
}

/* A marker, and a name on a line of its own. */
static fr_status read_heading(job *j, fr_token marker, fr_json name, prompt *p, fr_error *error)
{
    *p = (prompt){0};
    if (marker < 0) return FR_OK;
    fr_buffer line = {0}, ids = {0};
    fr_buffer_append(&line, name.text, name.count);
    fr_buffer_putc(&line, '\n');
    add_marker(&ids, marker);
    const fr_status status = add_text(&ids, j->tokenizer, FR_JSON(line), error);
    ids.failed |= line.failed;
    fr_buffer_free(&line);
    FR_TRY(keep_ids(j, &ids, p, error));
    return status;
}

static fr_status check_chunk(const fr_json *item, fr_error *error)
{
    const fr_json *field;
    FR_TRY(require_field(item, "text", FR_JSON_STRING, &field, error));
    return get_field(item, "filename", FR_JSON_STRING, &field, error);
}

typedef struct chunk {
    prompt heading;
    prompt text;
    struct chunk *next;
} chunk;

static fr_status read_chunk(job *j, const fr_json *item, chunk *c, fr_error *error)
{
    const fr_token marker = fr_tokenizer_infill_tokens(j->tokenizer)->file;
    const fr_json *name = fr_json_get(item, "filename");
    const fr_json rule = FR_JSON("\n\n--- snippet ---\n\n");
    FR_TRY(marker < 0 ? tokenize_value(j, &rule, 0, &c->heading, error)
                      : read_heading(j, marker, name ? *name : FR_JSON("tmp"), &c->heading, error));
    return tokenize_value(j, fr_json_get(item, "text"), 0, &c->text, error);
}

/* Editors list the newest chunk last, so the last ones that fit are kept. */
static fr_status read_chunks(job *j, size_t room, chunk **first, fr_error *error)
{
    const fr_json *extra;
    FR_TRY(get_field(j->body, "input_extra", FR_JSON_ARRAY, &extra, error));
    EACH_ITEM (item, extra)
        FR_TRY(in_item("input_extra", extra, item, check_chunk(item, error), error));
    for (size_t left = extra ? extra->count : 0; left > 0; left--) {
        chunk *c = fr_arena_alloc(&j->arena, 1, sizeof *c);
        if (!c) return fr_fail_memory(error);
        FR_TRY(read_chunk(j, &extra->items[left - 1], c, error));
        if (c->heading.count + c->text.count > room) {
            warn(j, "the first %zu of input_extra are left out, since they do not fit the context",
                 left);
            j->llama.prompt_was_cut = true;
            break;
        }
        room -= c->heading.count + c->text.count;
        c->next = *first;
        *first = c;
    }
    return FR_OK;
}

static fr_status assemble(job *j, prompt *p, fr_error *error)
{
    const fr_infill_tokens *markers = fr_tokenizer_infill_tokens(j->tokenizer);
    gap g = {0};
    prompt repository, file;
    FR_TRY(read_gap(j, &g, error));
    FR_TRY(read_heading(j, markers->repository, FR_JSON("myproject"), &repository, error));
    FR_TRY(read_heading(j, markers->file, FR_JSON("filename"), &file, error));

    const size_t context = (size_t)j->served->context;
    const size_t asked = j->options.max_tokens < 0 ? USUAL_ANSWER : (size_t)j->options.max_tokens;
    const size_t answer = FR_MAX(1, FR_MIN(asked, context / 4));
    const size_t gap_markers = markers->opening < 0 ? 3 : 4;
    const size_t taken = answer + gap_markers + repository.count + file.count + g.line.count;
    chunk *chunks = NULL;
    FR_TRY(read_chunks(j, fit_gap(j, &g, context - FR_MIN(taken, context)), &chunks, error));

    fr_buffer ids = {0};
    add_tokens(&ids, repository);
    for (const chunk *c = chunks; c; c = c->next) {
        add_tokens(&ids, c->heading);
        add_tokens(&ids, c->text);
    }
    add_tokens(&ids, file);
    add_gap(&ids, markers, &g);
    return keep_ids(j, &ids, p, error);
}

fr_status read_infill_fields(job *j, fr_error *error)
{
    if (check_supported(j->tokenizer, error) != FR_OK) {
        j->failure.status = STATUS_NOT_SUPPORTED; /* as llama-server has it */
        return FR_ERR_UNSUPPORTED;
    }
    prompt *p = j->prompts = fr_arena_alloc(&j->arena, 1, sizeof *p);
    if (!p) return fr_fail_memory(error);
    j->prompt_count = 1;

    /* Its parts may be longer than the context, since they are cut to fit. */
    fr_quota *quota = &j->exchange->quota;
    const size_t most = quota->most_tokens;
    quota->most_tokens = FR_MAX(most, MAX_COUNTED_TOKENS);
    FR_TRY(assemble(j, p, error));
    quota->most_tokens = most;
    FR_TRY(check_length(j, p->count, error));

    fr_text text;
    FR_TRY(fr_detokenize(j->tokenizer, p->ids, p->count, FR_DETOKENIZE_SPECIAL, &text, error));
    p->text = (fr_text){fr_arena_text(&j->arena, text.data, text.size), text.size};
    j->repeated_bytes = text.size;
    fr_text_free(&text);
    return p->text.data ? FR_OK : fr_fail_memory(error);
}
