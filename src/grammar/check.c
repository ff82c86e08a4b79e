/* check.c - matches a whole text. */
#include "grammar/grammar.h"
#include "grammar/mask.h"

enum { STRETCH = 256 }; /* bytes between looks at the automaton's size */

/* Returns how many bytes were matched. */
static size_t feed_bytes(fr_automaton *automaton, fr_state *state, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        automaton->exprs.meter.work = 0;
        *state = fr_step(automaton, *state, (uint8_t)text[i]);
        if (*state == FR_DEAD) return i;
    }
    return size;
}

static void make_room(fr_automaton *automaton, fr_state *state)
{
    if (automaton->exprs.meter.status == FR_OK && fr_automaton_is_overgrown(automaton)) {
        fr_automaton_prune(automaton, state, 1);
    }
}

static size_t feed_text(fr_automaton *automaton, fr_state *state, const char *text, size_t size)
{
    size_t matched = 0;
    while (matched < size && *state != FR_DEAD) {
        make_room(automaton, state);
        matched += feed_bytes(automaton, state, text + matched, FR_MIN(size - matched, STRETCH));
    }
    return matched;
}

/* Token terminals match only tokens, so the text is taken as the tokenizer would split it. */
static fr_status feed_tokens(const fr_grammar *grammar, fr_automaton *automaton, fr_state *state,
                             const char *text, size_t size, size_t *offset, fr_error *error)
{
    fr_tokens tokens;
    FR_TRY(fr_tokenize(grammar->index->tokenizer, text, size, FR_TOKENIZE_PARSE_SPECIAL, &tokens,
                       error));
    for (size_t i = 0; i < tokens.count && *state != FR_DEAD; i++) {
        const char *rest = text + *offset;
        size_t length;
        const char *spelling = fr_token_text(grammar->index, tokens.ids[i], &length);
        /* SentencePiece puts in spaces of its own. */
        if (length > 0 && *spelling == ' ' && (*offset == size || *rest != ' ')) length--;
        length = FR_MIN(length, size - *offset);
        if (length == 0) continue;

        const fr_token_class class = grammar->index->classes[tokens.ids[i]];
        const bool is_text = class < FR_TOKEN_SPECIAL || grammar->spelled_specials;
        make_room(automaton, state);
        fr_state as_text = is_text ? *state : FR_DEAD;
        const size_t matched = feed_bytes(automaton, &as_text, rest, length);
        *state = fr_step_token(automaton, *state, tokens.ids[i], as_text);
        *offset += *state == FR_DEAD ? matched : length;
    }
    fr_tokens_free(&tokens);
    *offset += feed_text(automaton, state, text + *offset, size - *offset);
    return FR_OK;
}

fr_status fr_grammar_check(const fr_grammar *grammar, const char *text, size_t size,
                           fr_match *match, size_t *offset, fr_error *error)
{
    if (match) *match = FR_MATCH_FAILED;
    if (offset) *offset = 0;
    if (!grammar || !match || (!text && size > 0)) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "fr_grammar_check needs a grammar, a text and a result");
    }
    fr_automaton automaton = {0};
    fr_automaton_init(&automaton, &grammar->rules);
    fr_state state = automaton.start;
    size_t matched = 0;
    fr_status status = fr_meter_status(&automaton.exprs.meter, error);
    if (status == FR_OK && size > 0 && grammar->rules.token_set_count > 0) {
        status = feed_tokens(grammar, &automaton, &state, text, size, &matched, error);
    } else if (status == FR_OK) {
        matched = feed_text(&automaton, &state, text, size);
    }
    if (status == FR_OK) status = fr_meter_status(&automaton.exprs.meter, error);
    if (status == FR_OK && state != FR_DEAD) {
        *match = fr_state_accepts(&automaton, state) ? FR_MATCH_COMPLETE : FR_MATCH_UNFINISHED;
    }
    if (status == FR_OK && offset) *offset = matched;
    fr_automaton_free(&automaton);
    return status;
}
