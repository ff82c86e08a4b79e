/* server.h - the HTTP server: see docs/internals/server.md.
 *
 * A request passes through three kinds of thread, and belongs to one at a time:
 *
 *   HTTP thread    sockets, guards and the status routes; never waits for the others    server.c
 *   workers        JSON, templates, tokens, grammars and large replies, which are slow  job.c
 *   engine thread  submits, steps, and turns new tokens into each API's events          generate.c
 *
 * Each loaded model has an engine thread, and registry.c decides which are loaded.
 */
#pragma once

#include "base/error.h"
#include "forerun_tools.h"

typedef struct name_list {
    const char *const *items;
    size_t count;
} name_list;

/* What it points to must outlive the server. */
typedef struct server_options {
    const char *host;
    int32_t port;      /* 0 takes any free one */
    name_list keys;    /* no two are the same */
    bool keys_share;   /* they then count as one owner */
    name_list origins; /* web origins that may call, besides the server's own; or "*" */
    name_list hosts;   /* names that a server on loopback answers to, besides local ones */
    int32_t max_queue; /* requests that may wait for a slot */
    int32_t max_body_mib;
    int32_t response_store_mib;
    int32_t timeout_s; /* for a request to arrive whole, and for a client to read anything */
    int32_t drain_s;
    int32_t ping_s; /* 0 sends no comments, and an API's own keep-alive at the usual pace */
    const char *slot_folder;     /* NULL if slots cannot be saved */
    int32_t slot_save_mib;       /* for each tenant */
    bool allows_model_changes;   /* clients may download and delete models */
    const fr_settings *settings; /* for those downloads */
    bool no_page;
    bool no_slots;
    bool no_read_ahead;
    void (*on_long_prompt)(size_t tokens,
                           double seconds); /* may be NULL; the engine's thread calls it */
    void (*log)(const char *line);          /* may be NULL; any thread calls it */
    void (*warn)(const char *sentence);     /* may be NULL; any thread calls it */
} server_options;

static inline bool keys_are_apart(const server_options *options)
{
    return options->keys.count > 1 && !options->keys_share;
}

/* The `owner` of requests that have this key, and this cache_salt, which may be empty. It stays the
 * same across restarts, and nobody can choose a salt that gives another's. */
fr_status find_owner(const server_options *options, size_t key, const char *salt, size_t salt_size,
                     uint64_t *owner, fr_error *error);

/* The same for a key that is kept apart, by its text. */
fr_status owner_of_secret(const char *secret, const char *salt, size_t salt_size, uint64_t *owner,
                          fr_error *error);

typedef struct server server;

/* Requests, the grammars kept for them and stored responses share what the engine leaves of the
 * memory budget. With the ample amount, one request has room to check the largest picture. */
enum { WANTED_REQUEST_BYTES = 330 << 20, AMPLE_REQUEST_BYTES = 1320 << 20 };

/* Listens at once, and answers 503 until it has a model. */
fr_status server_start(const server_options *options, server **s, fr_error *error);

/* Such as "http://127.0.0.1:8080". */
const char *server_url(const server *s);
bool server_on_loopback(const server *s);

/* Requests and signals are taken from now on. `name` is what replies call the model, and `path`
 * what it was opened by. All three must outlive the server. */
fr_status server_add_model(server *s, fr_runtime *runtime, const char *name, const char *path,
                           fr_error *error);

enum { USUAL_MODELS = 4, MAX_MODELS = 256 };

/* The room that has been made for a model. */
typedef struct model_grant {
    fr_runtime_share share;
    uint64_t bytes;
    uint64_t device_bytes;
    fr_progress_fn progress; /* which cancels the load when the server stops */
    void *progress_user;
} model_grant;

/* The models on this machine, and how to open them. */
typedef struct model_source {
    const char *models_dir; /* or NULL */
    size_t most_models;
    size_t sequences; /* of each */
    double keep_alive_s;
    bool no_autoload;
    uint64_t budget;        /* for the models, */
    uint64_t request_bytes; /* and besides it */
    uint64_t device_budget; /* or 0 without a GPU */

    /* Each runs on a thread of that model's. The first two run for one model at a time. */
    void *user;
    fr_status (*measure)(void *user, const fr_stored_model *model, fr_runtime_share *share,
                         fr_error *error);
    fr_status (*open)(void *user, const fr_stored_model *model, const model_grant *given,
                      fr_runtime **runtime, fr_error *error);
    void (*close)(void *user, const fr_stored_model *model, fr_runtime *runtime);
    void (*report)(void *user, const fr_stored_model *model, const fr_error *why);
} model_source;

/* In place of server_add_model: a request gets the model that it names. */
fr_status server_offer_models(server *s, const model_source *source, fr_error *error);

/* Reads seconds, or Go's form, as in "1h30m". A negative one, which is for ever, gives -1. */
bool parse_duration(const char *text, double *seconds);

/* Serves until SIGTERM or SIGHUP has drained the requests, or SIGINT has ended them. The caller
 * becomes the engine thread of a model that was added. */
void server_run(server *s);

void server_free(server *s);
