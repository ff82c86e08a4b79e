/* request.c - the server's routes, from a body to the end of its reply, with no socket and no
 * threads. The parts of an input are a path, a body and, if it wants its own, a chat template. */
#include <event2/buffer.h>
#include <event2/event.h>
#include <stdio.h>
#include <string.h>

#include "models.h"
#include "server/job.h"
#include "server/state.h"

enum { CONTEXT = 1024, SLOTS = 2, MAX_TOKENS = 3, CHUNK = 32 };
enum { MOST_STEPS = CONTEXT / CHUNK + 8 };

static const char TEMPLATE[] = "{# <think> <tool_call> #}{{ tools | tojson if tools }}"
                               "{% for m in messages %}{{ m.content }}{% endfor %}";

typedef struct fixture {
    server server;
    slot slots[SLOTS];
    tenant everyone;
    served_model served;
    size_t steps;
} fixture;

static void do_nothing(void *user)
{
    (void)user;
}

static void do_workers_chores(server *s)
{
    for (queue *q = s->lanes; q < s->lanes + LANES; q++) {
        for (chore *work; (work = queue_pop(q, 0));) work->run(work);
    }
}

static void count_step(void *user)
{
    fixture *f = user;
    do_workers_chores(&f->server);
    if (++f->steps == MOST_STEPS) f->server.stopping = true;
}

static void never_called(evutil_socket_t unused, short what, void *user)
{
    (void)unused, (void)what, (void)user;
}

static struct event *idle_event(void)
{
    static struct event *event;
    if (!event) event = event_new(event_base_new(), -1, 0, never_called, NULL);
    REQUIRE(event);
    return event;
}

static void set_up(fixture *f, const fr_chat *chat)
{
    *f = (fixture){
        .server = {.options.slots = SLOTS,
                   .served = &f->served,
                   .memory.size = WANTED_REQUEST_BYTES,
                   .lanes = {EMPTY_QUEUE, EMPTY_QUEUE, EMPTY_QUEUE},
                   .to_generate = EMPTY_QUEUE,
                   .outbox = {PTHREAD_MUTEX_INITIALIZER, .wake = idle_event()},
                   .board = {PTHREAD_MUTEX_INITIALIZER, .tenants = &f->everyone,
                             .slots = f->slots}},
        .served = {"least", "least.gguf", fuzz_model(), chat, .fixed_seed = true,
                   .context = CONTEXT, .on_ready = do_nothing, .between_steps = count_step,
                   .user = f},
    };
    fr_request_options_init(&f->served.defaults, sizeof f->served.defaults);
    f->served.defaults.max_tokens = MAX_TOKENS;
}

static void generate(fixture *f)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.context = CONTEXT;
    options.sequences = SLOTS;
    options.chunk = CHUNK;
    options.spec = "none";
    fr_engine *engine;
    REQUIRE(fr_engine_create(fuzz_model(), &options, &engine, NULL) == FR_OK);
    queue_close(&f->server.to_generate);
    run_engine(&f->server, &f->served, engine);
    fr_engine_free(engine);
}

static void check_events(const char *line)
{
    static const char DATA[] = "data: ";
    for (size_t size; *line; line += size + 1) {
        size = strcspn(line, "\n");
        REQUIRE(line[size] == '\n');
        const fuzz_input text = {line, size};
        if (!size || fuzz_starts_with(text, "event: ") || fuzz_starts_with(text, "data: [DONE]"))
            continue;
        REQUIRE(fuzz_starts_with(text, DATA));
        REQUIRE(fuzz_is_json(line + strlen(DATA), size - strlen(DATA)));
    }
}

static bool check_reply(server *s, const exchange *e)
{
    reply_piece reply;
    REQUIRE(outbox_take(&s->outbox, &reply) == e && reply.last && !reply.bytes.failed);
    const char *text = fr_buffer_text(&reply.bytes);
    if (reply.status == STATUS_FAILED) fuzz_fail(__FILE__, __LINE__, text); /* blame the body */
    if (reply.status != STATUS_OK && fuzz_shows_failures) puts(text);
    if (reply.status != STATUS_OK) REQUIRE(!strstr(text, "\"message\":\"\""));
    if (reply.streamed) {
        for (char *c = reply.bytes.data; c && (c = strchr(c, SEQUENCE_NUMBER));) *c = '0';
        check_events(text);
    } else {
        REQUIRE(fuzz_is_json(text, reply.bytes.size));
    }
    fr_buffer_free(&reply.bytes);
    fr_buffer_free(&reply.keep_alive);
    return reply.status == STATUS_OK;
}

static bool serve(const route *r, fuzz_input body, const fr_chat *chat)
{
    fixture f;
    set_up(&f, chat);
    exchange e = {.server = &f.server,
                  .route = r,
                  .received = evbuffer_new(),
                  .quota.pool = &f.server.memory};
    REQUIRE(e.received && evbuffer_add(e.received, body.data, body.size) == 0);
    take_exchange(&e.chore);
    if (!e.posted) generate(&f);
    fr_free(f.everyone.lora_scales);
    return check_reply(&f.server, &e);
}

static bool run(fuzz_input input)
{
    char *path = fuzz_string(fuzz_take_part(&input));
    const route *r = find_route(path, POST);
    fr_free(path);
    if (!r || r->method != POST) return false;

    const fuzz_input body = fuzz_take_part(&input);
    char *source = fuzz_string(input);
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = input.size ? source : TEMPLATE;
    options.now = 0;
    fr_chat *chat;
    const bool served =
        fr_chat_create(fuzz_tokenizer(), &options, &chat, NULL) == FR_OK && serve(r, body, chat);
    fr_chat_free(chat);
    fr_free(source);
    return served;
}

const fuzz_target FUZZ_REQUEST = {"request", run, NULL, 500};
