/* store list|find|show|plan|remove|pull NAME [all] [dir=FOLDER] [cancel_at=BYTES]
 *
 * Prints JSON or the message, and exits with 0 or with 100 plus the status. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_write.h"
#include "forerun_tools.h"

static fr_json_writer out;
static fr_store_options options;
static uint64_t cancel_at = UINT64_MAX;

static bool on_progress(void *user, const char *what, uint64_t done, uint64_t total)
{
    (void)user, (void)total;
    fprintf(stderr, "%s\n", what);
    return done < cancel_at;
}

static fr_status list(const char *name, fr_error *error)
{
    fr_store_listing *listing;
    FR_TRY(name ? fr_store_find(name, &options, &listing, error)
                : fr_store_list(&options, &listing, error));
    FR_IN_ARRAY (&out, NULL) {
        for (size_t i = 0; i < listing->count; i++) {
            const fr_stored_model *m = &listing->models[i];
            FR_IN_OBJECT (&out, NULL) {
                FR_PUT(&out, FR_FIELD("name", m->name), FR_FIELD("path", m->path),
                       FR_FIELD("problem", m->problem), FR_FIELD("source", (int)m->source),
                       FR_FIELD("bytes", m->bytes), FR_FIELD("digest", m->digest),
                       FR_FIELD("architecture", m->architecture), FR_FIELD("format", m->format),
                       FR_FIELD("quantization", m->quantization), FR_FIELD("context", m->context),
                       FR_FIELD("parameters", m->parameters), FR_FIELD("abilities", m->abilities));
            }
        }
    }
    fr_store_listing_free(listing);
    return FR_OK;
}

static fr_status plan(const char *name, bool removes, fr_error *error)
{
    fr_store_removal *removal;
    FR_TRY(fr_store_plan_removal(name, &options, &removal, error));
    FR_IN_OBJECT (&out, NULL) {
        FR_PUT(&out, FR_FIELD("bytes", removal->bytes), FR_FIELD("kept", removal->kept_bytes));
        FR_IN_ARRAY (&out, "paths") {
            for (size_t i = 0; i < removal->count; i++) FR_PUT_ITEM(&out, removal->paths[i]);
        }
    }
    const fr_status status = removes ? fr_store_remove(removal, error) : FR_OK;
    fr_store_removal_free(removal);
    return status;
}

static fr_status run(const char *verb, const char *name, fr_error *error)
{
    if (strcmp(verb, "list") == 0) return list(NULL, error);
    if (strcmp(verb, "find") == 0) return list(name, error);
    if (strcmp(verb, "plan") == 0) return plan(name, false, error);
    if (strcmp(verb, "remove") == 0) return plan(name, true, error);
    fr_text text;
    if (strcmp(verb, "show") == 0) {
        FR_TRY(fr_store_show(name, options.with_problems, &text, error));
        fr_buffer_puts(&out.text, text.data);
    } else {
        const fr_resolve_options pulling = {sizeof pulling, .progress = on_progress};
        FR_TRY(fr_store_pull(name, &pulling, &text, error));
        FR_PUT_ITEM(&out, text);
    }
    fr_text_free(&text);
    return FR_OK;
}

int main(int argc, char **argv)
{
    for (int i = 3; i < argc; i++) {
        options.with_problems |= strcmp(argv[i], "all") == 0;
        if (strncmp(argv[i], "dir=", 4) == 0) options.models_dir = argv[i] + 4;
        if (strncmp(argv[i], "cancel_at=", 10) == 0) cancel_at = strtoull(argv[i] + 10, NULL, 10);
    }
    fr_error error;
    const fr_status status = run(argv[1], argv[2], &error);
    puts(status == FR_OK ? fr_buffer_text(&out.text) : error.message);
    fr_buffer_free(&out.text);
    return status == FR_OK ? 0 : 100 + (int)status;
}
