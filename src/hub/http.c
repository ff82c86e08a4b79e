#include "hub/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "hub/notice.h"

enum {
    CONNECT_SECONDS = 10,
    MAX_REDIRECTS = 10,
    MAX_ATTEMPTS = 30,
    MAX_FRUITLESS_ATTEMPTS = 4, /* in a row, without one new byte */
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_SECONDS = 300, /* the window of the hub's rate limit */
    PAUSE_STEP_MS = 50,
    RECEIVE_BUFFER_SIZE = 256 << 10,
};

typedef struct url_origin {
    char text[300]; /* "scheme://host:port", fit for messages: it holds no password or signature */
} url_origin;

struct fr_http {
    const fr_hub_job *job;
    fr_hub_network network;
    url_origin hub;
    CURL *curl;
    struct curl_slist *headers; /* for the endpoint; or NULL */
    bool has_answered;          /* until then, a failure means that there is no network */
};

/* One attempt at a request, across its redirects. */
typedef struct attempt {
    fr_http *http;
    const char *what;
    fr_http_sink *sink;
    fr_http_response *response;
    fr_error *error;
    fr_status callback_status;
    bool body_started;
    bool has_linked_etag;
    bool may_retry;
    curl_off_t retry_after; /* seconds that the server asked us to wait */
} attempt;

static bool parse_origin(const char *url, url_origin *origin)
{
    CURLU *parsed = curl_url();
    char *scheme = NULL;
    char *host = NULL;
    char *port = NULL;
    const bool valid = parsed && !curl_url_set(parsed, CURLUPART_URL, url, 0) &&
                       !curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0) &&
                       !curl_url_get(parsed, CURLUPART_HOST, &host, 0) &&
                       !curl_url_get(parsed, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) &&
                       (strcmp(scheme, "https") == 0 || strcmp(scheme, "http") == 0) &&
                       snprintf(origin->text, sizeof origin->text, "%s://%s:%s", scheme, host,
                                port) < (int)sizeof origin->text;
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_url_cleanup(parsed);
    return valid;
}

static bool is_encrypted(const url_origin *origin)
{
    return strncmp(origin->text, "https:", strlen("https:")) == 0;
}

void fr_http_append_path(fr_buffer *url, const char *path)
{
    CURLU *parts = curl_url();
    char *encoded = NULL;
    const bool done = parts && !curl_url_set(parts, CURLUPART_PATH, path, CURLU_URLENCODE) &&
                      !curl_url_get(parts, CURLUPART_PATH, &encoded, 0);
    if (done) fr_buffer_printf(url, "/%s", encoded + (*encoded == '/'));
    url->failed |= !done;
    curl_free(encoded);
    curl_url_cleanup(parts);
}

/* ---- Responses ---- */

/* NULL if the latest response has no more headers of this name. */
static const char *header(const attempt *self, const char *name, size_t index)
{
    struct curl_header *found;
    const CURLHcode code =
        curl_easy_header(self->http->curl, name, index, CURLH_HEADER, -1, &found);
    return code == CURLHE_OK ? found->value : NULL;
}

static void copy_until(char *out, size_t size, const char *text, const char *stops)
{
    snprintf(out, size, "%.*s", (int)strcspn(text, stops), text);
}

static void copy_etag(fr_http_response *response, const char *value)
{
    if (strncmp(value, "W/", 2) == 0) value += 2;
    copy_until(response->etag, sizeof response->etag, value + (*value == '"'), "\"");
}

/* Link: <first>; rel="prev", <second>; rel="next" */
static void copy_next_page(fr_http_response *response, const char *value)
{
    const char *relation = strstr(value, "rel=\"next\"");
    const char *url = NULL;
    for (const char *c = value; relation && c < relation; c++) {
        if (*c == '<') url = c + 1;
    }
    if (url) copy_until(response->next_page, sizeof response->next_page, url, ">");
}

/* What an earlier response of the attempt has said stays, unless this one says otherwise. */
static void read_headers(attempt *self)
{
    fr_http_response *response = self->response;
    const char *value = header(self, "X-Linked-Etag", 0);
    self->has_linked_etag |= value != NULL;
    if (!self->has_linked_etag) value = header(self, "ETag", 0);
    if (value) copy_etag(response, value);
    if ((value = header(self, "X-Linked-Size", 0))) response->size = strtoll(value, NULL, 10);
    if ((value = header(self, "X-Repo-Commit", 0)))
        copy_until(response->commit, sizeof response->commit, value, " ");
    if ((value = header(self, "X-Error-Code", 0)))
        copy_until(response->error_code, sizeof response->error_code, value, " ");
    for (size_t i = 0; (value = header(self, "Link", i)); i++) copy_next_page(response, value);
}

/* Where the body of a 206 response starts in the file, or -1. */
static int64_t range_start(const attempt *self)
{
    const char *value = header(self, "Content-Range", 0);
    return value ? strtoll(value + strcspn(value, "0123456789"), NULL, 10) : -1;
}

/* The hub says in how many seconds its limit ends, as in: RateLimit: "api";r=0;t=55 */
static curl_off_t limit_ends_in(const attempt *self)
{
    const char *value = header(self, "RateLimit", 0);
    const char *seconds = value ? strstr(value, ";t=") : NULL;
    return seconds ? strtoll(seconds + strlen(";t="), NULL, 10) : 0;
}

static fr_status restart_sink(fr_http_sink *sink, fr_error *error)
{
    sink->size = 0;
    return sink->restart(sink, error);
}

static fr_status take_body(attempt *self, const char *bytes, size_t size)
{
    long code = 0;
    curl_easy_getinfo(self->http->curl, CURLINFO_RESPONSE_CODE, &code);
    if (code != 200 && code != 206) return FR_OK; /* the page of an error or a redirect */

    fr_http_sink *sink = self->sink;
    if (!self->body_started) {
        self->body_started = true;
        const int64_t start = code == 206 ? range_start(self) : 0;
        if (start != (int64_t)sink->size) {
            FR_TRY(restart_sink(sink, self->error));
            self->may_retry = start != 0;
            if (start) return fr_fail(self->error, FR_ERR_NETWORK, "the hub sent a wrong range");
        }
    }
    FR_TRY(sink->write(sink, bytes, size, self->error));
    sink->size += size;
    return FR_OK;
}

static size_t on_body(char *bytes, size_t one, size_t size, void *user)
{
    (void)one;
    attempt *self = user;
    if (self->callback_status == FR_OK) self->callback_status = take_body(self, bytes, size);
    return self->callback_status == FR_OK ? size : 0;
}

static fr_status report(const attempt *self)
{
    const uint64_t total = self->sink ? self->sink->total : 0;
    const uint64_t done = total ? self->sink->size : 0;
    return fr_hub_report(self->http->job, self->what, done, total, self->error);
}

static int on_progress(void *user, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    attempt *self = user;
    if (self->callback_status == FR_OK) self->callback_status = report(self);
    return self->callback_status != FR_OK;
}

/* ---- Requests ---- */

static CURLcode configure(attempt *self, const char *url, bool to_hub)
{
    CURL *curl = self->http->curl;
    const fr_hub_network *network = &self->http->network;
    curl_easy_reset(curl); /* keeps open connections */
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_NOBODY, (long)!self->sink);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)RECEIVE_BUFFER_SIZE);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, network->stall_seconds);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, self);
    if (to_hub) curl_easy_setopt(curl, CURLOPT_HTTPHEADER, self->http->headers);

    /* Strings are copied, which can fail. */
    CURLcode code = curl_easy_setopt(curl, CURLOPT_URL, url);
    if (!code) code = curl_easy_setopt(curl, CURLOPT_USERAGENT, "forerun/" FR_VERSION);
    if (!code) code = curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    if (!code && network->ca_file) code = curl_easy_setopt(curl, CURLOPT_CAINFO, network->ca_file);
    if (!code && network->ca_folder) {
        code = curl_easy_setopt(curl, CURLOPT_CAPATH, network->ca_folder);
    }
    if (!code && to_hub && network->token) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        code = curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, network->token);
    }
    const fr_http_sink *sink = self->sink;
    if (!code && sink && sink->resumable && (sink->size || sink->piece)) {
        char range[48];
        snprintf(range, sizeof range, sink->piece ? "%" PRIu64 "-%" PRIu64 : "%" PRIu64 "-",
                 sink->size, FR_MIN(sink->size + sink->piece, sink->total) - 1);
        code = curl_easy_setopt(curl, CURLOPT_RANGE, range);
    }
    return code;
}

static fr_status fail_transfer(attempt *self, CURLcode code, const url_origin *origin)
{
    if (code == CURLE_OUT_OF_MEMORY) return fr_fail_memory(self->error);
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
        return fr_fail(self->error, FR_ERR_NETWORK,
                       "cannot verify the certificate of %s; SSL_CERT_FILE names those to trust",
                       origin->text);
    }
    const bool dropped = code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR;
    self->may_retry = dropped || self->http->has_answered;
    return fr_fail(self->error, FR_ERR_NETWORK, "%s %s: %s",
                   self->body_started ? "lost the connection to" : "cannot reach", origin->text,
                   code == CURLE_OPERATION_TIMEDOUT ? "timed out" : curl_easy_strerror(code));
}

static fr_status fail_for_now(attempt *self, long answer, const url_origin *origin)
{
    const bool limited = answer == 429;
    curl_easy_getinfo(self->http->curl, CURLINFO_RETRY_AFTER, &self->retry_after);
    if (limited && self->retry_after <= 0) self->retry_after = limit_ends_in(self);
    self->retry_after = FR_MAX(0, self->retry_after);
    self->may_retry = self->retry_after <= LONGEST_PAUSE_SECONDS;
    char when[48] = "later";
    if (!self->may_retry)
        snprintf(when, sizeof when, "in %" PRId64 " s", (int64_t)self->retry_after);
    return fr_fail(self->error, FR_ERR_NETWORK, "%s %s (HTTP %ld); try again %s%s", origin->text,
                   limited ? "had too many requests" : "failed", answer, when,
                   limited && !self->http->network.token && !self->http->job->is_registry
                       ? ", or set HF_TOKEN"
                       : "");
}

/* One request and its response, following no redirect. */
static fr_status exchange(attempt *self, const char *url)
{
    fr_http *http = self->http;
    url_origin origin;
    if (!parse_origin(url, &origin) || (is_encrypted(&http->hub) && !is_encrypted(&origin))) {
        return fr_fail(self->error, FR_ERR_NETWORK, "%s pointed to an address that is not %s",
                       http->hub.text, is_encrypted(&http->hub) ? "HTTPS" : "HTTP or HTTPS");
    }
    self->response->from_storage = strcmp(origin.text, http->hub.text) != 0;
    CURLcode code = configure(self, url, !self->response->from_storage);
    if (!code) code = curl_easy_perform(http->curl);
    long answer = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &answer);
    self->response->code = answer;
    http->has_answered |= answer != 0;
    FR_TRY(self->callback_status);
    if (code) return fail_transfer(self, code, &origin);
    read_headers(self);

    const bool bad_range = answer == 416 && self->sink;
    if (bad_range) FR_TRY(restart_sink(self->sink, self->error));
    const bool passing = answer == 408 || answer == 429 || (answer >= 500 && answer != 501);
    return bad_range || passing ? fail_for_now(self, answer, &origin) : FR_OK;
}

static fr_status follow_redirects(attempt *self, const char *first_url)
{
    fr_http_response *response = self->response;
    *response = (fr_http_response){.size = -1};
    char url[4 * PATH_MAX]; /* signed addresses are long */
    const char *next = first_url;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        if (snprintf(url, sizeof url, "%s", next) >= (int)sizeof url) break;
        FR_TRY(exchange(self, url));
        curl_easy_getinfo(self->http->curl, CURLINFO_REDIRECT_URL, &next);
        if (!next) {
            curl_off_t length = -1;
            curl_easy_getinfo(self->http->curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
            if (response->size < 0) response->size = length;
            return FR_OK;
        }
        if (!self->sink && self->has_linked_etag && response->size >= 0) {
            response->code = 200; /* the redirect itself has described the file */
            return FR_OK;
        }
    }
    return fr_fail(self->error, FR_ERR_NETWORK, "%s redirects without end", self->http->hub.text);
}

static fr_status pause_before_retry(const attempt *self, int fruitless)
{
    const int64_t pause_ms = FR_MAX(self->retry_after * 1000, (FIRST_PAUSE_MS << fruitless) / 2);
    char asked[64];
    snprintf(asked, sizeof asked, FR_HUB_WAITING "%d s, as the hub asks", (int)self->retry_after);
    for (int64_t waited = 0; waited < pause_ms; waited += PAUSE_STEP_MS) {
        FR_TRY(self->retry_after ? fr_hub_report(self->http->job, asked, 0, 0, self->error)
                                 : report(self));
        poll(NULL, 0, PAUSE_STEP_MS);
    }
    return FR_OK;
}

fr_status fr_http_request(fr_http *http, const char *url, const char *what, fr_http_sink *sink,
                          fr_http_response *response, fr_error *error)
{
    uint64_t most_held = sink ? sink->size : 0;
    for (int attempts = 1, fruitless = 0;; attempts++) {
        /* Each attempt starts at the hub again, because signed addresses expire. */
        attempt self = {
            .http = http, .what = what, .sink = sink, .response = response, .error = error};
        const fr_status status = follow_redirects(&self, url);
        if (status == FR_OK && response->code == 401 && !response->from_storage &&
            http->network.token) {
            /* A token that has expired is refused even where none is needed. */
            http->network.token = NULL;
            http->network.token_was_refused = true;
            continue;
        }
        if (status != FR_ERR_NETWORK || !self.may_retry) return status;

        const bool advanced = sink && sink->size > most_held;
        if (advanced) most_held = sink->size;
        fruitless = advanced ? 0 : fruitless + 1;
        if (fruitless == MAX_FRUITLESS_ATTEMPTS || attempts >= MAX_ATTEMPTS) return status;
        FR_TRY(pause_before_retry(&self, fruitless));
    }
}

/* ---- The client ---- */

static void start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static fr_status set_up(fr_http *http, fr_arena *arena, fr_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    FR_TRY(fr_hub_env_network(arena, http->job->is_registry, &http->network, error));
    if (!parse_origin(http->network.endpoint, &http->hub)) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "%s must be an address that starts with https:// or http://",
                       http->job->is_registry ? "FORERUN_REGISTRY" : "HF_ENDPOINT");
    }
    if (http->job->is_registry) {
        http->headers = curl_slist_append(
            NULL, "Accept: application/vnd.docker.distribution.manifest.v2+json, */*");
        if (!http->headers) return fr_fail_memory(error);
    }
    http->curl = curl_easy_init();
    return http->curl ? FR_OK : fr_fail_memory(error);
}

fr_status fr_http_create(fr_hub_job *job, fr_http **http, fr_error *error)
{
    *http = fr_alloc_zeroed(1, sizeof **http);
    if (!*http) return fr_fail_memory(error);
    (*http)->job = job;
    const fr_status status = set_up(*http, &job->arena, error);
    if (status != FR_OK) {
        fr_http_free(*http);
        *http = NULL;
    }
    return status;
}

void fr_http_free(fr_http *http)
{
    if (!http) return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->headers);
    fr_free(http);
}

const fr_hub_network *fr_http_network(const fr_http *http)
{
    return &http->network;
}
