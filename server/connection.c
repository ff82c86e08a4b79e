#include "connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http_struct.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"

enum {
    MAX_CONNECTIONS = 1024,
    MAX_LINGERING = 64,
    WANTED_DESCRIPTORS = 4 * MAX_CONNECTIONS,
    MAX_ARRIVING_BODIES = 16, /* all connections together, in bodies of the largest size */
    MAX_BACKLOG = 4 << 20,    /* of a stream that its client is not reading */
    MAX_READ_AHEAD = 64 << 10,
    KEEP_ALIVE_S = 5,
};

struct connection {
    connections *all;
    connection *next;
    struct bufferevent *socket;
    struct evhttp_connection *http;
    struct event *adopt;
    struct event *deadline; /* runs from a request's first byte to its last */
    struct event *ping;
    size_t arriving;

    /* While a request is being answered */
    struct evhttp_request *request;
    exchange *exchange;
    bool streaming;
    size_t sequence_number;
    fr_buffer keep_alive;
};

static struct timeval seconds(int32_t count)
{
    return (struct timeval){.tv_sec = count};
}

static void stop_arriving(connection *c)
{
    c->all->arriving -= c->arriving;
    c->arriving = 0;
    event_del(c->deadline);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *user)
{
    (void)input;
    connection *c = user;
    if (c->request || change->n_added == 0) return;
    const server_options *options = c->all->options;
    const struct timeval timeout = seconds(options->timeout_s);
    if (c->arriving == 0) event_add(c->deadline, &timeout);
    c->arriving += change->n_added;
    c->all->arriving += change->n_added;
    const uint64_t most = ((uint64_t)options->max_body_mib << 20) * MAX_ARRIVING_BODIES;
    if (c->all->arriving > most && c->arriving > MAX_READ_AHEAD)
        event_active(c->deadline, EV_TIMEOUT, 0);
}

static void destroy(connection *c)
{
    if (c->adopt) event_free(c->adopt);
    if (c->deadline) event_free(c->deadline);
    if (c->ping) event_free(c->ping);
    fr_buffer_free(&c->keep_alive);
    fr_free(c);
}

static void discard(evutil_socket_t socket, short what, void *user)
{
    connections *all = user;
    const struct timeval timeout = seconds(all->options->timeout_s);
    char unwanted[MAX_READ_AHEAD];
    const ssize_t size = what & EV_READ ? recv(socket, unwanted, sizeof unwanted, 0) : 0;
    if ((size > 0 || (size < 0 && errno == EAGAIN)) &&
        event_base_once(all->events, socket, EV_READ, discard, all, &timeout) == 0)
        return;
    close(socket);
    all->lingering--;
}

/* A request that is far too large is refused before it has arrived. Closing would then reset the
 * connection, and a client that reads only after sending all would never see why. */
static void linger(const connection *c)
{
    if (c->all->lingering == MAX_LINGERING) return;
    const evutil_socket_t socket = fcntl(bufferevent_getfd(c->socket), F_DUPFD_CLOEXEC, 0);
    if (socket < 0) return;
    shutdown(socket, SHUT_WR);
    c->all->lingering++;
    discard(socket, EV_READ, c->all);
}

static void on_close(struct evhttp_connection *http, void *user)
{
    (void)http;
    connection *c = user;
    if (c->request) {
        c->exchange->connection = NULL;
        c->exchange->abandoned = true;
        /* evhttp frees the request, unless the client's leaving has detached it. */
        if (!evhttp_request_get_connection(c->request)) evhttp_request_free(c->request);
    }
    evbuffer_remove_cb(bufferevent_get_input(c->socket), on_input, c);
    if (c->arriving) linger(c);
    stop_arriving(c);
    connection **link = &c->all->first;
    while (*link != c) link = &(*link)->next;
    *link = c->next;
    c->all->count--;
    destroy(c);
}

static void on_deadline(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    connection *c = user;
    stop_arriving(c);
    evhttp_connection_free(c->http);
}

static void on_quiet(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    connection *c = user;
    char comment[] = ":\n\n";
    reply_piece ping = {.streamed = true, .bytes = {comment, .size = strlen(comment)}};
    if (c->keep_alive.size) ping.bytes = c->keep_alive;
    connection_send(c, &ping, NULL);
}

/* evhttp 2.1 does not announce a connection, but it becomes the argument of its socket's
 * callbacks. This runs just after that, and before the first read. */
static void on_adopt(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    connection *c = user;
    connections *all = c->all;
    void *http = NULL;
    bufferevent_getcb(c->socket, NULL, NULL, NULL, &http);
    bufferevent_decref(c->socket);
    if (!http) {
        destroy(c);
        return;
    }
    c->http = http;
    c->next = all->first;
    all->first = c;
    evhttp_connection_set_closecb(c->http, on_close, c);
    setsockopt(bufferevent_getfd(c->socket), IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (++all->count > MAX_CONNECTIONS ||
        !evbuffer_add_cb(bufferevent_get_input(c->socket), on_input, c))
        evhttp_connection_free(c->http);
}

/* After NULL, evhttp makes a socket of its own, whose requests connection_begin refuses. */
static struct bufferevent *make_socket(struct event_base *base, void *all)
{
    connection *c = fr_alloc_zeroed(1, sizeof *c);
    if (!c) return NULL;
    c->all = all;
    c->adopt = evtimer_new(base, on_adopt, c);
    c->deadline = evtimer_new(base, on_deadline, c);
    c->ping = evtimer_new(base, on_quiet, c);
    if (c->adopt && c->deadline && c->ping)
        c->socket = bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE);
    if (!c->socket) {
        destroy(c);
        return NULL;
    }
    bufferevent_incref(c->socket);
    event_active(c->adopt, EV_TIMEOUT, 0);
    return c->socket;
}

/* Under the usual limit of 1,024, clients could leave no descriptor for saving a cache. */
static void allow_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= WANTED_DESCRIPTORS) return;
    limit.rlim_cur = FR_MIN(limit.rlim_max, WANTED_DESCRIPTORS);
    setrlimit(RLIMIT_NOFILE, &limit);
}

void connections_watch(connections *all, struct evhttp *http)
{
    allow_descriptors();
    evhttp_set_bevcb(http, make_socket, all);
    evhttp_set_timeout(http, all->options->timeout_s);
}

static size_t backlog(const connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->socket));
}

bool connections_sending(const connections *all)
{
    for (const connection *c = all->first; c; c = c->next) {
        if (backlog(c) > 0) return true;
    }
    return false;
}

/* evhttp stops reading while a request is answered, and so would never see the client leave. Its
 * read callback must not run meanwhile, so pipelined requests just wait in the buffer. */
static void watch_for_close(connection *c)
{
    bufferevent_data_cb on_write = NULL;
    bufferevent_event_cb on_event = NULL;
    void *user = NULL;
    bufferevent_getcb(c->socket, NULL, &on_write, &on_event, &user);
    bufferevent_setcb(c->socket, NULL, on_write, on_event, user);
    const struct timeval timeout = seconds(c->all->options->timeout_s);
    bufferevent_set_timeouts(c->socket, NULL, &timeout);
    bufferevent_setwatermark(c->socket, EV_READ, 0, MAX_READ_AHEAD);
    bufferevent_enable(c->socket, EV_READ);
}

bool connection_begin(connections *all, struct evhttp_request *request, exchange *e)
{
    connection *c = all->first;
    while (c && c->http != evhttp_request_get_connection(request)) c = c->next;
    if (!c) return false;
    stop_arriving(c);
    watch_for_close(c);
    c->request = request;
    c->exchange = e;
    e->connection = c;
    return true;
}

/* Returns the socket to evhttp, which may close it as soon as the reply ends. */
static void end_exchange(connection *c)
{
    const struct timeval timeout = seconds(c->all->options->timeout_s);
    bufferevent_disable(c->socket, EV_READ);
    bufferevent_setwatermark(c->socket, EV_READ, 0, 0);
    bufferevent_set_timeouts(c->socket, &timeout, &timeout);
    event_del(c->ping);
    c->exchange->connection = NULL;
    c->exchange = NULL;
    c->request = NULL;
    c->streaming = false;
    c->sequence_number = 0;
    fr_buffer_free(&c->keep_alive);
}

static void start_stream(connection *c)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(c->request);
    evhttp_add_header(headers, "Content-Type", "text/event-stream");
    evhttp_add_header(headers, "Cache-Control", "no-cache");
    evhttp_add_header(headers, "X-Accel-Buffering", "no");
    /* HTTP/1.0 has no chunks, so only closing can end the stream. */
    if (c->request->minor == 0)
        evhttp_remove_header(evhttp_request_get_input_headers(c->request), "Connection");
    evhttp_send_reply_start(c->request, STATUS_OK, NULL);
    c->streaming = true;
}

static void send_whole(connection *c, int status, const char *content_type)
{
    struct evhttp_request *request = c->request;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    if (content_type) evhttp_add_header(headers, "Content-Type", content_type);
    if (status == STATUS_QUEUE_FULL || status == STATUS_UNAVAILABLE)
        evhttp_add_header(headers, "Retry-After", "1");
    end_exchange(c);
    evhttp_send_reply(request, status, status == STATUS_QUEUE_FULL ? "Too Many Requests" : NULL,
                      NULL);
}

static bool add_bytes(connection *c, struct evbuffer *body, const reply_piece *piece)
{
    const char *at = fr_buffer_text(&piece->bytes), *end = at + piece->bytes.size;
    for (const char *mark;
         piece->streamed && (mark = memchr(at, SEQUENCE_NUMBER, (size_t)(end - at)));
         at = mark + 1) {
        if (evbuffer_add_printf(body, "%.*s%zu", (int)(mark - at), at, c->sequence_number++) < 0)
            return false;
    }
    return evbuffer_add(body, at, (size_t)(end - at)) == 0;
}

static void wait_for_quiet(connection *c, reply_piece *piece)
{
    if (piece->keep_alive.size) {
        fr_buffer_free(&c->keep_alive);
        c->keep_alive = piece->keep_alive;
        piece->keep_alive = (fr_buffer){0};
    }
    const int32_t asked = c->all->options->ping_s;
    const struct timeval interval = seconds(asked > 0 ? asked : KEEP_ALIVE_S);
    if (asked > 0 || c->keep_alive.size) event_add(c->ping, &interval);
}

void connection_send(connection *c, reply_piece *piece, const char *content_type)
{
    struct evhttp_request *request = c->request;
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    if (piece->streamed && !c->streaming) start_stream(c);
    const bool has_body = evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;
    if (piece->bytes.failed || backlog(c) > MAX_BACKLOG ||
        (has_body && !add_bytes(c, body, piece))) {
        evhttp_connection_free(c->http);
        return;
    }
    if (!piece->streamed) {
        send_whole(c, piece->status, content_type);
        return;
    }
    evhttp_send_reply_chunk(request, body);
    if (piece->last) {
        end_exchange(c);
        evhttp_send_reply_end(request);
    } else {
        wait_for_quiet(c, piece);
    }
}
