/* Slot files: a text, and then the records of all that was cached of it. */
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "engine/engine.h"
#include "engine/prefix/cache.h"
#include "engine/prefix/load.h"
#include "forerun_tools.h"
#include "model/lora.h"

enum { MOST_CHECKPOINTS = 4 };

typedef struct slot {
    const fr_request_env *env;
    const fr_shelves *shelves;
    fr_kv_text text;
    size_t ends[MOST_CHECKPOINTS]; /* from which the model can go on, the furthest first */
    size_t end_count;
} slot;

static fr_status open_slot(slot *s, fr_engine *engine, const fr_request_options *options,
                           fr_error *error)
{
    const fr_request_env *env = fr_engine_env(engine);
    *s = (slot){env, .shelves = &env->prefix_cache->shelves};
    if (env->isolate)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "with `isolate`, no text is kept for later");
    fr_request_options own;
    fr_adapter_set set;
    fr_digest adapters;
    FR_TRY(fr_request_options_read(&own, options, error));
    FR_TRY(fr_lora_choose(env->model, own.loras, own.lora_count, &set, &adapters, error));
    s->text.key.root = fr_root_of(env, adapters, own.owner);
    return FR_OK;
}

/* Notes an end, and returns the most that an earlier one may be. A prompt that is sent again, or
 * without the answer's reasoning, needs those. */
static size_t add_end(slot *s, size_t end)
{
    if (end == 0) return 0;
    s->ends[s->end_count++] = end;
    if (s->end_count == MOST_CHECKPOINTS) return 0;
    if (s->shelves->states) return end - 1;
    return s->shelves->window ? end - FR_MIN(end, s->shelves->window) : 0;
}

/* The first record tells whose the rest are, and its depth how many. */
static fr_kv_header text_header(const slot *s, size_t records)
{
    const fr_shelf *shelf = &s->shelves->all[FR_PAGE_SHELF];
    return fr_kv_header_seal((fr_kv_header){
        .kind = FR_TEXT_RECORD,
        .size = s->text.count * sizeof(fr_token),
        .parent = shelf->identity,
        .own = fr_shelf_name(shelf, s->text.key.root),
        .depth = records,
    });
}

/* ---- Saving ---- */

typedef struct kept {
    size_t shelf;
    uint32_t id;
    size_t depth;
    size_t end;
} kept;

typedef struct contents {
    fr_paged_text texts[2]; /* the model's and the head's */
    kept *items;
    size_t count;
} contents;

static void list_pages(contents *c, size_t shelf, const fr_kv_pool *pool, size_t first, size_t end)
{
    const fr_paged_text *paged = &c->texts[shelf == FR_HEAD_SHELF];
    for (size_t depth = first; depth * FR_PAGE < FR_MIN(end, paged->text.count); depth++) {
        const fr_page_content content = fr_page_at(paged, depth, paged->text.count);
        const fr_kv_page page = fr_kv_look_up(pool, &content);
        const uint32_t id = shelf == FR_WINDOW_SHELF ? page.window : page.id;
        if (id == FR_NO_PAGE) return;
        c->items[c->count++] = (kept){shelf, id, depth, depth * FR_PAGE + page.shared};
    }
}

static bool list_contents(slot *s, contents *c)
{
    const fr_shelves *shelves = s->shelves;
    const fr_kv_text text = s->text;
    uint32_t states[MOST_CHECKPOINTS];
    for (size_t most = text.count; most > 0;) {
        most = add_end(s, fr_scheduler_find(s->env->scheduler, text.key, text.tokens, most,
                                            &states[s->end_count])
                              .length);
    }
    if (s->end_count == 0) return true;
    c->items = fr_alloc(3 * FR_DIV_UP(s->ends[0], FR_PAGE) + MOST_CHECKPOINTS, sizeof *c->items);
    if (!c->items || !fr_paged_text_follow(&c->texts[0], text, text.count) ||
        !fr_paged_text_follow(&c->texts[1], fr_head_text(text), text.count))
        return false;
    list_pages(c, FR_PAGE_SHELF, shelves->pages, 0, s->ends[0]);
    if (shelves->head.pool) list_pages(c, FR_HEAD_SHELF, shelves->head.pool, 0, s->ends[0]);
    for (size_t i = 0, listed = SIZE_MAX; i < s->end_count; i++) {
        const size_t end = s->ends[i], first = fr_kv_window_start(shelves->window, end);
        if (shelves->window)
            list_pages(c, FR_WINDOW_SHELF, shelves->pages, first, FR_MIN(end, listed));
        listed = first * FR_PAGE;
        if (shelves->states)
            c->items[c->count++] = (kept){FR_STATE_SHELF, states[i], (end - 1) / FR_PAGE, end};
    }
    return true;
}

static fr_status append(void *file, const void *bytes, size_t size, fr_error *error)
{
    return fr_new_file_write(file, bytes, size, error);
}

static fr_status write_item(const slot *s, const contents *c, const kept *k, fr_new_file *file,
                            fr_error *error)
{
    const fr_shelf *shelf = &s->shelves->all[k->shelf];
    const fr_kv_item item = {fr_page_at(&c->texts[k->shelf == FR_HEAD_SHELF], k->depth, k->end),
                             .depth = k->depth};
    const fr_kv_header header = fr_kv_header_for(shelf, &item);
    const uint8_t *memory = fr_kv_part_memory(shelf->backend, shelf->parts, k->id);
    if (memory && (item.content.count == FR_PAGE || k->shelf == FR_STATE_SHELF))
        return fr_kv_record_write(&header, memory, append, file, error);
    uint8_t *copy = fr_alloc(shelf->bytes, 1);
    if (!copy) return fr_fail_memory(error);
    fr_kv_export(shelf->backend, shelf->parts, k->id, copy);
    fr_kv_scrub(shelf->backend, shelf->parts, item.content.count, copy);
    fr_status status = fr_backend_status(shelf->backend, error);
    if (status == FR_OK) status = fr_kv_record_write(&header, copy, append, file, error);
    fr_free(copy);
    return status;
}

static fr_status write_slot(slot *s, contents *c, fr_new_file *file, fr_slot_report *report,
                            fr_error *error)
{
    if (!list_contents(s, c)) return fr_fail_memory(error);
    const fr_kv_header header = text_header(s, c->count);
    FR_TRY(fr_kv_record_write(&header, s->text.tokens, append, file, error));
    uint64_t bytes = fr_kv_record_bytes(header.size);
    for (size_t i = 0; i < c->count; i++) {
        FR_TRY(write_item(s, c, &c->items[i], file, error));
        bytes += fr_kv_record_bytes(s->shelves->all[c->items[i].shelf].bytes);
    }
    *report = (fr_slot_report){s->ends[0], bytes};
    return FR_OK;
}

fr_status fr_engine_save_slot(fr_engine *engine, const fr_token *tokens, size_t count,
                              const fr_request_options *options, const char *path,
                              fr_slot_file **file, fr_slot_report *report, fr_error *error)
{
    *file = NULL;
    *report = (fr_slot_report){0};
    slot s;
    FR_TRY(open_slot(&s, engine, options, error));
    s.text.tokens = tokens;
    s.text.count = count;
    FR_TRY(fr_check_replaceable(path, FR_KV_MAGIC, "a slot file of forerun's", error));
    FR_TRY(fr_prefix_cache_name(s.env->prefix_cache, error));
    fr_new_file *made = NULL;
    FR_TRY(fr_new_private_file_create(path, &made, error));
    contents c = {0};
    const fr_status status = write_slot(&s, &c, made, report, error);
    for (size_t i = 0; i < FR_COUNT_OF(c.texts); i++) fr_free(c.texts[i].prefixes);
    fr_free(c.items);
    if (status == FR_OK) *file = (fr_slot_file *)made;
    if (status != FR_OK) fr_new_file_close(made);
    return status;
}

fr_status fr_slot_file_finish(fr_slot_file *file, fr_error *error)
{
    const fr_status status = fr_new_file_commit((fr_new_file *)file, error);
    fr_new_file_close((fr_new_file *)file);
    return status;
}

/* ---- Restoring ---- */

static fr_status fail_damaged(const fr_file *file, fr_error *error)
{
    return fr_fail(error, FR_ERR_MALFORMED, "%s: the slot file is damaged", file->path);
}

static fr_status read_text(slot *s, const fr_file *file, fr_kv_header *header, fr_tokens *tokens,
                           fr_error *error)
{
    FR_TRY(fr_kv_header_read(file, 0, header, error));
    if (header->kind != FR_TEXT_RECORD || header->size % sizeof(fr_token))
        return fail_damaged(file, error);
    FR_TRY(fr_prefix_cache_name(s->env->prefix_cache, error));
    const fr_kv_header own = text_header(s, 0);
    if (!fr_digests_equal(header->parent, own.parent)) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "%s: it was saved with another model, release or device, or with another "
                       "`quant`, `kv_type` or `longrope`",
                       file->path);
    }
    if (!fr_digests_equal(header->own, own.own)) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "%s: it was saved for another owner, or with other adapters", file->path);
    }
    const uint64_t count = header->size / sizeof(fr_token);
    if (count > s->env->context) {
        return fr_fail(error, FR_ERR_LIMIT,
                       "%s: it has %" PRIu64 " tokens, but the context holds %zu", file->path,
                       count, s->env->context);
    }
    *tokens = (fr_tokens){fr_alloc(count, sizeof(fr_token)), count};
    if (!tokens->ids) return fr_fail_memory(error);
    FR_TRY(fr_kv_payload_read(file, 0, header, tokens->ids, error));
    for (size_t i = 0; i < count; i++) {
        if ((size_t)tokens->ids[i] >= s->env->model->shape.vocabulary)
            return fail_damaged(file, error);
    }
    s->text.tokens = tokens->ids;
    s->text.count = count;
    return FR_OK;
}

/* All are checked before any page is given up for them. Those of another head are passed over. */
static fr_status read_records(const slot *s, const fr_file *file, const fr_kv_header *first,
                              fr_inventory *inventory, fr_error *error)
{
    if (s->text.count && !fr_inventory_init(inventory, s->shelves, s->text, s->text.count))
        return fr_fail_memory(error);
    uint64_t offset = fr_kv_record_bytes(first->size);
    for (uint64_t i = 0; s->text.count && i < first->depth; i++) {
        fr_kv_header header;
        FR_TRY(fr_kv_header_read(file, offset, &header, error));
        FR_TRY(fr_kv_payload_read(file, offset, &header, NULL, error));
        fr_found found = fr_inventory_match(inventory, &header);
        found.offset = offset;
        if (!fr_inventory_add(inventory, found)) return fr_fail_memory(error);
        offset += fr_kv_record_bytes(header.size);
    }
    return offset == file->size ? FR_OK : fail_damaged(file, error);
}

static fr_status load_up_to(const slot *s, const fr_file *file, const fr_inventory *inventory,
                            size_t end, fr_error *error)
{
    fr_kv_sequence kv = {.key = s->text.key};
    fr_load load = {inventory, .folder = -1, .slot_file = file};
    const fr_status begun = fr_load_begin(&load, fr_inventory_plan_at(inventory, end), &kv, end);
    for (bool more = begun == FR_OK; more; more = fr_load_go_on(&load)) fr_load_read(&load);
    const bool whole = fr_load_end(&load);
    fr_kv_release(s->shelves->pages, &kv);
    if (begun == FR_ERR_LIMIT)
        return fr_fail(error, FR_ERR_LIMIT, "%s: running requests leave no room for it",
                       file->path);
    if (begun != FR_OK) return fr_fail_memory(error);
    if (!whole && error) *error = load.failure;
    return load.failure.status;
}

static fr_status read_slot(slot *s, const fr_file *file, fr_inventory *inventory, fr_tokens *tokens,
                           fr_error *error)
{
    fr_kv_header first;
    FR_TRY(read_text(s, file, &first, tokens, error));
    FR_TRY(read_records(s, file, &first, inventory, error));
    for (size_t most = s->text.count; most > 0;)
        most = add_end(s, fr_inventory_resumable(inventory, most));
    /* The furthest comes last, so that it stays if there is room for only one. */
    for (size_t i = s->end_count; i-- > 0;)
        FR_TRY(load_up_to(s, file, inventory, s->ends[i], error));
    return FR_OK;
}

fr_status fr_engine_restore_slot(fr_engine *engine, const fr_request_options *options,
                                 const char *path, fr_tokens *tokens, fr_slot_report *report,
                                 fr_error *error)
{
    *tokens = (fr_tokens){0};
    *report = (fr_slot_report){0};
    slot s;
    fr_file *file = NULL;
    FR_TRY(open_slot(&s, engine, options, error));
    FR_TRY(fr_file_open(path, &file, error));
    fr_inventory inventory = {0};
    const fr_status status = read_slot(&s, file, &inventory, tokens, error);
    if (status == FR_OK) *report = (fr_slot_report){s.ends[0], file->size};
    if (status != FR_OK) fr_tokens_free(tokens);
    fr_inventory_free(&inventory);
    fr_file_close(file);
    return status;
}

/* ---- Erasing ---- */

fr_status fr_engine_erase_slot(fr_engine *engine, const fr_token *tokens, size_t count,
                               const fr_request_options *options, fr_error *error)
{
    slot s;
    FR_TRY(open_slot(&s, engine, options, error));
    if (count == 0) return FR_OK;
    const fr_shelves *shelves = s.shelves;
    const fr_kv_key key = s.text.key;
    fr_kv_forget(shelves->pages, key, tokens, count);
    const size_t shared = fr_kv_find(shelves->pages, key, tokens, count).known;
    if (shelves->states) fr_state_forget(shelves->states, key, tokens, count, shared);
    const fr_kv_text head = fr_head_text((fr_kv_text){key, tokens, count});
    if (shelves->head.pool) fr_kv_forget(shelves->head.pool, head.key, head.tokens, head.count);
    return FR_OK;
}
