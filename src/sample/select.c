#include "sample/select.h"

#include "sample/noise.h"

static void swap(fr_candidate *a, fr_candidate *b)
{
    const fr_candidate held = *a;
    *a = *b;
    *b = held;
}

/* Returns where a pivot ends up, with all that is better before it. The pivot is scattered, since
 * rows are often nearly sorted, and the loop has no branch to mispredict. */
static size_t partition(fr_candidate *list, size_t count)
{
    fr_candidate *last = &list[count - 1];
    swap(&list[(fr_noise_mix((uint64_t)last->token, count) >> 32) * count >> 32], last);
    const fr_candidate pivot = *last;
    size_t better = 0;
    for (fr_candidate *item = list; item < last; item++) {
        const bool wins = (item->logit > pivot.logit) |
                          ((item->logit == pivot.logit) & (item->token < pivot.token));
        swap(item, &list[better]);
        better += wins;
    }
    swap(last, &list[better]);
    return better;
}

void fr_select_best(fr_candidate *list, size_t count, size_t best)
{
    while (best > 0 && count > 1) {
        const size_t pivot = partition(list, count);
        if (pivot >= best) {
            count = pivot;
        } else {
            list += pivot + 1;
            count -= pivot + 1;
            best -= pivot + 1;
        }
    }
}

void fr_sort_best_first(fr_candidate *list, size_t count)
{
    while (count > 1) {
        const size_t pivot = partition(list, count);
        fr_sort_best_first(list + pivot + 1, count - pivot - 1);
        count = pivot;
    }
}

size_t fr_select_mass(fr_candidate *list, size_t count, const float *weights, double mass)
{
    size_t kept = 0; /* these fall short of the mass, and the first `count` do not */
    double kept_mass = 0;
    while (kept < count) {
        const size_t pivot = kept + partition(list + kept, count - kept);
        double reached = kept_mass;
        for (size_t i = kept; i < pivot; i++) reached += weights[list[i].token];
        if (pivot > kept && reached >= mass) {
            count = pivot;
            continue;
        }
        kept = pivot + 1;
        kept_mass = reached + weights[list[pivot].token];
        if (kept_mass >= mass) break;
    }
    return kept;
}
