/* From a caller's texts to the tokens that the model reads: prompts, pairs and truncation, as
 * sentence-transformers has them. */
#include "embed/embedding.h"

#include <string.h>
#include <utf8proc.h>

#include "base/alloc.h"
#include "base/options.h"
#include "base/utf8.h"
#include "tokenizer/tokenizer.h"

enum { MOST_FLOATS = 1 << 28 }; /* of one embedding's results */

static const fr_embedding_options DEFAULTS = {.size = sizeof DEFAULTS, .normalize = -1};

void fr_embedding_options_init(fr_embedding_options *options, size_t size)
{
    fr_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

typedef struct framer {
    const fr_model *model;
    fr_embedding *embedding;
    fr_embedding_options options;
    const char *prompt;
    size_t index; /* of the input at hand */

    fr_buffer text; /* what comes before each input, and then the input at hand */
    size_t lead;    /* the size of the first part */
    size_t lead_tokens;
    fr_tokens query; /* an encoder's first text */
    /* For a decoder's question: where the callers' texts lie in it, and what follows them. */
    fr_byte_range plain[3];
    size_t plain_count;
    fr_tokens ending;
} framer;

static bool asks_question(const fr_model *model)
{
    return model->pooling.kind == FR_RERANKS && !model->shape.is_encoder;
}

/* ---- Options ---- */

static fr_status check_purpose(const fr_model *model, bool has_query, fr_error *error)
{
    const fr_model_kind kind = model->pooling.kind;
    if (kind == (has_query ? FR_RERANKS : FR_EMBEDS)) return FR_OK;
    if (kind == FR_RERANKS)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "this model is a reranker: it scores texts against a query, and gives no "
                       "embeddings");
    if (has_query)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "this model %s, and cannot rerank: use a reranker",
                       kind == FR_EMBEDS ? "embeds texts" : "generates text");
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "this model generates text, and does not support embeddings: use an embedding "
                   "model, or open this one with `pooling` mean or last");
}

static fr_status choose_prompt(framer *f, fr_error *error)
{
    const fr_embedder_info *info = &f->model->pooling.info;
    const fr_embedding_options *o = &f->options;
    if (o->prompt && o->prompt_name)
        return fr_fail(error, FR_ERR_ARGUMENT, "give either a prompt or a prompt's name, not both");
    const char *name = o->prompt_name ? o->prompt_name : info->default_prompt_name;
    f->prompt = o->prompt ? o->prompt : "";
    if (o->prompt || !name) return FR_OK;
    for (size_t i = 0; i < info->prompt_count; i++) {
        f->prompt = info->prompts[i];
        if (strcmp(name, info->prompt_names[i]) == 0) return FR_OK;
    }
    fr_buffer names = {0};
    for (size_t i = 0; i < info->prompt_count; i++)
        fr_buffer_printf(&names, "%s%s", i ? ", " : "", info->prompt_names[i]);
    fr_error_set(error, FR_ERR_ARGUMENT, "the model has no prompt named '%.100s'; it has %s", name,
                 info->prompt_count ? fr_buffer_text(&names) : "none");
    fr_buffer_free(&names);
    return FR_ERR_ARGUMENT;
}

static fr_status read_options(framer *f, const fr_embedding_options *options, fr_error *error)
{
    const fr_embedder_info *info = &f->model->pooling.info;
    fr_embedding_options *o = &f->options;
    *o = DEFAULTS;
    FR_TRY(fr_options_read(o, sizeof *o, options, error));
    FR_TRY(check_purpose(f->model, o->query != NULL, error));
    if (o->dimensions < 0 || o->dimensions > info->dimensions)
        return fr_fail(error, FR_ERR_ARGUMENT, "dimensions is %d, but this model has 1 to %d",
                       o->dimensions, info->dimensions);
    if (o->normalize < -1 || o->normalize > 1)
        return fr_fail(error, FR_ERR_ARGUMENT, "normalize is %d, expected 0, 1 or -1",
                       o->normalize);
    f->embedding->info.dimensions = (size_t)(o->dimensions ? o->dimensions : info->dimensions);
    f->embedding->normalizes = o->normalize < 0 ? info->normalizes : o->normalize;
    return choose_prompt(f, error);
}

/* ---- Texts ---- */

/* Appends a caller's text. */
static fr_status put(framer *f, const char *text, size_t size, const char *what, fr_error *error)
{
    if (fr_utf8_valid_prefix(text, size) != size)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s is not UTF-8", what);
    const size_t start = f->text.size;
    if (!f->model->pooling.lower_case) fr_buffer_append(&f->text, text, size);
    for (size_t at = 0; f->model->pooling.lower_case && at < size;) {
        uint32_t code_point = 0;
        at += fr_utf8_decode(text + at, size - at, &code_point);
        fr_utf8_append(&f->text, (uint32_t)utf8proc_tolower((int32_t)code_point));
    }
    if (asks_question(f->model) && size)
        f->plain[f->plain_count++] = (fr_byte_range){start, f->text.size};
    return FR_OK;
}

static fr_status tokenize_text(const framer *f, fr_tokens *tokens, fr_error *error)
{
    if (f->text.failed) return fr_fail_memory(error);
    return fr_tokenize_spans(f->model->tokenizer, fr_buffer_text(&f->text), f->text.size, f->plain,
                             f->plain_count, FR_TOKENIZE_PARSE_SPECIAL, tokens, error);
}

/* A GGUF file may word the question in its own way. */
static fr_status start_question(framer *f, fr_error *error)
{
    static const char QUERY[] = "{query}", DOCUMENT[] = "{document}";
    const char *own = fr_tokenizer_chat_template(f->model->tokenizer, "rerank");
    const char *at = own ? own : FR_RERANK_QUESTION;
    const char *task = strstr(at, FR_RERANK_TASK), *query = strstr(at, QUERY);
    const char *document = query ? strstr(query, DOCUMENT) : NULL;
    if (!document)
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the model's rerank template lacks {query}, or {document} after it");
    if (*f->prompt) {
        if (!task || task > query)
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "the model's rerank template has no place for a prompt");
        fr_buffer_append(&f->text, at, (size_t)(task - at));
        FR_TRY(put(f, f->prompt, strlen(f->prompt), "the prompt", error));
        at = task + strlen(FR_RERANK_TASK);
    }
    fr_buffer_append(&f->text, at, (size_t)(query - at));
    FR_TRY(put(f, f->options.query, f->options.query_size, "the query", error));
    at = query + strlen(QUERY);
    fr_buffer_append(&f->text, at, (size_t)(document - at));
    at = document + strlen(DOCUMENT);
    return fr_tokenize(f->model->tokenizer, at, strlen(at), FR_TOKENIZE_PARSE_SPECIAL, &f->ending,
                       error);
}

/* The prompt's tokens, with the special ones before them. */
static fr_status count_unpooled(const framer *f, const fr_tokens *prompt, fr_error *error)
{
    fr_tokens framed;
    FR_TRY(fr_tokenizer_frame(f->model->tokenizer, prompt, NULL, &framed, NULL, error));
    f->embedding->unpooled =
        framed.count - (framed.ids[framed.count - 1] != prompt->ids[prompt->count - 1]);
    fr_tokens_free(&framed);
    return FR_OK;
}

static fr_status measure_lead(framer *f, fr_error *error)
{
    fr_tokens lead;
    FR_TRY(tokenize_text(f, &lead, error));
    f->lead = f->text.size;
    f->lead_tokens = lead.count;
    const bool is_skipped = lead.count && f->model->pooling.skips_prompt && !f->options.query;
    const fr_status status = is_skipped ? count_unpooled(f, &lead, error) : FR_OK;
    fr_tokens_free(&lead);
    return status;
}

/* Does what is the same for all inputs. */
static fr_status start(framer *f, fr_error *error)
{
    if (asks_question(f->model)) return start_question(f, error);
    FR_TRY(put(f, f->prompt, strlen(f->prompt), "the prompt", error));
    if (!f->options.query) return FR_OK;
    FR_TRY(put(f, f->options.query, f->options.query_size, "the query", error));
    FR_TRY(tokenize_text(f, &f->query, error));
    fr_buffer_truncate(&f->text, 0);
    return FR_OK;
}

/* Gives how many of `count` tokens there is room for, beside `fixed` ones that cannot be cut. More
 * than the first `lead` must remain, or all texts would get one result. */
static fr_status fit(const framer *f, size_t count, size_t lead, size_t fixed, size_t *room,
                     fr_error *error)
{
    const size_t most = (size_t)f->model->pooling.info.max_tokens;
    *room = count;
    if (count + fixed <= most) return FR_OK;
    const bool can_cut = lead + fixed < most;
    if (!f->options.truncate || !can_cut) {
        const char *with = f->options.query ? " with the query" : lead ? " with the prompt" : "";
        return fr_fail(error, FR_ERR_LIMIT,
                       "input %zu has %zu tokens%s, but the model's context length is %zu%s",
                       f->index + 1, count + fixed, with, most,
                       can_cut ? ": shorten it, or ask to truncate it"
                               : ", which leaves no room for any of its own");
    }
    f->embedding->info.truncated_count++;
    *room = most - fixed;
    return FR_OK;
}

static fr_status join(fr_tokens first, fr_tokens second, fr_input_tokens *out, fr_error *error)
{
    const size_t count = first.count + second.count;
    fr_token *ids = fr_alloc(count, sizeof *ids);
    if (!ids) return fr_fail_memory(error);
    if (first.count) memcpy(ids, first.ids, first.count * sizeof *ids);
    if (second.count) memcpy(ids + first.count, second.ids, second.count * sizeof *ids);
    *out = (fr_input_tokens){{ids, count}, count};
    return FR_OK;
}

/* The longer of the two is cut first, and both once they are equal. */
static void share_room(size_t room, size_t *first, size_t *second)
{
    size_t *shorter = *first <= *second ? first : second;
    size_t *longer = shorter == first ? second : first;
    *shorter = FR_MIN(*shorter, room / 2);
    *longer = room - *shorter;
}

static fr_tokens cut(const framer *f, fr_tokens text, size_t kept)
{
    if (kept < text.count && f->model->pooling.cuts_start) text.ids += text.count - kept;
    return (fr_tokens){text.ids, kept};
}

static fr_status frame(const framer *f, fr_tokens text, fr_input_tokens *out, fr_error *error)
{
    const fr_tokenizer *tokenizer = f->model->tokenizer;
    if (asks_question(f->model)) {
        FR_TRY(fit(f, text.count, f->lead_tokens, f->ending.count, &text.count, error));
        return join(text, f->ending, out, error);
    }
    const bool is_pair = f->options.query != NULL;
    size_t room = 0, of_query = f->query.count, of_text = text.count;
    FR_TRY(fit(f, of_query + of_text, f->lead_tokens, fr_tokenizer_frame_size(tokenizer, is_pair),
               &room, error));
    share_room(room, &of_query, &of_text);
    const fr_tokens query = cut(f, f->query, of_query);
    text = cut(f, text, of_text);
    return fr_tokenizer_frame(tokenizer, is_pair ? &query : &text, is_pair ? &text : NULL,
                              &out->tokens, &out->second_text, error);
}

static fr_status take_tokens(const framer *f, const fr_embedding_input *input, fr_input_tokens *out,
                             fr_error *error)
{
    const bool asks_for_prompt = f->lead && (f->options.prompt || f->options.prompt_name);
    if (f->options.query || asks_for_prompt || f->embedding->unpooled)
        return fr_fail(error, FR_ERR_ARGUMENT, "input %zu is tokens, but %s needs text",
                       f->index + 1, f->options.query ? "reranking" : "a prompt");
    for (size_t i = 0; i < input->token_count; i++) {
        if (input->tokens[i] >= 0 && (size_t)input->tokens[i] < f->model->shape.vocabulary)
            continue;
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "input %zu has the token %d, but the model's vocabulary has %zu",
                       f->index + 1, input->tokens[i], f->model->shape.vocabulary);
    }
    /* The tokens that close a text survive a cut, since a model may pool at the last of them. */
    fr_tokens body = {(fr_token *)input->tokens, input->token_count};
    const size_t closing = fr_tokenizer_closing_size(f->model->tokenizer, &body);
    body.count -= closing;
    const fr_tokens end = {closing ? body.ids + body.count : NULL, closing};
    FR_TRY(fit(f, body.count, 0, closing, &body.count, error));
    return join(body, end, out, error);
}

static fr_status take_text(framer *f, const fr_embedding_input *input, fr_input_tokens *out,
                           fr_error *error)
{
    const size_t plain_count = f->plain_count;
    fr_tokens text = {0};
    fr_buffer_truncate(&f->text, f->lead);
    fr_status status = put(f, input->text, input->size, "it", error);
    if (status != FR_OK) fr_error_prefix(error, "input %zu", f->index + 1);
    if (status == FR_OK) status = tokenize_text(f, &text, error);
    if (status == FR_OK) status = frame(f, text, out, error);
    fr_tokens_free(&text);
    f->plain_count = plain_count;
    return status;
}

static fr_status prepare(framer *f, const fr_embedding_input *inputs, size_t count, fr_error *error)
{
    fr_embedding *e = f->embedding;
    fr_embedding_info *info = &e->info;
    e->inputs = fr_alloc_zeroed(count, sizeof *e->inputs);
    info->token_counts = e->token_counts = fr_alloc(count, sizeof *e->token_counts);
    if (!e->inputs || !e->token_counts) return fr_fail_memory(error);
    info->input_count = count;
    FR_TRY(start(f, error));
    FR_TRY(measure_lead(f, error));
    for (f->index = 0; f->index < count; f->index++) {
        const fr_embedding_input *input = &inputs[f->index];
        fr_input_tokens *out = &e->inputs[f->index];
        FR_TRY(input->text ? take_text(f, input, out, error) : take_tokens(f, input, out, error));
        if (out->tokens.count == 0)
            return fr_fail(error, FR_ERR_ARGUMENT, "input %zu is empty", f->index + 1);
        info->token_count += e->token_counts[f->index] = out->tokens.count;
    }
    info->vector_count = f->model->pooling.mode == FR_POOL_NONE ? info->token_count : count;
    if (info->vector_count > MOST_FLOATS / info->dimensions)
        return fr_fail(error, FR_ERR_LIMIT,
                       "%zu vectors of %zu dimensions are over 1 GiB: send fewer texts at once",
                       info->vector_count, info->dimensions);
    info->vectors = e->vectors = fr_alloc(info->vector_count, info->dimensions * sizeof(float));
    return e->vectors ? FR_OK : fr_fail_memory(error);
}

fr_status fr_embedding_prepare(const fr_model *model, const fr_embedding_input *inputs,
                               size_t count, const fr_embedding_options *options,
                               fr_embedding **embedding, fr_error *error)
{
    *embedding = NULL;
    framer f = {.model = model, .embedding = fr_alloc_zeroed(1, sizeof *f.embedding)};
    if (!f.embedding) return fr_fail_memory(error);
    f.embedding->model = model;
    fr_status status = read_options(&f, options, error);
    if (status == FR_OK) status = prepare(&f, inputs, count, error);
    fr_buffer_free(&f.text);
    fr_tokens_free(&f.query);
    fr_tokens_free(&f.ending);
    if (status == FR_OK) *embedding = f.embedding;
    if (status != FR_OK) fr_embedding_destroy(f.embedding);
    return status;
}

const fr_embedding_info *fr_embedding_get_info(const fr_embedding *embedding)
{
    return &embedding->info;
}

void fr_embedding_destroy(fr_embedding *embedding)
{
    for (size_t i = 0; i < embedding->info.input_count; i++)
        fr_tokens_free(&embedding->inputs[i].tokens);
    fr_free(embedding->inputs);
    fr_free(embedding->token_counts);
    fr_free(embedding->vectors);
    fr_free(embedding);
}
