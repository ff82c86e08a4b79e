/* sampler.h - chooses a token from a row of logits.
 *
 * The filters run in llama.cpp's order (top-k, top-p, min-p, temperature), and the draw is the
 * largest of logit / temperature + Gumbel noise. Ties go to the lowest id. */
#pragma once

#include "base/error.h"

typedef struct fr_sampling {
    float temperature;
    int32_t top_k;
    float top_p;
    float min_p;
    uint64_t seed;
    const fr_token *banned;
    size_t banned_count;
} fr_sampling;

typedef struct fr_choice {
    fr_token token;
    float logprob; /* under the model's own distribution */
} fr_choice;

/* Scratch space only: one sampler serves any number of requests. */
typedef struct fr_sampler fr_sampler;

/* NULL when out of memory. */
fr_sampler *fr_sampler_create(size_t vocabulary);
void fr_sampler_free(fr_sampler *sampler);

fr_status fr_sampling_check(const fr_sampling *sampling, fr_error *error);

/* False if the logits are not numbers. `position` counts the answer's tokens from 0. */
bool fr_sample(fr_sampler *sampler, const fr_sampling *sampling, const float *logits,
               size_t position, fr_choice *choice);

/* ln of the sum of exp(logit). */
double fr_log_sum_exp(const float *logits, size_t count);
