/* Before a pass: the drafters grow trees, and the planner prunes them. */
#include "base/alloc.h"
#include "base/system.h"
#include "engine/engine.h"

/* No row is cheap enough for a guess less likely than this. */
static const float LEAST_CHANCE = 0.01F;

/* What a right guess is worth, and what a guess costs at about the size that passes have had. */
static void set_prices(fr_speculation *s, size_t trees)
{
    enum { SPAN = 4 };
    const fr_cost_model *cost = &s->planner.cost;
    const size_t rows = FR_MAX(1, (size_t)((double)trees * (1 + s->planner.usual_guesses / 2)));
    s->row_ms = s->unit_ms * (fr_cost_of(cost, rows + SPAN) - fr_cost_of(cost, rows)) / SPAN;
    s->token_ms = s->planner.token_ms + s->overhead_ms;
}

static size_t deepest(const fr_speculation *s, const fr_request *request, size_t trees)
{
    if (request->guessing.off || !s->planner.most) return 0;
    /* A node at depth d yields the (d + 1)th token of the step. */
    const size_t depth = fr_request_room(request) - 1;
    /* A pinned guess must run, so it may not compete with other trees for the last pages. */
    if (!s->residual || fr_kv_available(request->engine->pages) >= trees) return depth;
    return FR_MIN(depth, request->kv.page_count * FR_PAGE - request->count);
}

static fr_draft_job open_tree(const fr_speculation *s, fr_turn *turn, size_t trees)
{
    fr_request *request = turn->request;
    const fr_request_options *o = &request->chain.options;
    const float temperature = o->top_k == 1 ? 0 : FR_MAX(0, o->temperature);
    fr_guessing *guessing = &request->guessing;
    const fr_draft_request wanted = {
        .tokenizer = request->chain.tokenizer,
        .tokens = request->tokens,
        .count = request->count,
        .prompt_count = request->result.prompt_count,
        /* A residual draw is fair only if no guess has seen its noise. */
        .temperature = s->residual ? 0 : temperature,
        .residual_temperature = s->residual ? temperature : 0,
        .seed = o->seed,
        .top_k = (size_t)FR_MAX(0, o->top_k),
        .min_p = o->min_p,
        .hindsight = guessing->pass == s->passes ? &guessing->hindsight : NULL,
        .key = request->engine->isolate ? request->number : o->owner,
        .most = s->planner.most,
        .usual = fr_plan_usual(&s->planner),
        .least_chance = s->planner.least ? 0 : LEAST_CHANCE,
        .least = s->planner.least,
        .most_pinned = FR_MIN(s->planner.most, s->planner.budget / FR_MAX(trees, 1)),
        .room = fr_request_room(request),
        .token_ms = s->token_ms,
        .row_ms = s->row_ms,
    };
    fr_tree_start(&turn->tree, request->tokens[request->count - 1], deepest(s, request, trees));
    fr_tree_constrain(&turn->tree, wanted.tokenizer, request->chain.matcher);
    return (fr_draft_job){.request = wanted, .tree = &turn->tree, .state = &guessing->state};
}

static void close_tree(fr_turn *turn)
{
    fr_request *request = turn->request;
    if (fr_tree_release(&turn->tree)) return;
    fr_chain_drop_matcher(&request->chain); /* a guess must not fail the request */
    request->guessing.off = true;
}

/* Guesses that a drafter has pinned run in any case, as a prompt's rows do. */
static void plan(fr_speculation *s, size_t count, size_t prompt_rows)
{
    size_t pinned = 0;
    for (size_t i = 0; i < count; i++) {
        for (size_t n = 1; n < s->trees[i]->count; n++) pinned += s->trees[i]->nodes[n].chosen;
    }
    s->planner.overhead = s->unit_ms > 0 ? s->drafting_ms / s->unit_ms : 0;
    s->planner.budget -= pinned;
    fr_plan(&s->planner, s->trees, count, prompt_rows + pinned);
    s->planner.budget += pinned;
}

void fr_speculate(fr_engine *engine)
{
    const double start = fr_now_ms();
    fr_speculation *s = &engine->speculation;
    fr_turn *const end = engine->turns + engine->turn_count;
    size_t trees = 0;
    for (const fr_turn *turn = engine->turns; turn < end; turn++) trees += turn->decoding;
    set_prices(s, trees);
    size_t count = 0;
    size_t prompt_rows = 0;
    for (fr_turn *turn = engine->turns; turn < end; turn++) {
        prompt_rows += turn->prompt_rows;
        if (!turn->decoding) continue;
        s->trees[count] = &turn->tree;
        s->jobs[count++] = open_tree(s, turn, trees);
    }
    s->drafting_ms = fr_drafters_propose(&s->drafters, s->jobs, count);
    plan(s, count, prompt_rows);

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
    const size_t rows = engine->runner->batch.rows;
    const double unit_ms = pass_ms / fr_cost_of(&s->planner.cost, rows);
    fr_average_time(&s->unit_ms, unit_ms);
    fr_average(&s->overhead_ms, s->drafting_ms / s->planner.planned_tokens);
    fr_plan_observe(&s->planner, rows, pass_ms, &engine->runner->expert_work);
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
    request->guessing.state.owner = fr_drafters_find_owner(&request->engine->speculation.drafters,
                                                           request->chain.options.owner);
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
