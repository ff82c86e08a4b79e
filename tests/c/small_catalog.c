/* Gives the command a catalog of tiny models, so that a mock hub can serve every kind of drafter.
 *
 * FORERUN_TEST_PIN lists the general drafter's files, each as "PATH HASH SIZE". */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/catalog.h"

enum { MOST_FILES = 8 };

const fr_catalog *__wrap_fr_catalog_get(void); /* NOLINT(bugprone-reserved-identifier) */

const fr_catalog *__wrap_fr_catalog_get(void) /* NOLINT(bugprone-reserved-identifier) */
{
    static const fr_published_pair PAIRS[] = {{"Tiny-1.5-8B", 64, "lab/tiny_eagle3"}, {0}};
    static const fr_sibling SIBLINGS[] = {{"qwen2", 256, "lab/small-GGUF:Q8_0", {3e4, 3e4, 1}},
                                          {0}};
    static struct {
        char path[64], hash[65], size[21];
    } words[MOST_FILES];
    static fr_hub_file files[MOST_FILES];
    static fr_catalog catalog = {
        PAIRS, SIBLINGS,
        .general = {
            .repo = "lab/general",
            .pin = {"bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb", .files = files},
            .recipe = "q8_0",
            .version = 1,
            .size = {4e4, 4e4, 2},
            .memory = 4 << 20,
        }};
    const char *rest = getenv("FORERUN_TEST_PIN");
    size_t i = 0;
    for (int read = 0; rest && i < MOST_FILES; rest += read, i++) {
        if (sscanf(rest, "%63s %64s %20s%n", words[i].path, words[i].hash, words[i].size, &read) <
            3)
            break;
        files[i] = (fr_hub_file){words[i].path, words[i].hash, strtol(words[i].size, NULL, 10)};
    }
    catalog.general.pin.count = i;
    return &catalog;
}
