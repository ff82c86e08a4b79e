/* The transport over libevent's evhttp. */
#include "server/http/transport.h"

#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <netdb.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/alloc.h"
#include "base/system.h"
#include "server/http/connection.h"

enum {
    MAX_HEADER_BYTES = 64 << 10,
    LARGE_BLOCK = 256 << 10,
    WORTH_TRIMMING = 1 << 20,
    DRAIN_TICK_US = 10000,
    LAST_WORDS_TICKS = 100, /* for clients to read why their requests ended */
};

static const int SIGNALS[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct whole_exchange {
    exchange exchange; /* first, so that it leads back here */
    transport *transport;
    struct evhttp_request *request; /* only during on_request */
    struct evbuffer *body;          /* from when it is kept until it is dropped */
    bool in_flight;
    connection *connection; /* NULL once the client has left */

    /* Under the transport's lock */
    reply_piece unsent;
    struct whole_exchange *next_posted;
    bool posted;

    char target[]; /* the path, and then the query */
} whole_exchange;

struct transport {
    transport_options options;
    transport_status status;
    struct event_base *events;
    struct evhttp *http;
    connections connections;

    /* The queue of exchanges that have something to send */
    pthread_mutex_t lock;
    whole_exchange *first_posted;
    whole_exchange *last_posted;
    struct event *wake;

    struct event *signals[FR_COUNT_OF(SIGNALS)];
    struct event *drain_tick;
    double drain_end_ms;
    int last_words_ticks;
};

static void give_back(void *memory); /* frees what libevent has allocated */

/* ---- Requests ---- */

static const char *method_of(const struct evhttp_request *request)
{
    static const char *const NAMES[] = {"GET",     "POST",  "HEAD",    "PUT",  "DELETE",
                                        "OPTIONS", "TRACE", "CONNECT", "PATCH"};
    const size_t bit = (size_t)__builtin_ctz(evhttp_request_get_command(request));
    return bit < FR_COUNT_OF(NAMES) ? NAMES[bit] : "?";
}

static void on_request(struct evhttp_request *request, void *user)
{
    transport *t = user;
    const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(request);
    const char *path = evhttp_uri_get_path(uri) ? evhttp_uri_get_path(uri) : "";
    const char *query = evhttp_uri_get_query(uri) ? evhttp_uri_get_query(uri) : "";
    const size_t path_size = strlen(path) + 1, query_size = strlen(query) + 1;
    whole_exchange *w = fr_alloc_zeroed(1, sizeof *w + path_size + query_size);
    if (!w || !connection_begin(&t->connections, request, &w->exchange, &w->connection)) {
        fr_free(w);
        evhttp_send_error(request, STATUS_UNAVAILABLE, NULL);
        return;
    }
    w->transport = t;
    w->request = request;
    struct evbuffer *body = evhttp_request_get_input_buffer(request);
    exchange *e = &w->exchange;
    e->method = method_of(request);
    e->path = memcpy(w->target, path, path_size);
    memcpy(w->target + path_size, query, query_size);
    e->body_size = evbuffer_get_length(body);
    e->quota.pool = t->options.memory;
    snprintf(e->name, sizeof e->name, "%s %s", e->method, e->path);
    t->options.on_request(t->options.server, e);

    const size_t unwanted = evbuffer_get_length(body);
    evbuffer_drain(body, unwanted);
    trim_heap(unwanted);
}

const char *exchange_header(const exchange *e, const char *name)
{
    return evhttp_find_header(
        evhttp_request_get_input_headers(((const whole_exchange *)e)->request), name);
}

static void append_decoded(fr_buffer *out, const char *text, size_t size, bool plus_is_space)
{
    fr_buffer encoded = {0};
    fr_buffer_append(&encoded, text, size);
    char *decoded = evhttp_uridecode(fr_buffer_text(&encoded), plus_is_space, &size);
    if (decoded) fr_buffer_append(out, decoded, size);
    out->failed |= encoded.failed || !decoded;
    give_back(decoded);
    fr_buffer_free(&encoded);
}

/* evhttp's own parser refuses the whole query if one name has no value. */
bool exchange_parameter(const exchange *e, const char *name, fr_buffer *value)
{
    const char *at = e->path + strlen(e->path) + 1;
    for (; *at; at += strcspn(at, "&"), at += *at == '&') {
        if (strcspn(at, "=&") != strlen(name) || strncmp(at, name, strlen(name)) != 0) continue;
        at += strlen(name);
        at += *at == '=';
        if (value) append_decoded(value, at, strcspn(at, "&"), true);
        return true;
    }
    return false;
}

void exchange_path_tail(const exchange *e, size_t start, fr_buffer *out)
{
    append_decoded(out, e->path + start, strlen(e->path + start), false);
}

void exchange_add_header(exchange *e, const char *name, const char *value)
{
    struct evhttp_request *request = ((whole_exchange *)e)->request;
    if (value) evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

bool exchange_keep_body(exchange *e)
{
    whole_exchange *w = (whole_exchange *)e;
    w->body = evbuffer_new();
    if (!w->body || evbuffer_add_buffer(w->body, evhttp_request_get_input_buffer(w->request)) != 0)
        return false;
    fr_quota_force(&e->quota, e->body_size); /* it was counted as it arrived */
    w->in_flight = true;
    w->transport->status.in_flight++;
    return true;
}

void exchange_copy_body(const exchange *e, char *out)
{
    const whole_exchange *w = (const whole_exchange *)e;
    assert(w->body);
    evbuffer_copyout(w->body, out, e->body_size);
}

void exchange_drop_body(exchange *e)
{
    whole_exchange *w = (whole_exchange *)e;
    if (!w->body) return;
    const size_t held = e->quota.held;
    evbuffer_free(w->body);
    w->body = NULL;
    trim_heap(held);
}

/* ---- Replies ---- */

/* Adds to `piece` what is left of an earlier one. */
static void join_pieces(reply_piece *earlier, reply_piece *piece)
{
    if (earlier->bytes.size || earlier->bytes.failed) {
        fr_buffer_append(&earlier->bytes, piece->bytes.data, piece->bytes.size);
        earlier->bytes.failed |= piece->bytes.failed;
        fr_buffer_free(&piece->bytes);
        piece->bytes = earlier->bytes;
    } else {
        fr_buffer_free(&earlier->bytes);
    }
    if (piece->keep_alive.size) {
        fr_buffer_free(&earlier->keep_alive);
    } else {
        piece->keep_alive = earlier->keep_alive;
    }
}

void exchange_post(exchange *e, reply_piece piece)
{
    whole_exchange *w = (whole_exchange *)e;
    transport *t = w->transport;
    if (piece.last) trim_heap(e->quota.held); /* which its sender has freed by now */
    pthread_mutex_lock(&t->lock);
    assert(!w->unsent.last);
    join_pieces(&w->unsent, &piece);
    w->unsent = piece;
    if (!w->posted) {
        w->posted = true;
        w->next_posted = NULL;
        *(t->first_posted ? &t->last_posted->next_posted : &t->first_posted) = w;
        t->last_posted = w;
    }
    pthread_mutex_unlock(&t->lock);
}

void transport_flush(transport *t)
{
    pthread_mutex_lock(&t->lock);
    const bool any = t->first_posted != NULL;
    pthread_mutex_unlock(&t->lock);
    if (any) event_active(t->wake, 0, 0);
}

/* The next exchange with news, and all that was posted to it since the last time; or NULL. */
static whole_exchange *take_posted(transport *t, reply_piece *piece)
{
    pthread_mutex_lock(&t->lock);
    whole_exchange *w = t->first_posted;
    if (w) {
        t->first_posted = w->next_posted;
        w->posted = false;
        *piece = w->unsent;
        w->unsent = (reply_piece){0};
    }
    pthread_mutex_unlock(&t->lock);
    return w;
}

static void on_wake(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    transport *t = user;
    reply_piece piece;
    for (whole_exchange *w; (w = take_posted(t, &piece));) {
        fr_quota_give(&w->exchange.quota, piece.bytes.capacity + piece.keep_alive.capacity);
        if (w->connection) connection_send(w->connection, &piece);
        fr_buffer_free(&piece.bytes);
        fr_buffer_free(&piece.keep_alive);
        if (!piece.last) continue;
        assert(!w->connection);
        t->status.in_flight -= w->in_flight;
        exchange_drop_body(&w->exchange);
        fr_quota_close(&w->exchange.quota);
        fr_free(w);
    }
}

/* ---- The heap ---- */

/* Keeps what the process holds close to what the quotas count. No thread has started yet. */
static void tune_heap(void)
{
#ifdef __GLIBC__
    /* Left alone, glibc learns to keep blocks of up to 32 MiB, and does so for each thread. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
    /* A thread's own arena takes 64 MiB of address space. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
        mallopt(M_ARENA_MAX, 1);
#endif
}

void trim_heap(size_t freed)
{
    (void)freed;
#ifdef __GLIBC__
    if (freed >= WORTH_TRIMMING) malloc_trim(0);
#endif
}

/* evhttp overlooks a failed allocation: it drops a header, a line of the request or the frame of a
 * chunk, and goes on. So its small blocks must not fail. Large ones may, as they are checked.
 * A spare holds what one read from a socket takes. They cost no memory until they are used. */
enum { SPARES = 1024, SPARE_BYTES = 8 << 10 };

typedef struct block_header {
    alignas(max_align_t) size_t size;
    atomic_bool *taken; /* NULL on the heap */
} block_header;

static struct {
    block_header header;
    char bytes[SPARE_BYTES];
} spares[SPARES];
static atomic_bool taken[SPARES];

static void *take(size_t size)
{
    block_header *block = size < PTRDIFF_MAX ? fr_alloc(sizeof *block + size, 1) : NULL;
    if (block) *block = (block_header){.size = size};
    for (size_t i = 0; !block && size <= SPARE_BYTES && i < SPARES; i++) {
        if (atomic_exchange(&taken[i], true)) continue;
        block = &spares[i].header;
        *block = (block_header){size, &taken[i]};
    }
    return block ? block + 1 : NULL;
}

static void give_back(void *memory)
{
    if (!memory) return;
    block_header *block = (block_header *)memory - 1;
    if (block->taken) {
        *block->taken = false;
    } else {
        fr_free(block);
    }
}

static void *resize(void *old, size_t size)
{
    void *memory = take(size);
    if (!memory || !old) return memory;
    memcpy(memory, old, FR_MIN(size, ((block_header *)old - 1)->size));
    give_back(old);
    return memory;
}

/* ---- Listening ---- */

static void resume_accepting(evutil_socket_t unused, short what, void *listener)
{
    (void)unused, (void)what;
    evconnlistener_enable(listener);
}

/* Out of descriptors, the socket stays readable, and the loop would spin. */
static void pause_accepting(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    const struct timeval pause = {.tv_usec = 100000};
    if (event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, resume_accepting,
                        listener, &pause) == 0)
        evconnlistener_disable(listener);
}

static void describe_address(transport *t, evutil_socket_t descriptor)
{
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } address = {0};
    socklen_t size = sizeof address;
    getsockname(descriptor, &address.any, &size);
    char host[INET6_ADDRSTRLEN] = "";
    if (address.any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address.v6.sin6_addr, host, sizeof host);
        snprintf(t->status.url, sizeof t->status.url, "http://[%s]:%d", host,
                 ntohs(address.v6.sin6_port));
    } else {
        inet_ntop(AF_INET, &address.v4.sin_addr, host, sizeof host);
        snprintf(t->status.url, sizeof t->status.url, "http://%s:%d", host,
                 ntohs(address.v4.sin_port));
    }
    t->status.on_loopback = strcmp(host, "::1") == 0 || strstr(host, "127.") == host ||
                            strstr(host, "::ffff:127.") == host;
}

/* A name such as localhost may have both kinds of address, and more clients try IPv4. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *found)
{
    for (const struct addrinfo *a = found; a; a = a->ai_next) {
        if (a->ai_family == AF_INET) return a;
    }
    return found;
}

static fr_status listen_on_host(transport *t, fr_error *error)
{
    const char *host = t->options.host;
    char port[16];
    snprintf(port, sizeof port, "%d", t->options.port);
    const struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found = NULL;
    const int failure = getaddrinfo(host, port, &wanted, &found);
    if (failure)
        return fr_fail(error, FR_ERR_ARGUMENT, "the host '%s': %s", host, gai_strerror(failure));

    const struct addrinfo *address = prefer_ipv4(found);
    struct evconnlistener *listener = evconnlistener_new_bind(
        t->events, NULL, NULL, LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC,
        SOMAXCONN, address->ai_addr, (int)address->ai_addrlen);
    const int cause = errno;
    freeaddrinfo(found);
    if (!listener)
        return fr_fail(error, FR_ERR_NETWORK, "cannot listen on %s port %s: %s", host, port,
                       strerror(cause));
    if (!evhttp_bind_listener(t->http, listener)) {
        evconnlistener_free(listener);
        return fr_fail_memory(error);
    }
    evconnlistener_set_error_cb(listener, pause_accepting);
    describe_address(t, evconnlistener_get_fd(listener));
    return FR_OK;
}

/* ---- Starting, draining and stopping ---- */

static void on_drain_tick(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    transport *t = user;
    if (fr_now_ms() >= t->drain_end_ms) t->status.stopping = true;
    if (t->status.in_flight > 0) return;
    /* Counted from here and not by the clock, since the last step may have taken any time. */
    t->last_words_ticks += t->status.stopping;
    if (t->last_words_ticks > LAST_WORDS_TICKS || !connections_sending(&t->connections))
        event_base_loopbreak(t->events);
}

static void on_signal(evutil_socket_t number, short what, void *user)
{
    (void)what;
    transport *t = user;
    const bool patient = number != SIGINT && !t->status.draining;
    t->status.draining = true;
    t->drain_end_ms = fr_now_ms() + (patient ? t->options.drain_s * 1e3 : 0);
    event_add(t->drain_tick, &(struct timeval){.tv_usec = DRAIN_TICK_US});
}

fr_status transport_catch_signals(transport *t, fr_error *error)
{
    for (size_t i = 0; i < FR_COUNT_OF(SIGNALS); i++) {
        struct sigaction old;
        if (SIGNALS[i] == SIGHUP && sigaction(SIGHUP, NULL, &old) == 0 && old.sa_handler == SIG_IGN)
            continue; /* under nohup */
        t->signals[i] = evsignal_new(t->events, SIGNALS[i], on_signal, t);
        if (!t->signals[i] || event_add(t->signals[i], NULL) != 0) return fr_fail_memory(error);
    }
    return FR_OK;
}

fr_status transport_open(const transport_options *options, transport **opened, fr_error *error)
{
    transport *t = *opened = fr_alloc(1, sizeof *t);
    if (!t) return fr_fail_memory(error);
    *t = (transport){*options, .lock = PTHREAD_MUTEX_INITIALIZER};
    signal(SIGPIPE, SIG_IGN);
    tune_heap();
    event_set_mem_functions(take, resize, give_back);
    if (evthread_use_pthreads() != 0 || !(t->events = event_base_new()))
        return fr_fail(error, FR_ERR_IO, "cannot start the event loop");
    t->http = evhttp_new(t->events);
    t->wake = event_new(t->events, -1, 0, on_wake, t);
    t->drain_tick = event_new(t->events, -1, EV_PERSIST, on_drain_tick, t);
    if (!t->http || !t->wake || !t->drain_tick) return fr_fail_memory(error);

    evhttp_set_gencb(t->http, on_request, t);
    evhttp_set_allowed_methods(t->http, UINT16_MAX & ~EVHTTP_REQ_CONNECT);
    evhttp_set_default_content_type(t->http, NULL);
    evhttp_set_max_headers_size(t->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(t->http, (ev_ssize_t)options->max_body_bytes);
    t->connections = (connections){&t->options, t->events, .count = &t->status.connections,
                                   .unsent.pool = options->memory};
    connections_watch(&t->connections, t->http);
    return listen_on_host(t, error);
}

const transport_status *transport_get_status(const transport *t)
{
    return &t->status;
}

void transport_run(transport *t)
{
    event_base_loop(t->events, EVLOOP_NO_EXIT_ON_EMPTY);
}

void transport_stop(transport *t)
{
    event_base_loopexit(t->events, NULL);
}

void transport_close(transport *t)
{
    if (!t) return;
    if (t->http) evhttp_free(t->http);
    struct event *const events[] = {t->wake, t->drain_tick, t->signals[0], t->signals[1],
                                    t->signals[2]};
    for (size_t i = 0; i < FR_COUNT_OF(events); i++) {
        if (events[i]) event_free(events[i]);
    }
    if (t->events) event_base_free(t->events);
    fr_free(t);
}
