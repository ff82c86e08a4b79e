/* Attention, the recurrent layers and the routers give the CPU's bits on a device.
 *
 * The CPU's results are known not to depend on trees, chunks or neighbours, so the device's do not
 * either. */
#include <math.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "support/testing.h"

enum { CPU, GPU, SIDES };
enum { MOST_ROWS = 160, SEQUENCES = 3, PAGES_EACH = 40, MOST_VECTORS = 8 };

/* ---- Two back ends, and what they share ---- */

typedef struct twins {
    fr_weights *weights[SIDES];
    fr_backend *backends[SIDES];
    fr_vector vectors[MOST_VECTORS];
    size_t vector_count;
    uint64_t seed;

    fr_batch batch;
    fr_segment segments[SEQUENCES];
    uint32_t positions[MOST_ROWS];
    uint32_t rope_positions[MOST_ROWS];
    fr_attention_mask chains; /* the mask of those segments that are not trees */
    uint32_t pages[2][SEQUENCES][PAGES_EACH];
    size_t lengths[SEQUENCES];
} twins;

typedef struct twin_rows {
    fr_rows *on[SIDES];
} twin_rows;

static void start(twins *t, fr_kv_shape kv, const fr_recurrent_shape *recurrent, size_t query_heads,
                  uint64_t seed)
{
    *t = (twins){.seed = seed};
    t->batch = (fr_batch){
        .positions = t->positions, .segments = t->segments, .rope_positions = t->rope_positions};
    const size_t pages = SEQUENCES * PAGES_EACH;
    for (size_t i = 0; i < pages; i++) {
        t->pages[0][i / PAGES_EACH][i % PAGES_EACH] = (uint32_t)(i * 7 % pages);
        t->pages[1][i / PAGES_EACH][i % PAGES_EACH] = (uint32_t)(i * 11 % pages);
    }
    fr_backend_options options = {
        1, NULL, MOST_ROWS, MOST_ROWS, query_heads, pages, pages, kv, .states = SEQUENCES + 1};
    if (recurrent) options.recurrent = *recurrent;
    for (size_t side = 0; side < SIDES; side++) {
        fr_error error;
        assert_ok(fr_weights_create(NULL, &t->weights[side], &error));
        if (side == GPU) {
            assert_ok(fr_weights_use_device(t->weights[side], "cuda", &error));
            /* Passes this small would not fill a real GPU, so every page would get a warp. */
            ((fr_cuda_device *)t->weights[side]->devices[FR_GPU])->processors = 4;
        }
        assert_ok(fr_backend_create(t->weights[side], &options, &t->backends[side], &error));
    }
}

static void stop(twins *t)
{
    for (size_t side = 0; side < SIDES; side++) {
        fr_backend_free(t->backends[side]);
        fr_weights_free(t->weights[side]);
    }
    for (size_t i = 0; i < t->vector_count; i++) fr_free(t->vectors[i].data);
}

static float *random_floats(twins *t, size_t count, float middle, float spread)
{
    float *values = fr_alloc(count, sizeof *values);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++) values[i] = middle + spread * random_signed(&t->seed);
    return values;
}

static void *upload(twins *t, const void *from, size_t bytes)
{
    fr_cuda *cuda = fr_cuda_of(t->backends[GPU]);
    void *to = fr_cuda_alloc(cuda, bytes);
    if (from) fr_cuda_send(cuda->backend, to, from, bytes);
    return to;
}

static const fr_vector *random_vector(twins *t, size_t count, float middle, float spread)
{
    fr_vector *vector = &t->vectors[t->vector_count++];
    *vector = (fr_vector){.count = count, .data = random_floats(t, count, middle, spread)};
    vector->gpu_data = upload(t, vector->data, count * sizeof(float));
    return vector;
}

static twin_rows make_rows(twins *t, size_t width)
{
    return (twin_rows){{fr_rows_create(t->backends[CPU], MOST_ROWS, width),
                        fr_rows_create(t->backends[GPU], MOST_ROWS, width)}};
}

static void fill(twins *t, twin_rows rows, size_t width, float spread)
{
    float *values = random_floats(t, t->batch.rows * width, 0, spread);
    const float *from[MOST_ROWS];
    for (size_t i = 0; i < t->batch.rows; i++) from[i] = values + i * width;
    for (size_t side = 0; side < SIDES; side++)
        fr_rows_write(t->backends[side], rows.on[side], from, t->batch.rows, width);
    fr_free(values);
}

static void assert_same(twins *t, twin_rows rows)
{
    fr_error error;
    const float *found = fr_rows_read(t->backends[GPU], rows.on[GPU]);
    assert_ok(fr_backend_status(t->backends[GPU], &error));
    const fr_rows *expected = rows.on[CPU];
    assert_int_equal(rows.on[GPU]->count, t->batch.rows);
    assert_int_equal(rows.on[GPU]->width, expected->width);
    for (size_t i = 0; i < expected->count * expected->width; i++) {
        if (isfinite(found[i]) && fr_float_bits(found[i]) == fr_float_bits(expected->data[i]))
            continue;
        fail_msg("row %zu, column %zu: %a, but the CPU has %a", i / expected->width,
                 i % expected->width, found[i], expected->data[i]);
    }
}

/* ---- Passes ---- */

/* A chain if it is positive, a tree if it is negative, and no segment for 0. */
typedef int pass_plan[SEQUENCES];

static void add_segment(twins *t, size_t sequence, int size)
{
    fr_batch *batch = &t->batch;
    fr_segment *segment = &t->segments[batch->segment_count++];
    *segment = (fr_segment){.first_row = batch->rows,
                            .rows = (size_t)abs(size),
                            .first_output = batch->output_count,
                            .mask = size < 0 ? FR_CAUSAL : t->chains,
                            .pages = t->pages[0][sequence],
                            .window_pages = t->pages[1][sequence],
                            .tentative = size < 0,
                            .state = (uint32_t)sequence};
    for (size_t i = 0, depth = 0; i < segment->rows; i++, depth++) {
        if (size < 0 && depth > 1 && random_below(&t->seed, 3) == 0) {
            depth -= 1 + random_below(&t->seed, FR_MIN(depth - 1, 3));
            segment->mask = FR_TREE;
        }
        t->rope_positions[batch->rows] = (uint32_t)(t->lengths[sequence] / 2 + depth);
        t->positions[batch->rows++] = (uint32_t)(t->lengths[sequence] + depth);
    }
    batch->output_count += size < 0 ? segment->rows : 1;
}

static void plan_pass(twins *t, const pass_plan plan)
{
    t->batch.rows = t->batch.segment_count = t->batch.output_count = 0;
    for (size_t i = 0; i < SEQUENCES; i++) {
        if (plan[i]) add_segment(t, i, plan[i]);
    }
}

/* Each sequence takes its chain, or a path to one of its tree's later rows. */
static void accept(twins *t)
{
    for (const fr_segment *segment = t->segments; segment < t->segments + t->batch.segment_count;
         segment++) {
        const uint32_t *positions = t->positions + segment->first_row;
        uint32_t path[FR_MAX_TREE];
        size_t length = segment->rows;
        if (segment->tentative) {
            const size_t last = segment->rows - 1 - random_below(&t->seed, (segment->rows + 2) / 3);
            for (uint32_t i = 0; i <= last; i++) path[positions[i] - positions[0]] = i;
            length = positions[last] - positions[0] + 1;
        }
        for (size_t side = 0; segment->tentative && side < SIDES; side++) {
            fr_keep_path(t->backends[side], &t->batch, segment, path, length);
        }
        t->lengths[segment->state] += length;
    }
}

/* Trees lie across the edges of pages, and passes are both large and small. */
static const pass_plan PASSES[] = {{1, 61, 0},  {-5, -14, 3}, {0, -9, 0},   {57, 1, -2},
                                   {-20, 0, 0}, {1, 0, 0},    {-6, -7, -1}, {1, 2, 1}};

/* ---- Attention ---- */

typedef struct attention_case {
    fr_kv_type type;
    fr_kv_layer layer;
    size_t group;
    size_t window;
    size_t pairs;
    bool adjacent;
    bool extras; /* norms, gates, sinks, a cap and a growing scale */
} attention_case;

typedef struct attender {
    twins t;
    attention_case c;
    fr_kv_layer layers[2];
    fr_lookahead lookahead;
    fr_attention attention; /* without its rows */
    fr_rope rope;
    size_t width;
    twin_rows in;
    twin_rows angles;
    twin_rows out;
} attender;

/* All heads lie in one set of rows, at odd places. The case's layer is the second of two. */
static void start_attention(attender *a, const attention_case *c)
{
    twins *t = &a->t;
    const fr_kv_layer *layer = &c->layer;
    const size_t heads = layer->heads * c->group;
    const size_t stride = layer->key_size + layer->value_size + 1;
    a->c = *c;
    a->layers[0] = (fr_kv_layer){1, 32, 32, .windowed = layer->windowed};
    a->layers[1] = *layer;
    start(t, (fr_kv_shape){c->type, 2, a->layers, c->window, 0, a->lookahead, .chunked = false},
          NULL, heads, stride);
    a->width = 3 + (heads + layer->heads) * stride;
    a->in = make_rows(t, a->width);
    a->angles = make_rows(t, 2 * c->pairs + 1);
    a->out = make_rows(t, heads * layer->value_size);
    a->rope = (fr_rope){c->pairs, .adjacent = c->adjacent};
    const fr_vector *norm_weight = c->extras ? random_vector(t, layer->key_size, 1, 0.5F) : NULL;
    a->attention = (fr_attention){
        .layer = 1,
        .queries = {NULL, 3, stride, c->extras && !layer->latent, norm_weight},
        .query_tails = {NULL, 4 + layer->value_size, .stride = stride},
        .gates = {NULL, 3 + layer->key_size, .stride = stride},
        .keys = {NULL, 3 + heads * stride, stride, c->extras, norm_weight},
        .values = {NULL, 3 + heads * stride + layer->key_size, stride, c->extras, NULL},
        .epsilon = 1e-5F,
        .rope = c->pairs ? &a->rope : NULL,
        .scale = 2 / sqrtf((float)layer->key_size),
        .growth = c->extras ? 0.1F : 0,
        .growth_period = 30,
        .cap = c->extras ? 5 : 0,
        .sinks = c->extras ? random_vector(t, heads, 0, 3) : NULL,
    };
}

static void attend(attender *a, bool stores, bool queries)
{
    twins *t = &a->t;
    fill(t, a->in, a->width, 1.5F);
    if (a->c.pairs) fill(t, a->angles, 2 * a->c.pairs, 1);
    for (size_t side = 0; side < SIDES; side++) {
        fr_attention own = a->attention;
        const fr_rows *in = a->in.on[side];
        own.queries.rows = queries ? in : NULL;
        own.query_tails.rows = queries && a->c.layer.latent ? in : NULL;
        own.gates.rows = queries && a->c.extras ? in : NULL;
        own.keys.rows = stores ? in : NULL;
        own.values.rows = stores && !a->c.layer.latent ? in : NULL;
        own.angles = a->c.pairs ? a->angles.on[side] : NULL;
        fr_attend(t->backends[side], &t->batch, &own, queries ? a->out.on[side] : NULL);
    }
    if (queries) assert_same(t, a->out);
}

static void attention_of_every_kind(void **state)
{
    (void)state;
    static const attention_case CASES[] = {
        {FR_KV_F16, {2, 128, 128, false, false}, 4, 0, 64, false, false},
        {FR_KV_F16, {3, 22, 13, false, false}, 1, 0, 4, true, true},
        {FR_KV_F16, {1, 40, 136, true, false}, 7, 40, 0, false, true},
        {FR_KV_F16, {1, 56, 48, false, true}, 5, 0, 4, true, true},
        {FR_KV_Q8_0, {2, 64, 32, true, false}, 2, 65, 32, false, true},
        {FR_KV_Q8_0, {1, 192, 160, false, true}, 3, 0, 16, true, false},
    };
    static attender a;
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        start_attention(&a, &CASES[i]);
        for (size_t pass = 0; pass < FR_COUNT_OF(PASSES); pass++) {
            plan_pass(&a.t, PASSES[pass]);
            attend(&a, true, true);
            if (pass == 2) attend(&a, false, true); /* a layer that shares these keys */
            accept(&a.t);
        }
        stop(&a.t);
    }
}

/* Windows end before their block does, and the second pass is small enough to go by pages. */
static void attention_in_both_directions(void **state)
{
    (void)state;
    static const attention_case CASES[] = {
        {FR_KV_F16, {2, 16, 16, false, false}, 2, 0, 8, false, true},
        {FR_KV_Q8_0, {1, 32, 32, true, false}, 1, 40, 4, false, true},
        {FR_KV_F16, {1, 24, 16, false, true}, 3, 0, 4, true, false},
        {FR_KV_F16, {1, 16, 16, true, false}, 1, 9, 4, false, false},
        {FR_KV_F16, {1, 16, 16, false, false}, 1, 0, 4, false, false},
    };
    static const pass_plan BLOCKS[] = {{70, 90, 0}, {62, 0, 0}, {1, -6, 140}};
    static attender a;
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        a.lookahead = i < 3 ? FR_AHEAD_AS_BACK : FR_AHEAD_IF_WINDOWED;
        start_attention(&a, &CASES[i]);
        a.t.chains = FR_BIDIRECTIONAL;
        for (size_t pass = 0; pass < FR_COUNT_OF(BLOCKS); pass++) {
            plan_pass(&a.t, BLOCKS[pass]);
            attend(&a, true, true);
            accept(&a.t);
        }
        stop(&a.t);
    }
}

static void attention_with_the_largest_heads_and_trees(void **state)
{
    (void)state;
    static attender a;
    const fr_kv_layer widest = {1, FR_MAX_HEAD_SIZE, FR_MAX_HEAD_SIZE, false, false};
    start_attention(&a, &(attention_case){FR_KV_Q8_0, widest, 3, .extras = true});
    for (size_t pass = 0; pass < 2; pass++) {
        plan_pass(&a.t, (pass_plan){-5});
        attend(&a, true, true);
        accept(&a.t);
    }
    stop(&a.t);

    start_attention(&a, &(attention_case){FR_KV_F16, {1, 8, 8, false, false}, .group = 2});
    for (size_t pass = 0; pass < 3; pass++) {
        plan_pass(&a.t, (pass_plan){-FR_MAX_TREE, 20, -FR_MAX_TREE});
        attend(&a, true, true);
        accept(&a.t);
    }
    stop(&a.t);
}

/* There is room for the results of only some of the pages at a time. */
static void attention_over_a_long_history_with_a_copied_page(void **state)
{
    (void)state;
    static attender a;
    twins *t = &a.t;
    start_attention(&a, &(attention_case){FR_KV_F16, {2, 8, 8, false, false}, .group = 4});
    while (t->lengths[0] < 20 * FR_PAGE) {
        plan_pass(t, (pass_plan){150});
        attend(&a, true, false);
        accept(t);
    }
    const size_t last = t->lengths[0] / FR_PAGE;
    memcpy(t->pages[0][1], t->pages[0][0], last * sizeof(uint32_t));
    t->lengths[1] = t->lengths[0];
    for (size_t side = 0; side < SIDES; side++)
        fr_copy_page(t->backends[side], false, t->pages[0][0][last], t->pages[0][1][last]);
    plan_pass(t, (pass_plan){-12, 10, 2});
    attend(&a, true, true);
    /* Scores this far apart leave many pages without weight, in a small pass and a large one. */
    a.attention.scale *= 20;
    attend(&a, true, true);
    plan_pass(t, (pass_plan){40});
    attend(&a, true, true);
    stop(t);
}

/* ---- Recurrent layers ---- */

static fr_recurrence random_recurrence(twins *t, const fr_recurrent_shape *s, bool biased)
{
    const size_t channels = fr_recurrent_channels(s), heads = s->value_heads;
    const bool is_mamba = s->rule == FR_MAMBA_RULE;
    fr_recurrence rule = {.convolution = random_vector(t, channels * s->taps, 0, 1),
                          .convolution_bias = biased ? random_vector(t, channels, 0, 1) : NULL,
                          .epsilon = 1e-6F};
    if (s->rule == FR_SHORT_CONV_RULE) return rule;
    rule.rate = random_vector(t, heads, -1.1F, 1);
    rule.step_bias = random_vector(t, heads, -1, 1);
    rule.skip = is_mamba ? random_vector(t, heads, 0, 1) : NULL;
    rule.norm_weight = random_vector(t, (is_mamba ? heads : 1) * s->value_size, 1, 0.5F);
    return rule;
}

static void run_recurrent(fr_recurrent_shape shape, bool biased)
{
    enum { SPARE = SEQUENCES };
    const fr_recurrent_shape *s = &shape;
    const size_t betas = s->value_heads * (s->rule == FR_SHORT_CONV_RULE ? s->value_size : 1);
    static twins t;
    start(&t, (fr_kv_shape){0}, s, 1, s->key_size);
    const fr_recurrent_inputs *rows[SIDES] = {fr_recurrent_rows(t.backends[CPU]),
                                              fr_recurrent_rows(t.backends[GPU])};
    fr_recurrence rule = random_recurrence(&t, s, biased);
    const twin_rows gates = {{rows[CPU]->gates, rows[GPU]->gates}};
    for (size_t pass = 0; pass < FR_COUNT_OF(PASSES); pass++) {
        plan_pass(&t, PASSES[pass]);
        const fr_state_save save = {40, SPARE};
        if (PASSES[pass][0] > 40) t.segments[0].saves = &save, t.segments[0].save_count = 1;
        for (rule.layer = 0; rule.layer < s->layers; rule.layer++) {
            fill(&t, (twin_rows){{rows[CPU]->inputs, rows[GPU]->inputs}}, fr_recurrent_channels(s),
                 1);
            fill(&t, gates, s->value_heads * s->value_size, 2);
            fill(&t, (twin_rows){{rows[CPU]->alphas, rows[GPU]->alphas}}, s->value_heads,
                 pass == 1 ? 50 : 2);
            fill(&t, (twin_rows){{rows[CPU]->betas, rows[GPU]->betas}}, betas, 2);
            for (size_t side = 0; side < SIDES; side++) fr_recur(t.backends[side], &t.batch, &rule);
            assert_same(&t, gates);
        }
        accept(&t);
        for (size_t side = 0; t.segments[0].save_count && side < SIDES; side++)
            fr_copy_state(t.backends[side], SPARE, 2);
        if (pass == 5) t.lengths[1] = 0; /* a new sequence takes the slot */
    }
    stop(&t);
}

static void recurrent_layers(void **state)
{
    (void)state;
    run_recurrent((fr_recurrent_shape){1, 1, 1, 128, 64, 4, .heads_cycle = false}, false);
    run_recurrent((fr_recurrent_shape){2, 2, 4, 13, 37, 2, .heads_cycle = true}, false);
    run_recurrent((fr_recurrent_shape){1, 2, 6, 8, 5, FR_MAX_TAPS, .heads_cycle = false}, false);
}

/* The second's time steps meet both of their bounds. */
static void mamba_layers(void **state)
{
    (void)state;
    run_recurrent(
        (fr_recurrent_shape){1, 1, 1, 128, 64, 4, false, FR_MAMBA_RULE, .most_step = INFINITY},
        false);
    run_recurrent((fr_recurrent_shape){2, 2, 4, 11, 35, 3, false, FR_MAMBA_RULE, .least_step = 0.2F,
                                       .most_step = 0.9F},
                  true);
}

static void short_convolutions(void **state)
{
    (void)state;
    run_recurrent((fr_recurrent_shape){2, 0, 3, 0, 37, 3, .rule = FR_SHORT_CONV_RULE}, false);
    run_recurrent((fr_recurrent_shape){1, 0, 5, 0, 8, FR_MAX_TAPS, .rule = FR_SHORT_CONV_RULE},
                  true);
}

/* ---- Routers ---- */

enum { ROUTED_ROWS = 6 };

static void assert_distinct(const int32_t *experts, const fr_mixture_rules *rules)
{
    for (size_t i = 0; i < rules->chosen; i++) {
        assert_in_range(experts[i], 0, rules->experts - 1);
        for (size_t other = 0; other < i; other++) assert_int_not_equal(experts[i], experts[other]);
    }
}

/* Row 0 has only a few distinct scores, and in row 1 all are the same. The last has the NaN that a
 * GPU's arithmetic makes, whose bits no CPU's does. */
static void check_router(fr_mixture_rules rules, bool extras)
{
    static twins t;
    start(&t, (fr_kv_shape){0}, NULL, 1, rules.experts);
    fr_cuda *cuda = fr_cuda_of(t.backends[GPU]);
    const fr_mixture mixture = {
        rules, .choice_bias = extras ? random_vector(&t, rules.experts, 0, 0.1F) : NULL,
        .expert_scales = extras ? random_vector(&t, rules.experts, 1, 0.5F) : NULL};
    float *logits = random_floats(&t, ROUTED_ROWS * rules.experts, 0, 4);
    for (size_t e = 0; e < rules.experts; e++) {
        logits[e] = truncf(logits[e] / 3);
        logits[rules.experts + e] = e % 2 ? 0.0F : -0.0F;
        logits[(ROUTED_ROWS - 1) * rules.experts + e] = fr_float_from_bits(0x7FFFFFFF);
    }
    const size_t bytes = ROUTED_ROWS * rules.chosen * sizeof(float);
    const fr_choose_args args = {upload(&t, logits, ROUTED_ROWS * rules.experts * sizeof(float)),
                                 extras ? mixture.choice_bias->gpu_data : NULL,
                                 extras ? mixture.expert_scales->gpu_data : NULL,
                                 upload(&t, NULL, bytes),
                                 fr_cuda_alloc_pinned(cuda, bytes),
                                 fr_cuda_alloc_pinned(cuda, bytes),
                                 upload(&t, NULL, bytes),
                                 rules.experts,
                                 rules.chosen,
                                 rules.groups,
                                 rules.kept_groups,
                                 rules.sigmoid,
                                 rules.renormalise,
                                 rules.scale};
    FR_LAUNCH(cuda, choose_experts, ((fr_grid){ROUTED_ROWS, .threads = FR_WARP}), &args);
    assert_true(fr_backend_wait(cuda->backend));
    assert_distinct(args.reported + (ROUTED_ROWS - 1) * rules.chosen, &rules);
    for (size_t row = 0; row < ROUTED_ROWS - 1; row++) {
        int32_t experts[FR_MAX_CHOSEN];
        float weights[FR_MAX_CHOSEN];
        fr_choose_experts(&mixture, logits + row * rules.experts, experts, weights);
        assert_memory_equal(args.reported + row * rules.chosen, experts, bytes / ROUTED_ROWS);
        assert_memory_equal(args.weights + row * rules.chosen, weights, bytes / ROUTED_ROWS);
    }
    fr_free(logits);
    stop(&t);
}

static void routers_of_every_kind(void **state)
{
    (void)state;
    static const size_t SIZES[][4] = {{128, 8, 1, 1},
                                      {12, 3, 4, 2},
                                      {2, 2, 1, 1},
                                      {256, 8, 8, 4},
                                      {FR_MAX_EXPERTS, FR_MAX_CHOSEN, 64, 3}};
    for (size_t i = 0; i < FR_COUNT_OF(SIZES); i++) {
        const size_t *s = SIZES[i];
        for (size_t kind = 0; kind < 8; kind += s[0] < FR_MAX_EXPERTS ? 1 : 7) {
            check_router(
                (fr_mixture_rules){s[0], s[1], s[2], s[3], kind & 1, kind & 2, .scale = 2.5F},
                kind & 4);
        }
    }
}

/* The GPU pads these keys to 24 halves and the CPU does not, while only the CPU pads the values. */
static void pages_are_planned_in_the_layout_of_their_device(void **state)
{
    (void)state;
    static const fr_kv_layer LAYERS[] = {{1, 20, 20, false, false}, {1, 20, 20, false, false}};
    const size_t on_cpu = FR_PAGE * (sizeof(int16_t) * (20 + 32) + 2 * sizeof(float));
    const size_t on_gpu = FR_PAGE * (sizeof(int16_t) * (24 + 24) + 2 * sizeof(float));
    const fr_kv_shape kv = {FR_KV_F16, 2, LAYERS, .host_layers = 1};
    const fr_kv_shape first = fr_kv_side(&kv, false);
    const fr_kv_shape last = fr_kv_side(&kv, true);
    twins t;
    start(&t, kv, NULL, 1, 1);
    assert_int_equal(fr_kv_page_bytes(t.weights[CPU], &kv, false), 2 * on_cpu);
    assert_int_equal(fr_kv_page_bytes(t.weights[GPU], &kv, false), on_cpu + on_gpu);
    assert_int_equal(fr_kv_page_bytes(t.weights[GPU], &first, false), on_cpu);
    assert_int_equal(fr_kv_page_bytes(t.weights[GPU], &last, false), on_gpu);
    assert_int_equal(fr_kv_draft_bytes(t.weights[GPU], &kv, 1), 40 * sizeof(float) + on_gpu);
    stop(&t);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pages_are_planned_in_the_layout_of_their_device),
        cmocka_unit_test(attention_of_every_kind),
        cmocka_unit_test(attention_in_both_directions),
        cmocka_unit_test(attention_with_the_largest_heads_and_trees),
        cmocka_unit_test(attention_over_a_long_history_with_a_copied_page),
        cmocka_unit_test(recurrent_layers),
        cmocka_unit_test(mamba_layers),
        cmocka_unit_test(short_convolutions),
        cmocka_unit_test(routers_of_every_kind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
