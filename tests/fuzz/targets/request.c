/* request.c - the server's routes, from a body to the end of its reply, with no socket and no
 * threads. The parts of an input are a path, a body and, if it wants its own, a chat template. */
#include <stdio.h>
#include <string.h>

#include "models.h"
#include "server/api/openai/response_store.h"
#include "server/job.h"

enum { MOST_STEPS = 40 }; /* a few more than a whole context takes */

static const char TEMPLATE[] = "{# <think> <tool_call> #}{{ tools | tojson if tools }}"
                               "{% for m in messages %}{{ m.content }}{% endfor %}";

/* ---- A transport with one exchange ---- */

typedef struct fixture {
    exchange exchange; /* first, so that it leads back here */
    fuzz_input body;
    bool dropped;
    reply_piece reply;
    transport_status status;
    server server;
} fixture;

bool exchange_parameter(const exchange *e, const char *name, fr_buffer *value)
{
    (void)e, (void)name, (void)value;
    return false;
}

void exchange_path_tail(const exchange *e, size_t start, fr_buffer *out)
{
    fr_buffer_puts(out, e->path + start);
}

const char *exchange_header(const exchange *e, const char *name)
{
    (void)e, (void)name;
    return NULL;
}

void exchange_add_header(exchange *e, const char *name, const char *value)
{
    (void)e, (void)name, (void)value;
}

void exchange_copy_body(const exchange *e, char *out)
{
    const fixture *f = (const fixture *)e;
    REQUIRE(!f->dropped);
    if (f->body.size) memcpy(out, f->body.data, f->body.size);
}

void exchange_drop_body(exchange *e)
{
    ((fixture *)e)->dropped = true;
}

void exchange_post(exchange *e, reply_piece piece)
{
    reply_piece *reply = &((fixture *)e)->reply;
    REQUIRE(!reply->last && !piece.bytes.failed);
    fr_buffer_append(&reply->bytes, piece.bytes.data, piece.bytes.size);
    *reply = (reply_piece){piece.status, piece.content_type, piece.streamed, piece.last,
                           .bytes = reply->bytes};
    fr_buffer_free(&piece.bytes);
    fr_buffer_free(&piece.keep_alive);
}

void transport_flush(transport *t)
{
    (void)t;
}

/* ---- The target ---- */

static void run_workers(server *s)
{
    for (queue *q = s->lanes; q < s->lanes + LANES; q++) {
        for (work_item *work; (work = queue_pop(q, 0));) work->run(work);
    }
}

static void check_events(const char *line, const char *before_data)
{
    for (size_t size; *line; line += size + 1) {
        size = strcspn(line, "\n");
        REQUIRE(line[size] == '\n');
        const fuzz_input text = {line, size};
        if (!size || fuzz_starts_with(text, "event: ") || fuzz_starts_with(text, "data: [DONE]"))
            continue;
        REQUIRE(fuzz_starts_with(text, before_data));
        REQUIRE(fuzz_is_json(line + strlen(before_data), size - strlen(before_data)));
    }
}

static bool check_reply(reply_piece reply)
{
    REQUIRE(reply.last && !reply.bytes.failed);
    const char *text = fr_buffer_text(&reply.bytes);
    if (reply.status == STATUS_FAILED) fuzz_fail(__FILE__, __LINE__, text); /* blame the body */
    if (reply.status != STATUS_OK && fuzz_shows_failures) puts(text);
    if (reply.status != STATUS_OK) REQUIRE(!strstr(text, "\"message\":\"\""));
    if (reply.streamed) {
        for (char *c = reply.bytes.data; c && (c = strchr(c, SEQUENCE_NUMBER));) *c = '0';
        check_events(text, strstr(reply.content_type, "ndjson") ? "" : "data: ");
    } else {
        REQUIRE(fuzz_is_json(text, reply.bytes.size));
    }
    fr_buffer_free(&reply.bytes);
    return reply.status == STATUS_OK;
}

static bool serve(const route *r, const char *path, fuzz_input body, fr_runtime *runtime)
{
    fixture f = {
        .exchange = {.server = &f.server,
                     .route = r,
                     .method = "POST",
                     .path = path,
                     .body_size = body.size,
                     .quota.pool = &f.server.memory},
        .body = body,
        .server = {.http = &f.status,
                   .memory.size = WANTED_REQUEST_BYTES,
                   .responses = open_response_store(1 << 20, 1),
                   .model = {.name = "least",
                             .path = "least.gguf",
                             .arrivals = EMPTY_QUEUE,
                             .snapshot.lock = PTHREAD_MUTEX_INITIALIZER},
                   .served = &f.server.model,
                   .lanes = {EMPTY_QUEUE, EMPTY_QUEUE, EMPTY_QUEUE, EMPTY_QUEUE}},
    };
    served_model *m = &f.server.model;
    REQUIRE(open_served_model(m, &f.server, runtime, NULL) == FR_OK);
    f.server.unprepared++;
    take_exchange(&f.exchange.work);
    queue_close(&m->arrivals);
    for (size_t steps = 1; step_served_model(m); steps++) {
        run_workers(&f.server);
        if (steps == MOST_STEPS) f.status.stopping = true;
    }
    run_workers(&f.server);
    close_served_model(m);
    close_response_store(f.server.responses);
    return check_reply(f.reply);
}

/* NULL if the template is refused. */
static fr_runtime *open_runtime(const char *template)
{
    const char *const values[][2] = {
        {"threads", "1"},
        {"memory_budget", "1073741824"},
        {"context", "1024"},
        {"sequences", "2"},
        {"chunk", "32"},
        {"spec", "none"},
        {"max_tokens", "3"},
        {"seed", "0"},
        {"chat_template", template},
    };
    fr_settings *settings = NULL;
    fr_runtime *runtime = NULL;
    fr_status status = fr_settings_create(&settings, NULL);
    for (size_t i = 0; status == FR_OK && i < FR_COUNT_OF(values); i++)
        status = fr_settings_set(settings, values[i][0], values[i][1], NULL);
    if (status == FR_OK)
        status = fr_runtime_open(fuzz_model_path(), settings, NULL, &runtime, NULL);
    fr_settings_free(settings);
    REQUIRE(status == FR_OK || template != TEMPLATE);
    return runtime;
}

static bool run(fuzz_input input)
{
    char *path = fuzz_string(fuzz_take_part(&input));
    const route *r = find_route(path, "POST");
    if (!r || !r->prepare || r->changes_models) { /* those would use the network */
        fr_free(path);
        return false;
    }

    const fuzz_input body = fuzz_take_part(&input);
    char *source = fuzz_string(input);
    fr_runtime *runtime = open_runtime(input.size ? source : TEMPLATE);
    const bool served = runtime && serve(r, path, body, runtime);
    fr_runtime_close(runtime, NULL);
    fr_free(source);
    fr_free(path);
    return served;
}

const fuzz_target FUZZ_REQUEST = {"request", run, NULL, 500};
