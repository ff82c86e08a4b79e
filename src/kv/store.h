/* store.h - a private folder of records, one in each file.
 *
 * A file's name tells its parent, and there is no index and no lock. So processes share a folder
 * without knowing of each other, and any file may be lost at any time. Links are never followed. */
#pragma once

#include "kv/record.h"

enum { FR_MAX_STORED_FILES = 1 << 16 };

typedef struct fr_kv_store {
    char *path; /* absolute */
    uint64_t budget;

    /* For one writing thread at a time: what the folder held when it was counted, and what this
     * process has added since. */
    uint64_t bytes;
    size_t files;
    uint64_t added;
} fr_kv_store;

/* Makes the folder if need be, and refuses another user's, or one that all can write to. Free
 * `path` after. */
fr_status fr_kv_store_init(fr_kv_store *store, const char *path, uint64_t budget, fr_error *error);

/* A descriptor to close. It is opened for each job, and made again if it has been deleted. */
fr_status fr_kv_store_open(const fr_kv_store *store, int *folder, fr_error *error);

/* A file's name has the first half of each digest. */
typedef struct fr_kv_store_name {
    uint64_t parent[2];
    uint64_t own[2];
    fr_kv_record_kind kind;
} fr_kv_store_name;

static inline fr_kv_store_name fr_kv_store_name_of(uint32_t kind, fr_digest parent, fr_digest own)
{
    return (fr_kv_store_name){
        {parent.words[0], parent.words[1]}, {own.words[0], own.words[1]}, kind};
}

static inline bool fr_kv_store_means(const uint64_t half[2], fr_digest digest)
{
    return half[0] == digest.words[0] && half[1] == digest.words[1];
}

/* ---- Reading, on any thread ---- */

/* Visits each name that a record could have, until told to stop. */
void fr_kv_store_visit(int folder, bool (*visit)(void *user, const fr_kv_store_name *name),
                       void *user);

/* False unless there is a whole record of that name. */
bool fr_kv_store_peek(int folder, const fr_kv_store_name *name, fr_kv_header *header);

/* Reads the payload, if `suits` its header, which then counts as just used. A record that proves
 * damaged is removed. */
bool fr_kv_store_read(int folder, const fr_kv_store_name *name,
                      bool (*suits)(const void *user, const fr_kv_header *header), const void *user,
                      void *payload);

/* ---- Writing ---- */

/* Whether this record is there already. It then counts as just used. */
bool fr_kv_store_refresh(int folder, const fr_kv_header *header);

typedef struct fr_kv_store_addition {
    const fr_kv_header *header;
    const void *payload;
    const fr_kv_store_name *parent; /* without which it would be of no use; or NULL */
    /* Asked last of all, about a payload that may have changed while it was written; or NULL. */
    bool (*was_steady)(void *user);
    void *user;
} fr_kv_store_addition;

/* Makes room first. FR_ERR_CANCELLED is no failure: it was not worth writing, or not steady. */
fr_status fr_kv_store_write(fr_kv_store *store, int folder, const fr_kv_store_addition *entry,
                            fr_error *error);

void fr_kv_store_unlink(int folder, const fr_kv_store_name *name);

/* Counts the folder, removes what killed writers left, and evicts what is past the budget. */
void fr_kv_store_tidy(fr_kv_store *store, int folder);
