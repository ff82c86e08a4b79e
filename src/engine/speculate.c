/* Before a pass: the drafters grow trees, and the planner prunes them. */
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "engine/engine.h"

/* No row is cheap enough for a guess less likely than this. */
static const float LEAST_CHANCE = 0.01F;

fr_status fr_speculation_start(fr_engine *engine, const fr_engine_options *o, fr_error *error)
{
    fr_speculation *s = &engine->speculation;
    if (o->verify && strcmp(o->verify, "exact") != 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "unknown verifier '%s': expected exact", o->verify);

    fr_planner *planner = &s->planner;
    planner->most =
        o->draft_max < 0 ? FR_MAX_TREE - 1 : FR_MIN((size_t)o->draft_max, FR_MAX_TREE - 1);
    planner->least = FR_MIN((size_t)o->draft_min, planner->most);
    planner->budget = FR_MAX(FR_MAX_TREE - 1, engine->sequences * planner->least);
    s->jobs = fr_alloc(engine->sequences, sizeof *s->jobs);
    s->trees = fr_alloc(engine->sequences, sizeof *s->trees);
    if (!s->jobs || !s->trees) return fr_fail_memory(error);
    const fr_draft_setup setup = {.model = engine->model, .options = o, .context = engine->context};
    return fr_drafters_start(&s->drafters, setup, error);
}

void fr_speculation_free(fr_speculation *speculation)
{
    fr_drafters_free(&speculation->drafters);
    fr_free(speculation->jobs);
    fr_free(speculation->trees);
}

fr_status fr_engine_save(fr_engine *engine, fr_error *error)
{
    return fr_drafters_save(&engine->speculation.drafters, error);
}

static fr_draft_job open_tree(const fr_speculation *s, fr_turn *turn)
{
    fr_request *request = turn->request;
    fr_guessing *guessing = &request->guessing;
    const fr_draft_request wanted = {
        .tokenizer = request->chain.tokenizer,
        .tokens = request->tokens,
        .count = request->count,
        .prompt_count = request->result.prompt_count,
        .temperature = request->chain.options.top_k == 1 ? 0 : request->chain.options.temperature,
        .seed = request->chain.options.seed,
        .hindsight = guessing->pass == s->passes ? &guessing->hindsight : NULL,
        .most = s->planner.most,
        .usual = fr_plan_usual(&s->planner),
        .least_chance = s->planner.least ? 0 : LEAST_CHANCE,
        .token_ms = s->planner.token_ms,
    };
    /* A node at depth d yields the (d + 1)th token of the step. */
    fr_tree_start(&turn->tree, request->tokens[request->count - 1],
                  guessing->off || !s->planner.most ? 0 : fr_request_room(request) - 1);
    fr_tree_constrain(&turn->tree, wanted.tokenizer, request->chain.matcher);
    return (fr_draft_job){.request = wanted, .tree = &turn->tree, .state = &guessing->state};
}

static void close_tree(fr_turn *turn)
{
    fr_request *request = turn->request;
    if (fr_tree_release(&turn->tree)) return;
    /* A guess must not fail the request. If this fails too, so does the next draw. */
    fr_chain_renew_matcher(&request->chain, (fr_history){request->tokens, request->count}, NULL);
    request->guessing.off = true;
}

void fr_speculate(fr_engine *engine)
{
    const double start = fr_now_ms();
    fr_speculation *s = &engine->speculation;
    fr_turn *const end = engine->turns + engine->turn_count;
    size_t count = 0;
    size_t prompt_rows = 0;
    for (fr_turn *turn = engine->turns; turn < end; turn++) {
        prompt_rows += turn->prompt_rows;
        if (!turn->decoding) continue;
        s->trees[count] = &turn->tree;
        s->jobs[count++] = open_tree(s, turn);
    }
    fr_drafters_propose(&s->drafters, s->jobs, count);
    fr_plan(&s->planner, s->trees, count, prompt_rows);

    const double ms = fr_now_ms() - start;
    for (fr_turn *turn = engine->turns; turn < end; turn++) {
        if (!turn->decoding) continue;
        close_tree(turn);
        turn->request->result.draft_ms += ms;
    }
}

void fr_speculation_time(fr_engine *engine, double pass_ms)
{
    fr_speculation *s = &engine->speculation;
    s->passes++;
    for (size_t i = 0; i < engine->turn_count; i++) {
        if (!engine->turns[i].decoding) return;
    }
    fr_plan_observe(&s->planner, engine->runner->batch.rows, pass_ms);
}

bool fr_guessing_reserve(fr_request *request)
{
    fr_guessing *g = &request->guessing;
    fr_result *result = &request->result;
    if (!FR_RESERVE(g->guessed_by, g->guessed_by_capacity, result->token_count + 1)) return false;
    g->guessed_by[result->token_count] = NULL;
    result->guessed_by = g->guessed_by;
    return true;
}

void fr_guessing_start(fr_request *request)
{
    for (size_t i = 0; i < FR_SOURCES; i++) request->guessing.counts[i].name = FR_SOURCE_NAMES[i];
    request->result.drafters = request->guessing.counts;
    request->result.drafter_count = FR_SOURCES;
}

void fr_guessing_end(fr_request *request)
{
    fr_drafters_forget(&request->engine->speculation.drafters, &request->guessing.state);
}

void fr_guessing_free(fr_guessing *guessing)
{
    fr_free(guessing->guessed_by);
}
