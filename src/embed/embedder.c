/* Packs waiting texts into passes, without padding, and pools what comes out.
 *
 * Embeddings take turns, a text at a time, and one that was served goes to the back of the queue.
 * A text that attends both ways needs a pass that holds all of it. For a causal model, the first
 * text that does not fit fills the pass, and goes on in the next ones: the long text. It has pages
 * and a state of its own, while the others' last for one pass. */
#include "embed/embedder.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/fmath.h"
#include "base/system.h"
#include "engine/host.h"
#include "model/budget.h"
#include "model/encoder.h"

/* The rows of one input that a pass takes. */
typedef struct stretch {
    fr_embedding *embedding;
    const fr_input_tokens *input;
    size_t first;
    size_t count;
    float *vectors; /* where the input's go */
    float *pooled;  /* [width] */
} stretch;

struct fr_embedder {
    const fr_model *model;
    fr_host *host;
    fr_runner *runner;
    fr_runner_size size;
    size_t most_texts; /* in a pass */
    size_t long_pages; /* the first, which are the long text's */
    uint32_t *pages;   /* 0, 1, 2 and so on: a text's are consecutive */
    float *pooled;     /* [1 + most_texts][width], the long text's first */
    fr_rows *dense[2]; /* each dense layer reads one and writes the other */

    fr_embedding *queue;
    stretch long_text; /* what is left of it; without an embedding if there is none */
    stretch *stretches;
    size_t stretch_count;
    size_t used_pages;
};

/* ---- Making one ---- */

static fr_status allocate(fr_embedder *e, fr_error *error)
{
    const fr_pooling *pooling = &e->model->pooling;
    const size_t width = e->model->shape.width, pages = e->size.context / FR_PAGE;
    size_t widest = width;
    for (size_t i = 0; i < pooling->dense_count; i++)
        widest = FR_MAX(widest, fr_matrix_outputs(pooling->dense[i].linear.matrix));
    for (size_t i = 0; i < 2; i++)
        e->dense[i] = fr_rows_create(e->runner->pass.backend, e->most_texts, widest);
    e->pages = fr_alloc(pages, sizeof *e->pages);
    e->pooled = fr_alloc(1 + e->most_texts, width * sizeof(float));
    e->stretches = fr_alloc(e->most_texts, sizeof *e->stretches);
    if (!e->dense[0] || !e->dense[1] || !e->pages || !e->pooled || !e->stretches)
        return fr_fail_memory(error);
    for (size_t i = 0; i < pages; i++) e->pages[i] = (uint32_t)i;
    return FR_OK;
}

fr_status fr_embedder_create(const fr_model *model, fr_host *host, fr_embedder **embedder,
                             fr_error *error)
{
    *embedder = NULL;
    fr_embedder *e = fr_alloc(1, sizeof *e);
    if (!e) return fr_fail_memory(error);
    *e = (fr_embedder){.model = model, .host = host, .size = fr_budget_embedding_size(model)};
    e->size.pool = host ? fr_host_pool(host) : NULL;
    e->size.threads = host ? fr_pool_size(e->size.pool) : (size_t)model->info.threads;
    e->most_texts = e->size.states - 1;
    if (!model->pooling.bidirectional)
        e->long_pages = FR_DIV_UP((size_t)model->pooling.info.max_tokens, FR_PAGE);
    fr_status status = fr_runner_create(model, e->size, &e->runner, error);
    if (status == FR_ERR_LIMIT)
        fr_error_prefix(error, "no room for texts of %d tokens (`context` lowers that)",
                        model->pooling.info.max_tokens);
    if (status == FR_OK) status = allocate(e, error);
    if (status == FR_OK) *embedder = e;
    if (status != FR_OK) fr_embedder_free(e);
    return status;
}

void fr_embedder_free(fr_embedder *embedder)
{
    if (!embedder) return;
    assert(!embedder->queue);
    fr_runner_free(embedder->runner);
    fr_free(embedder->pages);
    fr_free(embedder->pooled);
    fr_free(embedder->stretches);
    fr_free(embedder);
}

uint64_t fr_embedder_spare_bytes(const fr_embedder *embedder)
{
    return fr_budget_unclaimed(embedder->model, embedder->size);
}

/* ---- The queue ---- */

static void enqueue(fr_embedder *e, fr_embedding *embedding)
{
    fr_embedding **link = &e->queue;
    while (*link) link = &(*link)->next;
    *link = embedding;
    embedding->next = NULL;
    embedding->embedder = e;
}

static void dequeue(fr_embedding *embedding)
{
    fr_embedding **link = &embedding->embedder->queue;
    while (*link != embedding) link = &(*link)->next;
    *link = embedding->next;
    embedding->embedder = NULL;
}

/* `failure` is NULL for success. */
static void finish(fr_embedding *embedding, const fr_error *failure)
{
    if (embedding->info.finished) return;
    fr_embedder *e = embedding->embedder;
    if (e && e->long_text.embedding == embedding) e->long_text.embedding = NULL;
    if (e) dequeue(embedding);
    if (failure) {
        embedding->failure = *failure;
        embedding->info.status = failure->status;
        embedding->info.error = embedding->failure.message;
    }
    embedding->info.finished = true;
}

void fr_embedder_submit(fr_embedder *embedder, fr_embedding *embedding)
{
    assert(embedding->model == embedder->model && !embedding->embedder);
    if (embedding->info.input_count == 0) finish(embedding, NULL);
    if (!embedding->info.finished) enqueue(embedder, embedding);
}

bool fr_embedder_busy(const fr_embedder *embedder)
{
    return embedder->queue != NULL;
}

void fr_embedding_cancel(fr_embedding *embedding)
{
    finish(embedding, &(fr_error){FR_ERR_CANCELLED, "the embedding was cancelled"});
}

void fr_embedding_free(fr_embedding *embedding)
{
    if (!embedding) return;
    fr_embedding_cancel(embedding);
    fr_embedding_destroy(embedding);
}

/* ---- Filling a pass ---- */

static void add_stretch(fr_embedder *e, stretch s, bool is_long)
{
    const fr_model *model = e->model;
    fr_batch *batch = &e->runner->batch;
    const size_t slot = is_long ? 0 : 1 + e->stretch_count;
    s.pooled = e->pooled + slot * model->shape.width;
    e->stretches[e->stretch_count++] = s;
    fr_segment *segment = fr_batch_add_segment(batch, e->pages + (is_long ? 0 : e->used_pages));
    segment->mask = model->pooling.bidirectional ? FR_BIDIRECTIONAL : FR_CAUSAL;
    segment->state = (uint32_t)slot;
    if (!is_long) e->used_pages += FR_DIV_UP(s.count, FR_PAGE);
    assert(e->used_pages * FR_PAGE <= e->size.context);
    const bool has_types = model->shape.is_encoder && fr_encoder_token_types(&model->network) > 1;
    for (size_t at = s.first; at < s.first + s.count; at++) {
        fr_batch_add_input(batch, (fr_input_row){.token = s.input->tokens.ids[at],
                                                 .position = at,
                                                 .rope_position = model->shape.first_position + at,
                                                 .type = has_types && at >= s.input->second_text});
    }
}

static void go_on_with_long_text(fr_embedder *e, size_t room)
{
    stretch s = e->long_text;
    s.count = FR_MIN(s.count, room);
    add_stretch(e, s, true);
    e->long_text.first += s.count;
    e->long_text.count -= s.count;
}

/* Takes the embedding's next input, if there is one and it has a place. */
static bool begin_input(fr_embedder *e, fr_embedding *embedding)
{
    const size_t rows = e->runner->batch.rows;
    if (embedding->begun == embedding->info.input_count || rows >= FR_EMBEDDING_ROWS ||
        e->stretch_count == e->most_texts)
        return false;
    const fr_input_tokens *input = &embedding->inputs[embedding->begun];
    const size_t count = input->tokens.count;
    const bool both_ways = e->model->pooling.bidirectional;
    const bool whole = rows + count <= FR_EMBEDDING_ROWS || (both_ways && rows == 0);
    if (!whole && (both_ways || e->long_text.embedding)) return false;

    const stretch s = {.embedding = embedding,
                       .input = input,
                       .count = count,
                       .vectors = embedding->vectors +
                                  embedding->next_vector * embedding->info.dimensions};
    embedding->begun++;
    embedding->next_vector += e->model->pooling.mode == FR_POOL_NONE ? count : 1;
    if (whole) {
        add_stretch(e, s, false);
    } else {
        e->long_text = s;
        go_on_with_long_text(e, FR_EMBEDDING_ROWS - rows);
    }
    return true;
}

static void fill_pass(fr_embedder *e)
{
    fr_batch_clear(&e->runner->batch);
    e->stretch_count = 0;
    e->used_pages = e->long_pages;
    if (e->long_text.embedding) /* it leaves half of the pass to any other callers */
        go_on_with_long_text(e, e->queue->next ? FR_EMBEDDING_ROWS / 2 : FR_EMBEDDING_ROWS);
    for (fr_embedding *waiting = e->queue; waiting;) {
        if (!begin_input(e, waiting)) {
            waiting = waiting->next;
        } else if (waiting->next) {
            fr_embedding *served = waiting;
            waiting = waiting->next;
            dequeue(served);
            enqueue(e, served);
        }
    }
    assert(e->stretch_count > 0);
}

/* ---- Results ---- */

static bool ends_input(const stretch *s)
{
    return s->first + s->count == s->input->tokens.count;
}

static void write_vector(const fr_pooling *pooling, fr_embedding *embedding, const float *row,
                         float *out)
{
    const size_t count = embedding->info.dimensions;
    memcpy(out, row, count * sizeof *out);
    if (pooling->kind == FR_RERANKS && pooling->outputs == 2) *out -= row[1];
    double squares = 0;
    for (size_t i = 0; i < count; i++) squares += (double)out[i] * out[i];
    if (!isfinite(squares)) {
        fr_error failure;
        fr_error_set(&failure, FR_ERR_MALFORMED,
                     "%s: the model's results are not finite, so its weights may be damaged",
                     embedding->model->checkpoint->path);
        finish(embedding, &failure);
    } else if (embedding->normalizes && pooling->kind == FR_RERANKS) {
        *out = 1 / (1 + fr_expf(-*out));
    } else if (embedding->normalizes) {
        const double scale = 1 / FR_MAX(sqrt(squares), 1e-12);
        for (size_t i = 0; i < count; i++) out[i] = (float)(out[i] * scale);
    }
}

/* Rows are summed in their order, so it does not matter where a text was cut. */
static void pool(const fr_model *model, const stretch *s, const float *states)
{
    const fr_pooling *pooling = &model->pooling;
    const size_t width = model->shape.width, count = s->input->tokens.count;
    const bool at_first =
        pooling->mode == FR_POOL_CLS || (pooling->mode == FR_POOL_RANK && model->shape.is_encoder);
    const size_t skipped = FR_MIN(s->embedding->unpooled, count - 1);
    const size_t first = at_first || pooling->mode == FR_POOL_MEAN ? skipped : count - 1;
    const size_t last = at_first ? first : count - 1;
    float *restrict pooled = s->pooled;
    for (size_t at = s->first; at < s->first + s->count; at++, states += width) {
        if (pooling->mode == FR_POOL_NONE) {
            write_vector(pooling, s->embedding, states,
                         s->vectors + at * s->embedding->info.dimensions);
        } else if (at == first) {
            memcpy(pooled, states, width * sizeof *pooled);
        } else if (at > first && at <= last) {
            for (size_t i = 0; i < width; i++) pooled[i] += states[i];
        }
    }
    for (size_t i = 0; pooling->mode == FR_POOL_MEAN && ends_input(s) && i < width; i++)
        pooled[i] /= (float)(count - first);
}

/* Takes the pooled rows of the inputs that have ended through the dense layers. */
static void project(fr_embedder *e)
{
    const fr_pooling *pooling = &e->model->pooling;
    const fr_pass *pass = &e->runner->pass;
    const stretch *const end = e->stretches + e->stretch_count;
    const size_t width = e->model->shape.width;
    size_t count = 0;
    for (const stretch *s = e->stretches; s < end; s++) count += ends_input(s);
    float *in = fr_rows_fill(pass->backend, e->dense[0], count, width);
    for (const stretch *s = e->stretches; s < end; s++) {
        if (ends_input(s)) in = (float *)memcpy(in, s->pooled, width * sizeof *in) + width;
    }
    for (size_t i = 0; i < pooling->dense_count; i++) {
        fr_rows *out = e->dense[(i + 1) % 2];
        fr_run_linear(pass, e->dense[i % 2], &(fr_linear_use){&pooling->dense[i].linear, out}, 1);
        if (pooling->dense[i].tanh) fr_soft_cap(pass->backend, out, 1);
    }
    const float *row = fr_rows_read(pass->backend, e->dense[pooling->dense_count % 2]);
    for (const stretch *s = e->stretches; s < end; s++) {
        if (!ends_input(s)) continue;
        write_vector(pooling, s->embedding, row, s->vectors);
        row += pooling->outputs;
    }
}

static fr_status run_pass(fr_embedder *e, fr_error *error)
{
    const fr_model *model = e->model;
    const fr_pass_wants wants = {.capture = {1, {model->shape.layers + 1}}};
    fr_pass_result result;
    FR_TRY(fr_runner_pass(e->runner, &wants, &result, error));
    for (size_t i = 0; i < e->stretch_count; i++) {
        const fr_segment *segment = &e->runner->batch.segments[i];
        fr_runner_keep(e->runner, segment, NULL, segment->rows);
        pool(model, &e->stretches[i], result.hidden + segment->first_row * model->shape.width);
    }
    if (model->pooling.mode != FR_POOL_NONE) project(e);
    return FR_OK;
}

static void account(fr_embedder *e, double ms, const fr_error *failure)
{
    if (e->long_text.count == 0) e->long_text.embedding = NULL;
    for (const stretch *s = e->stretches; s < e->stretches + e->stretch_count; s++) {
        fr_embedding *embedding = s->embedding;
        const stretch *first = e->stretches;
        while (first->embedding != embedding) first++;
        if (first == s) embedding->info.model_ms += ms;
        if (!failure) embedding->info.tokens_done += s->count;
        if (failure || embedding->info.tokens_done == embedding->info.token_count)
            finish(embedding, failure);
    }
}

fr_status fr_embedder_step(fr_embedder *embedder, fr_error *error)
{
    if (!embedder->queue) return FR_OK;
    FR_TRY(fr_host_enter(embedder->host, error));
    const fenv_t callers = fr_use_default_float_modes();
    const double start = fr_now_ms();
    fr_error failure;
    fill_pass(embedder);
    const fr_status status = run_pass(embedder, &failure);
    account(embedder, fr_now_ms() - start, status == FR_OK ? NULL : &failure);
    fesetenv(&callers);
    fr_host_leave(embedder->host);
    if (status != FR_OK && error) *error = failure;
    return status;
}
