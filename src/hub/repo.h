/* repo.h - what the parts of the downloader share: the job, and a repository's list of files. */
#pragma once

#include <limits.h>

#include "base/arena.h"
#include "base/error.h"
#include "forerun_tools.h"

/* What the hub asks of the layer that knows models. */
typedef struct fr_hub_loader {
    /* Fails as opening the model would. `path` is a folder that lacks its weights, or the start of
     * a GGUF file that will have `size` bytes. */
    fr_status (*check)(const char *path, uint64_t size, fr_error *error);
    bool (*is_draft_head)(const char *folder); /* which needs no tokenizer */
    bool (*is_embedder)(const char *folder);   /* whose modules.json says how it pools */
    /* As `check`, for the start of a tower's file. Without it, any tower is downloaded. */
    fr_status (*check_tower)(const char *model, const char *path, uint64_t size, fr_error *error);
} fr_hub_loader;

/* One call of fr_resolve. Every string and array of the job lives in its arena. */
typedef struct fr_hub_job {
    fr_arena arena;
    fr_resolve_options options;
    const char *repo; /* "owner/repo" */
    const char *tag;  /* what followed the colon, or NULL */
    const fr_hub_loader *loader;
    bool is_drafter;                  /* which nobody named, so its weights are announced */
    const struct fr_hub_listing *pin; /* the commit to read in place of the newest, or NULL */
    bool is_pull;                     /* so its name is no path */
    bool is_registry;                 /* it talks to Ollama's, and not to the hub */
    bool skips_tower;                 /* the user has another, or wants none */
    bool with_vision; /* what only images need is wanted too, though a model is whole without it */
    bool checking;    /* weights are being downloaded, so the loader may refuse them */
    const char *tower_of;  /* the path of a model, while its tower is being downloaded */
    char folder[PATH_MAX]; /* the repository's folder in the cache */
    char locks[PATH_MAX];
} fr_hub_job;

typedef struct fr_hub_file {
    const char *path;
    const char *blob; /* its name among the blobs, which as a rule is its hash; NULL if unknown */
    int64_t size;     /* -1 if unknown */
} fr_hub_file;

/* The files of one commit. Start from {0}. */
typedef struct fr_hub_listing {
    const char *commit;
    fr_hub_file *files;
    size_t count;
    size_t capacity;
} fr_hub_listing;

/* Copies the file's strings. */
fr_status fr_hub_listing_add(fr_arena *arena, fr_hub_listing *listing, fr_hub_file file,
                             fr_error *error);
const fr_hub_file *fr_hub_listing_find(const fr_hub_listing *listing, const char *path);

enum { FR_HUB_LONGEST_NAME = 128 };

/* Whether `name`, which may be NULL, is safe as one part of a path and of a URL. */
bool fr_hub_is_plain_name(const char *name);

/* Whether a repository's name for a file leads to a place in its snapshot. */
bool fr_hub_stays_inside(const char *path);

/* Of ASCII, whatever the locale. */
void fr_hub_lower(char *text);

/* Formats a path or a URL, and refuses one that does not fit. */
fr_status fr_hub_format(char out[PATH_MAX], fr_error *error, const char *format, ...)
    FR_PRINTF(3, 4);

/* Fails if the loader finds the model unsupported. Any other fault may only mean that too
 * little has arrived, and is left for whoever opens the model. */
fr_status fr_hub_check(const fr_hub_job *job, const char *path, uint64_t size, fr_error *error);

/* Ends the download of a tower, which failed with `why` unless `status` is FR_OK. A model does
 * without one that cannot run, and the user is told. */
fr_status fr_hub_end_tower(fr_hub_job *job, fr_status status, const fr_error *why, fr_error *error);

/* Calls the progress function, which may cancel the job. */
fr_status fr_hub_report(const fr_hub_job *job, const char *what, uint64_t done, uint64_t total,
                        fr_error *error);
