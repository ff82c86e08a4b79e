/* The models on this machine. The hub finds their files, and details.c reads their headers. */
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "hub/match.h"
#include "hub/removal.h"
#include "hub/resolve.h"
#include "model/model.h"
#include "runtime/details.h"
#include "vision/sight.h"

typedef struct owned_listing {
    fr_store_listing shown;
    fr_hub_stock stock;
} owned_listing;

typedef struct owned_removal {
    fr_store_removal shown;
    fr_store_listing *listing;
    const fr_stored_model *model;
    fr_hub_removal plan;
} owned_removal;

static const fr_store_options NO_OPTIONS = {0};

/* ---- Listing and finding ---- */

void fr_store_listing_free(fr_store_listing *listing)
{
    if (!listing) return;
    fr_arena_free(&((owned_listing *)listing)->stock.arena);
    fr_free(listing);
}

static int newest_first(const void *first, const void *second)
{
    const fr_stored_model *a = first, *b = second;
    if (a->modified != b->modified) return a->modified > b->modified ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* `*listing` is to be freed whatever the result. Its rows have no details yet. */
static fr_status take_stock(const fr_store_options *options, fr_store_listing **listing,
                            fr_error *error)
{
    owned_listing *own = fr_alloc_zeroed(1, sizeof *own);
    *listing = own ? &own->shown : NULL;
    if (!own) return fr_fail_memory(error);
    fr_hub_stock *stock = &own->stock;
    stock->loader = &fr_model_loader;
    FR_TRY(fr_hub_take_stock(stock, FR_EVERY_SOURCE, options->models_dir, error));
    if (stock->count) qsort(stock->models, stock->count, sizeof *stock->models, newest_first);
    own->shown = (fr_store_listing){stock->models, stock->count};
    return FR_OK;
}

static fr_status describe_all(fr_store_listing *listing, bool with_problems, fr_error *error)
{
    fr_hub_stock *stock = &((owned_listing *)listing)->stock;
    listing->count = 0;
    for (size_t i = 0; i < stock->count; i++) {
        fr_stored_model model = stock->models[i];
        bool is_model;
        FR_TRY(fr_store_describe(&stock->arena, &model, &is_model, error));
        if (is_model && (with_problems || !model.problem)) stock->models[listing->count++] = model;
    }
    return FR_OK;
}

static fr_status hand_over(fr_status status, fr_store_listing **listing)
{
    if (status == FR_OK) return FR_OK;
    fr_store_listing_free(*listing);
    *listing = NULL;
    return status;
}

fr_status fr_store_list(const fr_store_options *options, fr_store_listing **listing,
                        fr_error *error)
{
    if (!options) options = &NO_OPTIONS;
    fr_status status = take_stock(options, listing, error);
    if (status == FR_OK) status = describe_all(*listing, options->with_problems, error);
    return hand_over(status, listing);
}

fr_status fr_store_match(const fr_store_listing *listing, const char *name,
                         const fr_stored_model **model, fr_error *error)
{
    *model = fr_hub_match_name(listing, name).model;
    return *model ? FR_OK : fr_hub_fail_unknown(listing, name, error);
}

fr_status fr_store_find(const char *name, const fr_store_options *options,
                        fr_store_listing **listing, fr_error *error)
{
    if (!options) options = &NO_OPTIONS;
    const fr_store_options all = {options->models_dir, .with_problems = true};
    const fr_stored_model *model;
    FR_TRY(fr_store_list(&all, listing, error));
    fr_status status = fr_store_match(*listing, name, &model, error);
    if (status == FR_OK && model->problem && !options->with_problems)
        status = fr_fail(error, FR_ERR_UNSUPPORTED, "%s: %s", model->name, model->problem);
    **listing = (fr_store_listing){model, 1};
    return hand_over(status, listing);
}

/* ---- Removing ---- */

static fr_status plan_removal(owned_removal *own, const char *name, const fr_store_options *options,
                              fr_error *error)
{
    FR_TRY(take_stock(options ? options : &NO_OPTIONS, &own->listing, error));
    const fr_hub_match match = fr_hub_match_name(own->listing, name);
    const fr_stored_model *model = own->model = match.model;
    if (!model) return fr_hub_fail_unknown(own->listing, name, error);
    if (match.rival)
        return fr_fail(error, FR_ERR_ARGUMENT, "%.100s could mean %s or %s; give the whole name",
                       name, model->name, match.rival->name);
    if (model->source == FR_STORE_OLLAMA)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s is in Ollama's store, which forerun never changes; remove it with "
                       "\"ollama rm %s\"",
                       model->name, model->name);
    if (model->source == FR_STORE_FOLDER)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s is in your own folder of models, which forerun never changes",
                       model->name);

    fr_hub_removal *plan = &own->plan;
    FR_TRY(fr_hub_plan_removal(model, plan, error));
    const char **paths = fr_arena_alloc(&plan->arena, plan->files.count, sizeof *paths);
    if (!paths) return fr_fail_memory(error);
    for (size_t i = 0; i < plan->files.count; i++) paths[i] = plan->files.files[i].path;
    own->shown = (fr_store_removal){model->name,       model->source, paths,
                                    plan->files.count, plan->bytes,   plan->kept_bytes};
    return FR_OK;
}

fr_status fr_store_plan_removal(const char *name, const fr_store_options *options,
                                fr_store_removal **removal, fr_error *error)
{
    *removal = NULL;
    owned_removal *own = fr_alloc_zeroed(1, sizeof *own);
    if (!own) return fr_fail_memory(error);
    const fr_status status = plan_removal(own, name, options, error);
    if (status == FR_OK) *removal = &own->shown;
    if (status != FR_OK) fr_store_removal_free(&own->shown);
    return status;
}

fr_status fr_store_remove(const fr_store_removal *removal, fr_error *error)
{
    const owned_removal *own = (const owned_removal *)removal;
    return fr_hub_remove(own->model, &own->plan, error);
}

void fr_store_removal_free(fr_store_removal *removal)
{
    if (!removal) return;
    owned_removal *own = (owned_removal *)removal;
    fr_arena_free(&own->plan.arena);
    fr_store_listing_free(own->listing);
    fr_free(own);
}

/* ---- Pulling ---- */

fr_status fr_store_pull(const char *name, const fr_resolve_options *options, fr_text *path,
                        fr_error *error)
{
    const fr_hub_loader loader = fr_seeing_loader();
    return fr_hub_pull(name, options, &loader, path, error);
}
