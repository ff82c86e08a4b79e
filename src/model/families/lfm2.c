/* LFM2: gated short convolutions in place of most attention. */
#include "base/alloc.h"
#include "model/families/families.h"
#include "model/layers/recurrent.h"

/* The first folders list the numbers of the layers that attend, in place of types. */
static bool convolves(fr_config *s, const fr_shape *shape, size_t layer)
{
    if (fr_is_gguf(s)) return shape->layer[layer].kv_heads == 0;
    if (fr_config_value(s, (fr_config_key){NULL, "layer_types"}))
        return fr_layer_has_type(s, shape, layer, NULL, "conv", 0);
    const fr_json *attending = fr_config_value(s, (fr_config_key){NULL, "full_attn_idxs"});
    if (!fr_json_is(attending, FR_JSON_ARRAY)) return false;
    for (size_t i = 0; i < attending->count; i++) {
        if (fr_json_number(&attending->items[i], -1) == (double)layer) return false;
    }
    return true;
}

static void describe_layers(fr_config *s, fr_shape *shape)
{
    shape->qk_norms = true;
    shape->norm_epsilon =
        (float)fr_config_number(s, (fr_config_key){NULL, "norm_eps"}, shape->norm_epsilon);
    size_t recurrent = 0;
    for (size_t i = 0; i < shape->layers; i++) {
        if (!convolves(s, shape, i)) continue;
        shape->layer[i].kind = FR_SHORT_CONV;
        recurrent++;
    }
    if (recurrent) shape->recurrent = fr_short_conv_shape(s, recurrent, shape->width);
    if (!fr_config_flag(s, (fr_config_key){NULL, "block_use_swiglu"}, true))
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "block_use_swiglu is false, which is not supported");
    /* The trainer's names for norm_eps and rope_theta, which transformers ignores. */
    fr_config_value(s, (fr_config_key){NULL, "block_norm_eps"});
    fr_config_value(s, (fr_config_key){NULL, "theta"});
}

/* A folder may state the width that a block without a gate would have. */
static size_t dense_width(fr_config *s, size_t stated)
{
    const fr_config_key multiplier = {NULL, "block_ffn_dim_multiplier"};
    const size_t width =
        fr_config_count(s, (fr_config_key){NULL, "block_ff_dim"}, stated, FR_MAX_WIDTH);
    const double factor = fr_config_amount(s, multiplier);
    if (!fr_config_flag(s, (fr_config_key){NULL, "block_auto_adjust_ff_dim"}, true)) return width;
    const size_t two_thirds = 2 * width / 3;
    if (factor == 0) return two_thirds;
    const size_t multiple =
        fr_config_count(s, (fr_config_key){NULL, "block_multiple_of"}, 256, FR_MAX_WIDTH);
    return FR_ROUND_UP((size_t)FR_MIN(factor * (double)two_thirds, FR_MAX_WIDTH), multiple);
}

void fr_describe_lfm2(fr_config *s, fr_shape *shape)
{
    describe_layers(s, shape);
    for (size_t i = 0; !fr_is_gguf(s) && i < shape->layers; i++)
        shape->layer[i].ffn_width = dense_width(s, shape->layer[i].ffn_width);
}

void fr_describe_lfm2_moe(fr_config *s, fr_shape *shape)
{
    describe_layers(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.sigmoid = true, .renormalise = true}, true);
}
