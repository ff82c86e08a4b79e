#include "format/view.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "format/fp8.h"

enum {
    WEIGHTS,
    SCALES,
    NIBBLE_BYTES = FR_WEIGHT_GROUP / 2,
    BLOCKS_AT_ONCE = 128,
    WINDOW =
        FR_SUPERBLOCK, /* columns that a transposition reads at once; whole blocks of any type */
};

fr_view fr_view_rows(const fr_tensor *tensor, size_t first_row, size_t rows)
{
    return (fr_view){.tensor = tensor,
                     .inputs = tensor->shape[0],
                     .outputs = rows,
                     .first_row = first_row,
                     .step = 1};
}

/* FP8: how many of an output's weights share a scale, from each multiple of this on. */
static size_t scale_run(const fr_view *view)
{
    const fr_scale_grid *grid = view->tensor->grid;
    if (!view->transposed) return grid->block_columns;
    const uint64_t first = (fr_fp8_first_row(view->tensor) + view->first_row) % grid->matrix_rows;
    if (first + view->inputs > grid->matrix_rows) return 1;
    if (grid->block_rows >= grid->matrix_rows) return view->inputs;
    if (first % grid->block_rows == 0) return grid->block_rows;
    return first % FR_WEIGHT_GROUP == 0 && grid->block_rows % FR_WEIGHT_GROUP == 0 ? FR_WEIGHT_GROUP
                                                                                   : 1;
}

const fr_type_info *fr_view_type(const fr_view *view)
{
    if (view->tensor->grid) {
        const bool grouped =
            view->inputs % FR_WEIGHT_GROUP == 0 && scale_run(view) % FR_WEIGHT_GROUP == 0;
        return fr_type_by_number(grouped ? FR_TYPE_FP8 : FR_TYPE_F32);
    }
    if (view->scales) return fr_type_by_number(FR_TYPE_MXFP4);
    const fr_type_info *stored = view->tensor->type;
    return view->transposed && stored->block_size > 1 ? fr_type_by_number(FR_TYPE_F32) : stored;
}

bool fr_view_is_plain(const fr_view *view)
{
    return !view->scales && !view->tensor->grid && !view->transposed && !view->listed &&
           view->step == 1;
}

static const fr_tensor *tensor_of(const fr_view *view, size_t which)
{
    return which == WEIGHTS ? view->tensor : view->scales;
}

static size_t row_bytes(const fr_view *view, size_t which)
{
    if (!view->scales) return fr_type_bytes(view->tensor->type, view->tensor->shape[0]);
    return view->inputs / FR_WEIGHT_GROUP * (which == WEIGHTS ? NIBBLE_BYTES : 1);
}

fr_extents fr_view_extents(const fr_view *view)
{
    assert(!view->listed);
    const size_t rows = view->transposed ? view->inputs : (view->outputs - 1) * view->step + 1;
    fr_extents extents = {.count = view->scales ? 2 : 1};
    for (size_t i = 0; i < extents.count; i++) {
        const fr_tensor *tensor = tensor_of(view, i);
        const size_t bytes = row_bytes(view, i);
        extents.items[i] =
            (fr_extent){tensor->file, tensor->offset + view->first_row * bytes, rows * bytes, NULL};
    }
    return extents;
}

typedef struct reader {
    const fr_view *view;
    const fr_extents *held;
    fr_error *error;
} reader;

/* Reads from `skip` bytes into the view's stored row `row`. */
static fr_status fetch(const reader *r, size_t which, size_t row, size_t skip, size_t size,
                       uint8_t *out)
{
    const fr_tensor *tensor = tensor_of(r->view, which);
    const uint64_t offset =
        tensor->offset + (r->view->first_row + row) * row_bytes(r->view, which) + skip;
    if (!r->held) return fr_file_read(tensor->file, offset, out, size, r->error);
    const fr_extent *extent = &r->held->items[which];
    memcpy(out, extent->bytes + (offset - extent->offset), size);
    return FR_OK;
}

/* GGUF's block is the scale and then 16 bytes, of which byte j holds weights j and j + 16. */
static void join_block(uint8_t scale, const uint8_t *restrict nibbles, uint8_t *restrict block)
{
    block[0] = scale;
    for (size_t j = 0; j < NIBBLE_BYTES / 2; j++) {
        const uint8_t low = nibbles[j];
        const uint8_t high = nibbles[NIBBLE_BYTES / 2 + j];
        block[1 + 2 * j] = (uint8_t)((low & 0x0F) | high << 4);
        block[2 + 2 * j] = (uint8_t)(low >> 4 | (high & 0xF0));
    }
}

static fr_status read_split_row(const reader *r, size_t row, uint8_t *out)
{
    const size_t blocks = r->view->inputs / FR_WEIGHT_GROUP;
    for (size_t first = 0; first < blocks; first += BLOCKS_AT_ONCE) {
        const size_t count = FR_MIN(BLOCKS_AT_ONCE, blocks - first);
        uint8_t nibbles[BLOCKS_AT_ONCE * NIBBLE_BYTES];
        uint8_t scales[BLOCKS_AT_ONCE];
        FR_TRY(fetch(r, WEIGHTS, row, first * NIBBLE_BYTES, count * NIBBLE_BYTES, nibbles));
        FR_TRY(fetch(r, SCALES, row, first, count, scales));
        for (size_t b = 0; b < count; b++, out += 1 + NIBBLE_BYTES)
            join_block(scales[b], nibbles + b * NIBBLE_BYTES, out);
    }
    return FR_OK;
}

/* Reads as many of the outputs as lie in one window of columns, and says how many that was. */
static fr_status read_columns(const reader *r, size_t first, size_t *count, uint8_t *rows)
{
    const fr_view *view = r->view;
    const fr_type_info *stored = view->tensor->type;
    const size_t element = fr_view_type(view)->block_bytes;
    const size_t column = view->first_column + first * view->step;
    const size_t lead = column % stored->block_size;
    *count = FR_MIN(*count, FR_DIV_UP(WINDOW - lead, view->step));
    const size_t columns = FR_ROUND_UP(lead + (*count - 1) * view->step + 1, stored->block_size);
    for (size_t input = 0; input < view->inputs; input++) {
        uint8_t raw[WINDOW * sizeof(double)];
        float decoded[WINDOW];
        const uint8_t *values = raw;
        FR_TRY(fetch(r, WEIGHTS, input, fr_type_bytes(stored, column - lead),
                     fr_type_bytes(stored, columns), raw));
        if (stored->block_size > 1) {
            fr_type_decode(stored, raw, columns, decoded);
            values = (const uint8_t *)(decoded + lead);
        }
        for (size_t o = 0; o < *count; o++) {
            memcpy(rows + (o * view->inputs + input) * element, values + o * view->step * element,
                   element);
        }
    }
    return FR_OK;
}

static size_t stored_row(const fr_view *view, size_t output)
{
    return view->listed ? (size_t)view->listed[output] : output * view->step;
}

/* Rewrites codes that share a scale. `out` may overlap them, if it starts no later. */
static uint8_t *apply_scale(const fr_type_info *type, float scale, const uint8_t *codes,
                            size_t count, uint8_t *out)
{
    for (const uint8_t *end = codes + count; codes < end; codes += type->block_size) {
        if (type->type == FR_TYPE_FP8) {
            memmove(out + sizeof scale, codes, FR_WEIGHT_GROUP);
            memcpy(out, &scale, sizeof scale);
        } else {
            float weight;
            fr_type_decode(fr_type_by_number(FR_TYPE_F8_E4M3), codes, 1, &weight);
            weight *= scale;
            memcpy(out, &weight, sizeof weight);
        }
        out += type->block_bytes;
    }
    return out;
}

/* Reads the codes into the end of `rows`, and spreads them out from there. */
static fr_status read_fp8(const reader *r, size_t first, size_t count, uint8_t *rows)
{
    const fr_view *view = r->view;
    const fr_type_info *type = fr_view_type(view);
    fr_tensor bytes = *view->tensor;
    fr_view bare = *view;
    bytes.grid = NULL;
    bare.tensor = &bytes;
    uint8_t *codes = rows + count * (fr_type_bytes(type, view->inputs) - view->inputs);
    FR_TRY(fr_view_read(&bare, r->held, first, count, codes, r->error));

    fr_scale_reader scales = {.tensor = view->tensor};
    const size_t run = scale_run(view);
    for (size_t output = first; output < first + count; output++, codes += view->inputs) {
        const size_t own = stored_row(view, output);
        for (size_t input = 0; input < view->inputs; input += run) {
            float scale;
            FR_TRY(fr_fp8_scale(&scales, view->first_row + (view->transposed ? input : own),
                                view->transposed ? view->first_column + own : input, &scale,
                                r->error));
            rows = apply_scale(type, scale, codes + input, FR_MIN(run, view->inputs - input), rows);
        }
    }
    return FR_OK;
}

fr_status fr_view_read(const fr_view *view, const fr_extents *held, size_t first, size_t count,
                       uint8_t *rows, fr_error *error)
{
    const reader r = {view, held, error};
    if (view->tensor->grid) return read_fp8(&r, first, count, rows);
    const size_t bytes = fr_type_bytes(fr_view_type(view), view->inputs);
    if (fr_view_is_plain(view)) return fetch(&r, WEIGHTS, first, 0, count * bytes, rows);
    for (size_t done = 0, taken; done < count; done += taken) {
        const size_t output = first + done;
        const size_t row = stored_row(view, output);
        uint8_t *out = rows + done * bytes;
        taken = view->transposed ? count - done : 1;
        FR_TRY(view->transposed ? read_columns(&r, output, &taken, out)
               : view->scales   ? read_split_row(&r, row, out)
                                : fetch(&r, WEIGHTS, row, 0, bytes, out));
    }
    return FR_OK;
}
