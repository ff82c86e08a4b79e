/* streaming.h - brings experts that are not resident from a file into the slots of a cache.
 *
 * An expert comes in two or three pieces, which threads may read and pack at once. */
#pragma once

#include "backend/experts.h"

typedef enum fr_look_ahead_mode {
    FR_LOOK_AHEAD_MEASURED,
    FR_LOOK_AHEAD_ALWAYS,
    FR_LOOK_AHEAD_NEVER,
} fr_look_ahead_mode;

/* Where routed experts are kept, if they are not to be resident. */
typedef struct fr_streaming {
    bool map;             /* in place in their files, as far as their layout allows */
    uint64_t cache_bytes; /* or in a cache of this size, the readers' buffers included */
    uint64_t least_bytes; /* to which an engine that needs the room may shrink it */
    char policy[16];
    fr_look_ahead_mode look_ahead;
    float host_share; /* of a full cache's misses, which a GPU leaves to the host */
} fr_streaming;

/* Before planning. */
void fr_weights_set_streaming(fr_weights *weights, const fr_streaming *streaming);
const fr_streaming *fr_weights_streaming(const fr_weights *weights);

/* The first mixture that a cache would serve, or NULL. Beside a GPU, the host's have none. */
const fr_mixture *fr_weights_cacheable(const fr_weights *weights);

/* Of one expert. */
size_t fr_experts_packed_size(const fr_experts *experts);

size_t fr_experts_pieces(const fr_experts *experts);
fr_extents fr_experts_extents(const fr_experts *experts, size_t expert, size_t piece);

/* What one thread needs for packing. */
size_t fr_pack_scratch_size(const fr_weights *weights);

typedef struct fr_packing {
    const fr_weights *weights;
    const fr_extents *held; /* the piece's extents with their bytes, or NULL to read the file */
    uint8_t *scratch;
    fr_error *error;
} fr_packing;

/* Fills in one piece of the packed expert at `packed`. */
fr_status fr_experts_pack(const fr_packing *packing, const fr_experts *experts, size_t expert,
                          size_t piece, uint8_t *packed);

/* ---- Loaders, which fill slots while passes run. One thread gives the orders. ---- */

/* An order for one expert. It belongs to the loader from `start` until it is no longer busy. */
typedef struct fr_expert_load {
    const fr_experts *experts;
    size_t expert;
    uint8_t *packed;

    size_t unstarted; /* pieces */
    size_t unfinished;
    bool spoiled; /* by an error or a cancellation */
    struct fr_expert_load *next;
} fr_expert_load;

typedef enum fr_load_state { FR_LOAD_BUSY, FR_LOAD_DONE, FR_LOAD_SPOILED } fr_load_state;

typedef struct fr_loader_report {
    uint64_t bytes;
    bool direct;    /* every file takes direct reads, so far */
    fr_error error; /* why the latest load that failed did */
} fr_loader_report;

typedef struct fr_expert_loader fr_expert_loader;
struct fr_expert_loader {
    uint8_t *memory; /* the slots, one after another */
    /* Urgent loads start in order, and the others may wait for them. */
    void (*start)(fr_expert_loader *loader, fr_expert_load *load, bool urgent);
    /* Makes a load urgent, if it has pieces left to start. */
    void (*hurry)(fr_expert_loader *loader, fr_expert_load *load);
    /* Spoils a load that has pieces left to start, and says whether it had. */
    bool (*cancel)(fr_expert_loader *loader, fr_expert_load *load);
    /* With `patient`, waits until the load is no longer busy. */
    fr_load_state (*await)(fr_expert_loader *loader, fr_expert_load *load, bool patient);
    fr_loader_report (*report)(fr_expert_loader *loader);
    void (*destroy)(fr_expert_loader *loader);
};

/* Copies from the host's memory to slots on the weights' GPU. A loader that is given must be
 * destroyed, even with a failure. */
fr_status fr_uploader_create(const fr_weights *weights, size_t slots, size_t slot_bytes,
                             fr_expert_loader **loader, fr_error *error);
