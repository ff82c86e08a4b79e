/* From a URL to a tower's views, under the fault sweep. */
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "support/faults.h"
#include "support/testing.h"
#include "vision/layout.h"

/* Noise as Pillow saves it. The first two are turned by EXIF. */
static const char *const URLS[] = {
    ("data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAcAAAAFCAYAAACJmvbYAAAAGmVYSWZNTQAqAAAACAABAR"
     "IAAwAAAAEABgAAAAAAANZnS2kAAACYSURBVHicBcExi4EBAIDhd3GDzaRuUerK4hfID7gkJcOpW41uoM52umKysSiZrl"
     "tl0E36Bm41CImMBovhJkfyeh4aGtg8Rk2EEUjyLtOUm8/akIGxQ31M56+nPN7szyqY0+8u4P/2gGc+iFuFNvhkLfQaFA"
     "QBYWaLST7iiNM64xteRErP8+XV+u9EVi+7dPbBBXyV90V/WncSuEr2YGp1/wAAAABJRU5ErkJggg=="),
    ("data:image/jpeg;base64,/9j/4AAQSkZJRgABAQAAAQABAAD/4QAiRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAcAA"
     "AAAAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcpLDAxNDQ0Hyc5PTgyP"
     "C4zNDL/2wBDAQkJCQwLDBgNDRgyIRwhMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyMjIyM"
     "jIyMjL/wAARCAAFAAcDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAX/xAAfEAABBAICAwAAAAAAAAAAAAACA"
     "QMEBQASEyEiQYH/xAAVAQEBAAAAAAAAAAAAAAAAAAAFBv/EACARAAIBBAEFAAAAAAAAAAAAAAECAwAEESEFElFhgaH/2"
     "gAMAwEAAhEDEQA/ALQ1HPexbSZI3csY7ZKDLQgjWwEfiS7F6RO17+CgsYw9EWVepxkgsPQYgfKm7zmr6K5kjR8AHWh2H"
     "iv/2Q=="),
    ("data:image/webp;base64,UklGRpoAAABXRUJQVlA4TI4AAAAvBgABAGBSbXuVr8LsEqzK1D3H7PRVrcAASQ0cmgb0A"
     "PfVYBPbdpRXxU3MpEoEREH6DbBBSYuE1QUyaNfLKrZtJec9nBJWgyGS6yet6OHWgQB++h8cODgVNgBsfSsoZ8PZuQqOi"
     "1L/M+YGrgk/B3Uh+0iAmNHiQgCACYTjpzUB3tCx59vywOtDmvFUxNAB"),
    ("data:image/gif;base64,R0lGODlhBQARAIEAAJf5d5mlbeUiZy8UliH5BAEAAAAALAAAAAAFABEAAAg0AAEEECBgQI"
     "AAAgMYFIAQAMEBBCMOcAhgIoCLCAdMLEjxIUSNGjl2FIBx5EWICjeeTDkxIAA7"),
};

static fr_status cut(const fr_bitmap *picture, uint64_t *digest, fr_error *error)
{
    static const fr_processor TILES = {
        .tower = {FR_PROCESSOR_IDEFICS3, .patch = 2, .merge = 2, .side = 8},
        .placeholder = "<image>",
        .tiles = {.longest_edge = 10, .splits = true},
    };
    fr_image_layout layout;
    fr_bitmap views[FR_MAX_IMAGE_VIEWS];
    FR_TRY(fr_image_layout_make(&TILES, picture->size, &layout, error));
    const fr_status status = fr_image_layout_cut(&TILES, &layout, picture, views, error);
    *digest = XXH3_64bits(layout.text.data, layout.text.size);
    for (size_t i = 0; status == FR_OK && i < layout.view_count; i++) {
        const fr_size size = views[i].size;
        *digest = XXH3_64bits_withSeed(views[i].pixels, 3 * size.width * size.height, *digest);
        fr_bitmap_free(&views[i]);
    }
    fr_image_layout_free(&layout);
    return status;
}

static fr_status look(void *url, uint64_t *digest, fr_error *error)
{
    fr_text file;
    fr_bitmap picture;
    FR_TRY(fr_image_from_url(url, strlen(url), &file, error));
    fr_status status = fr_image_decode(file, &picture, error);
    if (status == FR_OK) status = cut(&picture, digest, error);
    fr_bitmap_free(&picture);
    fr_text_free(&file);
    return status;
}

static void decoding_and_cutting(void **state)
{
    (void)state;
    for (size_t i = 0; i < FR_COUNT_OF(URLS); i++)
        sweep(&(scenario){.name = "an image", .user = (void *)URLS[i], .run = look});
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(decoding_and_cutting)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
