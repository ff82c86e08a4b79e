/* multiply.h - a panel times rows. A lane owns an output channel, so nothing is summed across
 * lanes, and each lane repeats the portable kernel's operations in their order. */
#pragma once

#include "backend/cpu/rowwise.h"
#include "backend/cpu/simd/blocks.h"

/* From this many tiles on, unpacking a segment once is cheaper than unpacking it for each. */
enum { SHARED_UNPACK_TILES = 3 };

/* 16-bit sums have room for only half a group of the larger quants. */
INLINE size_t halves_of(kind k)
{
    return k == MULTIPLIED || (k == FLOORED_5 && NARROW_SUMS) ? 2 : 1;
}

INLINE bool has_bias(kind k)
{
    return k == CENTRED || k == MULTIPLIED || (k == FULL_BYTES && !SIGNED_BYTES);
}

/* `sums` are the inputs' sums by index mod 4. A narrow sum's halves take two indices each. */
INLINE int32_t bias_for(uint32_t offset, const int32_t sums[4])
{
    const uint32_t low = -offset * (uint32_t)(sums[0] + sums[1]);
    const uint32_t high = -offset * (uint32_t)(sums[2] + sums[3]);
    return (int32_t)(NARROW_SUMS ? (low & 0xFFFF) | high << 16 : low + high);
}

static void quantize(const fr_type_info *type, const float *row, size_t count,
                     fr_input_group *groups, size_t stride)
{
    const traits t = traits_of(type->type);
    for (size_t g = 0; g < count; g++) {
        fr_input_group *group = &groups[g * stride];
        int32_t quants[FR_GROUP];
        const float scale = round_group(row + g * FR_GROUP, quants);
        for (size_t i = 0; i < FR_GROUP; i++) group->quants[i] = (int8_t)quants[i];

        int32_t first[4];
        int32_t second[4];
        int32_t whole[4];
#pragma GCC unroll 1
        for (size_t i = 0; i < 4; i++) {
            first[i] = quants[i] + quants[4 + i] + quants[8 + i] + quants[12 + i];
            second[i] = quants[16 + i] + quants[20 + i] + quants[24 + i] + quants[28 + i];
            whole[i] = first[i] + second[i];
        }
        group->scale = scale;
        group->sum = scale * (float)(whole[0] + whole[1] + whole[2] + whole[3]);
        group->bias[0] = bias_for(t.offset, t.kind == MULTIPLIED ? first : whole);
        group->bias[1] = bias_for(t.offset, second);
    }
}

static bool same_input(const fr_type_info *a, const fr_type_info *b)
{
    const traits s = traits_of(a->type);
    const traits t = traits_of(b->type);
    return !has_bias(t.kind) || (s.kind == t.kind && s.offset == t.offset);
}

typedef struct unpacked_group {
    words quants[STEPS][VECTORS];
    group_scales scales;
} unpacked_group;

/* One segment of a panel, times one tile of rows. */
typedef struct tile {
    const void *weights; /* blocks, floats or unpacked groups */
    size_t count;        /* inputs in the segment */
    const void *inputs;  /* fr_input_group [group][row], or floats a row apart */
    size_t row_stride;   /* of floats */
    const uint8_t *upcoming;
    size_t upcoming_step; /* bytes to prefetch for each 32 inputs */
    float *sums;
} tile;

typedef void (*tile_fn)(const tile *work);

INLINE const uint8_t *prefetch(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += FR_CACHE_LINE) __builtin_prefetch(bytes + at);
    return bytes + size;
}

INLINE void add_to_totals(size_t rows, floats sums[TILE_ROWS][VECTORS], float *totals)
{
    EACH (r, rows) {
        EACH (v, VECTORS) {
            float *total = totals + r * PANEL + v * LANES;
            store_floats(total, load_floats(total) + sums[r][v]);
        }
    }
}

/* Where a group's quants come from: a block of `type`, or an unpacked_group. */
typedef struct source {
    fr_type type;
    bool unpacked;
    const uint8_t *bytes;
    size_t group;
    words codebook;
} source;

INLINE void dot_steps(kind k, source from, size_t first, size_t count, size_t rows,
                      const fr_input_group *x, ints dots[TILE_ROWS][VECTORS])
{
    EACH (i, count) {
        const size_t step = first + i;
        FORGET(from.bytes);
        words w[VECTORS];
        EACH (v, VECTORS) {
            w[v] = from.unpacked
                       ? ((const unpacked_group *)from.bytes)->quants[step][v]
                       : load_quants(from.type, from.bytes, from.group, step, v, from.codebook);
        }
        EACH (r, rows) {
            const words inputs = splat_word(x[r].quants + 4 * step);
            EACH (v, VECTORS) {
                ints sum = k == FULL_BYTES ? dot_bytes(dots[r][v], w[v], inputs)
                                           : dot(dots[r][v], w[v], inputs);
                PIN(sum);
                dots[r][v] = sum;
            }
        }
    }
}

INLINE void add_group(kind k, source from, const group_scales *s, size_t rows,
                      const fr_input_group *x, floats sums[TILE_ROWS][VECTORS])
{
    const size_t halves = halves_of(k);
    ints totals[TILE_ROWS][VECTORS];
    EACH (half, halves) {
        ints dots[TILE_ROWS][VECTORS];
        EACH (r, rows) {
            EACH (v, VECTORS)
                dots[r][v] = has_bias(k) ? (ints)splat_word(&x[r].bias[half]) : (ints){0};
        }
        dot_steps(k, from, half * STEPS / 2, STEPS / halves, rows, x, dots);
        EACH (r, rows) {
            EACH (v, VECTORS) {
                const ints result = k == MULTIPLIED
                                        ? dot_result_times(dots[r][v], s->multiplier[half][v])
                                    : k == FULL_BYTES ? dots[r][v]
                                                      : dot_result(dots[r][v]);
                totals[r][v] = half ? totals[r][v] + result : result;
            }
        }
    }
    EACH (r, rows) {
        EACH (v, VECTORS) {
            sums[r][v] = fused(to_floats(totals[r][v]), s->scale[v] * x[r].scale, sums[r][v]);
            if (has_minimum(k)) sums[r][v] = fused(s->minimum[v], splat(x[r].sum), sums[r][v]);
        }
    }
}

INLINE void block_tile(fr_type type, size_t rows, const tile *work)
{
    const traits t = traits_of(type);
    source from = {.type = type, .bytes = work->weights, .codebook = load_codebook(type)};
    const fr_input_group *x = work->inputs;
    const uint8_t *upcoming = work->upcoming;
    floats sums[TILE_ROWS][VECTORS];
    EACH (r, rows) {
        EACH (v, VECTORS) sums[r][v] = (floats){0};
    }
    /* Groups go in pairs, so that the choice between a byte's two halves is a constant. */
    const size_t together = FR_MIN(t.groups, 2);
    for (size_t done = 0; done < work->count; done += t.groups * FR_GROUP) {
        group_scales scales[MAX_BLOCK_GROUPS];
        load_scales(type, from.bytes, scales);
#pragma GCC unroll 1
        for (size_t pair = 0; pair < t.groups / together; pair++) {
            EACH (i, together) {
                from.group = pair * together + i;
                upcoming = prefetch(upcoming, work->upcoming_step);
                add_group(t.kind, from, &scales[from.group], rows, x, sums);
                x += rows;
            }
        }
        from.bytes += block_bytes(type) * PANEL;
    }
    add_to_totals(rows, sums, work->sums);
}

INLINE void unpacked_tile(kind k, size_t rows, const tile *work)
{
    const unpacked_group *groups = work->weights;
    const fr_input_group *x = work->inputs;
    const uint8_t *upcoming = work->upcoming;
    floats sums[TILE_ROWS][VECTORS];
    EACH (r, rows) {
        EACH (v, VECTORS) sums[r][v] = (floats){0};
    }
    for (size_t g = 0; g < work->count / FR_GROUP; g++) {
        const source from = {.unpacked = true, .bytes = (const uint8_t *)&groups[g]};
        upcoming = prefetch(upcoming, work->upcoming_step);
        add_group(k, from, &groups[g].scales, rows, x + g * rows, sums);
    }
    add_to_totals(rows, sums, work->sums);
}

INLINE void float_tile(fr_type type, size_t rows, const tile *work)
{
    const float *x = work->inputs;
    const uint8_t *upcoming = work->upcoming;
    floats sums[TILE_ROWS][VECTORS];
    EACH (r, rows) {
        EACH (v, VECTORS) sums[r][v] = (floats){0};
    }
    for (size_t first = 0; first < work->count; first += FR_GROUP) {
        upcoming = prefetch(upcoming, work->upcoming_step);
        const size_t end = FR_MIN(first + FR_GROUP, work->count);
        for (size_t i = first; i < end; i++) {
            floats w[VECTORS];
            EACH (v, VECTORS) w[v] = load_weights(type, work->weights, i, v);
            EACH (r, rows) {
                const floats input = splat(x[r * work->row_stride + i]);
                EACH (v, VECTORS) sums[r][v] = fused(w[v], input, sums[r][v]);
            }
        }
    }
    add_to_totals(rows, sums, work->sums);
}

INLINE void unpack_blocks(fr_type type, const uint8_t *block, size_t count, unpacked_group *out)
{
    const traits t = traits_of(type);
    const words codebook = load_codebook(type);
    for (size_t done = 0; done < count; done += t.groups * FR_GROUP) {
        group_scales scales[MAX_BLOCK_GROUPS];
        load_scales(type, block, scales);
        EACH (group, t.groups) {
            FORGET(block);
            EACH (v, VECTORS) {
                EACH (step, STEPS)
                    out->quants[step][v] = load_quants(type, block, group, step, v, codebook);
                out->scales.scale[v] = scales[group].scale[v];
                if (has_minimum(t.kind)) out->scales.minimum[v] = scales[group].minimum[v];
                if (t.kind != MULTIPLIED) continue;
                EACH (half, 2) {
                    out->scales.multiplier[half][v] = scales[group].multiplier[half][v];
                }
            }
            out++;
        }
        block += block_bytes(type) * PANEL;
    }
}

static void unpack_segment(fr_type type, const uint8_t *blocks, size_t count, unpacked_group *out)
{
    switch (type) {
#define X(name, ...) \
    case FR_TYPE_##name: unpack_blocks(FR_TYPE_##name, blocks, count, out); break;
        INTEGER_TYPES(X)
#undef X
    default: break;
    }
}

/* Makes name##_tiles: a table of `body`, specialised for each count of rows up to TILE_ROWS. */
#define TILE(name, body, what, rows) \
    static void name##_##rows(const tile *work) \
    { \
        if ((rows) <= TILE_ROWS) body(what, rows, work); \
    }
#define TILES(name, body, what) \
    TILE(name, body, what, 1) \
    TILE(name, body, what, 2) TILE(name, body, what, 3) TILE(name, body, what, 4) \
        TILE(name, body, what, 5) TILE(name, body, what, 6) TILE(name, body, what, 7) TILE( \
            name, body, what, 8) static const tile_fn name##_tiles[] = { \
            NULL, name##_1, name##_2, name##_3, name##_4, name##_5, name##_6, name##_7, name##_8};

#define X(name, ...) TILES(name, block_tile, FR_TYPE_##name)
INTEGER_TYPES(X)
#undef X
TILES(F32, float_tile, FR_TYPE_F32)
TILES(F16, float_tile, FR_TYPE_F16)
TILES(BF16, float_tile, FR_TYPE_BF16)
TILES(centred, unpacked_tile, CENTRED)
TILES(floored, unpacked_tile, FLOORED)
TILES(floored_5, unpacked_tile, FLOORED_5)
TILES(multiplied, unpacked_tile, MULTIPLIED)
TILES(full_bytes, unpacked_tile, FULL_BYTES)

static const tile_fn *const packed_tiles[] = {[FR_TYPE_F32] = F32_tiles,
                                              [FR_TYPE_F16] = F16_tiles,
                                              [FR_TYPE_BF16] = BF16_tiles,
#define X(name, ...) [FR_TYPE_##name] = name##_tiles,
                                              INTEGER_TYPES(X)
#undef X
};

static const tile_fn *const unpacked_tiles[] = {
    [CENTRED] = centred_tiles,       [FLOORED] = floored_tiles,       [FLOORED_5] = floored_5_tiles,
    [MULTIPLIED] = multiplied_tiles, [FULL_BYTES] = full_bytes_tiles,
};

/* Each tile prefetches an equal share of the coming weights, so memory stays busy throughout: a
 * pass then takes the longer of its reading and its arithmetic, not their sum. */
static void multiply(const fr_product *p)
{
    const fr_type type = p->type->type;
    const bool integer = p->type->unpack != NULL;
    const bool unpack = integer && p->tiling.tiles >= SHARED_UNPACK_TILES;
    const tile_fn *tiles = unpack ? unpacked_tiles[traits_of(type).kind] : packed_tiles[type];
    const size_t segment_bytes = fr_type_bytes(p->type, FR_SEGMENT) * PANEL;
    const size_t share = segment_bytes / (FR_SEGMENT_GROUPS * p->tiling.tiles);
    unpacked_group unpacked[FR_SEGMENT_GROUPS];

    memset(p->sums, 0, p->rows * PANEL * sizeof(float));
    for (size_t first = 0, at = 0; first < p->inputs; first += FR_SEGMENT, at += segment_bytes) {
        tile work = {
            .weights = unpack ? (const void *)unpacked : p->panel + at,
            .count = FR_MIN(FR_SEGMENT, p->inputs - first),
            .row_stride = p->inputs,
            .upcoming = p->upcoming + at,
            .upcoming_step = share,
        };
        const size_t groups = FR_DIV_UP(work.count, FR_GROUP);
        if (unpack) unpack_segment(type, p->panel + at, work.count, unpacked);
        for (size_t t = 0, row = 0; t < p->tiling.tiles; t++) {
            const size_t rows = p->tiling.rows + (t < p->tiling.larger);
            work.inputs =
                integer ? (const void *)(p->groups + first / FR_GROUP * p->rows + row * groups)
                        : p->floats + row * p->inputs + first;
            work.sums = p->sums + row * PANEL;
            tiles[rows](&work);
            work.upcoming += groups * share;
            row += rows;
        }
    }
}
