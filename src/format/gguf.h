/* gguf.h - constants of the GGUF container.
 *
 * A file is: magic, version, tensor count, key count, typed keys and values, tensor declarations,
 * padding up to the alignment, and the tensors' data. */
#pragma once

#include <stddef.h>

#define FR_GGUF_MAGIC "GGUF"
#define FR_GGUF_ALIGNMENT_KEY "general.alignment"

enum { FR_GGUF_VERSION = 3, FR_GGUF_DEFAULT_ALIGNMENT = 32 };

typedef enum fr_gguf_kind {
    FR_GGUF_U8 = 0,
    FR_GGUF_I8 = 1,
    FR_GGUF_U16 = 2,
    FR_GGUF_I16 = 3,
    FR_GGUF_U32 = 4,
    FR_GGUF_I32 = 5,
    FR_GGUF_F32 = 6,
    FR_GGUF_BOOL = 7,
    FR_GGUF_STRING = 8,
    FR_GGUF_ARRAY = 9,
    FR_GGUF_U64 = 10,
    FR_GGUF_I64 = 11,
    FR_GGUF_F64 = 12,
    FR_GGUF_KIND_COUNT,
} fr_gguf_kind;

/* The bytes of a value; for a string or an array, those of an empty one. */
static inline size_t fr_gguf_kind_bytes(fr_gguf_kind kind)
{
    static const unsigned char bytes[FR_GGUF_KIND_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};
    return bytes[kind];
}
