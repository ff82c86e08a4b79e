/* slot.h - what saving and restoring a slot file share. Such a file is a text, and then the records
 * of all that was cached of it. */
#pragma once

#include "engine/prefix/cache.h"
#include "forerun_tools.h"

enum { FR_SLOT_CHECKPOINTS = 4 };

typedef fr_status (*fr_slot_step_fn)(fr_slot_transfer *transfer, fr_error *error);

/* The first member of a save or a restore. */
struct fr_slot_transfer {
    fr_slot_progress progress;
    fr_slot_step_fn step;
    void (*close)(fr_slot_transfer *transfer);

    const fr_request_env *env;
    const fr_shelves *shelves;
    fr_digest owner;
    fr_kv_text text;                  /* whose tokens it owns */
    fr_images *images;                /* the outline that has its spans, or NULL */
    size_t ends[FR_SLOT_CHECKPOINTS]; /* from which the model can go on, the furthest first */
    size_t end_count;
    char *path;
};

/* A span in an FR_SPANS_RECORD. */
typedef struct fr_stored_span {
    uint64_t first;
    uint64_t count;
    fr_digest digest;
} fr_stored_span;

/* Makes one at the start of `size` zeroed bytes. */
fr_status fr_slot_transfer_create(size_t size, fr_engine *engine, const fr_request_options *options,
                                  const char *path, fr_slot_transfer **transfer, fr_error *error);

static inline fr_status fr_slot_go_on(fr_slot_transfer *t, fr_slot_turn turn, fr_slot_step_fn step)
{
    t->progress.turn = turn;
    t->step = step;
    return FR_OK;
}

/* Room for its text's tokens. NULL when out of memory. */
fr_token *fr_slot_make_text(fr_slot_transfer *transfer, size_t count);

/* Notes an end, and returns the most that an earlier one may be. A prompt that is sent again, or
 * without the answer's reasoning, needs those. */
size_t fr_slot_add_end(fr_slot_transfer *transfer, size_t end);

/* Of the first record, which so many follow. It names only the tokenizer and the owner, and so
 * holds in any release. */
fr_kv_header fr_slot_text_header(const fr_slot_transfer *transfer, size_t records);
