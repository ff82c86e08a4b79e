#include "engine/prefix/shelves.h"

#include <assert.h>

#include "base/alloc.h"
#include "model/heads/head.h"
#include "model/identity.h"

static fr_shelf shelf_in(fr_backend *backend, fr_kv_record_kind kind, unsigned parts, size_t count)
{
    return (fr_shelf){kind, backend, parts, count, .bytes = fr_kv_part_bytes(backend, parts)};
}

fr_shelves fr_shelves_of(const fr_request_env *env, fr_backend *backend)
{
    const fr_backend_options *o = fr_backend_options_of(backend);
    fr_shelves s = {
        .all[FR_PAGE_SHELF] = shelf_in(backend, FR_PAGE_RECORD, FR_FULL_PAGE, o->pages),
        .pages = fr_scheduler_pages(env->scheduler),
        .states = fr_scheduler_states(env->scheduler),
        .window = o->kv.window,
        .head = fr_speculator_head_pages(env->speculator),
        .files = {env->model},
        .file_sets = 1,
    };
    if (s.window)
        s.all[FR_WINDOW_SHELF] =
            shelf_in(backend, FR_WINDOW_RECORD, FR_WINDOW_PAGE, o->window_pages);
    if (s.states)
        s.all[FR_STATE_SHELF] = shelf_in(backend, FR_STATE_RECORD, FR_STATE_SLOT, o->states);
    if (!s.head.head) return s;
    /* A head's two classes of pages are numbered alike. */
    s.all[FR_HEAD_SHELF] = shelf_in(s.head.backend, FR_PAGE_RECORD, FR_FULL_PAGE | FR_WINDOW_PAGE,
                                    fr_backend_options_of(s.head.backend)->pages);
    const fr_model *draft = fr_speculator_get_info(env->speculator)->draft_model;
    if (draft && draft->draft_head == s.head.head) s.files[s.file_sets++] = draft;
    return s;
}

static fr_digest with_layout(fr_digest identity, const fr_backend *backend)
{
    const fr_kv_shape *kv = &fr_backend_options_of(backend)->kv;
    const uint64_t layout[] = {FR_KV_FORMAT, kv->type, kv->host_layers};
    return fr_digest_text(fr_digest_chain(identity, layout, sizeof layout),
                          fr_kv_device_layout(backend));
}

void fr_shelves_name(fr_shelves *s, const fr_digest *files)
{
    const fr_digest model = fr_model_identity(s->files[0], files[0]);
    const fr_digest own = with_layout(model, s->all[FR_PAGE_SHELF].backend);
    for (size_t i = 0; i < FR_HEAD_SHELF; i++) s->all[i].identity = own;
    const fr_draft_head *head = s->head.head;
    if (!head) return;
    fr_digest digest = s->file_sets > 1 ? fr_model_identity(s->files[1], files[1]) : model;
    digest = fr_digest_text(fr_digest_chain(digest, &model, sizeof model), head->layout->name);
    digest = fr_digest_chain(digest, head->captured.layer, head->captured.count * sizeof(size_t));
    s->all[FR_HEAD_SHELF].identity = with_layout(digest, s->head.backend);
}

fr_page_content fr_page_at(const fr_paged_text *paged, size_t depth, size_t end)
{
    const fr_kv_text *text = &paged->text;
    assert(depth < paged->known && depth * FR_PAGE < end);
    return fr_content_of(paged->prefixes[depth], text->key, text->tokens, depth * FR_PAGE,
                         FR_MIN(end, text->count));
}

bool fr_paged_text_follow(fr_paged_text *paged, fr_kv_text text, size_t most)
{
    text.count = FR_MIN(text.count, most);
    paged->text = text;
    const size_t needed = text.count / FR_PAGE + 1;
    if (!FR_RESERVE(paged->prefixes, paged->capacity, needed)) return false;
    if (paged->known == 0) paged->prefixes[paged->known++] = text.key.root;
    for (; paged->known < needed; paged->known++) {
        const fr_page_content content = fr_page_at(paged, paged->known - 1, text.count);
        paged->prefixes[paged->known] = fr_content_digest(&content);
    }
    return true;
}
