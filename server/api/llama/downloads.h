/* downloads.h - what models.c and downloads.c share. */
#pragma once

#include "server/job.h"

/* Refuses the job under `serve -m`. */
fr_status need_registry(job *j, fr_error *error);

/* Writes llama-server's reply to an order. */
fr_status succeed(job *j);

/* Whether there was one under this name, which may be NULL. What it has fetched is kept. */
bool stop_download(server *s, const char *name);

/* Appends an item of /models for each download that is not among these. */
void put_downloads(query *q, const model_list *listed);
