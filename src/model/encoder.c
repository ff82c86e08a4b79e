/* BERT (arXiv:1810.04805), RoBERTa and XLM-RoBERTa, which differ from it only in where positions
 * start, and nomic-bert (arXiv:2402.01613), which has RoPE and SwiGLU. */
#include "model/encoder.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

typedef struct layer_norm {
    const fr_vector *weight;
    const fr_vector *bias;
} layer_norm;

typedef struct encoder_layer {
    fr_attention_block attention;
    layer_norm attention_norm;
    fr_dense_block dense; /* without a gate, GELU lies between the other two */
    layer_norm ffn_norm;
} encoder_layer;

struct fr_encoder {
    const fr_matrix *positions; /* NULL with RoPE */
    const fr_matrix *types;     /* or NULL */
    layer_norm embedding_norm;
    encoder_layer *layers;
    fr_kv_layer kv; /* no later pass reads keys and values, so all layers use the same pages */
};

/* ---- Settings ---- */

static bool is_nomic(const fr_config *s)
{
    return strcmp(s->architecture, "nomic-bert") == 0;
}

/* Nomic's own folders have GPT-2's names for some settings. */
static fr_config_key either(const fr_config *s, const char *gguf, const char *usual,
                            const char *other)
{
    const bool has_other = fr_config_value(s, (fr_config_key){NULL, other});
    const bool has_usual = fr_config_value(s, (fr_config_key){NULL, usual});
    return (fr_config_key){gguf, has_other && !has_usual ? other : usual};
}

static void require_name(fr_config *s, fr_config_key key, const char *only, const char *alias)
{
    const char *name = fr_json_string(fr_config_value(s, key), only);
    if (strcmp(name, only) == 0 || strcmp(name, alias) == 0) return;
    fr_config_fail(s, FR_ERR_UNSUPPORTED, "the setting %s is '%.100s', but a %s model runs only %s",
                   fr_config_name_of(s, key).text, name, s->architecture, only);
}

static void refuse_variants(fr_config *s)
{
    static const char *const SWITCHES[] = {"is_decoder",
                                           "add_cross_attention",
                                           "causal",
                                           "prenorm",
                                           "use_rms_norm",
                                           "moe_every_n_layers",
                                           "mlp_fc1_bias",
                                           "lora_adaptations",
                                           "quantization_config",
                                           "scale_attn_by_inverse_layer_idx"};
    for (size_t i = 0; i < FR_COUNT_OF(SWITCHES); i++) {
        const fr_json *value = fr_config_value(s, (fr_config_key){NULL, SWITCHES[i]});
        if (!value || !fr_json_bool(value, fr_json_number(value, 1) != 0)) continue;
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "the setting %s is not supported in a %s model",
                       SWITCHES[i], s->architecture);
    }
    if (fr_config_flag(s, (fr_config_key){"attention.causal", NULL}, false))
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "a causal %s model is not supported",
                       s->architecture);
    const fr_config_key activation =
        either(s, "hidden_activation", "hidden_act", "activation_function");
    require_name(s, activation, is_nomic(s) ? "silu" : "gelu", is_nomic(s) ? "swiglu" : "gelu");
    require_name(s, (fr_config_key){NULL, "position_embedding_type"},
                 is_nomic(s) ? "rope" : "absolute", is_nomic(s) ? "rotary" : "absolute");
}

static void describe_nomic(fr_config *s, fr_shape *shape)
{
    shape->rope.base = fr_config_number(s, (fr_config_key){NULL, "rotary_emb_base"}, 1000);
    shape->rope.adjacent =
        fr_config_flag(s, (fr_config_key){NULL, "rotary_emb_interleaved"}, false);
    const double share = fr_config_number(s, (fr_config_key){NULL, "rotary_emb_fraction"}, 1);
    const size_t head_size = shape->width / shape->heads;
    shape->rope.dims = (size_t)((double)head_size * FR_MIN(share, 1));
    /* Its own folders allow longer texts than it was trained on, by a dynamic scaling that starts
     * only there. We stop there, as llama.cpp does. */
    fr_config_value(s, (fr_config_key){NULL, "rotary_scaling_factor"});
    if (!fr_config_value(s, (fr_config_key){NULL, "n_positions"})) return;
    const size_t trained =
        fr_config_count(s, (fr_config_key){NULL, "max_trained_positions"}, 2048, FR_MAX_CONTEXT);
    shape->trained_context = FR_MIN(shape->trained_context, trained);
}

/* RoBERTa counts positions from after its padding token's id. GGUF files drop the rows before. */
static void describe_bert(fr_config *s, fr_shape *shape)
{
    shape->always_biased = true;
    const char *type =
        fr_json_string(fr_config_value(s, (fr_config_key){NULL, "model_type"}), "bert");
    if (strcmp(type, "bert") == 0) return;
    const fr_config_key padding = {NULL, "pad_token_id"};
    shape->first_position =
        1 + (fr_config_value(s, padding) ? fr_config_or_zero(s, padding, FR_MAX_CONTEXT) : 1);
    if (shape->first_position < shape->trained_context) {
        shape->trained_context -= shape->first_position;
    } else {
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting pad_token_id leaves no positions");
    }
}

fr_shape fr_encoder_shape_read(fr_config *config, size_t embedded, fr_arena *arena)
{
    fr_config *s = config;
    refuse_variants(s);
    fr_shape shape = {.is_encoder = true, .activation = FR_SILU, .residual_scale = 1};
    shape.layers = fr_config_count(s, either(s, "block_count", "num_hidden_layers", "n_layer"), 0,
                                   FR_MAX_LAYERS);
    shape.width =
        fr_config_count(s, either(s, "embedding_length", "hidden_size", "n_embd"), 0, FR_MAX_WIDTH);
    shape.heads = fr_config_count(
        s, either(s, "attention.head_count", "num_attention_heads", "n_head"), 0, shape.width);
    shape.vocabulary = fr_config_count(s, (fr_config_key){"vocab_size", "vocab_size"},
                                       FR_MIN(embedded, FR_MAX_VOCABULARY), FR_MAX_VOCABULARY);
    shape.trained_context =
        fr_config_count(s, either(s, "context_length", "max_position_embeddings", "n_positions"),
                        is_nomic(s) ? 2048 : 512, FR_MAX_CONTEXT);
    shape.norm_epsilon = (float)fr_config_number(
        s, either(s, "attention.layer_norm_epsilon", "layer_norm_eps", "layer_norm_epsilon"),
        1e-12);
    (is_nomic(s) ? describe_nomic : describe_bert)(s, &shape);

    fr_layer_shape layer = {.no_rope = !is_nomic(s)};
    layer.kv_heads = fr_config_count(s, (fr_config_key){"attention.head_count_kv", NULL},
                                     shape.heads, shape.heads);
    layer.head_size = fr_config_count(s, (fr_config_key){"attention.key_length", "head_dim"},
                                      shape.width / shape.heads, FR_MAX_HEAD_SIZE);
    layer.value_size = fr_config_count(s, (fr_config_key){"attention.value_length", NULL},
                                       layer.head_size, FR_MAX_HEAD_SIZE);
    layer.ffn_width = fr_config_count(
        s, either(s, "feed_forward_length", "intermediate_size", "n_inner"), 0, FR_MAX_WIDTH);
    shape.layer = fr_arena_alloc(arena, shape.layers, sizeof *shape.layer);
    if (!shape.layer) fr_config_fail_memory(s);
    for (; shape.layer && layer.kv_source < shape.layers; layer.kv_source++)
        shape.layer[layer.kv_source] = layer;
    return shape;
}

/* ---- Weights ---- */

static const fr_vector *bind_bias(fr_binder *binder, fr_place place, size_t size)
{
    place.bias = true;
    return fr_bind_vector(binder, place, size);
}

static layer_norm bind_norm(fr_binder *binder, fr_role role, size_t layer)
{
    const fr_place place = fr_place_at(role, layer);
    const fr_vector *weight = fr_bind_vector(binder, place, binder->shape->width);
    return (layer_norm){weight, bind_bias(binder, place, binder->shape->width)};
}

static fr_linear bind_linear(fr_binder *binder, fr_place place, size_t inputs, size_t outputs)
{
    fr_linear linear = fr_bind_linear(binder, place, inputs, outputs);
    if (binder->shape->always_biased && !linear.bias)
        linear.bias = bind_bias(binder, place, outputs);
    return linear;
}

static void bind_layer(fr_binder *binder, size_t index, encoder_layer *layer)
{
    const size_t width = binder->shape->width, hidden = binder->shape->layer[index].ffn_width;
    layer->attention = fr_bind_attention(binder, index);
    layer->attention_norm = bind_norm(binder, FR_ROLE_ENCODER_ATTENTION_NORM, index);
    const fr_place up = fr_place_at(FR_ROLE_UP, index);
    if (is_nomic(binder->config)) {
        layer->dense.gate.matrix =
            fr_bind_matrix(binder, fr_place_at(FR_ROLE_GATE, index), width, hidden);
        layer->dense.up.matrix = fr_bind_matrix(binder, up, width, hidden);
    } else {
        layer->dense.up = bind_linear(binder, up, width, hidden);
    }
    layer->dense.down = bind_linear(binder, fr_place_at(FR_ROLE_DOWN, index), hidden, width);
    layer->ffn_norm = bind_norm(binder, FR_ROLE_ENCODER_FFN_NORM, index);
}

/* What a folder puts between its root and a layer's number. */
static const char *layers_name(const fr_config *s)
{
    if (!is_nomic(s)) return "encoder.layer";
    fr_config original = *s;
    char block[64];
    snprintf(block, sizeof block, "%sencoder.layers.0.", s->root);
    original.block = block;
    return fr_find_tensor(&original, fr_place_at(FR_ROLE_DOWN, 0)) ? "encoder.layers" : "layers";
}

/* What training for masked words, or another task, left in a folder. */
static void spare_other_heads(fr_binder *binder)
{
    static const char *const STARTS[] = {"cls.", "lm_head.", "embeddings.position_ids",
                                         "embeddings.token_type_ids"};
    const fr_config *s = binder->config;
    for (size_t i = 0; !fr_is_gguf(s) && i < s->checkpoint->tensor_count; i++) {
        const char *name = s->checkpoint->tensors[i].name;
        if (strncmp(name, s->root, strlen(s->root)) == 0) name += strlen(s->root);
        for (size_t k = 0; k < FR_COUNT_OF(STARTS); k++)
            binder->bindings[i].spare |= strncmp(name, STARTS[k], strlen(STARTS[k])) == 0;
    }
}

void fr_encoder_bind(fr_network *network, fr_binder *binder, fr_kv_shape *kv)
{
    const fr_shape *shape = binder->shape;
    fr_config *s = binder->config;
    fr_encoder *e = fr_arena_alloc(binder->arena, 1, sizeof *e);
    encoder_layer *layers = fr_arena_alloc(binder->arena, shape->layers, sizeof *layers);
    if (!fr_bind_made(binder, e) || !fr_bind_made(binder, layers)) return;
    network->encoder = e;
    e->layers = layers;
    e->kv = (fr_kv_layer){.heads = shape->layer->kv_heads,
                          .key_size = shape->layer->head_size,
                          .value_size = shape->layer->value_size};
    *kv = (fr_kv_shape){.type = FR_KV_F16, .layers = 1, .layer = &e->kv};

    network->embedding = fr_bind_lookup(binder, FR_ROLE_EMBEDDING, shape->vocabulary);
    if (!is_nomic(s))
        e->positions = fr_bind_lookup(binder, FR_ROLE_POSITIONS,
                                      shape->first_position + shape->trained_context);
    const fr_tensor *types = fr_find_tensor(s, fr_place_at(FR_ROLE_TOKEN_TYPES, 0));
    if (types) e->types = fr_bind_lookup(binder, FR_ROLE_TOKEN_TYPES, FR_MAX(1, types->shape[1]));
    e->embedding_norm = bind_norm(binder, FR_ROLE_EMBEDDING_NORM, 0);

    const char *name = fr_is_gguf(s) ? NULL : layers_name(s);
    char block[64];
    for (size_t i = 0; i < shape->layers; i++) {
        if (name) snprintf(block, sizeof block, "%s%s.%zu.", s->root, name, i);
        s->block = name ? block : NULL;
        bind_layer(binder, i, &layers[i]);
    }
    s->block = NULL;
    spare_other_heads(binder);
}

/* ---- The pass ---- */

static void norm_residual(const fr_pass *pass, layer_norm norm)
{
    fr_layer_norm(pass->backend, pass->residual, norm.weight, norm.bias, pass->shape->norm_epsilon,
                  pass->residual);
}

static void add_rows_of(const fr_pass *pass, const fr_matrix *table, fr_token *rows)
{
    fr_embed(pass->backend, &(fr_batch){.rows = pass->batch->rows, .tokens = rows}, table,
             pass->normed);
    fr_add_and_scale(pass->backend, pass->residual, pass->normed, 1);
}

static void embed(const fr_network *network, const fr_pass *pass)
{
    const fr_encoder *e = network->encoder;
    const fr_batch *batch = pass->batch;
    fr_embed(pass->backend, batch, network->embedding, pass->residual);
    if (e->types) add_rows_of(pass, e->types, batch->types);
    if (e->positions) {
        add_rows_of(pass, e->positions, (fr_token *)batch->rope_positions);
    } else {
        fr_rope_angles(pass->backend, batch, &network->rope[0].rope, pass->angles[0]);
    }
    norm_residual(pass, e->embedding_norm);
}

static void add_feed_forward(const fr_pass *pass, const fr_dense_block *dense)
{
    const fr_projection up = {dense->up.matrix, pass->intermediate, .bias = dense->up.bias};
    const fr_projection down = {dense->down.matrix, pass->residual, dense->down.bias, .add = true};
    if (dense->gate.matrix) {
        fr_project_gated(pass->backend, pass->residual, dense->gate.matrix, up.matrix,
                         pass->shape->activation, up.out);
        fr_project(pass->backend, up.out, &down, 1);
    } else {
        fr_project_through(pass->backend, pass->residual, &up, FR_ERF_GELU, &down);
    }
}

size_t fr_encoder_token_types(const fr_network *network)
{
    const fr_matrix *types = network->encoder->types;
    return types ? fr_matrix_outputs(types) : 1;
}

void fr_encoder_run(const fr_network *network, const fr_pass *pass)
{
    const fr_encoder *e = network->encoder;
    const fr_attention_site site = {pass->shape->layer, 0,
                                    e->positions ? NULL : &network->rope[0].rope, pass->angles[0]};
    fr_pass unnormed = *pass; /* attention reads the residual stream as it is */
    unnormed.normed = pass->residual;

    embed(network, pass);
    for (const encoder_layer *layer = e->layers; layer < e->layers + pass->shape->layers; layer++) {
        const fr_rows *attended = fr_run_attention(&unnormed, &layer->attention, &site);
        fr_run_scaled(pass, attended, (fr_linear_use){&layer->attention.output, pass->residual}, 1,
                      true);
        norm_residual(pass, layer->attention_norm);
        add_feed_forward(pass, &layer->dense);
        norm_residual(pass, layer->ffn_norm);
    }
    fr_place_rows(pass->backend, pass->residual, pass->captured, 0);
}
