/* DeepSeek-V2 and V3, and GLM-4.7-Flash: latent attention, dense layers, then experts. */
#include <math.h>

#include "base/fmath.h"
#include "model/families/families.h"

/* A newer GGUF file gives the latent's sizes as the heads', and the real ones apart. */
static void size_latent_heads(fr_config *s, fr_shape *shape)
{
    const fr_layer_shape stated = shape->layer[0];
    const bool gguf = fr_is_gguf(s);
    const size_t dims = fr_config_count(
        s, (fr_config_key){"rope.dimension_count", "qk_rope_head_dim"}, 0, FR_MAX_HEAD_SIZE / 2);
    const size_t room = FR_MAX_HEAD_SIZE - dims;
    const size_t head_size =
        gguf ? fr_config_count(s, (fr_config_key){"attention.key_length_mla", NULL},
                               stated.head_size, FR_MAX_HEAD_SIZE)
             : dims + fr_config_count(s, (fr_config_key){NULL, "qk_nope_head_dim"}, 0, room);
    const size_t value_size =
        fr_config_count(s, (fr_config_key){"attention.value_length_mla", "v_head_dim"},
                        gguf ? stated.value_size : 0, FR_MAX_HEAD_SIZE);
    if (head_size <= dims) {
        fr_config_fail(s, FR_ERR_MALFORMED, "a head of size %zu cannot have %zu RoPE dimensions",
                       head_size, dims);
    }
    shape->rope.dims = dims;
    shape->latent.rank =
        fr_config_count(s, (fr_config_key){"attention.kv_lora_rank", "kv_lora_rank"}, 0, room);
    shape->latent.query_rank =
        fr_config_or_zero(s, (fr_config_key){"attention.q_lora_rank", "q_lora_rank"}, FR_MAX_WIDTH);
    for (fr_layer_shape *layer = shape->layer; layer < shape->layer + shape->layers; layer++) {
        layer->kind = FR_LATENT_ATTENTION;
        layer->kv_heads = 1;
        layer->head_size = head_size;
        layer->value_size = value_size;
    }
}

/* YaRN's magnitude applies to whole queries and keys, not only to their RoPE part. GGUF keeps
 * one of its two settings, times 0.1; they are equal in every released model. */
static void scale_scores(fr_config *s, fr_shape *shape)
{
    const double factor = fr_config_number(s, (fr_config_key){"rope.scaling.factor", "factor"}, 1);
    const double stated =
        fr_config_amount(s, (fr_config_key){"rope.scaling.yarn_log_multiplier", "mscale_all_dim"});
    const double all_dim = fr_is_gguf(s) ? 10 * stated : stated;
    const double magnitude = factor > 1 ? 1 + 0.1 * all_dim * fr_log(factor) : 1;
    shape->score_scale = (float)(magnitude * magnitude / sqrt((double)shape->layer[0].head_size));
    if (fr_is_gguf(s)) shape->rope.mscale = shape->rope.mscale_all_dim = all_dim;
}

/* Mistral Large 3 sharpens its attention as Ministral 3 does. */
static void grow_scores(fr_config *s, fr_shape *shape)
{
    shape->score_growth =
        (float)fr_config_amount(s, (fr_config_key){"attention.temperature_scale", NULL});
    if (shape->score_growth == 0) return;
    const size_t original = fr_config_or_zero(
        s, (fr_config_key){"rope.scaling.original_context_length", NULL}, FR_MAX_CONTEXT);
    shape->score_period = fr_config_count(s, (fr_config_key){"attention.temperature_length", NULL},
                                          original, FR_MAX_CONTEXT);
}

void fr_describe_deepseek(fr_config *s, fr_shape *shape)
{
    shape->rope.adjacent = fr_config_flag(s, (fr_config_key){NULL, "rope_interleave"}, true);
    size_latent_heads(s, shape);
    scale_scores(s, shape);
    grow_scores(s, shape);

    /* Some files do not name their router's function. Only the sigmoid one has this bias. */
    bool routed = false;
    bool sigmoid = false;
    for (size_t i = 0; i < shape->layers; i++) {
        routed = routed || fr_layer_has_router(s, i);
        sigmoid = sigmoid || fr_find_tensor(s, fr_place_at(FR_ROLE_ROUTER_BIAS, i));
    }
    const fr_mixture_rules usual = {.sigmoid = sigmoid, .renormalise = sigmoid && !fr_is_gguf(s)};
    if (routed) fr_shape_read_mixture(s, shape, usual, true);
}
