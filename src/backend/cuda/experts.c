/* One mixture layer on the GPU.
 *
 * With resident experts the host never learns the routes, and the layer is a few launches in the
 * pass's graph. With a cache it waits for them, and launches the experts as they arrive. */
#include "backend/cuda/cuda.h"

enum { WARPS = FR_PRODUCT_THREADS / FR_WARP, MOST_ROWS = 4 * FR_TILE_ROWS };

/* By pair: see kernels/experts.h. */
typedef struct choices {
    int32_t *experts;
    float *weights;
    uint32_t *ascending;
    int32_t *reported;
} choices;

typedef enum progress { UNUSED, AWAITED, LAUNCHED, FOR_HOST } progress;

/* Where the products of some pairs lie: see kernels/experts.h. */
typedef struct pair_room {
    float *hidden;
    fr_input_slab *quantized;
    float *results;
} pair_room;

typedef struct grouped_work {
    const fr_mixture_rules *rules;
    const fr_experts *experts;
    const fr_rows *in;
    fr_expert_groups groups; /* none for a shared expert */
    pair_room room;
} grouped_work;

typedef struct fr_cuda_experts {
    fr_cuda *cuda;
    choices chosen;
    choices guessed;
    fr_expert_groups groups;
    pair_room routed;
    pair_room shared;
    uint8_t progress[FR_MAX_EXPERTS];
} moe;

static choices create_choices(fr_cuda *cuda, size_t pairs)
{
    const size_t bytes = pairs * sizeof(int32_t);
    return (choices){fr_cuda_alloc(cuda, bytes), fr_cuda_alloc(cuda, bytes),
                     fr_cuda_alloc(cuda, bytes), fr_cuda_alloc_pinned(cuda, bytes)};
}

static pair_room create_room(fr_cuda *cuda, size_t pairs, size_t hidden, size_t width)
{
    return (pair_room){fr_cuda_alloc(cuda, pairs * hidden * sizeof(float)),
                       fr_cuda_alloc(cuda, fr_slabs_for(pairs, hidden) * sizeof(fr_input_slab)),
                       fr_cuda_alloc(cuda, pairs * width * sizeof(float))};
}

void fr_cuda_start_experts(fr_cuda *cuda)
{
    moe *m = cuda->experts = fr_backend_alloc(cuda->backend, 1, sizeof *m);
    if (!m) return;
    const fr_mixture_extremes most = cuda->backend->router.most;
    const size_t rows = cuda->options.max_rows;
    const size_t pairs = rows * most.chosen;
    m->cuda = cuda;
    m->chosen = create_choices(cuda, pairs);
    m->guessed = create_choices(cuda, pairs);
    m->groups = (fr_expert_groups){fr_cuda_alloc(cuda, pairs * sizeof(uint32_t)),
                                   fr_cuda_alloc(cuda, (most.experts + 1) * sizeof(uint32_t)),
                                   fr_cuda_alloc(cuda, most.experts * sizeof(int32_t))};
    m->routed = create_room(cuda, pairs, most.hidden, most.width);
    m->shared = create_room(cuda, rows, most.shared_hidden, most.width);
}

/* Hidden values are kept as floats and quantized, which is less than twice the floats. */
size_t fr_cuda_mixture_row_bytes(const fr_weights *weights)
{
    const fr_mixture_extremes most = fr_measure_mixtures(weights);
    return (most.chosen * (most.width + 2 * most.hidden) + 2 * most.shared_hidden) * sizeof(float);
}

const int32_t *fr_cuda_choose_experts(fr_backend *backend, const fr_mixture *mixture,
                                      fr_routing purpose)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const fr_rows *logits = backend->router.logits;
    const choices out =
        purpose == FR_ROUTES_GUESSED ? cuda->experts->guessed : cuda->experts->chosen;
    const fr_mixture_rules *rules = &mixture->rules;
    const fr_choose_args args = {logits->gpu_data,
                                 mixture->choice_bias ? mixture->choice_bias->gpu_data : NULL,
                                 mixture->expert_scales ? mixture->expert_scales->gpu_data : NULL,
                                 out.experts,
                                 purpose == FR_ROUTES_UNSEEN ? NULL : out.reported,
                                 out.weights,
                                 out.ascending,
                                 rules->experts,
                                 rules->chosen,
                                 rules->groups,
                                 rules->kept_groups,
                                 rules->sigmoid,
                                 rules->renormalise,
                                 rules->scale};
    FR_LAUNCH(cuda, choose_experts, ((fr_grid){logits->count, .threads = FR_WARP}), &args);
    return out.reported;
}

static fr_expert_matrix part_of(const fr_experts *experts, fr_expert_part part)
{
    const fr_expert_bias *bias = &experts->biases[part];
    return (fr_expert_matrix){fr_cuda_matrix(&experts->parts[part]), experts->offsets[part],
                              bias->vector ? bias->vector->gpu_data + bias->first : NULL,
                              bias->stride, bias->step};
}

/* `members` is the mean over the experts. A block goes on to the rest of a larger group. */
static void launch(fr_cuda *cuda, fr_expert_args *args, size_t experts, size_t members)
{
    const fr_device_matrix *matrix = &args->parts[0].matrix;
    const bool few = members <= FR_TILE_ROWS;
    args->split = few ? FR_MIN(WARPS, fr_power_of_two(FR_DIV_UP(matrix->inputs, FR_K_SLICE))) : 1;
    const fr_grid grid = {FR_DIV_UP(members, MOST_ROWS),
                          FR_DIV_UP(matrix->outputs, FR_TILE * WARPS / args->split), experts,
                          FR_PRODUCT_THREADS, 0};
    if (few) {
        FR_LAUNCH(cuda, multiply_experts_8, grid, args);
    } else {
        FR_LAUNCH(cuda, multiply_experts_32, grid, args);
    }
}

/* Runs `count` listed experts, or with NULL all active ones where they lie on the GPU. */
static void multiply_experts(fr_cuda *cuda, const grouped_work *work,
                             const fr_listed_experts *listed, size_t count)
{
    const fr_experts *experts = work->experts;
    const fr_matrix *parts = experts->parts;
    const size_t chosen = work->groups.members ? work->rules->chosen : 1;
    const size_t pairs = work->in->count * chosen;
    const size_t members = FR_DIV_UP(pairs, experts->count);
    if (!listed) count = FR_MIN(pairs, experts->count);
    const bool gated = parts[FR_GATE].outputs > 0;
    fr_expert_args args = {
        .parts = {part_of(experts, gated ? FR_GATE : FR_UP), part_of(experts, FR_UP)},
        .input =
            fr_cuda_input(cuda, work->in, parts[FR_GATE].type->unpack || parts[FR_UP].type->unpack),
        .out = work->room.hidden,
        .groups = work->groups,
        .resident = listed ? NULL : experts->data,
        .packed_size = experts->packed_size,
        .part_count = 1 + gated,
        .rows = work->in->count,
        .pairs_for_an_input = chosen,
        .squares = !gated,
        .activation = work->rules->activation,
        .clamp = work->rules->clamp,
    };
    if (work->rules->weighs_inputs && work->groups.members)
        args.input_weights = cuda->experts->chosen.weights;
    if (listed) args.listed = *listed;
    launch(cuda, &args, count, members);

    const fr_matrix *down = &parts[FR_DOWN];
    args.parts[0] = part_of(experts, FR_DOWN);
    args.input = (fr_device_input){work->room.hidden, down->inputs, work->room.quantized};
    args.out = work->room.results;
    args.input_weights = NULL;
    args.squares = false;
    args.part_count = args.pairs_for_an_input = 1;
    if (down->type->unpack) fr_cuda_quantize(cuda, args.input, pairs, down->inputs);
    launch(cuda, &args, count, members);
}

/* True if none is awaited any more. */
static bool launch_arrivals(moe *m, const grouped_work *work, const fr_expert_supply *supply)
{
    fr_listed_experts listed = {0};
    size_t count = 0;
    bool all = true;
    for (size_t e = 0; e < work->experts->count; e++) {
        if (m->progress[e] == AWAITED) {
            listed.experts[count] = (int32_t)e;
            listed.packed[count] = supply->find(supply->self, (int32_t)e);
            all &= listed.packed[count] != NULL;
            if (listed.packed[count]) m->progress[e] = LAUNCHED, count++;
        }
        if (count == FR_MOST_LISTED || (count > 0 && e + 1 == work->experts->count)) {
            multiply_experts(m->cuda, work, &listed, count);
            fr_cuda_submit(m->cuda->backend);
            count = 0;
        }
    }
    return all;
}

static void run_on_host(moe *m, const fr_mixture *mixture, const fr_rows *in, int32_t expert)
{
    const fr_rows *results =
        fr_run_expert_on_host(m->cuda->backend, mixture, in, m->chosen.reported, expert);
    for (size_t pair = 0, done = 0; done < results->count; pair++) {
        if (m->chosen.reported[pair] != expert) continue;
        fr_cuda_send(m->cuda->backend, m->routed.results + pair * in->width,
                     fr_row(results, done++), in->width * sizeof(float));
        /* Such launches never come again, so keep them out of graphs. */
        fr_cuda_submit(m->cuda->backend);
    }
}

/* A slot that is released may be filled at once if another expert waits for it, so then the GPU
 * must be done with it. Otherwise nothing is filled before the next layer has waited for its
 * routes. */
static void run_cached(moe *m, const fr_mixture *mixture, const grouped_work *work,
                       const fr_expert_supply *supply)
{
    const int32_t count = (int32_t)mixture->rules.experts;
    memset(m->progress, UNUSED, mixture->rules.experts);
    for (size_t pair = 0; pair < work->in->count * mixture->rules.chosen; pair++) {
        const int32_t expert = m->chosen.reported[pair];
        m->progress[expert] = supply->is_declined(supply->self, expert) ? FOR_HOST : AWAITED;
    }
    fr_cuda_submit(m->cuda->backend); /* the shared expert runs meanwhile */
    bool all = launch_arrivals(m, work, supply);
    for (int32_t e = 0; e < count; e++) {
        if (m->progress[e] == FOR_HOST) run_on_host(m, mixture, work->in, e);
    }
    for (int32_t e = 0; e < count; all = launch_arrivals(m, work, supply)) {
        if (!all) fr_cuda_wait(m->cuda->backend);
        for (; e < count && m->progress[e] != AWAITED; e++) {
            if (m->progress[e] == LAUNCHED) supply->release(supply->self, e);
        }
        if (e < count && !supply->wait(supply->self, e)) return;
    }
}

static void sum_up(moe *m, const fr_mixture *mixture, const fr_mixing *rows)
{
    const size_t width = rows->in->width;
    const bool weighs = mixture->shared && mixture->shared_weight;
    const float *shared_logits = m->cuda->backend->router.shared_logit->gpu_data;
    const fr_sum_experts_args args = {m->routed.results,
                                      mixture->rules.weighs_inputs ? NULL : m->chosen.weights,
                                      m->chosen.ascending,
                                      mixture->shared ? m->shared.results : NULL,
                                      weighs ? shared_logits : NULL,
                                      rows->out->gpu_data,
                                      width,
                                      mixture->rules.chosen,
                                      rows->add,
                                      rows->scale != 0 ? rows->scale : 1};
    const fr_grid grid = {rows->in->count, FR_DIV_UP(width, FR_ROW_THREADS),
                          .threads = FR_ROW_THREADS};
    FR_LAUNCH(m->cuda, sum_experts, grid, &args);
}

void fr_cuda_run_experts(fr_backend *backend, const fr_mixture *mixture, const fr_mixing *rows,
                         const fr_expert_supply *supply)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    moe *m = cuda->experts;
    const fr_mixture_rules *rules = &mixture->rules;
    const fr_group_args grouping = {m->groups, m->chosen.experts, rows->in->count * rules->chosen,
                                    rules->experts};
    FR_LAUNCH(cuda, group_pairs, ((fr_grid){1, .threads = FR_GROUPING_THREADS}), &grouping);
    const grouped_work shared = {rules, mixture->shared, rows->in, .room = m->shared};
    const grouped_work routed = {rules, mixture->experts, rows->in, m->groups, m->routed};
    if (mixture->shared) multiply_experts(cuda, &shared, NULL, 0);
    if (supply) {
        run_cached(m, mixture, &routed, supply);
    } else {
        multiply_experts(cuda, &routed, NULL, 0);
    }
    sum_up(m, mixture, rows);
}
