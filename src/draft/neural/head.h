/* head.h - for drafters that absorb the target's hidden states: keeps their pages true to the text.
 * Their networks have a shift of 1, for the reason that head.c gives. */
#pragma once

#include "draft/neural/neural.h"

extern const fr_draft_trust fr_head_trust;

/* fr_neural_start, for the setup's head. */
fr_status fr_head_start(fr_neural *neural, fr_draft_network network, const fr_draft_setup *setup,
                        fr_error *error);

/* These fit a drafter's table, and the last its network's `catch_up`. */
size_t fr_head_reach(void *self, const fr_draft_job *job, size_t most);
void fr_head_attach(void *self, const fr_draft_job *job, size_t position);
void fr_head_detach(void *self, const fr_draft_job *job);
fr_head_pages fr_head_show_pages(void *self);
void fr_head_observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count);
void fr_head_skip_gaps(fr_neural *neural, const fr_draft_job *jobs, size_t count);
