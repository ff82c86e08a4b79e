/* Binds the blocks that a shape calls for, in the order in which they run. */
#include "model/network.h"

#include <assert.h>

static void bind_dense(fr_binder *binder, size_t layer, fr_dense_block *block)
{
    const size_t width = binder->shape->width;
    const size_t hidden = binder->shape->layer[layer].ffn_width;
    const fr_tensor *fused = fr_find_tensor(binder->config, fr_place_at(FR_ROLE_GATE_UP, layer));
    if (binder->shape->ungated) {
        block->up.matrix = fr_bind_matrix(binder, fr_place_at(FR_ROLE_UP, layer), width, hidden);
    } else if (fused && fused->shape[1] != hidden &&
               !fr_find_tensor(binder->config, fr_place_at(FR_ROLE_GATE, layer))) {
        fr_bind_fused(binder, fr_place_at(FR_ROLE_GATE_UP, layer), width,
                      (size_t[]){hidden, hidden}, (fr_linear *[]){&block->gate, &block->up}, 2);
    } else {
        block->gate.matrix =
            fr_bind_matrix(binder, fr_place_at(FR_ROLE_GATE, layer), width, hidden);
        block->up.matrix = fr_bind_matrix(binder, fr_place_at(FR_ROLE_UP, layer), width, hidden);
    }
    block->down = fr_bind_linear(binder, fr_place_at(FR_ROLE_DOWN, layer), hidden, width);
}

static const fr_vector *bind_norm(fr_binder *binder, fr_role role, size_t layer)
{
    return fr_bind_norm(binder, fr_place_at(role, layer), binder->shape->width);
}

static void bind_layer_input(fr_binder *binder, size_t layer, fr_layer_input_block *block)
{
    const size_t width = binder->shape->width;
    const size_t own = binder->shape->layer_input_width;
    block->gate = fr_bind_linear(binder, fr_place_at(FR_ROLE_LAYER_INPUT_GATE, layer), width, own);
    block->output =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_LAYER_INPUT_OUTPUT, layer), own, width);
    block->post_norm = bind_norm(binder, FR_ROLE_LAYER_INPUT_NORM, layer);
}

/* Their shared expert reads whole rows, so it runs as a dense block. */
static void bind_latent_experts(fr_binder *binder, size_t index, fr_layer *layer)
{
    const size_t width = binder->shape->width, latent = binder->shape->mixture.latent;
    const size_t hidden = binder->shape->layer[index].ffn_width;
    layer->to_latent = fr_bind_linear(binder, fr_place_at(FR_ROLE_TO_LATENT, index), width, latent);
    layer->mixture = fr_bind_mixture(binder, index, &binder->shape->mixture);
    layer->from_latent =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_FROM_LATENT, index), latent, width);
    layer->dense.up.matrix =
        fr_bind_matrix(binder, fr_place_at(FR_ROLE_SHARED_UP, index), width, hidden);
    layer->dense.down =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_SHARED_DOWN, index), hidden, width);
}

static void bind_feed_forward(fr_binder *binder, size_t index, fr_layer *layer)
{
    const fr_layer_shape *shape = &binder->shape->layer[index];
    const fr_role norm = shape->kind == FR_NO_MIXER ? FR_ROLE_ATTENTION_NORM : FR_ROLE_FFN_NORM;
    layer->ffn_norm = bind_norm(binder, norm, index);
    if (shape->routed && binder->shape->mixture.latent) {
        bind_latent_experts(binder, index, layer);
        return;
    }
    if (shape->ffn_width) bind_dense(binder, index, &layer->dense);
    if (shape->routed) layer->mixture = fr_bind_mixture(binder, index, &binder->shape->mixture);
    if (shape->routed && shape->ffn_width) {
        layer->dense_post_norm = bind_norm(binder, FR_ROLE_DENSE_POST_NORM, index);
        layer->mixture_norm = bind_norm(binder, FR_ROLE_MIXTURE_NORM, index);
        layer->mixture_post_norm = bind_norm(binder, FR_ROLE_MIXTURE_POST_NORM, index);
    }
}

static void bind_post_norms(fr_binder *binder, size_t index, fr_layer *layer)
{
    fr_config *s = binder->config;
    layer->attention_post_norm = bind_norm(binder, FR_ROLE_ATTENTION_POST_NORM, index);
    layer->ffn_post_norm = bind_norm(binder, FR_ROLE_FFN_POST_NORM, index);
    /* The two roles have a spelling in common. */
    if (fr_find_tensor(s, fr_place_at(FR_ROLE_FFN_NORM, index)) ==
        fr_find_tensor(s, fr_place_at(FR_ROLE_ATTENTION_POST_NORM, index))) {
        fr_config_fail(s, FR_ERR_MALFORMED,
                       "layer %zu lacks the norm before its feed-forward block", index);
    }
}

static void bind_layer(fr_binder *binder, size_t index, size_t *recurrent, fr_layer *layer)
{
    const fr_shape *s = binder->shape;
    const fr_layer_shape *own = &s->layer[index];
    if (!s->unnormed_input && own->kind != FR_NO_MIXER)
        layer->attention_norm = bind_norm(binder, FR_ROLE_ATTENTION_NORM, index);
    if (fr_layer_recurs(own)) layer->recurrent = fr_bind_recurrent(binder, index, (*recurrent)++);
    if (fr_layer_attends(own)) layer->attention = fr_bind_attention(binder, index);
    if (!own->only_mixes) bind_feed_forward(binder, index, layer);
    if (s->post_norms) bind_post_norms(binder, index, layer);
    if (s->layer_input_width) bind_layer_input(binder, index, &layer->input);
    const fr_place scale = fr_place_at(FR_ROLE_LAYER_SCALE, index);
    layer->scale = s->layer_scales && fr_find_tensor(binder->config, scale)
                       ? fr_bind_number(binder, scale)
                       : 1;
}

static void bind_layer_embedding(fr_network *network, fr_binder *binder)
{
    const fr_shape *s = binder->shape;
    const size_t all = s->layers * s->layer_input_width;
    const fr_type_info *type = NULL;
    const fr_tensor *table =
        fr_bind_tensor(binder, fr_place_at(FR_ROLE_LAYER_EMBEDDING, 0), all, s->vocabulary, &type);
    if (table) table = fr_tensor_rows(binder, table, 0, s->vocabulary);
    if (!table) return;
    network->layer_embedding =
        fr_bind_made(binder, fr_weights_add_table(binder->weights, table, type));
    network->layer_projection =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_LAYER_PROJECTION, 0), s->width, all);
    network->layer_projection_norm =
        fr_bind_norm(binder, fr_place_at(FR_ROLE_LAYER_PROJECTION_NORM, 0), s->layer_input_width);
}

static fr_kv_layer kv_layer_of(const fr_shape *s, const fr_layer_shape *layer)
{
    if (layer->kind == FR_LATENT_ATTENTION)
        return (fr_kv_layer){1, s->latent.rank + s->rope.dims, s->latent.rank, false, true};
    return (fr_kv_layer){layer->kv_heads, layer->head_size, layer->value_size, layer->windowed,
                         false};
}

static void list_kv_layers(fr_network *network, fr_binder *binder, fr_kv_shape *kv)
{
    const fr_shape *s = binder->shape;
    fr_kv_layer *list = fr_arena_alloc(binder->arena, s->layers, sizeof *list);
    if (!fr_bind_made(binder, list)) return;
    *kv = (fr_kv_shape){.type = kv->type,
                        .layer = list,
                        .window = s->window,
                        .lookahead = s->lookahead,
                        .chunked = s->chunked};
    for (size_t i = 0; i < s->layers; i++) {
        const fr_layer_shape *layer = &s->layer[i];
        if (!fr_layer_attends(layer) || layer->kv_source == FR_TARGETS_KV) continue;
        assert(layer->kv_source <= i);
        if (layer->kv_source != i) {
            network->layers[i].kv_layer = network->layers[layer->kv_source].kv_layer;
            continue;
        }
        const fr_kv_layer own = kv_layer_of(s, layer);
        const size_t odd = own.key_size % FR_KV_GROUP ? own.key_size : own.value_size;
        if (kv->type == FR_KV_Q8_0 && odd % FR_KV_GROUP != 0) {
            fr_config_fail(binder->config, FR_ERR_ARGUMENT,
                           "a q8_0 KV cache needs a head size that is a multiple of 32, not %zu",
                           odd);
        }
        network->layers[i].kv_layer = kv->layers;
        list[kv->layers++] = own;
    }
}

void fr_network_bind_layers(fr_network *network, fr_binder *binder, fr_kv_shape *kv)
{
    const fr_shape *s = binder->shape;
    network->layers = fr_arena_alloc(binder->arena, s->layers, sizeof *network->layers);
    if (!fr_bind_made(binder, network->layers)) return;
    list_kv_layers(network, binder, kv);
    size_t recurrent = 0;
    for (size_t i = 0; i < s->layers; i++) bind_layer(binder, i, &recurrent, &network->layers[i]);
}

void fr_network_bind(fr_network *network, fr_binder *binder, fr_kv_shape *kv)
{
    const fr_shape *s = binder->shape;
    const bool embeds = binder->config->embeds;
    network->embedding =
        embeds ? fr_bind_lookup(binder, FR_ROLE_EMBEDDING, s->vocabulary)
               : fr_bind_matrix(binder, fr_place_at(FR_ROLE_EMBEDDING, 0), s->width, s->vocabulary);
    if (s->layer_input_width) bind_layer_embedding(network, binder);
    fr_network_bind_layers(network, binder, kv);
    network->output_norm = bind_norm(binder, FR_ROLE_OUTPUT_NORM, 0);
    if (embeds) return;
    network->output.matrix =
        fr_output_is_tied(binder->config)
            ? network->embedding
            : fr_bind_matrix(binder, fr_place_at(FR_ROLE_OUTPUT, 0), s->width, s->vocabulary);
}
