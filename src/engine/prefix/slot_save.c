/* Saving a slot file. It holds no page meanwhile, so it finds each again when its turn comes. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "engine/prefix/slot.h"

/* What a file counts as at least, which also bounds the number that are opened to be counted. */
enum { LEAST_FILE_BYTES = 256 << 10 };

typedef struct item {
    size_t shelf;
    size_t depth;
    size_t end;
} item;

typedef struct save {
    fr_slot_transfer slot;
    uint64_t most_bytes;
    fr_paged_text texts[2]; /* the model's and the head's */
    item *items;
    size_t count;
    size_t written;
    fr_new_file *file;
} save;

static fr_page_content content_of(const save *s, item it)
{
    return fr_page_at(&s->texts[it.shelf == FR_HEAD_SHELF], it.depth, it.end);
}

/* Where its shelf has it now, or FR_NO_PAGE. `it->end` becomes the end of what that holds of it. */
static uint32_t locate(const save *s, item *it)
{
    const fr_shelves *shelves = s->slot.shelves;
    if (it->shelf == FR_STATE_SHELF) {
        const fr_kv_text *text = &s->slot.text;
        uint32_t id = FR_NO_STATE;
        const size_t end = fr_state_find(shelves->states, text->key, text->tokens, it->end, &id);
        return end == it->end ? id : FR_NO_PAGE;
    }
    const fr_page_content content = content_of(s, *it);
    const fr_kv_page page =
        fr_kv_look_up(it->shelf == FR_HEAD_SHELF ? shelves->head.pool : shelves->pages, &content);
    it->end = it->depth * FR_PAGE + page.shared;
    return it->shelf == FR_WINDOW_SHELF ? page.window : page.id;
}

/* ---- What it will hold ---- */

static void add_item(save *s, item it)
{
    s->items[s->count++] = it;
    s->slot.progress.bytes += fr_kv_record_bytes(s->slot.shelves->all[it.shelf].bytes);
}

static void list_pages(save *s, size_t shelf, size_t first, size_t end)
{
    const size_t count = s->texts[shelf == FR_HEAD_SHELF].text.count;
    for (size_t depth = first; depth * FR_PAGE < FR_MIN(end, count); depth++) {
        item it = {shelf, depth, count};
        if (locate(s, &it) == FR_NO_PAGE) return;
        add_item(s, it);
    }
}

static size_t spans_size(const fr_slot_transfer *t)
{
    return t->text.key.span_count * sizeof(fr_stored_span);
}

/* False when out of memory. */
static bool take_images(fr_slot_transfer *t, const fr_request_options *options)
{
    fr_request_options own;
    if (fr_request_options_read(&own, options, NULL) != FR_OK ||
        fr_images_outline(own.images, &t->images, NULL) != FR_OK)
        return false;
    fr_kv_key *key = &t->text.key;
    *key = fr_key_with(key->root, t->images);
    while (key->span_count && key->spans[key->span_count - 1].first >= t->text.count)
        key->span_count--;
    return true;
}

/* False when out of memory. */
static bool list_items(save *s)
{
    fr_slot_transfer *t = &s->slot;
    const fr_shelves *shelves = t->shelves;
    const fr_kv_text text = t->text;
    uint32_t state = FR_NO_STATE;
    for (size_t most = text.count; most > 0;) {
        most = fr_slot_add_end(
            t, fr_scheduler_find(t->env->scheduler, text.key, text.tokens, most, &state).length);
    }
    t->progress.cached = t->ends[0];
    t->progress.bytes = fr_kv_record_bytes(text.count * sizeof(fr_token));
    if (text.key.span_count) t->progress.bytes += fr_kv_record_bytes(spans_size(t));
    if (t->end_count == 0) return true;
    s->items = fr_alloc(3 * FR_DIV_UP(t->ends[0], FR_PAGE) + FR_SLOT_CHECKPOINTS, sizeof *s->items);
    if (!s->items || !fr_paged_text_follow(&s->texts[0], text, text.count) ||
        !fr_paged_text_follow(&s->texts[1], fr_head_text(text), text.count))
        return false;
    list_pages(s, FR_PAGE_SHELF, 0, t->ends[0]);
    if (shelves->head.pool) list_pages(s, FR_HEAD_SHELF, 0, t->ends[0]);
    for (size_t i = 0, listed = SIZE_MAX; i < t->end_count; i++) {
        const size_t end = t->ends[i], first = fr_kv_window_start(shelves->window, end);
        if (shelves->window) list_pages(s, FR_WINDOW_SHELF, first, FR_MIN(end, listed));
        listed = first * FR_PAGE;
        if (shelves->states) add_item(s, (item){FR_STATE_SHELF, (end - 1) / FR_PAGE, end});
    }
    return true;
}

/* ---- Whether there is room ---- */

/* 0 for any file but a slot file, and for the one that is to be replaced. */
static uint64_t counted_bytes(int folder, const char *name, const fr_path_info *replaced)
{
    struct stat info;
    if (fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(info.st_mode) ||
        (replaced->exists && (uint64_t)info.st_dev == replaced->device &&
         info.st_ino == replaced->inode))
        return 0;
    const fr_file file = {"", openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC),
                          .size = (uint64_t)info.st_size};
    if (file.descriptor < 0) return 0;
    fr_kv_header header;
    const bool is_slot_file =
        fr_kv_header_read(&file, 0, &header, NULL) == FR_OK && header.kind == FR_TEXT_RECORD;
    close(file.descriptor);
    return is_slot_file ? FR_MAX(file.size, LEAST_FILE_BYTES) : 0;
}

static fr_status check_room(const save *s, fr_error *error)
{
    const fr_slot_transfer *t = &s->slot;
    fr_path_info replaced;
    FR_TRY(fr_path_look(t->path, &replaced, error));
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", t->path);
    DIR *listing = opendir(fr_path_cut_name(path));
    if (!listing) return fr_fail_errno(error, t->path);
    uint64_t bytes = FR_MAX(t->progress.bytes, LEAST_FILE_BYTES);
    for (const struct dirent *entry; (entry = readdir(listing));)
        bytes += counted_bytes(dirfd(listing), entry->d_name, &replaced);
    const int64_t room = fr_folder_disk_room(dirfd(listing));
    closedir(listing);
    if (bytes > s->most_bytes) {
        return fr_fail(error, FR_ERR_LIMIT,
                       "%s: the folder's slot files would take %" PRIu64
                       " MiB, more than the limit of %" PRIu64 "; replace or delete some",
                       t->path, FR_DIV_UP(bytes, 1 << 20), s->most_bytes >> 20);
    }
    if ((int64_t)t->progress.bytes <= room) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "%s: the disk is nearly full", t->path);
}

/* ---- The steps, from the last to the first ---- */

static fr_status commit(fr_slot_transfer *t, fr_error *error)
{
    FR_TRY(fr_new_file_commit(((save *)t)->file, error));
    return fr_slot_go_on(t, FR_SLOT_OVER, NULL);
}

static fr_status append(void *file, const void *bytes, size_t size, fr_error *error)
{
    return fr_new_file_write(file, bytes, size, error);
}

/* One that has been evicted since it was listed leaves an empty record. */
static fr_status write_item(save *s, item it, fr_error *error)
{
    const fr_shelf *shelf = &s->slot.shelves->all[it.shelf];
    const uint32_t id = locate(s, &it);
    if (id == FR_NO_PAGE) {
        const fr_kv_header empty = fr_kv_header_seal((fr_kv_header){.kind = shelf->kind});
        s->slot.progress.bytes -= shelf->bytes;
        return fr_kv_record_write(&empty, NULL, append, s->file, error);
    }
    const fr_kv_header header =
        fr_kv_header_for(shelf, &(fr_kv_item){content_of(s, it), .depth = it.depth});
    const uint8_t *memory = fr_kv_part_memory(shelf->backend, shelf->parts, id);
    if (memory && (header.count == FR_PAGE || it.shelf == FR_STATE_SHELF))
        return fr_kv_record_write(&header, memory, append, s->file, error);
    uint8_t *copy = fr_alloc(shelf->bytes, 1);
    if (!copy) return fr_fail_memory(error);
    fr_kv_export(shelf->backend, shelf->parts, id, copy);
    fr_kv_scrub(shelf->backend, shelf->parts, header.count, copy);
    fr_status status = fr_backend_status(shelf->backend, error);
    if (status == FR_OK) status = fr_kv_record_write(&header, copy, append, s->file, error);
    fr_free(copy);
    return status;
}

static fr_status write_next(fr_slot_transfer *t, fr_error *error)
{
    save *s = (save *)t;
    if (s->written == s->count) return fr_slot_go_on(t, FR_SLOT_WAITS, commit);
    return write_item(s, s->items[s->written++], error);
}

static fr_status write_spans(save *s, fr_error *error)
{
    const fr_kv_key key = s->slot.text.key;
    fr_stored_span *spans = fr_alloc(key.span_count, sizeof *spans);
    if (!spans) return fr_fail_memory(error);
    for (size_t i = 0; i < key.span_count; i++)
        spans[i] = (fr_stored_span){key.spans[i].first, key.spans[i].count, key.spans[i].digest};
    const fr_kv_header header =
        fr_kv_header_seal((fr_kv_header){.kind = FR_SPANS_RECORD, .size = spans_size(&s->slot)});
    const fr_status status = fr_kv_record_write(&header, spans, append, s->file, error);
    fr_free(spans);
    return status;
}

static fr_status begin_file(fr_slot_transfer *t, fr_error *error)
{
    save *s = (save *)t;
    FR_TRY(fr_check_replaceable(t->path, FR_KV_MAGIC, "a slot file of forerun's", error));
    FR_TRY(check_room(s, error));
    FR_TRY(fr_prefix_cache_name(t->env->prefix_cache, error));
    FR_TRY(fr_new_private_file_create(t->path, &s->file, error));
    const bool has_spans = t->text.key.span_count > 0;
    const fr_kv_header header = fr_slot_text_header(t, has_spans + s->count);
    FR_TRY(fr_kv_record_write(&header, t->text.tokens, append, s->file, error));
    if (has_spans) FR_TRY(write_spans(s, error));
    return fr_slot_go_on(t, FR_SLOT_COPIES, write_next);
}

static void close_save(fr_slot_transfer *t)
{
    save *s = (save *)t;
    fr_new_file_close(s->file);
    for (size_t i = 0; i < FR_COUNT_OF(s->texts); i++) fr_free(s->texts[i].prefixes);
    fr_free(s->items);
}

fr_status fr_engine_save_slot(fr_engine *engine, const fr_token *tokens, size_t count,
                              const fr_request_options *options, const char *path,
                              uint64_t most_bytes, fr_slot_transfer **transfer, fr_error *error)
{
    FR_TRY(fr_slot_transfer_create(sizeof(save), engine, options, path, transfer, error));
    save *s = (save *)*transfer;
    s->slot.close = close_save;
    s->most_bytes = most_bytes;
    fr_token *copy = fr_slot_make_text(&s->slot, count);
    for (size_t i = 0; copy && i < count; i++) copy[i] = tokens[i];
    if (copy && take_images(&s->slot, options) && list_items(s))
        return fr_slot_go_on(&s->slot, FR_SLOT_WAITS, begin_file);
    fr_slot_transfer_free(*transfer);
    *transfer = NULL;
    return fr_fail_memory(error);
}
