#include "model/heads/block.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

typedef enum placement { BEFORE, AFTER, PLACEMENTS } placement;

static size_t terms_of(const fr_block *block)
{
    return PLACEMENTS * block->taps * block->groups;
}

bool fr_block_runner_init(fr_block_runner *b, const fr_draft_head *head, fr_runner *runner,
                          size_t tokens)
{
    const fr_block *block = head->block;
    fr_backend *backend = runner->pass.backend;
    const size_t rows = runner->batch.max_rows;
    const size_t width = head->shape.width;
    *b = (fr_block_runner){.head = head, .runner = runner};
    if (block->taps) {
        b->branch = fr_rows_create(backend, rows, width);
        b->terms = fr_rows_create(backend, rows, terms_of(block));
        b->convolved = fr_alloc(rows * width, sizeof *b->convolved);
        if (!b->convolved) return false;
    }
    if (block->rank) b->codes = fr_rows_create(backend, tokens + block->selected, block->rank);
    if (fr_block_has_biases(block))
        b->biases = fr_rows_create(backend, tokens, fr_matrix_outputs(runner->pass.output.matrix));
    if (block->selected) {
        b->gates = fr_rows_create(backend, rows, block->rank);
        b->query = fr_alloc(block->rank, sizeof *b->query);
        if (!b->query) return false;
    }
    return fr_backend_status(backend, NULL) == FR_OK;
}

void fr_block_runner_free(fr_block_runner *b)
{
    fr_free(b->convolved);
    fr_free(b->query);
}

uint64_t fr_block_runner_bytes(const fr_draft_head *head, size_t rows, size_t tokens)
{
    const fr_block *block = head->block;
    uint64_t floats = (uint64_t)(tokens + block->selected + rows + 1) * block->rank;
    if (block->taps) floats += (uint64_t)rows * (2 * head->shape.width + terms_of(block));
    if (fr_block_has_biases(block)) floats += (uint64_t)tokens * head->shape.vocabulary;
    return floats * sizeof(float);
}

/* ---- DFlash2's convolutions. They are a few thousand products a row, so the host does them. ----
 */

static void add_tap(const fr_block *block, size_t width, const float *bases, const float *terms,
                    const float *in, float *out)
{
    const size_t size = width / block->groups;
    for (size_t group = 0; group < block->groups; group++) {
        for (size_t i = group * size; i < (group + 1) * size; i++)
            out[i] += (bases[i] + terms[group]) * in[i];
    }
}

/* In place. No tap reaches back past its block's first row. */
static void convolve(const fr_block_runner *b, const fr_convolution *convolution, placement where,
                     fr_rows *rows)
{
    const fr_block *block = b->head->block;
    const fr_batch *batch = &b->runner->batch;
    fr_backend *backend = b->runner->pass.backend;
    const size_t width = b->head->shape.width;
    const float *in = fr_rows_read(backend, rows);
    const float *terms = fr_rows_read(backend, b->terms);
    memset(b->convolved, 0, batch->rows * width * sizeof *b->convolved);
    const float *results[FR_MAX_BLOCK_ROWS];
    for (const fr_segment *s = batch->segments; s < batch->segments + batch->segment_count; s++) {
        for (size_t row = s->first_row; row < s->first_row + s->rows; row++) {
            results[row] = b->convolved + row * width;
            for (size_t tap = 0; tap < block->taps && tap <= row - s->first_row; tap++) {
                const size_t index = where * block->taps + tap;
                add_tap(block, width, convolution->bases + index * width,
                        terms + row * terms_of(block) + index * block->groups,
                        in + (row - tap) * width, b->convolved + row * width);
            }
        }
    }
    fr_rows_write(backend, rows, results, batch->rows, width);
}

static void norm(const fr_pass *pass, const fr_vector *weight)
{
    fr_rms_norm(pass->backend, pass->residual, weight, pass->shape->norm_epsilon, pass->normed);
}

/* Both convolutions take their terms from the block's input. */
static void open_branch(const fr_block_runner *b, const fr_convolution *convolution,
                        const fr_vector *norm_weight)
{
    const fr_pass *pass = &b->runner->pass;
    norm(pass, norm_weight);
    fr_run_linear(pass, pass->normed, &(fr_linear_use){&convolution->projection, b->terms}, 1);
    convolve(b, convolution, BEFORE, pass->normed);
}

static void close_branch(const fr_block_runner *b, const fr_convolution *convolution,
                         const fr_rows *in, const fr_linear *output)
{
    const fr_pass *pass = &b->runner->pass;
    fr_run_linear(pass, in, &(fr_linear_use){output, b->branch}, 1);
    convolve(b, convolution, AFTER, b->branch);
    fr_add_and_scale(pass->backend, pass->residual, b->branch, 1);
}

static void run_convolved_layer(const fr_block_runner *b, size_t index)
{
    const fr_pass *pass = &b->runner->pass;
    const fr_network *network = &b->head->network;
    const fr_layer *layer = &network->layers[index];
    const fr_convolution *around = b->head->block->convolutions[index];
    open_branch(b, &around[0], layer->attention_norm);
    close_branch(b, &around[0], fr_layer_attend(network, pass, index), &layer->attention.output);
    open_branch(b, &around[1], layer->ffn_norm);
    fr_project_gated(pass->backend, pass->normed, layer->dense.gate.matrix, layer->dense.up.matrix,
                     pass->shape->activation, pass->intermediate);
    close_branch(b, &around[1], pass->intermediate, &layer->dense.down);
}

/* ---- The pass ---- */

static void run_layer(const fr_block_runner *b, size_t index)
{
    const fr_block *block = b->head->block;
    const fr_network *network = &b->head->network;
    const fr_pass *pass = &b->runner->pass;
    const fr_batch *batch = pass->batch;
    for (fr_segment *s = batch->segments; s < batch->segments + batch->segment_count; s++)
        s->mask = pass->shape->layer[index].windowed ? block->window_mask : block->full_mask;
    if (block->taps) {
        run_convolved_layer(b, index);
    } else {
        norm(pass, network->layers[index].attention_norm);
        fr_layer_finish(network, pass, index, fr_layer_attend(network, pass, index));
    }
}

fr_logits *fr_block_run(const fr_block_runner *b)
{
    const fr_network *network = &b->head->network;
    const fr_pass *pass = &b->runner->pass;
    assert(pass->batch->rows <= FR_MAX_BLOCK_ROWS);
    fr_rope_angles(pass->backend, pass->batch, &network->rope[0].rope, pass->angles[0]);
    fr_embed(pass->backend, pass->batch, network->embedding, pass->residual);
    fr_add_and_scale(pass->backend, pass->residual, NULL, pass->shape->embedding_scale);
    for (size_t i = 0; i < pass->shape->layers; i++) run_layer(b, i);
    fr_keep_outputs(pass->backend, pass->batch, pass->residual);
    norm(pass, network->output_norm);
    if (b->gates)
        fr_run_linear(pass, pass->normed, &(fr_linear_use){&b->head->block->gate, b->gates}, 1);
    fr_compute_logits(pass, pass->normed);
    return fr_rows_read_logits(pass->backend, pass->logits, false);
}

/* ---- The token before ---- */

static void look_up(const fr_block_runner *b, const fr_matrix *table, fr_token *tokens,
                    size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if ((size_t)tokens[i] >= b->head->embedded) tokens[i] = 0; /* the target's padding */
    }
    fr_embed(b->runner->pass.backend, &(fr_batch){.rows = count, .tokens = tokens}, table,
             b->codes);
}

const float *fr_block_biases(const fr_block_runner *b, const fr_matrix *successors,
                             fr_token *previous, size_t count)
{
    const fr_pass *pass = &b->runner->pass;
    look_up(b, b->head->block->predecessors, previous, count);
    fr_run_linear(pass, b->codes, &(fr_linear_use){&(fr_linear){.matrix = successors}, b->biases},
                  1);
    return fr_rows_read(pass->backend, b->biases);
}

void fr_block_affinities(const fr_block_runner *b, size_t output, fr_token previous,
                         fr_token *tokens, size_t count, float *terms)
{
    const fr_block *block = b->head->block;
    fr_backend *backend = b->runner->pass.backend;
    const float *gate = fr_rows_read(backend, b->gates) + output * block->rank;
    look_up(b, block->predecessors, &previous, 1);
    const float *code = fr_rows_read(backend, b->codes);
    for (size_t r = 0; r < block->rank; r++) b->query[r] = code[r] * gate[r];
    look_up(b, block->successors, tokens, count);
    code = fr_rows_read(backend, b->codes);
    for (size_t i = 0; i < count; i++, code += block->rank) {
        terms[i] = 0;
        for (size_t r = 0; r < block->rank; r++) terms[i] += b->query[r] * code[r];
    }
}
