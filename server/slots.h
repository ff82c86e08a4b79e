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
    void (*reply)(struct job *j, size_t tokens, uint64_t bytes); /* NULL unless it acts */
    double start_ms;
    size_t follows; /* the jobs whose numbers are below this */
    struct job *next;
    fr_slot_file *file;
    fr_slot_report report;
} slot_use;

/* Has a prepared action carried out, and ends its job. */
void start_slot_action(struct job *j);

/* ---- On the engine thread ---- */

/* Before a job starts, and after it has ended. Without slots they do nothing. */
void place_in_slot(struct served_model *m, struct job *j);
void leave_slot(struct served_model *m, const struct job *j);

/* So that erasing the slot forgets that text too. */
void note_read_ahead(struct served_model *m, size_t key, size_t id, const fr_next_turn *next);

/* An action waits for the slot's earlier requests. */
void queue_slot_action(struct served_model *m, struct job *j);
bool slot_action_is_due(struct served_model *m);

/* At most one, so that running requests get a step between any two. */
void run_slot_action(struct served_model *m);

void free_slots(struct served_model *m);
