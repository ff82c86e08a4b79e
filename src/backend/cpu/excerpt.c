#include "backend/excerpt.h"

#include <string.h>

#include "backend/cpu/matrix.h"
#include "base/alloc.h"
#include "base/system.h"

/* So a block is the same run of bytes, whether the matrix is packed or mapped. */
_Static_assert(FR_EXCERPT_BLOCK % FR_MAX_PANEL == 0, "a block is whole panels");

uint64_t fr_excerpt_bytes(const fr_matrix *source, size_t blocks)
{
    return blocks * FR_EXCERPT_BLOCK * fr_row_bytes(source);
}

fr_matrix *fr_excerpt_create(const fr_matrix *source, size_t blocks)
{
    const size_t size = fr_excerpt_bytes(source, blocks);
    fr_matrix *excerpt = fr_alloc(1, sizeof *excerpt);
    uint8_t *data = excerpt ? fr_pages_reserve(size, true) : NULL;
    if (!data) {
        fr_free(excerpt);
        return NULL;
    }
    *excerpt = *source;
    excerpt->outputs = blocks * FR_EXCERPT_BLOCK;
    excerpt->data = memcpy(data, source->data, size);
    excerpt->next = NULL;
    return excerpt;
}

void fr_excerpt_free(fr_matrix *excerpt)
{
    if (!excerpt) return;
    fr_pages_release((void *)excerpt->data, excerpt->outputs * fr_row_bytes(excerpt));
    fr_free(excerpt);
}

void fr_excerpt_set(fr_matrix *excerpt, size_t place, const fr_matrix *source, size_t block)
{
    const size_t size = fr_excerpt_bytes(source, 1);
    memcpy((uint8_t *)excerpt->data + place * size, source->data + block * size, size);
}
