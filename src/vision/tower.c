/* Finds a tower's family, has it read the headers, and later loads the weights. */
#include <string.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "model/identity.h"
#include "vision/loaded.h"
#include "vision/reader.h"

static const fr_vision_family FAMILIES[] = {
    {"idefics3", "idefics3 smolvlm", "idefics3", "", "llama", "vision_model. connector.",
     fr_read_idefics3},
    {"gemma3", "gemma3", "gemma3", "gemma3", "gemma3",
     "vision_tower.vision_model. vision_tower. vision_model.vision_model. vision_model. "
     "multi_modal_projector.",
     fr_read_gemma3_tower},
    {"gemma4", "gemma4", "gemma4v", "gemma4", "gemma4", "vision_tower. embed_vision.",
     fr_read_gemma4_tower},
    {"gemma4_unified", "gemma4_unified", "gemma4uv", "", "gemma4", "vision_embedder. embed_vision.",
     fr_read_gemma4_unified},
    {"qwen2_vl", "qwen2_vl", "qwen2vl_merger", "", "qwen2vl", "visual.", fr_read_qwen2_vl},
    {"qwen2_5_vl", "qwen2_5_vl", "qwen2.5vl_merger", "qwen25vl", "qwen2vl", "visual.",
     fr_read_qwen25_vl},
    {"qwen3_vl", "qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe", "qwen3vl_merger",
     "qwen3vl qwen3vlmoe qwen35 qwen35moe", "qwen3vl qwen3vlmoe qwen35 qwen35moe", "visual.",
     fr_read_qwen3_vl},
};

static const char *text_at(const fr_checkpoint *checkpoint, const char *key, const char *fallback)
{
    return fr_json_string(fr_json_get(checkpoint->settings, key), fallback);
}

bool fr_has_own_tower(const fr_checkpoint *checkpoint)
{
    const fr_config config = {checkpoint,
                              .architecture = text_at(checkpoint, "general.architecture", "")};
    const fr_config_key key = {"vision.block_count", "vision_config"};
    return fr_json_get(checkpoint->settings, fr_config_name_of(&config, key).text) != NULL;
}

static const fr_vision_family *find_family(fr_config *s)
{
    const fr_checkpoint *c = s->checkpoint;
    const bool is_projector = strcmp(s->architecture, "clip") == 0;
    const char *name = fr_is_gguf(s) ? s->architecture : text_at(c, "model_type", "");
    if (is_projector)
        name = text_at(c, "clip.vision.projector_type", text_at(c, "clip.projector_type", ""));
    if (is_projector ? !fr_json_bool(fr_json_get(c->settings, "clip.has_vision_encoder"), false)
                     : !fr_has_own_tower(c)) {
        fr_config_fail(s, FR_ERR_ARGUMENT, "it holds no vision tower");
        return NULL;
    }
    fr_buffer known = {0};
    const fr_vision_family *found = NULL;
    for (const fr_vision_family *f = FAMILIES; f < FAMILIES + FR_COUNT_OF(FAMILIES); f++) {
        const char *names = is_projector    ? f->projectors
                            : fr_is_gguf(s) ? f->ollama
                                            : f->model_types;
        if (fr_words_have(names, name)) found = f;
        fr_buffer_printf(&known, "%s%s", known.size ? ", " : "", f->name);
    }
    if (!found)
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "unsupported vision tower '%.100s'; this release runs %s", name,
                       fr_buffer_text(&known));
    fr_buffer_free(&known);
    return found;
}

/* The tensors would show another width too, but less plainly. */
static void check_fit(fr_config *s, const fr_vision_family *family, const fr_model *model)
{
    if (!fr_words_have(family->architectures, model->family->architecture))
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "a %s vision tower does not fit a %s model",
                       family->name, model->family->architecture);
    const size_t width = model->shape.width;
    const size_t stated =
        fr_config_or_zero(s, (fr_config_key){"vision.projection_dim", NULL}, FR_MAX_WIDTH);
    if (stated && stated != width)
        fr_config_fail(s, FR_ERR_ARGUMENT,
                       "it was made for a model of width %zu, but this model's is %zu", stated,
                       width);
}

static fr_status read_headers(fr_tower *t, const fr_model *model, fr_error *error)
{
    const fr_checkpoint *c = t->checkpoint;
    fr_config_log log = {0};
    fr_tower_reader r = {{c, text_at(c, "general.architecture", ""), .log = &log, .error = error},
                         model,
                         .arena = &t->arena,
                         .weights = t->weights};
    fr_config *s = &r.config;
    const fr_vision_family *family = find_family(s);
    if (!family) return s->status;
    t->info.family = family->name;
    t->projector_type = family->projectors;
    s->scopes[FR_SCOPE_OUTER] = c->settings;
    if (!fr_is_gguf(s)) {
        s->architecture = family->name;
        s->scopes[FR_SCOPE_OUTER] = fr_json_get(c->settings, "vision_config");
        fr_config_find_rope(s);
    }
    r.roots = family->roots;
    r.uses = t->tensors = fr_reader_alloc(&r, c->tensor_count, sizeof *r.uses);
    check_fit(s, family, model);
    FR_TRY(s->status);

    t->vit.output_width = model->shape.width;
    family->read(&r, &t->vit);
    FR_TRY(s->status);
    fr_check_vit_heads(&r, &t->vit);
    fr_reader_finish(&r);
    t->tables = r.tables;
    t->widest = r.widest;
    t->info.weight_bytes = r.table_bytes;
    return s->status;
}

static fr_status describe(fr_tower *t, const fr_model *model, fr_error *error)
{
    fr_tower_info *info = &t->info;
    FR_TRY(fr_weights_create(fr_weights_tier(model->weights), &t->weights, error));
    FR_TRY(read_headers(t, model, error));
    FR_TRY(fr_processor_read(t->checkpoint, t->vit.input, &info->processor, error));
    info->path = t->checkpoint->path;
    info->width = t->vit.output_width;
    info->deepstack = t->vit.deepstack;
    info->bidirectional = t->vit.bidirectional;
    info->weight_bytes += fr_weights_plan(t->weights, UINT64_MAX).bytes;
    info->identity = fr_digest_chain(fr_files_stamp(t->checkpoint), info->processor.digest,
                                     sizeof info->processor.digest);
    return FR_OK;
}

static fr_tower *create_tower(void)
{
    fr_tower *t = fr_alloc_zeroed(1, sizeof *t);
    if (t) pthread_mutex_init(&t->loading, NULL);
    return t;
}

fr_status fr_tower_open(const fr_model *model, const char *path, fr_tower **tower, fr_error *error)
{
    fr_tower *t = *tower = create_tower();
    if (!t) return fr_fail_memory(error);
    fr_status status =
        fr_checkpoint_open_towers(path ? path : model->checkpoint->path, &t->checkpoint, error);
    if (status == FR_OK) status = describe(t, model, error);
    if (status == FR_OK) return FR_OK;
    fr_tower_close(t);
    *tower = NULL;
    return status;
}

/* A start is read in Ollama's dialect, which hides any tower that is not in llama.cpp's form. */
static fr_status check_header(fr_tower *t, fr_model *model, const char *model_path, fr_error *error)
{
    if (strcmp(text_at(t->checkpoint, "general.architecture", ""), "clip") != 0) return FR_OK;
    FR_TRY(fr_checkpoint_skim(model_path, &model->checkpoint, error));
    FR_TRY(fr_weights_create(NULL, &model->weights, error));
    FR_TRY(fr_model_read_structure(model, error));
    const fr_status status = describe(t, model, error);
    return status == FR_OK || status == FR_ERR_MEMORY ? status : FR_ERR_UNSUPPORTED;
}

fr_status fr_tower_check(const char *model_path, const char *path, uint64_t size, fr_error *error)
{
    fr_tower *t = create_tower();
    fr_model *model = fr_alloc_zeroed(1, sizeof *model);
    fr_status status = t && model ? fr_checkpoint_open_start(path, size, &t->checkpoint, error)
                                  : fr_fail_memory(error);
    if (status == FR_OK) status = check_header(t, model, model_path, error);
    fr_tower_close(t);
    fr_model_close(model);
    return status;
}

void fr_tower_close(fr_tower *t)
{
    if (!t) return;
    fr_weights_free(t->weights);
    fr_checkpoint_close(t->checkpoint);
    fr_arena_free(&t->arena);
    pthread_mutex_destroy(&t->loading);
    fr_free(t);
}

const fr_tower_info *fr_tower_get_info(const fr_tower *t)
{
    return &t->info;
}

static fr_status load(fr_tower *t, size_t threads, fr_error *error)
{
    const fr_checkpoint *c = t->checkpoint;
    FR_TRY(fr_checkpoint_check(c, error));
    FR_TRY(fr_float_tables_load(t->tables, &t->arena, error));
    fr_pool *pool = NULL;
    FR_TRY(fr_pool_create(threads, &pool, error));
    const fr_status status = fr_weights_load(t->weights, pool, NULL, NULL, error);
    fr_pool_free(pool);
    FR_TRY(status);
    for (size_t i = 0; i < c->file_count; i++) {
        if (c->files[i]->mapping) FR_TRY(fr_file_watch(c->files[i], error));
    }
    return fr_checkpoint_check(c, error);
}

fr_status fr_tower_load(fr_tower *t, size_t threads, fr_error *error)
{
    pthread_mutex_lock(&t->loading);
    const fenv_t callers = fr_use_default_float_modes();
    const fr_status status = t->is_loaded ? FR_OK : load(t, threads, error);
    fesetenv(&callers);
    if (!t->is_loaded) t->is_loaded = status == FR_OK;
    pthread_mutex_unlock(&t->loading);
    return status;
}

fr_status fr_tower_check_files(const fr_tower *t, fr_error *error)
{
    for (size_t i = 0; i < t->checkpoint->file_count; i++) {
        if (t->checkpoint->files[i]->mapping) FR_TRY(fr_file_check(t->checkpoint->files[i], error));
    }
    return FR_OK;
}
