/* request.c - the server's routes, from a body to the end of its reply, with no socket and no
 * threads. The parts of an input are a path, a body and, if it wants its own, a chat template. */
#include <event2/event.h>
#include <string.h>

#include "models.h"
#include "server/job.h"
#include "server/state.h"

enum { CONTEXT = 1024, SLOTS = 2, MAX_TOKENS = 3, MOST_STEPS = 8 };

static const char TEMPLATE[] = "{# <think> <tool_call> #}{{ tools | tojson if tools }}"
                               "{% for m in messages %}{{ m.content }}{% endfor %}";

typedef struct fixture {
    server server;
    slot slots[SLOTS];
    served_model served;
    size_t steps;
} fixture;

static void do_nothing(void *user)
{
    (void)user;
}

static void count_step(void *user)
{
    fixture *f = user;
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
                   .to_generate = EMPTY_QUEUE,
                   .outbox = {PTHREAD_MUTEX_INITIALIZER, .wake = idle_event()},
                   .board = {PTHREAD_MUTEX_INITIALIZER, .slots = f->slots}},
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
    options.chunk = 32;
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
    if (reply.status != STATUS_OK) REQUIRE(!strstr(text, "\"message\":\"\""));
    if (reply.streamed) {
        check_events(text);
    } else {
        REQUIRE(fuzz_is_json(text, reply.bytes.size));
    }
    fr_buffer_free(&reply.bytes);
    return reply.status == STATUS_OK;
}

static bool serve(const route *r, fuzz_input body, const fr_chat *chat)
{
    fixture f;
    set_up(&f, chat);
    exchange e = {.route = r, .body = {fuzz_string(body), body.size}};
    take_exchange(&f.server, &e);
    if (!e.posted) generate(&f);
    fr_free(e.body.data);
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
