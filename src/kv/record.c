#include "kv/record.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

/* A payload is hashed in stretches of this size, each while it is still in the processor's cache.
 */
enum { STRETCH = 256 << 10 };

_Static_assert(sizeof(fr_kv_header) == 1136, "a header has no padding");

static uint64_t checksum_of(const fr_kv_header *header)
{
    return XXH3_64bits(header, offsetof(fr_kv_header, checksum));
}

fr_kv_header fr_kv_header_seal(fr_kv_header fields)
{
    memcpy(fields.magic, FR_KV_MAGIC, sizeof fields.magic);
    fields.version = FR_KV_FORMAT;
    fields.checksum = checksum_of(&fields);
    return fields;
}

fr_kv_header fr_kv_header_for(const fr_shelf *shelf, const fr_kv_item *item)
{
    const fr_page_content *content = &item->content;
    fr_kv_header fields = {
        .kind = shelf->kind,
        .size = shelf->bytes,
        .parent = fr_shelf_name(shelf, content->prefix),
        .own = fr_shelf_name(shelf, fr_content_digest(content)),
        .depth = item->depth,
        .saves_ms = item->saves_ms,
        .count = (uint32_t)content->count,
    };
    memcpy(fields.symbols, content->symbols, content->count * sizeof(fr_kv_symbol));
    return fr_kv_header_seal(fields);
}

fr_status fr_kv_record_write(const fr_kv_header *header, const void *payload, fr_kv_sink sink,
                             void *user, fr_error *error)
{
    FR_TRY(sink(user, header, sizeof *header, error));
    uint64_t checksum = header->checksum;
    for (uint64_t at = 0; at < header->size; at += STRETCH) {
        const size_t size = FR_MIN(STRETCH, header->size - at);
        checksum = XXH3_64bits_withSeed((const uint8_t *)payload + at, size, checksum);
        FR_TRY(sink(user, (const uint8_t *)payload + at, size, error));
    }
    return sink(user, &checksum, sizeof checksum, error);
}

static fr_status fail_damaged(const fr_file *file, uint64_t offset, fr_error *error)
{
    return fr_fail(error, FR_ERR_MALFORMED, "%s: the record at byte %" PRIu64 " is damaged",
                   file->path, offset);
}

fr_status fr_kv_header_read(const fr_file *file, uint64_t offset, fr_kv_header *header,
                            fr_error *error)
{
    *header = (fr_kv_header){0};
    const uint64_t left = file->size - FR_MIN(offset, file->size);
    FR_TRY(fr_file_read(file, offset, header, FR_MIN(sizeof *header, left), error));
    const bool is_ours = memcmp(header->magic, FR_KV_MAGIC, sizeof header->magic) == 0;
    if (!is_ours && offset == 0)
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: not a slot file of forerun's, which cannot read llama.cpp's",
                       file->path);
    if (is_ours && header->version > FR_KV_FORMAT) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s: its format version is %" PRIu32 ", but this release reads up to %d",
                       file->path, header->version, FR_KV_FORMAT);
    }
    const bool is_sound = is_ours && header->checksum == checksum_of(header) &&
                          header->count <= FR_PAGE && isfinite(header->saves_ms);
    if (left >= sizeof *header && !is_sound) return fail_damaged(file, offset, error);
    if (header->size <= left && fr_kv_record_bytes(header->size) <= left) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "%s: truncated: the file ends at byte %" PRIu64,
                   file->path, file->size);
}

fr_status fr_kv_payload_read(const fr_file *file, uint64_t offset, const fr_kv_header *header,
                             void *payload, fr_error *error)
{
    uint8_t *scratch = payload ? NULL : fr_alloc(FR_MIN(STRETCH, header->size), 1);
    if (!payload && !scratch) return fr_fail_memory(error);
    const uint64_t start = offset + sizeof *header;
    uint64_t checksum = header->checksum, stored = 0;
    fr_status status = FR_OK;
    for (uint64_t at = 0; at < header->size && status == FR_OK; at += STRETCH) {
        const size_t size = FR_MIN(STRETCH, header->size - at);
        uint8_t *to = payload ? (uint8_t *)payload + at : scratch;
        status = fr_file_read(file, start + at, to, size, error);
        if (status == FR_OK) checksum = XXH3_64bits_withSeed(to, size, checksum);
    }
    fr_free(scratch);
    FR_TRY(status);
    FR_TRY(fr_file_read(file, start + header->size, &stored, sizeof stored, error));
    return stored == checksum ? FR_OK : fail_damaged(file, offset, error);
}
