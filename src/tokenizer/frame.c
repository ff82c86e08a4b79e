/* frame.c - puts the special tokens around one text, or around and between two. */
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

static fr_status append(fr_token_list *list, const fr_token *ids, size_t count, fr_error *error)
{
    for (size_t i = 0; i < count; i++) FR_TRY(fr_token_list_push(list, ids[i], error));
    return FR_OK;
}

fr_status fr_pipeline_frame_pairs(fr_tokenizer *tokenizer, fr_token separator, fr_error *error)
{
    const fr_token_list *opening = &tokenizer->opening, *closing = &tokenizer->closing;
    fr_token_list *items = &tokenizer->pair.items;
    FR_TRY(append(items, opening->ids, opening->count, error));
    FR_TRY(fr_token_list_push(items, FR_FIRST_TEXT, error));
    FR_TRY(append(items, closing->ids, closing->count, error));
    FR_TRY(append(items, &separator, separator != FR_NO_TOKEN, error));
    const size_t second = items->count;
    FR_TRY(fr_token_list_push(items, FR_SECOND_TEXT, error));
    FR_TRY(append(items, closing->ids, closing->count, error));
    tokenizer->pair.second_type_from = separator == FR_NO_TOKEN ? second : items->count;
    return FR_OK;
}

size_t fr_tokenizer_frame_size(const fr_tokenizer *tokenizer, bool pair)
{
    if (pair) return FR_MAX(tokenizer->pair.items.count, 2) - 2;
    return tokenizer->opening.count + tokenizer->closing.count;
}

size_t fr_tokenizer_closing_size(const fr_tokenizer *tokenizer, const fr_tokens *framed)
{
    const size_t count = tokenizer->closing.count;
    if (count == 0 || count > framed->count) return 0;
    const fr_token *end = framed->ids + framed->count - count;
    return memcmp(end, tokenizer->closing.ids, count * sizeof *end) == 0 ? count : 0;
}

static fr_status frame_text(const fr_tokenizer *tokenizer, const fr_tokens *text,
                            fr_token_list *out, size_t *first_type, fr_error *error)
{
    FR_TRY(append(out, tokenizer->opening.ids, tokenizer->opening.count, error));
    FR_TRY(append(out, text->ids, text->count, error));
    FR_TRY(append(out, tokenizer->closing.ids, tokenizer->closing.count, error));
    *first_type = out->count;
    return FR_OK;
}

static fr_status frame_pair(const fr_pair_frame *pair, const fr_tokens *first,
                            const fr_tokens *second, fr_token_list *out, size_t *first_type,
                            fr_error *error)
{
    if (pair->items.count == 0) {
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "the tokenizer's template for a pair of texts is missing or not supported");
    }
    for (size_t i = 0; i < pair->items.count; i++) {
        const fr_token id = pair->items.ids[i];
        const fr_tokens *text = id == FR_FIRST_TEXT ? first : id == FR_SECOND_TEXT ? second : NULL;
        FR_TRY(text ? append(out, text->ids, text->count, error) : append(out, &id, 1, error));
        if (i < pair->second_type_from) *first_type = out->count;
    }
    return FR_OK;
}

fr_status fr_tokenizer_frame(const fr_tokenizer *tokenizer, const fr_tokens *first,
                             const fr_tokens *second, fr_tokens *framed, size_t *second_type_from,
                             fr_error *error)
{
    fr_token_list out = {0};
    size_t first_type = 0;
    const fr_status status =
        second ? frame_pair(&tokenizer->pair, first, second, &out, &first_type, error)
               : frame_text(tokenizer, first, &out, &first_type, error);
    *framed = (fr_tokens){out.ids, out.count};
    if (status != FR_OK) fr_tokens_free(framed);
    if (second_type_from) *second_type_from = first_type;
    return status;
}
