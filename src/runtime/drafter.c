/* One walk down the kinds of drafter, best first, serves running, describing and downloading, so
 * that they agree. A drafter is described and planned for before any of its weights are read. */
#include "runtime/drafter.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/options.h"
#include "draft/speculator.h"
#include "engine/engine.h"
#include "hub/beside.h"
#include "hub/environment.h"
#include "hub/names.h"
#include "hub/resolve.h"
#include "model/budget.h"
#include "model/heads/head.h"
#include "runtime/catalog.h"

enum { MOST_PASSED_OVER = FR_HUB_MOST_COMPANIONS + 4, VOCABULARY_PADDING = 256 };

/* On a GPU, launching a layer's kernels takes about as long as reading this much. */
static const double DEVICE_LAYER_BYTES = 24e6;

typedef struct draft_kind {
    const char *reason;
    double share; /* of the target's step, past which a step of its own does not pay */
    bool is_head;
} draft_kind;

/* A head guesses far better than a model, and some of its weights are only looked up. A sibling
 * guesses little better than the general drafter, which it would displace. */
static const draft_kind COMPANION_HEAD = {"it came with the model", 1, true};
static const draft_kind COMPANION = {"it came with the model", 2 / 3., false};
static const draft_kind PUBLISHED = {"it was published for this model", 1, true};
static const draft_kind SIBLING = {"it is a small model of the same family", 1 / 10., false};
static const draft_kind GENERAL = {"it is the general drafter", FR_GENERAL_SHARE, false};

typedef struct walk {
    const fr_drafter_search *search;
    fr_arena *arena;
    fr_drafter_choice *choice; /* which has a source once the walk is over */
    fr_hub_companions companions;
    const char **passed_over;
    bool is_news[MOST_PASSED_OVER]; /* the user would expect it to work */
    fr_error why;                   /* the last drafter failed */
} walk;

/* ---- Whether a drafter pays ---- */

static fr_step_size step_of(const fr_model *model)
{
    const fr_model_info *m = &model->info;
    const double idle = m->experts ? 1 - (double)m->experts_chosen / m->experts : 0;
    const double bytes = (double)m->weight_bytes - idle * (double)m->expert_bytes;
    return (fr_step_size){(double)m->parameters * bytes / (double)m->weight_bytes, bytes,
                          m->layers};
}

/* One row is bound by reading, and several by arithmetic, so both must be small. */
static fr_status check_speed(const fr_model *target, fr_step_size draft, const draft_kind *kind,
                             fr_error *error)
{
    const fr_model_info *m = &target->info;
    const fr_step_size own = step_of(target);
    const bool on_device = m->device && m->gpu_layers == m->layers && !m->expert_cache_bytes;
    const double layer = on_device ? DEVICE_LAYER_BYTES : 0;
    const double share =
        FR_MAX(draft.parameters / own.parameters,
               (draft.bytes + layer * draft.layers) / (own.bytes + layer * own.layers));
    if (share <= kind->share) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "it would not pay, since a step of it costs %.0f%% of the model's", 100 * share);
}

bool fr_plans_own_head(const fr_model *target, fr_engine_options engine)
{
    fr_engine_plan plan;
    return target->info.has_mtp && fr_engine_plan_for(target, &engine, &plan, NULL) == FR_OK &&
           plan.has_own_head;
}

/* Any model can stand in for a draft model. */
static bool takes_model(const fr_drafter_search *s)
{
    fr_engine_options engine = s->engine;
    engine.draft_model = s->target;
    fr_speculator *speculator = NULL;
    const bool takes = fr_speculator_create(s->target, &engine, &speculator, NULL) == FR_OK &&
                       fr_speculator_get_info(speculator)->draft_model;
    fr_speculator_free(speculator);
    return takes;
}

/* Before anything is downloaded. A list that names `model` has no place for a head. */
static fr_status check_spec(const fr_drafter_search *s, const draft_kind *kind, fr_error *error)
{
    if (fr_spec_is_auto(s->engine.spec) || kind == &COMPANION || kind->is_head != takes_model(s))
        return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "`spec` leaves it out");
}

static fr_status check_room(const fr_drafter_search *s, const fr_model *draft, fr_error *error)
{
    fr_engine_options engine = s->engine;
    engine.draft_model = draft;
    fr_engine_plan plan;
    FR_TRY(fr_engine_plan_for(s->target, &engine, &plan, error));
    if (!plan.uses_draft_model) return fr_fail(error, FR_ERR_ARGUMENT, "`spec` leaves it out");
    if (!plan.lost_context) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT,
                   "it would shorten the context from %zu to %zu tokens; a `context` of that much "
                   "leaves it room",
                   plan.context + plan.lost_context, plan.context);
}

/* ---- Trying one ---- */

static const char NO_HEAD[] = "it is a model of its own, and no draft head";

/* Quickly, since a whole model would have its tokenizer read first. */
static fr_status check_is_head(const char *path, fr_error *error)
{
    fr_checkpoint *checkpoint;
    FR_TRY(fr_checkpoint_open(path, &checkpoint, error));
    const bool is_head = fr_head_layout_of(checkpoint);
    fr_checkpoint_close(checkpoint);
    return is_head ? FR_OK : fr_fail(error, FR_ERR_ARGUMENT, NO_HEAD);
}

/* A model that is published under a drafter's word is then refused by its header. */
static fr_status check_head_download(const char *path, uint64_t size, fr_error *error)
{
    if (fr_path_is_folder(path)) return fr_model_check(path, size, error);
    fr_checkpoint *start;
    FR_TRY(fr_checkpoint_open_start(path, size, &start, error));
    const bool is_head = fr_head_layout_of(start);
    fr_checkpoint_close(start);
    return is_head ? FR_OK : fr_fail(error, FR_ERR_UNSUPPORTED, NO_HEAD);
}

static fr_status judge_and_start(const fr_drafter_search *s, const draft_kind *kind,
                                 const char *path, fr_model **draft, fr_error *error)
{
    fr_model_options loading = fr_draft_loading_options(s->target, s->settings, s->options);
    if (kind->is_head) FR_TRY(check_is_head(path, error));
    loading.describe_only = true;
    if (kind == &GENERAL && s->general) {
        *draft = *s->general;
        *s->general = NULL;
    }
    if (!*draft) FR_TRY(fr_model_open_draft(s->target, path, &loading, draft, error));
    const bool is_head = (*draft)->draft_head;
    if (kind != &GENERAL && kind != &SIBLING) /* which the catalog's figures have judged */
        FR_TRY(check_speed(s->target, step_of(*draft), is_head ? &COMPANION_HEAD : kind, error));
    FR_TRY(check_room(s, *draft, error));
    if (s->purpose != FR_TO_RUN) return FR_OK;

    loading.describe_only = false;
    if (is_head) fr_model_close(*draft);
    FR_TRY(is_head ? fr_model_open_draft(s->target, path, &loading, draft, error)
                   : fr_model_read_weights(*draft, &loading, error));
    FR_TRY(s->start(s->user, *draft, error));
    *draft = NULL;
    return FR_OK;
}

static fr_status try_path(walk *w, const char *source, const draft_kind *kind, const char *path)
{
    const char *kept = fr_arena_text(w->arena, path, strlen(path));
    if (!kept) return fr_fail_memory(&w->why);
    fr_model *draft = NULL;
    const fr_status status = judge_and_start(w->search, kind, path, &draft, &w->why);
    fr_model_close(draft);
    FR_TRY(status);
    w->choice->source = source;
    w->choice->path = kept;
    w->choice->reason = kind->reason;
    return FR_OK;
}

/* Notes why a drafter was not taken, unless it was, and lets the walk go on. */
static fr_status settle(walk *w, const char *name, fr_status status, bool was_obtained,
                        fr_error *error)
{
    if (status == FR_OK) return FR_OK;
    if (status == FR_ERR_CANCELLED) return fr_fail(error, status, "%s", w->why.message);
    const bool fetching = w->search->purpose == FR_TO_FETCH;
    if (status == FR_ERR_NOT_FOUND && !was_obtained && !fetching)
        fr_error_set(&w->why, status, "it is not in the cache");
    if (strncmp(w->why.message, name, strlen(name)) != 0) fr_error_prefix(&w->why, "%s", name);

    const size_t at = w->choice->passed_over_count;
    w->passed_over[at] = fr_arena_text(w->arena, w->why.message, strlen(w->why.message));
    if (!w->passed_over[at]) return fr_fail_memory(error);
    w->choice->passed_over_count++;
    /* What is wrong with one that has arrived is told when it is to run. */
    w->is_news[at] = status != FR_ERR_ARGUMENT &&
                     (fetching ? !was_obtained : was_obtained || status != FR_ERR_NOT_FOUND);
    return FR_OK;
}

static fr_status try_repository(walk *w, const char *source, const draft_kind *kind,
                                const char *name, const fr_hub_listing *pin, fr_error *error)
{
    const fr_drafter_search *s = w->search;
    fr_resolve_options finding = fr_finding_options(s->settings, s->options);
    finding.offline |= s->purpose != FR_TO_FETCH;
    fr_hub_loader loader = fr_model_loader;
    if (kind->is_head) loader.check = check_head_download;
    fr_text path = {0};
    fr_status status = check_spec(s, kind, &w->why);
    if (status == FR_OK)
        status = fr_hub_resolve_drafter(name, pin, &finding, &loader, &path, &w->why);
    const bool was_obtained = status == FR_OK;
    if (was_obtained) status = try_path(w, source, kind, path.data);
    fr_text_free(&path);
    return settle(w, name, status, was_obtained, error);
}

/* ---- The kinds, in order ---- */

static fr_status try_companions(walk *w, fr_error *error)
{
    const fr_model *target = w->search->target;
    const fr_hub_companions *all = &w->companions;
    const fr_status found =
        fr_hub_find_companions(w->arena, target->checkpoint->path, &w->companions, &w->why);
    if (found != FR_OK) return settle(w, "the model's folder", found, false, error);
    for (size_t i = 0; i < all->count && !w->choice->source; i++) {
        const fr_hub_companion *c = &all->items[i];
        const draft_kind *kind = c->is_head ? &COMPANION_HEAD : &COMPANION;
        if (!c->name) {
            FR_TRY(settle(w, c->path, try_path(w, all->source, kind, c->path), true, error));
        } else if (c->is_head || c->size < (int64_t)target->info.weight_bytes) {
            FR_TRY(try_repository(w, all->source, kind, c->name, &all->snapshot, error));
        }
    }
    return FR_OK;
}

static bool is_called(const walk *w, const char *model)
{
    const fr_model *target = w->search->target;
    const char *names[] = {target->info.name, w->companions.repo};
    const fr_hub_stem wanted = fr_hub_stem_of(model);
    for (size_t i = 0; i < FR_COUNT_OF(names); i++) {
        if (names[i] && strcmp(fr_hub_stem_of(fr_hub_base_name(names[i])).text, wanted.text) == 0)
            return true;
    }
    return strcmp(w->companions.stem.text, wanted.text) == 0;
}

static fr_status try_published(walk *w, fr_error *error)
{
    for (const fr_published_pair *pair = fr_catalog_get()->pairs; pair->drafter; pair++) {
        if (pair->width == w->search->target->shape.width && is_called(w, pair->model))
            return try_repository(w, "published", &PUBLISHED, pair->drafter, NULL, error);
    }
    return FR_OK;
}

static bool is_family_of(const fr_sibling *sibling, const fr_model *target)
{
    const char *own = target->info.architecture;
    const size_t size = strlen(sibling->architecture), vocabulary = target->shape.vocabulary;
    return strncmp(own, sibling->architecture, size) == 0 &&
           (!own[size] || strcmp(own + size, "moe") == 0) && vocabulary >= sibling->vocabulary &&
           vocabulary < sibling->vocabulary + VOCABULARY_PADDING;
}

static fr_status try_sibling(walk *w, fr_error *error)
{
    const fr_model *target = w->search->target;
    const fr_sibling *sibling = fr_catalog_get()->siblings;
    while (sibling->drafter && !is_family_of(sibling, target)) sibling++;
    if (!sibling->drafter) return FR_OK;
    const fr_status speed = check_speed(target, sibling->size, &SIBLING, &w->why);
    return speed == FR_OK ? try_repository(w, "sibling", &SIBLING, sibling->drafter, NULL, error)
                          : settle(w, sibling->drafter, speed, false, error);
}

static bool has_room_for(const fr_drafter_search *s, const fr_general_drafter *general)
{
    const uint64_t further = (uint64_t)(s->engine.sequences - 1) * FR_DRAFTER_REQUEST_BYTES;
    fr_engine_plan plan;
    return fr_engine_plan_for(s->target, &s->engine, &plan, NULL) == FR_OK &&
           plan.spare_bytes >= general->memory + further;
}

static fr_status try_general(walk *w, fr_error *error)
{
    const fr_drafter_search *s = w->search;
    const fr_general_drafter *general = &fr_catalog_get()->general;
    fr_status status = check_spec(s, &GENERAL, &w->why);
    if (status == FR_OK) status = check_speed(s->target, general->size, &GENERAL, &w->why);
    if (status != FR_OK) return settle(w, general->repo, status, false, error);

    char path[PATH_MAX];
    bool is_copy = true;
    status = s->purpose == FR_TO_FETCH
                 ? fr_general_drafter_fetch(s->settings, s->options, path, &w->why)
                 : fr_general_drafter_find(path, &is_copy, &w->why);
    const bool was_obtained = status == FR_OK;
    if (was_obtained) status = try_path(w, "general", &GENERAL, path);
    w->choice->wants_general = (!is_copy || status == FR_ERR_MALFORMED) &&
                               fr_spec_is_auto(s->engine.spec) && has_room_for(s, general);
    return settle(w, general->repo, status, was_obtained, error);
}

fr_drafter_choice fr_own_head_choice(const fr_model *target, bool has_own_head)
{
    if (!has_own_head) return (fr_drafter_choice){"none", NULL, .reason = "the engine left it out"};
    return (fr_drafter_choice){"own", target->checkpoint->path,
                               .reason = "it is the model's MTP layer"};
}

/* Leaves the source NULL if the settings and the model leave the choice open. */
static fr_status read_wishes(const fr_drafter_search *s, fr_drafter_choice *choice, fr_error *error)
{
    const fr_setting_values *values = fr_settings_values(s->settings);
    unsigned uses = 0;
    FR_TRY(fr_spec_uses(s->engine.spec, &uses, error));
    if (!(uses & FR_USES_DRAFT_MODEL)) {
        *choice = (fr_drafter_choice){"none", NULL, .reason = "`spec` leaves it out"};
    } else if (values->draft_model) {
        *choice =
            (fr_drafter_choice){"given", values->draft_model, .reason = "`draft_model` names it"};
    } else if (s->has_own_head) {
        *choice = fr_own_head_choice(s->target, true);
    } else if (s->engine.draft_max == 0) {
        *choice = (fr_drafter_choice){"none", NULL, .reason = "`draft_max` is 0"};
    } else if (values->no_auto_draft) {
        *choice = (fr_drafter_choice){"none", NULL, .reason = "`no_auto_draft` is set"};
    }
    return FR_OK;
}

fr_status fr_choose_drafter(const fr_drafter_search *s, fr_arena *arena, fr_drafter_choice *choice,
                            fr_error *error)
{
    static fr_status (*const KINDS[])(walk *, fr_error *) = {try_companions, try_published,
                                                             try_sibling, try_general};
    *choice = (fr_drafter_choice){0};
    FR_TRY(read_wishes(s, choice, error));
    if (choice->source) return s->start ? s->start(s->user, NULL, error) : FR_OK;

    walk w = {s, arena, .choice = choice};
    choice->passed_over = w.passed_over = fr_arena_alloc(arena, MOST_PASSED_OVER, sizeof(char *));
    if (!w.passed_over) return fr_fail_memory(error);
    for (size_t i = 0; i < FR_COUNT_OF(KINDS) && !choice->source; i++) FR_TRY(KINDS[i](&w, error));
    if (!choice->source) {
        choice->source = "none";
        choice->reason = "no drafter on this machine suits the model";
        if (s->start) FR_TRY(s->start(s->user, NULL, error));
    }
    /* Only now, since an engine that cannot start would have failed with each of them. */
    for (size_t i = 0; s->purpose != FR_TO_DESCRIBE && i < choice->passed_over_count; i++) {
        if (w.is_news[i])
            fr_warn(s->options->log, s->options->user, "a drafter is left out: %s",
                    w.passed_over[i]);
    }
    return FR_OK;
}

const fr_drafter_choice FR_EMBEDDERS_CHOICE = {.source = "none",
                                               .reason = "the model generates no text"};

/* ---- Without a runtime ---- */

typedef struct kept_choice {
    fr_drafter_choice choice; /* first, so that the public pointer leads back here */
    fr_arena arena;
} kept_choice;

static fr_status choose_for(fr_search_purpose purpose, const fr_model *target,
                            const fr_settings *settings, const fr_runtime_options *options,
                            kept_choice *kept, fr_error *error)
{
    if (target->info.embedder) {
        kept->choice = FR_EMBEDDERS_CHOICE;
        return FR_OK;
    }
    fr_drafter_search search = {purpose, target, settings, options,
                                .engine = fr_settings_values(settings)->engine};
    search.engine.wanted_bytes = options->wanted_bytes;
    search.has_own_head = fr_plans_own_head(target, search.engine);
    return fr_choose_drafter(&search, &kept->arena, &kept->choice, error);
}

fr_status fr_describe_drafter(const fr_model *model, const fr_settings *settings,
                              fr_drafter_choice **choice, fr_error *error)
{
    *choice = NULL;
    FR_TRY(fr_refuse_draft_head(model, error));
    kept_choice *kept = fr_alloc_zeroed(1, sizeof *kept);
    if (!kept) return fr_fail_memory(error);
    const fr_runtime_options silent = {.size = sizeof silent};
    const fr_status status = choose_for(FR_TO_DESCRIBE, model, settings, &silent, kept, error);
    if (status == FR_OK) *choice = &kept->choice;
    if (status != FR_OK) fr_drafter_choice_free(&kept->choice);
    return status;
}

void fr_drafter_choice_free(fr_drafter_choice *choice)
{
    if (!choice) return;
    fr_arena_free(&((kept_choice *)choice)->arena);
    fr_free(choice);
}

/* What cannot be opened as a model, such as a head or an adapter, needs no drafter. */
static fr_status fetch_for(const char *model, const fr_settings *settings,
                           const fr_runtime_options *options, fr_text *path, fr_error *error)
{
    const fr_setting_values *values = fr_settings_values(settings);
    if (values->no_auto_draft || values->draft_model || values->offline || fr_hub_env_offline())
        return FR_OK;
    fr_model_options loading = fr_loading_options(settings, options);
    loading.describe_only = true;
    fr_model *target = NULL;
    if (fr_model_open(model, &loading, &target, NULL) != FR_OK) {
        loading.memory_budget = UINT64_MAX; /* it may be meant for another machine */
        const fr_status status = fr_model_open(model, &loading, &target, error);
        if (status != FR_OK) return status == FR_ERR_MEMORY ? status : FR_OK;
    }
    kept_choice kept = {0};
    fr_status status = choose_for(FR_TO_FETCH, target, settings, options, &kept, error);
    if (status == FR_OK && kept.choice.path) status = fr_copy_text(kept.choice.path, path, error);
    fr_arena_free(&kept.arena);
    fr_model_close(target);
    return status;
}

static fr_status fetch_general(const fr_settings *settings, const fr_runtime_options *options,
                               fr_text *path, fr_error *error)
{
    char copy[PATH_MAX];
    fr_status status = fr_general_drafter_fetch(settings, options, copy, error);
    if (status == FR_OK) return fr_copy_text(copy, path, error);
    const bool offline = fr_settings_values(settings)->offline;
    if (status == FR_ERR_NOT_FOUND && (offline || fr_hub_env_offline())) {
        status = fr_fail(error, FR_ERR_NETWORK, "not in the cache, and %s forbids downloads",
                         offline ? "offline mode" : "HF_HUB_OFFLINE");
    }
    fr_error_prefix(error, "%s", fr_catalog_get()->general.repo);
    return status;
}

fr_status fr_fetch_drafter(const char *model, const fr_settings *settings,
                           const fr_runtime_options *options, fr_text *path, fr_error *error)
{
    *path = (fr_text){0};
    fr_runtime_options own = {.size = sizeof own};
    FR_TRY(fr_options_read(&own, sizeof own, options, error));
    fr_settings *defaults = NULL;
    if (!settings) FR_TRY(fr_settings_create(&defaults, error));
    if (!settings) settings = defaults;
    const fr_status status = model ? fetch_for(model, settings, &own, path, error)
                                   : fetch_general(settings, &own, path, error);
    fr_settings_free(defaults);
    return status;
}
