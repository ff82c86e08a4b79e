/* Nemotron-H: each layer is only Mamba-2, attention without RoPE, an ungated MLP or experts. */
#include <string.h>

#include "base/alloc.h"
#include "model/families/families.h"
#include "model/layers/mixture.h"
#include "model/layers/recurrent.h"

/* The letters of hybrid_override_pattern. */
enum { MAMBA = 'M', ATTENTION = '*', DENSE = '-', EXPERTS = 'E' };

static int letter_of_type(fr_config *s, const fr_json *types, size_t layer)
{
    static const struct {
        const char *name;
        int letter;
    } TYPES[] = {{"linear_attention", MAMBA}, {"mamba", MAMBA}, {"full_attention", ATTENTION},
                 {"attention", ATTENTION},    {"mlp", DENSE},   {"moe", EXPERTS}};
    const char *name = fr_json_string(&types->items[layer], "");
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        if (strcmp(name, TYPES[i].name) == 0) return TYPES[i].letter;
    }
    fr_config_fail(s, FR_ERR_UNSUPPORTED, "layer %zu is of the unsupported type '%s'", layer, name);
    return ATTENTION;
}

static int letter_of(fr_config *s, const fr_shape *shape, size_t layer)
{
    if (fr_is_gguf(s)) {
        /* The first part of a split file may have no tensors to go by. */
        const bool routed = strcmp(s->architecture, "nemotron_h_moe") == 0;
        if (shape->layer[layer].ffn_width) return routed ? EXPERTS : DENSE;
        return shape->layer[layer].kv_heads ? ATTENTION : MAMBA;
    }
    const fr_json *types = fr_config_value(s, (fr_config_key){NULL, "layers_block_type"});
    if (fr_json_is(types, FR_JSON_ARRAY) && types->count == shape->layers)
        return letter_of_type(s, types, layer);
    const char *pattern =
        fr_json_string(fr_config_value(s, (fr_config_key){NULL, "hybrid_override_pattern"}), "");
    if (!types && strlen(pattern) == shape->layers && strchr("M*-E", pattern[layer]))
        return pattern[layer];
    fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s does not give the types of %zu layers",
                   types ? "layers_block_type" : "hybrid_override_pattern", shape->layers);
    return ATTENTION;
}

static void require_activation(fr_config *s, const char *key, const char *name)
{
    const char *given = fr_json_string(fr_config_value(s, (fr_config_key){NULL, key}), name);
    if (strcmp(given, name) == 0) return;
    fr_config_fail(s, FR_ERR_UNSUPPORTED, "the setting %s is '%s', but only %s is supported", key,
                   given, name);
}

/* Routed experts may work in a narrower space than the shared one, which is then a dense block. */
static void read_experts(fr_config *s, fr_shape *shape)
{
    const fr_config_key width = {"expert_feed_forward_length", "moe_intermediate_size"};
    const fr_config_key shared = {"expert_shared_feed_forward_length",
                                  "moe_shared_expert_intermediate_size"};
    shape->mixture = fr_mixture_rules_read(
        s, (fr_mixture_rules){.sigmoid = true, .renormalise = !fr_is_gguf(s)});
    shape->stated_expert_width = fr_config_or_zero(s, width, FR_MAX_WIDTH);
    shape->mixture.latent =
        fr_config_or_zero(s, (fr_config_key){"moe_latent_size", "moe_latent_size"}, shape->width);
    for (size_t i = 0; shape->mixture.latent && i < shape->layers; i++) {
        if (shape->layer[i].routed)
            shape->layer[i].ffn_width = fr_config_count(s, shared, 0, FR_MAX_WIDTH);
    }
}

void fr_describe_nemotron_h(fr_config *s, fr_shape *shape)
{
    const fr_config_key epsilon = {"attention.layer_norm_epsilon", "layer_norm_epsilon"};
    const fr_mamba_names names = {"n_groups", "mamba_num_heads", "ssm_state_size", "mamba_head_dim",
                                  "conv_kernel"};
    require_activation(s, "mlp_hidden_act", "relu2");
    require_activation(s, "mamba_hidden_act", "silu");
    shape->ungated = true;
    shape->norm_epsilon = (float)fr_config_number(s, epsilon, shape->norm_epsilon);
    size_t recurrent = 0;
    bool routed = false;
    for (size_t i = 0; i < shape->layers; i++) {
        fr_layer_shape *layer = &shape->layer[i];
        const int letter = letter_of(s, shape, i);
        layer->kind = letter == MAMBA ? FR_MAMBA : letter == ATTENTION ? FR_ATTENTION : FR_NO_MIXER;
        layer->only_mixes = layer->kind != FR_NO_MIXER;
        layer->no_rope = true;
        layer->routed = letter == EXPERTS;
        if (letter != DENSE) layer->ffn_width = 0;
        recurrent += letter == MAMBA;
        routed |= layer->routed;
    }
    if (recurrent) shape->recurrent = fr_mamba_shape(s, recurrent, names);
    if (routed) read_experts(s, shape);
}
