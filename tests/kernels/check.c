/* check_kernels [--time | --fastest]
 *
 * Runs the same seeded cases on every tier that this processor has, and compares the bits with the
 * portable tier's. A stored hash ties those to every other machine's. With --time it measures each
 * tier on data in the cache instead, and with --fastest it names the tier that would be picked. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/fmath.h"
#include "harness.h"
#include "support/random.h"

static const uint64_t PORTABLE_HASH = 0x2DD69BD32563CB49;

/* A case appends everything that it computed to `out`. */
typedef void (*case_fn)(const fr_kernels *kernels, size_t variant, fr_buffer *out);

static void append_floats(fr_buffer *out, const float *values, size_t count)
{
    fr_buffer_append(out, values, count * sizeof *values);
}

static void products(const fr_kernels *kernels, size_t variant, fr_buffer *out)
{
    static const size_t ROWS[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 22, 26, 33};
    const fr_type_info *type = kernel_type(variant);
    uint64_t seed = variant;
    for (size_t i = 0; i < 3 * FR_COUNT_OF(ROWS); i++) {
        const extremes kind = (extremes)(i / FR_COUNT_OF(ROWS));
        const size_t most = kind == ORDINARY ? 3 * FR_K_SLICE : FR_K_SLICE / 2;
        const size_t inputs = type->block_size * (1 + random_below(&seed, most / type->block_size));
        const problem p = make_problem(type, inputs, ROWS[i % FR_COUNT_OF(ROWS)], kind, &seed);
        const prepared ready = prepare(kernels, &p);
        float *sums = allocate(p.rows * CHANNELS * sizeof *sums);
        multiply_all(&ready, sums);
        append_floats(out, sums, p.rows * CHANNELS);

        const size_t channel = random_below(&seed, CHANNELS);
        const size_t lane = channel % kernels->panel;
        float *weights = allocate(inputs * sizeof *weights);
        kernels->read_channel(type, ready.panels + (channel - lane) * fr_type_bytes(type, inputs),
                              inputs, lane, weights);
        append_floats(out, weights, inputs);
        free(weights);
        free(sums);
        free_prepared(&ready);
        free_problem(&p);
    }
}

/* Rows that were quantised for another type, where the tier says that they serve. */
static void shared_inputs(const fr_kernels *kernels, size_t variant, fr_buffer *out)
{
    const fr_type_info *type = kernel_type(variant);
    uint64_t seed = variant;
    const problem p = make_problem(type, 256, 1, ORDINARY, &seed);
    const prepared ready = prepare(kernels, &p);
    for (size_t i = 0; type->unpack && kernel_type(i); i++) {
        const fr_type_info *other = kernel_type(i);
        const bool serves = other->unpack && kernels->same_input(other, type);
        fr_quantize_row(kernels, serves ? other : type, p.activations, p.inputs, ready.product.rows,
                        0, ready.groups);
        float sums[CHANNELS];
        multiply_all(&ready, sums);
        append_floats(out, sums, CHANNELS);
    }
    free_prepared(&ready);
    free_problem(&p);
}

static void rows(const fr_kernels *kernels, size_t variant, fr_buffer *out)
{
    uint64_t seed = variant;
    for (size_t count = 1; count < 300; count += 1 + count / 8) {
        float *a = random_floats(2 * count, count % 2 ? 120 : 1e-4F, &seed);
        float *b = random_floats(2 * count, 2, &seed);
        float *normed = allocate(count * sizeof *normed);
        int16_t *quants = allocate((count + 1) * sizeof *quants);
        kernels->rms_norm(a, b, 1e-5F, count, normed);
        append_floats(out, normed, count);
        append_floats(out, &(float){kernels->quantize_head(a, count, quants)}, 1);
        fr_buffer_append(out, quants, FR_ROUND_UP(count, 2) * sizeof *quants);
        kernels->rotate(a, b, count, true, 0.3F, 2 * count);
        kernels->rotate(a, b, count - count / 4, false, 3, 2 * count);
        append_floats(out, a, 2 * count);
        kernels->activate(FR_SILU, (fr_clamp){0}, a, b, count);
        append_floats(out, a, count);
        free(a), free(b), free(normed), free(quants);
    }
}

static void mixing(const fr_kernels *kernels, size_t variant, fr_buffer *out)
{
    enum { ROWS = 3, COUNT = ROWS * FR_MAX_PANEL };
    static const uint32_t TO[ROWS] = {2, 0, 2};
    uint64_t seed = variant;
    for (fr_activation activation = FR_GELU; activation <= FR_CLAMPED; activation++) {
        float *gate = random_floats(COUNT, 12, &seed);
        float *up = random_floats(COUNT, 12, &seed);
        kernels->activate(activation, (fr_clamp){1.702F, 7}, gate, up, COUNT - 1);
        append_floats(out, gate, COUNT);

        /* Each tier takes the same channels, in panels of its own width. */
        const size_t panel = kernels->panel;
        for (size_t first = 0; first < FR_MAX_PANEL; first += panel) {
            _Alignas(FR_CACHE_LINE) float sums[COUNT];
            _Alignas(FR_CACHE_LINE) float totals[COUNT] = {0};
            for (size_t i = 0; i < ROWS * panel; i++)
                sums[i] = gate[(first + i % panel) * ROWS + i / panel];
            kernels->add_weighted(sums, ROWS, TO, up, totals);
            for (size_t i = 0; i < ROWS * panel; i++)
                append_floats(out, &totals[i % ROWS * panel + i / ROWS], 1);
        }
        free(gate), free(up);
    }
}

static void recurrence(const fr_kernels *kernels, size_t variant, fr_buffer *out)
{
    uint64_t seed = variant;
    for (size_t size = 1; size < 140; size += 1 + size / 2) {
        float *state = random_floats(size * FR_STRIP, 3, &seed);
        float *next = allocate(size * FR_STRIP * sizeof *next);
        float *vectors = random_floats(4 * size + FR_STRIP, 2, &seed);
        const float *inputs[] = {vectors, vectors + size, vectors + 2 * size, vectors + 3 * size};
        const fr_delta_update update = {0.9F, inputs[0], vectors + 4 * size};
        fr_delta_reading reading = {.key = inputs[1], .query = inputs[2]};
        kernels->delta_step(state, next, size, &update, &reading);
        append_floats(out, reading.by_key, FR_STRIP);
        kernels->delta_step(next, next, size, &update, NULL);
        kernels->delta_step(next, next, size, NULL, &reading);
        append_floats(out, reading.by_query, FR_STRIP);
        append_floats(out, next, size * FR_STRIP);
        kernels->convolve(inputs, state, 1 + size % 4, size, next);
        append_floats(out, next, size);
        free(state), free(next), free(vectors);
    }
}

/* Three pages, with every count of queries in a batch and past it, windows, caps and masked NaNs.
 * The keys are far longer than real ones, so the sums wrap as they may under a mask. */
static void attention(const fr_kernels *kernels, size_t variant, fr_buffer *out)
{
    static const size_t HEAD_SIZES[][5] = {
        [FR_KV_F16] = {7, 64, 80, 100, 128}, [FR_KV_Q8_0] = {32, 64, 96, 128, 160}};
    uint64_t seed = variant;
    for (size_t count = 1; count <= 31; count++) {
        const size_t size = HEAD_SIZES[variant][count % 5];
        const fr_page_layout layout = fr_page_layout_for((fr_kv_type)variant, size, size);
        fr_page_attention a =
            start_attention(kernels, &layout, size, count, count % 3 ? 0.2F : 9, &seed);
        a.cap = count % 4 ? 0 : 5;
        const size_t last = random_below(&seed, FR_PAGE);
        for (size_t q = 0; q < count; q++) {
            a.queries[q].oldest = q % 2 ? (uint32_t)random_below(&seed, 100) : 0;
            a.queries[q].newest =
                (uint32_t)(2 * FR_PAGE + last - (q % 3 ? 0 : random_below(&seed, 28)));
        }
        int16_t *wide = memset(allocate(2 * layout.bytes), 0, 2 * layout.bytes);
        for (a.start = 0; a.start <= 2 * FR_PAGE; a.start += FR_PAGE) {
            a.visible = a.start < 2 * FR_PAGE ? FR_PAGE : last + 1;
            uint8_t *page = make_page(&layout, a.visible, &seed);
            attend_to(kernels, &layout, page, wide, &a);
            free(page);
        }
        kernels->merge(&a.queries[0].total, a.mixed, (fr_softmax){1, 2}, &(float){3}, 1);
        fr_buffer_append(out, a.queries, count * sizeof *a.queries);
        append_floats(out, a.mixed, count * layout.value_width);
        for (size_t i = 0; i < count * layout.value_width; i++) assert(isfinite(a.mixed[i]));
        free_attention(&a);
        free(wide);
    }
}

typedef struct tally {
    const fr_kernels *tiers[5];
    const char *names[5];
    size_t tier_count;
    size_t passed;
    size_t failed;
    uint64_t hash;
} tally;

static void check(tally *t, case_fn run, size_t variant, const char *what, const char *detail)
{
    fr_buffer expected = {0};
    run(&fr_kernels_portable, variant, &expected);
    t->hash = hash_bytes(t->hash, expected.data, expected.size);
    for (size_t i = 0; i < t->tier_count; i++) {
        fr_buffer found = {0};
        run(t->tiers[i], variant, &found);
        const bool same =
            found.size == expected.size &&
            memcmp(fr_buffer_text(&found), fr_buffer_text(&expected), found.size) == 0;
        if (!same) printf("FAILED %s: %s, %s\n", t->names[i], what, detail);
        ++*(same ? &t->passed : &t->failed);
        fr_buffer_free(&found);
    }
    fr_buffer_free(&expected);
}

static uint64_t hash_elementary_functions(uint64_t hash)
{
    for (size_t i = 1; i < 2000; i++) {
        const double x = (double)(i * i) / 7;
        double doubles[2] = {0};
        float floats[2] = {0};
        doubles[0] = fr_log(x);
        doubles[1] = fr_exp(-x / 1000);
        fr_sincos(x, &floats[0], &floats[1]);
        hash = hash_bytes(hash_bytes(hash, doubles, sizeof doubles), floats, sizeof floats);
    }
    return hash;
}

int main(int argc, char **argv)
{
    static const char *const NAMES[] = {"avx2", "avxvnni", "avx512", "neon", "i8mm"};
    if (argc > 1 && strcmp(argv[1], "--fastest") == 0) {
        const fr_kernels *fastest = NULL;
        return fr_kernels_find(NULL, &fastest, NULL) != FR_OK || puts(fastest->name) < 0;
    }
    tally t = {.hash = hash_elementary_functions(0)};
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        if (fr_kernels_find(NAMES[i], &t.tiers[t.tier_count], NULL) == FR_OK)
            t.names[t.tier_count++] = NAMES[i];
    }
    if (argc > 1 && strcmp(argv[1], "--time") == 0) {
        for (size_t i = 0; i < t.tier_count; i++) time_tier(t.tiers[i]);
        if (argc == 2) time_tier(&fr_kernels_portable);
        return 0;
    }
#ifdef __x86_64__
    extern const fr_kernels emulated_avx512, emulated_avxvnni;
    if (t.tier_count > 0) { /* it needs AVX2 */
        t.tiers[t.tier_count] = &emulated_avxvnni;
        t.names[t.tier_count++] = "avxvnni through SIMDe";
    }
    t.tiers[t.tier_count] = &emulated_avx512;
    t.names[t.tier_count++] = "avx512 through SIMDe";
#endif

    for (size_t i = 0; kernel_type(i); i++) {
        check(&t, products, i, "products", kernel_type(i)->name);
        if (kernel_type(i)->unpack)
            check(&t, shared_inputs, i, "shared inputs", kernel_type(i)->name);
    }
    check(&t, rows, 0, "row kernels", "all");
    check(&t, mixing, 0, "experts' kernels", "all");
    check(&t, recurrence, 0, "recurrent kernels", "all");
    check(&t, attention, FR_KV_F16, "attention", "f16");
    check(&t, attention, FR_KV_Q8_0, "attention", "q8_0");
    if (t.hash != PORTABLE_HASH) printf("FAILED portable: the hash is 0x%016" PRIX64 "\n", t.hash);
    ++*(t.hash == PORTABLE_HASH ? &t.passed : &t.failed);

    for (size_t i = 0; i < t.tier_count; i++) printf("checked %s\n", t.names[i]);
    printf("kernels: %zu passed, %zu failed\n", t.passed, t.failed);
    return t.failed > 0 || t.tier_count == 0;
}
