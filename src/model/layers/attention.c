#include "model/layers/attention.h"

#include <math.h>

/* The operation, with all that both kinds have in common. */
static fr_attention attention_at(const fr_shape *s, const fr_attention_site *site)
{
    return (fr_attention){
        .layer = site->kv_layer,
        .epsilon = s->norm_epsilon,
        .rope = site->rope,
        .angles = site->angles,
        .scale = s->score_scale != 0 ? s->score_scale : 1 / sqrtf((float)site->shape->head_size),
        .growth = s->grows_without_rope && site->rope ? 0 : s->score_growth,
        .growth_period = s->score_period,
        .growth_offset = s->grows_without_rope,
        .cap = s->score_cap,
    };
}

/* ---- Multi-head latent attention (MLA; DeepSeek-V2, arXiv:2405.04434), always absorbed ----
 *
 * A head's key and value are linear in one latent that all heads share. So the query is carried
 * into the latent's space, attends there, and only the result is expanded. Expanding the keys would
 * be less work for a long prompt, but it rounds differently. */

/* As in DeepSeek's code and transformers, these two norms ignore the model's own epsilon. */
static const float LATENT_EPSILON = 1e-6F;

/* Each head's rows of a tensor, as a matrix. */
typedef struct head_rows {
    const fr_tensor *tensor;
    const fr_type_info *type;
    size_t first;
    size_t count;
    size_t stride;
    bool transposed;
} head_rows;

static const fr_matrix **add_heads(fr_binder *binder, size_t layer, head_rows rows)
{
    const fr_priority priority = fr_bind_priority(binder, fr_place_at(FR_ROLE_LATENT, layer));
    const fr_matrix **heads = fr_arena_alloc(binder->arena, binder->shape->heads, sizeof *heads);
    if (!rows.tensor || !fr_bind_made(binder, heads)) return NULL;
    for (size_t h = 0; h < binder->shape->heads; h++) {
        const fr_tensor *view =
            fr_tensor_rows(binder, rows.tensor, rows.first + h * rows.stride, rows.count);
        if (!view) return NULL;
        heads[h] = fr_bind_made(
            binder, rows.transposed
                        ? fr_weights_add_transposed(binder->weights, view, rows.type, priority)
                        : fr_weights_add_matrix(binder->weights, view, rows.type, priority));
    }
    return heads;
}

/* Transposing cuts across a quantised type's blocks. */
static const fr_type_info *transposed_type(const fr_binder *binder, const head_rows *keys,
                                           size_t layer)
{
    if (binder->recipe) {
        return fr_recipe_type(binder->recipe, fr_place_at(FR_ROLE_LATENT_KEYS, layer),
                              binder->shape->layers, keys->count);
    }
    if (keys->tensor->grid) return fr_type_by_number(FR_TYPE_F32);
    return keys->type->block_size > 1 ? fr_type_by_number(FR_TYPE_F16) : keys->type;
}

static void bind_expansion(fr_binder *binder, size_t layer, fr_attention_block *block)
{
    const fr_shape *s = binder->shape;
    const size_t rank = s->latent.rank;
    const size_t key_size = s->layer[layer].head_size - s->rope.dims;
    const size_t value_size = s->layer[layer].value_size;
    head_rows keys = {.count = rank, .stride = rank};
    head_rows values = {.count = value_size, .stride = value_size};
    if (fr_find_tensor(binder->config, fr_place_at(FR_ROLE_LATENT_KEYS, layer))) {
        keys.tensor = fr_bind_tensor(binder, fr_place_at(FR_ROLE_LATENT_KEYS, layer), key_size,
                                     s->heads * rank, &keys.type);
        values.tensor = fr_bind_tensor(binder, fr_place_at(FR_ROLE_LATENT_VALUES, layer), rank,
                                       s->heads * value_size, &values.type);
        fr_bind_spare(binder, fr_place_at(FR_ROLE_LATENT_UP, layer));
    } else {
        values.first = key_size;
        values.stride = key_size + value_size;
        values.tensor = fr_bind_tensor(binder, fr_place_at(FR_ROLE_LATENT_UP, layer), rank,
                                       s->heads * values.stride, &values.type);
        if (!values.tensor) return;
        keys = (head_rows){values.tensor, values.type, 0, key_size, values.stride, true};
        keys.type = transposed_type(binder, &keys, layer);
    }
    block->into_latent = add_heads(binder, layer, keys);
    block->from_latent = add_heads(binder, layer, values);
}

static fr_attention_block bind_latent(fr_binder *binder, size_t layer)
{
    const fr_shape *s = binder->shape;
    const fr_layer_shape *own = &s->layer[layer];
    const size_t query_rank = s->latent.query_rank;
    fr_attention_block block = {0};
    if (query_rank) {
        block.query_down =
            fr_bind_linear(binder, fr_place_at(FR_ROLE_QUERY_DOWN, layer), s->width, query_rank);
        block.query_down_norm =
            fr_bind_norm(binder, fr_place_at(FR_ROLE_QUERY_DOWN_NORM, layer), query_rank);
    }
    block.key = fr_bind_linear(binder, fr_place_at(FR_ROLE_LATENT, layer), s->width,
                               s->latent.rank + s->rope.dims);
    block.key_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_LATENT_NORM, layer), s->latent.rank);
    block.query.matrix =
        fr_bind_matrix(binder, fr_place_at(query_rank ? FR_ROLE_QUERY_UP : FR_ROLE_QUERY, layer),
                       query_rank ? query_rank : s->width, s->heads * own->head_size);
    bind_expansion(binder, layer, &block);
    block.output = fr_bind_linear(binder, fr_place_at(FR_ROLE_ATTENTION_OUTPUT, layer),
                                  s->heads * own->value_size, s->width);
    return block;
}

static fr_attention with_latent(const fr_pass *pass, const fr_attention_block *block,
                                const fr_attention_site *site)
{
    fr_attention a = attention_at(pass->shape, site);
    a.epsilon = LATENT_EPSILON;
    a.keys = (fr_heads){pass->keys, .normed = true, .norm_weight = block->key_norm};
    return a;
}

static fr_rows *run_latent(const fr_pass *pass, const fr_attention_block *block,
                           const fr_attention_site *site)
{
    const fr_shape *s = pass->shape;
    const fr_linear_use query = {&block->query, pass->queries};
    const fr_linear_use down = {&block->query_down, pass->intermediate};
    const fr_linear_use uses[] = {s->latent.query_rank ? down : query, {&block->key, pass->keys}};
    fr_run_linear(pass, pass->normed, uses, 2);
    if (s->latent.query_rank) {
        fr_rms_norm(pass->backend, pass->intermediate, block->query_down_norm, LATENT_EPSILON,
                    pass->values);
        fr_run_linear(pass, pass->values, &query, 1);
    }
    fr_project_heads(pass->backend, pass->queries, block->into_latent, s->heads, pass->absorbed,
                     s->latent.rank);

    const size_t size = site->shape->head_size;
    fr_attention a = with_latent(pass, block, site);
    a.queries = (fr_heads){pass->absorbed, .stride = s->latent.rank};
    a.query_tails = (fr_heads){pass->queries, size - s->rope.dims, .stride = size};
    fr_attend(pass->backend, pass->batch, &a, pass->attended);

    fr_project_heads(pass->backend, pass->attended, block->from_latent, s->heads, pass->queries,
                     site->shape->value_size);
    return pass->queries;
}

/* ---- Grouped-query attention (GQA) ---- */

static size_t query_stride(const fr_shape *s, const fr_layer_shape *layer)
{
    return layer->head_size * (s->gated_attention ? 2 : 1);
}

static void bind_projections(fr_binder *binder, size_t index, fr_attention_block *block)
{
    const fr_shape *s = binder->shape;
    const fr_layer_shape *layer = &s->layer[index];
    const size_t outputs[] = {s->heads * query_stride(s, layer), layer->kv_heads * layer->head_size,
                              layer->kv_heads * layer->value_size};
    const size_t inputs = s->width * (s->doubled_input ? 2 : 1);
    fr_linear *const linears[] = {&block->query, &block->key, &block->value};
    const size_t count = layer->kv_source != index ? 1 : layer->keys_as_values ? 2 : 3;
    if (count == 3 && fr_find_tensor(binder->config, fr_place_at(FR_ROLE_QKV, index))) {
        fr_bind_fused(binder, fr_place_at(FR_ROLE_QKV, index), inputs, outputs, linears, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        *linears[i] = fr_bind_linear(binder, fr_place_at((fr_role)(FR_ROLE_QUERY + i), index),
                                     inputs, outputs[i]);
    }
}

fr_attention_block fr_bind_attention(fr_binder *binder, size_t layer)
{
    const fr_shape *s = binder->shape;
    const fr_layer_shape *own = &s->layer[layer];
    if (own->kind == FR_LATENT_ATTENTION) return bind_latent(binder, layer);
    fr_attention_block block = {0};
    bind_projections(binder, layer, &block);
    if (s->qk_norms)
        block.query_norm =
            fr_bind_norm(binder, fr_place_at(FR_ROLE_QUERY_NORM, layer), own->head_size);
    if (own->kv_source != layer) { /* checkpoints may still hold these */
        fr_bind_spare(binder, fr_place_at(FR_ROLE_KEY, layer));
        fr_bind_spare(binder, fr_place_at(FR_ROLE_VALUE, layer));
        fr_bind_spare(binder, fr_place_at(FR_ROLE_KEY_NORM, layer));
    } else if (s->qk_norms) {
        block.key_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_KEY_NORM, layer), own->head_size);
    }
    if (s->wide_qk_norms) {
        block.query_norm =
            fr_bind_norm(binder, fr_place_at(FR_ROLE_QUERY_NORM, layer), s->heads * own->head_size);
        block.key_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_KEY_NORM, layer),
                                      own->kv_heads * own->head_size);
    }
    if (s->sinks) block.sinks = fr_bind_vector(binder, fr_place_at(FR_ROLE_SINKS, layer), s->heads);
    block.output = fr_bind_linear(binder, fr_place_at(FR_ROLE_ATTENTION_OUTPUT, layer),
                                  s->heads * own->value_size, s->width);
    return block;
}

/* A rotation keeps a head's length, so a norm without weights may as well come before RoPE. */
static bool norms_heads(const fr_shape *s, const fr_attention_site *site)
{
    return s->qk_norms || (s->bare_qk_norms && site->rope);
}

static fr_attention with_entries(const fr_pass *pass, const fr_attention_block *block,
                                 const fr_attention_site *site)
{
    const fr_shape *s = pass->shape;
    const fr_layer_shape *layer = site->shape;
    fr_attention a = attention_at(s, site);
    if (s->bare_qk_norms && site->rope) { /* coming after RoPE, they undo its magnitude */
        const float square = site->rope->magnitude * site->rope->magnitude;
        a.scale /= square;
        a.epsilon /= square;
    }
    if (!block->key.matrix) return a;
    a.keys = (fr_heads){pass->keys, 0, layer->head_size, norms_heads(s, site),
                        s->qk_norms ? block->key_norm : NULL};
    a.values = (fr_heads){layer->keys_as_values ? pass->keys : pass->values,
                          .stride = layer->value_size, .normed = s->value_norm};
    return a;
}

/* Leaves whichever of keys and values the block has, and its queries if they are wanted. */
static void project(const fr_pass *pass, const fr_attention_block *block, bool queries)
{
    const bool wide = pass->shape->wide_qk_norms;
    const fr_linear_use uses[] = {{&block->query, wide ? pass->absorbed : pass->queries},
                                  {&block->key, wide ? pass->intermediate : pass->keys},
                                  {&block->value, pass->values}};
    const size_t end = block->value.matrix ? 3 : block->key.matrix ? 2 : 1;
    fr_run_linear(pass, pass->normed, uses + !queries, end - !queries);
    if (!wide) return;
    const float epsilon = pass->shape->norm_epsilon;
    if (queries) fr_rms_norm(pass->backend, uses[0].out, block->query_norm, epsilon, pass->queries);
    fr_rms_norm(pass->backend, uses[1].out, block->key_norm, epsilon, pass->keys);
}

void fr_store_attention(const fr_pass *pass, const fr_attention_block *block,
                        const fr_attention_site *site)
{
    project(pass, block, false);
    const bool latent = site->shape->kind == FR_LATENT_ATTENTION;
    const fr_attention a = (latent ? with_latent : with_entries)(pass, block, site);
    fr_attend(pass->backend, pass->batch, &a, NULL);
}

fr_rows *fr_run_attention(const fr_pass *pass, const fr_attention_block *block,
                          const fr_attention_site *site)
{
    const fr_shape *s = pass->shape;
    const fr_layer_shape *layer = site->shape;
    if (layer->kind == FR_LATENT_ATTENTION) return run_latent(pass, block, site);
    project(pass, block, true);

    const size_t stride = query_stride(s, layer);
    fr_attention a = with_entries(pass, block, site);
    a.queries = (fr_heads){pass->queries, 0, stride, norms_heads(s, site),
                           s->qk_norms ? block->query_norm : NULL};
    if (s->gated_attention) a.gates = (fr_heads){pass->queries, layer->head_size, .stride = stride};
    a.sinks = block->sinks;
    fr_attend(pass->backend, pass->batch, &a, pass->attended);
    return pass->attended;
}
