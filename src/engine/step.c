/* The one loop: schedule, draft, run, accept, learn. Plain decoding is a tree of one node, and
 * reading a prompt is a chain. */
#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/system.h"
#include "engine/engine.h"

/* No row is cheap enough for a guess less likely than this. */
static const float LEAST_CHANCE = 0.01F;

static void grow_tree(fr_engine *engine, fr_request *request, fr_tree *tree)
{
    const double start = fr_now_ms();
    const fr_draft_request wanted = {
        .tokenizer = engine->model->tokenizer,
        .tokens = request->tokens,
        .count = request->count,
        .most = engine->planner.most,
        .least_chance = engine->planner.least ? 0 : LEAST_CHANCE,
    };
    /* A node at depth d yields the (d + 1)th token of the step. */
    fr_tree_start(tree, request->tokens[request->count - 1],
                  request->drafts_off ? 0 : fr_request_room(request) - 1);
    fr_tree_constrain(tree, wanted.tokenizer, request->chain.matcher);
    fr_drafters_propose(&engine->drafters, &request->drafts, &wanted, tree);
    if (!fr_tree_release(tree)) {
        /* A guess must not fail the request. If this fails too, so does the next draw. */
        fr_chain_renew_matcher(&request->chain, (fr_history){request->tokens, request->count},
                               NULL);
        request->drafts_off = true;
    }
    request->result.draft_ms += fr_now_ms() - start;
}

static void draft(fr_engine *engine)
{
    size_t trees = 0;
    size_t prompt_rows = 0;
    for (fr_turn *turn = engine->turns; turn < engine->turns + engine->turn_count; turn++) {
        prompt_rows += turn->prompt_rows;
        if (!turn->decoding) continue;
        grow_tree(engine, turn->request, &turn->tree);
        engine->trees[trees++] = &turn->tree;
    }
    fr_plan(&engine->planner, engine->trees, trees, prompt_rows);
}

/* Guesses never pause another request: those that get no page are dropped. */
static void fit_in_pages(fr_engine *engine, fr_turn *turn)
{
    fr_kv_sequence *kv = &turn->request->kv;
    for (fr_node *node = turn->tree.nodes + 1; node < turn->tree.nodes + turn->tree.count; node++) {
        if (!node->chosen) continue;
        node->chosen = turn->tree.nodes[node->parent].chosen &&
                       fr_kv_reserve(engine->pages, kv, kv->length + node->depth + 1) == FR_OK;
    }
}

static void add_tree(fr_engine *engine, fr_turn *turn)
{
    fr_batch *batch = &engine->runner->batch;
    const fr_kv_sequence *kv = &turn->request->kv;
    fit_in_pages(engine, turn);
    turn->part = fr_batch_add_part(batch, kv->pages);
    const size_t rows = fr_tree_order(&turn->tree, turn->order);
    for (size_t row = 0; row < rows; row++) {
        const fr_node *node = &turn->tree.nodes[turn->order[row]];
        fr_batch_add_row(batch, node->token, kv->length + node->depth, true);
    }
}

static void add_chain(fr_engine *engine, fr_turn *turn)
{
    fr_batch *batch = &engine->runner->batch;
    const fr_request *request = turn->request;
    turn->part = fr_batch_add_part(batch, request->kv.pages);
    for (size_t at = request->kv.length; at < request->kv.length + turn->prompt_rows; at++) {
        fr_batch_add_row(batch, request->tokens[at], at, at + 1 == request->count);
    }
}

/* The row of the guess that follows `row` with `token`, or 0 if no such guess ran. */
static uint32_t next_row(const fr_turn *turn, uint32_t row, fr_token token)
{
    const size_t child = fr_tree_child(&turn->tree, turn->order[row], token);
    if (!child || !turn->tree.nodes[child].chosen) return 0;
    while (turn->order[row] != child) row++;
    return row;
}

/* Verifying is ordinary sampling: draw at the root, and go on while a child holds what was drawn.
 */
static fr_status accept_tree(fr_engine *engine, const fr_turn *turn, const float *logits,
                             fr_error *error)
{
    fr_request *request = turn->request;
    const size_t before = request->count;
    uint32_t path[FR_MAX_TREE];
    size_t length = 0;
    uint32_t row = 0;
    do {
        path[length++] = row;
        FR_TRY(fr_request_emit(request, logits + row * engine->model->shape.vocabulary, error));
        row = next_row(turn, row, request->tokens[request->count - 1]);
    } while (row && !request->result.finish);

    fr_keep_path(engine->runner->pass.backend, &engine->runner->batch, turn->part, path, length);
    request->kv.length += length;
    fr_kv_trim(engine->pages, &request->kv);
    fr_drafters_learn(&engine->drafters, &turn->tree, request->tokens + before, length);
    request->result.passes++;
    request->result.drafted += turn->part->rows - 1;
    request->result.drafts_accepted += length - 1;
    return FR_OK;
}

static fr_status accept_chain(const fr_turn *turn, const float *logits, fr_error *error)
{
    fr_request *request = turn->request;
    request->kv.length += turn->prompt_rows;
    return request->kv.length == request->count ? fr_request_emit(request, logits, error) : FR_OK;
}

static fr_status step(fr_engine *engine, fr_error *error)
{
    const double start = fr_now_ms();
    FR_TRY(fr_schedule(engine, error));
    if (engine->turn_count == 0) return FR_OK;
    fr_turn *const end = engine->turns + engine->turn_count;

    draft(engine);
    fr_batch *batch = &engine->runner->batch;
    fr_batch_clear(batch);
    bool only_trees = true;
    for (fr_turn *turn = engine->turns; turn < end; turn++) {
        (turn->decoding ? add_tree : add_chain)(engine, turn);
        only_trees &= turn->decoding;
    }

    const double pass_start = fr_now_ms();
    const float *logits = fr_runner_pass(engine->runner);
    const double pass_ms = fr_now_ms() - pass_start;
    if (only_trees) fr_cost_observe(&engine->planner.cost, batch->rows, pass_ms);

    fr_status status = FR_OK;
    for (const fr_turn *turn = engine->turns; turn < end; turn++) {
        fr_result *result = &turn->request->result;
        const float *own = logits + turn->part->first_output * engine->model->shape.vocabulary;
        double *clock = result->token_count == 0 ? &result->prompt_ms : &result->decode_ms;
        const fr_status accepted =
            turn->decoding ? accept_tree(engine, turn, own, error) : accept_chain(turn, own, error);
        if (accepted != FR_OK) status = accepted;
        result->model_ms += pass_ms;
        *clock += fr_now_ms() - start;
        if (result->finish) fr_request_retire(turn->request);
    }
    return status;
}

fr_status fr_engine_step(fr_engine *engine, fr_error *error)
{
    const fenv_t callers = fr_use_default_float_modes();
    const fr_status status = step(engine, error);
    fesetenv(&callers);
    return status;
}
