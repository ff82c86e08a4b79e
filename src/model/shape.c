#include "model/shape.h"

#include <string.h>

#include "base/alloc.h"
#include "format/fp8.h"
#include "model/layers/mixture.h"

enum { MAX_HEADS = 1024 };

static const fr_config_key WINDOW = {"attention.sliding_window", "sliding_window"};
static const fr_config_key USES_WINDOWS = {NULL, "use_sliding_window"};

static void refuse_what_we_lack(fr_config *s)
{
    if (fr_config_flag(s, (fr_config_key){NULL, "mlp_bias"}, false)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "feed-forward biases (mlp_bias) are not supported");
    }
    const fr_json *quantised = fr_config_value(s, (fr_config_key){NULL, "quantization_config"});
    const char *method = fr_json_string(fr_json_get(quantised, "quant_method"), "");
    if (quantised && strcmp(method, "mxfp4") != 0 && !fr_fp8_is_stated(quantised)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "quantised safetensors are not supported (quantization_config says %s), "
                       "other than FP8 and MXFP4: use the original weights or a GGUF file",
                       *method ? method : "so");
    }
    const fr_json *classes = fr_json_get(s->scopes[FR_SCOPE_OUTER], "architectures");
    const bool named = fr_json_is(classes, FR_JSON_ARRAY) && classes->count;
    const char *class = fr_json_string(named ? classes->items : NULL, "");
    if (s->embeds) return;
    if (strstr(class, "Classification") || strstr(class, "ForQuestionAnswering")) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "it is a %.100s, so it cannot generate text", class);
    }
    if (s->may_look_ahead) return;
    const fr_json *both_ways =
        fr_config_value(s, (fr_config_key){NULL, "use_bidirectional_attention"});
    if (!fr_config_flag(s, (fr_config_key){"attention.causal", "is_causal"}, true) ||
        fr_json_bool(both_ways, false) || strcmp(fr_json_string(both_ways, ""), "all") == 0) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "its attention looks both ways, so it cannot generate text");
    }
}

static fr_activation read_activation(fr_config *s, const char *key)
{
    const fr_json *given = fr_config_value(s, (fr_config_key){NULL, key});
    const char *name = fr_json_string(given, "silu");
    if (strcmp(name, "gelu_pytorch_tanh") == 0) return FR_GELU;
    if (strcmp(name, "silu") != 0 && strcmp(name, "swish") != 0) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "the activation '%s' is not supported, only silu and gelu_pytorch_tanh",
                       name);
    }
    return FR_SILU;
}

/* GGUF counts the MTP layers among its blocks, and calls all of an assistant's so. */
void fr_shape_count_layers(fr_config *config, fr_shape *shape)
{
    const fr_config_key mtp = {"nextn_predict_layers", "num_nextn_predict_layers"};
    const fr_json *types = fr_config_value(config, (fr_config_key){NULL, "layers_block_type"});
    const size_t listed = fr_json_is(types, FR_JSON_ARRAY) ? types->count : 0; /* Nemotron-H's */
    shape->layers = fr_config_count(config, (fr_config_key){"block_count", "num_hidden_layers"},
                                    FR_MIN(listed, FR_MAX_LAYERS), FR_MAX_LAYERS);
    const bool counted =
        fr_is_gguf(config) && strcmp(config->architecture, FR_ASSISTANT_ARCHITECTURE) != 0;
    shape->mtp_layers = fr_config_or_zero(config, mtp, counted ? shape->layers - 1 : FR_MAX_LAYERS);
    if (counted) shape->layers -= shape->mtp_layers;
}

/* In its lists of sizes, a hybrid's GGUF file has 0 for a block that a layer lacks. */
static bool is_listed_as_zero(fr_config *s, fr_config_key key, size_t layer)
{
    const fr_json *list = fr_config_value(s, key);
    return fr_is_gguf(s) && fr_json_is(list, FR_JSON_ARRAY) && layer < list->count &&
           fr_json_number(&list->items[layer], 1) == 0;
}

static fr_layer_shape read_layer(fr_config *s, const fr_shape *shape, size_t index)
{
    const fr_config_key kv_heads = {"attention.head_count_kv", "num_key_value_heads"};
    const fr_config_key ffn_width = {"feed_forward_length", "intermediate_size"};
    fr_layer_shape layer = {.kv_source = index};
    if (!is_listed_as_zero(s, kv_heads, index))
        layer.kv_heads = fr_config_of_layer(s, kv_heads, index, shape->heads, shape->heads);
    layer.head_size = fr_config_of_layer(s, (fr_config_key){"attention.key_length", "head_dim"},
                                         index, shape->width / shape->heads, FR_MAX_HEAD_SIZE);
    layer.value_size = fr_config_count(s, (fr_config_key){"attention.value_length", NULL},
                                       layer.head_size, FR_MAX_HEAD_SIZE);
    const fr_json *stated =
        fr_config_value(s, ffn_width); /* a mixture may leave it out, or say 0 */
    if (stated && fr_json_number(stated, 1) != 0 && !is_listed_as_zero(s, ffn_width, index))
        layer.ffn_width = fr_config_of_layer(s, ffn_width, index, 0, FR_MAX_WIDTH);
    return layer;
}

fr_shape fr_shape_read(fr_config *config, size_t embedded, fr_arena *arena)
{
    refuse_what_we_lack(config);
    /* Gemma has a name of its own for it, and a leftover under the usual one. */
    const char *own = "hidden_activation";
    const bool usual = !fr_json_get(config->scopes[FR_SCOPE_DEFAULTS], own) &&
                       fr_config_value(config, (fr_config_key){NULL, "hidden_act"});
    fr_shape shape = {.activation = read_activation(config, usual ? "hidden_act" : own),
                      .embedding_scale = 1,
                      .residual_scale = 1,
                      .logit_scale = 1};
    fr_shape_count_layers(config, &shape);
    shape.width = fr_config_count(config, (fr_config_key){"embedding_length", "hidden_size"}, 0,
                                  FR_MAX_WIDTH);
    shape.heads = fr_config_count(
        config, (fr_config_key){"attention.head_count", "num_attention_heads"}, 0, MAX_HEADS);
    shape.vocabulary = fr_config_count(config, (fr_config_key){"vocab_size", "vocab_size"},
                                       FR_MIN(embedded, FR_MAX_VOCABULARY), FR_MAX_VOCABULARY);
    shape.trained_context = fr_config_count(
        config, (fr_config_key){"context_length", "max_position_embeddings"}, 2048, FR_MAX_CONTEXT);
    /* config.json may leave out a default, but GGUF has none. */
    shape.norm_epsilon = (float)fr_config_number(
        config, (fr_config_key){"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
        fr_is_gguf(config) ? 0 : 1e-6);

    if (!fr_config_flag(config, USES_WINDOWS, true))
        fr_config_value(config, WINDOW); /* idle in any family */

    shape.layer = fr_arena_alloc(arena, shape.layers, sizeof *shape.layer);
    if (!shape.layer) fr_config_fail_memory(config);
    for (size_t i = 0; shape.layer && i < shape.layers; i++)
        shape.layer[i] = read_layer(config, &shape, i);
    return shape;
}

bool fr_layer_has_type(fr_config *config, const fr_shape *shape, size_t layer, const char *gguf_key,
                       const char *type, size_t period)
{
    const fr_config_key key = {gguf_key, "layer_types"};
    const fr_json *list = fr_config_value(config, key);
    if (!list) return period == 0 || (layer + 1) % period != 0;
    if (list->kind != FR_JSON_ARRAY || list->count < shape->layers) {
        fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is not a list of %zu layers",
                       fr_config_name_of(config, key).text, shape->layers);
        return false;
    }
    const fr_json *item = &list->items[layer];
    if (fr_is_gguf(config)) return fr_json_bool(item, fr_json_number(item, 0) != 0);
    const char *name = fr_json_string(item, "");
    if (strcmp(name, "mamba") == 0) name = "linear_attention"; /* as transformers renames them */
    if (strcmp(name, "attention") == 0) name = "full_attention";
    if (strcmp(name, type) != 0 && strcmp(name, "full_attention") != 0) {
        fr_config_fail(config, FR_ERR_UNSUPPORTED, "layer %zu is of the unsupported type '%s'",
                       layer, name);
    }
    return strcmp(name, type) == 0;
}

void fr_shape_read_windows(fr_config *config, fr_shape *shape, size_t period)
{
    const fr_config_key pattern = {"attention.sliding_window_pattern", "sliding_window_pattern"};
    const bool periodic = fr_json_is(fr_config_value(config, pattern), FR_JSON_NUMBER);
    if (!fr_config_flag(config, USES_WINDOWS, true)) return;
    shape->window = fr_config_or_zero(config, WINDOW, FR_MAX_CONTEXT);
    if (periodic) period = fr_config_or_zero(config, pattern, FR_MAX_LAYERS);
    for (size_t i = 0; shape->window && i < shape->layers; i++) {
        shape->layer[i].windowed = fr_layer_has_type(
            config, shape, i, periodic ? NULL : pattern.gguf, "sliding_attention", period);
    }
}

void fr_shape_read_partial_rope(fr_config *config, fr_shape *shape)
{
    const double share =
        fr_config_number(config, (fr_config_key){NULL, "partial_rotary_factor"}, 1);
    shape->rope.dims = (size_t)((double)shape->layer[0].head_size * FR_MIN(share, 1));
}

bool fr_layer_has_router(const fr_config *config, size_t layer)
{
    if (config->checkpoint->tensor_count)
        return fr_find_tensor(config, fr_place_at(FR_ROLE_ROUTER, layer));
    return fr_config_value(config, (fr_config_key){NULL, "num_experts_per_tok"});
}

void fr_shape_read_mixture(fr_config *config, fr_shape *shape, fr_mixture_rules usual,
                           bool some_dense)
{
    if (usual.activation != FR_CLAMPED) usual.activation = shape->activation;
    shape->mixture = fr_mixture_rules_read(config, usual);
    const fr_config_key width = {"expert_feed_forward_length", "moe_intermediate_size"};
    const size_t stated = fr_config_or_zero(config, width, FR_MAX_WIDTH);
    shape->stated_expert_width = stated ? stated : shape->layer[0].ffn_width;
    for (size_t i = 0; i < shape->layers; i++) {
        shape->layer[i].routed = !some_dense || fr_layer_has_router(config, i);
        if (shape->layer[i].routed) shape->layer[i].ffn_width = 0;
    }
}

static void check_layer(fr_config *s, const fr_shape *shape, const fr_layer_shape *layer)
{
    if (!layer->routed && !layer->ffn_width && !layer->only_mixes) {
        fr_config_fail(
            s, FR_ERR_MALFORMED, "the setting %s is missing",
            fr_config_name_of(s, (fr_config_key){"feed_forward_length", "intermediate_size"}).text);
    }
    if (layer->kind != FR_ATTENTION) return;
    if (layer->kv_heads == 0 || shape->heads % layer->kv_heads != 0) {
        fr_config_fail(s, FR_ERR_MALFORMED, "%zu heads cannot share %zu KV heads evenly",
                       shape->heads, layer->kv_heads);
    }
    if (layer->head_size % 2 != 0 || layer->head_size > FR_MAX_HEAD_SIZE) {
        fr_config_fail(s, FR_ERR_MALFORMED,
                       "the head size is %zu, expected an even number up to %d", layer->head_size,
                       FR_MAX_HEAD_SIZE);
    }
    if ((layer->keys_as_values || shape->gated_attention) &&
        layer->value_size != layer->head_size) {
        fr_config_fail(s, FR_ERR_MALFORMED, "values of size %zu do not fit heads of size %zu",
                       layer->value_size, layer->head_size);
    }
    const fr_layer_shape *source = &shape->layer[layer->kv_source];
    if (source->head_size != layer->head_size || source->value_size != layer->value_size) {
        fr_config_fail(s, FR_ERR_MALFORMED, "heads of size %zu cannot read keys of size %zu",
                       layer->head_size, source->head_size);
    }
}

void fr_shape_check(fr_config *config, fr_shape *shape)
{
    bool windowed = false;
    size_t kv_heads = 1;
    for (size_t i = 0; i < shape->layers; i++)
        kv_heads = FR_MAX(kv_heads, shape->layer[i].kv_heads);
    for (size_t i = 0; i < shape->layers; i++) {
        /* Any layer then describes the model's attention, for `info` and for an MTP layer. */
        if (!fr_layer_attends(&shape->layer[i])) shape->layer[i].kv_heads = kv_heads;
        check_layer(config, shape, &shape->layer[i]);
        windowed |= shape->layer[i].windowed;
    }
    if (!windowed) shape->window = 0;
    if (shape->qk_norms)
        fr_config_value(config, (fr_config_key){NULL, "use_qk_norm"}); /* Qwen3-Coder says so */
}
