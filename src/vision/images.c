#include "vision/images.h"

#include <assert.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "image/formats.h"
#include "model/runner.h"

fr_status fr_image_url(const void *bytes, size_t size, fr_text *url, fr_error *error)
{
    enum { MOST_HEAD = 64 };
    *url = (fr_text){0};
    const fr_text file = {(char *)bytes, size};
    fr_image_facts facts;
    FR_TRY(fr_image_measure(file, &facts, error));
    char *text = fr_alloc(MOST_HEAD + FR_DIV_UP(size, 3) * 4 + 1, 1);
    if (!text) return fr_fail_memory(error);
    const char *subtype = fr_image_format_of(file)->subtypes + 1;
    const int head =
        snprintf(text, MOST_HEAD, "data:image/%.*s;base64,", (int)strcspn(subtype, " "), subtype);
    const int body = EVP_EncodeBlock((unsigned char *)text + head, bytes, (int)size);
    *url = (fr_text){text, (size_t)head + (size_t)body};
    return FR_OK;
}

fr_images *fr_images_create(const fr_model *model, size_t pictures)
{
    fr_images *images = fr_alloc_zeroed(1, sizeof *images + pictures * sizeof(fr_picture));
    if (images) *images = (fr_images){.pictures = (fr_picture *)(images + 1), .model = model};
    return images;
}

void fr_images_free(fr_images *images)
{
    if (!images) return;
    for (fr_picture *p = images->pictures; p < images->pictures + images->picture_count; p++) {
        fr_text_free(&p->file);
        fr_image_layout_free(&p->layout);
    }
    fr_free(images->spans);
    fr_free(images->sources);
    fr_free(images);
}

fr_status fr_images_add(fr_images *images, const char *url, size_t size, fr_error *error)
{
    const fr_sight *sight = images->model->sight;
    fr_picture *picture = &images->pictures[images->picture_count++];
    fr_image_facts facts;
    FR_TRY(fr_image_from_url(url, size, &picture->file, error));
    FR_TRY(fr_image_measure(picture->file, &facts, error));
    picture->digest = fr_digest_chain(sight->identity, picture->file.data, picture->file.size);
    picture->decoding_bytes = facts.bytes;
    return fr_image_layout_make(&sight->processor, facts.size, &picture->layout, error);
}

bool fr_images_reserve(fr_images *images, size_t spans)
{
    fr_free(images->spans);
    fr_free(images->sources);
    images->span_count = 0;
    images->spans = fr_alloc(spans, sizeof *images->spans);
    images->sources = fr_alloc(spans, sizeof *images->sources);
    return images->spans && images->sources;
}

size_t fr_images_place(fr_images *images, const fr_picture *picture, size_t view, size_t first)
{
    assert(view < picture->layout.view_count);
    const fr_model *model = images->model;
    const fr_size grid = picture->layout.views[view].grid;
    const uint64_t form[] = {view, grid.width, grid.height};
    images->sources[images->span_count] = (fr_span_source){picture, .view = view};
    images->spans[images->span_count++] =
        (fr_kv_span){first, grid.width * grid.height, model->sight->bidirectional,
                     fr_digest_chain(picture->digest, form, sizeof form),
                     fr_has_rope_axes(model) ? grid.width : 0};
    return grid.width * grid.height;
}

size_t fr_images_whole_within(const fr_images *images, size_t count)
{
    for (size_t i = 0; images && i < images->span_count; i++) {
        const fr_kv_span *span = &images->spans[i];
        if (span->first + span->count > count) return FR_MIN(count, span->first);
    }
    return count;
}

fr_status fr_images_outline(const fr_images *images, fr_images **outline, fr_error *error)
{
    *outline = NULL;
    if (!images) return FR_OK;
    fr_images *made = fr_images_create(NULL, 0);
    if (made) made->spans = fr_alloc(images->span_count, sizeof *made->spans);
    if (!made || !made->spans) {
        fr_images_free(made);
        return fr_fail_memory(error);
    }
    for (; made->span_count < images->span_count; made->span_count++)
        made->spans[made->span_count] = images->spans[made->span_count];
    *outline = made;
    return FR_OK;
}

size_t fr_images_differ_at(const fr_images *a, const fr_images *b)
{
    const fr_digest root = {{0}};
    return fr_kv_spans_differ_at(fr_key_with(root, a), fr_key_with(root, b));
}
