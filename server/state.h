/* state.h - the server's insides, shared by the files of this folder. */
#pragma once

#include "connection.h"
#include "exchange.h"
#include "server.h"

enum { PREPARERS = 4, MAX_DRAFTERS = 16 };

typedef struct slot {
    size_t task;
    size_t key;
    fr_request_options options; /* only the numbers may be read */
    size_t prompt_count;
    size_t prompt_read;
    size_t decoded;
} slot;

/* The engine thread's latest figures, so that status routes never wait for a step. */
typedef struct board {
    pthread_mutex_t lock;
    fr_engine_stats stats;
    fr_expert_stats experts;                 /* no slots unless they stream */
    fr_drafter_count drafters[MAX_DRAFTERS]; /* over the requests that have ended */
    size_t drafter_count;
    slot *slots;
    size_t busy_slots;
} board;

struct server {
    server_options options;
    char url[96];
    bool on_loopback;
    int64_t started; /* Unix time */

    _Atomic(const served_model *) served; /* NULL while it loads */
    atomic_bool stopping;                 /* unfinished requests are to fail */
    queue to_prepare;                     /* of exchanges */
    queue to_generate;                    /* of jobs */
    outbox outbox;
    board board;

    pthread_t threads[1 + PREPARERS];
    size_t thread_count;

    /* The HTTP thread's own, once it runs */
    struct event_base *events;
    struct evhttp *http;
    struct event *signals[2];
    struct event *drain_tick;
    double drain_end_ms; /* 0 until a signal comes */
    int last_words_ticks;
    connections connections;
    size_t in_flight; /* exchanges that other threads hold */
};

/* http.c. Here and below, `user` is the server. */
void on_request(struct evhttp_request *request, void *user);
void on_outbox(evutil_socket_t unused, short what, void *user);

/* listen.c */
fr_status listen_on_host(server *s, fr_error *error);

/* job.c and generate.c. Both return once their queue is closed. */
void *run_preparer(void *user);
void run_engine(server *s, const served_model *served, fr_engine *engine);
