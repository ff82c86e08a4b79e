#include "draft/neural/turns.h"

#include <string.h>

#include "base/alloc.h"

enum {
    MOST_MESSAGES = 3,
    SHORTEST_MARKER = 3, /* anything less would be found in ordinary text */
};

/* Reasoning off goes first, so it wins where the first template renders both alike. */
static const struct conversation {
    const char *roles[MOST_MESSAGES];
    bool thinking;
} CONVERSATIONS[] = {
    {{"user", "assistant", "user"}, false},
    {{"system", "user"}, false},
    {{"user", "assistant", "user"}, true},
    {{"system", "user"}, true},
};

static const char *const CONTENTS[MOST_MESSAGES] = {"Zqfirst", "Zqsecond", "Zqthird"};

/* What stands before, between and after the messages. */
typedef struct gaps {
    size_t count; /* 0 if the conversation could not be rendered */
    fr_bytes at[MOST_MESSAGES + 1];
} gaps;

static void write_request(const struct conversation *c, fr_buffer *json)
{
    fr_buffer_printf(json, "{\"chat_template_kwargs\":{\"enable_thinking\":%s},\"messages\":[",
                     c->thinking ? "true" : "false");
    for (size_t i = 0; i < MOST_MESSAGES && c->roles[i]; i++) {
        fr_buffer_printf(json, "%s{\"role\":\"%s\",\"content\":\"%s\"}", i ? "," : "", c->roles[i],
                         CONTENTS[i]);
    }
    fr_buffer_puts(json, "]}");
}

static gaps find_gaps(const struct conversation *c, const char *text)
{
    gaps found = {0};
    for (; found.count < MOST_MESSAGES && c->roles[found.count]; found.count++) {
        const char *content = strstr(text, CONTENTS[found.count]);
        if (!content) return (gaps){0};
        found.at[found.count] = (fr_bytes){text, (size_t)(content - text)};
        text = content + strlen(CONTENTS[found.count]);
    }
    found.at[found.count++] = (fr_bytes){text, strlen(text)};
    return found;
}

/* Prompts come to us as tokens, so given a `lexicon` the text is what those spell. */
static fr_status render(const fr_chat *chat, const fr_lexicon *lexicon, const fr_buffer *request,
                        fr_buffer *out)
{
    fr_tokens tokens = {0};
    fr_text text = {0};
    const fr_status status =
        lexicon ? fr_chat_tokenize(chat, request->data, request->size, &tokens, NULL)
                : fr_chat_render(chat, request->data, request->size, &text, NULL);
    if (tokens.count) fr_spell(lexicon, tokens.ids, tokens.count, out);
    if (text.size) fr_buffer_append(out, text.data, text.size);
    fr_tokens_free(&tokens);
    fr_text_free(&text);
    return out->failed ? FR_ERR_MEMORY : status;
}

/* False when out of memory. */
static bool probe(const fr_lexicon *lexicon, bool spelled, fr_arena *arena, gaps *found)
{
    fr_chat *chat = NULL;
    fr_status status = fr_chat_create(lexicon->index->tokenizer, NULL, &chat, NULL);
    for (size_t i = 0; chat && i < FR_COUNT_OF(CONVERSATIONS) && status != FR_ERR_MEMORY; i++) {
        fr_buffer request = {0};
        fr_buffer text = {0};
        write_request(&CONVERSATIONS[i], &request);
        status = request.failed ? FR_ERR_MEMORY
                                : render(chat, spelled ? lexicon : NULL, &request, &text);
        const char *kept = fr_arena_text(arena, fr_buffer_text(&text), text.size);
        if (!kept) status = FR_ERR_MEMORY;
        if (status == FR_OK) found[i] = find_gaps(&CONVERSATIONS[i], kept);
        fr_buffer_free(&request);
        fr_buffer_free(&text);
    }
    fr_chat_free(chat);
    return status != FR_ERR_MEMORY;
}

static void add_marker(fr_turn_markers *turns, fr_bytes from, fr_bytes to)
{
    if (from.size >= SHORTEST_MARKER && turns->count < FR_MAX_MARKERS)
        turns->markers[turns->count++] = (struct fr_turn_marker){from, to};
}

static fr_bytes common_end(fr_bytes a, fr_bytes b)
{
    size_t size = 0;
    while (size < FR_MIN(a.size, b.size) && a.data[a.size - 1 - size] == b.data[b.size - 1 - size])
        size++;
    return (fr_bytes){a.data + a.size - size, size};
}

/* The other model opens its texts in its own way. */
static fr_status drop_opening(fr_turn_markers *turns, const fr_lexicon *from, fr_error *error)
{
    fr_tokens opening;
    FR_TRY(fr_tokenize(from->index->tokenizer, "", 0, FR_TOKENIZE_ADD_SPECIAL, &opening, error));
    if (opening.count) add_marker(turns, fr_spelling(from, opening.ids[0]), (fr_bytes){"", 0});
    fr_tokens_free(&opening);
    return FR_OK;
}

fr_status fr_turns_probe(fr_turn_markers *turns, const fr_lexicon *from, const fr_lexicon *to,
                         fr_error *error)
{
    gaps ours[FR_COUNT_OF(CONVERSATIONS)] = {0};
    gaps theirs[FR_COUNT_OF(CONVERSATIONS)] = {0};
    if (!probe(from, true, &turns->arena, ours) || !probe(to, false, &turns->arena, theirs))
        return fr_fail_memory(error);
    for (size_t i = 0; i < FR_COUNT_OF(CONVERSATIONS); i++) {
        for (size_t k = 0; k < FR_MIN(ours[i].count, theirs[i].count); k++)
            add_marker(turns, ours[i].at[k], theirs[i].at[k]);
    }
    /* A user's turn after something that we have not seen, such as a list of tools. */
    if (ours[0].count && ours[1].count && theirs[0].count)
        add_marker(turns, common_end(ours[0].at[2], ours[1].at[1]), theirs[0].at[2]);
    return drop_opening(turns, from, error);
}

void fr_turns_free(fr_turn_markers *turns)
{
    fr_arena_free(&turns->arena);
}

/* The longest that `text` starts with, or NULL. */
static const struct fr_turn_marker *match(const fr_turn_markers *turns, fr_bytes text)
{
    const struct fr_turn_marker *best = NULL;
    for (const struct fr_turn_marker *m = turns->markers; m < turns->markers + turns->count; m++) {
        if (m->from.data[0] != text.data[0] || m->from.size > text.size) continue;
        if (best && m->from.size <= best->from.size) continue;
        if (memcmp(m->from.data, text.data, m->from.size) == 0) best = m;
    }
    return best;
}

void fr_turns_rewrite(const fr_turn_markers *turns, fr_bytes prompt, fr_buffer *rewritten)
{
    for (size_t at = 0; at < prompt.size;) {
        const struct fr_turn_marker *m =
            match(turns, (fr_bytes){prompt.data + at, prompt.size - at});
        const fr_bytes next = m ? m->to : (fr_bytes){prompt.data + at, 1};
        fr_buffer_append(rewritten, next.data, next.size);
        at += m ? m->from.size : 1;
    }
}
