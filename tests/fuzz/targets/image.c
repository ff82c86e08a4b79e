/* image.c - a picture. An input is a data: URL, or else a file's bytes. */
#include "fuzz.h"
#include "image/resample.h"

enum { MOST_PIXELS = 1 << 18 }; /* more would only take longer */

static bool decode(fr_text file)
{
    fr_error error;
    fr_image_facts facts;
    fr_bitmap picture, small;
    if (!SUCCEEDS(fr_image_measure(file, &facts, &error))) return false;
    const fr_size size = facts.size;
    if (size.width * size.height > MOST_PIXELS) return true;
    const bool is_sound = SUCCEEDS(fr_image_verify(file, &error));
    REQUIRE(SUCCEEDS(fr_image_decode(file, &picture, &error)) == is_sound);
    if (!is_sound) return false;
    REQUIRE(picture.size.width == size.width && picture.size.height == size.height);
    REQUIRE(fr_bitmap_resample(&picture, (fr_region){0, 0, size}, (fr_size){9, 1 + file.size % 99},
                               (fr_filter)(file.size % 3), &small, &error) == FR_OK);
    fr_bitmap_free(&small);
    fr_bitmap_free(&picture);
    return true;
}

static bool run(fuzz_input input)
{
    fr_error error;
    char *copy = fuzz_exact_copy(input);
    fr_text file = {0};
    const bool taken =
        fuzz_starts_with(input, "data:")
            ? SUCCEEDS(fr_image_from_url(copy, input.size, &file, &error)) && decode(file)
            : decode((fr_text){copy, input.size});
    fr_text_free(&file);
    fr_free(copy);
    return taken;
}

/* The files that the URLs among the seeds hold. */
static void add_files(fuzz_corpus *corpus)
{
    const size_t urls = corpus->count;
    for (size_t i = 0; i < urls; i++) {
        fr_text file;
        const fr_text url = corpus->inputs[i];
        REQUIRE(fr_image_from_url(url.data, url.size, &file, NULL) == FR_OK);
        fuzz_add(corpus, file.data, file.size);
        fr_text_free(&file);
    }
}

const fuzz_target FUZZ_IMAGE = {"image", run, add_files, 4000};
