#include "hub/choose.h"

#include <curl/curl.h> /* compares strings without regard to case or locale */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"
#define PART_PATTERN "-00000-of-00000.gguf"

const char *const fr_hub_folder_files[] = {
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
    "tokenizer.json",
    "tokenizer.model",
    WEIGHTS,
    INDEX,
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

static bool stays_inside(const char *path)
{
    for (const char *part = path;; part++) {
        const size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false; /* "", "." or ".." */
        part += size;
        if (!*part) return true;
    }
}

static fr_status obtain_file(const chooser *self, const char *path)
{
    if (stays_inside(path)) return self->obtain(self->user, path, self->error);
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
        FR_TRY(obtain_file(self, shard.path));
        FR_TRY(fr_hub_listing_add(&self->job->arena, &obtained, shard, self->error));
    }
    return FR_OK;
}

static bool is_wanted(const chooser *self, const char *name)
{
    const bool with_weights = !self->job->options.tokenizer_only;
    if (!has(self, name)) return false;
    if (strcmp(name, "tokenizer.model") == 0) return !has(self, "tokenizer.json");
    if (strcmp(name, INDEX) == 0) return with_weights && !has(self, WEIGHTS);
    return with_weights || strcmp(name, WEIGHTS) != 0;
}

static fr_status obtain_folder(const chooser *self, char model[PATH_MAX])
{
    for (const char *const *name = fr_hub_folder_files; *name; name++) {
        if (is_wanted(self, *name)) FR_TRY(obtain_file(self, *name));
    }
    if (is_wanted(self, INDEX)) FR_TRY(obtain_shards(self));
    return fr_hub_format(model, self->error, "%s", self->snapshot);
}

/* ---- GGUF ---- */

static const char *base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool is_gguf_model(const char *path)
{
    const char *name = base_name(path);
    return fr_hub_has_suffix(name, ".gguf") && !strstr(name, "mmproj") && !strstr(name, "imatrix");
}

static bool is_named_as_head(const char *path)
{
    const char *name = base_name(path);
    return curl_strnequal(name, "mtp-", strlen("mtp-")) ||
           curl_strnequal(name, "eagle3-", strlen("eagle3-"));
}

/* A head that lies beside its model is only fetched by name. */
static bool is_candidate(const fr_hub_listing *listing, const char *path)
{
    if (!is_gguf_model(path)) return false;
    if (!is_named_as_head(path)) return true;
    for (size_t i = 0; i < listing->count; i++) {
        const char *other = listing->files[i].path;
        if (is_gguf_model(other) && !is_named_as_head(other)) return false;
    }
    return true;
}

/* Where the name of a split file says which part it is; NULL if it is not split. */
static const char *part_suffix(const char *path)
{
    static const char pattern[] = PART_PATTERN;
    if (strlen(path) < strlen(pattern)) return NULL;
    const char *suffix = path + strlen(path) - strlen(pattern);
    for (size_t i = 0; pattern[i]; i++) {
        const bool is_digit = suffix[i] >= '0' && suffix[i] <= '9';
        if (pattern[i] == '0' ? !is_digit : suffix[i] != pattern[i]) return NULL;
    }
    return suffix;
}

/* The tag must stand as a word: F16 is not BF16, and Q4_K is not Q4_K_M. */
static bool carries_tag(const char *path, const char *tag)
{
    const size_t size = strlen(tag);
    for (const char *c = path; *c; c++) {
        const bool starts_word = c == path || strchr("-._/", c[-1]);
        if (starts_word && curl_strnequal(c, tag, size) && strchr("-./", c[size])) return true;
    }
    return false;
}

/* Of several matches the shortest wins, so that Q4_K_M is not taken for a variant of it. */
static const char *find_by_tag(const fr_hub_listing *listing, const char *tag)
{
    const char *best = NULL;
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->files[i].path;
        if (fr_hub_has_suffix(path, ".gguf") && strcmp(path, tag) == 0) return path;
        if (!is_candidate(listing, path) || !carries_tag(path, tag)) continue;
        if (!best || strlen(path) < strlen(best) ||
            (strlen(path) == strlen(best) && strcmp(path, best) < 0)) {
            best = path;
        }
    }
    return best;
}

static const char *find_default(const fr_hub_listing *listing)
{
    const char *best = find_by_tag(listing, "Q4_K_M");
    if (!best) best = find_by_tag(listing, "Q8_0");
    if (best) return best;
    for (size_t i = 0; i < listing->count; i++) {
        const char *path = listing->files[i].path;
        if (is_candidate(listing, path) && (!best || strcmp(path, best) < 0)) best = path;
    }
    return best;
}

/* Appends " TAG," for the last word of the file's name, unless the list has it. */
static void list_tag(fr_buffer *tags, const char *path)
{
    const char *end = part_suffix(path) ? part_suffix(path) : strrchr(path, '.');
    const char *start = end;
    while (start > path && !strchr("-./", start[-1])) start--;
    const size_t before = tags->size;
    fr_buffer_printf(tags, " %.*s,", (int)(end - start), start);
    if (!tags->failed && strstr(tags->data, tags->data + before) < tags->data + before) {
        fr_buffer_truncate(tags, before);
    }
}

static fr_status fail_unknown_tag(const chooser *self)
{
    fr_buffer tags = {0};
    for (size_t i = 0; i < self->listing->count && tags.size < sizeof(fr_error); i++) {
        const char *path = self->listing->files[i].path;
        if (is_candidate(self->listing, path)) list_tag(&tags, path);
    }
    fr_buffer_truncate(&tags, tags.size - 1);
    fr_error_set(self->error, FR_ERR_NOT_FOUND, "no GGUF file has the tag %s; the tags are%s",
                 self->job->tag, fr_buffer_text(&tags));
    fr_buffer_free(&tags);
    return FR_ERR_NOT_FOUND;
}

static fr_status obtain_gguf(const chooser *self, const char *path, char model[PATH_MAX])
{
    const char *suffix = part_suffix(path);
    const long count = suffix ? strtol(suffix + strlen("-00000-of-"), NULL, 10) : 0;
    if (!count) {
        FR_TRY(obtain_file(self, path));
        return fr_hub_format(model, self->error, "%s/%s", self->snapshot, path);
    }
    for (long number = 1; number <= count; number++) {
        char part[PATH_MAX];
        FR_TRY(fr_hub_format(part, self->error, "%.*s-%05ld-of-%05ld.gguf", (int)(suffix - path),
                             path, number, count));
        FR_TRY(obtain_file(self, part));
        if (number == 1) FR_TRY(fr_hub_format(model, self->error, "%s/%s", self->snapshot, part));
    }
    return FR_OK;
}

fr_status fr_hub_choose(fr_hub_job *job, const fr_hub_listing *listing, fr_hub_obtain_fn obtain,
                        void *user, char model[PATH_MAX], fr_error *error)
{
    chooser self = {.job = job, .listing = listing, .obtain = obtain, .user = user, .error = error};
    FR_TRY(fr_hub_format(self.snapshot, error, "%s/snapshots/%s", job->folder, listing->commit));
    const bool has_weights =
        has(&self, "config.json") && (has(&self, WEIGHTS) || has(&self, INDEX));
    const bool has_tokenizer = has(&self, "tokenizer.json") || has(&self, "tokenizer.model");

    if (!job->tag && (job->options.tokenizer_only ? has_tokenizer : has_weights)) {
        return obtain_folder(&self, model);
    }
    const char *gguf = job->tag ? find_by_tag(listing, job->tag) : find_default(listing);
    if (gguf) return obtain_gguf(&self, gguf, model);

    if (job->tag && find_default(listing)) return fail_unknown_tag(&self);
    if (job->tag && has_weights) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "the repository has safetensors weights and no GGUF files; leave out "
                       "\":%s\" and use --quant to quantise them while loading",
                       job->tag);
    }
    const bool pickled = !job->options.tokenizer_only && has(&self, "pytorch_model.bin");
    return fr_fail(error, FR_ERR_UNSUPPORTED, "found neither a GGUF file nor %s%s",
                   job->options.tokenizer_only ? "tokenizer.json or tokenizer.model"
                                               : "config.json with " WEIGHTS,
                   pickled ? "; pytorch_model.bin is a pickle, so download it and convert it (for "
                             "a head, with python -m forerun.train.convert)"
                           : "");
}
