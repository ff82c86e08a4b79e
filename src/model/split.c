#include "model/split.h"

#include <math.h>

#include "base/alloc.h"
#include "experts/cache.h"
#include "kv/pages.h"
#include "model/budget.h"

enum {
    MODEST_CONTEXT = 4096, /* a model that fits beside this much is better whole */
    /* Of a byte, against one that the CPU reads: PCIe 4.0 x16 against a desktop's RAM. */
    BUS_COST = 2,
};

void fr_split_count(const fr_shape *shape, size_t host_layers, fr_kv_shape *kv,
                    fr_recurrent_shape *recurrent)
{
    kv->host_layers = recurrent->host_layers = 0;
    for (size_t i = 0; i < host_layers; i++) {
        const fr_layer_shape *layer = &shape->layer[i];
        kv->host_layers += fr_layer_attends(layer) && layer->kv_source == i;
        recurrent->host_layers += fr_layer_recurs(layer);
    }
}

/* An engine's runner, at this context unless the options set one. */
static fr_runner_size size_for(const fr_model *model, const fr_model_options *options,
                               const fr_engine_needs *needs, fr_runner_size least, size_t context)
{
    if (least.embeds) return least;
    const size_t chunk = needs->prompt_rows;
    const size_t trees = needs->sequences + FR_MAX_TREE;
    return (fr_runner_size){
        .context =
            options->context > 0 ? least.context : FR_MIN(model->shape.trained_context, context),
        .max_rows = chunk + trees,
        .max_outputs = trees + FR_SCORED_ROWS,
        .window_pages = fr_kv_window_pages(model->kv.window, needs->sequences, chunk),
        .states = needs->sequences,
        .drafter_bytes = needs->drafter_bytes,
        .max_captured = needs->captured,
    };
}

typedef struct candidate {
    size_t host_layers; /* all of them, if nothing fits */
    fr_gpu_share share;
    uint64_t room; /* for its experts */
} candidate;

/* The split with the most layers on the GPU, where at most `cache` bytes of experts need room. */
static candidate first_to_fit(const fr_model *model, fr_runner_size size, uint64_t cache)
{
    const uint64_t budget = model->plan.budget[FR_GPU];
    for (size_t i = 0; i < model->shape.layers; i++) {
        const fr_gpu_share share = fr_weights_gpu_share(model->weights, fr_cut_after(i));
        const uint64_t taken = share.dense + fr_budget_wanted(model, FR_GPU, i, size);
        if (taken + FR_MIN(share.experts, cache) <= budget)
            return (candidate){i, share, budget - taken};
    }
    return (candidate){.host_layers = model->shape.layers};
}

/* The bytes of a token that the CPU reads, and those that cross the bus at their cost. The GPU's
 * own reading is small beside either. docs/internals/devices.md derives the share of misses. */
static double cost_of(const fr_model *model, candidate c)
{
    const fr_mixture_rules *rules = &fr_weights_mixtures(model->weights)->rules;
    const double active = (double)rules->chosen / (double)rules->experts;
    const fr_gpu_share all = fr_weights_gpu_share(model->weights, fr_cut_after(0));
    const double read =
        (double)(all.dense - c.share.dense) + active * (double)(all.experts - c.share.experts);
    if (c.room >= c.share.experts) return read;
    const double held = (double)c.room / (double)c.share.experts;
    const double misses = (1 - held) / sqrt(1 + held / active);
    return read + BUS_COST * misses * active * (double)c.share.experts;
}

/* Either every expert of the GPU's layers is resident, or it has more layers and a cache. */
static size_t choose_at(const fr_model *model, const fr_model_options *options, fr_runner_size size)
{
    const uint64_t asked = options->expert_cache_bytes;
    const candidate cached =
        first_to_fit(model, size, asked ? asked : fr_expert_cache_least_bytes(model->weights));
    if (asked || options->expert_cpu_share > 0) return cached.host_layers;
    const candidate resident = first_to_fit(model, size, UINT64_MAX);
    if (resident.host_layers == cached.host_layers || resident.host_layers == model->shape.layers)
        return cached.host_layers;
    /* A cache is filled from a copy of its experts, which cannot stay in the file. */
    size.set_aside = model->info.vision ? model->info.vision->bytes : 0;
    const uint64_t on_host =
        cached.share.experts + fr_budget_wanted(model, FR_HOST, cached.host_layers, size);
    const bool pays = cost_of(model, cached) < cost_of(model, resident);
    return (pays && on_host <= model->plan.budget[FR_HOST] ? cached : resident).host_layers;
}

static bool fits_whole(const fr_model *model, fr_priority cut, fr_runner_size size)
{
    const fr_gpu_share all = fr_weights_gpu_share(model->weights, cut);
    return all.dense + all.experts + fr_budget_wanted(model, FR_GPU, 0, size) <=
           model->plan.budget[FR_GPU];
}

size_t fr_split_layers(fr_model *model, const fr_model_options *options,
                       const fr_engine_needs *needs, fr_runner_size least)
{
    if (!fr_weights_device(model->weights)) return SIZE_MAX;
    fr_shape *shape = &model->shape;
    fr_weights_split(model->weights, 0); /* so that the least cache is one for every layer */
    const fr_runner_size modest = size_for(model, options, needs, least, MODEST_CONTEXT);
    const fr_runner_size roomy = size_for(model, options, needs, least, FR_LONG_CONTEXT);
    size_t host_layers = 0;
    if (options->gpu_layers >= 0) {
        host_layers = shape->layers - FR_MIN(shape->layers, (size_t)options->gpu_layers);
    } else if (!fits_whole(model, fr_cut_after(0), modest)) {
        host_layers = choose_at(model, options, roomy);
        if (host_layers == shape->layers) host_layers = choose_at(model, options, least);
        if (host_layers == shape->layers)
            host_layers = 0; /* to be refused with all that it needs */
    }
    /* The embedding is only looked up, so it is the first to go. */
    const bool whole = host_layers == 0 && fits_whole(model, 0, roomy);
    fr_weights_split(model->weights, whole ? 0 : fr_cut_after(host_layers));
    shape->host_layers = host_layers;
    fr_split_count(shape, host_layers, &model->kv, &shape->recurrent);
    return options->gpu_layers < 0 && host_layers ? roomy.context : SIZE_MAX;
}
