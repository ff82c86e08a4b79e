/* Qwen2 and 2.5, Qwen3, their VL models, and the hybrids from Qwen3.5 on. */
#include "model/families/families.h"
#include "model/layers/recurrent.h"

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

/* On text the three axes of position are equal, which leaves plain RoPE. */
static void give_axes(fr_shape *shape, fr_axis_order order, size_t time, size_t height,
                      size_t width)
{
    shape->rope.axis_order = order;
    shape->rope.sections[FR_TIME_AXIS] = time;
    shape->rope.sections[FR_HEIGHT_AXIS] = height;
    shape->rope.sections[FR_WIDTH_AXIS] = width;
}

void fr_describe_qwen2_vl(fr_config *s, fr_shape *shape)
{
    fr_describe_qwen2(s, shape);
    give_axes(shape, FR_AXES_IN_RUNS, 16, 24, 24);
}

void fr_describe_qwen3_vl(fr_config *s, fr_shape *shape)
{
    (void)s;
    shape->qk_norms = true;
    give_axes(shape, FR_AXES_IN_TURN, 24, 20, 20);
}

void fr_describe_qwen3_vl_moe(fr_config *s, fr_shape *shape)
{
    fr_describe_qwen3_vl(s, shape);
    fr_config_value(s, (fr_config_key){"norm_top_k_prob", NULL}); /* Ollama's, and always true */
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){0}, true);
    shape->mixture.renormalise = true; /* transformers does not read norm_topk_prob here */
}

void fr_describe_qwen35(fr_config *s, fr_shape *shape)
{
    const fr_config_key interval = {"full_attention_interval", "full_attention_interval"};
    const size_t period = fr_config_count(s, interval, 4, FR_MAX_LAYERS);
    shape->qk_norms = shape->gated_attention = true;
    shape->zero_centred_norms = !fr_is_gguf(s);
    fr_shape_read_partial_rope(s, shape);
    give_axes(shape, FR_AXES_IN_TURN, 11, 11, 10);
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

/* Qwen3.5's forerunner. The converter leaves its value heads in their order. */
void fr_describe_qwen3_next(fr_config *s, fr_shape *shape)
{
    fr_describe_qwen35(s, shape);
    shape->interleaved_heads = true;
    shape->recurrent.heads_cycle = false;
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, true);
}
