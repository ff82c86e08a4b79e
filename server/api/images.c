#include "server/api/images.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/text.h"

enum { LONGEST_LINK = 8192, LONGEST_LABEL = 100 };

#define DATA "data:"
#define BASE64 ";base64,"

typedef struct source {
    const fr_json *text; /* a URL or base64; NULL for a file that another server holds */
    const char *label;   /* its media type, if that stands apart; or "" */
} source;

/* False for what is no image. */
static bool find_source(const fr_json *content, source *found)
{
    const fr_json *url = fr_json_get(content, "image_url"), *own = fr_json_get(content, "source");
    *found = (source){.label = ""};
    if (is_type(content, "image") && own) { /* Anthropic's */
        found->text = fr_json_get(own, is_type(own, "url") ? "url" : "data");
        found->label = fr_json_string(fr_json_get(own, "media_type"), "");
    } else if (is_type(content, "image")) { /* MCP's */
        found->text = fr_json_get(content, "data");
        found->label = fr_json_string(fr_json_get(content, "mimeType"), "");
    } else if (is_type(content, "image_url") || is_type(content, "input_image") ||
               is_type(content, "computer_screenshot")) {
        found->text = fr_json_is(url, FR_JSON_OBJECT) ? fr_json_get(url, "url") : url;
    } else {
        return false;
    }
    if (!fr_json_is(found->text, FR_JSON_STRING)) found->text = NULL;
    return true;
}

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

/* Base64 has neither the colon of a URL nor the dot of a file's name. */
static bool is_elsewhere(source s)
{
    return !s.text || (!starts_with(s.text->text, DATA) && s.text->count <= LONGEST_LINK &&
                       strpbrk(s.text->text, ":."));
}

/* An agent's tools return these in good faith, so they are left out rather than called damaged. */
static bool is_other_format(source s)
{
    static const char *const TYPES[] = {"image/svg",  "image/bmp",  "image/tiff",   "image/heic",
                                        "image/heif", "image/avif", "image/x-icon", "image/jxl"};
    const char *label = starts_with(s.text->text, DATA) ? s.text->text + strlen(DATA) : s.label;
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        if (starts_with(label, TYPES[i])) return true;
    }
    return false;
}

/* Such a label tells the library nothing, so the base64 need not be copied behind it. */
static bool is_plainly_true(source s)
{
    static const char *const STARTS[][2] = {{"image/png", "iVBORw0KGgo"},
                                            {"image/jpeg", "/9j/"},
                                            {"image/gif", "R0lGOD"},
                                            {"image/webp", "UklGR"}};
    for (size_t i = 0; i < FR_COUNT_OF(STARTS); i++) {
        if (strcmp(s.label, STARTS[i][0]) == 0)
            return fr_text_starts_with(s.text->text, STARTS[i][1]);
    }
    return !*s.label;
}

static fr_json url_of(job *j, source s)
{
    if (is_plainly_true(s) || starts_with(s.text->text, DATA)) return *s.text;
    char head[sizeof DATA + LONGEST_LABEL + sizeof BASE64];
    const size_t size =
        (size_t)snprintf(head, sizeof head, DATA "%.*s" BASE64, (int)LONGEST_LABEL, s.label);
    char *url = fr_arena_alloc(&j->parsed, size + s.text->count + 1, 1);
    j->tree.failed |= !url;
    if (!url) return FR_JSON("");
    memcpy(url, head, size);
    memcpy(url + size, s.text->text, s.text->count);
    return FR_STRING(url, size + s.text->count);
}

bool find_image(job *j, const fr_json *content, fr_json *image)
{
    source s;
    if (!j->served->sees || !find_source(content, &s) || is_elsewhere(s) || is_other_format(s))
        return false;
    *image = fr_json_keep(
        &j->tree, FR_OBJECT(FR_FIELD("type", "image_url"),
                            FR_FIELD("image_url", FR_OBJECT(FR_FIELD("url", url_of(j, s))))));
    return true;
}

obstacle obstacle_to(const job *j, const fr_json *content)
{
    source s;
    const bool is_image = find_source(content, &s);
    if (!j->served->sees)
        return (obstacle){"the model reads only text", "you can read only text",
                          is_image ? fr_model_get_info(j->served->info->model)->no_vision : NULL};
    if (!is_image)
        return (obstacle){"the model reads only text and images",
                          "you can read only text and images", NULL};
    if (is_elsewhere(s))
        return (obstacle){"the server fetches no URL and opens no file; send the image as base64",
                          "only a link to it was given", NULL};
    return (obstacle){"only PNG, JPEG, WebP and GIF images are read",
                      "you can see only PNG, JPEG, WebP and GIF", NULL};
}

fr_status read_listed_image(job *j, const fr_json *item, fr_json *content, fr_error *error)
{
    if (item->kind != FR_JSON_STRING)
        return fr_fail(error, FR_ERR_MALFORMED, "each of images must be a string of base64");
    *content = fr_json_keep(&j->tree, FR_OBJECT(FR_FIELD("type", "image"), FR_FIELD("data", item)));
    return j->tree.failed ? fr_fail_memory(error) : FR_OK;
}
