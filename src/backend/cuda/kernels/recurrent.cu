/* Gated DeltaNet, Mamba-2 and gated short convolutions, as cpu/recurrent.c defines them.
 *
 * The convolution and the gates run for all rows at once. The rule itself goes row by row: a warp
 * keeps a strip of a head's state in shared memory, with a column for each lane. A short
 * convolution has no strips, and only its history to keep. */
#include "backend/cuda/kernels/heads.cuh"

enum { WARPS = FR_DELTA_THREADS / FR_WARP };

FR_DEVICE float *state_of(const fr_delta_layout &at, uint32_t slot, uint32_t layer)
{
    return at.slots + (size_t(slot) * at.layers + layer) * at.slot;
}

FR_DEVICE float *record_of(const fr_delta_layout &at, uint32_t output, uint32_t layer)
{
    return at.records + (size_t(output) * at.layers + layer) * at.record;
}

FR_DEVICE uint32_t key_head_of(const fr_delta_layout &at, uint32_t head)
{
    return at.heads_cycle ? head % at.key_heads : head / (at.value_heads / at.key_heads);
}

FR_DEVICE uint32_t values_of(const fr_delta_layout &at, uint32_t head)
{
    return at.first_value + head * at.value_size;
}

/* The input at `index` of a row's sequence: the slot's history, and then the row's ancestors. */
FR_DEVICE float input_at(const fr_delta_args &a, const fr_device_segment &segment,
                         uint64_t ancestry, bool fresh, uint32_t index, uint32_t channel)
{
    const uint32_t kept = a.at.taps - 1;
    if (index < kept) {
        const float *history = state_of(a.at, segment.state, a.layer) + a.at.history;
        return fresh ? 0 : history[index * a.at.channels + channel];
    }
    const uint32_t node = ancestry ? fr_ancestor(ancestry, index - kept) : index - kept;
    const size_t place = size_t(segment.first_row + node) * a.at.channels + channel;
    return a.at.rule == FR_SHORT_CONV_RULE ? a.inputs[place] * a.betas[place] : a.inputs[place];
}

/* One row, in a warp of the convolution. */
struct convolving {
    const fr_delta_args &a;
    fr_device_segment segment;
    uint64_t ancestry;
    uint32_t depth;
    bool fresh;
    float *record; /* or NULL */
    float *out;
};

/* A short convolution neither fuses its sums nor has a SiLU, and its result multiplies `out`. */
FR_DEVICE void convolve_head(const convolving &c, uint32_t first, uint32_t size, float *out)
{
    const uint32_t taps = c.a.at.taps;
    const float *bias = c.a.convolution_bias;
    const bool linear = c.a.at.rule == FR_SHORT_CONV_RULE;
    for (uint32_t d = fr_lane(); d < size; d += FR_WARP) {
        const float *weights = c.a.convolution + (first + d) * taps;
        float sum = bias ? bias[first + d] : -0.0F; /* which no sum notices */
        float input = 0;
        for (uint32_t tap = 0; tap < taps; tap++) {
            input = input_at(c.a, c.segment, c.ancestry, c.fresh, c.depth + tap, first + d);
            sum = linear ? sum + input * weights[tap] : fmaf(input, weights[tap], sum);
        }
        if (c.record) c.record[first + d] = input;
        out[d] = linear ? out[d] * sum : fr_times_sigmoid(sum, sum);
    }
}

/* An L2 norm is an RMS norm over the root of the size, and queries are divided by that again. */
FR_DEVICE void norm_head(float *head, uint32_t size, bool is_key)
{
    const float factor = fr_norm_factor(head, size, FR_L2_EPSILON / float(size));
    const float norm_weight = 1 / (is_key ? sqrtf(float(size)) : float(size));
    for (uint32_t d = fr_lane(); d < size; d += FR_WARP) head[d] = head[d] * factor * norm_weight;
}

FR_DEVICE void convolve_key_head(const convolving &c, uint32_t head)
{
    __shared__ float heads[WARPS][2][FR_MAX_HEAD_SIZE];
    const fr_delta_layout &at = c.a.at;
    const uint32_t size = at.key_size;
    for (uint32_t is_key = 0; is_key < 2; is_key++) {
        const uint32_t first = (is_key ? at.first_key : at.first_query) + head * size;
        float *own = heads[fr_warp()][is_key];
        convolve_head(c, first, size, own);
        if (at.rule == FR_DELTA_RULE) norm_head(own, size, is_key);
        for (uint32_t d = fr_lane(); d < size; d += FR_WARP) {
            c.out[first + d] = own[d];
            if (is_key && c.record) c.record[at.channels + head * size + d] = own[d];
        }
    }
    __syncwarp();
    float overlap = 0;
    for (uint32_t d = fr_lane() % 8; d < size; d += 8)
        overlap += heads[fr_warp()][0][d] * heads[fr_warp()][1][d];
#pragma unroll
    for (int mask = 4; mask > 0; mask /= 2) overlap += fr_shuffle_xor(overlap, mask);
    if (fr_lane() == 0) c.a.overlaps[blockIdx.x * at.key_heads + head] = overlap;
}

FR_DEVICE void find_gating(const convolving &c, uint32_t head)
{
    const fr_delta_args &a = c.a;
    const uint32_t index = blockIdx.x * a.at.value_heads + head;
    const float rate = a.rate[head], x = a.alphas[index] + a.step_bias[head];
    const fr_gating gating = a.at.rule == FR_MAMBA_RULE
                                 ? fr_mamba_gating(rate, x, a.least_step, a.most_step)
                                 : fr_gating{fr_delta_decay(rate, x), fr_sigmoid(a.betas[index])};
    a.gatings[index] = gating;
    if (c.record) c.record[a.at.decays + head] = gating.decay;
}

/* The grid is rows, then a warp for each key head and each value head. */
FR_KERNEL(convolve, FR_DELTA_THREADS)
{
    const fr_device_row row = a.batch.rows[blockIdx.x];
    const fr_device_segment segment = a.batch.segments[row.segment];
    const uint32_t root = a.batch.rows[segment.first_row].position;
    const uint32_t output = row.first_output + blockIdx.x - segment.first_row;
    const convolving c = {a,
                          segment,
                          row.ancestry,
                          row.position - root,
                          root == 0,
                          segment.tentative ? record_of(a.at, output, a.layer) : nullptr,
                          a.convolved + size_t(blockIdx.x) * a.at.channels};
    const uint32_t task = blockIdx.y * WARPS + fr_warp();
    if (task < a.at.key_heads) return convolve_key_head(c, task);
    const uint32_t head = task - a.at.key_heads;
    if (head >= a.at.value_heads) return;
    const bool has_state = a.at.rule != FR_SHORT_CONV_RULE;
    float *out = has_state ? c.out : a.gates + size_t(blockIdx.x) * a.at.channels;
    convolve_head(c, values_of(a.at, head), a.at.value_size, out + values_of(a.at, head));
    if (has_state && fr_lane() == 0) find_gating(c, head);
}

/* state = decay * state + key * change', in a lane's column. */
struct update {
    const float *key; /* NULL for none */
    float decay;
    float change;
};

struct reading {
    float by_key;
    float by_query;
};

/* A block of one warp, with 32 columns of a head's state. Its shared memory has, for each key
 * dimension, the update's key, the row's key and the row's query; and then the state. */
struct strip {
    const fr_delta_layout &at;
    uint32_t layer;

    __device__ uint32_t head() const
    {
        return blockIdx.x / at.strips;
    }

    __device__ uint32_t padded() const
    {
        return fr_div_up(at.key_size, FR_DELTA_STEP) * FR_DELTA_STEP;
    }

    __device__ float *column() const
    {
        return static_cast<float *>(fr_dynamic_shared()) + 4 * padded() + fr_lane();
    }

    __device__ float *column_in(uint32_t slot) const
    {
        return state_of(at, slot, layer) + blockIdx.x * at.key_size * FR_WARP + fr_lane();
    }

    __device__ void load(uint32_t slot, bool fresh) const
    {
        const float *from = column_in(slot);
        float *to = column();
#pragma unroll 16
        for (uint32_t d = 0; d < padded(); d++)
            to[d * FR_WARP] = d < at.key_size && !fresh ? from[d * FR_WARP] : 0;
    }

    __device__ void store(uint32_t slot) const
    {
        const float *from = column();
        float *to = column_in(slot);
#pragma unroll 8
        for (uint32_t d = 0; d < at.key_size; d++) to[d * FR_WARP] = from[d * FR_WARP];
    }

    __device__ update recorded(uint32_t output) const
    {
        const float *record = record_of(at, output, layer);
        return {record + at.channels + key_head_of(at, head()) * at.key_size,
                record[at.decays + head()], record[at.changes + blockIdx.x * FR_WARP + fr_lane()]};
    }

    /* Applies an update, and multiplies the result by a row's key and query, if there is a row. */
    __device__ reading sweep(const update &u, const float *key = nullptr,
                             const float *query = nullptr) const
    {
        auto *vectors = static_cast<float4 *>(fr_dynamic_shared());
        __syncwarp();
#pragma unroll 4
        for (uint32_t d = fr_lane(); d < padded(); d += FR_WARP) {
            const bool real = d < at.key_size;
            vectors[d] = {real && u.key ? u.key[d] : 0, real && key ? key[d] : 0,
                          real && query ? query[d] : 0, 0};
        }
        __syncwarp();
        reading sums = {};
        float *state = column();
        for (uint32_t first = 0; first < padded(); first += FR_DELTA_STEP) {
            float4 v[FR_DELTA_STEP];
            float values[FR_DELTA_STEP];
#pragma unroll
            for (uint32_t i = 0; i < FR_DELTA_STEP; i++)
                v[i] = vectors[first + i], values[i] = state[(first + i) * FR_WARP];
#pragma unroll
            for (uint32_t i = 0; i < FR_DELTA_STEP; i++) {
                if (u.key) {
                    values[i] = fmaf(v[i].x, u.change, u.decay * values[i]);
                    state[(first + i) * FR_WARP] = values[i];
                }
                sums = {fmaf(v[i].y, values[i], sums.by_key),
                        fmaf(v[i].z, values[i], sums.by_query)};
            }
        }
        return sums;
    }
};

/* Applies `pending`, and runs a row on the result. Returns the row's own update. */
FR_DEVICE update run_row(const fr_delta_args &a, const strip &s, uint32_t row,
                         const update &pending)
{
    const fr_delta_layout &at = a.at;
    const uint32_t key_head = key_head_of(at, s.head());
    const uint32_t column = blockIdx.x % at.strips * FR_WARP + fr_lane();
    float *own = a.convolved + size_t(row) * at.channels;
    const float *key = own + at.first_key + key_head * at.key_size;
    const float *query = own + at.first_query + key_head * at.key_size;
    const fr_gating g = a.gatings[row * at.value_heads + s.head()];
    const float overlap = a.overlaps[row * at.key_heads + key_head];
    const bool real = column < at.value_size;
    const float value = real ? own[values_of(at, s.head()) + column] : 0;
    const bool is_mamba = at.rule == FR_MAMBA_RULE;
    const float skipped = is_mamba ? a.skip[s.head()] * value : -0.0F;

    const reading sums = s.sweep(pending, key, query);
    if (!real) return {key, g.decay, 0};
    const float change = g.beta * (is_mamba ? value : value - g.decay * sums.by_key);
    own[values_of(at, s.head()) + column] = g.decay * sums.by_query + overlap * change + skipped;
    return {key, g.decay, change};
}

FR_DEVICE void run_chain(const fr_delta_args &a, const strip &s, const fr_device_segment &segment)
{
    update pending = {};
    for (uint32_t done = 0; done <= segment.rows; done++) {
        if (done < segment.rows) {
            pending = run_row(a, s, segment.first_row + done, pending);
        } else {
            s.sweep(pending);
        }
        for (uint32_t i = 0; i < segment.save_count; i++) {
            const fr_device_save save = a.batch.saves[segment.first_save + i];
            if (save.rows == done) s.store(save.slot);
        }
    }
    s.store(segment.state);
}

/* The slot takes the state after the root, which is certain. On turning to another branch, the
 * strip starts from there again and applies that branch's records. */
FR_DEVICE void run_tree(const fr_delta_args &a, const strip &s, const fr_device_segment &segment)
{
    uint64_t applied = 0;
    for (uint32_t node = 0; node < segment.rows; node++) {
        const fr_device_row row = a.batch.rows[segment.first_row + node];
        const uint64_t ancestors = row.ancestry & ~(uint64_t(1) << node);
        if (applied & ~ancestors) {
            s.load(segment.state, false);
            applied = 1;
        }
        update pending = {};
        for (uint64_t missing = ancestors & ~applied; missing; missing &= missing - 1) {
            if (pending.key) s.sweep(pending);
            pending = s.recorded(row.first_output + __ffsll(missing) - 1);
        }
        applied = ancestors;
        const float change = run_row(a, s, segment.first_row + node, pending).change;
        record_of(a.at, row.first_output + node,
                  a.layer)[a.at.changes + blockIdx.x * FR_WARP + fr_lane()] = change;
        if (node == 1) s.store(segment.state);
    }
}

/* The history that follows a chain's first `rows` rows. It may replace the one before them. */
FR_DEVICE void store_history(const fr_delta_args &a, const fr_device_segment &segment, bool fresh,
                             fr_device_save save, uint32_t channel)
{
    float *history = state_of(a.at, save.slot, a.layer) + a.at.history + channel;
    for (uint32_t i = 0; i + 1 < a.at.taps; i++)
        history[i * a.at.channels] = input_at(a, segment, 0, fresh, save.rows + i, channel);
}

/* The grid is a warp for each strip and then for each 32 channels of history, then segments. */
FR_KERNEL(update_state, FR_WARP)
{
    const fr_device_segment segment = a.batch.segments[blockIdx.y];
    const bool fresh = a.batch.rows[segment.first_row].position == 0;
    const uint32_t strips = a.at.value_heads * a.at.strips;
    if (blockIdx.x < strips) {
        const strip s = {a.at, a.layer};
        s.load(segment.state, fresh);
        return segment.tentative && segment.rows > 1 ? run_tree(a, s, segment)
                                                     : run_chain(a, s, segment);
    }
    const uint32_t channel = (blockIdx.x - strips) * FR_WARP + fr_lane();
    if (channel >= a.at.channels) return;
    for (uint32_t i = 0; i < segment.save_count; i++)
        store_history(a, segment, fresh, a.batch.saves[segment.first_save + i], channel);
    store_history(a, segment, fresh, {segment.tentative ? 1 : segment.rows, segment.state},
                  channel);
}

/* The grid is rows, then a warp for each value head. DeltaNet norms a head before its gate. */
FR_KERNEL(gate_heads, FR_DELTA_THREADS)
{
    const fr_delta_layout &at = a.at;
    const uint32_t head = blockIdx.y * WARPS + fr_warp();
    if (head >= at.value_heads) return;
    const float *outputs = a.convolved + size_t(blockIdx.x) * at.channels + values_of(at, head);
    const size_t first = (size_t(blockIdx.x) * at.value_heads + head) * at.value_size;
    float *gates = a.gates + first;
    if (at.rule == FR_MAMBA_RULE) {
        for (uint32_t d = fr_lane(); d < at.value_size; d += FR_WARP)
            a.inputs[first + d] = fr_glu(FR_SILU, {}, gates[d], outputs[d]);
        return;
    }
    const float factor = fr_norm_factor(outputs, at.value_size, a.epsilon);
    for (uint32_t d = fr_lane(); d < at.value_size; d += FR_WARP)
        gates[d] = fr_glu(FR_SILU, {}, gates[d], outputs[d] * factor * a.norm_weight[d]);
}

/* The grid is as update_state's, with layers in the place of segments. */
FR_KERNEL(keep_state, FR_WARP)
{
    __shared__ fr_device_path path;
    fr_fetch_path(a.path, path);
    const fr_delta_layout &at = a.at;
    const uint32_t strips = at.value_heads * at.strips;
    if (blockIdx.x < strips) {
        const strip s = {at, blockIdx.y};
        s.load(path.state, false);
        for (uint32_t i = 1; i < path.length; i++)
            s.sweep(s.recorded(path.first_output + path.rows[i]));
        return s.store(path.state);
    }
    const uint32_t channel = (blockIdx.x - strips) * FR_WARP + fr_lane();
    float *history = state_of(at, path.state, blockIdx.y) + at.history + channel;
    for (uint32_t i = 0, kept = at.taps - 1; channel < at.channels && i < kept; i++) {
        const uint32_t index = i + path.length - 1;
        history[i * at.channels] =
            index < kept ? history[index * at.channels]
                         : record_of(at, path.first_output + path.rows[index - kept + 1],
                                     blockIdx.y)[channel];
    }
}
