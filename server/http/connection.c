#include "server/http/connection.h"

#include <assert.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http_struct.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"

enum {
    MAX_CONNECTIONS = 1024,
    MAX_LINGERING = MAX_CONNECTIONS,
    WANTED_DESCRIPTORS = 4 * MAX_CONNECTIONS,
    ALWAYS_READ = 8 << 10, /* of a request, so that /health answers when memory is full */
    PIECE_BYTES = 2 << 10, /* what libevent keeps for each piece that it sends */
    STALLED_S = 10,        /* for a client that is far behind to read anything */
    MAX_READ_AHEAD = 64 << 10,
};

struct connection {
    connections *all;
    connection *next;
    struct bufferevent *socket;
    struct evhttp_connection *http;
    struct event *adopt;
    struct event *deadline; /* runs from a request's first byte to its last */
    struct event *ping;
    fr_quota arriving; /* the bytes of a request that is not yet whole */
    bool refused;      /* there is no room for them */
    bool behind;       /* by more than MAX_BACKLOG */

    /* While a request is being answered */
    struct evhttp_request *request;
    exchange *exchange;
    connection **link; /* by which the exchange knows of this */
    bool streaming;
    size_t sequence_number;
    fr_buffer keep_alive;
};

static struct timeval seconds(int32_t count)
{
    return (struct timeval){.tv_sec = count};
}

static size_t backlog(const connection *c)
{
    return evbuffer_get_length(bufferevent_get_output(c->socket));
}

static void stop_arriving(connection *c)
{
    fr_quota_close(&c->arriving);
    c->refused = false;
    event_del(c->deadline);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *user)
{
    (void)input;
    connection *c = user;
    if (c->request || change->n_added == 0) return;
    const struct timeval timeout = seconds(c->all->options->timeout_s);
    if (c->arriving.held == 0) event_add(c->deadline, &timeout);
    if (c->arriving.held + change->n_added <= ALWAYS_READ) {
        fr_quota_force(&c->arriving, change->n_added);
    } else if (!fr_quota_take(&c->arriving, change->n_added)) {
        c->refused = true;
        event_active(c->deadline, EV_TIMEOUT, 0);
    }
}

/* libevent starts the timeout anew whenever the client has read something. */
static void set_patience(connection *c)
{
    const int32_t usual = c->all->options->timeout_s;
    const struct timeval timeout = seconds(c->behind ? FR_MIN(usual, STALLED_S) : usual);
    bufferevent_set_timeouts(c->socket, NULL, &timeout);
}

/* evhttp itself refuses what is malformed or far too large, and tells only the client. */
static void report_own_refusal(const connection *c, struct evbuffer *output)
{
    char line[64] = "";
    struct evbuffer_iovec start;
    if (evbuffer_peek(output, -1, NULL, &start, 1) < 1) return;
    memcpy(line, start.iov_base, FR_MIN(start.iov_len, sizeof line - 1));
    line[strcspn(line, "\r")] = '\0';
    const char *status = strchr(line, ' ');
    const transport_options *options = c->all->options;
    if (status && status[1] >= '4') options->on_refusal(options->server, status + 1);
}

static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *user)
{
    connection *c = user;
    if (c->arriving.held && change->orig_size == 0) report_own_refusal(c, output);
    if (!c->exchange) return;
    const size_t size = evbuffer_get_length(output);
    c->exchange->backlog = size;
    if (c->behind == (size > MAX_BACKLOG)) return;
    c->behind = !c->behind;
    set_patience(c);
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
        *c->link = NULL;
        c->exchange->quota.cancelled = true;
        /* evhttp frees the request, unless the client's leaving has detached it. */
        if (!evhttp_request_get_connection(c->request)) evhttp_request_free(c->request);
    }
    evbuffer_remove_cb(bufferevent_get_input(c->socket), on_input, c);
    evbuffer_remove_cb(bufferevent_get_output(c->socket), on_output, c);
    if (c->arriving.held || c->refused) linger(c);
    trim_heap(c->arriving.held); /* what those before it have left, since its own goes after this */
    stop_arriving(c);
    connection **link = &c->all->first;
    while (*link != c) link = &(*link)->next;
    *link = c->next;
    --*c->all->count;
    destroy(c);
}

/* evhttp cannot answer before a body is whole. */
static void refuse_early(connection *c)
{
    const transport_options *options = c->all->options;
    fr_buffer body = {0}, reply = {0};
    const int status = options->on_overflow(options->server, &c->arriving, &body);
    fr_buffer_printf(&reply,
                     "HTTP/1.1 %d %s\r\nContent-Type: " JSON_TYPE "\r\n"
                     "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                     status,
                     status == STATUS_TOO_LARGE ? "Content Too Large"
                                                : "Too Many Requests\r\nRetry-After: 1",
                     body.size, fr_buffer_text(&body));
    if (!body.failed && !reply.failed && backlog(c) == 0)
        send(bufferevent_getfd(c->socket), reply.data, reply.size, 0);
    fr_buffer_free(&body);
    fr_buffer_free(&reply);
}

static void on_deadline(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    connection *c = user;
    c->refused ? refuse_early(c) : stop_arriving(c);
    evhttp_connection_free(c->http);
}

static void on_quiet(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what;
    connection *c = user;
    reply_piece ping = {.streamed = true};
    if (backlog(c) == 0) fr_buffer_append(&ping.bytes, c->keep_alive.data, c->keep_alive.size);
    connection_send(c, &ping);
    fr_buffer_free(&ping.bytes);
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
    if (++*all->count > MAX_CONNECTIONS ||
        !evbuffer_add_cb(bufferevent_get_input(c->socket), on_input, c) ||
        !evbuffer_add_cb(bufferevent_get_output(c->socket), on_output, c))
        evhttp_connection_free(c->http);
}

/* After NULL, evhttp makes a socket of its own, whose requests connection_begin refuses. */
static struct bufferevent *make_socket(struct event_base *base, void *all)
{
    connection *c = fr_alloc_zeroed(1, sizeof *c);
    if (!c) return NULL;
    c->all = all;
    c->arriving.pool = c->all->options->memory;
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

void connections_watch(connections *all, struct evhttp *http)
{
    /* Under the usual limit, clients could leave no descriptor for saving a cache. */
    fr_allow_descriptors(WANTED_DESCRIPTORS);
    evhttp_set_bevcb(http, make_socket, all);
    evhttp_set_timeout(http, all->options->timeout_s);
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
    c->behind = false;
    set_patience(c);
    bufferevent_setwatermark(c->socket, EV_READ, 0, MAX_READ_AHEAD);
    bufferevent_enable(c->socket, EV_READ);
}

bool connection_begin(connections *all, struct evhttp_request *request, exchange *e,
                      connection **link)
{
    connection *c = all->first;
    while (c && c->http != evhttp_request_get_connection(request)) c = c->next;
    if (!c) return false;
    assert(!c->request); /* pipelined requests wait their turn */
    stop_arriving(c);
    watch_for_close(c);
    c->request = request;
    c->exchange = e;
    c->link = link;
    *link = c;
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
    *c->link = NULL;
    c->exchange = NULL;
    c->request = NULL;
    c->streaming = false;
    c->sequence_number = 0;
    fr_buffer_free(&c->keep_alive);
}

static void start_stream(connection *c, const char *content_type)
{
    struct evkeyvalq *headers = evhttp_request_get_output_headers(c->request);
    evhttp_add_header(headers, "Content-Type", content_type);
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

static void number_events(connection *c, fr_buffer *bytes)
{
    if (!bytes->size || !memchr(bytes->data, SEQUENCE_NUMBER, bytes->size)) return;
    fr_buffer numbered = {0};
    const char *at = bytes->data, *end = at + bytes->size;
    for (const char *mark; (mark = memchr(at, SEQUENCE_NUMBER, (size_t)(end - at)));
         at = mark + 1) {
        fr_buffer_append(&numbered, at, (size_t)(mark - at));
        fr_buffer_printf(&numbered, "%zu", c->sequence_number++);
    }
    fr_buffer_append(&numbered, at, (size_t)(end - at));
    fr_buffer_free(bytes);
    *bytes = numbered;
}

static void on_sent(const void *bytes, size_t size, void *unsent)
{
    fr_free((void *)bytes);
    fr_quota_give(unsent, size + PIECE_BYTES);
}

/* The socket takes the bytes as they are, since copying a large reply would stall the streams. */
static bool add_bytes(connection *c, struct evbuffer *body, reply_piece *piece)
{
    fr_buffer *bytes = &piece->bytes;
    if (piece->streamed) number_events(c, bytes);
    if (bytes->failed || bytes->size == 0) return !bytes->failed;
    if (evbuffer_add_reference(body, bytes->data, bytes->size, on_sent, &c->all->unsent) != 0)
        return false;
    fr_quota_force(&c->all->unsent, bytes->size + PIECE_BYTES);
    *bytes = (fr_buffer){0};
    return true;
}

static void wait_for_quiet(connection *c, reply_piece *piece)
{
    if (piece->keep_alive.size) {
        fr_buffer_free(&c->keep_alive);
        c->keep_alive = piece->keep_alive;
        piece->keep_alive = (fr_buffer){0};
    }
    const struct timeval interval = seconds(c->all->options->keep_alive_s);
    if (c->keep_alive.size) event_add(c->ping, &interval);
}

void connection_send(connection *c, reply_piece *piece)
{
    assert(piece->streamed || piece->last);
    struct evhttp_request *request = c->request;
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    if (piece->streamed && !c->streaming) start_stream(c, piece->content_type);
    const bool has_body = evhttp_request_get_command(request) != EVHTTP_REQ_HEAD;
    if (piece->bytes.failed || (has_body && !add_bytes(c, body, piece))) {
        evhttp_connection_free(c->http);
        return;
    }
    if (!piece->streamed) {
        send_whole(c, piece->status, piece->content_type);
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
