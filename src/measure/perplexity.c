#include "forerun_tools.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fmath.h"
#include "model/model.h"

enum { PASS_ROWS = 64 }; /* no more logits than these exist at once */

/* One model's part in the measurement. */
typedef struct side {
    const fr_model *model;
    fr_probe *probe;
    double surprise; /* summed over the scored tokens, in nats */

    /* The row that is being scored. */
    const float *logits;
    size_t best;
    double log_total;
} side;

typedef struct scorer {
    side sides[2]; /* the model, and its base if there is one */
    size_t side_count;
    size_t vocabulary;
    fr_tokens tokens;
    fr_tokens opening;
    float *divergences; /* one for each scored token */
    size_t scored;
    size_t agreed;
} scorer;

static fr_status score_side(side *s, size_t vocabulary, fr_token next, fr_error *error)
{
    const float *logits = s->logits;
    size_t best = 0;
    int damaged = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        damaged |= !isfinite(logits[i]);
        if (logits[i] > logits[best]) best = i;
    }
    if (damaged) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: the logits are not finite, so the weights are probably damaged",
                       s->model->checkpoint->path);
    }
    double total = 0;
    for (size_t i = 0; i < vocabulary; i++) total += fr_expf(logits[i] - logits[best]);
    s->best = best;
    s->log_total = logits[best] + fr_log(total);
    s->surprise += s->log_total - logits[next];
    return FR_OK;
}

static float divergence(const side *base, const side *other, size_t vocabulary)
{
    const float top = base->logits[base->best];
    double total = 0;
    double gap = 0;
    for (size_t i = 0; i < vocabulary; i++) {
        const double weight = fr_expf(base->logits[i] - top);
        total += weight;
        gap += weight * ((double)base->logits[i] - other->logits[i]);
    }
    return (float)FR_MAX(0, gap / total - (base->log_total - other->log_total));
}

static fr_status score_row(scorer *s, fr_token next, fr_error *error)
{
    for (size_t i = 0; i < s->side_count; i++)
        FR_TRY(score_side(&s->sides[i], s->vocabulary, next, error));
    if (s->side_count == 2) {
        s->divergences[s->scored] = divergence(&s->sides[1], &s->sides[0], s->vocabulary);
        s->agreed += s->sides[0].best == s->sides[1].best;
    }
    s->scored++;
    return FR_OK;
}

/* The first position whose prediction counts. The last token predicts nothing in its chunk. */
static size_t first_scored(size_t size)
{
    return FR_MIN(size / 2, size - 2);
}

static fr_status score_chunk(scorer *s, fr_token *tokens, size_t size, fr_error *error)
{
    if (s->opening.count) tokens[0] = s->opening.ids[0];
    for (size_t start = 0; start < size - 1; start += PASS_ROWS) {
        const size_t rows = FR_MIN(PASS_ROWS, size - 1 - start);
        for (side *d = s->sides; d < s->sides + s->side_count; d++) {
            d->logits = fr_probe_logits(d->probe, tokens + start, rows, start);
            FR_TRY(fr_probe_status(d->probe, error));
        }
        for (size_t at = start; at < start + rows; at++) {
            if (at >= first_scored(size)) FR_TRY(score_row(s, tokens[at + 1], error));
            for (size_t i = 0; i < s->side_count; i++) s->sides[i].logits += s->vocabulary;
        }
    }
    return FR_OK;
}

static fr_status tokenize(const fr_model *model, const char *text, size_t size, fr_tokens *tokens,
                          fr_error *error)
{
    return fr_tokenize(model->tokenizer, text, size, FR_TOKENIZE_ADD_SPECIAL, tokens, error);
}

/* Keeps what the tokenizer puts before a text, and not what it puts after. */
static fr_status find_opening(const fr_model *model, scorer *s, fr_error *error)
{
    FR_TRY(tokenize(model, "", 0, &s->opening, error));
    if (s->opening.count && s->opening.ids[0] != s->tokens.ids[0]) s->opening.count = 0;
    return FR_OK;
}

static fr_status check_base(const scorer *s, const fr_model *base, fr_text text, fr_error *error)
{
    fr_tokens own;
    FR_TRY(tokenize(base, text.data, text.size, &own, error));
    const bool same = base->shape.vocabulary == s->vocabulary && own.count == s->tokens.count &&
                      memcmp(own.ids, s->tokens.ids, own.count * sizeof *own.ids) == 0;
    fr_tokens_free(&own);
    if (same) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s and its base %s have different tokenizers",
                   s->sides[0].model->checkpoint->path, base->checkpoint->path);
}

static int by_value(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static double perplexity_of(const side *s, size_t scored)
{
    return fr_exp(FR_MIN(s->surprise / (double)scored, 700));
}

static void summarize(scorer *s, fr_perplexity *result)
{
    const size_t count = result->scored = s->scored;
    result->perplexity = perplexity_of(&s->sides[0], count);
    if (s->side_count == 1) return;
    result->base_perplexity = perplexity_of(&s->sides[1], count);
    result->top1_agreement = (double)s->agreed / (double)count;

    float *sorted = s->divergences;
    qsort(sorted, count, sizeof *sorted, by_value);
    for (size_t i = 0; i < count; i++) result->kl_mean += sorted[i] / (double)count;
    const double rank = 0.99 * (double)(count - 1);
    const size_t below = (size_t)rank;
    const double step = sorted[FR_MIN(below + 1, count - 1)] - sorted[below];
    result->kl_p99 = sorted[below] + (rank - (double)below) * step;
}

static fr_status measure(scorer *s, fr_text text, const fr_perplexity_options *o,
                         fr_perplexity *result, fr_error *error)
{
    const fr_model *model = s->sides[0].model;
    FR_TRY(tokenize(model, text.data, text.size, &s->tokens, error));
    if (s->tokens.count < 2)
        return fr_fail(error, FR_ERR_ARGUMENT, "the text is too short: it needs 2 tokens or more");
    FR_TRY(find_opening(model, s, error));
    if (o->base) FR_TRY(check_base(s, o->base, text, error));

    const size_t size = result->chunk_size = FR_MIN(o->chunk_size, s->tokens.count);
    const size_t chunks = result->chunks = FR_MIN(o->most_chunks, s->tokens.count / size);
    s->divergences =
        fr_alloc(o->base ? chunks * (size - 1 - first_scored(size)) : 0, sizeof(float));
    if (!s->divergences) return fr_fail_memory(error);
    for (side *d = s->sides; d < s->sides + s->side_count; d++)
        FR_TRY(fr_probe_create(d->model, size, PASS_ROWS, &d->probe, error));

    for (size_t i = 0; i < chunks; i++) {
        FR_TRY(score_chunk(s, s->tokens.ids + i * size, size, error));
        if (o->progress && !o->progress(o->progress_user, "scoring", i + 1, chunks))
            return fr_fail(error, FR_ERR_CANCELLED, "scoring was cancelled");
    }
    summarize(s, result);
    return FR_OK;
}

fr_status fr_perplexity_measure(const fr_model *model, fr_text text,
                                const fr_perplexity_options *options, fr_perplexity *result,
                                fr_error *error)
{
    *result = (fr_perplexity){0};
    FR_TRY(fr_require_generator(model, error));
    if (options->base) FR_TRY(fr_require_generator(options->base, error));
    if (options->chunk_size < 2 || options->most_chunks == 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "scoring needs a chunk of 2 tokens or more");
    scorer s = {
        .sides = {{.model = model}, {.model = options->base}},
        .side_count = options->base ? 2 : 1,
        .vocabulary = model->shape.vocabulary,
    };
    const fr_status status = measure(&s, text, options, result, error);
    for (size_t i = 0; i < s.side_count; i++) fr_probe_free(s.sides[i].probe);
    fr_tokens_free(&s.tokens);
    fr_tokens_free(&s.opening);
    fr_free(s.divergences);
    return status;
}
