/* ahead.h - reads a conversation as its next turn will render it, while the server is idle.
 *
 * All but `interrupt_reading_ahead` is for the engine thread. */
#pragma once

#include "base/quota.h"
#include "forerun.h"

struct job;
struct served_model;

/* Start from {0}. */
typedef struct reading_ahead {
    struct turn *turns;  /* oldest first */
    fr_request *request; /* that reads the first, or NULL */
    double idle_since_ms;
    fr_quota quota; /* for rendering it */
} reading_ahead;

/* Keeps the conversation of a job that has been answered, if a next turn could gain from that. */
void expect_next_turn(struct served_model *m, const struct job *j);

/* How long until there is something to read, or -1 if no turn is expected. */
int32_t time_to_read_ahead(const struct served_model *m);

/* For when no job is left. Reads a few tokens if it is time to, and returns whether the engine then
 * holds its request. */
bool read_ahead(struct served_model *m);

/* Takes its request out of the engine, for real work. What it has read stays cached. */
void pause_reading_ahead(struct served_model *m);

/* A request is on its way, so a template that is being rendered must give up. */
static inline void interrupt_reading_ahead(reading_ahead *ahead)
{
    ahead->quota.cancelled = true;
}

void stop_reading_ahead(struct served_model *m);
