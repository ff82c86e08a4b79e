/* Qwen2 and 2.5, Qwen3, and the hybrids from Qwen3.5 on. */
#include "model/families/families.h"
#include "model/layers/delta_net.h"

/* Without a list of types, the windows start after the first layers. */
static void read_qwen_windows(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    if (fr_config_value(s, (fr_config_key){NULL, "layer_types"})) return;
    const size_t full =
        fr_config_or_zero(s, (fr_config_key){NULL, "max_window_layers"}, FR_MAX_LAYERS);
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].windowed &= i >= full;
}

void fr_describe_qwen2(fr_config *s, fr_shape *shape)
{
    read_qwen_windows(s, shape);
    shape->always_biased = !fr_is_gguf(s);
}

void fr_describe_qwen3(fr_config *s, fr_shape *shape)
{
    read_qwen_windows(s, shape);
    shape->qk_norms = true;
}

void fr_describe_qwen3_moe(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    shape->qk_norms = true;
    const fr_config_key as_ollama_says = {"norm_top_k_prob", NULL};
    const bool renormalise = fr_config_flag(s, as_ollama_says, fr_is_gguf(s));
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = renormalise}, true);
}

/* On text, its three axes of position are equal, which leaves plain RoPE. */
void fr_describe_qwen35(fr_config *s, fr_shape *shape)
{
    const fr_config_key interval = {"full_attention_interval", "full_attention_interval"};
    const size_t period = fr_config_count(s, interval, 4, FR_MAX_LAYERS);
    shape->qk_norms = shape->gated_attention = true;
    shape->zero_centred_norms = !fr_is_gguf(s);
    fr_shape_read_partial_rope(s, shape);
    size_t recurrent = 0;
    for (size_t i = 0; i < shape->layers; i++) {
        if (fr_layer_has_type(s, shape, i, "attention.recurrent_layers", "linear_attention",
                              period)) {
            shape->layer[i].kind = FR_DELTA_NET;
            recurrent++;
        }
    }
    if (recurrent) shape->recurrent = fr_delta_net_shape(s, recurrent);
}

void fr_describe_qwen35_moe(fr_config *s, fr_shape *shape)
{
    fr_describe_qwen35(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}
