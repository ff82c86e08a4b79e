#include "hub/choose.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/json.h"
#include "base/text.h"
#include "hub/projector.h"

/* ---- Which GGUF file a tag means, by the names that publishers give them ---- */

/* How surely a file is something other than the repository's model. */
typedef enum doubt { NO_DOUBT, MAY_BE_DRAFTER, IS_DRAFTER, IS_NO_MODEL } doubt;

static doubt doubt_of(const fr_hub_job *job, const char *path)
{
    const char *name = fr_hub_base_name(path);
    if (!fr_hub_is_gguf_model(name, job->repo)) return IS_NO_MODEL;
    doubt found = NO_DOUBT;
    for (size_t i = 0; i < FR_HUB_DRAFTER_WORDS; i++) {
        const char *word = fr_hub_drafter_words[i], *at = fr_hub_holds_word(path, word);
        if (!at || (job->tag && fr_hub_holds_word(job->tag, word))) continue;
        if (at == path || fr_hub_holds_word(name, word) == name) return IS_DRAFTER;
        /* Models that have an MTP layer are published under that word. */
        if (!fr_hub_holds_word(job->repo, word)) found = MAY_BE_DRAFTER;
    }
    return found;
}

/* Of equals the shortest wins, so that Q4_K_M is not taken for a variant of it. */
static bool is_better(const fr_hub_job *job, const char *path, const char *best)
{
    if (!best) return true;
    if (!job->tag && fr_hub_type_rank(path) != fr_hub_type_rank(best))
        return fr_hub_type_rank(path) < fr_hub_type_rank(best);
    return strlen(path) != strlen(best) ? strlen(path) < strlen(best) : strcmp(path, best) < 0;
}

/* Appends " TAG," for the last word of the file's name, unless the list has it. */
static void list_tag(fr_buffer *tags, const char *path)
{
    const char *end = fr_hub_part_suffix(path) ? fr_hub_part_suffix(path) : strrchr(path, '.');
    const char *start = end;
    while (start > path && !strchr("-./", start[-1])) start--;
    const size_t before = tags->size;
    fr_buffer_printf(tags, " %.*s,", (int)(end - start), start);
    if (!tags->failed && strstr(tags->data, tags->data + before) < tags->data + before) {
        fr_buffer_truncate(tags, before);
    }
}

static fr_status fail_unknown_tag(const fr_hub_job *job, const fr_hub_listing *listing, doubt least,
                                  fr_error *error)
{
    fr_buffer tags = {0};
    const char *drafter = NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->files[i].path;
        const doubt its = doubt_of(job, path);
        if (its == least && tags.size < sizeof(fr_error)) list_tag(&tags, path);
        if (its != IS_NO_MODEL && fr_hub_carries_tag(path, job->tag)) drafter = path;
    }
    fr_buffer_truncate(&tags, tags.size - 1);
    if (drafter) {
        fr_error_set(error, FR_ERR_NOT_FOUND,
                     "only %s has the tag %s, and it looks like a drafter: to fetch it, give its "
                     "whole name as the tag. The model's tags are%s",
                     drafter, job->tag, fr_buffer_text(&tags));
    } else {
        fr_error_set(error, FR_ERR_NOT_FOUND, "no GGUF file has the tag %s; the tags are%s",
                     job->tag, fr_buffer_text(&tags));
    }
    fr_buffer_free(&tags);
    return FR_ERR_NOT_FOUND;
}

/* The file for the job's tag, or the default one if it has none. `path` is NULL, without a failure,
 * if the repository has no GGUF model at all. */
static fr_status pick_gguf(const fr_hub_job *job, const fr_hub_listing *listing, const char **path,
                           fr_error *error)
{
    *path = NULL;
    if (job->tag && fr_text_ends_with(job->tag, ".gguf") &&
        fr_hub_listing_find(listing, job->tag)) {
        *path = job->tag;
        return FR_OK;
    }
    doubt least = IS_NO_MODEL;
    for (size_t i = 0; i < listing->count; i++)
        least = FR_MIN(least, doubt_of(job, listing->files[i].path));
    if (least == IS_NO_MODEL) return FR_OK;

    for (size_t i = 0; i < listing->count; i++) {
        const char *other = listing->files[i].path;
        if (doubt_of(job, other) == least && (!job->tag || fr_hub_carries_tag(other, job->tag)) &&
            is_better(job, other, *path))
            *path = other;
    }
    return *path || !job->tag ? FR_OK : fail_unknown_tag(job, listing, least, error);
}

/* ---- The files of a model ---- */

#define WEIGHTS "model.safetensors"
#define MODULES "modules.json"
#define INDEX "model.safetensors.index.json"

const char *const fr_hub_folder_files[] = {
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "preprocessor_config.json",
    "processor_config.json",
    "tokenizer.json",
    "tokenizer.model",
    MODULES,
    "1_Pooling/config.json", /* for a mirror, which cannot list the modules' files */
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    INDEX,
    WEIGHTS,
    NULL,
};

typedef struct chooser {
    fr_hub_job *job;
    const fr_hub_listing *listing;
    fr_hub_obtain_fn obtain;
    void *user;
    char snapshot[PATH_MAX];
    fr_error *error;
} chooser;

static bool has(const chooser *self, const char *path)
{
    return fr_hub_listing_find(self->listing, path) != NULL;
}

static fr_status obtain_file(const chooser *self, const char *path, bool is_gguf)
{
    if (fr_hub_stays_inside(path)) return self->obtain(self->user, path, is_gguf, self->error);
    return fr_fail(self->error, FR_ERR_MALFORMED, "the file name \"%s\" would leave the cache",
                   path);
}

/* ---- Safetensors ---- */

static fr_status obtain_shards(const chooser *self)
{
    char path[PATH_MAX];
    const fr_json *index;
    FR_TRY(fr_hub_format(path, self->error, "%s/" INDEX, self->snapshot));
    FR_TRY(fr_json_parse_file(&self->job->arena, path, &index, self->error));
    const fr_json *map = fr_json_get(index, "weight_map");
    if (!fr_json_is(map, FR_JSON_OBJECT) || !map->count) {
        return fr_fail(self->error, FR_ERR_MALFORMED, INDEX " has no weight_map");
    }
    fr_hub_listing obtained = {0};
    for (size_t i = 0; i < map->count; i++) {
        const fr_hub_file shard = {.path = fr_json_string(&map->members[i].value, NULL)};
        if (!shard.path) {
            return fr_fail(self->error, FR_ERR_MALFORMED, INDEX " names no file for %s",
                           map->members[i].key);
        }
        if (fr_hub_listing_find(&obtained, shard.path)) continue;
        FR_TRY(obtain_file(self, shard.path, false));
        FR_TRY(fr_hub_listing_add(&self->job->arena, &obtained, shard, self->error));
    }
    return FR_OK;
}

static bool is_wanted(const chooser *self, const char *name)
{
    const bool with_weights = !self->job->options.tokenizer_only;
    if (!has(self, name)) return false;
    if (fr_text_ends_with(name, "processor_config.json")) return self->job->with_vision;
    if (strcmp(name, "tokenizer.model") == 0) return !has(self, "tokenizer.json");
    if (strcmp(name, INDEX) == 0) return with_weights && !has(self, WEIGHTS);
    return with_weights || strcmp(name, WEIGHTS) != 0;
}

static bool has_tokenizer(const chooser *self)
{
    return has(self, "tokenizer.json") || has(self, "tokenizer.model");
}

static fr_status check_folder(const chooser *self)
{
    fr_hub_job *job = self->job;
    if (!job->checking) return FR_OK;
    FR_TRY(fr_hub_check(job, self->snapshot, 0, self->error));
    if (has_tokenizer(self) || job->loader->is_draft_head(self->snapshot)) return FR_OK;
    return fr_fail(self->error, FR_ERR_UNSUPPORTED,
                   "the repository has neither tokenizer.json nor tokenizer.model%s; use a GGUF "
                   "conversion of the model",
                   has(self, "tekken.json") ? ", and tekken.json is not supported" : "");
}

/* Whether it is a sentence-transformers module's `name`, as 1_Pooling/config.json is. */
static bool is_of_module(const char *path, const char *name)
{
    const size_t digits = strspn(path, "0123456789");
    const char *slash = strchr(path, '/');
    return digits && path[digits] == '_' && slash && strcmp(slash + 1, name) == 0;
}

static fr_status obtain_modules(const chooser *self, const char *name)
{
    for (size_t i = 0; has(self, MODULES) && i < self->listing->count; i++) {
        const char *path = self->listing->files[i].path;
        if (is_of_module(path, name)) FR_TRY(obtain_file(self, path, false));
    }
    return FR_OK;
}

static fr_status obtain_folder(const chooser *self, char model[PATH_MAX])
{
    const bool with_weights = !self->job->options.tokenizer_only;
    if (with_weights) FR_TRY(obtain_modules(self, "config.json"));
    for (const char *const *name = fr_hub_folder_files; *name; name++) {
        if (strcmp(*name, WEIGHTS) == 0) FR_TRY(check_folder(self)); /* only weights follow */
        if (is_wanted(self, *name)) FR_TRY(obtain_file(self, *name, false));
    }
    if (is_wanted(self, INDEX)) FR_TRY(obtain_shards(self));
    if (with_weights) FR_TRY(obtain_modules(self, WEIGHTS));
    return fr_hub_format(model, self->error, "%s", self->snapshot);
}

/* ---- GGUF ---- */

static fr_status obtain_gguf(const chooser *self, const char *path, char model[PATH_MAX])
{
    const char *suffix = fr_hub_part_suffix(path);
    const long count = suffix ? strtol(suffix + strlen("-00000-of-"), NULL, 10) : 0;
    if (!count) {
        FR_TRY(obtain_file(self, path, true));
        return fr_hub_format(model, self->error, "%s/%s", self->snapshot, path);
    }
    for (long number = 1; number <= count; number++) {
        char part[PATH_MAX];
        FR_TRY(fr_hub_format(part, self->error, "%.*s-%05ld-of-%05ld.gguf", (int)(suffix - path),
                             path, number, count));
        FR_TRY(obtain_file(self, part, true));
        if (number == 1) FR_TRY(fr_hub_format(model, self->error, "%s/%s", self->snapshot, part));
    }
    return FR_OK;
}

/* If the names leave open which it is, none is fetched, and the first image is told why. */
static fr_status obtain_projector(const chooser *self, const char *model_path)
{
    fr_hub_job *job = self->job;
    const char *model = model_path + strlen(self->snapshot) + 1;
    const fr_hub_shelf shelf = {self->snapshot, job->repo, self->listing};
    const fr_hub_file *file = NULL;
    if (job->with_vision && !job->skips_tower && fr_hub_names_model(model, shelf.repo))
        fr_hub_pick_projector(shelf, model, &file, NULL);
    if (!file) return FR_OK;
    fr_error why;
    job->tower_of = model_path;
    const fr_status status = self->obtain(self->user, file->path, true, &why);
    return fr_hub_end_tower(job, status, &why, self->error);
}

fr_status fr_hub_choose(fr_hub_job *job, const fr_hub_listing *listing, fr_hub_obtain_fn obtain,
                        void *user, char model[PATH_MAX], fr_error *error)
{
    chooser self = {.job = job, .listing = listing, .obtain = obtain, .user = user, .error = error};
    FR_TRY(fr_hub_format(self.snapshot, error, "%s/snapshots/%s", job->folder, listing->commit));
    const bool has_weights =
        has(&self, "config.json") && (has(&self, WEIGHTS) || has(&self, INDEX));

    if (!job->tag && (job->options.tokenizer_only ? has_tokenizer(&self) : has_weights)) {
        return obtain_folder(&self, model);
    }
    const char *gguf;
    FR_TRY(pick_gguf(job, listing, &gguf, error));
    if (gguf) {
        FR_TRY(obtain_gguf(&self, gguf, model));
        return obtain_projector(&self, model);
    }

    if (job->tag && has_weights) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "the repository has safetensors weights and no GGUF files; leave out "
                       "\":%s\" and set `quant` to quantise them while loading",
                       job->tag);
    }
    const bool pickled = !job->options.tokenizer_only && has(&self, "pytorch_model.bin");
    return fr_fail(error, FR_ERR_UNSUPPORTED, "found neither a GGUF file nor %s%s",
                   job->options.tokenizer_only ? "tokenizer.json or tokenizer.model"
                                               : "config.json with " WEIGHTS,
                   pickled ? "; pytorch_model.bin is a pickle, so download it and convert it (for "
                             "a draft head, with python -m forerun.train.convert)"
                           : "");
}
