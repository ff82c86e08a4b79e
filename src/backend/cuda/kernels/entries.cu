/* Applies norms and RoPE to queries, keys and values, and writes the last two to their pages. */
#include "backend/cuda/kernels/pages.cuh"

FR_DEVICE void read_head(const fr_device_heads &heads, uint32_t head, uint32_t size,
                         uint32_t normed_size, float epsilon, float *out)
{
    const float *in = fr_head_of(heads, blockIdx.x, head);
    for (uint32_t d = fr_lane(); d < size; d += FR_WARP) out[d] = in[d];
    if (heads.normed) {
        const float factor = fr_norm_factor(out, normed_size, epsilon);
        for (uint32_t d = fr_lane(); d < normed_size; d += FR_WARP)
            out[d] = heads.norm_weight ? out[d] * factor * heads.norm_weight[d] : out[d] * factor;
    }
    __syncwarp();
}

/* Dimension d of a head after RoPE. As on the CPU, adjacent pairs come out as halves. */
FR_DEVICE float with_rope(const fr_prepare_args &a, const float *head, uint32_t d)
{
    const uint32_t still = a.layer.latent ? a.layer.values.size : 0;
    if (!a.angles || d < still || d >= still + 2 * a.pairs) return head[d];
    const bool second = d >= still + a.pairs;
    const uint32_t pair = d - still - (second ? a.pairs : 0);
    const float x = head[still + (a.adjacent ? 2 * pair : pair)];
    const float y = head[still + (a.adjacent ? 2 * pair + 1 : a.pairs + pair)];
    const float *angles = a.angles + size_t(blockIdx.x) * 2 * a.pairs;
    const float cosine = angles[pair], sine = angles[a.pairs + pair];
    return second ? fr_rotated_y(x, y, cosine, sine) : fr_rotated_x(x, y, cosine, sine);
}

/* A warp quantizes the vector whose dimensions `at` gives, and returns its scale. */
template <class At, class Store> FR_DEVICE float quantize_head(uint32_t size, At at, Store store)
{
    float sum = 0;
    for (uint32_t d = fr_lane() % FR_SUM_LANES; d < size; d += FR_SUM_LANES) {
        const float value = at(d);
        sum += value * value;
    }
    __syncwarp();
    const float norm = fr_head_norm(fr_warp_sum(sum)), inverse = fr_head_inverse(norm);
    for (uint32_t d = fr_lane(); d < size; d += FR_WARP)
        store(d, inverse != 0 ? fr_head_quant(at(d), inverse) : int16_t(0));
    return fr_head_scale(norm);
}

FR_DEVICE void prepare_query(const fr_prepare_args &a, uint32_t position, uint32_t index,
                             float *head)
{
    const uint32_t size = a.layer.keys.size;
    const uint32_t own = a.layer.latent ? a.layer.values.size : size;
    read_head(a.queries, index, own, own, a.epsilon, head);
    if (own < size) read_head(a.query_tails, index, size - own, size - own, a.epsilon, head + own);
    const float factor =
        fr_query_scale(a.scale, a.growth, a.growth_period, position + a.growth_offset);
    float *out = a.prepared + (size_t(blockIdx.x) * a.query_heads + index) * (size + 1);
    const float scale = quantize_head(
        size, [&](uint32_t d) { return with_rope(a, head, d) * factor; },
        [&](uint32_t d, int16_t quant) { out[d] = quant; });
    if (fr_lane() == 0) out[size] = scale;
}

/* A warp has the 32 dimensions of a group. */
FR_DEVICE void store_byte(const fr_kv_entry &entry, const fr_paged_vectors &v, uint32_t d,
                          int16_t quant)
{
    int largest = fr_most<int>(quant, -quant);
#pragma unroll
    for (int mask = FR_WARP / 2; mask > 0; mask /= 2)
        largest = fr_most(largest, fr_shuffle_xor(largest, mask));
    const uint8_t multiplier = fr_kv_multiplier(largest);
    entry.piece(v, d / FR_LANE_BYTES)[d % FR_LANE_BYTES] = uint8_t(fr_kv_byte(quant, multiplier));
    if (fr_lane() == 0) *entry.multiplier(v, d / FR_KV_GROUP) = multiplier;
}

FR_KERNEL(prepare_heads, FR_STORE_THREADS)
{
    __shared__ float heads[FR_STORE_THREADS / FR_WARP][FR_MAX_HEAD_SIZE];
    float *head = heads[fr_warp()];
    const fr_paged_layer &layer = a.layer;
    const fr_device_row row = a.batch.rows[blockIdx.x];
    uint32_t index = blockIdx.y * (FR_STORE_THREADS / FR_WARP) + fr_warp();
    if (index < a.query_heads) return prepare_query(a, row.rope_position, index, head);

    index -= a.query_heads;
    const bool is_key = index < layer.heads;
    if (!a.keys.first || index >= (layer.latent ? 1 : 2) * layer.heads) return;
    const fr_paged_vectors &v = is_key ? layer.keys : layer.values;
    index %= layer.heads;
    read_head(is_key ? a.keys : a.values, index, v.size, layer.latent ? layer.values.size : v.size,
              a.epsilon, head);
    const fr_kv_entry entry = fr_seen_entry(a.batch, layer, row, row.position, index);
    const float scale = quantize_head(
        v.size, [&](uint32_t d) { return is_key ? with_rope(a, head, d) : head[d]; },
        [&](uint32_t d, int16_t quant) {
            if (layer.quantized) {
                store_byte(entry, v, d, quant);
            } else {
                reinterpret_cast<int16_t *>(entry.piece(v, d / 8))[d % 8] = quant;
            }
        });
    if (fr_lane() == 0) *entry.scale(v) = scale;
}

FR_DEVICE void copy_vector(const fr_kv_entry &from, const fr_kv_entry &to,
                           const fr_paged_vectors &v, bool quantized)
{
    const uint32_t pieces = fr_div_up(quantized ? v.size : 2 * v.size, FR_LANE_BYTES);
    for (uint32_t i = fr_lane(); i < pieces; i += FR_WARP)
        *reinterpret_cast<uint4 *>(to.piece(v, i)) = *reinterpret_cast<uint4 *>(from.piece(v, i));
    if (quantized && fr_lane() < v.size / FR_KV_GROUP)
        *to.multiplier(v, fr_lane()) = *from.multiplier(v, fr_lane());
    if (fr_lane() == 0) *to.scale(v) = *from.scale(v);
}
static_assert(FR_MAX_HEAD_SIZE / FR_KV_GROUP <= FR_WARP, "a lane copies one multiplier");

FR_KERNEL(keep_entries, FR_ATTEND_THREADS)
{
    __shared__ fr_device_path path;
    fr_fetch_path(a.path, path);
    const fr_paged_layer layer = a.layers[blockIdx.x];
    for (uint32_t task = layer.heads + fr_warp(); task < path.length * layer.heads;
         task += FR_ATTEND_THREADS / FR_WARP) {
        const uint32_t depth = task / layer.heads, head = task % layer.heads;
        const uint32_t position = path.root + depth;
        const fr_kv_entry from = fr_draft_entry(layer, path.first_output + path.rows[depth], head);
        const fr_kv_entry to = fr_paged_entry(
            layer, path.pages[position / FR_PAGE - path.root / FR_PAGE], position, head);
        copy_vector(from, to, layer.keys, layer.quantized);
        if (!layer.latent) copy_vector(from, to, layer.values, layer.quantized);
    }
}
