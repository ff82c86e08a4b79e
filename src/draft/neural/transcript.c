#include "draft/neural/transcript.h"

#include <string.h>

#include "base/alloc.h"

enum {
    FIRST_TOKENS = 4,
    MARKER_TOKENS = 8, /* special tokens as close as this belong to one marker */
    STRIDES = 4,       /* in a window. It starts at a whole one, so that like prompts share it */
    TURN_SHARE = 16,   /* of a window, for the start of the turn that was cut */
};

static const float COUNTS_KEPT = 0.97F; /* by each addition */
static const float FIRST_COUNT = 32;

static size_t longest(size_t window)
{
    return window + window / 2;
}

static bool copy_tokens(fr_token_list *list, const fr_token *tokens, size_t count)
{
    if (!FR_RESERVE(list->ids, list->capacity, list->count + count)) return false;
    if (count) memcpy(list->ids + list->count, tokens, count * sizeof *tokens);
    list->count += count;
    return true;
}

/* Where the last marker before `position` starts, or 0. */
static size_t turn_before(const fr_lexicon *lexicon, const fr_token *tokens, size_t position)
{
    size_t last = position;
    while (last > 0 && !fr_spells_special(lexicon, tokens[--last])) continue;
    size_t first = last - FR_MIN(last, MARKER_TOKENS);
    while (first < last && !fr_spells_special(lexicon, tokens[first])) first++;
    return first;
}

/* How many of `count` tokens do not fit, in whole strides. */
static size_t excess(size_t count, size_t window)
{
    const size_t stride = FR_DIV_UP(window, STRIDES);
    return count > window ? FR_MIN(FR_ROUND_UP(count - window, stride), count - 1) : 0;
}

/* The most tokens that are kept of a long text. */
typedef struct excerpt {
    size_t opening; /* of the turn that was cut */
    size_t end;
} excerpt;

static bool cut(const fr_lexicon *lexicon, excerpt most, fr_history text, fr_token_list *kept)
{
    const size_t start = excess(text.count, most.end);
    const size_t first = FR_MIN(FIRST_TOKENS, start);
    const size_t turn = FR_MAX(first, turn_before(lexicon, text.tokens, start));
    return copy_tokens(kept, text.tokens, first) &&
           copy_tokens(kept, text.tokens + turn, FR_MIN(most.opening, start - turn)) &&
           copy_tokens(kept, text.tokens + start, text.count - start);
}

/* A draft model cannot see, so one placeholder stands for each view. */
static bool cut_words(const fr_lexicon *lexicon, excerpt most, fr_kv_key key, fr_history text,
                      fr_token_list *kept)
{
    if (key.span_count == 0) return cut(lexicon, most, text, kept);
    fr_token_list words = {0};
    bool done = true;
    size_t from = 0;
    for (const fr_kv_span *span = key.spans; done && span < key.spans + key.span_count; span++) {
        done = copy_tokens(&words, text.tokens + from, span->first + 1 - from);
        from = span->first + span->count;
    }
    done = done && copy_tokens(&words, text.tokens + from, text.count - from) &&
           cut(lexicon, most, (fr_history){words.ids, words.count}, kept);
    fr_free(words.ids);
    return done;
}

/* Replaces the target's tokens with the draft model's. */
static bool translate(const fr_bridge *bridge, fr_token_list *list)
{
    fr_buffer theirs = {0};
    fr_buffer ours = {0};
    fr_tokens split = {0};
    fr_spell(&bridge->target, list->ids, list->count, &theirs);
    fr_turns_rewrite(&bridge->turns, (fr_bytes){theirs.data, theirs.size}, &ours);
    list->count = 0;
    const bool done =
        !theirs.failed && !ours.failed &&
        fr_tokenize(bridge->draft.index->tokenizer, ours.data, ours.size,
                    FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL, &split, NULL) == FR_OK &&
        copy_tokens(list, split.ids, split.count) &&
        fr_lexicon_append(&bridge->draft, list, 0, (fr_bytes){"", 0}); /* as text that goes on */
    fr_tokens_free(&split);
    fr_buffer_free(&theirs);
    fr_buffer_free(&ours);
    return done;
}

static bool begin(fr_transcript *t, const fr_bridge *bridge, excerpt most, fr_history text)
{
    fr_token_list *list = &t->tokens;
    list->count = 0;
    t->target_tokens = t->draft_tokens = FIRST_COUNT;
    if (!cut_words(&bridge->target, most, t->key, text, list)) return false;
    if (bridge->same) return true;
    const size_t theirs = list->count;
    if (!translate(bridge, list)) return false;
    t->draft_tokens *= FR_MAX(1, (float)list->count / (float)theirs);

    /* It may spend several tokens on each of the target's. */
    const size_t head = FIRST_TOKENS + most.opening;
    const size_t dropped = list->count > head ? excess(list->count - head, most.end) : 0;
    list->count -= dropped;
    if (dropped)
        memmove(list->ids + head, list->ids + head + dropped,
                (list->count - head) * sizeof *list->ids);
    return true;
}

static bool add(fr_transcript *t, const fr_bridge *bridge, fr_history more, size_t fixed)
{
    if (bridge->same || more.count == 0) return copy_tokens(&t->tokens, more.tokens, more.count);
    const size_t before = t->tokens.count;
    fr_buffer text = {0};
    fr_spell(&bridge->target, more.tokens, more.count, &text);
    const bool added = !text.failed && fr_lexicon_append(&bridge->draft, &t->tokens, fixed,
                                                         (fr_bytes){text.data, text.size});
    fr_buffer_free(&text);
    t->target_tokens = t->target_tokens * COUNTS_KEPT + (float)more.count;
    t->draft_tokens = t->draft_tokens * COUNTS_KEPT + (float)t->tokens.count - (float)before;
    return added;
}

bool fr_transcript_follow(fr_transcript *t, const fr_bridge *bridge, size_t window, fr_history text,
                          size_t fixed)
{
    const size_t from = t->followed;
    t->followed = text.count;
    if (t->tokens.count > 0 &&
        add(t, bridge, (fr_history){text.tokens + from, text.count - from}, fixed) &&
        t->tokens.count > fixed && t->tokens.count <= longest(window))
        return true;
    if (!begin(t, bridge, (excerpt){window / TURN_SHARE, window}, text)) t->tokens.count = 0;
    return false;
}

void fr_transcript_abridge(fr_transcript *t, const fr_bridge *bridge, size_t size, fr_history text)
{
    t->followed = text.count;
    if (!begin(t, bridge, (excerpt){size / 2, size - size / 2}, text)) t->tokens.count = 0;
}

double fr_transcript_worth(const fr_transcript *t)
{
    return t->target_tokens / FR_MAX(t->draft_tokens, t->target_tokens);
}

size_t fr_transcript_lasts(const fr_transcript *t, size_t window)
{
    const size_t room = longest(window) - FR_MIN(longest(window), t->tokens.count);
    return (size_t)((double)room * fr_transcript_worth(t));
}
