#include "quantize/tensors.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "model/heads/head.h"

/* One of the checkpoint's tensors. */
typedef struct item {
    const fr_tensor *source;
    fr_binding binding;
    uint64_t order;
} item;

typedef struct planner {
    const fr_conversion *conversion;
    const fr_model *model;
    const fr_shape *shape;
    fr_transfer *transfer;
    uint8_t *const *rounded;
    item *items;
    size_t count;
} planner;

/* ---- Each tensor's place and type ---- */

/* The MTP layer follows the model's last. */
static fr_binding binding_of(const planner *p, size_t index)
{
    const fr_draft_head *mtp = p->conversion->mtp;
    if (!mtp || !p->model->bindings[index].spare || !mtp->bindings[index].type)
        return p->model->bindings[index];
    fr_binding binding = mtp->bindings[index];
    binding.place.layer = p->shape->layers;
    return binding;
}

/* Mostly that which loading would give it. But loading leaves tables as they are stored. */
static const fr_type_info *type_of(const planner *p, const item *it)
{
    fr_place place = it->binding.place;
    const fr_type_info *type = it->binding.type;
    if (type->type == FR_TYPE_FP8) type = fr_type_by_number(FR_TYPE_BF16); /* it is only ours */
    const bool embeds = p->model->pooling.kind != FR_GENERATES;
    if (place.role == FR_ROLE_POSITIONS || place.role == FR_ROLE_TOKEN_TYPES)
        return fr_type_by_number(FR_TYPE_F32);
    if (place.role == FR_ROLE_HEAD_EMBEDDING || (embeds && place.role == FR_ROLE_EMBEDDING)) {
        if (embeds) place.role = FR_ROLE_OUTPUT; /* as for any model without an output matrix */
        if (type->block_size > 1) return type;
        return fr_recipe_type(p->model->recipe, place, p->shape->layers, p->shape->width);
    }
    if (place.role == FR_ROLE_LAYER_PROJECTION && type->block_size > 1) /* as in llama.cpp */
        return it->source->type->type == FR_TYPE_BF16 ? it->source->type
                                                      : fr_type_by_number(FR_TYPE_F16);
    /* Values lose the most for their size, and are small where heads share them. */
    if (p->rounded && place.role == FR_ROLE_VALUE && type->type == FR_TYPE_Q4_0)
        return fr_type_by_number(FR_TYPE_Q8_0);
    return type;
}

/* Spare tensors go last. Those with the same place keep the order that they had. */
static uint64_t order_of_use(fr_binding binding, size_t index)
{
    const fr_place place = binding.place;
    if (binding.spare) return (uint64_t)1 << 63 | index;
    const uint64_t stage = place.role == FR_ROLE_EMBEDDING        ? 0
                           : place.role >= FR_ROLE_ATTENTION_NORM ? place.layer + 1
                                                                  : UINT16_MAX;
    return stage << 40 | (uint64_t)place.role << 32 | (uint64_t)place.bias << 31 | index;
}

static int by_use(const void *a, const void *b)
{
    const item *x = a, *y = b;
    return (x->order > y->order) - (x->order < y->order);
}

static void list_items(planner *p)
{
    const fr_checkpoint *input = p->model->checkpoint;
    p->items = fr_transfer_alloc(p->transfer, input->tensor_count, sizeof *p->items);
    if (!p->items) return;
    for (; p->count < input->tensor_count; p->count++) {
        item *it = &p->items[p->count];
        *it = (item){&input->tensors[p->count], binding_of(p, p->count), 0};
        it->order = order_of_use(it->binding, p->count);
        if (!it->binding.spare) it->binding.type = type_of(p, it);
    }
    qsort(p->items, p->count, sizeof *p->items, by_use);
}

static const item *find(const planner *p, fr_role role, size_t layer, bool bias)
{
    for (const item *it = p->items; it < p->items + p->count && !it->binding.spare; it++) {
        const fr_place place = it->binding.place;
        if (place.role == role && place.layer == layer && place.bias == bias) return it;
    }
    return NULL;
}

static fr_stretch whole(const planner *p, const item *it)
{
    const fr_tensor *source = it->source;
    return (fr_stretch){
        fr_transfer_rows(p->transfer, source, source->shape[0]), .adjust = it->binding.adjust,
        .made = p->rounded ? p->rounded + (source - p->model->checkpoint->tensors) : NULL};
}

/* ---- Orders of rows ---- */

static int32_t *in_order(const planner *p, size_t count)
{
    int32_t *order = fr_transfer_alloc(p->transfer, count, sizeof *order);
    for (size_t i = 0; order && i < count; i++) order[i] = (int32_t)i;
    return order;
}

/* GGUF's RoPE pairs neighbours (2i, 2i + 1), and Hugging Face's pairs halves (i, i + size / 2). */
static const int32_t *pair_order(const planner *p, fr_place place, size_t count)
{
    const fr_layer_shape *layer = &p->shape->layer[FR_MIN(place.layer, p->shape->layers - 1)];
    const size_t size = layer->head_size;
    const size_t rotated =
        place.role == FR_ROLE_QKV ? (p->shape->heads + layer->kv_heads) * size : count;
    int32_t *order = in_order(p, count);
    for (size_t i = 0; order && i < rotated; i++) {
        const size_t within = i % size;
        order[i] = (int32_t)(i - within + within / 2 + within % 2 * (size / 2));
    }
    return order;
}

/* A folder's DeltaNet has the value heads of one key head side by side. GGUF's cycle through the
 * key heads. Each head has `size` of the last places of all `count`. */
static const int32_t *cycle_order(const planner *p, size_t size, size_t count)
{
    const fr_recurrent_shape *r = &p->shape->recurrent;
    if (!p->conversion->conventions.cycles_heads) return NULL;
    const size_t first = count - r->value_heads * size, group = r->value_heads / r->key_heads;
    int32_t *order = in_order(p, count);
    for (size_t i = 0; order && first + i < count; i++) {
        const size_t head = i / size, source = head % r->key_heads * group + head / r->key_heads;
        order[first + i] = (int32_t)(first + source * size + i % size);
    }
    return order;
}

/* For a matrix's outputs, or a vector's elements. NULL if they stay as they are. */
static const int32_t *order_of_outputs(const planner *p, fr_place place, size_t count)
{
    switch (place.role) {
    case FR_ROLE_QUERY:
    case FR_ROLE_KEY:
    case FR_ROLE_QKV:
        return fr_conversion_pairs_rows(p->conversion) ? pair_order(p, place, count) : NULL;
    case FR_ROLE_DELTA_QKV:
    case FR_ROLE_DELTA_GATE:
    case FR_ROLE_DELTA_CONV: return cycle_order(p, p->shape->recurrent.value_size, count);
    case FR_ROLE_DELTA_ALPHA:
    case FR_ROLE_DELTA_BETA:
    case FR_ROLE_DELTA_DECAY:
    case FR_ROLE_DELTA_STEP: return cycle_order(p, 1, count);
    default: return NULL;
    }
}

/* A folder's tensor, with its rows and columns in GGUF's order. */
static fr_stretch reordered(const planner *p, const item *it)
{
    const fr_place place = it->binding.place;
    fr_stretch s = whole(p, it);
    s.width = s.view.inputs;
    if (it->source->dims <= 1) {
        s.columns = order_of_outputs(p, place, s.width);
        return s;
    }
    s.view.listed = order_of_outputs(p, place, s.view.outputs);
    if (place.role == FR_ROLE_DELTA_OUTPUT)
        s.columns = cycle_order(p, p->shape->recurrent.value_size, s.width);
    if (place.role == FR_ROLE_POSITIONS) {
        s.view.first_row = p->shape->first_position;
        s.view.outputs -= p->shape->first_position;
    }
    return s;
}

/* ---- A folder's tensors ---- */

static void declare(const planner *p, fr_place place, const fr_type_info *type, size_t dims,
                    const uint64_t *shape)
{
    const fr_place bare = {.role = place.role, .layer = place.layer, .bias = place.bias};
    fr_transfer_declare(p->transfer, fr_place_name(bare, FR_FORMAT_GGUF).text, type, dims, shape);
}

static fr_place as(fr_role role, const item *it)
{
    fr_place place = it->binding.place;
    place.role = role;
    return place;
}

static void put(const planner *p, const item *it, fr_role role, fr_stretch s)
{
    declare(p, as(role, it), it->binding.type, it->source->dims > 1 ? 2 : 1,
            (uint64_t[]){s.view.inputs, s.view.outputs});
    fr_transfer_add(p->transfer, s);
}

static void put_halves(const planner *p, const item *it, fr_role first, fr_role second)
{
    fr_stretch s = whole(p, it);
    s.view.outputs /= 2;
    put(p, it, first, s);
    s.view.first_row = s.view.outputs;
    put(p, it, second, s);
}

static void put_joined(const planner *p, fr_role role, const item *first, const item *second)
{
    const fr_stretch a = reordered(p, first), b = reordered(p, second);
    declare(p, as(role, first), first->binding.type, 2,
            (uint64_t[]){a.view.inputs, a.view.outputs + b.view.outputs});
    fr_transfer_add(p->transfer, a);
    fr_transfer_add(p->transfer, b);
}

/* Qwen3-Next has each key head's queries, keys, values and gates together. */
static void put_interleaved(const planner *p, const item *it)
{
    const fr_recurrent_shape *r = &p->shape->recurrent;
    fr_stretch s = whole(p, it);
    const size_t count = s.view.outputs, channels = fr_recurrent_channels(r);
    int32_t *rows = in_order(p, count);
    if (!rows) return;
    for (size_t i = 0; i < count; i++)
        rows[i] = (int32_t)fr_interleaved_row(r, FR_ROLE_DELTA_QKVZ, i);
    s.view.listed = rows;
    s.view.outputs = channels;
    put(p, it, FR_ROLE_DELTA_QKV, s);
    s.view.listed = rows + channels;
    s.view.outputs = count - channels;
    put(p, it, FR_ROLE_DELTA_GATE, s);
}

/* llama.cpp has some of Mamba's vectors as a row for each head, or for each group. */
static void put_in_rows(const planner *p, const item *it, size_t rows)
{
    const fr_stretch s = whole(p, it);
    declare(p, it->binding.place, it->binding.type, 2,
            (uint64_t[]){s.view.inputs * s.view.outputs / rows, rows});
    fr_transfer_add(p->transfer, s);
}

/* GGUF keeps each head's keys, transposed, apart from its values. */
static void put_latent_expansion(const planner *p, const item *it)
{
    const size_t heads = p->shape->heads, rank = p->shape->latent.rank;
    const size_t values = p->shape->layer->value_size;
    const size_t keys = p->shape->layer->head_size - p->shape->rope.dims;
    const fr_place place = as(FR_ROLE_LATENT_KEYS, it);
    declare(p, place, fr_recipe_type(p->model->recipe, place, p->shape->layers, keys), 3,
            (uint64_t[]){keys, rank, heads});
    for (size_t h = 0; h < heads; h++) {
        fr_view view = fr_view_rows(it->source, h * (keys + values), rank);
        view.inputs = keys;
        view.transposed = true;
        fr_transfer_add(p->transfer, (fr_stretch){.view = view});
    }
    declare(p, as(FR_ROLE_LATENT_VALUES, it), it->binding.type, 3,
            (uint64_t[]){rank, values, heads});
    for (size_t h = 0; h < heads; h++) {
        const fr_view view = fr_view_rows(it->source, h * (keys + values) + keys, values);
        fr_transfer_add(p->transfer, (fr_stretch){.view = view});
    }
}

/* Stacks `parts` parts of `count` experts, from the views that binding made of them. */
static void put_stack(const planner *p, fr_place place, const fr_expert_source *sources,
                      size_t parts, size_t count, size_t dims)
{
    const fr_view *first = sources->views;
    declare(p, place, sources->type, dims,
            (uint64_t[]){first->inputs, parts * first->outputs, count});
    for (size_t i = 0; i < count * parts; i++)
        fr_transfer_add(p->transfer, (fr_stretch){.view = sources[i % parts].views[i / parts]});
}

static void put_expert_biases(const planner *p, fr_place place, const fr_expert_source *source)
{
    const fr_expert_bias *bias = &source->bias;
    const size_t outputs = source->views->outputs;
    int32_t *columns = bias->vector ? in_order(p, outputs) : NULL;
    if (!columns) return;
    for (size_t i = 0; i < outputs; i++) columns[i] = (int32_t)(bias->first + i * bias->step);
    const fr_view rows =
        fr_transfer_rows(p->transfer, fr_vector_source(bias->vector), bias->stride);
    place.bias = true;
    declare(p, place, fr_type_by_number(FR_TYPE_F32), 2, (uint64_t[]){outputs, rows.outputs});
    fr_transfer_add(p->transfer, (fr_stretch){rows, columns, .width = outputs});
}

static void put_experts(const planner *p, size_t layer)
{
    static const fr_role ROUTED[] = {FR_ROLE_EXPERTS_GATE, FR_ROLE_EXPERTS_UP,
                                     FR_ROLE_EXPERTS_DOWN};
    static const fr_role SHARED[] = {FR_ROLE_SHARED_GATE, FR_ROLE_SHARED_UP, FR_ROLE_SHARED_DOWN};
    const fr_mixture *mixture = layer < p->shape->layers
                                    ? p->model->network.layers[layer].mixture
                                    : p->conversion->mtp->network.layers->mixture;
    const size_t count = mixture->rules.experts;
    fr_expert_source sources[FR_EXPERT_PARTS];
    for (fr_expert_part i = 0; i < FR_EXPERT_PARTS; i++)
        sources[i] = fr_experts_source(mixture->experts, i);
    const bool fused = p->conversion->conventions.fused_experts && !sources->bias.vector;
    if (fused) put_stack(p, fr_place_at(FR_ROLE_EXPERTS_GATE_UP, layer), sources, 2, count, 3);
    const fr_expert_part first = p->shape->ungated ? FR_UP : FR_GATE;
    for (size_t i = fused ? FR_DOWN : first; i < FR_EXPERT_PARTS; i++) {
        put_stack(p, fr_place_at(ROUTED[i], layer), &sources[i], 1, count, 3);
        put_expert_biases(p, fr_place_at(ROUTED[i], layer), &sources[i]);
    }
    for (fr_expert_part i = first; mixture->shared && i < FR_EXPERT_PARTS; i++) {
        const fr_expert_source shared = fr_experts_source(mixture->shared, i);
        put_stack(p, fr_place_at(SHARED[i], layer), &shared, 1, 1, 2);
    }
}

/* A decoder that reranks keeps only the rows of its output matrix for yes and no. */
static void put_verdicts(const planner *p, const item *it)
{
    const fr_pooling *pooling = &p->model->pooling;
    fr_view view = fr_view_rows(it->source, 0, FR_COUNT_OF(pooling->verdicts));
    view.listed = pooling->verdicts;
    declare(p, fr_place_at(FR_ROLE_CLASSIFIER, 0), fr_type_by_number(FR_TYPE_F32), 2,
            (uint64_t[]){view.inputs, view.outputs});
    fr_transfer_add(p->transfer, (fr_stretch){.view = view});
}

static fr_role role_in_file(const planner *p, const item *it)
{
    const fr_role role = it->binding.place.role;
    if (role == FR_ROLE_FFN_NORM && p->conversion->conventions.late_ffn_norm)
        return FR_ROLE_ATTENTION_POST_NORM;
    if (role == FR_ROLE_OUTPUT_NORM && p->conversion->conventions.early_output_norm)
        return FR_ROLE_EMBEDDING_NORM;
    if (role != FR_ROLE_DENSE_2) return role;
    const char *first = p->model->pooling.dense[0].folder; /* each module has the one role */
    return strncmp(it->source->name, first, strlen(first)) == 0 ? role : FR_ROLE_DENSE_3;
}

/* Each row is a tensor and the two that it is made of. */
static const fr_role DELTA_PAIRS[][3] = {
    {FR_ROLE_DELTA_QKV_GATE, FR_ROLE_DELTA_QKV, FR_ROLE_DELTA_GATE},
    {FR_ROLE_DELTA_BETA_ALPHA, FR_ROLE_DELTA_BETA, FR_ROLE_DELTA_ALPHA},
};

/* False if the tensor is in no pair. */
static bool put_delta_pair(const planner *p, const item *it)
{
    const fr_place place = it->binding.place;
    for (size_t i = 0; i < FR_COUNT_OF(DELTA_PAIRS) && !place.bias; i++) {
        const fr_role *pair = DELTA_PAIRS[i];
        if (place.role == pair[1]) put_joined(p, pair[0], it, find(p, pair[2], place.layer, false));
        if (place.role == pair[1] || place.role == pair[2]) return true;
    }
    return false;
}

static void convert(const planner *p, const item *it)
{
    const fr_conventions *conventions = &p->conversion->conventions;
    const fr_place place = it->binding.place;
    /* Experts follow their router. Beside latent ones, the shared one is bound as a dense block. */
    const fr_role last = p->shape->mixture.latent ? FR_ROLE_EXPERT_DOWN : FR_ROLE_SHARED_DOWN;
    if (place.role >= FR_ROLE_EXPERTS_GATE && place.role <= last) return;
    if (conventions->fused_delta_net && put_delta_pair(p, it)) return;
    if (place.role == FR_ROLE_OUTPUT && (conventions->always_tied || p->model->info.embedder))
        return;
    if (place.role == FR_ROLE_LATENT_UP) {
        put_latent_expansion(p, it);
    } else if (place.role == FR_ROLE_DELTA_QKVZ) {
        put_interleaved(p, it);
    } else if (place.role == FR_ROLE_MAMBA_DECAY || place.role == FR_ROLE_MAMBA_SKIP) {
        put_in_rows(p, it, p->shape->recurrent.value_heads);
    } else if (place.role == FR_ROLE_MAMBA_NORM) {
        put_in_rows(p, it, p->shape->recurrent.key_heads);
    } else if (place.role == FR_ROLE_GATE_UP && !conventions->fused) {
        put_halves(p, it, FR_ROLE_GATE, FR_ROLE_UP);
    } else {
        put(p, it, role_in_file(p, it), reordered(p, it));
    }
    if (place.role == FR_ROLE_ROUTER && !place.bias) put_experts(p, place.layer);
}

static void put_divisors(const planner *p)
{
    const fr_rope_table *table = p->model->network.rope;
    const fr_rope_scaling *scaling = &table->scaling;
    const size_t sets = fr_conversion_divisor_sets(p->conversion), pairs = table->rope.pairs;
    if (sets == 1) fr_transfer_floats(p->transfer, FR_ROPE_DIVISORS, scaling->divisors, pairs);
    if (sets != 2) return;
    fr_transfer_floats(p->transfer, FR_ROPE_SHORT_DIVISORS, scaling->sets[0], pairs);
    fr_transfer_floats(p->transfer, FR_ROPE_LONG_DIVISORS, scaling->sets[1], pairs);
}

static const char *obstacle(const planner *p)
{
    const fr_conventions *conventions = &p->conversion->conventions;
    const fr_config config = fr_config_of(p->model->checkpoint, NULL);
    const fr_json *tied = fr_config_value(&config, (fr_config_key){NULL, "tie_word_embeddings"});
    if (conventions->always_tied && !fr_json_bool(tied, true)) return "tie_word_embeddings";
    if (conventions->fused && !find(p, FR_ROLE_GATE_UP, 0, false)) return "way of joining tensors";
    return NULL;
}

static fr_status plan_folder(const planner *p, fr_error *error)
{
    const char *what = obstacle(p);
    if (what) return fr_conversion_refuse(p->conversion, what, error);
    for (size_t i = 0; i < p->count && !p->items[i].binding.spare; i++) convert(p, &p->items[i]);
    if (p->model->pooling.kind == FR_RERANKS && !find(p, FR_ROLE_CLASSIFIER, 0, false)) {
        const item *output = find(p, FR_ROLE_OUTPUT, 0, false);
        put_verdicts(p, output ? output : find(p, FR_ROLE_EMBEDDING, 0, false));
    }
    put_divisors(p);
    return FR_OK;
}

/* Its keys count on the spare ones too. */
static void plan_file(const planner *p)
{
    for (const item *it = p->items; it < p->items + p->count; it++) {
        const fr_tensor *source = it->source;
        if (it->binding.spare) {
            fr_transfer_copy(p->transfer, source->name, source);
            continue;
        }
        fr_transfer_declare(p->transfer, source->name, it->binding.type, source->dims,
                            source->shape);
        fr_transfer_add(p->transfer, whole(p, it));
    }
}

fr_status fr_plan_tensors(const fr_conversion *conversion, uint8_t *const *rounded,
                          fr_transfer *transfer, fr_error *error)
{
    const fr_model *model = conversion->model;
    planner p = {conversion, model, &model->shape, transfer, .rounded = rounded};
    list_items(&p);
    if (transfer->failed) return fr_fail_memory(error);
    if (model->checkpoint->format == FR_FORMAT_GGUF) {
        plan_file(&p);
    } else {
        FR_TRY(plan_folder(&p, error));
    }
    return transfer->failed ? fr_fail_memory(error) : FR_OK;
}
