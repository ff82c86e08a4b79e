/* The recurrent layers' state on the device: see kernels/recurrent.cu. */
#include "backend/cuda/cuda.h"

_Static_assert((int)FR_STRIP == (int)FR_WARP, "a lane has a column of a strip");

static size_t strip_bytes(size_t key_size)
{
    return FR_ROUND_UP(key_size, FR_DELTA_STEP) * (FR_STRIP + 4) * sizeof(float);
}

static float *floats(fr_cuda *cuda, size_t count)
{
    return fr_cuda_alloc(cuda, count * sizeof(float));
}

void fr_cuda_start_recurrent(fr_cuda *cuda)
{
    const fr_backend_options *o = &cuda->options;
    const fr_recurrent_shape *shape = &o->recurrent;
    if (strip_bytes(shape->key_size) + sizeof(fr_device_path) > cuda->device->most_shared) {
        fr_error_set(&cuda->backend->failure, FR_ERR_LIMIT,
                     "recurrent heads of size %zu are too large for %s", shape->key_size,
                     cuda->device->base.name);
    }
    const fr_state_layout at = fr_state_layout_for(shape);
    cuda->recurrent = (fr_delta_args){
        .at = {floats(cuda, o->states * shape->layers * at.slot),
               floats(cuda, o->max_outputs * shape->layers * at.record),
               at.slot,
               at.record,
               shape->layers,
               shape->key_heads,
               shape->value_heads,
               shape->key_size,
               shape->value_size,
               shape->taps,
               shape->heads_cycle,
               shape->rule,
               at.channels,
               at.first_query,
               at.first_key,
               at.first_value,
               at.strips,
               at.history,
               at.changes,
               at.decays},
        .convolved = floats(cuda, o->max_rows * at.channels),
        .overlaps = floats(cuda, o->max_rows * shape->key_heads),
        .gatings = fr_cuda_alloc(cuda, o->max_rows * shape->value_heads * sizeof(fr_gating)),
        .least_step = shape->least_step,
        .most_step = shape->most_step,
    };
}

static fr_grid grid_over_state(const fr_delta_layout *at, size_t count)
{
    return (fr_grid){at->value_heads * at->strips + FR_DIV_UP(at->channels, FR_WARP), count,
                     .threads = FR_WARP, .shared = strip_bytes(at->key_size)};
}

static fr_grid grid_over_heads(size_t rows, size_t heads)
{
    return (fr_grid){rows, FR_DIV_UP(heads * FR_WARP, FR_DELTA_THREADS),
                     .threads = FR_DELTA_THREADS};
}

static const float *data_of(const fr_vector *vector)
{
    return vector ? vector->gpu_data : NULL;
}

void fr_cuda_recur(fr_backend *backend, const fr_batch *batch, const fr_recurrence *rule)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    if (batch->rows == 0) return;
    fr_delta_args a = cuda->recurrent;
    a.batch = fr_cuda_batch(cuda, batch);
    a.inputs = backend->recurrent_rows.inputs->gpu_data;
    a.alphas = backend->recurrent_rows.alphas->gpu_data;
    a.betas = backend->recurrent_rows.betas->gpu_data;
    a.gates = backend->recurrent_rows.gates->gpu_data;
    a.convolution = rule->convolution->gpu_data;
    a.convolution_bias = data_of(rule->convolution_bias);
    a.rate = data_of(rule->rate);
    a.step_bias = data_of(rule->step_bias);
    a.skip = data_of(rule->skip);
    a.norm_weight = data_of(rule->norm_weight);
    a.layer = rule->layer;
    a.epsilon = rule->epsilon;
    FR_LAUNCH(cuda, convolve, grid_over_heads(batch->rows, a.at.key_heads + a.at.value_heads), &a);
    FR_LAUNCH(cuda, update_state, grid_over_state(&a.at, batch->segment_count), &a);
    if (a.at.rule == FR_SHORT_CONV_RULE) return;
    FR_LAUNCH(cuda, gate_heads, grid_over_heads(batch->rows, a.at.value_heads), &a);
    if (a.at.rule != FR_MAMBA_RULE) return;
    /* Mamba norms after its gate, and all the heads of a group together. */
    fr_rows *out = backend->recurrent_rows.gates;
    fr_cuda_norm(cuda, a.inputs, rule->norm_weight, out->width / a.at.key_heads, a.epsilon, out);
}

void fr_cuda_keep_state(fr_backend *backend, const fr_batch *batch, const fr_segment *segment,
                        const uint32_t *path, size_t length)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    (void)batch;
    const fr_keep_state_args args = {cuda->recurrent.at,
                                     fr_cuda_stage_path(cuda, segment, path, length)};
    FR_LAUNCH(cuda, keep_state, grid_over_state(&args.at, args.at.layers), &args);
}

void fr_cuda_copy_state(fr_backend *backend, uint32_t from, uint32_t to)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const fr_delta_layout *at = &cuda->recurrent.at;
    const size_t size = at->layers * at->slot;
    fr_cuda_copy(cuda, at->slots + to * size, at->slots + from * size, size * sizeof(float));
}

uint8_t *fr_cuda_locate_state(const fr_backend *backend, uint32_t slot)
{
    const fr_delta_layout *at = &fr_cuda_of(backend)->recurrent.at;
    return (uint8_t *)(at->slots + (size_t)slot * at->layers * at->slot);
}
