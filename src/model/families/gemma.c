/* Gemma 2, 3 and 4: norms on both sides of each block, and windows in most layers. */
#include <math.h>

#include "model/families/families.h"
#include "model/layers/mixture.h"

static void describe_gemma(fr_config *s, fr_shape *shape, size_t window_period)
{
    if (fr_is_gguf(s)) shape->activation = FR_GELU;
    shape->post_norms = true;
    shape->embedding_scale = sqrtf((float)shape->width);
    shape->logit_cap = (float)fr_config_amount(
        s, (fr_config_key){"final_logit_softcapping", "final_logit_softcapping"});
    fr_shape_read_windows(s, shape, window_period);
}

/* GGUF omits the scores' scale. It is the head size's in all but the 27B, known by its depth. */
static float usual_scale(const fr_shape *shape, size_t layers_of_27b)
{
    const size_t size =
        shape->layers == layers_of_27b ? shape->width / shape->heads : shape->layer[0].head_size;
    return 1 / sqrtf((float)size);
}

static float stated_scale(fr_config *s)
{
    return 1 / sqrtf((float)fr_config_number(s, (fr_config_key){NULL, "query_pre_attn_scalar"}, 0));
}

void fr_describe_gemma2(fr_config *s, fr_shape *shape)
{
    describe_gemma(s, shape, 2);
    shape->score_scale = fr_is_gguf(s) ? usual_scale(shape, 46) : stated_scale(s);
    shape->zero_centred_norms = !fr_is_gguf(s);
    shape->score_cap = (float)fr_config_amount(
        s, (fr_config_key){"attn_logit_softcapping", "attn_logit_softcapping"});
}

/* An embedder or a block drafter attends both ways for another reason than an image. */
static void set_image_lookahead(const fr_config *s, fr_shape *shape, fr_lookahead lookahead)
{
    if (!s->embeds && !s->may_look_ahead) shape->lookahead = lookahead;
}

void fr_describe_gemma3(fr_config *s, fr_shape *shape)
{
    describe_gemma(s, shape, 6);
    shape->score_scale = fr_is_gguf(s) ? usual_scale(shape, 62) : stated_scale(s);
    shape->zero_centred_norms = !fr_is_gguf(s);
    shape->qk_norms = shape->rope.own_in_windows = true;
    set_image_lookahead(s, shape, FR_AHEAD_ALWAYS);
}

/* GGUF states the windowed layers' heads apart, and an older config.json those of the others. */
static void size_heads(fr_config *s, fr_shape *shape, size_t index)
{
    fr_layer_shape *layer = &shape->layer[index];
    const bool shared = fr_is_gguf(s)
                            ? !fr_find_tensor(s, fr_place_at(FR_ROLE_VALUE, index)) &&
                                  !fr_find_tensor(s, fr_place_at(FR_ROLE_QKV, index))
                            : fr_config_flag(s, (fr_config_key){NULL, "attention_k_eq_v"}, false);
    layer->keys_as_values = shared && !layer->windowed;
    if (layer->windowed) {
        layer->head_size = fr_config_count(s, (fr_config_key){"attention.key_length_swa", NULL},
                                           layer->head_size, FR_MAX_HEAD_SIZE);
    } else if (!fr_is_gguf(s) && !fr_config_value(s, (fr_config_key){NULL, "per_layer_config"})) {
        const fr_config_key kv_heads = {NULL, shared ? "num_global_key_value_heads" : NULL};
        layer->head_size =
            fr_config_count(s, (fr_config_key){NULL, "global_head_dim"}, 512, FR_MAX_HEAD_SIZE);
        layer->kv_heads = fr_config_count(s, kv_heads, layer->kv_heads, shape->heads);
    }
    layer->value_size = layer->head_size;
}

/* The last layers read the keys and values of the last one of their kind that has its own. */
static void share_kv(fr_config *s, fr_shape *shape)
{
    const fr_config_key sharing = {"attention.shared_kv_layers", "num_kv_shared_layers"};
    const size_t owners = shape->layers - fr_config_or_zero(s, sharing, shape->layers);
    const bool doubled = fr_config_flag(s, (fr_config_key){NULL, "use_double_wide_mlp"}, false);
    for (fr_layer_shape *layer = shape->layer + owners; layer < shape->layer + shape->layers;
         layer++) {
        for (size_t i = 0; i < owners; i++) {
            if (shape->layer[i].windowed == layer->windowed) layer->kv_source = i;
        }
        if (layer->kv_source >= owners) {
            fr_config_fail(s, FR_ERR_UNSUPPORTED,
                           "layer %zu has no earlier layer to take keys and values from",
                           layer->kv_source);
        }
        if (doubled) layer->ffn_width *= 2;
    }
}

/* Experts run beside the dense block, not in its place. */
static void add_experts(fr_config *s, fr_shape *shape)
{
    const bool routed = fr_config_flag(s, (fr_config_key){NULL, "enable_moe_block"}, false) ||
                        fr_config_or_zero(s, (fr_config_key){"expert_count", NULL}, FR_MAX_EXPERTS);
    if (!routed) return;
    shape->mixture = fr_mixture_rules_read(
        s, (fr_mixture_rules){.renormalise = true, .activation = shape->activation});
    for (size_t i = 0; i < shape->layers; i++) {
        shape->layer[i].routed = true;
        if (shape->layer[i].ffn_width) continue;
        fr_config_fail(s, FR_ERR_MALFORMED, "the width of its dense blocks is missing");
    }
}

void fr_describe_gemma4_layers(fr_config *s, fr_shape *shape)
{
    const fr_config_key layer_inputs = {"embedding_length_per_layer_input",
                                        "hidden_size_per_layer_input"};
    describe_gemma(s, shape, 6);
    shape->layer[shape->layers - 1].windowed = false;
    shape->qk_norms = shape->value_norm = shape->rope.own_in_windows = shape->layer_scales = true;
    shape->score_scale = 1;
    set_image_lookahead(s, shape, FR_AHEAD_IF_WINDOWED);
    shape->layer_input_width = fr_config_or_zero(s, layer_inputs, FR_MAX_WIDTH / shape->layers);
    for (size_t i = 0; i < shape->layers; i++) size_heads(s, shape, i);
    add_experts(s, shape);
}

void fr_describe_gemma4(fr_config *s, fr_shape *shape)
{
    fr_describe_gemma4_layers(s, shape);
    share_kv(s, shape);
}
