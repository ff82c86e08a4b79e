/* `ps` and `stop`: the models that a running server has loaded. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "cli/client.h"
#include "cli/commands/commands.h"
#include "cli/terminal/table.h"

/* Ollama's API has no word for "never", and gives a date centuries away. */
static const double FOREVER_S = 20 * 365 * 86400.0;

static server_address address;
static bool as_json;

/* `stop` has all but the first. */
static const flag FLAGS[] = {
    {JSON_FLAG(&as_json)},
    {"--host", "HOST", "the server's address or URL (default: OLLAMA_HOST, or else 127.0.0.1)",
     .input = &address.host},
    {"--port", "N", "the server's port (default: that of OLLAMA_HOST, or else 8080)",
     .integer = &address.port, .least = 1, .most = UINT16_MAX},
    {"--api-key", "KEY", "the key that the server requires", .input = &address.key},
    {0},
};

/* Reads RFC 3339, as in 2026-12-24T18:00:00.25+01:00. */
static bool read_time(const char *text, double *seconds)
{
    struct tm moment = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &moment);
    if (!rest) return false;
    rest += strspn(rest, ".0123456789");
    struct tm zone = {0}; /* read as a time, since macOS turns %z into the local zone */
    if (*rest != 'Z' && (strspn(rest, "+-") != 1 || !strptime(rest + 1, "%H:%M", &zone)))
        return false;
    const double ahead = zone.tm_hour * 3600.0 + zone.tm_min * 60.0;
    *seconds = (double)timegm(&moment) - (*rest == '-' ? -ahead : ahead);
    return true;
}

static size_text describe_expiry(const fr_json *model)
{
    double expires = 0;
    if (!read_time(fr_json_string(fr_json_get(model, "expires_at"), ""), &expires))
        return (size_text){"-"};
    const double left = expires - (double)time(NULL);
    if (fabs(left) > FOREVER_S) return (size_text){"forever"};
    return left > 0 ? format_moment(left) : (size_text){"it is idle"};
}

static uint64_t count_of(const fr_json *model, const char *key)
{
    int64_t count = 0;
    return fr_json_integer(fr_json_get(model, key), &count) && count > 0 ? (uint64_t)count : 0;
}

static void add_model(table *t, const fr_json *model)
{
    const uint64_t bytes = count_of(model, "size"), on_gpu = count_of(model, "size_vram");
    char processor[32] = "CPU", context[24] = "-";
    if (on_gpu)
        snprintf(processor, sizeof processor, "%.0f%% GPU",
                 on_gpu < bytes ? 100 * (double)on_gpu / (double)bytes : 100);
    if (count_of(model, "context_length"))
        snprintf(context, sizeof context, "%" PRIu64, count_of(model, "context_length"));
    ADD_ROW(t, fr_json_string(fr_json_get(model, "name"), "-"), format_bytes(bytes).text, processor,
            context, describe_expiry(model).text);
}

static fr_status print_loaded(const fr_json *reply, fr_error *error)
{
    const fr_json *models = fr_json_get(reply, "models");
    if (!fr_json_is(models, FR_JSON_ARRAY))
        return fr_fail(error, FR_ERR_NETWORK, "the server's reply has no list of models");
    if (as_json) return print_json(*reply, error);
    table t = {.columns = 5};
    ADD_ROW(&t, "NAME", "SIZE", "PROCESSOR", "CONTEXT", "UNTIL");
    for (size_t i = 0; i < models->count; i++) add_model(&t, &models->items[i]);
    return print_table(&t, stdout, error);
}

static fr_status ps(arguments *a, fr_error *error)
{
    (void)a;
    fr_arena arena = {0};
    const fr_json *reply = NULL;
    fr_status status = ask_server(&address, "/api/ps", NULL, &arena, &reply, error);
    if (status == FR_OK) status = print_loaded(reply, error);
    fr_arena_free(&arena);
    return status;
}

/* A server that was started with its model agrees to unload it, as Ollama's clients expect, and
 * keeps it. Only such a server of ours lists a model without a status. */
static fr_status check_it_unloads(fr_arena *arena, fr_error *error)
{
    const fr_json *reply = NULL;
    FR_TRY(ask_server(&address, "/v1/models", NULL, arena, &reply, error));
    const fr_json *models = fr_json_get(reply, "data");
    const fr_json *only =
        fr_json_is(models, FR_JSON_ARRAY) && models->count == 1 ? models->items : NULL;
    const bool is_ours = strcmp(fr_json_string(fr_json_get(only, "owned_by"), ""), "forerun") == 0;
    if (!is_ours || fr_json_get(only, "status")) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "that server was started with its model, and keeps it until it is ended");
}

static fr_status stop(arguments *a, fr_error *error)
{
    if (!a->operands.count)
        return fr_fail(error, FR_ERR_ARGUMENT, "which model? 'forerun ps' has their names");
    fr_buffer body = {0};
    fr_json_write(&body, FR_OBJECT(FR_FIELD("model", a->operands.items[0]),
                                   FR_FIELD("keep_alive", 0), FR_FIELD("stream", FR_BOOL(false))));
    fr_arena arena = {0};
    const fr_json *reply = NULL;
    fr_status status = body.failed ? fr_fail_memory(error) : check_it_unloads(&arena, error);
    if (status == FR_OK)
        status = ask_server(&address, "/api/generate", body.data, &arena, &reply, error);
    fr_arena_free(&arena);
    fr_buffer_free(&body);
    return status;
}

const command PS_COMMAND = {
    .name = "ps",
    .usage = "[--host H] [--port P] [--json]",
    .summary = "List the models that a running server has loaded",
    .flags = FLAGS,
    .run = ps,
};

const command STOP_COMMAND = {
    .name = "stop",
    .usage = "NAME [--host H] [--port P]",
    .summary = "Have a running server unload a model, once its requests are done",
    .flags = FLAGS + 1,
    .most_operands = 1,
    .names_models = true,
    .run = stop,
};
