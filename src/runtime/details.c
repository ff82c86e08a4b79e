#include "runtime/details.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/json_write.h"
#include "chat/calls/formats.h"
#include "format/ollama/manifest.h"
#include "hub/projector.h"
#include "model/heads/head.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"
#include "vision/tower.h"

enum { REMEMBERED = 512, LARGEST_CONFIG = 16 << 20, LONGEST_SHOWN = 256 };

typedef struct details {
    uint64_t key;
    bool is_model;
    fr_error problem;
    bool is_gguf;
    char architecture[64];
    char quantization[16];
    uint64_t parameters, context, width;
    unsigned abilities;
} details;

/* ---- Reading them ---- */

static uint64_t elements_of(const fr_tensor *tensor)
{
    uint64_t count = 1;
    for (size_t d = 0; d < tensor->dims; d++) count *= tensor->shape[d];
    return count;
}

static void put_upper(char *out, size_t size, const char *text)
{
    snprintf(out, size, "%s", text);
    for (; *out; out++) *out = (char)(*out >= 'a' && *out <= 'z' ? *out - 'a' + 'A' : *out);
}

/* Only GGUF's general.file_type tells a mixture of types. Otherwise it is that of most weights. */
static void read_weights(const fr_checkpoint *checkpoint, details *d)
{
    static const char *const MIXTURES[] = {
        [10] = "Q2_K",    [11] = "Q3_K_S", [12] = "Q3_K_M", [13] = "Q3_K_L", [14] = "Q4_K_S",
        [15] = "Q4_K_M",  [16] = "Q5_K_S", [17] = "Q5_K_M", [21] = "Q2_K_S", [22] = "IQ3_XS",
        [23] = "IQ3_XXS", [27] = "IQ3_M",  [28] = "IQ2_S",  [29] = "IQ2_M",
    };
    uint64_t of_type[128] = {0}, most = 0;
    const char *name = "";
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const fr_tensor *tensor = &checkpoint->tensors[i];
        const size_t type = tensor->type->type;
        d->parameters += elements_of(tensor);
        if (type >= FR_COUNT_OF(of_type) || (of_type[type] += elements_of(tensor)) <= most)
            continue;
        most = of_type[type];
        name = tensor->type->name;
    }
    int64_t stated = 0;
    fr_json_integer(fr_json_get(checkpoint->settings, "general.file_type"), &stated);
    if ((uint64_t)stated < FR_COUNT_OF(MIXTURES) && MIXTURES[stated]) name = MIXTURES[stated];
    put_upper(d->quantization, sizeof d->quantization, name);
}

/* `*json` is NULL if the folder has no such file, or a broken one, which loading will report. */
static fr_status read_beside(fr_checkpoint *folder, const char *name, const fr_json **json,
                             fr_error *error)
{
    char *path = fr_path_join(folder->path, name);
    *json = NULL;
    const fr_status status =
        path ? fr_json_parse_file(&folder->arena, path, json, error) : fr_fail_memory(error);
    fr_free(path);
    return status == FR_ERR_MEMORY ? status : FR_OK;
}

/* `*source` is the one that would be given tools, or "". */
static fr_status find_template(fr_checkpoint *checkpoint, const char **source, fr_error *error)
{
    const fr_json *keys = checkpoint->settings;
    if (checkpoint->format == FR_FORMAT_GGUF) {
        *source = fr_json_string(fr_json_get(keys, "tokenizer.chat_template.tool_use"),
                                 fr_json_string(fr_json_get(keys, "tokenizer.chat_template"), ""));
        return FR_OK;
    }
    char *path = fr_path_join(checkpoint->path, "chat_template.jinja");
    fr_text text = {0};
    const fr_status status =
        path ? fr_read_text(path, LARGEST_CONFIG, &text, error) : fr_fail_memory(error);
    *source = text.data ? fr_arena_text(&checkpoint->arena, text.data, text.size) : NULL;
    fr_text_free(&text);
    fr_free(path);
    if (status == FR_OK || status == FR_ERR_MEMORY) return *source ? FR_OK : fr_fail_memory(error);

    FR_TRY(read_beside(checkpoint, "tokenizer_config.json", &keys, error));
    const fr_json *given = fr_json_get(keys, "chat_template");
    if (fr_json_is(given, FR_JSON_ARRAY) && given->count)
        given = fr_json_get(&given->items[given->count - 1], "template");
    *source = fr_json_string(given, "");
    return FR_OK;
}

static fr_status find_infill(fr_checkpoint *checkpoint, bool *found, fr_error *error)
{
    const fr_json *keys = checkpoint->settings;
    *found = fr_json_get(keys, "tokenizer.ggml.fim_pre_token_id") ||
             fr_json_get(keys, "tokenizer.ggml.prefix_token_id");
    const fr_json *tokens = fr_json_get(keys, "tokenizer.ggml.tokens");
    for (size_t i = 0; fr_json_is(tokens, FR_JSON_ARRAY) && i < tokens->count; i++)
        *found |= fr_spells_infill_prefix(fr_json_string(&tokens->items[i], ""));
    if (checkpoint->format == FR_FORMAT_GGUF) return FR_OK;
    FR_TRY(read_beside(checkpoint, "tokenizer_config.json", &keys, error));
    tokens = fr_json_get(keys, "added_tokens_decoder");
    for (size_t i = 0; fr_json_is(tokens, FR_JSON_OBJECT) && i < tokens->count; i++)
        *found |= fr_spells_infill_prefix(
            fr_json_string(fr_json_get(&tokens->members[i].value, "content"), ""));
    return FR_OK;
}

/* Only a tower that we can run counts. Why another cannot is said when an image arrives. */
static fr_status find_sight(fr_model *model, const char *path, bool *sees, fr_error *error)
{
    const bool has_own = fr_has_own_tower(model->checkpoint);
    const char *projector = NULL;
    fr_tower *tower = NULL;
    fr_error why;
    fr_status status = FR_OK;
    if (!has_own && model->checkpoint->format == FR_FORMAT_GGUF)
        status = fr_hub_find_projector(&model->arena, path, &projector, &why);
    if (has_own || projector) status = fr_tower_open(model, projector, &tower, &why);
    *sees = status == FR_OK && tower;
    if (*sees) fr_tower_close(tower);
    return status == FR_ERR_MEMORY ? fr_fail_memory(error) : FR_OK;
}

static fr_status read_abilities(fr_model *model, const char *path, details *d, fr_error *error)
{
    const char *source;
    bool infills, sees;
    FR_TRY(find_sight(model, path, &sees, error));
    FR_TRY(find_template(model->checkpoint, &source, error));
    FR_TRY(find_infill(model->checkpoint, &infills, error));
    const fr_reasoning_markers *markers = fr_call_format_detect(source)->reasoning;
    const bool thinks = strstr(source, markers->open) || strstr(source, markers->close);
    d->abilities = FR_CAN_GENERATE | (strstr(source, "tools") ? FR_CAN_CALL_TOOLS : 0) |
                   (thinks ? FR_CAN_THINK : 0) | (infills ? FR_CAN_INFILL : 0) |
                   (sees ? FR_CAN_SEE : 0);
    return FR_OK;
}

/* As opening it would, but for its tokenizer, which takes long to read. */
static fr_status examine(fr_model *model, const char *path, details *d, fr_error *error)
{
    FR_TRY(fr_checkpoint_skim(path, &model->checkpoint, error));
    const fr_checkpoint *checkpoint = model->checkpoint;
    const fr_json *keys = checkpoint->settings;
    d->is_gguf = checkpoint->format == FR_FORMAT_GGUF;
    const char *name =
        fr_json_string(fr_json_get(keys, d->is_gguf ? "general.architecture" : "model_type"), "");
    snprintf(d->architecture, sizeof d->architecture, "%s", name);
    read_weights(checkpoint, d);
    const char *type = fr_json_string(fr_json_get(keys, "general.type"), "model");
    d->is_model =
        checkpoint->manifest ||
        (strcmp(type, "model") == 0 && strcmp(name, "clip") != 0 && !fr_head_layout_of(checkpoint));
    if (!d->is_model) return FR_OK;

    FR_TRY(fr_weights_create(NULL, &model->weights, error));
    FR_TRY(fr_model_read_structure(model, error));
    snprintf(d->architecture, sizeof d->architecture, "%s", model->family->architecture);
    d->context = model->shape.trained_context;
    d->width = model->shape.width;
    if (model->pooling.kind == FR_GENERATES) return read_abilities(model, path, d, error);
    d->abilities = model->pooling.kind == FR_EMBEDS ? FR_CAN_EMBED : FR_CAN_RERANK;
    return FR_OK;
}

static fr_status read_details(const char *path, details *d)
{
    d->is_model = true;
    fr_model *model = fr_alloc_zeroed(1, sizeof *model);
    const fr_status status = model ? examine(model, path, d, &d->problem) : FR_ERR_MEMORY;
    d->problem.status = status;
    fr_model_close(model);
    return status;
}

/* ---- Remembering them. The table is static, so that no request's quota pays for it. ---- */

static struct {
    pthread_mutex_t lock;
    details items[REMEMBERED];
    size_t next;
} memory = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool recall(details *d)
{
    bool found = false;
    pthread_mutex_lock(&memory.lock);
    for (size_t i = 0; i < FR_MIN(memory.next, REMEMBERED) && !found; i++) {
        found = memory.items[i].key == d->key;
        if (found) *d = memory.items[i];
    }
    pthread_mutex_unlock(&memory.lock);
    return found;
}

static void remember(const details *d)
{
    pthread_mutex_lock(&memory.lock);
    memory.items[memory.next++ % REMEMBERED] = *d;
    pthread_mutex_unlock(&memory.lock);
}

static const char *keep(fr_arena *arena, const char *text)
{
    return fr_arena_text(arena, text, strlen(text));
}

fr_status fr_store_describe(fr_arena *arena, fr_stored_model *model, bool *is_model,
                            fr_error *error)
{
    *is_model = true;
    if (model->problem) return FR_OK;
    const uint64_t place = XXH3_64bits_withSeed(model->path, strlen(model->path), model->bytes);
    details d = {.key = XXH3_64bits_withSeed(model->digest, strlen(model->digest), place)};
    if (!recall(&d)) {
        const fr_status status = read_details(model->path, &d);
        if (status == FR_ERR_MEMORY) return fr_fail_memory(error);
        /* Any other fault may be mended with no change to the size or the date. */
        if (status == FR_OK || status == FR_ERR_UNSUPPORTED) remember(&d);
    }
    *is_model = d.is_model;
    model->format = d.is_gguf ? "gguf" : *d.architecture ? "safetensors" : "";
    model->architecture = keep(arena, d.architecture);
    model->quantization = keep(arena, d.quantization);
    model->parameters = d.parameters;
    model->context = d.context;
    model->width = d.width;
    model->abilities = d.abilities;
    if (!model->architecture || !model->quantization) return fr_fail_memory(error);
    if (d.problem.status == FR_OK) return FR_OK;
    const char *cause = d.problem.message; /* its user knows it by its name */
    const size_t size = strlen(model->path);
    if (strncmp(cause, model->path, size) == 0) cause += size + strspn(cause + size, "/: ");
    model->problem = keep(arena, cause);
    return model->problem ? FR_OK : fr_fail_memory(error);
}

/* ---- Showing all of it ---- */

static void put_info(fr_json_writer *w, const fr_checkpoint *checkpoint, const details *d,
                     bool verbose)
{
    FR_PUT(w, FR_FIELD("general.parameter_count", d->parameters));
    if (!d->is_gguf) {
        char context[128], width[128];
        snprintf(context, sizeof context, "%s.context_length", d->architecture);
        snprintf(width, sizeof width, "%s.embedding_length", d->architecture);
        FR_PUT(w, FR_FIELD("general.architecture", (const char *)d->architecture),
               FR_FIELD(context, d->context), FR_FIELD(width, d->width));
        return;
    }
    for (size_t i = 0; i < checkpoint->settings->count; i++) {
        const fr_json_member *m = &checkpoint->settings->members[i];
        const bool is_long = m->value.kind == FR_JSON_ARRAY &&
                             (m->value.count > LONGEST_SHOWN || strstr(m->key, "tokenizer."));
        if (!strstr(m->key, "tokenizer.chat_template") &&
            strcmp(m->key, "general.parameter_count") != 0)
            fr_json_put(w, m->key, is_long && !verbose ? FR_NULL : m->value);
    }
}

static void put_tensor(fr_json_writer *w, const fr_tensor *tensor)
{
    char type[16];
    put_upper(type, sizeof type, tensor->type->name);
    FR_IN_OBJECT (w, NULL) {
        FR_PUT(w, FR_FIELD("name", tensor->name), FR_FIELD("type", (const char *)type));
        FR_IN_ARRAY (w, "shape") {
            for (size_t d = 0; d < tensor->dims; d++) FR_PUT_ITEM(w, tensor->shape[d]);
        }
    }
}

/* A line for each value, as Ollama has them. */
static void spell_params(const fr_json *params, fr_buffer *out)
{
    for (size_t i = 0; params && i < params->count; i++) {
        const fr_json *value = &params->members[i].value;
        const bool is_list = value->kind == FR_JSON_ARRAY;
        for (size_t k = 0; k < (is_list ? value->count : 1); k++) {
            fr_buffer_printf(out, "%s%-30s ", out->size ? "\n" : "", params->members[i].key);
            fr_json_write(out, is_list ? value->items[k] : *value);
        }
    }
}

static fr_status show(fr_checkpoint *checkpoint, const details *d, bool verbose, fr_json_writer *w,
                      fr_error *error)
{
    static const fr_manifest NONE = {0};
    const fr_manifest *manifest = checkpoint->manifest ? checkpoint->manifest : &NONE;
    const fr_blob *terms = fr_manifest_blob(manifest, FR_BLOB_LICENSE);
    const char *source, *license = "";
    FR_TRY(find_template(checkpoint, &source, error));
    if (terms && fr_blob_read_text(&checkpoint->arena, terms, &license, error) == FR_ERR_MEMORY)
        return FR_ERR_MEMORY;
    fr_buffer params = {0};
    spell_params(manifest->params, &params);
    FR_IN_OBJECT (w, NULL) {
        FR_PUT(w, FR_FIELD("template", manifest->go_template ? manifest->go_template : source),
               FR_FIELD("system", manifest->system ? manifest->system : ""),
               FR_FIELD("license", license), FR_FIELD("parameters", fr_buffer_text(&params)),
               FR_FIELD("messages", manifest->messages ? *manifest->messages : FR_EMPTY_ARRAY));
        FR_IN_OBJECT (w, "model_info") {
            put_info(w, checkpoint, d, verbose);
        }
        FR_IN_ARRAY (w, "tensors") {
            for (size_t i = 0; i < checkpoint->tensor_count; i++)
                put_tensor(w, &checkpoint->tensors[i]);
        }
    }
    w->text.failed |= params.failed;
    fr_buffer_free(&params);
    return FR_OK;
}

fr_status fr_store_show(const char *path, bool verbose, fr_text *json, fr_error *error)
{
    *json = (fr_text){0};
    details d = {0};
    if (read_details(path, &d) == FR_ERR_MEMORY) return fr_fail_memory(error);
    fr_checkpoint *checkpoint;
    FR_TRY((verbose ? fr_checkpoint_open : fr_checkpoint_skim)(path, &checkpoint, error));
    fr_json_writer writer = {0};
    fr_status status = show(checkpoint, &d, verbose, &writer, error);
    if (status == FR_OK) status = fr_buffer_finish(&writer.text, json, error);
    fr_buffer_free(&writer.text);
    fr_checkpoint_close(checkpoint);
    return status;
}
