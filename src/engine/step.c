/* The one loop: schedule, draft, run, accept, learn. Plain decoding is a tree of one node, and
 * reading a prompt is a chain. */
#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/system.h"
#include "engine/engine.h"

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

static fr_status accept_tree(fr_engine *engine, const fr_turn *turn, const float *logits,
                             fr_error *error)
{
    fr_request *request = turn->request;
    uint32_t path[FR_MAX_TREE];
    size_t length = 0;
    FR_TRY(fr_verify(turn, logits, path, &length, error));
    fr_keep_path(engine->runner->pass.backend, &engine->runner->batch, turn->part, path, length);
    request->kv.length += length;
    fr_kv_trim(engine->pages, &request->kv);
    request->result.passes++;
    request->result.drafted += turn->part->rows - 1;
    request->result.drafts_accepted += length - 1;
    return FR_OK;
}

static fr_status accept_chain(const fr_turn *turn, const float *logits, fr_error *error)
{
    fr_request *request = turn->request;
    request->kv.length += turn->prompt_rows;
    if (request->kv.length < request->count) return FR_OK;
    fr_speculation_read_row(request, request->count - 1, logits);
    return fr_request_emit(request, logits, error);
}

static fr_status step(fr_engine *engine, fr_error *error)
{
    const double start = fr_now_ms();
    FR_TRY(fr_schedule(engine, error));
    if (engine->turn_count == 0) return FR_OK;
    fr_turn *const end = engine->turns + engine->turn_count;

    fr_speculate(engine);
    fr_batch *batch = &engine->runner->batch;
    fr_batch_clear(batch);
    for (fr_turn *turn = engine->turns; turn < end; turn++) {
        (turn->decoding ? add_tree : add_chain)(engine, turn);
    }

    const double pass_start = fr_now_ms();
    const float *logits = fr_runner_pass(engine->runner);
    const double pass_ms = fr_now_ms() - pass_start;
    fr_speculation_time(engine, pass_ms);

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
