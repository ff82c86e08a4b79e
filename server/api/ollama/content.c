#include "server/api/ollama/content.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "server/api/images.h"

#define TAG "[img"

/* Where an image stands in the text. One without a tag has {0, 0}. */
typedef struct place {
    size_t start;
    size_t end;
    size_t image;
} place;

/* `*number` is SIZE_MAX for a bare tag. Returns the tag's size, or 0 if there is none. */
static size_t read_tag(const char *tag, size_t *number)
{
    char *end = (char *)tag + strlen(TAG);
    *number = SIZE_MAX;
    if (*end == '-' && isdigit((uint8_t)end[1])) {
        const unsigned long given = strtoul(end + 1, &end, 10);
        *number = FR_MIN(given, SIZE_MAX - 1);
    }
    return *end == ']' ? (size_t)(end + 1 - tag) : 0;
}

/* A tag that names none of these images, or one that has its place already, stays text. */
static void place_tags(fr_json text, bool numbered, size_t earlier, place *places, size_t count)
{
    const char *end = text.text + text.count;
    size_t next = 0, number;
    for (const char *at = text.text; (at = memmem(at, (size_t)(end - at), TAG, strlen(TAG)));
         at++) {
        const size_t size = read_tag(at, &number), start = (size_t)(at - text.text);
        if (!size || numbered != (number != SIZE_MAX)) continue;
        while (next < count && places[next].end) next++;
        const size_t image = numbered ? number - earlier : next;
        if (image < count && !places[image].end)
            places[image] = (place){start, start + size, image};
    }
}

static int by_position(const void *a, const void *b)
{
    const place *p = a, *q = b;
    if (p->end != q->end) return p->end < q->end ? -1 : 1;
    return (p->image > q->image) - (p->image < q->image);
}

static void add_words(transcript *t, fr_json text, size_t start, size_t end)
{
    if (end > start) add_text(t, text.text + start, end - start);
}

fr_status add_text_and_images(transcript *t, const fr_json *holder, const char *key,
                              size_t *earlier, fr_error *error)
{
    const fr_json *given, *images;
    FR_TRY(get_field(holder, key, FR_JSON_STRING, &given, error));
    FR_TRY(get_field(holder, "images", FR_JSON_ARRAY, &images, error));
    const fr_json text = given ? *given : FR_JSON("");
    const size_t count = images ? images->count : 0;
    if (count == 0) {
        add_words(t, text, 0, text.count);
        return FR_OK;
    }
    place *places = fr_arena_alloc(&t->job->parsed, count, sizeof *places);
    if (!places) return fr_fail_memory(error);
    for (size_t i = 0; i < count; i++) places[i].image = i;
    place_tags(text, true, *earlier, places, count);
    place_tags(text, false, *earlier, places, count);
    qsort(places, count, sizeof *places, by_position);
    *earlier += count;

    size_t read = 0;
    for (const place *p = places; p < places + count; read = p++->end) {
        fr_json image;
        add_words(t, text, read, p->start);
        FR_TRY(read_listed_image(t->job, &images->items[p->image], &image, error));
        FR_TRY(add_media(t, &image, error));
    }
    add_words(t, text, read, text.count);
    return FR_OK;
}
