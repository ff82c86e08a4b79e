#include "sample/sampler.h"

#include <math.h>

#include "base/alloc.h"
#include "sample/noise.h"

enum { LANES = 16, RUN = 1024 };

typedef struct candidate {
    float logit;
    fr_token token;
} candidate;

struct fr_sampler {
    size_t vocabulary;
    float *allowed; /* a row with the banned tokens struck out */
    candidate *candidates;
};

fr_sampler *fr_sampler_create(size_t vocabulary)
{
    fr_sampler *sampler = fr_alloc(1, sizeof *sampler);
    if (!sampler) return NULL;
    *sampler = (fr_sampler){vocabulary, fr_alloc(vocabulary, sizeof(float)),
                            fr_alloc(vocabulary, sizeof(candidate))};
    if (sampler->allowed && sampler->candidates) return sampler;
    fr_sampler_free(sampler);
    return NULL;
}

void fr_sampler_free(fr_sampler *sampler)
{
    if (!sampler) return;
    fr_free(sampler->allowed);
    fr_free(sampler->candidates);
    fr_free(sampler);
}

fr_status fr_sampling_check(const fr_sampling *s, fr_error *error)
{
    if (!isfinite(s->temperature) || s->temperature < 0) {
        return fr_fail(error, FR_ERR_ARGUMENT, "the temperature is %g, expected 0 or more",
                       s->temperature);
    }
    if (isnan(s->top_p) || isnan(s->min_p))
        return fr_fail(error, FR_ERR_ARGUMENT, "top_p and min_p must be numbers");
    return FR_OK;
}

static float largest(const float *logits, size_t count)
{
    float lanes[LANES];
    for (size_t i = 0; i < LANES; i++) lanes[i] = -INFINITY;
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
#pragma GCC unroll 1
        for (size_t i = 0; i < LANES; i++) lanes[i] = FR_MAX(logits[at + i], lanes[i]);
    }
    float max = -INFINITY;
    for (; at < count; at++) max = FR_MAX(logits[at], max);
    for (size_t i = 0; i < LANES; i++) max = FR_MAX(lanes[i], max);
    return max;
}

/* Short runs are summed in float lanes, which vectorises; the runs in a double, which stays
 * accurate. */
static double total_weight(const float *logits, size_t count, float max)
{
    double total = 0;
    size_t at = 0;
    while (at + LANES <= count) {
        float lanes[LANES] = {0};
        for (const size_t end = FR_MIN(at + RUN, count); at + LANES <= end; at += LANES) {
#pragma GCC unroll 1
            for (size_t i = 0; i < LANES; i++) lanes[i] += fr_expf(logits[at + i] - max);
        }
        for (size_t i = 0; i < LANES; i++) total += lanes[i];
    }
    for (; at < count; at++) total += fr_expf(logits[at] - max);
    return total;
}

double fr_log_sum_exp(const float *logits, size_t count)
{
    const float max = largest(logits, count);
    const double total = total_weight(logits, count, max);
    return isfinite(total) ? max + fr_log(total) : NAN;
}

static bool is_worse(candidate a, candidate b)
{
    return a.logit < b.logit || (a.logit == b.logit && a.token > b.token);
}

/* The heap keeps its worst candidate on top. */
static void sift_down(candidate *heap, size_t count, size_t at)
{
    const candidate sinking = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && is_worse(heap[child + 1], heap[child])) child++;
        if (!is_worse(heap[child], sinking)) break;
        heap[at] = heap[child];
    }
    heap[at] = sinking;
}

/* The best `most` of the tokens that reach `floor`, best first. */
static size_t select_best(const float *logits, size_t vocabulary, float floor, size_t most,
                          candidate *heap)
{
    size_t count = 0;
    size_t token = 0;
    for (; token < vocabulary && count < most; token++) {
        if (logits[token] >= floor) heap[count++] = (candidate){logits[token], (fr_token)token};
    }
    for (size_t i = count / 2; i-- > 0;) sift_down(heap, count, i);
    for (; token < vocabulary; token++) {
        if (logits[token] <= heap[0].logit) continue;
        heap[0] = (candidate){logits[token], (fr_token)token};
        sift_down(heap, count, 0);
    }
    for (size_t left = count; left-- > 1;) {
        const candidate worst = heap[0];
        heap[0] = heap[left];
        heap[left] = worst;
        sift_down(heap, left, 0);
    }
    return count;
}

/* Applies top-k and top-p, which both keep a beginning of the sorted list. */
static size_t truncate_sorted(const fr_sampler *sampler, const fr_sampling *s, const float *logits,
                              float max)
{
    const size_t vocabulary = sampler->vocabulary;
    candidate *list = sampler->candidates;
    double total = 0;
    size_t count = 0;
    if (s->top_k > 0) {
        count = select_best(logits, vocabulary, -INFINITY, (size_t)s->top_k, list);
        for (size_t i = 0; i < count; i++) total += fr_expf(list[i].logit - max);
    } else {
        /* Tokens below this floor together weigh less than what top-p cuts off. */
        const float floor = max + (float)fr_log((1.0 - FR_MAX(s->top_p, 0)) / (double)vocabulary);
        count = select_best(logits, vocabulary, floor, vocabulary, list);
        total = total_weight(logits, vocabulary, max);
    }
    if (s->top_p >= 1) return count;
    size_t kept = 0;
    double mass = 0;
    do {
        mass += fr_expf(list[kept++].logit - max);
    } while (kept < count && mass < s->top_p * total);
    return kept;
}

static fr_token draw(const fr_sampler *sampler, const fr_sampling *s, const float *logits,
                     float max, size_t position)
{
    const bool listed = s->top_k > 0 || s->top_p < 1;
    const size_t count = listed ? truncate_sorted(sampler, s, logits, max) : sampler->vocabulary;
    const float floor = s->min_p > 0 ? max + (float)fr_log(FR_MIN(s->min_p, 1)) : -INFINITY;
    const uint64_t stream = fr_noise_stream(s->seed, position, FR_PURPOSE_DRAW);
    const double coolness = 1.0 / s->temperature;

    fr_token best = 0;
    double best_score = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        const fr_token token = listed ? sampler->candidates[i].token : (fr_token)i;
        if (logits[token] < floor) continue;
        const double scaled = ((double)logits[token] - max) * coolness;
        const uint64_t bits = fr_noise_mix(stream, (uint64_t)token);
        if (scaled + fr_gumbel_bound(bits) <= best_score) continue;
        const double score = scaled + fr_gumbel(bits);
        if (score > best_score || (score == best_score && token < best)) {
            best = token;
            best_score = score;
        }
    }
    return best;
}

bool fr_sample(fr_sampler *sampler, const fr_sampling *sampling, const float *logits,
               size_t position, fr_choice *choice)
{
    const size_t vocabulary = sampler->vocabulary;
    const double log_total = fr_log_sum_exp(logits, vocabulary);
    const float *allowed = logits;
    if (sampling->banned_count > 0) {
        allowed = memcpy(sampler->allowed, logits, vocabulary * sizeof *logits);
        for (size_t i = 0; i < sampling->banned_count; i++) {
            if ((size_t)sampling->banned[i] < vocabulary)
                sampler->allowed[sampling->banned[i]] = -INFINITY;
        }
    }
    const float max = largest(allowed, vocabulary);
    if (isnan(log_total) || isinf(max)) return false;

    fr_token token = 0;
    if (sampling->temperature > 0) {
        token = draw(sampler, sampling, allowed, max, position);
    } else {
        while (allowed[token] != max) token++;
    }
    *choice = (fr_choice){token, (float)(logits[token] - log_total)};
    return true;
}
