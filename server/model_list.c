/* The list of models: the one of `serve -m`, or those on the disk with their states. */
#include "server/on_disk.h"
#include "server/registry.h"

static fr_status list_only_model(served_model *m, model_list *list, fr_error *error)
{
    list->items = fr_arena_alloc(&list->arena, 1, sizeof *list->items);
    if (!list->items) return fr_fail_memory(error);
    list->items[list->count++] = (model_status){
        m->name,         m->path,     .state = MODEL_LOADED, .embeds = m->info->embedder != NULL,
        .sees = m->sees, .served = m, .bytes = m->bytes};
    return FR_OK;
}

fr_status list_models(server *s, bool rescan, model_list *list, fr_error *error)
{
    *list = (model_list){0};
    if (!s->registry) return list_only_model(s->served, list, error);
    if (rescan) FR_TRY(scan_disk(source_of(s->registry), NULL, &list->listing, error));
    const fr_status status = fill_list(s->registry, list, error);
    if (status != FR_OK) free_model_list(list);
    return status;
}

int list_one_model(server *s, const char *name, model_list *list, fr_error *why)
{
    *list = (model_list){0};
    if (!s->registry)
        return list_only_model(s->served, list, why) == FR_OK ? STATUS_OK : STATUS_FAILED;
    int status = check_model_name(name, why);
    if (status == STATUS_OK)
        status = find_on_disk(source_of(s->registry), name, &list->listing, why);
    if (status != STATUS_OK || fill_list(s->registry, list, why) == FR_OK) return status;
    free_model_list(list);
    return STATUS_FAILED;
}

void free_model_list(model_list *list)
{
    if (list->registry) let_go_of_list(list->registry, list);
    fr_arena_free(&list->arena);
    free_listing(list->listing);
    *list = (model_list){0};
}
