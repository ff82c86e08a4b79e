/* The infill sampler, which editors use for autocomplete: it ends the answer unless the model is
 * fairly sure how it goes on. */
#include "base/alloc.h"
#include "sample/stage.h"
#include "tokenizer/detokenizer.h"
#include "tokenizer/tokenizer.h"

enum { MOST_COMPARED = 256 }; /* each with every other */

static const double LEAST_SHARE = 0.2;

static bool is_end(const fr_tokenizer *tokenizer, fr_token token)
{
    size_t count = 0;
    const fr_token *ends = fr_tokenizer_end_tokens(tokenizer, &count);
    while (count && ends[count - 1] != token) count--;
    return count > 0;
}

/* Keeps only the end tokens if together they have a third of the others' mean chance. */
static bool end_if_likely(const fr_tokenizer *tokenizer, fr_candidates *c)
{
    double ending = 0;
    for (size_t i = 0; i < c->count; i++)
        ending += is_end(tokenizer, c->list[i].token) ? c->weights[c->list[i].token] : 0;
    if (3 * ending * (double)c->count <= c->total - ending) return false;
    size_t kept = 0;
    for (size_t i = 0; i < c->count; i++) {
        if (is_end(tokenizer, c->list[i].token)) c->list[kept++] = c->list[i];
    }
    fr_candidates_keep(c, kept);
    return true;
}

/* Where one token starts another, the two agree, and the likelier takes both shares. */
static void pool_prefixes(const fr_tokenizer *tokenizer, const fr_candidate *list, double *shares,
                          size_t count)
{
    for (size_t start = 0; start < count; start++) {
        for (size_t whole = 0; whole < count && shares[start] > 0; whole++) {
            if (whole == start || shares[whole] == 0 ||
                !fr_token_starts_with(tokenizer, list[whole].token, list[start].token))
                continue;
            const bool whole_wins = shares[whole] > shares[start];
            shares[whole_wins ? whole : start] = shares[start] + shares[whole];
            shares[whole_wins ? start : whole] = 0;
        }
    }
}

/* Ends the answer, unless a request's own rule might forbid that. */
static void give_up(const fr_draw *draw)
{
    const fr_request_options *o = draw->options;
    size_t count = 0;
    const fr_token *ends = fr_tokenizer_end_tokens(draw->chain->tokenizer, &count);
    if (count && (size_t)ends[0] < draw->chain->vocabulary && !o->grammar && !o->ignore_eos &&
        !o->logit_bias_count)
        draw->candidates->list[0].token = ends[0];
    fr_candidates_keep(draw->candidates, 1);
}

static void infill(const fr_draw *draw)
{
    const fr_tokenizer *tokenizer = draw->chain->tokenizer;
    fr_candidates *c = draw->candidates;
    if (!tokenizer) return;
    fr_candidates_weigh(c);
    if (end_if_likely(tokenizer, c)) return;

    const size_t count = fr_candidates_find_best(c, MOST_COMPARED);
    double shares[MOST_COMPARED];
    for (size_t i = 0; i < count; i++) shares[i] = c->weights[c->list[i].token] / c->total;
    pool_prefixes(tokenizer, c->list, shares, count);

    size_t likely = 0;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        const bool ends = is_end(tokenizer, c->list[i].token);
        likely += !ends && shares[i] >= LEAST_SHARE;
        total += ends || shares[i] >= LEAST_SHARE ? shares[i] : 0;
    }
    if (likely == 0) {
        give_up(draw);
        return;
    }
    const double least = FR_MAX(LEAST_SHARE, total / (double)(likely + 1));
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (shares[i] >= least || is_end(tokenizer, c->list[i].token)) c->list[kept++] = c->list[i];
    }
    fr_candidates_keep(c, kept);
}

const fr_stage fr_stage_infill = {.apply = infill};
