/* beside.h - the drafters that came with a model: in its folder, its repository or its manifest. */
#pragma once

#include "hub/names.h"

enum { FR_HUB_MOST_COMPANIONS = 8 };

typedef struct fr_hub_companion {
    const char *path; /* on this machine, where a repository's file may not be yet */
    const char *name; /* "owner/repo:FILE" if it is not; otherwise NULL */
    int64_t size;     /* of a repository's, or -1 */
    bool is_head;     /* its name says so, and anything else under that name is another model */
} fr_hub_companion;

/* Everything lives in the arena that it was found with. */
typedef struct fr_hub_companions {
    const char *source;                             /* "beside", "repository" or "manifest" */
    const char *repo;                               /* of which the model is a snapshot, or NULL */
    fr_hub_listing snapshot;                        /* that commit's files */
    fr_hub_stem stem;                               /* of the model's own name */
    fr_hub_companion items[FR_HUB_MOST_COMPANIONS]; /* best first */
    size_t count;
} fr_hub_companions;

/* Goes by names alone, and uses no network. What cannot be read is passed over. */
fr_status fr_hub_find_companions(fr_arena *arena, const char *model, fr_hub_companions *found,
                                 fr_error *error);
