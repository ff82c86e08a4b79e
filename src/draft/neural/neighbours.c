#include "draft/neural/neighbours.h"

#include <math.h>

#include "base/alloc.h"

/* One less the cosine. As half a squared distance, it keeps covariances positive definite whatever
 * a file holds. */
static float distance(const fr_signature *a, const fr_signature *b)
{
    int32_t squares = 0;
    for (size_t i = 0; i < FR_SIGNATURE_SIZE; i++) {
        const int16_t difference = (int16_t)(a->values[i] - b->values[i]);
        squares += difference * difference;
    }
    return (float)squares * (0.5F / (FR_SIGNATURE_LENGTH * FR_SIGNATURE_LENGTH));
}

/* A habit lasts, and shows only at very similar rows. A mood shows at most rows, but passes. These
 * were fitted to SmolLM3-3B's answers. */
static const float HABIT_FALL = 7;     /* with distance */
static const float MOOD_FALL = 1.1F;   /* the same */
static const float MOOD_DECAY = 0.14F; /* with each token */
static const float NOISE = 0.05F;      /* a lesson's own variance, where each of those has 1 */

typedef struct point {
    const fr_signature *signature;
    const fr_lesson *lesson;
    const size_t *position; /* NULL unless it is a recent row of this answer */
} point;

static float covariance(const point *a, const point *b)
{
    const float apart = distance(a->signature, b->signature);
    const float habit = expf(-HABIT_FALL * apart);
    if (!a->position || !b->position) return habit;
    const size_t tokens = FR_MAX(*a->position, *b->position) - FR_MIN(*a->position, *b->position);
    return habit + expf(-MOOD_FALL * apart - MOOD_DECAY * (float)tokens);
}

typedef struct neighbours {
    size_t count;
    point points[FR_NEIGHBOURS];
    float weights[FR_NEIGHBOURS]; /* their covariances with the new row, largest first, until solved
                                   */
} neighbours;

static float least_wanted(const neighbours *n)
{
    return n->count == FR_NEIGHBOURS ? n->weights[FR_NEIGHBOURS - 1] : 1e-4F;
}

static void consider(neighbours *n, const point *row, point known)
{
    const float shared = covariance(row, &known);
    if (shared <= least_wanted(n)) return;
    size_t i = n->count < FR_NEIGHBOURS ? n->count++ : FR_NEIGHBOURS - 1;
    for (; i > 0 && n->weights[i - 1] < shared; i--) {
        n->weights[i] = n->weights[i - 1];
        n->points[i] = n->points[i - 1];
    }
    n->weights[i] = shared;
    n->points[i] = known;
}

static void search_past(neighbours *n, const point *row, const fr_lessons *ring)
{
    float reach = -logf(least_wanted(n)) / HABIT_FALL;
    for (size_t i = 0; i < ring->count; i++) {
        if (distance(row->signature, &ring->signatures[i]) >= reach) continue;
        consider(n, row, (point){&ring->signatures[i], &ring->lessons[i], NULL});
        reach = -logf(least_wanted(n)) / HABIT_FALL;
    }
}

/* Multiplies the weights by the inverse of the neighbours' covariance, through its Cholesky factor,
 * so that lessons which say the same count once. No pivot is below the noise. */
static void solve(neighbours *n)
{
    float lower[FR_NEIGHBOURS][FR_NEIGHBOURS];
    float *w = n->weights;
    for (size_t i = 0; i < n->count; i++) {
        for (size_t j = 0; j <= i; j++) {
            float rest = covariance(&n->points[i], &n->points[j]);
            for (size_t k = 0; k < j; k++) rest -= lower[i][k] * lower[j][k];
            lower[i][j] = j < i ? rest / lower[j][j] : sqrtf(rest + NOISE);
        }
        for (size_t k = 0; k < i; k++) w[i] -= lower[i][k] * w[k];
        w[i] /= lower[i][i];
    }
    for (size_t i = n->count; i-- > 0;) {
        for (size_t k = i + 1; k < n->count; k++) w[i] -= lower[k][i] * w[k];
        w[i] /= lower[i][i];
    }
}

fr_neighbours fr_neighbours_of(const fr_signature *signature, size_t position,
                               const fr_lessons *recent, const size_t *positions,
                               const fr_lessons *past)
{
    const point row = {signature, .position = &position};
    neighbours n = {0};
    for (size_t i = 0; i < recent->count; i++)
        consider(&n, &row, (point){&recent->signatures[i], &recent->lessons[i], &positions[i]});
    search_past(&n, &row, past);
    solve(&n);
    fr_neighbours found = {.count = n.count};
    for (size_t i = 0; i < n.count; i++) {
        found.lessons[i] = n.points[i].lesson;
        found.weights[i] = n.weights[i];
    }
    return found;
}
