#include "draft/neural/lessons.h"

#include <assert.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/hash_table.h"

/* ---- The ring ---- */

bool fr_lessons_add(fr_lessons *r, const fr_signature *signature, const fr_lesson *lesson)
{
    if (!r->signatures) r->signatures = fr_alloc(r->limit, sizeof *r->signatures);
    if (!r->lessons) r->lessons = fr_alloc(r->limit, sizeof *r->lessons);
    if (!r->signatures || !r->lessons) return false;
    r->signatures[r->next] = *signature;
    r->lessons[r->next] = *lesson;
    r->next = (r->next + 1) % r->limit;
    r->count += r->count < r->limit;
    return true;
}

/* Counting from the oldest. */
static size_t place_of(const fr_lessons *r, size_t nth)
{
    return (r->next + r->limit - r->count + nth) % r->limit;
}

bool fr_lessons_add_all(fr_lessons *r, const fr_lessons *more)
{
    for (size_t i = 0; i < more->count; i++) {
        const size_t place = place_of(more, i);
        if (!fr_lessons_add(r, &more->signatures[place], &more->lessons[place])) return false;
    }
    return true;
}

void fr_lessons_free(fr_lessons *r)
{
    fr_free(r->signatures);
    fr_free(r->lessons);
    *r = (fr_lessons){.limit = r->limit, .models = r->models};
}

/* ---- Files: a header, the records from the oldest on, and a checksum ---- */

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files are little-endian");

static const char MAGIC[8] = "FRHABIT\xFF";

typedef struct header {
    char magic[8];
    uint32_t version;
    uint32_t count;
    uint64_t models;
} header;

typedef struct record {
    fr_signature signature;
    fr_lesson lesson;
} record;
_Static_assert(sizeof(record) == 576, "as the format says");

static size_t file_size(size_t count)
{
    return sizeof(header) + count * sizeof(record) + sizeof(uint64_t);
}

static fr_status check(const uint8_t *bytes, size_t size, header *h, fr_error *error)
{
    if (memcmp(bytes, MAGIC, FR_MIN(size, sizeof MAGIC)) != 0)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "not a file of habits");
    if (size < file_size(0))
        return fr_fail(error, FR_ERR_MALFORMED, "the file of habits is damaged: it ends early");
    memcpy(h, bytes, sizeof *h);
    if (h->version != FR_LESSONS_VERSION) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "the file of habits has version %u, but this release reads version %d",
                       h->version, FR_LESSONS_VERSION);
    }
    if (h->count > FR_MAX_LESSONS || size != file_size(h->count)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the file of habits is damaged: its size does not fit its header");
    }
    uint64_t checksum = 0;
    memcpy(&checksum, bytes + size - sizeof checksum, sizeof checksum);
    if (checksum != XXH3_64bits(bytes, size - sizeof checksum))
        return fr_fail(error, FR_ERR_MALFORMED, "the file of habits is damaged: wrong checksum");
    return FR_OK;
}

/* Any record is sound: a token that the model lacks is never scored. */
fr_status fr_lessons_parse(fr_lessons *r, const uint8_t *bytes, size_t size, fr_error *error)
{
    if (size == 0) return FR_OK;
    header h;
    FR_TRY(check(bytes, size, &h, error));
    if (h.models != r->models)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "these habits were learned with other models");
    for (size_t i = 0; i < h.count; i++) {
        record next;
        memcpy(&next, bytes + sizeof h + i * sizeof next, sizeof next);
        if (!fr_lessons_add(r, &next.signature, &next.lesson)) return fr_fail_memory(error);
    }
    return FR_OK;
}

fr_status fr_lessons_read(fr_lessons *r, const char *path, fr_error *error)
{
    fr_path_info found;
    FR_TRY(fr_path_look(path, &found, error));
    if (!found.exists) return FR_OK;
    fr_file *file = NULL;
    FR_TRY(fr_file_open(path, &file, error));
    fr_status status = file->size ? fr_file_map(file, error) : FR_OK;
    if (status == FR_OK) {
        status = fr_lessons_parse(r, file->mapping, file->size, error);
        if (status != FR_OK) fr_error_prefix(error, "%s", path);
    }
    if (status == FR_OK) status = fr_file_check(file, error);
    fr_file_close(file);
    return status;
}

static fr_status write_file(const fr_lessons *r, const char *path, fr_error *error)
{
    const size_t size = file_size(r->count);
    uint8_t *bytes = fr_alloc(size, 1);
    if (!bytes) return fr_fail_memory(error);
    header h = {.version = FR_LESSONS_VERSION, .count = (uint32_t)r->count, .models = r->models};
    memcpy(h.magic, MAGIC, sizeof MAGIC);
    memcpy(bytes, &h, sizeof h);
    for (size_t i = 0; i < r->count; i++) {
        const record next = {r->signatures[place_of(r, i)], r->lessons[place_of(r, i)]};
        memcpy(bytes + sizeof h + i * sizeof next, &next, sizeof next);
    }
    const uint64_t checksum = XXH3_64bits(bytes, size - sizeof checksum);
    memcpy(bytes + size - sizeof checksum, &checksum, sizeof checksum);

    fr_new_file *file = NULL;
    fr_status status = fr_new_private_file_create(path, &file, error);
    if (status == FR_OK) status = fr_new_file_write(file, bytes, size, error);
    if (status == FR_OK) status = fr_new_file_commit(file, error);
    fr_new_file_close(file);
    fr_free(bytes);
    return status;
}

static uint32_t hash_at(const fr_lessons *r, size_t place)
{
    return fr_hash_bytes(&r->signatures[place], sizeof *r->signatures);
}

static bool holds(const fr_lessons *r, const fr_hash_table *index, const fr_lessons *other,
                  size_t place)
{
    const uint32_t hash = hash_at(other, place);
    for (fr_hash_slot *slot = NULL; r->count && (slot = fr_hash_next(index, hash, slot));) {
        if (memcmp(&r->lessons[slot->value], &other->lessons[place], sizeof *r->lessons) == 0 &&
            memcmp(&r->signatures[slot->value], &other->signatures[place], sizeof *r->signatures) ==
                0)
            return true;
    }
    return false;
}

/* Adds those that are not there yet, so that what both had read from the file counts once. All are
 * looked up first, or each would push out the next of ours, and so on through the whole file. */
static bool take_in(fr_lessons *saved, const fr_lessons *own)
{
    bool held[FR_MAX_LESSONS];
    assert(own->count <= FR_MAX_LESSONS);
    fr_hash_table index = {0};
    if (!fr_hash_reserve(&index, saved->count)) return false;
    for (uint32_t i = 0; i < saved->count; i++) fr_hash_add(&index, hash_at(saved, i), i);
    for (size_t i = 0; i < own->count; i++) held[i] = holds(saved, &index, own, place_of(own, i));
    fr_hash_free(&index);
    for (size_t i = 0; i < own->count; i++) {
        const size_t place = place_of(own, i);
        if (!held[i] && !fr_lessons_add(saved, &own->signatures[place], &own->lessons[place]))
            return false;
    }
    return true;
}

fr_status fr_lessons_update(const fr_lessons *r, const char *path, fr_error *error)
{
    fr_lessons all = {.limit = FR_MAX_LESSONS, .models = r->models};
    const int lock = fr_lock_folder_of(path);
    fr_status status = fr_lessons_read(&all, path, error);
    if (status == FR_ERR_MALFORMED) status = FR_OK;
    if (status == FR_OK && !take_in(&all, r)) status = fr_fail_memory(error);
    if (status == FR_OK) status = write_file(&all, path, error);
    fr_unlock_folder(lock);
    fr_lessons_free(&all);
    return status;
}
