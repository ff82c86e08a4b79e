#include "draft/cost.h"

#include <math.h>

#include "base/alloc.h"

static const double KNOTS[FR_COST_KNOTS] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64};

static const double FREE_ROWS = 6; /* at first, where arithmetic takes as long as reading */
static const double LEVEL_RATE = 0.15;
static const double CURVE_RATE = 0.1;
static const double EARLY_PASSES = 8;   /* these move the curve faster */
static const double FORGETTING = 0.002; /* so that a size that once looked slow is tried again */
static const double OUTLIER = 0.4;

static double at_knot(const fr_cost_model *model, size_t knot)
{
    const double arithmetic = KNOTS[knot] / FREE_ROWS;
    return sqrt(1 + arithmetic * arithmetic) * exp(model->bend[knot]);
}

double fr_cost_of(const fr_cost_model *model, size_t rows)
{
    const double n = (double)rows;
    double below = at_knot(model, 0);
    for (size_t knot = 1; knot < FR_COST_KNOTS; knot++) {
        const double learned = at_knot(model, knot);
        const double above = FR_MAX(below * 1.01, learned);
        if (n <= KNOTS[knot])
            return above - (above - below) * (KNOTS[knot] - n) / (KNOTS[knot] - KNOTS[knot - 1]);
        below = above;
    }
    return below * n / KNOTS[FR_COST_KNOTS - 1];
}

void fr_cost_observe(fr_cost_model *model, size_t rows, double ms)
{
    if (ms <= 0 || (double)rows > KNOTS[FR_COST_KNOTS - 1]) return;
    const double level = log(ms / fr_cost_of(model, rows));
    if (model->passes++ == 0) model->level = level;
    const double surprise = FR_MAX(-OUTLIER, FR_MIN(OUTLIER, level - model->level));
    const double early = EARLY_PASSES / (EARLY_PASSES + (double)model->passes);
    model->level += (LEVEL_RATE + 0.3 * early) * surprise;

    /* What one size shows also holds, less and less, for its neighbours. */
    for (size_t knot = 0; knot < FR_COST_KNOTS; knot++) {
        const double nearness = FR_MIN(KNOTS[knot] / (double)rows, (double)rows / KNOTS[knot]);
        model->bend[knot] *= 1 - FORGETTING;
        model->bend[knot] += (CURVE_RATE + 0.3 * early) * nearness * nearness * surprise;
    }
}
