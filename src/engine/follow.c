#include "engine/follow.h"

#include "base/alloc.h"
#include "base/system.h"
#include "engine/engine.h"

static fr_followed_text text_of(const fr_request *request)
{
    return (fr_followed_text){request->kv.key, request->tokens, request->count};
}

static fr_following follower_of(fr_request *request)
{
    return fr_drafters_follower(&request->engine->speculation.drafters, &request->guessing.state);
}

size_t fr_follow_reach(const fr_request *request, size_t most)
{
    const fr_following f = fr_drafters_follower(&request->engine->speculation.drafters, NULL);
    const fr_followed_text text = text_of(request);
    return f.table ? f.table->reach(f.shared, &text, most) : most;
}

size_t fr_follow_lookahead(const fr_engine *engine)
{
    return engine->speculation.drafters.follower ? 1 : 0;
}

void fr_follow_enter(fr_request *request)
{
    const fr_following f = follower_of(request);
    const fr_followed_text text = text_of(request);
    if (f.sequence) f.table->enter(f.shared, f.sequence, &text, request->kv.length);
}

void fr_follow_leave(fr_request *request)
{
    const fr_following f = follower_of(request);
    const fr_followed_text text = text_of(request);
    if (f.sequence) f.table->leave(f.shared, f.sequence, &text);
}

void fr_follow_pass(fr_engine *engine)
{
    const fr_following f = fr_drafters_follower(&engine->speculation.drafters, NULL);
    if (!f.table) return;
    const double start = fr_now_ms();
    const fr_pass *pass = &engine->runner->pass;
    const float *taps = fr_rows_read(pass->backend, pass->tapped);
    const size_t width = pass->taps.count * pass->shape->width;
    const fr_turn *const end = engine->turns + engine->turn_count;
    fr_real_rows *texts = engine->speculation.real_rows;
    size_t count = 0;
    for (const fr_turn *turn = engine->turns; turn < end; turn++) {
        fr_request *request = turn->request;
        const size_t position = pass->batch->positions[turn->part->first_row];
        texts[count] = (fr_real_rows){
            .sequence = follower_of(request).sequence,
            .text = text_of(request),
            .position = position,
            .count = FR_MIN(request->kv.length, request->count - 1) - position,
            .taps = taps + turn->part->first_row * width,
            .path = turn->decoding ? turn->path : NULL,
        };
        const fr_real_rows *rows = &texts[count];
        if (request->aside) {
            const size_t row = rows->path ? rows->path[rows->count] : rows->count;
            fr_aside_keep_taps(request->aside, rows->taps + row * width, width);
        }
        count += rows->sequence != NULL;
    }
    f.table->read(f.shared, texts, count);
    const double ms = fr_now_ms() - start;
    for (const fr_turn *turn = engine->turns; turn < end; turn++)
        turn->request->result.draft_ms += ms;
}

void fr_follow_last_row(fr_request *request, const float *taps)
{
    const fr_following f = follower_of(request);
    if (!f.sequence || !request->result.running) return;
    const fr_real_rows row = {f.sequence, text_of(request), request->count - 2, 1, taps, NULL};
    f.table->read(f.shared, &row, 1);
}
