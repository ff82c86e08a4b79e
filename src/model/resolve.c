/* The hub knows nothing of models, so this is where it is told which of them can run. */
#include "hub/resolve.h"

#include "base/file.h"
#include "model/model.h"

static fr_status check(const char *path, uint64_t size, fr_error *error)
{
    return fr_path_is_folder(path) ? fr_model_check_folder(path, error)
                                   : fr_model_check_start(path, size, error);
}

fr_status fr_resolve(const char *name, const fr_resolve_options *options, fr_text *path,
                     fr_error *error)
{
    return fr_hub_resolve(name, options, check, path, error);
}
