/* The fault sweep over the real server, on a loopback port of its own. A client gets the usual
 * reply, an error that names the cause, or a connection that ends early, and never a wrong reply.
 */
#include <arpa/inet.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "server/server.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/quoted.h"
#include "support/testing.h"

enum { LONGEST_REPLY = 64 << 10, PATIENCE_S = 600 };

static const server_options OPTIONS = {.host = "127.0.0.1",
                                       .max_queue = 64,
                                       .max_body_mib = 1,
                                       .timeout_s = 2 * PATIENCE_S,
                                       .no_read_ahead = true};

static struct {
    server *server;
    sem_t ticks;
} running;

#define MESSAGES "'messages':[{'role':'user','content':'ok'}]"
#define SCHEMA "{'enum':[{}]}"

/* A path and a body, which is NULL for GET. */
static const char *const REQUESTS[][2] = {
    {"/v1/chat/completions", "{" MESSAGES ",'stream':true,'logprobs':true,'top_logprobs':1}"},
    {"/v1/chat/completions", "{" MESSAGES ",'n':2,'stop':['never'],'logit_bias':{'97':2}}"},
    {"/v1/completions", "{'prompt':['a',[98,99]],'echo':true,'logprobs':1}"},
    {"/v1/responses", "{'input':'ok','instructions':'a','stream':true}"},
    {"/v1/messages", "{" MESSAGES ",'stream':true,'max_tokens':60,'tool_choice':{'type':'any'},"
                     "'tools':[{'name':'f','input_schema':" SCHEMA "}]}"},
    {"/v1/responses",
     "{'input':[{'role':'user','content':[{'type':'input_image'},{'type':'input_file',"
     "'file_data':'data:text/plain;base64,b2s='}]},{'type':'shell_call','call_id':'c'},"
     "{'type':'tool_search_output','call_id':'c','tools':[{'type':'custom','name':'g'}]}],"
     "'tools':[{'type':'namespace','name':'n','description':'d','tools':[{'name':'f'}]}]}"},
    {"/completion", "{'prompt':'a','stream':true,'n_probs':1,'json_schema':" SCHEMA "}"},
    {"/api/generate", "{'prompt':'a','template':'{{ if .Prompt }}b{{ .Prompt }}{{ end }}'}"},
    {"/tokenize", "{'content':'the','with_pieces':true}"},
    {"/props", NULL},
};

/* Reads until the server closes the connection. */
static void fetch(const fr_buffer *request, char *reply)
{
    const int port = atoi(strrchr(server_url(running.server), ':') + 1);
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons((uint16_t)port),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    assert_true(client >= 0);
    assert_int_equal(connect(client, (const struct sockaddr *)&address, sizeof address), 0);
    send(client, request->data, request->size, MSG_NOSIGNAL);
    alarm(PATIENCE_S); /* a client that is left waiting ends the test */
    size_t size = 0;
    for (ssize_t count; (count = recv(client, reply + size, LONGEST_REPLY - 1 - size, 0)) > 0;)
        size += (size_t)count;
    alarm(0);
    reply[size] = '\0';
    close(client);
}

/* Joins chunks in place. NULL if the reply was cut off. */
static char *body_of(char *reply)
{
    char *body = strstr(reply, "\r\n\r\n");
    if (!body) return NULL;
    body[2] = '\0';
    body += 4;
    const char *length = strstr(reply, "Content-Length: ");
    if (length) return strlen(body) == strtoul(length + 16, NULL, 10) ? body : NULL;
    assert_non_null(strstr(reply, "Transfer-Encoding: chunked"));
    for (char *in = body, *out = body; *in;) {
        const size_t size = strtoul(in, &in, 16);
        if (strlen(in) < size + 4) break;
        assert_true(in[0] == '\r' && in[size + 2] == '\r');
        memmove(out, in + 2, size);
        out += size;
        in += size + 4;
        *out = '\0';
        if (size == 0) return body;
    }
    return NULL;
}

/* Leaves out what differs from one healthy reply to the next. */
static void add_steady_part(uint64_t *digest, const char *text)
{
    static const char *const FROM_TO[][2] = {{"Date: ", "\r"},         {"Content-Length: ", "\r"},
                                             {"id\":\"", "\""},        {"\"created", ","},
                                             {"\"completed_at", ","},  {"\"timings\":", "}}}"},
                                             {"\"total_duration", "}"}};
    for (; *text; text++) {
        for (size_t i = 0; i < FR_COUNT_OF(FROM_TO); i++) {
            const size_t size = strlen(FROM_TO[i][0]);
            if (*text != *FROM_TO[i][0] || strncmp(text, FROM_TO[i][0], size) != 0) continue;
            text = strstr(text + size, FROM_TO[i][1]);
            assert_non_null(text);
        }
        *digest = hash_bytes(*digest, text, 1);
    }
}

static fr_status ask(void *request, uint64_t *digest, fr_error *error)
{
    static char reply[LONGEST_REPLY];
    fetch(request, reply);
    const char *body = body_of(reply);
    if (!body) return fr_fail_memory(error);
    const int code = atoi(reply + strlen("HTTP/1.1 "));
    if (code == 503 || ((code == 500 || code == 200) && strstr(body, "out of memory")))
        return fr_fail_memory(error);
    if (code != 200) return fr_fail(error, FR_ERR_NETWORK, "%d %s", code, body);
    add_steady_part(digest, reply);
    add_steady_part(digest, body);
    return FR_OK;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
fr_status __real_fr_runtime_step(fr_runtime *runtime, fr_error *error);
fr_status __wrap_fr_runtime_step(fr_runtime *runtime, fr_error *error);

fr_status __wrap_fr_runtime_step(fr_runtime *runtime, fr_error *error)
{
    sem_post(&running.ticks);
    return __real_fr_runtime_step(runtime, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void *serve(void *unused)
{
    (void)unused;
    server_run(running.server);
    return NULL;
}

static void sweep_request(const char *path, const char *body)
{
    fr_buffer request = {0};
    fr_buffer_printf(&request,
                     "%s %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
                     "Content-Length: %zu\r\n\r\n",
                     body ? "POST" : "GET", path, body ? strlen(body) : 0);
    if (body) put_json(&request, body);
    sweep(&(scenario){path, &request, ask, .has_threads = true});
    fr_buffer_free(&request);
}

static fr_status start_and_stop(void *user, uint64_t *digest, fr_error *error)
{
    (void)user, (void)digest;
    server *s = NULL;
    FR_TRY(server_start(&OPTIONS, &s, error));
    pause_faults();
    server_free(s);
    return FR_OK;
}

static void starting(void **state)
{
    (void)state;
    sweep(&(scenario){"starting", .run = start_and_stop});
}

static fr_runtime *open_runtime(void)
{
    static const char *const SETTINGS[][2] = {
        {"threads", "1"},
        {"memory_budget", "268435456"},
        {"sequences", "2"},
        {"context", "1024"},
        {"spec", "grammar"},
        {"draft_min", "2"},
        {"draft_max", "2"},
        {"isolate", "true"}, /* or replies would count cached tokens */
        {"seed", "0"},
        {"max_tokens", "2"},
        {"chat_format", "hermes"},
        {"chat_template", "{{ tools[0].function.description if tools }}"
                          "{% for m in messages %}{{ m.content }}{% endfor %}"},
    };
    fr_error error;
    fr_settings *settings = NULL;
    fr_runtime *runtime = NULL;
    assert_ok(fr_settings_create(&settings, &error));
    for (size_t i = 0; i < FR_COUNT_OF(SETTINGS); i++)
        assert_ok(fr_settings_set(settings, SETTINGS[i][0], SETTINGS[i][1], &error));
    assert_ok(fr_runtime_open(micro_gguf(MICRO_DENSE), settings, NULL, &runtime, &error));
    fr_settings_free(settings);
    return runtime;
}

static void serve_all_requests(fr_runtime *runtime)
{
    fr_error error;
    assert_ok(server_start(&OPTIONS, &running.server, &error));
    assert_ok(server_add_model(running.server, runtime, "micro", "micro.gguf", &error));
    sem_init(&running.ticks, 0, 0);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, serve, NULL), 0);
    alarm(PATIENCE_S);
    sem_wait(&running.ticks); /* an idle server must get the chance to save */

    for (size_t i = 0; i < FR_COUNT_OF(REQUESTS); i++)
        sweep_request(REQUESTS[i][0], REQUESTS[i][1]);

    raise(SIGINT);
    pthread_join(thread, NULL);
    server_free(running.server);
    assert_int_equal(fr_engine_get_stats(fr_runtime_get_info(runtime)->engine)->pages_in_use, 0);
}

static void requests(void **state)
{
    (void)state;
    fr_error error;
    char held[128], left[128];
    micro_gguf(MICRO_DENSE);
    describe_holdings(held);
    fr_runtime *runtime = open_runtime();
    serve_all_requests(runtime);
    assert_ok(fr_runtime_close(runtime, &error));
    describe_holdings(left);
    assert_string_equal(held, left);
}

int main(void)
{
    /* The first leaves libevent's global locks behind, so it comes before any counting. */
    const struct CMUnitTest tests[] = {cmocka_unit_test(starting), cmocka_unit_test(requests)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
