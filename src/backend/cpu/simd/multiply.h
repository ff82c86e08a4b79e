/* multiply.h - a panel times rows. A lane owns an output channel, so nothing is summed across
 * lanes, and each lane repeats the portable kernel's operations in their order.
 *
 * A fused tile unpacks quants as it multiplies them, and is compiled for one type. Otherwise a
 * K slice is unpacked first, for shared tiles, which serve all the types of a kind. */
#pragma once

#include "backend/cpu/simd/compact.h"

typedef struct unpacked_group {
    words quants[STEPS][VECTORS];
    group_scales scales;
} unpacked_group;

/* One channel's four quants of a step. */
INLINE uint32_t unpacked_word(const unpacked_group *group, size_t step, size_t v, size_t lane)
{
#ifdef PAIRS_ROWS
    return group->quants[step - step % 2 + lane / 2][v][lane % 2 * 2 + step % 2];
#else
    return group->quants[step][v][lane];
#endif
}

/* One K slice of a panel, times one tile of rows. */
typedef struct tile {
    const void *weights; /* blocks or floats */
    size_t count;        /* inputs in the K slice; a lone fused tile takes all slices */
    const void *inputs;  /* fr_input_group [group][row], or floats a row apart */
    size_t row_stride;   /* of floats */
    const uint8_t *upcoming;
    size_t upcoming_step; /* bytes to prefetch for each 32 inputs */
    float *sums;
    bool opening;             /* the first K slice: `sums` holds nothing yet */
    unpacked_group *unpacked; /* the K slice, for shared tiles */
} tile;

typedef void (*tile_fn)(const tile *work);

/* A row's float sums, or its integer ones. */
typedef floats row_sums[VECTORS];
typedef ints row_dots[VECTORS];

/* The rows whose integer sums fit in registers, beside a step's weights, inputs and products. */
INLINE size_t rows_at_once(kind k)
{
    const size_t operands = k == FULL_BYTES && NARROW_SUMS ? 2 * VECTORS + 3 : VECTORS + 2;
    /* Sums that start from a product, and not from a bias, need a register more. */
    return (REGISTERS - operands - (k == FLOORED && NARROW_SUMS)) / VECTORS;
}

/* Float sums and scales are touched once in a group, and integer sums at every step. So when the
 * registers are far from holding both, the floats go to memory. Left to choose, compilers spill
 * integers. */
INLINE bool is_crowded(kind k, size_t rows)
{
    return 3 * rows > 2 * rows_at_once(k);
}

INLINE const uint8_t *prefetch(const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += FR_CACHE_LINE) prefetch_line(bytes + at);
    return bytes + size;
}

INLINE void clear_sums(size_t rows, row_sums *sums)
{
    EACH (r, rows) {
        EACH (v, VECTORS) sums[r][v] = (floats){0};
    }
}

INLINE void add_to_totals(size_t rows, row_sums *sums, float *totals, bool opening)
{
    EACH (r, rows) {
        EACH (v, VECTORS) {
            float *total = totals + r * PANEL + v * LANES;
            store_floats(total, (opening ? (floats){0} : load_floats(total)) + sums[r][v]);
        }
    }
}

/* Where a group's quants come from: a block of `type`, or an unpacked_group. */
typedef struct source {
    fr_type type;
    bool unpacked;
    const uint8_t *bytes;
    size_t group;
    decoder *decoder;
    bool keep; /* also store them */
    unpacked_group *kept;
} source;

#ifdef PAIRS_ROWS
_Static_assert(TILE_ROWS % 2 == 0, "an odd row is paired with itself, in the room after it");

/* For a tier that takes two steps of two rows at once. Unpacked groups have their steps paired. */
INLINE void dot_paired_steps(source from, size_t first, size_t count, size_t rows,
                             const fr_input_group *x, row_dots *dots)
{
    assert(!from.keep);
    const size_t row_pairs = FR_DIV_UP(rows, 2);
    EACH (v, VECTORS) {
        if (rows % 2) dots[rows][v] = dots[rows - 1][v];
        EACH (p, row_pairs) pair_rows(&dots[2 * p][v], &dots[2 * p + 1][v]);
    }
    EACH (i, count / 2) {
        const size_t step = first + 2 * i;
        FORGET(from.bytes);
        words w[2][VECTORS];
        if (from.unpacked) {
            EACH (h, 2) {
                EACH (v, VECTORS)
                    w[h][v] = ((const unpacked_group *)from.bytes)->quants[step + h][v];
            }
        } else {
            EACH (h, 2) load_step(from.type, from.bytes, from.group, step + h, from.decoder, w[h]);
            EACH (v, VECTORS) pair_steps(&w[0][v], &w[1][v]);
        }
        EACH (p, row_pairs) {
            const words inputs = pair_inputs(x[2 * p].quants + 4 * step,
                                             x[FR_MIN(2 * p + 1, rows - 1)].quants + 4 * step);
            EACH (v, VECTORS) {
                EACH (h, 2) dots[2 * p + h][v] = dot_paired(dots[2 * p + h][v], w[h][v], inputs);
            }
        }
    }
    EACH (v, VECTORS) {
        EACH (p, row_pairs) pair_rows(&dots[2 * p][v], &dots[2 * p + 1][v]);
    }
}
#endif

INLINE void dot_steps(kind k, source from, size_t first, size_t count, size_t rows,
                      const fr_input_group *x, row_dots *dots)
{
#ifdef PAIRS_ROWS
    if (rows > 1 || from.unpacked) {
        dot_paired_steps(from, first, count, rows, x, dots);
        return;
    }
#endif
    EACH (i, count) {
        const size_t step = first + i;
        FORGET(from.bytes);
        words w[VECTORS];
        if (!from.unpacked) load_step(from.type, from.bytes, from.group, step, from.decoder, w);
        EACH (v, VECTORS) {
            if (from.unpacked) w[v] = ((const unpacked_group *)from.bytes)->quants[step][v];
            if (from.keep) from.kept->quants[step][v] = w[v];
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
                      const fr_input_group *x, row_sums *sums)
{
    const size_t parts = parts_of(k);
    row_dots totals[TILE_ROWS];
    row_dots so_far[TILE_ROWS];
    row_dots *earlier = so_far;
    EACH (part, parts) {
        row_dots dots[TILE_ROWS];
        EACH (r, rows) {
            EACH (v, VECTORS)
                dots[r][v] = has_bias(k) ? (ints)splat_word(&x[r].bias[part]) : (ints){0};
        }
        dot_steps(k, from, part * STEPS / parts, STEPS / parts, rows, x, dots);
        const ints *multiplier = s->multiplier[2 * part / parts];
        row_dots *whole = part + 1 < parts ? earlier : totals;
        EACH (r, rows) {
            EACH (v, VECTORS) {
                const ints result = has_multipliers(k) ? dot_result_times(dots[r][v], multiplier[v])
                                    : k == FULL_BYTES  ? dots[r][v]
                                                       : dot_result(dots[r][v]);
                whole[r][v] = part && k != TWO_SCALES ? earlier[r][v] + result : result;
            }
        }
        if (part + 1 < parts && is_crowded(k, rows)) FORGET(earlier);
    }
    EACH (r, rows) {
        const floats scale = splat(x[r].scale);
        const floats input_sum = splat(k == TWO_MINIMA ? x[r].half_sums[0] : x[r].sum);
        const floats second_sum = splat(x[r].half_sums[1]);
        EACH (v, VECTORS) {
            const ints first = k == TWO_SCALES ? earlier[r][v] : totals[r][v];
            floats sum = fused(to_floats(first), s->scale[v] * scale, sums[r][v]);
            if (k == TWO_SCALES) sum = fused(to_floats(totals[r][v]), s->second[v] * scale, sum);
            if (has_minimum(k)) sum = fused(s->minimum[v], input_sum, sum);
            sums[r][v] = k == TWO_MINIMA ? fused(s->second[v], second_sum, sum) : sum;
        }
    }
}

/* More rows than fit in registers go in two halves, of which only the first unpacks. */
INLINE void add_group_to_tile(kind k, source from, const group_scales *s, size_t rows,
                              const fr_input_group *x, row_sums *sums)
{
    if (is_crowded(k, rows)) {
        FORGET(sums);
        FORGET(s);
    }
    const size_t first = rows > rows_at_once(k) ? FR_DIV_UP(rows, 2) : rows;
    unpacked_group kept;
    if (first < rows && !from.unpacked && !from.keep) {
        from.keep = true;
        from.kept = &kept;
    }
    add_group(k, from, s, first, x, sums);
    if (first == rows) return;
    const source again = {.unpacked = true, .bytes = from.keep ? (uint8_t *)from.kept : from.bytes};
    add_group(k, again, s, rows - first, x + first, sums + first);
}

INLINE void keep_scales(kind k, const group_scales *scales, group_scales *kept)
{
    EACH (v, VECTORS) {
        kept->scale[v] = scales->scale[v];
        if (has_minimum(k)) kept->minimum[v] = scales->minimum[v];
        if (k == TWO_MINIMA || k == TWO_SCALES) kept->second[v] = scales->second[v];
        if (!has_multipliers(k)) continue;
        EACH (half, 2) kept->multiplier[half][v] = scales->multiplier[half][v];
    }
}

/* Where two groups share their bytes, they go in pairs, so that the choice of bits is a constant.
 */
INLINE size_t groups_together(fr_type type)
{
    return type == FR_TYPE_Q2_K || type == FR_TYPE_Q4_K || type == FR_TYPE_Q5_K ? 2 : 1;
}

/* clang-format off */
#define EACH_GROUP(index, groups, together) \
    _Pragma("GCC unroll 1") \
    for (size_t run = 0; run < (groups); run += (together)) \
        UNROLLED for (size_t i = 0, index = run; i < (together); i++, index++) /* NOLINT: declares it */
/* clang-format on */

INLINE void fused_tile(fr_type type, bool keep, size_t rows, const tile *work)
{
    const traits t = traits_of(type);
    const size_t together = groups_together(type);
    entry_numbers numbers;
    decoder d;
    start_decoder(type, &numbers, &d);
    source from = {
        .type = type, .bytes = work->weights, .decoder = &d, .keep = keep, .kept = work->unpacked};
    const fr_input_group *x = work->inputs;
    const uint8_t *upcoming = work->upcoming;
    const size_t upcoming_step = work->upcoming_step;
    for (size_t first = 0; first < work->count; first += FR_K_SLICE) {
        const size_t count = FR_MIN(FR_K_SLICE, work->count - first);
        row_sums sums[TILE_ROWS];
        clear_sums(rows, sums);
        for (size_t left = count / (t.groups * FR_WEIGHT_GROUP); left > 0; left--) {
            group_scales scales[MAX_BLOCK_GROUPS];
            load_block_scales(type, from.bytes, &d, scales);
            EACH_GROUP(group, t.groups, together)
            {
                from.group = group;
                prefetch(upcoming, block_bytes(type) * PANEL / t.groups); /* a constant: no loop */
                upcoming += upcoming_step;
                const group_scales *s = scales_of(type, from.bytes, group, scales);
                if (keep) keep_scales(t.kind, s, &from.kept->scales);
                add_group_to_tile(t.kind, from, keep ? &from.kept->scales : s, rows, x, sums);
                if (keep) from.kept++;
                x += rows;
            }
            from.bytes += block_bytes(type) * PANEL;
        }
        add_to_totals(rows, sums, work->sums, work->opening && first == 0);
    }
}

INLINE void unpack_slice(fr_type type, const tile *work)
{
    unpacked_group *out = work->unpacked;
    const traits t = traits_of(type);
    const size_t together = groups_together(type);
    entry_numbers numbers;
    decoder d;
    start_decoder(type, &numbers, &d);
    const uint8_t *block = work->weights;
    const uint8_t *upcoming = work->upcoming;
    const size_t upcoming_step = work->upcoming_step;
    for (size_t left = work->count / (t.groups * FR_WEIGHT_GROUP); left > 0; left--) {
        group_scales scales[MAX_BLOCK_GROUPS];
        load_block_scales(type, block, &d, scales);
        EACH_GROUP(group, t.groups, together)
        {
            upcoming = prefetch(upcoming, upcoming_step);
            keep_scales(t.kind, scales_of(type, block, group, scales), &out->scales);
            EACH (step, STEPS) load_step(type, block, group, step, &d, out->quants[step]);
#ifdef PAIRS_ROWS
            EACH (p, STEPS / 2) {
                EACH (v, VECTORS) pair_steps(&out->quants[2 * p][v], &out->quants[2 * p + 1][v]);
            }
#endif
            out++;
        }
        block += block_bytes(type) * PANEL;
    }
}

INLINE void shared_tile(kind k, size_t rows, const tile *work)
{
    const unpacked_group *group = work->unpacked;
    const fr_input_group *x = work->inputs;
    const uint8_t *upcoming = work->upcoming;
    const size_t upcoming_step = work->upcoming_step;
    row_sums sums[TILE_ROWS];
    clear_sums(rows, sums);
    for (size_t left = work->count / FR_INPUT_GROUP; left > 0; left--, group++, x += rows) {
        const source from = {.unpacked = true, .bytes = (const uint8_t *)group};
        upcoming = prefetch(upcoming, upcoming_step);
        add_group_to_tile(k, from, &group->scales, rows, x, sums);
    }
    add_to_totals(rows, sums, work->sums, work->opening);
}

INLINE void float_tile(fr_type type, size_t rows, const tile *work)
{
    const float *x = work->inputs;
    const uint8_t *group = work->weights;
    const uint8_t *upcoming = work->upcoming;
    row_sums sums[TILE_ROWS];
    clear_sums(rows, sums);
    for (size_t first = 0; first < work->count; first += FR_INPUT_GROUP) {
        upcoming = prefetch(upcoming, work->upcoming_step);
        const size_t count = FR_MIN(FR_INPUT_GROUP, work->count - first);
        for (size_t i = 0; i < count; i++, x++) {
            floats w[VECTORS];
            EACH (v, VECTORS) w[v] = load_weights(type, group, i, v);
            EACH (r, rows) {
                const floats input = splat(x[r * work->row_stride]);
                EACH (v, VECTORS) sums[r][v] = fused(w[v], input, sums[r][v]);
            }
        }
        group += FLOAT_GROUP_BYTES(type);
    }
    add_to_totals(rows, sums, work->sums, work->opening);
}

INLINE void widen_slice(fr_type type, const tile *work, float *wide)
{
    const uint8_t *group = work->weights;
    for (size_t first = 0; first < work->count; first += FR_INPUT_GROUP) {
        const size_t count = FR_MIN(FR_INPUT_GROUP, work->count - first);
        for (size_t i = 0; i < count; i++, wide += PANEL) {
            EACH (v, VECTORS) store_floats(wide + v * LANES, load_weights(type, group, i, v));
        }
        group += FLOAT_GROUP_BYTES(type);
    }
}

static void widen_F8_E4M3(const tile *work, float *wide)
{
    widen_slice(FR_TYPE_F8_E4M3, work, wide);
}

static void widen_FP8(const tile *work, float *wide)
{
    widen_slice(FR_TYPE_FP8, work, wide);
}

/* There the float sums are touched at every step, so all must fit in registers. */
enum { FLOAT_ROWS = FR_MIN(TILE_ROWS, (REGISTERS - VECTORS - 1) / VECTORS) };

/* The most rows that a type has fused tiles for. They are dear to compile, so only the types that
 * most files are made of have all. Unpacking apart costs the rest little with 16-bit sums, but as
 * much as four rows where rows are cheaper, so there more types count as common. */
#define IS_COMMON(type) \
    (!NARROW_SUMS && \
     ((type) == FR_TYPE_Q5_K || (type) == FR_TYPE_Q5_0 || (type) == FR_TYPE_IQ4_XS || \
      (type) == FR_TYPE_IQ4_NL || (type) == FR_TYPE_MXFP4 || (type) == FR_TYPE_Q4_1 || \
      (type) == FR_TYPE_Q5_1))
#define FUSED_ROWS(type) \
    ((type) == FR_TYPE_Q4_0 || (type) == FR_TYPE_Q4_K || (type) == FR_TYPE_Q6_K || \
             (type) == FR_TYPE_Q8_0 || IS_COMMON(type) \
         ? TILE_ROWS \
     : (type) == FR_TYPE_Q2_K || (type) == FR_TYPE_Q3_K ? 4 \
                                                        : 1)

/* With more rows, such a type leads with a full tile that leaves what it unpacked for the rest. */
#ifdef PAIRS_ROWS
#define LEADS(type) false
#else
#define LEADS(type) (FUSED_ROWS(type) == TILE_ROWS)
#endif

/* Makes `name`: a table of tile functions, one for each count of rows up to `most`. */
/* clang-format off */
#define TILE(name, rows, most, body, ...) \
    static void name##_by_##rows(const tile *work) \
    { \
        if ((rows) <= (most)) body(__VA_ARGS__, rows, work); \
    }
#define TILES(name, ...) \
    TILE(name, 1, __VA_ARGS__) TILE(name, 2, __VA_ARGS__) TILE(name, 3, __VA_ARGS__) \
    TILE(name, 4, __VA_ARGS__) TILE(name, 5, __VA_ARGS__) TILE(name, 6, __VA_ARGS__) \
    TILE(name, 7, __VA_ARGS__) TILE(name, 8, __VA_ARGS__) \
    static const tile_fn name[] = {NULL, name##_by_1, name##_by_2, name##_by_3, name##_by_4, \
                                   name##_by_5, name##_by_6, name##_by_7, name##_by_8};

#define X(name, ...) \
    TILES(fused_##name, FUSED_ROWS(FR_TYPE_##name), fused_tile, FR_TYPE_##name, false) \
    static void leading_##name(const tile *work) \
    { \
        if (LEADS(FR_TYPE_##name)) fused_tile(FR_TYPE_##name, true, TILE_ROWS, work); \
    } \
    static void unpack_##name(const tile *work) \
    { \
        unpack_slice(FR_TYPE_##name, work); \
    }
FR_INTEGER_TYPES(X)
FR_COMPACT_TYPES(X)
#undef X
TILES(shared_CENTRED, TILE_ROWS, shared_tile, CENTRED)
TILES(shared_FLOORED, TILE_ROWS, shared_tile, FLOORED)
TILES(shared_FLOORED_5, TILE_ROWS, shared_tile, FLOORED_5)
TILES(shared_MULTIPLIED, TILE_ROWS, shared_tile, MULTIPLIED)
TILES(shared_FULL_BYTES, TILE_ROWS, shared_tile, FULL_BYTES)
TILES(shared_QUARTERED, NARROW_SUMS ? TILE_ROWS : 0, shared_tile, QUARTERED)
TILES(shared_TWO_MINIMA, TILE_ROWS, shared_tile, TWO_MINIMA)
TILES(shared_TWO_SCALES, TILE_ROWS, shared_tile, TWO_SCALES)
TILES(fused_F8_E4M3, FLOAT_ROWS, float_tile, FR_TYPE_F8_E4M3)
TILES(fused_FP8, FLOAT_ROWS, float_tile, FR_TYPE_FP8)
TILES(fused_F32, FLOAT_ROWS, float_tile, FR_TYPE_F32)
TILES(fused_F16, FLOAT_ROWS, float_tile, FR_TYPE_F16)
TILES(fused_BF16, FLOAT_ROWS, float_tile, FR_TYPE_BF16)

static const struct type_tiles {
    size_t group_bytes; /* of a panel, for 32 inputs */
    const tile_fn *fused;
    size_t fused_rows;
    tile_fn leading; /* or NULL */
    tile_fn unpack;
    const tile_fn *shared;
    void (*widen)(const tile *work, float *wide); /* for floats that are dear to decode */
} TILES_BY_TYPE[] = {
#define FLOATS(name, widening) \
    [FR_TYPE_##name] = {.group_bytes = FLOAT_GROUP_BYTES(FR_TYPE_##name), .fused = fused_##name, .widen = (widening)}
    FLOATS(F32, NULL), FLOATS(F16, NULL), FLOATS(BF16, NULL),
    FLOATS(F8_E4M3, widen_F8_E4M3), FLOATS(FP8, widen_FP8),
#undef FLOATS
#define X(name, label, form, bits, size, bytes) \
    [FR_TYPE_##name] = {(size_t)(bytes) * FR_INPUT_GROUP * PANEL / (size), fused_##name, \
                        FUSED_ROWS(FR_TYPE_##name), LEADS(FR_TYPE_##name) ? leading_##name : NULL, \
                        unpack_##name, FOR_KIND(shared_, form, bits), NULL},
#define Y(name, label, form, code_bits, bits, size, bytes, ...) X(name, label, form, bits, size, bytes)
    FR_COMPACT_TYPES(X)
    FR_INTEGER_TYPES(Y)
#undef Y
#undef X
};
/* clang-format on */

/* Every step prefetches the coming weights in proportion to its work, so memory stays busy
 * throughout: a pass then takes the longer of its reading and its arithmetic, not their sum. */
static void run_tile(tile_fn run, tile *work, size_t share)
{
    work->upcoming_step = share;
    run(work);
    work->upcoming += FR_DIV_UP(work->count, FR_INPUT_GROUP) * share;
}

/* Floats lie row by row, so their tiles can be of nearly equal size. */
static void multiply_floats(const struct type_tiles *own, const fr_product *p)
{
    const size_t tiles = FR_DIV_UP(p->rows, FLOAT_ROWS);
    const size_t smaller = p->rows / tiles;
    const size_t share = FR_DIV_UP(own->group_bytes, tiles);
    const bool widens = own->widen && tiles > 1;
    const tile_fn *by_rows = widens ? fused_F32 : own->fused;
    _Alignas(floats) float wide[FR_K_SLICE * PANEL];
    for (size_t first = 0; first < p->inputs; first += FR_K_SLICE) {
        const size_t at = first / FR_INPUT_GROUP * own->group_bytes;
        tile work = {.weights = p->panel + at,
                     .count = FR_MIN(FR_K_SLICE, p->inputs - first),
                     .row_stride = p->inputs,
                     .upcoming = p->upcoming + at,
                     .opening = first == 0};
        if (widens) {
            own->widen(&work, wide);
            work.weights = wide;
        }
        for (size_t t = 0, row = 0; t < tiles; t++) {
            const size_t rows = smaller + (t < p->rows - tiles * smaller);
            work.inputs = p->floats + row * p->inputs + first;
            work.sums = p->sums + row * PANEL;
            run_tile(by_rows[rows], &work, share);
            row += rows;
        }
    }
}

static void multiply_unpacked(const struct type_tiles *own, const fr_product *p)
{
    enum { UNPACKING = 4 }; /* takes about as long as this many rows */
    const size_t effort = p->rows + (own->leading ? 0 : UNPACKING);
    const size_t full_share = FR_DIV_UP(own->group_bytes * TILE_ROWS, effort);
    unpacked_group unpacked[FR_K_SLICE_GROUPS];
    for (size_t first = 0; first < p->inputs; first += FR_K_SLICE) {
        const size_t at = first / FR_INPUT_GROUP * own->group_bytes;
        const fr_input_group *inputs = p->groups + first / FR_INPUT_GROUP * p->rows;
        tile work = {.weights = p->panel + at,
                     .count = FR_MIN(FR_K_SLICE, p->inputs - first),
                     .upcoming = p->upcoming + at,
                     .opening = first == 0,
                     .unpacked = unpacked};
        if (!own->leading)
            run_tile(own->unpack, &work, FR_DIV_UP(full_share * UNPACKING, TILE_ROWS));
        for (size_t row = 0; row < p->rows; row += TILE_ROWS) {
            const size_t rows = FR_MIN(TILE_ROWS, p->rows - row);
            work.inputs = inputs + row * (work.count / FR_INPUT_GROUP);
            work.sums = p->sums + row * PANEL;
            run_tile(row == 0 && own->leading ? own->leading : own->shared[rows], &work,
                     FR_DIV_UP(full_share * rows, TILE_ROWS));
        }
    }
}

static void multiply(const fr_product *p)
{
    const struct type_tiles *own = &TILES_BY_TYPE[p->type->type];
    if (!own->shared) {
        multiply_floats(own, p);
    } else if (p->rows > own->fused_rows) {
        multiply_unpacked(own, p);
    } else {
        own->fused[p->rows](&(tile){.weights = p->panel,
                                    .count = p->inputs,
                                    .inputs = p->groups,
                                    .upcoming = p->upcoming,
                                    .upcoming_step = own->group_bytes,
                                    .sums = p->sums,
                                    .opening = true});
    }
}

static void store_sums(const float *sums, size_t rows, float *out, size_t stride, bool add)
{
    for (size_t row = 0; row < rows; row++, sums += PANEL, out += stride) {
        EACH (v, VECTORS) {
            const floats sum = load_floats(sums + v * LANES);
            store_floats(out + v * LANES, add ? load_floats(out + v * LANES) + sum : sum);
        }
    }
}

static void add_bias(float *sums, size_t rows, const float *bias)
{
    row_sums biases;
    EACH (v, VECTORS) biases[v] = load_floats(bias + v * LANES);
    for (size_t row = 0; row < rows; row++, sums += PANEL) {
        EACH (v, VECTORS) store_floats(sums + v * LANES, load_floats(sums + v * LANES) + biases[v]);
    }
}

static void add_weighted(const float *sums, size_t count, const uint32_t *rows,
                         const float *weights, float *totals)
{
    for (size_t i = 0; i < count; i++, sums += PANEL) {
        const floats weight = splat(weights[i]);
        float *total = totals + (size_t)rows[i] * PANEL;
        EACH (v, VECTORS) {
            store_floats(total + v * LANES, fused(weight, load_floats(sums + v * LANES),
                                                  load_floats(total + v * LANES)));
        }
    }
}
