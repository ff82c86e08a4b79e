/* The definition of every product, in plain C, on the file's own layout. */
#include "backend/cpu/recurrent_kernels.h"
#include "backend/cpu/softmax.h"

static void pack(const fr_type_info *type, const uint8_t *rows, size_t inputs, uint8_t *panel)
{
    memcpy(panel, rows, fr_type_bytes(type, inputs));
}

static void read_channel(const fr_type_info *type, const uint8_t *panel, size_t inputs,
                         size_t channel, float *weights)
{
    (void)channel;
    fr_type_decode(type, panel, inputs, weights);
}

static void quantize(const fr_type_info *type, const float *row, size_t count,
                     fr_input_group *groups, size_t stride)
{
    (void)type;
    for (size_t g = 0; g < count; g++) {
        fr_input_group *group = &groups[g * stride];
        quantize_group(row + g * FR_INPUT_GROUP, largest_magnitude(row + g * FR_INPUT_GROUP),
                       group);
        int32_t sums[2] = {0};
        for (size_t i = 0; i < FR_INPUT_GROUP; i++) sums[i / 16] += group->quants[i];
        group->sum = group->scale * (float)(sums[0] + sums[1]);
        for (size_t h = 0; h < 2; h++) group->half_sums[h] = group->scale * (float)sums[h];
    }
}

static bool same_input(const fr_type_info *a, const fr_type_info *b)
{
    (void)a, (void)b;
    return true;
}

static float add_group(float sum, const fr_weight_group *w, fr_group_form form,
                       const fr_input_group *x)
{
    int32_t dots[2] = {0};
    for (size_t h = 0; h < 2; h++) {
        for (size_t i = 16 * h; i < 16 * h + 16; i++) dots[h] += w->quants[i] * x->quants[i];
        dots[h] *= w->multiplier[h];
    }
    if (form == FR_TWO_SCALES) {
        for (size_t h = 0; h < 2; h++) sum = fmaf((float)dots[h], w->scale[h] * x->scale, sum);
        return sum;
    }
    sum = fmaf((float)(dots[0] + dots[1]), w->scale[0] * x->scale, sum);
    if (form == FR_TWO_MINIMA) {
        for (size_t h = 0; h < 2; h++) sum = fmaf(w->minimum[h], x->half_sums[h], sum);
    }
    return form == FR_WITH_MINIMUM ? fmaf(w->minimum[0], x->sum, sum) : sum;
}

static void add_integer_k_slice(const fr_product *p, size_t first, size_t count)
{
    const fr_type_info *type = p->type;
    const size_t groups = count / FR_INPUT_GROUP;
    fr_weight_group weights[FR_K_SLICE_GROUPS];
    for (size_t g = 0; g < groups; g++) {
        const size_t at = first + g * FR_INPUT_GROUP;
        type->unpack(p->panel + fr_type_bytes(type, at), at % type->block_size / FR_WEIGHT_GROUP,
                     &weights[g]);
    }
    const fr_input_group *x = p->groups + first / FR_INPUT_GROUP * p->rows;
    for (size_t row = 0; row < p->rows; row++) {
        float sum = 0;
        for (size_t g = 0; g < groups; g++) sum = add_group(sum, &weights[g], type->form, x++);
        p->sums[row] += sum;
    }
}

static void add_float_k_slice(const fr_product *p, size_t first, size_t count)
{
    float weights[FR_K_SLICE];
    fr_type_decode(p->type, p->panel + fr_type_bytes(p->type, first), count, weights);
    for (size_t row = 0; row < p->rows; row++) {
        const float *x = p->floats + row * p->inputs + first;
        float sum = 0;
        for (size_t i = 0; i < count; i++) sum = fmaf(weights[i], x[i], sum);
        p->sums[row] += sum;
    }
}

static void multiply(const fr_product *p)
{
    for (size_t row = 0; row < p->rows; row++) p->sums[row] = 0;
    for (size_t first = 0; first < p->inputs; first += FR_K_SLICE) {
        const size_t count = FR_MIN(FR_K_SLICE, p->inputs - first);
        (p->type->unpack ? add_integer_k_slice : add_float_k_slice)(p, first, count);
    }
}

static void store_sums(const float *sums, size_t rows, float *out, size_t stride, bool add)
{
    for (size_t row = 0; row < rows; row++, out += stride)
        *out = add ? *out + sums[row] : sums[row];
}

static void add_bias(float *sums, size_t rows, const float *bias)
{
    for (size_t row = 0; row < rows; row++) sums[row] += *bias;
}

static void add_weighted(const float *sums, size_t count, const uint32_t *rows,
                         const float *weights, float *totals)
{
    for (size_t i = 0; i < count; i++) totals[rows[i]] = fmaf(weights[i], sums[i], totals[rows[i]]);
}

static void widen_page(const fr_page_layout *layout, const uint8_t *page, size_t visible,
                       int16_t *keys, int16_t *values)
{
    const size_t width = layout->value_width;
    for (size_t p = 0; p < visible; p++) {
        for (size_t d = 0; d < 2 * layout->key_pairs; d++) {
            const size_t at = fr_paired_index(d, p, FR_PAGE);
            const uint8_t multiplier =
                page[layout->key_multipliers + d / FR_KV_GROUP * FR_PAGE + p];
            keys[at] = (int16_t)((int8_t)page[at] * multiplier);
        }
        for (size_t d = 0; values && d < width; d++) {
            const size_t at = fr_paired_index(p, d, width);
            const size_t group = fr_paired_index(p, d / FR_KV_GROUP, width / FR_KV_GROUP);
            values[at] = (int16_t)((int8_t)page[layout->values + at] *
                                   page[layout->value_multipliers + group]);
        }
    }
}

/* The sum over k of left[k] * right[k][n]. Only what a mask hides can overflow, so it wraps. */
static int32_t paired_dot(const int16_t *left, const int16_t *right, size_t depth, size_t n,
                          size_t width)
{
    uint32_t sum = 0;
    for (size_t k = 0; k < depth; k++)
        sum += (uint32_t)(left[k] * right[fr_paired_index(k, n, width)]);
    return (int32_t)sum;
}

static void attend(const fr_page_attention *a)
{
    const size_t size = 2 * a->key_pairs;
    for (size_t q = 0; q < a->count; q++) {
        fr_query *query = &a->queries[q];
        float scores[FR_PAGE] = {0};
        for (size_t p = 0; p < a->visible; p++) {
            const int32_t dot = paired_dot(a->vectors + q * size, a->keys, size, p, FR_PAGE);
            scores[p] = fr_score(dot, a->key_scales[p], query->scale);
        }
        fr_softmax page;
        if (!mask_scores(a, query, scores, &page.max)) continue;
        page.sum = weigh_scores(scores, a->value_scales, page.max);
        int16_t weights[FR_PAGE];
        const float scale = quantize_weights(scores, sum_of_page(scores), weights);

        float mixed[FR_MAX_HEAD_SIZE];
        for (size_t d = 0; d < a->value_width; d++)
            mixed[d] = (float)paired_dot(weights, a->values, a->visible, d, a->value_width) * scale;
        merge(&query->total, a->mixed + q * a->value_width, page, mixed, a->value_width);
    }
}

static uint32_t read_memory(const uint8_t *bytes, size_t size)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < size / sizeof sum; i++) sum += ((const uint32_t *)bytes)[i];
    return sum;
}

const fr_kernels fr_kernels_portable = {
    .name = "portable",
    .panel = 1,
    .tile_rows = 1,
    .pack = pack,
    .read_channel = read_channel,
    .quantize = quantize,
    .same_input = same_input,
    .multiply = multiply,
    .store_sums = store_sums,
    .add_bias = add_bias,
    .add_weighted = add_weighted,
    .widen_page = widen_page,
    .attend = attend,
    .read_memory = read_memory,
    ROWWISE_KERNELS,
    RECURRENT_KERNELS,
};
