/* manifest.h - a model as Ollama stores it: a manifest that names blobs by their digests.
 *
 *   ROOT/blobs/sha256-HEX                        each layer
 *   ROOT/manifests[-v2]/HOST/NAMESPACE/NAME/TAG  a model's layers, or a list of such manifests */
#pragma once

#include "base/json.h"

enum {
    FR_DIGEST_DIGITS = 64,
    FR_MAX_MANIFEST_BYTES = 1 << 20, /* and of each layer that is text or JSON */
    FR_MAX_MANIFEST_LAYERS = 4096,
};

typedef enum fr_blob_kind {
    FR_BLOB_CONFIG,
    FR_BLOB_PARAMS,
    FR_BLOB_MESSAGES,
    FR_BLOB_SYSTEM,
    FR_BLOB_TEMPLATE,
    FR_BLOB_LICENSE,
    FR_BLOB_MODEL, /* several are shards */
    FR_BLOB_ADAPTER,
    FR_BLOB_DRAFT,
    FR_BLOB_PROJECTOR,
    FR_BLOB_MANIFEST, /* the one that a list led to */
    FR_BLOB_UNUSED,   /* of a type that we do not know */
    FR_BLOB_MLX,
} fr_blob_kind;

typedef struct fr_blob {
    fr_blob_kind kind;
    const char *digits; /* always fit to make a path of */
    int64_t size;       /* or -1 */
    const char *path;
} fr_blob;

/* Everything lives in the arena that it was read with. */
typedef struct fr_manifest {
    const char *root;
    fr_text source; /* as it is stored */
    fr_blob *blobs;
    size_t count;
    const fr_blob *listed; /* a list names this manifest, which is still to be read; or NULL */

    /* From fr_manifest_read_layers. Each may be NULL. */
    const char *renderer;
    const char *system;
    const char *go_template;
    const fr_json *params;
    const fr_json *messages;
    const char *const *stops;
    size_t stop_count;
} fr_manifest;

/* Whether `text` is all of a digest's digits. */
bool fr_is_digest(const char *text);

/* Whether `path` is where a store keeps a manifest. If so, so many of its bytes name the store. */
bool fr_manifest_find_root(const char *path, size_t *root_size);

/* Reads no file. Start from {.root}. */
fr_status fr_manifest_parse(fr_arena *arena, fr_text source, fr_manifest *manifest,
                            fr_error *error);

/* Reads the manifest that a list has named. */
fr_status fr_manifest_follow(fr_arena *arena, fr_manifest *manifest, fr_error *error);

/* Does both. The errors of this file's functions do not name the manifest. */
fr_status fr_manifest_open(fr_arena *arena, const char *path, fr_manifest *manifest,
                           fr_error *error);

/* Explains a model that has no GGUF weights. It may read the config. */
fr_status fr_manifest_check_kind(fr_arena *arena, const fr_manifest *manifest, fr_error *error);

/* Checks that all that an answer needs is there, and reads the small layers. */
fr_status fr_manifest_read_layers(fr_arena *arena, fr_manifest *manifest, fr_error *error);

/* The first of its kind, or NULL. */
const fr_blob *fr_manifest_blob(const fr_manifest *manifest, fr_blob_kind kind);

fr_status fr_blob_read_text(fr_arena *arena, const fr_blob *blob, const char **text,
                            fr_error *error);
