/* Who runs in a step, and with how many rows. Requests start in order, and none is ever paused for
 * a younger one, so each finishes in the end. */
#include "base/alloc.h"
#include "engine/engine.h"
#include "model/budget.h"

enum {
    WORTH_WAITING = 16, /* shared tokens for which a request lets another go first */
    OLDEST_SHARE = 4,   /* the oldest prompt gets at least this fraction of a chunk */
};

static size_t unread(const fr_request *request)
{
    return request->count - request->kv.length;
}

static fr_status run_out_of_memory(fr_request *request, fr_error *error)
{
    (void)fr_fail_memory(&request->failure);
    const fr_status status = fr_request_fail(request, error);
    fr_request_retire(request);
    return status;
}

/* It resumes later from whatever is left in the caches, and computes the same bits again. */
static void pause_youngest(fr_request *from)
{
    fr_request *youngest = from;
    for (fr_request *request = from; request; request = request->next) {
        if (request->result.running) youngest = request;
    }
    fr_sequence_release(youngest);
    youngest->result.running = false;
    youngest->result.pauses++;
    youngest->engine->stats.pauses++;
}

/* Makes room for all of the request's tokens. It may be the one that gets paused. */
static fr_status find_pages(fr_request *request)
{
    while (request->result.running) {
        const fr_status status =
            fr_kv_reserve(request->engine->pages, &request->kv, request->count);
        if (status != FR_ERR_LIMIT) return status;
        pause_youngest(request);
    }
    return FR_OK;
}

/* Whether a running request is about to compute more of this one's tokens than the caches have. */
static bool follows_a_twin(const fr_request *request, fr_start start)
{
    const fr_engine *engine = request->engine;
    bool follows = false;
    for (size_t i = 0; i < engine->turn_count; i++) {
        fr_request *twin = engine->turns[i].request;
        if (engine->turns[i].decoding || twin->kv.key != request->kv.key) continue;
        const size_t ahead = fr_follow_lookahead(engine);
        const size_t same = fr_common_prefix(request->tokens, twin->tokens,
                                             FR_MIN(start.most + ahead, twin->count));
        const size_t common = same > ahead ? same - ahead : 0;
        if (common < WORTH_WAITING || common <= FR_MAX(twin->kv.length, start.match.length))
            continue;
        fr_sequence_mark(twin, common);
        follows = true;
    }
    return follows;
}

static void add_turn(fr_engine *engine, fr_request *request)
{
    fr_turn *turn = &engine->turns[engine->turn_count++];
    turn->request = request;
    turn->decoding = unread(request) == 1 && request->result.token_count > 0;
    turn->prompt_rows = 0;
}

static fr_status admit(fr_engine *engine, fr_error *error)
{
    size_t seats = engine->sequences - engine->turn_count;
    for (fr_request *request = engine->queue; request && seats > 0; request = request->next) {
        fr_result *result = &request->result;
        if (result->running) continue;
        seats--; /* one that waits for a twin keeps its seat */
        const fr_start start = fr_sequence_find(request);
        if (follows_a_twin(request, start)) continue;
        const fr_status status = fr_sequence_start(request, start);
        if (status == FR_ERR_LIMIT) break;
        if (status != FR_OK) return run_out_of_memory(request, error);
        if (result->pauses == 0) {
            result->prompt_cached = result->prompt_read = request->kv.length;
            engine->stats.cached_tokens += request->kv.length;
        }
        result->running = true;
        add_turn(engine, request);
    }
    return FR_OK;
}

/* Rows for prompts in this pass, and those of them that may be scored. */
typedef struct allowance {
    size_t rows;
    size_t scored;
} allowance;

static size_t wanted_rows(const fr_turn *turn, allowance left)
{
    if (turn->decoding) return 0;
    const size_t wanted = unread(turn->request) - turn->prompt_rows;
    return fr_request_is_scoring(turn->request) && left.scored == 0 ? 0 : wanted;
}

static void grant(fr_turn *turn, size_t most, allowance *left)
{
    size_t rows = FR_MIN(most, wanted_rows(turn, *left));
    if (fr_request_is_scoring(turn->request)) {
        rows = FR_MIN(rows, left->scored);
        left->scored -= rows;
    }
    turn->prompt_rows += rows;
    left->rows -= rows;
}

/* Reading the shortest prompt first gives the most requests an early first token. */
static void share_chunk(fr_engine *engine)
{
    fr_turn *const end = engine->turns + engine->turn_count;
    fr_turn *oldest = NULL;
    bool streaming = false;
    for (fr_turn *turn = engine->turns; turn < end; turn++) {
        streaming |= turn->decoding;
        if (!turn->decoding && (!oldest || turn->request->number < oldest->request->number))
            oldest = turn;
    }
    if (!oldest) return;
    allowance left = streaming ? (allowance){engine->streaming_chunk, FR_SCORED_ROWS}
                               : (allowance){engine->chunk, engine->outputs - engine->sequences};
    grant(oldest, FR_DIV_UP(left.rows, OLDEST_SHARE), &left);
    while (left.rows > 0) {
        fr_turn *shortest = NULL;
        for (fr_turn *turn = engine->turns; turn < end; turn++) {
            const size_t wanted = wanted_rows(turn, left);
            if (wanted && (!shortest || wanted < wanted_rows(shortest, left))) shortest = turn;
        }
        if (!shortest) break;
        grant(shortest, left.rows, &left);
    }
}

static void drop_idle_turns(fr_engine *engine)
{
    size_t kept = 0;
    for (size_t i = 0; i < engine->turn_count; i++) {
        const fr_turn *turn = &engine->turns[i];
        if (!turn->decoding && turn->prompt_rows == 0) continue;
        if (kept != i) engine->turns[kept] = *turn;
        kept++;
    }
    engine->turn_count = kept;
}

fr_status fr_schedule(fr_engine *engine, fr_error *error)
{
    const uint64_t pauses = engine->stats.pauses;
    engine->turn_count = 0;
    for (fr_request *request = engine->queue; request; request = request->next) {
        if (find_pages(request) != FR_OK) return run_out_of_memory(request, error);
        if (request->result.running) add_turn(engine, request);
    }
    if (engine->stats.pauses == pauses) FR_TRY(admit(engine, error));
    share_chunk(engine);
    drop_idle_turns(engine);
    return FR_OK;
}
