/* transport.h - HTTP as the rest of the server sees it: whole requests in, replies out in pieces.
 *
 * It knows no routes and no framing of events. It notices a client that has left, bounds what slow
 * or greedy ones can hold, and drains on a signal. Nothing outside this folder knows of libevent.
 */
#pragma once

#include "base/buffer.h"
#include "base/quota.h"
#include "server/queue.h"

enum {
    STATUS_OK = 200,
    STATUS_NO_CONTENT = 204,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_WRONG_METHOD = 405,
    STATUS_TOO_LARGE = 413,
    STATUS_QUEUE_FULL = 429,
    STATUS_FAILED = 500,
    STATUS_NOT_SUPPORTED = 501,
    STATUS_UNAVAILABLE = 503,
};

enum { MAX_BACKLOG = 4 << 20 }; /* of a stream, before its answer waits for the client */

/* In a stream, this byte stands for how many of its kind came before. JSON never holds one. The
 * transport does the counting, since it adds events of its own. */
#define SEQUENCE_NUMBER '\1'

#define JSON_TYPE "application/json; charset=utf-8"

/* One request and its reply. It is freed after the reply's last piece, even if the client left long
 * before. */
typedef struct exchange {
    /* The server's own, which start as zeros */
    work_item work;
    struct server *server;
    const struct route *route;
    size_t key;          /* the index of its API key; 0 if none is needed */
    struct claim *claim; /* on its model, where there are several */

    char name[128]; /* the method and the path, for the log */
    const char *method;
    const char *path;
    size_t body_size;
    fr_quota quota;        /* counts all its memory; cancelled once the client has left */
    atomic_size_t backlog; /* bytes that the client has yet to read */
} exchange;

/* The status and the headers go out with the first piece. */
typedef struct reply_piece {
    int status;
    const char *content_type;
    bool streamed;        /* or else it is the only piece */
    bool last;            /* the sender no longer touches the exchange */
    fr_buffer bytes;      /* if it has failed, the connection is dropped */
    fr_buffer keep_alive; /* if any, what to repeat from here on whenever the stream is quiet */
} reply_piece;

typedef struct transport_options {
    const char *host;
    int32_t port;
    size_t max_body_bytes; /* past which it refuses by itself, with a web page */
    int32_t timeout_s;
    int32_t keep_alive_s;
    int32_t drain_s;
    fr_quota_pool *memory; /* for requests as they arrive, and replies that sockets hold */

    /* These run on the HTTP thread. */
    void (*on_request)(struct server *s, exchange *e);
    /* For a request that `quota` has no room for. Writes a JSON error, and returns its status. */
    int (*on_overflow)(struct server *s, const fr_quota *quota, fr_buffer *body);
    /* Hears of a request that was refused before it was whole. */
    void (*on_refusal)(struct server *s, const char *status_line);
    struct server *server;
} transport_options;

typedef struct transport_status {
    char url[96];
    bool on_loopback;
    atomic_bool draining; /* no more requests are taken */
    atomic_bool stopping; /* unfinished requests are to fail */

    /* Only for the HTTP thread */
    size_t in_flight; /* exchanges that have kept their bodies */
    size_t connections;
} transport_status;

typedef struct transport transport;

/* Listens at once. `*opened` must be closed even if this fails. */
fr_status transport_open(const transport_options *options, transport **opened, fr_error *error);
void transport_close(transport *t);
const transport_status *transport_get_status(const transport *t);

/* From now on SIGTERM and SIGHUP drain the requests, and SIGINT ends them. */
fr_status transport_catch_signals(transport *t, fr_error *error);

/* Makes the caller the HTTP thread until it has drained, or another calls transport_stop. */
void transport_run(transport *t);
void transport_stop(transport *t);

/* For any thread that has freed this many bytes in small pieces, as a body's are. */
void trim_heap(size_t freed);

/* ---- During on_request ---- */

/* NULL if there is none. */
const char *exchange_header(const exchange *e, const char *name);

/* To the reply, unless `value` is NULL. */
void exchange_add_header(exchange *e, const char *name, const char *value);

/* Keeps the body for another thread, on the exchange's quota. False if memory ran out. */
bool exchange_keep_body(exchange *e);

/* ---- On whichever thread holds the exchange ---- */

/* Whether the URL's query has this name. Appends its value, decoded, unless `value` is NULL. */
bool exchange_parameter(const exchange *e, const char *name, fr_buffer *value);

/* Appends the path from this byte on, decoded. */
void exchange_path_tail(const exchange *e, size_t start, fr_buffer *out);

/* `out` has room for `body_size` bytes. */
void exchange_copy_body(const exchange *e, char *out);
void exchange_drop_body(exchange *e);

/* Takes the piece's buffers. They wait for transport_flush, so that a step wakes the HTTP thread
 * once. */
void exchange_post(exchange *e, reply_piece piece);
void transport_flush(transport *t);
