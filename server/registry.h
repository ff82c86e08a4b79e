/* registry.h - the models that a server offers, and which of them are loaded.
 *
 * A request claims its model, and a model that is claimed is never unloaded. Under `serve -m` there
 * is no registry: only the list works, and it has that one model. Any thread may call these. */
#pragma once

#include "base/arena.h"
#include "forerun_tools.h"
#include "server/state.h"

typedef struct offer offer;

/* ---- Claims ---- */

/* What a request asks of the model that it names. */
typedef struct claim_terms {
    bool may_load;
    bool only_reads; /* it is brief and does not count as a use, so it needs no turn */
    bool sets_keep_alive;
    double keep_alive_s; /* negative is for ever */
} claim_terms;

typedef struct claim {
    claim_terms terms;
    served_model *served; /* once it is granted */
    int status;           /* or why it never will be; 0 until then */
    fr_error why;
    double waited_ms;

    /* The registry's own */
    struct claim *next;
    exchange *exchange;
    offer *offer;
    double since_ms;
} claim;

/* Gives the exchange a claim unless it has one, and may read the disk. Returns an HTTP status.
 * After STATUS_OK the claim may yet have to wait. */
int claim_model(exchange *e, const char *name, claim_terms terms, fr_error *why);

/* Takes the exchange, and queues it for a worker again when its claim is granted or has failed. */
void wait_for_model(exchange *e);

/* Before the exchange's last piece, and after all that points into the model is freed. */
void release_model(exchange *e);

/* ---- Orders. These may read the disk, return an HTTP status, and wait for nothing else. ---- */

int order_load(server *s, const char *name, double keep_alive_s, fr_error *why);

/* It goes as soon as it is idle. */
int order_unload(server *s, const char *name, fr_error *why);

/* After a download or a removal: what is gone or replaced is unloaded as soon as it is idle. */
void models_changed(server *s);

/* ---- The list: model_list.c ---- */

typedef enum model_state { MODEL_UNLOADED, MODEL_LOADING, MODEL_LOADED } model_state;

typedef struct model_status {
    const char *name;
    const char *path;
    const fr_stored_model *local; /* NULL under -m */
    model_state state;            /* one that waits for room is loading */
    const char *failure;          /* of its last load, or NULL */
    bool embeds;                  /* or reranks, and does not generate */
    bool sees;

    /* If it is loaded */
    served_model *served;
    uint64_t bytes;  /* of the budget */
    int64_t expires; /* Unix time, or 0 for never */
} model_status;

/* Its loaded models stay so until it is freed, which must be soon. Start from {0}. */
typedef struct model_list {
    model_status *items;
    size_t count;

    struct registry *registry;
    fr_store_listing *listing;
    fr_arena arena;
} model_list;

/* With `rescan` it reads the disk. Without, it has only those that are loaded or loading. */
fr_status list_models(server *s, bool rescan, model_list *list, fr_error *error);

/* A list of one, from the disk. Returns an HTTP status. */
int list_one_model(server *s, const char *name, model_list *list, fr_error *why);
void free_model_list(model_list *list);

/* ---- For the server itself ---- */

fr_status open_registry(server *s, const model_source *source, struct registry **r,
                        fr_error *error);

/* Keeps its clocks until close_registry has been called and every model is unloaded. */
void run_registry(struct registry *r);
void close_registry(struct registry *r);
void free_registry(struct registry *r);

/* Gives the states of those in the list's listing, or else lists what is loaded or loading. Even
 * after a failure, the loaded ones stay until the list is let go of. */
fr_status fill_list(struct registry *r, model_list *list, fr_error *error);
void let_go_of_list(struct registry *r, model_list *list);

const model_source *source_of(const struct registry *r);

/* A request is on its way: see interrupt_reading_ahead. */
void interrupt_models(struct registry *r);
