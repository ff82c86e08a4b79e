#include "model/metadata.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/write_gguf.h"

enum { GGML_QUANTIZATION_VERSION = 2 };

typedef struct key_name {
    char text[128];
} key_name;

static key_name key(const fr_model *model, const char *name)
{
    key_name full;
    snprintf(full.text, sizeof full.text, "%s.%s", model->family->architecture, name);
    return full;
}

/* The folder's name, or the repository's for .../models--owner--repository/snapshots/hash. */
static void write_name(const char *folder, fr_gguf_writer *writer)
{
    char path[PATH_MAX];
    if (!realpath(folder, path)) return;
    char *repository = strstr(path, "/models--");
    char *snapshots = repository ? strstr(repository, "/snapshots/") : NULL;
    if (snapshots) *snapshots = '\0';
    const char *name = strrchr(path, '/') + 1;
    while (snapshots && strstr(name, "--")) name = strstr(name, "--") + 2;
    fr_gguf_set_string(writer, "general.name", name);
}

static void set_count(const fr_model *model, fr_gguf_writer *writer, const char *name, size_t value)
{
    fr_gguf_set_u32(writer, key(model, name).text, (uint32_t)value);
}

static void set_number(const fr_model *model, fr_gguf_writer *writer, const char *name,
                       double value)
{
    fr_gguf_set_f32(writer, key(model, name).text, (float)value);
}

static bool is_a(const fr_model *model, const char *architecture)
{
    return strcmp(model->family->architecture, architecture) == 0;
}

/* The first tensor that has this role, or NULL. */
static const fr_tensor *tensor_for(const fr_model *model, fr_role role)
{
    for (size_t i = 0; i < model->checkpoint->tensor_count; i++) {
        if (model->bindings[i].place.role == role) return &model->checkpoint->tensors[i];
    }
    return NULL;
}

static size_t expert_width(const fr_model *model)
{
    const fr_tensor *down = tensor_for(model, FR_ROLE_EXPERT_DOWN);
    return down ? down->shape[0] : 0;
}

static void write_shape(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_shape *s = &model->shape;
    const fr_layer_shape *layer = s->layer;
    const struct {
        const char *name;
        size_t value;
    } counts[] = {
        {"block_count", s->layers},
        {"context_length", s->trained_context},
        {"embedding_length", s->width},
        {"feed_forward_length", layer->routed ? expert_width(model) : layer->ffn_width},
        {"vocab_size", s->vocabulary},
        {"attention.head_count", s->heads},
        {"attention.head_count_kv", layer->kv_heads},
        {"attention.key_length", layer->head_size},
        {"attention.value_length", layer->value_size},
        {"attention.sliding_window", s->window},
        {"rope.dimension_count", 2 * model->network.rotary[0].rope.pairs},
        {"expert_count", s->mixture.experts},
        {"expert_used_count", s->mixture.chosen},
        {"expert_feed_forward_length", expert_width(model)},
    };
    for (size_t i = 0; i < FR_COUNT_OF(counts); i++) {
        if (counts[i].value) set_count(model, writer, counts[i].name, counts[i].value);
    }
    set_number(model, writer, "attention.layer_norm_rms_epsilon", s->norm_epsilon);
    if (s->logit_cap != 0) set_number(model, writer, "final_logit_softcapping", s->logit_cap);
    if (!is_a(model, "granite")) return;
    set_number(model, writer, "attention.scale", s->score_scale);
    set_number(model, writer, "embedding_scale", s->embedding_scale);
    set_number(model, writer, "residual_scale", s->residual_scale);
    set_number(model, writer, "logit_scale", 1 / (double)s->logit_scale);
}

static void write_patterns(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_shape *s = &model->shape;
    bool windowed[FR_MAX_LAYERS];
    bool turned[FR_MAX_LAYERS];
    for (size_t i = 0; i < s->layers; i++) {
        windowed[i] = s->layer[i].windowed;
        turned[i] = !s->layer[i].unturned;
    }
    if (s->window &&
        (s->rope.own_in_windows || memchr(windowed, false, s->layers) || is_a(model, "smollm3"))) {
        fr_gguf_set_array(writer, key(model, "attention.sliding_window_pattern").text, FR_GGUF_BOOL,
                          windowed, s->layers);
    }
    if (is_a(model, "smollm3")) {
        fr_gguf_set_array(writer, key(model, "attention.rope_pattern").text, FR_GGUF_BOOL, turned,
                          s->layers);
    }
}

static void write_rope(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_rope_table *table = model->network.rotary;
    const fr_rope_scaling *scaling = &table->scaling;
    fr_gguf_set_f32(writer, key(model, "rope.freq_base").text, (float)table->base);
    if (model->shape.rope.own_in_windows)
        set_number(model, writer, "rope.freq_base_swa", table[1].base);
    if (scaling->type) {
        fr_gguf_set_string(writer, key(model, "rope.scaling.type").text, scaling->type);
        fr_gguf_set_f32(writer, key(model, "rope.scaling.factor").text, (float)scaling->factor);
    }
    if (scaling->original_context) {
        fr_gguf_set_u32(writer, key(model, "rope.scaling.original_context_length").text,
                        scaling->original_context);
    }
    if (scaling->needs_divisors && table->rope.magnitude != 1)
        fr_gguf_set_f32(writer, key(model, "rope.scaling.attn_factor").text, table->rope.magnitude);
}

/* What keeps a folder from becoming a file that llama.cpp and forerun read alike, or NULL. */
static const char *obstacle(const fr_model *model)
{
    const fr_shape *s = &model->shape;
    const fr_rope_scaling *scaling = &model->network.rotary[0].scaling;
    const fr_rope_scaling *in_windows = &model->network.rotary[1].scaling;
    if (!model->family->writable) return "family";
    if (s->activation != (s->post_norms ? FR_GELU : FR_SILU)) return "activation";
    const bool fused = tensor_for(model, FR_ROLE_QKV) || tensor_for(model, FR_ROLE_GATE_UP);
    if (fused != is_a(model, "phi3")) return "way of joining tensors";
    if (s->mixture.experts && (!s->mixture.renormalise || !expert_width(model))) return "experts";
    for (const fr_layer_shape *layer = s->layer; layer < s->layer + s->layers; layer++) {
        if (layer->routed != s->layer->routed || layer->ffn_width != s->layer->ffn_width ||
            layer->kv_heads != s->layer->kv_heads)
            return "mix of layers";
    }
    const bool takes_divisors = is_a(model, "llama") || is_a(model, "granite");
    if (scaling->has_two_sets ? !is_a(model, "phi3") : scaling->needs_divisors && !takes_divisors)
        return "RoPE scaling";
    if (in_windows->type || in_windows->needs_divisors) return "RoPE scaling";
    if (is_a(model, "gemma3") && s->score_scale != fr_gemma3_usual_scale(s)) return "score scale";
    return NULL;
}

static fr_status convert(const fr_model *model, fr_gguf_writer *writer, fr_error *error)
{
    const char *what = obstacle(model);
    if (what) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s: cannot write this %s folder as GGUF, because of its %s; run it with "
                       "--quant, or quantise the output of llama.cpp's converter",
                       model->checkpoint->path, model->family->architecture, what);
    }
    fr_gguf_set_string(writer, "general.architecture", model->family->architecture);
    fr_gguf_set_string(writer, "general.type", "model");
    write_name(model->checkpoint->path, writer);
    write_shape(model, writer);
    write_patterns(model, writer);
    write_rope(model, writer);
    const fr_status status =
        fr_tokenizer_write_gguf(model->tokenizer, model->shape.vocabulary, writer, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", model->checkpoint->path);
    return status;
}

fr_status fr_metadata_write(const fr_model *model, const fr_recipe *recipe, fr_gguf_writer *writer,
                            fr_error *error)
{
    if (model->checkpoint->format == FR_FORMAT_GGUF) {
        fr_gguf_copy_settings(writer, model->checkpoint);
    } else {
        FR_TRY(convert(model, writer, error));
    }
    fr_gguf_set_u32(writer, "general.quantization_version", GGML_QUANTIZATION_VERSION);
    fr_gguf_set_u32(writer, "general.file_type", recipe->file_type);
    fr_gguf_set_u32(writer, FR_FORMAT_VERSION_KEY, FR_FORMAT_VERSION);
    return FR_OK;
}
