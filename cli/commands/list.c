/* `list`: the models on this machine. */
#include <string.h>
#include <strings.h>
#include <time.h>

#include "cli/commands/commands.h"
#include "cli/terminal/table.h"

static struct {
    const char *models_dir;
    bool json;
} given;

static const flag FLAGS[] = {
    {"--models-dir", "DIR", "list the models in this folder too", .input = &given.models_dir},
    {JSON_FLAG(&given.json)},
    {0},
};

static const char *const SOURCES[] = {[FR_STORE_FOLDER] = "folder",
                                      [FR_STORE_HUB] = "huggingface",
                                      [FR_STORE_PULLED] = "forerun",
                                      [FR_STORE_OLLAMA] = "ollama"};

static const char *kind_of(const fr_stored_model *m)
{
    if (m->problem) return "unusable";
    if (m->abilities & FR_CAN_GENERATE) return "chat";
    return m->abilities & FR_CAN_RERANK ? "reranking" : "embedding";
}

static bool sees(const fr_stored_model *m)
{
    return !m->problem && (m->abilities & FR_CAN_SEE);
}

static bool is_wanted(const fr_stored_model *m, const char *prefix)
{
    return strncasecmp(m->name, prefix, strlen(prefix)) == 0;
}

static fr_status list_all(const char *models_dir, fr_store_listing **listing, fr_error *error)
{
    return fr_store_list(&(fr_store_options){models_dir, .with_problems = true}, listing, error);
}

fr_status print_models(FILE *out, const char *models_dir, const char *prefix, fr_error *error)
{
    fr_store_listing *listing = NULL;
    FR_TRY(list_all(models_dir, &listing, error));
    table t = {.columns = 6};
    ADD_ROW(&t, "NAME", "KIND", "WEIGHTS", "SIZE", "STORE", "MODIFIED");
    size_t unusable = 0;
    for (size_t i = 0; i < listing->count; i++) {
        const fr_stored_model *m = &listing->models[i];
        if (!is_wanted(m, prefix)) continue;
        unusable += m->problem != NULL;
        const size_text size = format_bytes(m->bytes);
        const size_text age = format_moment((double)m->modified - (double)time(NULL));
        ADD_ROW(&t, m->name, sees(m) ? "chat+vision" : kind_of(m),
                *m->quantization ? m->quantization : "-", m->bytes ? size.text : "-",
                SOURCES[m->source], m->modified ? age.text : "-");
    }
    const fr_status status = print_table(&t, out, error);
    fflush(out);
    if (unusable && !*prefix) note("'forerun list NAME' says why a model is unusable");
    for (size_t i = 0; *prefix && i < listing->count; i++) {
        const fr_stored_model *m = &listing->models[i];
        if (m->problem && is_wanted(m, prefix)) note("%s: %s", m->name, m->problem);
    }
    if (!listing->count) note("there are no models on this machine; 'forerun pull' downloads one");
    fr_store_listing_free(listing);
    return status;
}

static void put_model(fr_json_writer *json, const fr_stored_model *m)
{
    FR_PUT_ITEM(
        json,
        FR_OBJECT(FR_FIELD("name", m->name), FR_FIELD("path", m->path),
                  FR_FIELD("kind", kind_of(m)), FR_FIELD("vision", sees(m)),
                  FR_FIELD("problem", m->problem), FR_FIELD("store", SOURCES[m->source]),
                  FR_FIELD("bytes", m->bytes), FR_FIELD("modified", m->modified),
                  FR_FIELD("digest", m->digest), FR_FIELD("format", m->format),
                  FR_FIELD("architecture", m->architecture), FR_FIELD("weights", m->quantization),
                  FR_FIELD("parameters", m->parameters), FR_FIELD("trained_context", m->context)));
}

static fr_status list(arguments *a, fr_error *error)
{
    const char *prefix = a->operands.count ? a->operands.items[0] : "";
    if (!given.json) return print_models(stdout, given.models_dir, prefix, error);
    fr_store_listing *listing = NULL;
    FR_TRY(list_all(given.models_dir, &listing, error));
    fr_json_writer json = {.spaced = true};
    FR_IN_OBJECT (&json, NULL) {
        FR_IN_ARRAY (&json, "models") {
            for (size_t i = 0; i < listing->count; i++) {
                if (is_wanted(&listing->models[i], prefix)) put_model(&json, &listing->models[i]);
            }
        }
    }
    fr_store_listing_free(listing);
    return print_line(&json.text, error);
}

const command LIST_COMMAND = {
    .name = "list",
    .usage = "[PREFIX] [--json]",
    .summary = "List the models on this machine",
    .flags = FLAGS,
    .most_operands = 1,
    .names_models = true,
    .run = list,
};
