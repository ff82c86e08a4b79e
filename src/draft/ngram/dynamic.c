#include "draft/ngram/dynamic.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "draft/saver.h"

struct fr_dynamic_caches {
    fr_saver saver;
};

/* Without its index, which takes longer to make than the entries take to copy. */
static bool copy_entries(fr_ngram_table *copy, const fr_ngram_table *table)
{
    *copy = (fr_ngram_table){.limit = table->limit, .epoch = table->epoch};
    if (!FR_RESERVE(copy->entries, copy->capacity, table->count)) return false;
    copy->count = table->count;
    if (copy->count) memcpy(copy->entries, table->entries, copy->count * sizeof *copy->entries);
    return true;
}

static bool copy_cache(void *to, const void *from)
{
    fr_ngram_cache *copy = to;
    const fr_ngram_cache *cache = from;
    copy->vocabulary = cache->vocabulary;
    return copy_entries(&copy->counts, &cache->counts) &&
           copy_entries(&copy->predictions, &cache->predictions);
}

static fr_status write_cache(void *learned, const char *path, fr_error *error)
{
    fr_ngram_cache *cache = learned;
    const bool indexed = fr_ngram_table_reserve(&cache->counts, cache->counts.count) &&
                         fr_ngram_table_reserve(&cache->predictions, cache->predictions.count);
    return indexed ? fr_ngram_cache_update(cache, path, error) : fr_fail_memory(error);
}

static void free_cache(void *cache)
{
    fr_ngram_cache_free(cache);
}

static const fr_saved_kind CACHES = {sizeof(fr_ngram_cache), copy_cache, write_cache, free_cache};

static fr_status read_file(fr_saved *own, const char *path, bool learns, fr_error *error)
{
    fr_ngram_cache *cache = own->learned;
    FR_TRY(fr_ngram_cache_read_old(cache, path, error));
    /* A file that we could not write back whole stays as it is: llama.cpp's, or one so large that
     * reading it evicted entries. We go on in a file beside it, which starts as a copy. */
    const bool beside =
        cache->layout == FR_CACHE_LLAMA_CPP || cache->counts.epoch || cache->predictions.epoch;
    fr_buffer name = {0};
    fr_buffer_printf(&name, "%s%s", path, beside ? ".forerun" : "");
    own->path = name.data;
    if (name.failed) return fr_fail_memory(error);
    fr_path_info copy;
    FR_TRY(fr_path_look(own->path, &copy, error));
    if (beside && copy.exists) {
        fr_ngram_cache_free(cache);
        FR_TRY(fr_ngram_cache_read_old(cache, own->path, error));
    }
    return learns ? fr_saver_try(own->path, error) : FR_OK;
}

fr_status fr_dynamic_open(const fr_draft_setup *setup, fr_vocabulary_id vocabulary,
                          fr_dynamic_caches **caches, fr_error *error)
{
    const fr_engine_options *o = setup->options;
    fr_dynamic_caches *c = *caches = fr_alloc_zeroed(1, sizeof *c);
    if (!c) return fr_fail_memory(error);
    const size_t room = FR_DYNAMIC_LIMIT >> (o->ngram_dynamic ? 0 : setup->halvings);
    fr_status status = fr_saver_init(&c->saver, &CACHES, o, error);
    for (size_t i = 0; status == FR_OK && i < c->saver.count; i++) {
        fr_saved *own = &c->saver.owners[i];
        fr_ngram_cache *cache = own->learned;
        *cache = fr_ngram_cache_start(NULL, FR_DIV_UP(room, c->saver.count));
        cache->vocabulary = vocabulary;
        if (!o->ngram_dynamic) continue;
        fr_buffer path = {0};
        fr_saver_name(&path, o, i);
        status = path.failed ? fr_fail_memory(error)
                             : read_file(own, fr_buffer_text(&path), !o->isolate, error);
        fr_buffer_free(&path);
    }
    return status;
}

const fr_ngram_cache *fr_dynamic_of(const fr_dynamic_caches *c, size_t owner)
{
    static const fr_ngram_cache EMPTY;
    return owner == FR_UNLISTED ? &EMPTY : c->saver.owners[owner].learned;
}

static void add_table(fr_ngram_table *into, const fr_ngram_table *taught, float most)
{
    for (size_t i = 0; i < taught->count; i++) {
        fr_ngram_entry *known = fr_ngram_find(into, &taught->entries[i].key);
        if (known) known->total = FR_MIN(known->total, most);
        if (!fr_ngram_merge_entry(into, &taught->entries[i])) return;
    }
}

void fr_dynamic_add(fr_dynamic_caches *c, size_t owner, const fr_ngram_cache *taught, float most)
{
    assert(owner < c->saver.count);
    fr_saved *own = &c->saver.owners[owner];
    fr_ngram_cache *cache = own->learned;
    add_table(&cache->counts, &taught->counts, most);
    add_table(&cache->predictions, &taught->predictions, most);
    own->unsaved |= taught->counts.count > 0 || taught->predictions.count > 0;
}

fr_status fr_dynamic_save(fr_dynamic_caches *c, bool wait, fr_error *error)
{
    return fr_saver_save(&c->saver, wait, error);
}

void fr_dynamic_free(fr_dynamic_caches *c)
{
    if (c) fr_saver_free(&c->saver);
    fr_free(c);
}
