/* follow.h - the engine's side of draft/follower.h. Without such a drafter these do nothing. */
#pragma once

#include "forerun.h"

/* The furthest position, up to `most`, at which the drafter lets a request start. */
size_t fr_follow_reach(const fr_request *request, size_t most);

/* The tokens past a position that must be known too, for a request to start there. */
size_t fr_follow_lookahead(const fr_engine *engine);

void fr_follow_enter(fr_request *request);
void fr_follow_leave(fr_request *request);

/* Shows it the real rows of the pass that the turns have just accepted. */
void fr_follow_pass(fr_engine *engine);

/* For a row whose token was drawn after its pass. */
void fr_follow_last_row(fr_request *request, const float *taps);
