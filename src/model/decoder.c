/* The forward pass. Between layers, the hidden state is the residual stream: [row][width]. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "model/network.h"

static void norm(const fr_pass *pass, const fr_rows *in, const fr_vector *weight, fr_rows *out)
{
    fr_rms_norm(pass->backend, in, weight, pass->shape->norm_epsilon, out);
}

static void add_normed(const fr_pass *pass, const fr_rows *in, const fr_vector *weight,
                       fr_rows *total)
{
    norm(pass, in, weight, pass->normed);
    fr_add_and_scale(pass->backend, total, pass->normed, 1);
}

/* Ends a block: its last linear layer, its norm if it has one, and the residual sum. */
static void add_to_residual(const fr_pass *pass, const fr_rows *in, const fr_linear *output,
                            const fr_vector *post_norm)
{
    if (post_norm) {
        fr_run_linear(pass, in, &(fr_linear_use){output, pass->branch}, 1);
        add_normed(pass, pass->branch, post_norm, pass->residual);
    } else {
        fr_run_scaled(pass, in, (fr_linear_use){output, pass->residual},
                      pass->shape->residual_scale, true);
    }
}

/* Per-layer embeddings: each layer's input mixes its own embedding of the token with a projection
 * of the common one. */
static void embed_for_layers(const fr_network *network, const fr_pass *pass)
{
    const fr_shape *s = pass->shape;
    fr_run_scaled(pass, pass->residual,
                  (fr_linear_use){&network->layer_projection, pass->intermediate},
                  1 / sqrtf((float)s->width), false);
    norm(pass, pass->intermediate, network->layer_projection_norm, pass->layer_inputs);
    fr_embed(pass->backend, pass->batch, network->layer_embedding, pass->intermediate);
    fr_add_and_scale(pass->backend, pass->intermediate, NULL, sqrtf((float)s->layer_input_width));
    fr_add_and_scale(pass->backend, pass->layer_inputs, pass->intermediate, sqrtf(0.5F));
}

static fr_attention_site site_of(const fr_network *network, const fr_pass *pass, size_t index)
{
    const fr_layer_shape *shape = &pass->shape->layer[index];
    const bool table = shape->windowed && pass->shape->rope.own_in_windows;
    return (fr_attention_site){shape, network->layers[index].kv_layer,
                               shape->no_rope ? NULL : &network->rope[table].rope,
                               pass->angles[table]};
}

static void capture_rows(const fr_pass *pass, const fr_capture *capture, size_t layer,
                         const fr_rows *rows)
{
    for (size_t i = 0; i < capture->count; i++) {
        if (capture->layer[i] == layer)
            fr_place_rows(pass->backend, rows, pass->captured, i * pass->shape->width);
    }
}

fr_rows *fr_layer_attend(const fr_network *network, const fr_pass *pass, size_t index)
{
    const fr_layer *layer = &network->layers[index];
    const fr_attention_site site = site_of(network, pass, index);
    if (fr_layer_recurs(site.shape)) return fr_run_recurrent(pass, &layer->recurrent);
    return fr_layer_attends(site.shape) ? fr_run_attention(pass, &layer->attention, &site) : NULL;
}

void fr_layer_store(const fr_network *network, const fr_pass *pass, size_t index)
{
    const fr_attention_site site = site_of(network, pass, index);
    assert(fr_layer_attends(site.shape));
    fr_store_attention(pass, &network->layers[index].attention, &site);
}

/* The dense block and the experts each read the residual, and their normed results are summed. */
static void run_side_by_side(const fr_pass *pass, const fr_layer *layer)
{
    fr_run_linear(pass, pass->intermediate, &(fr_linear_use){&layer->dense.down, pass->branch}, 1);
    norm(pass, pass->branch, layer->dense_post_norm, pass->beside);
    norm(pass, pass->residual, layer->mixture_norm, pass->normed);
    fr_run_mixture(pass->mixtures, layer->mixture,
                   &(fr_mixing){pass->normed, pass->residual, .out = pass->branch});
    add_normed(pass, pass->branch, layer->mixture_post_norm, pass->beside);
    add_normed(pass, pass->beside, layer->ffn_post_norm, pass->residual);
}

static void run_latent_experts(const fr_pass *pass, const fr_layer *layer)
{
    fr_run_linear(pass, pass->normed, &(fr_linear_use){&layer->to_latent, pass->branch}, 1);
    fr_run_mixture(pass->mixtures, layer->mixture,
                   &(fr_mixing){pass->branch, pass->normed, .out = pass->beside});
    add_to_residual(pass, pass->beside, &layer->from_latent, NULL);
}

static void run_ungated(const fr_pass *pass, const fr_dense_block *dense)
{
    fr_run_linear(pass, pass->normed, &(fr_linear_use){&dense->up, pass->intermediate}, 1);
    fr_square_relu(pass->backend, pass->intermediate);
    add_to_residual(pass, pass->intermediate, &dense->down, NULL);
}

static void run_feed_forward(const fr_pass *pass, const fr_layer *layer)
{
    const fr_dense_block *dense = &layer->dense;
    norm(pass, pass->residual, layer->ffn_norm, pass->normed);
    if (!dense->up.matrix) {
        const fr_mixing rows = {pass->normed, pass->residual, pass->residual, true,
                                pass->shape->residual_scale};
        fr_run_mixture(pass->mixtures, layer->mixture, &rows);
        return;
    }
    if (!dense->gate.matrix) {
        if (layer->mixture) run_latent_experts(pass, layer);
        run_ungated(pass, dense);
        return;
    }
    fr_project_gated(pass->backend, pass->normed, dense->gate.matrix, dense->up.matrix,
                     pass->shape->activation, pass->intermediate);
    if (layer->mixture) {
        run_side_by_side(pass, layer);
    } else {
        add_to_residual(pass, pass->intermediate, &dense->down, layer->ffn_post_norm);
    }
}

static void run_layer_input(const fr_pass *pass, const fr_layer_input_block *block, size_t index)
{
    fr_run_linear(pass, pass->residual, &(fr_linear_use){&block->gate, pass->intermediate}, 1);
    fr_activate(pass->backend, pass->shape->activation, pass->intermediate, pass->layer_inputs,
                index * pass->shape->layer_input_width);
    add_to_residual(pass, pass->intermediate, &block->output, block->post_norm);
}

void fr_layer_finish(const fr_network *network, const fr_pass *pass, size_t index,
                     const fr_rows *attended)
{
    const fr_layer *layer = &network->layers[index];
    const fr_layer_shape *shape = &pass->shape->layer[index];
    const fr_linear *output =
        fr_layer_recurs(shape) ? &layer->recurrent.output : &layer->attention.output;
    if (attended) add_to_residual(pass, attended, output, layer->attention_post_norm);
    if (!shape->only_mixes) run_feed_forward(pass, layer);
    if (pass->shape->layer_input_width) run_layer_input(pass, &layer->input, index);
    fr_add_and_scale(pass->backend, pass->residual, NULL, layer->scale);
}

static void embed(const fr_network *network, const fr_pass *pass)
{
    const fr_batch *batch = pass->batch;
    fr_embed(pass->backend, batch, network->embedding, pass->residual);
    fr_add_and_scale(pass->backend, pass->residual, NULL, pass->shape->embedding_scale);
    bool given = false;
    for (size_t row = 0; row < batch->rows; row++) given |= batch->embeddings[row] != NULL;
    if (given)
        fr_rows_write(pass->backend, pass->residual, batch->embeddings, batch->rows,
                      pass->shape->width);
    if (pass->shape->layer_input_width) embed_for_layers(network, pass);
}

/* DeepStack: an image's rows take in more of its features after each of the first layers. With
 * `only_outputs`, the residual stream has already dropped the other rows. */
static void add_deepstack(const fr_pass *pass, size_t layer, bool only_outputs)
{
    const fr_batch *batch = pass->batch;
    const size_t width = pass->shape->width;
    bool given = false;
    for (size_t row = 0; row < batch->rows; row++) given |= batch->deepstack[row] > layer;
    if (!given) return;
    float *added = fr_rows_fill(pass->backend, pass->normed, batch->rows, width);
    for (size_t row = 0; row < batch->rows; row++, added += width) {
        if (batch->deepstack[row] > layer) {
            memcpy(added, batch->embeddings[row] + (1 + layer) * width, width * sizeof *added);
        } else { /* -0 is the one number whose sum leaves every bit of the other rows */
            for (size_t i = 0; i < width; i++) added[i] = -0.0F;
        }
    }
    if (only_outputs) fr_keep_outputs(pass->backend, batch, pass->normed);
    fr_add_and_scale(pass->backend, pass->residual, pass->normed, 1);
}

void fr_compute_logits(const fr_pass *pass, const fr_rows *normed)
{
    const fr_shape *s = pass->shape;
    fr_run_scaled(pass, normed, (fr_linear_use){&pass->output, pass->logits}, s->logit_scale,
                  false);
    if (s->logit_cap != 0) fr_soft_cap(pass->backend, pass->logits, s->logit_cap);
}

void fr_network_run(const fr_network *network, const fr_pass *pass, const fr_capture *capture)
{
    const fr_shape *s = pass->shape;
    bool captures_end = false;
    for (size_t i = 0; i < capture->count; i++) {
        assert(capture->layer[i] <= s->layers + 1);
        captures_end |= capture->layer[i] >= s->layers;
    }
    if (capture->count) /* writing no rows sets their width */
        fr_rows_write(pass->backend, pass->captured, NULL, 0, capture->count * s->width);

    embed(network, pass);
    for (size_t i = 0; i <= s->rope.own_in_windows; i++)
        fr_rope_angles(pass->backend, pass->batch, &network->rope[i].rope, pass->angles[i]);

    for (size_t i = 0; i < s->layers; i++) {
        capture_rows(pass, capture, i, pass->residual);
        if (s->layer[i].kind != FR_NO_MIXER)
            norm(pass, pass->residual, network->layers[i].attention_norm, pass->normed);
        fr_rows *attended = fr_layer_attend(network, pass, i); /* [row][head][value size] */
        const bool only_outputs = i + 1 == s->layers && !captures_end;
        if (only_outputs) { /* from here on, [output] in place of [row] */
            if (attended) fr_keep_outputs(pass->backend, pass->batch, attended);
            fr_keep_outputs(pass->backend, pass->batch, pass->residual);
            if (pass->layer_inputs) fr_keep_outputs(pass->backend, pass->batch, pass->layer_inputs);
        }
        fr_layer_finish(network, pass, i, attended);
        add_deepstack(pass, i, only_outputs);
    }

    capture_rows(pass, capture, s->layers, pass->residual);
    norm(pass, pass->residual, network->output_norm, pass->normed);
    capture_rows(pass, capture, s->layers + 1, pass->normed);
    if (!pass->output.matrix) return;
    if (captures_end) fr_keep_outputs(pass->backend, pass->batch, pass->normed);
    fr_compute_logits(pass, pass->normed); /* [output][vocabulary] */
}
