#include "model/budget.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/system.h"
#include "experts/cache.h"
#include "kv/pages.h"
#include "model/split.h"

enum {
    USEFUL_CONTEXT = 512,   /* repacking may not squeeze the context below this */
    ROOMY_CONTEXT = 16384,  /* nor may a cache of experts below this, or an eighth of the room */
    FIXED_BYTES = 32 << 20, /* the program, its tokenizers and its threads */
    DEVICE_FIXED_BYTES = 128 << 20, /* attention's scratch, and the ends of allocations */
    TABLES_BYTES = 40 << 20,        /* all that drafters would like, for one request at a time */
    DRAFTER_BYTES = 256 << 20,      /* the most that a default context leaves for a small one */
    DRAFTED_REQUESTS = 8,           /* the most that it leaves room to guess for */
    TOKEN_BYTES = 64,               /* a token's text, log-probability and drafter index */
    PAGE_ENTRY_BYTES = 16, /* for each row, in a device's page table, which may round up to twice */
};

static uint64_t mib(uint64_t bytes)
{
    return FR_DIV_UP(bytes, 1 << 20);
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount > taken ? amount - taken : 0;
}

static const char *budget_source(const fr_model *model)
{
    return model->plan.under_ulimit ? " (what ulimit leaves)" : "";
}

static uint64_t slot_bytes(const fr_recurrent_shape *recurrent)
{
    return recurrent->layers ? fr_recurrent_slot_bytes(recurrent) : 0;
}

/* The host's memory, or the device's. */
typedef struct side {
    const fr_model *model;
    bool is_device;
    bool is_chief; /* it holds any experts' cache */
    bool has_layers;
    fr_kv_shape kv;
    fr_recurrent_shape recurrent;
    uint64_t budget;
} side;

/* Without a device, both sides are the host. */
static side side_at(const fr_model *model, fr_side which, size_t host_layers)
{
    const bool has_gpu = fr_weights_device(model->weights) != NULL;
    const bool gpu = has_gpu && which == FR_GPU;
    side on = {model,
               gpu,
               gpu == has_gpu,
               gpu == has_gpu || host_layers > 0,
               model->kv,
               model->shape.recurrent,
               model->plan.budget[gpu]};
    if (!has_gpu) return on;
    fr_split_count(&model->shape, host_layers, &on.kv, &on.recurrent);
    on.kv = fr_kv_side(&on.kv, gpu);
    on.recurrent = fr_recurrent_side(&on.recurrent, gpu);
    return on;
}

static side side_of(const fr_model *model, fr_side which)
{
    return side_at(model, which, model->shape.host_layers);
}

/* All but the weights and the pages. */
static uint64_t working_bytes(const side *on, fr_runner_size size)
{
    const fr_shape *s = &on->model->shape;
    uint64_t bytes = fr_pass_bytes(s, size.max_captured, size.max_rows, size.max_outputs) +
                     fr_kv_draft_bytes(on->model->weights, &on->kv, size.max_outputs);
    /* A device's spare and rounded rows take less than a pass without logits. */
    bytes +=
        on->is_device ? DEVICE_FIXED_BYTES + fr_pass_bytes(s, 0, size.max_rows, 0) : FIXED_BYTES;
    if (!on->is_device) bytes += size.set_aside;
    if (!on->has_layers) return bytes;
    if (s->recurrent.layers)
        bytes += fr_recurrent_pass_bytes(&on->recurrent, size.max_rows, size.max_outputs);
    const size_t row = fr_mixture_row_bytes(on->model->weights, on->is_device ? FR_GPU : FR_HOST);
    return bytes + size.max_rows * row + FR_MAX(size.states, 1) * slot_bytes(&on->recurrent);
}

static uint64_t page_bytes(const side *on, fr_runner_size size)
{
    return fr_kv_page_bytes(on->model->weights, &on->kv, false) +
           (on->is_device ? size.max_rows * PAGE_ENTRY_BYTES : FR_PAGE * TOKEN_BYTES);
}

static uint64_t context_bytes(const side *on, size_t context, fr_runner_size size)
{
    const size_t pages = FR_DIV_UP(context, FR_PAGE);
    const size_t windowed = size.window_pages ? FR_MIN(pages, size.window_pages) : pages;
    return pages * page_bytes(on, size) +
           windowed * fr_kv_page_bytes(on->model->weights, &on->kv, true);
}

static uint64_t context_in(const side *on, uint64_t bytes, fr_runner_size size)
{
    const uint64_t windowed = fr_kv_page_bytes(on->model->weights, &on->kv, true);
    const uint64_t of_both = bytes / (page_bytes(on, size) + windowed);
    if (size.window_pages == 0 || of_both <= size.window_pages) return of_both * FR_PAGE;
    return (bytes - size.window_pages * windowed) / page_bytes(on, size) * FR_PAGE;
}

/* A drafter that is found may not shorten the context, so one that fills the memory would keep it
 * out. The room is left whether there is one or not, so that no context depends on the cache. */
static uint64_t beside_drafter(const side *on, uint64_t context, fr_runner_size size,
                               size_t requests)
{
    const uint64_t wanted =
        DRAFTER_BYTES + (FR_MIN(requests, DRAFTED_REQUESTS) - 1) * FR_DRAFTER_REQUEST_BYTES;
    const uint64_t pages = FR_MIN(wanted, on->model->plan.weights.bytes / 2) / page_bytes(on, size);
    return FR_MAX(FR_MIN(context, FR_LONG_CONTEXT), less(context, pages * FR_PAGE));
}

/* What a cache of experts that sizes itself can give up to an engine that needs more. */
static uint64_t elastic_bytes(const side *on)
{
    const fr_streaming *streaming = fr_weights_streaming(on->model->weights);
    return on->is_chief ? streaming->cache_bytes - streaming->least_bytes : 0;
}

/* Each text starts a page, and a decoder's pages and states are far larger than an encoder's. */
fr_runner_size fr_budget_embedding_size(const fr_model *model)
{
    const size_t texts = model->shape.is_encoder ? 64 : model->shape.recurrent.layers ? 4 : 16;
    const size_t longest = (size_t)model->pooling.info.max_tokens;
    const size_t rows = FR_MAX(FR_EMBEDDING_ROWS, model->pooling.bidirectional ? longest : 0);
    const size_t carried = model->pooling.bidirectional ? 0 : FR_ROUND_UP(longest, FR_PAGE);
    return (fr_runner_size){.context = carried + FR_ROUND_UP(rows, FR_PAGE) + texts * FR_PAGE,
                            .max_rows = rows,
                            .max_outputs = 1,
                            .states = texts + 1,
                            .max_captured = 1,
                            .embeds = true};
}

/* The runner that a plan leaves room for. */
static fr_runner_size usual_size(const fr_model *model, const fr_model_options *options)
{
    if (model->pooling.kind != FR_GENERATES) return fr_budget_embedding_size(model);
    const size_t useful = FR_MIN(model->shape.trained_context, USEFUL_CONTEXT);
    return (fr_runner_size){.context = options->context > 0 ? (size_t)options->context : useful,
                            .max_rows = FR_DEFAULT_CHUNK + FR_MAX_TREE,
                            .max_outputs = FR_MAX_TREE + FR_SCORED_ROWS,
                            .window_pages =
                                fr_kv_window_pages(model->kv.window, 1, FR_DEFAULT_CHUNK)};
}

static uint64_t runner_bytes(const side *on, fr_runner_size size)
{
    return working_bytes(on, size) + context_bytes(on, size.context, size);
}

static uint64_t weight_bytes(const side *on)
{
    const fr_memory_plan *plan = &on->model->plan;
    return on->model->adapter_bytes[on->is_device] +
           (on->is_device ? plan->weights.device - elastic_bytes(on) : plan->resident);
}

uint64_t fr_budget_wanted(const fr_model *model, fr_side which, size_t host_layers,
                          fr_runner_size size)
{
    const side on = side_at(model, which, host_layers);
    /* An engine gives checkpoints a quarter of what is free, before these two have their part. */
    const uint64_t later = context_bytes(&on, size.context, size) + size.drafter_bytes;
    const bool checkpoints = !size.embeds && (model->shape.recurrent.layers || size.window_pages);
    return working_bytes(&on, size) + later + (checkpoints ? FR_DIV_UP(later, 3) : 0);
}

/* The most of the last layers, fewer than now, that would fit the device beside such a runner. */
static size_t layers_that_fit(const fr_model *model, fr_runner_size size)
{
    const uint64_t cache = fr_weights_streaming(model->weights)->least_bytes;
    for (size_t i = model->shape.host_layers + 1; i < model->shape.layers; i++) {
        const side on = side_at(model, FR_GPU, i);
        const fr_gpu_share share = fr_weights_gpu_share(model->weights, fr_cut_after(i));
        const uint64_t weights = share.dense + (cache && share.experts ? cache : share.experts);
        if (weights + runner_bytes(&on, size) <= on.budget) return model->shape.layers - i;
    }
    return 0;
}

static fr_status refuse_device(const side *on, fr_runner_size size, fr_error *error)
{
    const fr_model *model = on->model;
    const uint64_t left = less(on->budget, weight_bytes(on) + working_bytes(on, size));
    const uint64_t context = context_in(on, left, size);
    char by_context[64] = "";
    if (context)
        snprintf(by_context, sizeof by_context, "; `context` %" PRIu64 " would fit", context);
    return fr_fail(error, FR_ERR_MEMORY,
                   "%s needs %" PRIu64 " MiB on %s at a context of %zu tokens, but only %" PRIu64
                   " MiB are available; `gpu_layers` %zu would fit%s",
                   model->checkpoint->path, mib(weight_bytes(on) + runner_bytes(on, size)),
                   fr_weights_device(model->weights), size.context, on->budget >> 20,
                   layers_that_fit(model, size), by_context);
}

static fr_status plan_weights(fr_model *model, const fr_model_options *options, fr_error *error)
{
    fr_weights_size *size = &model->plan.weights;
    fr_runner_size usual = usual_size(model, options);
    const uint64_t tower = model->info.vision ? model->info.vision->bytes : 0;
    usual.set_aside = FR_MIN(FR_MIN(options->kept_bytes, UINT64_MAX - tower) + tower,
                             model->plan.budget[FR_HOST] / 2);
    const side chief = side_of(model, FR_GPU);
    const side host = side_of(model, FR_HOST);
    const uint64_t room = less(chief.budget, working_bytes(&chief, usual));
    const uint64_t kept = context_bytes(&chief, usual.context, usual);
    const uint64_t roomy =
        context_bytes(&chief, FR_MIN(model->shape.trained_context, ROOMY_CONTEXT), usual);
    const uint64_t spared = options->context > 0 ? 0 : less(FR_MIN(roomy, room / 8), kept);
    FR_TRY(fr_plan_with_experts(model->weights, options, less(room, kept), spared, size, error));
    if (chief.is_device)
        *size = fr_weights_plan(model->weights, less(host.budget, runner_bytes(&host, usual)));
    model->plan.resident = size->resident - elastic_bytes(&host);
    return FR_OK;
}

/* Gives the default context, as far as the host decides it. */
static fr_status fit_host(const fr_model *model, const fr_model_options *options,
                          fr_weights_size size, uint64_t *context, fr_error *error)
{
    const side host = side_of(model, FR_HOST);
    const fr_runner_size usual = usual_size(model, options);
    const uint64_t working = working_bytes(&host, usual);
    const uint64_t least = size.resident + working + context_bytes(&host, 1, usual);
    if (least > host.budget) {
        const fr_status too_small = options->memory_budget ? FR_ERR_LIMIT : FR_ERR_MEMORY;
        return fr_fail(error, too_small,
                       "%s needs at least %" PRIu64 " MiB of memory, but the budget is %" PRIu64
                       " MiB%s%s",
                       model->checkpoint->path, mib(least), host.budget >> 20, budget_source(model),
                       options->expert_cache_bytes ? ", which must hold the expert cache too"
                       : options->quant && size.resident > size.mapped
                           ? "; weights that are quantised while loading cannot stay mapped"
                           : "");
    }
    /* Mapped weights are only fast while the system caches them, so KV leaves them their room
     * where it can. */
    const uint64_t tables = (host.budget - working - size.resident) / FR_TABLES_SHARE;
    const uint64_t room = host.budget - working - FR_MIN(tables, TABLES_BYTES);
    const size_t useful = FR_MIN(model->shape.trained_context, USEFUL_CONTEXT);
    const uint64_t beside_all = context_in(&host, less(room, size.resident + size.mapped), usual);
    const uint64_t beside_resident =
        FR_MAX(FR_PAGE, context_in(&host, room - size.resident, usual));
    const uint64_t modest = FR_MIN(
        beside_resident, FR_MAX(useful, FR_MIN(4096, beside_resident / 4 / FR_PAGE * FR_PAGE)));
    *context = beside_all >= useful ? beside_drafter(&host, beside_all, usual, 1) : modest;
    return FR_OK;
}

/* Mapped files give way to other needs for memory, but not to those for address space. */
static void count_mappings(fr_model *model, uint64_t address_space, fr_weights_size *size)
{
    uint64_t files = 0;
    for (size_t i = 0; i < model->checkpoint->file_count; i++)
        files += model->checkpoint->files[i]->size;
    fr_memory_plan *plan = &model->plan;
    if (less(address_space, files) >= plan->budget[FR_HOST]) return;
    plan->under_ulimit = true;
    const uint64_t counted = FR_MIN(files, plan->budget[FR_HOST] + files - address_space);
    plan->resident += counted;
    size->resident += counted;
    size->mapped = less(size->mapped, counted);
}

uint64_t fr_budget_of_device(const fr_weights *weights, const fr_model_options *options)
{
    if (!fr_weights_device(weights)) return 0;
    return options->device_budget ? options->device_budget
                                  : fr_weights_device_room(weights) / 16 * 15;
}

fr_status fr_budget_plan(fr_model *model, const fr_model_options *options,
                         const fr_engine_needs *needs, fr_error *error)
{
    const uint64_t wanted =
        options->memory_budget ? options->memory_budget : fr_machine_read("").memory / 10 * 9;
    const fr_ulimits limits = fr_ulimits_read((size_t)model->info.threads);
    const uint64_t allowed = FR_MIN(limits.address_space, limits.data) / 10 * 9;
    fr_memory_plan *plan = &model->plan;
    plan->under_ulimit = allowed < wanted && options->memory_budget != UINT64_MAX;
    plan->budget[FR_HOST] = plan->under_ulimit ? allowed : wanted;
    plan->budget[FR_GPU] = fr_budget_of_device(model->weights, options);
    const fr_runner_size usual = usual_size(model, options);
    const size_t longest = fr_split_layers(model, options, needs, usual);
    FR_TRY(plan_weights(model, options, error));
    fr_weights_size size = plan->weights;
    if (size.mapped && options->memory_budget != UINT64_MAX)
        count_mappings(model, limits.address_space / 10 * 9, &size);
    uint64_t context = 0;
    FR_TRY(fit_host(model, options, size, &context, error));

    const side device = side_of(model, FR_GPU);
    if (device.is_device) {
        if (weight_bytes(&device) + runner_bytes(&device, usual) > device.budget)
            return refuse_device(&device, usual, error);
        const uint64_t left = less(device.budget, size.device + working_bytes(&device, usual));
        const uint64_t fits = FR_MAX(usual.context, context_in(&device, left, usual));
        context = FR_MIN(context, FR_MAX(usual.context, beside_drafter(&device, fits, usual, 1)));
    }
    plan->default_context = FR_MIN(FR_MIN(model->shape.trained_context, longest), context);
    plan->kv_bytes_per_token = fr_kv_page_bytes(model->weights, &model->kv, false) / FR_PAGE;
    plan->state_bytes = slot_bytes(&model->shape.recurrent) +
                        usual.window_pages * fr_kv_page_bytes(model->weights, &model->kv, true);
    return FR_OK;
}

uint64_t fr_budget_usual(const fr_model *model, const fr_model_options *options, fr_side which)
{
    const side on = side_of(model, which);
    return weight_bytes(&on) + runner_bytes(&on, usual_size(model, options));
}

static uint64_t spare_on(const side *on, fr_runner_size size)
{
    return less(on->budget, weight_bytes(on) + runner_bytes(on, size));
}

uint64_t fr_budget_spare(const fr_model *model, fr_runner_size size)
{
    const side host = side_of(model, FR_HOST);
    const side device = side_of(model, FR_GPU);
    return FR_MIN(spare_on(&host, size), spare_on(&device, size));
}

uint64_t fr_budget_claimable(const fr_model *model, fr_runner_size size)
{
    const side host = side_of(model, FR_HOST);
    return less(spare_on(&host, size), size.drafter_bytes);
}

uint64_t fr_budget_unclaimed(const fr_model *model, fr_runner_size size)
{
    const side host = side_of(model, FR_HOST);
    return less(fr_budget_claimable(model, size), elastic_bytes(&host));
}

uint64_t fr_budget_expert_cache(const fr_model *model, fr_runner_size size)
{
    const side chief = side_of(model, FR_GPU);
    const uint64_t spare = less(spare_on(&chief, size), size.drafter_bytes);
    return fr_weights_streaming(model->weights)->least_bytes + FR_MIN(elastic_bytes(&chief), spare);
}

uint64_t fr_budget_on_device(const fr_model *model, fr_runner_size size)
{
    const side device = side_of(model, FR_GPU);
    if (!device.is_device) return 0;
    const uint64_t taken = size.drafter_bytes + elastic_bytes(&device);
    return device.budget - less(spare_on(&device, size), taken);
}

static size_t fit_on(const side *on, fr_runner_size size)
{
    size.context = 0;
    return context_in(on, spare_on(on, size), size);
}

size_t fr_budget_fit(const fr_model *model, fr_runner_size size, size_t requests)
{
    const side host = side_of(model, FR_HOST);
    const side device = side_of(model, FR_GPU);
    return FR_MIN(beside_drafter(&host, fit_on(&host, size), size, requests),
                  beside_drafter(&device, fit_on(&device, size), size, requests));
}

fr_status fr_budget_check(const fr_model *model, fr_runner_size size, fr_error *error)
{
    const side host = side_of(model, FR_HOST);
    const side device = side_of(model, FR_GPU);
    if (device.is_device && size.context > fit_on(&device, size))
        return refuse_device(&device, size, error);
    const size_t fits = fit_on(&host, size);
    if (size.context <= fits) return FR_OK;
    char by_states[80] = "";
    if (size.states > 1 && host.recurrent.layers && !size.embeds) {
        snprintf(by_states, sizeof by_states,
                 "; lower `sequences`, since each holds a state of %" PRIu64 " MiB",
                 mib(slot_bytes(&host.recurrent)));
    }
    return fr_fail(error, FR_ERR_LIMIT,
                   "a context of %zu tokens needs %" PRIu64
                   " MiB in all, but the budget of %" PRIu64 " MiB%s has room for %zu tokens%s",
                   size.context, mib(weight_bytes(&host) + runner_bytes(&host, size)),
                   host.budget >> 20, budget_source(model), fits, by_states);
}
