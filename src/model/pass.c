#include "model/pass.h"

#include <assert.h>

#include "base/alloc.h"

typedef struct widths {
    size_t angles, queries, keys, values, absorbed, attended, intermediate, beside;
} widths;

static void widen(size_t *width, size_t needed)
{
    *width = FR_MAX(*width, needed);
}

static widths widths_of(const fr_shape *s)
{
    widths w = {.intermediate = s->layers * s->layer_input_width};
    for (const fr_layer_shape *layer = s->layer; layer < s->layer + s->layers; layer++) {
        widen(&w.intermediate, layer->ffn_width);
        widen(&w.angles, layer->head_size);
        if (layer->routed && layer->ffn_width) w.beside = s->width;
        if (layer->kind == FR_ATTENTION) {
            widen(&w.queries, s->heads * layer->head_size * (s->gated_attention ? 2 : 1));
            widen(&w.keys, layer->kv_heads * layer->head_size);
            widen(&w.values, layer->kv_heads * layer->value_size);
            widen(&w.attended, s->heads * layer->value_size);
            if (s->wide_qk_norms) widen(&w.absorbed, w.queries), widen(&w.intermediate, w.keys);
        } else if (layer->kind == FR_LATENT_ATTENTION) {
            widen(&w.queries, s->heads * FR_MAX(layer->head_size, layer->value_size));
            widen(&w.keys, s->latent.rank + s->rope.dims);
            widen(&w.intermediate, s->latent.query_rank);
            widen(&w.values, s->latent.query_rank);
            widen(&w.absorbed, s->heads * s->latent.rank);
            widen(&w.attended, s->heads * s->latent.rank);
        }
    }
    return w;
}

/* Counts the floats, and makes the rows too if the pass has a back end. */
static uint64_t lay_out(fr_pass *p, size_t rows, size_t outputs, bool *made)
{
    const fr_shape *s = p->shape;
    const widths w = widths_of(s);
    const struct {
        fr_rows **rows;
        size_t width;
    } all[] = {
        {&p->residual, s->width},
        {&p->normed, s->width},
        {&p->branch, s->post_norms ? s->width : s->mixture.latent},
        {&p->beside, w.beside},
        {&p->angles[0], w.angles},
        {&p->angles[1], s->rope.own_in_windows ? w.angles : 0},
        {&p->queries, w.queries},
        {&p->keys, w.keys},
        {&p->values, w.values},
        {&p->absorbed, w.absorbed},
        {&p->attended, w.attended},
        {&p->intermediate, w.intermediate},
        {&p->layer_inputs, s->layers * s->layer_input_width},
        {&p->captured, p->max_captured * s->width},
        {&p->logits, s->vocabulary},
    };
    uint64_t floats = 0;
    for (size_t i = 0; i < FR_COUNT_OF(all); i++) {
        const size_t count = all[i].rows == &p->logits ? outputs : rows;
        floats += (uint64_t)count * all[i].width;
        if (!p->backend || !all[i].width) continue;
        *all[i].rows = fr_rows_create(p->backend, count, all[i].width);
        *made = *made && *all[i].rows;
    }
    return floats;
}

bool fr_pass_allocate(fr_pass *pass, size_t rows, size_t outputs)
{
    bool made = true;
    lay_out(pass, rows, outputs, &made);
    return made;
}

uint64_t fr_pass_bytes(const fr_shape *shape, size_t captured, size_t rows, size_t outputs)
{
    bool made = true;
    return lay_out(&(fr_pass){.shape = shape, .max_captured = captured}, rows, outputs, &made) *
           sizeof(float);
}

static fr_projection projection_of(fr_linear_use use)
{
    return (fr_projection){.matrix = use.linear->matrix, .out = use.out, .bias = use.linear->bias};
}

void fr_run_linear(const fr_pass *pass, const fr_rows *in, const fr_linear_use *uses, size_t count)
{
    assert(count <= FR_MAX_PROJECTIONS);
    fr_projection projections[FR_MAX_PROJECTIONS] = {0};
    for (size_t i = 0; i < count; i++) projections[i] = projection_of(uses[i]);
    fr_project(pass->backend, in, projections, count);
}

void fr_run_scaled(const fr_pass *pass, const fr_rows *in, fr_linear_use use, float scale, bool add)
{
    fr_projection projection = projection_of(use);
    projection.scale = scale;
    projection.add = add;
    fr_project(pass->backend, in, &projection, 1);
}
