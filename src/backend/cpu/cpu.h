/* cpu.h - the CPU back end's state, shared by the files that implement its operations. */
#pragma once

#include "backend/attention.h"
#include "backend/cpu/matrix.h"
#include "backend/project.h"

/* Address space that takes memory only where it is touched. */
typedef struct fr_region {
    uint8_t *bytes;
    size_t size;
} fr_region;

struct fr_rows {
    float *data;
    size_t count;
    size_t width;
    fr_region region;
    struct fr_rows *next;
};

/* Consecutive rows of a part that attend together: a whole tree, or a chain's rows in one page. */
typedef struct fr_row_block {
    const fr_part *part;
    size_t first_row;
    size_t rows;
} fr_row_block;

struct fr_backend {
    const fr_kernels *kernels;
    fr_backend_options options;
    fr_pool *pool;
    fr_rows *rows;

    fr_region scratch; /* a slice for each thread */
    size_t scratch_per_thread;
    fr_region quantized; /* a slice for each projection's input */
    size_t groups_per_input;

    const fr_batch *adapted; /* the pass's batch, if any of its rows has an adapter */
    fr_region terms;         /* these two are for one product: see adapter.h */
    fr_region reduced;

    struct fr_stored_layer *layers;
    fr_region pages[2]; /* of layers without a window, and with: [page][layer][head] */
    size_t page_bytes[2];
    fr_region drafts; /* keys and values of trees' rows: [output][layer][head] */
    size_t draft_bytes;
    fr_row_block *blocks;
};

static inline void *fr_thread_scratch(const fr_backend *backend, size_t thread)
{
    return backend->scratch.bytes + thread * backend->scratch_per_thread;
}

static inline float *fr_row(const fr_rows *rows, size_t index)
{
    return rows->data + index * rows->width;
}

/* What one thread needs. */
size_t fr_project_scratch_size(size_t max_rows, size_t widest_input);
size_t fr_attend_scratch_size(const fr_backend *backend);

/* Calls `run` for each row, on all threads if there are enough rows to pay for that. */
void fr_each_row(fr_backend *backend, void (*run)(void *job, size_t row), void *job, size_t rows);
