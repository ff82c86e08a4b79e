/* layout_settings.c - an image processor's settings, from a folder's files or from GGUF keys. */
#include <math.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "vision/layout.h"

enum { MOST_PATCH = 256, MOST_MERGE = 16, MOST_VIEW_SIDE = 4096, MOST_TOKENS = 1 << 14 };

static const fr_pixel_scaling CENTRED = {
    true, 1 / 255.0, true, {0.5f, 0.5f, 0.5f}, {0.5f, 0.5f, 0.5f}};
static const fr_pixel_scaling UNIT = {true, 1 / 255.0, false, {0, 0, 0}, {1, 1, 1}};
static const fr_pixel_scaling CLIP = {true,
                                      1 / 255.0,
                                      true,
                                      {0.48145466f, 0.4578275f, 0.40821073f},
                                      {0.26862954f, 0.26130258f, 0.27577711f}};

/* What the published models' files say, which is what counts where a GGUF file is silent. */
static const struct family {
    const char *classes[3]; /* how the names of transformers' processors start */
    const char *marker;
    const char *placeholder;
    fr_filter filter;
    const fr_pixel_scaling *scaling;
    size_t least_pixels;
} FAMILIES[] = {
    [FR_PROCESSOR_IDEFICS3] =
        {{"Idefics3", "SmolVLM"}, "<image>", "<image>", FR_FILTER_LANCZOS, &CENTRED, 0},
    [FR_PROCESSOR_QWEN2_VL] =
        {{"Qwen2"}, "<|image_pad|>", "<|image_pad|>", FR_FILTER_BICUBIC, &CLIP, 3136},
    [FR_PROCESSOR_QWEN3_VL] =
        {{"Qwen2", "Qwen3"}, "<|image_pad|>", "<|image_pad|>", FR_FILTER_BICUBIC, &CENTRED, 65536},
    [FR_PROCESSOR_GEMMA3] =
        {{"Gemma3"}, "<start_of_image>", "<image_soft_token>", FR_FILTER_BILINEAR, &CENTRED, 0},
    [FR_PROCESSOR_GEMMA4] = {{"Gemma4"}, "<|image|>", "<|image|>", FR_FILTER_BICUBIC, &UNIT, 0},
};

typedef struct reader {
    const fr_json *settings; /* of the image processor, or all of a GGUF file's */
    const fr_json *outer;    /* of the processor that holds it, or NULL */
    fr_processor *processor;
    fr_error *error;
} reader;

/* ---- Values. One that is absent leaves its default. ---- */

static fr_status fail_value(const reader *r, const char *key, const char *expected)
{
    return fr_fail(r->error, FR_ERR_MALFORMED, "the image processor's %s must be %s", key,
                   expected);
}

static fr_status refuse(const reader *r, const char *setting)
{
    return fr_fail(r->error, FR_ERR_UNSUPPORTED, "the image processor's %s is not supported",
                   setting);
}

static fr_status read_count(const reader *r, const fr_json *object, const char *key, size_t *count)
{
    const fr_json *value = fr_json_get(object, key);
    int64_t integer = 0;
    if (!value) return FR_OK;
    if (!fr_json_integer(value, &integer) || integer < 1 || integer > INT32_MAX)
        return fail_value(r, key, "a positive whole number");
    *count = (size_t)integer;
    return FR_OK;
}

static fr_status read_flag(const reader *r, const char *key, bool *flag)
{
    const fr_json *value = fr_json_get(r->settings, key);
    if (value && !fr_json_is(value, FR_JSON_BOOL)) return fail_value(r, key, "true or false");
    *flag = fr_json_bool(value, *flag);
    return FR_OK;
}

static fr_status read_colours(const reader *r, const char *key, float colours[3])
{
    const fr_json *value = fr_json_get(r->settings, key);
    const bool is_list = fr_json_is(value, FR_JSON_ARRAY);
    for (size_t c = 0; value && c < 3; c++) {
        const bool fits = !is_list || value->count == 1 || value->count == 3;
        const fr_json *item = is_list && fits ? &value->items[c % value->count] : value;
        if (!fr_json_is(item, FR_JSON_NUMBER)) return fail_value(r, key, "one number or three");
        colours[c] = (float)item->number;
    }
    return FR_OK;
}

static fr_status expect(const reader *r, const fr_json *object, const char *key, size_t wanted)
{
    size_t given = wanted;
    FR_TRY(read_count(r, object, key, &given));
    if (given == wanted) return FR_OK;
    return fr_fail(r->error, FR_ERR_MALFORMED,
                   "the image processor's %s is %zu, but the vision tower takes %zu", key, given,
                   wanted);
}

/* Pillow's numbers, less one. */
static const fr_filter FILTERS[] = {FR_FILTER_LANCZOS, FR_FILTER_BILINEAR, FR_FILTER_BICUBIC};

static fr_status read_filter(const reader *r, const char *key)
{
    const fr_json *value = fr_json_get(r->settings, key);
    int64_t number = 0;
    if (!value) return FR_OK;
    if (!fr_json_integer(value, &number) || number < 1 || number > 3)
        return refuse(r, "resample other than 1 (Lanczos), 2 (bilinear) or 3 (bicubic)");
    r->processor->filter = FILTERS[number - 1];
    return FR_OK;
}

static fr_status read_most_tokens(const reader *r, const char *key)
{
    FR_TRY(read_count(r, r->settings, key, &r->processor->most_tokens));
    return r->processor->most_tokens <= MOST_TOKENS ? FR_OK : fail_value(r, key, "at most 16384");
}

static void read_factor(const reader *r, const char *key)
{
    const fr_json *factor = fr_json_get(r->settings, key);
    if (factor) r->processor->scaling.factor = fr_json_number(factor, NAN);
}

/* ---- Folders ---- */

static size_t tokens_of_square(fr_tower_input tower)
{
    const size_t across = tower.side / (tower.patch * tower.merge);
    return across * across;
}

static fr_status read_tiles(const reader *r, const fr_json *size, bool resizes)
{
    fr_processor *p = r->processor;
    if (resizes && size && !fr_json_get(size, "longest_edge"))
        return refuse(r, "size without a longest_edge");
    FR_TRY(read_count(r, size, "longest_edge", &p->tiles.longest_edge));
    if (!resizes) p->tiles.longest_edge = 0;
    FR_TRY(read_flag(r, "do_image_splitting", &p->tiles.splits));
    FR_TRY(expect(r, fr_json_get(r->settings, "max_image_size"), "longest_edge", p->tower.side));
    return expect(r, r->outer, "image_seq_len", tokens_of_square(p->tower));
}

static fr_status read_pixel_range(const reader *r, const fr_json *size)
{
    fr_processor *p = r->processor;
    p->pixels.least = (size_t)56 * 56; /* transformers' own, for a file that gives none */
    p->pixels.most = (size_t)28 * 28 * 1280;
    FR_TRY(read_count(r, size, "shortest_edge", &p->pixels.least));
    FR_TRY(read_count(r, size, "longest_edge", &p->pixels.most));
    const fr_json *const places[] = {size, r->settings}; /* of the older names, which win */
    for (size_t i = 0; i < FR_COUNT_OF(places); i++) {
        FR_TRY(read_count(r, places[i], "min_pixels", &p->pixels.least));
        FR_TRY(read_count(r, places[i], "max_pixels", &p->pixels.most));
    }
    FR_TRY(expect(r, r->settings, "patch_size", p->tower.patch));
    return expect(r, r->settings, "merge_size", p->tower.merge);
}

static fr_status read_square(const reader *r, const fr_json *size)
{
    const fr_tower_input tower = r->processor->tower;
    bool pans = false;
    FR_TRY(read_flag(r, "do_pan_and_scan", &pans));
    if (pans) return refuse(r, "do_pan_and_scan");
    if (fr_json_is(size, FR_JSON_OBJECT) && !fr_json_get(size, "height"))
        return refuse(r, "size without a height and a width");
    FR_TRY(expect(r, size, "height", tower.side));
    FR_TRY(expect(r, size, "width", tower.side));
    return expect(r, r->outer, "image_seq_length", tokens_of_square(tower));
}

static fr_status read_token_budget(const reader *r)
{
    fr_processor *p = r->processor;
    size_t patch = 16;
    size_t pooling = 3;
    FR_TRY(read_count(r, r->settings, "patch_size", &patch));
    FR_TRY(read_count(r, r->settings, "pooling_kernel_size", &pooling));
    if (patch * pooling != p->tower.patch * p->tower.merge)
        return fail_value(r, "patch_size and pooling_kernel_size", "those of the vision tower");
    return read_most_tokens(r, "max_soft_tokens");
}

static fr_status read_sizes(const reader *r)
{
    const fr_processor_kind kind = r->processor->tower.kind;
    const fr_json *size = fr_json_get(r->settings, "size");
    bool resizes = true;
    FR_TRY(read_flag(r, "do_resize", &resizes));
    if (kind == FR_PROCESSOR_IDEFICS3) return read_tiles(r, size, resizes);
    if (!resizes) return refuse(r, "do_resize of false");
    if (kind == FR_PROCESSOR_GEMMA3) return read_square(r, size);
    return kind == FR_PROCESSOR_GEMMA4 ? read_token_budget(r) : read_pixel_range(r, size);
}

static fr_status check_class(const reader *r)
{
    const char *name = fr_json_string(fr_json_get(r->settings, "image_processor_type"), NULL);
    if (!name) return FR_OK;
    for (const char *const *known = FAMILIES[r->processor->tower.kind].classes; *known; known++) {
        if (fr_text_starts_with(name, *known)) return FR_OK;
    }
    return fr_fail(r->error, FR_ERR_UNSUPPORTED,
                   "the image_processor_type '%.100s' is not supported for this model", name);
}

static fr_status read_optional(fr_arena *arena, const char *folder, const char *name,
                               const fr_json **json, fr_error *error)
{
    fr_buffer path = {0};
    fr_buffer_printf(&path, "%s/%s", folder, name);
    const fr_status status =
        path.failed ? fr_fail_memory(error) : fr_json_parse_file(arena, path.data, json, error);
    fr_buffer_free(&path);
    if (status != FR_OK) *json = NULL;
    return status == FR_ERR_NOT_FOUND ? FR_OK : status;
}

static fr_status read_folder(reader *r, fr_arena *arena, const char *folder)
{
    FR_TRY(read_optional(arena, folder, "processor_config.json", &r->outer, r->error));
    r->settings = fr_json_get(r->outer, "image_processor");
    if (!r->settings)
        FR_TRY(read_optional(arena, folder, "preprocessor_config.json", &r->settings, r->error));
    if (!r->settings)
        return fr_fail(r->error, FR_ERR_NOT_FOUND,
                       "%s has no preprocessor_config.json, which says how to resize images; if "
                       "the model was downloaded, pull it again",
                       folder);
    if (!fr_json_is(r->settings, FR_JSON_OBJECT)) return fail_value(r, "settings", "an object");
    FR_TRY(check_class(r));
    FR_TRY(read_sizes(r));
    FR_TRY(read_filter(r, "resample"));
    FR_TRY(read_flag(r, "do_rescale", &r->processor->scaling.rescales));
    FR_TRY(read_flag(r, "do_normalize", &r->processor->scaling.normalizes));
    read_factor(r, "rescale_factor");
    FR_TRY(read_colours(r, "image_mean", r->processor->scaling.mean));
    return read_colours(r, "image_std", r->processor->scaling.deviation);
}

/* ---- GGUF ---- */

#define CLIP_KEY(name) "clip.vision." name
#define OWN_KEY(name) "forerun.vision." name

/* Ollama keeps a tower in its model's file, and these keys under that model's architecture. */
static fr_status read_ollama_keys(const reader *r)
{
    fr_processor *p = r->processor;
    const char *architecture = fr_json_string(fr_json_get(r->settings, "general.architecture"), "");
    enum { LEAST, MOST, OLDER_LEAST, OLDER_MOST, MEAN, DEVIATION };
    static const char *const NAMES[] = {"shortest_edge", "longest_edge", "min_pixels",
                                        "max_pixels",    "image_mean",   "image_std"};
    char keys[FR_COUNT_OF(NAMES)][96];
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++)
        snprintf(keys[i], sizeof keys[i], "%.64s.vision.%s", architecture, NAMES[i]);
    FR_TRY(read_count(r, r->settings, keys[LEAST], &p->pixels.least));
    FR_TRY(read_count(r, r->settings, keys[MOST], &p->pixels.most));
    FR_TRY(read_count(r, r->settings, keys[OLDER_LEAST], &p->pixels.least));
    FR_TRY(read_count(r, r->settings, keys[OLDER_MOST], &p->pixels.most));
    FR_TRY(read_colours(r, keys[MEAN], p->scaling.mean));
    return read_colours(r, keys[DEVIATION], p->scaling.deviation);
}

/* The published models allow four times llama.cpp's limit, which takes a CPU many minutes. */
static fr_status read_pixel_keys(const reader *r)
{
    enum { USUAL_MOST_TOKENS = 4096 };
    fr_processor *p = r->processor;
    const size_t side = p->tower.patch * p->tower.merge;
    FR_TRY(read_ollama_keys(r));
    FR_TRY(read_count(r, r->settings, CLIP_KEY("image_min_pixels"), &p->pixels.least));
    FR_TRY(read_count(r, r->settings, CLIP_KEY("image_max_pixels"), &p->pixels.most));
    if (!p->pixels.most) p->pixels.most = FR_MAX(USUAL_MOST_TOKENS * side * side, p->pixels.least);
    return FR_OK;
}

static fr_status read_keys(const reader *r)
{
    fr_processor *p = r->processor;
    bool resizes = true;
    if (p->tower.kind == FR_PROCESSOR_QWEN2_VL || p->tower.kind == FR_PROCESSOR_QWEN3_VL)
        FR_TRY(read_pixel_keys(r));
    FR_TRY(read_count(r, r->settings, CLIP_KEY("preproc_image_size"), &p->tiles.longest_edge));
    FR_TRY(read_flag(r, OWN_KEY("do_resize"), &resizes));
    if (!resizes) p->tiles.longest_edge = 0;
    FR_TRY(read_flag(r, OWN_KEY("do_image_splitting"), &p->tiles.splits));
    FR_TRY(read_most_tokens(r, OWN_KEY("max_soft_tokens")));
    FR_TRY(read_filter(r, OWN_KEY("resample")));
    FR_TRY(read_flag(r, OWN_KEY("do_rescale"), &p->scaling.rescales));
    FR_TRY(read_flag(r, OWN_KEY("do_normalize"), &p->scaling.normalizes));
    read_factor(r, OWN_KEY("rescale_factor"));
    FR_TRY(read_colours(r, CLIP_KEY("image_mean"), p->scaling.mean));
    return read_colours(r, CLIP_KEY("image_std"), p->scaling.deviation);
}

static void write_sizes(const fr_processor *p, fr_gguf_writer *writer)
{
    switch (p->tower.kind) {
    case FR_PROCESSOR_IDEFICS3:
        if (p->tiles.longest_edge)
            fr_gguf_set_u32(writer, CLIP_KEY("preproc_image_size"),
                            (uint32_t)p->tiles.longest_edge);
        fr_gguf_set_bool(writer, OWN_KEY("do_resize"), p->tiles.longest_edge > 0);
        fr_gguf_set_bool(writer, OWN_KEY("do_image_splitting"), p->tiles.splits);
        break;
    case FR_PROCESSOR_QWEN2_VL:
    case FR_PROCESSOR_QWEN3_VL:
        fr_gguf_set_u32(writer, CLIP_KEY("image_min_pixels"), (uint32_t)p->pixels.least);
        fr_gguf_set_u32(writer, CLIP_KEY("image_max_pixels"), (uint32_t)p->pixels.most);
        break;
    case FR_PROCESSOR_GEMMA3: break;
    case FR_PROCESSOR_GEMMA4:
        fr_gguf_set_u32(writer, OWN_KEY("max_soft_tokens"), (uint32_t)p->most_tokens);
    }
}

void fr_processor_write(const fr_processor *processor, fr_gguf_writer *writer)
{
    write_sizes(processor, writer);
    for (uint32_t i = 0; i < FR_COUNT_OF(FILTERS); i++) {
        if (FILTERS[i] == processor->filter) fr_gguf_set_u32(writer, OWN_KEY("resample"), i + 1);
    }
    const fr_pixel_scaling *s = &processor->scaling;
    const fr_pixel_scaling *used = s->normalizes ? s : &UNIT; /* llama.cpp always normalises */
    fr_gguf_set_bool(writer, OWN_KEY("do_rescale"), s->rescales);
    fr_gguf_set_bool(writer, OWN_KEY("do_normalize"), s->normalizes);
    fr_gguf_set(writer, OWN_KEY("rescale_factor"), FR_GGUF_F64, &s->factor);
    fr_gguf_set_array(writer, CLIP_KEY("image_mean"), FR_GGUF_F32, used->mean, 3);
    fr_gguf_set_array(writer, CLIP_KEY("image_std"), FR_GGUF_F32, used->deviation, 3);
}

/* ---- Both ---- */

/* transformers folds the factor into the mean and the deviation, in floats. */
static fr_status fill_levels(const reader *r)
{
    const fr_pixel_scaling *s = &r->processor->scaling;
    const float inverse = s->rescales ? (float)(1 / s->factor) : 1;
    const float factor = s->rescales ? (float)s->factor : 1;
    for (size_t c = 0; c < 3; c++) {
        for (size_t byte = 0; byte < 256; byte++) {
            const float level =
                s->normalizes ? ((float)byte - s->mean[c] * inverse) / (s->deviation[c] * inverse)
                              : (float)byte * factor;
            if (!isfinite(level))
                return fail_value(r, "image_mean, image_std and rescale_factor",
                                  "numbers that give finite values");
            r->processor->levels[c][byte] = level;
        }
    }
    return FR_OK;
}

static fr_status fill_digest(fr_processor *p, fr_error *error)
{
    struct {
        uint64_t numbers[10];
        float levels[3][256];
    } all = {.numbers = {p->tower.kind, p->tower.patch, p->tower.merge, p->tower.side, p->filter,
                         p->tiles.longest_edge, p->tiles.splits, p->pixels.least, p->pixels.most,
                         p->most_tokens}};
    memcpy(all.levels, p->levels, sizeof all.levels);
    const bool hashed = EVP_Digest(&all, sizeof all, p->digest, NULL, EVP_sha256(), NULL);
    return hashed ? FR_OK : fr_fail_memory(error);
}

static fr_status check_tower(fr_tower_input tower, bool is_square, fr_error *error)
{
    const bool has_tokens =
        tower.patch && tower.patch <= MOST_PATCH && tower.merge && tower.merge <= MOST_MERGE;
    const bool has_side = tower.side && tower.side <= MOST_VIEW_SIDE;
    if (has_tokens && (!is_square || (has_side && tower.side / tower.patch % tower.merge == 0 &&
                                      tower.side >= tower.patch)))
        return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "a vision tower with patches of %zu pixels, merged by %zu, in images of %zu is "
                   "not supported",
                   tower.patch, tower.merge, tower.side);
}

fr_status fr_processor_read(const fr_checkpoint *checkpoint, fr_tower_input tower,
                            fr_processor *processor, fr_error *error)
{
    const bool is_square = tower.kind == FR_PROCESSOR_IDEFICS3 || tower.kind == FR_PROCESSOR_GEMMA3;
    FR_TRY(check_tower(tower, is_square, error));
    if (!is_square) tower.side = 0;
    const struct family *family = &FAMILIES[tower.kind];
    *processor = (fr_processor){
        .tower = tower,
        .marker = family->marker,
        .placeholder = family->placeholder,
        .filter = family->filter,
        .scaling = *family->scaling,
        .tiles = {4 * tower.side, true},
        .pixels = {.least = family->least_pixels},
        .most_tokens = 280,
    };
    reader r = {checkpoint->settings, NULL, processor, error};
    fr_arena arena = {0};
    const fr_status status = checkpoint->format == FR_FORMAT_GGUF
                                 ? read_keys(&r)
                                 : read_folder(&r, &arena, checkpoint->path);
    fr_arena_free(&arena);
    FR_TRY(status);
    FR_TRY(fill_levels(&r));
    return fill_digest(processor, error);
}
