#include "hub/match.h"

#include <curl/curl.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "hub/address.h"
#include "hub/names.h"

enum { MOST_SUGGESTED = 5, LONGEST_COMPARED = 128 };

typedef enum fit { NO_FIT, LOOSE, IN_OTHER_CASE, IN_OTHER_WORDS, EXACT } fit;

static fr_hub_site site_of(const fr_stored_model *model, const fr_hub_address *own)
{
    if (own->site || model->source == FR_STORE_FOLDER) return own->site;
    return model->source == FR_STORE_HUB ? FR_HUGGING_FACE : FR_OLLAMA_REGISTRY;
}

static bool is_file_of(const fr_stored_model *model, const char *file)
{
    const size_t size = strlen(model->path);
    return size > strlen(file) && fr_text_ends_with(file, ".gguf") &&
           fr_text_ends_with(model->path, file) && model->path[size - strlen(file) - 1] == '/';
}

static fit fit_of(const fr_stored_model *model, const char *name, const fr_hub_address *typed)
{
    fr_hub_address own;
    if (strcmp(model->name, name) == 0) return EXACT;
    if (fr_hub_address_parse(model->name, &own, NULL) != FR_OK) return NO_FIT;
    const fr_hub_site site = site_of(model, &own);
    if (typed->site && typed->site != site) return NO_FIT;
    if (strcmp(own.name, typed->name) == 0) return IN_OTHER_WORDS;
    if (curl_strequal(own.name, typed->name)) return IN_OTHER_CASE;
    if (model->source == FR_STORE_FOLDER)
        return !strchr(name, '/') && is_file_of(model, typed->name) ? IN_OTHER_CASE : NO_FIT;

    const size_t size = strcspn(typed->name, ":");
    if (site != FR_HUGGING_FACE || own.name[FR_MIN(size, strlen(own.name))] != ':' ||
        !curl_strnequal(own.name, typed->name, size))
        return NO_FIT;
    if (!typed->name[size]) return LOOSE;
    const char *tag = typed->name + size + 1;
    if (is_file_of(model, tag)) return IN_OTHER_CASE;
    const char *snapshot = strstr(model->path, "/snapshots/");
    return *tag && snapshot && fr_hub_carries_tag(snapshot, tag) ? LOOSE : NO_FIT;
}

static bool comes_first(const fr_stored_model *a, const fr_stored_model *b)
{
    if (!a->problem != !b->problem) return !a->problem;
    if (a->source != b->source) return a->source < b->source;
    const size_t ranks[] = {fr_hub_type_rank(fr_hub_base_name(a->path)),
                            fr_hub_type_rank(fr_hub_base_name(b->path))};
    return ranks[0] != ranks[1] ? ranks[0] < ranks[1] : strcmp(a->name, b->name) < 0;
}

fr_hub_match fr_hub_match_name(const fr_store_listing *listing, const char *name)
{
    fr_hub_match match = {0};
    fr_hub_address typed;
    if (fr_hub_address_parse(name, &typed, NULL) != FR_OK) return match;
    fit best = NO_FIT;
    for (const fr_stored_model *m = listing->models; m && m < listing->models + listing->count;
         m++) {
        const fit its = fit_of(m, name, &typed);
        if (its > best) {
            match = (fr_hub_match){m, .is_loose = its == LOOSE};
            best = its;
        } else if (its == best && match.model) {
            const bool wins = comes_first(m, match.model);
            match.rival = wins ? match.model : m;
            if (wins) match.model = m;
        }
    }
    return match;
}

/* ---- Near names ---- */

typedef struct bare_name {
    char text[LONGEST_COMPARED];
} bare_name;

/* Without its owner and its tag. */
static bare_name bare(const char *name)
{
    bare_name result;
    const char *end = name + strcspn(name, ":"), *start = end;
    while (start > name && start[-1] != '/') start--;
    snprintf(result.text, sizeof result.text, "%.*s", (int)(end - start), start);
    fr_hub_lower(result.text);
    return result;
}

/* The fewest edits that make `typed` a part of `name`. */
static size_t distance(const char *typed, const char *name)
{
    size_t row[LONGEST_COMPARED] = {0};
    const size_t size = strlen(name);
    for (size_t i = 0; typed[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t k = 1; k <= size; k++) {
            const size_t replaced = diagonal + (typed[i] != name[k - 1]);
            diagonal = row[k];
            row[k] = FR_MIN(replaced, FR_MIN(row[k], row[k - 1]) + 1);
        }
    }
    size_t least = row[0];
    for (size_t k = 1; k <= size; k++) least = FR_MIN(least, row[k]);
    return least;
}

void fr_hub_suggest(const fr_store_listing *listing, const char *name, fr_buffer *out)
{
    fr_hub_address address;
    if (fr_hub_address_parse(name, &address, NULL) != FR_OK) return;
    const bare_name typed = bare(address.name);
    const size_t most = FR_MIN((strlen(typed.text) + 1) / 3, 4);
    size_t count = 0;
    for (size_t edits = 0; *typed.text && edits <= most; edits++) {
        for (size_t i = 0; i < listing->count && count < MOST_SUGGESTED; i++) {
            const fr_stored_model *model = &listing->models[i];
            if (!model->problem && distance(typed.text, bare(model->name).text) == edits)
                fr_buffer_printf(out, "%s%s", count++ ? ", " : "; did you mean ", model->name);
        }
    }
    if (count) fr_buffer_putc(out, '?');
}

fr_status fr_hub_fail_unknown(const fr_store_listing *listing, const char *name, fr_error *error)
{
    fr_buffer near = {0};
    fr_hub_suggest(listing, name, &near);
    fr_error_set(error, FR_ERR_NOT_FOUND, "model '%.150s' not found%s", name,
                 fr_buffer_text(&near));
    fr_buffer_free(&near);
    return FR_ERR_NOT_FOUND;
}
