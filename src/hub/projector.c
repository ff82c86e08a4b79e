#include "hub/projector.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/ollama/open.h"
#include "hub/cache.h"
#include "hub/ollama.h"

/* ---- Which file, by the names that publishers give them ---- */

/* How a projector's stem bears on a model's. */
typedef enum fit {
    UNLIKE,
    POSSIBLE, /* it is empty, as in mmproj-F16.gguf, or a part of the model's */
    SAME,
} fit;

typedef struct candidate {
    const fr_hub_file *file;
    fr_hub_stem stem;
    fit fit;
    size_t reach; /* its folder, as a start of the model's path: the longer, the nearer */
    bool is_here;
    size_t rank; /* smaller for a better one among the same projector's files */
} candidate;

static size_t folder_size(const char *path)
{
    return (size_t)(fr_hub_base_name(path) - path);
}

static bool holds_stem(const fr_hub_stem *whole, const fr_hub_stem *part)
{
    for (const char *word = whole->text; *word; word += strcspn(word, " ") + 1) {
        if (fr_text_starts_with(word, part->text)) return true;
    }
    return false;
}

static fit fit_of(const fr_hub_stem *projector, const fr_hub_stem *model)
{
    if (*model->text && strcmp(projector->text, model->text) == 0) return SAME;
    return !*model->text || holds_stem(model, projector) ? POSSIBLE : UNLIKE;
}

/* mmproj-NAME.gguf was made with NAME.gguf. */
static bool is_made_with(const char *name, const char *model)
{
    return fr_text_starts_with(name, "mmproj-") && strcmp(name + strlen("mmproj-"), model) == 0;
}

/* Failing such a one, the smallest type that loses nothing wins. */
static size_t rank_of(const char *name, const char *model)
{
    static const char *const TYPES[] = {"F16", "FP16", "BF16", "Q8_0", "F32"};
    if (is_made_with(name, model)) return 0;
    size_t type = 0;
    while (type < FR_COUNT_OF(TYPES) && !fr_hub_holds_word(name, TYPES[type])) type++;
    return 1 + type;
}

/* A projector serves its own folder and those below. One in mmproj/ serves them all. */
static bool read_candidate(fr_hub_shelf shelf, const fr_hub_file *file, const char *model,
                           candidate *c)
{
    const char *name = fr_hub_base_name(file->path);
    if (!fr_hub_is_projector(name) || !fr_hub_stays_inside(file->path)) return false;
    const size_t reach = fr_text_starts_with(file->path, "mmproj/") ? 0 : folder_size(file->path);
    if (strncmp(file->path, model, reach) != 0) return false;
    const fr_hub_stem stem = fr_hub_stem_of(name), wanted = fr_hub_stem_of(fr_hub_base_name(model));
    const size_t rank = rank_of(name, fr_hub_base_name(model));
    const fit its_fit = rank == 0 ? SAME : fit_of(&stem, &wanted);
    *c = (candidate){file, stem, its_fit, reach, fr_hub_is_here(shelf.root, file), rank};
    return true;
}

/* Positive if `a` has the better claim to be the model's, whatever their types. */
static int compare_claims(const candidate *a, const candidate *b)
{
    if (a->fit != b->fit) return a->fit > b->fit ? 1 : -1;
    return a->reach == b->reach ? 0 : a->reach > b->reach ? 1 : -1;
}

static bool is_better_file(const candidate *a, const candidate *b)
{
    if (a->is_here != b->is_here) return a->is_here;
    return a->rank != b->rank ? a->rank < b->rank : strcmp(a->file->path, b->file->path) < 0;
}

/* Whether a projector other than `c` was made with the model, and lies beside it. */
static bool has_another(fr_hub_shelf shelf, const char *model, const candidate *c)
{
    const size_t folder = folder_size(model);
    const fr_hub_file *end = shelf.files->files + shelf.files->count;
    for (const fr_hub_file *file = shelf.files->files; file < end; file++) {
        if (strncmp(file->path, model, folder) == 0 &&
            is_made_with(file->path + folder, model + folder))
            return file != c->file;
    }
    return false;
}

/* Another model that the projector may as well belong to, or NULL. Files that are named after their
 * repository are variants of one model. */
static const char *find_rival(fr_hub_shelf shelf, const char *model, const candidate *c)
{
    const fr_hub_stem own = fr_hub_stem_of(fr_hub_base_name(model));
    const fr_hub_stem repo = fr_hub_stem_of(fr_hub_base_name(shelf.repo));
    const bool is_variant = *repo.text && holds_stem(&own, &repo);
    for (size_t i = 0; i < shelf.files->count; i++) {
        const char *path = shelf.files->files[i].path;
        if (strncmp(path, model, c->reach) != 0 || !fr_hub_names_model(path, shelf.repo)) continue;
        const fr_hub_stem other = fr_hub_stem_of(fr_hub_base_name(path));
        if (strcmp(other.text, own.text) == 0) continue;
        if (is_variant && c->fit != UNLIKE && holds_stem(&other, &repo)) continue;
        if (c->fit == POSSIBLE && fit_of(&c->stem, &other) == POSSIBLE &&
            has_another(shelf, path, c))
            continue;
        if (fit_of(&c->stem, &other) >= c->fit) return path;
    }
    return NULL;
}

fr_status fr_hub_pick_projector(fr_hub_shelf shelf, const char *model, const fr_hub_file **picked,
                                fr_error *error)
{
    *picked = NULL;
    candidate best = {0};
    const char *second = NULL; /* of another name, with as good a claim */
    for (size_t i = 0; i < shelf.files->count; i++) {
        candidate c;
        if (!read_candidate(shelf, &shelf.files->files[i], model, &c)) continue;
        const int order = best.file ? compare_claims(&c, &best) : 1;
        const bool is_same = strcmp(c.stem.text, best.stem.text) == 0;
        if (order > 0) second = NULL;
        if (order == 0 && !is_same) second = c.file->path;
        if (order > 0 || (order == 0 && is_same && is_better_file(&c, &best))) best = c;
    }
    if (!best.file) return FR_OK;
    const char *rival = best.fit == SAME ? NULL : find_rival(shelf, model, &best);
    /* Whatever its name, a projector is meant for the only model that is published with it. */
    if (best.fit == UNLIKE && (!*shelf.repo || rival)) return FR_OK;
    if (second)
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "its vision tower may be %s or %s; name the right one with `mmproj`",
                       best.file->path, second);
    if (rival)
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "%s may be its vision tower or that of %s; name the right one with `mmproj`",
                       best.file->path, rival);
    *picked = best.file;
    return FR_OK;
}

/* ---- Where to look ---- */

/* Publishers put the parts of a large model in a folder that is named after their type, and the
 * projector above it. `*root_size` bytes of `model` then name the folder that holds both. */
static fr_status list_around(fr_arena *arena, const char *model, size_t *root_size,
                             fr_hub_listing *files, fr_error *error)
{
    char root[PATH_MAX];
    *root_size = folder_size(model) - 1;
    FR_TRY(fr_hub_format(root, error, "%.*s", (int)*root_size, model));
    const char *folder = fr_hub_base_name(root);
    if (fr_hub_names_type(folder) && !*fr_hub_stem_of(folder).text) {
        *root_size = folder_size(root) - 1;
        root[*root_size] = '\0';
        FR_TRY(fr_hub_list_folder(arena, root, folder, 0, files, error));
    }
    return fr_hub_list_folder(arena, root, "", 0, files, error);
}

/* `model` is absolute. */
static fr_status find_beside(fr_arena *arena, const char *model, char found[PATH_MAX],
                             fr_error *error)
{
    char root[PATH_MAX];
    size_t root_size = 0;
    const char *repo = NULL;
    fr_hub_listing files = {0};
    FR_TRY(fr_hub_cache_read_snapshot(arena, model, &root_size, &repo, &files, error));
    if (!repo) FR_TRY(list_around(arena, model, &root_size, &files, error));
    if (!model[root_size]) return FR_OK;
    FR_TRY(fr_hub_format(root, error, "%.*s", (int)root_size, model));

    const fr_hub_file *file = NULL;
    const fr_hub_shelf shelf = {root, repo ? repo : "", &files};
    FR_TRY(fr_hub_pick_projector(shelf, model + root_size + 1, &file, error));
    if (file && repo && !fr_hub_is_here(root, file))
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "its vision tower has not been downloaded; \"forerun pull %s:%s\" gets it, "
                       "or says why it cannot run",
                       repo, model + root_size + 1);
    return file ? fr_hub_format(found, error, "%s/%s", root, file->path) : FR_OK;
}

static fr_status find(fr_arena *arena, const char *model, char found[PATH_MAX], fr_error *error)
{
    const char *blob = NULL;
    FR_TRY(fr_ollama_find_layer(arena, model, FR_BLOB_PROJECTOR, &blob, error));
    if (blob && !fr_path_is_regular(blob))
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "its vision tower has not been downloaded; pull the model again, which "
                       "gets it or says why it cannot run");
    if (blob) return fr_hub_format(found, error, "%s", blob);
    if (fr_is_manifest(model)) return FR_OK;
    if (*model == '/') return find_beside(arena, model, found, error);

    /* Only its folder is resolved, since a snapshot's file is a link to a blob. */
    char path[PATH_MAX], folder[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%.*s.", (int)folder_size(model), model));
    if (!realpath(path, folder)) return fr_fail_errno(error, model);
    FR_TRY(fr_hub_format(path, error, "%s/%s", folder, fr_hub_base_name(model)));
    return find_beside(arena, path, found, error);
}

fr_status fr_hub_find_projector(fr_arena *arena, const char *model, const char **path,
                                fr_error *error)
{
    char found[PATH_MAX] = "";
    fr_arena scratch = {0};
    const fr_status status = find(&scratch, model, found, error);
    fr_arena_free(&scratch);
    *path = NULL;
    if (status != FR_OK || !*found) return status;
    *path = fr_arena_text(arena, found, strlen(found));
    return *path ? FR_OK : fr_fail_memory(error);
}
