/* Sizes are worked out in doubles, step by step as transformers does it, since another order of
 * operations rounds some of them differently. */
#include "vision/layout.h"

#include <assert.h>
#include <math.h>

#include "base/alloc.h"

enum { TILED_MOST_SIDE = 4096, QWEN_MOST_ASPECT = 200 };

typedef struct planner {
    const fr_processor *processor;
    fr_image_layout *layout;
    fr_buffer text;
    fr_error *error;
} planner;

static fr_region whole(fr_size size)
{
    return (fr_region){0, 0, size};
}

static size_t token_side(const fr_processor *processor)
{
    return processor->tower.patch * processor->tower.merge;
}

static fr_status expect_views(const planner *p, size_t count)
{
    if (count > FR_MAX_IMAGE_VIEWS)
        return fr_fail(p->error, FR_ERR_LIMIT,
                       "the image would be cut into %zu views, and the limit is %d", count,
                       FR_MAX_IMAGE_VIEWS);
    p->layout->views = fr_alloc(count, sizeof *p->layout->views);
    return p->layout->views ? FR_OK : fr_fail_memory(p->error);
}

static void add_view(planner *p, fr_region cut, fr_size size)
{
    const size_t unit = token_side(p->processor);
    const fr_size grid = {size.width / unit, size.height / unit};
    p->layout->views[p->layout->view_count++] = (fr_image_view){size, grid, p->text.size, cut};
    p->layout->token_count += grid.width * grid.height;
    for (size_t i = 0; i < grid.width * grid.height; i++)
        fr_buffer_puts(&p->text, p->processor->placeholder);
}

static fr_status plan_one_view(planner *p, const char *before, fr_size size, const char *after)
{
    if (size.width * size.height > FR_MAX_IMAGE_PIXELS)
        return fr_fail(p->error, FR_ERR_LIMIT,
                       "the image would be resized to %zu x %zu pixels, and the limit is %d in all",
                       size.width, size.height, FR_MAX_IMAGE_PIXELS);
    FR_TRY(expect_views(p, 1));
    fr_buffer_puts(&p->text, before);
    add_view(p, whole(p->layout->picture), size);
    fr_buffer_puts(&p->text, after);
    return FR_OK;
}

/* ---- Idefics3: square tiles, and then the whole picture as one more ---- */

/* The shorter side is rounded down, and then up to a multiple of `unit`. */
static fr_size with_longer_side(fr_size size, size_t longer, size_t unit)
{
    const double aspect = (double)size.width / (double)size.height;
    const bool is_wide = size.width >= size.height;
    const size_t exact = (size_t)(is_wide ? (double)longer / aspect : (double)longer * aspect);
    const size_t shorter = FR_MAX(FR_ROUND_UP(exact, unit), 1);
    return is_wide ? (fr_size){longer, shorter} : (fr_size){shorter, longer};
}

static size_t longer_side(fr_size size)
{
    return FR_MAX(size.width, size.height);
}

static fr_status plan_tiles(planner *p)
{
    fr_image_layout *layout = p->layout;
    const size_t side = p->processor->tower.side;
    const fr_size tile = {side, side};
    fr_size size = layout->picture;
    if (p->processor->tiles.longest_edge) {
        size = with_longer_side(size, p->processor->tiles.longest_edge, 2);
        if (longer_side(size) > TILED_MOST_SIDE) size = with_longer_side(size, TILED_MOST_SIDE, 1);
        layout->stages[layout->stage_count++] = size;
    }
    fr_size tiles = {0, 0};
    if (p->processor->tiles.splits) {
        size = with_longer_side(size, FR_ROUND_UP(longer_side(size), side), side);
        size = (fr_size){FR_MAX(size.width, side), FR_MAX(size.height, side)};
        layout->stages[layout->stage_count++] = size;
        if (longer_side(size) > side) tiles = (fr_size){size.width / side, size.height / side};
    }

    FR_TRY(expect_views(p, tiles.width * tiles.height + 1));
    for (size_t y = 0; y < tiles.height; y++) {
        for (size_t x = 0; x < tiles.width; x++) {
            fr_buffer_printf(&p->text, "<fake_token_around_image><row_%zu_col_%zu>", y + 1, x + 1);
            add_view(p, (fr_region){x * side, y * side, tile}, tile);
        }
        fr_buffer_puts(&p->text, y + 1 < tiles.height ? "\n" : "\n\n");
    }
    fr_buffer_puts(&p->text, "<fake_token_around_image><global-img>");
    add_view(p, whole(size), tile);
    fr_buffer_puts(&p->text, "<fake_token_around_image>");
    return FR_OK;
}

/* ---- Qwen: the nearest whole tokens, within a range of pixels ---- */

static fr_status plan_nearest(planner *p)
{
    const fr_size picture = p->layout->picture;
    if (longer_side(picture) > QWEN_MOST_ASPECT * FR_MIN(picture.width, picture.height))
        return fr_fail(p->error, FR_ERR_LIMIT,
                       "the image has %zu x %zu pixels, and this model takes none whose one side "
                       "is more than %d times the other",
                       picture.width, picture.height, QWEN_MOST_ASPECT);
    const double unit = (double)token_side(p->processor);
    const double width = (double)picture.width;
    const double height = (double)picture.height;
    const double least = (double)p->processor->pixels.least;
    const double most = (double)p->processor->pixels.most;
    double columns = rint(width / unit);
    double rows = rint(height / unit);
    const double pixels = columns * rows * unit * unit;
    if (pixels > most) {
        const double shrink = sqrt(width * height / most);
        columns = FR_MAX(floor(width / shrink / unit), 1);
        rows = FR_MAX(floor(height / shrink / unit), 1);
    } else if (pixels < least) {
        const double grow = sqrt(least / (width * height));
        columns = ceil(width * grow / unit);
        rows = ceil(height * grow / unit);
    }
    return plan_one_view(p, "", (fr_size){(size_t)(columns * unit), (size_t)(rows * unit)}, "");
}

/* ---- Gemma 4: as large as a number of tokens allows ---- */

static fr_status plan_largest(planner *p)
{
    const fr_size picture = p->layout->picture;
    const size_t unit = token_side(p->processor);
    const size_t most = p->processor->most_tokens;
    const double scale =
        sqrt((double)(most * unit * unit) / (double)(picture.width * picture.height));
    fr_size grid = {(size_t)(scale * (double)picture.width / (double)unit),
                    (size_t)(scale * (double)picture.height / (double)unit)};
    if (grid.height == 0) grid = (fr_size){FR_MIN(picture.width / picture.height, most), 1};
    if (grid.width == 0) grid = (fr_size){1, FR_MIN(picture.height / picture.width, most)};
    return plan_one_view(p, "<|image>", (fr_size){grid.width * unit, grid.height * unit},
                         "<image|>");
}

static fr_status plan(planner *p)
{
    const fr_tower_input tower = p->processor->tower;
    switch (tower.kind) {
    case FR_PROCESSOR_IDEFICS3: return plan_tiles(p);
    case FR_PROCESSOR_QWEN2_VL:
    case FR_PROCESSOR_QWEN3_VL: return plan_nearest(p);
    case FR_PROCESSOR_GEMMA3:
        return plan_one_view(p, "\n\n<start_of_image>", (fr_size){tower.side, tower.side},
                             "<end_of_image>\n\n");
    case FR_PROCESSOR_GEMMA4: break;
    }
    return plan_largest(p);
}

fr_status fr_image_layout_make(const fr_processor *processor, fr_size picture,
                               fr_image_layout *layout, fr_error *error)
{
    *layout = (fr_image_layout){.picture = picture};
    planner p = {processor, layout, .error = error};
    fr_status status = plan(&p);
    if (status == FR_OK) status = fr_buffer_finish(&p.text, &layout->text, error);
    fr_buffer_free(&p.text);
    if (status != FR_OK) fr_image_layout_free(layout);
    return status;
}

void fr_image_layout_free(fr_image_layout *layout)
{
    fr_free(layout->views);
    fr_text_free(&layout->text);
    *layout = (fr_image_layout){0};
}

fr_status fr_image_layout_cut(const fr_processor *processor, const fr_image_layout *layout,
                              const fr_bitmap *picture, fr_bitmap *views, fr_error *error)
{
    assert(picture->size.width == layout->picture.width);
    assert(picture->size.height == layout->picture.height);
    fr_status status = FR_OK;
    fr_bitmap stage = {0};
    for (size_t i = 0; status == FR_OK && i < layout->stage_count; i++) {
        fr_bitmap next;
        status = fr_bitmap_resample(picture, whole(picture->size), layout->stages[i],
                                    processor->filter, &next, error);
        fr_bitmap_free(&stage);
        stage = next;
        picture = &stage;
    }
    for (size_t i = 0; i < layout->view_count; i++) {
        const fr_image_view *view = &layout->views[i];
        views[i] = (fr_bitmap){0};
        if (status != FR_OK) continue;
        status =
            fr_bitmap_resample(picture, view->cut, view->size, processor->filter, &views[i], error);
    }
    for (size_t i = 0; status != FR_OK && i < layout->view_count; i++) fr_bitmap_free(&views[i]);
    fr_bitmap_free(&stage);
    return status;
}

size_t fr_image_layout_bytes(const fr_processor *processor, const fr_image_layout *layout)
{
    size_t pixels = 0, work = 0;
    for (size_t i = 0; i < layout->stage_count; i++) {
        const fr_size from = i ? layout->stages[i - 1] : layout->picture, to = layout->stages[i];
        pixels += to.width * to.height;
        work = FR_MAX(work, fr_resampling_bytes(from, to, processor->filter));
    }
    for (const fr_image_view *v = layout->views; v < layout->views + layout->view_count; v++) {
        pixels += v->size.width * v->size.height;
        work = FR_MAX(work, fr_resampling_bytes(v->cut.size, v->size, processor->filter));
    }
    return 3 * pixels + work;
}
