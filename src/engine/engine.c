#include "engine/engine.h"

#include "base/alloc.h"
#include "base/options.h"
#include "model/budget.h"

enum { MAX_SEQUENCES = 1024, MAX_CHUNK = 1 << 16 };

static const fr_engine_options DEFAULTS = {
    .size = sizeof DEFAULTS, .sequences = 1, .draft_max = -1, .checkpoint_mib = -1};

void fr_engine_options_init(fr_engine_options *options, size_t size)
{
    fr_options_init(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static fr_status check_range(const char *name, int32_t value, int32_t least, int32_t most,
                             fr_error *error)
{
    if (value >= least && value <= most) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s is %d, expected %d to %d", name, value, least, most);
}

static fr_status check_options(const fr_engine_options *o, fr_error *error)
{
    FR_TRY(check_range("the context", o->context, 0, FR_MAX_CONTEXT, error));
    FR_TRY(check_range("the number of sequences", o->sequences, 1, MAX_SEQUENCES, error));
    FR_TRY(check_range("the number of threads", o->threads, 0, FR_MAX_THREADS, error));
    FR_TRY(check_range("the prompt chunk", o->chunk, 0, MAX_CHUNK, error));
    FR_TRY(check_range("the most drafted nodes", o->draft_max, -1, INT32_MAX, error));
    return check_range("the fewest drafted nodes", o->draft_min, 0,
                       o->draft_max < 0 ? INT32_MAX : o->draft_max, error);
}

static fr_status set_up(fr_engine *engine, const fr_engine_options *o, fr_error *error)
{
    const fr_model *model = engine->model;
    engine->context = (size_t)(o->context ? o->context : model->info.default_context);
    engine->sequences = (size_t)o->sequences;
    engine->chunk = FR_MIN(engine->context, o->chunk ? (size_t)o->chunk : FR_DEFAULT_CHUNK);

    FR_TRY(fr_speculation_start(engine, o, error));

    const size_t outputs = engine->sequences + engine->speculation.planner.budget;
    if (!o->context) { /* the model's default left room for the usual passes, and these may be
                          larger */
        const size_t fits = fr_budget_context(model, engine->chunk + outputs, outputs);
        engine->context = FR_MIN(engine->context, FR_MAX(fits, FR_PAGE));
    }
    const fr_runner_size size = {
        .threads = (size_t)(o->threads ? o->threads : model->info.threads),
        .context = engine->context,
        .max_rows = engine->chunk + outputs,
        .max_outputs = outputs,
    };
    FR_TRY(fr_runner_create(model, size, &engine->runner, error));
    FR_TRY(fr_candidates_init(&engine->candidates, engine->runner->pass.backend,
                              model->shape.vocabulary, error));
    engine->pages = fr_kv_pool_create(FR_DIV_UP(engine->context, FR_PAGE), engine->sequences);
    engine->turns = fr_alloc(engine->sequences, sizeof *engine->turns);
    return engine->pages && engine->turns ? FR_OK : fr_fail_memory(error);
}

fr_status fr_engine_create(const fr_model *model, const fr_engine_options *options,
                           fr_engine **engine, fr_error *error)
{
    *engine = NULL;
    fr_engine_options own = DEFAULTS;
    FR_TRY(fr_options_read(&own, sizeof own, options, error));
    FR_TRY(check_options(&own, error));
    fr_engine *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->model = model;
    const fr_status status = set_up(made, &own, error);
    if (status != FR_OK) {
        fr_engine_free(made);
        return status;
    }
    *engine = made;
    return FR_OK;
}

void fr_engine_free(fr_engine *engine)
{
    if (!engine) return;
    /* Finished requests never touch their engine, so they may be freed after it. */
    while (engine->queue) fr_request_cancel(engine->queue);
    fr_speculation_free(&engine->speculation);
    fr_candidates_free(&engine->candidates);
    fr_kv_pool_free(engine->pages);
    fr_runner_free(engine->runner);
    fr_free(engine->turns);
    fr_free(engine);
}

int32_t fr_engine_context(const fr_engine *engine)
{
    return (int32_t)engine->context;
}

const fr_engine_stats *fr_engine_get_stats(fr_engine *engine)
{
    fr_engine_stats *stats = &engine->stats;
    stats->running = stats->waiting = 0;
    for (const fr_request *request = engine->queue; request; request = request->next)
        ++*(request->result.running ? &stats->running : &stats->waiting);
    stats->page_tokens = FR_PAGE;
    stats->pages = FR_DIV_UP(engine->context, FR_PAGE);
    stats->pages_in_use = stats->pages - fr_kv_available(engine->pages);
    return stats;
}

bool fr_engine_busy(const fr_engine *engine)
{
    return engine->queue != NULL;
}
