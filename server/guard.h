/* guard.h - who may call. Each header may be NULL. */
#pragma once

#include "server.h"

/* A web page can point its own name at 127.0.0.1 and so pass for the server's origin. It still has
 * to send that name, so a server on loopback answers only to names that no stranger controls. */
bool host_is_allowed(const server_options *options, const char *host);

/* Browsers name the page that makes a request; other clients send no origin. */
bool origin_is_allowed(const server_options *options, const char *origin, const char *host);

bool key_is_allowed(const server_options *options, const char *authorization, const char *api_key);
