/* `rm`: deletes downloaded models. Other programs share the Hugging Face cache, so it asks. */
#include <unistd.h>

#include "cli/commands/commands.h"

static bool agreed;

static const flag FLAGS[] = {
    {"-y --yes", NULL, "delete without asking", .on = &agreed, .other_names = "-f --force"},
    {0},
};

static void show_plan(const fr_store_removal *plan)
{
    note("removing %s frees %s, and deletes:", plan->name, format_bytes(plan->bytes).text);
    for (size_t i = 0; i < plan->count; i++) {
        fputs("  ", stderr);
        write_name(stderr, plan->paths[i]);
        fputc('\n', stderr);
    }
    if (plan->kept_bytes)
        note("%s stay, since other models use them", format_bytes(plan->kept_bytes).text);
    if (plan->source == FR_STORE_HUB)
        note("other programs share this cache, and would have to download it again");
}

static fr_status carry_out(arguments *a, const fr_store_removal *plan, fr_error *error)
{
    show_plan(plan);
    if (!agreed && !(isatty(STDIN_FILENO) && isatty(STDERR_FILENO)))
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "nothing was deleted, since there is no terminal to ask on; add --yes");
    if (!agreed && !confirm("Delete these files?")) {
        note("%s was kept", plan->name);
        a->exit_status = EXIT_FAILED;
        return FR_OK;
    }
    FR_TRY(fr_store_remove(plan, error));
    fputs("deleted ", stdout);
    write_name(stdout, plan->name);
    putchar('\n');
    fflush(stdout);
    return FR_OK;
}

static fr_status rm(arguments *a, fr_error *error)
{
    if (!a->operands.count)
        return fr_fail(error, FR_ERR_ARGUMENT, "which model? 'forerun list' has their names");
    /* Every name is checked before anything goes. Each is then planned afresh, since a file that it
     * shared with an earlier one may now go too. */
    for (int deletes = 0; deletes <= 1; deletes++) {
        for (size_t i = 0; i < a->operands.count; i++) {
            fr_store_removal *plan = NULL;
            FR_TRY(fr_store_plan_removal(a->operands.items[i], NULL, &plan, error));
            const fr_status status = deletes ? carry_out(a, plan, error) : FR_OK;
            fr_store_removal_free(plan);
            FR_TRY(status);
        }
    }
    return FR_OK;
}

const command RM_COMMAND = {
    .name = "rm",
    .usage = "NAME... [--yes]",
    .summary = "Delete downloaded models, after showing their files and asking",
    .flags = FLAGS,
    .most_operands = SIZE_MAX,
    .names_models = true,
    .run = rm,
};
