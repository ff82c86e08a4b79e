/* encode.c - runs a text through the pipeline. */
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

enum { MAX_TEXT_BYTES = 1 << 28 };

typedef struct encoding {
    const fr_tokenizer *tokenizer;
    bool allow_special;
    fr_normalize_scratch normalized;
    fr_word_encoder words;
} encoding;

typedef fr_status (*stage_fn)(encoding *job, fr_passage passage);

/* Emits the added tokens of `set`, and hands the text around them to the next stage. */
static fr_status cut_added(encoding *job, const fr_added_set *set, fr_passage passage,
                           stage_fn next_stage)
{
    fr_added_scan scan = {.set = set, .passage = passage, .allow_special = job->allow_special};
    for (;;) {
        fr_passage before;
        const fr_token id = fr_added_next(&scan, &before);
        FR_TRY(next_stage(job, before));
        if (id == FR_NO_TOKEN) return FR_OK;
        FR_TRY(fr_token_list_push(&job->words.tokens, id, job->words.error));
    }
}

static fr_status encode_words(encoding *job, fr_passage passage)
{
    return fr_encode_words(&job->words, passage);
}

static fr_status encode_section(encoding *job, fr_passage passage)
{
    FR_TRY(fr_normalize(&job->tokenizer->normalizer, job->words.scanner, &job->normalized, &passage,
                        job->words.error));
    return cut_added(job, &job->tokenizer->normalized_added, passage, encode_words);
}

static fr_status add_special(const fr_tokenizer *tokenizer, fr_token_list *tokens, fr_error *error)
{
    /* A template may have written the opening tokens already. */
    const fr_token_list *opening = &tokenizer->opening;
    size_t present = 0;
    while (present < FR_MIN(opening->count, tokens->count) &&
           tokens->ids[present] == opening->ids[present]) {
        present++;
    }
    if (present < opening->count) {
        const size_t rest = tokens->count - present;
        if (!FR_RESERVE(tokens->ids, tokens->capacity, opening->count + rest)) {
            return fr_fail_memory(error);
        }
        memmove(tokens->ids + opening->count, tokens->ids + present, rest * sizeof *tokens->ids);
        memcpy(tokens->ids, opening->ids, opening->count * sizeof *tokens->ids);
        tokens->count = opening->count + rest;
    }
    for (size_t i = 0; i < tokenizer->closing.count; i++) {
        FR_TRY(fr_token_list_push(tokens, tokenizer->closing.ids[i], error));
    }
    return FR_OK;
}

static fr_status encode(const fr_tokenizer *tokenizer, fr_passage input, unsigned flags,
                        fr_tokens *tokens, fr_error *error)
{
    fr_quota *quota = fr_quota_current();
    encoding job = {
        .tokenizer = tokenizer,
        .allow_special = flags & FR_TOKENIZE_PARSE_SPECIAL,
        .words = {.steps = &tokenizer->pre_tokenizer,
                  .bpe = &tokenizer->bpe,
                  .wordpiece = tokenizer->model == FR_WORDPIECE ? &tokenizer->wordpiece : NULL,
                  .unigram = tokenizer->model == FR_UNIGRAM ? &tokenizer->unigram : NULL,
                  .scanner = fr_pattern_scanner_create(),
                  .error = error,
                  .quota =
                      quota && quota->most_tokens && input.size > FR_LARGE_TEXT ? quota : NULL},
    };
    fr_status status = job.words.scanner
                           ? cut_added(&job, &tokenizer->raw_added, input, encode_section)
                           : fr_fail_memory(error);
    if (status == FR_OK && flags & FR_TOKENIZE_ADD_SPECIAL) {
        status = add_special(tokenizer, &job.words.tokens, error);
    }
    if (status == FR_OK) {
        *tokens = (fr_tokens){job.words.tokens.ids, job.words.tokens.count};
        job.words.tokens.ids = NULL;
    }
    fr_word_encoder_free(&job.words);
    fr_normalize_scratch_free(&job.normalized);
    return status;
}

fr_status fr_tokenize_spans(const fr_tokenizer *tokenizer, const char *text, size_t size,
                            const fr_byte_range *plain, size_t plain_count, unsigned flags,
                            fr_tokens *tokens, fr_error *error)
{
    if (tokens) *tokens = (fr_tokens){0};
    if (!tokenizer || !tokens || (!text && size > 0)) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "fr_tokenize needs a tokenizer, a text and a result");
    }
    if (flags & ~(unsigned)(FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL)) {
        return fr_fail(error, FR_ERR_ARGUMENT, "fr_tokenize does not know the flags %#x", flags);
    }
    if (size > MAX_TEXT_BYTES) {
        return fr_fail(error, FR_ERR_LIMIT, "the text has %zu bytes, but the limit is 256 MiB",
                       size);
    }
    char *marks = plain_count > 0 ? fr_alloc_zeroed(size, 1) : NULL;
    if (plain_count > 0 && !marks) return fr_fail_memory(error);
    for (size_t i = 0; i < plain_count; i++) {
        const size_t end = FR_MIN(plain[i].end, size);
        if (plain[i].start < end) memset(marks + plain[i].start, 1, end - plain[i].start);
    }
    const fr_passage input = {text ? text : "", size, marks, .opens_input = true};
    const fr_status status = encode(tokenizer, input, flags, tokens, error);
    fr_free(marks);
    return status;
}

fr_status fr_tokenize(const fr_tokenizer *tokenizer, const char *text, size_t size, unsigned flags,
                      fr_tokens *tokens, fr_error *error)
{
    return fr_tokenize_spans(tokenizer, text, size, NULL, 0, flags, tokens, error);
}

/* The text is put after a mark that joins with nothing, whose tokens are then dropped. */
fr_status fr_tokenize_continuation(const fr_tokenizer *tokenizer, const char *text, size_t size,
                                   unsigned flags, fr_tokens *tokens, fr_error *error)
{
    FR_TRY(fr_tokenize(tokenizer, "\x01", 1, 0, tokens, error));
    size_t dropped = tokens->count;
    fr_tokens_free(tokens);

    fr_buffer marked = {0};
    fr_buffer_putc(&marked, '\x01');
    fr_buffer_append(&marked, text, size);
    const fr_status status =
        marked.failed ? fr_fail_memory(error)
                      : fr_tokenize(tokenizer, marked.data, marked.size, flags, tokens, error);
    fr_buffer_free(&marked);
    dropped = FR_MIN(dropped, tokens->count);
    tokens->count -= dropped;
    if (dropped) memmove(tokens->ids, tokens->ids + dropped, tokens->count * sizeof *tokens->ids);
    return status;
}
