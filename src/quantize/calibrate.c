/* The model, in Q8_0, first writes some texts. It then reads them all in one pass, which stops
 * in each layer to round the matrices whose inputs have just been made. */
#include "quantize/calibrate.h"

#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/fmath.h"
#include "format/view.h"
#include "model/runner.h"
#include "quantize/gptq.h"

/* Each starts a text. They steer the model through the kinds that it is asked for. */
static const char *const OPENINGS[] = {
    "",
    "",
    "",
    "",
    "Question: Why",
    "Here are some tips for",
    "Dear",
    "Once upon a time,",
    "In 1987, the government",
    "The police said on Tuesday",
    "Problem: A shop sells 12",
    "To solve the equation",
    "```python\ndef",
    "{\"name\": \"",
    "Die Stadt hat",
    "Summary: The study",
};

enum {
    TEXTS = FR_COUNT_OF(OPENINGS),
    PAGES = 2, /* of each */
    LENGTH = PAGES * FR_PAGE,
    ROWS = TEXTS * LENGTH,
    MOST_PARAMETERS = 2000000000,
};

typedef struct calibration {
    const fr_quantize_options *options;
    fr_model *model;
    fr_runner *runner;
    uint8_t **rounded;
    fr_pool *pool;
    uint32_t pages[TEXTS][PAGES];
    fr_token texts[TEXTS][LENGTH];
    float emphasis[ROWS];
    float *odds; /* [text][vocabulary] */
    const fr_logits *logits;
    size_t position; /* that is being written */
} calibration;

static fr_status check_model(const fr_model *model, fr_error *error)
{
    const fr_shape *s = &model->shape;
    if (model->info.embedder) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "cannot calibrate a model that embeds or reranks; choose another `quant`");
    }
    bool plain = !s->post_norms && !s->layer_input_width;
    for (size_t i = 0; i < s->layers; i++)
        plain = plain && s->layer[i].kind == FR_ATTENTION && !s->layer[i].routed;
    if (!plain) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "cannot calibrate a model with experts, recurrent layers, latent attention "
                       "or norms after its blocks; choose another `quant`");
    }
    if (model->info.parameters <= MOST_PARAMETERS) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT,
                   "cannot calibrate a model of over 2 billion parameters; choose another `quant`");
}

/* In bytes of the model, like the stage that follows. Writing is about a quarter of the work. */
static fr_status report(const calibration *c, size_t layers_done, fr_error *error)
{
    const fr_quantize_options *o = c->options;
    const uint64_t total = c->model->info.weight_bytes;
    const uint64_t quarters =
        total * c->position / LENGTH + 3 * total * layers_done / c->model->shape.layers;
    if (!o->progress || o->progress(o->progress_user, "calibrating", quarters / 4, total))
        return FR_OK;
    return fr_fail(error, FR_ERR_CANCELLED, "quantising was cancelled");
}

/* ---- Writing ---- */

/* Draws at temperature 1, where the opening has left the place empty. */
static void draw_token(void *context, size_t text, size_t thread)
{
    (void)thread;
    calibration *c = context;
    fr_token *token = &c->texts[text][c->position];
    if (*token >= 0) return;
    const size_t count = fr_tokenizer_get_info(c->model->tokenizer)->vocabulary;
    const float *logits = c->logits[text].values;
    float *odds = c->odds + text * count, top = logits[0];
    for (size_t i = 0; i < count; i++) top = FR_MAX(top, logits[i]);
    for (size_t i = 0; i < count; i++) odds[i] = fr_expf(logits[i] - top);
    double left = 0;
    for (size_t i = 0; i < count; i++) left += odds[i];
    const uint64_t place = text * LENGTH + c->position;
    left *= (double)(XXH3_64bits(&place, sizeof place) >> 11) * 0x1p-53;
    for (*token = 0; (size_t)*token + 1 < count && left >= odds[*token]; ++*token)
        left -= odds[*token];
}

/* A text starts with the token that begins a document, or failing that the one that ends one. */
static fr_status open_text(calibration *c, size_t text, fr_error *error)
{
    const fr_tokenizer *tokenizer = c->model->tokenizer;
    const fr_tokenizer_info *info = fr_tokenizer_get_info(tokenizer);
    fr_tokens opening;
    FR_TRY(fr_tokenize(tokenizer, OPENINGS[text], strlen(OPENINGS[text]), 0, &opening, error));
    c->texts[text][0] = info->bos_id >= 0 ? info->bos_id : FR_MAX(info->eos_id, 0);
    for (size_t at = 1; at < LENGTH; at++)
        c->texts[text][at] = at <= opening.count ? opening.ids[at - 1] : -1;
    fr_tokens_free(&opening);
    for (size_t i = 0; i < PAGES; i++) c->pages[text][i] = (uint32_t)(text * PAGES + i);
    return FR_OK;
}

static void fill_batch(calibration *c, size_t first, size_t end, bool outputs)
{
    fr_batch *batch = &c->runner->batch;
    fr_batch_clear(batch);
    for (size_t text = 0; text < TEXTS; text++) {
        fr_batch_add_segment(batch, c->pages[text]);
        for (size_t at = first; at < end; at++)
            fr_batch_add_row(batch, c->texts[text][at], at, outputs);
    }
}

static fr_status write_texts(calibration *c, fr_error *error)
{
    for (size_t text = 0; text < TEXTS; text++) FR_TRY(open_text(c, text, error));
    for (c->position = 1; c->position < LENGTH; c->position++) {
        fill_batch(c, c->position - 1, c->position, true);
        fr_pass_result result;
        FR_TRY(fr_runner_pass(c->runner, &(fr_pass_wants){0}, &result, error));
        c->logits = result.logits;
        fr_pool_run(c->pool, draw_token, c, TEXTS);
        FR_TRY(report(c, 0, error));
    }
    return FR_OK;
}

/* ---- Reading ---- */

/* An error matters in proportion to the residual stream, which is huge at a few tokens. */
static void weigh_rows(calibration *c)
{
    const fr_pass *pass = &c->runner->pass;
    const size_t width = pass->shape->width;
    const float *state = fr_rows_read(pass->backend, pass->residual);
    for (size_t row = 0; row < ROWS; row++, state += width) {
        float energy = 0;
        for (size_t i = 0; i < width; i++) energy += state[i] * state[i];
        c->emphasis[row] = 1 / sqrtf(energy / (float)width + pass->shape->norm_epsilon);
    }
}

static void weigh_equally(calibration *c)
{
    for (size_t row = 0; row < ROWS; row++) c->emphasis[row] = 1;
}

/* Loading has checked that the weights are finite. */
static fr_status round_tensor(fr_gptq *gptq, const fr_tensor *tensor, uint8_t **rounded,
                              fr_error *error)
{
    const fr_view rows = fr_view_rows(tensor, 0, tensor->shape[1]);
    const fr_type_info *type = fr_view_type(&rows);
    const size_t count = rows.inputs * rows.outputs;
    uint8_t *raw = fr_alloc(fr_type_bytes(type, count), 1);
    float *weights = fr_alloc(count, sizeof *weights);
    *rounded = fr_alloc(fr_type_bytes(fr_type_by_number(FR_TYPE_Q4_0), count), 1);
    const fr_status status = raw && weights && *rounded
                                 ? fr_view_read(&rows, NULL, 0, rows.outputs, raw, error)
                                 : fr_fail_memory(error);
    if (status == FR_OK) {
        fr_type_decode(type, raw, count, weights);
        fr_gptq_round(gptq, weights, rows.outputs, *rounded);
    }
    fr_free(raw);
    fr_free(weights);
    return status;
}

/* The inputs of a layer's matrices. */
typedef enum source { NO_SOURCE, BEFORE_ATTENTION, ATTENDED, BEFORE_FFN, INTERMEDIATE } source;

static source source_of(const fr_binding *binding)
{
    if (!binding->type || binding->type->type != FR_TYPE_Q8_0) return NO_SOURCE;
    switch (binding->place.role) {
    case FR_ROLE_QUERY:
    case FR_ROLE_KEY:
    case FR_ROLE_QKV: return BEFORE_ATTENTION;
    case FR_ROLE_ATTENTION_OUTPUT: return ATTENDED;
    case FR_ROLE_GATE:
    case FR_ROLE_UP:
    case FR_ROLE_GATE_UP: return BEFORE_FFN;
    case FR_ROLE_DOWN: return INTERMEDIATE;
    default: return NO_SOURCE;
    }
}

static fr_status round_readers(calibration *c, size_t layer, source from, const fr_rows *rows,
                               fr_error *error)
{
    const fr_checkpoint *checkpoint = c->model->checkpoint;
    const float *inputs = fr_rows_read(c->runner->pass.backend, rows);
    fr_status status = fr_backend_status(c->runner->pass.backend, error);
    fr_gptq *gptq = NULL;
    for (size_t i = 0; i < checkpoint->tensor_count && status == FR_OK; i++) {
        const fr_binding *binding = &c->model->bindings[i];
        const fr_tensor *tensor = &checkpoint->tensors[i];
        if (binding->place.layer != layer || source_of(binding) != from) continue;
        if (!gptq)
            status =
                fr_gptq_create(inputs, c->emphasis, ROWS, tensor->shape[0], c->pool, &gptq, error);
        if (status == FR_OK) status = round_tensor(gptq, tensor, &c->rounded[i], error);
    }
    fr_gptq_free(gptq);
    if (status == FR_ERR_MALFORMED) fr_error_prefix(error, "%s", checkpoint->path);
    return status;
}

static fr_status read_layer(calibration *c, size_t layer, fr_error *error)
{
    const fr_network *network = &c->model->network;
    const fr_pass *pass = &c->runner->pass;
    fr_rms_norm(pass->backend, pass->residual, network->layers[layer].attention_norm,
                pass->shape->norm_epsilon, pass->normed);
    weigh_equally(c);
    FR_TRY(round_readers(c, layer, BEFORE_ATTENTION, pass->normed, error));
    const fr_rows *attended = fr_layer_attend(network, pass, layer);
    fr_layer_finish(network, pass, layer, attended);
    FR_TRY(round_readers(c, layer, BEFORE_FFN, pass->normed, error));
    weigh_rows(c);
    FR_TRY(round_readers(c, layer, ATTENDED, attended, error));
    FR_TRY(round_readers(c, layer, INTERMEDIATE, pass->intermediate, error));
    return report(c, layer + 1, error);
}

static fr_status read_texts(calibration *c, fr_error *error)
{
    const fr_network *network = &c->model->network;
    const fr_pass *pass = &c->runner->pass;
    const fr_shape *s = pass->shape;
    fill_batch(c, 0, LENGTH, false);
    fr_begin_pass(pass->backend, pass->batch);
    fr_embed(pass->backend, pass->batch, network->embedding, pass->residual);
    fr_add_and_scale(pass->backend, pass->residual, NULL, s->embedding_scale);
    for (size_t i = 0; i <= s->rope.own_in_windows; i++)
        fr_rope_angles(pass->backend, pass->batch, &network->rope[i].rope, pass->angles[i]);
    for (size_t layer = 0; layer < s->layers; layer++) FR_TRY(read_layer(c, layer, error));
    return FR_OK;
}

static fr_status calibrate(calibration *c, const fr_checkpoint *input, fr_error *error)
{
    const fr_model_options loading = {
        .size = sizeof loading, .quant = "q8_0", .threads = c->options->threads, .no_mmproj = true};
    FR_TRY(fr_model_open(input->path, &loading, &c->model, error));
    FR_TRY(fr_checkpoint_check(input, error)); /* so both have the same tensors */
    const fr_runner_size size = {.threads = fr_pool_size(c->pool),
                                 .pool = c->pool,
                                 .context = ROWS,
                                 .max_rows = ROWS,
                                 .max_outputs = TEXTS};
    FR_TRY(fr_runner_create(c->model, size, &c->runner, error));
    c->odds = fr_alloc(TEXTS * c->model->shape.vocabulary, sizeof *c->odds);
    if (!c->odds) return fr_fail_memory(error);
    FR_TRY(write_texts(c, error));
    return read_texts(c, error);
}

fr_status fr_calibrate(const fr_model *described, const fr_quantize_options *options, fr_pool *pool,
                       uint8_t **rounded, fr_error *error)
{
    FR_TRY(check_model(described, error));
    calibration *c = fr_alloc_zeroed(1, sizeof *c);
    if (!c) return fr_fail_memory(error);
    c->options = options;
    c->pool = pool;
    c->rounded = rounded;
    const fr_status status = calibrate(c, described->checkpoint, error);
    fr_free(c->odds);
    fr_runner_free(c->runner);
    fr_model_close(c->model);
    fr_free(c);
    return status;
}
