#include "draft/planner.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"
#include "model/model.h"
#include "sample/select.h"

/* ---- The cost of experts ---- */

static const double RECENT = 0.1;
static const double READING_SHARE = 0.8; /* of the experts' time in a pass of few rows */

static double share_unused(const fr_expert_cost *cost)
{
    return 1 - (double)cost->chosen / (double)cost->experts;
}

static double distinct_in_a_layer(const fr_expert_cost *cost, size_t rows)
{
    const double strangers = pow((double)rows, 1 - cost->overlap);
    return (double)cost->experts * (1 - pow(share_unused(cost), strangers));
}

/* An expert that misses the cache is one that recent rows did not share, so misses follow rows. */
static double expert_ms(const fr_expert_cost *cost, size_t rows)
{
    if (cost->experts == 0) return 0;
    return (double)cost->layers * distinct_in_a_layer(cost, rows) * cost->expert_ms +
           (double)rows * cost->stall_ms;
}

/* Returns how much of the pass's time they account for. */
static double observe_experts(fr_expert_cost *cost, size_t rows, const fr_expert_work *work)
{
    if (work->run == 0 || cost->experts == 0) return 0;
    const double run = (double)work->run;
    const double each_ms = READING_SHARE * (work->ms - work->stalled_ms) / run;
    const double weight = cost->expert_ms > 0 ? RECENT : 1;
    cost->stall_ms += (work->stalled_ms / (double)rows - cost->stall_ms) * weight;
    /* More rows add arithmetic, which is not ours to count, so the lower times are the truer. */
    const bool slower = weight < 1 && each_ms > cost->expert_ms;
    cost->expert_ms += (each_ms - cost->expert_ms) * (slower ? weight / (double)rows : weight);

    const double unused = 1 - run / (double)(cost->layers * cost->experts);
    if (rows > 1 && unused > 0.02 && share_unused(cost) > 0) {
        const double strangers = FR_MAX(1, log(unused) / log(share_unused(cost)));
        const double overlap = FR_MAX(0, 1 - log(strangers) / log((double)rows));
        cost->overlap += (overlap - cost->overlap) * FR_MAX(weight, 2 * RECENT);
    }
    return work->stalled_ms + run * FR_MIN(each_ms, cost->expert_ms);
}

/* ---- The cost of rows ---- */

enum { LEVEL = FR_COST_SLOPES };

/* The logarithms of 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48 and 64 rows. */
static const double KNOTS[FR_COST_SLOPES + 1] = {0,      0.6931, 1.0986, 1.3863, 1.7918, 2.0794,
                                                 2.4849, 2.7726, 3.1781, 3.4657, 3.8712, 4.1589};

/* At first we expect arithmetic to take as long as reading at about six rows. */
static const double FIRST_SLOPES[FR_COST_SLOPES] = {0.06, 0.15, 0.25, 0.4,  0.57, 0.72,
                                                    0.84, 0.91, 0.95, 0.98, 0.99};

static const double SLOPE_VARIANCE = 0.35 * 0.35;
static const double NEIGHBOURS_AGREE = 0.7; /* the correlation of adjacent slopes */
static const double SLOPES_PERSIST = 0.9995;
static const double LEVEL_DRIFT = 0.03 * 0.03;
static const double TIMING_VARIANCE = 0.08 * 0.08;
static const double OUTLIER = 2.5; /* standard deviations */

/* How much of slope `i` lies below this size. The last goes on for ever. */
static double span(size_t i, double log_rows)
{
    const double top = i + 1 == FR_COST_SLOPES ? log_rows : FR_MIN(log_rows, KNOTS[i + 1]);
    return FR_MAX(0, top - KNOTS[i]);
}

/* Against a pass of one row, without its experts. The curve is tilted a little, differently for
 * each pass, so that a planner also tries the sizes next to its favourite. */
static double cost_of(const fr_cost_model *model, size_t rows)
{
    static const double TILTS[] = {0, 1, 0, -1};
    const double tilt = TILTS[model->passes % 4] * (0.04 + 4 / (16 + (double)model->passes));
    const double log_rows = log((double)rows);
    double log_cost = 0;
    for (size_t i = 0; i < FR_COST_SLOPES; i++) {
        log_cost += FR_MAX(0.03, FIRST_SLOPES[i] + model->estimate[i] + tilt) * span(i, log_rows);
    }
    return exp(log_cost) + expert_ms(&model->experts, rows) / exp(model->estimate[LEVEL]);
}

/* What was learned fades into what we expected at first, and its uncertainty returns. */
static void let_time_pass(fr_cost_model *model)
{
    const double kept = model->passes ? SLOPES_PERSIST : 0;
    for (size_t i = 0; i < FR_COST_SLOPES; i++) {
        double first = SLOPE_VARIANCE;
        for (size_t j = i; j < FR_COST_SLOPES; j++) {
            model->covariance[i][j] = first + kept * kept * (model->covariance[i][j] - first);
            model->covariance[j][i] = model->covariance[i][j];
            first *= NEIGHBOURS_AGREE;
        }
        model->covariance[LEVEL][i] = model->covariance[i][LEVEL] *= kept;
        model->estimate[i] *= kept;
    }
    /* The first passes touch fresh memory, so they say little about the level. */
    model->covariance[LEVEL][LEVEL] += model->passes < 2 ? 100 : LEVEL_DRIFT;
}

void fr_cost_observe(fr_cost_model *model, size_t rows, double ms, const fr_expert_work *work)
{
    if (work) ms -= observe_experts(&model->experts, rows, work);
    if (ms <= 0) return;
    let_time_pass(model);
    model->passes++;

    double weights[FR_COST_UNKNOWNS] = {[LEVEL] = 1};
    double surprise = log(ms) - model->estimate[LEVEL];
    for (size_t i = 0; i < FR_COST_SLOPES; i++) {
        weights[i] = span(i, log((double)rows));
        surprise -= weights[i] * (FIRST_SLOPES[i] + model->estimate[i]);
    }
    double blame[FR_COST_UNKNOWNS] = {0};
    double variance = TIMING_VARIANCE;
    for (size_t i = 0; i < FR_COST_UNKNOWNS; i++) {
        for (size_t j = 0; j < FR_COST_UNKNOWNS; j++)
            blame[i] += model->covariance[i][j] * weights[j];
        variance += weights[i] * blame[i];
    }
    /* A pass that the system interrupted counts as a noisier measurement. */
    variance = FR_MAX(variance, surprise * surprise / (OUTLIER * OUTLIER));
    for (size_t i = 0; i < FR_COST_UNKNOWNS; i++) {
        model->estimate[i] += blame[i] / variance * surprise;
        for (size_t j = 0; j < FR_COST_UNKNOWNS; j++)
            model->covariance[i][j] -= blame[i] * blame[j] / variance;
    }
}

/* ---- Planning ---- */

/* No row is cheap enough for a guess less likely than this. */
static const float LEAST_CHANCE = 0.01F;
static const double PAST_KEPT = 1 - 1.0 / 16;

fr_planner fr_planner_start(const fr_model *model, const fr_engine_options *o)
{
    fr_planner planner = {.most = FR_MAX_TREE - 1};
    if (o->draft_max >= 0) planner.most = FR_MIN((size_t)o->draft_max, planner.most);
    planner.least = FR_MIN((size_t)o->draft_min, planner.most);
    planner.budget = FR_MAX(FR_MAX_TREE - 1, (size_t)o->sequences * planner.least);
    fr_expert_cost *experts = &planner.cost.experts;
    experts->chosen = (size_t)model->info.experts_chosen;
    experts->experts = (size_t)model->info.experts;
    for (const fr_mixture *m = fr_weights_mixtures(model->weights); m; m = m->next)
        experts->layers++;
    return planner;
}

/* What a token takes in the long run, in the cost model's unit. Guesses that have done worse than
 * none do not raise it. */
static double token_cost(const fr_planner *p, size_t trees)
{
    const double plain = cost_of(&p->cost, trees) / (double)trees;
    return p->past_time < p->past_tokens ? plain * p->past_time / p->past_tokens : plain;
}

/* Cost rises in steps, and the row that climbs one may make the next ones cheap. So rows are priced
 * along the convex hull of the curve, as if all trees grew alike. */
static void price_rows(const fr_planner *p, size_t trees, float prices[FR_MAX_TREE])
{
    const size_t most = FR_MIN(p->most, FR_DIV_UP(p->budget, trees));
    const double unit = token_cost(p, trees) * (double)trees;
    double costs[FR_MAX_TREE]; /* by guesses in each tree */
    for (size_t i = 0; i <= most; i++) costs[i] = cost_of(&p->cost, trees * (1 + i)) / unit;
    for (size_t from = 0; from < most;) {
        size_t to = from;
        double least = INFINITY;
        for (size_t end = from + 1; end <= most; end++) {
            const double slope = (costs[end] - costs[from]) / (double)(end - from);
            if (slope >= least) continue;
            least = slope;
            to = end;
        }
        do prices[from++] = (float)least;
        while (from < to);
    }
    for (size_t i = most; i < FR_MAX_TREE; i++) prices[i] = 1;
}

fr_draft_terms fr_planner_terms(const fr_planner *p, size_t trees)
{
    trees = FR_MAX(trees, 1);
    fr_draft_terms terms = {
        .least = p->least,
        .most = p->most,
        .usual = 4 + (size_t)(1.5 * FR_MAX(p->usual_guesses, (double)p->least)),
        .most_pinned = FR_MIN(p->most, p->budget / trees),
        .least_chance = p->least ? 0 : LEAST_CHANCE,
        .token_ms = p->pass_ms * token_cost(p, trees),
    };
    price_rows(p, trees, terms.prices);
    return terms;
}

float fr_tree_bar(const fr_tree *tree, size_t known, const fr_draft_terms *terms)
{
    fr_candidate guesses[FR_MAX_GUESSES];
    size_t count = 0;
    for (size_t i = 1 + known; i < tree->count; i++)
        guesses[count++] = (fr_candidate){(fr_token)i, tree->nodes[i].chance};
    fr_sort_best_first(guesses, count);
    float weakest = 1;
    for (size_t i = 0; i < FR_MIN(terms->most, FR_MAX_TREE); i++) {
        if (i == count || guesses[i].logit <= terms->prices[i])
            return FR_MIN(weakest, terms->prices[i]);
        weakest = guesses[i].logit;
    }
    return weakest;
}

float fr_price_of(const fr_draft_terms *terms, size_t guesses)
{
    float price = 0;
    for (size_t i = 0; i < guesses; i++) price += terms->prices[i];
    return price;
}

/* Moves an average over recent passes towards the last one's value. */
static void average(double *mean, double last)
{
    *mean += (last - *mean) / 8;
}

/* The same for a time that is 0 until it has been measured. */
static void average_time(double *mean, double last)
{
    if (*mean == 0) *mean = last;
    average(mean, last);
}

/* The likeliest node that could be chosen next, or NULL. */
static fr_node *next_in(fr_tree *tree, size_t most)
{
    fr_node *best = NULL;
    size_t chosen = 0;
    for (fr_node *node = tree->nodes + 1; node < tree->nodes + tree->count; node++) {
        chosen += node->chosen;
        if (node->chosen || !tree->nodes[node->parent].chosen) continue;
        if (!best || node->chance > best->chance) best = node;
    }
    return chosen < most ? best : NULL;
}

static fr_node *next_of_all(fr_tree *const *trees, size_t count, size_t most)
{
    fr_node *best = NULL;
    for (size_t i = 0; i < count; i++) {
        fr_node *node = next_in(trees[i], most);
        if (node && (!best || node->chance > best->chance)) best = node;
    }
    return best;
}

/* With its drafting, in the cost model's unit. */
static double step_cost(const fr_planner *p, size_t rows)
{
    return cost_of(&p->cost, rows) + (p->pass_ms > 0 ? p->drafting_ms / p->pass_ms : 0);
}

void fr_planner_choose(fr_planner *planner, fr_tree *const *trees, size_t count, size_t prompt_rows,
                       double drafting_ms)
{
    /* These run in any case: those that a drafter has pinned, and the least that is wanted. */
    size_t guesses = 0;
    double tokens = (double)count;
    for (size_t i = 0; i < count; i++) {
        for (fr_node *node; (node = next_in(trees[i], planner->least)) != NULL;)
            node->chosen = true;
        for (const fr_node *n = trees[i]->nodes + 1; n < trees[i]->nodes + trees[i]->count; n++) {
            guesses += n->chosen;
            tokens += n->chosen ? n->chance : 0;
        }
    }
    planner->trees = count;
    planner->planned_tokens = tokens;
    planner->drafting_ms = drafting_ms;
    if (count == 0) return;

    /* Cost rises in steps, so every size is tried, and the choices past the best are undone. */
    const size_t rows = count + prompt_rows + guesses;
    double best_rate = ((double)prompt_rows + tokens) / step_cost(planner, rows);
    fr_node *optional[FR_MAX_TREE];
    size_t tried = 0;
    size_t kept = 0;
    while (tried < FR_MAX_TREE && guesses + tried < planner->budget) {
        fr_node *node = next_of_all(trees, count, planner->most);
        if (!node) break;
        node->chosen = true;
        optional[tried++] = node;
        tokens += node->chance;
        const double rate = ((double)prompt_rows + tokens) / step_cost(planner, rows + tried);
        if (rate > best_rate) {
            best_rate = rate;
            kept = tried;
            planner->planned_tokens = tokens;
        }
    }
    while (tried > kept) optional[--tried]->chosen = false;
    assert(guesses + kept <= planner->budget);
    average(&planner->usual_guesses, (double)(guesses + kept) / (double)count);
}

void fr_planner_observe(fr_planner *p, size_t rows, double ms, const fr_expert_work *work)
{
    average_time(&p->pass_ms, ms / cost_of(&p->cost, rows));
    if (p->trees > 0) {
        p->past_time = p->past_time * PAST_KEPT + step_cost(p, rows) / cost_of(&p->cost, p->trees);
        p->past_tokens = p->past_tokens * PAST_KEPT + p->planned_tokens / (double)p->trees;
    }
    fr_cost_observe(&p->cost, rows, ms, work);
}
