/* Has the model write texts and keeps their hidden states, which draft heads are trained on. */
#include <assert.h>
#include <inttypes.h>

#include "base/alloc.h"
#include "base/json_write.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "format/codecs.h"

enum { STREAM_VERSION = 1, TABLE_ROWS = 256, BF16_BYTES = 2 };

typedef struct writer {
    const fr_json *script; /* NULL while idle */
    size_t step;
    fr_request *request;
    fr_buffer tokens; /* the text before the running request's answer */
    fr_buffer ends;   /* its length after each step */
    fr_buffer states;
} writer;

typedef struct recording {
    const fr_record_options *options;
    const fr_json *scripts;
    size_t started;
    size_t row_floats;
    fr_engine *engine;
    const fr_tokenizer *tokenizer;
    writer *writers;
    size_t writer_count;
} recording;

static void append_floats(fr_buffer *out, const float *floats, size_t count)
{
    uint8_t bytes[1024];
    for (size_t at = 0; at < count; at += sizeof bytes / BF16_BYTES) {
        const size_t some = FR_MIN(count - at, sizeof bytes / BF16_BYTES);
        fr_encode_bf16(floats + at, some, bytes);
        fr_buffer_append(out, bytes, some * BF16_BYTES);
    }
}

/* Leaves the buffer empty. */
static fr_status send(const fr_record_options *options, fr_buffer *buffer, fr_error *error)
{
    const fr_status status =
        buffer->failed ? fr_fail_memory(error) : options->write(buffer->data, buffer->size, error);
    fr_buffer_free(buffer);
    return status;
}

static size_t token_count(const writer *w)
{
    return w->tokens.size / sizeof(fr_token);
}

static size_t row_count(const recording *all, const writer *w)
{
    return w->states.size / (all->row_floats * BF16_BYTES);
}

static void end_step(writer *w, const fr_token *tokens, size_t count)
{
    if (count > 0) fr_buffer_append(&w->tokens, tokens, count * sizeof *tokens);
    fr_buffer_append(&w->ends, &(size_t){token_count(w)}, sizeof(size_t));
    w->step++;
}

static fr_status write_text(recording *all, writer *w, fr_error *error)
{
    if (w->tokens.failed || w->ends.failed) return fr_fail_memory(error);
    fr_json_writer line = {0};
    FR_IN_OBJECT (&line, NULL) {
        FR_PUT(&line, FR_FIELD("version", STREAM_VERSION),
               FR_FIELD("script", w->script - all->scripts->items),
               FR_FIELD("rows", row_count(all, w)), FR_FIELD("width", all->row_floats));
        FR_IN_ARRAY (&line, "ends") {
            for (size_t i = 0; i < w->step; i++)
                FR_PUT_ITEM(&line, ((const size_t *)w->ends.data)[i]);
        }
        FR_IN_ARRAY (&line, "tokens") {
            for (size_t i = 0; i < token_count(w); i++)
                FR_PUT_ITEM(&line, ((const fr_token *)w->tokens.data)[i]);
        }
    }
    fr_buffer_puts(&line.text, "\n");
    fr_buffer_free(&w->tokens);
    fr_buffer_free(&w->ends);
    w->script = NULL;
    FR_TRY(send(all->options, &line.text, error));
    return send(all->options, &w->states, error);
}

static fr_status submit(recording *all, writer *w, bool fresh, fr_error *error)
{
    const fr_json *step = &w->script->items[w->step];
    int64_t most = 0;
    int64_t seed = 0;
    if (!fr_json_integer(fr_json_get(step, "tokens"), &most) || most < 1 || most > INT32_MAX)
        return fr_fail(error, FR_ERR_MALFORMED, "a step is a text, or has a count of \"tokens\"");
    fr_json_integer(fr_json_get(step, "seed"), &seed);

    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = (int32_t)most;
    options.seed = (uint64_t)seed;
    options.temperature = (float)fr_json_number(fr_json_get(step, "temperature"), 0);
    options.min_p = (float)fr_json_number(fr_json_get(step, "min_p"), options.min_p);
    options.fresh = fresh;
    if (w->tokens.failed) return fr_fail_memory(error);
    return fr_engine_submit(all->engine, (const fr_token *)w->tokens.data, token_count(w), &options,
                            &w->request, error);
}

/* Goes on to the next step in which the model writes, or to the script's end. */
static fr_status follow_script(recording *all, writer *w, fr_error *error)
{
    while (w->step < w->script->count) {
        const fr_json *step = &w->script->items[w->step];
        if (!fr_json_is(step, FR_JSON_STRING)) return submit(all, w, w->states.size == 0, error);
        fr_tokens tokens;
        FR_TRY(fr_tokenize(all->tokenizer, step->text, step->count, FR_TOKENIZE_PARSE_SPECIAL,
                           &tokens, error));
        end_step(w, tokens.ids, tokens.count);
        fr_tokens_free(&tokens);
    }
    return write_text(all, w, error);
}

static fr_status finish_step(recording *all, writer *w, fr_error *error)
{
    const fr_result *result = fr_request_result(w->request);
    if (w->states.failed) return fr_fail_memory(error);
    /* Rows that came from another text's cache never ran. The same seed writes the same again. */
    const bool missed = row_count(all, w) + 1 < result->prompt_count + result->token_count;
    const bool cut = result->finish == FR_FINISH_END_TOKEN && w->step + 1 < w->script->count;
    if (!missed) end_step(w, result->tokens, result->token_count - cut);
    fr_request_free(w->request);
    w->request = NULL;
    return missed ? submit(all, w, true, error) : follow_script(all, w, error);
}

static fr_status keep_busy(recording *all, writer *w, fr_error *error)
{
    fr_status status = FR_OK;
    if (w->request && fr_request_result(w->request)->finish) status = finish_step(all, w, error);
    while (status == FR_OK && !w->script && all->started < all->scripts->count) {
        w->script = &all->scripts->items[all->started++];
        w->step = 0;
        status = fr_json_is(w->script, FR_JSON_ARRAY)
                     ? follow_script(all, w, error)
                     : fr_fail(error, FR_ERR_MALFORMED, "a script is an array of steps");
    }
    if (status != FR_OK && w->script)
        fr_error_prefix(error, "script %td", w->script - all->scripts->items);
    return status;
}

/* With no guesses, every row of a pass is a real one. */
static void keep_states(void *user, const fr_request *request, const fr_draft_outcome *rows)
{
    recording *all = user;
    writer *w = all->writers;
    while (w->request != request) w++;
    for (size_t i = 0; i < rows->rows; i++) {
        if (rows->position + i == row_count(all, w))
            append_floats(&w->states, rows->hidden + i * all->row_floats, all->row_floats);
    }
}

static fr_status record(recording *all, fr_error *error)
{
    for (;;) {
        for (size_t i = 0; i < all->writer_count; i++)
            FR_TRY(keep_busy(all, &all->writers[i], error));
        if (!fr_engine_busy(all->engine)) return FR_OK;
        FR_TRY(fr_engine_step(all->engine, error));
    }
}

static fr_status read_layers(const fr_model *model, const fr_record_options *options,
                             fr_capture *layers, fr_error *error)
{
    static_assert((int)FR_MAX_RECORDED_LAYERS <= FR_MAX_CAPTURED, "a pass must hold them all");
    FR_TRY(fr_require_generator(model, error));
    if (options->layer_count > FR_MAX_RECORDED_LAYERS)
        return fr_fail(error, FR_ERR_LIMIT, "more than %d layers", FR_MAX_RECORDED_LAYERS);
    for (layers->count = 0; layers->count < options->layer_count; layers->count++) {
        const int64_t layer = options->layers[layers->count];
        layers->layer[layers->count] = (size_t)layer;
        if (layer >= 0 && (size_t)layer <= model->shape.layers + 1) continue;
        return fr_fail(error, FR_ERR_ARGUMENT, "a model of %zu layers has no tap %" PRId64,
                       model->shape.layers, layer);
    }
    return layers->count ? FR_OK : fr_fail(error, FR_ERR_ARGUMENT, "there are no taps to record");
}

static fr_status record_parsed(const fr_model *model, const fr_record_options *options,
                               const fr_json *scripts, fr_error *error)
{
    fr_capture layers;
    FR_TRY(read_layers(model, options, &layers, error));
    if (!fr_json_is(scripts, FR_JSON_ARRAY))
        return fr_fail(error, FR_ERR_MALFORMED, "expected an array of scripts");
    recording all = {options, scripts, .row_floats = layers.count * model->shape.width,
                     .tokenizer = model->tokenizer,
                     .writer_count = (size_t)options->engine.sequences};
    fr_engine_options plain = options->engine;
    plain.spec = "none";
    FR_TRY(fr_engine_create_observed(model, &plain, (fr_observer){layers, keep_states, &all},
                                     &all.engine, error));
    all.writers = fr_alloc_zeroed(all.writer_count, sizeof *all.writers);
    const fr_status status = all.writers ? record(&all, error) : fr_fail_memory(error);
    for (size_t i = 0; all.writers && i < all.writer_count; i++) {
        fr_request_free(all.writers[i].request);
        fr_buffer_free(&all.writers[i].tokens);
        fr_buffer_free(&all.writers[i].ends);
        fr_buffer_free(&all.writers[i].states);
    }
    fr_free(all.writers);
    fr_engine_free(all.engine);
    return status;
}

fr_status fr_record_scripts(const fr_model *model, const fr_record_options *options,
                            fr_text scripts, fr_error *error)
{
    fr_arena arena = {0};
    const fr_json *parsed = NULL;
    fr_status status = fr_json_parse(&arena, scripts.data, scripts.size, &parsed, error);
    if (status == FR_OK) status = record_parsed(model, options, parsed, error);
    fr_arena_free(&arena);
    return status;
}

static fr_status write_table(fr_runner *runner, const fr_record_options *options, const char *name,
                             const fr_matrix *table, float scale, fr_error *error)
{
    const fr_shape *shape = &runner->model->shape;
    const fr_pass *pass = &runner->pass;
    fr_json_writer line = {0};
    FR_IN_OBJECT (&line, NULL) {
        FR_PUT(&line, FR_FIELD("version", STREAM_VERSION), FR_FIELD("table", name),
               FR_FIELD("rows", shape->vocabulary), FR_FIELD("width", shape->width));
    }
    fr_buffer out = line.text;
    fr_buffer_puts(&out, "\n");
    for (size_t first = 0; first < shape->vocabulary; first += TABLE_ROWS) {
        const size_t rows = FR_MIN(TABLE_ROWS, shape->vocabulary - first);
        fr_batch_clear(&runner->batch);
        fr_batch_add_segment(&runner->batch, NULL);
        for (size_t i = 0; i < rows; i++)
            fr_batch_add_row(&runner->batch, (fr_token)(first + i), i, false);
        fr_embed(pass->backend, pass->batch, table, pass->residual);
        fr_add_and_scale(pass->backend, pass->residual, NULL, scale);
        append_floats(&out, fr_rows_read(pass->backend, pass->residual), rows * shape->width);
        FR_TRY(send(options, &out, error));
    }
    return FR_OK;
}

fr_status fr_record_tables(const fr_model *model, const fr_record_options *options, fr_error *error)
{
    const fr_runner_size size = {
        .threads = 1, .context = TABLE_ROWS, .max_rows = TABLE_ROWS, .max_outputs = 1};
    const fr_network *network = &model->network;
    fr_runner *runner = NULL;
    FR_TRY(fr_runner_create(model, size, &runner, error));
    fr_status status = write_table(runner, options, "embedding", network->embedding, 1, error);
    if (status == FR_OK) {
        status = write_table(runner, options, "output", network->output.matrix,
                             model->shape.logit_scale, error);
    }
    fr_runner_free(runner);
    return status;
}
