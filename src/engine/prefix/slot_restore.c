/* Restoring a slot file. Each step leaves a longer prefix in the caches, and holds nothing. */
#include <inttypes.h>

#include "base/alloc.h"
#include "engine/prefix/load.h"
#include "engine/prefix/slot.h"

enum { STRIDE = 4 * FR_PAGE };

typedef struct restore {
    fr_slot_transfer slot;
    fr_file *file;
    fr_inventory inventory;
    size_t bare_end; /* up to which pages have been loaded without windows or states */
    size_t ends_left;
} restore;

/* ---- Loading ---- */

static fr_status load_plan(const restore *r, fr_restore_plan plan, fr_error *error)
{
    fr_kv_sequence kv = {.key = r->slot.text.key};
    fr_load load = {&r->inventory, .folder = -1, .slot_file = r->file};
    const fr_status begun = fr_load_begin(&load, plan, &kv, plan.end);
    for (bool more = begun == FR_OK; more; more = fr_load_go_on(&load)) fr_load_read(&load);
    const bool whole = fr_load_end(&load);
    fr_kv_release(r->slot.shelves->pages, &kv);
    if (begun == FR_ERR_LIMIT)
        return fr_fail(error, FR_ERR_LIMIT, "%s: running requests leave no room for it",
                       r->file->path);
    if (begun != FR_OK) return fr_fail_memory(error);
    if (!whole && error) *error = load.failure;
    return load.failure.status;
}

/* The furthest end comes last, so that it stays if there is room for only one. */
static fr_status load_next(fr_slot_transfer *t, fr_error *error)
{
    restore *r = (restore *)t;
    if (r->ends_left == 0) return fr_slot_go_on(t, FR_SLOT_OVER, NULL);
    const size_t end = t->ends[r->ends_left - 1];
    const bool bare = r->bare_end + STRIDE + t->shelves->window < end;
    if (bare) r->bare_end += STRIDE;
    r->ends_left -= !bare;
    fr_restore_plan plan = fr_inventory_plan_at(&r->inventory, bare ? r->bare_end : end);
    plan.bare = bare;
    return load_plan(r, plan, error);
}

/* ---- Checking, before any page is given up for it ---- */

static fr_status fail_damaged(const fr_file *file, fr_error *error)
{
    return fr_fail(error, FR_ERR_MALFORMED, "%s: the slot file is damaged", file->path);
}

static fr_status read_text(fr_slot_transfer *t, const fr_file *file, fr_kv_header *header,
                           fr_error *error)
{
    FR_TRY(fr_kv_header_read(file, 0, header, error));
    if (header->kind != FR_TEXT_RECORD || header->size % sizeof(fr_token))
        return fail_damaged(file, error);
    const fr_kv_header own = fr_slot_text_header(t, 0);
    if (!fr_digests_equal(header->own, own.own))
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: it was saved for another owner", file->path);
    const uint64_t count = header->size / sizeof(fr_token);
    if (count > t->env->context) {
        return fr_fail(error, FR_ERR_LIMIT,
                       "%s: it has %" PRIu64 " tokens, but the context holds %zu", file->path,
                       count, t->env->context);
    }
    fr_token *tokens = fr_slot_make_text(t, count);
    if (!tokens) return fr_fail_memory(error);
    FR_TRY(fr_kv_payload_read(file, 0, header, tokens, error));
    bool suits = fr_digests_equal(header->parent, own.parent);
    for (size_t i = 0; i < count; i++) suits &= (size_t)tokens[i] < t->env->model->shape.vocabulary;
    if (suits) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s: it was saved by a model with another tokenizer",
                   file->path);
}

static fr_status take_spans(restore *r, const fr_stored_span *stored, size_t count, fr_error *error)
{
    fr_slot_transfer *t = &r->slot;
    t->progress.images = t->images = fr_images_create(NULL, 0);
    if (t->images) t->images->spans = fr_alloc(count, sizeof(fr_kv_span));
    if (!t->images || !t->images->spans) return fr_fail_memory(error);
    uint64_t end = 0;
    for (const fr_stored_span *s = stored; s < stored + count; s++) {
        if (s->first < end || s->first >= t->text.count || s->count > FR_MAX_VIEW_PATCHES)
            return fail_damaged(r->file, error);
        end = s->first + s->count;
        t->images->spans[t->images->span_count++] =
            (fr_kv_span){s->first, s->count, .digest = s->digest};
    }
    t->text.key = fr_key_with(t->text.key.root, t->images);
    return FR_OK;
}

static fr_status read_spans(restore *r, const fr_kv_header *first, fr_error *error)
{
    if (first->depth == 0) return FR_OK;
    const uint64_t offset = fr_kv_record_bytes(first->size);
    fr_kv_header header;
    FR_TRY(fr_kv_header_read(r->file, offset, &header, error));
    if (header.kind != FR_SPANS_RECORD) return FR_OK;
    const uint64_t count = header.size / sizeof(fr_stored_span);
    if (header.size % sizeof(fr_stored_span) || count > r->slot.text.count)
        return fail_damaged(r->file, error);
    fr_stored_span *stored = fr_alloc(count, sizeof *stored);
    fr_status status = stored ? fr_kv_payload_read(r->file, offset, &header, stored, error)
                              : fr_fail_memory(error);
    if (status == FR_OK) status = take_spans(r, stored, count, error);
    fr_free(stored);
    return status;
}

/* Those that have another identity match nothing. */
static fr_status read_records(restore *r, const fr_kv_header *first, fr_error *error)
{
    const fr_kv_text text = r->slot.text;
    if (text.count && !fr_inventory_init(&r->inventory, r->slot.shelves, text, text.count))
        return fr_fail_memory(error);
    uint64_t offset = fr_kv_record_bytes(first->size);
    for (uint64_t i = 0; text.count && i < first->depth; i++) {
        fr_kv_header header;
        FR_TRY(fr_kv_header_read(r->file, offset, &header, error));
        fr_found found = fr_inventory_match(&r->inventory, &header);
        if (found.end) FR_TRY(fr_kv_payload_read(r->file, offset, &header, NULL, error));
        found.offset = offset;
        if (!fr_inventory_add(&r->inventory, found)) return fr_fail_memory(error);
        offset += fr_kv_record_bytes(header.size);
    }
    return offset == r->file->size ? FR_OK : fail_damaged(r->file, error);
}

/* No request starts further on than a head has read. Its text is a token shorter. */
static size_t usable_end(const restore *r)
{
    const size_t count = r->slot.text.count;
    if (!r->slot.shelves->head.pool || count == 0) return count;
    const size_t head_end = fr_inventory_plan_at(&r->inventory, count).head_end;
    return head_end + 1 == count ? count : head_end;
}

/* This also leaves the file in the system's cache, from where the engine's thread copies it. */
static fr_status check_file(fr_slot_transfer *t, fr_error *error)
{
    restore *r = (restore *)t;
    fr_kv_header first;
    FR_TRY(fr_file_open(t->path, &r->file, error));
    FR_TRY(read_text(t, r->file, &first, error));
    FR_TRY(read_spans(r, &first, error));
    FR_TRY(fr_prefix_cache_name(t->env->prefix_cache, error));
    FR_TRY(read_records(r, &first, error));
    for (size_t most = usable_end(r); most > 0;)
        most = fr_slot_add_end(t, fr_inventory_resumable(&r->inventory, most));
    r->ends_left = t->end_count;
    t->progress.cached = t->ends[0];
    t->progress.bytes = r->file->size;
    return fr_slot_go_on(t, FR_SLOT_COPIES, load_next);
}

static void close_restore(fr_slot_transfer *t)
{
    restore *r = (restore *)t;
    fr_inventory_free(&r->inventory);
    fr_file_close(r->file);
}

fr_status fr_engine_restore_slot(fr_engine *engine, const fr_request_options *options,
                                 const char *path, fr_slot_transfer **transfer, fr_error *error)
{
    FR_TRY(fr_slot_transfer_create(sizeof(restore), engine, options, path, transfer, error));
    (*transfer)->close = close_restore;
    return fr_slot_go_on(*transfer, FR_SLOT_WAITS, check_file);
}
