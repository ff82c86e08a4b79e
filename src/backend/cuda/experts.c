/* One mixture layer on a device.
 *
 * With resident experts the host never learns the routes, and the layer is a few launches in the
 * pass's graph. With a cache it waits for them, and launches the experts as they arrive. */
#include <math.h>

#include "backend/cpu/experts.h"
#include "backend/cuda/grouped.h"
#include "backend/cuda/operations.h"

/* By pair: see kernels/experts.h. */
typedef struct choices {
    int32_t *experts;
    float *weights;
    uint32_t *ascending;
    int32_t *reported;
} choices;

typedef enum progress { UNUSED, AWAITED, LAUNCHED, FOR_HOST } progress;

struct fr_cuda_mixer {
    fr_cuda *cuda;
    const fr_expert_supply *supply;
    fr_rows *normed; /* for routers with a norm of their own */
    fr_rows *logits;
    fr_rows *shared_logit;
    choices chosen;
    choices guessed;
    fr_expert_groups groups;
    fr_pair_room routed;
    fr_pair_room shared;

    fr_cpu_mixer *host; /* these three are NULL unless the CPU takes a share */
    fr_rows *host_in;
    fr_rows *host_out;

    int32_t distinct[FR_MAX_EXPERTS];
    uint8_t progress[FR_MAX_EXPERTS]; /* UNUSED between layers */
};

static choices create_choices(fr_cuda *cuda, size_t pairs)
{
    const size_t bytes = pairs * sizeof(int32_t);
    return (choices){fr_cuda_alloc(cuda, bytes), fr_cuda_alloc(cuda, bytes),
                     fr_cuda_alloc(cuda, bytes), fr_cuda_alloc_pinned(cuda, bytes)};
}

static fr_status set_up(fr_cuda_mixer *m, const fr_weights *weights, fr_error *error)
{
    fr_cuda *cuda = m->cuda;
    fr_backend *backend = cuda->backend;
    const fr_mixture_extremes most = fr_measure_mixtures(weights);
    const size_t rows = cuda->options.max_rows;
    const size_t pairs = rows * most.chosen;
    m->normed = fr_rows_create(backend, rows, most.width);
    m->logits = fr_rows_create(backend, rows, most.experts);
    m->shared_logit = fr_rows_create(backend, rows, 1);
    m->chosen = create_choices(cuda, pairs);
    m->guessed = create_choices(cuda, pairs);
    m->groups = (fr_expert_groups){fr_cuda_alloc(cuda, pairs * sizeof(uint32_t)),
                                   fr_cuda_alloc(cuda, (most.experts + 1) * sizeof(uint32_t)),
                                   fr_cuda_alloc(cuda, most.experts * sizeof(int32_t))};
    m->routed = fr_pair_room_create(cuda, pairs, most.hidden, most.width);
    m->shared = fr_pair_room_create(cuda, rows, most.shared_hidden, most.width);
    FR_TRY(fr_backend_status(backend, error));
    if (!m->normed || !m->logits || !m->shared_logit) return fr_fail_memory(error);
    if (!m->supply || weights->streaming.cpu_share == 0) return FR_OK;

    m->host_in = fr_cpu_rows_create(backend, rows, most.width);
    m->host_out = fr_cpu_rows_create(backend, rows, most.width);
    if (!m->host_in || !m->host_out) return fr_fail_memory(error);
    return fr_cpu_mixer_create(backend, weights, NULL, &m->host, error);
}

fr_status fr_cuda_mixer_create(fr_cuda *cuda, const fr_weights *weights,
                               const fr_expert_supply *supply, fr_cuda_mixer **mixer,
                               fr_error *error)
{
    *mixer = fr_alloc_zeroed(1, sizeof **mixer);
    if (!*mixer) return fr_fail_memory(error);
    (*mixer)->cuda = cuda;
    (*mixer)->supply = supply;
    return set_up(*mixer, weights, error);
}

void fr_cuda_mixer_free(fr_cuda_mixer *mixer)
{
    if (!mixer) return;
    fr_cuda_finish(mixer->cuda); /* launches may still read the cache, which goes next */
    fr_cpu_mixer_free(mixer->host);
    fr_free(mixer);
}

static void route(fr_cuda_mixer *m, const fr_mixture *mixture, const fr_mixing *rows, choices out)
{
    fr_cuda *cuda = m->cuda;
    fr_projection logits = {mixture->router, m->logits, .bias = mixture->router_bias};
    if (mixture->router_norm) {
        fr_cuda_rms_norm(cuda, rows->stream, mixture->router_norm, mixture->norm_epsilon,
                         m->normed);
        logits.scale = 1 / sqrtf((float)m->normed->width);
    }
    fr_cuda_project(cuda, mixture->router_norm ? m->normed : rows->in, &logits, 1);

    const fr_mixture_rules *rules = &mixture->rules;
    const fr_choose_args args = {fr_cuda_read(cuda, m->logits),
                                 mixture->choice_bias ? mixture->choice_bias->on_device : NULL,
                                 mixture->expert_scales ? mixture->expert_scales->on_device : NULL,
                                 out.experts,
                                 out.reported,
                                 out.weights,
                                 out.ascending,
                                 rules->experts,
                                 rules->chosen,
                                 rules->groups,
                                 rules->kept_groups,
                                 rules->sigmoid,
                                 rules->renormalise,
                                 rules->scale};
    FR_LAUNCH(cuda, choose_experts, ((fr_grid){rows->in->count, .threads = FR_WARP}), &args);
}

static void run_shared(fr_cuda_mixer *m, const fr_mixture *mixture, const fr_rows *in)
{
    if (!mixture->shared) return;
    if (mixture->shared_weight) {
        fr_cuda_project(m->cuda, in,
                        &(fr_projection){mixture->shared_weight, .out = m->shared_logit}, 1);
    }
    const fr_grouped_work work = {&mixture->rules, mixture->shared, in, .room = m->shared};
    fr_cuda_run_experts(m->cuda, &work, NULL, 0);
}

/* Lists each expert once: by row and then rank, or else by rank and then row. */
static size_t list_distinct(fr_cuda_mixer *m, const int32_t *experts, size_t rows, size_t chosen,
                            bool by_rank)
{
    size_t count = 0;
    for (size_t i = 0; i < rows * chosen; i++) {
        const int32_t expert = experts[by_rank ? i % rows * chosen + i / rows : i];
        if (m->progress[expert] == UNUSED) m->distinct[count++] = expert;
        m->progress[expert] = AWAITED;
    }
    for (size_t i = 0; i < count; i++) m->progress[m->distinct[i]] = UNUSED;
    return count;
}

/* True if none is awaited any more. */
static bool launch_arrivals(fr_cuda_mixer *m, const fr_grouped_work *work)
{
    fr_listed_experts listed = {0};
    size_t count = 0;
    bool all = true;
    for (size_t e = 0; e < work->experts->count; e++) {
        if (m->progress[e] == AWAITED) {
            listed.experts[count] = (int32_t)e;
            listed.packed[count] = m->supply->find(m->supply->self, (int32_t)e);
            all &= listed.packed[count] != NULL;
            if (listed.packed[count]) m->progress[e] = LAUNCHED, count++;
        }
        if (count == FR_MOST_LISTED || (count > 0 && e + 1 == work->experts->count)) {
            fr_cuda_run_experts(m->cuda, work, &listed, count);
            fr_cuda_flush(m->cuda);
            count = 0;
        }
    }
    return all;
}

static void run_on_host(fr_cuda_mixer *m, const fr_mixture *mixture, const fr_rows *in,
                        int32_t expert)
{
    const size_t chosen = mixture->rules.chosen;
    const size_t bytes = in->width * sizeof(float);
    m->host_in->width = in->width;
    m->host_in->count = 0;
    for (size_t pair = 0; pair < in->count * chosen; pair++) {
        if (m->chosen.reported[pair] == expert)
            memcpy(fr_row(m->host_in, m->host_in->count++), fr_row(in, pair / chosen), bytes);
    }
    fr_cpu_run_expert(m->host, mixture, expert, m->host_in, m->host_out);
    for (size_t pair = 0, done = 0; done < m->host_in->count; pair++) {
        if (m->chosen.reported[pair] != expert) continue;
        fr_cuda_upload(m->cuda, m->routed.results + pair * in->width, fr_row(m->host_out, done++),
                       bytes);
        fr_cuda_flush(m->cuda); /* such launches never come again, so keep them out of graphs */
    }
}

/* A slot that is released may be filled at once if another expert waits for it, so then the device
 * must be done with it. Otherwise nothing is filled before the next layer has waited for its
 * routes.
 */
static void run_cached(fr_cuda_mixer *m, const fr_mixture *mixture, const fr_grouped_work *work)
{
    const fr_expert_supply *supply = m->supply;
    const int32_t count = (int32_t)mixture->rules.experts;
    bool all = launch_arrivals(m, work);
    for (int32_t e = 0; e < count; e++) {
        if (m->progress[e] == FOR_HOST) run_on_host(m, mixture, work->in, e);
    }
    for (int32_t e = 0; e < count; all = launch_arrivals(m, work)) {
        if (!all) fr_cuda_finish(m->cuda);
        for (; e < count && m->progress[e] != AWAITED; e++) {
            if (m->progress[e] == LAUNCHED) supply->release(supply->self, e);
        }
        if (e < count && !supply->wait(supply->self, e)) return;
    }
}

/* Waits for the routes, and asks for their experts. False if the pass has failed. */
static bool request(fr_cuda_mixer *m, const fr_mixture *mixture, const fr_mixing *rows,
                    size_t *distinct)
{
    const fr_expert_supply *supply = m->supply;
    const size_t count = rows->in->count;
    const fr_mixture *next = supply->wants_guesses(supply->self) ? mixture->next : NULL;
    if (next) route(m, next, rows, m->guessed);
    if (m->host) fr_host_reads(m->cuda, rows->in);
    if (!fr_cuda_finish(m->cuda)) return false;

    *distinct = list_distinct(m, m->chosen.reported, count, mixture->rules.chosen, false);
    if (!supply->request(supply->self, mixture->index, count, m->distinct, *distinct)) return false;
    if (next) {
        supply->guess(supply->self, m->distinct,
                      list_distinct(m, m->guessed.reported, count, next->rules.chosen, true));
    }
    for (size_t pair = 0; pair < count * mixture->rules.chosen; pair++) {
        const int32_t expert = m->chosen.reported[pair];
        m->progress[expert] = supply->is_declined(supply->self, expert) ? FOR_HOST : AWAITED;
    }
    return true;
}

static void sum_up(fr_cuda_mixer *m, const fr_mixture *mixture, const fr_mixing *rows)
{
    const size_t width = rows->in->width;
    if (rows->add) fr_cuda_read(m->cuda, rows->out);
    const bool weighs = mixture->shared && mixture->shared_weight;
    const fr_sum_experts_args args = {m->routed.results,
                                      m->chosen.weights,
                                      m->chosen.ascending,
                                      mixture->shared ? m->shared.results : NULL,
                                      weighs ? fr_cuda_read(m->cuda, m->shared_logit) : NULL,
                                      fr_cuda_write(m->cuda, rows->out, rows->in->count, width),
                                      width,
                                      mixture->rules.chosen,
                                      rows->add,
                                      rows->scale != 0 ? rows->scale : 1};
    const fr_grid grid = {rows->in->count, FR_DIV_UP(width, FR_ROW_THREADS),
                          .threads = FR_ROW_THREADS};
    FR_LAUNCH(m->cuda, sum_experts, grid, &args);
}

fr_routes fr_cuda_mix(fr_cuda_mixer *mixer, const fr_mixture *mixture, const fr_mixing *rows,
                      bool wants_routes)
{
    fr_cuda_mixer *m = mixer;
    const fr_mixture_rules *rules = &mixture->rules;
    const bool cached = mixture->experts->residence == FR_STREAMED;
    fr_routes routes = {.rows = rows->in->count, .experts = m->chosen.reported};
    if (routes.rows == 0) {
        fr_cuda_write(m->cuda, rows->out, 0, rows->in->width);
        return routes;
    }
    choices chosen = m->chosen;
    if (!cached && !wants_routes) chosen.reported = NULL;
    route(m, mixture, rows, chosen);
    FR_LAUNCH(
        m->cuda, group_pairs, ((fr_grid){1, .threads = FR_GROUPING_THREADS}),
        (&(fr_group_args){m->groups, chosen.experts, routes.rows * rules->chosen, rules->experts}));

    const fr_grouped_work work = {rules, mixture->experts, rows->in, m->groups, m->routed};
    if (!cached) {
        run_shared(m, mixture, rows->in);
        fr_cuda_run_experts(m->cuda, &work, NULL, 0);
        if (wants_routes && fr_cuda_finish(m->cuda))
            routes.distinct = list_distinct(m, chosen.reported, routes.rows, rules->chosen, false);
    } else if (request(m, mixture, rows, &routes.distinct)) {
        run_shared(m, mixture, rows->in);
        fr_cuda_flush(m->cuda);
        run_cached(m, mixture, &work);
        memset(m->progress, UNUSED, rules->experts);
    }
    sum_up(m, mixture, rows);
    return routes;
}
