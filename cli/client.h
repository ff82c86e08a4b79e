/* client.h - asks a server that is running, in Ollama's API. */
#pragma once

#include "base/json.h"

/* What the flags say. Start from {0}. */
typedef struct server_address {
    const char *host;
    int32_t port;
    const char *key;
} server_address;

/* Gets `route`, or posts `body` to it. Without a host or a port it asks the server at OLLAMA_HOST,
 * or else at the default address of `serve`. It goes through no proxy and follows no redirect. */
fr_status ask_server(const server_address *address, const char *route, const char *body,
                     fr_arena *arena, const fr_json **reply, fr_error *error);
