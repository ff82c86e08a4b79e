/* habits.h - corrects a draft model's logits by how its target has differed from it at similar
 * rows.
 *
 * Each verified row that the draft model scored too, right or wrong, leaves a lesson: the
 * difference between the two models' best logits, under a signature of the draft model's hidden
 * state. A new row's difference is predicted from the nearest lessons, by Gaussian process
 * regression. Those of the last few tokens count far more, since they tell what the target is about
 * to say. */
#pragma once

#include "draft/neural/lessons.h"
#include "draft/neural/vocabulary.h"
#include "draft/saver.h"

/* An engine's. Start from {0}. */
typedef struct fr_habits {
    fr_saver saver; /* of each owner's fr_lessons */
    bool isolated;
    size_t width;   /* of a hidden state */
    float *signs;   /* for folding one */
    float *amended; /* a row of logits */
} fr_habits;

/* A request's, which is NULL until its first row. */
typedef struct fr_own_habits fr_own_habits;

fr_draft_memory fr_habits_memory(const fr_draft_setup *setup);

/* Free them even if this fails. */
fr_status fr_habits_init(fr_habits *habits, const fr_draft_setup *setup, fr_error *error);
void fr_habits_free(fr_habits *habits);

/* An owner's: how far corrections have lately proved true. Start from {0}. */
typedef struct fr_habit_trust {
    float products; /* of what was predicted and what came */
    float squares;  /* of what was predicted */
} fr_habit_trust;

/* What the draft model gave at a node of a job's tree. */
typedef struct fr_draft_row {
    const fr_draft_job *job;
    size_t node;
    const float *hidden;
    fr_logits *logits;
    const fr_draft_vocabulary *vocabulary;
    fr_candidates *scratch; /* as wide as that */
} fr_draft_row;

/* Before each tree. */
void fr_habits_begin(fr_own_habits *own);

/* Gives the corrected logits, which last until the next call, and notes the row for learning. */
fr_logits fr_habits_amend(fr_habits *habits, fr_own_habits **state, const fr_habit_trust *trust,
                          const fr_draft_row *row);

/* After a pass, learns from the rows that were noted, and brings the target's best tokens into the
 * draft vocabulary. `scratch` is as wide as the target's. */
void fr_habits_learn(fr_habits *habits, fr_own_habits *own, fr_habit_trust *trust,
                     const fr_draft_job *job, fr_candidates *scratch,
                     fr_draft_vocabulary *vocabulary);

/* Leaves a request's lessons to its owner, and frees them. */
void fr_habits_finish(fr_habits *habits, fr_own_habits *own);
