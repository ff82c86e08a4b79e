#include "model/runner.h"

#include <assert.h>

#include "base/alloc.h"
#include "model/budget.h"
#include "model/encoder.h"

static bool allocate(fr_runner *runner, fr_runner_size size)
{
    fr_batch *batch = &runner->batch;
    batch->max_rows = size.max_rows;
    batch->max_outputs = size.max_outputs;
    batch->tokens = fr_alloc(size.max_rows, sizeof *batch->tokens);
    batch->positions = fr_alloc(size.max_rows, sizeof *batch->positions);
    batch->rope_positions = fr_alloc(size.max_rows, sizeof *batch->rope_positions);
    batch->embeddings = fr_alloc(size.max_rows, sizeof *batch->embeddings);
    batch->types = fr_alloc(size.max_rows, sizeof *batch->types);
    batch->cells = fr_alloc(size.max_rows, sizeof *batch->cells);
    batch->deepstack = fr_alloc(size.max_rows, sizeof *batch->deepstack);
    batch->segments = fr_alloc(size.max_rows, sizeof *batch->segments);
    batch->outputs = fr_alloc(size.max_outputs, sizeof *batch->outputs);

    return batch->tokens && batch->positions && batch->rope_positions && batch->embeddings &&
           batch->types && batch->cells && batch->deepstack && batch->segments && batch->outputs &&
           fr_pass_allocate(&runner->pass, size.max_rows, size.max_outputs);
}

static fr_status create(fr_layer_stack layers, fr_runner_size size, uint64_t expert_cache,
                        fr_runner **runner, fr_error *error)
{
    fr_runner *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->pass = (fr_pass){.batch = &made->batch,
                           .shape = layers.shape,
                           .output = layers.network->output,
                           .max_captured = size.max_captured};
    if (size.output_matrix) made->pass.output.matrix = size.output_matrix;
    const size_t pages = FR_DIV_UP(size.context, FR_PAGE);
    const fr_backend_options options = {
        .threads = size.threads,
        .pool = size.pool,
        .max_rows = size.max_rows,
        .max_outputs = size.max_outputs,
        .query_heads = layers.shape->heads,
        .pages = pages,
        .window_pages = size.window_pages ? size.window_pages : pages,
        .kv = *layers.kv,
        .recurrent = layers.shape->recurrent,
        .states = FR_MAX(size.states, 1),
        .lender = size.lender,
    };
    fr_status status = fr_backend_create(layers.weights, &options, &made->pass.backend, error);
    if (status == FR_OK)
        status = fr_mixtures_create(layers.weights, made->pass.backend, expert_cache,
                                    &made->pass.mixtures, error);
    if (status == FR_OK && !allocate(made, size)) {
        status = fr_backend_status(made->pass.backend, error);
        if (status == FR_OK) status = fr_fail_memory(error);
    }
    if (status != FR_OK) {
        fr_runner_free(made);
        return status;
    }
    *runner = made;
    return FR_OK;
}

fr_status fr_runner_create(const fr_model *model, fr_runner_size size, fr_runner **runner,
                           fr_error *error)
{
    *runner = NULL;
    if (!size.embeds) FR_TRY(fr_require_generator(model, error));
    if (!model->loaded)
        return fr_fail(error, FR_ERR_ARGUMENT, "the model was opened with `describe_only`");
    if (size.context > FR_MAX_CONTEXT) {
        return fr_fail(error, FR_ERR_LIMIT, "a context of %zu tokens is past the limit of %d",
                       size.context, FR_MAX_CONTEXT);
    }
    FR_TRY(fr_budget_check(model, size, error));
    FR_TRY(create(fr_layers_of(model), size, fr_budget_expert_cache(model, size), runner, error));
    (*runner)->model = model;
    return FR_OK;
}

fr_status fr_runner_create_bare(fr_layer_stack layers, fr_runner_size size, fr_runner **runner,
                                fr_error *error)
{
    *runner = NULL;
    return create(layers, size, 0, runner, error);
}

void fr_runner_free(fr_runner *runner)
{
    if (!runner) return;
    fr_mixtures_free(runner->pass.mixtures);
    fr_backend_free(runner->pass.backend);
    fr_free(runner->batch.tokens);
    fr_free(runner->batch.positions);
    fr_free(runner->batch.rope_positions);
    fr_free(runner->batch.embeddings);
    fr_free(runner->batch.types);
    fr_free(runner->batch.cells);
    fr_free(runner->batch.deepstack);
    fr_free(runner->batch.segments);
    fr_free(runner->batch.outputs);
    fr_free(runner);
}

fr_input_row fr_row_among(const fr_kv_span *spans, size_t count, fr_token token, size_t position,
                          bool output)
{
    fr_input_row row = {token, NULL, position, position, .output = output};
    for (size_t i = 0; i < count && spans[i].first <= position; i++) {
        const size_t index = position - spans[i].first, columns = spans[i].columns;
        if (!columns) continue;
        if (index < spans[i].count) {
            row.rope_position -= index;
            row.cell = (fr_grid_cell){(uint16_t)(index / columns), (uint16_t)(index % columns)};
        } else { /* a grid takes as many RoPE positions as its longer side has cells */
            row.rope_position -= spans[i].count - FR_MAX(columns, spans[i].count / columns);
        }
    }
    return row;
}

void fr_batch_clear(fr_batch *batch)
{
    batch->rows = batch->segment_count = batch->output_count = 0;
}

fr_segment *fr_batch_add_segment(fr_batch *batch, const uint32_t *pages)
{
    assert(batch->segment_count < batch->max_rows);
    fr_segment *segment = &batch->segments[batch->segment_count++];
    *segment = (fr_segment){.first_row = batch->rows,
                            .first_output = batch->output_count,
                            .pages = pages,
                            .window_pages = pages};
    return segment;
}

void fr_batch_add_input(fr_batch *batch, fr_input_row row)
{
    assert(batch->segment_count > 0 && batch->rows < batch->max_rows);
    assert(batch->output_count + row.output <= batch->max_outputs);
    const size_t at = batch->rows++;
    fr_segment *segment = &batch->segments[batch->segment_count - 1];
    if (segment->rows++ > 0 && row.position != batch->positions[at - 1] + 1) {
        assert(segment->mask != FR_BIDIRECTIONAL);
        assert(row.position > batch->positions[segment->first_row]); /* a tree has one root */
        assert(row.position <= batch->positions[at - 1]);
        segment->mask = FR_TREE;
        segment->tentative = true;
    }
    if (row.output) batch->outputs[batch->output_count++] = (uint32_t)at;
    batch->tokens[at] = row.token;
    batch->types[at] = row.type;
    batch->embeddings[at] = row.embedding;
    batch->deepstack[at] = row.embedding ? row.deepstack : 0;
    batch->cells[at] = row.cell;
    batch->positions[at] = (uint32_t)row.position;
    batch->rope_positions[at] = (uint32_t)row.rope_position;
}

void fr_batch_add_row(fr_batch *batch, fr_token token, size_t position, bool output)
{
    fr_batch_add_input(batch, (fr_input_row){token, NULL, position, position, .output = output});
}

fr_status fr_check_bidirectional(const fr_model *model, fr_error *error)
{
    if (!model->shape.recurrent.layers) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "this model's recurrent layers cannot attend in both directions");
}

static fr_status check_segments(const fr_runner *runner, fr_error *error)
{
    const fr_batch *batch = &runner->batch;
    const fr_segment *const end = batch->segments + batch->segment_count;
    for (const fr_segment *segment = batch->segments; segment < end; segment++) {
        const size_t outputs = (segment + 1 < end ? segment[1].first_output : batch->output_count) -
                               segment->first_output;
        assert(!segment->tentative || (segment->rows <= FR_MAX_TREE && outputs == segment->rows));
        if (segment->mask == FR_BIDIRECTIONAL) FR_TRY(fr_check_bidirectional(runner->model, error));
    }
    return FR_OK;
}

fr_status fr_runner_pass(fr_runner *runner, const fr_pass_wants *wants, fr_pass_result *result,
                         fr_error *error)
{
    fr_pass *pass = &runner->pass;
    assert(wants->capture.count <= pass->max_captured);
    *result = (fr_pass_result){0};
    FR_TRY(check_segments(runner, error));
    FR_TRY(fr_model_check_files(runner->model, error));
    fr_begin_pass(pass->backend, &runner->batch);
    fr_mixtures_begin(pass->mixtures, &runner->batch);
    if (runner->model->shape.is_encoder) {
        fr_encoder_run(&runner->model->network, pass);
    } else {
        fr_network_run(&runner->model->network, pass, &wants->capture);
    }
    FR_TRY(fr_mixtures_end(pass->mixtures, &result->experts, error));
    FR_TRY(fr_model_check_files(runner->model, error));
    if (wants->capture.count) result->hidden = fr_rows_read(pass->backend, pass->captured);
    result->logits = fr_rows_read_logits(pass->backend, pass->logits, wants->top_logits);
    return fr_backend_status(pass->backend, error);
}

void fr_runner_keep(fr_runner *runner, const fr_segment *segment, const uint32_t *path,
                    size_t length)
{
    const fr_pass *pass = &runner->pass;
    assert(path ? length <= segment->rows && path[0] == 0 : length == segment->rows);
    fr_mixtures_keep(pass->mixtures, segment, path, length);
    if (path) fr_keep_path(pass->backend, pass->batch, segment, path, length);
}
