#include "hub/beside.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/ollama/open.h"
#include "hub/cache.h"
#include "hub/names.h"
#include "hub/ollama.h"

enum { MOST_RANKED = 256 };

/* The files around a model, all named from one folder. */
typedef struct place {
    char root[PATH_MAX];
    const char *model; /* "" if the root itself is the model */
    const char *repo;  /* or "" */
    fr_hub_stem stem;  /* the model's */
    fr_hub_listing files;
} place;

/* A listed file, as a GGUF file or a folder of safetensors. */
typedef struct entry {
    char path[512]; /* a longer one is passed over */
    size_t word;    /* its place among the words for drafters, or their count */
    fr_hub_stem stem;
    size_t shared; /* how much of that is the model's */
    int64_t size;
    bool is_here;
} entry;

/* A model with an MTP layer is published under that word, so a word that the model has counts only
 * at the start of a name. */
static size_t drafter_word(const place *in, const char *path)
{
    const char *name = fr_hub_base_name(path);
    size_t i = 0;
    for (; i < FR_HUB_DRAFTER_WORDS; i++) {
        const char *word = fr_hub_drafter_words[i], *at = fr_hub_holds_word(path, word);
        if (at == path || fr_hub_holds_word(name, word) == name) break;
        if (at && !fr_hub_holds_word(in->model, word)) break;
    }
    return i;
}

static bool holds_weights(const char *name)
{
    return strcmp(name, "model.safetensors") == 0 ||
           strcmp(name, "model.safetensors.index.json") == 0;
}

/* A name such as model.gguf or draft says nothing, and then that of its folder counts. */
static fr_hub_stem stem_in_folder(const char *path)
{
    const char *name = fr_hub_base_name(path);
    const fr_hub_stem own = fr_hub_stem_of(name);
    if (*own.text || name == path) return own;
    char folder[PATH_MAX];
    fr_hub_format(folder, NULL, "%.*s", (int)(name - 1 - path), path);
    return fr_hub_stem_of(fr_hub_base_name(folder));
}

static bool read_entry(const place *in, const fr_hub_file *file, entry *e)
{
    const char *name = fr_hub_base_name(file->path), *part = fr_hub_part_suffix(name);
    const bool is_folder = !*in->repo && name > file->path && holds_weights(name);
    if (!is_folder && !fr_hub_is_gguf_model(name, in->repo)) return false;
    if (part && strncmp(part, "-00001-", strlen("-00001-")) != 0) return false;
    const size_t size = is_folder ? (size_t)(name - 1 - file->path) : strlen(file->path);
    if (size >= sizeof e->path || !fr_hub_stays_inside(file->path)) return false;
    memcpy(e->path, file->path, size);
    e->path[size] = '\0';
    e->word = drafter_word(in, e->path);
    e->stem = *in->repo ? fr_hub_stem_of(name) : stem_in_folder(e->path);
    e->size = file->size;
    return strcmp(e->path, in->model) != 0;
}

/* The length of the words that both start with. */
static size_t shared_start(const char *a, const char *b)
{
    size_t shared = 0;
    for (size_t i = 0; a[i] && a[i] == b[i]; i++) shared = a[i] == ' ' ? i + 1 : shared;
    return shared;
}

/* More for a closer match, and most for the same stem. */
static size_t likeness(const char *drafter, const char *model)
{
    return 2 * shared_start(drafter, model) + (*drafter && strcmp(drafter, model) == 0);
}

/* One name must go on from the other. A draft model has a size of its own in its name, so it need
 * only be of the family. Either belongs to the model here whose name is most like its own. */
static bool is_meant_for(const place *in, const entry *drafter)
{
    const char *own = drafter->stem.text, *stem = in->stem.text;
    const size_t shared = shared_start(own, stem);
    const bool is_head = drafter->word < FR_HUB_DRAFTER_WORDS - FR_HUB_ANY_DRAFTERS;
    if (own[shared] && stem[shared] && (is_head || shared == 0)) return false;
    for (size_t i = 0; i < in->files.count; i++) {
        entry other;
        if (read_entry(in, &in->files.files[i], &other) && other.word == FR_HUB_DRAFTER_WORDS &&
            likeness(own, other.stem.text) > drafter->shared)
            return false;
    }
    return true;
}

static int by_merit(const void *first, const void *second)
{
    const entry *a = first, *b = second;
    if (a->shared != b->shared) return a->shared > b->shared ? -1 : 1;
    if (a->word != b->word) return a->word < b->word ? -1 : 1;
    if (a->is_here != b->is_here) return a->is_here ? -1 : 1;
    const size_t ranks[] = {fr_hub_type_rank(a->path), fr_hub_type_rank(b->path)};
    return ranks[0] != ranks[1] ? (ranks[0] < ranks[1] ? -1 : 1) : strcmp(a->path, b->path);
}

static const char *join(fr_arena *arena, const char *start, char between, const char *end)
{
    char text[PATH_MAX];
    const bool fits = fr_hub_format(text, NULL, "%s%c%s", start, between, end) == FR_OK;
    return fits ? fr_arena_text(arena, text, strlen(text)) : "";
}

/* Whatever may be only partly here is left to the downloader, which can tell and can mend it. */
static bool has_arrived(const place *in, const entry *e)
{
    return !fr_hub_part_suffix(e->path) &&
           fr_hub_is_here(in->root, &(fr_hub_file){e->path, .size = e->size});
}

static fr_status rank(fr_arena *arena, const place *in, fr_hub_companions *found, fr_error *error)
{
    entry *best = fr_arena_alloc(arena, MOST_RANKED, sizeof *best);
    if (!best) return fr_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < in->files.count && count < MOST_RANKED; i++) {
        entry *e = &best[count];
        if (!read_entry(in, &in->files.files[i], e) || e->word == FR_HUB_DRAFTER_WORDS) continue;
        e->shared = likeness(e->stem.text, in->stem.text);
        e->is_here = !*in->repo || has_arrived(in, e);
        count += is_meant_for(in, e);
    }
    qsort(best, count, sizeof *best, by_merit);
    for (const entry *e = best; e < best + count && found->count < FR_HUB_MOST_COMPANIONS; e++) {
        /* If a drafter does not serve, the same in another type is not worth a download. */
        if (!e->is_here && e > best && e->word == e[-1].word && e->shared == e[-1].shared) continue;
        const fr_hub_companion companion = {
            .path = join(arena, in->root, '/', e->path),
            .name = e->is_here ? NULL : join(arena, in->repo, ':', e->path),
            .size = e->size,
            .is_head = e->word < FR_HUB_DRAFTER_WORDS - FR_HUB_ANY_DRAFTERS,
        };
        if (!companion.path || (!e->is_here && !companion.name)) return fr_fail_memory(error);
        found->items[found->count++] = companion;
    }
    return FR_OK;
}

/* Only folders that are named as drafters or as the model's kin are looked into, since the model's
 * may be anyone's home. A model that is a folder may also hold its drafter. */
static fr_status list_folder(fr_arena *arena, place *in, fr_error *error)
{
    fr_hub_listing top = {0};
    FR_TRY(fr_hub_list_folder(arena, in->root, "", 0, &top, error));
    for (size_t i = 0; i < top.count; i++) {
        const char *name = top.files[i].path;
        if (fr_text_ends_with(name, ".gguf")) {
            FR_TRY(fr_hub_listing_add(arena, &in->files, top.files[i], error));
        } else if (strcmp(name, in->model) == 0) {
            FR_TRY(fr_hub_list_folder(arena, in->root, name, 1, &in->files, error));
        } else if (drafter_word(in, name) < FR_HUB_DRAFTER_WORDS ||
                   shared_start(fr_hub_stem_of(name).text, in->stem.text)) {
            FR_TRY(fr_hub_list_folder(arena, in->root, name, 0, &in->files, error));
        }
    }
    return FR_OK;
}

fr_status fr_hub_find_companions(fr_arena *arena, const char *model, fr_hub_companions *found,
                                 fr_error *error)
{
    *found = (fr_hub_companions){.source = "manifest"};
    FR_TRY(fr_ollama_find_layer(arena, model, FR_BLOB_DRAFT, &found->items[0].path, error));
    found->count = found->items[0].path != NULL;
    if (found->count || fr_is_manifest(model)) return FR_OK;

    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s", model));
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';) path[--end] = '\0';
    const char *name = fr_hub_base_name(path);
    if (!fr_hub_stays_inside(name) && !realpath(model, path)) return FR_OK; /* "." tells nothing */
    place in = {.repo = ""};
    size_t root_size = 0;
    FR_TRY(
        fr_hub_cache_read_snapshot(arena, path, &root_size, &found->repo, &found->snapshot, error));
    if (found->repo) {
        found->source = "repository";
        in.repo = found->repo;
        in.files = found->snapshot;
        in.model = path + root_size + (path[root_size] == '/');
        memcpy(in.root, path, root_size);
    } else {
        found->source = "beside";
        in.model = fr_hub_base_name(path);
        if (in.model == path) in.root[0] = '.';
        if (in.model > path) memcpy(in.root, path, (size_t)(in.model - 1 - path));
    }
    found->stem = in.stem = fr_hub_stem_of(fr_hub_base_name(*in.model ? in.model : in.repo));
    if (!found->repo) FR_TRY(list_folder(arena, &in, error));
    return rank(arena, &in, found, error);
}
