/* What an engine shows of its model's experts. */
#include "engine/engine.h"

const fr_expert_stats *fr_engine_get_expert_stats(const fr_engine *engine)
{
    return fr_mixtures_stats(engine->runner->pass.mixtures);
}

fr_status fr_engine_record_routes(fr_engine *engine, const char *path, fr_error *error)
{
    return fr_mixtures_record(engine->runner->pass.mixtures, path, error);
}
