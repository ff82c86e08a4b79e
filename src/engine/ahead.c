/* Reading ahead: a request that nobody waits for, and that only fills the caches. */
#include "base/alloc.h"
#include "engine/engine.h"
#include "forerun_tools.h"

enum { DOUBTFUL_SHARE = 16 }; /* of the cache, that a turn which may never come can displace */

static fr_status submit(fr_engine *engine, const fr_next_turn *turn, size_t count,
                        fr_request **request, fr_error *error)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = 0;
    options.owner = turn->owner;
    options.loras = turn->loras;
    options.lora_count = turn->lora_count;
    options.images = turn->images;
    FR_TRY(fr_engine_submit(engine, turn->tokens, count, &options, request, error));
    fr_request_sequence(*request)->ahead = true;
    return FR_OK;
}

/* How far it may read, or 0. Pages are evicted oldest first, so it displaces only those that the
 * turn itself would. */
static size_t room_for(fr_engine *engine, const fr_next_turn *turn, const fr_sequence *s)
{
    const fr_kv_pool *pool = fr_scheduler_pages(fr_engine_env(engine)->scheduler);
    const size_t known = fr_kv_find(pool, s->kv.key, s->tokens, s->count).known;
    if (known < FR_MIN(turn->shared, s->count)) return 0;
    const size_t cached = fr_kv_cached(pool), unused = fr_kv_available(pool) - cached;
    const size_t pages = unused + (turn->is_due ? cached : cached / DOUBTFUL_SHARE);
    const size_t count = pages ? FR_MIN(s->count, (known / FR_PAGE + pages) * FR_PAGE) : 0;
    return fr_images_whole_within(turn->images, count);
}

fr_status fr_engine_submit_ahead(fr_engine *engine, const fr_next_turn *turn, fr_request **request,
                                 fr_error *error)
{
    *request = NULL;
    const fr_request_env *env = fr_engine_env(engine);
    if (env->isolate || turn->count == 0 || turn->count >= env->context) return FR_OK;
    FR_TRY(submit(engine, turn, turn->count, request, error));
    const size_t count = room_for(engine, turn, fr_request_sequence(*request));
    if (count == turn->count) return FR_OK;
    fr_request_free(*request);
    *request = NULL;
    return count ? submit(engine, turn, count, request, error) : FR_OK;
}
