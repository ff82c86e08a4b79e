/* children.h - turns a neural drafter's logits at a node into that node's children.
 *
 * A child's probability is calibrated from what its drafters believe, by a logistic regression that
 * learns as guesses prove right or wrong. A Kalman filter does that quickly at first, and never so
 * surely that it cannot follow a change of text. */
#pragma once

#include "draft/drafter.h"
#include "draft/neural/vocabulary.h"

enum { FR_MAX_CHILDREN = 10 };

/* How the token is chosen. */
typedef enum fr_draw_manner { FR_GREEDY, FR_SHARED_NOISE, FR_DRAWN, FR_MANNERS } fr_draw_manner;

/* A constant, the log-odds of share and of support, ln(1 - rivals), and deep. */
enum { FR_EVIDENCE_TERMS = 5 };

typedef struct fr_logistic_model {
    float weights[FR_EVIDENCE_TERMS];
    float covariance[FR_EVIDENCE_TERMS][FR_EVIDENCE_TERMS];
} fr_logistic_model;

typedef struct fr_calibration {
    fr_logistic_model of[FR_MANNERS][2]; /* without support, and with */
} fr_calibration;

void fr_calibration_start(fr_calibration *calibration, const float weights[2][FR_EVIDENCE_TERMS]);
void fr_calibration_learn(fr_calibration *calibration, uint32_t note, bool right);

/* How a network's softmax is to be read. */
typedef struct fr_draft_trust {
    size_t children;  /* to name for a node */
    float sharpness;  /* multiplies its logits */
    bool counts_tail; /* its mass outside the best few is taken at its word too */
    float weights[2][FR_EVIDENCE_TERMS]; /* that calibration starts from */
} fr_draft_trust;

typedef struct fr_child_picker {
    const fr_draft_trust *trust;
    const fr_draft_vocabulary *vocabulary;
    const fr_model *target;
    fr_candidates candidates;
} fr_child_picker;

/* A node that has been scored. */
typedef struct fr_expansion {
    const fr_draft_job *job;
    size_t node;
    fr_logits *logits;
    const fr_calibration *calibration;
    fr_proposal *proposal; /* receives the draw under residual verification; otherwise NULL */
} fr_expansion;

/* Adds children to the node, and revises the chances of those that it has. */
void fr_pick_children(fr_child_picker *picker, const fr_expansion *expansion);
