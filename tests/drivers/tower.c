/* tower MODEL PROJECTOR|- PICTURE OUT [TIER|- THREADS STEP_ROWS [VIEWS]]
 *
 * Writes the tower's rows for the picture's views, or for the first of them, to OUT as floats. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "vision/tower.h"

static fr_error error;

static void check(fr_status status)
{
    if (status == FR_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(1);
}

static const char *unless_dash(const char *text)
{
    return strcmp(text, "-") ? text : NULL;
}

static void encode(const fr_tower *tower, const fr_bitmap *view, size_t tokens,
                   const fr_encoding_options *options, FILE *out)
{
    const fr_tower_info *info = fr_tower_get_info(tower);
    const size_t count = tokens * (1 + info->deepstack) * info->width;
    float *rows = fr_alloc(count, sizeof *rows);
    fr_encoding *encoding = NULL;
    const double start = fr_now_ms();
    check(fr_encoding_start(tower, view, options, rows, &encoding, &error));
    size_t steps = 0;
    double longest = 0; /* in this thread's own time, which a busy machine does not stretch */
    for (bool done = false; !done; steps++) {
        const double before = fr_thread_ms();
        check(fr_encoding_step(encoding, &done, &error));
        longest = FR_MAX(longest, fr_thread_ms() - before);
    }
    fr_encoding_free(encoding);
    printf("%zu tokens, %zu steps, %.0f ms, the longest %.0f ms\n", tokens, steps,
           fr_now_ms() - start, longest);
    fwrite(rows, sizeof *rows, count, out);
    fr_free(rows);
}

int main(int argc, char **argv)
{
    if (argc < 5) return 2;
    const size_t threads = argc > 7 ? strtoul(argv[6], NULL, 10) : 1;
    fr_encoding_options encoding = {.step_rows = argc > 7 ? strtoul(argv[7], NULL, 10) : 0};
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.describe_only = true;
    options.no_mmproj = true;
    options.cpu_tier = argc > 7 ? unless_dash(argv[5]) : NULL;
    fr_model *model = NULL;
    fr_tower *tower = NULL;
    check(fr_model_open(argv[1], &options, &model, &error));
    check(fr_tower_open(model, unless_dash(argv[2]), &tower, &error));
    check(fr_tower_load(tower, threads, &error));
    check(fr_pool_create(threads, &encoding.pool, &error));

    const fr_processor *processor = &fr_tower_get_info(tower)->processor;
    fr_text file = {0};
    fr_bitmap picture = {0}, views[FR_MAX_IMAGE_VIEWS];
    fr_image_layout layout = {0};
    check(fr_read_bytes(argv[3], FR_MAX_IMAGE_BYTES, &file, &error));
    check(fr_image_decode(file, &picture, &error));
    check(fr_image_layout_make(processor, picture.size, &layout, &error));
    check(fr_image_layout_cut(processor, &layout, &picture, views, &error));

    FILE *out = fopen(argv[4], "wb");
    if (!out) return 2;
    const size_t wanted = argc > 8 ? strtoul(argv[8], NULL, 10) : layout.view_count;
    for (size_t i = 0; i < layout.view_count; i++) {
        const fr_size grid = layout.views[i].grid;
        if (i < wanted) encode(tower, &views[i], grid.width * grid.height, &encoding, out);
        fr_bitmap_free(&views[i]);
    }
    fr_image_layout_free(&layout);
    fr_bitmap_free(&picture);
    fr_text_free(&file);
    fr_pool_free(encoding.pool);
    fr_tower_close(tower);
    fr_model_close(model);
    return fclose(out) != 0;
}
