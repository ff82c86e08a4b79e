/* A mixture of experts (MoE) as checkpoints state and store it. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "model/layers/mixture.h"

/* ---- Its rules, under the names that the families give them ---- */

/* The first of config.json's names that is present. */
static fr_config_key pick(const fr_config *s, const char *gguf, const char *const names[3])
{
    for (size_t i = 0; i < 3; i++) {
        if (fr_config_value(s, (fr_config_key){NULL, names[i]}))
            return (fr_config_key){gguf, names[i]};
    }
    return (fr_config_key){gguf, names[0]};
}

static bool setting_is(const fr_config *s, const char *name, const char *value)
{
    return strcmp(fr_json_string(fr_config_value(s, (fr_config_key){NULL, name}), ""), value) == 0;
}

static void read_scoring(fr_config *s, fr_mixture_rules *rules)
{
    const fr_config_key key = {"expert_gating_func", "scoring_func"};
    rules->renormalise = fr_config_flag(s, (fr_config_key){"expert_weights_norm", "norm_topk_prob"},
                                        rules->renormalise);
    if (!fr_config_value(s, key)) return;
    const size_t number = fr_is_gguf(s)                          ? fr_config_or_zero(s, key, 255)
                          : setting_is(s, key.config, "softmax") ? FR_GGUF_SOFTMAX
                          : setting_is(s, key.config, "sigmoid") ? FR_GGUF_SIGMOID
                                                                 : SIZE_MAX;
    if (number > FR_GGUF_SOFTMAX_OF_CHOSEN) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "the setting %s is neither softmax nor sigmoid",
                       fr_config_name_of(s, key).text);
    }
    if (number) rules->sigmoid = number == FR_GGUF_SIGMOID;
    rules->renormalise |= number == FR_GGUF_SOFTMAX_OF_CHOSEN;
}

static void read_groups(fr_config *s, fr_mixture_rules *rules)
{
    const size_t groups = fr_config_or_zero(s, (fr_config_key){"expert_group_count", "n_group"},
                                            FR_MAX_EXPERT_GROUPS);
    rules->groups = rules->kept_groups = 1;
    if (groups <= 1 || setting_is(s, "topk_method", "greedy")) return;
    rules->groups = groups;
    rules->kept_groups =
        fr_config_count(s, (fr_config_key){"expert_group_used_count", "topk_group"}, 0, groups);
    if (rules->experts % groups == 0 &&
        rules->experts / groups * rules->kept_groups >= rules->chosen)
        return;
    fr_config_fail(s, FR_ERR_MALFORMED,
                   "%zu of %zu experts cannot be chosen from %zu of %zu equal groups",
                   rules->chosen, rules->experts, rules->kept_groups, groups);
}

fr_mixture_rules fr_mixture_rules_read(fr_config *config, fr_mixture_rules usual)
{
    static const char *const EXPERTS[] = {"num_local_experts", "num_experts", "n_routed_experts"};
    static const char *const CHOSEN[] = {"num_experts_per_tok", "top_k_experts",
                                         "experts_per_token"};
    fr_config *s = config;
    fr_mixture_rules rules = usual;
    rules.experts = fr_config_count(s, pick(s, "expert_count", EXPERTS), 0, FR_MAX_EXPERTS);
    rules.chosen = fr_config_count(s, pick(s, "expert_used_count", CHOSEN), 0,
                                   FR_MIN(rules.experts, FR_MAX_CHOSEN));
    read_scoring(s, &rules);
    read_groups(s, &rules);
    const double scale =
        fr_config_amount(s, (fr_config_key){"expert_weights_scale", "routed_scaling_factor"});
    rules.scale = scale != 0 ? (float)scale : 1;
    if (rules.activation == FR_CLAMPED) {
        rules.clamp.slope =
            (float)fr_config_number(s, (fr_config_key){NULL, "swiglu_alpha"}, 1.702);
        rules.clamp.limit = (float)fr_config_number(s, (fr_config_key){NULL, "swiglu_limit"}, 7);
    }
    return rules;
}

/* ---- Its experts: a view of each matrix, however they are stored ---- */

enum { WIDEST_EXPERT = 1 << 20, BLOCK_BYTES = FR_WEIGHT_GROUP / 2 };

typedef struct gathering {
    fr_binder *binder;
    size_t layer;
    size_t count;
    size_t hidden;
    bool interleaved; /* gpt-oss's folders alternate gate's and up's outputs */
    bool transposed;  /* a stack of floats is [expert][input][output] */
    fr_view *views;   /* [part][expert] */
    fr_expert_source sources[FR_EXPERT_PARTS];
} gathering;

static const fr_tensor *find(const fr_binder *binder, fr_role role, size_t layer)
{
    return fr_find_tensor(binder->config, fr_place_at(role, layer));
}

static fr_place with_suffix(fr_place place, const char *suffix)
{
    place.suffix = suffix;
    return place;
}

static const fr_vector *bind_optional(fr_binder *binder, fr_place place, size_t size)
{
    return fr_find_tensor(binder->config, place) ? fr_bind_vector(binder, place, size) : NULL;
}

static size_t width_of(const gathering *g)
{
    const fr_shape *shape = g->binder->shape;
    return shape->mixture.latent ? shape->mixture.latent : shape->width;
}

static size_t inputs_of(const gathering *g, fr_expert_part part)
{
    return part == FR_DOWN ? g->hidden : width_of(g);
}

static size_t outputs_of(const gathering *g, fr_expert_part part)
{
    return part == FR_DOWN ? width_of(g) : g->hidden;
}

/* The experts' width is read off their down matrices. If those are missing, binding says so. */
static void measure(gathering *g, const fr_tensor *down, size_t dim, size_t unit)
{
    g->hidden = FR_WEIGHT_GROUP;
    if (!down) return;
    if (down->shape[dim] >= 1 && down->shape[dim] <= WIDEST_EXPERT / unit) {
        g->hidden = down->shape[dim] * unit;
        return;
    }
    fr_config_fail(g->binder->config, FR_ERR_MALFORMED,
                   "tensor %s makes experts of a width outside 1 to %d", down->name, WIDEST_EXPERT);
}

static const fr_tensor *bind_bytes(gathering *g, fr_place place, uint64_t size,
                                   const fr_type_info *type)
{
    fr_config *s = g->binder->config;
    const fr_tensor *tensor = fr_find_tensor(s, place);
    if (tensor && strcmp(tensor->type->name, "u8") == 0 && tensor->bytes == size) {
        fr_bind_record(g->binder, tensor, place, type);
        return tensor;
    }
    fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is missing, or is not %" PRIu64 " bytes of u8",
                   tensor ? tensor->name : fr_place_name(place, s->checkpoint->format).text, size);
    return NULL;
}

/* A view of all of a stack's first expert, which has `outputs` outputs. Its tensor may be NULL. */
static fr_view bind_stack(gathering *g, fr_place place, size_t inputs, size_t outputs,
                          const fr_type_info **type)
{
    fr_view view = {.inputs = inputs, .outputs = outputs, .step = 1};
    if (fr_find_tensor(g->binder->config, with_suffix(place, "_blocks")) &&
        inputs % FR_WEIGHT_GROUP == 0) {
        const uint64_t blocks = (uint64_t)g->count * outputs * (inputs / FR_WEIGHT_GROUP);
        *type = fr_type_by_number(FR_TYPE_MXFP4);
        view.scales = bind_bytes(g, with_suffix(place, "_scales"), blocks, *type);
        view.tensor = bind_bytes(g, with_suffix(place, "_blocks"), blocks * BLOCK_BYTES, *type);
    } else if (g->transposed) {
        fr_binder stored = *g->binder;
        stored.recipe = NULL;
        view.transposed = true;
        view.tensor = fr_bind_tensor(&stored, place, outputs, g->count * inputs, type);
        if (view.tensor && view.tensor->grid && view.tensor->shape[1] != inputs) {
            fr_config_fail(stored.config, FR_ERR_MALFORMED,
                           "tensor %s does not have a matrix for each expert", view.tensor->name);
        } else if (view.tensor) {
            const fr_recipe *recipe = g->binder->recipe;
            *type = recipe ? fr_recipe_type(recipe, place, stored.shape->layers, inputs)
                           : fr_view_type(&view);
            fr_bind_record(g->binder, view.tensor, place, *type);
        }
    } else {
        view.tensor = fr_bind_tensor(g->binder, place, inputs, g->count * outputs, type);
    }
    return view;
}

/* One tensor holds `parts` parts of every expert, from `first` on. */
static void gather_stacked(gathering *g, fr_role role, fr_expert_part first, size_t parts)
{
    fr_place place = fr_place_at(role, g->layer);
    const size_t outputs = outputs_of(g, first);
    const size_t all = parts * outputs;
    const fr_type_info *type = NULL;
    fr_view view = bind_stack(g, place, inputs_of(g, first), all, &type);
    place.bias = true;
    const fr_vector *bias = bind_optional(g->binder, place, g->count * all);

    view.outputs = outputs;
    view.step = g->interleaved ? parts : 1;
    for (size_t p = 0; p < parts; p++) {
        const size_t skipped = g->interleaved ? p : p * outputs;
        g->sources[first + p].type = type;
        g->sources[first + p].bias = (fr_expert_bias){bias, skipped, all, view.step};
        for (size_t e = 0; e < g->count; e++) {
            view.first_row = view.transposed ? e * view.inputs : e * all + skipped;
            view.first_column = view.transposed ? skipped : 0;
            g->views[(first + p) * g->count + e] = view;
        }
    }
}

static void gather_apart(gathering *g, const fr_role roles[FR_EXPERT_PARTS])
{
    measure(g, find(g->binder, roles[FR_DOWN], g->layer), 0, 1);
    const size_t skipped = g->binder->shape->ungated ? g->count : 0;
    for (size_t i = skipped; i < FR_EXPERT_PARTS * g->count; i++) {
        const fr_expert_part part = (fr_expert_part)(i / g->count);
        const fr_place place = {.role = roles[part], .layer = g->layer, .expert = i % g->count};
        const fr_tensor *tensor = fr_bind_tensor(g->binder, place, inputs_of(g, part),
                                                 outputs_of(g, part), &g->sources[part].type);
        if (!tensor) return;
        g->views[i] = fr_view_rows(tensor, 0, outputs_of(g, part));
        const fr_type_info *own = fr_view_type(&g->views[i]);
        const fr_view *first = g->sources[part].views;
        if (own == fr_view_type(first) && tensor->type == first->tensor->type) continue;
        fr_config_fail(g->binder->config, FR_ERR_UNSUPPORTED,
                       "tensor %s is %s, but the layer's first expert is %s", tensor->name,
                       own->name, fr_view_type(first)->name);
    }
}

/* Qwen3-VL's published folders are, and what transformers saves may not be. Nothing says which, but
 * at most one of the two stacks is square. */
static bool is_transposed(const gathering *g)
{
    const fr_tensor *gate_up = find(g->binder, FR_ROLE_EXPERTS_GATE_UP, g->layer);
    const fr_tensor *down = find(g->binder, FR_ROLE_EXPERTS_DOWN, g->layer);
    const size_t width = g->binder->shape->width;
    return !fr_is_gguf(g->binder->config) && gate_up && down && gate_up->shape[1] == width &&
           down->shape[0] == width;
}

static void gather_routed(gathering *g)
{
    const fr_place down = fr_place_at(FR_ROLE_EXPERTS_DOWN, g->layer);
    const fr_tensor *blocks = fr_find_tensor(g->binder->config, with_suffix(down, "_blocks"));
    const bool never_stacked = g->binder->shape->ungated && !fr_is_gguf(g->binder->config);
    if (never_stacked || find(g->binder, FR_ROLE_EXPERT_DOWN, g->layer)) {
        gather_apart(g, (fr_role[]){FR_ROLE_EXPERT_GATE, FR_ROLE_EXPERT_UP, FR_ROLE_EXPERT_DOWN});
        return;
    }
    g->transposed = g->interleaved || is_transposed(g);
    if (blocks) {
        measure(g, blocks, 1, FR_WEIGHT_GROUP);
    } else {
        measure(g, fr_find_tensor(g->binder->config, down), g->transposed, 1);
    }
    gather_stacked(g, FR_ROLE_EXPERTS_DOWN, FR_DOWN, 1);
    if (!g->binder->shape->ungated &&
        (!fr_is_gguf(g->binder->config) || find(g->binder, FR_ROLE_EXPERTS_GATE_UP, g->layer))) {
        gather_stacked(g, FR_ROLE_EXPERTS_GATE_UP, FR_GATE, 2);
    } else {
        if (!g->binder->shape->ungated) gather_stacked(g, FR_ROLE_EXPERTS_GATE, FR_GATE, 1);
        gather_stacked(g, FR_ROLE_EXPERTS_UP, FR_UP, 1);
    }
}

static void gather_shared(gathering *g)
{
    if (g->binder->shape->ungated || !find(g->binder, FR_ROLE_SHARED_GATE_UP, g->layer)) {
        gather_apart(g, (fr_role[]){FR_ROLE_SHARED_GATE, FR_ROLE_SHARED_UP, FR_ROLE_SHARED_DOWN});
        return;
    }
    measure(g, find(g->binder, FR_ROLE_SHARED_DOWN, g->layer), 0, 1);
    gather_stacked(g, FR_ROLE_SHARED_DOWN, FR_DOWN, 1);
    gather_stacked(g, FR_ROLE_SHARED_GATE_UP, FR_GATE, 2);
}

static void make_empty_gates(gathering *g)
{
    g->sources[FR_GATE].type = g->sources[FR_UP].type;
    for (size_t e = 0; e < g->count; e++) {
        fr_view *gate = &g->views[FR_GATE * g->count + e];
        *gate = g->sources[FR_UP].views[e];
        gate->outputs = 0;
    }
}

static fr_experts *bind_experts(gathering g, void (*gather)(gathering *))
{
    fr_experts *experts = NULL;
    g.views = fr_alloc(FR_EXPERT_PARTS * g.count, sizeof *g.views);
    if (!fr_bind_made(g.binder, g.views)) return NULL;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) g.sources[p].views = g.views + p * g.count;
    gather(&g);
    if (g.binder->config->status == FR_OK) {
        if (g.binder->shape->ungated) make_empty_gates(&g);
        experts = fr_weights_add_experts(
            g.binder->weights, g.count, g.sources,
            fr_bind_priority(g.binder, fr_place_at(FR_ROLE_ROUTER, g.layer)));
        fr_bind_made(g.binder, experts);
    }
    fr_free(g.views);
    return experts;
}

/* Routers are small, and a wrong choice costs more than a rounded weight, so they stay floats. */
static const fr_matrix *bind_router(const fr_binder *binder, fr_place place, size_t outputs)
{
    fr_binder exact = *binder;
    if (exact.recipe) fr_recipe_find("f32", &exact.recipe, NULL);
    return fr_bind_matrix(&exact, place, binder->shape->width, outputs);
}

const fr_mixture *fr_bind_mixture(fr_binder *binder, size_t layer, const fr_mixture_rules *rules)
{
    fr_config *s = binder->config;
    if (s->status != FR_OK) return NULL;
    const size_t count = rules->experts;
    const fr_place router_bias = {.role = FR_ROLE_ROUTER, .layer = layer, .bias = true};
    fr_mixture m = {.rules = *rules, .norm_epsilon = binder->shape->norm_epsilon};
    m.router = bind_router(binder, fr_place_at(FR_ROLE_ROUTER, layer), count);
    m.router_bias = bind_optional(binder, router_bias, count);
    m.router_norm =
        bind_optional(binder, fr_place_at(FR_ROLE_ROUTER_SCALE, layer), binder->shape->width);
    m.choice_bias = bind_optional(binder, fr_place_at(FR_ROLE_ROUTER_BIAS, layer), count);
    m.expert_scales = bind_optional(binder, fr_place_at(FR_ROLE_EXPERT_SCALE, layer), count);
    /* Some files do not name their scoring, but only sigmoid routers have this bias. */
    if (m.choice_bias && !fr_config_value(s, (fr_config_key){"expert_gating_func", "scoring_func"}))
        m.rules.sigmoid = true;

    const bool interleaved = rules->activation == FR_CLAMPED && !fr_is_gguf(s);
    m.experts = bind_experts(
        (gathering){.binder = binder, .layer = layer, .count = count, .interleaved = interleaved},
        gather_routed);
    const bool shared = !rules->latent && find(binder, FR_ROLE_SHARED_DOWN, layer);
    if (shared) {
        m.shared =
            bind_experts((gathering){.binder = binder, .layer = layer, .count = 1}, gather_shared);
    }
    if (shared && find(binder, FR_ROLE_SHARED_WEIGHT, layer))
        m.shared_weight = bind_router(binder, fr_place_at(FR_ROLE_SHARED_WEIGHT, layer), 1);
    if (s->status != FR_OK) return NULL;
    return fr_bind_made(binder, fr_weights_add_mixture(binder->weights, &m));
}
