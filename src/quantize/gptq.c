/* A row's errors e cost e'He, where the Hessian H sums the inputs' outer products. With H = LL',
 * that is the sum over k of (L[k][k] e[k] + the sum of L[j][k] e[j] for j > k) squared. So inputs
 * are rounded from the last to the first, each to the level that makes its own term least. */
#include "quantize/gptq.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/fmath.h"
#include "format/rounding.h"
#include "format/types.h"

enum {
    CHUNK = 256, /* samples that are transposed at once */
    BAND = 16,   /* rows that one task takes through the cache together */
    GROUP = FR_WEIGHT_GROUP,
    BLOCK_BYTES = 2 + GROUP / 2,
    LOWEST = -8,
    HIGHEST = 7,
    SCALES_TRIED = 8,
};

/* A few thousand samples overstate how well inputs stand in for each other. This share of each
 * input's energy counts as its own noise. */
static const float DAMPING = 0.5F;

typedef struct ranked {
    float energy;
    uint32_t input;
} ranked;

struct fr_gptq {
    fr_pool *pool;
    size_t width;
    ranked *order;     /* the faintest input first, so that it is rounded last */
    float *matrix;     /* in that order: H below the diagonal, then L, and above it the feedback */
    float *importance; /* what each input's error costs once the others have made up for it */
    float *scratch;    /* for each thread, a `band` */
};

/* The dot products of two rows with four. Lane j of `dots[i]` is that of a[i] and b[j]. */
static void dot_pair(const float *a, const float *b, size_t stride, size_t count, fr_quad *dots)
{
    fr_quad sums[2][FR_QUAD] = {0};
    for (size_t k = 0; k < count; k += FR_QUAD) {
        for (size_t j = 0; j < FR_QUAD; j++) {
            const fr_quad shared = fr_quad_load(b + j * stride + k);
            for (size_t i = 0; i < 2; i++) sums[i][j] += fr_quad_load(a + i * stride + k) * shared;
        }
    }
    for (size_t i = 0; i < 2; i++) {
        for (size_t j = 0; j < FR_QUAD; j++)
            dots[i][j] = (sums[i][j][0] + sums[i][j][2]) + (sums[i][j][1] + sums[i][j][3]);
    }
}

/* The same for four rows with four. Nearly all of the time goes here. */
static void dot_tile(const float *a, const float *b, size_t stride, size_t count, fr_quad *dots)
{
    dot_pair(a, b, stride, count, dots);
    dot_pair(a + 2 * stride, b, stride, count, dots + 2);
}

/* ---- The Hessian and its factor ---- */

static int by_energy(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->energy != b->energy) return a->energy < b->energy ? -1 : 1;
    return a->input < b->input ? -1 : 1;
}

/* Gives the energy of them all. */
static float rank_inputs(fr_gptq *g, const float *inputs, const float *emphasis, size_t count)
{
    for (size_t i = 0; i < g->width; i++) g->order[i] = (ranked){0, (uint32_t)i};
    for (size_t row = 0; row < count; row++) {
        for (size_t i = 0; i < g->width; i++) {
            const float value = inputs[row * g->width + i] * emphasis[row];
            g->order[i].energy += value * value;
        }
    }
    float total = 0;
    for (size_t i = 0; i < g->width; i++) total += g->order[i].energy;
    if (isfinite(total)) qsort(g->order, g->width, sizeof *g->order, by_energy);
    return total;
}

typedef struct summing {
    fr_gptq *gptq;
    float *columns; /* [width][CHUNK] */
} summing;

static void sum_band(void *context, size_t task, size_t thread)
{
    (void)thread;
    const summing *s = context;
    const size_t width = s->gptq->width, first = task * BAND;
    for (size_t j = 0; j < first + BAND; j += FR_QUAD) {
        for (size_t i = FR_MAX(first, j); i < first + BAND; i += FR_QUAD) {
            fr_quad dots[FR_QUAD];
            dot_tile(s->columns + i * CHUNK, s->columns + j * CHUNK, CHUNK, CHUNK, dots);
            for (size_t r = 0; r < FR_QUAD; r++) {
                float *sums = s->gptq->matrix + (i + r) * width + j;
                dots[r] += fr_quad_load(sums);
                memcpy(sums, &dots[r], sizeof dots[r]);
            }
        }
    }
}

static void sum_hessian(summing *s, const float *inputs, const float *emphasis, size_t count)
{
    const fr_gptq *g = s->gptq;
    for (size_t first = 0; first < count; first += CHUNK) {
        for (size_t start = 0; start < CHUNK; start += BAND) {
            for (size_t i = 0; i < g->width; i++) {
                const float *column = inputs + g->order[i].input;
                for (size_t at = start, row = first + at; at < start + BAND; at++, row++) {
                    s->columns[i * CHUNK + at] =
                        row < count ? column[row * g->width] * emphasis[row] : 0;
                }
            }
        }
        fr_pool_run(g->pool, sum_band, s, g->width / BAND);
    }
}

/* Cholesky's, in place. An input that the samples never used still gets a little noise. */
static void factor(fr_gptq *g, float least_noise)
{
    const size_t n = g->width;
    float *l = g->matrix;
    for (size_t top = 0; top < n; top += FR_QUAD) {
        for (size_t left = 0; left <= top; left += FR_QUAD) {
            fr_quad dots[FR_QUAD];
            dot_tile(l + top * n, l + left * n, n, left, dots);
            for (size_t i = top; i < top + FR_QUAD; i++) {
                for (size_t j = left; j < left + FR_QUAD && j <= i; j++) {
                    float rest = l[i * n + j] - dots[i - top][j - left];
                    for (size_t k = left; k < j; k++) rest -= l[i * n + k] * l[j * n + k];
                    const float noise = DAMPING * g->order[i].energy + least_noise;
                    l[i * n + j] = j < i ? rest / l[j * n + j] : sqrtf(FR_MAX(rest, 0) + noise);
                }
            }
        }
    }
    for (size_t k = 0; k < n; k++) {
        const float pivot = l[k * n + k];
        g->importance[g->order[k].input] = pivot * pivot;
        for (size_t j = k + 1; j < n; j++) l[k * n + j] = l[j * n + k] / pivot;
    }
}

/* ---- Rounding. Each lane has a row of its own. ---- */

typedef struct band {
    float *errors;   /* [row][place in the order] */
    fr_quad *values; /* [quad of rows][input]: weights, and then their levels */
    fr_quad *scales; /* [quad of rows][group] */
} band;

static size_t band_floats(size_t width)
{
    return BAND * (2 * width + width / GROUP);
}

static fr_quad nearest_level(fr_quad value)
{
    return (fr_quad_clamp(value, LOWEST, HIGHEST) + FR_ROUNDER) - FR_ROUNDER;
}

/* Tries the largest weight at several levels near the lowest, and fits a scale to each rounding. */
static fr_quad choose_scale(const fr_quad *weights, const float *importance)
{
    fr_quad peak = {0}, best = {0}, best_gain = {0};
    float total = 0;
    for (size_t i = 0; i < GROUP; i++) {
        peak = fr_quad_select(fr_quad_abs(weights[i]) > fr_quad_abs(peak), weights[i], peak);
        total += importance[i];
    }
    float shares[GROUP];
    for (size_t i = 0; i < GROUP; i++) shares[i] = importance[i] / total;
    for (int attempt = 0; attempt < SCALES_TRIED; attempt++) {
        const fr_quad inverse = fr_quad_inverse(peak / (-7 - 0.3F * (float)attempt));
        fr_quad along = {0}, length = {0};
        for (size_t i = 0; i < GROUP; i++) {
            const fr_quad level = nearest_level(weights[i] * inverse), share = level * shares[i];
            along += share * weights[i];
            length += share * level;
        }
        const fr_quad scale = along * fr_quad_inverse(length);
        const fr_quad_mask better = scale * along > best_gain;
        best = fr_quad_select(better, scale, best);
        best_gain = fr_quad_select(better, scale * along, best_gain);
    }
    best = fr_quad_clamp(best, -FR_LARGEST_HALF, FR_LARGEST_HALF);
    for (size_t r = 0; r < FR_QUAD; r++) best[r] = fr_half_to_float(fr_half_from_float(best[r]));
    return best;
}

/* Rounds four rows' weights at the four places in the order from `first` on. */
static void round_tile(const fr_gptq *g, size_t first, float *errors, fr_quad *values,
                       const fr_quad *scales)
{
    const size_t n = g->width, end = first + FR_QUAD;
    fr_quad owed[FR_QUAD];
    dot_tile(g->matrix + first * n + end, errors + end, n, n - end, owed);
    for (size_t k = end; k-- > first;) {
        const size_t input = g->order[k].input;
        const fr_quad scale = scales[input / GROUP], weight = values[input];
        values[input] = nearest_level((weight + owed[k - first]) * fr_quad_inverse(scale));
        const fr_quad error = weight - values[input] * scale;
        for (size_t j = first; j < k; j++) owed[j - first] += error * g->matrix[j * n + k];
        for (size_t r = 0; r < FR_QUAD; r++) errors[r * n + k] = error[r];
    }
}

static void store_row(const fr_quad *levels, const fr_quad *scales, size_t lane, size_t width,
                      uint8_t *block)
{
    for (size_t at = 0; at < width; at += GROUP, block += BLOCK_BYTES) {
        fr_store_half(block, scales[at / GROUP][lane]);
        for (size_t i = 0; i < GROUP / 2; i++) {
            const int low = (int)levels[at + i][lane] - LOWEST;
            const int high = (int)levels[at + GROUP / 2 + i][lane] - LOWEST;
            block[2 + i] = (uint8_t)(low | high << 4);
        }
    }
}

typedef struct rounding {
    const fr_gptq *gptq;
    const float *weights;
    size_t rows;
    uint8_t *blocks;
} rounding;

static void round_band(void *context, size_t task, size_t thread)
{
    const rounding *job = context;
    const fr_gptq *g = job->gptq;
    const size_t n = g->width, groups = n / GROUP, top = task * BAND;
    const size_t rows = FR_MIN(BAND, job->rows - top);
    float *room = g->scratch + thread * band_floats(n);
    const band b = {room, (fr_quad *)(room + BAND * n), (fr_quad *)(room + BAND * n * 2)};

    for (size_t r = 0; r < BAND; r++) {
        for (size_t i = 0; i < n; i++)
            b.values[r / FR_QUAD * n + i][r % FR_QUAD] =
                r < rows ? job->weights[(top + r) * n + i] : 0;
    }
    for (size_t i = 0; i < BAND / FR_QUAD * groups; i++)
        b.scales[i] = choose_scale(b.values + i * GROUP, g->importance + i % groups * GROUP);
    for (size_t end = n; end > 0; end -= FR_QUAD) {
        for (size_t q = 0; q < BAND / FR_QUAD; q++) {
            round_tile(g, end - FR_QUAD, b.errors + q * FR_QUAD * n, b.values + q * n,
                       b.scales + q * groups);
        }
    }
    for (size_t r = 0; r < rows; r++) {
        store_row(b.values + r / FR_QUAD * n, b.scales + r / FR_QUAD * groups, r % FR_QUAD, n,
                  job->blocks + (top + r) * groups * BLOCK_BYTES);
    }
}

void fr_gptq_round(fr_gptq *gptq, const float *weights, size_t rows, uint8_t *blocks)
{
    fr_pool_run(gptq->pool, round_band, &(rounding){gptq, weights, rows, blocks},
                FR_DIV_UP(rows, BAND));
}

static fr_status prepare(summing *s, const float *inputs, const float *emphasis, size_t count,
                         fr_error *error)
{
    fr_gptq *g = s->gptq;
    const size_t n = g->width;
    g->order = fr_alloc(n, sizeof *g->order);
    g->matrix = fr_alloc_zeroed(n * n, sizeof(float));
    g->importance = fr_alloc(n, sizeof(float));
    g->scratch = fr_alloc(fr_pool_size(g->pool) * band_floats(n), sizeof(float));
    s->columns = fr_alloc(n * CHUNK, sizeof(float));
    if (!g->order || !g->matrix || !g->importance || !g->scratch || !s->columns)
        return fr_fail_memory(error);
    const float energy = rank_inputs(g, inputs, emphasis, count);
    if (!isfinite(energy * 2)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the activations are not finite, so the weights are probably damaged");
    }
    sum_hessian(s, inputs, emphasis, count);
    factor(g, FR_MAX(0.05F * g->order[n / 2].energy, 1e-20F));
    return FR_OK;
}

fr_status fr_gptq_create(const float *inputs, const float *emphasis, size_t count, size_t width,
                         fr_pool *pool, fr_gptq **gptq, fr_error *error)
{
    assert(width > 0 && width % GROUP == 0);
    *gptq = fr_alloc_zeroed(1, sizeof **gptq);
    if (!*gptq) return fr_fail_memory(error);
    **gptq = (fr_gptq){.pool = pool, .width = width};
    summing s = {.gptq = *gptq};
    const fr_status status = prepare(&s, inputs, emphasis, count, error);
    fr_free(s.columns);
    if (status != FR_OK) {
        fr_gptq_free(*gptq);
        *gptq = NULL;
    }
    return status;
}

void fr_gptq_free(fr_gptq *gptq)
{
    if (!gptq) return;
    fr_free(gptq->order);
    fr_free(gptq->matrix);
    fr_free(gptq->importance);
    fr_free(gptq->scratch);
    fr_free(gptq);
}
