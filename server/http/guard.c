/* Who may call, and whether there is room for them. */
#include <arpa/inet.h>
#include <event2/http.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "server/routes.h"

enum { MAX_HOST = 256 };

/* ---- Browsers ---- */

static bool is_listed(name_list list, const char *name)
{
    for (size_t i = 0; i < list.count; i++) {
        if (strcmp(list.items[i], "*") == 0 || strcasecmp(list.items[i], name) == 0) return true;
    }
    return false;
}

static bool is_in_domain(const char *name, const char *domain)
{
    const char *dot = strrchr(name, '.');
    return strcasecmp(dot ? dot + 1 : name, domain) == 0;
}

/* The name in a Host header, without a port or brackets; or "" if the header is malformed. */
static void find_host_name(const char *host, char name[MAX_HOST])
{
    char url[2 * MAX_HOST];
    const bool fits =
        snprintf(url, sizeof url, "http://%s", host) < MAX_HOST + (int)strlen("http://:65535");
    struct evhttp_uri *uri = fits && !strpbrk(host, "@/?#") ? evhttp_uri_parse(url) : NULL;
    const char *found = uri && evhttp_uri_get_host(uri) ? evhttp_uri_get_host(uri) : "";
    found += *found == '[';
    const size_t size = strcspn(found, "]");
    snprintf(name, MAX_HOST, "%.*s", size < MAX_HOST ? (int)size : 0, found);
    if (uri) evhttp_uri_free(uri);
}

/* A web page can point its own name at 127.0.0.1 and so pass for the server's origin. It still has
 * to send that name, so a server on loopback answers only to names that no stranger controls. */
static bool host_is_allowed(const server_options *options, const char *host)
{
    if (!host) return true;
    char name[MAX_HOST];
    find_host_name(host, name);
    struct in6_addr address;
    /* Both domains are reserved. Containers reach their machine as host.docker.internal. */
    return inet_pton(host[0] == '[' ? AF_INET6 : AF_INET, name, &address) == 1 ||
           is_in_domain(name, "localhost") || is_in_domain(name, "internal") ||
           (*name && strcasecmp(name, options->host) == 0) || is_listed(options->hosts, name);
}

static bool is_own_origin(const char *origin, const char *host)
{
    const char *authority = strstr(origin, "://");
    return authority && host && strcasecmp(authority + strlen("://"), host) == 0;
}

/* A pattern's one * stands for any text. */
static bool matches_any(name_list patterns, const char *origin)
{
    const size_t size = strlen(origin);
    for (size_t i = 0; i < patterns.count; i++) {
        const char *pattern = patterns.items[i];
        const size_t head = strcspn(pattern, "*");
        const char *tail = pattern + head + (pattern[head] == '*');
        const size_t fixed = head + strlen(tail);
        if ((pattern[head] ? size >= fixed : size == fixed) &&
            strncasecmp(origin, pattern, head) == 0 &&
            strcasecmp(origin + size - strlen(tail), tail) == 0)
            return true;
    }
    return false;
}

/* Browsers name the page that makes a request; other clients send no origin. */
static bool origin_is_allowed(const server_options *options, const char *origin, const char *host)
{
    /* Only a program that is installed has such pages, and it could as well send no origin. */
    static const char *const APPS[] = {"app://*", "tauri://*", "vscode-file://*",
                                       "vscode-webview://*"};
    return !origin || is_own_origin(origin, host) || matches_any(options->origins, origin) ||
           matches_any((name_list){APPS, FR_COUNT_OF(APPS)}, origin);
}

/* Beyond loopback any Host is answered, so there too a stranger's page can pass for our own. */
static bool is_foreign_page(const server_options *options, const char *origin, const char *host)
{
    const server_options local = {.host = options->host};
    return origin && !(is_own_origin(origin, host) && host_is_allowed(&local, host));
}

static int check_browser(const server *s, exchange *e, fr_error *why)
{
    const char *host = exchange_header(e, "Host"), *origin = exchange_header(e, "Origin");
    if (s->http->on_loopback && !host_is_allowed(&s->options, host))
        return REFUSE(why, STATUS_FORBIDDEN,
                      "the host '%.200s' is not allowed; see --allowed-hosts", host);
    if (e->route && e->route->changes_models && is_foreign_page(&s->options, origin, host))
        return REFUSE(why, STATUS_FORBIDDEN,
                      "the origin '%.200s' may not download or delete models, whatever the flags",
                      origin);
    if (!origin_is_allowed(&s->options, origin, host))
        return REFUSE(why, STATUS_FORBIDDEN,
                      "the origin '%.200s' is not allowed; see --cors-origins", origin);
    exchange_add_header(e, "Vary", "Origin");
    exchange_add_header(e, "Access-Control-Allow-Origin", origin);
    if (strcmp(e->method, "OPTIONS") != 0) return STATUS_OK;
    exchange_add_header(e, "Access-Control-Allow-Methods", "GET, POST, DELETE");
    exchange_add_header(e, "Access-Control-Allow-Headers",
                        exchange_header(e, "Access-Control-Request-Headers"));
    return STATUS_NO_CONTENT;
}

/* ---- Keys ---- */

struct key_digest {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
};

static bool digest_key(const char *key, struct key_digest *digest)
{
    return SHA256((const uint8_t *)key, strlen(key), digest->bytes) != NULL;
}

fr_status digest_keys(server *s, fr_error *error)
{
    const name_list keys = s->options.keys;
    s->key_digests = fr_alloc(keys.count, sizeof *s->key_digests);
    bool done = s->key_digests != NULL;
    for (size_t i = 0; done && i < keys.count; i++)
        done = digest_key(keys.items[i], &s->key_digests[i]);
    return done ? FR_OK : fr_fail_memory(error);
}

/* Whether either header holds a key, or none is needed. The time that this takes tells nothing
 * about how much of a guess was right. */
static bool find_key(const server *s, exchange *e)
{
    static const char SCHEME[] = "Bearer ";
    if (s->options.keys.count == 0) return true;
    const char *authorization = exchange_header(e, "Authorization");
    if (authorization && strncasecmp(authorization, SCHEME, strlen(SCHEME)) == 0)
        authorization += strlen(SCHEME);
    const char *const guesses[] = {exchange_header(e, "X-Api-Key"), authorization};
    bool found = false;
    for (size_t g = 0; g < FR_COUNT_OF(guesses); g++) { /* the later wins */
        struct key_digest guess;
        if (!guesses[g] || !digest_key(guesses[g], &guess)) continue;
        for (size_t i = 0; i < s->options.keys.count; i++) {
            if (CRYPTO_memcmp(&guess, &s->key_digests[i], sizeof guess) != 0) continue;
            found = true;
            e->key = i;
        }
    }
    return found;
}

fr_status find_owner(const server_options *options, size_t key, const char *salt, size_t salt_size,
                     uint64_t *owner, fr_error *error)
{
    *owner = 0;
    if (!keys_are_apart(options) && salt_size == 0) return FR_OK;
    const char *secret = keys_are_apart(options) ? options->keys.items[key] : "";
    return owner_of_secret(secret, salt, salt_size, owner, error);
}

fr_status owner_of_secret(const char *secret, const char *salt, size_t salt_size, uint64_t *owner,
                          fr_error *error)
{
    uint8_t digest[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), (const uint8_t *)salt, salt_size, digest,
              NULL))
        return fr_fail_memory(error);
    memcpy(owner, digest, sizeof *owner);
    return FR_OK;
}

/* ---- Routes and room ---- */

static int check_route(const server *s, exchange *e, fr_error *why)
{
    const route *r = e->route;
    if (!r) return REFUSE(why, STATUS_NOT_FOUND, "there is no route %.200s", e->path);
    if (!r->needs_no_key && !find_key(s, e)) {
        exchange_add_header(e, "WWW-Authenticate", "Bearer");
        return REFUSE(why, STATUS_UNAUTHORIZED, "the API key is missing or wrong");
    }
    if (!route_takes(r, e->method)) {
        exchange_add_header(e, "Allow", r->methods);
        return REFUSE(why, STATUS_WRONG_METHOD, "%.200s takes only %s", e->path, r->methods);
    }
    if (!r->changes_models || s->options.allows_model_changes) return STATUS_OK;
    return REFUSE(why, STATUS_FORBIDDEN,
                  "clients may download or delete models only if the server is started with "
                  "--allow-model-changes; or run 'forerun pull' or 'forerun rm' on its machine");
}

static int check_room(const server *s, const exchange *e, fr_error *why)
{
    const server_options *o = &s->options;
    if (e->body_size > (size_t)o->max_body_mib << 20)
        return REFUSE(why, STATUS_TOO_LARGE,
                      "the body has %zu bytes, more than the limit of %d MiB", e->body_size,
                      o->max_body_mib);
    if (s->http->draining) return REFUSE(why, STATUS_UNAVAILABLE, "the server is shutting down");
    if (e->route->needs_no_key) return STATUS_OK;
    if (!s->slot_count) return REFUSE(why, STATUS_UNAVAILABLE, LOADING_MODEL);
    const size_t room = s->slot_count + (size_t)o->max_queue + s->watchers.count;
    if (e->route->prepare && s->http->in_flight >= room)
        return REFUSE(why, STATUS_QUEUE_FULL, "the queue of %d requests is full", o->max_queue);
    return STATUS_OK;
}

int check_request(const server *s, exchange *e, fr_error *why)
{
    exchange_add_header(e, "X-Content-Type-Options", "nosniff");
    exchange_add_header(e, "Content-Security-Policy", "frame-ancestors 'none'");
    int status = check_browser(s, e, why);
    if (status == STATUS_OK) status = check_route(s, e, why);
    return status == STATUS_OK ? check_room(s, e, why) : status;
}
