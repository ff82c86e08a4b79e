#include "model/blocks.h"

#include <math.h>

static fr_place at(fr_role role, size_t layer)
{
    return (fr_place){.role = role, .layer = layer};
}

fr_attention_block fr_bind_attention(fr_binder *binder, size_t layer)
{
    const fr_shape *s = binder->shape;
    const size_t all_heads = s->heads * s->head_size;
    const size_t kv_heads = s->kv_heads * s->head_size;
    fr_attention_block block = {.layer = layer};
    block.norm = fr_bind_vector(binder, at(FR_ROLE_ATTENTION_NORM, layer), s->width);
    block.query = fr_bind_linear(binder, at(FR_ROLE_QUERY, layer), s->width, all_heads);
    block.key = fr_bind_linear(binder, at(FR_ROLE_KEY, layer), s->width, kv_heads);
    block.value = fr_bind_linear(binder, at(FR_ROLE_VALUE, layer), s->width, kv_heads);
    block.output = fr_bind_linear(binder, at(FR_ROLE_ATTENTION_OUTPUT, layer), all_heads, s->width);
    return block;
}

fr_ffn_block fr_bind_ffn(fr_binder *binder, size_t layer)
{
    const fr_shape *s = binder->shape;
    fr_ffn_block block;
    block.norm = fr_bind_vector(binder, at(FR_ROLE_FFN_NORM, layer), s->width);
    block.gate = fr_bind_matrix(binder, at(FR_ROLE_GATE, layer), s->width, s->ffn_width);
    block.up = fr_bind_matrix(binder, at(FR_ROLE_UP, layer), s->width, s->ffn_width);
    block.down = fr_bind_linear(binder, at(FR_ROLE_DOWN, layer), s->ffn_width, s->width);
    return block;
}

fr_head_block fr_bind_head(fr_binder *binder, const fr_matrix *embedding)
{
    const fr_shape *s = binder->shape;
    fr_head_block block = {fr_bind_vector(binder, at(FR_ROLE_OUTPUT_NORM, 0), s->width), embedding};
    if (!fr_output_is_tied(binder->settings)) {
        block.output = fr_bind_matrix(binder, at(FR_ROLE_OUTPUT, 0), s->width, s->vocabulary);
    }
    return block;
}

static void add_to_residual(const fr_pass *pass, const fr_rows *in, fr_linear linear)
{
    fr_project(pass->backend, in,
               &(fr_projection){linear.matrix, pass->residual, linear.bias, true, 1}, 1);
}

void fr_run_attention(const fr_pass *pass, const fr_attention_block *block)
{
    const fr_projection qkv[] = {
        {block->query.matrix, pass->queries, block->query.bias, false, 1},
        {block->key.matrix, pass->keys, block->key.bias, false, 1},
        {block->value.matrix, pass->values, block->value.bias, false, 1},
    };
    const fr_attention attention = {
        .layer = block->layer,
        .queries = pass->queries,
        .keys = pass->keys,
        .values = pass->values,
        .rope = pass->rope,
        .angles = pass->angles,
        .scale = 1 / sqrtf((float)pass->shape->head_size),
    };
    fr_rms_norm(pass->backend, pass->residual, block->norm, pass->shape->norm_epsilon,
                pass->normed);
    fr_project(pass->backend, pass->normed, qkv, 3);
    fr_attend(pass->backend, pass->batch, &attention, pass->attended);
    if (block->layer + 1 == pass->shape->layers) {
        fr_keep_outputs(pass->backend, pass->batch, pass->residual);
        fr_keep_outputs(pass->backend, pass->batch, pass->attended);
    }
    add_to_residual(pass, pass->attended, block->output);
}

void fr_run_ffn(const fr_pass *pass, const fr_ffn_block *block)
{
    fr_rms_norm(pass->backend, pass->residual, block->norm, pass->shape->norm_epsilon,
                pass->normed);
    fr_project_gated(pass->backend, pass->normed, block->gate, block->up, FR_SILU, pass->hidden);
    add_to_residual(pass, pass->hidden, block->down);
}

void fr_run_head(const fr_pass *pass, const fr_head_block *block)
{
    fr_rms_norm(pass->backend, pass->residual, block->norm, pass->shape->norm_epsilon,
                pass->normed);
    fr_project(pass->backend, pass->normed,
               &(fr_projection){.matrix = block->output, .out = pass->logits}, 1);
}
