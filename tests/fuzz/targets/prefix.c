/* prefix.c - the records of slot files and of the prefix cache. An input is a slot file without its
 * pages' payloads, which are put back as zeros. Checksums are put right unless its last byte is 1.
 * The records are then also laid out as a folder. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "forerun_tools.h"
#include "kv/record.h"
#include "models.h"
#include "support/prefixes.h"
#include "support/testing.h"

enum { PROMPT = 100, LARGEST_PAYLOAD = 64 << 10, MOST_RECORDS = 8 };

static struct {
    const char *slot;
    const char *folder;
    fr_token prompt[PROMPT];
    uint64_t bits;
} known;

static fr_engine *start(const char *folder)
{
    fr_engine_options options = options_for_folder(folder);
    options.context = 2 * FR_PAGE;
    options.sequences = 1;
    options.prefix_cache_mib = 1;
    return engine_with(fuzz_model(), options);
}

static void set_up(void)
{
    if (known.slot) return;
    known.slot = scratch_path("slot");
    known.folder = fresh_folder();
    random_words(1, known.prompt, PROMPT);
    fr_engine *engine = start(known.folder);
    known.bits = ask(engine, known.prompt, PROMPT, short_answer()).bits;
    fr_engine_free(engine);
}

static fr_status collect(void *buffer, const void *bytes, size_t size, fr_error *error)
{
    (void)error;
    fr_buffer_append(buffer, bytes, size);
    return FR_OK;
}

static void store(const fr_kv_header *h, fuzz_input record)
{
    static const char *const EXTENSIONS[] = {"page", "window", "state"};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016" PRIx64 "%016" PRIx64 "-%016" PRIx64 "%016" PRIx64 ".%s",
             known.folder, h->parent.words[0], h->parent.words[1], h->own.words[0], h->own.words[1],
             EXTENSIONS[h->kind % FR_COUNT_OF(EXTENSIONS)]);
    fuzz_write_file(path, record);
}

static void expand(fuzz_input input, fr_buffer *slot)
{
    static const uint8_t ZEROS[LARGEST_PAYLOAD];
    const bool mends = input.size == 0 || input.data[input.size - 1] != 1;
    fr_kv_header h;
    for (size_t i = 0; i < MOST_RECORDS && input.size >= sizeof h; i++) {
        memcpy(&h, input.data, sizeof h);
        if (mends) h.checksum = XXH3_64bits(&h, offsetof(fr_kv_header, checksum));
        const size_t own = h.kind == FR_TEXT_RECORD ? h.size : 0;
        if (h.size > LARGEST_PAYLOAD || own > input.size - sizeof h) break;
        const size_t start = slot->size;
        fr_kv_record_write(&h, own ? (const void *)(input.data + sizeof h) : ZEROS, collect, slot,
                           NULL);
        store(&h, (fuzz_input){slot->data + start, slot->size - start});
        input = (fuzz_input){input.data + sizeof h + own, input.size - sizeof h - own};
    }
    fr_buffer_append(slot, input.data, input.size);
}

static void erase(const char *path)
{
    remove(path);
}

static bool run(fuzz_input input)
{
    set_up();
    each_file(known.folder, "*.[pws]*", erase);
    fr_buffer slot = {0};
    expand(input, &slot);
    fuzz_write_file(known.slot, (fuzz_input){fr_buffer_text(&slot), slot.size});
    fr_buffer_free(&slot);

    fr_engine *engine = start(NULL);
    fr_error error;
    fr_slot_progress done = {0};
    const bool read = SUCCEEDS(restore_slot(engine, NULL, known.slot, &done, &error));
    REQUIRE(done.cached <= done.count && fr_engine_get_stats(engine)->pages_in_use == 0);
    REQUIRE(read || fr_engine_get_stats(engine)->pages_cached == 0);
    REQUIRE(ask(engine, known.prompt, PROMPT, short_answer()).bits == known.bits);
    fr_engine_free(engine);

    engine = start(known.folder);
    REQUIRE(ask(engine, known.prompt, PROMPT, short_answer()).bits == known.bits);
    fr_engine_free(engine);
    return read;
}

static void add_seed(fuzz_corpus *corpus, fr_engine *engine, size_t count)
{
    fr_slot_progress done;
    fr_text whole;
    REQUIRE(save_slot(engine, known.prompt, count, known.slot, &done, NULL) == FR_OK);
    REQUIRE(fr_read_bytes(known.slot, 1 << 20, &whole, NULL) == FR_OK);
    fr_buffer seed = {0};
    fr_kv_header h;
    for (size_t at = 0; at < whole.size; at += fr_kv_record_bytes(h.size)) {
        memcpy(&h, whole.data + at, sizeof h);
        fr_buffer_append(&seed, whole.data + at,
                         sizeof h + (h.kind == FR_TEXT_RECORD ? h.size : 0));
    }
    fuzz_add(corpus, seed.data, seed.size);
    fr_buffer_free(&seed);
    fr_text_free(&whole);
}

static void make_seeds(fuzz_corpus *corpus)
{
    set_up();
    fr_engine *engine = start(NULL);
    ask(engine, known.prompt, PROMPT, short_answer());
    const size_t counts[] = {0, 20, FR_PAGE, PROMPT};
    for (size_t i = 0; i < FR_COUNT_OF(counts); i++) add_seed(corpus, engine, counts[i]);
    fr_engine_free(engine);
}

const fuzz_target FUZZ_PREFIX = {"prefix", run, make_seeds, 100};
