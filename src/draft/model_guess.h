/* model_guess.h - turns a draft model's logits at a node into that node's children. */
#pragma once

#include "draft/drafter.h"
#include "draft/record.h"
#include "draft/vocabulary.h"
#include "sample/residual.h"

/* Guesses are classed by how the token is chosen, by how sure another drafter was of the same
 * token, and by how sure the draft model is. */
enum { FR_GUESS_MANNERS = 3, FR_GUESS_SUPPORTS = 4, FR_GUESS_GRADES = 10 };

enum { FR_MOST_CHILDREN = 10 };

/* Start from {0}. */
typedef struct fr_guesser {
    fr_candidates candidates;
    const fr_shortlist *shortlist;
    size_t vocabulary; /* the target's */
    size_t children;   /* the most that it gives a node, up to FR_MOST_CHILDREN */
    fr_record records[FR_GUESS_MANNERS * FR_GUESS_SUPPORTS * FR_GUESS_GRADES];
} fr_guesser;

/* Adds children to `node`, and revises the chances of those that it has. Under residual
 * verification they are drawn, and `proposal` receives the draw; otherwise it is NULL. Returns the
 * probability that one of the children is right. */
float fr_guess_children(fr_guesser *guesser, const fr_draft_job *job, size_t node,
                        const float *logits, fr_proposal *proposal);

void fr_guesser_learn(fr_guesser *guesser, uint32_t note, bool right);
