/* batch.h - tells the device about a pass, in memory, so that the launches stay the same. */
#pragma once

#include "backend/cuda/cuda.h"

/* False is a failure that has been noted. */
bool fr_cuda_batch_create(fr_cuda *cuda);
void fr_cuda_batch_free(fr_cuda *cuda);

/* Uploads the batch unless it is the one that is there. */
fr_device_batch fr_cuda_batch(fr_cuda *cuda, const fr_batch *batch);

/* All but its position and its pages. */
fr_device_path *fr_cuda_stage_path(fr_cuda *cuda, const fr_part *part, const uint32_t *path,
                                   size_t length);

/* Of a part's page `index`. */
fr_page_numbers fr_page_numbers_of(const fr_cuda *cuda, const fr_part *part, size_t index);

/* Sizes that creep up are rounded like this, or each would need a graph of its own. */
static inline size_t fr_power_of_two(size_t least)
{
    size_t power = 1;
    while (power < least) power *= 2;
    return power;
}
