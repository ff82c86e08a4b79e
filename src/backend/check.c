/* Before a GPU's first use, runs one small layer on it and on the host, and compares the bits.
 * Each other type that the model has there then gets an embedding and a product.
 *
 * One back end holds each weight twice, once on either side, and has a layer of pages on each. */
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

/* The back end owns the copy. */
static const void *upload(trial *t, const void *bytes, size_t size)
{
    const fr_device *gpu = t->weights.devices[FR_GPU];
    void *copy = fr_backend_reserve(t->backend, FR_GPU, FR_DENSE, 1, size);
    if (copy) (void)gpu->ops->upload(gpu, copy, bytes, size, &t->backend->failure);
    return copy;
}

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
    for (size_t first = 0; first < HEAD; first += twin->device->panel)
        fr_pack_panel(twin, host->data + first * fr_row_bytes(host), first, t->packed);
    twin->data = upload(t, t->packed, fr_packed_size(twin));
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
    t->norms[FR_GPU] = (fr_vector){.count = WIDTH,
                                   .side = FR_GPU,
                                   .data = t->values,
                                   .gpu_data = upload(t, t->values, WIDTH * sizeof(float))};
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
    const float *found = run(t, count, FR_GPU);
    FR_TRY(fr_backend_status(t->backend, error));
    for (size_t i = 0; i < count * HEAD; i++) {
        if (fr_float_bits(found[i]) == fr_float_bits(t->expected[i])) continue;
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "it gave %.9g where the CPU gives %.9g, in a pass of %zu rows", found[i],
                       t->expected[i], count);
    }
    return FR_OK;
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
    t->weights =
        (fr_weights){{weights->devices[FR_HOST], weights->devices[FR_GPU]}, .widest_input = WIDTH};
    const fr_status status = check_all(t, weights, error);
    if (status != FR_OK) fr_error_prefix(error, "%s failed its check", fr_weights_device(weights));
    fr_backend_free(t->backend);
    fr_free(t);
    return status;
}
