/* Llama, the many models that share its architecture, and its near relations. */
#include "model/families/families.h"

static const fr_config_key LAYER_TYPES = {"attention.sliding_window_pattern", "layer_types"};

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

/* Despite its name, no_rope_layers marks the layers that have RoPE. */
static void read_nope_layers(fr_config *s, fr_shape *shape)
{
    const fr_json *has_rope =
        fr_config_value(s, (fr_config_key){"attention.rope_pattern", "no_rope_layers"});
    const size_t period =
        fr_config_count(s, (fr_config_key){NULL, "no_rope_layer_interval"}, 4, FR_MAX_LAYERS);
    for (size_t i = 0; i < shape->layers; i++) {
        fr_layer_shape *layer = &shape->layer[i];
        layer->no_rope = (i + 1) % period == 0;
        if (fr_json_is(has_rope, FR_JSON_ARRAY) && i < has_rope->count) {
            const fr_json *item = &has_rope->items[i];
            layer->no_rope = !fr_json_bool(item, fr_json_number(item, 0) != 0);
        }
    }
}

/* Some layers have no RoPE, and only those may have a window. */
void fr_describe_smollm3(fr_config *s, fr_shape *shape)
{
    const bool typed = fr_config_value(s, LAYER_TYPES);
    read_nope_layers(s, shape);
    fr_shape_read_windows(s, shape, 0);
    for (size_t i = 0; i < shape->layers; i++)
        shape->layer[i].windowed &= typed || shape->layer[i].no_rope;
}

/* Layers with RoPE attend within chunks. Only Ollama's GGUF files state their size. llama.cpp's say
 * by a window of 0 that there are no chunks, and that every layer has RoPE. */
static void read_chunks(fr_config *s, fr_shape *shape)
{
    const fr_config_key window = {"attention.sliding_window", NULL};
    if (fr_json_number(fr_config_value(s, window), 1) == 0) return;
    read_nope_layers(s, shape);
    shape->chunked = true;
    shape->window = fr_config_or_zero(
        s, (fr_config_key){"attention.chunk_size", "attention_chunk_size"}, FR_MAX_CONTEXT);
    const bool typed = fr_config_value(s, LAYER_TYPES);
    for (size_t i = 0; shape->window && i < shape->layers; i++) {
        shape->layer[i].windowed =
            typed ? fr_layer_has_type(s, shape, i, LAYER_TYPES.gguf, "chunked_attention", 0)
                  : !shape->layer[i].no_rope;
    }
}

/* The switch was a number in the first folders. */
static void tune_temperature(fr_config *s, fr_shape *shape)
{
    const fr_json *tuned = fr_config_value(s, (fr_config_key){NULL, "attn_temperature_tuning"});
    const double growth =
        fr_config_amount(s, (fr_config_key){"attention.temperature_scale", "attn_scale"});
    shape->score_growth = fr_json_bool(tuned, fr_json_number(tuned, 1) != 0) ? (float)growth : 0;
    shape->score_period = fr_config_count(
        s, (fr_config_key){"attention.temperature_length", "floor_scale"}, 0, FR_MAX_CONTEXT);
    shape->grows_without_rope = true;
}

/* config.json's intermediate_size is the experts', and the tensors tell which layers have those. */
static void read_llama4_blocks(fr_config *s, fr_shape *shape)
{
    const fr_mixture_rules usual = {.sigmoid = true, .weighs_inputs = true};
    const size_t dense = fr_config_count(
        s, (fr_config_key){"feed_forward_length", "intermediate_size_mlp"}, 0, FR_MAX_WIDTH);
    fr_config_or_zero(s, (fr_config_key){"interleave_moe_layer_step", "interleave_moe_layer_step"},
                      FR_MAX_LAYERS);
    if (fr_config_or_zero(s, (fr_config_key){"expert_count", "num_local_experts"}, FR_MAX_EXPERTS))
        fr_shape_read_mixture(s, shape, usual, true);
    for (size_t i = 0; i < shape->layers; i++)
        shape->layer[i].ffn_width = shape->layer[i].routed ? 0 : dense;
}

void fr_describe_llama4(fr_config *s, fr_shape *shape)
{
    enum { MAVERICKS_EXPERTS = 128 }; /* all that tells llama.cpp's files that it has no norms */
    shape->rope.adjacent = true;
    read_chunks(s, shape);
    tune_temperature(s, shape);
    read_llama4_blocks(s, shape);
    shape->bare_qk_norms =
        fr_config_flag(s, (fr_config_key){"use_qk_norm", "use_qk_norm"},
                       !fr_is_gguf(s) || shape->mixture.experts != MAVERICKS_EXPERTS);
}

/* Its fused tensors and its LongRoPE need no word here: they are recognised in any model. */
void fr_describe_phi3(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    fr_shape_read_partial_rope(s, shape);
}
