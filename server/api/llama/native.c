/* llama-server's /completion, /tokenize and /detokenize. */
#include <string.h>

#include "base/utf8.h"
#include "server/api/report.h"
#include "server/api/request.h"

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
    FR_PUT(&j->out, FR_FIELD_IF(c->prompt->text.data, "prompt", c->prompt->text),
           FR_FIELD("has_new_line", FR_BOOL(memchr(r->text, '\n', r->text_size) != NULL)),
           FR_FIELD("truncated", FR_BOOL(r->finish == FR_FINISH_CONTEXT)),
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

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, NULL) {
        put_piece(j, c, FR_JSON(""), c->tokens_sent, true);
        put_ending(j, c);
        put_last_extras(j, c);
    }
}

static void put_choices(job *j)
{
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        FR_IN_OBJECT (&j->out, NULL) {
            put_piece(j, c, FR_STRING(c->result.text, c->result.text_size), 0, true);
            put_ending(j, c);
            put_timings(j, c);
            put_warnings(j);
        }
    }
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

fr_status serve_native(job *j, fr_error *error)
{
    j->api = &NATIVE;
    FR_TRY(read_settings(j, error));
    FR_TRY(read_copies(j, error));
    j->options.special_text |= items_begin(fr_json_get(j->body, "preserved_tokens")) != NULL;
    FR_TRY(read_prompts(j, error));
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
