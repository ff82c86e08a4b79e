/* llama-server's /completion, /infill, /tokenize and /detokenize. */
#include <string.h>

#include "base/utf8.h"
#include "server/api/infill.h"
#include "server/api/llama/line_limits.h"
#include "server/api/report.h"
#include "server/api/request.h"

enum { MAX_RESPONSE_FIELDS = 64 };

static void put_piece(job *j, const choice *c, fr_json text, size_t first_token, bool last)
{
    const bool lists_tokens = j->wants.stream || j->wants.return_tokens;
    const int id_slot = j->slot.placed && c->index == 0 ? (int)j->slot.id : -1;
    FR_PUT(&j->out, FR_FIELD("index", c->index), FR_FIELD("content", text));
    put_ids(j, "tokens", c->result.tokens + first_token,
            lists_tokens ? c->tokens_read - first_token : 0);
    FR_PUT(&j->out, FR_FIELD("stop", last), FR_FIELD("id_slot", id_slot),
           FR_FIELD("tokens_predicted", c->tokens_read),
           FR_FIELD("tokens_evaluated", c->result.prompt_count));
    if (j->wants.logprobs && first_token != c->tokens_read)
        put_logprobs(j, "completion_probabilities", c, first_token, c->tokens_read);
}

static void put_ending(job *j, const choice *c)
{
    const fr_result *r = &c->result;
    const char *stop_type = was_cut(c) ? "limit" : r->stop ? "word" : "eos";
    FR_PUT(&j->out, FR_FIELD("model", j->served->name));
    put_settings(&j->out, "generation_settings", &j->options, &c->seed);
    FR_PUT(
        &j->out, FR_FIELD_IF(c->prompt->text.data, "prompt", c->prompt->text),
        FR_FIELD("has_new_line", FR_BOOL(memchr(r->text, '\n', r->text_size) != NULL)),
        FR_FIELD("truncated", FR_BOOL(r->finish == FR_FINISH_CONTEXT || j->llama.prompt_was_cut)),
        FR_FIELD("stop_type", stop_type), FR_FIELD("stopping_word", r->stop ? r->stop : ""),
        FR_FIELD("tokens_cached", r->prompt_count + r->token_count - (r->token_count > 0)));
}

static void progress(job *j, const choice *c)
{
    IN_EVENT (j, NULL) {
        put_piece(j, c, FR_JSON(""), 0, false);
        put_progress(j, c);
    }
}

static void grow(job *j, const choice *c, const part *p, fr_json text)
{
    (void)p;
    IN_EVENT (j, NULL) {
        put_piece(j, c, text, c->tokens_sent, false);
        put_extras(j, c);
    }
}

static void put_all_fields(job *j, const choice *c)
{
    if (j->wants.stream) {
        put_piece(j, c, FR_JSON(""), c->tokens_sent, true);
        put_ending(j, c);
        put_last_extras(j, c);
    } else {
        put_piece(j, c, FR_STRING(c->result.text, c->result.text_size), 0, true);
        put_ending(j, c);
        put_timings(j, c);
        put_warnings(j);
    }
}

/* A path is keys with slashes between them. */
static const fr_json *follow(const fr_json *object, const char *path)
{
    const size_t size = strcspn(path, "/");
    for (size_t i = 0; object->kind == FR_JSON_OBJECT && i < object->count; i++) {
        const fr_json_member *m = &object->members[i];
        if (m->key_size == size && memcmp(m->key, path, size) == 0)
            return path[size] ? follow(&m->value, path + size + 1) : &m->value;
    }
    return NULL;
}

/* With `response_fields`, the result is written in full and those paths are picked from it.
 * Warnings are never left out. */
static void put_result(job *j, const choice *c)
{
    if (j->llama.field_count == 0) {
        put_all_fields(j, c);
        return;
    }
    const fr_json_writer outer = j->out;
    j->out = (fr_json_writer){0};
    FR_IN_OBJECT (&j->out, NULL) put_all_fields(j, c);
    fr_buffer text = j->out.text;
    j->out = outer;
    fr_arena arena = {0};
    const fr_json *all = NULL;
    if (text.failed || fr_json_parse(&arena, text.data, text.size, &all, NULL) != FR_OK)
        j->out.text.failed = true;
    for (size_t i = 0; !j->out.text.failed && i < j->llama.field_count; i++) {
        const fr_json *value = follow(all, j->llama.fields[i]);
        if (value && strcmp(j->llama.fields[i], "warnings") != 0)
            fr_json_put(&j->out, j->llama.fields[i], *value);
    }
    put_warnings(j);
    fr_arena_free(&arena);
    fr_buffer_free(&text);
}

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, NULL) put_result(j, c);
}

static void put_choices(job *j)
{
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++)
        FR_IN_OBJECT (&j->out, NULL) put_result(j, c);
}

static void whole(job *j)
{
    if (j->choice_count == 1) {
        put_choices(j);
    } else {
        FR_IN_ARRAY (&j->out, NULL) put_choices(j);
    }
}

static const api NATIVE = {&SERVER_SENT_EVENTS, .progress = progress, .grow = grow,
                           .finish = finish, .whole = whole};

static fr_status read_response_fields(job *j, fr_error *error)
{
    const fr_json *paths;
    FR_TRY(get_field(j->body, "response_fields", FR_JSON_ARRAY, &paths, error));
    if (!items_begin(paths)) return FR_OK;
    if (paths->count > MAX_RESPONSE_FIELDS)
        return fr_fail(error, FR_ERR_LIMIT, "%zu response_fields, more than the limit of %d",
                       paths->count, MAX_RESPONSE_FIELDS);
    const char **kept = j->llama.fields = fr_arena_alloc(&j->arena, paths->count, sizeof *kept);
    if (!kept) return fr_fail_memory(error);
    EACH_ITEM (path, paths) {
        if (path->kind != FR_JSON_STRING)
            return fr_fail(error, FR_ERR_MALFORMED, "response_fields must be an array of strings");
        size_t at = 0;
        while (at < j->llama.field_count && strcmp(kept[at], path->text) != 0) at++;
        if (at < j->llama.field_count) continue;
        kept[j->llama.field_count++] = fr_arena_text(&j->arena, path->text, path->count);
        if (!kept[at]) return fr_fail_memory(error);
    }
    return FR_OK;
}

static fr_status read_options(job *j, fr_error *error)
{
    j->api = &NATIVE;
    FR_TRY(read_settings(j, error));
    FR_TRY(read_copies(j, error));
    FR_TRY(read_line_limits(j, error));
    j->options.special_text |= items_begin(fr_json_get(j->body, "preserved_tokens")) != NULL;
    return read_response_fields(j, error);
}

fr_status serve_native(job *j, fr_error *error)
{
    FR_TRY(read_options(j, error));
    FR_TRY(read_prompts(j, FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL, error));
    return read_constraint(j, error);
}

fr_status serve_infill(job *j, fr_error *error)
{
    FR_TRY(read_options(j, error));
    FR_TRY(read_infill_fields(j, error));
    return read_constraint(j, error);
}

/* ---- Tokens ---- */

static void put_token(job *j, fr_token token)
{
    fr_text bytes = token_bytes(j, token);
    const bool is_text = fr_utf8_valid_prefix(bytes.data, bytes.size) == bytes.size;
    FR_IN_OBJECT (&j->out, NULL) {
        FR_PUT(&j->out, FR_FIELD("id", token), FR_FIELD_IF(is_text, "piece", bytes));
        if (!is_text) put_bytes(j, "piece", bytes);
    }
    fr_text_free(&bytes);
}

fr_status serve_tokenize(job *j, fr_error *error)
{
    bool add_special = false, parse_special = true, with_pieces = false;
    FR_TRY(get_bool(j->body, "add_special", &add_special, error));
    FR_TRY(get_bool(j->body, "parse_special", &parse_special, error));
    FR_TRY(get_bool(j->body, "with_pieces", &with_pieces, error));
    const unsigned flags = (add_special ? FR_TOKENIZE_ADD_SPECIAL : 0) |
                           (parse_special ? FR_TOKENIZE_PARSE_SPECIAL : 0);
    const fr_json *content = fr_json_get(j->body, "content");
    if (!fr_json_is(content, FR_JSON_ARRAY))
        FR_TRY(get_field(j->body, "content", FR_JSON_STRING, &content, error));
    prompt p = {0};
    if (content) FR_TRY(tokenize_value(j, content, flags, &p, error));

    FR_IN_OBJECT (&j->out, NULL) {
        FR_IN_ARRAY (&j->out, "tokens") {
            for (size_t i = 0; i < p.count; i++)
                with_pieces ? put_token(j, p.ids[i]) : FR_PUT_ITEM(&j->out, p.ids[i]);
        }
    }
    return FR_OK;
}

fr_status serve_detokenize(job *j, fr_error *error)
{
    const fr_json *tokens;
    FR_TRY(get_field(j->body, "tokens", FR_JSON_ARRAY, &tokens, error));
    EACH_ITEM (item, tokens) {
        if (item->kind != FR_JSON_NUMBER)
            return fr_fail(error, FR_ERR_MALFORMED, "tokens must be an array of token ids");
    }
    prompt p = {0};
    if (tokens) FR_TRY(tokenize_value(j, tokens, 0, &p, error));
    fr_text text;
    FR_TRY(fr_detokenize(j->tokenizer, p.ids, p.count, FR_DETOKENIZE_SPECIAL, &text, error));
    FR_PUT_ITEM(&j->out, FR_OBJECT(FR_FIELD("content", text)));
    fr_text_free(&text);
    return FR_OK;
}
