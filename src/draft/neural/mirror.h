/* mirror.h - a tree of guesses in the tokens of a draft model that has another tokenizer.
 *
 * The other drafters' guesses are brought over, the draft model works on the mirror as on any tree,
 * and then its paths go back as the target would split their text. In both directions, the chance
 * that the text ends at a node and leaves the tree goes to the node that spells the same, so two
 * ways to one text add up. */
#pragma once

#include "draft/drafter.h"
#include "draft/neural/bridge.h"
#include "draft/neural/vocabulary.h"

enum {
    FR_NO_NODE = FR_MAX_GUESSES,
    FR_MOST_ENDINGS = 128, /* a new line has one for each indentation */
    FR_GROWTH_SLOTS = 1021,
};

/* How often each of the target's tokens, by a hash, has turned out to be only the start of a longer
 * one. Start from {0}. */
typedef struct fr_token_growth {
    float grew[FR_GROWTH_SLOTS];
    float seen[FR_GROWTH_SLOTS];
} fr_token_growth;

/* Start from {0}, and free `scratch.ids`. */
typedef struct fr_mirror {
    fr_tree tree;
    fr_tree image; /* the same texts in the target's tokens, made as they are needed */
    const fr_bridge *bridge;
    fr_draft_job real;
    size_t root; /* its place in the transcript */

    /* The text may have stopped inside one of the draft model's tokens. Then the root lies before
     * that, and its children spell what is `pending` first. */
    size_t pending; /* bytes */
    size_t stem;    /* the node that spells just those; its ancestors are the nodes before it */
    fr_token endings[FR_MOST_ENDINGS]; /* tokens that start with those, lowest first */
    size_t ending_count;

    uint8_t of_real[FR_MAX_GUESSES]; /* the node for each of the real tree's first `real_count` */
    size_t real_count;
    float support[FR_MAX_GUESSES]; /* the chance that it had there */
    size_t imaged;                 /* nodes for which these two are known: */
    uint8_t in_image[FR_MAX_GUESSES];
    uint32_t ends[FR_MAX_GUESSES]; /* in bytes from the root */
    fr_token_list scratch;
} fr_mirror;

/* Mirrors a job's tree after `text`, the draft model's tokens, of which the first `fixed` cannot be
 * the root. The job's matcher is on loan until fr_mirror_close. */
void fr_mirror_open(fr_mirror *mirror, const fr_bridge *bridge, const fr_draft_job *job,
                    fr_history text, size_t fixed);

/* How many of its likeliest nodes it takes to make so many `guesses` in the target's tokens. */
size_t fr_mirror_nodes_for(fr_mirror *mirror, const fr_token_growth *growth, size_t guesses);

/* If bytes are pending, the root's logits decide between the ways to spell them. */
void fr_mirror_heal(fr_mirror *mirror, const fr_draft_vocabulary *vocabulary,
                    const fr_logits *logits);

/* Adds to the real tree and revises it, given which nodes were `scored`. Ids from `vocabulary`
 * on are left out. */
void fr_mirror_close(fr_mirror *mirror, const bool *scored, const fr_token_growth *growth,
                     size_t vocabulary);

typedef struct fr_mirror_verdict {
    size_t node;
    uint32_t note;
    bool right;
} fr_mirror_verdict;

/* After the pass, given both texts as they now are: learns `growth`, and returns how many of the
 * draft model's estimates have been decided. */
size_t fr_mirror_judge(const fr_mirror *mirror, fr_history real_text, fr_history text,
                       fr_token_growth *growth, fr_mirror_verdict verdicts[FR_MAX_GUESSES]);

/* ---- For code that serves both kinds of job. Without a mirror, nothing is translated. ---- */

/* As fr_draft_noise, for a child of `node`. */
float fr_mirror_noise(const fr_draft_job *job, size_t node, fr_token token);

/* The node that follows the same text as one of the real tree's, or FR_NO_NODE. */
size_t fr_mirror_node(const fr_mirror *mirror, size_t real_node);

/* As in bridge.h. */
static inline fr_token fr_mirror_draft_token(const fr_mirror *mirror, fr_token target_token)
{
    return mirror ? fr_bridge_to_draft(mirror->bridge, target_token) : target_token;
}

static inline fr_token fr_mirror_target_token(const fr_mirror *mirror, fr_token draft_token)
{
    return mirror ? fr_bridge_to_target(mirror->bridge, draft_token) : draft_token;
}
