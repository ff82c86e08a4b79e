#include "draft/neural/children.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "draft/neural/mirror.h"
#include "model/model.h"
#include "sample/noise.h"
#include "tokenizer/tokenizer.h"

/* ---- Calibration ---- */

typedef struct observation {
    fr_draw_manner manner;
    float share;   /* this drafter's belief in the token */
    float support; /* an earlier drafter's, or 0 */
    float rivals;  /* that one's belief in other tokens */
    bool deep;     /* it follows another guess */
} observation;

static const float FIRST_VARIANCES[FR_EVIDENCE_TERMS] = {0.25F, 0.02F, 0.02F, 0.04F, 0.1F};
static const float DRIFT = 1.0F / 2048; /* of those, for each outcome */

static const float SUREST = 0.999F;
static const float STEPS = 16; /* in a unit of a feature, as a note holds it */

typedef struct noted {
    uint8_t manner : 2;
    uint8_t supported : 1;
    uint8_t deep : 1;
    int8_t share;
    int8_t support;
    int8_t rivals;
} noted;

typedef union packed {
    uint32_t note;
    noted evidence;
} packed;
_Static_assert(sizeof(packed) == sizeof(uint32_t), "the evidence fits in a note");

void fr_calibration_start(fr_calibration *calibration, const float weights[2][FR_EVIDENCE_TERMS])
{
    *calibration = (fr_calibration){0};
    for (size_t i = 0; i < 2 * FR_MANNERS; i++) {
        fr_logistic_model *r = &calibration->of[i / 2][i % 2];
        memcpy(r->weights, weights[i % 2], sizeof r->weights);
        for (size_t f = 0; f < FR_EVIDENCE_TERMS; f++) r->covariance[f][f] = FIRST_VARIANCES[f];
    }
}

static int8_t log_odds(float probability)
{
    const float p = fminf(fmaxf(probability, 1 - SUREST), SUREST);
    return (int8_t)lrintf(STEPS * logf(p / (1 - p)));
}

static float predict(const fr_logistic_model *r, noted e, float x[FR_EVIDENCE_TERMS])
{
    const float features[FR_EVIDENCE_TERMS] = {1, (float)e.share / STEPS, (float)e.support / STEPS,
                                               (float)e.rivals / STEPS, e.deep};
    float sum = 0;
    for (size_t f = 0; f < FR_EVIDENCE_TERMS; f++) sum += r->weights[f] * (x[f] = features[f]);
    return fminf(fmaxf(1 / (1 + expf(-sum)), 1e-6F), SUREST);
}

/* `note` receives what learning needs. */
static float calibrate(const fr_calibration *calibration, observation evidence, uint32_t *note)
{
    packed p = {0};
    p.evidence.manner = evidence.manner;
    p.evidence.supported = evidence.support > 0;
    p.evidence.deep = evidence.deep;
    p.evidence.share = log_odds(evidence.share);
    if (p.evidence.supported) p.evidence.support = log_odds(evidence.support);
    p.evidence.rivals = (int8_t)lrintf(STEPS * logf(fmaxf(1 - evidence.rivals, 0.01F)));
    *note = p.note;
    float x[FR_EVIDENCE_TERMS];
    return predict(&calibration->of[evidence.manner][p.evidence.supported], p.evidence, x);
}

void fr_calibration_learn(fr_calibration *calibration, uint32_t note, bool right)
{
    const noted e = (packed){note}.evidence;
    fr_logistic_model *r = &calibration->of[e.manner][e.supported];
    float x[FR_EVIDENCE_TERMS];
    const float p = predict(r, e, x);
    float gain[FR_EVIDENCE_TERMS] = {0};
    float spread = 0;
    for (size_t i = 0; i < FR_EVIDENCE_TERMS; i++) {
        for (size_t j = 0; j < FR_EVIDENCE_TERMS; j++) gain[i] += r->covariance[i][j] * x[j];
        spread += gain[i] * x[i];
    }
    const float slope = p * (1 - p);
    const float damping = 1 / (1 + slope * spread);
    for (size_t i = 0; i < FR_EVIDENCE_TERMS; i++) {
        r->weights[i] += gain[i] * damping * ((right ? 1.0F : 0) - p);
        for (size_t j = 0; j < FR_EVIDENCE_TERMS; j++)
            r->covariance[i][j] -= gain[i] * gain[j] * slope * damping;
        if (r->covariance[i][i] < FIRST_VARIANCES[i])
            r->covariance[i][i] += DRIFT * FIRST_VARIANCES[i];
    }
}

/* ---- Children ---- */

enum { GREEDY_CANDIDATES = 12, SAMPLED_CANDIDATES = 40, DRAWN_CHILDREN = 4 };
_Static_assert((int)SAMPLED_CANDIDATES <= (int)FR_MAX_PROPOSED, "a proposal holds them all");

/* The target's filters cut at its own logits, not ours, so we cut this much lower. */
static const float FILTER_MARGIN = 0.5F;

static float logit_of(const fr_child_picker *p, fr_logits *logits, fr_token token)
{
    const int32_t column = fr_draft_column(p->vocabulary, token);
    return column < 0 ? NAN : logits->values[column];
}

/* Turns the first `found` of the list from columns into tokens, and keeps those that may come.
 * A damaged head may give a token several columns, and a fair draw needs it to have one. */
static size_t keep_allowed(fr_child_picker *p, fr_tree *tree, size_t node, size_t found)
{
    fr_candidate *list = p->candidates.list;
    size_t kept = 0;
    for (size_t i = 0; i < found; i++) {
        const fr_token token = fr_draft_token(p->vocabulary, (size_t)list[i].token);
        if (fr_draft_column(p->vocabulary, token) != list[i].token) continue;
        if ((size_t)token < p->target->shape.vocabulary && fr_tree_allows(tree, node, token))
            list[kept++] = (fr_candidate){token, list[i].logit};
    }
    return kept;
}

/* Drops the columns that the grammar forbids. False if it has failed. */
static bool mask_columns(fr_child_picker *p, const fr_draft_job *job, size_t node)
{
    const uint64_t *mask = NULL;
    fr_matcher *matcher = fr_tree_matcher_at(job->tree, node);
    if (!matcher || !fr_tree_note(job->tree, fr_matcher_mask(matcher, &mask, NULL))) return false;
    fr_candidates *c = &p->candidates;
    const size_t known = fr_tokenizer_size(p->target->tokenizer);
    fr_candidates_list(c);
    size_t kept = 0;
    for (size_t i = 0; i < c->count; i++) {
        const fr_token token = fr_draft_token(p->vocabulary, (size_t)c->list[i].token);
        if ((size_t)token < known && fr_mask_has(mask, token)) c->list[kept++] = c->list[i];
    }
    fr_candidates_keep(c, kept);
    return kept > 0;
}

/* The best tokens that the target could draw, best first, in the candidates' list. */
static size_t find_candidates(fr_child_picker *p, const fr_draft_job *job, size_t node,
                              fr_logits *logits, fr_draw_manner how)
{
    fr_candidates *c = &p->candidates;
    const fr_draft_request *request = job->request;
    fr_candidates_start(c, logits);
    size_t wanted = how == FR_GREEDY ? GREEDY_CANDIDATES : SAMPLED_CANDIDATES;
    if (how != FR_GREEDY && request->top_k) wanted = FR_MIN(wanted, request->top_k + 1);
    size_t count = keep_allowed(p, job->tree, node, fr_candidates_find_best(c, wanted));
    if (count < FR_MIN(wanted, p->trust->children) && job->tree->matcher) {
        if (!mask_columns(p, job, node)) return 0;
        count = keep_allowed(p, job->tree, node, fr_candidates_find_best(c, wanted));
    }
    if (count == 0 || !isfinite(c->list->logit)) return 0;
    const float reach = how == FR_GREEDY ? -INFINITY : logf(request->min_p) - FILTER_MARGIN;
    while (count > 1 && c->list[count - 1].logit < c->list[0].logit + reach) count--;
    return count;
}

/* The tokens to consider, and the drafter's belief that each comes next. The first `offered`
 * are worth adding. */
typedef struct beliefs {
    size_t count;
    size_t offered;
    fr_token tokens[SAMPLED_CANDIDATES];
    float shares[SAMPLED_CANDIDATES];
} beliefs;

/* Of the whole softmax. */
static float listed_share(const fr_child_picker *p, fr_logits *logits, size_t count)
{
    const fr_candidates *c = &p->candidates;
    float listed = 0;
    for (size_t i = 0; i < count; i++) listed += expf(c->list[i].logit - c->list->logit);
    const float share =
        listed / (float)c->kernels->sum_exp(logits->values, c->vocabulary, c->list->logit);
    return fminf(share, 1);
}

/* The target will take the largest logit plus noise, and so do we. */
static beliefs rank(const fr_child_picker *p, const fr_draft_job *job, size_t node,
                    fr_logits *logits, size_t count)
{
    const bool whole = p->trust->counts_tail && count > 0 && !job->tree->matcher;
    const float listed = whole ? listed_share(p, logits, count) : 1;
    fr_candidate *list = p->candidates.list;
    for (size_t i = 0; i < count; i++) list[i].logit += fr_mirror_noise(job, node, list[i].token);
    fr_sort_best_first(list, count);
    beliefs b = {.count = count, .offered = FR_MIN(count, p->trust->children)};
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        b.tokens[i] = list[i].token;
        total += b.shares[i] = expf((list[i].logit - list[0].logit) * p->trust->sharpness);
    }
    for (size_t i = 0; i < count; i++) b.shares[i] *= listed / total;
    return b;
}

static beliefs draw(const fr_draft_job *job, size_t node, const fr_candidate *list, size_t count,
                    fr_proposal *proposal)
{
    const fr_draft_request *request = job->request;
    float total = 0;
    for (proposal->count = 0; proposal->count < count; proposal->count++) {
        const fr_candidate *item = &list[proposal->count];
        const float weight = expf((item->logit - list->logit) / request->residual_temperature);
        if (!(weight > 1e-9F)) break;
        proposal->tokens[proposal->count] = item->token;
        total += proposal->weights[proposal->count] = weight;
    }
    /* No other node, in this pass or another, has the same noise. */
    const uint64_t pass =
        fr_noise_stream(request->seed, job->text.count - request->prompt_count, FR_PURPOSE_PROPOSE);
    fr_proposal_draw(proposal, DRAWN_CHILDREN, fr_noise_mix(pass, node));

    beliefs b = {.count = proposal->count, .offered = proposal->drawn};
    float left = 1;
    for (size_t i = 0; i < b.count; i++) {
        const float share = proposal->weights[i] / total;
        b.tokens[i] = proposal->tokens[i];
        /* An unlikely token is drawn rarely, but when it is, it is often accepted. */
        b.shares[i] = left * (i < b.offered ? 0.45F + 0.5F * share : share);
        left -= b.shares[i];
    }
    return b;
}

static float share_of(const beliefs *b, fr_token token)
{
    for (size_t i = 0; i < b->count; i++) {
        if (b->tokens[i] == token) return b->shares[i];
    }
    return 0;
}

typedef struct verdict {
    fr_token token;
    float probability;
    uint32_t note;
} verdict;

/* On the node's children that it has logits for, and on the tokens that it offers. */
static size_t judge(const fr_child_picker *p, const fr_expansion *e, const beliefs *b,
                    fr_draw_manner how, verdict *verdicts)
{
    const fr_tree *tree = e->job->tree;
    const size_t node = e->node;
    size_t count = 0;
    float supported = 0;
    for (const fr_node *child = tree->nodes + node + 1; child < tree->nodes + tree->count;
         child++) {
        if (child->parent != node) continue;
        const float support = fr_tree_probability(tree, child);
        supported += support;
        if (!isnan(logit_of(p, e->logits, child->token)))
            verdicts[count++] = (verdict){child->token, .probability = support};
    }
    for (size_t i = 0; i < b->offered; i++) {
        if (!fr_tree_child(tree, node, b->tokens[i]))
            verdicts[count++] = (verdict){.token = b->tokens[i]};
    }
    for (verdict *v = verdicts; v < verdicts + count; v++) {
        const observation evidence = {how, share_of(b, v->token), v->probability,
                                      supported - v->probability, node > 0};
        v->probability = calibrate(e->calibration, evidence, &v->note);
    }
    return count;
}

void fr_pick_children(fr_child_picker *p, const fr_expansion *e)
{
    const fr_draft_job *job = e->job;
    const fr_draft_terms *terms = job->terms;
    fr_tree *tree = job->tree;
    const fr_node *parent = &tree->nodes[e->node];
    const fr_draw_manner how = e->proposal                     ? FR_DRAWN
                               : job->request->temperature > 0 ? FR_SHARED_NOISE
                                                               : FR_GREEDY;
    const size_t found = find_candidates(p, job, e->node, e->logits, how);
    const beliefs b = e->proposal ? draw(job, e->node, p->candidates.list, found, e->proposal)
                                  : rank(p, job, e->node, e->logits, found);
    if (b.count == 0) return;

    verdict verdicts[FR_MAX_GUESSES + FR_MAX_CHILDREN];
    const size_t count = judge(p, e, &b, how, verdicts);
    float total = 0;
    for (size_t i = 0; i < count; i++) total += verdicts[i].probability;
    /* A guess far behind those that could run would only take up the tree's room. */
    const float floor = FR_MAX(terms->least_chance, fr_tree_nth_chance(tree, terms->most) / 2);
    for (const verdict *v = verdicts; v < verdicts + count; v++) {
        const float probability = v->probability / FR_MAX(total, 1);
        const size_t child = fr_tree_child(tree, e->node, v->token);
        if (child)
            fr_tree_revise(tree, child, probability, (fr_estimator){v->note, job->id});
        else if (parent->chance * probability >= floor)
            fr_draft_add(job, e->node, v->token, probability, v->note);
    }
}
