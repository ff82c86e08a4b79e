/* cache.h - an engine's prefixes on disk: its folder, if it has one, and the identity under which
 * they go there or into slot files. See docs/internals/scheduling.md.
 *
 * Once it is made, nothing here can fail a request: any failure costs only time. */
#pragma once

#include "engine/prefix/shelves.h"
#include "kv/writer.h"

/* Fewer tokens than these are neither saved nor looked for. */
enum { FR_WORTH_STORING = 16 };

/* How far the writer's thread has come with the identity. */
typedef enum fr_naming {
    FR_NAME_AWAITED, /* the folder may hold something under it */
    FR_NAME_NEW,     /* it is still being worked out, for a model that the folder has not seen */
    FR_NAME_KNOWN,
    FR_NAME_MISSING,
} fr_naming;

/* A record that spares the next process from hashing a model's files. */
typedef struct fr_model_note {
    fr_kv_header header;
    fr_digest digest;
} fr_model_note;

typedef struct fr_prefix_cache {
    fr_shelves shelves;
    _Atomic fr_naming naming;
    fr_engine_stats *stats;

    /* With a folder: */
    fr_kv_writer *writer;
    fr_kv_store store;
    fr_model_note notes[FR_MOST_FILE_SETS];
    size_t interval;
    double fetch_ms; /* that the engine's thread may still spend on copies from a GPU */
    double read_ms;  /* what recent restores took, and read */
    double read_bytes;
    fr_log_fn log;
    void *log_user;
} fr_prefix_cache;

/* Whether the options' folder, if they have one, would do. It is made if need be. */
fr_status fr_prefix_cache_check(const fr_engine_options *options, fr_error *error);

/* The positions after which a prompt should leave a checkpoint to be saved, or 0. */
size_t fr_prefix_cache_interval(const fr_model *model, const fr_engine_options *options);

/* Once the scheduler and the drafters are there. Free it even if this fails, and before those. */
fr_status fr_prefix_cache_create(const fr_request_env *env, fr_backend *backend,
                                 const fr_engine_options *options, fr_engine_stats *stats,
                                 fr_prefix_cache **cache, fr_error *error);

/* Both finish writing. */
void fr_prefix_cache_free(fr_prefix_cache *cache);
void fr_prefix_cache_flush(fr_prefix_cache *cache);

/* After a step that took so long, or with 0 when nobody waits for the engine. */
void fr_prefix_cache_tend(fr_prefix_cache *cache, double step_ms);

/* Brings its figures up to date. */
void fr_prefix_cache_count(const fr_prefix_cache *cache);

/* Waits until the shelves have their identities. For one thread at a time, which may be any. */
fr_status fr_prefix_cache_name(fr_prefix_cache *cache, fr_error *error);

/* What computing so many tokens of a prompt is likely to take. */
double fr_prefix_cache_cost_ms(const fr_prefix_cache *cache, size_t tokens);
