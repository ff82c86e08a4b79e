/* Opens a model: checkpoint, family, shape, tensors, budget, tokenizer, and then the weights. */
#include "model/model.h"

#include <stdio.h>
#include <string.h>

#include "backend/check.h"
#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/system.h"
#include "format/ollama/manifest.h"
#include "model/budget.h"
#include "model/encoder.h"
#include "model/heads/head.h"
#include "model/load/generation.h"
#include "tokenizer/tokenizer.h"

fr_status fr_refuse_draft_head(const fr_model *model, fr_error *error)
{
    if (!model->draft_head) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "a draft head can only be an engine's draft model");
}

fr_status fr_require_generator(const fr_model *model, fr_error *error)
{
    if (model->pooling.kind == FR_GENERATES) return fr_refuse_draft_head(model, error);
    return fr_fail(error, FR_ERR_UNSUPPORTED, "this model %s, so it cannot generate text%s",
                   model->pooling.kind == FR_EMBEDS ? "embeds texts" : "reranks texts",
                   model->pooling.bidirectional ? "" : " unless `pooling` is off");
}

fr_status fr_model_check_text(const fr_model *model, size_t count, fr_error *error)
{
    const int32_t longest = model->info.longrope_context;
    if (!longest || count <= (size_t)longest) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT,
                   "the text needs %zu tokens, but LongRoPE's short frequencies hold for %d; "
                   "`longrope` long takes those for a longer context",
                   count, longest);
}

const fr_family *fr_read_family_shape(fr_config *config, size_t embedded, bool long_rope,
                                      fr_arena *arena, fr_shape *shape, fr_rope_table rope[2])
{
    const fr_family *family = fr_family_find(config, arena);
    if (!family) return NULL;
    *shape = (family->is_encoder ? fr_encoder_shape_read : fr_shape_read)(config, embedded, arena);
    if (config->status != FR_OK) return family;
    shape->rope.adjacent |= fr_is_gguf(config) && family->gguf_pairs_adjacent;
    if (family->describe) family->describe(config, shape);
    if (config->status != FR_OK) return family;
    fr_shape_check(config, shape);
    fr_rope_read(config, shape, long_rope, rope);
    return family;
}

/* EmbeddingGemma's window is the whole width of what a token sees, on both sides. */
static void halve_window(fr_model *model, fr_config *config)
{
    if (!model->pooling.bidirectional || !model->shape.window) return;
    model->shape.window = model->shape.window / 2 + 1;
    if (strcmp(config->architecture, "gemma3") == 0 || model->family->only_embeds) return;
    fr_config_fail(config, FR_ERR_UNSUPPORTED,
                   "a %s model with sliding windows cannot attend both ways", config->architecture);
}

fr_status fr_model_read_whole_shape(fr_model *model, fr_config *config, size_t embedded)
{
    fr_config_log log = {0};
    config->log = &log;
    fr_pooling_read(config, model->asked_pooling, &model->arena, &model->pooling);
    model->family = fr_read_family_shape(config, embedded, model->long_rope, &model->arena,
                                         &model->shape, model->network.rope);
    if (config->status == FR_OK) halve_window(model, config);
    if (config->status == FR_OK) fr_refuse_unread(config);
    config->log = NULL;
    return config->status;
}

static fr_status open_device(fr_model *model, const fr_model_options *options, fr_error *error)
{
    if (!options->device) return FR_OK;
    const bool embeds = fr_model_kind_of(model->checkpoint, options->pooling) != FR_GENERATES;
    return options->gpu_layers == 0 || embeds
               ? fr_device_check_name(options->device, error)
               : fr_weights_use_device(model->weights, options->device, error);
}

static void check_device(const fr_model *model, fr_config *config)
{
    if (!fr_weights_device(model->weights)) return;
    if (config->embeds) /* open_device failed to read what would have told it so */
        fr_config_fail(config, FR_ERR_UNSUPPORTED, "a model that embeds runs only on the CPU");
}

fr_status fr_model_read_structure(fr_model *model, fr_error *error)
{
    const fr_checkpoint *checkpoint = model->checkpoint;
    fr_config config = fr_config_of(checkpoint, error);
    const double version =
        fr_json_number(fr_json_get(checkpoint->settings, FR_FORMAT_VERSION_KEY), 0);
    if (version > FR_FORMAT_VERSION) {
        fr_config_fail(&config, FR_ERR_UNSUPPORTED,
                       "its format version is %g, but this release reads up to %d", version,
                       FR_FORMAT_VERSION);
    }
    if (fr_head_layout_of(checkpoint)) {
        fr_config_fail(&config, FR_ERR_ARGUMENT,
                       "this is a head, which only guesses for a model: give it as "
                       "`draft_model`");
    }
    const fr_tensor *embedding = fr_find_tensor(&config, fr_place_at(FR_ROLE_EMBEDDING, 0));
    FR_TRY(fr_model_read_whole_shape(model, &config, embedding ? embedding->shape[1] : 1));
    check_device(model, &config);
    FR_TRY(config.status);

    for (size_t i = 0; i < model->pooling.dense_count; i++)
        FR_TRY(fr_folder_add_module(model->checkpoint, model->pooling.dense[i].folder, error));
    model->bindings = fr_arena_alloc(&model->arena, checkpoint->tensor_count, sizeof(fr_binding));
    if (!model->bindings) return fr_fail_memory(error);
    fr_binder binder = {&config,        &model->shape,   model->recipe,
                        model->weights, model->bindings, &model->arena};
    (model->shape.is_encoder ? fr_encoder_bind : fr_network_bind)(&model->network, &binder,
                                                                  &model->kv);
    if (config.embeds) fr_pooling_bind(&model->pooling, &binder);
    fr_bind_finish(&binder);
    return config.status;
}

fr_status fr_model_read_tokenizer(fr_model *model, fr_error *error)
{
    FR_TRY(fr_tokenizer_load(model->checkpoint, &model->tokenizer, error));
    const size_t size = fr_tokenizer_size(model->tokenizer);
    if (size <= model->shape.vocabulary) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "%s: the tokenizer has %zu tokens, but the embedding has only %zu",
                   model->checkpoint->path, size, model->shape.vocabulary);
}

/* Counts the parameters, and names the matrices' types in order of their bytes. */
static void describe_weights(fr_model *model, const fr_binding *bindings)
{
    uint64_t bytes[128] = {0}; /* by type number */
    model->info.parameters = 0;
    for (size_t i = 0; i < model->checkpoint->tensor_count; i++) {
        const fr_tensor *tensor = &model->checkpoint->tensors[i];
        const fr_type_info *type = bindings[i].type;
        if (!type) continue;
        uint64_t count = 1;
        for (size_t d = 0; d < tensor->dims; d++) count *= tensor->shape[d];
        model->info.parameters += count;
        if (tensor->shape[1] > 1 && type->type < FR_COUNT_OF(bytes))
            bytes[type->type] += fr_type_bytes(type, count);
    }
    for (size_t used = 0; used + 16 < sizeof model->weight_types;) {
        uint32_t most = 0;
        for (uint32_t t = 1; t < FR_COUNT_OF(bytes); t++) most = bytes[t] > bytes[most] ? t : most;
        if (!bytes[most]) break;
        bytes[most] = 0;
        used += (size_t)snprintf(model->weight_types + used, 16, "%s%s", used ? ", " : "",
                                 fr_type_by_number(most)->name);
    }
}

void fr_model_describe(fr_model *model, const char *architecture, fr_layer_stack layers,
                       const fr_binding *bindings, fr_weights_size size)
{
    const fr_checkpoint *checkpoint = model->checkpoint;
    const fr_shape *shape = layers.shape;
    fr_model_info *info = &model->info;
    info->name =
        fr_json_string(fr_json_get(checkpoint->settings, "general.name"), checkpoint->path);
    info->architecture = architecture;
    info->format = checkpoint->format == FR_FORMAT_GGUF ? "gguf" : "safetensors";
    info->weight_types = model->weight_types;
    info->kv_type = layers.kv->type == FR_KV_F16 ? "f16" : "q8_0";
    info->cpu_tier = fr_weights_tier(layers.weights);
    info->device = fr_weights_device(layers.weights);
    info->gpu_layers = info->device ? (int32_t)(shape->layers - shape->host_layers) : 0;
    info->layers = (int32_t)shape->layers;
    info->width = (int32_t)shape->width;
    info->heads = (int32_t)shape->heads;
    info->kv_heads = (int32_t)shape->layer[0].kv_heads;
    info->head_size = (int32_t)shape->layer[0].head_size;
    const fr_layer_shape *first = shape->layer;
    while (first->only_mixes && first + 1 < shape->layer + shape->layers) first++;
    info->ffn_width = (int32_t)(first->ffn_width ? first->ffn_width : shape->stated_expert_width);
    info->vocabulary = (int32_t)shape->vocabulary;
    info->trained_context = (int32_t)shape->trained_context;
    info->weight_bytes = size.bytes;
    info->mapped_bytes = size.mapped;
    info->device_bytes = size.device;
    describe_weights(model, bindings);
    const fr_mixture *mixture = fr_weights_mixtures(layers.weights);
    if (!mixture) return;
    info->experts = (int32_t)mixture->rules.experts;
    info->experts_chosen = (int32_t)mixture->rules.chosen;
    info->expert_bytes = size.experts;
    info->expert_cache_bytes = fr_weights_streaming(layers.weights)->cache_bytes;
}

static void describe_plan(const fr_model *model, fr_model_info *info)
{
    const fr_memory_plan *plan = &model->plan;
    info->memory_budget = plan->budget[FR_HOST];
    info->device_budget = plan->budget[FR_GPU];
    info->default_context = (int32_t)plan->default_context;
    info->kv_bytes_per_token = plan->kv_bytes_per_token;
    info->state_bytes = plan->state_bytes;
    if (model->pooling.kind != FR_GENERATES) {
        info->embedder = &model->pooling.info;
        info->default_context = info->embedder->max_tokens;
        return;
    }
    const int32_t longest = info->longrope_context = (int32_t)model->network.rope[0].longest_text;
    if (longest) info->default_context = FR_MIN(info->default_context, longest);
}

fr_status fr_model_plan(fr_model *model, const fr_model_options *options,
                        const fr_engine_needs *needs, fr_error *error)
{
    FR_TRY(fr_budget_plan(model, options, needs, error));
    fr_model_describe(model, model->family->architecture, fr_layers_of(model), model->bindings,
                      model->plan.weights);
    describe_plan(model, &model->info);
    return FR_OK;
}

static bool stays_in_use(const fr_model *model, const fr_file *file)
{
    return file->mapping || model->info.expert_cache_bytes;
}

fr_status fr_model_watch_files(const fr_model *model, fr_error *error)
{
    const fr_checkpoint *checkpoint = model->checkpoint;
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        if (stays_in_use(model, checkpoint->files[i]))
            FR_TRY(fr_file_watch(checkpoint->files[i], error));
    }
    return fr_checkpoint_check(checkpoint, error); /* what is watched must be what was read */
}

fr_status fr_model_check_files(const fr_model *model, fr_error *error)
{
    const fr_checkpoint *checkpoint = model->checkpoint;
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        if (stays_in_use(model, checkpoint->files[i]))
            FR_TRY(fr_file_check(checkpoint->files[i], error));
    }
    return FR_OK;
}

fr_status fr_model_load(const fr_model *files, fr_weights *weights, const fr_model_options *options,
                        fr_error *error)
{
    fr_pool *pool = NULL;
    FR_TRY(fr_pool_create((size_t)files->info.threads, &pool, error));
    const fr_status status =
        fr_weights_load(weights, pool, options->progress, options->progress_user, error);
    fr_pool_free(pool);
    return status == FR_OK ? fr_checkpoint_check(files->checkpoint, error) : status;
}

fr_status fr_model_read_weights(fr_model *model, const fr_model_options *options, fr_error *error)
{
    const fenv_t callers = fr_use_default_float_modes();
    const fr_recurrent_shape *recurrent = &model->shape.recurrent;
    fr_status status = FR_OK;
    if (fr_weights_device(model->weights) && fr_recurrent_side(recurrent, true).layers)
        status = fr_device_check_recurrent(model->weights, recurrent, error);
    if (status == FR_OK) status = fr_model_load(model, model->weights, options, error);
    fesetenv(&callers);
    model->loaded = status == FR_OK;
    return status == FR_OK ? fr_model_watch_files(model, error) : status;
}

static fr_status read_use(fr_model *model, const fr_model_options *options, fr_error *error)
{
    if (model->pooling.kind == FR_GENERATES) return fr_generation_read(model, error);
    FR_TRY(fr_pooling_finish(&model->pooling, &model->shape, model->tokenizer,
                             (size_t)FR_MAX(options->context, 0), error));
    const int32_t longest = (int32_t)model->network.rope[0].longest_text;
    if (longest) model->pooling.info.max_tokens = FR_MIN(model->pooling.info.max_tokens, longest);
    return FR_OK;
}

/* A runtime, which applies it, describes its model first and reads the weights by itself. */
static fr_status refuse_adapter(const fr_manifest *manifest, fr_error *error)
{
    if (!manifest || !fr_manifest_blob(manifest, FR_BLOB_ADAPTER)) return FR_OK;
    return fr_fail(
        error, FR_ERR_UNSUPPORTED,
        "this model has an adapter, which is applied only to answers; its weights alone are %s",
        fr_manifest_blob(manifest, FR_BLOB_MODEL)->path);
}

static fr_status open_model(fr_model *model, const char *path, const fr_model_options *options,
                            fr_sight_fn add_sight, fr_error *error)
{
    model->info.threads = options->threads ? options->threads : (int32_t)fr_machine_read("").cores;
    if (options->quant) FR_TRY(fr_recipe_find(options->quant, &model->recipe, error));
    const bool kv_is_q8 = options->kv_type && strcmp(options->kv_type, "q8_0") == 0;
    model->kv.type = kv_is_q8 ? FR_KV_Q8_0 : FR_KV_F16;
    model->long_rope = options->longrope && strcmp(options->longrope, "long") == 0;
    model->asked_pooling = options->pooling;
    FR_TRY(fr_weights_create(options->cpu_tier, &model->weights, error));

    FR_TRY(fr_checkpoint_open(path, &model->checkpoint, error));
    if (!options->describe_only) FR_TRY(refuse_adapter(model->checkpoint->manifest, error));
    FR_TRY(open_device(model, options, error));
    FR_TRY(fr_model_read_structure(model, error));
    FR_TRY(fr_model_read_tokenizer(model, error));
    FR_TRY(read_use(model, options, error));
    if (add_sight) FR_TRY(add_sight(model, path, options, error));
    if (!add_sight) model->info.no_vision = "it was opened as a drafter";
    const fr_engine_needs usual = {FR_DEFAULT_SEQUENCES, .prompt_rows = FR_DEFAULT_CHUNK};
    FR_TRY(fr_model_plan(model, options, &usual, error));
    model->info.has_mtp = fr_has_mtp(model->checkpoint);
    return options->describe_only ? FR_OK : fr_model_read_weights(model, options, error);
}

fr_status fr_model_open_with(const char *path, const fr_model_options *options,
                             fr_sight_fn add_sight, fr_model **model, fr_error *error)
{
    *model = NULL;
    fr_model_options own;
    fr_model_options_init(&own, sizeof own);
    FR_TRY(fr_options_take(FR_OPTIONS_OF(model), &own, options, error));
    fr_model *opened = fr_alloc_zeroed(1, sizeof *opened);
    if (!opened) return fr_fail_memory(error);

    const fenv_t callers = fr_use_default_float_modes();
    const fr_status status = open_model(opened, path, &own, add_sight, error);
    fesetenv(&callers);
    if (status != FR_OK) {
        fr_model_close(opened);
        return status;
    }
    *model = opened;
    return FR_OK;
}

void fr_model_close(fr_model *model)
{
    if (!model) return;
    if (model->sight) model->close_sight(model->sight);
    fr_weights_free(model->weights);
    fr_tokenizer_close(model->tokenizer);
    fr_draft_head_free(model->draft_head);
    fr_checkpoint_close(model->checkpoint);
    fr_arena_free(&model->arena);
    fr_free(model);
}

const fr_model_info *fr_model_get_info(const fr_model *model)
{
    return &model->info;
}

const fr_tokenizer *fr_model_tokenizer(const fr_model *model)
{
    return model->tokenizer;
}
