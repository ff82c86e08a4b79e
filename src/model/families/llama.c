/* Llama, the many models that share its architecture, and its near relations. */
#include "model/families/families.h"

void fr_describe_llama(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    shape->rope.mscale = fr_is_gguf(s); /* Mistral's files state only YaRN's other setting */
    shape->rope.mscale_all_dim =
        fr_config_amount(s, (fr_config_key){"rope.scaling.yarn_log_multiplier", NULL});
    /* Mixtral */
    if (fr_config_or_zero(s, (fr_config_key){"expert_count", "num_local_experts"}, FR_MAX_EXPERTS))
        fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}

/* Attention sharpens each time that the position passes the original context again. */
void fr_describe_ministral3(fr_config *s, fr_shape *shape)
{
    const fr_config_key growth = {"attention.temperature_scale", "llama_4_scaling_beta"};
    const fr_config_key period = {"rope.scaling.original_context_length",
                                  "original_max_position_embeddings"};
    fr_describe_llama(s, shape);
    shape->score_growth = (float)fr_config_amount(s, growth);
    if (shape->score_growth != 0)
        shape->score_period = fr_config_count(s, period, 0, FR_MAX_CONTEXT);
}

/* Some layers have no RoPE, and only those may have a window. */
void fr_describe_smollm3(fr_config *s, fr_shape *shape)
{
    const fr_json *has_rope =
        fr_config_value(s, (fr_config_key){"attention.rope_pattern", "no_rope_layers"});
    const size_t period =
        fr_config_count(s, (fr_config_key){NULL, "no_rope_layer_interval"}, 4, FR_MAX_LAYERS);
    const bool typed =
        fr_config_value(s, (fr_config_key){"attention.sliding_window_pattern", "layer_types"});
    fr_shape_read_windows(s, shape, 0);
    for (size_t i = 0; i < shape->layers; i++) {
        fr_layer_shape *layer = &shape->layer[i];
        layer->no_rope = (i + 1) % period == 0;
        if (fr_json_is(has_rope, FR_JSON_ARRAY) && i < has_rope->count) {
            const fr_json *item = &has_rope->items[i];
            layer->no_rope = !fr_json_bool(item, fr_json_number(item, 0) != 0);
        }
        layer->windowed &= typed || layer->no_rope;
    }
}

/* Its fused tensors and its LongRoPE need no word here: they are recognised in any model. */
void fr_describe_phi3(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    fr_shape_read_partial_rope(s, shape);
}
