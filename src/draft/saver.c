#include "draft/saver.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"

fr_status fr_saver_init(fr_saver *s, const fr_saved_kind *kind, const fr_engine_options *options,
                        fr_error *error)
{
    s->kind = kind;
    s->owners = fr_alloc_zeroed(fr_owner_count(options), sizeof *s->owners);
    for (; s->owners && s->count < fr_owner_count(options); s->count++) {
        char *both = fr_alloc_zeroed(2, kind->size);
        if (!both) break;
        s->owners[s->count] = (fr_saved){.learned = both, .copy = both + kind->size};
    }
    return s->count == fr_owner_count(options) ? FR_OK : fr_fail_memory(error);
}

void fr_saver_name(fr_buffer *path, const fr_engine_options *options, size_t owner)
{
    fr_buffer_puts(path, options->ngram_dynamic);
    const uint64_t id = fr_owner_at(options, owner);
    if (id) fr_buffer_printf(path, ".%016" PRIx64, id);
}

fr_status fr_saver_try(const char *path, fr_error *error)
{
    fr_new_file *trial = NULL;
    const fr_status status = fr_new_private_file_create(path, &trial, error);
    fr_new_file_close(trial);
    return status;
}

static void drop_copy(const fr_saver *s, fr_saved *own)
{
    s->kind->free(own->copy);
    memset(own->copy, 0, s->kind->size);
}

/* A copy that is written no longer counts as `copied`. */
static void *write_copies(void *user)
{
    fr_saver *s = user;
    for (fr_saved *own = s->owners; own < s->owners + s->count; own++) {
        if (!own->copied) continue;
        fr_error error;
        own->copied = s->kind->write(own->copy, own->path, &error) != FR_OK;
        if (own->copied) s->failure = error;
        drop_copy(s, own);
    }
    s->written = true;
    return NULL;
}

static fr_status start_writing(fr_saver *s, fr_error *error)
{
    fr_status status = FR_OK;
    bool any = false;
    for (fr_saved *own = s->owners; own < s->owners + s->count; own++) {
        if (!own->path || !own->unsaved) continue;
        own->copied = s->kind->copy(own->copy, own->learned);
        own->unsaved = !own->copied;
        any |= own->copied;
        if (!own->copied) status = fr_fail_memory(error);
    }
    if (!any) return status;
    s->written = false;
    s->writing = fr_thread_start(&s->thread, write_copies, s, &s->failure) == FR_OK;
    return status;
}

/* Waits for the thread, and returns its failure. What it did not write will be tried again. */
static fr_status finish_writing(fr_saver *s, fr_error *error)
{
    if (s->writing) pthread_join(s->thread, NULL);
    s->writing = false;
    for (size_t i = 0; i < s->count; i++) {
        fr_saved *own = &s->owners[i];
        own->unsaved |= own->copied;
        own->copied = false;
        drop_copy(s, own);
    }
    const fr_status status = s->failure.status;
    if (status != FR_OK && error) *error = s->failure;
    s->failure.status = FR_OK;
    return status;
}

fr_status fr_saver_save(fr_saver *s, bool wait, fr_error *error)
{
    if (!wait) {
        if (s->writing && !s->written) return FR_OK;
        const fr_status earlier = finish_writing(s, error);
        FR_TRY(start_writing(s, error));
        return earlier;
    }
    finish_writing(s, NULL);
    fr_status status = FR_OK;
    for (fr_saved *own = s->owners; own < s->owners + s->count; own++) {
        if (!own->path || !own->unsaved) continue;
        const fr_status saved = s->kind->write(own->learned, own->path, error);
        own->unsaved = saved != FR_OK;
        if (saved != FR_OK) status = saved; /* and the other owners still get their files */
    }
    return status;
}

void fr_saver_free(fr_saver *s)
{
    finish_writing(s, NULL);
    for (size_t i = 0; i < s->count; i++) {
        s->kind->free(s->owners[i].learned);
        fr_free(s->owners[i].learned);
        fr_free(s->owners[i].path);
    }
    fr_free(s->owners);
}
