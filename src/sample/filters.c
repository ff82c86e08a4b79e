/* The samplers that look only at the distribution: the truncations, XTC and temperature. */
#include <math.h>

#include "base/alloc.h"
#include "sample/noise.h"
#include "sample/stage.h"

static size_t min_keep(const fr_draw *draw)
{
    return (size_t)FR_MAX(draw->options->min_keep, 1);
}

static bool top_k_is_on(const fr_request_options *o)
{
    return o->top_k > 0;
}

static void top_k(const fr_draw *draw)
{
    fr_candidates_keep_best(draw->candidates, (size_t)draw->options->top_k);
}

const fr_stage fr_stage_top_k = {top_k_is_on, top_k, .keeps_best = true};

static void greedy(const fr_draw *draw)
{
    fr_candidates_keep_best(draw->candidates, 1);
}

const fr_stage fr_stage_greedy = {.apply = greedy, .keeps_best = true};

static bool top_p_is_on(const fr_request_options *o)
{
    return o->top_p < 1;
}

/* Lowers a floor until the tokens above it hold the share, so the row's long tail is not listed. */
static double list_nucleus(fr_candidates *c, double share, size_t least)
{
    const float max = fr_candidates_max(c);
    const double mass = share * fr_candidates_sum_exp(c, max);
    for (int depth = 4;; depth += depth / 2) {
        const bool all = depth > 32;
        const size_t count = fr_candidates_find_above(c, all ? -INFINITY : max - (float)depth);
        double found = 0;
        for (const fr_candidate *item = c->list; item < c->list + count; item++)
            found += c->weights[item->token] = fr_expf(item->logit - max);
        if (!all && (found < mass || count < least)) continue;
        fr_candidates_keep(c, count);
        return mass;
    }
}

/* Keeps the best until their weights reach `mass`, and at least `least`. */
static void keep_mass(fr_candidates *c, double mass, size_t least)
{
    const size_t kept = fr_select_mass(c->list, c->count, c->weights, mass);
    if (kept >= least) {
        fr_candidates_keep(c, kept);
    } else {
        fr_candidates_keep_best(c, least);
    }
}

static void top_p(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    const double share = draw->options->top_p;
    if (!c->row) fr_candidates_weigh(c);
    keep_mass(c, c->row ? list_nucleus(c, share, min_keep(draw)) : share * c->total,
              min_keep(draw));
}

const fr_stage fr_stage_top_p = {top_p_is_on, top_p, .keeps_best = true};

static bool min_p_is_on(const fr_request_options *o)
{
    return o->min_p > 0;
}

static void min_p(const fr_draw *draw)
{
    const float below = (float)fr_log(FR_MIN(draw->options->min_p, 1));
    fr_candidates_keep_above(draw->candidates, fr_candidates_max(draw->candidates) + below,
                             min_keep(draw));
}

const fr_stage fr_stage_min_p = {min_p_is_on, min_p, .keeps_best = true};

static bool top_n_sigma_is_on(const fr_request_options *o)
{
    return o->top_n_sigma > 0;
}

static void top_n_sigma(const fr_draw *draw)
{
    const double max = fr_candidates_max(draw->candidates);
    size_t size = 0;
    const float *logits = fr_candidates_logits(draw->candidates, &size);
    size_t count = 0;
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < size; i++) {
        if (logits[i] == -INFINITY) continue;
        count++;
        sum += logits[i] - max;
        squares += (logits[i] - max) * (logits[i] - max);
    }
    const double mean = sum / (double)count;
    const double deviation = sqrt(FR_MAX(squares / (double)count - mean * mean, 0));
    fr_candidates_keep_above(draw->candidates,
                             (float)(max - draw->options->top_n_sigma * deviation), 1);
}

const fr_stage fr_stage_top_n_sigma = {top_n_sigma_is_on, top_n_sigma, .keeps_best = true};

/* How far below the best logit a drawn one lies on average. With ln of the total weight, that is
 * the entropy. It weighs the candidates. */
static double mean_gap(fr_candidates *c, double max)
{
    fr_candidates_weigh(c);
    double sum = 0;
    for (const fr_candidate *item = c->list; item < c->list + c->count; item++)
        sum += c->weights[item->token] * (max - item->logit);
    return sum / c->total;
}

static bool typical_is_on(const fr_request_options *o)
{
    return o->typical_p < 1;
}

/* A token's surprise differs from the entropy as its logit does from the mean logit. */
static void typical(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    const double max = fr_candidates_max(c);
    const double mean = max - mean_gap(c, max);
    for (fr_candidate *item = c->list; item < c->list + c->count; item++) {
        c->edited[item->token] = item->logit;
        item->logit = (float)-fabs(item->logit - mean);
    }
    keep_mass(c, nextafter(draw->options->typical_p * c->total, INFINITY), min_keep(draw));
    for (fr_candidate *item = c->list; item < c->list + c->count; item++)
        item->logit = c->edited[item->token];
}

const fr_stage fr_stage_typical = {.is_on = typical_is_on, .apply = typical};

static bool xtc_is_on(const fr_request_options *o)
{
    return o->xtc_probability > 0 && o->xtc_threshold <= 0.5F;
}

static void xtc(const fr_draw *draw)
{
    const fr_request_options *o = draw->options;
    const uint64_t bits = fr_noise_stream(o->seed, draw->chain->position, FR_PURPOSE_XTC);
    if (fr_uniform(bits) > o->xtc_probability) return;

    fr_candidates *c = draw->candidates;
    fr_candidates_weigh(c);
    size_t likely = 0;
    for (size_t i = 0; i < c->count; i++)
        likely += c->weights[c->list[i].token] >= o->xtc_threshold * c->total;
    if (likely < 2 || c->count - (likely - 1) < min_keep(draw)) return;
    fr_select_best(c->list, c->count, likely - 1);
    c->count -= likely - 1;
    memmove(c->list, c->list + likely - 1, c->count * sizeof *c->list);
}

const fr_stage fr_stage_xtc = {.is_on = xtc_is_on, .apply = xtc};

static float dynamic_temperature(fr_candidates *c, const fr_request_options *o)
{
    const double gap = mean_gap(c, fr_candidates_max(c));
    if (c->count < 2) return 1;
    const double spread = (gap + fr_log(c->total)) / fr_log((double)c->count);
    const double power = o->dynatemp_exponent * fr_log(FR_MAX(spread, 1e-300));
    const double low = FR_MAX(0, o->temperature - o->dynatemp_range);
    const double high = (double)o->temperature + o->dynatemp_range;
    return (float)FR_MIN(low + (high - low) * fr_exp(FR_MAX(-700, FR_MIN(power, 70))), 1e30);
}

static bool temperature_is_on(const fr_request_options *o)
{
    return o->temperature != 1 || o->dynatemp_range > 0;
}

static void temperature(const fr_draw *draw)
{
    const fr_request_options *o = draw->options;
    fr_candidates *c = draw->candidates;
    fr_candidates_divide(c, o->dynatemp_range > 0 ? dynamic_temperature(c, o) : o->temperature);
}

const fr_stage fr_stage_temperature = {.is_on = temperature_is_on, .apply = temperature};
