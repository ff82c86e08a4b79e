/* Granite 3 is Llama with four multipliers. Granite 4 has Mamba-2 in place of most attention. */
#include <string.h>

#include "model/families/families.h"
#include "model/layers/recurrent.h"

void fr_describe_granite(fr_config *s, fr_shape *shape)
{
    const fr_config_key scores = {"attention.scale", "attention_multiplier"};
    shape->embedding_scale =
        (float)fr_config_number(s, (fr_config_key){"embedding_scale", "embedding_multiplier"}, 1);
    shape->residual_scale =
        (float)fr_config_number(s, (fr_config_key){"residual_scale", "residual_multiplier"}, 1);
    shape->logit_scale =
        (float)(1 / fr_config_number(s, (fr_config_key){"logit_scale", "logits_scaling"}, 1));
    shape->score_scale =
        (float)(fr_is_gguf(s) ? fr_config_amount(s, scores) : fr_config_number(s, scores, 1));

    const bool has_rope = fr_config_flag(s, (fr_config_key){"rope.scaling.finetuned", NULL}, true);
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].no_rope = !has_rope;
}

void fr_describe_granite_moe(fr_config *s, fr_shape *shape)
{
    fr_describe_granite(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}

static void read_mamba_layers(fr_config *s, fr_shape *shape)
{
    const fr_mamba_names names = {"mamba_n_groups", "mamba_n_heads", "mamba_d_state",
                                  "mamba_d_head", "mamba_d_conv"};
    size_t recurrent = 0;
    for (size_t i = 0; i < shape->layers; i++) {
        const bool mamba = fr_is_gguf(s)
                               ? shape->layer[i].kv_heads == 0
                               : fr_layer_has_type(s, shape, i, NULL, "linear_attention", 0);
        if (mamba) shape->layer[i].kind = FR_MAMBA;
        recurrent += mamba;
    }
    if (!recurrent) return;
    shape->recurrent = fr_mamba_shape(s, recurrent, names);
    if (shape->activation != FR_SILU)
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "hidden_act must be silu for its Mamba layers");
}

/* The shared MLP is the shared expert where there are experts, and otherwise the dense block. */
void fr_describe_granite_hybrid(fr_config *s, fr_shape *shape)
{
    const fr_config_key shared = {"expert_shared_feed_forward_length", "shared_intermediate_size"};
    const bool routed =
        fr_config_or_zero(s, (fr_config_key){"expert_count", "num_local_experts"}, FR_MAX_EXPERTS);
    const char *positions = fr_json_string(
        fr_config_value(s, (fr_config_key){NULL, "position_embedding_type"}), "nope");
    if (strcmp(positions, "rope") != 0 && strcmp(positions, "nope") != 0) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "position_embedding_type is '%s', expected rope or nope", positions);
    }
    (routed ? fr_describe_granite_moe : fr_describe_granite)(s, shape);
    for (fr_layer_shape *layer = shape->layer; layer < shape->layer + shape->layers; layer++) {
        if (!fr_is_gguf(s)) layer->no_rope = strcmp(positions, "rope") != 0;
        if (!routed) layer->ffn_width = fr_config_count(s, shared, layer->ffn_width, FR_MAX_WIDTH);
    }
    read_mamba_layers(s, shape);
}
