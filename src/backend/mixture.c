/* The host's side of a mixture of experts, on any device: runs the router, asks a cache for the
 * experts that it chose, and prefetches the next layer's. */
#include <math.h>

#include "backend/device.h"

fr_mixture_extremes fr_measure_mixtures(const fr_weights *weights)
{
    fr_mixture_extremes most = {0};
    for (const fr_mixture *m = weights->mixtures; m; m = m->next) {
        most.experts = FR_MAX(most.experts, m->rules.experts);
        most.chosen = FR_MAX(most.chosen, m->rules.chosen);
        most.width = FR_MAX(most.width, FR_ROUND_UP(m->router->inputs, FR_MAX_PANEL));
        most.hidden = FR_MAX(most.hidden, m->experts->parts[FR_DOWN].inputs);
        if (m->shared)
            most.shared_hidden = FR_MAX(most.shared_hidden, m->shared->parts[FR_DOWN].inputs);
    }
    return most;
}

size_t fr_mixture_row_bytes(const fr_weights *weights, fr_side side)
{
    side = FR_MIN(side, fr_chief_side(weights));
    const fr_mixture_extremes most = fr_measure_mixtures(weights);
    return (2 * most.width + most.experts + 8 * most.chosen) * sizeof(float) +
           weights->devices[side]->ops->mixture_row_bytes(weights);
}

void fr_router_start(fr_backend *b)
{
    const fr_streaming *streaming = &b->weights->streaming;
    const fr_mixture_extremes most = fr_measure_mixtures(b->weights);
    const size_t rows = b->options.max_rows;
    b->router = (fr_router){.most = most,
                            .normed = fr_rows_create(b, rows, most.width),
                            .logits = fr_rows_create(b, rows, most.experts),
                            .shared_logit = fr_rows_create(b, rows, 1),
                            .distinct = fr_backend_alloc(b, most.experts, sizeof(int32_t)),
                            .listed = fr_backend_alloc(b, most.experts, sizeof(bool))};
    if (!streaming->cache_bytes || streaming->host_share == 0) return;
    b->router.host_in = fr_host_rows_create(b, rows, most.width);
    b->router.host_out = fr_host_rows_create(b, rows, most.width);
}

static const int32_t *route(fr_backend *b, const fr_mixture *mixture, const fr_mixing *rows,
                            fr_routing purpose)
{
    const fr_router *r = &b->router;
    fr_projection products[] = {
        {.matrix = mixture->router, .out = r->logits, .bias = mixture->router_bias},
        {.matrix = mixture->shared_weight, .out = r->shared_logit},
    };
    const bool weighs = mixture->shared_weight && purpose != FR_ROUTES_GUESSED;
    if (mixture->router_norm) {
        fr_rms_norm(b, rows->stream, mixture->router_norm, mixture->norm_epsilon, r->normed);
        products[0].scale = 1 / sqrtf((float)r->normed->width);
        fr_project(b, r->normed, products, 1);
        if (weighs) fr_project(b, rows->in, products + 1, 1);
    } else {
        fr_project(b, mixture->rules.latent ? rows->stream : rows->in, products, 1 + weighs);
    }
    return b->ops[mixture->router->side]->choose_experts(b, mixture, purpose);
}

/* Lists each expert of [rows][chosen] once: by row and then rank, or else by rank and then row. */
static size_t list_distinct(const fr_router *r, const int32_t *experts, size_t rows, size_t chosen,
                            bool by_rank)
{
    size_t count = 0;
    for (size_t i = 0; i < rows * chosen; i++) {
        const int32_t expert = experts[by_rank ? i % rows * chosen + i / rows : i];
        if (!r->listed[expert]) r->distinct[count++] = expert;
        r->listed[expert] = true;
    }
    for (size_t i = 0; i < count; i++) r->listed[r->distinct[i]] = false;
    return count;
}

/* Waits for the routes, and asks for their experts if they stream. False if the pass has failed. */
static bool request(fr_backend *b, const fr_mixture *mixture, const fr_mixing *rows,
                    const fr_expert_supply *supply, fr_routes *routes)
{
    const fr_router *r = &b->router;
    /* The next layer's router, given this layer's input, finds most of its experts. A GPU runs it
     * first, to be waited for only once, and the host last, so that its reads start sooner. */
    const fr_mixture *next = supply && supply->wants_prefetch(supply->self) ? mixture->next : NULL;
    const int32_t *guessed =
        next && b->ops[FR_GPU] ? route(b, next, rows, FR_ROUTES_GUESSED) : NULL;
    if (r->host_in) fr_will_read(b, FR_HOST, rows->in);
    if (!fr_backend_wait(b)) return false;
    routes->distinct =
        list_distinct(r, routes->experts, routes->rows, mixture->rules.chosen, false);
    if (!supply) return true;
    if (!supply->request(supply->self, mixture->index, routes->rows, r->distinct, routes->distinct))
        return false;
    if (!next) return true;
    if (!guessed) guessed = route(b, next, rows, FR_ROUTES_GUESSED);
    supply->prefetch(supply->self, r->distinct,
                     list_distinct(r, guessed, routes->rows, next->rules.chosen, true));
    return true;
}

fr_routes fr_mix_experts(fr_backend *b, const fr_mixture *mixture, const fr_mixing *rows,
                         const fr_expert_supply *supply, bool wants_routes)
{
    const fr_side side = mixture->router->side;
    assert(mixture->experts->parts->side == side && rows->out != rows->in);
    if (side != fr_chief_side(b->weights)) supply = NULL;
    assert((mixture->experts->residence == FR_STREAMED) == (supply != NULL));
    fr_routes routes = {.rows = rows->in->count};
    fr_will_read(b, side, rows->in);
    if (rows->add) fr_will_read(b, side, rows->out);
    bool runs = routes.rows > 0;
    if (runs) {
        const bool seen = side == FR_HOST || supply || wants_routes;
        routes.experts = route(b, mixture, rows, seen ? FR_ROUTES_SEEN : FR_ROUTES_UNSEEN);
        if (seen) runs = request(b, mixture, rows, supply, &routes);
    }
    fr_will_write(b, side, rows->out, routes.rows, rows->in->width);
    if (runs) b->ops[side]->run_experts(b, mixture, rows, supply);
    return routes;
}

/* To the host it is the shared expert of a mixture that chooses none. */
const fr_rows *fr_run_expert_on_host(fr_backend *b, const fr_mixture *mixture, const fr_rows *in,
                                     const int32_t *choices, int32_t expert)
{
    fr_experts one = *mixture->experts;
    one.residence = FR_MAPPED;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        one.parts[p].mapped = true;
        one.parts[p].side = FR_HOST;
        one.parts[p].device = b->weights->devices[FR_HOST];
        one.views[p] += expert;
        one.biases[p].first += (size_t)expert * one.biases[p].stride;
    }
    fr_mixture alone = {.rules = mixture->rules, .experts = &one, .shared = &one};
    alone.rules.experts = alone.rules.chosen = 0;

    const fr_router *r = &b->router;
    const size_t chosen = mixture->rules.chosen;
    assert(in->current[FR_HOST]);
    fr_will_write(b, FR_HOST, r->host_in, 0, in->width);
    for (size_t pair = 0; pair < in->count * chosen; pair++) {
        if (choices[pair] != expert) continue;
        memcpy(fr_row(r->host_in, r->host_in->count++), fr_row(in, pair / chosen),
               in->width * sizeof(float));
    }
    fr_will_write(b, FR_HOST, r->host_out, r->host_in->count, in->width);
    b->ops[FR_HOST]->run_experts(b, &alone, &(fr_mixing){r->host_in, .out = r->host_out}, NULL);
    return r->host_out;
}
