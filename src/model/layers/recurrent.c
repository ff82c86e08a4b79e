#include "model/layers/recurrent.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"
#include "base/fmath.h"

/* ---- Their sizes ---- */

enum {
    MOST_HEADS = 1024,
    CHANNELS_IN_A_TASK = 128, /* of a short convolution, which has no heads of its own */
};

/* GGUF describes DeltaNet with Mamba's keys. */
static fr_recurrent_shape read_heads(fr_config *config, size_t layers, fr_mamba_names names)
{
    const fr_config_key key_heads = {"ssm.group_count", names.groups};
    const fr_config_key value_heads = {"ssm.time_step_rank", names.heads};
    const fr_config_key key_size = {"ssm.state_size", names.state_size};
    const fr_config_key values = {"ssm.inner_size", names.head_size};
    fr_recurrent_shape s = {.layers = layers};
    s.key_heads = fr_config_count(config, key_heads, 0, MOST_HEADS);
    s.value_heads = fr_config_count(config, value_heads, 0, MOST_HEADS);
    s.key_size = fr_config_count(config, key_size, 0, FR_MAX_HEAD_SIZE);
    s.taps =
        fr_config_count(config, (fr_config_key){"ssm.conv_kernel", names.taps}, 0, FR_MAX_TAPS);
    const size_t counted = fr_is_gguf(config) ? s.value_heads : 1; /* it gives all heads together */
    const size_t size = fr_config_count(config, values, 0, counted * FR_MAX_HEAD_SIZE);
    if (config->status != FR_OK) return (fr_recurrent_shape){0};

    s.value_size = size / counted;
    if (s.value_heads % s.key_heads != 0) {
        fr_config_fail(config, FR_ERR_MALFORMED,
                       "a recurrent layer's %zu heads (%s) are not a multiple of its %zu key heads "
                       "(%s)",
                       s.value_heads, fr_config_name_of(config, value_heads).text, s.key_heads,
                       fr_config_name_of(config, key_heads).text);
    } else if (size % counted != 0) {
        fr_config_fail(config, FR_ERR_MALFORMED,
                       "a recurrent layer's %zu values do not divide among its %zu heads", size,
                       counted);
    }
    return s;
}

fr_recurrent_shape fr_delta_net_shape(fr_config *config, size_t layers)
{
    const fr_mamba_names names = {"linear_num_key_heads", "linear_num_value_heads",
                                  "linear_key_head_dim", "linear_value_head_dim",
                                  "linear_conv_kernel_dim"};
    fr_recurrent_shape s = read_heads(config, layers, names);
    s.heads_cycle = fr_is_gguf(config);
    return s;
}

/* Only time_step_limit bounds the step. time_step_min and its kin are for initialising weights.
 * JSON has no infinity, so writers put all sorts of things in its place. */
static void read_step_limits(fr_config *config, fr_recurrent_shape *s)
{
    const fr_json *limits = fr_config_value(config, (fr_config_key){NULL, "time_step_limit"});
    s->most_step = INFINITY;
    if (!limits) return;
    const bool is_pair = limits->kind == FR_JSON_ARRAY && limits->count == 2;
    const double least = is_pair ? fr_json_number(&limits->items[0], -1) : -1;
    const double most = is_pair ? fr_json_number(&limits->items[1], INFINITY) : 0;
    if (!(least >= 0 && least <= most)) {
        fr_config_fail(config, FR_ERR_MALFORMED,
                       "the setting time_step_limit is not a range of two numbers from 0 up");
        return;
    }
    s->least_step = (float)least;
    s->most_step = (float)most;
}

fr_recurrent_shape fr_mamba_shape(fr_config *config, size_t layers, fr_mamba_names names)
{
    fr_recurrent_shape s = read_heads(config, layers, names);
    s.rule = FR_MAMBA_RULE;
    read_step_limits(config, &s);
    return s;
}

fr_recurrent_shape fr_short_conv_shape(fr_config *config, size_t layers, size_t width)
{
    const fr_config_key taps = {"shortconv.l_cache", "conv_L_cache"};
    fr_recurrent_shape s = {
        .layers = layers, .value_size = CHANNELS_IN_A_TASK, .rule = FR_SHORT_CONV_RULE};
    while (width % s.value_size != 0) s.value_size /= 2;
    s.value_heads = width / s.value_size;
    s.taps = fr_config_count(config, taps, 0, FR_MAX_TAPS);
    if (s.taps < 2) {
        fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is 1, expected 2 to %d",
                       fr_config_name_of(config, taps).text, FR_MAX_TAPS);
    }
    return s;
}

/* ---- Their weights ---- */

#define AT(name) fr_place_at(FR_ROLE_##name, layer)

/* Safetensors hold the logarithms of the decay rates. */
static void rates_from_logs(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) values[i] = -fr_expf(values[i]);
}

static const fr_vector *bind_rates(fr_binder *binder, fr_place place)
{
    return fr_bind_adjusted(binder, place, binder->shape->recurrent.value_heads,
                            fr_is_gguf(binder->config) ? NULL : rates_from_logs);
}

static void bind_convolution(fr_binder *binder, fr_place place, fr_recurrence *rule)
{
    const fr_recurrent_shape *s = &binder->shape->recurrent;
    rule->convolution = fr_bind_vector(binder, place, fr_recurrent_channels(s) * s->taps);
    place.bias = true;
    if (s->rule != FR_DELTA_RULE && fr_find_tensor(binder->config, place))
        rule->convolution_bias = fr_bind_vector(binder, place, fr_recurrent_channels(s));
}

size_t fr_interleaved_row(const fr_recurrent_shape *shape, fr_role role, size_t row)
{
    const size_t served = shape->value_heads / shape->key_heads;
    const bool wide = role == FR_ROLE_DELTA_QKVZ;
    const size_t key = wide ? shape->key_size : 0, value = served * (wide ? shape->value_size : 1);
    const size_t parts[] = {key, key, value, value}; /* of one key head */
    size_t first = 0;
    for (size_t i = 0; i < FR_COUNT_OF(parts); first += parts[i++]) {
        if (row < parts[i] * shape->key_heads)
            return row / parts[i] * 2 * (key + value) + first + row % parts[i];
        row -= parts[i] * shape->key_heads;
    }
    assert(false);
    return 0;
}

static void bind_interleaved(fr_binder *binder, fr_place place, const size_t outputs[2],
                             fr_linear *const linears[2])
{
    const size_t total = outputs[0] + outputs[1];
    const fr_type_info *type = NULL;
    const fr_tensor *tensor = fr_bind_tensor(binder, place, binder->shape->width, total, &type);
    if (!tensor) return;
    int32_t *rows = fr_arena_alloc(binder->arena, total, sizeof *rows);
    if (!fr_bind_made(binder, rows)) return;
    for (size_t i = 0; i < total; i++)
        rows[i] = (int32_t)fr_interleaved_row(&binder->shape->recurrent, place.role, i);
    for (size_t i = 0; i < 2; rows += outputs[i++]) {
        linears[i]->matrix =
            fr_bind_made(binder, fr_weights_add_listed(binder->weights, tensor, rows, outputs[i],
                                                       type, fr_bind_priority(binder, place)));
    }
}

/* Two projections, which may be interleaved, joined or apart. */
static void bind_pair(fr_binder *binder, size_t layer, const fr_role roles[4],
                      const size_t outputs[2], fr_linear *const linears[2])
{
    const size_t width = binder->shape->width;
    const fr_place interleaved = fr_place_at(roles[0], layer),
                   joined = fr_place_at(roles[1], layer);
    if (binder->shape->interleaved_heads && fr_find_tensor(binder->config, interleaved)) {
        bind_interleaved(binder, interleaved, outputs, linears);
    } else if (fr_find_tensor(binder->config, joined)) {
        fr_bind_fused(binder, joined, width, outputs, linears, 2);
    } else {
        for (size_t i = 0; i < 2; i++)
            *linears[i] =
                fr_bind_linear(binder, fr_place_at(roles[2 + i], layer), width, outputs[i]);
    }
}

static void bind_delta_net(fr_binder *binder, size_t layer, fr_recurrent_block *block)
{
    static const fr_role WIDE[] = {FR_ROLE_DELTA_QKVZ, FR_ROLE_DELTA_QKV_GATE, FR_ROLE_DELTA_QKV,
                                   FR_ROLE_DELTA_GATE};
    static const fr_role NARROW[] = {FR_ROLE_DELTA_BA, FR_ROLE_DELTA_BETA_ALPHA, FR_ROLE_DELTA_BETA,
                                     FR_ROLE_DELTA_ALPHA};
    const fr_recurrent_shape *s = &binder->shape->recurrent;
    const size_t values = s->value_heads * s->value_size;
    bind_pair(binder, layer, WIDE, (size_t[]){fr_recurrent_channels(s), values},
              (fr_linear *[]){&block->inputs, &block->gate});
    bind_pair(binder, layer, NARROW, (size_t[]){s->value_heads, s->value_heads},
              (fr_linear *[]){&block->beta, &block->alpha});
    bind_convolution(binder, AT(DELTA_CONV), &block->rule);
    block->rule.rate = bind_rates(binder, AT(DELTA_DECAY));
    block->rule.step_bias = fr_bind_vector(binder, AT(DELTA_STEP), s->value_heads);
    block->rule.norm_weight = fr_bind_vector(binder, AT(DELTA_NORM), s->value_size);
    block->output = fr_bind_linear(binder, AT(DELTA_OUTPUT), values, binder->shape->width);
}

static void bind_mamba(fr_binder *binder, size_t layer, fr_recurrent_block *block)
{
    const fr_recurrent_shape *s = &binder->shape->recurrent;
    const size_t width = binder->shape->width, values = s->value_heads * s->value_size;
    fr_bind_fused(binder, AT(MAMBA_INPUT), width,
                  (size_t[]){values, fr_recurrent_channels(s), s->value_heads},
                  (fr_linear *[]){&block->gate, &block->inputs, &block->alpha}, 3);
    bind_convolution(binder, AT(MAMBA_CONV), &block->rule);
    block->rule.rate = bind_rates(binder, AT(MAMBA_DECAY));
    block->rule.step_bias = fr_bind_vector(binder, AT(MAMBA_STEP), s->value_heads);
    block->rule.skip = fr_bind_vector(binder, AT(MAMBA_SKIP), s->value_heads);
    block->rule.norm_weight = fr_bind_vector(binder, AT(MAMBA_NORM), values);
    block->output = fr_bind_linear(binder, AT(MAMBA_OUTPUT), values, width);
}

static void bind_short_conv(fr_binder *binder, size_t layer, fr_recurrent_block *block)
{
    const size_t width = binder->shape->width;
    fr_bind_fused(binder, AT(SHORT_CONV_INPUT), width, (size_t[]){width, width, width},
                  (fr_linear *[]){&block->beta, &block->gate, &block->inputs}, 3);
    bind_convolution(binder, AT(SHORT_CONV), &block->rule);
    block->output = fr_bind_linear(binder, AT(SHORT_CONV_OUTPUT), width, width);
}

fr_recurrent_block fr_bind_recurrent(fr_binder *binder, size_t layer, size_t index)
{
    fr_recurrent_block block = {.rule = {.layer = index, .epsilon = binder->shape->norm_epsilon}};
    switch (binder->shape->recurrent.rule) {
    case FR_DELTA_RULE: bind_delta_net(binder, layer, &block); break;
    case FR_MAMBA_RULE: bind_mamba(binder, layer, &block); break;
    case FR_SHORT_CONV_RULE: bind_short_conv(binder, layer, &block); break;
    }
    return block;
}

/* ---- A pass ---- */

fr_rows *fr_run_recurrent(const fr_pass *pass, const fr_recurrent_block *block)
{
    const fr_recurrent_inputs *rows = fr_recurrent_rows(pass->backend);
    const fr_linear_use inputs = {&block->inputs, rows->inputs}, gate = {&block->gate, rows->gates};
    const fr_linear_use alpha = {&block->alpha, rows->alphas}, beta = {&block->beta, rows->betas};
    /* Each list is in the order in which its weights lie. */
    switch (pass->shape->recurrent.rule) {
    case FR_DELTA_RULE:
        fr_run_linear(pass, pass->normed, (fr_linear_use[]){inputs, gate}, 2);
        fr_run_linear(pass, pass->normed, (fr_linear_use[]){beta, alpha}, 2);
        break;
    case FR_MAMBA_RULE:
        fr_run_linear(pass, pass->normed, (fr_linear_use[]){gate, inputs, alpha}, 3);
        break;
    case FR_SHORT_CONV_RULE:
        fr_run_linear(pass, pass->normed, (fr_linear_use[]){beta, gate, inputs}, 3);
        break;
    }
    fr_recur(pass->backend, pass->batch, &block->rule);
    return rows->gates;
}
