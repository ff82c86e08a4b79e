/* loader.h - what fills the slots of an expert cache while passes run.
 *
 * One thread gives the orders. Only creation allocates. */
#pragma once

#include "backend/streaming.h"

/* An order for one expert. It belongs to the loader from `start` until it is no longer busy. */
typedef struct fr_load {
    const fr_experts *experts;
    size_t expert;
    uint8_t *packed;

    size_t unstarted; /* pieces */
    size_t unfinished;
    bool spoiled; /* by an error or a cancellation */
    struct fr_load *next;
} fr_load;

typedef enum fr_load_state { FR_LOAD_BUSY, FR_LOAD_DONE, FR_LOAD_SPOILED } fr_load_state;

typedef struct fr_loader_report {
    uint64_t bytes;
    bool direct;    /* every file takes direct reads, so far */
    fr_error error; /* why the latest load that failed did */
} fr_loader_report;

typedef struct fr_loader fr_loader;
struct fr_loader {
    uint8_t *memory; /* the slots, one after another */
    /* Urgent loads start in order, and the others may wait for them. */
    void (*start)(fr_loader *loader, fr_load *load, bool urgent);
    /* Makes a load urgent, if it has pieces left to start. */
    void (*hurry)(fr_loader *loader, fr_load *load);
    /* Spoils a load that has pieces left to start, and says whether it had. */
    bool (*cancel)(fr_loader *loader, fr_load *load);
    /* With `patient`, waits until the load is no longer busy. */
    fr_load_state (*await)(fr_loader *loader, fr_load *load, bool patient);
    fr_loader_report (*report)(fr_loader *loader);
    void (*destroy)(fr_loader *loader);
};

/* Copies from pinned memory to slots on the weights' device. A loader that is given must be
 * destroyed, even with a failure. */
fr_status fr_uploader_create(const fr_weights *weights, size_t slots, size_t slot_bytes,
                             fr_loader **loader, fr_error *error);
