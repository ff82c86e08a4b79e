#include "server/on_disk.h"

#include <string.h>

#include "server/api/failure.h"
#include "server/http/transport.h"

/* The store remembers headers, so its memory is no request's. */
fr_status scan_disk(const model_source *source, const char *name, fr_store_listing **listing,
                    fr_error *error)
{
    const fr_store_options options = {.models_dir = source->models_dir};
    fr_quota *quota = fr_quota_enter(NULL);
    const fr_status status = name ? fr_store_find(name, &options, listing, error)
                                  : fr_store_list(&options, listing, error);
    fr_quota_enter(quota);
    return status;
}

void free_listing(fr_store_listing *listing)
{
    fr_quota *quota = fr_quota_enter(NULL);
    fr_store_listing_free(listing);
    fr_quota_enter(quota);
}

int check_model_name(const char *name, fr_error *why)
{
    if (!name || !*name)
        return REFUSE(why, STATUS_BAD_REQUEST,
                      "the request names no model; give one of GET /v1/models as `model`");
    if (strlen(name) > LONGEST_MODEL_NAME)
        return REFUSE(why, STATUS_NOT_FOUND, "no model has a name of more than %d bytes",
                      LONGEST_MODEL_NAME);
    return STATUS_OK;
}

int find_on_disk(const model_source *source, const char *name, fr_store_listing **listing,
                 fr_error *why)
{
    const fr_status status = scan_disk(source, name, listing, why);
    if (status == FR_OK) return STATUS_OK;
    return status == FR_ERR_NOT_FOUND ? STATUS_NOT_FOUND : http_status(status);
}
