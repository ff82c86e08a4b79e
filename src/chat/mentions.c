#include "chat/mentions.h"

#include <string.h>

enum { FENCE = 3 };

static bool is_among(char c, const char *set)
{
    return c && strchr(set, c);
}

static void end_ticks(fr_mentions *m)
{
    if (m->ticks && (!m->code || m->ticks == m->code)) m->code = m->code ? 0 : m->ticks;
    m->ticks = 0;
}

void fr_mentions_follow(fr_mentions *m, char c)
{
    if (c == '`')
        m->ticks++;
    else
        end_ticks(m);
    if (c == '\n' && m->code < FENCE) m->code = 0;
    m->previous = c;
}

static bool is_quoted(fr_mentions *m, char next)
{
    end_ticks(m);
    return m->code || (is_among(m->previous, "\"'(") && is_among(next, "\"')"));
}

/* Inside a sentence, the marker stands as a word does. */
bool fr_mentions_opening(fr_mentions *m, char next)
{
    const bool is_word = is_among(m->previous, " *") && (!next || is_among(next, " *.,;:!?)<"));
    const bool mentioned = is_quoted(m, next) || is_word;
    m->open_mentioned |= mentioned;
    return mentioned;
}

bool fr_mentions_closing(fr_mentions *m, char next)
{
    const bool mentioned = is_quoted(m, next) || m->open_mentioned;
    m->open_mentioned = false;
    return mentioned;
}
