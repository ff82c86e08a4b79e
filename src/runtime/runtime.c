/* A model that is ready to answer. Every front end answers through this. */
#include <stdatomic.h>
#include <string.h>
#include <sys/random.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/options.h"
#include "base/system.h"
#include "chat/chat.h"
#include "draft/speculator.h"
#include "embed/embedder.h"
#include "engine/engine.h"
#include "engine/host.h"
#include "engine/prefix/cache.h"
#include "model/model.h"
#include "runtime/drafter.h"

enum { SAVE_EVERY_MS = 3 * 60 * 1000 };

struct fr_runtime {
    fr_runtime_info info;
    fr_runtime_options options;
    fr_settings *settings; /* its own copy */
    fr_arena arena;
    uint64_t held_bytes; /* of its budget, and of any host's */

    unsigned uses; /* FR_USES_ bits, of its drafters */
    fr_text path;
    fr_text draft_path; /* no data unless a drafter may use it */
    fr_model *model;
    fr_embedder *embedder; /* in place of all that generates */
    fr_model *draft_model;
    fr_drafter_choice drafter;
    fr_early_work early;
    fr_engine_options engine_options; /* but for its draft model */
    fr_text warm_path;
    fr_given_grammar given_grammar;
    fr_grammar *grammar;
    fr_request_options defaults;

    fr_text template;
    fr_chat *chat;
    fr_error chat_error;        /* if there is none */
    atomic_bool chatml_is_news; /* nobody has been told that it stands in */

    fr_completion *completions;
    double saved_at;
    bool told_of_draft_failure;
};

/* ---- Opening ---- */

static const fr_runtime_options DEFAULTS = {.size = sizeof DEFAULTS};

void fr_runtime_options_init(fr_runtime_options *options, size_t size)
{
    fr_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

/* A sampler for one token checks the settings. What would need a tokenizer is left out. */
static fr_status try_samplers(const fr_settings *settings, fr_error *error)
{
    fr_request_options options = fr_settings_values(settings)->request;
    options.ignore_eos = false;
    options.dry_sequence_breaker_count = 0;
    fr_sampler *sampler = NULL;
    FR_TRY(fr_sampler_create(NULL, 1, NULL, 0, &options, &sampler, error));
    fr_sampler_free(sampler);
    return FR_OK;
}

/* The tokenizer is read only if the grammar turns out to need one. */
static fr_status try_grammar(const fr_runtime *r, const char *name, fr_error *error)
{
    const fr_given_grammar *given = &r->given_grammar;
    fr_grammar *grammar = NULL;
    fr_tokenizer *tokenizer = NULL;
    fr_status status = fr_given_grammar_compile(given, NULL, &grammar, error);
    if (status == FR_ERR_ARGUMENT ||
        (status == FR_OK && given->values->grammar_trigger_tokens.count > 0)) {
        fr_grammar_free(grammar);
        grammar = NULL;
        status = fr_open_tokenizer(name, r->settings, &r->options, &tokenizer, error);
        if (status == FR_OK) status = fr_given_grammar_compile(given, tokenizer, &grammar, error);
    }
    fr_grammar_free(grammar);
    fr_tokenizer_close(tokenizer);
    return status;
}

/* Mistakes show now, and not after a download and a load. */
static fr_status read_settings(fr_runtime *r, const char *name, fr_error *error)
{
    const fr_setting_values *values = fr_settings_values(r->settings);
    FR_TRY(fr_spec_uses(values->engine.spec, &r->uses, error));
    if (values->request.lora_count)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "an open adapter belongs to another model; give its path in `loras`");
    if (values->model.eagle_layers && !values->draft_model)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "`eagle_layers` needs a head: give one with `draft_model`");
    if (values->engine.prefix_cache && values->engine.isolate)
        fr_warn(r->options.log, r->options.user,
                "`prefix_cache` is ignored, since `isolate` shares no prompts");
    FR_TRY(fr_prefix_cache_check(&values->engine, error));
    FR_TRY(try_samplers(r->settings, error));
    FR_TRY(fr_given_template_read(r->settings, &r->options, &r->template, error));
    FR_TRY(fr_given_grammar_read(r->settings, &r->given_grammar, error));
    return try_grammar(r, name, error);
}

static fr_status open_loras(fr_runtime *r, fr_error *error)
{
    const fr_setting_values *values = fr_settings_values(r->settings);
    fr_lora_use *uses = fr_arena_alloc(&r->arena, values->lora_count, sizeof *uses);
    const char **paths = fr_arena_alloc(&r->arena, values->lora_count, sizeof *paths);
    if (!uses || !paths) return fr_fail_memory(error);
    r->info.loras = r->defaults.loras = uses;
    r->info.lora_paths = paths;
    for (size_t i = 0; i < values->lora_count; i++) {
        fr_lora *lora = NULL;
        paths[i] = values->loras[i].path;
        FR_TRY(fr_lora_open(r->model, paths[i], &lora, error));
        uses[i] = (fr_lora_use){lora, values->loras_unapplied ? 0 : values->loras[i].scale};
        r->info.lora_count = r->defaults.lora_count = i + 1;
    }
    return FR_OK;
}

static fr_status open_chat(fr_runtime *r, fr_error *error)
{
    const fr_tokenizer *tokenizer = fr_model_tokenizer(r->model);
    const fr_tokenizer_info *own = fr_tokenizer_get_info(tokenizer);
    const char *source = r->template.data;
    r->chatml_is_news = !source && !own->chat_template && !own->tool_use_chat_template;
    if (r->chatml_is_news) source = FR_CHATML;
    r->info.chat_template = source ? source : own->chat_template;
    const fr_status status = fr_given_chat_create(r->settings, r->model, tokenizer, source,
                                                  &r->given_grammar, &r->chat, &r->chat_error);
    if (status == FR_OK) return FR_OK;

    /* Only the model's own template is excused, so see whether another would have done. */
    fr_chat *other = NULL;
    if (!source && status != FR_ERR_MEMORY) {
        FR_TRY(fr_given_chat_create(r->settings, r->model, tokenizer, FR_CHATML, &r->given_grammar,
                                    &other, error));
        fr_chat_free(other);
        return FR_OK;
    }
    if (error) *error = r->chat_error;
    return status;
}

static fr_status find_warm_cache(fr_runtime *r, fr_error *error)
{
    if (fr_warm_cache_path(r->model, &r->warm_path, error) == FR_ERR_MEMORY)
        return FR_ERR_MEMORY; /* anything else means that there is no folder for caches */
    if (r->warm_path.data && fr_path_exists(r->warm_path.data))
        r->engine_options.ngram_warm = r->warm_path.data;
    return FR_OK;
}

/* With a drafter that was found, or else with the one that was given, if any. */
static fr_status create_engine(void *runtime, fr_model *found, fr_error *error)
{
    fr_runtime *r = runtime;
    fr_engine_options options = r->engine_options;
    options.draft_model = found ? found : r->draft_model;
    const char *unreadable = NULL;
    options.unreadable_cache = &unreadable;
    const fr_status status = fr_engine_create(r->model, &options, &r->info.engine, error);
    if (unreadable && unreadable == r->warm_path.data)
        fr_error_prefix(error, "delete the warm cache, or give `no_warm_cache`");
    if (status == FR_OK && found) r->draft_model = found;
    return status;
}

static fr_status choose_drafter(fr_runtime *r, bool has_own_head, fr_error *error)
{
    const fr_drafter_search search = {FR_TO_RUN,         r->model,     r->settings,   &r->options,
                                      r->engine_options, has_own_head, create_engine, r,
                                      &r->early.general};
    fr_early_work_wait(&r->early);
    FR_TRY(fr_choose_drafter(&search, &r->arena, &r->drafter, error));
    fr_model_close(r->early.general);
    r->early.general = NULL;
    r->info.drafter = &r->drafter;
    const fr_speculator_info *used = fr_speculator_get_info(fr_engine_speculator(r->info.engine));
    if (used->draft_model && r->draft_path.data) r->drafter.path = r->draft_path.data;
    if (!used->draft_model && r->drafter.path)
        r->drafter = fr_own_head_choice(r->model, used->has_own_head);
    return FR_OK;
}

static void warn_unused(const fr_runtime *r, const char *spec, const char *path)
{
    if (path)
        fr_warn(r->options.log, r->options.user,
                "%s is ignored, since no drafter of `spec` %s uses it", path, spec ? spec : "auto");
}

static fr_status open_engine(fr_runtime *r, bool has_own_head, fr_error *error)
{
    const fr_setting_values *values = fr_settings_values(r->settings);
    const fr_engine_options options = values->engine;
    const fr_model_options loading = fr_draft_loading_options(r->model, r->settings, &r->options);
    if (r->draft_path.data)
        FR_TRY(fr_model_open_draft(r->model, r->draft_path.data, &loading, &r->draft_model, error));
    const bool uses_ngrams = r->uses & FR_USES_NGRAM_STATIC;
    if (uses_ngrams && !options.ngram_warm && !values->no_warm_cache)
        FR_TRY(find_warm_cache(r, error));
    FR_TRY(choose_drafter(r, has_own_head, error));
    r->info.sequences = options.sequences;
    if (r->chat) r->chat->context = (size_t)fr_engine_context(r->info.engine);
    r->saved_at = fr_now_ms();

    if (!fr_engine_uses_draft_model(r->info.engine)) {
        warn_unused(r, options.spec, values->draft_model);
        fr_model_close(r->draft_model);
        r->draft_model = NULL;
    }
    if (!uses_ngrams) warn_unused(r, options.spec, options.ngram_static);
    if (!uses_ngrams) warn_unused(r, options.spec, options.ngram_warm);
    if (!(r->uses & FR_USES_NGRAM_DYNAMIC)) warn_unused(r, options.spec, options.ngram_dynamic);
    return fr_engine_record_routes(r->info.engine, values->route_trace, error);
}

static fr_status open_embedder(fr_runtime *r, const fr_model_options *loading, fr_error *error)
{
    if (loading->device && strcmp(loading->device, "cpu") != 0)
        fr_warn(r->options.log, r->options.user,
                "`device` is ignored, since models that embed or rerank run on the CPU");
    FR_TRY(fr_model_read_weights(r->model, loading, error));
    FR_TRY(open_loras(r, error));
    FR_TRY(fr_embedder_create(r->model, r->options.host, &r->embedder, error));
    r->info.model = r->model;
    r->info.embedder = r->model->info.embedder;
    r->info.drafter = &FR_EMBEDDERS_CHOICE;
    fr_request_options_init(&r->defaults, sizeof r->defaults);
    fr_require_generator(r->model, &r->chat_error);
    return FR_OK;
}

static fr_status load(fr_runtime *r, const fr_model_options *loading, fr_error *error)
{
    fr_engine_options *engine = &r->engine_options;
    *engine = fr_settings_values(r->settings)->engine;
    engine->wanted_bytes = r->options.wanted_bytes;
    engine->host = r->options.host;
    engine->log = r->options.log;
    engine->log_user = r->options.user;

    fr_model_options describing = *loading;
    describing.describe_only = true;
    fr_early_work_begin(&r->early, r->path.data, r->settings, &r->options);
    FR_TRY(fr_model_open(r->path.data, &describing, &r->model, error));
    FR_TRY(fr_place_layers(r->model, r->settings, &describing, error));
    FR_TRY(fr_obey_manifest(r->model, r->settings, error));
    if (r->model->info.embedder) return open_embedder(r, loading, error);
    const bool has_own_head = fr_plans_own_head(r->model, *engine);
    if (!has_own_head) fr_early_work_go_on(&r->early, r->model);
    FR_TRY(fr_model_read_weights(r->model, loading, error));
    r->info.model = r->model;
    fr_request_options_init_for(r->model, &r->defaults, sizeof r->defaults);
    fr_settings_apply(r->settings, &r->defaults);
    FR_TRY(fr_runtime_copy_grammar(r, &r->grammar, error));
    r->defaults.grammar = r->grammar;
    FR_TRY(open_loras(r, error));
    FR_TRY(open_chat(r, error));
    return open_engine(r, has_own_head, error);
}

static fr_status load_and_count(fr_runtime *r, const fr_model_options *loading, fr_error *error)
{
    FR_TRY(load(r, loading, error));
    const uint64_t budget = fr_model_get_info(r->model)->memory_budget;
    const uint64_t spare = r->embedder ? fr_embedder_spare_bytes(r->embedder)
                                       : fr_engine_get_stats(r->info.engine)->spare_bytes;
    r->held_bytes = budget - FR_MIN(budget, spare - FR_MIN(spare, r->options.wanted_bytes));
    return FR_OK;
}

/* Plans within what the host has left, and then holds just what that plan may come to use. */
static fr_status load_in_host(fr_runtime *r, fr_model_options loading, fr_error *error)
{
    fr_host *host = r->options.host;
    const int32_t threads = (int32_t)fr_pool_size(fr_host_pool(host));
    if (loading.threads && loading.threads != threads)
        fr_warn(r->options.log, r->options.user,
                "`threads` is ignored, since the model shares its host's %d", threads);
    loading.threads = threads;
    FR_TRY(fr_host_claim(host, error));
    const uint64_t left = fr_host_spare_bytes(host);
    loading.memory_budget = loading.memory_budget ? FR_MIN(loading.memory_budget, left) : left;
    const fr_status status =
        left ? load_and_count(r, &loading, error)
             : fr_fail(error, FR_ERR_LIMIT, "other models hold all of the memory budget");
    fr_host_settle(host, r->held_bytes);
    return status;
}

static bool needs_download(const char *name)
{
    const fr_resolve_options offline = {sizeof offline, .offline = true};
    fr_text path;
    const fr_status status = fr_resolve(name, &offline, &path, NULL);
    fr_text_free(&path);
    return status == FR_ERR_NETWORK;
}

static fr_status fetch_drafter(const fr_runtime *r, fr_error *error)
{
    fr_text path;
    const fr_status status = fr_fetch_drafter(r->path.data, r->settings, &r->options, &path, error);
    fr_text_free(&path);
    return status;
}

static fr_status open_runtime(fr_runtime *r, const char *name, const fr_settings *settings,
                              const fr_runtime_options *options, fr_error *error)
{
    r->options = DEFAULTS;
    FR_TRY(fr_options_read(&r->options, sizeof r->options, options, error));
    FR_TRY(fr_settings_create(&r->settings, error));
    FR_TRY(fr_settings_merge(r->settings, settings, error));
    const bool downloads = needs_download(name);
    FR_TRY(read_settings(r, name, error));
    FR_TRY(fr_open_path(name, r->settings, &r->options, false, &r->path, error));
    r->info.path = r->path.data;
    /* Other models of a host wait while this one loads, but not while it is downloaded. */
    const char *draft = fr_settings_values(r->settings)->draft_model;
    if (draft && (r->uses & FR_USES_DRAFT_MODEL))
        FR_TRY(fr_open_path(draft, r->settings, &r->options, false, &r->draft_path, error));
    if (downloads) FR_TRY(fetch_drafter(r, error));
    const fr_model_options loading = fr_loading_options(r->settings, &r->options);
    return r->options.host ? load_in_host(r, loading, error) : load_and_count(r, &loading, error);
}

static void destroy(fr_runtime *r)
{
    fr_early_work_wait(&r->early);
    fr_model_close(r->early.general);
    fr_embedder_free(r->embedder);
    fr_engine_free(r->info.engine);
    fr_model_close(r->draft_model);
    fr_chat_free(r->chat);
    fr_grammar_free(r->grammar);
    for (size_t i = 0; i < r->info.lora_count; i++) fr_lora_close((fr_lora *)r->info.loras[i].lora);
    fr_model_close(r->model);
    if (r->options.host) fr_host_give_back(r->options.host, r->held_bytes);
    fr_text_free(&r->template);
    fr_text_free(&r->given_grammar.text);
    fr_text_free(&r->path);
    fr_text_free(&r->draft_path);
    fr_text_free(&r->warm_path);
    fr_settings_free(r->settings);
    fr_arena_free(&r->arena);
    fr_free(r);
}

fr_status fr_runtime_open(const char *name, const fr_settings *settings,
                          const fr_runtime_options *options, fr_runtime **runtime, fr_error *error)
{
    *runtime = NULL;
    fr_runtime *r = fr_alloc_zeroed(1, sizeof *r);
    if (!r) return fr_fail_memory(error);
    const fr_status status = open_runtime(r, name, settings, options, error);
    if (status == FR_OK) *runtime = r;
    if (status != FR_OK) destroy(r);
    return status;
}

fr_status fr_runtime_close(fr_runtime *runtime, fr_error *error)
{
    if (!runtime) return FR_OK;
    if (runtime->completions)
        return fr_fail(error, FR_ERR_ARGUMENT, "free a runtime's completions before closing it");
    if (runtime->embedder) {
        if (fr_embedder_busy(runtime->embedder))
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "cancel a runtime's embeddings before closing it");
        destroy(runtime);
        return FR_OK;
    }
    fr_error trace;
    fr_status status = fr_engine_save(runtime->info.engine, error);
    if (status != FR_OK) fr_error_prefix(error, "the n-gram cache was not saved");
    if (fr_engine_record_routes(runtime->info.engine, NULL, &trace) != FR_OK) {
        fr_error_prefix(&trace, "the routing trace was not written");
        if (status != FR_OK) {
            fr_warn(runtime->options.log, runtime->options.user, "%s", trace.message);
        } else {
            status = trace.status;
            if (error) *error = trace;
        }
    }
    destroy(runtime);
    return status;
}

/* ---- What any thread may ask ---- */

const fr_runtime_info *fr_runtime_get_info(const fr_runtime *runtime)
{
    return &runtime->info;
}

uint64_t fr_runtime_bytes(const fr_runtime *runtime)
{
    return runtime->held_bytes + fr_model_get_info(runtime->model)->mapped_bytes;
}

uint64_t fr_runtime_device_bytes(const fr_runtime *runtime)
{
    return runtime->embedder ? 0 : fr_engine_device_bytes(runtime->info.engine);
}

fr_status fr_runtime_get_chat(fr_runtime *runtime, const fr_chat **chat, fr_error *error)
{
    if (atomic_exchange(&runtime->chatml_is_news, false))
        fr_warn(runtime->options.log, runtime->options.user,
                "the model has no chat template, so chats use ChatML");
    *chat = runtime->chat;
    if (*chat) return FR_OK;
    if (error) *error = runtime->chat_error;
    return runtime->chat_error.status;
}

fr_status fr_runtime_copy_grammar(const fr_runtime *runtime, fr_grammar **grammar, fr_error *error)
{
    return fr_given_grammar_compile(&runtime->given_grammar, fr_model_tokenizer(runtime->model),
                                    grammar, error);
}

fr_status fr_runtime_request_options(const fr_runtime *runtime, const fr_settings *settings,
                                     fr_request_options *options, size_t size, fr_error *error)
{
    fr_request_options own = runtime->defaults;
    fr_settings_apply(settings, &own);
    const char *seed = fr_settings_get(settings, "seed");
    if (!seed) seed = fr_settings_get(runtime->settings, "seed");
    if (!seed || strcmp(seed, "-1") == 0) {
        uint32_t random = 0;
        if (getentropy(&random, sizeof random) != 0)
            return fr_fail(error, FR_ERR_IO, "cannot get a random seed; give `seed`");
        own.seed = random >> 1; /* short enough to type again, and for any client's integers */
    }
    fr_options_init(options, size, &own, sizeof own);
    return FR_OK;
}

/* ---- Stepping ---- */

fr_completion **fr_runtime_completions(fr_runtime *runtime)
{
    return &runtime->completions;
}

fr_embedder *fr_runtime_embedder(fr_runtime *runtime)
{
    return runtime->embedder;
}

bool fr_runtime_busy(const fr_runtime *runtime)
{
    return runtime->embedder ? fr_embedder_busy(runtime->embedder)
                             : fr_engine_busy(runtime->info.engine);
}

static void tell_of_draft_failure(fr_runtime *r)
{
    const fr_error *failure =
        &fr_speculator_get_info(fr_engine_speculator(r->info.engine))->draft_failure;
    if (failure->status == FR_OK || r->told_of_draft_failure) return;
    r->told_of_draft_failure = true;
    fr_warn(r->options.log, r->options.user, "the drafter has stopped: %s", failure->message);
}

fr_status fr_runtime_step(fr_runtime *runtime, fr_error *error)
{
    if (runtime->embedder) return fr_embedder_step(runtime->embedder, error);
    fr_engine *engine = runtime->info.engine;
    fr_status status = fr_engine_busy(engine) ? fr_engine_step(engine, error) : FR_OK;
    if (!fr_engine_busy(engine)) fr_prefix_cache_tend(fr_engine_env(engine)->prefix_cache, 0);
    const fr_status updated =
        fr_completions_update(runtime->completions, status == FR_OK ? error : NULL);
    if (status == FR_OK) status = updated;
    tell_of_draft_failure(runtime);
    if (fr_now_ms() - runtime->saved_at > SAVE_EVERY_MS) {
        fr_error why;
        if (fr_engine_start_save(engine, &why) != FR_OK)
            fr_warn(runtime->options.log, runtime->options.user,
                    "the n-gram cache was not saved: %s", why.message);
        runtime->saved_at = fr_now_ms();
    }
    return status;
}
