/* shelves.h - all that an engine holds of a text: pages, window pages, recurrent checkpoints, and
 * a draft head's pages. */
#pragma once

#include "engine/request.h"
#include "kv/record.h"

/* The first three are numbered like their kinds of record. */
enum { FR_PAGE_SHELF, FR_WINDOW_SHELF, FR_STATE_SHELF, FR_HEAD_SHELF, FR_SHELVES };

/* The model's files, and then any that a head has of its own. */
enum { FR_MOST_FILE_SETS = 2 };

typedef struct fr_shelves {
    fr_shelf all[FR_SHELVES];
    fr_kv_pool *pages;
    fr_state_pool *states; /* or NULL */
    size_t window;         /* or 0 */
    fr_head_pages head;
    const fr_model *files[FR_MOST_FILE_SETS];
    size_t file_sets;
} fr_shelves;

fr_shelves fr_shelves_of(const fr_request_env *env, fr_backend *backend);

/* Gives them their identities, from the digest of each set of files. */
void fr_shelves_name(fr_shelves *shelves, const fr_digest *files);

typedef struct fr_kv_text {
    fr_kv_key key;
    const fr_token *tokens;
    size_t count;
} fr_kv_text;

static inline fr_kv_text fr_text_of(const fr_sequence *s)
{
    return (fr_kv_text){s->kv.key, s->tokens, s->count};
}

/* A text, which is not empty, as the head has it. */
static inline fr_kv_text fr_head_text(fr_kv_text text)
{
    return (fr_kv_text){fr_head_key(text.key, text.tokens[0]), text.tokens + 1, text.count - 1};
}

/* A text, with the digest of what precedes each of its pages. Start from {0}, and free `prefixes`.
 */
typedef struct fr_paged_text {
    fr_kv_text text;
    fr_digest *prefixes;
    size_t known;
    size_t capacity;
} fr_paged_text;

/* Takes up to `most` positions of a text that begins with the one before. False when out of memory.
 */
bool fr_paged_text_follow(fr_paged_text *paged, fr_kv_text text, size_t most);

/* The page with so many before it, cut at `end`. */
fr_page_content fr_page_at(const fr_paged_text *paged, size_t depth, size_t end);
