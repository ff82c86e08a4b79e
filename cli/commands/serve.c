#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"
#include "cli/commands/serve_models.h"

enum { MAX_BODY_MIB = 1024, MAX_KEY_FILE_BYTES = 1 << 20 };
enum { REQUESTS_SHARE = 16 }; /* of a large budget, this part is kept from the context */

static server_options options = {.host = "127.0.0.1",
                                 .port = 8080,
                                 .max_queue = 256,
                                 .max_body_mib = 64,
                                 .response_store_mib = 256,
                                 .slot_save_mib = 16384,
                                 .timeout_s = 60,
                                 .drain_s = 60};

static struct {
    const char *alias;
    const char *models_dir;
    int32_t most_models;
    const char *keep_alive;
    bool no_autoload;
    text_list keys;
    text_list key_files;
    text_list origins;
    text_list hosts;
    bool verbose;
} given = {.most_models = USUAL_MODELS};

static const flag FLAGS[] = {
    {"--host", "HOST", "the address to listen on (default: 127.0.0.1)", .input = &options.host},
    {"--port", "N", "the port; 0 takes any free one (default: 8080)", .integer = &options.port,
     .most = UINT16_MAX},
    {"-a --alias", "NAME", "what the APIs call the model", .input = &given.alias},
    {"--models-dir", "DIR", "without -m, also offer the models in this folder",
     .input = &given.models_dir},
    {"--models-max", "N", "the most that are loaded at once; 0 is no limit (default: 4)",
     .integer = &given.most_models, .most = MAX_MODELS},
    {"--keep-alive", "TIME", "how long an idle model stays loaded; -1 is for ever (default: 5m)",
     .text = &given.keep_alive},
    {"--no-models-autoload", NULL, "load a model only when POST /models/load asks",
     .on = &given.no_autoload},
    {"--api-key", "KEYS", "require one of these keys, separated by commas", .list = &given.keys},
    {"--api-key-file", "FILE", "the same, one on each line", .list = &given.key_files},
    {"--keys-share", NULL, "let the keys share prompts, learned drafts and figures",
     .on = &options.keys_share},
    {"--cors-origins", "LIST", "web origins that may call besides its own, or * for all",
     .list = &given.origins},
    {"--allowed-hosts", "LIST", "on loopback, names to answer to besides local ones",
     .list = &given.hosts},
    {"--allow-model-changes", NULL, "let clients download and delete models",
     .on = &options.allows_model_changes},
    {"--max-queue", "N", "requests that may wait (default: 256)", .integer = &options.max_queue},
    {"--max-body-mib", "N", "the largest request (default: 64)", .integer = &options.max_body_mib,
     .least = 1, .most = MAX_BODY_MIB},
    {"--response-store-mib", "N", "memory for past responses; 0 stores none (default: 256)",
     .integer = &options.response_store_mib},
    {"--timeout", "S", "seconds that a slow or idle client gets (default: 60)",
     .integer = &options.timeout_s, .least = 1},
    {"--drain-timeout", "S", "seconds that requests get after SIGTERM (default: 60)",
     .integer = &options.drain_s},
    {"--sse-ping-interval", "S",
     "keep alive any stream this quiet (default: 0, only Messages and Responses)",
     .integer = &options.ping_s, .least = -1},
    {"--no-webui", NULL, "do not serve the web page", .on = &options.no_page},
    {"--no-slots", NULL, "do not serve /slots", .on = &options.no_slots},
    {"--no-read-ahead", NULL, "do not prepare conversations' next turns while idle",
     .on = &options.no_read_ahead},
    {"--slot-save-path", "DIR", "let clients save and restore slots in this folder",
     .input = &options.slot_folder},
    {"--slot-save-mib", "N", "the most that each key may save there (default: 16384)",
     .integer = &options.slot_save_mib},
    {"-v --verbose", NULL, "log each request", .on = &given.verbose},
    {.setting = "max_tokens",
     .help = "the max_tokens of requests that give none (default: -1, no limit)"},
    {.setting = "fresh", .help = "read every prompt afresh, whatever a request asks"},
    {0},
};

/* ---- API keys, and other lists of names ---- */

/* A variable keeps the line end of the file that set it, a pasted key brings spaces that nobody
 * sees, and files that were joined keep their byte-order marks. None of these may be a key. */
static size_t blank_at(const char *text)
{
    static const char *const WIDE[] = {"\u00A0", "\u200B", "\u202F", "\u2060", "\u3000", "\uFEFF"};
    for (size_t i = 0; i < FR_COUNT_OF(WIDE); i++) {
        if (strncmp(text, WIDE[i], strlen(WIDE[i])) == 0) return strlen(WIDE[i]);
    }
    return *text && (uint8_t)*text <= ' ';
}

/* With `comments`, a '#' ends the text unless it is inside a word. */
static char *trim(char *text, bool comments)
{
    while (blank_at(text)) text += blank_at(text);
    char *end = text;
    for (char *at = text; *at && !(comments && *at == '#' && (at == text || at > end));) {
        const size_t blank = blank_at(at);
        at += blank ? blank : 1;
        if (!blank) end = at;
    }
    *end = '\0';
    return text;
}

static fr_status split(fr_arena *arena, const char *text, bool by_lines, name_list *names,
                       fr_error *error)
{
    const char **items = fr_arena_alloc(arena, names->count + strlen(text), sizeof *items);
    char *rest = fr_arena_text(arena, text, strlen(text));
    if (!items || !rest) return fr_fail_memory(error);
    for (size_t i = 0; i < names->count; i++) items[i] = names->items[i];
    names->items = items;
    for (size_t line = 1; rest; line++) {
        const char *name = trim(strsep(&rest, by_lines ? "\n" : ",\n"), by_lines);
        for (const char *at = name; by_lines && (at = strchr(at, '#')); at++) {
            if (!blank_at(at + 1)) continue;
            return fr_fail(error, FR_ERR_MALFORMED,
                           "line %zu: a '#' may be part of the key or start a comment; put a blank "
                           "before a comment's",
                           line);
        }
        if (*name) items[names->count++] = name;
    }
    return FR_OK;
}

/* From texts that have commas between the names. */
static fr_status add_names(fr_arena *arena, text_list texts, name_list *names, fr_error *error)
{
    for (size_t i = 0; i < texts.count; i++)
        FR_TRY(split(arena, texts.items[i], false, names, error));
    return FR_OK;
}

static fr_status add_key_file(fr_arena *arena, const char *path, name_list *keys, fr_error *error)
{
    if (!*path)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "--api-key-file or LLAMA_ARG_API_KEY_FILE is empty, and so names no key");
    fr_text text;
    FR_TRY(fr_read_lines(path, MAX_KEY_FILE_BYTES, &text, error));
    const fr_status status = split(arena, text.data, true, keys, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", path);
    fr_text_free(&text);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void drop_repeats(name_list *names)
{
    const char **items = (const char **)names->items;
    qsort(items, names->count, sizeof *items, compare_names);
    size_t kept = 1;
    for (size_t i = 1; i < names->count; i++) {
        if (strcmp(items[i], items[kept - 1]) != 0) items[kept++] = items[i];
    }
    names->count = kept;
}

/* Fails if keys were asked for and there is none. */
static fr_status read_keys(fr_arena *arena, text_list texts, text_list files, name_list *keys,
                           fr_error *error)
{
    if (files.count == 0 && texts.count == 0) return FR_OK;
    FR_TRY(add_names(arena, texts, keys, error));
    for (size_t i = 0; i < files.count; i++)
        FR_TRY(add_key_file(arena, files.items[i], keys, error));
    if (keys->count == 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s holds no key, which would let everybody in",
                       files.count ? files.items[0] : "LLAMA_API_KEY or --api-key");
    drop_repeats(keys);
    return FR_OK;
}

/* Keys that are not kept apart are all owner 0, but the next server may have others. So on disk a
 * single key stands for the owner that it would be among several, and shared keys for all of
 * theirs. */
static fr_status mask_owners(fr_settings *settings, fr_error *error)
{
    if (keys_are_apart(&options)) return FR_OK;
    uint64_t mask = 0;
    for (size_t i = 0; i < options.keys.count; i++) {
        uint64_t owner = 0;
        FR_TRY(owner_of_secret(options.keys.items[i], "", 0, &owner, error));
        mask ^= owner;
    }
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, mask);
    return fr_settings_set(settings, "owner_mask", text, error);
}

/* Tells the engine whose learning to keep apart. */
static fr_status list_owners(fr_settings *settings, fr_error *error)
{
    if (!keys_are_apart(&options)) return FR_OK;
    for (size_t key = 0; key < FR_MIN(options.keys.count, FR_MAX_OWNERS); key++) {
        uint64_t owner = 0;
        FR_TRY(find_owner(&options, key, "", 0, &owner, error));
        char text[24];
        snprintf(text, sizeof text, "%" PRIu64, owner);
        FR_TRY(fr_settings_set(settings, "owners", text, error));
    }
    if (options.keys.count > FR_MAX_OWNERS)
        note("warning: only %d of the keys learn drafts from their past requests", FR_MAX_OWNERS);
    const char *cache = fr_settings_get(settings, "ngram_dynamic");
    if (cache)
        note("each key learns in a file of its own beside %s, which itself is not used", cache);
    return FR_OK;
}

/* ---- Serving ---- */

/* All that lives as long as the server. */
typedef struct service {
    arguments *a;
    fr_arena arena;
    server *server;
    fr_runtime *runtime; /* with -m, */
    model_opener opener; /* and without */
} service;

static void log_line(const char *line)
{
    note("%s", line);
}

static void log_warning(const char *sentence)
{
    note("warning: in a request, %s", sentence);
}

static void suggest_prefix_cache(size_t tokens, double seconds)
{
    static atomic_bool suggested;
    if (atomic_exchange(&suggested, true)) return;
    note("reading %zu tokens of a prompt took %.1f s; --prefix-cache DIR keeps that work on disk, "
         "for after a restart",
         tokens, seconds);
}

static fr_status make_slot_folder(fr_error *error)
{
    static char folder[PATH_MAX];
    const fr_status status = fr_folder_make(options.slot_folder, folder, error);
    if (status != FR_OK) fr_error_prefix(error, "--slot-save-path");
    options.slot_folder = folder;
    return status;
}

/* They were set for another program, and would let more callers in. */
static void note_ollama_variables(void)
{
    if (getenv("OLLAMA_HOST")) note("OLLAMA_HOST has no effect here; see --host and --port");
    if (getenv("OLLAMA_ORIGINS") && given.origins.count == 0)
        note("OLLAMA_ORIGINS has no effect here; see --cors-origins");
}

static fr_status read_options(service *s, fr_error *error)
{
    note_ollama_variables();
    if (engine_options(s->a).isolate) {
        options.no_slots = options.no_read_ahead = true;
        options.response_store_mib = 0;
        if (options.slot_folder) note("warning: --slot-save-path has no effect under --isolate");
        options.slot_folder = NULL;
    }
    if (options.slot_folder) FR_TRY(make_slot_folder(error));
    options.log = given.verbose ? log_line : NULL;
    options.warn = log_warning;
    options.settings = s->a->settings;
    const fr_engine_options engine = engine_options(s->a);
    if (!engine.prefix_cache && !engine.isolate) options.on_long_prompt = suggest_prefix_cache;
    FR_TRY(read_keys(&s->arena, given.keys, given.key_files, &options.keys, error));
    FR_TRY(add_names(&s->arena, given.origins, &options.origins, error));
    return add_names(&s->arena, given.hosts, &options.hosts, error);
}

/* A file goes by its name, and a repository by all of its own. */
static const char *default_name(service *s, const char *model)
{
    if (!fr_path_exists(model)) return model;
    size_t end = strlen(model);
    while (end > 1 && model[end - 1] == '/') end--;
    size_t start = end;
    while (start > 0 && model[start - 1] != '/') start--;
    return fr_arena_text(&s->arena, model + start, end - start);
}

static fr_status load(service *s, fr_error *error)
{
    const arguments *a = s->a;
    const uint64_t ample = FR_MIN(AMPLE_REQUEST_BYTES, whole_budget(a) / REQUESTS_SHARE);
    FR_TRY(open_runtime(a, FR_MAX(WANTED_REQUEST_BYTES, ample), &s->runtime, error));
    const fr_chat *chat = NULL;
    const fr_runtime_info *info = fr_runtime_get_info(s->runtime);
    if (!info->embedder && fr_runtime_get_chat(s->runtime, &chat, error) != FR_OK)
        note("warning: chats will be refused: %s", with_flags(error->message).text);
    const char *name = given.alias ? given.alias : default_name(s, a->model);
    if (!name) return fr_fail_memory(error);
    FR_TRY(server_add_model(s->server, s->runtime, name, a->model, error));

    const fr_model_info *model = fr_model_get_info(info->model);
    if (model->device) note("%s", format_placement(model).text);
    if (info->embedder) {
        note("listening on %s with %s, which %s", server_url(s->server), name,
             info->embedder->reranks ? "reranks" : "embeds");
        return FR_OK;
    }
    const int32_t asked = engine_options(a).context; /* LongRoPE may hold one text to less */
    note_longrope(info->model);
    note("listening on %s with %s; up to %d requests at once share a context of %d",
         server_url(s->server), name, info->sequences,
         asked ? asked : fr_engine_context(info->engine));
    return FR_OK;
}

static fr_status count_models(size_t *count, fr_error *error)
{
    fr_store_listing *all = NULL;
    const fr_status status =
        fr_store_list(&(fr_store_options){.models_dir = given.models_dir}, &all, error);
    if (status != FR_OK) fr_error_prefix(error, "--models-dir");
    *count = all ? all->count : 0;
    fr_store_listing_free(all);
    return status;
}

static fr_status offer_models(service *s, fr_error *error)
{
    model_source source = {
        given.models_dir, given.most_models ? (size_t)given.most_models : MAX_MODELS,
        (size_t)engine_options(s->a).sequences, .no_autoload = given.no_autoload};
    if (!parse_duration(given.keep_alive ? given.keep_alive : "5m", &source.keep_alive_s))
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "--keep-alive takes seconds, or a time such as 10m or 1h30m, not '%.100s'",
                       given.keep_alive);
    size_t count = 0;
    FR_TRY(count_models(&count, error));
    FR_TRY(start_opener(&s->opener, &source, error));
    FR_TRY(server_offer_models(s->server, &source, error));
    if (!count) note("no model is on this machine yet; see 'forerun pull' and --models-dir");
    note("listening on %s with %zu model%s on offer, and %" PRIu64 " MiB for those in use",
         server_url(s->server), count, count == 1 ? "" : "s", source.budget >> 20);
    return FR_OK;
}

static fr_status check_mode(const arguments *a, fr_error *error)
{
    if (!a->model && given.alias)
        return fr_fail(error, FR_ERR_ARGUMENT, "--alias is for one model: name that with -m");
    if (a->model && (given.models_dir || given.keep_alive || given.no_autoload))
        note("warning: with a model named, --models-dir, --keep-alive and --no-models-autoload "
             "have no effect");
    return FR_OK;
}

static fr_status run_service(service *s, fr_error *error)
{
    FR_TRY(check_mode(s->a, error));
    FR_TRY(read_options(s, error));
    FR_TRY(server_start(&options, &s->server, error));
    if (!server_on_loopback(s->server) && options.keys.count == 0)
        note("warning: anyone who can reach %s can use it; see --api-key", server_url(s->server));
    FR_TRY(mask_owners(s->a->settings, error));
    FR_TRY(list_owners(s->a->settings, error));
    FR_TRY(s->a->model ? load(s, error) : offer_models(s, error));
    server_run(s->server);
    return FR_OK;
}

static fr_status serve(arguments *a, fr_error *error)
{
    service s = {a, .opener.a = a};
    const fr_status status = run_service(&s, error);
    server_free(s.server);
    close_runtime(a, s.runtime);
    stop_opener(&s.opener);
    fr_arena_free(&s.arena);
    return status;
}

const command SERVE_COMMAND = {
    .name = "serve",
    .usage = "[MODEL] [--host H] [--port P] [-np N] [-c N] [FLAGS]",
    .summary = "Serve the APIs of OpenAI, Anthropic, Ollama and llama-server",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_LOADING | FR_ABOUT_ENGINE | FR_ABOUT_DRAFTING |
              FR_ABOUT_CHAT | FR_ABOUT_ADAPTERS | FR_ABOUT_GRAMMAR | FR_ABOUT_ANSWER,
    .run = serve,
};
