#include "base/file.h"
#include "cli/commands/commands.h"

static bool wants_general;

static const flag FLAGS[] = {
    {"--drafter", NULL, "download the general drafter, which serves local files too",
     .on = &wants_general},
    {.setting = "no_auto_draft"},
    {0},
};

static void print_path(fr_text path)
{
    write_name(stdout, path.data);
    putchar('\n');
}

/* For a model's path, or with NULL the general one. */
static fr_status pull_drafter(const arguments *a, const char *model, bool prints, fr_error *error)
{
    fr_text path;
    const fr_status status = fr_fetch_drafter(model, a->settings, &REPORTING, &path, error);
    clear_progress();
    if (status == FR_OK && prints) print_path(path);
    fr_text_free(&path);
    return status;
}

static fr_status pull_model(const arguments *a, const char *name, fr_error *error)
{
    fr_resolve_options options;
    fr_resolve_options_init(&options, sizeof options);
    options.offline = is_set(a, "offline");
    options.refresh = !options.offline;
    options.progress = show_progress;

    fr_text path;
    const bool is_here = options.offline || fr_path_exists(name);
    fr_status status = (is_here ? fr_resolve : fr_store_pull)(name, &options, &path, error);
    clear_progress();
    if (status == FR_ERR_NETWORK) { /* a whole copy is still worth having */
        options.offline = true;
        options.refresh = false;
        if (fr_resolve(name, &options, &path, NULL) != FR_OK) return status;
        note("warning: keeping the cached copy, which may be out of date: %s", error->message);
        status = FR_OK;
    }
    if (status == FR_OK && !is_here) status = pull_drafter(a, path.data, false, error);
    if (status == FR_OK) print_path(path);
    fr_text_free(&path);
    return status;
}

/* Scripts read the one path that it prints. */
static fr_status pull(arguments *a, fr_error *error)
{
    const char *name = a->operands.count ? a->operands.items[0] : a->model;
    if (!name && !wants_general)
        return fr_fail(
            error, FR_ERR_ARGUMENT,
            "which repository? Usage: forerun pull OWNER/REPO[:QUANT], or NAME[:TAG] as in Ollama");
    if (wants_general) FR_TRY(pull_drafter(a, NULL, !name, error));
    return name ? pull_model(a, name, error) : FR_OK;
}

const command PULL_COMMAND = {
    .name = "pull",
    .usage = "OWNER/REPO[:QUANT] | NAME[:TAG] | URL | --drafter",
    .summary = "Download a model and its drafter, and print the model's path",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB,
    .most_operands = 1,
    .run = pull,
};
