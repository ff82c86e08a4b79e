/* Who runs in a step. First come, first served: the oldest request always advances. */
#include "base/alloc.h"
#include "engine/engine.h"

/* It resumes later from whichever of its pages are left, and computes the same bits again. */
static void pause_youngest(fr_engine *engine)
{
    fr_request *youngest = engine->queue;
    while (youngest->next && youngest->next->result.running) youngest = youngest->next;
    fr_kv_park(engine->pages, &youngest->kv, youngest->tokens);
    youngest->result.running = false;
    engine->stats.pauses++;
}

static bool admit(fr_engine *engine, fr_request *request)
{
    if (FR_DIV_UP(request->count, FR_PAGE) > fr_kv_available(engine->pages)) return false;
    /* The last token is always run, for its logits. */
    fr_kv_resume(engine->pages, &request->kv, request->tokens, request->count - 1);
    if (!request->started) request->result.prompt_cached = request->kv.length;
    request->result.running = request->started = true;
    return true;
}

/* Makes room for all of the request's tokens. It may be the one that gets paused. */
static fr_status find_pages(fr_engine *engine, fr_request *request)
{
    while (request->result.running) {
        const fr_status status = fr_kv_reserve(engine->pages, &request->kv, request->count);
        if (status != FR_ERR_LIMIT) return status;
        pause_youngest(engine);
    }
    return FR_OK;
}

fr_status fr_schedule(fr_engine *engine, fr_error *error)
{
    size_t running = 0;
    size_t chunk_left = engine->chunk;
    engine->turn_count = 0;
    for (fr_request *request = engine->queue; request && running < engine->sequences;
         request = request->next) {
        if (!request->result.running && !admit(engine, request)) break;
        if (find_pages(engine, request) != FR_OK) {
            request->result.finish = FR_FINISH_ERROR;
            fr_request_retire(request);
            return fr_fail_memory(error);
        }
        if (!request->result.running) break;
        running++;

        fr_turn *turn = &engine->turns[engine->turn_count];
        const size_t unread = request->count - request->kv.length;
        turn->request = request;
        turn->decoding = unread == 1 && request->result.token_count > 0;
        turn->prompt_rows = turn->decoding ? 0 : FR_MIN(unread, chunk_left);
        chunk_left -= turn->prompt_rows;
        if (turn->decoding || turn->prompt_rows > 0) engine->turn_count++;
    }
    return FR_OK;
}
