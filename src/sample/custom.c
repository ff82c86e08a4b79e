/* A caller's own sampler. It works on a copy, so it cannot bring back a token that is out. */
#include "sample/noise.h"
#include "sample/stage.h"

static void apply(const fr_draw *draw)
{
    const fr_chain *chain = draw->chain;
    fr_candidates *c = draw->candidates;
    fr_candidates_list(c);
    for (size_t i = 0; i < c->count; i++) {
        c->place[i] = c->list[i].token;
        c->weights[i] = c->list[i].logit;
    }
    const uint64_t stream =
        fr_noise_stream(draw->options->seed, chain->position, FR_PURPOSE_CUSTOM);
    const fr_sampler_view view = {
        .ids = c->place,
        .logits = c->weights,
        .count = c->count,
        .history = draw->history.tokens,
        .history_count = draw->history.count,
        .position = chain->position,
        .random = fr_noise_mix(stream, draw->custom),
    };
    chain->customs[draw->custom].apply(chain->customs[draw->custom].user, &view);
    for (size_t i = 0; i < c->count; i++) c->list[i].logit = c->weights[i];
    fr_candidates_end_edit(c);
}

const fr_stage fr_stage_custom = {.apply = apply};
