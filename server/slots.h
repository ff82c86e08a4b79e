/* slots.h - llama-server's slots, under --slot-save-path.
 *
 * Requests share one cache, so a slot holds no memory. It is a tenant's name for a text: that of
 * the last request which was placed there, or of the last file which was restored. */
#pragma once

#include "forerun_tools.h"
#include "server/slot_text.h"

struct job;
struct served_model;

typedef enum slot_action { SLOT_SAVE, SLOT_RESTORE, SLOT_ERASE } slot_action;

/* A job's part in this. It either generates in a slot, or acts on one. */
typedef struct slot_use {
    bool placed;
    size_t id;

    slot_action action;
    const char *path;
    void (*reply)(struct job *j); /* NULL unless it acts */
    size_t tokens;                /* which that tells */
    uint64_t bytes;
    double start_ms;
    size_t follows; /* the jobs whose numbers are below this */
    struct job *next;
    fr_slot_transfer *transfer; /* one action at a time has one */
    fr_request *reading;        /* of the tokens for which a file had nothing usable */
} slot_use;

/* ---- On the engine thread ---- */

/* Before a job starts, and after it has ended. Without slots they do nothing. */
void place_in_slot(struct served_model *m, struct job *j);
void leave_slot(struct served_model *m, const struct job *j);

/* So that erasing the slot forgets that text too. */
void note_read_ahead(struct served_model *m, size_t key, size_t id, const fr_next_turn *next);

/* Takes an action that is new, or back from a worker. It waits for its slot's earlier requests. */
void take_slot_action(struct served_model *m, struct job *j);

/* Whether an action needs the engine's thread now. */
bool slot_action_is_due(struct served_model *m);

/* Works for a short while, so that running requests get their steps. */
void run_slot_actions(struct served_model *m);

void free_slots(struct served_model *m);
