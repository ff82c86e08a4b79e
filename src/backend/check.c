/* Before a GPU's first use, runs one small layer on it and on the host, and compares the bits.
 * Each other type that the model has there then gets an embedding and a product. Experts and
 * recurrent layers have trials of their own.
 *
 * One back end holds each weight twice, once on either side, and has a layer of pages on each. */
#include "backend/check.h"

#include "backend/device.h"
#include "format/draw.h"

enum { WIDTH = 768, HEAD = 32, ROWS = 17, PAIRS = HEAD / 2 };

/* The gate's matrix is also the embedding. */
enum { QUERY, KEY, VALUE, GATE, UP, MATRICES };
static const fr_type TYPES[MATRICES] = {FR_TYPE_Q4_K, FR_TYPE_Q6_K, FR_TYPE_F16, FR_TYPE_Q8_0,
                                        FR_TYPE_Q4_0};

enum { ANGLES = MATRICES, STREAM, NORMED, ALL_ROWS };

/* Each product kernel in turn, and the first again, when it may run as a graph. */
enum { PRODUCT_KERNELS = 3 };
static const size_t PASSES[PRODUCT_KERNELS + 1] = {1, 9, ROWS, 1};

/* The back end owns the copy. */
static const void *upload(fr_backend *b, const void *bytes, size_t size)
{
    const fr_device *gpu = b->weights->devices[FR_GPU];
    void *copy = fr_backend_reserve(b, FR_GPU, FR_DENSE, 1, size);
    if (copy) (void)gpu->ops->upload(gpu, copy, bytes, size, &b->failure);
    return copy;
}

/* `stored` has whole panels of rows. */
static void pack(const fr_matrix *matrix, const uint8_t *stored, uint8_t *packed)
{
    for (size_t first = 0; first < matrix->outputs; first += matrix->device->panel)
        fr_pack_panel(matrix, stored + first * fr_row_bytes(matrix), first, packed);
}

static fr_status compare_rows(const fr_backend *b, const float *expected, const float *found,
                              size_t rows, size_t width, fr_error *error)
{
    FR_TRY(fr_backend_status(b, error));
    for (size_t i = 0; i < rows * width; i++) {
        if (fr_float_bits(found[i]) == fr_float_bits(expected[i])) continue;
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "it gave %.9g where the CPU gives %.9g, in a pass of %zu rows", found[i],
                       expected[i], rows);
    }
    return FR_OK;
}

/* Gives the rows values within 1 of zero, which depend only on the seed. */
static void draw_rows(fr_backend *b, fr_rows *rows, size_t count, uint32_t seed)
{
    float *values = fr_rows_fill(b, rows, count, rows->width);
    for (size_t i = 0; i < count * rows->width; i++) values[i] = 8 * fr_draw_weight(&seed);
}

static fr_weights borrow_devices(const fr_weights *weights, size_t widest_input)
{
    return (fr_weights){{weights->devices[FR_HOST], weights->devices[FR_GPU]},
                        .widest_input = widest_input};
}

static fr_status conclude(fr_status status, const fr_weights *weights, const char *with,
                          fr_error *error)
{
    if (status != FR_OK)
        fr_error_prefix(error, "%s failed its check%s", fr_weights_device(weights), with);
    return status;
}

/* ---- Recurrent layers ---- */

enum { CHAIN = 5, TREE = 4 };

/* Values near `middle`, which either side can read. */
static fr_vector draw_vector(fr_backend *b, size_t count, float middle)
{
    float *values = fr_backend_alloc(b, count, sizeof *values);
    if (!values) return (fr_vector){0};
    uint32_t seed = (uint32_t)count;
    for (size_t i = 0; i < count; i++) values[i] = middle + 4 * fr_draw_weight(&seed);
    return (fr_vector){
        .count = count, .data = values, .gpu_data = upload(b, values, count * sizeof *values)};
}

/* The host has layer 0, and the GPU layer 1. */
static fr_status compare_recurrence(fr_backend *b, const fr_batch *batch, fr_recurrence rule,
                                    float *expected, fr_error *error)
{
    const fr_recurrent_inputs *in = fr_recurrent_rows(b);
    fr_rows *const all[] = {in->inputs, in->gates, in->alphas, in->betas};
    const size_t width = in->gates->width;
    const float *found = NULL;
    fr_begin_pass(b, batch);
    for (rule.layer = 0; rule.layer < FR_SIDES; rule.layer++) {
        if (found) memcpy(expected, found, batch->rows * width * sizeof *found);
        for (uint32_t i = 0; i < FR_COUNT_OF(all); i++)
            draw_rows(b, all[i], batch->rows, batch->positions[0] + (i << 16));
        fr_recur(b, batch, &rule);
        found = fr_rows_read(b, in->gates);
    }
    return compare_rows(b, expected, found, batch->rows, width, error);
}

static fr_status check_recurrent(fr_backend *b, fr_error *error)
{
    const fr_recurrent_shape *s = &b->options.recurrent;
    const size_t channels = fr_recurrent_channels(s), width = s->value_heads * s->value_size;
    const bool is_delta = s->rule == FR_DELTA_RULE;
    const fr_vector convolution = draw_vector(b, channels * s->taps, 0),
                    bias = draw_vector(b, channels, 0),
                    rate = draw_vector(b, s->value_heads, -0.5F),
                    per_head = draw_vector(b, s->value_heads, 0),
                    norm = draw_vector(b, is_delta ? s->value_size : width, 1);
    const fr_recurrence rule = {
        0, &convolution, is_delta ? NULL : &bias, &rate, &per_head, &per_head, &norm, 1e-5F};
    float *expected = fr_backend_alloc(b, CHAIN * width, sizeof *expected);
    FR_TRY(fr_backend_status(b, error));

    uint32_t positions[] = {0, 1, 2, 3, 4, /* a tree */ 5, 6, 7, 6, /* after its path */ 7};
    uint32_t outputs[TREE] = {0, 1, 2, 3};
    fr_segment passes[] = {
        {.rows = CHAIN}, {.rows = TREE, .mask = FR_TREE, .tentative = true}, {.rows = 1}};
    uint32_t *at = positions;
    for (fr_segment *pass = passes; pass < passes + FR_COUNT_OF(passes); at += pass++->rows) {
        const fr_batch batch = {
            pass->rows,          NULL, at, 1, pass, pass->tentative ? TREE : 0, outputs,
            .rope_positions = at};
        FR_TRY(compare_recurrence(b, &batch, rule, expected, error));
        if (pass->tentative) fr_keep_path(b, &batch, pass, (const uint32_t[]){0, 3}, 2);
    }
    return FR_OK;
}

fr_status fr_device_check_recurrent(const fr_weights *weights, const fr_recurrent_shape *shape,
                                    fr_error *error)
{
    const fr_weights none = borrow_devices(weights, shape->value_heads * shape->value_size);
    fr_backend_options options = {
        .threads = 1, .max_rows = CHAIN, .max_outputs = TREE, .recurrent = *shape, .states = 1};
    options.recurrent.layers = FR_SIDES;
    options.recurrent.host_layers = 1;
    fr_backend *b = NULL;
    fr_status status = fr_backend_create(&none, &options, &b, error);
    if (status == FR_OK) status = check_recurrent(b, error);
    fr_backend_free(b);
    return conclude(status, weights, " of recurrent layers", error);
}

/* ---- Experts ---- */

enum { EXPERTS = 4, CHOSEN = 2 }; /* so that ROWS rows give an expert more than one tile */

typedef struct small_mixture {
    fr_mixture mixture;
    fr_matrix router;
    fr_experts routed;
    fr_experts shared; /* the first of those */
} small_mixture;

static void declare_mixture(small_mixture *m, const fr_weights *weights, fr_side side,
                            fr_mixture_rules rules, const fr_type_info *const *types)
{
    assert(types[FR_UP] && types[FR_DOWN]); /* only a gate may be empty */
    const fr_type_info *gate = types[FR_GATE] ? types[FR_GATE] : types[FR_UP];
    const size_t width = FR_MAX(FR_INPUT_GROUP, FR_MAX(gate->block_size, types[FR_UP]->block_size));
    const size_t hidden = FR_MAX(FR_INPUT_GROUP, types[FR_DOWN]->block_size);
    m->router = (fr_matrix){.type = fr_type_by_number(FR_TYPE_F32), width, EXPERTS};
    m->routed = (fr_experts){EXPERTS, .parts = {{.type = gate, width, types[FR_GATE] ? hidden : 0},
                                                {.type = types[FR_UP], width, hidden},
                                                {.type = types[FR_DOWN], hidden, width}}};
    m->router.side = side;
    m->router.device = weights->devices[side];
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        m->routed.parts[p].side = side;
        m->routed.parts[p].device = weights->devices[side];
    }
    fr_experts_lay_out(&m->routed);
    m->shared = m->routed;
    m->shared.count = 1;
    rules.experts = EXPERTS;
    rules.chosen = CHOSEN;
    rules.latent = 0;
    if (rules.groups > 1) rules.groups = 2, rules.kept_groups = 1;
    m->mixture =
        (fr_mixture){rules, .router = &m->router, .experts = &m->routed, .shared = &m->shared};
}

static void draw_packed(fr_backend *b, const fr_matrix *matrix, uint32_t *seed, uint8_t *packed)
{
    const size_t rows = FR_ROUND_UP(matrix->outputs, FR_MAX_PANEL);
    uint8_t *stored = rows ? fr_backend_alloc(b, rows, fr_row_bytes(matrix)) : NULL;
    if (!stored) return;
    fr_draw_blocks(matrix->type, rows * matrix->inputs, seed, stored);
    pack(matrix, stored, packed);
}

/* Both sides get the same weights, each in its own layout. */
static void draw_mixture(fr_backend *b, small_mixture *m)
{
    const size_t each = m->routed.packed_size, size = EXPERTS * each + fr_packed_size(&m->router);
    uint8_t *packed = fr_backend_reserve(b, FR_HOST, FR_DENSE, 1, size);
    if (!packed) return;
    uint32_t seed = 0;
    for (size_t e = 0; e < EXPERTS; e++) {
        for (size_t p = 0; p < FR_EXPERT_PARTS; p++)
            draw_packed(b, &m->routed.parts[p], &seed, packed + e * each + m->routed.offsets[p]);
    }
    draw_packed(b, &m->router, &seed, packed + EXPERTS * each);
    const uint8_t *data = m->router.side == FR_GPU ? upload(b, packed, size) : packed;
    m->routed.data = m->shared.data = data;
    if (data) m->router.data = data + EXPERTS * each;
}

static fr_status check_experts(fr_backend *b, small_mixture *sides, fr_error *error)
{
    const size_t width = sides->router.inputs;
    fr_rows *in = fr_rows_create(b, ROWS, width), *out[FR_SIDES];
    for (fr_side side = 0; side < FR_SIDES; side++) {
        out[side] = fr_rows_create(b, ROWS, width);
        draw_mixture(b, &sides[side]);
    }
    FR_TRY(fr_backend_status(b, error));
    for (size_t count = 1; count <= ROWS; count += ROWS - 1) {
        draw_rows(b, in, count, 0);
        for (fr_side side = 0; side < FR_SIDES; side++)
            fr_mix_experts(b, &sides[side].mixture, &(fr_mixing){in, .out = out[side]}, NULL,
                           false);
        FR_TRY(compare_rows(b, fr_rows_read(b, out[FR_HOST]), fr_rows_read(b, out[FR_GPU]), count,
                            width, error));
    }
    return FR_OK;
}

fr_status fr_device_check_experts(const fr_weights *weights, const fr_mixture_rules *rules,
                                  const fr_type_info *const types[FR_EXPERT_PARTS], fr_error *error)
{
    fr_weights own = borrow_devices(weights, FR_SUPERBLOCK);
    small_mixture sides[FR_SIDES];
    for (fr_side side = 0; side < FR_SIDES; side++)
        declare_mixture(&sides[side], weights, side, *rules, types);
    own.mixtures = &sides[FR_HOST].mixture; /* which sizes the back end for both */
    const fr_backend_options options = {.threads = 1, .max_rows = ROWS, .max_outputs = 1};
    fr_backend *b = NULL;
    fr_status status = fr_backend_create(&own, &options, &b, error);
    if (status == FR_OK) status = check_experts(b, sides, error);
    fr_backend_free(b);
    return conclude(status, weights, " of experts", error);
}

/* Tries each of the GPU's sets of experts that brings a new type. */
static fr_status check_models_experts(const fr_weights *weights, fr_error *error)
{
    uint64_t checked = 0;
    for (const fr_experts *e = weights->experts; e && weights->mixtures; e = e->next) {
        if (e->parts->side == FR_HOST) continue;
        const uint64_t before = checked;
        const fr_type_info *types[FR_EXPERT_PARTS];
        for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
            types[p] = e->parts[p].outputs ? e->parts[p].type : NULL;
            checked |= UINT64_C(1) << e->parts[p].type->type;
        }
        if (checked != before)
            FR_TRY(fr_device_check_experts(weights, &weights->mixtures->rules, types, error));
    }
    return FR_OK;
}

/* ---- Attention and products ---- */

typedef struct trial {
    fr_weights weights;
    fr_backend *backend;
    fr_vector norms[FR_SIDES];
    fr_matrix matrices[FR_SIDES][MATRICES];
    fr_rows *rows[ALL_ROWS];
    float values[WIDTH];
    float frequencies[PAIRS];
    float expected[ROWS * HEAD];
    fr_token tokens[ROWS];
    uint32_t positions[ROWS];
    uint32_t seed;
    uint64_t checked; /* a bit for each type */
    uint8_t stored[MATRICES][HEAD * WIDTH * sizeof(float)];
    _Alignas(max_align_t) uint8_t packed[HEAD * WIDTH * sizeof(float)];
} trial;

static void make_matrix(trial *t, size_t index, const fr_type_info *type)
{
    fr_draw_blocks(type, HEAD * WIDTH, &t->seed, t->stored[index]);
    t->checked |= UINT64_C(1) << type->type;
    fr_matrix *host = &t->matrices[FR_HOST][index];
    fr_matrix *twin = &t->matrices[FR_GPU][index];
    *host = *twin = (fr_matrix){.type = type, .inputs = WIDTH, .outputs = HEAD};
    host->mapped = true;
    host->device = t->weights.devices[FR_HOST];
    host->data = t->stored[index];
    twin->side = FR_GPU;
    twin->device = t->weights.devices[FR_GPU];
    assert(fr_packed_size(twin) <= sizeof t->packed);
    pack(twin, host->data, t->packed);
    twin->data = upload(t->backend, t->packed, fr_packed_size(twin));
}

static fr_status set_up(trial *t, fr_error *error)
{
    static const fr_kv_layer LAYERS[] = {{1, HEAD, HEAD, false, false},
                                         {1, HEAD, HEAD, false, false}};
    const fr_backend_options options = {.threads = 1,
                                        .max_rows = ROWS,
                                        .max_outputs = ROWS,
                                        .query_heads = 1,
                                        .pages = 1,
                                        .kv = {FR_KV_F16, 2, LAYERS, .host_layers = 1}};
    FR_TRY(fr_backend_create(&t->weights, &options, &t->backend, error));
    for (size_t i = 0; i < ALL_ROWS; i++) t->rows[i] = fr_rows_create(t->backend, ROWS, WIDTH);
    for (size_t i = 0; i < MATRICES; i++) make_matrix(t, i, fr_type_by_number(TYPES[i]));
    for (size_t i = 0; i < WIDTH; i++) t->values[i] = 1 + fr_draw_weight(&t->seed);
    t->norms[FR_HOST] = (fr_vector){.count = WIDTH, .data = t->values};
    t->norms[FR_GPU] =
        (fr_vector){.count = WIDTH,
                    .side = FR_GPU,
                    .data = t->values,
                    .gpu_data = upload(t->backend, t->values, WIDTH * sizeof(float))};
    for (size_t i = 0; i < PAIRS; i++) t->frequencies[i] = 1 / (float)(1 + i * i);
    for (uint32_t i = 0; i < ROWS; i++) {
        t->tokens[i] = (fr_token)((7 * i + 3) % HEAD);
        t->positions[i] = i;
    }
    return fr_backend_status(t->backend, error);
}

static const float *run_layer(trial *t, size_t count, fr_side side)
{
    fr_backend *b = t->backend;
    fr_rows *const *rows = t->rows;
    const fr_matrix *m = t->matrices[side];
    fr_segment segment = {.rows = count, .pages = (const uint32_t[]){0}};
    const fr_batch batch = {count,    t->tokens, t->positions, 1,
                            &segment, count,     t->positions, .rope_positions = t->positions};
    const fr_rope rope = {PAIRS, t->frequencies, .magnitude = 1};
    b->home = side; /* which decides where operations without weights run */
    fr_begin_pass(b, &batch);
    fr_embed(b, &batch, &m[GATE], rows[STREAM]);
    fr_rope_angles(b, &batch, &rope, rows[ANGLES]);
    fr_rms_norm(b, rows[STREAM], &t->norms[side], 1e-5F, rows[NORMED]);
    const fr_projection projections[] = {{&m[QUERY], .out = rows[QUERY]},
                                         {&m[KEY], .out = rows[KEY]},
                                         {&m[VALUE], .out = rows[VALUE]}};
    fr_project(b, rows[NORMED], projections, FR_COUNT_OF(projections));
    const fr_attention attention = {.layer = side,
                                    .queries = {rows[QUERY], .stride = HEAD},
                                    .keys = {rows[KEY], .stride = HEAD},
                                    .values = {rows[VALUE], .stride = HEAD},
                                    .rope = &rope,
                                    .angles = rows[ANGLES],
                                    .scale = 0.05F};
    fr_attend(b, &batch, &attention, rows[UP]);
    fr_project_gated(b, rows[STREAM], &m[GATE], &m[UP], FR_SILU, rows[GATE]);
    fr_add_and_scale(b, rows[GATE], rows[UP], 0.5F);
    return fr_rows_read(b, rows[GATE]);
}

static const float *run_product(trial *t, size_t count, fr_side side)
{
    const fr_batch batch = {count, .tokens = t->tokens};
    const fr_matrix *matrix = &t->matrices[side][GATE];
    fr_embed(t->backend, &batch, matrix, t->rows[STREAM]);
    fr_project(t->backend, t->rows[STREAM], &(fr_projection){matrix, .out = t->rows[GATE]}, 1);
    return fr_rows_read(t->backend, t->rows[GATE]);
}

typedef const float *run_fn(trial *t, size_t count, fr_side side);

static fr_status compare(trial *t, run_fn *run, size_t count, fr_error *error)
{
    memcpy(t->expected, run(t, count, FR_HOST), count * HEAD * sizeof(float));
    return compare_rows(t->backend, t->expected, run(t, count, FR_GPU), count, HEAD, error);
}

static fr_status check_type(trial *t, const fr_matrix *matrix, fr_error *error)
{
    if (matrix->side == FR_HOST || t->checked >> matrix->type->type & 1) return FR_OK;
    make_matrix(t, GATE, matrix->type);
    fr_status status = FR_OK;
    for (size_t i = 0; status == FR_OK && i < PRODUCT_KERNELS; i++)
        status = compare(t, run_product, PASSES[i], error);
    if (status != FR_OK) fr_error_prefix(error, "with %s weights", matrix->type->name);
    return status;
}

static fr_status check_all(trial *t, const fr_weights *weights, fr_error *error)
{
    FR_TRY(set_up(t, error));
    for (size_t i = 0; i < FR_COUNT_OF(PASSES); i++)
        FR_TRY(compare(t, run_layer, PASSES[i], error));
    for (const fr_matrix *m = weights->matrices; m; m = m->next) FR_TRY(check_type(t, m, error));
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        for (size_t p = 0; p < FR_EXPERT_PARTS; p++) FR_TRY(check_type(t, &e->parts[p], error));
    }
    return FR_OK;
}

fr_status fr_device_check(const fr_weights *weights, fr_error *error)
{
    trial *t = fr_alloc_zeroed(1, sizeof *t);
    if (!t) return fr_fail_memory(error);
    t->weights = borrow_devices(weights, WIDTH);
    const fr_status status = conclude(check_all(t, weights, error), weights, "", error);
    fr_backend_free(t->backend);
    fr_free(t);
    return status == FR_OK ? check_models_experts(weights, error) : status;
}
