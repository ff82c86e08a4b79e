/* fuzz_long --target=NAME [--seeds=FOLDER] [libFuzzer's arguments] - a run that coverage guides.
 *
 * With --seeds it only writes the target's seeds and findings there. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "mutate.h"
#include "support/random.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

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

/* libFuzzer looks for this one by name. Half of the changes to JSON are ours. */
__attribute__((visibility("default"))) size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                                                      size_t room, unsigned seed)
{
    static fr_buffer earlier; /* lends its members */
    uint64_t random = seed;
    if (random_below(&random, 16) == 0) {
        fr_buffer_truncate(&earlier, 0);
        fr_buffer_append(&earlier, data, size);
    }
    fr_buffer text = {0};
    fr_buffer_append(&text, data, size);
    const bool ours =
        random_below(&random, 2) &&
        fuzz_mutate_member(&text, (fuzz_input){earlier.data, earlier.size}, &random) &&
        text.size <= room;
    if (ours) memcpy(data, text.data, size = text.size);
    fr_buffer_free(&text);
    return ours ? size : LLVMFuzzerMutate(data, size, room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target->run((fuzz_input){(const char *)data, size});
    return 0;
}
