#include "support/tiny_tower.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "format/gguf_writer.h"
#include "support/testing.h"
#include "vision/tower.h"

enum { LAYERS = 2, WIDTH = 64, HEADS = 2, HIDDEN = 96, PATCH = 2, SIDE = 24, MOST_TOKENS = 36 };
enum { PIXELS = 3 * PATCH * PATCH, JOINED = 4 * WIDTH, TEXT = -1 /* the model's width */ };

typedef enum form { MATRIX, LINEAR, RMS_NORM, LAYER_NORM, BARE, CLIPPED } form;

/* A name that starts with a dot is in every layer. */
typedef struct part {
    const char *name;
    form form;
    int shape[3];
} part;

/* clang-format off */
#define HEADS_APART(form) \
    {".attn_q", form, {WIDTH, WIDTH}}, {".attn_k", form, {WIDTH, WIDTH}}, \
    {".attn_v", form, {WIDTH, WIDTH}}
#define BLOCK(form, norm) \
    {".attn_out", form, {WIDTH, WIDTH}}, {".ffn_up", form, {WIDTH, HIDDEN}}, \
    {".ffn_down", form, {HIDDEN, WIDTH}}, {".ln1", norm, {WIDTH}}, {".ln2", norm, {WIDTH}}
#define SIGLIP \
    {"v.patch_embd", LINEAR, {PIXELS, WIDTH}}, {"v.position_embd", MATRIX, {WIDTH, 144}}, \
    HEADS_APART(LINEAR), BLOCK(LINEAR, LAYER_NORM), {"v.post_ln", LAYER_NORM, {WIDTH}}
#define QWEN(embedding, norm) \
    {"v.patch_embd", embedding, {PIXELS, WIDTH}}, {"v.patch_embd.weight.1", BARE, {PIXELS, WIDTH}}, \
    BLOCK(LINEAR, norm), {"v.post_ln", norm, {WIDTH}}, \
    {"mm.0", LINEAR, {JOINED, JOINED}}, {"mm.2", LINEAR, {JOINED, TEXT}}

static const struct family {
    tiny_tower tower;
    part parts[24];
} FAMILIES[] = {
    {{"idefics3", "llama"}, {SIGLIP, {"mm.model.fc", MATRIX, {JOINED, TEXT}}}},
    {{"gemma3", "gemma3"},
     {SIGLIP, {"mm.soft_emb_norm", RMS_NORM, {WIDTH}}, {"mm.input_projection", MATRIX, {TEXT, WIDTH}}}},
    {{"gemma4v", "gemma4"},
     {{"v.patch_embd", MATRIX, {PIXELS, WIDTH}}, {"v.position_embd", MATRIX, {WIDTH, 108, 2}},
      HEADS_APART(CLIPPED), BLOCK(CLIPPED, RMS_NORM), {".ffn_gate", CLIPPED, {WIDTH, HIDDEN}},
      {".attn_q_norm", RMS_NORM, {WIDTH / HEADS}}, {".attn_k_norm", RMS_NORM, {WIDTH / HEADS}},
      {".attn_post_norm", RMS_NORM, {WIDTH}}, {".ffn_post_norm", RMS_NORM, {WIDTH}},
      {"v.std_bias", BARE, {WIDTH}}, {"v.std_scale", BARE, {WIDTH}},
      {"mm.input_projection", MATRIX, {WIDTH, TEXT}}}},
    {{"gemma4uv", "gemma4"},
     {{"v.patch_norm.1", LAYER_NORM, {9 * PIXELS}}, {"v.patch_embd", LINEAR, {9 * PIXELS, WIDTH}},
      {"v.patch_norm.2", LAYER_NORM, {WIDTH}}, {"v.position_embd", MATRIX, {WIDTH, 36, 2}},
      {"v.patch_norm.3", LAYER_NORM, {WIDTH}}, {"mm.input_projection", MATRIX, {WIDTH, TEXT}}}},
    {{"qwen2vl_merger", "qwen2vl"}, {QWEN(MATRIX, LAYER_NORM), HEADS_APART(LINEAR)}},
    {{"qwen2.5vl_merger", "qwen2vl"},
     {QWEN(MATRIX, RMS_NORM), HEADS_APART(LINEAR), {".ffn_gate", LINEAR, {WIDTH, HIDDEN}}}},
    {{"qwen3vl_merger", "qwen3vl"},
     {QWEN(LINEAR, LAYER_NORM), {".attn_qkv", LINEAR, {WIDTH, 3 * WIDTH}},
      {"v.position_embd", MATRIX, {WIDTH, 25}}, {"v.deepstack.0.norm", LAYER_NORM, {JOINED}},
      {"v.deepstack.0.fc1", LINEAR, {JOINED, JOINED}}, {"v.deepstack.0.fc2", LINEAR, {JOINED, TEXT}}}},
};
/* clang-format on */

const tiny_tower *tiny_tower_at(size_t index)
{
    return index < FR_COUNT_OF(FAMILIES) ? &FAMILIES[index].tower : NULL;
}

static void set_keys(fr_gguf_writer *w, const char *projector)
{
    const bool is_gemma4 = strncmp(projector, "gemma4", 6) == 0;
    const bool has_layers = strcmp(projector, "gemma4uv") != 0;
    fr_gguf_set_string(w, "general.architecture", "clip");
    fr_gguf_set_string(w, "clip.projector_type", projector);
    fr_gguf_set_bool(w, "clip.has_vision_encoder", true);
    fr_gguf_set_u32(w, "clip.vision.embedding_length", WIDTH);
    fr_gguf_set_u32(w, "clip.vision.block_count", has_layers ? LAYERS : 0);
    fr_gguf_set_u32(w, "clip.vision.feed_forward_length", has_layers ? HIDDEN : 0);
    fr_gguf_set_u32(w, "clip.vision.attention.head_count", has_layers ? HEADS : 0);
    fr_gguf_set_u32(w, "clip.vision.patch_size", PATCH);
    fr_gguf_set_u32(w, "clip.vision.image_size", SIDE);
    if (is_gemma4) fr_gguf_set_u32(w, "forerun.vision.max_soft_tokens", MOST_TOKENS);
    if (strncmp(projector, "qwen", 4) == 0) {
        fr_gguf_set_u32(w, "clip.vision.image_min_pixels", 64);
        fr_gguf_set_u32(w, "clip.vision.image_max_pixels", SIDE * SIDE);
    } else if (!is_gemma4) {
        fr_gguf_set_u32(w, "clip.vision.projector.scale_factor", 2);
        fr_gguf_set_u32(w, "clip.vision.preproc_image_size", 2 * SIDE);
    }
    if (strcmp(projector, "qwen2.5vl_merger") == 0) {
        fr_gguf_set_u32(w, "clip.vision.window_size", 12);
        fr_gguf_set_u32(w, "clip.vision.n_wa_pattern", 2);
    } else if (strcmp(projector, "qwen3vl_merger") == 0) {
        fr_gguf_set_array(w, "clip.vision.is_deepstack_layers", FR_GGUF_BOOL, (bool[]){true, false},
                          2);
    }
}

typedef struct writing {
    fr_gguf_writer *writer;
    bool declares;
    int text_width;
    uint64_t seed;
} writing;

/* Layers' matrices take turns at being Q8_0 and F16. */
static void put(writing *w, const char *stem, const char *suffix, const int sizes[3], float centre)
{
    uint64_t shape[3];
    for (size_t d = 0; d < 3; d++)
        shape[d] = (uint64_t)(sizes[d] == TEXT ? w->text_width : FR_MAX(1, sizes[d]));
    const bool varies = shape[1] > 1 && strstr(stem, ".blk.");
    const fr_type_info *type = fr_type_by_number(!varies            ? FR_TYPE_F32
                                                 : strlen(stem) % 2 ? FR_TYPE_Q8_0
                                                                    : FR_TYPE_F16);
    char name[64];
    snprintf(name, sizeof name, "%s%s", stem, suffix);
    if (w->declares) fr_gguf_declare(w->writer, name, type, shape[2] > 1 ? 3 : 2, shape);
    const float size = shape[1] > 1 ? 2 / sqrtf((float)shape[0]) : 0.3F;
    for (size_t row = 0; !w->declares && row < shape[1] * shape[2]; row++) {
        float values[JOINED];
        uint8_t encoded[sizeof values];
        fr_error error;
        for (size_t i = 0; i < shape[0]; i++) values[i] = centre + random_signed(&w->seed) * size;
        type->encode(values, shape[0], encoded);
        assert_ok(fr_gguf_write(w->writer, encoded, fr_type_bytes(type, shape[0]), &error));
    }
}

static void put_part(writing *w, const char *stem, const part *p)
{
    static const char *const BOUNDS[] = {".input_min", ".input_max", ".output_min", ".output_max"};
    const bool is_norm = p->form == RMS_NORM || p->form == LAYER_NORM;
    put(w, stem, p->form == BARE ? "" : ".weight", p->shape, is_norm ? 1 : 0);
    if (p->form == LINEAR || p->form == LAYER_NORM)
        put(w, stem, ".bias", (int[3]){p->shape[!is_norm]}, 0);
    for (size_t i = 0; p->form == CLIPPED && i < FR_COUNT_OF(BOUNDS); i++)
        put(w, stem, BOUNDS[i], (int[3]){1}, i % 2 ? 2 : -2);
}

static void write_tower(const struct family *f, const char *path)
{
    fr_error error;
    writing w = {.text_width = strcmp(f->tower.model, "llama") == 0 ? 256 : 64, .seed = 1};
    assert_ok(fr_gguf_writer_create(path, &w.writer, &error));
    set_keys(w.writer, f->tower.projector);
    for (int round = 0; round < 2; round++) {
        w.declares = round == 0;
        for (const part *p = f->parts; p->name; p++) {
            if (p->name[0] != '.') put_part(&w, p->name, p);
            for (int layer = 0; p->name[0] == '.' && layer < LAYERS; layer++) {
                char stem[32];
                snprintf(stem, sizeof stem, "v.blk.%d%s", layer, p->name);
                put_part(&w, stem, p);
            }
        }
    }
    assert_ok(fr_gguf_writer_commit(w.writer, &error));
    fr_gguf_writer_close(w.writer);
}

const char *tiny_tower_path(const tiny_tower *tower)
{
    static const char *paths[FR_COUNT_OF(FAMILIES)];
    const struct family *f = (const struct family *)tower;
    const char **path = &paths[f - FAMILIES];
    if (*path) return *path;
    char name[64];
    assert_int_equal(mkdir(scratch_path(tower->projector), 0700), 0);
    snprintf(name, sizeof name, "%s/mmproj.gguf", tower->projector);
    write_tower(f, *path = scratch_path(name));
    return *path;
}

static fr_status hash_view(const fr_tower *tower, const fr_encoding_options *options,
                           uint64_t *digest, fr_error *error)
{
    const fr_tower_info *info = fr_tower_get_info(tower);
    const fr_tower_input input = info->processor.tower;
    const fr_size grid = input.side ? (fr_size){6, 6} : (fr_size){7, 5};
    const size_t side = input.patch * input.merge;
    uint8_t pixels[MOST_TOKENS * 9 * PIXELS];
    uint64_t seed = 2;
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = (uint8_t)(128 + 127 * random_signed(&seed));
    const fr_bitmap view = {{grid.width * side, grid.height * side}, pixels};

    float rows[MOST_TOKENS * JOINED];
    fr_encoding *encoding = NULL;
    fr_status status = fr_encoding_start(tower, &view, options, rows, &encoding, error);
    for (bool done = false; status == FR_OK && !done;)
        status = fr_encoding_step(encoding, &done, error);
    fr_encoding_free(encoding);
    const size_t count = grid.width * grid.height * (1 + info->deepstack) * info->width;
    if (status == FR_OK) *digest = XXH3_64bits(rows, count * sizeof *rows);
    return status;
}

fr_status tiny_tower_digest(const fr_model *model, const tiny_tower *tiny, size_t threads,
                            size_t step_rows, uint64_t *digest, fr_error *error)
{
    fr_tower *tower = NULL;
    fr_encoding_options options = {.step_rows = step_rows};
    fr_status status = fr_tower_open(model, tiny_tower_path(tiny), &tower, error);
    if (status == FR_OK) status = fr_tower_load(tower, threads, error);
    if (status == FR_OK) status = fr_pool_create(threads, &options.pool, error);
    if (status == FR_OK) status = hash_view(tower, &options, digest, error);
    fr_pool_free(options.pool);
    fr_tower_close(tower);
    return status;
}
