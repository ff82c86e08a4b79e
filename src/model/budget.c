#include "model/budget.h"

#include <inttypes.h>

#include "base/alloc.h"
#include "base/system.h"

enum {
    USEFUL_CONTEXT = 512,   /* repacking may not squeeze the context below this */
    FIXED_BYTES = 32 << 20, /* the tokenizer, threads, and the unfilled ends of huge pages */
    TOKEN_BYTES = 64,       /* a token's text, log-probability and drafter index */
};

static uint64_t mib(uint64_t bytes)
{
    return FR_DIV_UP(bytes, 1 << 20);
}

static uint64_t working_bytes(const fr_model *model, size_t rows, size_t outputs)
{
    return FIXED_BYTES + fr_pass_bytes(&model->shape, rows, outputs) +
           outputs * fr_kv_draft_bytes(&model->kv);
}

static uint64_t kv_page_bytes(const fr_model *model)
{
    return fr_kv_page_bytes(&model->kv, false) + fr_kv_page_bytes(&model->kv, true);
}

static uint64_t page_bytes(const fr_model *model)
{
    return kv_page_bytes(model) + FR_PAGE * TOKEN_BYTES;
}

static uint64_t less(uint64_t amount, uint64_t taken)
{
    return amount > taken ? amount - taken : 0;
}

static uint64_t context_in(const fr_model *model, uint64_t bytes)
{
    return bytes / page_bytes(model) * FR_PAGE;
}

fr_status fr_budget_plan(fr_model *model, uint64_t budget, size_t context, fr_error *error)
{
    const fr_status too_small = budget ? FR_ERR_LIMIT : FR_ERR_MEMORY;
    if (!budget) budget = fr_machine_read("").memory / 10 * 9;
    const size_t wanted = model->shape.trained_context;
    const size_t useful = FR_MIN(wanted, USEFUL_CONTEXT);
    const uint64_t working = working_bytes(model, FR_DEFAULT_CHUNK + FR_MAX_TREE, FR_MAX_TREE);
    const uint64_t room = less(budget, working);
    const uint64_t kept = FR_DIV_UP(context ? context : useful, FR_PAGE) * page_bytes(model);
    const fr_weights_size size = fr_weights_plan(model->weights, less(room, kept));

    const uint64_t least = size.resident + working + page_bytes(model);
    if (least > budget) {
        return fr_fail(error, too_small,
                       "%s needs at least %" PRIu64 " MiB of memory, but the budget is %" PRIu64
                       " MiB%s",
                       model->checkpoint->path, mib(least), budget >> 20,
                       size.resident > size.mapped
                           ? "; weights that are quantised while loading cannot stay mapped"
                           : "");
    }
    /* Mapped weights are only fast while the system caches them, so KV leaves them their room
     * where it can. */
    const uint64_t beside_all = context_in(model, less(room, size.bytes));
    const uint64_t beside_resident = context_in(model, room - size.resident);
    model->resident_bytes = size.resident;
    model->info.weight_bytes = size.bytes;
    model->info.mapped_bytes = size.mapped;
    model->info.memory_budget = budget;
    model->info.kv_bytes_per_token = kv_page_bytes(model) / FR_PAGE;
    const uint64_t modest = FR_MIN(
        beside_resident, FR_MAX(useful, FR_MIN(4096, beside_resident / 4 / FR_PAGE * FR_PAGE)));
    model->info.default_context =
        (int32_t)FR_MIN(wanted, beside_all >= useful ? beside_all : modest);
    return FR_OK;
}

size_t fr_budget_context(const fr_model *model, size_t max_rows, size_t max_outputs)
{
    const uint64_t taken = model->resident_bytes + working_bytes(model, max_rows, max_outputs);
    return context_in(model, less(model->info.memory_budget, taken));
}

fr_status fr_budget_check(const fr_model *model, size_t context, size_t max_rows,
                          size_t max_outputs, fr_error *error)
{
    const uint64_t fits = fr_budget_context(model, max_rows, max_outputs);
    if (context <= fits) return FR_OK;
    const uint64_t taken = model->resident_bytes + working_bytes(model, max_rows, max_outputs);
    return fr_fail(error, FR_ERR_LIMIT,
                   "a context of %zu tokens needs %" PRIu64
                   " MiB in all, but the budget of %" PRIu64 " MiB has room for %" PRIu64 " tokens",
                   context, mib(taken + FR_DIV_UP(context, FR_PAGE) * page_bytes(model)),
                   model->info.memory_budget >> 20, fits);
}
