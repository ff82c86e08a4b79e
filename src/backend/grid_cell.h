/* grid_cell.h - a row's place in an image, for multimodal RoPE. It is also valid CUDA. */
#pragma once

#include <stdint.h>

#include "base/half.h"

typedef enum fr_rope_axis { FR_TIME_AXIS, FR_HEIGHT_AXIS, FR_WIDTH_AXIS } fr_rope_axis;
enum { FR_ROPE_AXES = 3 };

/* Text is in the first cell, so it has one position on all axes. */
typedef struct fr_grid_cell {
    uint16_t row;
    uint16_t column;
} fr_grid_cell;

/* What a cell adds to its row's RoPE position on an axis. */
FR_INLINE uint32_t fr_cell_offset(fr_grid_cell cell, uint8_t axis)
{
    return axis == FR_HEIGHT_AXIS ? cell.row : axis == FR_WIDTH_AXIS ? cell.column : 0;
}
