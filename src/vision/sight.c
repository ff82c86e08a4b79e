/* Opens a model with its tower. One that was not asked for never keeps the model from running. */
#include "vision/sight.h"

#include <string.h>

#include "base/alloc.h"
#include "hub/projector.h"
#include "hub/resolve.h"

enum { USUAL_TOKENS = 1024 }; /* of a view, which the budget tries hard to leave room for */

uint64_t fr_view_bytes(const fr_model *model, size_t tokens, size_t threads)
{
    const fr_sight *sight = model->sight;
    return fr_encoding_bytes(sight->tower, tokens, threads) +
           tokens * sight->row_floats * sizeof(float);
}

/* A square picture has the most: its tiles, and the whole. */
static void bound_tiles(fr_processor *p, size_t views)
{
    size_t along = 1;
    while ((along + 1) * (along + 1) < views) along++;
    const size_t edge = along * p->tower.side;
    if (!p->tiles.longest_edge || edge < p->tiles.longest_edge) p->tiles.longest_edge = edge;
}

/* Returns the most tokens that a view can then have. */
static size_t bound_views(fr_processor *p, size_t least, size_t most)
{
    const size_t side = p->tower.patch * p->tower.merge, area = side * side;
    switch (p->tower.kind) {
    case FR_PROCESSOR_QWEN2_VL:
    case FR_PROCESSOR_QWEN3_VL:
        p->pixels.most = most ? most * area : FR_MAX(p->pixels.most, least * area);
        p->pixels.least = least ? least * area : FR_MIN(p->pixels.least, p->pixels.most);
        return p->pixels.most / area;
    case FR_PROCESSOR_GEMMA4:
        p->most_tokens = most ? most : FR_MAX(p->most_tokens, least);
        return p->most_tokens;
    case FR_PROCESSOR_IDEFICS3:
        if (most) bound_tiles(p, most / (p->tower.side * p->tower.side / area));
        break;
    case FR_PROCESSOR_GEMMA3: break;
    }
    return p->tower.side * p->tower.side / area;
}

/* Some GGUF files lack it. Only samplers and drafters see it, so any token will do for those. */
static fr_status find_placeholder(const fr_model *model, fr_sight *sight, fr_error *error)
{
    const char *text = sight->processor.placeholder;
    fr_tokens tokens;
    FR_TRY(fr_tokenize(model->tokenizer, text, strlen(text), FR_TOKENIZE_PARSE_SPECIAL, &tokens,
                       error));
    sight->placeholder = tokens.count == 1 ? tokens.ids[0] : 0;
    fr_tokens_free(&tokens);
    return FR_OK;
}

static void close_sight(fr_sight *sight)
{
    fr_tower_close(sight->tower);
}

static fr_status describe(fr_model *model, fr_sight *sight, const fr_model_options *options,
                          fr_error *error)
{
    const fr_tower_info *tower = fr_tower_get_info(sight->tower);
    fr_processor *p = &sight->processor;
    *p = tower->processor;
    sight->most_tokens =
        bound_views(p, (size_t)options->image_min_tokens, (size_t)options->image_max_tokens);
    const uint64_t bounds[] = {p->pixels.least, p->pixels.most, p->most_tokens,
                               p->tiles.longest_edge};
    sight->identity = fr_digest_chain(tower->identity, bounds, sizeof bounds);
    sight->bidirectional = tower->bidirectional;
    sight->deepstack = tower->deepstack;
    sight->row_floats = (1 + tower->deepstack) * tower->width;
    FR_TRY(find_placeholder(model, sight, error));

    model->sight = sight;
    model->close_sight = close_sight;
    const uint64_t work =
        fr_view_bytes(model, FR_MIN(sight->most_tokens, USUAL_TOKENS), (size_t)model->info.threads);
    sight->info = (fr_vision_info){tower->family, tower->path, tower->weight_bytes + work};
    model->info.vision = &sight->info;
    return FR_OK;
}

static fr_status open_tower(fr_model *model, const char *path, const fr_model_options *options,
                            fr_error *error)
{
    const char *projector = options->mmproj;
    const bool is_gguf = model->checkpoint->format == FR_FORMAT_GGUF;
    const bool has_own = fr_has_own_tower(model->checkpoint);
    if (!projector && !has_own && is_gguf)
        FR_TRY(fr_hub_find_projector(&model->arena, path, &projector, error));
    if (!projector && !has_own)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "it has no vision tower%s",
                       is_gguf ? ", and no mmproj file is beside it" : "");
    fr_sight *sight = fr_arena_alloc(&model->arena, 1, sizeof *sight);
    if (!sight) return fr_fail_memory(error);
    FR_TRY(fr_tower_open(model, projector, &sight->tower, error));
    const fr_status status = describe(model, sight, options, error);
    if (status != FR_OK) fr_tower_close(sight->tower);
    return status;
}

static fr_status add_sight(fr_model *model, const char *path, const fr_model_options *options,
                           fr_error *error)
{
    if (options->image_max_tokens && options->image_min_tokens > options->image_max_tokens)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "`image_min_tokens` is %d, but `image_max_tokens` only %d",
                       options->image_min_tokens, options->image_max_tokens);
    fr_error why;
    fr_status status = options->no_mmproj ? fr_fail(&why, FR_ERR_UNSUPPORTED, "`no_mmproj` is set")
                                          : fr_require_generator(model, &why);
    if (status == FR_OK) status = open_tower(model, path, options, &why);
    if (status == FR_OK) return FR_OK;
    if (status == FR_ERR_MEMORY || (options->mmproj && !options->no_mmproj)) {
        if (error) *error = why;
        return status;
    }
    model->info.no_vision = fr_arena_text(&model->arena, why.message, strlen(why.message));
    return model->info.no_vision ? FR_OK : fr_fail_memory(error);
}

fr_status fr_model_open(const char *path, const fr_model_options *options, fr_model **model,
                        fr_error *error)
{
    return fr_model_open_with(path, options, add_sight, model, error);
}

fr_hub_loader fr_seeing_loader(void)
{
    fr_hub_loader loader = fr_model_loader;
    loader.check_tower = fr_tower_check;
    return loader;
}

fr_status fr_resolve(const char *name, const fr_resolve_options *options, fr_text *path,
                     fr_error *error)
{
    const fr_hub_loader loader = fr_seeing_loader();
    return fr_hub_resolve(name, options, &loader, path, error);
}
