#include "cli/client.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

enum { CONNECT_SECONDS = 5, REPLY_SECONDS = 30, MAX_REPLY_BYTES = 16 << 20, LONGEST_URL = 1024 };

typedef struct call {
    CURLU *url;
    CURL *curl;
    struct curl_slist *headers;
    char shown[LONGEST_URL]; /* the server's address, without a password */
    bool by_variable;
    fr_buffer reply;
    long status;
} call;

/* ---- The address ---- */

/* Reads [scheme://]host[:port][/path], in which the host may be empty or a bare IPv6 address. */
static bool parse_address(CURLU *url, const char *text, const char *default_port)
{
    text += strspn(text, " \t\"'"); /* a file of variables may leave its quotes and line ends */
    const int size = (int)strcspn(text, " \t\r\n\"'");
    const bool has_scheme = strstr(text, "://") != NULL;
    const bool is_ipv6 = !has_scheme && *text != '[' && strchr(text, ':') != strrchr(text, ':');
    const char *before = has_scheme     ? ""
                         : is_ipv6      ? "http://["
                         : *text == ':' ? "http://127.0.0.1"
                                        : "http://";
    char whole[LONGEST_URL];
    if (snprintf(whole, sizeof whole, "%s%.*s%s", before, size, text, is_ipv6 ? "]" : "") >=
            LONGEST_URL ||
        curl_url_set(url, CURLUPART_URL, whole, 0))
        return false;

    char *port = NULL, *host = NULL;
    if (!has_scheme && curl_url_get(url, CURLUPART_PORT, &port, 0) == CURLUE_NO_PORT)
        curl_url_set(url, CURLUPART_PORT, default_port, 0);
    /* The same variable tells Ollama's server to listen everywhere. */
    if (!curl_url_get(url, CURLUPART_HOST, &host, 0)) {
        if (strcmp(host, "0.0.0.0") == 0) curl_url_set(url, CURLUPART_HOST, "127.0.0.1", 0);
        if (strcmp(host, "[::]") == 0) curl_url_set(url, CURLUPART_HOST, "[::1]", 0);
    }
    curl_free(port);
    curl_free(host);
    return true;
}

static fr_status aim(call *c, const server_address *address, const char *route, fr_error *error)
{
    const char *variable = getenv("OLLAMA_HOST");
    c->by_variable = !address->host && !address->port && variable && *variable;
    const char *text = c->by_variable ? variable : address->host ? address->host : "127.0.0.1";
    if (!parse_address(c->url, text, c->by_variable ? "11434" : "8080"))
        return fr_fail(error, FR_ERR_ARGUMENT, "%s expects HOST[:PORT] or a URL, not '%.200s'",
                       c->by_variable ? "OLLAMA_HOST" : "--host", text);
    char part[LONGEST_URL];
    snprintf(part, sizeof part, "%d", address->port);
    if (address->port) curl_url_set(c->url, CURLUPART_PORT, part, 0);

    char *scheme = NULL, *host = NULL, *port = NULL, *path = NULL;
    bool failed = curl_url_get(c->url, CURLUPART_SCHEME, &scheme, 0) ||
                  curl_url_get(c->url, CURLUPART_HOST, &host, 0) ||
                  curl_url_get(c->url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) ||
                  curl_url_get(c->url, CURLUPART_PATH, &path, 0);
    if (!failed) {
        snprintf(c->shown, sizeof c->shown, "%s://%s:%s", scheme, host, port);
        const size_t size = strlen(path);
        snprintf(part, sizeof part, "%.*s%s", (int)size - (path[size - 1] == '/'), path, route);
        failed = curl_url_set(c->url, CURLUPART_PATH, part, 0) != CURLUE_OK;
    }
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_free(path);
    return failed ? fr_fail_memory(error) : FR_OK;
}

/* ---- The exchange ---- */

static size_t take_reply(char *bytes, size_t one, size_t size, void *user)
{
    (void)one;
    fr_buffer *reply = user;
    if (size > MAX_REPLY_BYTES - reply->size) return 0;
    fr_buffer_append(reply, bytes, size);
    return size;
}

static fr_status exchange(call *c, const char *key, const char *body, fr_error *error)
{
    /* The variable is the key of our own server, and OLLAMA_HOST may name anyone's. */
    if (!key && !c->by_variable) key = getenv("LLAMA_API_KEY");
    for (const char *at = key; at && *at; at++) {
        if ((unsigned char)*at < ' ')
            return fr_fail(error, FR_ERR_ARGUMENT, "the API key holds a control character");
    }
    CURL *curl = c->curl;
    CURLcode code = curl_easy_setopt(curl, CURLOPT_CURLU, c->url);
    if (!code) code = curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (!code) code = curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    if (!code && key && *key) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        code = curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key);
    }
    if (body) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, c->headers);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)REPLY_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &c->reply);
    if (!code) code = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &c->status);

    if (c->reply.failed) return fr_fail_memory(error);
    if (code == CURLE_COULDNT_CONNECT)
        return fr_fail(error, FR_ERR_NETWORK,
                       "no server answers at %s%s; start 'forerun serve', or give its --port",
                       c->shown, c->by_variable ? ", which OLLAMA_HOST names" : "");
    if (code == CURLE_WRITE_ERROR)
        return fr_fail(error, FR_ERR_NETWORK, "%s: the reply has over %d MiB", c->shown,
                       MAX_REPLY_BYTES >> 20);
    if (code) return fr_fail(error, FR_ERR_NETWORK, "%s: %s", c->shown, curl_easy_strerror(code));
    return FR_OK;
}

static fr_status read_reply(const call *c, fr_arena *arena, const fr_json **reply, fr_error *error)
{
    if (fr_json_parse(arena, fr_buffer_text(&c->reply), c->reply.size, reply, NULL) != FR_OK)
        *reply = NULL;
    if (c->status == 200 && fr_json_is(*reply, FR_JSON_OBJECT)) return FR_OK;
    if (c->status == 401)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: the key is missing or wrong; give --api-key",
                       c->shown);
    const fr_json *refusal = fr_json_get(*reply, "error");
    const char *why =
        fr_json_string(refusal, fr_json_string(fr_json_get(refusal, "message"), NULL));
    if (!why)
        return fr_fail(error, FR_ERR_NETWORK, "%s does not speak Ollama's API (status %ld)",
                       c->shown, c->status);
    const fr_status status = c->status == 404 ? FR_ERR_NOT_FOUND : FR_ERR_NETWORK;
    return fr_fail(error, status, "%s: %s", c->shown, why);
}

fr_status ask_server(const server_address *address, const char *route, const char *body,
                     fr_arena *arena, const fr_json **reply, fr_error *error)
{
    call c = {.curl = curl_easy_init(),
              .url = curl_url(),
              .headers = curl_slist_append(NULL, "Content-Type: application/json")};
    fr_status status =
        c.curl && c.url && c.headers ? aim(&c, address, route, error) : fr_fail_memory(error);
    if (status == FR_OK) status = exchange(&c, address->key, body, error);
    if (status == FR_OK) status = read_reply(&c, arena, reply, error);
    curl_easy_cleanup(c.curl);
    curl_url_cleanup(c.url);
    curl_slist_free_all(c.headers);
    fr_buffer_free(&c.reply);
    return status;
}
