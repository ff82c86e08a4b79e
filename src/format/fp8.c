#include "format/fp8.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"

enum { USUAL_BLOCK = 128, E8M0_BIAS = 127 };

/* Bytes that nothing can mistake for weights. */
static const fr_type_info CODES = {FR_TYPE_OTHER, .name = "f8_e4m3", .block_size = 1,
                                   .block_bytes = 1};

/* ---- What config.json says ---- */

static bool says(const fr_json *object, const char *key, const char *value)
{
    return strcmp(fr_json_string(fr_json_get(object, key), ""), value) == 0;
}

/* compressed-tensors has a scheme for each group of layers. NULL past the last. */
static const fr_json *scheme_of(const fr_json *quantization, size_t index)
{
    const fr_json *groups = fr_json_get(quantization, "config_groups");
    return fr_json_is(groups, FR_JSON_OBJECT) && index < groups->count
               ? fr_json_get(&groups->members[index].value, "weights")
               : NULL;
}

bool fr_fp8_is_stated(const fr_json *quantization)
{
    static const char METHOD[] = "quant_method";
    if (says(quantization, METHOD, "fp8") || says(quantization, METHOD, "fbgemm_fp8")) return true;
    if (says(quantization, METHOD, "modelopt") || !fr_json_get(quantization, METHOD))
        return says(quantization, "quant_algo", "FP8");
    /* Transforms are rotations, which the weights would expect of their inputs. */
    const fr_json *transforms = fr_json_get(quantization, "transform_config");
    if (!says(quantization, METHOD, "compressed-tensors") ||
        (fr_json_is(transforms, FR_JSON_OBJECT) && transforms->count))
        return false;
    size_t count = 0;
    for (const fr_json *scheme; (scheme = scheme_of(quantization, count)) != NULL; count++) {
        if (!says(scheme, "type", "float") ||
            fr_json_number(fr_json_get(scheme, "num_bits"), 0) != 8)
            return false;
    }
    return count > 0;
}

/* The rows of a block (axis 0), or its columns. */
static uint64_t stated_block(const fr_json *settings, size_t axis)
{
    static const char KEY[] = "quantization_config";
    const fr_json *quantization = fr_json_get(settings, KEY);
    if (!quantization) quantization = fr_json_get(fr_json_get(settings, "text_config"), KEY);
    const fr_json *sizes = fr_json_get(quantization, "weight_block_size");
    for (size_t i = 0; !sizes && scheme_of(quantization, i); i++)
        sizes = fr_json_get(scheme_of(quantization, i), "block_structure");
    int64_t size = 0;
    const bool stated = sizes && sizes->kind == FR_JSON_ARRAY && sizes->count == 2 &&
                        fr_json_integer(&sizes->items[axis], &size) && size > 0;
    return stated ? (uint64_t)size : USUAL_BLOCK;
}

/* ---- Pairing weights with scales ---- */

static uint64_t count_from(const fr_tensor *tensor, size_t dim)
{
    uint64_t count = 1;
    for (; dim < FR_MAX_DIMS; dim++) count *= tensor->shape[dim];
    return count;
}

/* The size of the blocks when `blocks` of them cover `size`, or 0 if none does. */
static uint64_t block_size(uint64_t size, uint64_t blocks, uint64_t stated)
{
    if (blocks == 1) return size;
    if (blocks == FR_DIV_UP(size, stated)) return stated;
    return blocks && size % blocks == 0 ? size / blocks : 0;
}

/* Scales may leave out the axes along which they do not vary. False if they fit in no way. */
static bool lay_grid(const fr_json *settings, const fr_tensor *weights, fr_scale_grid *grid)
{
    const fr_tensor *scales = &grid->scales;
    const uint64_t count = count_from(scales, 0), matrices = count_from(weights, 2);
    grid->matrix_rows = grid->block_rows = weights->shape[1];
    grid->block_columns = weights->shape[0];
    if (count == 1) {
        grid->matrix_rows = grid->block_rows = count_from(weights, 1);
        return true;
    }
    if (scales->dims < weights->dims) {
        if (count == matrices) return true;
        grid->block_rows = 1;
        return scales->shape[0] == weights->shape[1] && count == count_from(weights, 1);
    }
    grid->block_rows = block_size(weights->shape[1], scales->shape[1], stated_block(settings, 0));
    grid->block_columns =
        block_size(weights->shape[0], scales->shape[0], stated_block(settings, 1));
    return grid->block_rows && grid->block_columns && count_from(scales, 2) == matrices;
}

static bool holds_exponents(const fr_tensor *scales)
{
    const char *type = scales->type->name;
    return (strcmp(type, "u8") == 0 || strcmp(type, "f8_e8m0") == 0) &&
           scales->bytes == count_from(scales, 0);
}

/* Despite its name, a weight_scale_inv multiplies too. */
static const fr_tensor *find_scales(const fr_checkpoint *checkpoint, const char *weights)
{
    static const struct {
        const char *replaced, *ending;
    } SPELLINGS[] = {
        {"", "_scale_inv"}, {"", "_scale"}, {"", "_weight_scale"}, {".weight", ".scale"}};
    for (size_t i = 0; i < FR_COUNT_OF(SPELLINGS); i++) {
        if (!fr_text_ends_with(weights, SPELLINGS[i].replaced)) continue;
        char name[256];
        const int stem = (int)(strlen(weights) - strlen(SPELLINGS[i].replaced));
        if (snprintf(name, sizeof name, "%.*s%s", stem, weights, SPELLINGS[i].ending) >=
            (int)sizeof name)
            break;
        const fr_tensor *scales = fr_checkpoint_find(checkpoint, name);
        if (scales) return scales;
    }
    return NULL;
}

static fr_status join(fr_checkpoint *checkpoint, fr_tensor *weights, const fr_tensor *scales,
                      fr_error *error)
{
    fr_scale_grid *grid = fr_arena_alloc(&checkpoint->arena, 1, sizeof *grid);
    if (!grid) return fr_fail_memory(error);
    *grid = (fr_scale_grid){*scales, .origin = weights->offset};
    const char *path = weights->file->path;
    if (weights->bytes != count_from(weights, 0)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: tensor %s does not have a byte for each weight", path, weights->name);
    }
    if (!holds_exponents(scales) && (!scales->type->decode || scales->type->block_size > 1)) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "%s: tensor %s has the unsupported type %s", path,
                       scales->name, scales->type->name);
    }
    if (!lay_grid(checkpoint->settings, weights, grid)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: the shape of tensor %s does not fit that of %s", path, scales->name,
                       weights->name);
    }
    weights->type = &CODES;
    weights->grid = grid;
    return FR_OK;
}

static bool is_range(const char *name)
{
    static const char *const ENDINGS[] = {"input_scale",   ".input_scale_ub", "activation_scale",
                                          ".output_scale", ".q_scale",        ".k_scale",
                                          ".v_scale",      ".kv_scale",       ".prob_scale"};
    for (size_t i = 0; i < FR_COUNT_OF(ENDINGS); i++) {
        if (fr_text_ends_with(name, ENDINGS[i])) return true;
    }
    return false;
}

fr_status fr_fp8_join_scales(fr_checkpoint *checkpoint, fr_error *error)
{
    fr_tensor *tensors = checkpoint->tensors;
    bool *joined = NULL; /* for each tensor: it is another's scales */
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        if (strcmp(tensors[i].type->name, CODES.name) != 0 || !tensors[i].bytes) continue;
        const fr_tensor *scales = find_scales(checkpoint, tensors[i].name);
        if (!scales) continue;
        if (!joined)
            joined = fr_arena_alloc(&checkpoint->arena, checkpoint->tensor_count, sizeof *joined);
        if (!joined) return fr_fail_memory(error);
        FR_TRY(join(checkpoint, &tensors[i], scales, error));
        joined[scales - tensors] = true;
    }
    if (!joined) return FR_OK;
    size_t kept = 0;
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        if (!joined[i] && !is_range(tensors[i].name)) tensors[kept++] = tensors[i];
    }
    checkpoint->tensor_count = kept;
    return FR_OK;
}

/* ---- Reading ---- */

static fr_status read_scales(fr_scale_reader *reader, uint64_t index, fr_error *error)
{
    const fr_tensor *scales = &reader->tensor->grid->scales;
    const bool exponents = holds_exponents(scales);
    const size_t size = exponents ? 1 : scales->type->block_bytes;
    const uint64_t first = index - index % FR_COUNT_OF(reader->values);
    const size_t count = FR_MIN(FR_COUNT_OF(reader->values), count_from(scales, 0) - first);
    uint8_t stored[sizeof reader->values];
    FR_TRY(fr_file_read(scales->file, scales->offset + first * size, stored, count * size, error));
    if (!exponents) fr_type_decode(scales->type, stored, count, reader->values);
    for (size_t i = 0; exponents && i < count; i++)
        reader->values[i] = ldexpf(1, stored[i] - E8M0_BIAS);
    reader->first = first;
    reader->count = count;
    return FR_OK;
}

fr_status fr_fp8_scale(fr_scale_reader *reader, uint64_t row, uint64_t column, float *scale,
                       fr_error *error)
{
    const fr_tensor *tensor = reader->tensor;
    const fr_scale_grid *g = tensor->grid;
    row += fr_fp8_first_row(tensor);
    const uint64_t block_row = row / g->matrix_rows * FR_DIV_UP(g->matrix_rows, g->block_rows) +
                               row % g->matrix_rows / g->block_rows;
    const uint64_t index =
        block_row * FR_DIV_UP(tensor->shape[0], g->block_columns) + column / g->block_columns;
    if (index - reader->first >= reader->count) FR_TRY(read_scales(reader, index, error));
    *scale = reader->values[index - reader->first];
    return FR_OK;
}
