/* machine.h - a simulated machine under a real runtime.
 *
 * Time passes only in passes, by a table of costs. The target's passes are recorded into a trace,
 * or else answered from one. The linker sends a few of the library's own calls here, so all that
 * lies above a pass is the product's own code. */
#pragma once

#include "trace.h"

enum { MOST_COST_POINTS = 32 };

/* Milliseconds by rows: straight between its points, and on past the last. */
typedef struct cost_curve {
    size_t count;
    double rows[MOST_COST_POINTS];
    double ms[MOST_COST_POINTS];
} cost_curve;

/* From "1:51,4:76,8:148". */
fr_status cost_curve_read(const char *text, cost_curve *curve, fr_error *error);
double cost_curve_at(const cost_curve *curve, size_t rows);

typedef struct machine_counts {
    double ms;
    size_t steps; /* a draft model's passes that give logits */
    size_t step_rows;
    size_t read_rows; /* of its other passes */
    size_t wrong_rows;
    size_t unknown_rows; /* those of them that the trace lacks */
} machine_counts;

typedef struct machine {
    trace *trace;
    cost_curve pass_cost;
    cost_curve step_cost;
    double jitter; /* the standard deviation of the logarithm of each time */
    uint64_t seed;
    bool hides_wrong_rows;
    machine_counts counts;
} machine;

/* For this thread, before the runtime is opened. The first model that loads is the target. */
void machine_start(machine *m);
void machine_stop(void);
