/* Chooses each row's experts as cpu/routing.c does, groups the rows, and sums the results. */
#include "backend/cuda/kernels/rowwise.cuh"

/* Every lane adds them all, because the CPU adds them one by one. */
FR_DEVICE float sum_in_order(const float *values, uint32_t count)
{
    __syncwarp();
    float sum = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < count; i++) sum += values[i];
    __syncwarp();
    return sum;
}

/* Lane l has written the scores at l, l + 32 and so on. */
FR_DEVICE void softmax(float *scores, uint32_t count)
{
    float max = -INFINITY;
    for (uint32_t i = fr_lane(); i < count; i += FR_WARP) max = fr_most(max, scores[i]);
#pragma unroll
    for (int mask = FR_WARP / 2; mask > 0; mask /= 2) max = fr_most(max, fr_shuffle_xor(max, mask));
    for (uint32_t i = fr_lane(); i < count; i += FR_WARP) scores[i] = fr_expf(scores[i] - max);
    const float sum = sum_in_order(scores, count);
    for (uint32_t i = fr_lane(); i < count; i += FR_WARP) scores[i] /= sum;
}

/* Ranks are distinct, above 0 and below UINT64_MAX. The greater has the greater score, or else the
 * lower index. Even NaNs get ranks, so a row always has its full count of distinct experts. */
FR_DEVICE uint64_t rank_of(float score, uint32_t index)
{
    const uint32_t bits = fr_float_bits(score + 0.0F); /* the zeros are equal */
    return uint64_t(bits >> 31 ? ~bits : bits | 1U << 31) << 32 | (INT32_MAX - index);
}

FR_DEVICE uint32_t index_of(uint64_t rank)
{
    return INT32_MAX - uint32_t(rank);
}

/* The greatest rank below `limit`, of those from `first` up to `end`. */
template <class RankAt>
FR_DEVICE uint64_t next_best(uint64_t limit, uint32_t first, uint32_t end, RankAt rank_at)
{
    uint64_t best = 0;
    for (uint32_t i = first + fr_lane(); i < end; i += FR_WARP) {
        const uint64_t rank = rank_at(i);
        if (rank < limit) best = fr_most(best, rank);
    }
#pragma unroll
    for (int mask = FR_WARP / 2; mask > 0; mask /= 2)
        best = fr_most(best, fr_shuffle_xor(best, mask));
    return best;
}

FR_DEVICE float biased(const fr_choose_args &a, const float *scores, uint32_t expert)
{
    return a.choice_bias ? scores[expert] + a.choice_bias[expert] : scores[expert];
}

/* A bit for each. */
FR_DEVICE uint64_t kept_groups(const fr_choose_args &a, const float *scores)
{
    __shared__ float group_scores[FR_MAX_EXPERT_GROUPS];
    if (a.kept_groups == a.groups) return UINT64_MAX;
    const uint32_t size = a.count / a.groups;
    for (uint32_t group = 0; group < a.groups; group++) {
        uint64_t rank = UINT64_MAX;
        float score = 0;
        for (uint32_t i = 0; i < fr_least(a.sigmoid ? 2U : 1U, size); i++) {
            rank = next_best(rank, group * size, (group + 1) * size,
                             [&](uint32_t e) { return rank_of(biased(a, scores, e), e); });
            score += biased(a, scores, index_of(rank));
        }
        if (fr_lane() == 0) group_scores[group] = score;
    }
    __syncwarp();
    uint64_t kept = 0, rank = UINT64_MAX;
    for (uint32_t i = 0; i < a.kept_groups; i++) {
        rank =
            next_best(rank, 0, a.groups, [&](uint32_t g) { return rank_of(group_scores[g], g); });
        kept |= uint64_t(1) << index_of(rank);
    }
    return kept;
}

FR_KERNEL(choose_experts, FR_WARP)
{
    __shared__ float scores[FR_MAX_EXPERTS];
    __shared__ float weights[FR_MAX_CHOSEN];
    __shared__ uint32_t experts[FR_MAX_CHOSEN];
    const float *logits = a.logits + size_t(blockIdx.x) * a.count;
    const bool softmax_later = !a.sigmoid && a.renormalise && !a.choice_bias;
    for (uint32_t e = fr_lane(); e < a.count; e += FR_WARP)
        scores[e] = a.sigmoid ? fr_sigmoid(logits[e]) : logits[e];
    if (!a.sigmoid && !softmax_later) softmax(scores, a.count);
    __syncwarp();

    const uint64_t kept = kept_groups(a, scores);
    const uint32_t size = a.count / a.groups;
    uint64_t rank = UINT64_MAX;
    for (uint32_t i = 0; i < a.chosen; i++) {
        rank = next_best(rank, 0, a.count, [&](uint32_t e) {
            const bool open = kept == UINT64_MAX || kept >> e / size & 1;
            return open ? rank_of(biased(a, scores, e), e) : 0;
        });
        if (i % FR_WARP == fr_lane()) experts[i] = index_of(rank), weights[i] = scores[experts[i]];
    }

    if (softmax_later) softmax(weights, a.chosen);
    const float sum = sum_in_order(weights, a.chosen);
    const uint32_t first = blockIdx.x * a.chosen;
    for (uint32_t i = fr_lane(); i < a.chosen; i += FR_WARP) {
        float weight =
            a.renormalise && !softmax_later ? weights[i] / (sum + FR_ROUTER_EPSILON) : weights[i];
        weight *= a.scale;
        if (a.expert_scales) weight *= a.expert_scales[experts[i]];
        uint32_t lower = 0;
        for (uint32_t other = 0; other < a.chosen; other++) lower += experts[other] < experts[i];
        a.experts[first + i] = experts[i];
        a.weights[first + i] = weight;
        a.ascending[first + lower] = first + i;
        if (a.reported) a.reported[first + i] = experts[i];
    }
}

/* The sum over the lanes before this one. `total` grows by that over all of them. */
FR_DEVICE uint32_t sum_before(uint32_t value, uint32_t &total)
{
    uint32_t sum = value;
#pragma unroll
    for (uint32_t distance = 1; distance < FR_WARP; distance *= 2) {
        const uint32_t earlier = fr_shuffle(sum, (fr_lane() - distance) % FR_WARP);
        if (fr_lane() >= distance) sum += earlier;
    }
    const uint32_t before = total + sum - value;
    total += fr_shuffle(sum, FR_WARP - 1);
    return before;
}

/* A counting sort. The order within a group varies from run to run, but no result depends on it. */
FR_KERNEL(group_pairs, FR_GROUPING_THREADS)
{
    __shared__ uint32_t marks[FR_MAX_EXPERTS];
    for (uint32_t e = threadIdx.x; e < a.count; e += FR_GROUPING_THREADS) {
        marks[e] = 0;
        a.groups.active[e] = -1;
    }
    __syncthreads();
    for (uint32_t pair = threadIdx.x; pair < a.pairs; pair += FR_GROUPING_THREADS)
        atomicAdd(&marks[a.experts[pair]], 1U);
    __syncthreads();
    uint32_t listed = 0, active = 0;
    for (uint32_t first = 0; fr_warp() == 0 && first < a.count; first += FR_WARP) {
        const uint32_t e = first + fr_lane();
        const uint32_t members = e < a.count ? marks[e] : 0;
        const uint32_t start = sum_before(members, listed);
        const uint32_t place = sum_before(members > 0, active);
        if (e < a.count) a.groups.starts[e] = marks[e] = start;
        if (members > 0) a.groups.active[place] = e;
    }
    if (threadIdx.x == 0) a.groups.starts[a.count] = a.pairs;
    __syncthreads();
    for (uint32_t pair = threadIdx.x; pair < a.pairs; pair += FR_GROUPING_THREADS)
        a.groups.members[atomicAdd(&marks[a.experts[pair]], 1U)] = pair;
}

FR_KERNEL(sum_experts, FR_ROW_THREADS)
{
    const uint32_t column = blockIdx.y * FR_ROW_THREADS + threadIdx.x;
    if (column >= a.width) return;
    const size_t at = size_t(blockIdx.x) * a.width + column;
    float total = 0;
    if (a.shared) {
        const float weight = a.shared_logits ? fr_sigmoid(a.shared_logits[blockIdx.x]) : 1;
        total = fmaf(weight * a.scale, a.shared[at], total);
    }
#pragma unroll 8
    for (uint32_t i = 0; i < a.chosen; i++) {
        const size_t pair = a.ascending[blockIdx.x * a.chosen + i];
        const float weight = a.weights ? a.weights[pair] : 1;
        total = fmaf(weight * a.scale, a.results[pair * a.width + column], total);
    }
    a.out[at] = a.add ? a.out[at] + total : total;
}
