#include <signal.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "cli/commands/commands.h"

static const command *const COMMANDS[] = {
    &RUN_COMMAND,
    &SERVE_COMMAND,
    &PULL_COMMAND,
    &EMBED_COMMAND,
    &LIST_COMMAND,
    &PS_COMMAND,
    &STOP_COMMAND,
    &RM_COMMAND,
    &INFO_COMMAND,
    &QUANTIZE_COMMAND,
    &PERPLEXITY_COMMAND,
    &TOKENIZE_COMMAND,
    &TEMPLATE_COMMAND,
    &BENCH_COMMAND,
    &GRAMMAR_CHECK_COMMAND,
    &GRAMMAR_BENCH_COMMAND,
    &EXPERTS_REPLAY_COMMAND,
    &NGRAM_BUILD_COMMAND,
    &NGRAM_WARM_COMMAND,
    &NGRAM_MERGE_COMMAND,
    &NGRAM_CONVERT_COMMAND,
    &NGRAM_INFO_COMMAND,
    &RECORD_COMMAND,
    NULL,
};

static fr_status refuse_command(const char *word, fr_error *error)
{
    const char *advice = advice_on_command(word), *nearest = NULL;
    if (advice) return fr_fail(error, FR_ERR_ARGUMENT, "unknown command '%s'; %s", word, advice);
    size_t least = SIZE_MAX;
    for (size_t i = 0; COMMANDS[i]; i++) {
        const char *name = COMMANDS[i]->name;
        if (is_in_group(COMMANDS[i], word))
            return fr_fail(error, FR_ERR_ARGUMENT, "which '%s' command? See 'forerun %s --help'",
                           word, word);
        const size_t distance = typing_distance(word, name, strcspn(name, " "));
        if (distance < least) nearest = name;
        least = FR_MIN(least, distance);
    }
    if (nearest)
        return fr_fail(error, FR_ERR_ARGUMENT, "unknown command '%s'; did you mean '%s'?", word,
                       nearest);
    return fr_fail(error, FR_ERR_ARGUMENT, "unknown command '%s'; see 'forerun --help'", word);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static fr_status dispatch(char **argv, int *exit_status, fr_error *error)
{
    if (lists_name("--version -v version", argv[0])) {
        printf("forerun %s\n", fr_version());
        return FR_OK;
    }
    if (strcmp(argv[0], "--manual") == 0) {
        print_manual(COMMANDS);
        return FR_OK;
    }
    if (strcmp(argv[0], "--complete") == 0) {
        *exit_status = !print_completions(COMMANDS, argv + 1);
        return FR_OK;
    }
    if (strcmp(argv[0], "help") == 0 && argv[1] && argv[1][0] != '-') {
        char **last = argv; /* `help run` is `run --help` */
        for (; last[1]; last++) last[0] = last[1];
        *last = "--help";
    }
    if (asks_for_help(argv[0])) {
        print_overview(COMMANDS, NULL, stdout);
        return FR_OK;
    }
    for (size_t i = 0; COMMANDS[i]; i++) {
        const command *c = COMMANDS[i];
        if (is_in_group(c, argv[0]) && argv[1] && asks_for_help(argv[1])) {
            print_overview(COMMANDS, argv[0], stdout);
            return FR_OK;
        }
        const int words = match_name(c, argv);
        if (!words) continue;
        arguments a;
        fr_status status = parse_arguments(c, argv + words, &a, error);
        if (status == FR_OK && a.help) print_help(&a);
        if (status == FR_OK && !a.help) status = c->run(&a, error);
        *exit_status = a.exit_status;
        free_arguments(&a);
        return status;
    }
    return refuse_command(argv[0], error);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(COMMANDS, NULL, stderr);
        return EXIT_BAD_INPUT;
    }
    signal(SIGXFSZ, SIG_IGN);   /* a write past `ulimit -f` then fails like any other */
    fr_allow_descriptors(1024); /* macOS allows 256, which a model's shards can use up */
    fr_catch_truncation();
    int exit_status = 0;
    fr_error error;
    if (dispatch(argv + 1, &exit_status, &error) != FR_OK) return report_error(&error);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        note("cannot write to standard output");
        return EXIT_FAILED;
    }
    return exit_status;
}
