/* OpenAI's text completions. */
#include "base/utf8.h"
#include "server/api/infill.h"
#include "server/api/report.h"
#include "server/api/request.h"

/* Positions run over the prompt and then the answer. Nothing predicts the first. */
static fr_text bytes_at(job *j, const choice *c, size_t position)
{
    return position < c->prompt->count ? token_bytes(j, c->prompt->ids[position])
                                       : answer_token_bytes(j, c, position - c->prompt->count);
}

static float logprob_at(const fr_result *r, size_t position)
{
    return position < r->prompt_count ? r->prompt_logprobs[position - 1]
                                      : r->logprobs[position - r->prompt_count];
}

static fr_logprob top_at(const fr_result *r, size_t position, size_t rank)
{
    return position < r->prompt_count
               ? r->prompt_top_logprobs[(position - 1) * r->top_count + rank]
               : r->top_logprobs[(position - r->prompt_count) * r->top_count + rank];
}

static size_t count_characters(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += (text[i] & 0xC0) != 0x80;
    return count;
}

/* A part of a character is spelled by its bytes, as OpenAI does, so that tokens stay distinct. With
 * `top`, the token is the key of that log-probability. Frees the bytes. */
static void put_token(job *j, fr_text bytes, const fr_logprob *top)
{
    fr_buffer spelled = {0};
    const bool whole = fr_utf8_valid_prefix(bytes.data, bytes.size) == bytes.size;
    for (size_t i = 0; !whole && i < bytes.size; i++)
        fr_buffer_printf(&spelled, "%s\\x%02x", i ? "" : "bytes:", (uint8_t)bytes.data[i]);
    const fr_json name = whole ? FR_JSON(bytes) : FR_JSON(spelled);
    if (top) {
        FR_PUT(&j->out, {name.text, name.count, FR_JSON(finite_or_extreme(top->logprob))});
    } else {
        FR_PUT_ITEM(&j->out, name);
    }
    j->out.text.failed |= spelled.failed;
    fr_buffer_free(&spelled);
    fr_text_free(&bytes);
}

static void put_top(job *j, const fr_result *r, size_t position)
{
    FR_IN_OBJECT (&j->out, NULL) {
        for (size_t rank = 0; rank < r->top_count; rank++) {
            const fr_logprob top = top_at(r, position, rank);
            put_token(j, token_bytes(j, top.token), &top);
        }
    }
}

/* Four parallel arrays, for the positions from `first` to `end`. */
static void put_scores(job *j, choice *c, size_t first, size_t end)
{
    fr_json_writer *out = &j->out;
    FR_IN_ARRAY (out, "tokens")
        for (size_t at = first; at < end; at++) put_token(j, bytes_at(j, c, at), NULL);
    FR_IN_ARRAY (out, "token_logprobs") {
        for (size_t at = first; at < end; at++)
            FR_PUT_ITEM(out, at ? FR_JSON(finite_or_extreme(logprob_at(&c->result, at))) : FR_NULL);
    }
    FR_IN_ARRAY (out, "top_logprobs") {
        for (size_t at = first; at < end && !out->text.failed; at++)
            at ? put_top(j, &c->result, at) : FR_PUT_ITEM(out, FR_NULL);
    }
    FR_IN_ARRAY (out, "text_offset") {
        for (size_t at = first; at < end; at++) {
            FR_PUT_ITEM(out, c->characters_sent);
            fr_text bytes = bytes_at(j, c, at);
            c->characters_sent += count_characters(bytes.data, bytes.size);
            fr_text_free(&bytes);
        }
    }
}

/* `first` is a position. */
static void put_choice(job *j, const choice *c, fr_json text, size_t first, const char *reason)
{
    FR_PUT(&j->out, FR_FIELD("index", c->index), FR_FIELD("text", text),
           FR_FIELD_IF(!j->wants.logprobs, "logprobs", FR_NULL));
    if (j->wants.logprobs) {
        FR_IN_OBJECT (&j->out, "logprobs")
            put_scores(j, &j->choices[c->index], first, c->prompt->count + c->tokens_read);
    }
    FR_PUT(&j->out, FR_FIELD("finish_reason", reason));
}

/* The prompt if it is to be echoed, and then `size` bytes of the answer. */
static void put_from_start(job *j, const choice *c, size_t size, const char *reason)
{
    fr_buffer text = {0};
    if (j->wants.echo && c->prompt->text.data) {
        fr_buffer_append(&text, c->prompt->text.data, c->prompt->text.size);
    } else if (j->wants.echo) {
        fr_text spelled;
        text.failed = fr_detokenize(j->tokenizer, c->prompt->ids, c->prompt->count,
                                    FR_DETOKENIZE_SPECIAL, &spelled, NULL) == FR_ERR_MEMORY;
        fr_buffer_append(&text, spelled.data, spelled.size);
        fr_text_free(&spelled);
    }
    fr_buffer_append(&text, c->result.text, size);
    put_choice(j, c, FR_JSON(text), j->wants.echo ? 0 : c->prompt->count, reason);
    j->out.text.failed |= text.failed;
    fr_buffer_free(&text);
}

static void begin(job *j, const choice *c)
{
    if (!j->wants.echo) return;
    IN_EVENT (j, NULL) {
        put_completion_header(j);
        FR_IN_ARRAY (&j->out, "choices")
            FR_IN_OBJECT (&j->out, NULL) put_from_start(j, c, 0, NULL);
    }
}

static void put_chunk(job *j, const choice *c, fr_json text, const char *reason)
{
    put_completion_header(j);
    FR_IN_ARRAY (&j->out, "choices")
        FR_IN_OBJECT (&j->out, NULL)
            put_choice(j, c, text, c->prompt->count + c->tokens_sent, reason);
}

static void grow(job *j, const choice *c, const part *p, fr_json text)
{
    (void)p;
    IN_EVENT (j, NULL) {
        put_chunk(j, c, text, NULL);
        put_extras(j, c);
    }
}

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, NULL) {
        put_chunk(j, c, FR_JSON(""), finish_reason(c));
        put_last_extras(j, c);
    }
}

static void put_whole_choice(job *j, const choice *c)
{
    put_from_start(j, c, c->result.text_size, finish_reason(c));
}

static void whole(job *j)
{
    write_completion(j, put_whole_choice);
}

static const api COMPLETIONS = {
    &SERVER_SENT_EVENTS, "cmpl-",          "text_completion",     "text_completion", .begin = begin,
    .grow = grow,        .finish = finish, end_completion_stream, .whole = whole};

fr_status serve_completions(job *j, fr_error *error)
{
    j->api = &COMPLETIONS;
    FR_TRY(read_settings(j, error));
    FR_TRY(read_copies(j, error));
    FR_TRY(get_bool(j->body, "echo", &j->wants.echo, error));
    const fr_json *logprobs = fr_json_get(j->body, "logprobs");
    if (fr_json_is(logprobs, FR_JSON_BOOL)) {
        j->wants.logprobs |= logprobs->boolean;
    } else if (logprobs) {
        j->wants.logprobs = true;
        FR_TRY(get_integer(j->body, "logprobs", 0, INT32_MAX, &j->options.top_logprobs, error));
    }
    j->options.prompt_logprobs = j->wants.echo && j->wants.logprobs;
    if (fr_json_number(fr_json_get(j->body, "best_of"), 1) > j->copies)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "best_of is not supported");
    FR_TRY(read_prompts_and_suffix(j, error));
    return read_constraint(j, error);
}

fr_status serve_completions_render(job *j, fr_error *error)
{
    FR_TRY(read_prompts_and_suffix(j, error));
    FR_IN_ARRAY (&j->out, NULL) {
        for (const prompt *p = j->prompts; p < j->prompts + j->prompt_count; p++)
            FR_IN_OBJECT (&j->out, NULL) put_ids(j, "token_ids", p->ids, p->count);
    }
    return FR_OK;
}
