/* The one loop: schedule, draft, run, accept, learn. Plain decoding is a tree of one node, and
 * prefill is a chain. */
#include "engine/engine.h"

#include <assert.h>
#include <time.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/system.h"
#include "engine/host.h"
#include "engine/prefix/cache.h"
#include "engine/viewer.h"
#include "forerun_tools.h"
#include "model/budget.h"
#include "settings/settings.h"

enum {
    /* Arithmetic already bounds a pass of this many rows, so more would only stall the streams. */
    STREAMING_CHUNK = 48,
    GRAMMAR_WORK = 1 << 18, /* for all guesses, and again for all draws: a few milliseconds each */
    NAP_NS = 500 * 1000,
    DEFAULT_CHECKPOINT_MIB = 2048,
    MOST_CHECKPOINTS = 256,
};

struct fr_engine {
    fr_request_env env; /* whose scheduler, speculator, viewer and prefix cache it owns */
    fr_host *host;      /* whose pool it uses, or NULL */
    fr_pool *pool;      /* neural drafters share these threads */
    fr_runner *runner;
    fr_candidates candidates;
    fr_observer observer;
    fr_engine_stats stats;
    uint64_t viewer_bytes;
    uint64_t device_bytes;

    /* Of this step. The arrays have room for every slot. */
    size_t count;
    fr_request_rows *rows;
    fr_draft_input *draft_inputs;
    fr_draft_outcome *draft_outcomes;
    fr_pass_result pass;
};

/* ---- Sharing the budget among KV pages, checkpoints, images, drafters and the caller ---- */

/* Spends the checkpoints' bytes on more slots and window pages than running requests need. */
static void add_checkpoints(const fr_model *model, const fr_engine_options *o, fr_runner_size *size)
{
    const bool chosen = o->checkpoint_mib >= 0;
    const uint64_t wanted = (uint64_t)(chosen ? o->checkpoint_mib : DEFAULT_CHECKPOINT_MIB) << 20;
    const uint64_t spare = fr_budget_spare(model, *size) / (chosen && o->context ? 1 : 4);
    uint64_t bytes = FR_MIN(wanted, spare);
    if (size->states) {
        const uint64_t slot = fr_recurrent_slot_bytes(&model->shape.recurrent);
        const size_t slots = FR_MIN(MOST_CHECKPOINTS, bytes / (size->window_pages ? 2 : 1) / slot);
        size->states += slots;
        bytes -= slots * slot;
    }
    if (size->window_pages)
        size->window_pages += bytes / fr_kv_page_bytes(model->weights, &model->kv, true);
}

/* The caller's bytes that no context may take. */
static uint64_t least_for_caller(const fr_model *model, uint64_t wanted, fr_runner_size size)
{
    size.context = 0;
    return FR_MIN(wanted / 8, fr_budget_claimable(model, size) / 2);
}

/* What can do with less takes only a part of the room. Returns the caller's bytes past `least`. */
static uint64_t set_aside(const fr_model *model, const fr_engine_options *o,
                          fr_speculator *speculator, uint64_t least, fr_runner_size *size)
{
    const uint64_t room = fr_budget_claimable(model, *size);
    const uint64_t callers = FR_MAX(least, FR_MIN(o->wanted_bytes, (room + least) / 4)) - least;
    fr_speculator_claim(speculator, FR_CLAIM_TABLES, size, NULL);
    size->set_aside += callers;
    return callers;
}

/* Usual views may take so many quarters of the room, and larger ones only one. */
static void claim_for_images(fr_engine *engine, size_t context, uint64_t quarters,
                             fr_runner_size *size)
{
    const fr_model *model = engine->env.model;
    const uint64_t room = fr_budget_claimable(model, *size);
    const uint64_t usual = FR_MIN(fr_viewer_usual_bytes(model), room - room / 4 * (4 - quarters));
    engine->viewer_bytes =
        fr_viewer_bytes_within(model, context, size->threads, FR_MAX(usual, room / 4));
    size->set_aside += engine->viewer_bytes;
}

/* The largest views also get what neither the caller nor mapped weights have any use for. */
static void give_rest_to_images(fr_engine *engine, const fr_engine_options *o, fr_runner_size size,
                                uint64_t unclaimed)
{
    const fr_model *model = engine->env.model;
    uint64_t rest = engine->stats.spare_bytes;
    rest -= FR_MIN(rest, o->wanted_bytes);
    rest -= FR_MIN(rest, model->info.mapped_bytes);
    const uint64_t had = engine->viewer_bytes;
    const uint64_t now =
        fr_viewer_bytes_within(model, size.context, size.threads, had + FR_MIN(rest, unclaimed));
    engine->viewer_bytes = FR_MAX(had, now);
    engine->stats.spare_bytes -= engine->viewer_bytes - had;
}

/* `size` comes with what passes need, and with the context that is wanted. One that the options did
 * not set may shrink. */
static fr_status plan_memory(fr_engine *engine, const fr_engine_options *o, fr_runner_size *size,
                             fr_error *error)
{
    const fr_model *model = engine->env.model;
    fr_speculator *speculator = engine->env.speculator;
    const size_t wanted = size->context;
    if (!o->context) size->context = 0;
    FR_TRY(fr_speculator_claim(speculator, FR_CLAIM_FILES, size, error));
    const uint64_t least = least_for_caller(model, o->wanted_bytes, *size);
    size->set_aside += least;
    /* A default context gives way to the rest, which gives way to one that the user asks for. */
    uint64_t callers = 0;
    if (!o->context) {
        /* No image may ever come, so a tower leaves text at least this much. */
        size->context = FR_MIN(FR_LONG_CONTEXT, FR_ROUND_UP(wanted / 4 * 3, FR_PAGE));
        claim_for_images(engine, wanted, 3, size);
        if (!engine->viewer_bytes) size->context = 0;
        callers = set_aside(model, o, speculator, least, size);
    }
    add_checkpoints(model, o, size);
    /* The model's default context left room for one request, without checkpoints. */
    const size_t fits = fr_budget_fit(model, *size, (size_t)o->sequences);
    if (!o->context) size->context = FR_MIN(wanted, FR_MAX(fits, FR_PAGE));
    size->window_pages = FR_MIN(size->window_pages, FR_DIV_UP(size->context, FR_PAGE));
    FR_TRY(fr_speculator_claim(speculator, FR_CLAIM_WEIGHTS, size, error));
    if (o->context) {
        claim_for_images(engine, wanted, 4, size);
        callers = set_aside(model, o, speculator, least, size);
    }
    const uint64_t unclaimed = fr_budget_unclaimed(model, *size);
    engine->stats.spare_bytes = least + callers + unclaimed;
    give_rest_to_images(engine, o, *size, unclaimed);
    return FR_OK;
}

/* ---- Creation ---- */

/* What the table of settings does not check. */
static fr_status check_options(const fr_engine_options *o, fr_error *error)
{
    FR_TRY(fr_setting_check(fr_setting_find("threads"), &o->threads, error));
    if (o->owner_count > FR_MAX_OWNERS)
        return fr_fail(error, FR_ERR_LIMIT, "%zu owners, more than the limit of %d", o->owner_count,
                       FR_MAX_OWNERS);
    if (o->owner_count && !o->owners)
        return fr_fail(error, FR_ERR_ARGUMENT, "owner_count is set, but owners is NULL");
    if (o->draft_max < 0 || o->draft_min <= o->draft_max) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "`draft_min` is %d, but `draft_max` only %d",
                   o->draft_min, o->draft_max);
}

static void copy_page(void *runner, bool windowed, uint32_t from, uint32_t to)
{
    fr_copy_page(((fr_runner *)runner)->pass.backend, windowed, from, to);
}

static void copy_state(void *runner, uint32_t from, uint32_t to)
{
    fr_copy_state(((fr_runner *)runner)->pass.backend, from, to);
}

static fr_status plan_size(fr_engine *engine, const fr_engine_options *o, fr_runner_size *size,
                           fr_error *error)
{
    fr_request_env *env = &engine->env;
    const fr_model *model = env->model;
    const size_t context = (size_t)(o->context ? o->context : model->info.default_context);
    env->chunk = FR_MIN(context, o->chunk ? (size_t)o->chunk : FR_DEFAULT_CHUNK);
    const fr_sight *sight = model->sight;
    const size_t whole = sight && sight->bidirectional ? FR_MIN(context, sight->most_tokens) : 0;
    env->prompt_rows = FR_MAX(env->chunk, whole);
    const size_t tree_rows = env->slots + fr_speculator_get_info(env->speculator)->max_guesses;
    *size = (fr_runner_size){
        .threads = (size_t)(o->threads ? o->threads : model->info.threads),
        .context = context,
        .max_rows = env->prompt_rows + tree_rows,
        .max_outputs = tree_rows + FR_SCORED_ROWS,
        .window_pages = fr_kv_window_pages(model->kv.window, env->slots, env->prompt_rows),
        .states = model->shape.recurrent.layers ? env->slots : 0,
        .max_captured = engine->observer.capture.count,
    };
    FR_TRY(plan_memory(engine, o, size, error));
    engine->device_bytes = fr_budget_on_device(model, *size);
    const size_t longest = (size_t)model->info.longrope_context;
    env->context = longest ? FR_MIN(longest, size->context) : size->context;
    return FR_OK;
}

static fr_status set_up(fr_engine *engine, const fr_engine_options *o, fr_error *error)
{
    fr_request_env *env = &engine->env;
    const fr_model *model = env->model;
    FR_TRY(fr_speculator_create(model, o, &env->speculator, error));
    fr_runner_size size;
    FR_TRY(plan_size(engine, o, &size, error));
    const fr_speculator_info *drafting = fr_speculator_get_info(env->speculator);
    assert(!drafting->captured.count || !engine->observer.capture.count);

    if (o->host) engine->pool = fr_host_pool(o->host);
    if (!o->host) FR_TRY(fr_pool_create(size.threads, &engine->pool, error));
    size.pool = engine->pool;
    FR_TRY(fr_runner_create(model, size, &engine->runner, error));
    fr_speculator_lend_pages(env->speculator, engine->runner->pass.backend);
    FR_TRY(fr_host_enter(o->host, error));
    const fr_status started =
        fr_speculator_start(env->speculator, size.context, engine->pool, error);
    fr_host_leave(o->host);
    FR_TRY(started);
    FR_TRY(fr_candidates_init(&engine->candidates,
                              fr_backend_logit_kernels(engine->runner->pass.backend),
                              model->shape.vocabulary, error));
    env->scheduler = fr_scheduler_create(&(fr_scheduler_options){
        .slots = env->slots,
        .chunk = env->chunk,
        .streaming_chunk = o->chunk ? env->chunk : FR_MIN(env->chunk, STREAMING_CHUNK),
        .scored = size.max_outputs - env->slots,
        .streaming_scored = FR_SCORED_ROWS,
        .lookahead = drafting->lookahead,
        .kv = {FR_DIV_UP(size.context, FR_PAGE), model->kv.window, size.window_pages, copy_page,
               engine->runner},
        .states = size.states,
        .copy_state = copy_state,
        .stats = &engine->stats,
        .mark_every = fr_prefix_cache_interval(model, o),
    });
    env->viewer = fr_viewer_create(model, engine->viewer_bytes, engine->pool, &engine->stats);
    engine->rows = fr_alloc(env->slots, sizeof *engine->rows);
    engine->draft_inputs = fr_alloc(env->slots, sizeof *engine->draft_inputs);
    engine->draft_outcomes = fr_alloc(env->slots, sizeof *engine->draft_outcomes);
    const bool made = env->scheduler && env->viewer && engine->rows && engine->draft_inputs &&
                      engine->draft_outcomes;
    if (!made) return fr_fail_memory(error);
    return fr_prefix_cache_create(env, engine->runner->pass.backend, o, &engine->stats,
                                  &env->prefix_cache, error);
}

uint64_t fr_engine_device_bytes(const fr_engine *engine)
{
    return engine->device_bytes;
}

fr_status fr_engine_plan_for(const fr_model *model, const fr_engine_options *options,
                             fr_engine_plan *plan, fr_error *error)
{
    fr_engine_options own = *options;
    own.log = NULL;
    FR_TRY(check_options(&own, error));
    fr_engine engine = {.env = {model, .slots = (size_t)own.sequences}};
    fr_runner_size size;
    fr_status status = fr_speculator_create(model, &own, &engine.env.speculator, error);
    if (status == FR_OK) status = plan_size(&engine, &own, &size, error);
    if (status == FR_OK) {
        const fr_speculator_info *drafting = fr_speculator_get_info(engine.env.speculator);
        *plan =
            (fr_engine_plan){size.context, drafting->lost_context, fr_budget_spare(model, size),
                             drafting->draft_model != NULL, .has_own_head = drafting->has_own_head};
        /* Tables can shrink, and checkpoints take a quarter before a drafter or a tower has
         * its part. */
        size.set_aside = 0;
        status = fr_speculator_claim(engine.env.speculator, FR_CLAIM_FILES, &size, error);
        plan->least_bytes = model->info.memory_budget - fr_budget_claimable(model, size) +
                            size.drafter_bytes / 3 + FR_DIV_UP(fr_viewer_usual_bytes(model), 3) * 4;
        if (model->info.device)
            plan->least_device_bytes = engine.device_bytes + size.drafter_bytes / 3;
    }
    fr_speculator_free(engine.env.speculator);
    return status;
}

fr_status fr_engine_create_observed(const fr_model *model, const fr_engine_options *options,
                                    fr_observer observer, fr_engine **engine, fr_error *error)
{
    *engine = NULL;
    fr_engine_options own;
    fr_engine_options_init(&own, sizeof own);
    FR_TRY(fr_options_take(FR_OPTIONS_OF(engine), &own, options, error));
    if (own.host) own.threads = (int32_t)fr_pool_size(fr_host_pool(own.host));
    FR_TRY(check_options(&own, error));
    FR_TRY(fr_require_generator(model, error));
    fr_engine *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->env =
        (fr_request_env){model, .candidates = &made->candidates, .slots = (size_t)own.sequences,
                         .isolate = own.isolate, .owner_mask = own.owner_mask};
    made->host = own.host;
    made->observer = observer;
    const fr_status status = set_up(made, &own, error);
    if (status != FR_OK) {
        fr_engine_free(made);
        return status;
    }
    *engine = made;
    return FR_OK;
}

fr_status fr_engine_create(const fr_model *model, const fr_engine_options *options,
                           fr_engine **engine, fr_error *error)
{
    return fr_engine_create_observed(model, options, (fr_observer){0}, engine, error);
}

void fr_engine_free(fr_engine *engine)
{
    if (!engine) return;
    fr_scheduler *scheduler = engine->env.scheduler;
    while (scheduler && fr_engine_busy(engine))
        fr_request_cancel(fr_request_of(fr_scheduler_queue(scheduler)));
    fr_prefix_cache_free(engine->env.prefix_cache);
    fr_viewer_free(engine->env.viewer);
    fr_speculator_free(engine->env.speculator);
    fr_scheduler_free(scheduler);
    fr_candidates_free(&engine->candidates);
    fr_runner_free(engine->runner);
    if (!engine->host) fr_pool_free(engine->pool);
    fr_free(engine->rows);
    fr_free(engine->draft_inputs);
    fr_free(engine->draft_outcomes);
    fr_free(engine);
}

fr_status fr_engine_submit(fr_engine *engine, const fr_token *prompt, size_t count,
                           const fr_request_options *options, fr_request **request, fr_error *error)
{
    return fr_request_create(&engine->env, (fr_tokens){(fr_token *)prompt, count}, options, request,
                             error);
}

/* ---- The step ---- */

static fr_status collect_draws(fr_engine *engine, fr_error *error)
{
    const fr_scheduler *scheduler = engine->env.scheduler;
    for (fr_sequence *s = fr_scheduler_queue(scheduler); s;) {
        const size_t before = s->count;
        FR_TRY(fr_request_collect_draw(fr_request_of(s), error));
        engine->stats.generated_tokens += s->count - before;
        s = s->group ? s->next : fr_scheduler_queue(scheduler); /* retiring reorders the queue */
    }
    for (fr_sequence *s = fr_scheduler_queue(scheduler); s; s = s->next)
        fr_request_start_draw(fr_request_of(s));
    return FR_OK;
}

static fr_status schedule(fr_engine *engine, double now_ms, fr_error *error)
{
    for (fr_sequence *s = fr_scheduler_queue(engine->env.scheduler); s; s = s->next)
        fr_request_collect_restore(fr_request_of(s));
    const fr_schedule plan = fr_scheduler_plan(engine->env.scheduler, now_ms);
    for (engine->count = 0; engine->count < plan.count; engine->count++) {
        engine->rows[engine->count].request = fr_request_of(plan.sequences[engine->count]);
        engine->rows[engine->count].decoding = plan.sequences[engine->count]->decoding;
    }
    if (!plan.out_of_memory) return FR_OK;
    fr_error failure;
    (void)fr_fail_memory(&failure);
    return fr_request_abort(fr_request_of(plan.out_of_memory), &failure, error);
}

/* Shares out, among the requests with a grammar, the work that this thread will do next. */
static void pace_grammars(fr_engine *engine)
{
    size_t paced = 0;
    for (size_t i = 0; i < engine->count; i++)
        paced += fr_request_is_paced(engine->rows[i].request);
    for (size_t i = 0; paced && i < engine->count; i++) {
        fr_request *request = engine->rows[i].request;
        if (fr_request_is_paced(request))
            fr_pace_allow(&fr_request_chain(request)->pace, GRAMMAR_WORK / paced);
    }
}

static void propose(fr_engine *engine)
{
    fr_request_rows *const end = engine->rows + engine->count;
    size_t trees = 0;
    size_t prompt_rows = 0;
    for (const fr_request_rows *rows = engine->rows; rows < end; rows++) {
        trees += rows->decoding;
        prompt_rows += fr_request_sequence(rows->request)->prompt_rows;
    }
    const bool page_for_each = fr_kv_available(fr_scheduler_pages(engine->env.scheduler)) >= trees;
    fr_draft_input *input = engine->draft_inputs;
    for (fr_request_rows *rows = engine->rows; rows < end; rows++) {
        if (rows->decoding) *input++ = fr_request_draft_input(rows, page_for_each);
    }
    pace_grammars(engine);
    fr_speculator_propose(engine->env.speculator, engine->draft_inputs, trees, prompt_rows);
    for (const fr_request_rows *rows = engine->rows; rows < end; rows++) {
        /* A guess must not fail the request. */
        if (rows->decoding && fr_tree_broke_matcher(&rows->tree))
            fr_chain_drop_matcher(fr_request_chain(rows->request));
    }
}

/* Trees go first. */
static void build_batch(fr_engine *engine)
{
    fr_batch_clear(&engine->runner->batch);
    for (int trees = 1; trees >= 0; trees--) {
        for (fr_request_rows *rows = engine->rows; rows < engine->rows + engine->count; rows++) {
            if (rows->decoding == trees) fr_request_add_rows(rows, &engine->runner->batch);
        }
    }
}

static fr_capture captured_layers(const fr_engine *engine)
{
    const fr_capture *own = &engine->observer.capture;
    return own->count ? *own : fr_speculator_get_info(engine->env.speculator)->captured;
}

/* A request that fails does not stop the others. */
static fr_status accept_rows(fr_engine *engine, fr_error *error)
{
    fr_engine_stats *stats = &engine->stats;
    fr_status status = FR_OK;
    pace_grammars(engine);
    for (fr_request_rows *rows = engine->rows; rows < engine->rows + engine->count; rows++) {
        const fr_sequence *s = fr_request_sequence(rows->request);
        const size_t before = s->count;
        const fr_status accepted = fr_request_accept(
            rows, engine->runner, engine->pass.logits + rows->segment->first_output, error);
        if (accepted != FR_OK) status = accepted;
        if (s->count > before) s->group->draws_ms += s->draw_ms;
        stats->prompt_tokens += s->prompt_rows;
        stats->generated_tokens += s->count - before;
        stats->longest_sequence = FR_MAX(stats->longest_sequence, s->count);
        if (!rows->decoding || accepted != FR_OK) continue;
        stats->drafts += rows->segment->rows > 1;
        stats->drafted_tokens += rows->segment->rows - 1;
        stats->accepted_tokens += rows->kept - 1;
    }
    return status;
}

static void observe(fr_engine *engine, double pass_ms)
{
    const size_t width = captured_layers(engine).count * engine->env.model->shape.width;
    const fr_observer *observer = &engine->observer;
    for (size_t i = 0; i < engine->count; i++) {
        engine->draft_outcomes[i] = fr_request_outcome(&engine->rows[i], &engine->pass, width);
        if (observer->see)
            observer->see(observer->user, engine->rows[i].request, &engine->draft_outcomes[i]);
    }
    const fr_draft_pass pass = {pass_ms, &engine->pass.experts, &engine->candidates};
    fr_speculator_observe(engine->env.speculator, &pass, engine->draft_outcomes, engine->count);
}

static void end_step(fr_engine *engine, fr_step_times times)
{
    fr_engine_stats *stats = &engine->stats;
    const size_t all = engine->runner->batch.rows;
    stats->passes++;
    stats->rows += all;
    stats->turns += engine->count;
    for (const fr_request_rows *rows = engine->rows; rows < engine->rows + engine->count; rows++) {
        *(rows->decoding ? &stats->decode_ms : &stats->prompt_ms) +=
            times.total_ms * (double)rows->segment->rows / (double)all;
    }
    for (size_t i = 0; i < engine->count; i++) fr_request_end_step(&engine->rows[i], times);
    fr_prefix_cache_tend(engine->env.prefix_cache, fr_engine_busy(engine) ? times.total_ms : 0);
}

/* Nothing of the pass is kept, and requests that were not in it go on. */
static fr_status fail_pass(fr_engine *engine, const fr_error *failure, fr_error *error)
{
    for (size_t i = 0; i < engine->count; i++)
        fr_request_abort(engine->rows[i].request, failure, error);
    return failure->status;
}

/* The time since the last call. */
static double lap(double *clock_ms)
{
    const double before = *clock_ms;
    *clock_ms = fr_now_ms();
    return *clock_ms - before;
}

static fr_status run_pass(fr_engine *engine, double start, fr_error *error)
{
    fr_error failure;
    /* Drafters read the model's weights too, before its pass would check their files. */
    if (fr_model_check_files(engine->env.model, &failure) != FR_OK)
        return fail_pass(engine, &failure, error);

    fr_step_times times;
    double clock_ms = fr_now_ms();
    propose(engine);
    times.propose_ms = lap(&clock_ms);

    build_batch(engine);
    /* The top logits suffice, since a draw fetches any more that it needs. */
    const fr_pass_wants wants = {.top_logits = true, .capture = captured_layers(engine)};
    if (fr_runner_pass(engine->runner, &wants, &engine->pass, &failure) != FR_OK)
        return fail_pass(engine, &failure, error);
    times.pass_ms = lap(&clock_ms);

    const fr_status status = accept_rows(engine, error);
    lap(&clock_ms);
    observe(engine, times.pass_ms);
    times.observe_ms = lap(&clock_ms);
    times.total_ms = clock_ms - start;
    end_step(engine, times);
    return status;
}

static fr_status step(fr_engine *engine, fr_error *error)
{
    const double start = fr_now_ms();
    FR_TRY(collect_draws(engine, error));
    FR_TRY(schedule(engine, start, error));
    if (engine->count) FR_TRY(run_pass(engine, start, error));
    bool encoded;
    FR_TRY(fr_viewer_step(engine->env.viewer, fr_scheduler_queue(engine->env.scheduler), &encoded,
                          error));
    /* All that is left waits for a draw, a disk, a picture or a hold, and the caller asks again at
     * once. */
    if (!engine->count && !encoded && fr_engine_busy(engine))
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return FR_OK;
}

fr_status fr_engine_step(fr_engine *engine, fr_error *error)
{
    FR_TRY(fr_host_enter(engine->host, error));
    const fenv_t callers = fr_use_default_float_modes();
    const fr_status status = step(engine, error);
    fr_host_leave(engine->host);
    fesetenv(&callers);
    return status;
}

fr_status fr_engine_step_ahead(fr_engine *engine, fr_error *error)
{
    const fr_engine_stats shown = engine->stats;
    const fr_status status = fr_engine_step(engine, error);
    engine->stats = shown;
    return status;
}

/* ---- What it shows ---- */

bool fr_engine_busy(const fr_engine *engine)
{
    return fr_scheduler_queue(engine->env.scheduler) != NULL;
}

int32_t fr_engine_context(const fr_engine *engine)
{
    return (int32_t)engine->env.context;
}

const fr_engine_stats *fr_engine_get_stats(fr_engine *engine)
{
    fr_scheduler_count(engine->env.scheduler);
    fr_prefix_cache_count(engine->env.prefix_cache);
    return &engine->stats;
}

const fr_expert_stats *fr_engine_get_expert_stats(const fr_engine *engine)
{
    return fr_mixtures_stats(engine->runner->pass.mixtures);
}

fr_status fr_engine_record_routes(fr_engine *engine, const char *path, fr_error *error)
{
    return fr_mixtures_record(engine->runner->pass.mixtures, path, error);
}

fr_status fr_engine_save(fr_engine *engine, fr_error *error)
{
    fr_prefix_cache_flush(engine->env.prefix_cache);
    return fr_speculator_save(engine->env.speculator, true, error);
}

fr_status fr_engine_start_save(fr_engine *engine, fr_error *error)
{
    return fr_speculator_save(engine->env.speculator, false, error);
}

fr_speculator *fr_engine_speculator(fr_engine *engine)
{
    return engine->env.speculator;
}

bool fr_engine_uses_draft_model(const fr_engine *engine)
{
    return fr_speculator_get_info(engine->env.speculator)->draft_model != NULL;
}

const char *fr_engine_drafters(const fr_engine *engine)
{
    return fr_speculator_get_info(engine->env.speculator)->drafters;
}

const fr_request_env *fr_engine_env(const fr_engine *engine)
{
    return &engine->env;
}

const fr_runner *fr_engine_runner(const fr_engine *engine)
{
    return engine->runner;
}

const fr_pass_result *fr_engine_last_pass(const fr_engine *engine)
{
    return &engine->pass;
}
