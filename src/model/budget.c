#include "model/budget.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/system.h"
#include "cache/expert_plan.h"
#include "cache/kv_pool.h"

enum {
    USEFUL_CONTEXT = 512,   /* repacking may not squeeze the context below this */
    ROOMY_CONTEXT = 16384,  /* nor may a cache of experts below this, or an eighth of the room */
    FIXED_BYTES = 32 << 20, /* the tokenizer, threads, and the unfilled ends of huge pages */
    TOKEN_BYTES = 64,       /* a token's text, log-probability and drafter index */
};

static uint64_t mib(uint64_t bytes)
{
    return FR_DIV_UP(bytes, 1 << 20);
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount > taken ? amount - taken : 0;
}

static uint64_t slot_bytes(const fr_model *model)
{
    const fr_recurrent_shape *recurrent = &model->shape.recurrent;
    return recurrent->layers ? fr_recurrent_slot_bytes(recurrent) : 0;
}

/* All but the weights and the pages. */
static uint64_t working_bytes(const fr_model *model, fr_runner_size size)
{
    const fr_shape *s = &model->shape;
    const uint64_t recurrent =
        s->recurrent.layers
            ? fr_recurrent_pass_bytes(&s->recurrent, size.max_rows, size.max_outputs)
            : 0;
    return FIXED_BYTES + fr_pass_bytes(s, size.taps.count, size.max_rows, size.max_outputs) +
           recurrent + size.max_rows * fr_mixer_row_bytes(model->weights) +
           size.max_outputs * fr_kv_draft_bytes(&model->kv) +
           FR_MAX(size.states, 1) * slot_bytes(model);
}

static uint64_t page_bytes(const fr_model *model)
{
    return fr_kv_page_bytes(&model->kv, false) + FR_PAGE * TOKEN_BYTES;
}

static uint64_t context_bytes(const fr_model *model, size_t context, size_t window_pages)
{
    const size_t pages = FR_DIV_UP(context, FR_PAGE);
    return pages * page_bytes(model) + (window_pages ? FR_MIN(pages, window_pages) : pages) *
                                           fr_kv_page_bytes(&model->kv, true);
}

static uint64_t context_in(const fr_model *model, uint64_t bytes, size_t window_pages)
{
    const uint64_t windowed = fr_kv_page_bytes(&model->kv, true);
    const uint64_t of_both = bytes / (page_bytes(model) + windowed);
    if (window_pages == 0 || of_both <= window_pages) return of_both * FR_PAGE;
    return (bytes - window_pages * windowed) / page_bytes(model) * FR_PAGE;
}

/* What a cache of experts that sizes itself can give up to an engine that needs more. */
static uint64_t elastic_bytes(const fr_model *model)
{
    const fr_streaming *streaming = fr_weights_streaming(model->weights);
    return streaming->cache_bytes - streaming->least_bytes;
}

static void describe_experts(fr_model *model, fr_weights_size size)
{
    const fr_mixture *mixture = fr_weights_mixtures(model->weights);
    if (!mixture) return;
    model->info.experts = (int32_t)mixture->rules.experts;
    model->info.experts_chosen = (int32_t)mixture->rules.chosen;
    model->info.expert_bytes = size.experts;
    model->info.expert_cache_bytes = fr_weights_streaming(model->weights)->cache_bytes;
}

fr_status fr_budget_plan(fr_model *model, const fr_model_options *options, fr_error *error)
{
    const size_t context = (size_t)FR_MAX(0, options->context);
    uint64_t budget = options->memory_budget;
    const fr_status too_small = budget ? FR_ERR_LIMIT : FR_ERR_MEMORY;
    if (!budget) budget = fr_machine_read("").memory / 10 * 9;
    const size_t wanted = model->shape.trained_context;
    const size_t useful = FR_MIN(wanted, USEFUL_CONTEXT);
    const size_t outputs = FR_MAX_TREE + FR_SCORED_ROWS;
    const size_t windows = fr_kv_window_pages(model->kv.window, 1, FR_DEFAULT_CHUNK);
    const uint64_t working =
        working_bytes(model, (fr_runner_size){.max_rows = FR_DEFAULT_CHUNK + FR_MAX_TREE,
                                              .max_outputs = outputs});
    const uint64_t room = less(budget, working);
    const uint64_t kept = context_bytes(model, context ? context : useful, windows);
    const uint64_t roomy = context_bytes(model, FR_MIN(wanted, ROOMY_CONTEXT), windows);
    const uint64_t spared = context ? 0 : less(FR_MIN(roomy, room / 8), kept);
    fr_weights_size size;
    FR_TRY(fr_plan_with_experts(model->weights, options, less(room, kept), spared, &size, error));
    describe_experts(model, size);

    const uint64_t least = size.resident + working + context_bytes(model, 1, windows);
    if (least > budget) {
        return fr_fail(error, too_small,
                       "%s needs at least %" PRIu64 " MiB of memory, but the budget is %" PRIu64
                       " MiB%s",
                       model->checkpoint->path, mib(least), budget >> 20,
                       options->expert_cache_bytes ? ", which must hold the expert cache too"
                       : options->quant && size.resident > size.mapped
                           ? "; weights that are quantised while loading cannot stay mapped"
                           : "");
    }
    /* Mapped weights are only fast while the system caches them, so KV leaves them their room
     * where it can. */
    const uint64_t beside_all = context_in(model, less(room, size.resident + size.mapped), windows);
    const uint64_t beside_resident = context_in(model, room - size.resident, windows);
    model->resident_bytes = size.resident - elastic_bytes(model);
    model->info.weight_bytes = size.bytes;
    model->info.mapped_bytes = size.mapped;
    model->info.memory_budget = budget;
    model->info.kv_bytes_per_token = fr_kv_page_bytes(&model->kv, false) / FR_PAGE;
    model->info.state_bytes = slot_bytes(model) + windows * fr_kv_page_bytes(&model->kv, true);
    const uint64_t modest = FR_MIN(
        beside_resident, FR_MAX(useful, FR_MIN(4096, beside_resident / 4 / FR_PAGE * FR_PAGE)));
    model->info.default_context =
        (int32_t)FR_MIN(wanted, beside_all >= useful ? beside_all : modest);
    return FR_OK;
}

static uint64_t all_bytes(const fr_model *model, fr_runner_size size)
{
    return model->resident_bytes + working_bytes(model, size) +
           context_bytes(model, size.context, size.window_pages);
}

uint64_t fr_budget_spare(const fr_model *model, fr_runner_size size)
{
    return less(model->info.memory_budget, all_bytes(model, size));
}

uint64_t fr_budget_expert_cache(const fr_model *model, fr_runner_size size)
{
    const uint64_t spare = less(fr_budget_spare(model, size), size.drafter_bytes);
    return fr_weights_streaming(model->weights)->least_bytes + FR_MIN(elastic_bytes(model), spare);
}

size_t fr_budget_fit(const fr_model *model, fr_runner_size size)
{
    size.context = 0;
    return context_in(model, fr_budget_spare(model, size), size.window_pages);
}

fr_status fr_budget_check(const fr_model *model, fr_runner_size size, fr_error *error)
{
    const size_t fits = fr_budget_fit(model, size);
    if (size.context <= fits) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT,
                   "a context of %zu tokens needs %" PRIu64
                   " MiB in all, but the budget of %" PRIu64 " MiB has room for %zu tokens",
                   size.context, mib(all_bytes(model, size)), model->info.memory_budget >> 20,
                   fits);
}
