#include "quantize/transfer.h"

#include <assert.h>
#include <stdatomic.h>
#include <string.h>

#include "base/alloc.h"

enum {
    SLAB_WEIGHTS = 4 << 20,
    TASK_WEIGHTS = 16 << 10,
    MOST_BYTES = sizeof(double) /* a weight */
};

/* ---- Planning ---- */

void fr_transfer_declare(fr_transfer *transfer, const char *name, const fr_type_info *type,
                         size_t dims, const uint64_t *shape)
{
    transfer->type = type;
    fr_gguf_declare(transfer->writer, name, type, dims, shape);
}

void fr_transfer_add(fr_transfer *transfer, fr_stretch stretch)
{
    if (!stretch.view.inputs || !stretch.view.outputs) return;
    if (!stretch.columns) stretch.width = stretch.view.inputs;
    stretch.type = transfer->type;
    assert(!stretch.adjust || stretch.type->type == FR_TYPE_F32);
    transfer->failed |= !FR_RESERVE(transfer->stretches, transfer->capacity, transfer->count + 1);
    if (transfer->failed) return;
    transfer->stretches[transfer->count++] = stretch;
    transfer->bytes += stretch.view.outputs * fr_type_bytes(stretch.type, stretch.width);
}

void *fr_transfer_alloc(fr_transfer *transfer, size_t count, size_t size)
{
    void *memory = fr_arena_alloc(&transfer->arena, count, size);
    transfer->failed |= !memory;
    return memory;
}

fr_view fr_transfer_rows(fr_transfer *transfer, const fr_tensor *tensor, size_t width)
{
    uint64_t weights = 1;
    for (size_t d = 0; d < tensor->dims; d++) weights *= tensor->shape[d];
    const size_t rows = width ? weights / width : 0;
    if (width == tensor->shape[0]) return fr_view_rows(tensor, 0, rows);
    fr_tensor *reshaped = fr_transfer_alloc(transfer, 1, sizeof *reshaped);
    if (!reshaped) return (fr_view){.tensor = tensor};
    *reshaped = *tensor;
    reshaped->dims = 2;
    for (size_t d = 0; d < FR_MAX_DIMS; d++)
        reshaped->shape[d] = d == 0 ? width : d == 1 ? rows : 1;
    return fr_view_rows(reshaped, 0, rows);
}

void fr_transfer_copy(fr_transfer *transfer, const char *name, const fr_tensor *tensor)
{
    const fr_type_info *type = tensor->grid ? fr_type_by_number(FR_TYPE_BF16) : tensor->type;
    fr_transfer_declare(transfer, name, type, tensor->dims, tensor->shape);
    const fr_view rows = fr_transfer_rows(transfer, tensor, tensor->shape[0]);
    fr_transfer_add(transfer, (fr_stretch){rows, .unchecked = !tensor->grid});
}

void fr_transfer_floats(fr_transfer *transfer, const char *name, const float *values, size_t count)
{
    fr_transfer_declare(transfer, name, fr_type_by_number(FR_TYPE_F32), 1, &(uint64_t){count});
    uint8_t **made = fr_transfer_alloc(transfer, 1, sizeof *made);
    uint8_t *copy = fr_transfer_alloc(transfer, count, sizeof *values);
    if (!made || !copy) return;
    *made = memcpy(copy, values, count * sizeof *values);
    fr_transfer_add(transfer,
                    (fr_stretch){{.inputs = count, .outputs = 1, .step = 1}, .made = made});
}

void fr_transfer_free(fr_transfer *transfer)
{
    fr_free(transfer->stretches);
    fr_arena_free(&transfer->arena);
}

/* ---- Writing ---- */

typedef struct job {
    const fr_transfer *transfer;
    const fr_quantize_options *options;
    fr_pool *pool;
    uint64_t done_bytes;

    size_t widest;
    uint8_t *scratch; /* for each thread: two rows of floats, and a task's rows as read */
    size_t scratch_size;
    uint8_t *slab;
    const fr_stretch *stretch; /* the slab holds its rows from `first_row` up to `end_row` */
    const fr_extents *held;    /* or NULL */
    size_t first_row;
    size_t end_row;
    atomic_int status;
    fr_error failure; /* the first */
} job;

static void copy_made_rows(const fr_stretch *s, size_t first, size_t count, uint8_t *out)
{
    const size_t size = fr_type_bytes(s->type, s->width);
    for (size_t row = first; row < first + count; row++, out += size) {
        const size_t source = s->view.listed ? (size_t)s->view.listed[row] : row * s->view.step;
        memcpy(out, *s->made + (s->view.first_row + source) * size, size);
    }
}

static fr_status convert_rows(const job *j, size_t first, size_t count, size_t thread,
                              fr_error *error)
{
    const fr_stretch *s = j->stretch;
    const size_t written = fr_type_bytes(s->type, s->width);
    uint8_t *out = j->slab + (first - j->first_row) * written;
    if (s->made && *s->made) {
        copy_made_rows(s, first, count, out);
        return FR_OK;
    }
    if (s->unchecked) return fr_view_read(&s->view, j->held, first, count, out, error);

    float *floats = (float *)(j->scratch + thread * j->scratch_size);
    float *picked = floats + j->widest;
    uint8_t *raw = (uint8_t *)(picked + j->widest);
    FR_TRY(fr_view_read(&s->view, j->held, first, count, raw, error));
    const fr_type_info *stored = fr_view_type(&s->view);
    fr_tensor as_read = *s->view.tensor;
    as_read.type = s->columns ? fr_type_by_number(FR_TYPE_F32) : stored;
    as_read.shape[0] = s->width;
    for (size_t i = 0; i < count; i++, out += written) {
        const uint8_t *row = raw + i * fr_type_bytes(stored, s->view.inputs);
        if (s->columns) {
            fr_type_decode(stored, row, s->view.inputs, floats);
            for (size_t c = 0; c < s->width; c++) picked[c] = floats[s->columns[c]];
            row = (const uint8_t *)picked;
        }
        FR_TRY(fr_tensor_convert_row(&as_read, row, s->type, floats, out, error));
        if (s->adjust) s->adjust((float *)out, s->width);
    }
    return FR_OK;
}

static size_t rows_per_task(const fr_stretch *stretch)
{
    return FR_DIV_UP(TASK_WEIGHTS, stretch->view.inputs);
}

static void convert_task(void *context, size_t task, size_t thread)
{
    job *j = context;
    if (j->status != FR_OK) return;
    const size_t first = j->first_row + task * rows_per_task(j->stretch);
    const size_t count = FR_MIN(rows_per_task(j->stretch), j->end_row - first);
    fr_error error;
    const fr_status status = convert_rows(j, first, count, thread, &error);
    int none = FR_OK;
    if (status != FR_OK && atomic_compare_exchange_strong(&j->status, &none, status))
        j->failure = error;
}

static fr_status write_slabs(job *j, fr_error *error)
{
    const fr_quantize_options *o = j->options;
    const fr_stretch *s = j->stretch;
    for (j->first_row = 0; j->first_row < s->view.outputs; j->first_row = j->end_row) {
        const size_t rows =
            FR_MIN(s->view.outputs - j->first_row, FR_MAX(1, SLAB_WEIGHTS / s->width));
        const size_t size = rows * fr_type_bytes(s->type, s->width);
        j->end_row = j->first_row + rows;
        fr_pool_run(j->pool, convert_task, j, FR_DIV_UP(rows, rows_per_task(s)));
        if (j->status != FR_OK) {
            if (error) *error = j->failure;
            return j->failure.status;
        }
        FR_TRY(fr_gguf_write(j->transfer->writer, j->slab, size, error));
        j->done_bytes += size;
        if (o->progress &&
            !o->progress(o->progress_user, "quantising", j->done_bytes, j->transfer->bytes))
            return fr_fail(error, FR_ERR_CANCELLED, "quantising was cancelled");
    }
    return FR_OK;
}

/* Each row of a transposed matrix would take a read for every weight, so it is read whole. */
static fr_status write_transposed(job *j, fr_error *error)
{
    fr_arena arena = {0};
    fr_extents held = fr_view_extents(&j->stretch->view);
    fr_status status = FR_OK;
    for (fr_extent *e = held.items; status == FR_OK && e < held.items + held.count; e++) {
        uint8_t *bytes = fr_arena_alloc(&arena, e->size, 1);
        status =
            bytes ? fr_file_read(e->file, e->offset, bytes, e->size, error) : fr_fail_memory(error);
        e->bytes = bytes;
    }
    j->held = &held;
    if (status == FR_OK) status = write_slabs(j, error);
    j->held = NULL;
    fr_arena_free(&arena);
    return status;
}

fr_status fr_transfer_write(const fr_transfer *transfer, fr_pool *pool,
                            const fr_quantize_options *options, fr_error *error)
{
    if (transfer->failed) return fr_fail_memory(error);
    job j = {.transfer = transfer, .options = options, .pool = pool};
    size_t largest = 0;
    for (size_t i = 0; i < transfer->count; i++) {
        const fr_view *view = &transfer->stretches[i].view;
        j.widest = FR_MAX(j.widest, view->inputs);
        largest = FR_MAX(largest, view->inputs * view->outputs);
    }
    j.scratch_size = 2 * j.widest * sizeof(float) + (j.widest + TASK_WEIGHTS) * MOST_BYTES;
    j.scratch = fr_alloc(fr_pool_size(pool), j.scratch_size);
    j.slab = fr_alloc(FR_MAX(FR_MIN(SLAB_WEIGHTS, largest), j.widest), MOST_BYTES);
    fr_status status = j.scratch && j.slab ? FR_OK : fr_fail_memory(error);
    for (size_t i = 0; status == FR_OK && i < transfer->count; i++) {
        j.stretch = &transfer->stretches[i];
        status = (j.stretch->view.transposed ? write_transposed : write_slabs)(&j, error);
    }
    fr_free(j.scratch);
    fr_free(j.slab);
    return status;
}
