/* Which drafters an engine has, and their share of its memory. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/engine.h"
#include "engine/warning.h"
#include "model/budget.h"

fr_status fr_speculation_start(fr_engine *engine, const fr_engine_options *o, fr_error *error)
{
    fr_speculation *s = &engine->speculation;
    s->residual = o->verify && strcmp(o->verify, "residual") == 0;
    if (o->verify && !s->residual && strcmp(o->verify, "exact") != 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "unknown verifier '%s': expected exact or residual",
                       o->verify);

    fr_planner *planner = &s->planner;
    planner->most =
        o->draft_max < 0 ? FR_MAX_TREE - 1 : FR_MIN((size_t)o->draft_max, FR_MAX_TREE - 1);
    planner->least = FR_MIN((size_t)o->draft_min, planner->most);
    planner->budget = FR_MAX(FR_MAX_TREE - 1, engine->sequences * planner->least);
    fr_expert_cost *experts = &planner->cost.experts;
    experts->chosen = (size_t)engine->model->info.experts_chosen;
    experts->experts = (size_t)engine->model->info.experts;
    for (const fr_mixture *m = fr_weights_mixtures(engine->model->weights); m; m = m->next)
        experts->layers++;
    s->jobs = fr_alloc(engine->sequences, sizeof *s->jobs);
    s->trees = fr_alloc(engine->sequences, sizeof *s->trees);
    s->real_rows = fr_alloc(engine->sequences, sizeof *s->real_rows);
    if (!s->jobs || !s->trees || !s->real_rows) return fr_fail_memory(error);
    FR_TRY(fr_sources_choose(engine->model, o, &s->sources, error));
    s->given = s->sources.use_draft_model ? o->draft_model : NULL;
    return FR_OK;
}

fr_status fr_speculation_check_files(const fr_engine *engine, fr_error *error)
{
    const fr_model *given = engine->speculation.given;
    FR_TRY(fr_model_check_files(engine->model, error));
    return given ? fr_model_check_files(given, error) : FR_OK;
}

static fr_draft_setup setup_of(const fr_engine *engine, const fr_engine_options *o)
{
    const fr_speculation *s = &engine->speculation;
    const bool has_head = s->sources.bits & fr_drafter_head.sources;
    const fr_model *head = s->own_head ? s->own_head : o->draft_model;
    return (fr_draft_setup){
        engine->model,          o,          engine->context, engine->pool, s->sources.bits,
        has_head ? head : NULL, s->halvings};
}

static fr_draft_memory ngram_memory(const fr_engine *engine, const fr_engine_options *o)
{
    fr_draft_setup setup = setup_of(engine, o);
    setup.sources &= fr_drafter_lookup.sources; /* a head may not be open yet */
    return fr_drafters_memory(&setup);
}

fr_status fr_speculation_count_files(fr_engine *engine, const fr_engine_options *o,
                                     fr_runner_size *size, fr_error *error)
{
    const uint64_t needed = ngram_memory(engine, o).files;
    const uint64_t room = fr_budget_claimable(engine->model, *size);
    size->set_aside += needed;
    if (needed <= room || room == 0) return FR_OK; /* without any, the context is to blame */
    return fr_fail(error, FR_ERR_LIMIT,
                   "the n-gram caches need %" PRIu64 " MiB, but only %" PRIu64
                   " MiB of the budget are left",
                   FR_DIV_UP(needed, 1 << 20), room >> 20);
}

void fr_speculation_count_tables(fr_engine *engine, const fr_engine_options *o,
                                 fr_runner_size *size, uint64_t room)
{
    enum { MOST_HALVINGS = 5 };
    fr_speculation *s = &engine->speculation;
    const uint64_t wanted = ngram_memory(engine, o).learning;
    while (wanted >> s->halvings > room && s->halvings < MOST_HALVINGS) s->halvings++;
    size->set_aside += FR_MIN(wanted >> s->halvings, room);
}

static fr_status fit(const fr_draft_setup *setup, fr_runner_size *size, fr_error *error)
{
    const fr_draft_memory memory = fr_drafters_memory(setup);
    if (setup->head) size->taps = setup->head->head.taps;
    for (;;) {
        const size_t pages = FR_DIV_UP(size->context, FR_PAGE);
        const uint64_t needed = memory.fixed + pages * memory.page;
        const uint64_t spare = fr_budget_spare(setup->model, *size);
        size->drafter_bytes = needed;
        if (needed <= spare) return FR_OK;
        if (setup->options->context || pages == 1) {
            return fr_fail(error, FR_ERR_LIMIT,
                           "the %s needs %" PRIu64 " MiB at a context of %zu tokens, but "
                           "only %" PRIu64 " MiB of the budget are left",
                           setup->head ? "head" : "draft model", FR_DIV_UP(needed, 1 << 20),
                           size->context, spare >> 20);
        }
        size->context = (pages - 1) * FR_PAGE;
        size->window_pages = FR_MIN(size->window_pages, pages - 1);
    }
}

/* Opens the model's own MTP layer. Unasked, it may take at most half of the context. */
static fr_status fit_with_mtp(fr_engine *engine, const fr_engine_options *o, fr_runner_size *size,
                              fr_error *error)
{
    fr_speculation *s = &engine->speculation;
    fr_runner_size least = *size;
    if (!o->context) least.context = s->sources.named ? FR_PAGE : size->context / 2;
    FR_TRY(fr_mtp_open(engine->model, fr_budget_spare(engine->model, least), &s->own_head, error));
    const fr_draft_setup setup = setup_of(engine, o);
    fr_runner_size fitted = *size;
    FR_TRY(fit(&setup, &fitted, error));
    if (fitted.context < least.context && !s->sources.named)
        return fr_fail(error, FR_ERR_LIMIT, "it would take more than half of the context");
    *size = fitted;
    return FR_OK;
}

/* A layer that nobody asked for must not keep the model from running. */
static bool try_mtp(fr_engine *engine, const fr_engine_options *o, fr_runner_size *size)
{
    fr_speculation *s = &engine->speculation;
    if (s->planner.most == 0) return false;
    fr_error reason;
    if (fit_with_mtp(engine, o, size, &reason) == FR_OK) return true;
    s->warning = reason;
    fr_error_prefix(&s->warning, "running without the model's MTP layer");
    fr_model_close(s->own_head);
    s->own_head = NULL;
    return false;
}

static fr_status fit_drafters(fr_engine *engine, const fr_engine_options *o, fr_runner_size *size,
                              fr_error *error)
{
    fr_speculation *s = &engine->speculation;
    const bool given = o->draft_model && o->draft_model->head.kind == FR_HEAD_MTP;
    if (s->sources.bits & 1 << FR_SOURCE_MTP && !given) {
        if (s->sources.named) return fit_with_mtp(engine, o, size, error);
        if (try_mtp(engine, o, size)) return FR_OK;
        s->sources.bits &= ~(1U << FR_SOURCE_MTP);
    }
    const fr_draft_setup setup = setup_of(engine, o);
    return fit(&setup, size, error);
}

fr_status fr_speculation_fit(fr_engine *engine, const fr_engine_options *o, fr_runner_size *size,
                             fr_error *error)
{
    fr_speculation *s = &engine->speculation;
    const size_t whole = size->context;
    FR_TRY(fit_drafters(engine, o, size, error));
    if (size->context == whole || !(s->own_head || s->given)) return FR_OK;
    const fr_error earlier = s->warning;
    fr_error_set(&s->warning, FR_ERR_LIMIT,
                 "%s shortens the context from %zu to %zu tokens, to fit the memory budget%s%s",
                 s->own_head ? "the model's MTP layer" : "the draft model", whole, size->context,
                 earlier.status ? "; " : "", earlier.message);
    return FR_OK;
}

bool fr_engine_uses_draft_model(const fr_engine *engine)
{
    return engine->speculation.given != NULL;
}

const char *fr_engine_warning(const fr_engine *engine)
{
    const fr_error *warning = &engine->speculation.warning;
    return warning->status == FR_OK ? NULL : warning->message;
}

fr_status fr_speculation_start_drafters(fr_engine *engine, const fr_engine_options *o,
                                        fr_error *error)
{
    return fr_drafters_start(&engine->speculation.drafters, setup_of(engine, o), error);
}

void fr_speculation_free(fr_speculation *speculation)
{
    fr_drafters_free(&speculation->drafters);
    fr_model_close(speculation->own_head);
    fr_free(speculation->jobs);
    fr_free(speculation->trees);
    fr_free(speculation->real_rows);
}

fr_status fr_engine_save(fr_engine *engine, fr_error *error)
{
    return fr_drafters_save(&engine->speculation.drafters, error);
}

fr_status fr_engine_start_save(fr_engine *engine, fr_error *error)
{
    return fr_drafters_start_save(&engine->speculation.drafters, error);
}
