/* changes.h - downloads and removals that clients ask for. They take long, and block. */
#pragma once

#include "server/job.h"

/* Refuses the job under --offline. */
fr_status check_online(job *j, fr_error *error);

/* With its drafter. `progress` may be NULL. It ends early if the server stops. */
fr_status download_model(server *s, const char *name, fr_progress_fn progress, void *user,
                         fr_error *error);

fr_status remove_model(job *j, const char *name, fr_error *error);
