/* http.h - requests to the hub or Ollama's registry, with redirects, retries, resuming and
 * timeouts.
 *
 * The token goes only to the endpoint's own scheme, host and port. */
#pragma once

#include "base/buffer.h"
#include "hub/environment.h"

typedef struct fr_http fr_http;

/* Takes the body of a successful response. A retry asks for what follows `size`. */
typedef struct fr_http_sink {
    fr_status (*write)(struct fr_http_sink *sink, const void *bytes, size_t size, fr_error *error);
    fr_status (*restart)(struct fr_http_sink *sink, fr_error *error); /* drops what it holds */
    bool resumable;
    uint64_t size;  /* bytes that it holds; the request keeps this up to date */
    uint64_t total; /* 0 if unknown */
    uint64_t piece; /* the most to ask for at once, or 0 for all the rest */
} fr_http_sink;

/* A header that was not sent is "" or -1. */
typedef struct fr_http_response {
    long code;
    bool from_storage; /* another host answered, to which the hub had redirected */
    int64_t size;      /* of the file, even if it is kept on another host */
    char etag[256];
    char commit[256];
    char error_code[64];
    char next_page[PATH_MAX];
} fr_http_response;

/* `job` must outlive the client. */
fr_status fr_http_create(fr_hub_job *job, fr_http **http, fr_error *error);
void fr_http_free(fr_http *http);

const fr_hub_network *fr_http_network(const fr_http *http);

/* Appends a slash and the path, percent-encoded. */
void fr_http_append_path(fr_buffer *url, const char *path);

/* A GET into `sink`, or a HEAD if that is NULL. `what` labels the progress. A refusal that asking
 * again would not change, such as 404, is FR_OK: look at the response's code. */
fr_status fr_http_request(fr_http *http, const char *url, const char *what, fr_http_sink *sink,
                          fr_http_response *response, fr_error *error);
