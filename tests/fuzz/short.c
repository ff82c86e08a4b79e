/* fuzz_short NAME [FILE...] - a brief run that is the same every time, and needs no clang.
 *
 * It takes the target's seeds, seeded mutations of them, and its findings. Given files, it
 * runs only those, and shows why any is refused. An input that aborts is saved as crash-NAME. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "fuzz.h"
#include "mutate.h"

static const fuzz_target *target;
static fuzz_input current;

/* The sanitizers ask for their settings by these names. */
const char *__asan_default_options(void);  /* NOLINT */
const char *__ubsan_default_options(void); /* NOLINT */

__attribute__((visibility("default"))) const char *__asan_default_options(void) /* NOLINT */
{
    return "abort_on_error=1";
}

__attribute__((visibility("default"))) const char *__ubsan_default_options(void) /* NOLINT */
{
    return "abort_on_error=1:print_stacktrace=1";
}

static char crash_path[64];

static void save_current(int number)
{
    (void)number;
    const int file = open(crash_path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (file >= 0) fr_write_all(file, current.data, current.size); /* NOLINT: only calls write */
}

static bool run(const char *bytes, size_t size)
{
    current = (fuzz_input){bytes, size};
    const bool taken = target->run(current);
    current.size = 0;
    return taken;
}

/* Returns how many the parser took. */
static size_t run_from(const fuzz_corpus *corpus, size_t first)
{
    size_t taken = 0;
    for (size_t i = first; i < corpus->count; i++)
        taken += run(corpus->inputs[i].data, corpus->inputs[i].size);
    return taken;
}

static void run_briefly(fuzz_corpus *corpus)
{
    fuzz_add_seeds(corpus, target);
    const size_t seeds = corpus->count;
    for (size_t i = 0; i < seeds; i++) {
        if (run(corpus->inputs[i].data, corpus->inputs[i].size)) continue;
        fuzz_shows_failures = true;
        run(corpus->inputs[i].data, corpus->inputs[i].size);
        printf("seed %zu is refused\n", i);
        exit(1);
    }
    uint64_t random = 1;
    size_t taken = 0;
    for (size_t i = 0; i < target->short_run; i++) {
        fr_buffer mutant = fuzz_mutate(corpus, &random);
        taken += run(fr_buffer_text(&mutant), mutant.size);
        fr_buffer_free(&mutant);
    }
    fuzz_add_findings(corpus, target);
    run_from(corpus, seeds);
    printf("%zu seeds, %zu findings, and %zu mutations of which %zu were taken\n", seeds,
           corpus->count - seeds, target->short_run, taken);
    /* Otherwise it would test only the front door, or only the way through. */
    REQUIRE(taken > target->short_run / 50 && taken < target->short_run);
}

int main(int argc, char **argv)
{
    target = fuzz_target_named(argc > 1 ? argv[1] : "");
    fuzz_corpus corpus = {0};
    for (int i = 2; i < argc; i++) fuzz_add_file(&corpus, argv[i]);
    if (corpus.count) {
        fuzz_shows_failures = true;
        printf("%zu of %zu were taken\n", run_from(&corpus, 0), corpus.count);
    } else {
        snprintf(crash_path, sizeof crash_path, "crash-%s", target->name);
        signal(SIGABRT, save_current);
        run_briefly(&corpus);
    }
    fuzz_corpus_free(&corpus);
    return 0;
}
