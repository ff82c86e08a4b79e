#include "engine/prefix/save.h"

#include "base/alloc.h"

static void hand_over(const fr_saving *saving, const fr_paged_text *paged, fr_kv_order order)
{
    if (order.item.depth > 0) order.grandparent = paged->prefixes[order.item.depth - 1];
    fr_kv_writer_add(saving->cache->writer, &order);
}

static float cost_of(const fr_saving *saving, size_t tokens)
{
    return (float)fr_prefix_cache_cost_ms(saving->cache, tokens);
}

/* Pages that came from memory are handed over too: the folder may have lost them, and otherwise
 * they count as used. A page goes with all that it holds, which may be more than this text. */
static void save_pages(const fr_saving *saving, size_t shelf, const fr_kv_pool *pool,
                       fr_saved_pages *saved, bool to_the_end)
{
    const size_t count = saved->paged.text.count;
    const size_t end = to_the_end ? count : count - count % FR_PAGE;
    while (saved->end < end) {
        const size_t depth = saved->end / FR_PAGE;
        const fr_page_content content = fr_page_at(&saved->paged, depth, end);
        const fr_kv_page page = fr_kv_look_up(pool, &content);
        const size_t reached = depth * FR_PAGE + page.shared;
        if (reached <= saved->end || (page.shared < FR_PAGE && !to_the_end)) return;
        const fr_kv_item item = {*page.content, depth, cost_of(saving, page.content->count)};
        const bool lengthens = saved->end % FR_PAGE || depth == saving->start / FR_PAGE;
        hand_over(saving, &saved->paged,
                  (fr_kv_order){shelf, page.id, item, .lengthens = lengthens});
        saved->end = reached;
    }
}

static void save_window(const fr_saving *saving, size_t position, float saves_ms)
{
    const fr_shelves *shelves = &saving->cache->shelves;
    const fr_paged_text *paged = &saving->own.paged;
    const size_t first = fr_kv_window_start(shelves->window, position);
    const size_t end = FR_DIV_UP(position, FR_PAGE);
    for (size_t depth = first; depth < end; depth++) {
        const fr_page_content content = fr_page_at(paged, depth, paged->text.count);
        const fr_kv_page page = fr_kv_look_up(shelves->pages, &content);
        if (page.window == FR_NO_PAGE) return;
        const fr_kv_item item = {*page.content, depth, saves_ms / (float)(end - first)};
        const bool lengthens =
            depth == saving->checkpoint / FR_PAGE || depth == saving->start / FR_PAGE;
        hand_over(saving, paged,
                  (fr_kv_order){FR_WINDOW_SHELF, page.window, item, .lengthens = lengthens});
    }
}

static void save_state(const fr_saving *saving, size_t position, float saves_ms)
{
    const fr_paged_text *paged = &saving->own.paged;
    uint32_t slot = FR_NO_STATE;
    if (fr_state_find(saving->cache->shelves.states, paged->text.key, paged->text.tokens, position,
                      &slot) != position)
        return;
    const size_t depth = (position - 1) / FR_PAGE;
    const fr_kv_item item = {fr_page_at(paged, depth, position), depth, saves_ms};
    hand_over(saving, paged, (fr_kv_order){FR_STATE_SHELF, slot, .item = item});
}

/* It saves the tokens since the one before. */
static void save_checkpoint(fr_saving *saving, size_t position)
{
    const fr_prefix_cache *cache = saving->cache;
    if (position < FR_WORTH_STORING || position <= saving->checkpoint) return;
    const float saves_ms = cost_of(saving, FR_MIN(position - saving->checkpoint, cache->interval));
    if (cache->shelves.window) save_window(saving, position, saves_ms);
    if (cache->shelves.states) save_state(saving, position, saves_ms);
    saving->checkpoint = position;
}

/* The first mark past a position, or SIZE_MAX. */
static size_t next_mark(const fr_sequence *s, size_t position)
{
    size_t next = SIZE_MAX;
    for (size_t i = 0; i < s->mark_count; i++) {
        if (s->marks[i] > position) next = FR_MIN(next, s->marks[i]);
    }
    return next;
}

/* A page that is not full waits for the end of the prompt, or of the answer. */
static void save(fr_saving *saving, const fr_sequence *s, bool stops)
{
    const size_t length = s->kv.length;
    if (!saving->cache || length < FR_WORTH_STORING) return;
    const fr_shelves *shelves = &saving->cache->shelves;
    const bool to_the_end = stops || length == s->prompt_count;
    if (!fr_paged_text_follow(&saving->own.paged, fr_text_of(s), length)) return;
    save_pages(saving, FR_PAGE_SHELF, shelves->pages, &saving->own, to_the_end);
    if (shelves->head.pool &&
        fr_paged_text_follow(&saving->head.paged, fr_head_text(fr_text_of(s)), length))
        save_pages(saving, FR_HEAD_SHELF, shelves->head.pool, &saving->head, to_the_end);
    for (size_t at = saving->length; (at = next_mark(s, at)) <= length;)
        save_checkpoint(saving, at);
    if (stops) save_checkpoint(saving, length);
    saving->length = length;
}

void fr_saving_start(fr_saving *saving, fr_prefix_cache *cache, const fr_sequence *s)
{
    if (!cache->writer || !cache->store.budget) return;
    *saving = (fr_saving){cache, .start = s->kv.length};
    save(saving, s, false);
}

void fr_saving_go_on(fr_saving *saving, const fr_sequence *s)
{
    save(saving, s, false);
}

void fr_saving_stop(fr_saving *saving, const fr_sequence *s)
{
    save(saving, s, true);
    fr_free(saving->own.paged.prefixes);
    fr_free(saving->head.paged.prefixes);
    *saving = (fr_saving){0};
}
