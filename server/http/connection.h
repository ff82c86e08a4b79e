/* connection.h - what evhttp leaves to us: noticing that a client has left, and bounding what slow
 * or greedy ones can hold. This depends on the insides of libevent 2.1. HTTP thread only. */
#pragma once

#include <event2/http.h>

#include "server/http/transport.h"

typedef struct connection connection;

typedef struct connections {
    const transport_options *options;
    struct event_base *events;
    connection *first;
    size_t *count;
    size_t lingering; /* closed sockets whose clients are still sending */
    fr_quota unsent;  /* replies that sockets hold */
} connections;

/* Follows every connection that `http` accepts. */
void connections_watch(connections *all, struct evhttp *http);

/* Whether any reply is still on its way out. */
bool connections_sending(const connections *all);

/* Ties the exchange to its client, and sets `*link`, which becomes NULL once the client has left or
 * has had the last piece. False if that cannot be done. */
bool connection_begin(connections *all, struct evhttp_request *request, exchange *e,
                      connection **link);

/* It may take the piece's buffers. */
void connection_send(connection *c, reply_piece *piece);
