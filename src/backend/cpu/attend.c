/* Attention over KV pages, for chains and trees.
 *
 * A query takes the softmax of each page by itself and folds the pages in order. A task is a block
 * of rows and one KV head, so the pages before the block are read once for all its queries.
 *
 * A tree's rows come depth first, and each is written to its own position just before it attends.
 * Its ancestors are then the last rows written at the positions before it, so the page holds
 * exactly what plain decoding would have put there, and needs no mask. */
#include <math.h>

#include "backend/cpu/cpu.h"

enum { QUERY_BATCH = 16 };

uint64_t fr_kv_page_bytes(const fr_kv_shape *shape)
{
    return (uint64_t)shape->layers * shape->heads *
           fr_page_layout_for(shape->type, shape->head_size).bytes;
}

static uint8_t *page_of(const fr_backend *b, const fr_part *part, size_t index, size_t layer,
                        size_t head)
{
    const fr_kv_shape *kv = &b->options.kv;
    return b->pages.bytes +
           ((part->pages[index] * kv->layers + layer) * kv->heads + head) * b->layout.bytes;
}

/* A tree row's key, followed by its value. */
static float *draft_of(const fr_backend *b, size_t output, size_t layer, size_t head)
{
    const fr_kv_shape *kv = &b->options.kv;
    return (float *)b->drafts.bytes +
           ((output * kv->layers + layer) * kv->heads + head) * 2 * kv->head_size;
}

static void store_halves(const fr_backend *b, uint8_t *page, size_t slot, const float *key,
                         const float *value)
{
    const fr_page_layout *layout = &b->layout;
    fr_half halves[FR_MAX_HEAD_SIZE];
    b->kernels->to_half(key, layout->head_size, halves);
    for (size_t d = 0; d < layout->head_size; d++)
        ((fr_half *)page)[d * FR_PAGE + slot] = halves[d];
    b->kernels->to_half(value, layout->head_size,
                        (fr_half *)(page + layout->values) + slot * layout->value_width);
}

static void store_bytes(const fr_backend *b, uint8_t *page, size_t slot, const float *key,
                        const float *value)
{
    const fr_page_layout *layout = &b->layout;
    const fr_type_info *q8_0 = fr_type_by_number(FR_TYPE_Q8_0);
    for (size_t d = 0; d < layout->head_size; d += FR_GROUP) {
        fr_input_group group;
        b->kernels->quantize(q8_0, key + d, 1, &group, 1);
        for (size_t i = 0; i < FR_GROUP; i++)
            page[(d + i) * FR_PAGE + slot] = (uint8_t)group.quants[i];
        ((fr_half *)(page + layout->key_scales))[d / FR_GROUP * FR_PAGE + slot] =
            fr_half_from_float(group.scale);

        const size_t at = slot * layout->value_width + d;
        b->kernels->quantize(q8_0, value + d, 1, &group, 1);
        memcpy(page + layout->values + at, group.quants, FR_GROUP);
        ((fr_half *)(page + layout->value_scales))[at / FR_GROUP] = fr_half_from_float(group.scale);
    }
}

static void store_position(const fr_backend *b, const fr_part *part, size_t position, size_t layer,
                           size_t head, const float *key, const float *value)
{
    uint8_t *page = page_of(b, part, position / FR_PAGE, layer, head);
    (b->layout.type == FR_KV_F16 ? store_halves : store_bytes)(b, page, position % FR_PAGE, key,
                                                               value);
}

static void store_draft(const fr_backend *b, const fr_batch *batch, const fr_part *part,
                        size_t node, size_t layer, size_t head)
{
    const float *draft = draft_of(b, part->first_output + node, layer, head);
    store_position(b, part, batch->positions[part->first_row + node], layer, head, draft,
                   draft + b->layout.head_size);
}

typedef struct job {
    const fr_backend *backend;
    const fr_batch *batch;
    const fr_attention *attention;
    fr_rows *out;
} job;

/* A block's queries for one KV head, [row][head of the group], and their running totals. */
typedef struct queries {
    float *scores; /* QUERY_BATCH queries' worth */
    float *mixed;
    float *total_mixed;
    float *vectors;
    fr_softmax *totals;
} queries;

static size_t group_size(const fr_backend *b)
{
    return b->options.query_heads / b->options.kv.heads;
}

size_t fr_attend_scratch_size(const fr_backend *b)
{
    const size_t width = b->layout.value_width;
    return QUERY_BATCH * (FR_PAGE + width) * sizeof(float) +
           FR_MAX((size_t)FR_PAGE, FR_MAX_TREE) * group_size(b) *
               (2 * width * sizeof(float) + sizeof(fr_softmax));
}

static queries carve_scratch(const fr_backend *b, size_t thread, size_t count)
{
    const size_t width = b->layout.value_width;
    queries q = {.scores = fr_thread_scratch(b, thread)};
    q.mixed = q.scores + QUERY_BATCH * FR_PAGE;
    q.total_mixed = q.mixed + QUERY_BATCH * width;
    q.vectors = q.total_mixed + count * width;
    q.totals = (fr_softmax *)(q.vectors + count * width);
    return q;
}

static void turn(const job *j, float *head, size_t row, float scale)
{
    const fr_attention *a = j->attention;
    j->backend->kernels->rotate(head, fr_row(a->angles, row), a->rope->pairs, a->rope->adjacent,
                                scale, j->backend->layout.head_size);
}

static void store_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const job *j = context;
    const fr_backend *b = j->backend;
    const fr_attention *a = j->attention;
    const fr_row_block *block = &b->blocks[task / b->options.kv.heads];
    const size_t head = task % b->options.kv.heads;
    const size_t size = b->layout.head_size;
    for (size_t i = 0; i < block->rows; i++) {
        const size_t row = block->first_row + i;
        float *key = fr_row(a->keys, row) + head * size;
        const float *value = fr_row(a->values, row) + head * size;
        turn(j, key, row, 1);
        if (block->part->branches) {
            float *draft = draft_of(b, block->part->first_output + i, a->layer, head);
            memcpy(draft, key, size * sizeof *key);
            memcpy(draft + size, value, size * sizeof *value);
        } else {
            store_position(b, block->part, j->batch->positions[row], a->layer, head, key, value);
        }
    }
}

static void attend_page(const fr_backend *b, const queries *q, size_t first, size_t end,
                        const uint8_t *page, const uint8_t *upcoming, size_t visible)
{
    const fr_kernels *kernels = b->kernels;
    const fr_page_layout *layout = &b->layout;
    const size_t width = layout->value_width;
    for (; first < end; first += QUERY_BATCH) {
        const size_t count = FR_MIN(QUERY_BATCH, end - first);
        fr_softmax softmax[QUERY_BATCH];
        kernels->score(layout, page, upcoming, visible, q->vectors + first * layout->head_size,
                       count, q->scores);
        for (size_t i = 0; i < count; i++)
            softmax[i] = kernels->weigh(q->scores + i * FR_PAGE, visible);
        kernels->mix(layout, page, upcoming, visible, q->scores, count, q->mixed);
        for (size_t i = 0; i < count; i++) {
            kernels->fold(&q->totals[first + i], q->total_mixed + (first + i) * width, softmax[i],
                          q->mixed + i * width, width);
        }
    }
}

static queries gather_queries(const job *j, const fr_row_block *block, size_t head, size_t thread)
{
    const fr_backend *b = j->backend;
    const size_t group = group_size(b);
    const size_t size = b->layout.head_size;
    const size_t count = block->rows * group;
    const queries q = carve_scratch(b, thread, count);
    for (size_t i = 0; i < count; i++) {
        const size_t row = block->first_row + i / group;
        memcpy(q.vectors + i * size,
               fr_row(j->attention->queries, row) + (head * group + i % group) * size,
               size * sizeof(float));
        turn(j, q.vectors + i * size, row, j->attention->scale);
        q.totals[i] = (fr_softmax){-INFINITY, 0};
    }
    memset(q.total_mixed, 0, count * b->layout.value_width * sizeof(float));
    return q;
}

static void write_results(const job *j, const fr_row_block *block, size_t head, const queries *q)
{
    const size_t group = group_size(j->backend);
    const fr_page_layout *layout = &j->backend->layout;
    for (size_t i = 0; i < block->rows * group; i++) {
        float *out = fr_row(j->out, block->first_row + i / group) +
                     (head * group + i % group) * layout->head_size;
        const float share = 1 / q->totals[i].sum;
        for (size_t d = 0; d < layout->head_size; d++)
            out[d] = q->total_mixed[i * layout->value_width + d] * share;
    }
}

static void attend_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const fr_backend *b = j->backend;
    const size_t heads = b->options.kv.heads;
    const fr_row_block *block = &b->blocks[task / heads];
    const fr_part *part = block->part;
    const size_t head = task % heads;
    const size_t layer = j->attention->layer;
    const size_t group = group_size(b);
    const uint32_t *positions = j->batch->positions + block->first_row;
    const queries q = gather_queries(j, block, head, thread);

    const size_t shared = positions[0] / FR_PAGE;
    for (size_t p = 0; p < shared; p++) {
        attend_page(b, &q, 0, block->rows * group, page_of(b, part, p, layer, head),
                    page_of(b, part, p + 1, layer, head), FR_PAGE);
    }
    const uint8_t *likely_next = page_of(b, part, 0, layer, (head + b->options.threads) % heads);
    for (size_t i = 0; i < block->rows; i++) {
        if (part->branches) store_draft(b, j->batch, part, i, layer, head);
        for (size_t p = shared; p <= positions[i] / FR_PAGE; p++) {
            const size_t visible = FR_MIN(FR_PAGE, positions[i] + 1 - p * FR_PAGE);
            attend_page(b, &q, i * group, (i + 1) * group, page_of(b, part, p, layer, head),
                        likely_next, visible);
        }
    }
    write_results(j, block, head, &q);
}

static void store_and_attend_task(void *context, size_t task, size_t thread)
{
    store_task(context, task, thread);
    attend_task(context, task, thread);
}

static size_t cut_blocks(const fr_batch *batch, fr_row_block *blocks)
{
    size_t count = 0;
    for (const fr_part *part = batch->parts; part < batch->parts + batch->part_count; part++) {
        const size_t end = part->first_row + part->rows;
        for (size_t row = part->first_row; row < end; row += blocks[count++].rows) {
            const size_t room =
                part->branches ? part->rows : FR_PAGE - batch->positions[row] % FR_PAGE;
            blocks[count] = (fr_row_block){part, row, FR_MIN(room, end - row)};
        }
    }
    return count;
}

void fr_attend(fr_backend *backend, const fr_batch *batch, const fr_attention *attention,
               fr_rows *out)
{
    job j = {backend, batch, attention, out};
    const size_t blocks = cut_blocks(batch, backend->blocks);
    const size_t tasks = blocks * backend->options.kv.heads;
    out->count = batch->rows;
    if (blocks == batch->part_count) { /* no task reads what another stores */
        fr_pool_run(backend->pool, store_and_attend_task, &j, tasks);
    } else {
        fr_pool_run(backend->pool, store_task, &j, tasks);
        fr_pool_run(backend->pool, attend_task, &j, tasks);
    }
}

typedef struct path_job {
    const fr_backend *backend;
    const fr_batch *batch;
    const fr_part *part;
    const uint32_t *path;
    size_t length;
} path_job;

static void keep_layer(void *context, size_t layer, size_t thread)
{
    (void)thread;
    const path_job *j = context;
    for (size_t head = 0; head < j->backend->options.kv.heads; head++) {
        /* Nothing was written over the root. */
        for (size_t i = 1; i < j->length; i++)
            store_draft(j->backend, j->batch, j->part, j->path[i], layer, head);
    }
}

void fr_keep_path(fr_backend *backend, const fr_batch *batch, const fr_part *part,
                  const uint32_t *path, size_t length)
{
    if (!part->branches || length < 2) return;
    fr_pool_run(backend->pool, keep_layer, &(path_job){backend, batch, part, path, length},
                backend->options.kv.layers);
}
