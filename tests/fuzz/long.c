/* fuzz_long --target=NAME [--seeds=FOLDER] [libFuzzer's arguments] - a run that coverage guides.
 *
 * With --seeds it only writes the target's seeds and findings there. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const fuzz_target *target;

/* libFuzzer leaves alone what starts with two dashes. */
static const char *flag(int argc, char **argv, const char *name)
{
    for (int i = 1; i < argc; i++)
        if (strncmp(argv[i], name, strlen(name)) == 0) return argv[i] + strlen(name);
    return NULL;
}

static void write_seeds(const char *folder)
{
    fuzz_corpus corpus = {0};
    fuzz_add_seeds(&corpus, target);
    fuzz_add_findings(&corpus, target);
    for (size_t i = 0; i < corpus.count; i++) {
        fr_buffer path = {0};
        fr_buffer_printf(&path, "%s/seed-%zu", folder, i);
        fuzz_write_file(path.data, (fuzz_input){corpus.inputs[i].data, corpus.inputs[i].size});
        fr_buffer_free(&path);
    }
    fuzz_corpus_free(&corpus);
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    const char *name = flag(*argc, *argv, "--target="), *seeds = flag(*argc, *argv, "--seeds=");
    target = fuzz_target_named(name ? name : "");
    if (!seeds) return 0;
    write_seeds(seeds);
    exit(0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run((fuzz_input){(const char *)data, size});
    return 0;
}
