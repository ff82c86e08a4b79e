/* task_hooks.h - what a chat task, from a layer above, tells the request that it was applied to. */
#pragma once

#include "forerun.h"

typedef struct fr_task_hooks fr_task_hooks;

struct fr_task_hooks {
    const char *refusal;       /* why the request cannot be submitted; the rest is then NULL */
    const fr_grammar *steered; /* the part of the task's grammar to draw from; or NULL for all */
    const struct fr_images *images; /* of its prompt, or NULL */

    /* These tell which bytes of an answer a stop string may match, as reasoning and calls are not
     * among them. Each answer has a reader of its own. */
    fr_status (*open)(const fr_task_hooks *hooks, void **reader, fr_error *error);
    /* Takes the next bytes. Returns a flag for each byte of the answer, of which the first
     * `*settled` are final, or NULL if memory ran out. */
    const char *(*read)(void *reader, const char *text, size_t size, bool last, size_t *settled);
    void (*close)(void *reader);
};
