#include "measure/rig.h"

#include "backend/device.h"
#include "format/draw.h"

size_t fr_list_tiers(const char *names[FR_MAX_TIERS])
{
    static const char *const ALL[FR_MAX_TIERS] = {"avx512", "avxvnni", "avx2",
                                                  "i8mm",   "neon",    "portable"};
    size_t count = 0;
    for (size_t i = 0; i < FR_MAX_TIERS; i++) {
        fr_device *device = NULL;
        if (fr_host_ops->open(ALL[i], &device, NULL) != FR_ERR_UNSUPPORTED) names[count++] = ALL[i];
        if (device) fr_host_ops->close(device);
    }
    return count;
}

/* A layer's matrices in their order of use, each with rows for its result. */
enum { QUERY, KEY, VALUE, OUTPUT, GATE, UP, DOWN, MATRICES };

/* The rows of the others have these uses. */
enum { ATTENDED = OUTPUT, NORMED = UP, RESIDUAL = DOWN, ANGLES, ALL_ROWS };

struct fr_rig {
    fr_rig_shape shape;
    fr_weights *weights;
    fr_matrix *matrices; /* [layer][MATRICES] */
    fr_vector norm;
    fr_rope rope;
    float frequencies[FR_MAX_HEAD_SIZE / 2];
    fr_kv_layer *kv_layers;

    fr_backend *backend;
    fr_rows *rows[ALL_ROWS];
    fr_batch batch;
    fr_segment segment;
    fr_token tokens[FR_RIG_MAX_ROWS];
    uint32_t positions[FR_RIG_MAX_ROWS];
    uint32_t outputs[FR_RIG_MAX_ROWS];
};

/* ---- Weights ---- */

fr_rig_shape fr_timed_shape(void)
{
    return (fr_rig_shape){16, 2048, 32, 8, 8192, FR_TYPE_Q4_K, FR_TYPE_Q6_K};
}

static fr_matrix describe(const fr_rig_shape *s, size_t role)
{
    const size_t outputs = role == KEY || role == VALUE ? s->width / s->heads * s->kv_heads
                           : role == GATE || role == UP ? s->ffn_width
                                                        : s->width;
    const fr_type type = role == VALUE || role == DOWN ? s->fine_type : s->type;
    return (fr_matrix){.type = fr_type_by_number(type),
                       .inputs = role == DOWN ? s->ffn_width : s->width,
                       .outputs = outputs};
}

uint64_t fr_rig_layer_bytes(const fr_rig_shape *shape)
{
    uint64_t bytes = 0;
    for (size_t role = 0; role < MATRICES; role++) {
        const fr_matrix matrix = describe(shape, role);
        bytes += matrix.outputs * fr_row_bytes(&matrix);
    }
    return bytes;
}

/* Drawing every weight would take longer than the whole report. So a matrix draws a stock that is
 * little larger than the widest panel, and each such panel starts somewhere else in it. */
static fr_status fill(const fr_matrix *m, uint32_t *seed, uint8_t *packed, fr_error *error)
{
    enum { STARTS = 64 };
    assert(m->outputs % FR_MAX_PANEL == 0);
    const size_t count = FR_MAX_PANEL * m->inputs + STARTS * m->type->block_size;
    uint8_t *stock = fr_alloc(fr_type_bytes(m->type, count), 1);
    if (!stock) return fr_fail_memory(error);
    fr_draw_blocks(m->type, count, seed, stock);
    for (size_t first = 0; first < m->outputs; first += FR_MAX_PANEL) {
        const uint8_t *rows = stock + fr_draw_bits(seed) % STARTS * m->type->block_bytes;
        for (size_t row = 0; row < FR_MAX_PANEL; row += m->device->panel)
            fr_pack_panel(m, rows + row * fr_row_bytes(m), first + row, packed);
    }
    fr_free(stock);
    return FR_OK;
}

static fr_status fill_on_gpu(const fr_matrix *m, uint32_t *seed, uint8_t *packed, fr_error *error)
{
    const size_t size = fr_packed_size(m);
    uint8_t *outbound = fr_alloc_zeroed(size, 1);
    fr_status status = outbound ? fill(m, seed, outbound, error) : fr_fail_memory(error);
    if (status == FR_OK) status = m->device->ops->upload(m->device, packed, outbound, size, error);
    fr_free(outbound);
    return status;
}

/* Later layers are copies of the first, in memory of their own. A GPU's norm follows them. */
static fr_status make_matrices(fr_rig *rig, uint32_t *seed, fr_error *error)
{
    fr_weights *w = rig->weights;
    const fr_side side = rig->norm.side = fr_chief_side(w);
    const fr_device *device = w->devices[side];
    const size_t count = rig->shape.layers * MATRICES;
    const size_t norm_size = side == FR_GPU ? rig->norm.count * sizeof(float) : 0;
    size_t size = norm_size;
    for (size_t i = 0; i < count; i++) {
        fr_matrix *m = &rig->matrices[i];
        *m = describe(&rig->shape, i % MATRICES);
        m->side = side;
        m->device = device;
        size += fr_packed_size(m);
    }
    if (side == FR_GPU && 4 * size > fr_weights_device_room(w))
        return fr_fail(error, FR_ERR_MEMORY, "less than %zu MiB of its memory is free",
                       FR_DIV_UP(4 * size, 1 << 20));
    w->memory_size[side] = size;
    FR_TRY(device->ops->allocate(device, FR_DENSE, size, &w->memory[side], error));
    uint8_t *place = w->memory[side];
    for (size_t i = 0; i < count; i++) {
        fr_matrix *m = &rig->matrices[i];
        const uint8_t *first = rig->matrices[i % MATRICES].data;
        FR_TRY(first ? device->ops->copy(device, place, first, fr_packed_size(m), error)
                     : (side == FR_GPU ? fill_on_gpu : fill)(m, seed, place, error));
        m->data = place;
        place += fr_packed_size(m);
    }
    if (side == FR_HOST) return FR_OK;
    rig->norm.gpu_data = (const float *)place;
    return device->ops->upload(device, place, rig->norm.data, norm_size, error);
}

static fr_status set_up(fr_rig *rig, const char *tier, fr_error *error)
{
    const fr_rig_shape *shape = &rig->shape;
    const bool on_gpu = strcmp(tier, FR_RIG_GPU) == 0;
    FR_TRY(fr_weights_create(on_gpu ? NULL : tier, &rig->weights, error));
    if (on_gpu) FR_TRY(fr_weights_use_device(rig->weights, tier, error));
    rig->weights->widest_input = FR_MAX(shape->width, shape->ffn_width);
    fr_arena *arena = &rig->weights->arena;
    rig->matrices = fr_arena_alloc(arena, shape->layers * MATRICES, sizeof *rig->matrices);
    rig->kv_layers = fr_arena_alloc(arena, shape->layers, sizeof *rig->kv_layers);
    float *norm = fr_arena_alloc(arena, shape->width, sizeof *norm);
    if (!rig->matrices || !rig->kv_layers || !norm) return fr_fail_memory(error);

    uint32_t seed = shape->type;
    const size_t head = shape->width / shape->heads;
    for (size_t i = 0; i < shape->layers; i++)
        rig->kv_layers[i] = (fr_kv_layer){shape->kv_heads, head, .value_size = head};
    for (size_t i = 0; i < shape->width; i++) norm[i] = 0.25F + fr_draw_weight(&seed);
    rig->norm = (fr_vector){.count = shape->width, .data = norm};
    for (size_t i = 0; i < head / 2; i++) rig->frequencies[i] = 1 / (float)(1 + i * i);
    rig->rope = (fr_rope){head / 2, rig->frequencies, .magnitude = 1};
    for (uint32_t i = 0; i < FR_RIG_MAX_ROWS; i++) rig->outputs[i] = i;
    return make_matrices(rig, &seed, error);
}

fr_status fr_rig_create(const fr_rig_shape *shape, const char *tier, fr_rig **rig, fr_error *error)
{
    *rig = fr_alloc_zeroed(1, sizeof **rig);
    if (!*rig) return fr_fail_memory(error);
    (*rig)->shape = *shape;
    return set_up(*rig, tier, error);
}

void fr_rig_free(fr_rig *rig)
{
    if (!rig) return;
    fr_backend_free(rig->backend);
    fr_weights_free(rig->weights);
    fr_free(rig);
}

/* ---- Passes ---- */

fr_status fr_rig_start(fr_rig *rig, size_t threads, fr_kv_type kv_type, fr_error *error)
{
    const fr_backend_options options = {
        .threads = threads,
        .max_rows = FR_RIG_MAX_ROWS,
        .max_outputs = FR_MAX_TREE,
        .query_heads = rig->shape.heads,
        .pages = FR_RIG_CONTEXT / FR_PAGE,
        .kv = {kv_type, rig->shape.layers, .layer = rig->kv_layers}};
    fr_backend_free(rig->backend);
    rig->backend = NULL;
    FR_TRY(fr_backend_create(rig->weights, &options, &rig->backend, error));
    for (size_t i = 0; i < ALL_ROWS; i++)
        rig->rows[i] = fr_rows_create(rig->backend, FR_RIG_MAX_ROWS, rig->weights->widest_input);
    return fr_backend_status(rig->backend, error);
}

fr_backend *fr_rig_backend(fr_rig *rig)
{
    return rig->backend;
}

void fr_rig_begin(fr_rig *rig, const fr_token *tokens, size_t count, size_t start,
                  const uint32_t *depths)
{
    static const uint32_t PAGES[FR_RIG_CONTEXT / FR_PAGE] = {1, 0};
    assert(count <= FR_RIG_MAX_ROWS);
    for (size_t i = 0; i < count; i++) {
        rig->tokens[i] = tokens[i];
        rig->positions[i] = (uint32_t)(start + (depths ? depths[i] : i));
        assert((size_t)tokens[i] < rig->shape.width && rig->positions[i] < FR_RIG_CONTEXT);
    }
    const bool tree = depths != NULL;
    rig->segment = (fr_segment){
        .rows = count, .mask = tree ? FR_TREE : FR_CAUSAL, .pages = PAGES, .tentative = tree};
    rig->batch = (fr_batch){.rows = count,
                            .tokens = rig->tokens,
                            .positions = rig->positions,
                            .segment_count = 1,
                            .segments = &rig->segment,
                            .output_count = tree ? count : 0,
                            .outputs = rig->outputs,
                            .rope_positions = rig->positions};
    fr_begin_pass(rig->backend, &rig->batch);
    fr_embed(rig->backend, &rig->batch, &rig->matrices[QUERY], rig->rows[RESIDUAL]);
    fr_rope_angles(rig->backend, &rig->batch, &rig->rope, rig->rows[ANGLES]);
}

static const fr_rows *normed(fr_rig *rig)
{
    fr_rms_norm(rig->backend, rig->rows[RESIDUAL], &rig->norm, 1e-5F, rig->rows[NORMED]);
    return rig->rows[NORMED];
}

static void add_product(fr_rig *rig, const fr_matrix *matrix, const fr_rows *in)
{
    fr_project(rig->backend, in, &(fr_projection){matrix, rig->rows[RESIDUAL], .add = true}, 1);
}

void fr_rig_attend(fr_rig *rig, size_t layer)
{
    const fr_matrix *m = rig->matrices + layer * MATRICES;
    fr_rows *const *rows = rig->rows;
    const size_t head = rig->kv_layers->key_size;
    const fr_projection projections[] = {{&m[QUERY], .out = rows[QUERY]},
                                         {&m[KEY], .out = rows[KEY]},
                                         {&m[VALUE], .out = rows[VALUE]}};
    fr_project(rig->backend, normed(rig), projections, FR_COUNT_OF(projections));
    const fr_attention attention = {.layer = layer,
                                    .queries = {rows[QUERY], .stride = head},
                                    .keys = {rows[KEY], .stride = head},
                                    .values = {rows[VALUE], .stride = head},
                                    .rope = &rig->rope,
                                    .angles = rows[ANGLES],
                                    .scale = 0.125F};
    fr_attend(rig->backend, &rig->batch, &attention, rows[ATTENDED]);
    add_product(rig, &m[OUTPUT], rows[ATTENDED]);
}

void fr_rig_feed_forward(fr_rig *rig, size_t layer)
{
    const fr_matrix *m = rig->matrices + layer * MATRICES;
    fr_project_gated(rig->backend, normed(rig), &m[GATE], &m[UP], FR_SILU, rig->rows[GATE]);
    add_product(rig, &m[DOWN], rig->rows[GATE]);
}

const float *fr_rig_read(fr_rig *rig)
{
    return fr_rows_read(rig->backend, rig->rows[RESIDUAL]);
}

void fr_rig_keep_path(fr_rig *rig, const uint32_t *path, size_t length)
{
    fr_keep_path(rig->backend, &rig->batch, &rig->segment, path, length);
}
