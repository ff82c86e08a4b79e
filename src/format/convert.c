#include <float.h>
#include <math.h>
#include <string.h>

#include "format/checkpoint.h"

static const float LARGEST_HALF = 65504;

fr_status fr_tensor_convert_row(const fr_tensor *tensor, const uint8_t *row,
                                const fr_type_info *type, float *floats, uint8_t *out,
                                fr_error *error)
{
    const size_t width = tensor->shape[0];
    const bool half = type->type == FR_TYPE_F16;
    const float largest = half ? LARGEST_HALF : FLT_MAX;
    fr_type_decode(tensor->type, row, width, floats);
    int bad = 0;
    for (size_t i = 0; i < width; i++) bad |= !(fabsf(floats[i]) <= largest);
    if (bad) {
        return fr_fail(error, FR_ERR_MALFORMED, "%s: tensor %s holds a weight that is not finite%s",
                       tensor->file->path, tensor->name, half ? " as f16" : "");
    }
    if (type == tensor->type) {
        memcpy(out, row, fr_type_bytes(type, width));
    } else {
        type->encode(floats, width, out);
    }
    return FR_OK;
}
