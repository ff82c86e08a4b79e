/* tower.h - a vision tower: from one view of a picture to the rows that stand for it in a prompt.
 *
 * Those rows depend on the view alone: not on the threads, the tier or the size of the steps. */
#pragma once

#include "base/pool.h"
#include "kv/key.h"
#include "vision/layout.h"

enum { FR_MAX_VIEW_PATCHES = 1 << 17 };

typedef struct fr_tower fr_tower;

typedef struct fr_tower_info {
    const char *family;
    const char *path;
    fr_processor processor;
    size_t width;       /* the language model's */
    size_t deepstack;   /* an output row is [1 + deepstack][width] */
    bool bidirectional; /* a view's rows see those after them too, as the model's fr_lookahead says
                         */
    uint64_t weight_bytes; /* once it is loaded */
    fr_digest identity;    /* of these very files, and of the processor */
} fr_tower_info;

/* Whether a model's own files hold a tower. */
bool fr_has_own_tower(const fr_checkpoint *checkpoint);

/* Reads only headers, of the projector file at `path` or, if that is NULL, of the model's own
 * files. It checks every setting and tensor, and that the tower fits the model. */
fr_status fr_tower_open(const fr_model *model, const char *path, fr_tower **tower, fr_error *error);
void fr_tower_close(fr_tower *tower);

/* As fr_model_check, for the start of a projector file that is to go with a model's. */
fr_status fr_tower_check(const char *model_path, const char *path, uint64_t size, fr_error *error);

const fr_tower_info *fr_tower_get_info(const fr_tower *tower);

/* Reads the weights, unless that has been done. Any threads may call it at once. It starts
 * `threads` of its own. */
fr_status fr_tower_load(fr_tower *tower, size_t threads, fr_error *error);

/* ---- Encoding one view ---- */

typedef struct fr_encoding fr_encoding;

/* What an encoding of a view of that many tokens holds until it is freed, without its output. */
uint64_t fr_encoding_bytes(const fr_tower *tower, size_t tokens, size_t threads);

typedef struct fr_encoding_options {
    fr_pool *pool; /* used only during a step */
    /* Patches in a step. With 0, a step is as much as takes some tens of milliseconds. */
    size_t step_rows;
} fr_encoding_options;

/* The tower must be loaded. `out` gets a row for each token of the view, row by row of its grid.
 * It and the view must outlive the encoding. */
fr_status fr_encoding_start(const fr_tower *tower, const fr_bitmap *view,
                            const fr_encoding_options *options, float *out, fr_encoding **encoding,
                            fr_error *error);

/* Needs the default float modes. The last step fails if a result is not finite. */
fr_status fr_encoding_step(fr_encoding *encoding, bool *done, fr_error *error);

/* At any time. Takes NULL. */
void fr_encoding_free(fr_encoding *encoding);
