/* ngram.c - n-gram caches in both layouts. An input is a file. In one of ours the checksum is put
 * right first, unless its last byte is 1. */
#include <string.h>
#include <xxhash.h>

#include "draft/ngram/cache.h"
#include "models.h"
#include "support/testing.h"

enum { TABLE_LIMIT = 24, ANSWER = 12 };

static struct {
    const char *input, *output;
} paths;

static void name_files(void)
{
    paths.input = scratch_path("input.ngram");
    paths.output = scratch_path("output.ngram");
}

/* Returns the hash of an answer. The engine learns from it if it has a dynamic cache. */
static uint64_t generate(fr_engine_options options)
{
    options.draft_min = options.draft_max = 4;
    return fuzz_answer(options, ANSWER);
}

static fr_engine_options no_caches(void)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    return options;
}

/* Whatever a cache holds, it changes no answer. */
static void draft_from_input(uint64_t seed)
{
    static uint64_t plain;
    if (!plain) plain = generate(no_caches());
    fr_engine_options options = no_caches();
    *(seed % 2 ? &options.ngram_static : &options.ngram_warm) = paths.input;
    REQUIRE(generate(options) == plain);
}

static void write_and_read_back(const fr_ngram_cache *cache, fr_ngram_layout layout)
{
    fr_ngram_cache again = fr_ngram_cache_start(fuzz_tokenizer(), TABLE_LIMIT);
    fr_error error;
    REQUIRE(fr_ngram_cache_write(cache, paths.output, layout, NULL) == FR_OK);
    if (fr_ngram_cache_read(&again, paths.output, &error) != FR_OK)
        fuzz_fail(__FILE__, __LINE__, error.message);
    if (layout == FR_CACHE_FORERUN) REQUIRE(again.counts.count == cache->counts.count);
    fr_ngram_cache_free(&again);
}

static void write_input(fuzz_input input)
{
    char *bytes = fuzz_exact_copy(input);
    if (input.size >= 16 && memcmp(bytes, "FRNGRAM\xFF", 8) == 0 && bytes[input.size - 1] != 1) {
        const uint64_t checksum = XXH3_64bits(bytes, input.size - sizeof checksum);
        memcpy(bytes + input.size - sizeof checksum, &checksum, sizeof checksum);
    }
    fuzz_write_file(paths.input, (fuzz_input){bytes, input.size});

    /* The file is mapped, where the sanitizer would miss a read past its end. */
    fr_ngram_cache cache = {.counts.limit = TABLE_LIMIT, .predictions.limit = TABLE_LIMIT};
    fr_ngram_cache_parse(&cache, paths.input, (const uint8_t *)bytes, input.size, NULL);
    fr_ngram_cache_free(&cache);
    fr_free(bytes);
}

static bool run(fuzz_input input)
{
    if (!paths.input) name_files();
    write_input(input);
    const uint64_t seed = fuzz_hash(input) >> 32;
    fr_ngram_cache cache = fr_ngram_cache_start(fuzz_tokenizer(), TABLE_LIMIT);
    fr_error error;
    const bool read = SUCCEEDS(fr_ngram_cache_read(&cache, paths.input, &error));
    if (read) {
        REQUIRE(fr_ngram_cache_read(&cache, paths.input, NULL) == FR_OK); /* now it merges */
        write_and_read_back(&cache, FR_CACHE_FORERUN);
        write_and_read_back(&cache, FR_CACHE_LLAMA_CPP);
        if (seed % 16 < 2) draft_from_input(seed);
    } else {
        REQUIRE(cache.counts.count == 0 && cache.predictions.count == 0);
    }
    fr_ngram_cache_free(&cache);
    return read;
}

static void make_seeds(fuzz_corpus *corpus)
{
    fr_engine_options options = no_caches();
    options.ngram_dynamic = scratch_path("learned.ngram");
    generate(options);
    fuzz_add_file(corpus, options.ngram_dynamic);

    if (!paths.input) name_files();
    for (size_t limit = 2; limit <= 32; limit *= 4) {
        fr_ngram_cache cache = fr_ngram_cache_start(fuzz_tokenizer(), limit);
        REQUIRE(fr_ngram_cache_read(&cache, options.ngram_dynamic, NULL) == FR_OK);
        for (fr_ngram_layout layout = FR_CACHE_FORERUN; layout <= FR_CACHE_LLAMA_CPP; layout++) {
            REQUIRE(fr_ngram_cache_write(&cache, paths.output, layout, NULL) == FR_OK);
            fuzz_add_file(corpus, paths.output);
        }
        fr_ngram_cache_free(&cache);
    }
}

const fuzz_target FUZZ_NGRAM = {"ngram", run, make_seeds, 300};
