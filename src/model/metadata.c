#include "model/metadata.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

static void write_shape(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_shape *s = &model->shape;
    const struct {
        const char *name;
        size_t value;
    } counts[] = {
        {"block_count", s->layers},
        {"context_length", s->trained_context},
        {"embedding_length", s->width},
        {"feed_forward_length", s->layer[0].ffn_width},
        {"vocab_size", s->vocabulary},
        {"attention.head_count", s->heads},
        {"attention.head_count_kv", s->layer[0].kv_heads},
        {"attention.key_length", s->layer[0].head_size},
        {"attention.value_length", s->layer[0].head_size},
        {"attention.sliding_window", s->window},
        {"rope.dimension_count", 2 * model->network.rotary[0].rope.pairs},
    };
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        if (counts[i].value)
            fr_gguf_set_u32(writer, key(model, counts[i].name).text, (uint32_t)counts[i].value);
    }
    fr_gguf_set_f32(writer, key(model, "attention.layer_norm_rms_epsilon").text, s->norm_epsilon);
}

static void write_rope(const fr_model *model, fr_gguf_writer *writer)
{
    const fr_rope_table *table = model->network.rotary;
    const fr_rope_scaling *scaling = &table->scaling;
    fr_gguf_set_f32(writer, key(model, "rope.freq_base").text, (float)table->base);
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

static fr_status convert(const fr_model *model, fr_gguf_writer *writer, fr_error *error)
{
    if (model->family->describe != fr_describe_llama) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "%s: a %s folder cannot be written as GGUF",
                       model->checkpoint->path, model->family->architecture);
    }
    fr_gguf_set_string(writer, "general.architecture", model->family->architecture);
    fr_gguf_set_string(writer, "general.type", "model");
    write_name(model->checkpoint->path, writer);
    write_shape(model, writer);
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
