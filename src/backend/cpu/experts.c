/* One mixture layer: groups the rows by expert, and runs the groups as their experts arrive.
 *
 * However many experts run, a layer has two barriers: one after gate and up, whose tasks quantize
 * their own results, and one after down, whose tasks take the same outputs through every expert. */
#include "backend/cpu/panel.h"

enum {
    RUNS_PER_THREAD = 8,      /* at least, so that the threads finish together */
    TOTALS_IN_A_RUN = 1 << 15 /* floats: they stay in the L2 cache from one expert to the next */
};

/* Each row's experts and their weights: [row][chosen]. */
typedef struct choices {
    int32_t *experts;
    float *weights;
} choices;

/* One expert and its rows. */
typedef struct expert_group {
    const fr_experts *experts;
    int32_t expert;
    const uint8_t *parts[FR_EXPERT_PARTS]; /* NULL until they have arrived */
    uint32_t *rows;                        /* ascending */
    float *weights;
    float *input_weights; /* or NULL */
    size_t count;
    uint8_t *inputs[FR_EXPERT_PARTS]; /* the rows, in the form that each part multiplies */
} expert_group;

/* A row's place in a group. */
typedef struct membership {
    uint32_t group;
    uint32_t index;
} membership;

typedef struct fr_cpu_experts {
    fr_cpu *cpu;
    choices chosen;
    choices guessed;

    const fr_mixture *mixture; /* these two are of the layer that is running */
    const fr_mixing *rows;
    expert_group *groups; /* in the order in which their results are summed */
    size_t count;
    membership *memberships; /* [row][chosen], of the routed groups */
    uint32_t *group_rows;    /* the groups' lists, one after another */
    float *group_weights;
    float *group_input_weights;
    uint32_t *marks;   /* one for each expert */
    uint32_t *arrived; /* groups */
    uint8_t *inputs;
    float *totals; /* [panel][row][channel] */
} grouping;

/* ---- The products ---- */

static size_t input_bytes(const fr_matrix *matrix)
{
    return matrix->type->unpack ? matrix->inputs / FR_INPUT_GROUP * sizeof(fr_input_group)
                                : matrix->inputs * sizeof(float);
}

static bool up_shares_input(const fr_kernels *kernels, const fr_experts *experts)
{
    const fr_type_info *gate = experts->parts[FR_GATE].type;
    const fr_type_info *up = experts->parts[FR_UP].type;
    return gate->unpack && up->unpack ? kernels->same_input(gate, up)
                                      : !gate->unpack && !up->unpack;
}

/* What one row of a group takes among the inputs. */
static size_t group_row_bytes(const fr_kernels *kernels, const fr_experts *experts)
{
    size_t bytes = 0;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        if (p != FR_UP || !up_shares_input(kernels, experts))
            bytes += FR_ROUND_UP(input_bytes(&experts->parts[p]), FR_CACHE_LINE);
    }
    return bytes;
}

static uint8_t *take(uint8_t **room, const expert_group *group, fr_expert_part part)
{
    uint8_t *taken = *room;
    *room += FR_ROUND_UP(group->count * input_bytes(&group->experts->parts[part]), FR_CACHE_LINE);
    return taken;
}

/* Quantizes a row once, and copies it to each of its groups, which are of one set of experts. */
static void spread_row(const grouping *g, fr_expert_part part, const float *row,
                       const membership *memberships, size_t count)
{
    const fr_matrix *matrix = &g->groups[memberships->group].experts->parts[part];
    const membership *end = memberships + count;
    if (!matrix->type->unpack) {
        for (const membership *m = memberships; m < end; m++) {
            memcpy(g->groups[m->group].inputs[part] + m->index * input_bytes(matrix), row,
                   input_bytes(matrix));
        }
        return;
    }
    const size_t all = matrix->inputs / FR_INPUT_GROUP;
    for (size_t first = 0; first < all; first += FR_K_SLICE_GROUPS) {
        const size_t size = FR_MIN(FR_K_SLICE_GROUPS, all - first);
        fr_input_group quantized[FR_K_SLICE_GROUPS];
        g->cpu->kernels->quantize(matrix->type, row + first * FR_INPUT_GROUP, size, quantized, 1);
        for (const membership *m = memberships; m < end; m++) {
            const expert_group *group = &g->groups[m->group];
            const fr_input_place place =
                fr_place_input(g->cpu->kernels, group->count, all, m->index, first);
            fr_input_group *out = (fr_input_group *)group->inputs[part] + place.index;
            for (size_t i = 0; i < size; i++) out[i * place.stride] = quantized[i];
        }
    }
}

static void spread_to(const grouping *g, size_t row, const membership *memberships, size_t count)
{
    const expert_group *group = &g->groups[memberships->group];
    const float *values = fr_row(g->rows->in, row);
    spread_row(g, FR_GATE, values, memberships, count);
    if (group->inputs[FR_UP] != group->inputs[FR_GATE])
        spread_row(g, FR_UP, values, memberships, count);
}

static void gather_row(void *context, size_t row)
{
    const grouping *g = context;
    const size_t chosen = g->mixture->rules.chosen;
    if (g->mixture->shared) spread_to(g, row, &(membership){0, (uint32_t)row}, 1);
    if (chosen)
        spread_to(g, row, g->memberships + row * chosen, g->rows->in->count == 1 ? 1 : chosen);
}

/* Gives each group its inputs. */
static void gather(grouping *layer)
{
    uint8_t *room = layer->inputs;
    const fr_kernels *kernels = layer->cpu->kernels;
    const size_t rows = layer->rows->in->count;
    for (expert_group *g = layer->groups; g < layer->groups + layer->count; g++) {
        if (rows == 1 && g > layer->groups && g[-1].experts == g->experts) {
            memcpy((void *)g->inputs, (const void *)g[-1].inputs, sizeof g->inputs);
        } else {
            g->inputs[FR_GATE] = take(&room, g, FR_GATE);
            g->inputs[FR_UP] =
                up_shares_input(kernels, g->experts) ? g->inputs[FR_GATE] : take(&room, g, FR_UP);
        }
        g->inputs[FR_DOWN] = take(&room, g, FR_DOWN);
    }
    fr_each_piece(layer->cpu, gather_row, layer, rows, 2 * layer->rows->in->width);
}

static void multiply(const fr_kernels *kernels, const expert_group *group, fr_expert_part part,
                     size_t index, const uint8_t *upcoming, const fr_workspace *space, float *sums)
{
    const fr_matrix *matrix = &group->experts->parts[part];
    const fr_input input = {group->count, (const float *)group->inputs[part],
                            (const fr_input_group *)group->inputs[part]};
    fr_multiply_panel(kernels, &(fr_panel){matrix, group->parts[part], index, upcoming}, &input,
                      space->packed, sums);
    for (size_t row = 0; group->input_weights && part != FR_DOWN && row < group->count; row++) {
        for (size_t c = 0; c < kernels->panel; c++)
            sums[row * kernels->panel + c] *= group->input_weights[row];
    }

    const fr_expert_bias *bias = &group->experts->biases[part];
    if (!bias->vector) return;
    const size_t first = index * kernels->panel;
    const float *values = bias->vector->data + bias->first + (size_t)group->expert * bias->stride;
    float own[FR_MAX_PANEL] = {0};
    for (size_t c = 0; c < FR_MIN(kernels->panel, matrix->outputs - first); c++)
        own[c] = values[(first + c) * bias->step];
    for (size_t row = 0; row < group->count; row++, sums += kernels->panel) {
        for (size_t c = 0; c < kernels->panel; c++) sums[c] += own[c];
    }
}

/* A unit is 32 of an expert's hidden channels, which is what down quantizes together. */
static size_t units_of(const expert_group *group)
{
    return FR_DIV_UP(group->experts->parts[FR_DOWN].inputs, FR_INPUT_GROUP);
}

static void gate_up_unit(const grouping *g, const expert_group *group, size_t unit,
                         const fr_workspace *space)
{
    const fr_kernels *kernels = g->cpu->kernels;
    const fr_mixture_rules *rules = &g->mixture->rules;
    const fr_matrix *down = &group->experts->parts[FR_DOWN];
    const bool quantizes = down->type->unpack != NULL;
    const size_t first = unit * FR_INPUT_GROUP;
    const size_t channels = FR_MIN(FR_INPUT_GROUP, down->inputs - first);
    float *out = quantizes ? space->joined : (float *)group->inputs[FR_DOWN] + first;
    for (size_t done = 0; done < channels; done += kernels->panel) {
        const size_t index = (first + done) / kernels->panel;
        const size_t count = group->count * kernels->panel;
        if (group->experts->parts[FR_GATE].outputs) {
            multiply(kernels, group, FR_GATE, index, NULL, space, space->sums[0]);
            multiply(kernels, group, FR_UP, index, NULL, space, space->sums[1]);
            kernels->activate(rules->activation, rules->clamp, space->sums[0], space->sums[1],
                              count);
        } else {
            multiply(kernels, group, FR_UP, index, NULL, space, space->sums[0]);
            fr_square_positives(space->sums[0], count);
        }
        fr_store_panel(kernels, space->sums[0], group->count, channels - done, out + done,
                       quantizes ? FR_INPUT_GROUP : down->inputs, false);
    }
    /* The rows of a tile lie side by side, so one call quantizes them all. */
    for (size_t row = 0; quantizes && row < group->count;) {
        const fr_input_place place =
            fr_place_input(kernels, group->count, units_of(group), row, unit);
        kernels->quantize(down->type, space->joined + row * FR_INPUT_GROUP, place.stride,
                          (fr_input_group *)group->inputs[FR_DOWN] + place.index, 1);
        row += place.stride;
    }
}

/* Only the first of the listed groups may be the shared expert's, which has a size of its own. */
typedef struct gate_up_job {
    const grouping *layer;
    const uint32_t *listed;
    size_t first_units;
    size_t later_units;
} gate_up_job;

static void gate_up_task(void *context, size_t task, size_t thread)
{
    const gate_up_job *job = context;
    const grouping *g = job->layer;
    const fr_workspace space = fr_workspace_of(g->cpu, thread, g->rows->in->count);
    size_t place = 0;
    size_t unit = task;
    if (task >= job->first_units) {
        place = 1 + (task - job->first_units) / job->later_units;
        unit = (task - job->first_units) % job->later_units;
    }
    gate_up_unit(g, &g->groups[job->listed[place]], unit, &space);
}

/* Runs gate and up for the listed groups, and leaves the inputs of down. */
static void run_gate_up(const grouping *layer, const uint32_t *listed, size_t count)
{
    gate_up_job job = {layer, listed, units_of(&layer->groups[listed[0]]),
                       units_of(&layer->groups[listed[count - 1]])};
    fr_pool_run(layer->cpu->pool, gate_up_task, &job,
                job.first_units + (count - 1) * job.later_units);
}

typedef struct down_job {
    const grouping *layer;
    size_t first_group;
    size_t end_group;
    size_t panels;
    size_t run; /* of panels, which a task takes through one expert after another */
} down_job;

static const uint8_t *down_panel(const fr_kernels *kernels, const expert_group *group, size_t index)
{
    return group->parts[FR_DOWN] +
           index * kernels->panel * fr_row_bytes(&group->experts->parts[FR_DOWN]);
}

static void down_run(const down_job *job, size_t first, size_t end, const fr_workspace *space)
{
    const grouping *g = job->layer;
    const fr_kernels *kernels = g->cpu->kernels;
    fr_rows *out = g->rows->out;
    const size_t block = out->count * kernels->panel;
    if (job->first_group == 0)
        memset(g->totals + first * block, 0, (end - first) * block * sizeof(float));

    const expert_group *last = g->groups + job->end_group - 1;
    for (const expert_group *group = g->groups + job->first_group; group <= last; group++) {
        for (size_t index = first; index < end; index++) {
            const uint8_t *upcoming = index + 1 < end ? down_panel(kernels, group, index + 1)
                                      : group < last
                                          ? down_panel(kernels, group + 1, first)
                                          : down_panel(kernels, g->groups + job->first_group, end);
            multiply(kernels, group, FR_DOWN, index, upcoming, space, space->sums[0]);
            kernels->add_weighted(space->sums[0], group->count, group->rows, group->weights,
                                  g->totals + index * block);
        }
    }
    for (size_t index = first; job->end_group == g->count && index < end; index++) {
        const size_t column = index * kernels->panel;
        fr_store_panel(kernels, g->totals + index * block, out->count, out->width - column,
                       out->data + column, out->width, g->rows->add);
    }
}

static void down_task(void *context, size_t task, size_t thread)
{
    const down_job *job = context;
    const fr_workspace space =
        fr_workspace_of(job->layer->cpu, thread, job->layer->rows->in->count);
    down_run(job, task * job->run, FR_MIN((task + 1) * job->run, job->panels), &space);
}

/* Runs down for the next groups in order. The last of all writes the layer's result. */
static void run_down(const grouping *layer, size_t first, size_t end)
{
    const fr_cpu *cpu = layer->cpu;
    const size_t panels = fr_panel_count(&layer->mixture->experts->parts[FR_DOWN]);
    const size_t fits = FR_DIV_UP(TOTALS_IN_A_RUN, layer->rows->in->count * cpu->kernels->panel);
    const size_t run = FR_MIN(fits, FR_DIV_UP(panels, RUNS_PER_THREAD * cpu->options.threads));
    fr_pool_run(cpu->pool, down_task, &(down_job){layer, first, end, panels, run},
                FR_DIV_UP(panels, run));
}

/* ---- The layer ---- */

size_t fr_cpu_mixture_row_bytes(const fr_weights *weights)
{
    const fr_kernels *kernels = fr_kernels_of(weights);
    size_t most = 0;
    for (const fr_mixture *m = weights->mixtures; m; m = m->next) {
        const size_t bytes = m->rules.chosen * group_row_bytes(kernels, m->experts) +
                             (m->shared ? group_row_bytes(kernels, m->shared) : 0);
        most = FR_MAX(most, bytes);
    }
    return most;
}

void fr_cpu_start_experts(fr_cpu *cpu)
{
    fr_backend *b = cpu->backend;
    const fr_mixture_extremes most = b->router.most;
    const size_t rows = cpu->options.max_rows;
    const size_t pairs = rows * (most.chosen + 1);
    grouping *g = cpu->experts = fr_backend_alloc(b, 1, sizeof *g);
    if (!g) return;
    g->cpu = cpu;
#define TAKE(field, count) (g->field = fr_backend_alloc(b, count, sizeof *g->field))
    TAKE(chosen.experts, pairs);
    TAKE(chosen.weights, pairs);
    TAKE(guessed.experts, pairs);
    TAKE(guessed.weights, pairs);
    TAKE(groups, most.experts + 1);
    TAKE(memberships, pairs);
    TAKE(group_rows, pairs);
    TAKE(group_weights, pairs);
    TAKE(group_input_weights, pairs);
    TAKE(marks, most.experts);
    TAKE(arrived, most.experts + 1);
    g->inputs =
        fr_backend_reserve(b, FR_HOST, FR_DENSE, rows, fr_cpu_mixture_row_bytes(b->weights));
    g->totals = fr_backend_reserve(b, FR_HOST, FR_DENSE, rows, most.width * sizeof(float));
}

typedef struct routing {
    const fr_mixture *mixture;
    const fr_rows *logits;
    choices out;
} routing;

static void route_row(void *context, size_t row)
{
    const routing *r = context;
    const size_t first = row * r->mixture->rules.chosen;
    fr_choose_experts(r->mixture, fr_row(r->logits, row), r->out.experts + first,
                      r->out.weights + first);
}

const int32_t *fr_cpu_choose_experts(fr_backend *backend, const fr_mixture *mixture,
                                     fr_routing purpose)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    const fr_rows *logits = backend->router.logits;
    const choices out = purpose == FR_ROUTES_GUESSED ? cpu->experts->guessed : cpu->experts->chosen;
    fr_each_piece(cpu, route_row, &(routing){mixture, logits, out}, logits->count,
                  8 * logits->width * mixture->rules.chosen);
    return out.experts;
}

static void point_at(expert_group *group, const uint8_t *packed)
{
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++)
        group->parts[p] = packed + group->experts->offsets[p];
}

/* The lists of the groups so far end at `*listed`, and this one's takes `rows` more. */
static expert_group *add_group(grouping *g, const fr_experts *experts, size_t expert, size_t rows,
                               size_t *listed)
{
    expert_group *group = &g->groups[g->count++];
    *group = (expert_group){.experts = experts,
                            .expert = (int32_t)expert,
                            .rows = g->group_rows + *listed,
                            .weights = g->group_weights + *listed};
    if (g->mixture->rules.weighs_inputs && experts != g->mixture->shared)
        group->input_weights = g->group_input_weights + *listed;
    *listed += rows;
    return group;
}

static void join(expert_group *group, size_t row, float weight, float scale)
{
    if (group->input_weights) group->input_weights[group->count] = weight;
    group->rows[group->count] = (uint32_t)row;
    group->weights[group->count++] = group->input_weights ? scale : weight * scale;
}

/* A counting sort. */
static void form_groups(grouping *g)
{
    const fr_mixture *mixture = g->mixture;
    const size_t rows = g->rows->in->count;
    const size_t chosen = mixture->rules.chosen;
    const float scale = g->rows->scale != 0 ? g->rows->scale : 1;
    size_t listed = 0;
    g->count = 0;
    if (mixture->shared) {
        const float *logits = g->cpu->backend->router.shared_logit->data;
        expert_group *shared = add_group(g, mixture->shared, 0, rows, &listed);
        for (size_t row = 0; row < rows; row++)
            join(shared, row, mixture->shared_weight ? fr_sigmoid(logits[row]) : 1, scale);
    }

    memset(g->marks, 0, mixture->rules.experts * sizeof *g->marks);
    for (size_t pair = 0; pair < rows * chosen; pair++) g->marks[g->chosen.experts[pair]]++;
    for (size_t e = 0; e < mixture->rules.experts; e++) {
        if (!g->marks[e]) continue;
        add_group(g, mixture->experts, e, g->marks[e], &listed);
        g->marks[e] = (uint32_t)g->count - 1;
    }
    for (size_t row = 0, pair = 0; row < rows; row++) {
        for (size_t i = 0; i < chosen; i++, pair++) {
            const uint32_t index = g->marks[g->chosen.experts[pair]];
            g->memberships[pair] = (membership){index, (uint32_t)g->groups[index].count};
            join(&g->groups[index], row, g->chosen.weights[pair], scale);
        }
    }
}

static bool locate(const fr_expert_supply *supply, expert_group *group)
{
    const fr_experts *experts = group->experts;
    if (experts->residence == FR_RESIDENT) {
        point_at(group, experts->data + (size_t)group->expert * experts->packed_size);
    } else if (experts->residence == FR_STREAMED) {
        const uint8_t *packed = supply->find(supply->self, group->expert);
        if (packed) point_at(group, packed);
    } else {
        for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
            const fr_extent extent = fr_view_extents(&experts->views[p][group->expert]).items[0];
            group->parts[p] = extent.file->mapping + extent.offset;
        }
    }
    return group->parts[FR_GATE] != NULL;
}

/* Gate and up run for whichever experts are here, and down for those whose turn has come. */
static void run_groups(grouping *g, const fr_expert_supply *supply)
{
    for (size_t summed = 0; summed < g->count;) {
        size_t arrived = 0;
        for (size_t i = summed; i < g->count; i++) {
            if (!g->groups[i].parts[FR_GATE] && locate(supply, &g->groups[i]))
                g->arrived[arrived++] = (uint32_t)i;
        }
        if (arrived == 0) {
            if (!supply->wait(supply->self, g->groups[summed].expert)) return;
            continue;
        }
        run_gate_up(g, g->arrived, arrived);
        size_t end = summed;
        while (end < g->count && g->groups[end].parts[FR_GATE]) end++;
        if (end > summed) run_down(g, summed, end);
        for (; summed < end; summed++) {
            if (g->groups[summed].experts->residence == FR_STREAMED)
                supply->release(supply->self, g->groups[summed].expert);
        }
    }
}

void fr_cpu_run_experts(fr_backend *backend, const fr_mixture *mixture, const fr_mixing *rows,
                        const fr_expert_supply *supply)
{
    grouping *g = fr_cpu_of(backend)->experts;
    g->mixture = mixture;
    g->rows = rows;
    form_groups(g);
    gather(g);
    run_groups(g, supply);
    g->mixture = NULL;
    g->rows = NULL;
}
