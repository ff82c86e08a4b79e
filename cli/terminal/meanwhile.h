/* meanwhile.h - reads a chat's history on another thread, while the user types the next message. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "forerun_tools.h"

typedef struct meanwhile {
    fr_runtime *runtime;
    fr_text request;
    pthread_t thread;
    bool started;
    atomic_bool stop;
} meanwhile;

/* Takes over `request`, which ends with an answer. The runtime is the thread's until it is stopped.
 * A failure only costs time later. */
void start_meanwhile(meanwhile *m, fr_runtime *runtime, fr_text request);

/* Waits for one short pass at most. `m` may be all zeros. */
void stop_meanwhile(meanwhile *m);
