/* stage.h - a sampler, as a table of functions. To add one, give it a row in stages.c. */
#pragma once

#include "sample/chain.h"

typedef struct fr_draw {
    const fr_chain *chain;
    const fr_request_options *options;
    fr_candidates *candidates; /* never empty when a stage starts */
    fr_history history;
    size_t custom; /* the link's */
} fr_draw;

typedef struct fr_stage {
    bool (*is_on)(const fr_request_options *options); /* NULL if always */
    void (*apply)(const fr_draw *draw);
    /* For a stage that ends the chain and leaves the weights set: the accepted token's share. */
    void (*learn)(fr_chain *chain, double probability);
    bool pointwise;  /* a token's new logit ignores the others', so a mask may come after it */
    bool keeps_best; /* it only drops tokens, and never the best */
} fr_stage;

extern const fr_stage fr_stage_ignore_eos, fr_stage_dry, fr_stage_top_k, fr_stage_greedy;
extern const fr_stage fr_stage_infill;

/* Fills the chain's links from options.samplers, leaving out stages that can have no effect. */
fr_status fr_chain_link(fr_chain *chain, const char *samplers, fr_error *error);

/* Whether `samplers` names only built-in samplers, and not too many. */
bool fr_samplers_are_known(const char *samplers);

/* The last `last_n` tokens, or all if that is negative. */
fr_history fr_history_window(fr_history history, int32_t last_n);

typedef struct fr_dry fr_dry;

/* `*dry` must be freed even if this fails. */
fr_status fr_dry_create(const fr_request_options *options, const fr_tokenizer *tokenizer,
                        size_t vocabulary, fr_dry **dry, fr_error *error);
void fr_dry_free(fr_dry *dry);

/* Makes room to look at this window, and learns which of its tokens break a repeat. */
fr_status fr_dry_prepare(fr_dry *dry, fr_history window, fr_error *error);
