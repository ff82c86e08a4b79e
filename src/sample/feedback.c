/* The samplers that steer by what was drawn before: Mirostat (Basu et al., arXiv 2007.14966) holds
 * the surprise near a target, and adaptive-p the probability. */
#include <math.h>

#include "base/alloc.h"
#include "base/fmath.h"
#include "sample/stage.h"

enum { RANKS_FITTED = 100 };

/* Version 1 fits Zipf's law to the best ranks, and solves it for the k that gives the limit. */
static size_t zipf_count(fr_candidates *c, double limit)
{
    const size_t ranks = fr_candidates_find_best(c, RANKS_FITTED);
    if (ranks < 2) return 1;
    double products = 0;
    double squares = 0;
    for (size_t i = 1; i < ranks; i++) {
        const double step = fr_log((double)(i + 1) / (double)i);
        products += step * ((double)c->list[i - 1].logit - c->list[i].logit);
        squares += step * step;
    }
    const double exponent = FR_MAX(products / squares, 1e-9);
    const double excess = exponent - 1;
    const double log_size = fr_log((double)c->vocabulary);
    const double scale = fabs(excess) < 1e-9
                             ? 1 / log_size
                             : excess / (1 - fr_exp(FR_MAX(-excess * log_size, -700)));
    const double log_count = (fr_log(scale) + limit * FR_LN2) / exponent;
    if (log_count >= log_size) return c->vocabulary;
    return log_count > 0 ? (size_t)fr_exp(log_count) : 1;
}

static void mirostat(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    const double limit = draw->chain->mirostat_limit;
    if (draw->options->mirostat == 1) {
        fr_candidates_keep_best(c, zipf_count(c, limit));
    } else {
        fr_candidates_keep_above(c, (float)(fr_candidates_log_total(c) - limit * FR_LN2), 1);
    }
    fr_candidates_weigh(c);
}

static void mirostat_learn(fr_chain *chain, double probability)
{
    const double surprise = -fr_log(probability) / FR_LN2;
    chain->mirostat_limit -= chain->options.mirostat_eta * (surprise - chain->options.mirostat_tau);
}

const fr_stage fr_stage_mirostat = {.apply = mirostat, .learn = mirostat_learn};

static bool adaptive_p_is_on(const fr_request_options *o)
{
    return o->adaptive_target >= 0;
}

static void adaptive_p(const fr_draw *draw)
{
    const double width = 0.3;
    const double peak = 5;
    const double sharpness = 10;
    const double average = draw->chain->adaptive_sum / draw->chain->adaptive_weight;
    const double aim = FR_MAX(0, FR_MIN(2.0 * draw->options->adaptive_target - average, 1));
    fr_candidates *c = draw->candidates;
    fr_candidates_weigh(c);
    for (fr_candidate *item = c->list; item < c->list + c->count; item++) {
        const double distance = fabs(c->weights[item->token] / c->total - aim) / width;
        item->logit = (float)(peak - sharpness * distance * distance / (1 + distance));
    }
}

static void adaptive_p_learn(fr_chain *chain, double probability)
{
    chain->adaptive_sum = probability + chain->options.adaptive_decay * chain->adaptive_sum;
    chain->adaptive_weight = 1 + chain->options.adaptive_decay * chain->adaptive_weight;
}

const fr_stage fr_stage_adaptive_p = {
    .is_on = adaptive_p_is_on, .apply = adaptive_p, .learn = adaptive_p_learn};
