#include "quantize/tower.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "vision/loaded.h"

#define VISION(name) "clip.vision." name

enum { USUAL_POOLING = 3 }; /* llama.cpp counts a unified Gemma's patch as so many along a side */

typedef struct tower_job {
    const fr_model *model;
    const fr_tower *tower;
    const fr_vit *vit;
    fr_transfer *transfer;
} tower_job;

static bool is_qwen(const fr_vit *vit)
{
    return vit->input.kind == FR_PROCESSOR_QWEN2_VL || vit->input.kind == FR_PROCESSOR_QWEN3_VL;
}

static bool is_unified(const fr_vit *vit)
{
    return vit->layers == 0;
}

/* ---- Keys ---- */

static void set_count(const tower_job *j, const char *key, size_t value)
{
    fr_gguf_set_u32(j->transfer->writer, key, (uint32_t)value);
}

static const fr_json *stated(const tower_job *j, const char *name)
{
    const fr_json *settings = j->tower->checkpoint->settings;
    char key[128];
    snprintf(key, sizeof key, "%s.vision.%s",
             fr_json_string(fr_json_get(settings, "general.architecture"), ""), name);
    const fr_json *in_folder = fr_json_get(fr_json_get(settings, "vision_config"), name);
    return in_folder ? in_folder : fr_json_get(settings, key);
}

static void write_layer_keys(const tower_job *j)
{
    const fr_vit *vit = j->vit;
    fr_gguf_writer *writer = j->transfer->writer;
    const fr_vit_mlp *mlp = &vit->layer->mlp;
    set_count(j, VISION("feed_forward_length"), fr_matrix_outputs(mlp->up.matrix));
    fr_gguf_set_f32(writer, VISION("attention.layer_norm_epsilon"), vit->layer->mlp_norm.epsilon);
    if (mlp->gate.matrix ? mlp->gating == FR_GELU : mlp->nonlinearity == FR_TANH_GELU)
        fr_gguf_set_bool(writer, "clip.use_gelu", true);
    if (mlp->gate.matrix && mlp->gating == FR_SILU) fr_gguf_set_bool(writer, "clip.use_silu", true);

    bool taps[FR_MAX_LAYERS];
    for (size_t i = 0; i < vit->layers; i++) taps[i] = vit->layer[i].tap != 0;
    if (vit->input.kind == FR_PROCESSOR_QWEN3_VL)
        fr_gguf_set_array(writer, VISION("is_deepstack_layers"), FR_GGUF_BOOL, taps, vit->layers);
    if (!vit->window) return;
    size_t windowed = 0;
    while (windowed < vit->layers && vit->layer[windowed].windowed) windowed++;
    set_count(j, VISION("n_wa_pattern"), windowed + 1);
    set_count(j, VISION("window_size"), vit->window * vit->input.merge * vit->input.patch);
}

static void write_tower_keys(const tower_job *j)
{
    const fr_vit *vit = j->vit;
    fr_gguf_writer *writer = j->transfer->writer;
    fr_gguf_set_string(writer, "general.architecture", "clip");
    fr_gguf_set_string(writer, "general.type", "mmproj");
    fr_gguf_set_bool(writer, "clip.has_vision_encoder", true);
    /* Gemma 4's files have room for a second type, which hears. */
    fr_gguf_set_string(writer,
                       vit->input.kind == FR_PROCESSOR_GEMMA4 ? VISION("projector_type")
                                                              : "clip.projector_type",
                       j->tower->projector_type);
    const bool pools = is_unified(vit) && vit->input.patch % USUAL_POOLING == 0;
    const size_t merge = pools ? USUAL_POOLING : vit->input.merge;
    set_count(j, VISION("patch_size"), vit->input.patch / (pools ? USUAL_POOLING : 1));
    set_count(j, is_qwen(vit) ? VISION("spatial_merge_size") : VISION("projector.scale_factor"),
              merge);
    set_count(j, VISION("projection_dim"), vit->output_width);
    set_count(j, VISION("embedding_length"), vit->width);
    set_count(j, VISION("block_count"), vit->layers);
    set_count(j, VISION("attention.head_count"), vit->heads);
    /* llama.cpp needs one even of a tower that takes any size, and the converter has these. */
    set_count(j, VISION("image_size"),
              vit->input.side ? vit->input.side
              : is_qwen(vit)  ? 560
                              : 224);
    if (is_unified(vit)) {
        set_count(j, VISION("feed_forward_length"), 0);
        fr_gguf_set_bool(writer, "clip.use_gelu", true);
        fr_gguf_set_f32(writer, VISION("attention.layer_norm_epsilon"),
                        (float)fr_json_number(stated(j, "rms_norm_eps"), 1e-6));
    } else {
        write_layer_keys(j);
    }
    fr_processor_write(&j->tower->info.processor, writer);
}

/* ---- Tensors ---- */

/* Rounding a tower costs more than it saves, so a matrix keeps at least 16 bits. llama.cpp needs
 * vectors, tables and convolutions in F32, and transposes Gemma 3's projection. */
static const fr_type_info *tower_type(const tower_job *j, const fr_tensor *tensor, const char *name)
{
    const fr_type wanted = j->model->recipe->most;
    if (tensor->dims <= 1 || wanted == FR_TYPE_F32 || strstr(name, "_embd.") ||
        strcmp(name, "mm.input_projection.weight") == 0)
        return fr_type_by_number(FR_TYPE_F32);
    const bool narrows = tensor->type->type == FR_TYPE_F32 ||
                         (wanted == FR_TYPE_F16 && tensor->type->block_size == 1);
    return narrows ? fr_type_by_number(wanted == FR_TYPE_BF16 ? wanted : FR_TYPE_F16)
                   : tensor->type;
}

/* The inputs of one frame of a patch, as [channel][y][x]. NULL if they are just those. */
static const int32_t *patch_order(const tower_job *j, size_t frame)
{
    const size_t area = j->vit->input.patch * j->vit->input.patch;
    const size_t frames = FR_MAX(j->vit->frames, 1);
    if (frames == 1 && !j->vit->channels_last) return NULL;
    int32_t *order = fr_transfer_alloc(j->transfer, 3 * area, sizeof *order);
    for (size_t i = 0; order && i < 3 * area; i++) {
        const size_t channel = i / area, pixel = i % area;
        order[i] = (int32_t)(j->vit->channels_last ? pixel * 3 + channel
                                                   : (channel * frames + frame) * area + pixel);
    }
    return order;
}

/* A convolution, or a vector with an element for each of a patch's inputs. */
static void put_by_patch(const tower_job *j, const fr_tensor *tensor, const char *name,
                         size_t frame)
{
    const size_t patch = j->vit->input.patch, inputs = 3 * patch * patch;
    const fr_view rows = fr_transfer_rows(j->transfer, tensor, inputs * FR_MAX(j->vit->frames, 1));
    const fr_type_info *type = tower_type(j, tensor, name);
    if (is_unified(j->vit)) {
        fr_transfer_declare(j->transfer, name, type, tensor->dims, tensor->shape);
    } else {
        fr_transfer_declare(j->transfer, name, type, 4,
                            (uint64_t[]){patch, patch, 3, rows.outputs});
    }
    fr_transfer_add(j->transfer, (fr_stretch){rows, patch_order(j, frame), .width = inputs});
}

/* A unified Gemma's folder has [position][axis], and GGUF [axis][position]. */
static void put_axes(const tower_job *j, const fr_tensor *tensor, const char *name)
{
    const size_t width = tensor->shape[0], count = tensor->shape[2];
    fr_transfer_declare(j->transfer, name, tower_type(j, tensor, name), 3,
                        (uint64_t[]){width, count, 2});
    for (size_t axis = 0; axis < 2; axis++) {
        fr_view view = fr_view_rows(tensor, axis, count);
        view.step = 2;
        fr_transfer_add(j->transfer, (fr_stretch){.view = view});
    }
}

/* `name` with what stands between its `dot` and the next one replaced. */
static fr_tensor_name with_part(const char *name, const char *dot, const char *part)
{
    fr_tensor_name changed;
    snprintf(changed.text, sizeof changed.text, "%.*s.%s%s", (int)(dot - name), name, part,
             strchr(dot + 1, '.'));
    return changed;
}

static const char *const HEADS[] = {"attn_q", "attn_k", "attn_v"};

static void split_heads(const tower_job *j, const fr_tensor *tensor, const char *name)
{
    const size_t width = j->vit->width, rows = tensor->dims > 1 ? width : 1;
    for (size_t i = 0; i < FR_COUNT_OF(HEADS); i++) {
        fr_view view = fr_transfer_rows(j->transfer, tensor, width);
        view.first_row = i * rows;
        view.outputs = rows;
        fr_transfer_declare(j->transfer, with_part(name, strstr(name, ".attn_qkv."), HEADS[i]).text,
                            tower_type(j, tensor, name), FR_MIN(tensor->dims, 2),
                            (uint64_t[]){width, rows});
        fr_transfer_add(j->transfer, (fr_stretch){.view = view});
    }
}

/* Only Ollama's files have them apart, under llama.cpp's names and in types that may differ. */
static void join_heads(const tower_job *j, const fr_tensor *query, const char *name)
{
    const char *dot = strstr(name, ".attn_q.");
    const size_t width = j->vit->width;
    const bool is_bias = query->dims <= 1;
    fr_transfer_declare(j->transfer, with_part(name, dot, "attn_qkv").text,
                        fr_type_by_number(is_bias ? FR_TYPE_F32 : FR_TYPE_F16), is_bias ? 1 : 2,
                        (uint64_t[]){is_bias ? 3 * width : width, 3 * width});
    for (size_t i = 0; i < FR_COUNT_OF(HEADS); i++) {
        const fr_tensor *part =
            fr_checkpoint_find(j->tower->checkpoint, with_part(name, dot, HEADS[i]).text);
        fr_transfer_add(j->transfer,
                        (fr_stretch){.view = fr_transfer_rows(j->transfer, part, part->shape[0])});
    }
}

/* llama.cpp numbers DeepStack's mergers by their layers, and others by their places in a list. */
static fr_tensor_name name_tap(const tower_job *j, const char *name)
{
    const char *dot = name + strlen("v.deepstack");
    const size_t place = strtoull(dot + 1, NULL, 10);
    const fr_json *list = stated(j, "deepstack_visual_indexes");
    size_t layer = place;
    for (size_t i = 0; i < j->vit->layers; i++) {
        if (list ? list->items[place].number == (double)i : j->vit->layer[i].tap == place + 1)
            layer = i;
    }
    char number[24];
    snprintf(number, sizeof number, "%zu", layer);
    return with_part(name, dot, number);
}

static void put_whole(const tower_job *j, const fr_tensor *tensor, const char *name,
                      fr_adjust_fn adjust)
{
    fr_transfer_declare(j->transfer, name, tower_type(j, tensor, name), FR_MAX(tensor->dims, 1),
                        tensor->shape);
    const fr_view rows = fr_transfer_rows(j->transfer, tensor, tensor->shape[0]);
    fr_transfer_add(j->transfer, (fr_stretch){rows, .adjust = adjust});
}

static void put_tower_tensor(const tower_job *j, const fr_tensor *tensor, fr_tower_tensor use)
{
    const fr_processor_kind kind = j->vit->input.kind;
    fr_tensor_name own;
    const char *wrapper = strstr(use.name, ".linear.weight"); /* of Gemma 4's clipped matrices */
    snprintf(own.text, sizeof own.text, "%.*s%s",
             wrapper ? (int)(wrapper - use.name) : (int)strlen(use.name), use.name,
             wrapper ? ".weight" : "");
    const char *name = own.text;
    const bool takes_patch = fr_text_starts_with(name, "v.patch_embd.weight") ||
                             fr_text_starts_with(name, "v.patch_norm.1.");
    if (takes_patch) {
        put_by_patch(j, tensor, name, 0);
        if (j->vit->frames > 1) put_by_patch(j, tensor, "v.patch_embd.weight.1", 1);
    } else if (is_unified(j->vit) && strcmp(name, "v.position_embd.weight") == 0) {
        put_axes(j, tensor, name);
    } else if (kind == FR_PROCESSOR_QWEN2_VL && strstr(name, ".attn_qkv.")) {
        split_heads(j, tensor, name);
    } else if (kind == FR_PROCESSOR_QWEN3_VL && strstr(name, ".attn_q.")) {
        join_heads(j, tensor, name);
    } else if (fr_text_starts_with(name, "v.deepstack.")) {
        put_whole(j, tensor, name_tap(j, name).text, NULL);
    } else if (kind != FR_PROCESSOR_QWEN3_VL ||
               !(strstr(name, ".attn_k.") || strstr(name, ".attn_v."))) {
        /* Gemma 4's are adjusted only for our own order of RoPE's pairs. */
        put_whole(j, tensor, name, kind == FR_PROCESSOR_GEMMA4 ? NULL : use.adjust);
    }
}

/* ---- The file ---- */

static const char *towers_differ(const fr_tower *own, const fr_tower *written)
{
    const fr_vit *a = &own->vit, *b = &written->vit;
    if (a->rope_base != b->rope_base) return "rope_theta";
    if (a->frames > 2) return "temporal_patch_size";
    if (a->bidirectional != b->bidirectional) return "use_bidirectional_attention";
    for (size_t i = 0; i < a->layers; i++) {
        const fr_vit_layer *x = &a->layer[i], *y = &b->layer[i];
        if (x->windowed != y->windowed) return "fullatt_block_indexes";
        if (x->mlp.gating != y->mlp.gating || x->mlp.nonlinearity != y->mlp.nonlinearity)
            return "activation";
    }
    const uint8_t *digest = own->info.processor.digest;
    return memcmp(digest, written->info.processor.digest, sizeof own->info.processor.digest) != 0
               ? "processor"
               : NULL;
}

static fr_status read_tower_back(const tower_job *j, fr_error *error)
{
    const char *path = j->tower->checkpoint->path;
    fr_tower *written = NULL;
    const fr_status status =
        fr_tower_open(j->model, fr_gguf_writer_temporary(j->transfer->writer), &written, error);
    if (status != FR_OK) fr_error_prefix(error, "%s: cannot write its vision tower as GGUF", path);
    FR_TRY(status);
    const char *difference = towers_differ(j->tower, written);
    fr_tower_close(written);
    if (!difference) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "%s: cannot write its vision tower as GGUF, which has no way to say its %s; run "
                   "it with `quant` instead",
                   path, difference);
}

fr_status fr_convert_tower(const fr_model *model, const fr_tower *tower, fr_transfer *transfer,
                           fr_pool *pool, const fr_quantize_options *options, fr_error *error)
{
    const fr_checkpoint *source = tower->checkpoint;
    const tower_job j = {model, tower, &tower->vit, transfer};
    write_tower_keys(&j);
    for (size_t i = 0; i < source->tensor_count; i++) {
        if (tower->tensors[i].name) put_tower_tensor(&j, &source->tensors[i], tower->tensors[i]);
    }
    FR_TRY(fr_transfer_write(transfer, pool, options, error));
    FR_TRY(fr_checkpoint_check(source, error));
    return read_tower_back(&j, error);
}
