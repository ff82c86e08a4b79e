#include "chat/images.h"

#include <pthread.h>

#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "chat/prompt/rewrites.h"
#include "tokenizer/bpe.h"

enum {
    REMEMBERED_FILES = 4 * FR_MAX_IMAGES,
    MOST_NEW_MEGAPIXELS = 1024, /* that one request may have decoded */
};

struct fr_sound_files {
    pthread_mutex_t lock;
    size_t next;
    fr_digest digests[REMEMBERED_FILES];
};

fr_sound_files *fr_sound_files_create(void)
{
    fr_sound_files *files = fr_alloc_zeroed(1, sizeof *files);
    if (files) files->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    return files;
}

void fr_sound_files_free(fr_sound_files *files)
{
    fr_free(files);
}

static bool is_sound(fr_sound_files *files, fr_digest digest)
{
    bool found = false;
    pthread_mutex_lock(&files->lock);
    for (size_t i = 0; i < REMEMBERED_FILES && !found; i++)
        found = fr_digests_equal(files->digests[i], digest);
    pthread_mutex_unlock(&files->lock);
    return found;
}

static void note_sound(fr_sound_files *files, fr_digest digest)
{
    pthread_mutex_lock(&files->lock);
    files->digests[files->next++ % REMEMBERED_FILES] = digest;
    pthread_mutex_unlock(&files->lock);
}

/* ---- The request's JSON ---- */

/* Start from {messages}. */
typedef struct part_cursor {
    const fr_json *messages;
    size_t message;
    size_t part;
} part_cursor;

/* NULL after the last. A request of the wrong shape is refused later, when it is rendered. */
static const fr_json *next_image(part_cursor *at)
{
    for (; fr_json_is(at->messages, FR_JSON_ARRAY) && at->message < at->messages->count;
         at->message++, at->part = 0) {
        const fr_json *parts = fr_json_get(&at->messages->items[at->message], "content");
        while (fr_json_is(parts, FR_JSON_ARRAY) && at->part < parts->count) {
            const fr_json *part = &parts->items[at->part++], *type = fr_json_get(part, "type");
            if (fr_json_is(type, FR_JSON_STRING) &&
                fr_jinja_is(fr_jinja_bytes(type->text, type->count), "image_url"))
                return part;
        }
    }
    return NULL;
}

size_t fr_chat_count_images(const fr_json *request)
{
    size_t count = 0;
    for (part_cursor at = {.messages = fr_json_get(request, "messages")}; next_image(&at);) count++;
    return count;
}

/* An agent must be able to go on, and so must a conversation that once had an image. */
static fr_status refuse_if_just_asked(const fr_chat *chat, const fr_json *request, fr_error *error)
{
    const fr_json *messages = fr_json_get(request, "messages"),
                  *tools = fr_json_get(request, "tools");
    part_cursor last = {messages, .message = messages->count - 1};
    const char *role = fr_json_string(fr_json_get(&messages->items[last.message], "role"), "");
    if ((tools && tools->count) || strcmp(role, "user") != 0 || !next_image(&last)) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED, "the model cannot see images: %s",
                   chat->model->info.no_vision);
}

static fr_status read_image(const fr_json *part, fr_images *images, fr_error *error)
{
    const fr_json *url = fr_json_get(part, "image_url");
    if (fr_json_is(url, FR_JSON_OBJECT)) url = fr_json_get(url, "url");
    if (!fr_json_is(url, FR_JSON_STRING))
        return fr_fail(error, FR_ERR_MALFORMED, "image_url.url must be a string");
    return fr_images_add(images, url->text, url->count, error);
}

fr_status fr_chat_read_images(const fr_chat *chat, const fr_json *request, fr_images **images,
                              fr_error *error)
{
    *images = NULL;
    const size_t count = chat->model ? fr_chat_count_images(request) : 0;
    if (count == 0) return FR_OK;
    if (!chat->model->sight) return refuse_if_just_asked(chat, request, error);
    if (count > FR_MAX_IMAGES)
        return fr_fail(error, FR_ERR_LIMIT, "the request has %zu images, more than the limit of %d",
                       count, FR_MAX_IMAGES);
    *images = fr_images_create(chat->model, count);
    if (!*images) return fr_fail_memory(error);
    part_cursor at = {.messages = fr_json_get(request, "messages")};
    for (size_t i = 0; i < count; i++) {
        const fr_status status = read_image(next_image(&at), *images, error);
        if (status == FR_OK) continue;
        fr_error_prefix(error, "image %zu", i + 1);
        return status;
    }
    return FR_OK;
}

static fr_digest owners_digest(const fr_picture *picture, uint64_t owner)
{
    return fr_digest_chain(picture->digest, &owner, sizeof owner);
}

fr_status fr_chat_check_images(const fr_chat *chat, uint64_t owner, const fr_images *images,
                               fr_error *error)
{
    const fr_picture *const pictures = images->pictures, *const end =
                                                             pictures + images->picture_count;
    uint64_t pixels = 0;
    for (const fr_picture *p = pictures; p < end; p++) {
        if (!is_sound(chat->sound_files, owners_digest(p, owner)))
            pixels += p->layout.picture.width * p->layout.picture.height;
    }
    if (pixels > (uint64_t)MOST_NEW_MEGAPIXELS << 20)
        return fr_fail(error, FR_ERR_LIMIT, "the request's images have more than %d megapixels",
                       MOST_NEW_MEGAPIXELS);
    for (const fr_picture *p = pictures; p < end; p++) {
        if (is_sound(chat->sound_files, owners_digest(p, owner))) continue;
        const fr_status status = fr_image_verify(p->file, error);
        if (status != FR_OK) fr_error_prefix(error, "image %td", p - pictures + 1);
        FR_TRY(status);
        note_sound(chat->sound_files, owners_digest(p, owner));
    }
    return FR_OK;
}

/* ---- In a rendering ---- */

static jinja_value marker_of(const fr_chat *chat)
{
    return fr_jinja_string(chat->model->sight->processor.marker);
}

static void put_marker(jinja_vm *vm, jinja_value *out, jinja_value marker, size_t number)
{
    fr_jinja_put_bytes(vm, out, marker.data, marker.size,
                       (jinja_mark)(FR_MARK_FIRST_IMAGE + number));
}

/* As the model's own template would write it. */
static jinja_value image_as_text(jinja_vm *vm, const fr_chat *chat, size_t number)
{
    if (!chat->model->sight) return fr_jinja_string("[image left out: you can read only text]");
    const jinja_value marker = marker_of(chat);
    const bool is_framed = fr_jinja_is(marker, "<|image_pad|>");
    jinja_value text = fr_jinja_string(is_framed ? "<|vision_start|>" : "");
    put_marker(vm, &text, marker, number);
    if (is_framed) fr_jinja_puts(vm, &text, "<|vision_end|>");
    return text;
}

/* The mark of its type tells it from a part into which its text has been joined. */
static jinja_value image_as_part(jinja_vm *vm, const fr_chat *chat, size_t number)
{
    const jinja_value part = fr_chat_content_part(vm, "text", image_as_text(vm, chat, number));
    jinja_value *type = fr_chat_field(vm, part, "type");
    if (chat->model->sight)
        *type = fr_jinja_marked(vm, *type, (jinja_mark)(FR_MARK_FIRST_IMAGE + number));
    return part;
}

/* A message's parts, as a list that may be empty. */
static jinja_value parts_of(jinja_vm *vm, jinja_value message)
{
    const jinja_value *content = fr_chat_field(vm, message, "content");
    return content && content->kind == KIND_LIST ? *content : fr_jinja_list();
}

void fr_images_into_text(jinja_vm *vm, const fr_chat *chat, jinja_value messages)
{
    for (size_t i = 0, number = 0; chat->model && i < messages.count; i++) {
        const jinja_value parts = parts_of(vm, messages.items[i]);
        for (size_t k = 0; k < parts.count; k++) {
            const jinja_value *type = fr_chat_field(vm, parts.items[k], "type");
            if (type && fr_jinja_is(*type, "image_url"))
                parts.items[k] = image_as_part(vm, chat, number++);
        }
    }
}

static size_t image_at(jinja_value text, size_t offset)
{
    const jinja_mark mark = fr_jinja_mark_at(text, offset);
    return mark >= FR_MARK_FIRST_IMAGE && mark < FR_MARK_FIRST_TEXT
               ? (size_t)mark - FR_MARK_FIRST_IMAGE
               : FR_NO_IMAGE;
}

size_t fr_image_in_part(jinja_vm *vm, jinja_value part)
{
    return fr_chat_part_text(vm, part) ? image_at(*fr_chat_field(vm, part, "type"), 0)
                                       : FR_NO_IMAGE;
}

void fr_images_into_parts(jinja_vm *vm, const fr_rendering *job, bool only_users,
                          fr_image_parts *given)
{
    if (!fr_jinja_has_literal(fr_chosen_template(job), "image")) return;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i], parts = parts_of(vm, message);
        if (only_users && !fr_chat_has_role(vm, message, "user")) continue;
        /* Templates move these, and the markers that they write are known only by their order. */
        if (fr_chat_is_system(vm, message) || fr_chat_calls_of(vm, message).count) continue;
        for (size_t k = 0; k < parts.count && given->count < FR_MAX_IMAGES; k++) {
            const size_t number = fr_image_in_part(vm, parts.items[k]);
            if (number == FR_NO_IMAGE) continue;
            given->numbers[given->count++] = (uint16_t)number;
            parts.items[k] = fr_jinja_dict(vm);
            fr_chat_define(vm, parts.items[k].dict, "type", fr_jinja_string("image"));
        }
    }
}

/* The next marker from `from` on whose bytes have one mark: an image's, or with `own` the
 * template's. */
static size_t find_marker(jinja_vm *vm, jinja_value text, jinja_value marker, size_t from, bool own)
{
    for (size_t at; (at = fr_jinja_find(vm, text, marker, from)) != JINJA_NOT_FOUND;
         from = at + 1) {
        const jinja_mark mark = fr_jinja_mark_at(text, at);
        size_t same = 0;
        while (same < marker.size && fr_jinja_mark_at(text, at + same) == mark) same++;
        if (same == marker.size && (own ? mark == JINJA_OWN : image_at(text, at) != FR_NO_IMAGE))
            return at;
    }
    return JINJA_NOT_FOUND;
}

static jinja_value with_marks(jinja_vm *vm, jinja_value prompt, jinja_value marker,
                              const fr_image_parts *parts)
{
    jinja_value out = fr_jinja_string("");
    size_t count = 0, from = 0;
    for (size_t at; (at = find_marker(vm, prompt, marker, from, true)) != JINJA_NOT_FOUND;
         from = at + marker.size) {
        if (count == parts->count) return prompt;
        fr_jinja_put(vm, &out, fr_jinja_substring(prompt, from, at));
        put_marker(vm, &out, marker, parts->numbers[count++]);
    }
    fr_jinja_put(vm, &out, fr_jinja_substring(prompt, from, prompt.size));
    return count == parts->count ? out : prompt;
}

void fr_images_find(jinja_vm *vm, fr_rendering *job, const fr_image_parts *parts, bool *arrived)
{
    const jinja_value marker = marker_of(job->chat);
    if (parts->count) job->prompt = with_marks(vm, job->prompt, marker, parts);
    for (size_t at = 0; (at = find_marker(vm, job->prompt, marker, at, false)) != JINJA_NOT_FOUND;
         at += marker.size)
        arrived[image_at(job->prompt, at)] = true;
}

/* ---- Tokens ---- */

/* The text before a view, or after the last. */
typedef struct stretch {
    jinja_value text;
    const fr_picture *picture; /* NULL for the last */
    size_t view;
} stretch;

typedef struct expansion {
    const fr_rendering *job;
    const fr_images *images;
    stretch *stretches;
    size_t count;
    size_t capacity;
} expansion;

static void add_stretch(jinja_vm *vm, expansion *e, stretch next)
{
    e->stretches = fr_jinja_grow(vm, e->stretches, e->count, &e->capacity, sizeof next);
    e->stretches[e->count++] = next;
}

/* Ends a stretch at each of the picture's views. `text` is the one that is under way. */
static void add_views(jinja_vm *vm, expansion *e, const fr_picture *picture, jinja_value *text)
{
    const size_t placeholder = strlen(e->images->model->sight->processor.placeholder);
    const fr_image_layout *layout = &picture->layout;
    const jinja_value all = fr_jinja_bytes(layout->text.data, layout->text.size);
    size_t from = 0;
    for (size_t i = 0; i < layout->view_count; i++) {
        const fr_image_view *view = &layout->views[i];
        fr_jinja_put(vm, text, fr_jinja_substring(all, from, view->text_at));
        add_stretch(vm, e, (stretch){*text, picture, i});
        *text = fr_jinja_string("");
        from = view->text_at + view->grid.width * view->grid.height * placeholder;
    }
    fr_jinja_put(vm, text, fr_jinja_substring(all, from, all.size));
}

static void expand(jinja_vm *vm, void *user)
{
    expansion *e = user;
    const jinja_value prompt = e->job->prompt, marker = marker_of(e->job->chat);
    bool arrived[FR_MAX_IMAGES] = {0};
    jinja_value text = fr_jinja_string("");
    size_t from = 0;
    for (size_t at, count = 0;
         (at = find_marker(vm, prompt, marker, from, false)) != JINJA_NOT_FOUND;
         from = at + marker.size) {
        if (++count > (size_t)2 * FR_MAX_IMAGES)
            fr_jinja_stop(vm, FR_ERR_LIMIT, "the chat template repeats images too often");
        fr_jinja_put(vm, &text, fr_jinja_substring(prompt, from, at));
        arrived[image_at(prompt, at)] = true;
        add_views(vm, e, &e->images->pictures[image_at(prompt, at)], &text);
    }
    fr_jinja_put(vm, &text, fr_jinja_substring(prompt, from, prompt.size));
    add_stretch(vm, e, (stretch){.text = text});
    for (size_t i = 0; i < e->images->picture_count; i++)
        if (!arrived[i]) fr_jinja_fail(vm, "the chat template leaves image %zu out", i + 1);
}

/* Placeholders are special tokens, at which a tokenizer would cut the text too. */
static fr_status add_tokens(const fr_chat *chat, const stretch *s, fr_images *images,
                            fr_token_list *list, fr_error *error)
{
    fr_tokens text;
    FR_TRY(fr_marked_tokens(chat->tokenizer, s->text, &text, error));
    const size_t first = list->count + text.count;
    const size_t end =
        first + (s->picture ? fr_images_place(images, s->picture, s->view, first) : 0);
    const bool fits = FR_RESERVE(list->ids, list->capacity, end);
    for (size_t i = 0; fits && list->count < end; i++)
        list->ids[list->count++] = i < text.count ? text.ids[i] : chat->model->sight->placeholder;
    fr_tokens_free(&text);
    return fits ? FR_OK : fr_fail_memory(error);
}

fr_status fr_tokens_with_images(fr_rendering *job, fr_images *images, fr_tokens *tokens,
                                fr_error *error)
{
    if (!images) return fr_marked_tokens(job->chat->tokenizer, job->prompt, tokens, error);
    expansion e = {job, .images = images};
    FR_TRY(fr_jinja_protect(&job->vm, expand, &e));
    if (!fr_images_reserve(images, e.count - 1)) return fr_fail_memory(error);
    fr_token_list list = {0};
    fr_status status = FR_OK;
    for (size_t i = 0; i < e.count && status == FR_OK; i++)
        status = add_tokens(job->chat, &e.stretches[i], images, &list, error);
    *tokens = (fr_tokens){list.ids, list.count};
    if (status != FR_OK) fr_tokens_free(tokens);
    return status;
}
