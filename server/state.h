/* state.h - the server's insides, shared by the files of this folder. */
#pragma once

#include "server/ahead.h"
#include "server/http/transport.h"
#include "server/server.h"
#include "server/slots.h"

enum { MAX_DRAFTERS = 16 };

/* Each has workers of its own, so that slow work waits only behind its like. */
typedef enum lane {
    LANE_REQUESTS, /* prepares ordinary bodies */
    LANE_REPLIES,  /* writes or frees what is only a little too much for the engine thread */
    LANE_HEAVY,    /* large or slow bodies, and large replies */
    LANE_ERRANDS,  /* downloads and removals, where there are several models */
    LANES
} lane;

enum { REQUEST_WORKERS = 4, REPLY_WORKERS = 1, HEAVY_WORKERS = 2, ERRAND_WORKERS = 2 };

typedef struct slot_status {
    size_t task;
    size_t key;
    fr_request_options options; /* only the numbers may be read */
    size_t prompt_count;
    size_t prompt_read;
    size_t decoded;
    size_t id; /* SIZE_MAX unless it is placed in a slot */
} slot_status;

/* What is one key's own, or everyone's unless keys are apart. */
typedef struct tenant {
    fr_engine_stats totals; /* both over its requests that have ended */
    fr_drafter_count drafters[MAX_DRAFTERS];
    size_t drafter_count;
    size_t admitted;
    size_t turns_ahead; /* that are yet to be read */
    uint64_t tokens_ahead;
    float *lora_scales; /* NULL until it sets them */
    size_t lora_count;  /* of those; a model may have more once it is loaded again */
    slot_text *slots; /* NULL until it uses one; other threads may read only the counts of tokens */
} tenant;

/* The engine thread's latest figures, so that status routes never wait for a step. */
typedef struct snapshot {
    pthread_mutex_t lock;
    fr_engine_stats stats;
    fr_expert_stats experts; /* no slots unless they stream */
    tenant *tenants;         /* one for each key, or just one */
    size_t tenant_count;
    slot_status *slots;
    size_t busy_slots;
} snapshot;

/* A runtime, and all that the server keeps for it. */
typedef struct served_model {
    server *server;
    fr_runtime *runtime;
    const fr_runtime_info *info;
    const char *name;
    const char *path;
    uint64_t bytes;
    int32_t context;
    size_t slot_count;
    bool speculates;
    bool sees;
    fr_request_options defaults;
    queue arrivals; /* jobs that are new, or back from a worker */
    snapshot snapshot;

    /* The engine thread's own */
    struct job *slot_actions; /* oldest first */
    double slot_pause_ms;     /* since when they have let requests go on */
    size_t slot_uses;
    struct job *jobs; /* oldest first */
    size_t admitted;
    size_t free_slots; /* that no submitted choice is waiting for */
    reading_ahead ahead;
} served_model;

/* The jobs of /models/sse. */
typedef struct watchers {
    pthread_mutex_t lock;
    struct job *first;
    atomic_size_t count;
} watchers;

/* Those of POST /models, which outlast their requests. */
typedef struct downloads {
    pthread_mutex_t lock;
    struct background_download *first;
} downloads;

struct server {
    server_options options;
    struct key_digest *key_digests;
    int64_t started; /* Unix time */
    transport *transport;
    const transport_status *http;
    fr_quota_pool memory;             /* for all that requests hold */
    struct response_store *responses; /* NULL if none are stored */

    /* It has one model or a registry, and neither while the one loads. */
    served_model model;
    _Atomic(served_model *) served;
    _Atomic(struct registry *) registry;
    atomic_size_t slot_count;  /* of all the models that it may hold; 0 until it is ready */
    atomic_size_t model_users; /* jobs that hold one of the registry's */
    _Atomic(served_model *) moves_a_slot; /* the one that has a slot's file open, if any */
    watchers watchers;
    downloads downloads;

    queue lanes[LANES];
    atomic_size_t unprepared; /* requests that wait for a worker, or are in its hands */
    atomic_size_t preparing;  /* workers of LANE_REQUESTS that are busy */
    pthread_t threads[1 + REQUEST_WORKERS + REPLY_WORKERS + HEAVY_WORKERS + ERRAND_WORKERS];
    size_t thread_count;
};

static inline size_t tenant_count(const server *s)
{
    return keys_are_apart(&s->options) ? s->options.keys.count : 1;
}

static inline size_t tenant_index(const server *s, size_t key)
{
    return keys_are_apart(&s->options) ? key : 0;
}

/* Use it under the snapshot's lock. */
static inline tenant *tenant_of(const served_model *m, size_t key)
{
    return &m->snapshot.tenants[tenant_index(m->server, key)];
}

/* generate.c: `m` starts with only its queue and its lock, and must be closed even after a failure.
 */
fr_status open_served_model(served_model *m, server *s, fr_runtime *runtime, fr_error *error);
void close_served_model(served_model *m);

/* Frees all that needs the runtime. It keeps what its tenants have set, and can be opened again. */
void vacate_served_model(served_model *m);

/* Waits a while for jobs, and takes one step. False once its queue is closed and no job is left. */
bool step_served_model(served_model *m);
bool step_embedder(served_model *m); /* embedding.c */

/* job.c: hands a request that has kept its body to a worker. */
void queue_exchange(exchange *e);

/* http/guard.c */
fr_status digest_keys(server *s, fr_error *error);

/* Sets the exchange's key and the headers for browsers. Returns STATUS_OK, or why it goes no
 * further. */
int check_request(const server *s, exchange *e, fr_error *why);

/* log.c: does nothing without -v. */
void log_line(const server *s, const char *format, ...) FR_PRINTF(2, 3);

/* Does nothing if it had the same sentence lately. */
void log_warning(const server *s, const char *sentence);
