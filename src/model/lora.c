#include "model/lora.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/text.h"
#include "format/readers.h"
#include "format/safetensors.h"
#include "model/model.h"

/* ---- An adapter as it is stored: a PEFT folder, or a GGUF file made from one ---- */

enum { MOST_PATTERNS = 4096 };

static const char PEFT_PREFIX[] = "base_model.model.";

typedef struct lora_file {
    fr_checkpoint *checkpoint; /* a folder's settings are its adapter_config.json */
    bool *claimed;             /* for each tensor */
} lora_file;

/* The two factors of one weight's change. */
typedef struct lora_pair {
    fr_tensor_name module; /* the weight's name, without ".weight" */
    const fr_tensor *down;
    const fr_tensor *up;
} lora_pair;

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcmp(word, *words) != 0) words++;
    return *words;
}

/* As in Python. */
static bool is_true(const fr_json *value)
{
    if (!value || value->kind == FR_JSON_NULL) return false;
    if (value->kind == FR_JSON_BOOL) return value->boolean;
    return value->kind == FR_JSON_NUMBER ? value->number != 0 : value->count > 0;
}

/* PEFT switches its variants on with use_NAME or NAME_config, so future ones are caught too. */
static bool names_a_variant(const char *key)
{
    static const char *const OTHERS[] = {"modules_to_save",
                                         "lora_bias",
                                         "layer_replication",
                                         "target_parameters",
                                         "trainable_token_indices",
                                         "alora_invocation_tokens",
                                         NULL};
    static const char *const HARMLESS[] = {"use_rslora",      "eva_config",   "runtime_config",
                                           "megatron_config", "corda_config", NULL};
    const char *suffix = strrchr(key, '_');
    if (fr_text_starts_with(key, "use_") || (suffix && strcmp(suffix, "_config") == 0))
        return !is_among(key, HARMLESS);
    return is_among(key, OTHERS);
}

static fr_status check_peft_config(const fr_json *config, fr_error *error)
{
    static const char *const PLAIN_STARTS[] = {"gaussian", "eva", "orthogonal", NULL};
    if (!fr_json_is(config, FR_JSON_OBJECT))
        return fr_fail(error, FR_ERR_MALFORMED, "expected a JSON object");
    const char *type = fr_json_string(fr_json_get(config, "peft_type"), "LORA");
    if (strcmp(type, "LORA") != 0)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "peft_type is %s, but only LORA is run", type);
    for (const fr_json_member *m = config->members; m < config->members + config->count; m++) {
        const bool biases =
            strcmp(m->key, "bias") == 0 && strcmp(fr_json_string(&m->value, ""), "none") != 0;
        if (!is_true(&m->value) || !(biases || names_a_variant(m->key))) continue;
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s is set, but only plain LoRA is run; merge this adapter into its model",
                       m->key);
    }
    const char *start = fr_json_string(fr_json_get(config, "init_lora_weights"), "gaussian");
    if (!is_among(start, PLAIN_STARTS)) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "init_lora_weights is %s, which changes the model's own weights; have PEFT "
                       "save it as plain LoRA",
                       start);
    }
    const fr_json *patterns = fr_json_get(config, "alpha_pattern");
    if (patterns && (patterns->kind != FR_JSON_OBJECT || patterns->count > MOST_PATTERNS)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "alpha_pattern must be an object of at most %d keys", MOST_PATTERNS);
    }
    return FR_OK;
}

static fr_status read_peft_files(fr_checkpoint *checkpoint, const char *config, const char *weights,
                                 fr_error *error)
{
    fr_path_info found;
    FR_TRY(fr_path_look(config, &found, error));
    if (found.exists) FR_TRY(fr_path_look(weights, &found, error));
    if (!found.exists) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "%s: an adapter's folder needs adapter_config.json and "
                       "adapter_model.safetensors; a pickled adapter_model.bin is not read",
                       checkpoint->path);
    }
    FR_TRY(fr_json_parse_file(&checkpoint->arena, config, &checkpoint->settings, error));
    const fr_status status = check_peft_config(checkpoint->settings, error);
    if (status != FR_OK) {
        fr_error_prefix(error, "%s", config);
        return status;
    }
    FR_TRY(fr_safetensors_read(checkpoint, weights, error));
    return fr_checkpoint_sort(checkpoint, error);
}

static fr_status open_peft(const char *path, fr_checkpoint **checkpoint, fr_error *error)
{
    FR_TRY(fr_checkpoint_open_settings(path, checkpoint, error));
    char *config = fr_path_join(path, "adapter_config.json");
    char *weights = fr_path_join(path, "adapter_model.safetensors");
    const fr_status status = config && weights
                                 ? read_peft_files(*checkpoint, config, weights, error)
                                 : fr_fail_memory(error);
    fr_free(config);
    fr_free(weights);
    return status;
}

static fr_status open_gguf(const char *path, fr_checkpoint **checkpoint, fr_error *error)
{
    FR_TRY(fr_checkpoint_open(path, checkpoint, error));
    const fr_json *keys = (*checkpoint)->settings;
    if (strcmp(fr_json_string(fr_json_get(keys, "adapter.type"), ""), "lora") != 0)
        return fr_fail(error, FR_ERR_MALFORMED, "%s: this GGUF file is not a LoRA adapter", path);
    if (!is_true(fr_json_get(keys, "adapter.alora.invocation_tokens"))) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "%s: adapter.alora.invocation_tokens is set, but only plain LoRA is run", path);
}

/* Refuses the variants that are more than plain LoRA. The caller frees `file` even so. */
static fr_status open_file(const char *path, lora_file *file, fr_error *error)
{
    *file = (lora_file){0};
    fr_path_info found;
    FR_TRY(fr_path_look(path, &found, error));
    FR_TRY((found.is_folder ? open_peft : open_gguf)(path, &file->checkpoint, error));
    file->claimed = fr_alloc_zeroed(file->checkpoint->tensor_count, sizeof *file->claimed);
    return file->claimed ? FR_OK : fr_fail_memory(error);
}

static const fr_tensor *claim(lora_file *file, const char *prefix, const fr_tensor_name *module,
                              const char *suffix)
{
    char name[2 * sizeof module->text];
    snprintf(name, sizeof name, "%s%s.%s", prefix, module->text, suffix);
    const fr_tensor *tensor = fr_checkpoint_find(file->checkpoint, name);
    if (tensor) file->claimed[tensor - file->checkpoint->tensors] = true;
    return tensor;
}

static lora_pair claim_spelling(lora_file *file, fr_tensor_name name)
{
    char *suffix = strstr(name.text, ".weight");
    if (suffix) *suffix = '\0';
    if (file->checkpoint->format == FR_FORMAT_GGUF) {
        return (lora_pair){name, claim(file, "", &name, "weight.lora_a"),
                           claim(file, "", &name, "weight.lora_b")};
    }
    /* PEFT saves a copy of the frozen weight beside a change to the output layer. */
    claim(file, PEFT_PREFIX, &name, "base_layer.weight");
    return (lora_pair){name, claim(file, PEFT_PREFIX, &name, "lora_A.weight"),
                       claim(file, PEFT_PREFIX, &name, "lora_B.weight")};
}

/* Either factor, or both, may be NULL. Those that are there become claimed. */
static lora_pair claim_pair(lora_file *file, fr_place place)
{
    static const char *const ROOTS[] = {"model.", "model.language_model.", "language_model.model.",
                                        "model.text_model.", "backbone."};
    for (size_t root = 0; root < FR_COUNT_OF(ROOTS); root++) {
        for (size_t i = 0;; i++) {
            const fr_tensor_name name =
                fr_place_spelling(place, file->checkpoint->format, ROOTS[root], i);
            if (!name.text[0]) break;
            const lora_pair pair = claim_spelling(file, name);
            if (pair.down || pair.up) return pair;
        }
    }
    return (lora_pair){0};
}

/* A key of alpha_pattern is a regex for the last parts of a module's name. */
static fr_status match_module(const char *key, const char *module, bool *matches, fr_error *error)
{
    fr_buffer source = {0};
    fr_buffer_printf(&source, "^(.*\\.)?(%s)$", key);
    int result = PCRE2_ERROR_HEAP_FAILED;
    size_t offset = 0;
    pcre2_general_context *memory = pcre2_general_context_create(fr_alloc_hook, fr_free_hook, NULL);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    pcre2_match_data *data = context ? pcre2_match_data_create(1, memory) : NULL;
    pcre2_code *code = data && !source.failed ? pcre2_compile((PCRE2_SPTR)source.data, source.size,
                                                              0, &result, &offset, context)
                                              : NULL;
    if (code) result = pcre2_match(code, (PCRE2_SPTR)module, strlen(module), 0, 0, data, NULL);
    const bool ran = code && result >= PCRE2_ERROR_NOMATCH;
    *matches = ran && result >= 0;
    pcre2_code_free(code);
    pcre2_match_data_free(data);
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    fr_buffer_free(&source);
    if (ran) return FR_OK;
    if (result == PCRE2_ERROR_HEAP_FAILED || result == PCRE2_ERROR_NOMEMORY)
        return fr_fail_memory(error);
    return fr_fail(error, FR_ERR_MALFORMED, "'%.200s' in alpha_pattern is not a usable regex", key);
}

/* What a change is multiplied by. A tensor's shape gives its rank, so `r` and rank_pattern need no
 * reading. */
static fr_status read_scale(const lora_file *file, const lora_pair *pair, float *scale,
                            fr_error *error)
{
    const fr_json *settings = file->checkpoint->settings;
    const bool gguf = file->checkpoint->format == FR_FORMAT_GGUF;
    const fr_json *given = fr_json_get(settings, gguf ? "adapter.lora.alpha" : "lora_alpha");
    const fr_json *patterns = gguf ? NULL : fr_json_get(settings, "alpha_pattern");
    bool matches = false;
    for (size_t i = 0; patterns && i < patterns->count && !matches; i++) {
        FR_TRY(match_module(patterns->members[i].key, pair->module.text, &matches, error));
        if (matches) given = &patterns->members[i].value;
    }
    const double rank = (double)pair->down->shape[1];
    double alpha = given ? fr_json_number(given, NAN) : 8; /* PEFT's default */
    if (gguf && !is_true(given)) alpha = rank;
    *scale = (float)(alpha / (is_true(fr_json_get(settings, "use_rslora")) ? sqrt(rank) : rank));
    if (isfinite(*scale)) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "the alpha of %s is not a finite number",
                   pair->module.text);
}

static bool is_for_vision(const char *name)
{
    static const char *const PARTS[] = {
        ".vision_tower.",          ".visual.",       ".vision_model.",   ".connector.",
        ".multi_modal_projector.", ".embed_vision.", ".vision_embedder."};
    for (size_t i = 0; i < FR_COUNT_OF(PARTS); i++) {
        if (strstr(name, PARTS[i])) return true;
    }
    return false;
}

/* Training on text alone leaves a tower's second factors at zero, which changes nothing. */
static fr_status find_tower_change(const lora_file *file, bool *found, fr_error *error)
{
    static const uint8_t ZEROS[4096] = {0};
    for (size_t i = 0; i < file->checkpoint->tensor_count; i++) {
        const fr_tensor *t = &file->checkpoint->tensors[i];
        if (!is_for_vision(t->name) || strstr(t->name, ".lora_A.")) continue;
        for (uint64_t at = 0; at < t->bytes && !*found; at += sizeof ZEROS) {
            uint8_t bytes[sizeof ZEROS];
            const size_t size = FR_MIN(sizeof bytes, t->bytes - at);
            FR_TRY(fr_file_read(t->file, t->offset + at, bytes, size, error));
            *found = memcmp(bytes, ZEROS, size) != 0;
        }
    }
    return FR_OK;
}

/* A tensor that nothing has claimed and that would change the text, or NULL. */
static const fr_tensor *find_leftover(const lora_file *file)
{
    for (size_t i = 0; i < file->checkpoint->tensor_count; i++) {
        const char *name = file->checkpoint->tensors[i].name;
        const bool in_tower = is_for_vision(name) || strstr(name, ".audio_tower.");
        if (!file->claimed[i] && !in_tower) return &file->checkpoint->tensors[i];
    }
    return NULL;
}

/* ---- Matching its tensors to a model's matrices, whichever format each came in ---- */

struct fr_lora {
    const fr_model *model;
    fr_adapter *adapter;
    fr_digest digest;       /* of its changes, which names cached prefixes in any process */
    size_t rank;            /* the largest */
    size_t bytes[FR_SIDES]; /* that the model's budgets count */
    bool changes_tower;
};

/* How llama.cpp's converter reorders channels: from `first` on they form grids, whose cells are
 * `cell` channels each, and it transposes each grid. No rows means no change. */
typedef struct reordering {
    size_t first;
    size_t rows;
    size_t columns;
    size_t cell;
} reordering;

/* A weight that an adapter may change. A fused one covers several matrices. */
typedef struct target {
    fr_role role;
    const fr_matrix *matrices[FR_MAX_PROJECTIONS];
    reordering outputs[FR_MAX_PROJECTIONS];
    reordering inputs;
    bool interleaved; /* see fr_interleaved_row */
} target;

typedef struct loader {
    fr_lora *lora;
    lora_file file;
    fr_error *error;
} loader;

/* The adapter's channel that belongs to this one of the model's. */
static size_t source_of(const loader *l, reordering r, size_t channel)
{
    const fr_format format = l->lora->model->checkpoint->format;
    if (format == l->file.checkpoint->format || !r.rows || channel < r.first) return channel;
    const size_t rows = format == FR_FORMAT_GGUF ? r.rows : r.columns;
    const size_t columns = r.rows * r.columns / rows;
    const size_t cell = (channel - r.first) / r.cell % (rows * columns);
    return channel - cell * r.cell + (cell % rows * columns + cell / rows) * r.cell;
}

static fr_status read_floats(const fr_tensor *tensor, fr_arena *arena, const float **values,
                             fr_error *error)
{
    if (!fr_type_can_decode(tensor->type)) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "tensor %s has the unsupported type %s",
                       tensor->name, tensor->type->name);
    }
    const size_t count = tensor->shape[0] * tensor->shape[1];
    uint8_t *bytes = fr_arena_alloc(arena, tensor->bytes, 1);
    float *floats = fr_arena_alloc(arena, count, sizeof *floats);
    if (!bytes || !floats) return fr_fail_memory(error);
    FR_TRY(fr_file_read(tensor->file, tensor->offset, bytes, tensor->bytes, error));
    fr_type_decode(tensor->type, bytes, count, floats);
    for (size_t i = 0; i < count; i++) {
        if (isfinite(floats[i])) continue;
        return fr_fail(error, FR_ERR_MALFORMED, "tensor %s holds a weight that is not finite",
                       tensor->name);
    }
    *values = floats;
    return FR_OK;
}

static fr_status check_shapes(const target *t, const lora_pair *pair, fr_error *error)
{
    const char *name = pair->module.text;
    const fr_tensor *down = pair->down, *up = pair->up;
    if (down->dims > 2 || up->dims > 2 || down->shape[1] != up->shape[0])
        return fr_fail(error, FR_ERR_MALFORMED, "%s needs two matrices of the same rank", name);
    if (up->shape[0] == 0 || up->shape[0] > FR_MAX_RANK) {
        return fr_fail(error, FR_ERR_LIMIT, "%s has rank %" PRIu64 ", expected 1 to %d", name,
                       up->shape[0], FR_MAX_RANK);
    }
    const size_t inputs = fr_matrix_inputs(t->matrices[0]);
    size_t outputs = 0;
    for (size_t i = 0; i < FR_MAX_PROJECTIONS && t->matrices[i]; i++)
        outputs += fr_matrix_outputs(t->matrices[i]);
    if (down->shape[0] == inputs && up->shape[1] == outputs) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "made for another model: its %s is %" PRIu64 " x %" PRIu64
                   ", but this model's is %zu x %zu",
                   name, up->shape[1], down->shape[0], outputs, inputs);
}

static fr_digest chain_factor(fr_digest digest, fr_factor factor, size_t count)
{
    digest = fr_digest_chain(digest, factor.type->name, strlen(factor.type->name));
    return fr_digest_chain_bulk(digest, factor.values, count * sizeof *factor.values);
}

static fr_status add_pair(loader *l, const target *t, const lora_pair *pair, fr_arena *scratch)
{
    if (!pair->down || !pair->up)
        return fr_fail(l->error, FR_ERR_MALFORMED, "%s needs two matrices", pair->module.text);
    FR_TRY(check_shapes(t, pair, l->error));
    const size_t rank = pair->down->shape[1], inputs = pair->down->shape[0];
    const float *stored_down = NULL, *stored_up = NULL;
    FR_TRY(read_floats(pair->down, scratch, &stored_down, l->error));
    FR_TRY(read_floats(pair->up, scratch, &stored_up, l->error));
    float *down = fr_arena_alloc(scratch, rank * inputs, sizeof *down);
    float *up = fr_arena_alloc(scratch, rank * pair->up->shape[1], sizeof *up);
    if (!down || !up) return fr_fail_memory(l->error);
    fr_low_rank change = {rank, .down = {down, pair->down->type}, .up = {up, pair->up->type}};
    FR_TRY(read_scale(&l->file, pair, &change.scale, l->error));
    l->lora->rank = FR_MAX(l->lora->rank, rank);

    for (size_t column = 0; column < inputs; column++) {
        const float *from = stored_down + source_of(l, t->inputs, column);
        for (size_t row = 0; row < rank; row++) down[row * inputs + column] = from[row * inputs];
    }
    fr_digest *digest = &l->lora->digest;
    *digest = fr_digest_chain(*digest, pair->module.text, strlen(pair->module.text));
    *digest = fr_digest_chain(*digest, &change.scale, sizeof change.scale);
    *digest = chain_factor(*digest, change.down, rank * inputs);
    const fr_recurrent_shape *recurrent = &l->lora->model->shape.recurrent;
    for (size_t i = 0, done = 0; i < FR_MAX_PROJECTIONS && t->matrices[i]; i++) {
        const size_t outputs = fr_matrix_outputs(t->matrices[i]);
        for (size_t row = 0; row < outputs; row++) {
            const size_t source = t->interleaved
                                      ? fr_interleaved_row(recurrent, t->role, done + row)
                                      : done + source_of(l, t->outputs[i], row);
            memcpy(up + row * rank, stored_up + source * rank, rank * sizeof *up);
        }
        if (!fr_adapter_add(l->lora->adapter, t->matrices[i], &change))
            return fr_fail_memory(l->error);
        *digest = chain_factor(*digest, change.up, outputs * rank);
        done += outputs;
    }
    return FR_OK;
}

static fr_status add_targets(loader *l, size_t layer, const target *targets, size_t count)
{
    for (const target *t = targets; t < targets + count; t++) {
        const lora_pair pair =
            t->matrices[0] ? claim_pair(&l->file, fr_place_at(t->role, layer)) : (lora_pair){0};
        if (!pair.down && !pair.up) continue;
        fr_arena scratch = {0};
        const fr_status status = add_pair(l, t, &pair, &scratch);
        fr_arena_free(&scratch);
        FR_TRY(status);
    }
    return FR_OK;
}

static fr_status add_attention(loader *l, size_t layer, const fr_attention_block *b)
{
    const fr_model *model = l->lora->model;
    const size_t pairs = model->shape.layer[layer].head_size / 2;
    const reordering halves = {0, model->family->gguf_pairs_adjacent ? 2 : 0, pairs, 1};
    const target fused = {FR_ROLE_QKV,
                          {b->query.matrix, b->key.matrix, b->value.matrix},
                          .outputs = {halves, halves}};
    const target apart[] = {
        {FR_ROLE_QUERY, {b->query.matrix}, .outputs = {halves}},
        {FR_ROLE_KEY, {b->key.matrix}, .outputs = {halves}},
        {FR_ROLE_VALUE, .matrices = {b->value.matrix}},
    };
    const lora_pair pair = claim_pair(&l->file, fr_place_at(FR_ROLE_QKV, layer));
    if (pair.down || pair.up) {
        FR_TRY(add_targets(l, layer, &fused, 1));
    } else {
        FR_TRY(add_targets(l, layer, apart, FR_COUNT_OF(apart)));
    }
    return add_targets(l, layer,
                       &(target){FR_ROLE_ATTENTION_OUTPUT, .matrices = {b->output.matrix}}, 1);
}

static fr_status add_latent_attention(loader *l, size_t layer, const fr_attention_block *b)
{
    const target targets[] = {
        {FR_ROLE_QUERY_DOWN, .matrices = {b->query_down.matrix}},
        {b->query_down.matrix ? FR_ROLE_QUERY_UP : FR_ROLE_QUERY, .matrices = {b->query.matrix}},
        {FR_ROLE_LATENT, .matrices = {b->key.matrix}},
        {FR_ROLE_ATTENTION_OUTPUT, .matrices = {b->output.matrix}},
    };
    return add_targets(l, layer, targets, FR_COUNT_OF(targets));
}

static fr_status add_delta_net(loader *l, size_t layer, const fr_recurrent_block *b)
{
    const fr_recurrent_shape *s = &l->lora->model->shape.recurrent;
    const bool interleaved = l->lora->model->shape.interleaved_heads;
    const reordering heads = {0, interleaved ? 0 : s->key_heads, s->value_heads / s->key_heads, 1};
    const reordering values = {0, heads.rows, heads.columns, s->value_size};
    const reordering after_keys = {2 * s->key_heads * s->key_size, heads.rows, heads.columns,
                                   s->value_size};
    const target targets[] = {
        {FR_ROLE_DELTA_QKVZ,
         {interleaved ? b->inputs.matrix : NULL, b->gate.matrix},
         .interleaved = true},
        {FR_ROLE_DELTA_BA,
         {interleaved ? b->beta.matrix : NULL, b->alpha.matrix},
         .interleaved = true},
        {FR_ROLE_DELTA_QKV, {b->inputs.matrix}, .outputs = {after_keys}},
        {FR_ROLE_DELTA_GATE, {b->gate.matrix}, .outputs = {values}},
        {FR_ROLE_DELTA_ALPHA, {b->alpha.matrix}, .outputs = {heads}},
        {FR_ROLE_DELTA_BETA, {b->beta.matrix}, .outputs = {heads}},
        {FR_ROLE_DELTA_OUTPUT, {b->output.matrix}, .inputs = values},
    };
    return add_targets(l, layer, targets, FR_COUNT_OF(targets));
}

static fr_status add_mamba(loader *l, size_t layer, const fr_recurrent_block *b)
{
    const target targets[] = {
        {FR_ROLE_MAMBA_INPUT, .matrices = {b->gate.matrix, b->inputs.matrix, b->alpha.matrix}},
        {FR_ROLE_MAMBA_OUTPUT, .matrices = {b->output.matrix}},
    };
    return add_targets(l, layer, targets, FR_COUNT_OF(targets));
}

static fr_status add_short_conv(loader *l, size_t layer, const fr_recurrent_block *b)
{
    const target targets[] = {
        {FR_ROLE_SHORT_CONV_INPUT, .matrices = {b->beta.matrix, b->gate.matrix, b->inputs.matrix}},
        {FR_ROLE_SHORT_CONV_OUTPUT, .matrices = {b->output.matrix}},
    };
    return add_targets(l, layer, targets, FR_COUNT_OF(targets));
}

static fr_status add_dense(loader *l, size_t layer, const fr_dense_block *b)
{
    if (!b->gate.matrix) {
        const target ungated[] = {{FR_ROLE_UP, .matrices = {b->up.matrix}},
                                  {FR_ROLE_DOWN, .matrices = {b->down.matrix}}};
        return add_targets(l, layer, ungated, FR_COUNT_OF(ungated));
    }
    /* In GGUF, only its height tells a fused weight from `up`. */
    const lora_pair pair = claim_pair(&l->file, fr_place_at(FR_ROLE_GATE_UP, layer));
    const bool fused = l->file.checkpoint->format == FR_FORMAT_GGUF
                           ? pair.up && pair.up->shape[1] == 2 * fr_matrix_outputs(b->up.matrix)
                           : pair.down || pair.up;
    const target targets[] = {
        {FR_ROLE_GATE_UP, .matrices = {fused ? b->gate.matrix : NULL, b->up.matrix}},
        {FR_ROLE_GATE, .matrices = {fused ? NULL : b->gate.matrix}},
        {FR_ROLE_UP, .matrices = {fused ? NULL : b->up.matrix}},
        {FR_ROLE_DOWN, .matrices = {b->down.matrix}},
    };
    return add_targets(l, layer, targets, FR_COUNT_OF(targets));
}

static fr_status add_layer(loader *l, size_t index)
{
    const fr_layer *layer = &l->lora->model->network.layers[index];
    switch (l->lora->model->shape.layer[index].kind) {
    case FR_ATTENTION: FR_TRY(add_attention(l, index, &layer->attention)); break;
    case FR_LATENT_ATTENTION: FR_TRY(add_latent_attention(l, index, &layer->attention)); break;
    case FR_DELTA_NET: FR_TRY(add_delta_net(l, index, &layer->recurrent)); break;
    case FR_MAMBA: FR_TRY(add_mamba(l, index, &layer->recurrent)); break;
    case FR_SHORT_CONV: FR_TRY(add_short_conv(l, index, &layer->recurrent)); break;
    case FR_NO_MIXER: break;
    }
    const target inputs[] = {
        {FR_ROLE_LAYER_INPUT_GATE, .matrices = {layer->input.gate.matrix}},
        {FR_ROLE_LAYER_INPUT_OUTPUT, .matrices = {layer->input.output.matrix}},
    };
    FR_TRY(add_targets(l, index, inputs, FR_COUNT_OF(inputs)));
    return add_dense(l, index, &layer->dense);
}

static fr_status add_all(loader *l)
{
    const fr_model *model = l->lora->model;
    const target outer[] = {
        {FR_ROLE_LAYER_PROJECTION, .matrices = {model->network.layer_projection.matrix}},
        {FR_ROLE_OUTPUT, .matrices = {model->network.output.matrix}},
    };
    for (size_t i = 0; i < model->shape.layers; i++) FR_TRY(add_layer(l, i));
    FR_TRY(add_targets(l, 0, outer, FR_COUNT_OF(outer)));

    const char *own = model->family->architecture;
    const char *meant =
        fr_json_string(fr_json_get(l->file.checkpoint->settings, "general.architecture"), own);
    if (strcmp(meant, own) != 0)
        return fr_fail(l->error, FR_ERR_MALFORMED, "made for a %s model, not %s", meant, own);
    const fr_tensor *leftover = find_leftover(&l->file);
    if (leftover) {
        return fr_fail(l->error, FR_ERR_UNSUPPORTED,
                       "tensor %s has no place in this %s model of %zu layers; an adapter cannot "
                       "change embeddings, norms, routers, experts or kv_b_proj",
                       leftover->name, own, model->shape.layers);
    }
    if (l->lora->rank) return find_tower_change(&l->file, &l->lora->changes_tower, l->error);
    return fr_fail(l->error, FR_ERR_MALFORMED, "it changes nothing in the language model");
}

static fr_status load(fr_lora *lora, const char *path, fr_error *error)
{
    loader l = {lora, .error = error};
    fr_status status = open_file(path, &l.file, error);
    if (status == FR_OK) {
        status = add_all(&l);
        if (status != FR_OK) fr_error_prefix(error, "%s", path);
        if (status == FR_OK) status = fr_checkpoint_check(l.file.checkpoint, error);
    }
    fr_checkpoint_close(l.file.checkpoint);
    fr_free(l.file.claimed);
    return status;
}

uint64_t fr_lora_stored_bytes(const char *path)
{
    lora_file file;
    const uint64_t bytes =
        open_file(path, &file, NULL) == FR_OK ? file.checkpoint->files[0]->size : 0;
    fr_checkpoint_close(file.checkpoint);
    fr_free(file.claimed);
    return bytes;
}

fr_status fr_lora_open(const fr_model *model, const char *path, fr_lora **lora, fr_error *error)
{
    *lora = NULL;
    FR_TRY(fr_refuse_draft_head(model, error));
    if (model->pooling.kind != FR_GENERATES)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "a model that embeds or reranks takes no adapters");
    fr_lora *made = fr_alloc(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    *made = (fr_lora){model, .adapter = fr_adapter_create()};
    const fenv_t modes = fr_use_default_float_modes();
    const fr_status status = made->adapter ? load(made, path, error) : fr_fail_memory(error);
    fesetenv(&modes);
    if (status == FR_OK) {
        for (fr_side side = 0; side < FR_SIDES; side++) {
            made->bytes[side] = fr_adapter_bytes(made->adapter, side);
            ((fr_model *)model)->adapter_bytes[side] += made->bytes[side];
        }
        *lora = made;
    } else {
        fr_lora_close(made);
    }
    return status;
}

void fr_lora_close(fr_lora *lora)
{
    if (!lora) return;
    for (fr_side side = 0; side < FR_SIDES; side++)
        ((fr_model *)lora->model)->adapter_bytes[side] -= lora->bytes[side];
    fr_adapter_free(lora->adapter);
    fr_free(lora);
}

fr_status fr_lora_choose(const fr_model *model, const fr_lora_use *uses, size_t count,
                         fr_adapter_set *set, fr_digest *digest, fr_error *error)
{
    *set = (fr_adapter_set){0};
    fr_digest chosen = {0};
    size_t ranks = 0;
    for (size_t i = 0; i < count; i++) {
        const fr_lora *lora = uses ? uses[i].lora : NULL;
        if (!lora || lora->model != model)
            return fr_fail(error, FR_ERR_ARGUMENT, "adapter %zu was not opened for this model", i);
        const float scale = uses[i].scale;
        if (!isfinite(scale))
            return fr_fail(error, FR_ERR_ARGUMENT, "the scale of adapter %zu is not finite", i);
        if (scale == 0) continue;
        ranks += lora->rank;
        if (set->count == FR_MAX_ADAPTERS || ranks > FR_MAX_RANK) {
            return fr_fail(error, FR_ERR_LIMIT,
                           "a request takes at most %d adapters, whose ranks add up to at most %d",
                           FR_MAX_ADAPTERS, FR_MAX_RANK);
        }
        set->adapters[set->count] = lora->adapter;
        set->scales[set->count++] = scale;
        chosen = fr_digest_chain(chosen, &lora->digest, sizeof lora->digest);
        chosen = fr_digest_chain(chosen, &scale, sizeof scale);
        set->key = chosen.words[0] | 1;
    }
    if (digest) *digest = chosen;
    return FR_OK;
}

fr_status fr_lora_check_for_images(const fr_lora_use *uses, size_t count, fr_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (uses[i].scale == 0 || !uses[i].lora->changes_tower) continue;
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "adapter %zu also changes the vision tower, which is not supported, so it "
                       "cannot be used with images; merge it into the model first",
                       i);
    }
    return FR_OK;
}
