#include "quantize/metadata.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "model/families/families.h"
#include "model/heads/head.h"
#include "model/layers/mixture.h"
#include "model/load/generation.h"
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

bool fr_metadata_takes_mtp(const fr_model *model)
{
    return is_a(model, "glm4moe");
}

fr_tensor_name fr_metadata_tensor_name(const fr_model *model, fr_place place)
{
    const bool renamed = place.role == FR_ROLE_FFN_NORM && is_a(model, "glm4moe");
    if (renamed) place.role = FR_ROLE_ATTENTION_POST_NORM;
    return fr_place_name(place, FR_FORMAT_GGUF);
}

/* The first tensor that has this role, or NULL. */
static const fr_tensor *tensor_for(const fr_model *model, const fr_binding *bindings, fr_role role)
{
    for (size_t i = 0; i < model->checkpoint->tensor_count; i++) {
        if (bindings[i].place.role == role) return &model->checkpoint->tensors[i];
    }
    return NULL;
}

static size_t inputs_of(const fr_model *model, const fr_binding *bindings, fr_role role)
{
    const fr_tensor *matrix = tensor_for(model, bindings, role);
    return matrix ? matrix->shape[0] : 0;
}

static size_t expert_width(const fr_model *model)
{
    return inputs_of(model, model->bindings, FR_ROLE_EXPERT_DOWN);
}

static size_t leading_dense_layers(const fr_shape *shape)
{
    size_t count = 0;
    while (count < shape->layers && !shape->layer[count].routed) count++;
    return count;
}

static void write_routing(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_mixture_rules *rules = &model->shape.mixture;
    const size_t width = expert_width(model);
    const size_t shared =
        width ? inputs_of(model, model->bindings, FR_ROLE_SHARED_DOWN) / width : 0;
    set_count(model, writer, "leading_dense_block_count", leading_dense_layers(&model->shape));
    set_count(model, writer, "expert_shared_count", shared);
    set_count(model, writer, "expert_group_count", rules->groups);
    set_count(model, writer, "expert_group_used_count", rules->kept_groups);
    set_count(model, writer, "expert_gating_func",
              rules->sigmoid ? FR_GGUF_SIGMOID : FR_GGUF_SOFTMAX);
    set_number(model, writer, "expert_weights_scale", rules->scale);
    fr_gguf_set_bool(writer, key(model, "expert_weights_norm").text, rules->renormalise);
}

static void write_shape(const fr_model *model, size_t mtp_layers, fr_gguf_writer *writer)
{
    const fr_shape *s = &model->shape;
    const fr_layer_shape *layer = s->layer;
    const struct {
        const char *name;
        size_t value;
    } counts[] = {
        {"block_count", s->layers + mtp_layers},
        {"nextn_predict_layers", mtp_layers},
        {"context_length", s->trained_context},
        {"embedding_length", s->width},
        {"feed_forward_length", layer->routed ? expert_width(model) : layer->ffn_width},
        {"vocab_size", s->vocabulary},
        {"attention.head_count", s->heads},
        {"attention.head_count_kv", layer->kv_heads},
        {"attention.key_length", layer->head_size},
        {"attention.value_length", layer->value_size},
        {"attention.sliding_window", s->window},
        {"rope.dimension_count", 2 * model->network.rope[0].rope.pairs},
        {"expert_count", s->mixture.experts},
        {"expert_used_count", s->mixture.chosen},
        {"expert_feed_forward_length", expert_width(model)},
    };
    for (size_t i = 0; i < FR_COUNT_OF(counts); i++) {
        if (counts[i].value) set_count(model, writer, counts[i].name, counts[i].value);
    }
    set_number(model, writer, "attention.layer_norm_rms_epsilon", s->norm_epsilon);
    if (s->logit_cap != 0) set_number(model, writer, "final_logit_softcapping", s->logit_cap);
    if (is_a(model, "glm4moe")) write_routing(model, writer);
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
    bool has_rope[FR_MAX_LAYERS];
    for (size_t i = 0; i < s->layers; i++) {
        windowed[i] = s->layer[i].windowed;
        has_rope[i] = !s->layer[i].no_rope;
    }
    if (s->window &&
        (s->rope.own_in_windows || memchr(windowed, false, s->layers) || is_a(model, "smollm3"))) {
        fr_gguf_set_array(writer, key(model, "attention.sliding_window_pattern").text, FR_GGUF_BOOL,
                          windowed, s->layers);
    }
    if (is_a(model, "smollm3")) {
        fr_gguf_set_array(writer, key(model, "attention.rope_pattern").text, FR_GGUF_BOOL, has_rope,
                          s->layers);
    }
}

static void write_rope(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_rope_table *table = model->network.rope;
    const fr_rope_scaling *scaling = &table->scaling;
    set_number(model, writer, "rope.freq_base", table->base);
    if (model->shape.rope.own_in_windows)
        set_number(model, writer, "rope.freq_base_swa", table[1].base);
    if (scaling->type) {
        fr_gguf_set_string(writer, key(model, "rope.scaling.type").text, scaling->type);
        set_number(model, writer, "rope.scaling.factor", scaling->factor);
    }
    if (scaling->original_context) {
        set_count(model, writer, "rope.scaling.original_context_length", scaling->original_context);
    }
    if (scaling->needs_divisors && table->rope.magnitude != 1)
        set_number(model, writer, "rope.scaling.attn_factor", table->rope.magnitude);
}

/* Only GLM's files have keys for the scaling of weights, and for dense layers before the rest. */
static const char *obstacle_in_layers(const fr_model *model, const fr_draft_head *mtp)
{
    const fr_shape *s = &model->shape;
    const bool is_glm = is_a(model, "glm4moe");
    if (s->mixture.experts && (!(s->mixture.renormalise || is_glm) || !expert_width(model)))
        return "experts";
    if (mtp && inputs_of(model, mtp->bindings, FR_ROLE_EXPERT_DOWN) != expert_width(model))
        return "MTP layer's experts";
    const size_t leading = is_glm ? leading_dense_layers(s) : 0;
    for (size_t i = 0; i < s->layers; i++) {
        const fr_layer_shape *layer = &s->layer[i];
        const fr_layer_shape *first = &s->layer[i < leading ? 0 : leading];
        if (layer->routed != first->routed || layer->ffn_width != first->ffn_width ||
            layer->kv_heads != s->layer->kv_heads)
            return "mix of layers";
    }
    return NULL;
}

/* What keeps a folder from becoming a file that llama.cpp and forerun read alike, or NULL. */
static const char *obstacle(const fr_model *model, const fr_draft_head *mtp)
{
    const fr_shape *s = &model->shape;
    const fr_rope_scaling *scaling = &model->network.rope[0].scaling;
    const fr_rope_scaling *in_windows = &model->network.rope[1].scaling;
    if (!model->family->writable) return "family";
    if (s->activation != (s->post_norms ? FR_GELU : FR_SILU)) return "activation";
    const bool fused = tensor_for(model, model->bindings, FR_ROLE_QKV) ||
                       tensor_for(model, model->bindings, FR_ROLE_GATE_UP);
    if (fused != is_a(model, "phi3")) return "way of joining tensors";
    const char *in_layers = obstacle_in_layers(model, mtp);
    if (in_layers) return in_layers;
    const bool takes_divisors = is_a(model, "llama") || is_a(model, "granite");
    if (scaling->has_two_sets ? !is_a(model, "phi3") : scaling->needs_divisors && !takes_divisors)
        return "RoPE scaling";
    if (in_windows->type || in_windows->needs_divisors) return "RoPE scaling";
    if (is_a(model, "gemma3") && s->score_scale != fr_gemma3_usual_scale(s)) return "score scale";
    return NULL;
}

static fr_status convert(const fr_model *model, const fr_draft_head *mtp, fr_gguf_writer *writer,
                         fr_error *error)
{
    const char *what = obstacle(model, mtp);
    if (what) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s: cannot write this %s folder as GGUF, because of its %s; run it with "
                       "`quant`, or quantise the output of llama.cpp's converter",
                       model->checkpoint->path, model->family->architecture, what);
    }
    fr_gguf_set_string(writer, "general.architecture", model->family->architecture);
    fr_gguf_set_string(writer, "general.type", "model");
    write_name(model->checkpoint->path, writer);
    write_shape(model, mtp ? 1 : 0, writer);
    write_patterns(model, writer);
    write_rope(model, writer);
    fr_generation_write(model, writer);
    const fr_status status =
        fr_tokenizer_write_gguf(model->tokenizer, model->shape.vocabulary, writer, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", model->checkpoint->path);
    return status;
}

fr_status fr_metadata_write(const fr_model *model, const fr_draft_head *mtp,
                            const fr_recipe *recipe, fr_gguf_writer *writer, fr_error *error)
{
    if (model->checkpoint->format == FR_FORMAT_GGUF) {
        fr_gguf_copy_settings(writer, model->checkpoint);
    } else {
        FR_TRY(convert(model, mtp, writer, error));
    }
    fr_gguf_set_u32(writer, "general.quantization_version", GGML_QUANTIZATION_VERSION);
    fr_gguf_set_u32(writer, "general.file_type", recipe->file_type);
    fr_gguf_set_u32(writer, FR_FORMAT_VERSION_KEY, FR_FORMAT_VERSION);
    return FR_OK;
}
