/* Products, embeddings, adapters and row-wise operations on the device, against the CPU's bits. */
#include <math.h>

#include "backend/check.h"
#include "backend/cuda/cuda.h"
#include "base/file.h"
#include "support/testing.h"

enum { MOST_ROWS = 70, WIDEST = 4864, MOST_WEIGHTS = 40, HEADS = 3 };

#define NUMBER(name, ...) FR_TYPE_##name,
static const fr_type TYPES[] = {FR_TYPE_F32,  FR_TYPE_F16,
                                FR_TYPE_BF16, FR_TYPE_F8_E4M3,
                                FR_TYPE_FP8,  FR_INTEGER_TYPES(NUMBER) FR_COMPACT_TYPES(NUMBER)};

/* The same weights and rows twice: side 0 is a back end with no device. */
typedef struct side {
    fr_weights *weights;
    fr_backend *backend;
    const fr_matrix *matrices[MOST_WEIGHTS];
    const fr_vector *vectors[MOST_WEIGHTS];
    fr_rows *in, *out, *other, *third;
} side;

static side sides[2];
static fr_tensor tensors[MOST_WEIGHTS];
static size_t tensor_count;
static uint64_t seed = 1;

#define EACH(s) for (side * (s) = sides; (s) < sides + 2; (s)++)

static int open_sides(void **state)
{
    (void)state;
    fr_error error;
    EACH (s) assert_ok(fr_weights_create(NULL, &s->weights, &error));
    assert_ok(fr_weights_use_device(sides[1].weights, "cuda", &error));
    return 0;
}

static int close_sides(void **state)
{
    (void)state;
    EACH (s) {
        fr_backend_free(s->backend);
        fr_weights_free(s->weights);
        *s = (side){0};
    }
    while (tensor_count) fr_file_close(tensors[--tensor_count].file);
    return 0;
}

/* Random bytes reach every code, and a block is drawn again until its weights are moderate. */
static void draw_block(const fr_type_info *type, uint8_t *block)
{
    for (bool moderate = false; !moderate;) {
        float weights[FR_SUPERBLOCK];
        for (size_t i = 0; i < type->block_bytes; i++) block[i] = (uint8_t)random_next(&seed);
        fr_type_decode(type, block, type->block_size, weights);
        float largest = 0;
        for (size_t i = 0; i < type->block_size; i++)
            largest = fabsf(weights[i]) <= largest ? largest : fabsf(weights[i]);
        moderate = largest < 8 && largest > 1e-3F;
        for (size_t i = 0; i < type->block_size; i++) moderate &= isfinite(weights[i]);
    }
}

static fr_tensor *add_tensor(fr_type number, size_t inputs, size_t outputs)
{
    fr_error error;
    const fr_type_info *type = fr_type_by_number(number);
    const size_t size = outputs * fr_type_bytes(type, inputs);
    uint8_t *bytes = fr_alloc(size, 1);
    for (size_t at = 0; at < size; at += type->block_bytes) {
        const float weight = random_signed(&seed);
        if (type->block_size == 1 && type->encode) {
            type->encode(&weight, 1, bytes + at);
        } else {
            draw_block(type, bytes + at);
        }
    }
    fr_tensor *tensor = &tensors[tensor_count];
    *tensor = (fr_tensor){"tensor", type, 2, {inputs, outputs, 1, 1}, .bytes = size};
    const char name[] = {(char)('A' + tensor_count++), 0};
    assert_ok(fr_file_open(scratch_file(name, bytes, size), &tensor->file, &error));
    fr_free(bytes);
    return tensor;
}

static size_t add_matrix(fr_type type, size_t inputs, size_t outputs)
{
    const fr_tensor *tensor = add_tensor(type, inputs, outputs);
    EACH (s)
        s->matrices[tensor - tensors] =
            fr_weights_add_matrix(s->weights, tensor, tensor->type, FR_GPU);
    return tensor_count - 1;
}

static size_t add_vector(size_t size)
{
    const fr_tensor *tensor = add_tensor(FR_TYPE_F32, size, 1);
    EACH (s) s->vectors[tensor - tensors] = fr_weights_add_vector(s->weights, tensor, NULL, FR_GPU);
    return tensor_count - 1;
}

static fr_status load_side(side *s, fr_error *error)
{
    fr_pool *pool = NULL;
    FR_TRY(fr_pool_create(1, &pool, error));
    fr_weights_plan(s->weights, UINT64_MAX);
    const fr_status status = fr_weights_load(s->weights, pool, NULL, NULL, error);
    fr_pool_free(pool);
    return status;
}

static void load(void)
{
    fr_error error;
    const fr_backend_options options = {1, .max_rows = MOST_ROWS, .max_outputs = MOST_ROWS};
    EACH (s) {
        assert_ok(load_side(s, &error));
        assert_ok(fr_backend_create(s->weights, &options, &s->backend, &error));
        fr_rows **all[] = {&s->in, &s->out, &s->other, &s->third};
        for (size_t i = 0; i < FR_COUNT_OF(all); i++)
            assert_non_null(*all[i] = fr_rows_create(s->backend, MOST_ROWS, WIDEST));
    }
}

/* Groups differ in size, and some are zero or too small to be rounded. */
static void write_rows(size_t offset, size_t count, size_t width)
{
    static float values[MOST_ROWS][WIDEST];
    static const float SIZES[] = {1, 1, 1, 0.01F, 30, 0, 1e-33F};
    const float *from[MOST_ROWS];
    float size = 1;
    for (size_t row = 0; row < count; row++) {
        from[row] = values[row];
        for (size_t i = 0; i < width; i++) {
            if (i % FR_INPUT_GROUP == 0)
                size = i ? SIZES[random_below(&seed, FR_COUNT_OF(SIZES))] : 1;
            values[row][i] = random_signed(&seed) * size;
        }
    }
    EACH (s) fr_rows_write(s->backend, *(fr_rows **)((char *)s + offset), from, count, width);
}
#define WRITE(name, count, width) write_rows(offsetof(side, name), count, width)

static void compare_rows(const fr_rows *expected, const fr_rows *found, int line)
{
    fr_error error;
    assert_false(found->current[FR_HOST]); /* so the device made them */
    const float *got = fr_rows_read(sides[1].backend, found);
    assert_ok(fr_backend_status(sides[1].backend, &error));
    assert_int_equal(found->count, expected->count);
    assert_int_equal(found->width, expected->width);
    for (size_t i = 0; i < found->count * found->width; i++) {
        if (isfinite(got[i]) && fr_float_bits(got[i]) == fr_float_bits(expected->data[i])) continue;
        fail_msg("line %d: %a, not %a, at row %zu of %zu, column %zu of %zu", line, got[i],
                 expected->data[i], i / found->width, found->count, i % found->width, found->width);
    }
}
#define COMPARE(name) compare_rows(sides[0].name, sides[1].name, __LINE__)

static void project(size_t matrix, size_t rows)
{
    WRITE(in, rows, tensors[matrix].shape[0]);
    EACH (s) fr_project(s->backend, s->in, &(fr_projection){s->matrices[matrix], .out = s->out}, 1);
    COMPARE(out);
}

static void every_type_multiplies_and_embeds(void **state)
{
    (void)state;
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        const size_t block = fr_type_by_number(TYPES[i])->block_size;
        add_matrix(TYPES[i], block == 1 ? 556 : 512 + block,
                   21); /* ends inside a slab and a tile */
    }
    load();
    const fr_batch batch = {.rows = 4, .tokens = (fr_token[]){0, 7, 8, 20}};
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        project(i, 1);
        project(i, 11);
        project(i, 27);
        EACH (s) fr_embed(s->backend, &batch, s->matrices[i], s->out);
        COMPARE(out);
    }
}

static void weights_are_as_large_as_in_the_file(void **state)
{
    (void)state;
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        const fr_type_info *type = fr_type_by_number(TYPES[i]);
        const size_t more = TYPES[i] == FR_TYPE_Q3_K ? 4 : 0; /* its multipliers become bytes */
        assert_int_equal(fr_cuda_panel_bytes(NULL, type, FR_SUPERBLOCK),
                         FR_TILE * (fr_type_bytes(type, FR_SUPERBLOCK) + more));
    }
}

/* Up to 32 rows, warps share a tile's K slices in rounds. With enough work each takes them all. */
static void k_slices_add_up_however_they_are_shared(void **state)
{
    (void)state;
    const size_t tall = add_matrix(FR_TYPE_Q4_K, WIDEST, 17);
    const size_t wide = add_matrix(FR_TYPE_Q8_0, 1056, 200);
    const size_t odd = add_matrix(FR_TYPE_F16, 1027, 3);
    load();
    const size_t counts[] = {1, 8, 9, 16, 17, 32, 33};
    for (size_t i = 0; i < FR_COUNT_OF(counts); i++) project(tall, counts[i]);
    project(odd, 5);
    ((fr_cuda_device *)sides[1].weights->devices[FR_GPU])->processors = 1;
    project(wide, MOST_ROWS);
    project(wide, 33);
}

static void project_together(size_t first, size_t bias, size_t rows)
{
    WRITE(in, rows, 256);
    WRITE(other, rows, 40);
    EACH (s) {
        const fr_matrix *const *m = s->matrices + first;
        const fr_projection three[] = {{m[0], s->out, s->vectors[bias], false, 0.3F},
                                       {m[1], s->other, s->vectors[bias], true, 1.7F},
                                       {m[2], .out = s->third}};
        fr_project(s->backend, s->in, three, 3);
    }
    COMPARE(out);
    COMPARE(other);
    COMPARE(third);
    for (fr_activation activation = FR_SILU; activation <= FR_GELU; activation++) {
        EACH (s) {
            const fr_matrix *const *m = s->matrices + first;
            fr_project_gated(s->backend, s->in, m[0], m[1], activation, s->out);
        }
        COMPARE(out);
    }
}

static fr_adapter *adapter_for(const side *s, size_t rank, fr_type type)
{
    static float values[256 * 40];
    uint64_t same = rank;
    for (size_t i = 0; i < FR_COUNT_OF(values); i++) values[i] = random_signed(&same) / 8;
    const fr_factor factor = {values, fr_type_by_number(type)};
    fr_adapter *adapter = fr_adapter_create();
    for (size_t i = 0; i < 2; i++)
        assert_true(
            fr_adapter_add(adapter, s->matrices[i], &(fr_low_rank){rank, 2, factor, factor}));
    return adapter;
}

static void fused_products_and_adapters(void **state)
{
    (void)state;
    add_matrix(FR_TYPE_Q6_K, 256, 40);
    add_matrix(FR_TYPE_Q4_0, 256, 40);
    add_matrix(FR_TYPE_BF16, 256, 130);
    const size_t bias = add_vector(40);
    load();
    project_together(0, bias, 3);
    project_together(0, bias, 35);

    fr_adapter_set sets[2][2];
    fr_segment segments[2][3];
    fr_batch batches[2];
    for (size_t i = 0; i < 2; i++) {
        const fr_adapter *a = adapter_for(&sides[i], 5, FR_TYPE_F32);
        const fr_adapter *b = adapter_for(&sides[i], 32, FR_TYPE_F16);
        sets[i][0] = (fr_adapter_set){1, 2, {a, b}, {0.5F, -1}};
        sets[i][1] = (fr_adapter_set){2, 1, {b}, {0.25F}};
        segments[i][0] = (fr_segment){0, 2, .adapters = &sets[i][0]};
        segments[i][1] = (fr_segment){2, 1, .adapters = NULL};
        segments[i][2] = (fr_segment){3, 50, .adapters = &sets[i][1]};
        batches[i] = (fr_batch){.rows = 53, .segment_count = 3, .segments = segments[i]};
        fr_begin_pass(sides[i].backend, &batches[i]);
    }
    project_together(0, bias, 53);
    for (size_t i = 0; i < 4; i++) fr_adapter_free((fr_adapter *)sets[i / 2][0].adapters[i % 2]);
}

static void heads_have_their_own_matrices(void **state)
{
    (void)state;
    for (size_t h = 0; h < 2 * HEADS; h++)
        add_matrix(h < HEADS ? FR_TYPE_Q8_0 : FR_TYPE_F16, 64, 20);
    load();
    /* The most rows leave no room to round all heads at once. */
    const size_t counts[] = {1, 10, MOST_ROWS};
    for (size_t i = 0; i < 2 * FR_COUNT_OF(counts); i++) {
        WRITE(in, counts[i / 2], HEADS * 74);
        EACH (s)
            fr_project_heads(s->backend, s->in, s->matrices + i % 2 * HEADS, HEADS, s->out, 20);
        COMPARE(out);
    }
}

static void excerpts_copy_blocks(void **state)
{
    (void)state;
    add_matrix(FR_TYPE_Q6_K, 256, 4 * FR_SUBMATRIX_BLOCK);
    load();
    WRITE(in, 2, 256);
    fr_matrix *excerpts[2];
    EACH (s) {
        fr_matrix *excerpt = excerpts[s - sides] = fr_submatrix_create(s->matrices[0], 2);
        fr_submatrix_set(excerpt, 1, s->matrices[0], 3);
        fr_project(s->backend, s->in, &(fr_projection){excerpt, .out = s->out}, 1);
    }
    COMPARE(out);
    EACH (s) fr_submatrix_free(excerpts[s - sides]);
}

/* A norm leaves its result rounded for the next product, which must notice any later change. */
static void norms_and_their_rounding(void **state)
{
    (void)state;
    const size_t sizes[] = {5, 96, 4128};
    for (size_t i = 0; i < FR_COUNT_OF(sizes); i++) add_vector(sizes[i]);
    const size_t matrix = add_matrix(FR_TYPE_Q4_1, 4128, 4);
    load();
    for (size_t i = 0; i < FR_COUNT_OF(sizes); i++) {
        WRITE(in, 2, i == 2 ? sizes[i] : 3 * sizes[i]);
        EACH (s) fr_rms_norm(s->backend, s->in, s->vectors[i], 1e-6F, s->other);
        COMPARE(other);
    }
    for (size_t i = 0; i < 3; i++) {
        if (i == 2) WRITE(other, 2, 4128);
        EACH (s) {
            if (i == 1) fr_add_and_scale(s->backend, s->other, s->in, 3);
            fr_project(s->backend, s->other, &(fr_projection){s->matrices[matrix], .out = s->out},
                       1);
        }
        COMPARE(out);
    }
}

static void row_wise_operations(void **state)
{
    (void)state;
    load();
    WRITE(in, 5, 333);
    WRITE(out, 5, 301);
    WRITE(other, 5, 301);
    EACH (s) fr_add_and_scale(s->backend, s->out, NULL, -1.5F);
    COMPARE(out);
    EACH (s) fr_add_and_scale(s->backend, s->out, s->other, 0.7F);
    COMPARE(out);
    EACH (s) fr_activate(s->backend, FR_GELU, s->out, s->in, 31);
    COMPARE(out);
    EACH (s) fr_soft_cap(s->backend, s->out, 30);
    COMPARE(out);
    EACH (s) fr_square_relu(s->backend, s->out);
    COMPARE(out);
    EACH (s) fr_place_rows(s->backend, s->out, s->in, 7);
    COMPARE(in);

    const fr_batch batch = {.rows = 5,
                            .rope_positions = (uint32_t[]){0, 1, 63, 131071, 1 << 23},
                            .cells = (fr_grid_cell[]){{0, 0}, {1, 2}, {9, 0}, {65535, 7}, {3, 4}},
                            .output_count = 3,
                            .outputs = (uint32_t[]){0, 2, 3}};
    EACH (s) fr_keep_outputs(s->backend, &batch, s->in);
    COMPARE(in);
    fr_rope rope = {3, (const float[]){1, 0.0316F, 1e-6F}, .magnitude = 1.25F};
    EACH (s) fr_rope_angles(s->backend, &batch, &rope, s->out);
    COMPARE(out);
    rope.axes = (const uint8_t[]){FR_WIDTH_AXIS, FR_HEIGHT_AXIS, FR_TIME_AXIS};
    EACH (s) fr_rope_angles(s->backend, &batch, &rope, s->out);
    COMPARE(out);
}

/* As a new device would begin: with its products, and nothing else. */
static void the_host_runs_what_a_device_lacks(void **state)
{
    (void)state;
    static fr_device_ops lacking;
    lacking = fr_cuda_ops;
#define DROP(name) lacking.name = NULL;
    FR_ROW_OPERATIONS(DROP)
    sides[1].weights->devices[FR_GPU]->ops = &lacking;
    const size_t matrix = add_matrix(FR_TYPE_Q4_0, 64, 64);
    const size_t norm = add_vector(64);
    load();
    project(matrix, 3);
    const fr_batch batch = {.output_count = 2, .outputs = (uint32_t[]){0, 2}};
    EACH (s) {
        const fr_projection again = {s->matrices[matrix], .out = s->out};
        fr_project(s->backend, s->in, &again, 1);
        fr_rms_norm(s->backend, s->out, s->vectors[norm], 1e-6F, s->other);
        fr_activate(s->backend, FR_SILU, s->out, s->other, 0);
        fr_add_and_scale(s->backend, s->out, s->in, 2);
        fr_soft_cap(s->backend, s->out, 3);
        fr_place_rows(s->backend, s->out, s->in, 0);
        fr_keep_outputs(s->backend, &batch, s->in);
        assert_false(s->in->current[FR_GPU]);
        fr_project(s->backend, s->in, &again, 1);
    }
    COMPARE(out);
}

static void a_list_that_returns_runs_as_a_graph(void **state)
{
    (void)state;
    add_matrix(FR_TYPE_Q4_0, 64, 16);
    load();
    const fr_queue_counts *counts = &fr_cuda_of(sides[1].backend)->counts;
    for (size_t i = 0; i < 6; i++) project(0, 1 + i % 2); /* with other values each time */
    assert_int_equal(counts->graphs_made, 2);
    assert_int_equal(counts->graphs_run, 4);
}

/* As on a card of 64 MiB, which may hold two of these graphs. */
static void graphs_keep_to_their_share_of_the_memory(void **state)
{
    (void)state;
    enum { CARD = 64 << 20, LISTS = 6, LAUNCHES = 40 };
    const fr_weights *weights = sides[1].weights;
    ((fr_cuda_device *)weights->devices[FR_GPU])->total_bytes = CARD;
    add_matrix(FR_TYPE_Q4_0, 64, 16);
    load();
    fr_cuda *cuda = fr_cuda_of(sides[1].backend);
    fr_cuda_wait(cuda->backend);
    const uint64_t room = fr_weights_device_room(weights);
    for (size_t run = 0; run < 3 * LISTS; run++) {
        for (size_t i = 0; i < LAUNCHES; i++)
            fr_cuda_copy(cuda, cuda->spare, cuda->reduced, 1 + run / 3);
        assert_true(fr_cuda_wait(cuda->backend));
    }
    assert_int_equal(cuda->counts.graphs_made, LISTS);
    assert_int_equal(cuda->counts.graphs_run, 2 * LISTS);
    if (strcmp(fr_weights_device(weights), "host stand-in") == 0) /* others may use a real one */
        assert_in_range(room - fr_weights_device_room(weights), 1, CARD / 64);
}

static void staged_copies_last_until_their_launch_has_run(void **state)
{
    (void)state;
    enum { LINE = 128 };
    add_matrix(FR_TYPE_Q4_0, 64, 16);
    load();
    fr_cuda *cuda = fr_cuda_of(sides[1].backend);
    const fr_batch batch = {1, .rope_positions = (uint32_t[]){7}};
    const fr_rope rope = {1, (const float[]){0.5F}, .magnitude = 1};
    cuda->staged = FR_STAGING - LINE; /* room for the positions, but not for the frequencies */
    EACH (s) fr_rope_angles(s->backend, &batch, &rope, s->out);
    while (cuda->staged < FR_STAGING) memset(fr_cuda_stage(cuda, NULL, LINE), 1, LINE);
    COMPARE(out);
}

static void a_device_that_errs_is_refused(void **state)
{
    (void)state;
    fr_error error;
    void **kernels = ((fr_cuda_device *)sides[1].weights->devices[FR_GPU])->kernels;
    kernels[FR_KERNEL_multiply_32] = kernels[FR_KERNEL_multiply_16]; /* which leaves a row out */
    assert_fails(load_side(&sides[1], &error), FR_ERR_UNSUPPORTED, "failed its check: it gave");
}

static void a_device_that_errs_in_one_of_the_models_types_is_refused(void **state)
{
    (void)state;
    fr_error error;
    add_matrix(FR_TYPE_IQ3_S, 256, 2);
    add_matrix(FR_TYPE_IQ2_XXS, 256, 2);
    const fr_cuda_device *device = (fr_cuda_device *)sides[1].weights->devices[FR_GPU];
    assert_ok(fr_cuda_ops.copy(&device->base, device->codebooks[FR_TYPE_IQ2_XXS],
                               device->codebooks[FR_TYPE_IQ2_XS], 64, &error));
    assert_fails(load_side(&sides[1], &error), FR_ERR_UNSUPPORTED,
                 "failed its check: with iq2_xxs weights: it gave");
}

static void keep_nothing(fr_backend *backend, const fr_batch *batch, const fr_segment *segment,
                         const uint32_t *path, size_t length)
{
    (void)backend, (void)batch, (void)segment, (void)path, (void)length;
}

static void a_device_that_errs_in_a_recurrent_layer_is_refused(void **state)
{
    (void)state;
    fr_error error;
    const fr_weights *weights = sides[1].weights;
    const fr_recurrent_shape shapes[] = {
        {1, 1, 2, 128, 128, 4, .rule = FR_DELTA_RULE},
        {1, 2, 2, 128, 80, 4, .rule = FR_MAMBA_RULE, .most_step = INFINITY},
        {1, 0, 2, 0, 32, 3, .rule = FR_SHORT_CONV_RULE}};
    for (size_t i = 0; i < FR_COUNT_OF(shapes); i++) {
        assert_ok(fr_device_check_recurrent(weights, &shapes[i], &error));
        fr_device_ops forgetful = fr_cuda_ops;
        forgetful.keep_state = keep_nothing;
        weights->devices[FR_GPU]->ops = &forgetful;
        const fr_status status = fr_device_check_recurrent(weights, &shapes[i], &error);
        weights->devices[FR_GPU]->ops = &fr_cuda_ops;
        assert_fails(status, FR_ERR_UNSUPPORTED, "its check of recurrent layers: it gave");
    }
}

static void experts_of_every_type_pass_their_check(void **state)
{
    (void)state;
    fr_error error;
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        const fr_type_info *type = fr_type_by_number(TYPES[i]);
        const fr_type_info *types[] = {i % 2 ? type : NULL, type, type};
        const fr_mixture_rules rules = {
            .groups = 1 + i % 3, .kept_groups = 1, .sigmoid = i % 4 > 1, .scale = 1};
        assert_ok(fr_device_check_experts(sides[1].weights, &rules, types, &error));
    }
}

static void run_no_experts(fr_backend *backend, const fr_mixture *mixture, const fr_mixing *rows,
                           const fr_expert_supply *supply)
{
    (void)backend, (void)mixture, (void)rows, (void)supply;
}

static void a_device_that_errs_in_the_models_experts_is_refused(void **state)
{
    (void)state;
    fr_error error;
    fr_weights *weights = sides[1].weights;
    const fr_tensor *tensor = add_tensor(FR_TYPE_Q8_0, 32, 32);
    const fr_view view = fr_view_rows(tensor, 0, 32);
    const fr_expert_source part = {&view, .type = tensor->type};
    const fr_mixture mixture = {{1, 1, 1, 1, .scale = 1},
                                .experts = fr_weights_add_experts(
                                    weights, 1, (fr_expert_source[]){part, part, part}, FR_GPU)};
    assert_non_null(fr_weights_add_mixture(weights, &mixture));
    assert_ok(fr_device_check(weights, &error));
    void **kernels = ((fr_cuda_device *)weights->devices[FR_GPU])->kernels;
    const fr_kernel products[] = {FR_KERNEL_multiply_experts_8, FR_KERNEL_multiply_experts_32};
    for (size_t i = 0; i < FR_COUNT_OF(products); i++) {
        void *kernel = kernels[products[i]];
        kernels[products[i]] = NULL;
        assert_int_not_equal(fr_device_check(weights, &error), FR_OK);
        assert_non_null(strstr(error.message, "its check of experts"));
        kernels[products[i]] = kernel;
    }
    fr_device_ops idle = fr_cuda_ops;
    idle.run_experts = run_no_experts;
    weights->devices[FR_GPU]->ops = &idle;
    const fr_status status = fr_device_check(weights, &error);
    weights->devices[FR_GPU]->ops = &fr_cuda_ops;
    assert_fails(status, FR_ERR_UNSUPPORTED, "its check of experts: it gave");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, open_sides, close_sides)
    const struct CMUnitTest tests[] = {
        TEST(every_type_multiplies_and_embeds),
        TEST(weights_are_as_large_as_in_the_file),
        TEST(k_slices_add_up_however_they_are_shared),
        TEST(fused_products_and_adapters),
        TEST(heads_have_their_own_matrices),
        TEST(excerpts_copy_blocks),
        TEST(norms_and_their_rounding),
        TEST(row_wise_operations),
        TEST(the_host_runs_what_a_device_lacks),
        TEST(a_list_that_returns_runs_as_a_graph),
        TEST(graphs_keep_to_their_share_of_the_memory),
        TEST(staged_copies_last_until_their_launch_has_run),
        TEST(a_device_that_errs_is_refused),
        TEST(a_device_that_errs_in_one_of_the_models_types_is_refused),
        TEST(a_device_that_errs_in_a_recurrent_layer_is_refused),
        TEST(experts_of_every_type_pass_their_check),
        TEST(a_device_that_errs_in_the_models_experts_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
