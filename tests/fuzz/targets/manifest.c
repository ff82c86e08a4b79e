/* manifest.c - a model in Ollama's store. An input is a manifest, then the blobs whose digests are
 * all 1, all 2 and so on. In the manifest, $1 stands for the first of those digests. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "format/ollama/go_template.h"
#include "format/ollama/manifest.h"
#include "fuzz.h"
#include "support/testing.h"

enum { BLOBS = 5 };

static const char *root;

static void write_file(const char *name, fuzz_input bytes, char path[512])
{
    snprintf(path, 512, "%s/%s", root, name);
    REQUIRE(fr_make_folders_above(path, NULL) == FR_OK);
    fuzz_write_file(path, bytes);
}

static void put_digits(fr_buffer *out, char digit)
{
    for (size_t i = 0; i < FR_DIGEST_DIGITS; i++) fr_buffer_putc(out, digit);
}

static void write_store(fuzz_input input, char path[512])
{
    const fuzz_input manifest = fuzz_take_part(&input);
    fr_buffer text = {0};
    for (int i = 1; i <= BLOBS; i++) {
        fr_buffer_puts(&text, "blobs/sha256-");
        put_digits(&text, (char)('0' + i));
        write_file(text.data, fuzz_take_part(&input), path);
        fr_buffer_truncate(&text, 0);
    }
    for (size_t i = 0; i < manifest.size; i++) {
        if (manifest.data[i] == '$' && i + 1 < manifest.size) {
            put_digits(&text, manifest.data[++i]);
        } else {
            fr_buffer_putc(&text, manifest.data[i]);
        }
    }
    write_file("manifests/host/library/model/tag", (fuzz_input){fr_buffer_text(&text), text.size},
               path);
    fr_buffer_free(&text);
}

static void read_template(const char *go)
{
    fr_buffer jinja = {0};
    size_t size = 0;
    fr_error error;
    SUCCEEDS(fr_go_template_translate(go, FR_GO_CHAT, &jinja, &error));
    const char *extra = fr_go_template_find_extra(go, "user", &size);
    REQUIRE(!extra || (extra >= go && size > 0 && size <= strlen(extra)));
    fr_buffer_free(&jinja);
}

static bool run(fuzz_input input)
{
    char path[512];
    if (!root) root = scratch_path("store");
    write_store(input, path);
    fr_arena arena = {0};
    fr_manifest manifest;
    fr_error error;
    const bool read = SUCCEEDS(fr_manifest_open(&arena, path, &manifest, &error)) &&
                      SUCCEEDS(fr_manifest_read_layers(&arena, &manifest, &error));
    for (size_t i = 0; i < manifest.count; i++) { /* no path leaves the store */
        const char *blob = manifest.blobs[i].path;
        REQUIRE(strncmp(blob, root, strlen(root)) == 0);
        REQUIRE(fr_is_digest(blob + strlen(root) + strlen("/blobs/sha256-")));
    }
    if (read && manifest.go_template) read_template(manifest.go_template);
    fr_arena_free(&arena);
    return read;
}

const fuzz_target FUZZ_MANIFEST = {"manifest", run, NULL, 500};
