/* grammar.c - the four front ends, through to masks. The parts of an input are a grammar, a text to
 * check against it, and a pattern that triggers it. */
#include <string.h>

#include "base/json.h"
#include "fuzz.h"
#include "grammar/grammar.h"
#include "models.h"
#include "support/random.h"
#include "support/tiny_model.h"

enum { STEPS = 24, MASK_WORDS = FR_DIV_UP(TINY_VOCABULARY, 64), TESTED_ALONE = 12 };

/* One answer, chosen token by token. Each step on it may meet the limit on work, and ends it. */
typedef struct walk {
    const fr_grammar *grammar;
    fr_matcher *matcher;
    uint64_t random;
    uint64_t masks[STEPS][MASK_WORDS];
    size_t steps;
    fr_buffer text;
    bool plain; /* no special token was taken */
} walk;

static bool names_tokens(const fr_grammar *grammar)
{
    return grammar->rules.token_set_count > 0;
}

static fr_token any_allowed(const uint64_t *mask, uint64_t *random)
{
    const size_t first = random_below(random, TINY_VOCABULARY);
    for (size_t i = 0; i < TINY_VOCABULARY; i++) {
        const fr_token token = (fr_token)((first + i) % TINY_VOCABULARY);
        if (token != TINY_EOS && fr_mask_has(mask, token)) return token;
    }
    return -1;
}

static bool check_mask(walk *w, const uint64_t *mask)
{
    fr_error error;
    for (size_t i = 0; i < TESTED_ALONE; i++) {
        const fr_token token = (fr_token)random_below(&w->random, 64 * MASK_WORDS);
        bool allowed;
        if (!SUCCEEDS(fr_matcher_allows(w->matcher, token, &allowed, &error))) return false;
        REQUIRE(allowed == fr_mask_has(mask, token));
    }
    char forced[8];
    size_t size;
    if (!SUCCEEDS(fr_matcher_forced(w->matcher, forced, sizeof forced, &size, &error)))
        return false;
    for (int byte = 0; size > 0 && byte < 256; byte++)
        REQUIRE(fr_mask_has(mask, TINY_FIRST_BYTE + byte) == (byte == (uint8_t)forced[0]));
    const bool accepting = fr_matcher_is_accepting(w->matcher);
    REQUIRE(fr_mask_has(mask, TINY_EOS) == accepting || (!accepting && names_tokens(w->grammar)));
    return true;
}

/* Follows `guide` while the grammar lets it, which reaches deeper than chance does. */
static bool go_forward(walk *w, fuzz_input guide)
{
    fr_error error;
    while (w->steps < STEPS) {
        const uint64_t *found;
        if (!SUCCEEDS(fr_matcher_mask(w->matcher, &found, &error))) return false;
        const uint64_t *mask = memcpy(w->masks[w->steps], found, sizeof w->masks[0]);
        if (!check_mask(w, mask)) return false;

        fr_token token = -1;
        if (w->steps < guide.size) token = TINY_FIRST_BYTE + (uint8_t)guide.data[w->steps];
        if (token < 0 || !fr_mask_has(mask, token)) token = any_allowed(mask, &w->random);
        if (token < 0) {
            REQUIRE(fr_mask_has(mask, TINY_EOS)); /* so no answer meets a dead end */
            break;
        }
        bool allowed;
        if (!SUCCEEDS(fr_matcher_consume(w->matcher, token, &allowed, &error))) return false;
        REQUIRE(allowed);
        w->steps++;
        w->plain &= token >= TINY_FIRST_BYTE;
        fr_text piece;
        REQUIRE(fr_token_piece(fuzz_tokenizer(), token, 0, &piece, NULL) == FR_OK);
        fr_buffer_append(&w->text, piece.data, piece.size);
        fr_text_free(&piece);
    }
    return true;
}

static void check_walked_text(const walk *w)
{
    const fr_grammar *grammar = w->grammar;
    if (grammar->lazy || names_tokens(grammar) || !w->plain) return;
    fr_error error;
    fr_match match;
    if (!SUCCEEDS(fr_grammar_check(grammar, w->text.data, w->text.size, &match, NULL, &error)))
        return;
    REQUIRE(match ==
            (fr_matcher_is_accepting(w->matcher) ? FR_MATCH_COMPLETE : FR_MATCH_UNFINISHED));
}

static void go_back(walk *w)
{
    if (w->steps == 0) return;
    const size_t kept = random_below(&w->random, w->steps);
    fr_matcher_rollback(w->matcher, kept);
    fr_error error;
    const uint64_t *mask;
    if (SUCCEEDS(fr_matcher_mask(w->matcher, &mask, &error)))
        REQUIRE(memcmp(mask, w->masks[kept], sizeof w->masks[kept]) == 0);
}

static void use(const fr_grammar *grammar, fr_grammar_kind kind, fuzz_input text, uint64_t seed)
{
    fr_error error;
    fr_match match;
    size_t offset;
    char *copy = fuzz_exact_copy(text);
    if (SUCCEEDS(fr_grammar_check(grammar, copy, text.size, &match, &offset, &error)))
        REQUIRE(match == FR_MATCH_FAILED ? offset <= text.size : offset == text.size);
    if (kind == FR_GRAMMAR_JSON_SCHEMA && match == FR_MATCH_COMPLETE &&
        text.size <= FR_JSON_MAX_DEPTH)
        REQUIRE(fuzz_is_json(copy, text.size));
    fr_free(copy);

    walk w = {grammar, .random = seed, .plain = true};
    if (SUCCEEDS(fr_matcher_create(grammar, &w.matcher, &error)) && go_forward(&w, text)) {
        check_walked_text(&w);
        go_back(&w);
    }
    fr_matcher_free(w.matcher);
    fr_buffer_free(&w.text);
}

static bool run(fr_grammar_kind kind, fuzz_input input)
{
    const fuzz_input source = fuzz_take_part(&input), text = fuzz_take_part(&input);
    char *copy = fuzz_exact_copy(source), *pattern = fuzz_string(input);
    const fr_trigger trigger = {.kind = FR_TRIGGER_WORD + input.size % 3, .text = pattern};
    fr_grammar_options options;
    fr_grammar_options_init(&options, sizeof options);
    options.triggers = &trigger;
    options.trigger_count = input.size > 0;

    fr_error error;
    fr_grammar *grammar;
    const bool compiled = SUCCEEDS(
        fr_grammar_compile(fuzz_tokenizer(), kind, copy, source.size, &options, &grammar, &error));
    fr_free(copy);
    fr_free(pattern);
    if (compiled) use(grammar, kind, text, fuzz_hash(source));
    fr_grammar_free(grammar);
    return compiled;
}

static bool run_gbnf(fuzz_input input)
{
    return run(FR_GRAMMAR_GBNF, input);
}

static bool run_lark(fuzz_input input)
{
    return run(FR_GRAMMAR_LARK, input);
}

static bool run_regex(fuzz_input input)
{
    return run(FR_GRAMMAR_REGEX, input);
}

static bool run_schema(fuzz_input input)
{
    return run(FR_GRAMMAR_JSON_SCHEMA, input);
}

const fuzz_target FUZZ_GBNF = {"gbnf", run_gbnf, NULL, 1000};
const fuzz_target FUZZ_LARK = {"lark", run_lark, NULL, 1000};
const fuzz_target FUZZ_REGEX = {"regex", run_regex, NULL, 1000};
const fuzz_target FUZZ_SCHEMA = {"schema", run_schema, NULL, 1000};
