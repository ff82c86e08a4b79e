/* Attention, in the CPU's order: a softmax for each page, and the pages merged one by one.
 *
 * A warp takes a few queries of one row through a page. For the scores each lane has two positions,
 * and for the values four dimensions, so no sum crosses lanes. A lane finds its positions wherever
 * they lie, which is all that a tree needs. A block's warps have the same KV head and neighbouring
 * rows, so they share their reading through the first cache.
 *
 * With many rows a warp merges all of its pages itself. With few, every page gets a warp, and
 * merge_pages joins their results with the same steps. */
#include "backend/cuda/kernels/pages.cuh"

/* An integer for each of a warp's queries, which one load fetches. */
template <int N> struct alignas(N * sizeof(int)) for_queries {
    int of[N];
};

FR_DEVICE void merge(fr_softmax &total, float4 &total_mixed, uint32_t index, fr_softmax page,
                     float4 mixed)
{
    if (fr_skips_page(total, page.max, index)) return;
    const fr_rescaling by = fr_merge_softmax(&total, page);
    total_mixed = {
        fr_rescaled_sum(by, total_mixed.x, mixed.x), fr_rescaled_sum(by, total_mixed.y, mixed.y),
        fr_rescaled_sum(by, total_mixed.z, mixed.z), fr_rescaled_sum(by, total_mixed.w, mixed.w)};
}

FR_DEVICE fr_softmax empty_softmax(const fr_attend_args &a, uint32_t head)
{
    return a.sinks ? fr_softmax{a.sinks[head], 1} : fr_softmax{-INFINITY, 0};
}

FR_DEVICE uint32_t quads_of(const fr_attend_args &a)
{
    return fr_div_up(a.layer.values.size, FR_FLOAT4);
}

FR_DEVICE size_t query_of(const fr_attend_args &a, uint32_t row, uint32_t head)
{
    return size_t(row) * a.layer.heads * a.group + head;
}

FR_DEVICE float4 *partial_of(const fr_attend_args &a, size_t query, uint32_t page)
{
    return reinterpret_cast<float4 *>(a.partials) + (query * a.span + page) * (quads_of(a) + 1);
}

FR_DEVICE void write_quad(const fr_attend_args &a, uint32_t row, uint32_t head, uint32_t quad,
                          float4 mixed, float sum)
{
    const uint32_t size = a.layer.values.size;
    const float values[] = {mixed.x, mixed.y, mixed.z, mixed.w};
    const float share = 1 / sum;
#pragma unroll
    for (uint32_t i = 0; i < FR_FLOAT4; i++) {
        const uint32_t d = FR_FLOAT4 * quad + i;
        if (d >= size) break;
        float value = values[i] * share;
        if (a.gates.first) value = fr_times_sigmoid(value, fr_head_of(a.gates, row, head)[d]);
        a.out[query_of(a, row, head) * size + d] = value;
    }
}

/* Element `index` of some words of a stored vector. */
template <bool QUANTIZED> FR_DEVICE int element(const uint32_t *words, int index, int multiplier)
{
    if constexpr (QUANTIZED) return int8_t(words[index / 4] >> index % 4 * 8) * multiplier;
    return int16_t(words[index / 2] >> index % 2 * 16);
}

template <bool QUANTIZED, int N>
FR_DEVICE void score(const fr_paged_vectors &keys, const fr_kv_entry (&entries)[2],
                     const for_queries<N> *queries, int (&dots)[2][N])
{
    constexpr int WIDTH = QUANTIZED ? FR_LANE_BYTES : FR_LANE_BYTES / 2;
    const uint32_t pieces = fr_div_up(keys.size, WIDTH);
#pragma unroll(QUANTIZED ? 2 : 4)
    for (uint32_t piece = 0; piece < pieces; piece++) {
        uint32_t words[2][4];
        int multipliers[2] = {};
#pragma unroll
        for (int p = 0; p < 2; p++) {
            const uint4 four = *reinterpret_cast<const uint4 *>(entries[p].piece(keys, piece));
            words[p][0] = four.x, words[p][1] = four.y, words[p][2] = four.z, words[p][3] = four.w;
            if (QUANTIZED)
                multipliers[p] = *entries[p].multiplier(keys, piece * WIDTH / FR_KV_GROUP);
        }
#pragma unroll
        for (int d = 0; d < WIDTH; d++) {
            const for_queries<N> query = queries[piece * WIDTH + d];
#pragma unroll
            for (int p = 0; p < 2; p++) {
                const int key = element<QUANTIZED>(words[p], d, multipliers[p]);
#pragma unroll
                for (int q = 0; q < N; q++) dots[p][q] += query.of[q] * key;
            }
        }
    }
}

/* Of the numbers at each lane's two positions. */
FR_DEVICE float sum_of_page(const float (&x)[2])
{
    const float lows = x[0] + fr_shuffle_xor(x[0], FR_SUM_LANES);
    return fr_warp_sum(lows + (x[1] + fr_shuffle_xor(x[1], FR_SUM_LANES)));
}

/* What one query makes of a page. */
struct page_weights {
    fr_softmax softmax;
    float scale; /* of its integers */
};

/* Turns a query's scores, at the lane's two positions, into the integers that weigh the values. */
FR_DEVICE page_weights weigh(const float (&scores)[2], const float (&value_scales)[2],
                             int (&quants)[2])
{
    float max = fmaxf(scores[0], scores[1]);
#pragma unroll
    for (int mask = FR_WARP / 2; mask > 0; mask /= 2) max = fmaxf(max, fr_shuffle_xor(max, mask));
    float weights[2], scaled[2];
#pragma unroll
    for (int p = 0; p < 2; p++) {
        const float x = scores[p] - max;
        weights[p] = fr_is_weightless(x) ? 0 : fr_softmax_weight(x);
        scaled[p] = fr_is_weightless(x) ? 0 : weights[p] * value_scales[p];
    }
    const float norm = sum_of_page(scaled), inverse = fr_head_inverse(norm);
#pragma unroll
    for (int p = 0; p < 2; p++) quants[p] = inverse != 0 ? fr_head_quant(scaled[p], inverse) : 0;
    return {{max, sum_of_page(weights)}, fr_head_scale(norm)};
}

struct alignas(16) stored_value {
    const uint8_t *pieces;
    const uint8_t *multipliers;
};

/* A warp's shared memory. */
template <int N> struct page_room {
    stored_value values[FR_PAGE];
    for_queries<N> weights[FR_PAGE];
    /* Then the queries by dimension, in whole pieces, and each query's running quads. */
};

template <bool QUANTIZED, int N>
FR_DEVICE void mix(const fr_paged_vectors &values, const page_room<N> &room, uint32_t first,
                   uint32_t end, uint32_t quad, int (&dots)[N][FR_FLOAT4])
{
    const uint32_t byte = quad * (QUANTIZED ? FR_FLOAT4 : 2 * FR_FLOAT4);
    const uint32_t offset = byte / FR_LANE_BYTES * values.piece_stride + byte % FR_LANE_BYTES;
#pragma unroll(QUANTIZED ? 8 : 16)
    for (uint32_t p = first; p < end; p++) {
        const uint8_t *from = room.values[p].pieces + offset;
        uint32_t words[2] = {};
        int multiplier = 0;
        if constexpr (QUANTIZED) {
            words[0] = *reinterpret_cast<const uint32_t *>(from);
            multiplier = room.values[p].multipliers[quad * FR_FLOAT4 / FR_KV_GROUP * FR_PAGE];
        } else {
            const uint2 two = *reinterpret_cast<const uint2 *>(from);
            words[0] = two.x, words[1] = two.y;
        }
        const for_queries<N> weight = room.weights[p];
#pragma unroll
        for (int d = 0; d < FR_FLOAT4; d++) {
            const int value = element<QUANTIZED>(words, d, multiplier);
#pragma unroll
            for (int q = 0; q < N; q++) dots[q][d] += weight.of[q] * value;
        }
    }
}

/* Leaves the weights of a page's slots from `first` up to `end` in the room, with their values. */
template <int N>
FR_DEVICE void softmax_of_page(const fr_attend_args &a, const fr_device_row &row, uint32_t page,
                               uint32_t first, uint32_t end, const for_queries<N> *queries,
                               const float (&query_scales)[N], page_room<N> &room,
                               page_weights (&found)[N])
{
    const fr_paged_layer &layer = a.layer;
    fr_kv_entry entries[2];
    bool visible[2];
#pragma unroll
    for (int p = 0; p < 2; p++) {
        const uint32_t slot = p * FR_WARP + fr_lane();
        visible[p] = slot >= first && slot < end;
        entries[p] = fr_seen_entry(a.batch, layer, row,
                                   page * FR_PAGE + (visible[p] ? slot : first), blockIdx.y);
    }
    if (fr_warp() == 0 && (page + 1) * FR_PAGE <= row.last_paged)
        fr_prefetch(entries[0].head, layer.head_bytes);

    int dots[2][N] = {};
    if (layer.quantized) {
        score<true>(layer.keys, entries, queries, dots);
    } else {
        score<false>(layer.keys, entries, queries, dots);
    }
    const float key_scales[] = {*entries[0].scale(layer.keys), *entries[1].scale(layer.keys)};
    const float value_scales[] = {*entries[0].scale(layer.values), *entries[1].scale(layer.values)};
    int quants[N][2];
#pragma unroll
    for (int q = 0; q < N; q++) {
        float scores[2];
#pragma unroll
        for (int p = 0; p < 2; p++) {
            scores[p] = fr_score(dots[p][q], key_scales[p], query_scales[q]);
            if (a.cap != 0) scores[p] = fr_soft_capped(scores[p], a.cap);
            if (!visible[p]) scores[p] = -INFINITY;
        }
        found[q] = weigh(scores, value_scales, quants[q]);
    }
    __syncwarp(); /* the last page has been mixed */
#pragma unroll
    for (int p = 0; p < 2; p++) {
        const uint32_t slot = p * FR_WARP + fr_lane();
        room.values[slot] = {entries[p].piece(layer.values, 0),
                             entries[p].multiplier(layer.values, 0)};
#pragma unroll
        for (int q = 0; q < N; q++) room.weights[slot].of[q] = quants[q][p];
    }
    __syncwarp();
}

template <int N> FR_DEVICE void attend(const fr_attend_args &a)
{
    const fr_paged_layer &layer = a.layer;
    const uint32_t tiles = fr_div_up(a.group, N);
    const uint32_t task = blockIdx.x * (blockDim.x / FR_WARP) + fr_warp();
    const uint32_t index = task / tiles;
    if (index >= a.rows) return;
    const uint32_t head = blockIdx.y * a.group + task % tiles * N;
    const int count = fr_least<uint32_t>(N, a.group - task % tiles * N);
    const size_t query = query_of(a, index, head);
    const fr_device_row row = a.batch.rows[index];
    const uint32_t oldest = fr_oldest_visible(layer.window, layer.chunked, row.position);
    const uint32_t newest = fr_newest_visible(layer.window_ahead, row.position, row.last_visible);
    const uint32_t first_page = oldest / FR_PAGE + a.skipped + blockIdx.z;
    if (first_page > newest / FR_PAGE) return;
    const uint32_t last_page = a.partials ? first_page : newest / FR_PAGE;

    const uint32_t size = layer.keys.size, padded = fr_div_up(size, 8) * 8, quads = quads_of(a);
    auto &room = *reinterpret_cast<page_room<N> *>(static_cast<uint8_t *>(fr_dynamic_shared()) +
                                                   fr_warp() * a.warp_bytes);
    auto *queries = reinterpret_cast<for_queries<N> *>(&room + 1);
    auto *running = reinterpret_cast<float4 *>(queries + padded);
    fr_softmax totals[N];
    float query_scales[N];
#pragma unroll
    for (int q = 0; q < N; q++) {
        totals[q] = empty_softmax(a, head + fr_least(q, count - 1));
        const float *prepared = a.queries + (query + fr_least(q, count - 1)) * (size + 1);
        query_scales[q] = prepared[size];
#pragma unroll 4
        for (uint32_t d = fr_lane(); d < padded; d += FR_WARP)
            queries[d].of[q] = d < size ? int(prepared[d]) : 0;
        for (uint32_t quad = fr_lane(); !a.partials && quad < quads; quad += FR_WARP)
            running[q * quads + quad] = {};
    }
    __syncwarp();

    for (uint32_t page = first_page; page <= last_page; page++) {
        const uint32_t first = fr_most(oldest, page * FR_PAGE) % FR_PAGE;
        const uint32_t end = fr_least<uint32_t>(FR_PAGE, newest + 1 - page * FR_PAGE);
        page_weights found[N];
        fr_softmax before[N];
        softmax_of_page(a, row, page, first, end, queries, query_scales, room, found);
#pragma unroll
        for (int q = 0; q < N; q++) before[q] = totals[q];
        for (uint32_t quad = fr_lane(); quad < quads; quad += FR_WARP) {
            int dots[N][FR_FLOAT4] = {};
            if (layer.quantized) {
                mix<true>(layer.values, room, first, end, quad, dots);
            } else {
                mix<false>(layer.values, room, first, end, quad, dots);
            }
#pragma unroll
            for (int q = 0; q < N; q++) {
                const float scale = found[q].scale;
                const float4 mixed = {float(dots[q][0]) * scale, float(dots[q][1]) * scale,
                                      float(dots[q][2]) * scale, float(dots[q][3]) * scale};
                if (!a.partials) {
                    totals[q] = before[q];
                    merge(totals[q], running[q * quads + quad], page, found[q].softmax, mixed);
                } else if (q < count) {
                    float4 *partial = partial_of(a, query + q, blockIdx.z);
                    partial[quad] = mixed;
                    if (quad == 0)
                        partial[quads] = {found[q].softmax.max, found[q].softmax.sum, 0, 0};
                }
            }
        }
    }
    for (uint32_t quad = fr_lane(); !a.partials && quad < quads; quad += FR_WARP) {
#pragma unroll
        for (int q = 0; q < N; q++) {
            if (q < count)
                write_quad(a, index, head + q, quad, running[q * quads + quad], totals[q].sum);
        }
    }
}

FR_KERNEL(attend_2, FR_ATTEND_THREADS, 2)
{
    attend<2>(a);
}

FR_KERNEL(attend_4, FR_ATTEND_THREADS, 2)
{
    attend<4>(a);
}

/* The grid is rows, then a thread for each quad of each query. */
FR_KERNEL(merge_pages, FR_STORE_THREADS)
{
    const uint32_t quads = quads_of(a);
    const uint32_t task = blockIdx.y * FR_STORE_THREADS + threadIdx.x;
    const uint32_t head = task / quads, quad = task % quads;
    const fr_device_row row = a.batch.rows[blockIdx.x];
    const uint32_t oldest =
        fr_oldest_visible(a.layer.window, a.layer.chunked, row.position) / FR_PAGE;
    const uint32_t pages =
        fr_newest_visible(a.layer.window_ahead, row.position, row.last_visible) / FR_PAGE + 1 -
        oldest;
    if (head >= a.layer.heads * a.group || pages <= a.skipped) return;

    const size_t query = query_of(a, blockIdx.x, head);
    fr_running_quad &carried = a.carried[query * quads + quad];
    fr_softmax total = empty_softmax(a, head);
    float4 mixed = {};
    if (a.skipped) {
        total = {carried.max, carried.sum};
        mixed = {carried.mixed[0], carried.mixed[1], carried.mixed[2], carried.mixed[3]};
    }
    const uint32_t count = fr_least(a.span, pages - a.skipped);
#pragma unroll 8
    for (uint32_t page = 0; page < count; page++) {
        const float4 *partial = partial_of(a, query, page);
        merge(total, mixed, oldest + a.skipped + page, {partial[quads].x, partial[quads].y},
              partial[quad]);
    }
    if (a.skipped + count < pages) {
        carried = {{mixed.x, mixed.y, mixed.z, mixed.w}, total.max, total.sum};
    } else {
        write_quad(a, blockIdx.x, head, quad, mixed, total.sum);
    }
}
