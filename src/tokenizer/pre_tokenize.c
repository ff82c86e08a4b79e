#include "tokenizer/pre_tokenize.h"

#include <string.h>

#include "base/alloc.h"

/* Calls nest once per step, however long the text is. */
static fr_status run_from(fr_word_encoder *encoder, size_t index, fr_passage word);

static bool joins(fr_split_rule rule, bool previous_matched, bool matched)
{
    switch (rule) {
    case FR_SPLIT_JOIN_PREVIOUS: return matched && !previous_matched;
    case FR_SPLIT_JOIN_NEXT: return previous_matched && !matched;
    case FR_SPLIT_JOIN_RUNS: return matched == previous_matched;
    default: return false;
    }
}

static fr_status split_valid(fr_word_encoder *encoder, size_t index, fr_passage in)
{
    const fr_word_step *step = &encoder->steps->steps[index];
    fr_pattern_scan scan = {
        .pattern = step->pattern, .scanner = encoder->scanner, .text = in.text, .size = in.size};
    size_t start = 0; /* of the word that is still growing */
    bool previous_matched = false;
    while (fr_pattern_next(&scan, encoder->error)) {
        const bool matched = scan.matched != step->invert;
        if (!joins(step->rule, previous_matched, matched)) {
            FR_TRY(run_from(encoder, index + 1, fr_passage_slice(in, start, scan.stretch.start)));
            const bool removed = matched && step->rule == FR_SPLIT_REMOVE;
            start = removed ? scan.stretch.end : scan.stretch.start;
        }
        previous_matched = matched;
    }
    FR_TRY(scan.status);
    return run_from(encoder, index + 1, fr_passage_slice(in, start, in.size));
}

/* Patterns see only valid text. A run of invalid bytes is a word of its own. */
static fr_status split(fr_word_encoder *encoder, size_t index, fr_passage rest)
{
    while (rest.size > 0) {
        fr_passage valid;
        fr_passage invalid;
        fr_passage_take_runs(&rest, &valid, &invalid);
        FR_TRY(split_valid(encoder, index, valid));
        FR_TRY(run_from(encoder, index + 1, invalid));
    }
    return FR_OK;
}

static void mark_spaces(const char *marker, fr_passage word, fr_buffer *out)
{
    for (size_t i = 0; i < word.size; i++) {
        if (word.text[i] == ' ') {
            fr_buffer_puts(out, marker);
        } else {
            fr_buffer_putc(out, word.text[i]);
        }
    }
}

static void add_prefix(const fr_word_step *step, fr_passage word, fr_buffer *out)
{
    const size_t size = strlen(step->text);
    const bool has_it = word.size >= size && memcmp(word.text, step->text, size) == 0;
    if (!has_it && (step->kind == FR_WORDS_PREFIX || word.opens_input)) {
        fr_buffer_puts(out, step->text);
    }
    fr_buffer_append(out, word.text, word.size);
}

static void spell(const char *bytes, size_t size, fr_buffer *out)
{
    char chunk[128];
    for (size_t at = 0; at < size;) {
        size_t used = 0;
        for (; at < size && used + 2 <= sizeof chunk; at++)
            used += fr_alphabet_utf8(fr_alphabet_character((uint8_t)bytes[at]), chunk + used);
        fr_buffer_append(out, chunk, used);
    }
}

static void spell_bytes(const fr_bpe *bpe, fr_passage rest, fr_buffer *out)
{
    while (rest.size > 0) {
        fr_passage valid;
        fr_passage invalid;
        fr_passage_take_runs(&rest, &valid, &invalid);
        spell(valid.text, valid.size, out);
        for (size_t i = 0; i < invalid.size; i++) {
            /* Merging drops a byte that has no piece, so U+FFFD stands in for an invalid one. */
            const uint32_t character = fr_alphabet_character((uint8_t)invalid.text[i]);
            const bool known = bpe->character_tokens[character] != FR_NO_TOKEN;
            spell(known ? invalid.text + i : "\xEF\xBF\xBD", known ? 1 : 3, out);
        }
    }
}

/* A text that is only somewhat too long is counted to its end, so that its sender can shorten it.
 * A huge word is costly to merge, and is judged by its size. */
static fr_status check_quota(const fr_word_encoder *encoder, fr_passage word)
{
    fr_quota *quota = encoder->quota;
    if (quota->cancelled) return fr_fail(encoder->error, FR_ERR_CANCELLED, "cancelled");
    const bool huge = word.size > FR_LARGE_TEXT && !encoder->wordpiece;
    const size_t least = encoder->tokens.count +
                         (huge ? fr_bpe_least_tokens(encoder->bpe, word.text, word.size) : 0);
    if (least <= quota->most_tokens * (huge ? 1 : 2)) return FR_OK;
    quota->tokens_reached = least;
    return fr_fail(encoder->error, FR_ERR_LIMIT, "the text has more than %zu tokens",
                   quota->most_tokens);
}

static fr_status run_from(fr_word_encoder *encoder, size_t index, fr_passage word)
{
    if (word.size == 0) return FR_OK;
    for (; index < encoder->steps->count; index++) {
        const fr_word_step *step = &encoder->steps->steps[index];
        fr_buffer *out = &encoder->rewritten[index];
        fr_buffer_truncate(out, 0);
        switch (step->kind) {
        case FR_WORDS_SPLIT: return split(encoder, index, word);
        case FR_WORDS_METASPACE: mark_spaces(step->text, word, out); break;
        case FR_WORDS_PREFIX:
        case FR_WORDS_PREFIX_FIRST: add_prefix(step, word, out); break;
        case FR_WORDS_BYTE_LEVEL: spell_bytes(encoder->bpe, word, out); break;
        }
        if (out->failed) return fr_fail_memory(encoder->error);
        encoder->written[index] += out->size;
        FR_TRY(fr_passage_check_growth("pre-tokenizer", encoder->passage_size,
                                       encoder->written[index], encoder->error));
        word.text = out->data;
        word.size = out->size;
    }
    if (encoder->quota) FR_TRY(check_quota(encoder, word));
    if (encoder->wordpiece) {
        return fr_wordpiece_encode(encoder->wordpiece, word.text, word.size, &encoder->tokens,
                                   encoder->error);
    }
    if (encoder->unigram) {
        return fr_unigram_encode(encoder->unigram, &encoder->lattice, word.text, word.size,
                                 &encoder->tokens, encoder->error);
    }
    return fr_bpe_encode(encoder->bpe, &encoder->scratch, word.text, word.size, &encoder->tokens,
                         encoder->error);
}

fr_status fr_encode_words(fr_word_encoder *encoder, fr_passage passage)
{
    passage.plain = NULL; /* added tokens are cut out by now */
    encoder->passage_size = passage.size;
    memset(encoder->written, 0, encoder->steps->count * sizeof *encoder->written);
    return run_from(encoder, 0, passage);
}

void fr_word_encoder_free(fr_word_encoder *encoder)
{
    for (size_t i = 0; i < FR_PIPELINE_STEPS; i++) fr_buffer_free(&encoder->rewritten[i]);
    fr_bpe_scratch_free(&encoder->scratch);
    fr_free(encoder->lattice.paths);
    fr_pattern_scanner_free(encoder->scanner);
    fr_free(encoder->tokens.ids);
}
