/* record.h - a page or a checkpoint as it lies in a file: see docs/reference/formats.md.
 *
 * A record is a header, a payload and a checksum. It is named by its content under an identity,
 * which stands for all else that decides its bytes. */
#pragma once

#include "backend/backend.h"
#include "base/file.h"
#include "kv/key.h"

#define FR_KV_MAGIC "FRPREFIX"
enum { FR_KV_FORMAT = 1 };

typedef enum fr_kv_record_kind {
    FR_PAGE_RECORD,
    FR_WINDOW_RECORD,
    FR_STATE_RECORD, /* after the last of its positions */
    FR_MODEL_RECORD, /* remembers the digest of a model's files */
    FR_TEXT_RECORD,  /* starts a slot file */
    FR_SPANS_RECORD, /* follows that, if the text has images */
} fr_kv_record_kind;

typedef struct fr_kv_header {
    char magic[8];
    uint32_t version;
    uint32_t kind;
    uint64_t size;    /* of the payload */
    fr_digest parent; /* the name of the page before it */
    fr_digest own;
    uint64_t depth; /* the pages before it */
    float saves_ms; /* what computing it again would take */
    uint32_t count;
    fr_kv_symbol symbols[FR_PAGE];
    uint64_t checksum; /* of all above */
} fr_kv_header;

/* One kind of thing that a back end holds for texts, numbered from 0. */
typedef struct fr_shelf {
    fr_kv_record_kind kind;
    fr_backend *backend; /* NULL if the engine has no such thing */
    unsigned parts;
    size_t count;
    size_t bytes; /* of each */
    fr_digest identity;
} fr_shelf;

/* One of those, by what it holds. */
typedef struct fr_kv_item {
    fr_page_content content;
    size_t depth;
    float saves_ms;
} fr_kv_item;

static inline fr_digest fr_shelf_name(const fr_shelf *shelf, fr_digest digest)
{
    return fr_digest_chain(shelf->identity, &digest, sizeof digest);
}

/* Both give a header that is ready to be written. The second adds what all have to `fields`. */
fr_kv_header fr_kv_header_for(const fr_shelf *shelf, const fr_kv_item *item);
fr_kv_header fr_kv_header_seal(fr_kv_header fields);

static inline uint64_t fr_kv_record_bytes(uint64_t payload)
{
    return sizeof(fr_kv_header) + payload + sizeof(uint64_t);
}

typedef fr_status (*fr_kv_sink)(void *user, const void *bytes, size_t size, fr_error *error);

fr_status fr_kv_record_write(const fr_kv_header *header, const void *payload, fr_kv_sink sink,
                             void *user, fr_error *error);

/* Also checks that the file has room for the rest. Whatever could be read is left in `header`. */
fr_status fr_kv_header_read(const fr_file *file, uint64_t offset, fr_kv_header *header,
                            fr_error *error);

/* `offset` is the header's. With a NULL `payload` it only checks. Damage is FR_ERR_MALFORMED. */
fr_status fr_kv_payload_read(const fr_file *file, uint64_t offset, const fr_kv_header *header,
                             void *payload, fr_error *error);
